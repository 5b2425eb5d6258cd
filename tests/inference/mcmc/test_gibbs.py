import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import streambayes as sb
from tests.reference import normal_model
from tests.reference.normal_model import INITIAL, KAPPA, SCALE, SHAPE

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]

VALUES = np.random.default_rng(0).normal(5, 2, 10)
LENGTHS = {"warmup": 200, "draws": 399}


def draw_mean(key, p, values, fault):
    kappa = KAPPA + len(values)
    mean = values.sum() / kappa + jnp.sqrt(p["variance"] / kappa) * jax.random.normal(key)
    return jnp.where((fault == 1) & (p["variance"] > 6), jnp.nan, mean)


def draw_variance(key, p, values, fault):
    scale = SCALE + (KAPPA * p["mean"] ** 2 + ((values - p["mean"]) ** 2).sum()) / 2
    return scale / jax.random.gamma(key, SHAPE + (len(values) + 1) / 2)


def log_density(p, values, fault):
    total = normal_model.log_prior(p) + normal_model.log_likelihood(p, values).sum()
    return jnp.where((fault == 2) & (p["variance"] > 6), jnp.nan, total)


MIXED = {"mean": draw_mean, "variance": sb.MetropolisStep(log_density, "positive")}
JOINT = sb.MetropolisStep(log_density, {"variance": "positive"}, moves=15)
SAMPLERS = [
    pytest.param(MIXED, id="mixed"),
    pytest.param(MIXED | {"variance": draw_variance}, id="exact", marks=pytest.mark.exhaustive),
    pytest.param({("variance", "mean"): JOINT}, id="joint", marks=pytest.mark.exhaustive),
]


def gibbs(steps=MIXED, values=VALUES, fault=0, initial=INITIAL, **options):
    return sb.gibbs(steps, initial, args=(values, fault), **LENGTHS | options)


@pytest.mark.parametrize("steps", SAMPLERS)
def test_a_conjugate_posterior_is_matched(steps):
    draws, (means, sds) = gibbs(steps, chains=16), normal_model.moments(VALUES)
    assert draws.converged, draws.problems
    assert (abs(draws.mean() - means) < 4 * draws.mcse).all()
    np.testing.assert_allclose(draws.sd(), sds, rtol=0.1)


@pytest.mark.parametrize("steps", SAMPLERS)
def test_the_truth_has_a_uniform_rank_among_the_draws(steps):
    """Simulation-based calibration, of both parameters and of the log density."""
    random, ranks = np.random.default_rng(1), []
    for world in range(120):
        variance = SCALE / random.gamma(SHAPE)
        mean = random.normal(0, np.sqrt(variance / KAPPA))
        values = random.normal(mean, np.sqrt(variance), len(VALUES))
        draws = gibbs(steps, values, chains=1, seed=world).values[0, 3::4]
        points = np.vstack([[mean, variance], draws])
        fit = stats.norm.logpdf(values[:, None], points[:, 0], np.sqrt(points[:, 1])).sum(0)
        quantities = np.column_stack([points, fit])
        ranks.append((quantities[1:] < quantities[0]).sum(0))
    for each in np.transpose(ranks):
        assert stats.chisquare(np.bincount(each // 10, minlength=10)).pvalue > 0.001


def test_whole_numbers_as_a_start_do_not_round_the_draws():
    np.testing.assert_array_equal(gibbs(initial={"mean": 0, "variance": 1}).values, gibbs().values)


def test_labels_stay_whole_and_need_not_be_kept():
    def draw_label(key, p):
        return (p["x"] > 0).astype(int)

    def draw_x(key, p):
        return jnp.array([-9.0, 9.0])[p["label"]] + jax.random.uniform(key)

    steps = {"x": draw_x, "label": draw_label}
    draws = sb.gibbs(steps, {"x": 0, "label": 1}, keep=["x"], warmup=0, draws=50)
    assert draws.names == ("x",)
    assert 9 < draws["x"].min() < draws["x"].max() < 10


@pytest.mark.parametrize(
    ("fault", "variance", "message"),
    [
        (1, 1, r"chain 0, at step \d+ of warm-up, the step for mean drew .* mean = nan, variance"),
        (2, 1, r"chain 0, at draw \d+, in the step for variance, the log density is NaN at var"),
        (2, 7, "At the start, in the step for variance, the log density is NaN at variance = 7"),
    ],
)
def test_a_nan_gets_an_error_that_says_where(fault, variance, message):
    with pytest.raises(sb.DataError, match=message):
        gibbs(fault=fault, initial={"mean": 0, "variance": variance})


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"mean": draw_mean}, "No step updates variance"),
        (MIXED | {"means": draw_mean}, "Did you mean 'mean'"),
        (MIXED | {"mean": 3}, "must be a function"),
        (MIXED | {"mean": lambda key, p, *_: p}, "must return their new values alone"),
        (MIXED | {"mean": lambda key, p, *_: float(p["mean"])}, "step for mean cannot be compiled"),
        ([draw_mean], "steps must be a dict"),
    ],
)
def test_wrong_steps_are_refused(steps, message):
    with pytest.raises(sb.UsageError, match=message):
        gibbs(steps)
