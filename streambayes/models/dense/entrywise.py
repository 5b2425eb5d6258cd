"""Rewrites a function of one stream's small arrays, with a vector over streams for each entry.

Under `vmap`, XLA slices and joins the short axes at every step, and cannot use vector instructions
across them. Here that is done once, while tracing, and only arithmetic on whole vectors is left. An
entry that is the same for all streams stays one number, and so does all that follows from it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal, subjaxprs
from numpy.typing import NDArray

Entries = NDArray[np.object_]
"""An array of one stream, whose every entry is a number or a vector over the streams."""

_MAX_OPERATIONS = 1000
"""Each operation is compiled apart, so more than this would take seconds."""

_ARITHMETIC = frozenset(
    """abs add and atan atan2 bitcast_convert_type ceil clamp convert_element_type copy cos div eq
    exp exp2 expm1 floor ge gt integer_pow is_finite le lgamma log log1p logistic lt max min mul ne
    neg not or pow rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical
    sign sin sqrt square stop_gradient sub tanh xor""".split()  # noqa: SIM905
)
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


def _broadcast(x: Entries, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Entries:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    in_order = x.transpose(np.argsort(broadcast_dimensions))
    return np.broadcast_to(np.expand_dims(in_order, added), shape)


def _slice(x: Entries, *, start_indices: Any, limit_indices: Any, strides: Any) -> Entries:
    index: Any = *map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...
    return np.asarray(x[index])


def _reduction(join: Callable[[Any, Any], Any]) -> Callable[..., Entries]:
    """Return the rule for a primitive that reduces axes with `join`."""

    def reduced(x: Entries, *, axes: Any, **_: Any) -> Entries:
        size = math.prod(x.shape[axis] for axis in axes)
        x = np.moveaxis(x, axes, range(-len(axes), 0))
        shape = x.shape[: x.ndim - len(axes)]
        return pack_entries([functools.reduce(join, row) for row in x.reshape(-1, size)], shape)

    return reduced


_ARRANGING: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "iota": lambda *, dtype, shape, dimension, **_: _constant(np.indices(shape, dtype)[dimension]),
    "reshape": lambda x, *, new_sizes, dimensions, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(new_sizes),
    "slice": _slice,
    "squeeze": lambda x, *, dimensions: x.squeeze(dimensions),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda x, *, axis: [part.squeeze(axis) for part in np.split(x, x.shape[axis], axis)],
    "reduce_and": _reduction(jnp.bitwise_and),
    "reduce_or": _reduction(jnp.bitwise_or),
    "reduce_sum": _reduction(jnp.add),
}


def pack_entries(cells: Sequence[Any], shape: tuple[int, ...]) -> Entries:
    """Arrange numbers or vectors as the entries of an array of `shape`."""
    return np.fromiter(cells, object, len(cells)).reshape(shape)


def can_rewrite(program: Any) -> bool:
    """Return whether what `jax.make_jaxpr` gave is a little arithmetic on arrays, and no more."""
    return _operations(program.jaxpr) + sum(a.size for a in program.in_avals) <= _MAX_OPERATIONS


def _operations(jaxpr: Any) -> float:
    """Count a program's operations on single entries. It is infinite if one is not supported."""
    count = sum(map(_operations, subjaxprs(jaxpr)))
    for operation in jaxpr.eqns:
        if (name := operation.primitive.name) in (*_CALLS, "iota"):
            continue
        if name not in _ARITHMETIC | _ARRANGING.keys() or operation.effects:
            return math.inf
        first, result = operation.invars[0], operation.outvars[0].aval
        # A reduction of nothing has no entry to start from, and a cast may split one in several.
        if name.startswith("reduce") and not first.aval.size:
            return math.inf
        if name == "bitcast_convert_type" and first.aval.shape != result.shape:
            return math.inf
        count += result.size if name in _ARITHMETIC else first.aval.size * name.startswith("reduce")
    return count


def evaluate_entrywise(program: Any, arguments: Sequence[Entries]) -> list[Entries]:
    """Evaluate a program that `can_rewrite` accepts."""
    jaxpr = program.jaxpr
    given = *map(_constant, program.consts), *arguments
    values: dict[Any, Entries] = dict(zip((*jaxpr.constvars, *jaxpr.invars), given, strict=True))

    def read(name: Any) -> Entries:
        dtype = name.aval.dtype
        if isinstance(name, Literal):
            return _constant(np.asarray(name.val, dtype))
        return values[name]

    for operation in jaxpr.eqns:
        name, operands = operation.primitive.name, list(map(read, operation.invars))
        if name in _CALLS:
            results = evaluate_entrywise(operation.params[_CALLS[name]], operands)
        elif name in _ARRANGING:
            arranged = _ARRANGING[name](*operands, **operation.params)
            results = arranged if operation.primitive.multiple_results else [arranged]
        else:
            results = [_apply_entrywise(operation, np.broadcast_arrays(*operands))]
        values.update(zip(operation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _constant(array: Any) -> Entries:
    return pack_entries([array[index] for index in np.ndindex(array.shape)], array.shape)


def _apply_entrywise(operation: Any, operands: Sequence[Entries]) -> Entries:
    """Apply an arithmetic primitive to each entry of its operands."""

    def one(*cells: Any) -> Array:
        result: Array = operation.primitive.bind(*jnp.broadcast_arrays(*cells), **operation.params)
        return result

    return pack_entries(list(map(one, *(each.flat for each in operands))), operands[0].shape)
