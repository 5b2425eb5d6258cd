"""The clock of a live engine: stray times, real gaps, silence and backlogs."""

import datetime as dt
import time

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streambayes as sb
from tests.engine.feeding import CUTS, batch, batches, engine_of

pytestmark = pytest.mark.usefixtures("eager_freeing")

NOW = 1_800_000_000.0
DATED = {"time_format": "s", "live": True}
KINDS = {
    "forgetting": {"half_life": "1m"},
    "expiry": {"expire": "10m"},
    "both": {"half_life": "1m", "expire": "10m"},
    "windows": {"window": "1m", "lateness": "10s"},
    "sliding": {"window": "1h", "slide": "30m", "lateness": "0s"},
}
NUMERIC = [{"half_life": 60}, {"expire": 600}, {"window": 60, "lateness": 10}]


@pytest.fixture
def wall(monkeypatch):
    """The wall clock, which stands still unless a test moves it."""
    moment = [NOW]
    monkeypatch.setattr(time, "time", lambda: moment[0])
    return moment


def results(engine, parts, without="stray"):
    """The rows of all closed windows and of the last snapshot, and the rows that were refused."""
    tables, refused = [], []
    for part in parts:
        bad = engine.update(part, skip_bad=True)
        refused += [part.slice(row.position, 1).to_pylist()[0] for row in bad]
        tables += [engine.closed_windows()] if engine.spec.time["lateness"] is not None else []
    closed = [row for table in tables if table for row in table.to_pylist()]
    closed.sort(key=lambda row: (row["k"], row["window_start"]))
    groups = closed, engine.snapshot().to_pylist(), refused
    return [[row for row in rows if row["k"] != without] for rows in groups]


STEPS = st.lists(
    st.tuples(st.sampled_from("abc"), st.sampled_from([-20, -1, 0, 1, 5, 30, 700]), st.booleans()),
    min_size=1,
    max_size=20,
)
WILD = st.one_of(
    st.tuples(st.floats(1e5, 1e15) | st.floats(-1e15, -1e5), st.just(1.0)),
    st.tuples(st.just(-1e5), st.sampled_from([1e139, -4294967295.0, np.inf, np.nan])),
)


@pytest.mark.parametrize(
    ("options", "start"),
    [
        *((DATED | options, NOW - 10**7) for options in KINDS.values()),
        *((options | {"live": True}, 0.0) for options in NUMERIC),
    ],
)
@settings(max_examples=40)
@given(steps=STEPS, wild=WILD, place=st.integers(0, 20), cuts=CUTS)
def test_one_wild_event_leaves_every_other_key_as_it_was(options, start, steps, wild, place, cuts):
    times = start + np.cumsum([step for _, step, _ in steps], dtype=float)
    events = [(key, t, float(x)) for (key, _, x), t in zip(steps, times, strict=True)]
    spoiled = [*events[:place], ("stray", start + wild[0], wild[1]), *events[place:]]
    expected = results(engine_of("normal", **options), [batch(events)])
    assert results(engine_of("normal", **options), batches(spoiled, cuts)) == expected


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("behind", [0, 30, 86400], ids=["real time", "lagging", "backlog"])
@pytest.mark.parametrize("count", [1, 50])
def test_a_clock_59_minutes_fast_harms_no_other_key(kind, behind, count, wall):
    start = NOW - behind
    before = [(key, start - 5 + n, n % 2) for n, key in enumerate("abab")]
    after = [(key, start - 1, 1) for key in "ab"]
    fast = [("stray", start + 3540 + n / 100, 1) for n in range(count)]
    engine, usual = (engine_of("bernoulli", **DATED, **KINDS[kind]) for _ in range(2))
    outcome = results(engine, map(batch, (before, fast, after)))
    assert outcome == results(usual, map(batch, (before, after)))
    assert engine.counts == sb.Counts(used=6 + count)
    assert engine.clock.now == start - 1


def test_the_clock_never_passes_the_wall_clock_unless_that_is_meant(wall):
    fast = batch([(key, NOW + 1800 + n, 1) for n, key in enumerate("abab")])
    for max_ahead, clock in [(None, NOW), ("5d", NOW + 1803)]:
        engine = engine_of("bernoulli", **DATED, half_life="1m", max_ahead=max_ahead)
        engine.update(fast)
        assert engine.clock.now == clock


