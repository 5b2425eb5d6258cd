import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import streambayes as sb
from tests.reference.drift import textbook

pytestmark = [
    pytest.mark.usefixtures("quick_compiling"),
    pytest.mark.filterwarnings("ignore:The univariate filtering approach"),
]

ROWS = 30
RANDOM = np.random.default_rng(0)
F = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 0.6]])
H = np.array([[1, 0, 1], [0.5, -1, 0]])
ROOT = RANDOM.normal(size=(3, 2))
Q = ROOT @ ROOT.T
R = np.array([[2, 0.7], [0.7, 1]])
B, D = np.array([0.1, 0, -2]), np.array([5.0, -3])
MEAN, COV = np.array([1.0, 0, -1]), np.diag([4.0, 1, 2]) + 0.5
VALUES = RANDOM.normal(size=(ROWS, 2)).cumsum(0)
VALUES[[0, 4, 4, 9, 17, -1], [1, 0, 1, 0, 1, 0]] = np.nan


def model(scale=1.0, transition=F, noise_cov=R):
    offsets = {"transition_offset": scale * B, "observation_offset": scale * D}
    return sb.Kalman(transition, scale**2 * Q, H, scale**2 * noise_cov, **offsets)


def start(scale=1.0):
    return sb.Gaussian.from_cov(scale * MEAN, scale**2 * COV)


def statsmodels(values, *, diffuse, **parts):
    values = np.array(values, order="C")
    parts = {name: np.array(part, float) for name, part in parts.items()}
    size = len(parts["transition"])
    peer = KalmanSmoother(values.shape[1], size, selection=np.eye(size), tolerance=0, **parts)
    peer.bind(values)
    peer.initialize_diffuse() if diffuse else peer.initialize_known(MEAN, COV)
    return peer.smooth()


PARTS = {"transition": F, "state_cov": Q, "design": H, "obs_cov": R}
PARTS |= {"state_intercept": B, "obs_intercept": D}


def assert_states(states, means, covs, rows=slice(None)):
    assert_allclose(states.mean()[rows], means[rows], rtol=1e-8, atol=1e-9)
    assert_allclose(states.cov()[rows], covs[rows], rtol=1e-8, atol=1e-9)


def test_the_nile_has_its_published_likelihood_and_last_level(reference_data):
    flow = np.loadtxt(reference_data / "series/nile.csv", delimiter=",", skiprows=1)[:, 1]
    found = sb.Kalman(1, 1469.1, 1, 15099).filter(flow, sb.Gaussian.from_cov([0], 1e7))
    assert found.log_likelihoods[1:].sum() == pytest.approx(-632.54421, abs=5e-6)
    assert found.last.mean()[0] == pytest.approx(798.370293, abs=5e-7)


@pytest.mark.parametrize("diffuse", [False, True])
def test_filter_and_smoother_agree_with_statsmodels(diffuse):
    peer, first = statsmodels(VALUES, diffuse=diffuse, **PARTS), None if diffuse else start()
    filtered, smoothed = model().filter(VALUES, first), model().smooth(VALUES, first)
    known = slice(int(diffuse), None)
    assert_states(filtered.states, peer.filtered_state.T, peer.filtered_state_cov.T, known)
    assert_states(smoothed.states, peer.smoothed_state.T, peer.smoothed_state_cov.T)
    assert_allclose(filtered.log_likelihoods[2 * diffuse :], peer.llf_obs[2 * diffuse :], rtol=1e-8)
    assert_allclose(smoothed.log_likelihood, peer.llf, rtol=1e-8)
    assert np.isnan(filtered.states.mean()[0]).all() == diffuse


