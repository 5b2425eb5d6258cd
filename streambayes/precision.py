"""Keeps all computation in float64, which JAX leaves off until it is asked.

In float32 a count stops rising at 2²⁴. So each public function and method turns JAX's 64-bit mode
on for the length of its call, with `float64_mode`, and the caller's own setting never changes.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

Function = TypeVar("Function", bound=Callable[..., Any])

_NEEDS_SETTING = (
    "streambayes computes in float64, but your own jax.jit, jax.vmap, jax.grad or jax.lax.scan "
    "rounds its arguments to float32. To use streambayes inside one, first turn on 64-bit mode:\n"
    '    jax.config.update("jax_enable_x64", True)'
)


def float64_mode(function: Function) -> Function:
    """Decorate a function so that it runs in 64-bit mode, whatever its caller has set.

    If the mode was off, arrays are returned as NumPy's, since JAX would round its own to float32
    at the caller's next operation. If it was on, the function is called as it is.

    >>> with jax.enable_x64(False):
    ...     print(float64_mode(jnp.divide)(1.0, 3.0) * 2, jnp.divide(1.0, 3.0) * 2)
    0.6666666666666666 0.6666667
    """
    if getattr(function, "_has_float64_mode", False):
        return function

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if jax.enable_x64.value:
            return function(*args, **named)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((args, named))):
            raise RuntimeError(_NEEDS_SETTING)
        with jax.enable_x64(True):
            return _to_numpy(function(*args, **named))

    vars(call)["_has_float64_mode"] = True
    return cast(Function, call)


def _to_numpy(result: Any) -> Any:
    """Convert each JAX array in a result to a NumPy array or, if it has no axis, a scalar."""
    if type(result) is dict:  # JAX would sort its keys.
        return {name: _to_numpy(each) for name, each in result.items()}
    if isinstance(result, jax.core.Tracer):
        raise RuntimeError(_NEEDS_SETTING)
    if isinstance(result, Array):
        is_key = jnp.issubdtype(result.dtype, jax.dtypes.prng_key)
        return result if is_key else np.array(result)[()]
    if jax.tree_util.all_leaves([result]):
        return result
    return jax.tree.map(_to_numpy, result, is_leaf=lambda node: type(node) is dict)


def require_float64() -> None:
    """Raise unless 64-bit mode is on, so that nothing is silently rounded to float32."""
    if not jax.enable_x64.value:
        raise RuntimeError(_NEEDS_SETTING)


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
