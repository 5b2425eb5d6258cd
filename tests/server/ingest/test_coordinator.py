import errno
import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.errors import UnavailableError
from streambayes.io.checkpoint.positions import SequenceId
from streambayes.io.read.chunks import BrokenRow
from streambayes.server.durability import schedule
from streambayes.server.ingest import batches, rejects
from streambayes.server.query.request import Query
from tests.server.contexts import chunk, context_of, normal
from tests.server.processes import until


def ones(count, key="a"):
    return chunk(k=[key] * count, x=np.ones(count))


def after_a_crash(state):
    """What a restart would find now. The folder is read as it stands, without the server."""
    return sb.Engine.load(state, number=0).counts


@pytest.fixture
def full_disk(monkeypatch):
    """Writes and syncs fail while the event is set."""
    is_full = threading.Event()
    monkeypatch.setattr(schedule, "_RETRY_SECONDS", 0.01)

    def failing(call):
        def step(*arguments):
            if is_full.is_set():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return call(*arguments)

        return step

    for name in ("pwrite", "fsync"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    return is_full


@pytest.mark.parametrize("rate", [2**24, 1], ids=["journal", "checkpoints"])
def test_what_is_acknowledged_is_on_disk_with_all_before_it(tmp_path, monkeypatch, rate):
    monkeypatch.setattr(schedule, "_JOURNAL_RATE", rate)
    with context_of(state=tmp_path, interval=0.02) as context:
        for number in range(6):
            context.coordinator.push([ones(2)], awaited=False)
            context.coordinator.push([ones(1)], SequenceId("p", number)).durable.result()
            assert after_a_crash(tmp_path).used == 3 * (number + 1)


def test_a_batch_that_no_one_awaits_is_soon_on_disk_too(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_JOURNAL_RATE", 1)
    monkeypatch.setattr(schedule, "_GAP_SECONDS", 0.01)
    with context_of(state=tmp_path) as context:
        context.coordinator.pull(replace(ones(5), cursors={"source": 5}))
        until(lambda: after_a_crash(tmp_path).used == 5)


def test_no_batch_waits_while_journals_are_changed(tmp_path, monkeypatch):
    sync, in_turn = os.fsync, []
    with context_of(state=tmp_path, interval=0.001) as context:
        coordinator, first = context.coordinator, context.coordinator.state.lock.first
        syncs = threading.local()

        def counted(descriptor):
            syncs.count = getattr(syncs, "count", 0) + 1
            sync(descriptor)

        @contextmanager
        def watched():
            with first():
                syncs.count = 0
                yield
                in_turn.append(syncs.count)

        monkeypatch.setattr(os, "fsync", counted)
        monkeypatch.setattr(coordinator.state.lock, "first", watched)
        coordinator.push([ones(1)]).durable.result()
        assert until(lambda: in_turn) == [0]
    assert after_a_crash(tmp_path).used == 1


def test_resent_batches_and_rows_count_once_across_a_crash(tmp_path):
    with context_of(state=tmp_path / "live") as context:
        context.coordinator.push([ones(3)], SequenceId("batches", 1))
        context.coordinator.push(
            [chunk(k=["b"] * 3, x=[0.0, 1, 2])], SequenceId("rows", 0, "row", "note")
        )
        assert context.coordinator.position("rows", "row").next == 3
        shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    with context_of(engine := normal(), state=tmp_path / "crashed") as context:
        assert context.coordinator.push([ones(3)], SequenceId("batches", 1)).counts == [
            sb.Counts(duplicate=3)
        ]
        assert context.coordinator.push([ones(3)], SequenceId("batches", 0)).counts == [
            sb.Counts(used=3)
        ]
        overlap = context.coordinator.push(
            [chunk(k=["b"] * 3, x=[2.0, 3, 4])], SequenceId("rows", 2, "row")
        )
        assert overlap.counts == [sb.Counts(used=2, duplicate=1)]
        assert context.coordinator.position("rows", "row").note == "note"
    assert engine.state("b").summary.mean == 2


def test_a_replay_judges_the_future_as_it_was_judged_then(tmp_path, monkeypatch):
    later = time.time() + 7200
    with context_of(normal(time="t", time_format="s"), state=tmp_path) as context:
        context.coordinator.push([chunk(k=["a"], x=[1.0], t=[later])]).durable.result()
        monkeypatch.setattr(time, "time", lambda: later)
        assert after_a_crash(tmp_path) == sb.Counts(rejected=1)


def test_a_batch_goes_to_every_model_or_to_none(tmp_path):
    engines = normal(), sb.Engine("categorical", value="j", by="k", live=True, max_memory=2**16)
    with context_of(*engines, state=tmp_path) as context:
        with pytest.raises(sb.LimitError, match=r"refused whole.*2,000 categories"):
            context.coordinator.push(
                [chunk(k=["a"] * 2000, j=range(2000), x=np.ones(2000))], SequenceId("p", 0)
            )
        with pytest.raises(sb.UsageError, match="no column 'j'"):
            context.coordinator.push([ones(1)])
        context.coordinator.push(
            [chunk(k=["c"], j=[1], x=[1.0])], SequenceId("p", 0)
        ).durable.result()
        assert (context.coordinator.refused, after_a_crash(tmp_path).read) == (2, 1)
    assert engines[0].snapshot()["k"].unique().to_pylist() == ["c"]


def test_a_replay_turns_away_the_same_keys_whatever_the_limits_are_now(tmp_path):
    with context_of(normal(max_keys=1), state=tmp_path) as context:
        context.coordinator.push([chunk(k=["a", "b", "a"], x=[1.0, 2.0, 3.0])]).durable.result()
        assert sb.Engine.load(tmp_path, max_keys=9).counts == sb.Counts(used=2, rejected=1)


def test_bad_broken_and_unfit_rows_are_kept_and_counted(tmp_path):
    broken = replace(chunk(k=["a", "a"], x=["1", "x"]), broken=[BrokenRow(3, "a,1,2", "is long")])
    with context_of(state=tmp_path) as context:
        context.coordinator.pull(chunk(other=[7]))
        receipt = context.coordinator.push([broken])
        receipt.durable.result()
        assert after_a_crash(tmp_path) == sb.Counts(used=1, rejected=3)
    kept = list(map(json.loads, (tmp_path / "rejects.jsonl").read_text().splitlines()))
    assert [row["record"] for row in kept] == ['{"other":7}', '{"k":"a","x":"x"}', "a,1,2"]
    assert receipt.reasons[0].startswith("test, row 2: x is 'x'")


def test_bad_rows_past_their_limits_refuse_the_batch_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BAD_ROWS", 2)
    monkeypatch.setattr(rejects, "MAX_REJECTS_BYTES", 10)
    with context_of(state=tmp_path) as context:
        with pytest.raises(sb.LimitError, match="more than 2 bad rows"):
            context.coordinator.push([chunk(k=["a"] * 4, x=["1", "p", "q", "r"])])
        with pytest.raises(sb.LimitError, match="more than 2 bad rows"):
            context.coordinator.push([chunk(k=["a"], x=["x"])] * 3)
        context.coordinator.push([chunk(k=["a"], x=["x"])])
        with pytest.raises(sb.LimitError, match="file of rejects"):
            context.coordinator.push([chunk(k=["a", "a"], x=["1", "x"])])
        context.coordinator.push([ones(1)])
    assert after_a_crash(tmp_path) == sb.Counts(used=1, rejected=1)


def test_a_full_disk_refuses_or_holds_up_batches_until_there_is_room(tmp_path, full_disk):
    log = []
    with context_of(state=tmp_path, log=log) as context, ThreadPoolExecutor(1) as thread:
        context.coordinator.push([ones(1)]).durable.result()
        full_disk.set()
        for _ in range(2):
            with pytest.raises(UnavailableError, match="No space left on device"):
                context.coordinator.push([ones(10)])
        held_up = thread.submit(context.coordinator.push, [ones(100)], awaited=False)
        assert "No space" in context.trouble
        assert context.model().view().engine.state.counts.used == 1
        full_disk.clear()
        held_up.result()
        context.coordinator.push([ones(1000)]).durable.result()
        assert (after_a_crash(tmp_path).used, context.trouble) == (1101, None)
    assert ["again" in line for line in log] == [False, True]


def test_a_batch_whose_checkpoint_fails_is_not_acknowledged(tmp_path, full_disk, monkeypatch):
    monkeypatch.setattr(schedule, "_JOURNAL_RATE", 1)
    with context_of(state=tmp_path) as context:
        full_disk.set()
        with pytest.raises(UnavailableError, match="send it again"):
            context.coordinator.push([ones(1)], SequenceId("p", 0)).durable.result()
        full_disk.clear()
        until(lambda: not context.trouble)
        context.coordinator.push([ones(1)], SequenceId("p", 0)).durable.result()
        assert after_a_crash(tmp_path).used == 1


def test_readers_and_checkpoints_see_whole_batches_of_many_producers(tmp_path):
    pair = chunk(k=["a", "b"] * 50, x=np.ones(100))

    def produce(name):
        for number in range(30):
            receipt = context.coordinator.push([pair, pair], SequenceId(str(name), number))
        receipt.durable.result()

    with context_of(state=tmp_path, interval=0.001) as context, ThreadPoolExecutor(4) as threads:
        producers = [threads.submit(produce, name) for name in range(4)]
        while not all(producer.done() for producer in producers):
            seen = pa.concat_tables(context.model().view().select(Query()).blocks)["n"]
            assert len(set(seen)) <= 1
            assert all(n % 100 == 0 for n in seen.to_pylist())
            assert after_a_crash(tmp_path).used % 200 == 0
        assert [producer.result() for producer in producers] == [None] * 4
        assert after_a_crash(tmp_path).used == 24_000


def test_a_replay_is_under_the_options_that_acknowledged_it(tmp_path):
    with context_of(normal(time="t", window=10, lateness=100), state=tmp_path) as context:
        context.coordinator.push([chunk(k=["a", "a"], x=[1.0, 2.0], t=[50, 5])]).durable.result()
        assert sb.Engine.load(tmp_path, lateness=1, max_keys=1).counts == sb.Counts(used=2)


@pytest.mark.parametrize("clock", ["now()", "current_timestamp + interval 1 second", "today()"])
def test_a_replay_sees_the_wall_clock_of_the_batch(tmp_path, monkeypatch, clock):
    with context_of(engine := normal(time=clock), state=tmp_path) as context:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: 86400.0 * 400)
            context.coordinator.push([ones(1)]).durable.result()
        assert sb.Engine.load(tmp_path).clock.latest == engine.clock.latest
        assert engine.clock.latest == pytest.approx(86400 * 400)


def test_a_stray_time_harms_only_its_own_row():
    with context_of(normal(time="t", window="1h"), normal(time="u")) as context:
        context.coordinator.pull(chunk(k=["a"], x=[1.0], t=[None], u=["12/31/2999"]))
        context.coordinator.pull(
            chunk(k=["a"] * 2, x=[1.0] * 2, t=["0", "2020-01-01"], u=["13/2/2020"] * 2)
        )
        assert [each.counts.used for each in context.coordinator.vitals] == [1, 2]


def test_rejects_that_cannot_be_written_hold_up_only_their_batch(tmp_path):
    log = []
    with context_of(state=tmp_path, log=log) as context:
        (tmp_path / "rejects.jsonl").unlink()
        (tmp_path / "rejects.jsonl").mkdir()
        with pytest.raises(UnavailableError, match="file of rejects"):
            context.coordinator.push([chunk(k=["a"], x=["oops"])])
        context.coordinator.push([ones(1)]).durable.result()
        assert context.trouble in log[0]
        (tmp_path / "rejects.jsonl").rmdir()
        context.coordinator.push([chunk(k=["a"], x=["oops"])])
        assert context.trouble is None
