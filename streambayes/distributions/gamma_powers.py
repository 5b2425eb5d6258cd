"""Moments of a power of V ~ Gamma(shape, shape), whose mean is 1.

Each is computed for a harmless shape where the moment does not exist: the caller sets it aside.
"""

import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.special import remainder_change, stirling_error

_SHIFT = 16


def log_power_mean(shape: Numbers, power: Numbers) -> Array:
    """log E[V^power], which needs shape + power > 0."""
    shape = jnp.where(shape + power > 0, shape, 1 - power)
    main = (shape + power) * jnp.log1p(power / shape) - power
    return jnp.add(main, remainder_change(shape, power))


def log_power_spread(shape: Numbers, power: Numbers) -> Array:
    """log(E[V^(2 power)] / E[V^power]²), which needs shape + 2 power > 0.

    It is a second difference of log Γ, taken on paper, since it shrinks as 1 / shape.
    """
    middle = jnp.where(shape + 2 * power > 0, shape, 1 - 2 * power) + power
    # Γ's recurrence moves the middle to where Stirling's error is too small for rounding to show.
    shifts = jnp.arange(float(_SHIFT)).reshape(-1, *[1] * middle.ndim)
    moved = -jnp.log1p(-((power[None] / (middle[None] + shifts)) ** 2)).sum(0)
    middle += _SHIFT
    step = power / middle
    errors = stirling_error(jnp.stack([middle - power, middle, middle + power]))
    main = (middle - 0.5) * jnp.log1p(-step * step) + 2 * power * jnp.arctanh(step)
    return jnp.add(moved + main, errors[0] - 2 * errors[1] + errors[2])
