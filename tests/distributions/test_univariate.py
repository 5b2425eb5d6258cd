"""What every distribution inherits: batches, NaN for what is improper, and the way to the host."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import streambayes as sb
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma
from streambayes.distributions.discrete.bounded import Categorical
from streambayes.distributions.host.roots import map_unique_rows
from streambayes.distributions.normal import Normal


def host_answers(d):
    return [d.cdf(0.3), d.sf(0.3), d.quantile(0.3), *d.interval(0.8), *d.hpd(0.8)]


def test_improper_members_are_nan_and_leave_the_others_alone():
    batch = Gamma([0, 2, np.nan, 2, np.inf], [1, 3, 1, 0, 1])
    pure = jax.jit(lambda d: [d.mean(), d.sd(), d.mode(), d.log_prob(0.3)])
    found = np.array([*host_answers(batch), *pure(batch)])
    assert_allclose(found[:, 1], [*host_answers(Gamma(2, 3)), *pure(Gamma(2, 3))], rtol=1e-14)
    assert np.isnan(np.delete(found, 1, axis=1)).all()


@pytest.mark.parametrize("batch", [Beta([[2, 0], [1e9, 4]], 3), Categorical([[1, 2], [5, 1]])])
def test_traced_answers_are_the_direct_ones_to_the_last_bit(batch):
    assert_array_equal(jax.jit(host_answers)(batch), host_answers(batch))
    assert_array_equal(jax.jit(jax.vmap(host_answers))(batch), host_answers(batch))


def test_the_probability_alone_may_be_mapped():
    p = np.array([0.1, 0.6, 1.5])
    found = jax.vmap(Beta([2, 5], 3).quantile)(p)
    assert_allclose(found, special.betaincinv([2, 5], 3, p[:, None]), rtol=1e-13)


def test_a_callback_keeps_float64_when_only_this_thread_has_it():
    jax.config.update("jax_enable_x64", False)
    try:
        with jax.enable_x64(True):
            found = np.asarray(jax.jit(lambda d: d.quantile(0.5))(Normal(np.full(10**5, 0.1), 1)))
    finally:
        jax.config.update("jax_enable_x64", True)
    assert (found == 0.1).all()


def test_a_quantile_has_no_gradient_rather_than_a_wrong_one():
    with pytest.raises(TypeError, match="no gradient"):
        jax.grad(lambda loc: Normal(loc, 1).quantile(0.3))(0.0)


def test_densities_have_the_right_gradients_beside_improper_members():
    a, x = np.array([0.5, 15.9, 16.1, 1e6, 0]), 0.3
    slope = jax.jit(jax.grad(lambda a: jax.numpy.nansum(Beta(a, 4).log_prob(x))))(a)
    expected = np.log(x) - special.digamma(a[:-1]) + special.digamma(a[:-1] + 4)
    assert_allclose(slope, [*expected, 0], rtol=1e-12)


def test_samples_carry_gradients():
    def average(shape):
        return Gamma(shape, 2).sample(jax.random.key(0), (4000,)).mean()

    assert jax.jit(jax.grad(average))(3.0) == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize("level", [95, 1, 0, -0.5])
def test_a_level_must_be_a_probability(level):
    with pytest.raises(sb.UsageError, match=f"level is {level}"):
        Normal(0, 1).hpd(level)


def test_an_empty_batch_has_empty_answers():
    assert np.shape(host_answers(Beta([], []))) == (7, 0)


def test_equal_rows_are_computed_once():
    a, b = np.random.default_rng(0).integers(0, 3, (2, 1000)).astype(float)
    sizes = []

    def weigh(a, b, c):
        sizes.append(len(a))
        return 10 * a + b + c

    assert_array_equal(map_unique_rows(weigh, a, b, np.ones(1000)), 10 * a + b + 1)
    assert sizes == [9]
