"""Guards that keep all computation in float64, which JAX leaves off until it is asked."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def require_float64() -> None:
    """Raise unless JAX's 64-bit mode is on, since in float32 a count stops rising at 2²⁴."""
    if jax.dtypes.canonicalize_dtype(jnp.float64) != jnp.float64:
        raise RuntimeError(
            "streambayes computes in float64, and JAX's 64-bit mode is off. Turn it on first:\n"
            '    jax.config.update("jax_enable_x64", True)'
        )


def as_float64(value: ArrayLike) -> Array:
    """Convert to a JAX float64 array, with NaN for masked entries. Needs 64-bit mode."""
    require_float64()
    return jnp.asarray(unmasked(value), dtype=jnp.float64)


def unmasked(value: Any) -> Any:
    """Put NaN in place of what a NumPy mask hides, since a conversion would drop the mask.

    >>> unmasked([np.ma.array([1, 2], mask=[False, True])])
    [array([ 1., nan])]
    """
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, value.data)
    if isinstance(value, list | tuple):
        kinds = set(map(type, value))
        if any(issubclass(kind, np.ma.MaskedArray | list | tuple) for kind in kinds):
            return list(map(unmasked, value))
    return value
