"""Change points through an engine, whose compiled loop makes long streams quick to test."""

import numpy as np
import pytest

import streambayes as sb
from benchmarks.robustness import COUNTS, TARGETS, draw, estimates, fitted
from streambayes.engine import arguments
from tests.stored.cases import HERE

LATER = np.arange(1000) >= 500


def engine_after(values, **columns):
    engine = sb.Engine("changepoint", value="x", by="key")
    engine.update({"key": np.zeros(len(values), int), "x": values, **columns})
    return engine


def test_few_of_a_thousand_stationary_series_get_a_change():
    values = np.random.default_rng(0).normal(size=10**6)
    engine = engine_after(values, key=np.arange(10**6) % 1000)
    assert engine.counts.used == 10**6
    assert len(engine.changes()) <= 10


@pytest.mark.parametrize("noise", [*TARGETS, "Student, 2", "counts, dispersion 18", "95% zeros"])
def test_few_skewed_heavy_or_correlated_series_get_a_change(noise):
    found = fitted("changepoint", draw(noise, (200, 2000))).changes()
    assert len(found["key"].unique()) <= 10


@pytest.mark.parametrize(
    ("noise", "factor", "shift", "delay"),
    [
        ("log-normal, 1", 3, 0, 45),
        ("log-normal, 1.5", 3, 0, 120),
        ("autoregressive, 0.9", 1, 6, 20),
    ],
)
def test_a_change_in_such_a_series_is_found(noise, factor, shift, delay):
    values = draw(noise, (100, 1000))
    found = fitted("changepoint", np.where(LATER, factor * values + shift, values)).changes()
    assert len(found["key"].unique()) >= 97
    assert 500 < np.median(found["detected_at"]) < 500 + delay
    assert np.median(abs(found["at"].to_numpy() - 501)) < 10


def test_the_mean_of_a_skewed_segment_keeps_its_tail():
    values = draw("log-normal, 1", (200, 2000))
    means = estimates(fitted("changepoint", values), "mean")[0]
    assert means.mean() == pytest.approx(values.mean(), rel=0.02)


@pytest.mark.parametrize("noise", COUNTS)
def test_poisson_segments_tell_a_change_from_bursts(noise):
    counts, more = np.split(draw(noise, (80, 1000)), 2)
    steady = fitted("changepoint", counts, segment="poisson").changes()
    moved = fitted("changepoint", (1 + LATER) * counts + LATER * more, segment="poisson").changes()
    assert len(steady["key"].unique()) <= 2
    assert len(moved["key"].unique()) == 40


def test_a_state_stored_without_a_calibration_goes_on():
    values = 0.5 + 0.2 * np.random.default_rng(3).normal(size=400) + (np.arange(400) >= 300)
    engine = sb.Engine.load(HERE / "format-1/changepoint")
    engine.update({"k": ["a"] * 400, "x": values})
    assert engine.changes()["at"].to_pylist() == [8 + 301]
    assert engine.snapshot()["mean"][0].as_py() == pytest.approx(values[300:].mean())


def test_a_long_segment_stored_without_a_calibration_does_not_end_for_it():
    values = np.random.default_rng(4).normal(size=40_000)
    state = engine_after(values[:20_000]).state(0)
    stored = arguments.encode_argument(
        state.replace(summary=state.summary.replace(calibration=None))
    )
    engine = sb.Engine(**arguments.decode_arguments({"model": stored}, {}), value="x", by="key")
    engine.update({"key": np.zeros(20_000, int), "x": values[20_000:]})
    assert len(engine.changes()) == 0
    assert engine.snapshot()["mean"][0].as_py() == pytest.approx(values.mean())


def test_a_million_events_raise_no_alarm_and_keep_their_digits():
    values = 1e9 + np.random.default_rng(1).normal(size=10**6)
    engine, noise = engine_after(values), values - 1e9
    summary = engine.state(0).current.summary
    assert (len(engine.changes()), summary.count) == (0, 10**6)
    assert (summary.mean - 1e9) + summary.mean_low == pytest.approx(noise.mean(), abs=1e-12)
    assert summary.squares == pytest.approx(noise.var() * 10**6, rel=1e-11)
    engine.update({"key": [0] * 30, "x": values[:30] + 5})
    assert engine.changes()["at"].to_pylist() == [10**6 + 1]


def test_a_new_price_is_one_change():
    engine = engine_after(np.repeat([9.99, 12.99], 100))
    assert engine.changes()["at"].to_pylist() == [101]
    assert engine.snapshot()["mean"][0].as_py() == 12.99


def test_keys_are_kept_apart_however_batches_are_cut():
    noise, later = np.random.default_rng(2).normal(size=(3, 200)), np.arange(200) >= 120
    values = np.stack([noise[0] + 20 * later, noise[1], noise[2] * 1e4**later], axis=1).ravel()
    keys = np.arange(600) % 3
    whole, cut = engine_after(values, key=keys), engine_after(values[:1])
    for rows in np.split(np.arange(1, 600), [361, 380]):
        cut.update({"key": keys[rows], "x": values[rows]})
    assert (cut.changes(), cut.snapshot()) == (whole.changes(), whole.snapshot())
    found, snapshot = cut.changes().to_pydict(), cut.snapshot().to_pydict()
    assert (found["key"], found["at"], found["detected_at"]) == ([0, 2], [121, 121], [130, 130])
    assert snapshot["parameter"] == ["mean", "variance", "run_length"] * 3
    assert snapshot["mean"][2::3] == pytest.approx([80, 200, 80], abs=1)
    assert snapshot["mean"][0:4:3] == pytest.approx([20 + noise[0, later].mean(), noise[1].mean()])


def test_the_coal_disasters_fell_once_around_1890(reference_data):
    years, disasters = np.loadtxt(
        reference_data / "series/coal_yearly.csv", delimiter=",", skiprows=1, unpack=True
    )
    engine = sb.Engine("changepoint", segment="poisson", value="disasters", time="year")
    engine.update({"year": years, "disasters": disasters})
    (change,) = engine.changes().to_pylist()
    assert 1886 <= change["at"] <= 1895 < change["detected_at"]
    assert change["probability"] >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("before", [12, 20, 35])
def test_a_large_jump_is_found_early_in_a_keys_life(before):
    series = np.random.default_rng(before).normal(size=(100, before + 20))
    series[:, before:] += 30
    engine = sb.Engine("changepoint", value="x", by="k")
    engine.update({"k": np.arange(100).repeat(before + 20), "x": series.ravel()})
    assert engine.changes()["at"].to_pylist().count(before + 1) >= 95
