"""Damped Newton ascent inside a box, written for one problem and run on many under `vmap`."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.pytree import select_tree

Objective = Callable[[Array], Array]

_SHORT = 4
_TO_THE_END = 0.95
"""The most that one step takes of the way to an end of the box."""
_NOISE = 0.05
"""The fall in value that may be put down to rounding, when the slope says that a step is good."""


class NewtonPoint(NamedTuple):
    """A point, with what the value, gradient and Hessian there say about the peak."""

    point: Array
    value: Array
    gradient: Array
    step: Array
    decrement: Array
    """The squared length of Newton's step, in sds."""
    root: Array
    """root @ root.T is the inverse of minus the Hessian, made positive definite if it is not."""
    log_volume: Array
    """The log determinant of `root`."""
    concave: Array


class _Search(NamedTuple):
    """The state of a search between two steps."""

    best: NewtonPoint
    stretch: Array
    """The multiple of Newton's step to try, which doubles on a slope that stays steep."""
    radius: Array
    """The longest step to try."""
    steps: Array
    done: Array
    converged: Array


def evaluate_point(objective: Objective, point: Array) -> NewtonPoint:
    """Compute the derivatives at a point, and Newton's step from it."""
    value, gradient, hessian = _derivatives(objective, point)
    root, log_volume, concave = _inverse_root(-hessian)
    white = sum_rows(root * gradient[:, None])
    step = sum_rows(root.T * white[:, None])
    return NewtonPoint(point, value, gradient, step, sum_rows(white**2), root, log_volume, concave)


def maximise(
    objective: Objective, start: Array, ends: tuple[Array, Array], *, roughly: bool = False
) -> tuple[NewtonPoint, Array]:
    """Climb from `start`. Return the highest point found, and whether it is a converged peak.

    A rough search stops within 0.01 sd of the peak. The value is −∞ if the start is no place to
    begin from.
    """
    most_steps = 80 if roughly else 400

    def attempt(search: _Search) -> _Search:
        old, step = search.best, search.best.step
        length = sum_rows(jnp.abs(step))
        room = jnp.where(step > 0, ends[1] - old.point, old.point - ends[0]) / jnp.abs(step)
        size = jnp.minimum(search.stretch, _TO_THE_END * jnp.where(step == 0, jnp.inf, room).min())
        size = jnp.minimum(size, search.radius / length)
        new = evaluate_point(objective, old.point + size * step)

        slope = sum_rows(new.gradient * step)
        risen = new.value > old.value + 1e-4 * size * old.decrement
        level = (new.value > old.value - _NOISE) & (slope >= -0.8 * old.decrement)
        good = jnp.isfinite(new.value + new.decrement) & (risen | level | (old.decrement < 1e-20))
        steep = good & (slope > 0.3 * old.decrement) & (size == search.stretch) & (search.steps > 0)
        taken = size * length
        # A step that is wild by many orders of magnitude is cut by orders of magnitude.
        shorter = jnp.minimum(taken / 3, 2 * jnp.sqrt(taken))
        radius = jnp.where(search.stretch > 1, search.radius, shorter)

        twice = (search.steps > 0) & (old.decrement < 1e-7) & (new.decrement < 1e-7)
        near = new.decrement < 1e-4 if roughly else twice
        # On the way to an asymptote the steps shrink too, but the curvature keeps changing.
        steady = jnp.abs(new.log_volume - old.log_volume) < 0.05
        stuck = ~good & (new.point == old.point).all()
        return _Search(
            select_tree(good, new, old),
            jnp.where(steep, 2 * search.stretch, 1.0),
            jnp.where(good, jnp.maximum(search.radius, 4 * taken), radius),
            search.steps + 1,
            (good & near) | stuck | (search.steps >= most_steps) | jnp.isnan(new.point).any(),
            jnp.where(good, near & steady & new.concave, old.concave & (old.decrement < 1e-7)),
        )

    zero, no = jnp.zeros(()), jnp.zeros((), bool)
    flat = jnp.zeros_like(start)
    nowhere = NewtonPoint(start, zero - jnp.inf, flat, flat, zero, jnp.eye(len(start)), zero, no)
    first = _Search(nowhere, zero + 1, zero + jnp.inf, zero, no, no)
    last = lax.while_loop(lambda search: ~search.done, attempt, first)
    return lax.stop_gradient(last.best), last.converged


def is_isolated_peak(objective: Objective, peak: NewtonPoint) -> Array:
    """Whether the value is lower two sds away in each direction, as it is not on a plateau."""
    around = peak.point[None] + 2 * jnp.concatenate([peak.root.T, -peak.root.T])
    return ~(jax.vmap(objective)(around) > peak.value - 1e-4).any()


def sum_rows(terms: Array) -> Array:
    """Sum along the first axis.

    Spelled out if that is short, since each reduction compiles to a kernel of its own.
    """
    return functools.reduce(jnp.add, terms) if len(terms) <= _SHORT else terms.sum(0)


def _derivatives(objective: Objective, point: Array) -> tuple[Array, Array, Array]:
    """The value, the gradient and the Hessian."""
    size = len(point)
    if size > _SHORT:
        value, gradient = jax.value_and_grad(objective)(point)
        return value, gradient, jax.hessian(objective)(point)

    # In few dimensions forward mode is all scalar arithmetic, and compiles to half the kernels.
    def along(first: Array, second: Array) -> tuple[Array, Array, Array]:
        slope = lambda point: jax.jvp(objective, (point,), (first,))  # noqa: E731
        (value, first_derivative), (_, second_derivative) = jax.jvp(slope, (point,), (second,))
        return value, first_derivative, second_derivative

    pairs = [(i, j) for i in range(size) for j in range(i + 1)]
    values, slopes, curvatures = jax.vmap(along)(*np.eye(size)[np.array(pairs).T])
    places = [[pairs.index((max(i, j), min(i, j))) for j in range(size)] for i in range(size)]
    gradient = jnp.stack([slopes[row[0]] for row in places])
    return values[0], gradient, jnp.array([[curvatures[place] for place in row] for row in places])


def _inverse_root(matrix: Array) -> tuple[Array, Array, Array]:
    """Return a root of the inverse, its log determinant, and whether the matrix is definite.

    It eliminates with each pivot made positive, so that Newton's step always leads uphill.

    Unlike adding to the diagonal, that is indifferent to the unit of each coordinate.
    """
    size = len(matrix)

    def eliminate(k: Array | int, parts: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, basis = parts
        factors = jnp.where(np.arange(size) > k, rest[k] / _positive_pivot(rest[k, k]), 0.0)[None]
        return rest - rest[:, k, None] * factors, basis - basis[:, k, None] * factors

    parts = (matrix, jnp.eye(size))
    if size <= _SHORT:
        parts = functools.reduce(lambda parts, k: eliminate(k, parts), range(size - 1), parts)
    else:
        parts = lax.fori_loop(0, size - 1, eliminate, parts)
    pivots, basis = _diagonal(parts[0]), parts[1]
    scales = lax.rsqrt(_positive_pivot(pivots))
    concave = (pivots > 1e-14 * jnp.abs(_diagonal(matrix))).all()
    return basis * scales[None], sum_rows(jnp.log(scales)), concave


def _positive_pivot(pivot: Array) -> Array:
    return jnp.where(pivot == 0, 1.0, jnp.abs(pivot))


def _diagonal(matrix: Array) -> Array:
    return matrix.ravel()[:: len(matrix) + 1]
