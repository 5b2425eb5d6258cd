"""Learning the noise and the drift, against brute-force integration and simulated truths."""

import functools
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyarrow import csv
from scipy import stats

import streambayes as sb
from streambayes.datasets import path_of
from streambayes.distributions.mixtures.student import StudentMixture
from tests.reference import drift

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]

RATIOS = 2.0 ** np.arange(-30, 20, 0.5)
TREND_RATIOS = np.array(list(itertools.product(2 ** np.r_[-27.5:8], 2 ** np.r_[-55.5:12])))


def said(state):
    (marginal,) = state.marginals().values()
    return marginal


def moments(marginal):
    return np.array([jax.jit(ask)(marginal) for ask in (StudentMixture.mean, StudentMixture.sd)])


def assert_near(found, expected, within):
    assert_allclose((found[0] - expected[0]) / expected[1], 0, atol=within)
    assert_allclose(found[1], expected[1], rtol=within)


def exact_trend(values):
    fits = drift.trend_bank(values, *TREND_RATIOS.T)
    return drift.averaged(fits, TREND_RATIOS, np.isfinite(values).sum() - 2, powers=[2, 4])


def trend_values(random, shape, level_sd, slope_sd):
    """Values with a noise of 1, and the last level and slope."""
    turns, steps, noise = random.normal(size=(3, *shape))
    slope = slope_sd * turns.cumsum(-1)
    level = slope - slope_sd * turns / 2 + np.hypot(level_sd, slope_sd / 12**0.5) * steps
    level = level.cumsum(-1)
    return level + noise, np.stack([level[..., -1], slope[..., -1]], -1)


@pytest.fixture(scope="module")
def nile(reference_data):
    years, flow = np.loadtxt(reference_data / "series/nile.csv", delimiter=",", skiprows=1).T
    fits = [drift.regression(flow, np.ones((100, 1)), years, 1970, 1, [q]) for q in RATIOS]
    return years, flow, fits


@pytest.mark.parametrize(
    ("given", "noises"),
    [
        ({}, None),
        ({"noise_sd": 120}, np.full_like(RATIOS, 120**2)),
        ({"drift_sd": 40}, 1600 / RATIOS),
    ],
    ids=["both", "drift", "noise"],
)
def test_the_nile_gets_its_exact_posterior(nile, given, noises):
    years, flow, fits = nile
    state = sb.update(sb.Level(**given), flow, time=years)
    assert_near(moments(said(state)), drift.averaged(fits, RATIOS, 99, noises), 0.01)
    if not given:
        noise_sd, drift_sd = state.scales()
        assert noise_sd == pytest.approx(15099**0.5, rel=0.05)
        assert drift_sd[0] == pytest.approx(1469.1**0.5, rel=0.2)


def test_a_trend_gets_its_exact_posterior():
    values, times = trend_values(np.random.default_rng(1), (30,), 0.5, 0.2)[0], np.arange(30.0)
    grid = list(itertools.product(2.0 ** np.arange(-19.5, 8), 2.0 ** np.arange(-39.5, 12)))
    fits = [drift.trend(values, times, 29, 1, *ratios) for ratios in grid]
    expected = drift.averaged(fits, grid, 28, powers=[2, 4])
    state = sb.update(sb.Trend(), values)
    assert_near(moments(said(state)), expected, 0.02)


@pytest.mark.parametrize(("level_sd", "slope_sd"), [(0, 0), (1, 0), (0.3, 0.01), (0, 1)])
def test_a_grid_that_has_followed_the_data_keeps_the_exact_posterior(level_sd, slope_sd):
    values = trend_values(np.random.default_rng(5), (250,), level_sd, slope_sd)[0]
    state = sb.update(sb.Trend(), values)
    assert (state.summary.outliers.skipped, state.summary.window.opened) == (0, 0)
    assert_near(moments(said(state)), exact_trend(values), 0.05)


@pytest.mark.parametrize("hours", [135, 160])
def test_a_grid_that_reopens_in_a_spike_does_not_take_it_for_a_slope(hours):
    """JFK's visibility is 10 miles for five days, and then dips for a few hours."""
    weather = csv.read_csv(path_of("weather.csv"))
    miles = weather["visib"].to_numpy()[weather["origin"].to_numpy() == "JFK"][:hours].copy()
    state = sb.update(sb.Trend(), np.r_[miles, np.full(250 - hours, np.nan)])
    assert (state.summary.outliers.skipped, state.summary.window.opened) == (2, 123)
    miles[122:124] = np.nan
    (mean, sd), (exact_mean, exact_sd) = moments(said(state)), exact_trend(miles)
    assert_allclose((mean - exact_mean) / exact_sd, 0, atol=0.5)
    assert_allclose(sd, exact_sd, rtol=0.1)


