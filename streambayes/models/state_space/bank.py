"""Learns the noise and the drift, by weighing a filter for each of many ratios between them.

Given the ratio of each drift's variance to the noise's, a filter in units of the noise σ² gives

    −2 log p(values | ratios, σ²) = log_det + squares / σ² + df · log σ² + constant

so σ² is either known, follows from a ratio and a known drift, or integrates out under p(σ²) ∝ 1/σ².
The ratios lie on a grid, along which every answer is smooth. Each filter stands for its cell of the
grid, and is interpolated to where in that cell the posterior lies, so that a long series is not
held to the grid's coarseness.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.linalg import safe_sqrt
from streambayes.distributions.mixtures.student import NORMAL_DF, StudentMixture
from streambayes.models.state_space.grid import RatioGrid, offset_powers

_POINTS = {1: 32, 2: 8}
"""How many points lie across a cell, by the number of grids."""


class FilterLikelihoods(NamedTuple):
    """The terms of each filter's likelihood, with an axis for each grid."""

    log_det: Array
    squares: Array
    df: Array


class BankPosterior(NamedTuple):
    """The posterior over the filters of a bank, flattened into one list."""

    shares: Array
    grids: Sequence[RatioGrid]
    centres: list[Array]
    """For each grid, the powers of the offset from its node at which each cell's share lies."""
    spreads: list[Array]
    """The change in those powers over one sd of where the share lies."""
    noise: Array
    """The noise variance under each filter or, if that is learned, the usual estimate of it."""
    df: Array
    at_edge: Array
    """Whether the values ask for more drift than the grid holds."""

    def mix(self, mean: Array, variance: Array) -> StudentMixture:
        """Mix a quantity over the filters. Each gives its variance in units of the noise's."""
        loc, scale = self.interpolate(mean), self.spread(mean, variance)
        return StudentMixture(self.shares, loc, scale, self.df)

    def spread(self, mean: Array, variance: Array) -> Array:
        """Return the scale of such a quantity in each cell, across which its mean moves too."""
        total = self.interpolate_variance(variance)
        for axis, reach in enumerate(self.spreads):
            powers = [*self.centres[:axis], reach, *self.centres[axis + 1 :]]
            total += jnp.where(total > 0, self._at(mean, powers) ** 2, 0.0)
        return safe_sqrt(total)

    def interpolate(self, each: Array) -> Array:
        """Interpolate a quantity of each filter to the centre of that filter's share."""
        return each.ravel()[0] + self._at(each, self.centres)

    def interpolate_variance(self, variance: Array) -> Array:
        """Interpolate a variance in units of the noise's, and return it in the data's units."""
        moved = jnp.exp(self.interpolate(jnp.log(or_one(variance))))
        return jnp.where((variance > 0).all(), moved, variance.ravel()) * self.noise

    def median(self, each: Array) -> Array:
        """Return a positive quantity's median, with each share spread evenly about its value."""
        order = jnp.argsort(each)
        middles = jnp.cumsum(self.shares[order]) - self.shares[order] / 2
        result = jnp.exp(jnp.interp(0.5, middles, jnp.log(or_one(each[order]))))
        return jnp.where((each > 0).all(), result, each[0])

    def _at(self, each: Array, powers: Sequence[Array]) -> Array:
        """Evaluate the interpolating polynomials of a quantity.

        The result is measured from the first filter, so that what they all agree on keeps every
        digit.
        """
        total = each - each.ravel()[0]
        for grid in self.grids:
            total = jnp.tensordot(total, grid.polynomials, (0, -1))
        axes = 2 * len(powers)
        total = total.transpose(*range(0, axes, 2), *range(1, axes, 2))
        total = total.reshape(-1, *total.shape[len(powers) :])
        for along in powers:
            total = (jnp.expand_dims(along, range(2, total.ndim)) * total).sum(1)
        return total


def weigh_filters(
    grids: Sequence[RatioGrid],
    likelihoods: FilterLikelihoods,
    factors: Array,
    noise: Numbers,
    noise_known: Any,
) -> BankPosterior:
    """Return the posterior over a bank's filters, under the grids' priors.

    `factors` turns each grid's ratios into those at the usual gap. `noise` is the noise's variance
    under each filter, and is used only if `noise_known`.
    """
    bank, cells = likelihoods.squares.shape, [grid.cells(_POINTS[len(grids)]) for grid in grids]
    within = tuple(range(0, 2 * len(bank), 2))

    def along(axis: int, part: Numbers) -> Numbers:
        """Place one grid's nodes × points among the axes of all grids.

        Points come first, so that a sum over them is one of whole vectors.
        """
        return part.T.reshape((1, 1) * axis + part.T.shape + (1, 1) * (len(bank) - axis - 1))

    def across(part: Array) -> Array:
        part = jnp.broadcast_to(part, bank)
        for grid, (octaves, _) in zip(grids, cells, strict=True):
            part = jnp.tensordot(part, grid.interpolation(octaves).swapaxes(0, 1), (0, -1))
        return part

    # Values that the model fits exactly say nothing about the size of the noise.
    scattered = (likelihoods.squares > 0).all()
    log_squares, df = jnp.log(jnp.where(scattered, likelihoods.squares, 1.0)), likelihoods.df.min()
    log_noise = jnp.where(noise_known, jnp.log(noise), log_squares - jnp.log(or_one(df)))
    misfit = across(likelihoods.log_det + df * log_noise)
    # Under its own estimate of the noise, every filter has the same sum of squares.
    if noise_known is not False:
        misfit += jnp.where(scattered, jnp.exp(across(log_squares - log_noise)), 0.0)

    least = misfit.min(within, keepdims=True)
    inside = jnp.exp((least - misfit) / 2)
    for axis, (octaves, widths) in enumerate(cells):
        inside *= along(axis, grids[axis].prior(octaves, factors[axis]) * widths)
    mass = inside.sum(within)
    shares = jax.nn.softmax(jnp.log(mass) - least.reshape(bank) / 2, axis=None)
    centres, spreads = [], []
    for axis, grid in enumerate(grids):
        offsets = along(axis, cells[axis][0] - grid.octaves[:, None])
        centre, squares = (((inside * offsets**n).sum(within) / mass).ravel() for n in (1, 2))
        sd = safe_sqrt(jnp.maximum(squares - centre**2, 0.0))
        centres.append(offset_powers(centre))
        spreads.append((offset_powers(centre + sd) - offset_powers(centre - sd)) / 2)
    noise = jnp.exp((inside * across(log_noise)).sum(within) / mass).ravel()
    on_top = sum(shares.take(-1, axis).sum() for axis in range(len(bank)))
    return BankPosterior(
        shares.ravel(),
        grids,
        centres,
        spreads,
        jnp.where(noise_known | scattered, noise, 0.0),
        jnp.where(noise_known, NORMAL_DF, df),
        jnp.asarray(on_top > 0.99),
    )
