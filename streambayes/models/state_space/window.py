"""Chooses where a key's grid lies, so that its few filters stay on the plausible ratios.

A key starts with a grid that spans every ratio. A few times in each doubling of its events, the
grid is narrowed or moved to hold all but the tails of the posterior. `regrid.py` then makes the
filters at its new nodes.

If the likeliest filter is at the top of the grid, or is the sentinel above it, the series has
changed faster than the grid can follow. The grid then reopens: it spans every ratio again.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.models.state_space.bank import Likelihood, Quadrature
from streambayes.models.state_space.grid import (
    NO_DRIFT,
    Axis,
    Grid,
    Interval,
    to_coordinates,
)
from streambayes.pytree import Pytree, select_tree, take_entry

FIRST_CHECK = 40
"""The age at which a grid first moves. Its first floors suit a series of about that length."""
_CHECK_BITS = 3
"""A grid is checked at each age that has so few significant bits: four times in a doubling."""
_POINTS = 2
_LOW_TAIL, _HIGH_TAIL = 1e-3, 1e-4
"""The posterior mass that a grid may leave out at each end. The top weighs more in an sd."""
_LEAST_MOVE = 0.9
"""In octaves. Each move costs a little accuracy, so a shorter one is not made."""
_CLEAR_LEAD = 8.0
"""By so much, in −2 log likelihood, the top of a grid must beat its middle to show a change."""
_REACH = 0.5


class _Widths(NamedTuple):
    """The sizes of an interval, in octaves of the ratio plus the floor."""

    margin: float
    least: float
    least_from_zero: float


_WIDTHS = {2: _Widths(0.25, 7, 10), 4: _Widths(0.5, 9, 15)}
"""By an axis's power."""


class Window(Pytree):
    """Where one key's grid lies."""

    intervals: tuple[Interval, ...]
    opened: Numbers
    """How many events the key had used when the grid last spanned every ratio."""


class Move(NamedTuple):
    """Where a bank goes next."""

    intervals: tuple[Interval, ...]
    is_needed: Numbers
    factors: Numbers
    """What each axis's anchor is multiplied by."""
    reach: Numbers
    """The share of its width by which the old grid may be extrapolated."""


def grid_in(axes: tuple[Axis, ...], window: Window | None) -> Grid:
    """Return a key's grid. A key without a window has a fixed grid."""
    return Grid.whole(axes) if window is None else Grid(axes, window.intervals)


def is_check_due(age: Numbers) -> Array:
    """Return whether a grid that was opened so many events ago should `follow` the posterior."""
    age = jnp.asarray(age, np.int64)
    lowest_bit = age & -age
    return jnp.asarray((age >= FIRST_CHECK) & (age < lowest_bit << _CHECK_BITS))


def has_escaped(grid: Grid, age: Numbers, misfits: Array, best: Array) -> Array:
    """Return whether the drift is above the grid, given each filter's misfit and the least."""
    is_sentinel, stride, found = best == grid.filters - 1, grid.filters - 1, []
    for (axis, interval), sentinel in zip(grid.pairs(), to_coordinates(grid.sentinel), strict=True):
        stride //= axis.size
        is_on_top = lax.rem(lax.div(best, stride), axis.size) == axis.size - 1
        middle = best - axis.size // 2 * stride
        is_clear = take_entry(misfits, middle) - take_entry(misfits, best) > _CLEAR_LEAD
        # Near its ceiling, an axis is short enough to be extrapolated to its end.
        top, far = axis.ratios(interval, 1.0), 2.0 ** (min(axis.ceiling, axis.high) - 2)
        found.append(jnp.where(is_sentinel, top < sentinel, is_on_top & is_clear & (top < far)))
    return jnp.asarray(functools.reduce(jnp.logical_or, found) & (age >= FIRST_CHECK))


def follow(grid: Grid, likelihood: Likelihood) -> Move:
    """Return the move to a grid that holds all but the tails of the posterior."""
    misfit, prior, _ = Quadrature.of(grid, likelihood, _POINTS)
    mass, intervals, moved = jnp.exp((misfit.min() - misfit) / 2) * prior, [], []
    for place, (axis, old) in enumerate(grid.pairs()):
        below = mass.sum(tuple(set(range(mass.ndim)) - {place})).cumsum()
        shares = np.array([[_LOW_TAIL], [1 - _HIGH_TAIL]])
        parts = (below[None] < shares * below[-1]).sum(1)
        ends = jnp.take(axis.edges(_POINTS), parts + np.arange(2), mode="clip")
        new = interval_around(axis, old.floor, axis.ratios(old, ends))
        is_moved = (jnp.abs(_octaves(axis, new) - _octaves(axis, old)) >= _LEAST_MOVE).any()
        intervals.append(select_tree(is_moved, new, old))
        moved.append(is_moved)
    return Move(tuple(intervals), jnp.array(moved).any(), np.ones(len(moved)), _REACH)


def rescale(grid: Grid, age: Numbers, factors: Array) -> Move:
    """Return the move for anchors that are multiplied by `factors`, as the usual gap changes.

    Each rate keeps its history, and one that is new to the grid takes that of the nearest.
    """

    def scaled(axis: Axis, old: Interval, factor: Array) -> Interval:
        floor = jnp.minimum(old.floor * factor, 2.0**axis.low)
        ends = axis.ratios(old, np.arange(2.0))
        # The ratio that stands for no drift must not grow into one that rules that out.
        ends = jnp.where(ends < 2 * NO_DRIFT * old.floor, 0.0, ends)
        ends = jnp.minimum(ends * factor, 2.0**axis.high)
        # A young grid goes on spanning every ratio.
        is_moved = (age >= FIRST_CHECK) & (factor != 1)
        return select_tree(is_moved, interval_around(axis, floor, ends), old)

    intervals = grid.intervals if grid.is_fixed else tuple(map(scaled, *grid, factors))
    return Move(intervals, True, factors, 0.0)


def interval_around(axis: Axis, floor: Numbers, ends: Array) -> Interval:
    """Return an interval that holds two ratios. If it reaches down to 0, its floor may fall."""
    widths, bottom, (low, high) = _WIDTHS[axis.power], jnp.log2(floor), jnp.log2(ends + floor)
    middle, half = (low + high) / 2, jnp.maximum((high - low) / 2 + widths.margin, widths.least / 2)
    high = jnp.where(middle + half > axis.ceiling + 1, axis.high, middle + half)
    high = jnp.minimum(high, axis.high)
    # An interval has no more room above its ceiling than in one octave.
    top = jnp.minimum(high, axis.ceiling + 1)
    low = jnp.minimum(middle - half, top - widths.least)
    is_from_zero = low < bottom + 0.5
    floor = jnp.where(is_from_zero, jnp.minimum(floor, 2 ** (top - widths.least_from_zero)), floor)
    return axis.between(
        floor, jnp.where(is_from_zero, NO_DRIFT * floor, 2**low - floor), 2**high - floor
    )


def interval_from_scratch(axis: Axis, ends: Array) -> Interval:
    """Return an interval that holds two ratios, for a key that has had none to give a floor."""
    floor = jnp.minimum(ends[1] * 2.0 ** -_WIDTHS[axis.power].least_from_zero, 2.0**axis.low)
    return interval_around(axis, floor, ends)


def _octaves(axis: Axis, interval: Interval) -> Array:
    """Return the floor of an interval, and its two ends above that."""
    ends = axis.ratios(interval, np.arange(2.0)) + interval.floor
    return jnp.log2(jnp.append(interval.floor, ends))
