"""Rates drawn from one gamma distribution."""

from typing import ClassVar, Self

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.models.pooling.hierarchy import (
    Bounds,
    Hierarchy,
    Prior,
    Slices,
    bounded_exp,
    count_bounds,
    few_have,
    log_rising,
    log_weight_prior,
    ratio_bounds,
    total,
    within_range,
)


class Rates(Hierarchy):
    """`size` is a key's exposure, and `level` its count for each unit of that.

        λ ~ Gamma(shape, rate)        1 / √(1 + shape) is uniform

    The mean, shape / rate, has Jeffreys's prior up to some ten times the overall rate, and past
    that a falling one, without which counts that are all 0 would leave no posterior.
    A point is (log mean, log shape).
    """

    names: ClassVar[tuple[str, ...]] = ("shape", "rate")

    def is_sparse(self, copies: Numbers) -> Numbers:
        return few_have(self.size * self.level, copies)

    def distances(self, active: Numbers) -> list[Bounds]:
        counts, exposures = count_bounds(self.size * self.level), (self.size, self.size)
        return [ratio_bounds(counts, exposures), ratio_bounds(exposures, counts)]

    def units(self, copies: Numbers) -> tuple[Numbers, Numbers]:
        unit = self.average(self.level, copies) + 0.5 / total(copies * self.size)
        return 0 * unit, unit

    def in_units(self, origin: Numbers, unit: Numbers) -> Self:
        return self.replace(size=self.size * unit, level=self.level / unit)

    def out_of_units(self, prior: Prior, origin: Numbers, unit: Numbers) -> Prior:
        return prior[0], prior[1] / unit

    def start(self, copies: Numbers) -> tuple[list[Numbers], list[Numbers]]:
        return [0.0, 2.0], [1.0, 3.0]

    def prior_at(self, *point: Numbers) -> Prior:
        mean, shape = map(bounded_exp, point)
        return shape, shape / mean

    def log_hyperprior(self, *point: Numbers) -> Numbers:
        log_mean, log_shape = point
        tapered = log_mean / 2 - 1.75 * np.logaddexp(0, 2 * (log_mean - np.log(10)))
        return tapered + log_weight_prior(log_shape) + within_range(*point)

    def log_evidence(self, *prior: Numbers) -> Numbers:
        (shape, rate), seen = prior, self.size * self.level
        lift = np.log1p(self.size / rate)
        return log_rising(shape, seen) - shape * lift - seen * np.log(rate + self.size)

    def posterior(self, slices: Slices, *prior: Numbers) -> Prior:
        rate = prior[1] + self.size
        means = (prior[0] + self.size * self.level) / rate
        mean, variance = slices.mean(means), slices.mean(means / rate) + slices.variance(means)
        return mean * mean / variance, mean / variance

    def likeness(self, copies: Numbers) -> list[Numbers]:
        surprise = (self.level - 1) * np.sqrt(self.size)
        return [3 * np.arcsinh(surprise), 3 * np.log1p(20 * self.size * self.level)]
