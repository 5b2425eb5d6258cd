"""Change points through an engine, whose compiled loop makes long streams quick to test."""

import numpy as np
import pytest

import streambayes as sb


def engine_after(values, **columns):
    engine = sb.Engine("changepoint", value="x", by="key")
    engine.update({"key": np.zeros(len(values), int), "x": values, **columns})
    return engine


def test_few_of_a_thousand_stationary_series_get_a_change():
    values = np.random.default_rng(0).normal(size=10**6)
    engine = engine_after(values, key=np.arange(10**6) % 1000)
    assert engine.counts.used == 10**6
    assert len(engine.changes()) <= 10


def test_a_million_events_raise_no_alarm_and_keep_their_digits():
    values = 1e9 + np.random.default_rng(1).normal(size=10**6)
    engine, noise = engine_after(values), values - 1e9
    seen = engine.state(0).current.summary
    assert (len(engine.changes()), seen.count) == (0, 10**6)
    assert (seen.mean - 1e9) + seen.mean_low == pytest.approx(noise.mean(), abs=1e-12)
    assert seen.squares == pytest.approx(noise.var() * 10**6, rel=1e-11)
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
