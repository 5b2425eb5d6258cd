"""Everything computes in float64 with JAX's 64-bit mode off, as it is in a new process."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import streambayes as sb
from streambayes.distributions.normal import Normal
from tests.reference.examples import every_example

pytestmark = pytest.mark.usefixtures("default_jax")


def is_plain(result):
    leaves = jax.tree.leaves(result)
    return all(isinstance(x, np.ndarray | np.generic) and x.dtype == np.float64 for x in leaves)


def test_a_keys_posterior_is_exact_and_stays_so_in_arithmetic():
    engine = sb.Engine("bernoulli", value="x", by="k")
    engine.update({"k": ["a", "b"], "x": [0, 1]})
    mean = engine.posterior("a").mean()
    assert (mean * 3 - 1, f"{mean}") == (0, "0.3333333333333333")
    assert is_plain((mean, engine.state("a").log_evidence(), engine.state("a").alpha))
    assert jnp.ones(1).dtype == np.float32


def test_a_posterior_of_one_parameter_is_chosen_by_name():
    engine = sb.Engine("normal", value="x")
    engine.update({"x": [1.0, 2, 4, 9]})
    expected = stats.t(3, 4, stats.sem([1, 2, 4, 9])).interval(0.9)
    assert_allclose(engine.posterior(parameter="mean").interval(0.9), expected, rtol=1e-12)
    assert list(engine.state().marginals()) == ["mean", "variance"]


@every_example
def test_a_state_answers_as_it_does_in_64_bit_mode(example):
    def ask():
        state = sb.update(example.proper_prior(), example.events)
        return sb.merge(state, state).summary, state.log_evidence(), state.posterior(), state.nu

    found = ask()
    with jax.enable_x64(True):
        jax.tree.map(np.testing.assert_array_equal, found, ask())
    assert is_plain(found)


def test_a_count_rises_past_the_limit_of_float32():
    state = sb.update(sb.BetaBinomial(), [2**24, 1], trials=[2**24, 1])
    assert state.posterior().a == 2**24 + 2


def test_questions_and_operators_need_no_setting():
    low, high = sb.update(sb.BetaBernoulli(), [0]), sb.update(sb.BetaBernoulli(), [1])
    assert_allclose(sb.probability_greater(high, low), 5 / 6, rtol=1e-12)
    one = sb.Gaussian.from_cov([0.1], [0.2])
    assert_allclose((one + one).cov(), [[0.4]], rtol=1e-14)
    assert is_plain(high.posterior().sample(jax.random.key(0), (3,)))


def test_the_methods_of_a_users_own_class_need_no_setting():
    class Thirds(Normal):
        @property
        def third(self):
            return jnp.divide(self.loc, 3)

    assert Thirds(1, 1).third == 1 / 3


def test_a_users_density_is_evaluated_in_float64():
    fit = sb.laplace(lambda x: -jnp.square(x - (1e9 + 0.25)) / 2, 1e9, refine=False)
    assert is_plain(fit.mode())
    assert_allclose(fit.mode() - 1e9, [0.25], atol=1e-6)


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, lambda f: lambda x: jax.vmap(f)(x[None])])
def test_a_users_own_transformation_is_told_of_the_setting(transform):
    with pytest.raises(RuntimeError, match="jax_enable_x64"):
        transform(lambda a: sb.BetaBernoulli(a=a).posterior().mean())(np.array(1.0))


def test_a_traced_result_is_refused_even_if_no_argument_is_traced():
    with pytest.raises(RuntimeError, match="jax_enable_x64"):
        jax.jit(lambda x: x * sb.BetaBernoulli().posterior().mean())(1.0)
    assert jnp.ones(1).dtype == np.float32
