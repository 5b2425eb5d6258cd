"""Passing float64 arrays between JAX, which may be tracing, and NumPy on the host."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.precision import as_float64, require_float64, unmasked
from streambayes.pytree import Pytree

Numbers: TypeAlias = Any
"""A float64 array of NumPy or of JAX, for code that takes whichever it is given."""

Method = TypeVar("Method", bound=Callable[..., Any])


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_numbers(value: Any) -> Numbers:
    """`value` in float64, and in NumPy unless it is traced, so that no backend is started."""
    return as_float64(value) if is_traced(value) else np.asarray(unmasked(value), np.float64)


class Parameters(Pytree):
    """A pytree whose fields are float64 arrays, broadcast to one shape when it is made."""

    def __post_init__(self) -> None:
        names = [field.name for field in dataclasses.fields(self)]
        given = [as_numbers(getattr(self, name)) for name in names]
        arrays = (jnp if is_traced(given) else np).broadcast_arrays(*given)
        self._settle(**dict(zip(names, arrays, strict=True)))


def in_float64(method: Method) -> Method:
    """Give a pytree's method JAX float64 leaves, or refuse while 64-bit mode is off."""

    @functools.wraps(method)
    def converted(self: Any, *args: Any, **named: Any) -> Any:
        require_float64()
        return method(jax.tree.map(as_float64, self), *args, **named)

    return cast(Method, converted)


def or_one(x: Numbers) -> Array:
    """`x` where it is positive. A 0 in a branch that is not taken would still spoil gradients."""
    return jnp.where(x > 0, x, 1.0)


def call_host(
    function: Callable[..., Numbers], shape: tuple[int, ...], arrays: Sequence[Array]
) -> Array:
    """Call a NumPy `function` from traced code. Under `vmap` every array gains a leading axis."""

    # Numbers cross as pairs of 32-bit words. The callback may run on a thread where 64-bit mode
    # is off, and there JAX would round them to float32.
    def on_words(*words: Any) -> Any:
        result = function(*(np.array(word, order="C").view(np.float64)[..., 0] for word in words))
        return np.array(result[..., None], order="C").view(np.uint32)

    @jax.custom_jvp
    def call(*arrays: Array) -> Array:
        words = (lax.bitcast_convert_type(array, np.uint32) for array in arrays)
        result = jax.ShapeDtypeStruct((*shape, 2), np.uint32)  # type: ignore[no-untyped-call,unused-ignore]
        answer = jax.pure_callback(on_words, result, *words, vmap_method="broadcast_all")
        return lax.bitcast_convert_type(answer, np.float64)

    @call.defjvp
    def refuse(primals: Any, tangents: Any) -> Any:
        raise TypeError(
            "Quantiles, intervals and tail probabilities come from SciPy and have no gradient. "
            "Apply jax.lax.stop_gradient to the distribution, or differentiate its samples."
        )

    return call(*arrays)