@pytest.mark.parametrize("options", [{"half_life": "1m"}, {"model": "level", "noise_sd": 1}])
def test_an_event_from_the_future_counts_as_of_its_arrival_so_its_key_goes_on(options, wall):
    engine, usual = (engine_of(**{"model": "normal"} | DATED | options) for _ in range(2))
    for each, ahead in ((engine, 3540), (usual, 0)):
        wall[0] = NOW
        each.update(batch([("a", NOW - 1, 1), ("a", NOW + ahead, 2)]))
        wall[0] = NOW + 10
        assert each.update(batch([("a", NOW + 10, 7)])) == []
    assert engine.snapshot().equals(usual.snapshot())


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("start", [NOW - 10, 1.4e9])
def test_milliseconds_among_seconds_are_set_aside(live, start, wall):
    engine = engine_of("bernoulli", expire=3600, live=live)
    events = [("a", start, 1), ("a", start * 1000, 1), ("b", start * 1000, 1), ("b", start + 1, 0)]
    bad = engine.update(batch(events), skip_bad=True)
    assert [row.position for row in bad] == [1, 2]
    assert "in another unit" in bad[0].reason
    assert (engine.snapshot()["n"].to_pylist(), engine.clock.now) == ([1, 1], start + 1)


@pytest.mark.parametrize("keys", ["aa", "ab", "bc"])
def test_a_second_event_confirms_a_real_gap(keys):
    engine = engine_of("bernoulli", window=10, lateness=0)
    engine.update(batch([("b", 1, 1), ("a", 2, 1), (keys[0], 500, 1)]))
    assert (engine.clock.now, engine.closed_windows()) == (2, None)
    engine.update(batch([(keys[1], 501, 1)]))
    assert (engine.clock.now, engine.closed_windows()["k"].to_pylist()) == (501, ["a", "b"])
    assert engine.counts == sb.Counts(used=4)


def test_a_key_that_is_left_alone_moves_the_clock_in_the_end(wall):
    engine = engine_of("bernoulli", expire=10, live=True)
    engine.update(batch([("a", 1, 1), ("b", 2, 1), ("c", 500, 1), ("c", 501, 1)]))
    assert engine.clock.now == 2
    wall[0] += 301
    engine.update(batch([("c", 502, 1)]))
    assert (engine.clock.now, engine.snapshot()["k"].to_pylist()) == (502, ["c"])


def test_the_clock_keeps_up_with_a_sparse_stream():
    engine = engine_of("bernoulli", half_life=1, live=True)
    for day in range(6):
        engine.update(batch([("a", 100 * day, 1)]))
        assert day < 2 or engine.clock.now == 100 * day


def test_a_restart_remembers_whose_time_was_in_doubt(tmp_path):
    engine = engine_of("bernoulli", expire=10, live=True)
    engine.update(batch([("gone", -8, 1), ("a", 0, 1), ("a", 5, 1), ("fast", 500, 1)]))
    engine.save(tmp_path)
    engine = sb.Engine.load(tmp_path)
    engine.update(batch([("fast", 501, 1)]))
    assert engine.clock.now == 5
    engine.update(batch([("a", 502, 1)]))
    assert engine.clock.now == 502


@pytest.mark.parametrize(
    ("options", "ticks"),
    [
        (DATED | {"half_life": "1m", "expire": "10m"}, 1),
        ({"live": True, "half_life": 60, "expire": 600}, 1),
        ({"live": True, "half_life": 60_000, "expire": 600_000}, 1000),
    ],
)
def test_time_passes_in_silence_and_makes_no_row_late(options, ticks, wall):
    engine = engine_of("bernoulli", **options)
    engine.update(batch([("a", NOW * ticks, 1)] * 8))
    engine.snapshot(changed=True)
    wall[0] += 120
    assert engine.snapshot(changed=True)["n_effective"].to_pylist() == pytest.approx([2])
    assert engine.predict({"k": ["a"]})["mean"].to_pylist() == pytest.approx([3 / 4])
    wall[0] += 3000
    assert (len(engine.snapshot()), engine.expired) == (0, 1)
    assert engine.update(batch([("a", (NOW + 60) * ticks, 1)])) == []
    assert engine.snapshot()["n_effective"].to_pylist() == pytest.approx([5])


def test_a_backlog_and_an_engine_that_is_not_live_stand_still(wall):
    for live, start in [(True, NOW - 86400), (False, NOW)]:
        engine = engine_of("bernoulli", time_format="s", half_life="1m", live=live)
        engine.update(batch([("a", start, 1)]))
        wall[0] += 120
        assert engine.snapshot()["n_effective"].to_pylist() == [1]


def test_silence_closes_windows_only_where_no_row_can_come_late(wall):
    options = {"value": "x", "window": "1m", "lateness": "10s"}
    by_arrival, by_event = (sb.Engine("bernoulli", **options, time=t) for t in ("now()", "t"))
    stamp = pa.array([dt.datetime.fromtimestamp(NOW + 1, dt.UTC)])
    wall[0] += 2
    for engine in (by_arrival, by_event):
        engine.update({"t": stamp, "x": [1]})
    wall[0] = NOW + 69
    assert by_arrival.closed_windows() is None
    wall[0] = NOW + 71
    assert by_arrival.closed_windows()["n"].to_pylist() == [1]
    assert by_event.closed_windows() is None
    assert by_event.update({"t": stamp, "x": [1]}) == []