@pytest.mark.parametrize("given_noise", [None, 1])
def test_a_drift_that_begins_after_a_long_calm_is_found(given_noise):
    random = np.random.default_rng(6)
    state = sb.Trend(noise_sd=given_noise)
    for calm in random.normal(size=(12, 250)):
        state = sb.update(state, calm)
    values, truth = trend_values(random, (250,), 0, 0.1)
    state = sb.update(state, values)
    mean, sd = moments(said(state))
    assert (abs(mean - truth) < 3 * sd).all()
    noise_sd, drift_sd = state.scales()
    # The calm's errors are then put down partly to the drift.
    assert (noise_sd, drift_sd[1]) == (pytest.approx(1, abs=0.3), pytest.approx(0.1, rel=0.4))


def test_a_noise_that_grows_is_not_taken_for_a_drift():
    values = np.random.default_rng(7).normal(size=(3, 250)) * [[1], [1], [100]]
    state = functools.reduce(sb.update, values, sb.Trend())
    assert state.summary.window.opened > 0
    mean, sd = moments(state.predictive(time=770))
    assert abs(mean) < values.std()
    assert sd == pytest.approx(values.std(), rel=0.2)


def test_events_in_bursts_do_not_rule_out_a_series_without_drift():
    times = np.where(np.arange(250) % 20, 0.01, 1000).cumsum()
    series = np.random.default_rng(8).normal(size=(5, 250))
    states = [sb.update(sb.Trend(), values, time=times) for values in series]
    sds = [moments(state.predictive(time=times[-1] + 1000))[1] for state in states]
    assert np.median(sds) == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize(("level_sd", "slope_sd"), [(0, 1), (0.3, 0.01)])
def test_intervals_cover_a_simulated_trend(level_sd, slope_sd):
    values, truths = trend_values(np.random.default_rng(0), (60, 200), level_sd, slope_sd)
    each = [jax.tree.map(np.asarray, said(sb.update(sb.Trend(), row))) for row in values]
    lower, upper = jax.tree.map(lambda *parts: np.stack(parts), *each).interval(0.8)
    assert_allclose(((lower < truths) & (truths < upper)).mean(0), 0.8, atol=0.15)


@pytest.mark.parametrize("first_gap", [1e-9, 1e9])
def test_a_first_gap_unlike_the_rest_does_not_mislead(first_gap):
    values = trend_values(np.random.default_rng(2), (250,), 0.3, 0.05)[0] + 5 * np.arange(250)
    usual = moments(said(sb.update(sb.Trend(), values)))
    odd = sb.update(sb.Trend(), np.r_[values[0], values], time=np.r_[-first_gap, np.arange(250)])
    # A long gap without a move is some evidence of a slower drift.
    assert_near(moments(said(odd)), usual, 0.05 if first_gap < 1 else 0.35)


@pytest.mark.parametrize(("unit", "tick"), [(1e-9, 1e9), (1e9, 1e-9)])
def test_no_unit_or_origin_matters(unit, tick):
    random = np.random.default_rng(3)
    times, x = random.exponential(size=200).cumsum(), random.normal(size=(200, 1))
    slope = 2 + 0.1 * random.normal(size=200).cumsum()
    values = slope * x[:, 0] + 0.5 * random.normal(size=200)

    def fitted(values, x, times):
        return moments(said(sb.update(sb.DriftingRegression(["x"]), (values, x, times))))

    mean, sd = fitted(values, x, times)
    assert abs(mean[1] - slope[-1]) < 2.5 * sd[1] < 1
    moved = fitted(unit * (values + 1000), (x + 1000) / tick, tick * (times + 1000))
    assert_allclose(moved[:, 1] / unit / tick, [mean[1], sd[1]], rtol=1e-8)


def test_a_trend_without_drift_is_least_squares_with_students_intervals():
    values = np.random.default_rng(4).normal(size=12)
    line, times = stats.linregress(np.arange(-11, 1), values), np.arange(-11, 1)
    posterior = sb.update(sb.Trend(drift_sd=0), values, time=times).posterior()
    loc, scale = [line.intercept, line.slope], [line.intercept_stderr, line.stderr]
    assert_allclose(posterior.interval(0.9), stats.t.interval(0.9, 10, loc, scale), rtol=1e-8)
    design = np.column_stack([np.ones(12), times])
    shape = np.linalg.inv(design.T @ design)
    expected = stats.multivariate_t.logpdf([0, 0], loc, shape * line.stderr**2 / shape[1, 1], 10)
    assert jax.jit(type(posterior).log_prob)(posterior, np.zeros(2)) == pytest.approx(expected)


def test_few_or_equal_values_have_a_mean_but_no_interval():
    for values, mean in [([5], [5, np.nan]), ([5, 7], [7, 2]), ([0.1] * 30, [0.1, 0])]:
        found = said(sb.update(sb.Trend(), values + [np.nan] * 20))
        assert_allclose(moments(found)[0], mean, atol=1e-12)
        assert np.isnan(found.interval()).all()


def test_a_drift_beyond_every_filter_is_a_failure_not_a_narrow_forecast():
    state = sb.update(sb.Level(noise_sd=1e-9), np.random.default_rng(0).normal(size=50))
    marginals, _, failure = jax.jit(sb.Level.report)(state)
    assert np.isnan(marginals[("level",)].loc).all()
    assert "noise sd" in state.failures[failure]
