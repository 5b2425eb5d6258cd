"""One wild event must leave a learned noise and drift as a missing event does."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import streambayes as sb
from streambayes.engine import recipe
from tests.reference import drift
from tests.stored.cases import HERE, ROWS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]

WILD, LENGTH = 4294967295.0, 300
NOISE, FEATURE = np.random.default_rng(0).normal(size=(2, LENGTH))
TIMES = np.arange(float(LENGTH))


def estimates(model, series, **options):
    """Series × parameters × (mean, sd). Each series is a value and a feature, with its own key."""
    values, features = np.moveaxis(np.array(series), 1, 0).reshape(2, -1)
    keys, times = np.divmod(np.arange(len(values)), LENGTH)
    engine = sb.Engine(model, value="y", by="key", time="t", **options)
    order = times.argsort(kind="stable")
    engine.update({"key": keys[order], "t": times[order], "y": values[order], "x": features[order]})
    found = engine.snapshot()
    return np.stack([found["mean"], found["sd"]], -1).reshape(len(series), -1, 2)


def changed(values, places, value):
    values = values.copy()
    values[places] = value
    return values


def test_one_wild_value_among_a_hundred_thousand():
    values = 100 + np.random.default_rng(1).normal(size=100_000)
    engine = sb.Engine("level", value="y")
    engine.update({"y": changed(values, 50_000, WILD)})
    (row,) = engine.snapshot().to_pylist()
    assert row["n"] == 100_000
    assert row["lower"] < 100 < row["upper"] < row["lower"] + 0.1


@pytest.mark.parametrize(
    ("model", "values", "options"),
    [
        ("level", 100 + NOISE, {}),
        ("trend", 100 + 5 * TIMES + NOISE, {}),
        ("drifting-regression", 100 + 2 * FEATURE + NOISE, {"features": "x"}),
    ],
    ids=["level", "trend", "regression"],
)
def test_a_wild_event_is_as_a_missing_one(model, values, options):
    first = 12 if model == "level" else 13
    places = [0, 1, 11, [0, 2], first, 150, [50, 51, 52], slice(40, None, 90), LENGTH - 2]
    lost = [slice(first)] * 4 + places[4:]
    wild = [(changed(values, each, WILD), FEATURE) for each in places]
    missing = [(changed(values, each, np.nan), FEATURE) for each in lost]
    if options:
        wild += [(values, changed(FEATURE, each, 9999)) for each in places]
        missing *= 2
    found, expected = np.split(estimates(model, wild + missing, **options), 2)
    assert_allclose((found - expected) / expected[..., 1:], 0, atol=0.02)


def test_constants_jumps_and_rare_counts_are_followed():
    constant, rare = np.full(LENGTH, 9.99), 1.0 * (TIMES % 30 == 20)
    series = [changed(constant, place, WILD) for place in (0, 5, [50, 100], LENGTH - 1)]
    series += [changed(constant, slice(-2, None), 12.99), NOISE + 1e6 * (TIMES >= LENGTH - 4), rare]
    series += [1e-6 * NOISE + (TIMES % 5 == 4) * (TIMES > 20)]
    means = estimates("level", [(each, FEATURE) for each in series])[:, 0, 0]
    assert_allclose(means[:4], 9.99, rtol=1e-12)
    assert_allclose(means[4:6], [12.99, 1e6], rtol=0.01)
    assert_allclose(means[6:], [1 / 30, 1 / 5], rtol=0.3)


@pytest.mark.parametrize("place", [3, 100])
def test_one_count_among_zeros_or_one_zero_among_ones_is_used(place):
    series = [(changed(np.full(LENGTH, usual), place, 1 - usual), FEATURE) for usual in (0.0, 1.0)]
    found = estimates("level", series, drift_sd=0)[:, 0]
    assert_allclose(found[:, 0], [each.mean() for each, _ in series])


def test_with_the_noise_given_a_wild_value_is_in_the_exact_posterior():
    values = changed(100 + NOISE, 295, WILD)
    found = estimates("level", [(values, FEATURE)], noise_sd=1, drift_sd=0.1)
    exact = drift.regression(values, np.ones((LENGTH, 1)), TIMES, TIMES[-1], 1, [0.01])
    assert_allclose(found.ravel(), [exact.mean[0], exact.cov[0, 0] ** 0.5], rtol=1e-8)


def test_a_state_stored_before_outliers_were_recorded_goes_on_and_skips_them():
    rows = {"k": ["a"] * 40, "x": changed(0.5 + 0.2 * NOISE[:40], 30, WILD)}
    stored, fresh = sb.Engine.load(HERE / "format-1/level"), sb.Engine("level", value="x", by="k")
    fresh.update({"k": list("aabaaaaaa"), "x": ROWS["x"]})
    for engine in (stored, fresh):
        engine.update(rows)
    found, expected = (each.snapshot().to_pylist()[0] for each in (stored, fresh))
    assert found == pytest.approx(expected)
    assert found["lower"] < 0.5 < found["upper"] < 1


def test_a_stored_prior_that_saw_events_before_outliers_were_recorded_opens():
    state = sb.update(sb.Level(), [1, 3, 2])
    older = state.replace(summary=state.summary.replace(outliers=None))
    stored = recipe.described(older)
    engine = sb.Engine(**recipe.rebuilt_arguments({"model": stored}, {}), value="y")
    assert engine.freeze().stored().manifest["identity"]["prior"] == stored
    opened = engine.prior.summary.replace(outliers=None)
    np.testing.assert_equal(*map(jax.tree.leaves, (opened, older.summary)))


@pytest.mark.parametrize(
    ("prior", "means"),
    [(sb.Level(noise_sd=1, drift_sd=0), [2]), (sb.DirichletCategorical(), [0.5, 0.5])],
)
def test_a_state_made_from_a_prior_with_derived_fields_opens(prior, means, tmp_path):
    engine = sb.Engine(prior, value="y")
    engine.update({"y": [1, 3]})
    engine.save(tmp_path)
    assert sb.Engine.load(tmp_path).snapshot()["mean"].to_pylist() == means
