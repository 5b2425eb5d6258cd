import jax
import numpy as np
import pytest
from scipy import stats

from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma
from streambayes.distributions.continuous.skewed import SkewedStudent
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.discrete.unbounded import NegativeBinomial
from streambayes.distributions.host.small_batches import central_interval, finish_draws
from streambayes.distributions.normal import Normal

PAIRS = [
    Beta([0.5, 30], [4, 9]),
    Gamma([0.5, 30], [4, 9]),
    Normal([-1, 5], [2, 0.1]),
    Student([-1, 5], [2, 0.1], [1, 7]),
    SkewedStudent([-1, 5], [2, 0.1], [4, 30], -0.1, 0.3),
]


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: type(pair).__name__)
def test_draws_on_the_host_have_the_distribution(pair):
    shares = pair.cdf(finish_draws(pair, np.random.default_rng(0), (5000, 2)))
    assert stats.kstest(shares, "uniform", axis=0).pvalue.min() > 1e-3


@pytest.mark.parametrize("pair", [*PAIRS, NegativeBinomial([3, 40], [1, 2]), Beta([0, 1], [1, 1])])
def test_a_small_batch_has_the_intervals_of_the_general_method(pair):
    for batch in (pair, jax.tree.map(lambda leaf: leaf[:1], pair)):
        np.testing.assert_array_equal(central_interval(batch, 0.9), batch.interval(0.9))
