"""Matrix products, a factorisation and a selection that XLA compiles to plain loops.

Its own products and sorts call libraries, which it cannot do inside the engine's compiled loop.
A product of a matrix and a vector needs none.
"""

from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Tree = TypeVar("Tree")

_UNROLLED = 16
_LEAST_PIVOT = 1e-14


def stored(tree: Tree) -> Tree:
    """The same arrays, which XLA must then compute once, and not anew for each use of an entry."""
    same: Tree = lax.optimization_barrier(tree)  # type: ignore[no-untyped-call,unused-ignore]
    return same


def product(left: Array, right: Array) -> Array:
    """left · right, for a short inner axis."""
    if len(right) > _UNROLLED:
        rows: Array = lax.map(lambda row: row @ right, left)
        return rows
    return jnp.asarray(sum(left[:, k, None] * right[k][None] for k in range(len(right))))


def combination(weights: Array, rows: Array) -> Array:
    """weights · rows, for a few long rows."""
    return product(weights[None], rows)[0] if len(rows) <= _UNROLLED else weights @ rows


def gram(columns: Array, weights: Array) -> Array:
    """Σ weight · column · columnᵀ, for many columns."""
    rows: Array = lax.map(lambda row: columns @ (row * weights), columns)
    return rows


def whitening(matrix: Array) -> Array:
    """The lower triangular W with W · matrix · Wᵀ = I, for a positive definite matrix.

    A pivot that rounding has eaten is raised to the size of that rounding. W then only brings
    the matrix nearer to I, and the caller, who can form it afresh, goes round again.
    """
    size = len(matrix)
    places, least = jnp.arange(size), _LEAST_PIVOT * matrix.diagonal()

    def eliminate(both: Array, j: Array) -> tuple[Array, Array]:
        row = both[j]
        row *= lax.rsqrt(jnp.maximum(row[j], least[j]))
        return both - jnp.where(places > j, row[:size], 0.0)[:, None] * row[None], row[size:]

    return lax.scan(eliminate, jnp.hstack([matrix, jnp.eye(size)]), places)[1]


def largest_first(scores: Array, count: int) -> Array:
    """Positions: those of the `count` largest scores, and then the rest. None is negative.

    Scores that agree to three digits may count as tied, and then the later one is the larger.
    """
    size = len(scores)
    places, spare = jnp.arange(size, dtype=np.int32), (1 << size.bit_length()) - 1
    bits = lax.bitcast_convert_type(jnp.abs(scores.astype(np.float32)), np.int32)
    keys = (bits & ~spare) | places

    def bisect(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        bound, bit, _ = carry
        above = (keys >= bound | bit).sum(dtype=np.int32)
        return jnp.where(above >= count, bound | bit, bound), bit >> 1, above

    start = tuple(jnp.asarray(n, np.int32) for n in (0, 1 << 30, size))
    bound = lax.while_loop(lambda carry: (carry[2] != count) & (carry[1] > 0), bisect, start)[0]

    def place(carry: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], None]:
        (order, taken), i, large = carry, key & spare, key >= bound
        to = jnp.where(large, taken, count + i - taken)
        order = lax.dynamic_update_index_in_dim(order, i, to, 0, allow_negative_indices=False)
        return (order, taken + large.astype(np.int32)), None

    return lax.scan(place, (places, jnp.zeros((), np.int32)), keys)[0][0]
