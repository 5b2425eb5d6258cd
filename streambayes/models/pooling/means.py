"""The hierarchy of means whose values have no assumed shape, after Bühlmann and Straub."""

from typing import ClassVar, Self

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.models.pooling.families import NormalHierarchy
from streambayes.models.pooling.hierarchy import (
    Bounds,
    PriorParameters,
    group_median,
    group_sum,
)
from streambayes.models.pooling.regression import (
    LinearPosteriors,
    LinearQuantiles,
    RegressionHierarchy,
)

GUESS_DF = 4
"""How many events a guess at the variance is worth."""
_SKEW_DISCOUNT = 150


class MeanHierarchy(NormalHierarchy):
    """Means drawn from one normal distribution, each seen through values of any shape.

    `size` is a key's effective count, `level` its mean and `scatter` its variance. Each key's
    variance is drawn towards the group's, which is the prior's `variance`. Otherwise a key whose
    few values happen to be equal would seem to be known exactly.
    """

    skewness: Numbers = 0.0

    names: ClassVar[tuple[str, ...]] = ("mean", "sd", "variance")
    cuts: ClassVar[dict[int, tuple[float, ...]]] = {}
    gives_posteriors: ClassVar[bool] = False

    def is_learnable(self, copies: Numbers) -> Numbers:
        return super().is_learnable(copies) & (group_sum(copies * self.size * self.scatter) > 0)

    def distances(self, active: Numbers) -> list[Bounds]:
        distance = np.hypot(self.level - group_median(self.level, active), np.sqrt(self.scatter))
        return [(distance, distance)]

    def units(self, copies: Numbers) -> tuple[Numbers, Numbers]:
        """Return the group's mean, and the sd of one value about its key's mean."""
        return self.average(self.level, copies), np.sqrt(self._guess(copies, 1))

    def in_units(self, origin: Numbers, unit: Numbers) -> Self:
        """Also turn `size` into the precision of the mean, as the prior is learned from it."""
        keys = self.replace(level=(self.level - origin) / unit, scatter=self.scatter / unit / unit)
        return keys.replace(size=self.size / keys.variance(1.0))

    def out_of_units(
        self, prior: PriorParameters, origin: Numbers, unit: Numbers
    ) -> PriorParameters:
        mean, sd = super().out_of_units(prior, origin, unit)
        return mean, sd, unit * unit + 0 * sd

    def residuals(self) -> tuple[Numbers, Numbers]:
        df = np.maximum(self.size - 1, 0)
        return df, df * self.scatter

    def as_regression(self) -> RegressionHierarchy:
        noise = self.variance(self._guess())
        return RegressionHierarchy.of_means(self, scatter=noise, is_noise_known=True)

    def pooled_priors(
        self, own: LinearPosteriors, new: LinearPosteriors
    ) -> tuple[Numbers, Numbers]:
        """Give each key the prior that leads to its posterior, so that its skew still counts."""
        (mean, sd), of_new_keys, guess = self._conjugate(own), self._conjugate(new), self._guess()
        of_data = self.size / own.variance
        precision = np.maximum(sd**-2 - of_data, of_new_keys[1].max() ** -2)
        of_keys = mean + (mean - self.level) * of_data / precision, precision**-0.5
        first, second = (*of_keys, guess * own.factor), (*of_new_keys, guess * new.factor)
        return np.column_stack(first), np.column_stack(second)

    def prior_quantiles(self, learned: LinearQuantiles) -> list[Numbers]:
        return [*super().prior_quantiles(learned), self._guess() * learned.variance]

    def variance(self, guess: Numbers, credibility: Numbers = 0.0) -> Numbers:
        """Return a key's variance, drawn towards a guess at it. It works in NumPy and in JAX.

        The variance of skewed values rises and falls with their mean. So it counts only as far as
        that mean does against the prior, which is its `credibility`. Otherwise the keys whose
        means happen to be low would weigh the most.
        """
        df = (self.count - 1).clip(0)
        discounted = (self.scatter > 0) * df / (1 + _SKEW_DISCOUNT * self.skewness**2)
        least, most = discounted / (discounted + GUESS_DF), df / (df + GUESS_DF)
        return guess + (self.scatter - guess) * (credibility + 0 * df).clip(least, most)

    def _guess(self, copies: Numbers = 1.0, axis: int = 0) -> Numbers:
        """Return the variance of one value about its key's mean, over the keys along an axis."""
        df = copies * np.maximum(self.count - 1, 1e-9)
        return np.average(self.scatter, axis, df, keepdims=True)
