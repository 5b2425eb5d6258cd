import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import streambayes as sb


def beta(a, b):
    return stats.beta(a, b)


def gamma(shape, rate):
    return stats.gamma(shape, scale=1 / rate)


def normal(mean, sd=None, kappa=None, variance=None, df=None):
    return stats.norm(mean, sd) if df is None else stats.t(df, mean, np.sqrt(variance / kappa))


@pytest.mark.parametrize(
    ("helper", "scipys", "prior", "given"),
    [
        (sb.beta_prior, beta, {"a": 2, "b": 20}, {}),
        (sb.beta_prior, beta, {"a": 0.5, "b": 0.5}, {}),
        (sb.beta_prior, beta, {"a": 3, "b": 1e9}, {}),
        (sb.gamma_prior, gamma, {"shape": 0.4, "rate": 1e9}, {}),
        (sb.gamma_prior, gamma, {"shape": 1e4, "rate": 1e-9}, {}),
        (sb.normal_prior, normal, {"mean": -3e9, "sd": 2e9}, {}),
        (
            sb.normal_prior,
            normal,
            {"mean": 5, "kappa": 0.2, "variance": 9, "df": 3},
            {"variance": 9, "df": 3},
        ),
    ],
)
def test_a_prior_comes_back_from_its_interval_with_or_without_its_mean(
    helper, scipys, prior, given
):
    known = scipys(**prior)
    for mean in (known.mean(), None):
        found = helper(mean, interval=known.interval(0.9), level=0.9, **given)
        assert found == pytest.approx(prior, rel=1e-8)


@pytest.mark.parametrize(
    ("helper", "scipys", "mean", "interval"),
    [
        (sb.beta_prior, beta, 0.1, (0.08, 0.3)),
        (sb.gamma_prior, gamma, 9, (1, 10)),
        (sb.normal_prior, normal, 1, (0, 10)),
    ],
)
def test_a_lopsided_belief_is_refused_or_else_met_in_mean_and_probability(
    helper, scipys, mean, interval
):
    with pytest.raises(sb.UsageError, match=r"No \w+ prior has mean .* Pass central=False"):
        helper(mean, interval=interval)
    found = scipys(**helper(mean, interval=interval, central=False))
    assert_allclose([found.mean(), *np.diff(found.cdf(interval))], [mean, 0.95], rtol=1e-10)


def test_an_interval_from_zero_is_a_bound_on_one_side():
    found = beta(**sb.beta_prior(0.02, interval=(0, 0.05)))
    assert_allclose([found.mean(), found.cdf(0.05)], [0.02, 0.95], rtol=1e-10)
    assert found.std() < 0.02


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: sb.beta_prior(0.5, interval=(0.1, 0.2)), "mean is 0.5, but must be inside"),
        (lambda: sb.beta_prior(10, interval=(5, 15)), "within 0 and 1"),
        (lambda: sb.beta_prior(0.5, interval=(0, 1)), "holds just 0.95"),
        (lambda: sb.gamma_prior(interval=(0, 1)), "Give a mean"),
        (lambda: sb.gamma_prior(interval=(2, 1)), "the lower first"),
        (lambda: sb.gamma_prior(interval=(1, 2), level=95), "level is 95"),
        (lambda: sb.normal_prior(interval=(1, 2), df=3), "Give variance too"),
    ],
)
def test_an_impossible_belief_is_named(attempt, message):
    with pytest.raises(sb.UsageError, match=message):
        attempt()
