"""Helpers that pass float64 arrays between JAX, which may be tracing, and NumPy on the host."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.errors import UsageError
from streambayes.precision import as_float64, require_float64, unmasked
from streambayes.pytree import Pytree

Numbers: TypeAlias = Any
"""A float64 array of NumPy or of JAX, for code that takes whichever it is given."""

Function = TypeVar("Function", bound=Callable[..., Any])

_KEYS_PER_CALL = 256


def is_traced(tree: Any) -> bool:
    """Whether any leaf of a pytree is a JAX tracer, as under `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_numbers(value: Any) -> Numbers:
    """Convert to float64: in NumPy unless the value is traced, so that no backend is started."""
    return as_float64(value) if is_traced(value) else np.asarray(unmasked(value), np.float64)


class Parameters(Pytree):
    """A pytree whose fields are float64 arrays, broadcast to one shape when it is made."""

    def __post_init__(self) -> None:
        arrays = self._convert_fields()
        xp = jnp if is_traced(arrays) else np
        self._set_fields(**dict(zip(arrays, xp.broadcast_arrays(*arrays.values()), strict=True)))

    def _parameters(self) -> dict[str, Numbers]:
        """The fields that are not static, by name."""
        names = [each.name for each in dataclasses.fields(self) if not each.metadata.get("static")]
        return {name: getattr(self, name) for name in names}

    def _convert_fields(self) -> dict[str, Numbers]:
        """The parameters in float64, for a subclass that keeps their shapes."""
        return {name: as_numbers(value) for name, value in self._parameters().items()}


def in_float64(method: Function) -> Function:
    """Decorate a pytree's method so that its leaves are JAX float64."""

    @functools.wraps(method)
    def converted(self: Any, *args: Any, **named: Any) -> Any:
        require_float64()
        return method(jax.tree.map(as_float64, self), *args, **named)

    return cast(Function, converted)


def typed_jit(function: Function) -> Function:
    """`jax.jit`, but keeping the function's signature for the type checker."""
    return cast(Function, jax.jit(function))


def or_one(x: Numbers) -> Array:
    """Return `x` where it is positive, and 1 elsewhere.

    It guards a division or a logarithm, since a 0 in a branch that is not taken would still spoil
    gradients.
    """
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


def call_host_per_key(
    function: Callable[..., Numbers], shape: tuple[int, ...], *arrays: Numbers
) -> Array:
    """Call a costly NumPy function from traced code, once for each distinct key of a `vmap`.

    `arrays` are one key's, and its result has `shape`. `function` takes and returns NumPy arrays
    with a first axis over keys. It is not given repeats, which padding and rows to be predicted are
    full of, nor keys whose arrays hold a NaN. Their result is NaN.
    """
    parts = list(map(as_float64, arrays))
    shapes, ends = [part.shape for part in parts], np.cumsum([part.size for part in parts])

    def compute(packed: Numbers) -> Numbers:
        rows = packed.reshape(-1, ends[-1])
        _, first, which = np.unique(
            rows.view(f"V{rows.itemsize * ends[-1]}")[:, 0], return_index=True, return_inverse=True
        )
        answers = np.full((len(first), *shape), np.nan)
        sound = np.flatnonzero(~np.isnan(rows[first]).any(1))
        for start in range(0, len(sound), _KEYS_PER_CALL):
            keys = sound[start : start + _KEYS_PER_CALL]
            columns = zip(np.split(rows[first[keys]], ends[:-1], 1), shapes, strict=True)
            with np.errstate(all="ignore"):
                answers[keys] = function(*(c.reshape(len(keys), *each) for c, each in columns))
        return answers[which].reshape(packed.shape[:-1] + shape)

    return call_host(compute, shape, [jnp.concatenate([part.ravel() for part in parts])])


def validate_integer(name: str, value: Any, least: int) -> int:
    """Return an argument as an `int`, or refuse it unless it is a whole number from `least` up."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise UsageError(f"{name} is {value!r}, but must be a whole number from {least} up.")
    return int(value)
