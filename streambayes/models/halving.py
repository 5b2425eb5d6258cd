"""Powers of ½ and their inverse, quick enough to find for every event."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers

_TAYLOR = tuple(math.log(2) ** i / math.factorial(i) for i in range(14))
_ARTANH = tuple(2 / math.log(2) / odd for odd in range(1, 20, 2))
_ROOT_HALF = np.float64(0.5**0.5).view(np.int64)
_BIAS, _FRACTION_BITS = 1023, 52


def halved(times: Numbers) -> Array:
    """2^−times, for times ≥ 0: exact where that is whole, and 0 past float64's normal range.

    `jnp.exp2` is not exact there, and costs as much as all the rest of a normal model's update.
    """
    times = jnp.minimum(times, _BIAS)
    whole = jnp.rint(times)
    # A whole number added to 2⁵² is the low bits of the sum, which are shifted into the exponent.
    exponent = lax.bitcast_convert_type((2.0**_FRACTION_BITS + _BIAS) - whole, np.int64)
    scale = lax.bitcast_convert_type(exponent << _FRACTION_BITS, np.float64)
    return jnp.multiply(_polynomial(_TAYLOR, whole - times), scale)


def log2_1p(x: Array) -> Array:
    """log₂(1 + x), for x from 0 to 1e300. Unlike `log1p`, it compiles to vector instructions."""
    whole = (lax.bitcast_convert_type(1 + x, np.int64) - _ROOT_HALF) >> _FRACTION_BITS
    power = lax.bitcast_convert_type((whole + _BIAS) << _FRACTION_BITS, np.float64)
    # 1 + x is within √2 of that power of 2, and their ratio is (1 + s) / (1 − s).
    s = (x + (1 - power)) / (x + (1 + power))
    return jnp.add(whole.astype(np.int32), s * _polynomial(_ARTANH, s * s))


def _polynomial(coefficients: tuple[float, ...], x: Numbers) -> Numbers:
    """Estrin's scheme, whose steps do not wait for one another as Horner's do."""
    terms: list[Numbers] = list(coefficients)
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]
