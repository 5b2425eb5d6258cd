"""Everything is computed in float64, which JAX leaves off until it is asked."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def require_float64() -> None:
    """Refuse to go on in float32, where a count stops rising at 2²⁴."""
    if jax.dtypes.canonicalize_dtype(jnp.float64) != jnp.float64:
        raise RuntimeError(
            "streambayes computes in float64, and JAX's 64-bit mode is off. Turn it on first:\n"
            '    jax.config.update("jax_enable_x64", True)'
        )


def as_float64(value: ArrayLike) -> Array:
    require_float64()
    return jnp.asarray(value, dtype=jnp.float64)
