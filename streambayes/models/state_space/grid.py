"""The grid of drift-to-noise ratios that a bank of filters tries, and how it follows the gaps."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.pytree import Pytree

_SHIFT_OCTAVES = 4
"""The octaves by which a grid moves, a multiple of every space between its nodes."""
_INTERPOLATION_NODES = 7
"""How many nodes an interpolating polynomial runs through."""


class RatioGrid(NamedTuple):
    """A grid of ratios r: the variance that a drift adds over the usual gap, over the noise's.

    The nodes run from 2^low to 2^high. They are a factor of 16 apart below 2^close, and of 4 from
    there up, where noise and drift look alike and a coarser grid would take one for the other.
    """

    low: int
    close: int
    high: int
    power: int = 2
    """A filter remembers about r^(−1 / power) events."""

    @property
    def octaves(self) -> Numbers:
        """log₂ r at each node."""
        return np.r_[self.low : self.close : 4, self.close : self.high + 1 : 2].astype(np.float64)

    def cells(self, points: int) -> tuple[Numbers, Numbers]:
        """Return octaves spaced evenly across each node's cell, and each cell's width."""
        nodes = self.octaves
        edges = np.r_[nodes[0], (nodes[1:] + nodes[:-1]) / 2, nodes[-1]][:, None]
        widths = np.diff(edges, axis=0)
        return edges[:-1] + widths * (np.arange(points) + 0.5) / points, widths

    def prior(self, octaves: Numbers, factor: Array) -> Numbers:
        """Return the density of log r at r = factor · 2^octaves.

        With a `power` of 2, √r is half-Cauchy.
        """
        low, high = (np.exp2(octaves * power) * factor**power for power in (-1 / self.power, 1 / 2))
        return 1 / (low + high)

    @property
    def polynomials(self) -> Numbers:
        """For each node and each power of the offset from it, the weight on every node."""
        return _polynomials(self)

    def interpolation(self, octaves: Numbers) -> Numbers:
        """Return the weights on the nodes that give each point. Each cell has a row of points."""
        return offset_powers(octaves - self.octaves[:, None]) @ self.polynomials


SINGLE_GRID = RatioGrid(-60, -60, 32)
"""For a model with one thing to learn, which can afford to look closely everywhere."""
WALK_GRID = RatioGrid(-28, -8, 8)
SLOPE_GRID = RatioGrid(-56, -12, 12, power=4)
SHORT_SLOPE_GRID = RatioGrid(-44, -8, 8, power=4)
"""For a trend with a seasonal curve, whose filters are large."""


class GapStatistics(Pytree):
    """Running statistics of the gaps between one key's distinct times, in steps."""

    gaps: Numbers
    longest: Numbers
    others: Numbers
    """The sum of all but the longest."""

    def add(self, gap: Array) -> Self:
        gap = jnp.maximum(gap, 0.0)
        others = self.others + jnp.minimum(gap, self.longest)
        return type(self)(self.gaps + (gap > 0), jnp.maximum(gap, self.longest), others)

    @property
    def usual(self) -> Array:
        """The mean gap without the longest, which may be an outage or follow a stray event."""
        return jnp.where(self.gaps > 1, self.others / or_one(self.gaps - 1), self.longest)


def move_anchors(anchors: Array, unit_variances: Array) -> tuple[Array, Array]:
    """Return new anchors near to `unit_variances`, and by how many octaves each has moved.

    A unit variance is what a drift of rate 1 adds over the usual gap, and a filter's rate is its
    ratio over the anchor. Moving by whole nodes leaves each rate with its own history.
    """
    anchors = jnp.where(anchors > 0, anchors, unit_variances)
    shifts = jnp.trunc(jnp.log2(or_one(unit_variances) / or_one(anchors)) / _SHIFT_OCTAVES)
    octaves = jnp.where(unit_variances > 0, _SHIFT_OCTAVES * shifts, 0.0)
    return anchors * jnp.exp2(octaves), octaves


def shift_filters(grids: Sequence[RatioGrid], octaves: Array, filters: Array) -> Array:
    """Rearrange an array over the bank after its anchors moved.

    A rate that is new to the grid takes the history of the nearest old one.
    """
    # One flat gather, because XLA would transpose the array for good to suit one along an axis.
    sources = jnp.arange(filters.size // math.prod(filters.shape[-len(grids) :]))
    for axis in range(len(grids)):
        nodes = grids[axis].octaves
        places = (nodes[:, None] - octaves[axis] > (nodes[None, 1:] + nodes[None, :-1]) / 2).sum(1)
        sources = (len(nodes) * sources[:, None] + places[None]).ravel()
    return jnp.take(filters.ravel(), sources, mode="clip").reshape(filters.shape)


def offset_powers(offsets: Numbers) -> Numbers:
    """Return the powers of each offset that interpolation needs, along a last axis."""
    xp = np if isinstance(offsets, np.ndarray) else jnp
    return xp.stack([offsets**power for power in range(_INTERPOLATION_NODES)], axis=-1)


@functools.cache
def _polynomials(grid: RatioGrid) -> Numbers:
    """Compute `RatioGrid.polynomials`, once for each grid."""
    nodes = grid.octaves
    weights = np.zeros((len(nodes), _INTERPOLATION_NODES, len(nodes)))
    for place, node in enumerate(nodes):
        first = np.clip(place - _INTERPOLATION_NODES // 2, 0, len(nodes) - _INTERPOLATION_NODES)
        near = slice(first, first + _INTERPOLATION_NODES)
        weights[place, :, near] = np.linalg.inv(np.vander(nodes[near] - node, increasing=True))
    return weights
