"""Means drawn from one normal distribution, and variances from one inverse gamma."""

from typing import ClassVar, Self

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.models.pooling.hierarchy import (
    Bounds,
    Hierarchy,
    Prior,
    Slices,
    bounded_exp,
    log_rising,
    log_weight_prior,
    median,
    total,
    within_range,
)


class Means(Hierarchy):
    """`level` is a key's mean, and `size` is that mean's precision, since the noise is known.

        μ ~ Normal(mean, sd²)        p(mean, sd) ∝ 1 / √(sd² + s²)

    s is a usual key's standard error. A point is (mean, log s² / sd²).
    """

    names: ClassVar[tuple[str, ...]] = ("mean", "sd")

    def distances(self, active: Numbers) -> list[Bounds]:
        gap = abs(self.level - median(self.level, active))
        error = 3 / np.sqrt(np.where(active, self.size, 1.0))
        return [(np.maximum(gap - error, 0), gap + error)]

    def units(self, copies: Numbers) -> tuple[Numbers, Numbers]:
        return self.average(self.level, copies), np.sqrt(total(copies) / total(copies * self.size))

    def in_units(self, origin: Numbers, unit: Numbers) -> Self:
        return self.replace(size=self.size * unit * unit, level=(self.level - origin) / unit)

    def out_of_units(self, prior: Prior, origin: Numbers, unit: Numbers) -> Prior:
        return origin + unit * prior[0], unit * prior[1]

    def start(self, copies: Numbers) -> tuple[list[Numbers], list[Numbers]]:
        spread = self.average(self.level**2, copies) + total(copies) / total(copies * self.size)
        return [0.0, -np.log(spread)], [np.sqrt(spread), 2.0]

    def prior_at(self, *point: Numbers) -> Prior:
        return point[0], bounded_exp(point[1]) ** -0.5

    def log_hyperprior(self, *point: Numbers) -> Numbers:
        return within_range(point[1]) - np.logaddexp(0, point[1]) / 2

    def log_evidence(self, *prior: Numbers) -> Numbers:
        mean, sd = prior
        widening = 1 + self.size * sd**2
        return -(np.log(widening) + self.size * (self.level - mean) ** 2 / widening) / 2

    def posterior(self, slices: Slices, *prior: Numbers) -> Prior:
        mean, sd = prior
        variance = 1 / (self.size + sd**-2)
        loc = mean + variance * self.size * (self.level - mean)
        return slices.mean(loc), np.sqrt(slices.mean(variance) + slices.variance(loc))

    def likeness(self, copies: Numbers) -> list[Numbers]:
        return [3 * np.arcsinh(self.level * np.sqrt(self.size))]


class MeansAndVariances(Means):
    """`size` is a key's count, `level` its mean and `scatter` its variance.

        μ | σ² ~ Normal(mean, σ² / kappa)        p(mean, 1 / √kappa) ∝ 1 / √(1 + 1 / kappa)
        σ² ~ InverseGamma(df / 2, df · variance / 2)        1 / √(1 + df) is uniform

    log variance is normal about the log of the keys' average, with an sd of 5.
    A point is (mean, log kappa, log variance, log df).
    """

    names: ClassVar[tuple[str, ...]] = ("mean", "kappa", "variance", "df")
    cuts: ClassVar[dict[int, tuple[float, ...]]] = {1: (0.03, 0.15, 0.4, 0.7), 3: (0.3,)}

    def is_learnable(self, copies: Numbers) -> Numbers:
        """Unless some key's values differ, nothing tells the noise from the spread of the means."""
        return super().is_learnable(copies) & (total(copies * self.size * self.scatter) > 0)

    def distances(self, active: Numbers) -> list[Bounds]:
        """The root mean square of a key's values about the median key's mean."""
        distance = np.hypot(self.level - median(self.level, active), np.sqrt(self.scatter))
        return [(distance, distance)]

    def units(self, copies: Numbers) -> tuple[Numbers, Numbers]:
        return self.average(self.level, copies), np.sqrt(self.average(self.scatter, copies))

    def in_units(self, origin: Numbers, unit: Numbers) -> Self:
        """Values that tie are given a little scatter. Else they would prove a variance of 0."""
        scatter = self.scatter / unit / unit
        of_ties = (0.001 + 0.25 * np.clip(self.size - 1, 0, 1)) / np.maximum(self.size, 1)
        scatter = np.where(scatter < 1e-24, of_ties, scatter)
        return self.replace(level=(self.level - origin) / unit, scatter=scatter)

    def out_of_units(self, prior: Prior, origin: Numbers, unit: Numbers) -> Prior:
        mean, kappa, variance, df = prior
        return origin + unit * mean, kappa, variance * unit * unit, df

    def start(self, copies: Numbers) -> tuple[list[Numbers], list[Numbers]]:
        point, scale = super().start(copies)
        return [*point, 0.0, 2.0], [*scale, 1.0, 2.0]

    def prior_at(self, *point: Numbers) -> Prior:
        return point[0], *map(bounded_exp, point[1:])

    def log_hyperprior(self, *point: Numbers) -> Numbers:
        of_variances = log_weight_prior(point[3]) - point[2] ** 2 / 50 + within_range(*point[2:])
        return super().log_hyperprior(*point) + of_variances

    def log_evidence(self, *prior: Numbers) -> Numbers:
        _, kappa, variance, df = prior
        n, squares = self.size, df * variance
        misfit = (df + n) * np.log1p(self._surprise(*prior) / squares) + n * np.log(squares)
        return log_rising(df / 2, n / 2) - (misfit + np.log1p(n / kappa)) / 2

    def posterior(self, slices: Slices, *prior: Numbers) -> Prior:
        """The moments are those of the mean when weighted by the precision, and the means of that
        and of its logarithm. Its variance may come all from one far tail."""
        (mean, kappa, variance, df), n = prior, self.size
        each = (df + n) / (df * variance + self._surprise(*prior))
        precision = slices.mean(each)
        spread = slices.mean(_log_gap(df + n)) + slices.log_gap(each)
        middle, gaps = slices.centred(mean + n / (kappa + n) * (self.level - mean))
        shift = slices.mean(each * gaps) / precision
        between = np.maximum(slices.mean(each * gaps * gaps) - precision * shift**2, 0)
        worth = 1 / (slices.mean(1 / (kappa + n)) + between)
        return middle + shift, worth, 1 / precision, _df_with(spread)

    def likeness(self, copies: Numbers) -> list[Numbers]:
        surprise = self.level * np.sqrt(self.size)
        return [2 * np.arcsinh(surprise), 2 * np.log(self.scatter)]

    def _surprise(self, mean: Numbers, kappa: Numbers, *_: Numbers) -> Numbers:
        n = self.size
        return n * (self.scatter + kappa / (kappa + n) * (self.level - mean) ** 2)


def _log_gap(df: Numbers) -> Numbers:
    """log E[x] − E[log x] for χ², by Minka's approximation, which has an inverse in closed form."""
    return (3 * df + 2) / (df * (3 * df + 1))


def _df_with(log_gap: Numbers) -> Numbers:
    return (3 - log_gap + np.sqrt((log_gap - 3) ** 2 + 24 * log_gap)) / (6 * log_gap)
