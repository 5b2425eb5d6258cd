"""Chances drawn from one beta distribution."""

from typing import ClassVar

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


class Chances(Hierarchy):
    """`size` is a key's trials, and `level` the share that succeeded.

        p ~ Beta(a, b)        a / (a + b) and 1 / √(1 + 4ab / (a + b)) are uniform

    The second measures the spread against the chance itself, as for rates. By a + b alone, a rare
    event would most likely be impossible for nearly all keys and certain for a few.
    A point is (log a / b, log(a + b)).
    """

    names: ClassVar[tuple[str, ...]] = ("a", "b")

    def is_sparse(self, copies: Numbers) -> Numbers:
        return np.logical_or(*(few_have(seen, copies) for seen in self._outcomes()))

    def distances(self, active: Numbers) -> list[Bounds]:
        """The trials for each success, and for each failure."""
        trials = self.size, self.size
        return [ratio_bounds(trials, count_bounds(seen)) for seen in self._outcomes()]

    def start(self, copies: Numbers) -> tuple[list[Numbers], list[Numbers]]:
        successes, failures = (total(copies * x) + 0.5 for x in self._outcomes())
        return [np.log(successes / failures), 2 + np.log1p(failures / successes)], [1.0, 3.0]

    def prior_at(self, *point: Numbers) -> Prior:
        odds, weight = map(bounded_exp, point)
        return weight * odds / (1 + odds), weight / (1 + odds)

    def log_hyperprior(self, *point: Numbers) -> Numbers:
        log_odds, log_weight = point
        uniform = log_odds - 2 * np.logaddexp(0, log_odds)
        return uniform + log_weight_prior(np.log(4) + uniform + log_weight) + within_range(*point)

    def log_evidence(self, *prior: Numbers) -> Numbers:
        (a, b), (successes, failures) = prior, self._outcomes()
        return log_rising(a, successes) + log_rising(b, failures) - log_rising(a + b, self.size)

    def posterior(self, slices: Slices, *prior: Numbers) -> Prior:
        a, b = (before + seen for before, seen in zip(prior, self._outcomes(), strict=True))
        p, q = a / (a + b), b / (a + b)
        within = slices.mean(p * q / (a + b + 1))
        # The variance and what it lacks of its largest value, each without a subtraction.
        weight = slices.mean(p * q * (a + b) / (a + b + 1)) / (within + slices.variance(p))
        return weight * slices.mean(p), weight * slices.mean(q)

    def likeness(self, copies: Numbers) -> list[Numbers]:
        successes, failures = self._outcomes()
        usual = np.clip(self.average(self.level, copies), 1e-15, 1 - 1e-15)
        surprise = (self.level - usual) * np.sqrt(self.size / (usual * (1 - usual)))
        rarer = np.minimum(successes, failures)
        return [3 * np.arcsinh(surprise), 3 * np.log1p(20 * rarer)]

    def _outcomes(self) -> tuple[Numbers, Numbers]:
        return self.size * self.level, self.size * np.maximum(1 - self.level, 0)
