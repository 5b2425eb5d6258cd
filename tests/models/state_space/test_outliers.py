"""An outlier must leave a learned noise and drift as a missing event does, and a jump too."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import streambayes as sb
from benchmarks import robustness
from streambayes.engine import arguments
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


STEADY = pytest.mark.parametrize(
    ("model", "values", "options"),
    [
        ("level", 100 + NOISE, {}),
        ("trend", 100 + 5 * TIMES + NOISE, {}),
        ("drifting-regression", 100 + 2 * FEATURE + NOISE, {"features": "x"}),
    ],
    ids=["level", "trend", "regression"],
)


@STEADY
def test_a_wild_event_is_as_a_missing_one(model, values, options):
    places = [0, 1, 11, [0, 2], 12, 13, 150, [50, 51, 52], slice(40, None, 90), LENGTH - 2]
    wild = [(changed(values, each, WILD), FEATURE) for each in places]
    missing = [(changed(values, each, np.nan), FEATURE) for each in places]
    if options:
        wild += [(values, changed(FEATURE, each, 9999)) for each in places]
        missing *= 2
    found, expected = np.split(estimates(model, wild + missing, **options), 2)
    assert_allclose((found - expected) / expected[..., 1:], 0, atol=0.02)


@STEADY
@pytest.mark.parametrize("size", [6, -10, 100])
def test_a_lone_outlier_is_as_a_missing_event(model, values, options, size):
    places = [0, 1, 5, 20, 40, 150, LENGTH - 2]
    moved = [(changed(values, i, values[i] - NOISE[i] + size), FEATURE) for i in places]
    missing = [(changed(values, i, np.nan), FEATURE) for i in places]
    found, expected = np.split(estimates(model, moved + missing, **options), 2)
    assert_allclose((found - expected) / expected[..., 1:], 0, atol=0.02)


@pytest.mark.parametrize(("place", "lost"), [(15, 0), (150, 3), (LENGTH - 4, 3)])
def test_after_a_jump_a_fixed_trend_is_least_squares_with_a_step(place, lost):
    is_after = place <= TIMES
    values, is_kept = 0.5 * TIMES + 20 * is_after + NOISE, ~is_after | (place + lost <= TIMES)
    design = np.column_stack([np.ones(LENGTH), TIMES - TIMES[-1], ~is_after])[is_kept]
    fit, squares, *_ = np.linalg.lstsq(design, values[is_kept])
    sds = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / (len(design) - 5))
    found = estimates("trend", [(values, FEATURE)], drift_sd=0)[0]
    assert_allclose(found.T, [fit[:2], sds[:2]], rtol=1e-8)


@pytest.mark.parametrize("model", ["level", "trend"])
@pytest.mark.parametrize("size", [5, 10, 100])
def test_a_jump_is_followed_within_six_events_and_leaves_the_noise(model, size):
    noise = robustness.draw("normal", (100, LENGTH))
    engine = robustness.fitted(model, noise[:, :200], forecast=10)
    _, lower, upper = robustness.estimates(robustness.feed(engine, noise[:, 200:206] + size))
    assert np.mean((lower < size) & (size < upper)) >= 0.88
    engines = (
        robustness.feed(engine, noise[:, 206:] + size),
        robustness.fitted(model, noise, forecast=10),
    )
    found, steady = (np.ptp(robustness.estimates(each, "forecast"), axis=0) for each in engines)
    assert np.median(found / steady) == pytest.approx(1, abs=0.03)


def test_a_new_slope_and_a_larger_noise_are_learned():
    later = np.maximum(TIMES - 200, 0)
    bent = estimates("trend", [(NOISE + 10 * later, FEATURE)])[0, 1]
    assert abs(bent[0] - 10) < 3 * bent[1] < 5
    louder = NOISE * np.where(later > 0, 30, 1)
    sd = estimates("level", [(louder, FEATURE)], drift_sd=0)[0, 0, 1]
    assert sd == pytest.approx(stats.sem(louder), rel=0.2)


@pytest.mark.parametrize(
    ("noise", "bias"), [("exponential", 0.01), ("log-normal, 1", 0.015), ("log-normal, 2", 0.1)]
)
def test_a_level_in_skewed_noise_is_its_mean(noise, bias):
    values = robustness.draw(noise, (200, 1000))
    levels = robustness.estimates(robustness.fitted("level", values, drift_sd=0))[0]
    assert levels.mean() == pytest.approx(values.mean(), rel=bias)


def test_outliers_are_the_same_under_vmap_and_leave_a_gradient():
    def level(values):
        return sb.update(sb.Level(drift_sd=0), values).posterior().mean()[0]

    rows = np.stack([changed(NOISE[:60], place, 50) for place in (3, 45)])
    found, slopes = jax.jit(jax.vmap(jax.value_and_grad(level)))(rows)
    assert_allclose(found, [np.delete(NOISE[:60], place).mean() for place in (3, 45)])
    assert_allclose(slopes, (rows != 50) / 59, atol=1e-9)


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
    older = state.replace(summary=state.summary.replace(outliers=None, spacing=None))
    stored = arguments.encode_argument(older)
    engine = sb.Engine(**arguments.decode_arguments({"model": stored}, {}), value="y")
    assert engine.freeze().stored().manifest["identity"]["prior"] == stored
    opened = engine.prior.summary.replace(outliers=None, spacing=None)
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
