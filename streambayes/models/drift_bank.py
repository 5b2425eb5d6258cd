"""Learning the noise and the drift, by running a filter for each of many ratios between them.

Given the ratio of each drift's variance to the noise's, a filter in units of the noise σ² gives

    −2 log p(values | ratios, σ²) = log_det + squares / σ² + df · log σ² + constant

so σ² is either known, follows from a ratio and a known drift, or integrates out under
p(σ²) ∝ 1/σ². The ratios lie on a grid, along which every answer is smooth. Each filter stands for
its cell of the grid, and is interpolated to where in that cell the posterior lies, so that a long
series is not held to the grid's coarseness.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.student_mixture import NORMAL_DF, StudentMixture
from streambayes.distributions.triangular import safe_sqrt
from streambayes.models.drift_ladder import Ladder

_POINTS = {1: 32, 2: 8}
"""How many points lie across a cell, by the number of ladders."""


class Evidence(NamedTuple):
    """What the values say about each filter, with an axis for each ladder."""

    log_det: Array
    squares: Array
    df: Array


class Weights(NamedTuple):
    """The posterior over the filters, in one list."""

    shares: Array
    centres: list[Array]
    """For each ladder, the weights on its rungs that lead to where each cell's share lies."""
    reaches: list[Array]
    """Those that give the change over one sd of where it lies."""
    noise: Array
    """The variance of the noise under each or, if that is learned, the usual estimate of it."""
    df: Array
    crowded: Array
    """Whether the values ask for more drift than the grid holds."""

    def mixed(self, mean: Array, variance: Array) -> StudentMixture:
        """Of a quantity that each filter gives a mean, and a variance in units of the noise's."""
        return StudentMixture(self.shares, self.centred(mean), self.spread(mean, variance), self.df)

    def spread(self, mean: Array, variance: Array) -> Array:
        """The scale of such a quantity in each cell, across which its mean moves too."""
        total = self.scaled(variance)
        for axis, reach in enumerate(self.reaches):
            weights = [*self.centres[:axis], reach, *self.centres[axis + 1 :]]
            total += jnp.where(total > 0, _weighted(mean, weights) ** 2, 0.0)
        return safe_sqrt(total)

    def centred(self, each: Array) -> Array:
        """A quantity of each filter, moved to the centre of that filter's share."""
        return each.ravel()[0] + _weighted(each, self.centres)

    def scaled(self, variance: Array) -> Array:
        """As `centred`, for a variance in units of the noise's, and back in the data's units."""
        moved = jnp.exp(self.centred(jnp.log(or_one(variance))))
        return jnp.where((variance > 0).all(), moved, variance.ravel()) * self.noise

    def median(self, each: Array) -> Array:
        """Of a positive quantity, with each filter's share spread evenly about its own value."""
        order = jnp.argsort(each)
        middles = jnp.cumsum(self.shares[order]) - self.shares[order] / 2
        found = jnp.exp(jnp.interp(0.5, middles, jnp.log(or_one(each[order]))))
        return jnp.where((each > 0).all(), found, each[0])


def weighed(
    ladders: Sequence[Ladder], seen: Evidence, lifts: Array, noise: Numbers, noise_known: Any
) -> Weights:
    """The posterior under the ladders' priors.

    `lifts` turns each ladder's ratios into those at the usual gap. `noise` is the noise's variance
    under each filter, and is used only if `noise_known`.
    """
    bank, cells = seen.squares.shape, [ladder.cells(_POINTS[len(ladders)]) for ladder in ladders]
    within = tuple(range(1, 2 * len(bank), 2))

    def along(axis: int, part: Numbers) -> Numbers:
        """Rungs × points of one ladder, placed among the axes of all."""
        return part.reshape((1, 1) * axis + part.shape + (1, 1) * (len(bank) - axis - 1))

    def across(part: Array) -> Array:
        part = jnp.broadcast_to(part, bank)
        for ladder, (octaves, _) in zip(ladders, cells, strict=True):
            part = jnp.tensordot(part, ladder.interpolation(octaves), (0, -1))
        return part

    log_prior: Numbers = 0.0
    for axis, (octaves, widths) in enumerate(cells):
        density = ladders[axis].log_prior(octaves + jnp.log2(lifts[axis]))
        log_prior += along(axis, density + np.log(widths))

    # Values that the model fits exactly say nothing about the size of the noise.
    scattered = (seen.squares > 0).all()
    log_squares, df = across(jnp.log(jnp.where(scattered, seen.squares, 1.0))), seen.df.min()
    log_noise = jnp.where(noise_known, across(jnp.log(noise)), log_squares - jnp.log(or_one(df)))
    misfit = df * log_noise + jnp.where(scattered, jnp.exp(log_squares - log_noise), 0.0)
    log_posterior = log_prior - (across(seen.log_det) + misfit) / 2

    inside = jax.nn.softmax(log_posterior, axis=within)
    shares = jax.nn.softmax(jax.nn.logsumexp(log_posterior, axis=within), axis=None)
    centres, reaches = [], []
    for axis, ladder in enumerate(ladders):
        octaves = (inside * along(axis, cells[axis][0])).sum(within)
        squares = (inside * along(axis, cells[axis][0] ** 2)).sum(within)
        sd = safe_sqrt(jnp.maximum(squares - octaves**2, 0.0))
        points = jnp.moveaxis(jnp.stack([octaves - sd, octaves, octaves + sd], -1), axis, 0)
        found = jnp.moveaxis(ladder.interpolation(points), 0, axis).reshape(-1, 3, bank[axis])
        centres.append(found[:, 1])
        reaches.append((found[:, 2] - found[:, 0]) / 2)
    noise = jnp.exp((inside * log_noise).sum(within)).ravel()
    on_top = sum(shares.take(-1, axis).sum() for axis in range(len(bank)))
    return Weights(
        shares.ravel(),
        centres,
        reaches,
        jnp.where(noise_known | scattered, noise, 0.0),
        jnp.where(noise_known, NORMAL_DF, df),
        jnp.asarray(on_top > 0.99),
    )


def _weighted(each: Array, weights: Sequence[Array]) -> Array:
    """Measured from the first filter, so that what they all agree on keeps every digit."""
    total = (each - each.ravel()[0])[None]
    for along in weights:
        total = (jnp.expand_dims(along, range(2, total.ndim)) * total).sum(1)
    return total
