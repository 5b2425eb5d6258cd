"""The dashboard's history: its bounds, restarts, changes of model, and forgetting."""

import json
import signal
import sqlite3
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from urllib.error import HTTPError
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.server.query import history, samples
from streambayes.server.query.archive import ARCHIVE_FILE, Archive, Segment
from streambayes.server.query.details import DashboardView
from streambayes.server.query.request import Query
from tests.server.contexts import chunk, context_of, normal
from tests.server.processes import Command, request, until

pytestmark = pytest.mark.usefixtures("quick_compiling")


@contextmanager
def remembering(folder, *engines, log=None):
    """A server whose history is in `folder`. Giving it the same engines again is a restart."""
    with context_of(*engines, log=log) as context:
        context.history.open(folder, context.log)
        yield context
        context.history.save()


def add(context, now, **columns):
    context.coordinator.push([chunk(**columns)])
    for model in context.models:
        context.history.sample(model, now)


def detail(context, key, model=None):
    served = context.model(model)
    return DashboardView(served.view(), context.history.of(served), Query()).describe_key([key])


def counts(context, key, model=None):
    return [point["n"] for point in detail(context, key, model)["history"]["points"]]


def test_samples_keep_to_their_budget_for_the_watched_and_the_busiest(monkeypatch, tmp_path):
    monkeypatch.setattr(samples, "POINTS", 10)
    monkeypatch.setitem(history.BUDGETS, "states", 4000)
    with remembering(tmp_path, normal()) as context:
        keys = [f"key {n}" for n in range(200)]
        context.coordinator.push([chunk(k=[*keys, "key 150"], x=np.ones(201))])
        detail(context, "key 99")
        for now in range(0, 100_000, 2000):
            context.history.sample(context.model(), now)
            context.history.save()
        stored = [each.table for each in Archive(tmp_path / ARCHIVE_FILE, print).load()]
        assert 3000 < sum(table.nbytes for table in stored if table) <= 4000
        assert [len(counts(context, f"key {n}")) for n in (99, 150, 199)] == [11, 11, 1]
        times = [point["time"] for point in detail(context, "key 99")["history"]["points"][:-1]]
    assert times[-1] == 98_000
    assert times[-1] - times[-2] < times[1] - times[0]
    assert 50_000 < np.ptp(times) <= samples.SPAN_SECONDS + 2000


def test_outputs_keep_to_their_budget_and_windows_do_not_push_out_changes(monkeypatch, tmp_path):
    monkeypatch.setitem(history.BUDGETS, "closed", 200_000)
    with remembering(tmp_path, normal()) as context:
        context.coordinator.push([chunk(k=["a"], x=[1.0])])
        for at in range(60):
            feed, rows = context.model().feed, 20_000 if at == 30 else 1000
            feed.add("changepoints", pa.table({"k": ["a"], "at": [at]}))
            feed.add("closed", pa.table({"k": ["a"] * rows, "mean": np.full(rows, at)}))
            context.history.save()
            assert (tmp_path / ARCHIVE_FILE).stat().st_size < 260_000
        assert [change["at"] for change in detail(context, "a")["changes"]] == list(range(60))
        closed = pa.concat_tables(context.history.of(context.model()).outputs("closed", ["a"]))
    assert 5000 < len(closed) < 10_000
    assert closed["mean"][-1].as_py() == 59


def carried_over(engine, **options):
    """An engine with other options that holds the same summaries, as a reload makes."""
    other, stored = normal(**options), engine.freeze().stored()
    other.restore(replace(stored, manifest=stored.manifest | {"identity": other.spec.identity}))
    return other


def test_history_follows_a_name_for_as_long_as_the_state_is_carried_over(tmp_path):
    engine = normal(half_life=1e15)
    with remembering(tmp_path, engine) as context:
        add(context, 1.0, k=["a", "a"], x=[1.0, 3.0])
        add(context, 2.0, k=["a"], x=[8.0])
    prior = {"mean": 0, "kappa": 2, "variance": 1, "df": 2}
    with remembering(tmp_path, carried_over(engine, half_life=1e14, prior=prior)) as context:
        means = [point["mean"] for point in detail(context, "a")["history"]["points"]]
        assert means == pytest.approx([4 / 4, 12 / 5, 12 / 5])
    other = sb.Engine("poisson", value="x", by="k")
    other.pipeline.state = other.pipeline.state._replace(origins=engine.pipeline.state.origins)
    for changed in (other, normal(half_life=1e15)):
        with remembering(tmp_path, changed) as context:
            add(context, 3.0, k=["a"], x=[1.0])
            assert counts(context, "a") == [1, 1]


