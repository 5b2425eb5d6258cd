"""The rate of arrivals, against counts over times, and its intervals on simulated bursts."""

import time
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import streambayes as sb
from benchmarks import arrivals as simulated
from streambayes.testing import check_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]

_RANDOM = np.random.default_rng(0)
EVENTS = pa.table({"k": _RANDOM.integers(30, size=900), "t": _RANDOM.uniform(-40, 460, 900)})


def engine_of(*tables, **options):
    engine = sb.Engine("arrivals", **{"by": "k", "time": "t"} | options)
    for table in tables:
        engine.update(table)
    return engine


def columns(engine, *names):
    snapshot = engine.snapshot()
    return np.squeeze([snapshot[name].to_numpy() for name in names or ["mean"]])


@pytest.mark.exhaustive
def test_it_keeps_the_laws():
    assert {"order", "merge", "decay"} <= set(check_model(sb.Arrivals()))


def test_every_key_is_counted_over_the_time_of_the_whole_stream():
    engine = engine_of({"k": list("aaab"), "t": [0.5, 40, 100.5, 100.4]}, step=10)
    np.testing.assert_allclose(columns(engine), [0.3, 0.1])
    bounds = columns(engine, "lower", "upper")[:, 1]
    np.testing.assert_allclose(bounds, stats.gamma.interval(0.95, 1.5, scale=0.1))


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"half_life": 60}, marks=pytest.mark.exhaustive)], ids=str
)
def test_order_batches_merging_and_a_restart_change_nothing(options, tmp_path):
    names, ordered = ("mean", "lower", "upper"), EVENTS.sort_by("t")
    expected = columns(engine_of(ordered, **options), *names)
    merged = engine_of(ordered[400:], **options)
    merged.merge(engine_of(ordered[:400], **options))
    engine_of(ordered[:400], **options).save(tmp_path / "state")
    (resumed := sb.Engine.load(tmp_path / "state")).update(ordered[400:])
    for engine in (engine_of(*EVENTS.to_batches(97), **options), merged, resumed):
        np.testing.assert_allclose(columns(engine, *names), expected, rtol=1e-9)


def test_with_a_half_life_it_is_the_weighted_count_over_the_weighted_time():
    keys, times = EVENTS["k"].to_numpy(), EVENTS["t"].to_numpy()
    uppers = []
    for now in (460, 700, 1e6):
        engine = engine_of(EVENTS, half_life=60, as_of=now)
        exposure = 60 / np.log(2) * (1 - 0.5 ** ((now - times.min()) / 60))
        expected = np.bincount(keys, 0.5 ** ((now - times) / 60)) / exposure
        np.testing.assert_allclose(columns(engine), expected, rtol=1e-9)
        uppers.append(columns(engine, "upper"))
    assert np.all(np.diff(uppers, axis=0) < 0)


@pytest.mark.parametrize("half_life", [None, pytest.param("3h", marks=pytest.mark.exhaustive)])
def test_rounded_times_count_their_whole_last_tick_and_a_step_is_a_day(half_life):
    hours = pa.array(np.datetime64("2024-01-01", "s") + np.arange(10).repeat(50) * 3600)
    engine = engine_of({"k": [0] * 500, "t": hours}, half_life=half_life)
    assert columns(engine) == pytest.approx(50 * 24)


def test_a_stray_time_lengthens_no_exposure_and_a_live_backfill_only_its_own():
    times = 1.7e9 + np.arange(101.0)
    day = {"k": [0] * 101, "t": times}
    assert columns(engine_of({"k": [0], "t": [0.0]}, day)) == pytest.approx(102 / 100)
    old = {"k": [1] * 100, "t": times[:100] - 900}
    np.testing.assert_allclose(columns(engine_of(day, old, live=True)), [1.01, 100 / 999])


def test_a_key_that_expired_is_counted_from_when_it_is_known_to_have_been_silent():
    engine = engine_of({"k": list("aaba"), "t": [0.5, 1, 95, 100]}, expire=20)
    np.testing.assert_allclose(columns(engine), [1 / 20, 1 / 25])


def test_one_moment_gives_no_rate_until_the_live_clock_runs_on(monkeypatch):
    now = time.time()
    event = {"k": [0], "t": [datetime.fromtimestamp(now, UTC)]}
    (row,) = engine_of(event).snapshot().to_pylist()
    assert (row["mean"], row["upper"]) == (None, None)
    assert "no time has passed" in row["reason"]
    monkeypatch.setattr(time, "time", lambda: now)
    engine = engine_of(event, step="1s", live=True)
    for later, rate in ((0.001, 1), (50, 0.02)):
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        (row,) = engine.snapshot(changed=True).to_pylist()
        assert (row["mean"], row["lower"]) == (pytest.approx(rate, rel=1e-4), 0)
        assert engine.changes_in_silence


@pytest.mark.exhaustive
def test_a_prior_adds_its_events_and_steps_and_the_next_step_is_predicted():
    steady = {"k": [0] * 41, "t": np.arange(41) * 2.5}
    engine = engine_of(steady, step=10, prior={"shape": 2, "rate": 5})
    gamma, counts = stats.gamma(43, scale=1 / 15), stats.nbinom(43, 15 / 16)
    found = columns(engine, "mean", "lower", "upper")
    np.testing.assert_allclose(found, [gamma.mean(), *gamma.interval(0.95)])
    (row,) = engine.predict({"k": [0]}).to_pylist()
    assert (row["lower"], row["upper"]) == counts.interval(0.95)
    assert row["mean"] == pytest.approx(counts.mean())


@pytest.mark.parametrize("name", simulated.PROCESSES)
def test_intervals_cover_bursts_and_are_no_wider_for_a_poisson_process(name):
    events = simulated.simulate(simulated.PROCESSES[name][0], 500, keys=256)
    ours, plain, width = simulated.compare(events, 500, None)
    assert ours > 0.91
    assert width < 1.2 if name.startswith("Poisson") else plain < 0.6


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", simulated.PROCESSES)
def test_intervals_cover_bursts_under_a_half_life(name):
    events = simulated.simulate(simulated.PROCESSES[name][0], 1000, keys=1000)
    assert simulated.compare(events, 1000, simulated.HALF_LIFE)[0] > 0.88


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": None}, "needs `time`"),
        ({"value": "x"}, "takes no `value`"),
        ({"cluster": "x"}, "cannot take `cluster`"),
        ({"prior": {"exposure": 1}}, "The choices: 'shape', 'rate'"),
    ],
)
def test_what_it_cannot_take_is_refused(options, message):
    with pytest.raises(sb.UsageError, match=message):
        engine_of(**options)
