"""Empty windows, against a loop over every key and window."""

import time
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.engine import limits
from streambayes.engine.route import panes
from streambayes.server.query.request import Query
from tests.server.contexts import chunk, context_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]

_RANDOM = np.random.default_rng(3)
TIMES = np.sort(_RANDOM.uniform(3, 197, 40))
KEYS = _RANDOM.choice(list("abcd"), 40, p=[0.6, 0.2, 0.1, 0.1])
EVENTS = pa.table({"k": KEYS, "t": TIMES})
SHAPES = [{}, {"slide": 5}, {"slide": 4, "expire": 13}, {"expire": 20}]


def engine_of(**options):
    return sb.Engine("arrivals", **{"by": "k", "time": "t", "window": 10} | options)


def cells(*tables):
    rows = [row for table in tables if table for row in table.to_pylist()]
    return [(r["k"], r["window_start"], r["n"], round(r["mean"], 9)) for r in rows]


def by_loop(slide=10, expire=np.inf):
    expected, pane = [], np.gcd(10, slide)
    for key in sorted(set(KEYS)):
        own = TIMES[key == KEYS]
        for start in range(-20, int(TIMES[-1]) + 1, slide):
            n, earlier = int(((own >= start) & (own < start + 10)).sum()), own[own < start]
            if n or (len(earlier) and start < (earlier[-1] // pane + 1) * pane + expire):
                exposure = min(start + 10, TIMES[-1]) - max(start, TIMES[0])
                expected.append((key, start, n, round(n / exposure, 9)))
    return expected


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_file_has_every_window_from_each_keys_first(shape):
    engine = engine_of(**shape)
    engine.update(EVENTS.take(_RANDOM.permutation(40)))
    snapshot = engine.snapshot()
    assert cells(snapshot) == by_loop(**shape)
    empty = [r for r in snapshot.to_pylist() if not r["n"] and r["window_end"] < TIMES[-1]]
    assert {(r["mean"], r["lower"], round(r["upper"], 2)) for r in empty} == {(0, 0, 0.3)}


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_closed_windows_have_their_zeros_through_restarts(shape, tmp_path, monkeypatch):
    monkeypatch.setattr(panes, "_EMPTY_WINDOWS_AT_ONCE", 8)
    engine, closed = engine_of(lateness=15, **shape), []
    for number, batch in enumerate(EVENTS.to_batches(9)):
        engine.update(batch)
        closed += [engine.closed_windows() for _ in range(3)]
        engine.save(tmp_path / str(number))
        engine = sb.Engine.load(tmp_path / str(number))
    assert any(not n for _, _, n, _ in cells(*closed))
    assert sorted(cells(*closed, engine.snapshot())) == by_loop(**shape)


@pytest.mark.parametrize("shape", SHAPES[:3], ids=str)
def test_the_changes_add_up_to_the_snapshot_and_leave_out_finished_windows(shape):
    engine, known = engine_of(**shape), {}
    late = pa.table({"k": ["e", "b"], "t": [50.5, 120.5]})
    for batch in [*EVENTS[:30].to_batches(7), late, *EVENTS[30:].to_batches(7)]:
        engine.update(batch)
        changed = engine.snapshot(changed=True)
        known |= {row[:2]: row for row in cells(changed)}
        assert sorted(known.values()) == cells(engine.snapshot())
    assert min(changed["window_end"].to_pylist()) > TIMES[36]
    assert not len(engine.snapshot(changed=True))


@pytest.mark.exhaustive
def test_a_server_shows_the_windows_that_pass_in_silence(monkeypatch):
    now = time.time() // 10 * 10 + 2.5
    monkeypatch.setattr(time, "time", lambda: now)
    engine = engine_of(window="10s", step="1s", keep_windows=400)
    with context_of(engine) as context:

        def ask(since=None, **query):
            context.coordinator.invalidate_views()
            page = context.model().view().select(Query(**query), since)
            return [(key, n, mean) for key, _, n, mean in cells(*page.blocks)]

        stamps = [datetime.fromtimestamp(now - ago, UTC) for ago in (2, 1, 0)]
        context.coordinator.push([chunk(k=list("aab"), t=stamps)])
        assert ask(window="latest") == [("a", 2, 1), ("b", 1, 0.5)]
        now += 20
        assert ask(window="latest") == [("a", 0, 0), ("b", 0, 0)]
        assert [n for _, n, _ in ask(sort="n")] == [2, 1, 0, 0, 0, 0]
        version = context.model().view().engine.version
        now += 10
        assert [key for key, _, _ in ask(version)] == list("aabb")
        now += 1e6
        assert len(ask()) < 2 * 405


def test_idle_keys_count_towards_the_limits_until_they_expire(monkeypatch):
    for expire, turned_away in ((None, 1), (20, 0)):
        engine = engine_of(lateness=0, max_keys=2, expire=expire)
        for moment in range(0, 100, 5):
            engine.update({"k": ["a" if moment else "b"], "t": [moment + 0.5]})
            engine.closed_windows()
        assert len(engine.update({"k": ["c"], "t": [96.5]}, skip_bad=True)) == turned_away
    monkeypatch.setattr(limits, "EMPTY_WINDOWS", 10)
    (engine := engine_of()).update(EVENTS)
    with pytest.raises(sb.LimitError, match=r"empty windows.*`expire`"):
        engine.snapshot()


def test_a_day_on_which_the_clocks_change_is_divided_by_its_own_length():
    engine = engine_of(window="1d", step="1h", timezone="Europe/Paris")
    engine.update(
        {"k": ["a"] * 3, "t": ["2024-03-29 12:00", "2024-03-31 12:00", "2024-04-01 6:00"]}
    )
    np.testing.assert_allclose(engine.snapshot()["mean"], [1 / 12, 0, 1 / 23, 1 / 6])
