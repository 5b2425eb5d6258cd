"""A power of ½ that is quick enough to find for every event."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers

_TAYLOR = tuple(math.log(2) ** i / math.factorial(i) for i in range(14))
_BIAS, _FRACTION_BITS = 1023, 52


def halved(times: Numbers) -> Array:
    """2^−times, for times ≥ 0: exact where that is whole, and 0 past float64's normal range.

    `jnp.exp2` is not exact there, and costs as much as all the rest of a normal model's update.
    """
    times = jnp.minimum(times, _BIAS)
    whole = jnp.rint(times)
    terms: list[Numbers] = list(_TAYLOR)
    power = whole - times
    # Estrin's scheme, whose steps do not wait for one another as Horner's do.
    while len(terms) > 1:
        pairs = [low + high * power for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, power = pairs + terms[2 * len(pairs) :], power * power
    # A whole number added to 2⁵² is the low bits of the sum, which are shifted into the exponent.
    exponent = lax.bitcast_convert_type((2.0**_FRACTION_BITS + _BIAS) - whole, np.int64)
    scale = lax.bitcast_convert_type(exponent << _FRACTION_BITS, np.float64)
    return jnp.multiply(terms[0], scale)
