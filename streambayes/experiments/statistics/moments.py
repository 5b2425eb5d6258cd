"""The means and covariances of one metric's terms over sets of units, and how such sets pool."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streambayes.experiments.design.metrics import Metric
from streambayes.experiments.statistics.arms import ArmStatistics, any_in_group
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats

_RESIDUE = 1e-12
"""What a ratio or a covariate leaves of the squares is rounding error below this share of them."""
_ROUNDING = 1e-28
"""Centred squares below this share of the raw ones are rounding error."""


@dataclass(frozen=True)
class Moments:
    """Arrays whose last axis has an entry for each set of units."""

    counts: Floats
    """The units; those not 0; those not 0 or 1; those below 0; and the sum of the last."""
    means: Floats
    """The mean of each term, which is NaN without units."""
    products: Floats
    """For each pair of terms, the sum of their centred products."""

    @property
    def n(self) -> Floats:
        """The number of units in each set."""
        return np.asarray(self.counts[0])

    def __getitem__(self, which: NDArray[Any]) -> Self:
        return type(self)(*(values[..., which] for values in vars(self).values()))

    def pool(self, owners: Positions, size: int, weights: Floats | float = 1.0) -> Self:
        """Join the sets that have one owner, where each unit of a set counts for its weight."""

        def total(values: Floats) -> Floats:
            rows = np.where(self.n > 0, values * weights, 0).reshape(-1, len(owners))
            sums = [np.bincount(owners, row, size) for row in rows]
            return np.reshape(sums, (*values.shape[:-1], size)).astype(np.float64)

        if not len(owners):
            return type(self)(*(np.zeros((*v.shape[:-1], size)) for v in vars(self).values()))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            counts = total(self.counts)
            means = total(self.n * self.means) / counts[0]
            gaps = self.means - means[:, owners]
            products = total(self.products + self.n * gaps[:, None] * gaps)
            for term, mean in enumerate(means):
                products[term, term] = drop_rounding(products[term, term], counts[0] * mean**2)
        return type(self)(counts, means, products)


def drop_rounding(centred: Floats, raw: Floats) -> Floats:
    """Set to 0 the centred squares that are only the rounding error of the raw ones."""
    return np.where(centred <= _ROUNDING * np.abs(raw), 0, centred)


def describe_units(metric: Metric, moments: Moments, groups: Positions) -> ArmStatistics:
    """Compute each arm's mean and variance, given the group in which each is compared.

    A ratio R = ȳ / x̄ has the variance of (y − Rx) / x̄, by the delta method. A covariate c takes
    θ (c̄ − its mean over the group) off each mean, where θ is the slope within the arms (CUPED).
    A covariate that is a ratio c / d stands as c − Sd, where S is its value over the group.
    """
    n, nonzero, not_binary, negative, below = moments.counts
    means, products, shared = moments.means, moments.products, np.zeros(len(n))

    def group_sum(values: Floats) -> Floats:
        return np.asarray(np.bincount(groups, np.nan_to_num(values))[groups], np.float64)

    def covary(first: Floats, second: Floats) -> Floats:
        """Sum the centred products of two linear combinations of the terms."""
        return np.asarray(np.einsum("ia,ija,ja->a", first, products, second))

    def square(combination: Floats) -> Floats:
        whole = np.einsum("ia,iia->a", combination**2, products)
        return _drop_residue(covary(combination, combination), whole)

    value, covariate = np.zeros((2, *means.shape))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        mean, value[0] = means[0], 1
        magnitude = np.fmax(mean - 2 * below * (negative > 0) / n, np.abs(mean))
        if metric.denominator:
            magnitude /= np.abs(means[1])
            mean = np.where(means[1] != 0, mean / means[1], np.nan)
            value[:2] = 1 / means[1], -mean / means[1]
        squares = square(value)
        if metric.covariate:
            covariate[2 if metric.denominator else 1] = 1
            if metric.covariate_denominator:
                above, under = group_sum(n * means[-2]), group_sum(n * means[-1])
                covariate[-1] = np.where(under != 0, -above / under, 0)
            cross, own, level = covary(value, covariate), square(covariate), covariate * means
            units, spread, level = group_sum(n), group_sum(own), level.sum(axis=0)
            slope = np.where(spread > 0, group_sum(cross) / spread, 0)
            mean = mean - slope * (level - group_sum(n * level) / units)
            # A slope that is fitted to a few units explains their noise too.
            freedom = group_sum(np.maximum(n - 1, 0))
            inflation = np.where(spread > 0, freedom / (freedom - 1), 1)
            squares = (
                _drop_residue(squares - slope * (2 * cross - slope * own), squares) * inflation
            )
            shared = slope**2 * spread / units**2
        # Only a ratio can grow so large that its square would overflow.
        mean = np.where((n > 0) & (np.abs(mean) < 1e140), mean, np.nan)
        variance = np.where((n > 1) & (squares + mean < 1e290), squares / (n - 1), np.nan)
    binary = ~any_in_group(not_binary > 0, groups) & (len(means) == 1)
    signed = any_in_group((negative > 0) | ((mean <= 0) & (variance > 0)), groups)
    magnitude[magnitude == 0] = np.inf
    return ArmStatistics(n, mean, variance, nonzero, binary, signed, shared, magnitude)


def _drop_residue(squares: Floats, whole: Floats) -> Floats:
    return np.where(squares <= _RESIDUE * whole, 0, squares)
