"""Special functions in plain arithmetic, for log densities that are differentiated twice.

XLA's own are several times slower, and their second derivatives slower still or short of digits.
"""

import functools

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import i0e

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.special import LOG_TWO_PI

_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_BESSEL = (13 / 128, 25 / 384, 1 / 16, 1 / 8)


def log_gamma(x: Numbers) -> Array:
    """log Γ(x) for positive x, by Stirling's series, from x + 8 where x is small."""
    is_small = x < 8
    small, large = jnp.where(is_small, x, 1.0), jnp.where(is_small, x + 8, x)
    pair = small * (small + 7)
    rising = jnp.where(is_small, pair * (pair + 6) * (pair + 10) * (pair + 12), 1.0)
    inverse = 1 / large
    series = inverse * _horner(_STIRLING, inverse * inverse) + LOG_TWO_PI / 2
    return jnp.subtract((large - 0.5) * jnp.log(large) - large + series, jnp.log(rising))


def log_bessel(x: Numbers) -> Array:
    """log I₀(x) for positive x."""
    is_small = x < 1000
    small, large = jnp.where(is_small, x, 1.0), jnp.where(is_small, 1000.0, x)
    series = _horner(_BESSEL, 1 / large) / large - (LOG_TWO_PI + jnp.log(large)) / 2
    return jnp.add(x, jnp.where(is_small, jnp.log(i0e(small)), series))


def _horner(coefficients: tuple[float, ...], x: Numbers) -> Numbers:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)
