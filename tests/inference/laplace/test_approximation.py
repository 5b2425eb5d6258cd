import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import streambayes as sb
from streambayes.inference.fits import NO_INTEGRAL, NO_MODE, NO_START

pytestmark = pytest.mark.usefixtures("quick_compiling")


def gamma_kernel(x, shape, rate):
    return (shape - 1) * jnp.log(x) - rate * x


def test_refinement_is_exact_for_skewed_densities_in_any_unit_and_each_key_fails_alone():
    shape = np.array([0.1, 1, 3, 3, 1e6, 0, 0.001, np.nan])
    rate = np.array([1, 1, 1e100, 1e-100, 1, 1, 1, 1])
    each = jax.vmap(lambda *args: sb.laplace(gamma_kernel, 1.0, args=args, domain="positive"))
    fits = jax.jit(each)(shape, rate)
    # Half of Gamma(0.001) lies below the smallest float.
    assert fits.failure.tolist() == [-1] * 5 + [NO_MODE, NO_INTEGRAL, NO_START]
    shape[5:] = np.nan
    exact = special.gammaln(shape) - shape * np.log(rate)
    np.testing.assert_allclose(fits.log_normaliser, exact, atol=1e-8, rtol=0)
    for end, p in zip(fits.interval(0.9), (0.05, 0.95), strict=True):
        np.testing.assert_allclose(end[:, 0], stats.gamma.ppf(p, shape) / rate, rtol=1e-6)


def test_the_plain_fit_is_the_gaussian_at_the_mode_with_a_gradient():
    def answers(count):
        fit = sb.laplace(lambda w: count * w - jnp.exp(w) - w**2 / 2, 0.0, refine=False)
        return fit.mode()[0], fit.laplace_cov()[0, 0]

    (mode, variance), slope = jax.jit(jax.value_and_grad(answers, has_aux=True))(1000.0)
    assert (round(float(mode), 6), round(float(variance), 8)) == (6.900831, 0.00100594)
    assert slope == pytest.approx(1 / (np.exp(mode) + 1))


def test_a_separated_logistic_regression_has_no_mode():
    x = np.array([-2.0, -1.0, 1.0, 3.0])

    def log_likelihood(w, y):
        return -jax.nn.softplus((1 - 2 * y) * (w[0] + w[1] * x)).sum()

    each = jax.vmap(lambda y: sb.laplace(log_likelihood, [0, 0], args=(y,), refine=False))
    fits = jax.jit(each)(np.array([[0, 0, 1, 1], [1, 1, 1, 1], [0, 1, 0, 1.0]]))
    assert fits.failure.tolist() == [NO_MODE, NO_MODE, -1]
    assert np.isnan(fits.interval()[0]).all(1).tolist() == [True, True, False]
    assert "no mode" in jax.tree.map(lambda leaf: leaf[0], fits).reason


def test_many_correlated_parameters_in_mixed_units_get_their_exact_gaussian():
    random = np.random.default_rng(0)
    root = np.geomspace(1e-6, 1e6, 6)[:, None] * (np.eye(6) + random.normal(size=(6, 6)) / 3)
    mean, whiten = root @ random.normal(size=6), np.linalg.inv(root)
    fit = sb.laplace(lambda w: -((whiten @ (w - mean)) ** 2).sum() / 2, np.zeros(6), refine=False)
    np.testing.assert_allclose(fit.mode(), mean, rtol=1e-9)
    np.testing.assert_allclose(fit.laplace_cov(), root @ root.T, rtol=1e-9)
    assert fit.log_normaliser == pytest.approx(3 * np.log(2 * np.pi) + np.linalg.slogdet(root)[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"initial": -1.0, "domain": "positive"}, r"initial holds -1, outside its domain \(0, inf"),
        ({"initial": np.ones((2, 2))}, r"initial has shape \(2, 2\)"),
        ({"initial": [1, 1], "domain": ["real"]}, "domain lists 1 ranges, but there are 2"),
        ({"initial": [1, 1], "domain": ["real", "plus"]}, r"domain\[1\] is 'plus'"),
        ({"initial": 1.0, "domain": (2, 0)}, r"domain is \(2, 0\)"),
        ({"initial": [1, 1]}, r"log_density returns shape \(2,\)"),
        ({"initial": 1.0, "args": 3}, "args must be a tuple"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(sb.UsageError, match=message):
        sb.laplace(lambda w: -(w**2), **arguments)


def test_a_density_that_cannot_be_traced_is_explained():
    with pytest.raises(sb.UsageError, match=r"Write it in jax\.numpy"):
        sb.laplace(lambda w: -np.square(w), 1.0)