def test_models_may_move_leave_and_come_back_while_the_server_runs(tmp_path):
    with remembering(tmp_path, normal(), normal(where="x > 1")) as context:
        add(context, 1.0, k=["a"] * 3, x=[1.0, 2, 3])
        first, second = context.models
        context.models[:] = [replace(second)]
        context.history.save()
        assert counts(context, "a", "1") == [2, 2]
        context.models[:] = [second, first]
        assert counts(context, "a", "0") == [3, 3]
        context.models[:] = [replace(first, name="1")]
        assert counts(context, "a", "1") == [3, 3]


def test_a_key_or_a_stretch_of_time_is_forgotten_on_disk_too(tmp_path):
    def note(context, at):
        add(context, time.time(), k=["a", "b", "b"], x=["1", "1", f"bad {at}"])
        context.model().feed.add("changepoints", pa.table({"k": ["a", "b"], "at": [at, at]}))

    with remembering(tmp_path, engine := normal()) as context:
        note(context, 1)
        moment = time.time()
        note(context, 2)
        context.history.forget_keys("0", lambda keys, _: np.array(keys[0].to_pylist()) == "a")
        context.history.forget_after(moment)
        with remembering(tmp_path, engine) as restarted:
            for each in (context, restarted):
                assert (counts(each, "a"), detail(each, "a")["changes"]) == ([2], [])
                assert counts(each, "b") == [1, 2]
                assert [change["at"] for change in detail(each, "b")["changes"]] == [1]
                (row,) = each.coordinator.rejects.latest()
                assert "bad 1" in row["reason"]


def flip_a_byte(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE segments SET data = CAST(data || 'x' AS BLOB)")


DAMAGE = {
    "garbage": lambda path: path.write_bytes(b"garbage" * 999),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "empty": lambda path: path.write_bytes(b""),
    "changed": flip_a_byte,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_costs_a_line_in_the_log_and_is_made_anew(tmp_path, damage):
    with remembering(tmp_path, engine := normal()) as context:
        add(context, 1.0, k=["a"], x=[1.0])
    damage(tmp_path / ARCHIVE_FILE)
    with remembering(tmp_path, engine, log=(log := [])) as context:
        add(context, 2.0, k=["a"], x=[1.0])
    with remembering(tmp_path, engine, log=log) as context:
        assert counts(context, "a") == [2, 2]
    assert len(log) == 1
    assert "starts anew" in log[0]
    assert (tmp_path / ARCHIVE_FILE).stat().st_mode & 0o077 == 0


def test_a_write_that_fails_is_logged_once_and_tried_again(tmp_path):
    (path := tmp_path / ARCHIVE_FILE).mkdir()
    archive, segments = Archive(path, (log := []).append), [Segment({"n": 1})]
    for _ in range(2):
        archive.mirror(segments)
    path.rmdir()
    archive.mirror(segments)
    assert ([each.about for each in archive.load()], len(log)) == ([{"n": 1}], 1)


CONFIG = """
[[models]]
name = "whole"
model = "normal"
value = "x"
by = "k"
[[models]]
name = "windowed"
model = "normal"
value = "x"
by = "k"
time = "t"
window = 10
lateness = 0
"""


@pytest.mark.slow
def test_the_page_is_as_it_was_after_a_kill_and_after_a_stop(tmp_path):
    def shown(url, model):
        query = urlencode({"model": model, "key": json.dumps(["a"])})
        found = request(f"{url}/dashboard/key?{query}")
        past = found["history"]["points"]
        rejects = request(f"{url}/dashboard/rejects?model={model}")
        return past if model == "windowed" else past[:2], found["last_event"], rejects

    def stored():
        return Archive(tmp_path / "state" / ARCHIVE_FILE, print).load()

    (tmp_path / "job.toml").write_text(CONFIG)
    line, names = "serve --config job.toml --http 0 --state state", ("whole", "windowed")
    with Command(line, tmp_path) as server:
        with pytest.raises(HTTPError, match="400") as refusal:
            request(f"{server.url()}/events", b"k,y\na,1\n")
        refusal.value.close()
        for count, t in enumerate((1, 15), 1):
            request(f"{server.url()}/events", f"k,x,t\na,{t},{t}\na,bad,{t}\n".encode())
            until(lambda n=count: [each.about["kind"] for each in stored()].count("states") == n)
        until(lambda: "closed" in [each.about["kind"] for each in stored()])
        before = [shown(server.url(), name) for name in names]
        assert [[point["mean"] for point in past] for past, _, _ in before] == [[1, 8], [1, 15]]
        assert [(len(r["rows"]), len(r["refusals"])) for _, _, r in before] == [(2, 1)] * 2
    for _ in range(2):
        with Command(line, tmp_path) as server:
            assert [shown(server.url(), name) for name in names] == before
            assert server.stop(signal.SIGTERM) == 0
