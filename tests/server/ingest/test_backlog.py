"""The hold of a backlog on the watermark, a chunk at a time."""

import shutil
from dataclasses import replace

import pytest

import streambayes as sb
from streambayes.engine.time import backlog
from tests.server.contexts import chunk, context_of, normal


def engine():
    return normal(time="t", window=60, lateness=10)


def rows(split, times, waiting="", source="topic"):
    """Each letter of `waiting` is a split that has a backlog after these rows."""
    times = list(times)
    made = chunk(k=[split] * len(times), x=[1.0] * len(times), t=times)
    return replace(made, cursors={}, source_id=source, split_id=split, backlog=frozenset(waiting))


def watermark(coordinator):
    return coordinator.vitals[0].clock.watermark


def test_the_slowest_split_holds_the_watermark_and_the_journal_replays_it(tmp_path):
    with context_of(engine(), state=tmp_path / "state") as context:
        coordinator = context.coordinator
        coordinator.pull(rows("a", range(1000), "b"))
        coordinator.pull(rows("b", range(300), "b"))
        assert 200 < watermark(coordinator) <= 299
        coordinator.pull(rows("b", range(300, 900)))
        assert watermark(coordinator) == 999
        coordinator.pull(rows("a", [5, 1000], "b"))
        coordinator.push([chunk(k=["c"], x=[1.0], t=[1001])]).durable.result()
        shutil.copytree(tmp_path / "state", tmp_path / "killed")
    replayed = sb.Engine.load(tmp_path / "killed")
    assert (replayed.counts.used, replayed.counts.late) == (1902, 1)
    assert (replayed.counts, replayed.clock.watermark) == (coordinator.vitals[0].counts, 999)


def test_a_restart_in_the_middle_of_a_backlog_keeps_the_hold(tmp_path):
    with context_of(engine(), state=tmp_path) as context:
        context.coordinator.pull(rows("a", range(1000), "b"))
    with context_of(engine(), state=tmp_path) as context:
        context.coordinator.pull(rows("b", range(300), "b"))
        context.coordinator.pull(rows("b", range(300, 900)))
        assert (context.coordinator.vitals[0].counts.used, watermark(context.coordinator)) == (
            1900,
            999,
        )


def test_a_producer_and_a_stray_time_make_no_row_of_a_backlog_late():
    with context_of(engine()) as context:
        coordinator = context.coordinator
        coordinator.expect_sources(["topic"])
        coordinator.push([chunk(k=["c"] * 3, x=[1.0] * 3, t=[998, 999, 1000])])
        for times in ([990], [0, 1, 2, 995], range(3, 500)):
            coordinator.pull(rows("a", times, "a"))
        coordinator.pull(rows("a", range(500, 900)))
        assert (coordinator.vitals[0].counts.late, watermark(coordinator)) == (0, 1000)


def test_a_split_that_is_read_alone_has_late_rows_as_any_stream_does():
    with context_of(engine()) as context:
        context.coordinator.expect_sources(["topic"])
        context.coordinator.pull(rows("a", [*range(500), 5], "a"))
        assert context.coordinator.vitals[0].counts.late == 1


@pytest.mark.parametrize("has_failed", [True, False])
def test_a_dead_source_gives_up_its_hold(monkeypatch, has_failed):
    monkeypatch.setattr(backlog, "PATIENCE", 3600 if has_failed else 0)
    with context_of(engine()) as context:
        coordinator = context.coordinator
        coordinator.expect_sources(["topic", "files"])
        coordinator.pull(rows("a", range(10), "a"))
        if has_failed:
            coordinator.pull(rows("f", range(500), source="files"))
            assert watermark(coordinator) < 10
            coordinator.drop_source("topic")
        coordinator.pull(rows("f", range(1000), source="files"))
        assert watermark(coordinator) == 999