def test_parts_that_vary_with_time_agree_with_the_textbook_loop():
    moves = F + 0.1 * np.random.default_rng(1).normal(size=(ROWS, 3, 3))
    noises = R * np.linspace(0.5, 3, ROWS)[:, None, None]
    expected = textbook(VALUES, moves, Q, H, noises, MEAN, COV, B, D)
    varying = model(transition=moves, noise_cov=noises)
    filtered = varying.filter(VALUES, start())
    assert_states(filtered.states, *expected[:2])
    assert_states(varying.smooth(VALUES, start()).states, *expected[2:4])
    assert_allclose(filtered.log_likelihoods, expected[4], rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("diffuse", [False, True])
@pytest.mark.parametrize("method", [sb.Kalman.filter, sb.Kalman.smooth])
def test_the_answer_moves_with_the_unit(method, diffuse, scale):
    plain, scaled = (
        method(model(unit), unit * VALUES, None if diffuse else start(unit)) for unit in (1, scale)
    )
    assert_allclose(scaled.states.mean() / scale, plain.states.mean(), rtol=1e-9)
    assert_allclose(scaled.states.cov() / scale**2, plain.states.cov(), 1e-9, 1e-12)
    densities = np.isfinite(VALUES).sum() - 3 * diffuse
    assert_allclose(scaled.log_likelihood + densities * np.log(scale), plain.log_likelihood, 1e-10)


def test_forecasts_are_those_of_statsmodels_and_a_filter_can_be_resumed():
    peer = statsmodels(np.vstack([VALUES, np.full((4, 2), np.nan)]), diffuse=False, **PARTS)
    last = model().filter(VALUES, start()).last
    assert_states(
        model().forecast(last, 4), peer.forecasts.T[ROWS:], peer.forecasts_error_cov.T[ROWS:]
    )
    again = model().filter(VALUES, model().predict(last))
    peer = statsmodels(np.vstack([VALUES, VALUES]), diffuse=False, **PARTS)
    assert_allclose(again.log_likelihood, peer.llf_obs[ROWS:].sum(), rtol=1e-8)


@pytest.mark.slow
def test_a_diffuse_start_takes_values_without_noise():
    parts = np.array([[1.0, 1], [0, 1]]), np.diag([0, 0.3]), np.eye(1, 2), np.zeros((1, 1))
    values = VALUES[5:9, :1]
    found = sb.Kalman(*parts).filter(values)
    peer = statsmodels(values, diffuse=True, **dict(zip(PARTS, parts, strict=False)))
    assert_allclose(found.log_likelihood, peer.llf, rtol=1e-8)
    assert_states(found.states, peer.filtered_state.T, peer.filtered_state_cov.T, slice(1, None))


def walk(drift, values):
    parts = {"transition": [[1]], "state_cov": [[drift]], "design": [[1]], "obs_cov": [[2]]}
    return statsmodels(values[:, None], diffuse=True, **parts).llf


@pytest.mark.slow
def test_the_likelihood_has_a_gradient():
    found = jax.grad(lambda drift: sb.Kalman(1, drift, 1, 2).filter(VALUES[:, 1]).log_likelihood)
    slope = (walk(0.70001, VALUES[:, 1]) - walk(0.69999, VALUES[:, 1])) / 2e-5
    assert found(0.7) == pytest.approx(slope, rel=1e-6)


@pytest.mark.slow
def test_many_series_are_filtered_at_once_whether_or_not_their_gaps_agree():
    each = jax.jit(jax.vmap(lambda values: sb.Kalman(1, 0.7, 1, 2).filter(values).log_likelihood))
    for series in (VALUES.T, VALUES[:, 0] * [[1], [-3]]):
        assert_allclose(each(series), [walk(0.7, one) for one in series], rtol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sb.Kalman(np.ones((2, 3)), 1, [1, 0, 0], 1), r"transition has shape \(2, 3\)"),
        (lambda: sb.Kalman(F, 1, [1, 0], 1), r"observation has shape \(1, 2\)"),
        (lambda: sb.Kalman(1, -1, 1, 1), "drift_cov must be a covariance"),
        (lambda: sb.Kalman(1, 1, 1, [[[1]], [[-1]]]), r"noise_cov\[1\] must be a covariance"),
        (lambda: sb.Kalman(np.nan, 1, 1, 1), "transition holds nan"),
        (lambda: sb.Kalman(np.ones((2, 1, 1)), 1, np.ones((3, 1, 1)), 1), "must have one length"),
        (lambda: model().filter(np.ones((5, 3))), r"values has shape \(5, 3\)"),
        (lambda: model().filter([[1, np.inf]]), "values holds inf"),
        (lambda: model().smooth(VALUES, MEAN), "(?s)start is .*must be a Gaussian"),
        (lambda: sb.Kalman(1, 1, 1, 1).filter([1], start()), "start has length 3"),
        (lambda: model().forecast(start(), 0), "steps is 0"),
        (lambda: model(transition=[F, F]).predict(start()), "transition varies with time"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(sb.UsageError, match=message):
        call()
