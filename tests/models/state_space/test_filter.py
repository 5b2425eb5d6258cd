"""Level, trend and drifting regression, against generalised least squares on one large matrix."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import streambayes as sb
from streambayes.models.named_priors import build_prior
from streambayes.testing import check_model
from tests.reference import drift

pytestmark = pytest.mark.usefixtures("quick_compiling")

RANDOM = np.random.default_rng(0)
TIMES = 50 + (RANDOM.exponential(size=40) * (np.arange(40) % 5 != 1)).cumsum()
VALUES = 0.6 * RANDOM.normal(size=40).cumsum() + RANDOM.normal(size=40)
FEATURES = RANDOM.normal([3, -20], [1, 5], size=(40, 2))
NOW, ONES = TIMES[-1] + 1.5, np.ones((40, 1))


def said(state):
    (marginal,) = state.marginals().values()
    return jax.tree.map(np.asarray, marginal)


def assert_kriged(state, expected, size):
    posterior = state.posterior()
    assert_allclose(posterior.mean(), expected.mean[:size], rtol=1e-8)
    assert_allclose(posterior.cov(), expected.cov[:size, :size], rtol=1e-8)


def test_the_nile_has_its_published_likelihood_and_last_level(reference_data):
    years, flow = np.loadtxt(reference_data / "series/nile.csv", delimiter=",", skiprows=1).T
    prior = sb.Level(noise_sd=15099**0.5, drift_sd=1469.1**0.5, mean=0, sd=1e7**0.5)
    state = sb.update(prior, flow, time=years)
    first = stats.norm.logpdf(flow[0], 0, (1e7 + 15099) ** 0.5)
    assert state.log_evidence() - first == pytest.approx(-632.54421, abs=5e-6)
    assert state.posterior().mean()[0] == pytest.approx(798.370293, abs=5e-7)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_trend_takes_uneven_gaps_equal_times_and_missing_values_in_any_unit(unit):
    values = np.where(np.arange(40) % 7 == 3, np.nan, VALUES)
    prior = sb.Trend(noise_sd=2 * unit, drift_sd=[0.5 * unit, 0.1 * unit]).replace(step=86400.0)
    state = sb.update(prior, unit * values, time=86400 * TIMES).at(86400 * NOW)
    kept = ~np.isnan(values)
    variances = unit**2 * np.array([4, 0.25, 0.01])
    assert_kriged(state, drift.trend(unit * values[kept], TIMES[kept], NOW, *variances), 2)


def test_without_times_events_are_a_step_apart_and_one_drift_is_the_slopes():
    state = sb.update(sb.Trend(noise_sd=2, drift_sd=0.1), VALUES)
    assert_kriged(state, drift.trend(VALUES, np.arange(40.0), 39, 4, 0, 0.01), 2)


@pytest.mark.parametrize(("times", "size"), [(TIMES, 12), (np.arange(40.0), 6)])
def test_a_season_and_forecasts_use_the_waves_that_the_times_can_tell_apart(times, size):
    def waves(times):
        angles = 2 * np.pi / 7 * np.outer(times, np.arange(1, size // 2 + 1))
        return np.hstack([np.cos(angles), np.sin(angles)])

    prior = sb.Trend(noise_sd=2, drift_sd=[0.5, 0.1], season=7, harmonics=6, forecast=[3])
    state, now = sb.update(prior, VALUES, time=times), times[-1]
    fits = [drift.trend(VALUES, times, t, 4, 0.25, 0.01, waves(times)) for t in (now, now + 3)]
    picks = [*np.eye(2, size + 2), np.r_[0, 0, waves(now)[0]], np.r_[1, 0, waves(now + 3)[0]]]
    pairs = list(zip(picks, [fits[0]] * 3 + fits[1:], strict=True))
    assert list(state.marginals()) == [("level", "slope", "season", "forecast[3]")]
    assert_allclose(said(state).loc, [pick @ fit.mean for pick, fit in pairs], rtol=1e-8)
    variances = np.add([pick @ fit.cov @ pick for pick, fit in pairs], [0, 0, 0, 4])
    assert_allclose(said(state).scale ** 2, variances, rtol=1e-8)
    early = sb.update(prior, np.where(times < times[0] + 7, VALUES, np.nan), time=times)
    assert np.isnan(said(early).loc).all()


def test_drifting_coefficients_and_their_predictions():
    prior = sb.DriftingRegression(["a", "b"], noise_sd=2, drift_sd=[0.5, 0.1, 0])
    state = sb.update(prior, VALUES, features=FEATURES, time=TIMES)
    design = np.hstack([ONES, FEATURES])
    expected = drift.regression(VALUES, design, TIMES, NOW, 4, [0.25, 0.01, 0])
    assert_kriged(state.at(NOW), expected, 3)
    predictive, rows = state.predictive(FEATURES[:2], NOW), design[:2]
    assert_allclose(predictive.loc, rows @ expected.mean, rtol=1e-8)
    assert_allclose(predictive.scale**2, np.diag(rows @ expected.cov @ rows.T) + 4, rtol=1e-8)

    twice = sb.update(prior, VALUES, features=FEATURES[:, [0, 0]], time=TIMES)
    assert np.isnan(twice.posterior().mean()).tolist() == [False, True, True]


def test_a_proper_start_keeps_the_evidence_law():
    prior = sb.DriftingRegression(["a"], noise_sd=2, drift_sd=0.3, mean=[1, -1], sd=[5, 2])
    events = VALUES[:12], FEATURES[:12, :1], TIMES[:12]
    design = np.hstack([ONES[:12], events[1]])
    since = TIMES[:12] - TIMES[0]
    cov = 4 * np.eye(12) + (design * [25, 4]) @ design.T
    cov += 0.09 * drift.walk(since, since) * (design @ design.T)
    expected = stats.multivariate_normal.logpdf(events[0], design @ [1, -1], cov)
    assert sb.update(prior, events).log_evidence() == pytest.approx(expected, rel=1e-10)
    assert check_model(prior, events) == ("count", "empty", "split", "evidence")


def test_what_is_not_yet_known_is_null_and_events_out_of_order_are_a_failure():
    prior = sb.Trend(noise_sd=2, drift_sd=0.1)
    one = sb.update(prior, [5, 7] + [np.nan] * 38, time=3).posterior()
    assert_allclose([one.mean(), one.sd()], [[6, np.nan], [2**0.5, np.nan]])
    broken = sb.update(prior, VALUES, time=TIMES[::-1])
    marginals, _, failure = jax.jit(sb.Trend.report)(broken)
    assert np.isnan(marginals["level", "slope"].loc).all()
    assert "out of time order" in broken.failures[failure]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sb.Level(noise_sd=0), "noise_sd is 0"),
        (lambda: sb.Level(drift_sd=-1), "drift_sd is -1"),
        (lambda: sb.Trend(drift_sd=[1, 2, 3]), r"drift_sd has shape \(3,\)"),
        (lambda: sb.Level(step=0), "step is 0"),
        (lambda: sb.Level(season=-7), "season is -7"),
        (lambda: sb.Level(season=range(2, 7)), "at most 4"),
        (lambda: sb.Level(timezone="Berlin"), "Europe/Berlin"),
        (lambda: sb.Level(forecast=[1, -1]), "forecast is -1"),
        (lambda: sb.Level(forecast="soon"), "forecast is 'soon'"),
        (lambda: sb.Level(mean=3), "mean but no sd"),
        (lambda: sb.Level(sd=3), "Give `noise_sd`"),
        (lambda: sb.Level().predictive(np.inf), "time is inf"),
        (lambda: build_prior("trend", {"harmonics": 2}), "Give `season`"),
        (lambda: build_prior("trend", {"harmonics": 2.5}, season=7), "harmonics is 2.5"),
        (lambda: build_prior("drifting-regression"), "needs `features`"),
        (lambda: sb.DriftingRegression(["a"]).predictive([1, 2]), r"features has shape \(2,\)"),
        (lambda: sb.DriftingRegression(["a"]).predictive([[1]] * 3, [1, 2]), "time has shape"),
    ],
)
def test_a_wrong_setting_is_named(call, message):
    with pytest.raises(sb.UsageError, match=message):
        call()
