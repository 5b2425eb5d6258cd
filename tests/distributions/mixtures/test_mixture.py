import jax
import numpy as np
import pytest
from scipy import stats

from streambayes.distributions.approximate.empirical import Empirical
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma
from streambayes.distributions.discrete.unbounded import NegativeBinomial
from streambayes.distributions.mixtures.mixture import Mixture
from streambayes.distributions.normal import Normal

WEIGHTS = np.array([0.3, 0.7, 0.0])
CASES = {
    "beta": (Beta([2, 30, 1], [9, 80, 1]), stats.beta([2, 30, 1], [9, 80, 1])),
    "spike": (Gamma([0.05, 0.5, 1], [1, 2, 1]), stats.gamma([0.05, 0.5, 1], scale=[1, 0.5, 1])),
    "offset": (Normal([1e6, 1e6 + 1, 0], [1, 9, 1]), stats.norm([1e6, 1e6 + 1, 0], [1, 9, 1])),
}


@pytest.mark.parametrize("case", CASES)
def test_quantiles_and_the_shortest_interval_agree_with_scipy(case):
    mixture, theirs = Mixture(WEIGHTS, CASES[case][0]), CASES[case][1]
    below = np.array([1e-6, 0.025, 0.5, 0.999])
    np.testing.assert_allclose(theirs.cdf(mixture.quantile(below)[:, None]) @ WEIGHTS, below, 1e-6)
    lower, upper = mixture.hpd(0.9)
    assert (theirs.cdf(upper) - theirs.cdf(lower)) @ WEIGHTS == pytest.approx(0.9)
    tails = np.linspace(0, 0.0999, 50)
    assert upper - lower <= (mixture.quantile(tails + 0.9) - mixture.quantile(tails)).min() + 1e-8


def test_the_quantiles_of_counts_are_the_first_to_reach():
    mixture = Mixture(WEIGHTS, NegativeBinomial([2, 40, 1], [1, 3, 1]))
    reached = stats.nbinom.cdf(np.arange(60)[:, None], [2, 40, 1], [0.5, 0.75, 0.5]) @ WEIGHTS
    below = [0.01, 0.3, 0.99]
    assert mixture.quantile(below).tolist() == reached.searchsorted(below).tolist()
    lower, upper = map(int, mixture.hpd(0.8))
    assert reached[upper] - np.append(0, reached)[lower] >= 0.8


@pytest.mark.slow
@pytest.mark.exhaustive
def test_moments_density_mode_and_draws(quick_compiling):
    @jax.jit
    def answers(each):
        draws = each.sample(jax.random.key(0), (4000,))
        return each.mean(), each.sd(), each.log_prob(1.0), each.mode(), draws

    grid = np.linspace(-20, 20, 40_001)
    density = stats.norm.pdf(grid[:, None], [0, 1, 5], [1, 2, 1]) @ WEIGHTS
    mixture = Mixture(WEIGHTS, Normal([0, 1, 5], [1, 2, 1]))
    exact = 0.7, np.sqrt(3.31), np.log(density[21_000]), grid[density.argmax()]
    *found, draws = answers(mixture)
    np.testing.assert_allclose(found, exact, atol=1e-3)
    np.testing.assert_allclose(answers(Empirical(draws))[:4], exact, atol=0.2)
    np.testing.assert_allclose(Empirical(draws).hpd(0.9), mixture.hpd(0.9), atol=0.3)
