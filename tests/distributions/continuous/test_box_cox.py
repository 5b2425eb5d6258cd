"""A Student's t after a Box–Cox transform, against SciPy's t and its quadrature."""

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

from streambayes.distributions.continuous.box_cox import BoxCox, BoxCoxStudent

pytestmark = pytest.mark.usefixtures("quick_compiling")

POWERS, LOCS = np.array([1, 0.5, 0]), np.array([9, 6, 2.2])
GUESS = BoxCoxStudent(LOCS, scale=0.5, df=7, power=POWERS, low=2, high=20, floor=-np.inf)


def test_the_transform_is_scipys_within_its_range_and_has_an_inverse_everywhere():
    transform, x = BoxCox(POWERS, low=2, high=20), np.array([[-5], [0], [2], [7], [20], [1e9]])
    z = transform.apply(x, np)
    np.testing.assert_allclose(z[2:5] - [1, 2, 0], special.boxcox(x[2:5], POWERS))
    np.testing.assert_allclose(transform.invert(z, np), np.tile(x, 3), atol=1e-12)


def test_the_density_the_tails_and_the_moments_agree():
    x = np.sinh(np.linspace(-9, 9, 200_001))[:, None]
    density, mean, sd = jax.jit(lambda each: (np.e ** each.log_prob(x), each.mean(), each.sd()))(
        GUESS
    )
    total = integrate.cumulative_trapezoid(density, x, axis=0, initial=0)
    np.testing.assert_allclose(total[::5000], GUESS.cdf(x[::5000]), atol=1e-6)
    np.testing.assert_allclose(mean, integrate.trapezoid(x * density, x, axis=0), rtol=1e-3)
    variance = integrate.trapezoid((x - np.asarray(mean)) ** 2 * density, x, axis=0)
    np.testing.assert_allclose(sd, np.sqrt(variance), rtol=3e-3)
    assert GUESS.quantile(0.8)[2] == pytest.approx(np.exp(stats.t(7, 2.2, 0.5).ppf(0.8)))


def test_the_shortest_interval_holds_its_probability_and_the_floor_bounds_both():
    (lower, upper), central = GUESS.hpd(0.9), np.diff(GUESS.interval(0.9), axis=0)[0]
    np.testing.assert_allclose(GUESS.cdf(upper) - GUESS.cdf(lower), 0.9)
    np.testing.assert_allclose(upper[0] - lower[0], central[0])
    assert upper[2] - lower[2] < 0.95 * central[2]
    count = BoxCoxStudent(0.2, scale=1, df=7, power=1, low=1, high=5, floor=0)
    assert count.interval(0.9)[0] == count.hpd(0.9)[0] == 0
