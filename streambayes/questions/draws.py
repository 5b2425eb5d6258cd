"""Estimates from independent draws of one number, each with its Monte Carlo standard error."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError
from streambayes.questions.subjects import require_level

# A mean needs a tail shape below 1, and an sd one below ½. The margins allow for noise.
_HEAVIEST_FOR_MEAN = 0.7
_HEAVIEST_FOR_SD = 0.4
_FEWEST_IN_TAIL = 30


class Estimate(NamedTuple):
    value: float
    error: float
    """The standard error that comes of taking so many draws, and not more."""

    def __str__(self) -> str:
        if not 0 < self.error < math.inf:
            return f"{self.value:.6g} ± {self.error:g}"
        places = max(0, 1 - math.floor(math.log10(self.error)))
        return f"{self.value:.{places}f} ± {self.error:.{places}f}"


_NOTHING = Estimate(math.nan, math.nan)


@dataclass(frozen=True)
class Draws:
    """Independent draws of one number. If any is NaN, so is every estimate.

    A ratio or an exponential often has no mean, though its draws always have an average. So
    `mean` and `sd` are NaN where the tails of the draws are too heavy to support them.
    """

    values: Numbers

    def mean(self) -> Estimate:
        if not self._tail_shape < _HEAVIEST_FOR_MEAN:
            return _NOTHING
        return Estimate(float(self.values.mean()), self.sd().value / math.sqrt(len(self.values)))

    def sd(self) -> Estimate:
        if not self._tail_shape < _HEAVIEST_FOR_SD:
            return _NOTHING
        gaps = self.values - self.values.mean()
        if (unit := np.abs(gaps).max()) == 0:
            return Estimate(0.0, 0.0)
        squares = (gaps / unit) ** 2
        sd = math.sqrt(squares.sum() / (len(gaps) - 1))
        return Estimate(float(unit * sd), float(unit * squares.std() / (2 * sd * len(gaps) ** 0.5)))

    def quantile(self, p: float) -> Estimate:
        if not 0 < p < 1:
            raise UsageError(f"p is {p}, but must lie between 0 and 1.")
        # The share of draws below the true quantile is binomial.
        reach = 2 * math.sqrt(p * (1 - p) / len(self.values))
        if not 0 < p - reach < p + reach < 1:
            needed = math.ceil(4 * max(p, 1 - p) / min(p, 1 - p))
            raise UsageError(f"The {p:g} quantile needs more than {needed:,} draws.")
        shares = [p - reach, p, p + reach]
        low, value, high = map(float, np.quantile(self.values, shares, method="inverted_cdf"))
        return Estimate(value, (high - low) / 4)

    def interval(self, level: float = 0.95) -> tuple[Estimate, Estimate]:
        """The central interval."""
        require_level(level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def cdf(self, x: float) -> Estimate:
        """P(X ≤ x)."""
        return self._share(self.values <= x, x)

    def sf(self, x: float) -> Estimate:
        """P(X > x)."""
        return self._share(self.values > x, x)

    def _share(self, hits: Numbers, x: float) -> Estimate:
        if math.isnan(x) or np.isnan(self.values).any():
            return _NOTHING
        # One more hit and miss, so that an event that was never drawn is not called impossible.
        hedged = (hits.sum() + 1) / (len(hits) + 2)
        return Estimate(float(hits.mean()), math.sqrt(hedged * (1 - hedged) / len(hits)))

    @cached_property
    def _tail_shape(self) -> float:
        """The ξ of a generalised Pareto fit to the farthest draws: moments exist below 1/ξ."""
        if not np.isfinite(self.values).all():
            return math.inf
        size = int(min(3 * math.sqrt(len(self.values)), len(self.values) / 5))
        far = np.sort(np.abs(self.values - np.median(self.values)))[-size - 1 :]
        excess = far[far > far[0]] - far[0]
        if len(np.unique(excess)) < _FEWEST_IN_TAIL:
            return 0.0
        # Hosking and Wallis's probability-weighted moments.
        plain, weighted = excess.mean(), (excess * np.linspace(1, 0, len(excess))).mean()
        return float(2 - plain / (plain - 2 * weighted))