@pytest.mark.parametrize("options", [{"window": 10, "lateness": 0}, {"expire": 10, "live": True}])
def test_a_hold_keeps_earlier_events_from_being_late(options):
    engine = engine_of("bernoulli", **options)
    first, second = (batch([(key, t, 1) for t in range(100)]) for key in "ab")
    assert engine.update(first, hold=-np.inf) == []
    assert engine.update(second[:40], hold=0) == []
    assert engine.update(second[40:50], hold=39) == []
    engine.update(second[:0], hold=49)
    assert engine.clock.watermark == 49
    engine.update(second[:0])
    assert len(engine.update(second[50:])) == (39 if "expire" in options else 40)


MEMORIES = [{"half_life": 10}, {"expire": 10}, {"model": "level", "noise_sd": 1}]


@pytest.mark.parametrize("options", MEMORIES)
@pytest.mark.parametrize("cuts", [[], range(12)])
def test_a_wild_time_counts_as_of_the_clock_so_its_own_key_goes_on(options, cuts):
    engine, usual = (engine_of(**{"model": "normal", "live": True} | options) for _ in range(2))
    times = [1, 2, 3, 4294967295, 4, 5, 4294967295, 6]
    for part in batches([("a", t, n) for n, t in enumerate(times)], cuts):
        assert engine.update(part) == []
    usual.update(batch([("a", t, n) for n, t in enumerate([1, 2, 3, 3, 4, 5, 5, 6])]))
    assert engine.snapshot().equals(usual.snapshot())


def test_a_mistyped_year_in_a_backlog_makes_no_later_row_of_its_key_late(wall):
    engine, start = engine_of("level", noise_sd=1, **DATED), NOW - 10**8
    times = [start, start + 60, start + 365 * 86400, start + 120]
    assert engine.update(batch([("a", t, 1) for t in times])) == []


@pytest.mark.parametrize(("gap", "max_ahead"), [(9000, None), (10**9, 10**10)])
def test_the_first_row_after_a_real_gap_keeps_its_time(gap, max_ahead):
    engine = engine_of("bernoulli", half_life=10, live=True, max_ahead=max_ahead)
    engine.update(batch([("a", t, 1) for t in (1, 2, gap, gap + 10)]))
    assert engine.snapshot()["n_effective"].to_pylist() == pytest.approx([1.5])


def test_a_key_with_a_clock_of_its_own_keeps_its_times_through_a_restart(tmp_path):
    engine = engine_of("bernoulli", half_life=10, live=True)
    engine.update(batch([("a", 1, 1), ("a", 2, 1), ("z", 1e9, 1), ("a", 3, 1)]))
    engine.save(tmp_path)
    engine = sb.Engine.load(tmp_path)
    engine.update(batch([("z", 1e9 + 10, 1), ("a", 4, 1), ("z", 1e9 + 20, 1)]))
    assert engine.state("z").n_effective == pytest.approx(1.5)


@pytest.mark.parametrize("start", [0, 1], ids=["fast first", "fast later"])
def test_a_fast_producer_with_several_keys_makes_no_lagging_row_late(start, wall):
    engine, closed = engine_of("bernoulli", **DATED, window="10s", lateness="10s"), []
    for step in range(start, 12):
        wall[0] = NOW + 10 * step
        if step:
            bad = engine.update(batch([(key, wall[0] - 25, 1) for key in "ab"]))
            assert not bad or (start, step) == (0, 1)
        engine.update(batch([(key, wall[0] + 3540, 1) for key in "yz"]))
        closed += filter(None, [engine.closed_windows()])
    assert engine.clock.now == wall[0] - 25
    assert closed[-1]["window_end"][0].as_py().timestamp() == wall[0] - 40


def test_a_first_event_in_seconds_keeps_milliseconds_out_for_five_minutes_only(wall):
    engine = engine_of("bernoulli", expire=60_000, live=True)
    engine.update(batch([("stray", NOW, 1)]))
    for wait, rejected in [(1, 2), (301, 0), (302, 0)]:
        wall[0] = NOW + wait
        rows = batch([(key, wall[0] * 1000, 1) for key in "ab"])
        assert len(engine.update(rows, skip_bad=True)) == rejected
    assert (engine.clock.now, engine.snapshot()["n"].to_pylist()) == (wall[0] * 1000, [2, 2])
