import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import streambayes as sb
from streambayes.distributions.normal import Normal
from streambayes.questions.simulation import IndependentDraws

pytestmark = pytest.mark.usefixtures("quick_compiling")


def assert_within_errors(estimate, truth):
    assert abs(estimate.value - truth) < 4 * estimate.error < 0.05 * abs(truth)


def test_a_function_of_two_posteriors_has_the_known_distribution():
    first, second = sb.NormalKnownVariance(1, mean=3, sd=0.3), Normal(2, 0.4)
    draws, exact = (
        sb.simulate(lambda x, y: jnp.exp(x - y), first, second),
        stats.lognorm(0.5, scale=np.e),
    )
    found = draws.mean(), draws.sd(), *draws.interval(0.9), draws.sf(4), draws.cdf(4)
    truths = exact.mean(), exact.std(), *exact.interval(0.9), exact.sf(4), exact.cdf(4)
    for estimate, truth in zip(found, truths, strict=True):
        assert_within_errors(estimate, truth)


def test_a_joint_posterior_keeps_its_dependence():
    prior = sb.NormalInverseGamma(mean=0, kappa=4, variance=2, df=3)
    assert_within_errors(sb.simulate(lambda w: w[0] / jnp.sqrt(w[1]), prior).sd(), 0.5)


def test_one_posterior_given_twice_is_drawn_twice_and_the_seed_decides_the_draws():
    first, again, other = (
        sb.simulate(jnp.subtract, Normal(0, 1), Normal(0, 1), seed=s) for s in (0, 0, 1)
    )
    assert_within_errors(first.sd(), 2**0.5)
    assert first.mean() == again.mean() != other.mean()


def test_each_standard_error_is_the_spread_of_repeated_runs():
    runs = [IndependentDraws(row) for row in np.random.default_rng(0).gamma(4, size=(400, 4000))]
    for ask in (
        IndependentDraws.mean,
        IndependentDraws.sd,
        lambda d: d.quantile(0.9),
        lambda d: d.sf(6),
    ):
        values, errors = np.transpose([ask(run) for run in runs])
        assert errors.mean() == pytest.approx(values.std(), rel=0.12)


def test_a_ratio_that_has_no_mean_is_given_none():
    ratio = sb.simulate(jnp.divide, Normal(0, 1), Normal(0, 1))
    assert np.isnan([ratio.mean(), ratio.sd()]).all()
    assert_within_errors(ratio.quantile(0.75), 1)

    no_variance = IndependentDraws(np.random.default_rng(0).standard_t(2, 100_000))
    assert abs(no_variance.mean().value) < 0.1
    assert np.isnan([no_variance.mean().error, no_variance.sd().value]).all()


def test_a_rare_event_or_loss_is_not_taken_for_a_heavy_tail():
    assert_within_errors(sb.simulate(lambda x: x > 1, Normal(0, 1)).mean(), stats.norm.sf(1))
    loss = sb.simulate(lambda x: jnp.maximum(x, 0), Normal(-2.3, 1))
    assert (
        abs(loss.mean().value - stats.norm.pdf(2.3) + 2.3 * stats.norm.sf(2.3))
        < 4 * loss.mean().error
    )
    assert loss.sf(100).value == 0 < loss.sf(100).error


def test_an_improper_posterior_gives_nan_even_through_a_comparison():
    draws = sb.simulate(lambda x: x > 1, sb.NormalKnownVariance(1))
    assert np.isnan([draws.mean(), draws.quantile(0.5), draws.sf(0)]).all()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: sb.simulate(Normal(0, 1), abs), "takes a function, and then"),
        (lambda: sb.simulate(abs, [1, 2]), "Posterior 1 is a list"),
        (lambda: sb.simulate(abs, Normal(0, 1), draws=1e5), "draws is 100000.0"),
        (lambda: sb.simulate(lambda x: [x, x], Normal(0, 1)), "must return one number"),
        (lambda: IndependentDraws(np.arange(1000.0)).quantile(1e-4), "needs more than 39,99"),
    ],
)
def test_a_wrong_argument_is_named(attempt, message):
    with pytest.raises(sb.UsageError, match=message):
        attempt()
