import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import streambayes as sb

pytestmark = pytest.mark.usefixtures("quick_compiling")

COUNTS = np.array([0, 9, 1, 0, 4])
POISSON, GEOMETRIC, EXPONENTIAL = (
    sb.GammaPoisson(2, 1),
    sb.BetaGeometric(2, 3),
    sb.GammaExponential(2, 1),
)
HURDLE = sb.HurdleLogNormal(mean=0, variance=1)


def test_the_factor_is_the_ratio_of_two_integrals():
    def poisson(rate):
        return stats.gamma.pdf(rate, 2) * stats.poisson.pmf(COUNTS, rate).prod()

    def geometric(p):
        return stats.beta.pdf(p, 2, 3) * stats.geom.pmf(COUNTS + 1, p).prod()

    expected = (
        integrate.fixed_quad(np.vectorize(poisson), 0, 20, n=60)[0]
        / integrate.fixed_quad(np.vectorize(geometric), 0, 1, n=20)[0]
    )
    found = sb.log_bayes_factor(sb.update(POISSON, COUNTS), sb.update(GEOMETRIC, COUNTS))
    assert np.exp(found) == pytest.approx(expected, rel=1e-10)


def test_batches_of_states_are_compared_in_pairs():
    rows = np.array([[1.0, 1], [1, 0]])
    first, second = (
        jax.vmap(sb.update, (None, 0))(sb.BetaBernoulli(a, a), rows) for a in (1, 1e15)
    )
    assert_allclose(np.exp(sb.log_bayes_factor(first, second)), [4 / 3, 2 / 3])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ((POISSON, COUNTS), (sb.GammaPoisson(), COUNTS), r"second \(poisson\) has no evidence"),
        ((POISSON, COUNTS), (GEOMETRIC, COUNTS[1:]), "seen 5 events and second 4"),
        ((POISSON, COUNTS), (EXPONENTIAL, COUNTS), "density of 0 numbers, .* of 5"),
        ((HURDLE, COUNTS), (EXPONENTIAL, COUNTS), "density of 3 numbers, .* of 5"),
        ((EXPONENTIAL, (COUNTS, COUNTS > 5)), (EXPONENTIAL, COUNTS), "density of 4 numbers"),
    ],
)
def test_a_meaningless_comparison_is_refused(first, second, message):
    with pytest.raises(sb.UsageError, match=message):
        sb.log_bayes_factor(sb.update(*first), sb.update(*second))
