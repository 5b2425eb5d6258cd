"""Differences of log-gamma functions that keep their digits.

log Γ(10¹⁰) is about 2·10¹¹, so a sum of such terms that comes to −20 has five digits left.
Writing log Γ(x) = x log x − x + remainder(x) lets the large parts cancel on paper. What is left
are deviances, which are never negative, and remainders, which are never large.
"""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, or_one

LOG_TWO_PI = math.log(2 * math.pi)

SERIES_FROM = 16
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_SATURATED_POISSON = np.array([math.log(k**k / math.factorial(k)) - k for k in range(SERIES_FROM)])


def horner(x: Numbers, coefficients: Sequence[Numbers]) -> Numbers:
    """The polynomial with these coefficients, lowest power first, in NumPy or JAX.

    Unlike `jnp.polyval`, it traces to plain arithmetic, with no loop.
    """
    return functools.reduce(lambda total, term: total * x + term, reversed(coefficients))


def stirling_series(x: Numbers, terms: int = 5) -> Numbers:
    """The asymptotic series for `stirling_error`. Five terms give all digits from 16 up."""
    inverse = 1 / x
    return inverse * horner(inverse * inverse, _STIRLING[:terms])


def stirling_error(x: Numbers) -> Array:
    """The error of Stirling's approximation: log Γ(x) − (x − ½) log x + x − ½ log 2π."""
    is_small = x < SERIES_FROM
    small, large = jnp.where(is_small, x, 1.0), jnp.where(is_small, SERIES_FROM, x)
    direct = lax.lgamma(small) - (small - 0.5) * jnp.log(small) + small - LOG_TWO_PI / 2
    return jnp.where(is_small, direct, stirling_series(large))


def remainder(x: Numbers) -> Array:
    """What is left of log Γ without its large terms: log Γ(x) − x log x + x."""
    return stirling_error(x) + (LOG_TWO_PI - jnp.log(x)) / 2


def remainder_change(x: Numbers, step: Numbers) -> Array:
    """The difference remainder(x + step) − remainder(x), with all its digits for a small step."""
    change = stirling_error(x + step) - stirling_error(x) - jnp.log1p(step / x) / 2
    # A compiler may round the two errors differently, and no data must give exactly 0.
    return jnp.where(step == 0, 0.0, change)


def saturated_poisson(count: Numbers) -> Array:
    """The log probability of a whole count k at its maximum-likelihood rate: log(kᵏ e⁻ᵏ / k!).

    It runs once an event, so a table stands in for log Γ.
    """
    large = jnp.maximum(count, SERIES_FROM)
    series = -jnp.log(2 * math.pi * large) / 2 - stirling_series(large)
    place = jnp.minimum(count, SERIES_FROM - 1).astype(jnp.int32)
    tabled = jnp.take(_SATURATED_POISSON, place, mode="clip")
    return jnp.where(count < SERIES_FROM, tabled, series)


def saturated_binomial(successes: Numbers, trials: Numbers) -> Array:
    """The log probability of so many successes at their maximum-likelihood chance."""
    rest = saturated_poisson(trials - successes) - saturated_poisson(trials)
    return saturated_poisson(successes) + rest


def saturated_sequence(counts: Array) -> Array:
    """The log probability of labels in order at their maximum-likelihood shares, Σ k log(k / n)."""
    others = counts.sum(-1, keepdims=True) - counts
    return -(counts * jnp.log1p(others / or_one(counts))).sum(-1)


def deviance(x: Numbers, expected: Numbers) -> Array:
    """Half the Poisson deviance, x log(x / expected) − x + expected, for positive arguments."""
    gap = x - expected
    near = jnp.abs(gap) < expected / 2
    close = jnp.log1p(jnp.where(near, gap, 0.0) / jnp.where(near, expected, 1.0))
    return jnp.subtract(x * jnp.where(near, close, jnp.log(x) - jnp.log(expected)), gap)


def shared_rate_deviance(x: Numbers, size: Numbers, y: Numbers, other_size: Numbers) -> Array:
    """The maximum log likelihood that two Poisson counts lose by sharing one rate.

    `x` was counted over the exposure `size`, and `y` over `other_size`. The only subtraction is
    that in `cross`. The result's derivative in `cross` is 0, so its rounding error does no harm.
    """
    cross, total = x * other_size - y * size, x + y
    # A ratio this near −1 belongs to a count too small to matter, or to 0 log 0.
    floor = 2.0**-53 - 1
    first = jnp.log1p(jnp.maximum(cross / or_one(total * size), floor))
    second = jnp.log1p(jnp.maximum(-cross / or_one(total * other_size), floor))
    return jnp.add(x * first, y * second)


def gamma_occam(shape: Numbers, rate: Numbers, total: Numbers, exposure: Numbers) -> Array:
    """The log Occam factor of Poisson counts under a gamma prior.

    That is their log evidence, less their maximum log likelihood.
    """
    return remainder_change(shape, total) - shared_rate_deviance(shape, rate, total, exposure)


def dirichlet_occam(concentration: Array, counts: Array) -> Array:
    """The log Occam factor of category counts, along the last axis, under a Dirichlet prior."""
    weight, total = concentration.sum(-1), counts.sum(-1)
    each = gamma_occam(concentration, weight[..., None], counts, total[..., None])
    return each.sum(-1) - remainder_change(weight, total)


def gamma_log_moment(shape: Numbers, rate: Numbers, power: Numbers, decay: Numbers) -> Array:
    """log E[λ^power · exp(−decay · λ)] for λ ~ Gamma(shape, rate)."""
    tilt = shape * (jnp.log1p(power / shape) - log1p_ratio(decay, rate))
    log_mean = jnp.log(shape + power) - jnp.log(rate + decay)
    return jnp.add(power * (log_mean - 1) + tilt, remainder_change(shape, power))


def log1p_ratio(x: Numbers, y: Numbers) -> Array:
    """log(1 + x / y), even where the ratio overflows."""
    huge = x * 1e-100 > y
    ratio = jnp.where(huge, 0.0, x) / y
    return jnp.where(huge, jnp.log(jnp.where(huge, x, 1.0)) - jnp.log(y), jnp.log1p(ratio))


def log_power_at_zero(exponent: Numbers, otherwise: Numbers) -> Array:
    """The log density at the end of a support: log(0^exponent) + otherwise."""
    return jnp.where(exponent == 0, otherwise, jnp.where(exponent > 0, -jnp.inf, jnp.inf))
