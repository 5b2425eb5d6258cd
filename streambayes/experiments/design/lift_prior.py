"""The prior on lift, which says what lifts to expect and can be learned from past experiments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from streambayes.errors import DataError, UsageError
from streambayes.io.columns.numbers import Floats
from streambayes.spelling import opt

_FEWEST_COMPARISONS = 10


@dataclass(frozen=True, kw_only=True)
class LiftPrior:
    """A normal prior on log(1 + lift), which for small lifts is the lift itself.

    Args:
        mean: The mean of log(1 + lift).
        sd: Its standard deviation among experiments.

    Example:
        >>> LiftPrior(sd=0.05)
        LiftPrior(mean=0.0, sd=0.05)
    """

    mean: float = 0.0
    sd: float

    def __post_init__(self) -> None:
        numbers = all(isinstance(x, int | float) for x in (self.mean, self.sd))
        if not (numbers and abs(self.mean) < 100 and 0 < self.sd < 100):
            raise UsageError(
                f"The prior on lift has mean {self.mean!r} and sd {self.sd!r}, but it takes "
                "fractions with an sd above 0, as in {opt.lift_prior({'mean': 0, 'sd': 0.05})}."
            )

    @classmethod
    def learned(cls, metric: str, estimates: Floats, variances: Floats) -> Self:
        """Fit a prior to past comparisons, as the posterior means of `mean` and `sd`.

        Both have flat priors. The likeliest sd would not do: it is often exactly 0, which would
        shrink every later lift to nothing.

        Args:
            metric: The metric's name, for the error that there are too few comparisons.
            estimates: Each comparison's estimate of log(1 + lift). NaN is left out.
            variances: The variances of those estimates.
        """
        known = np.isfinite(estimates)
        estimates, variances = estimates[known], variances[known]
        if len(estimates) < _FEWEST_COMPARISONS:
            raise DataError(
                f"A prior on the lift in {metric} needs at least {_FEWEST_COMPARISONS} valid "
                f"comparisons with enough data, but there are {len(estimates)}."
            )

        def fit(sd: float) -> tuple[float, float]:
            """Return the mean given this sd, and the sd's log marginal likelihood."""
            weights = 1 / (variances + sd * sd)
            mean = weights @ estimates / weights.sum()
            misfit = weights @ (estimates - mean) ** 2
            return mean, (np.log(weights).sum() - math.log(weights.sum()) - misfit) / 2

        # Each round narrows the grid to where the posterior has its mass.
        low, high = 0.0, 10 * math.sqrt(estimates.var() + variances.min())
        for _ in range(3):
            step = (high - low) / 100
            sds = low + step * (np.arange(100) + 0.5)
            means, logs = np.array([fit(sd) for sd in sds]).T
            likely = sds[logs > logs.max() - 20]
            low, high = max(likely[0] - step, 0), likely[-1] + step
        mean, sd = np.average([means, sds], axis=1, weights=np.exp(logs - logs.max()))
        return cls(mean=float(mean), sd=float(sd))

    def shrunk(self, estimates: Floats, variances: Floats, level: float) -> list[Floats]:
        """Return the posterior median of each lift, and the two ends of its credible interval.

        Args:
            estimates: Each comparison's estimate of log(1 + lift).
            variances: The variances of those estimates.
            level: The probability inside the interval.

        Example:
            >>> LiftPrior(sd=0.1).shrunk(np.log([1.21]), np.array([0.01]), 0.95)[0].round(3)
            array([0.1])
        """
        weight = self.sd**2 / (self.sd**2 + variances)
        centre = self.mean + weight * (estimates - self.mean)
        half_width = scipy.special.ndtri((1 + level) / 2) * np.sqrt(weight * variances)
        return [np.expm1(centre + side * half_width) for side in (0, -1, 1)]


def parse_lift_priors(
    given: LiftPrior | Mapping[str, Any] | None,
) -> LiftPrior | dict[str, LiftPrior] | None:
    """Parse `lift_prior`, where a mapping holds one prior's parameters or a prior by metric."""
    if not isinstance(given, Mapping):
        return given
    try:
        if all(isinstance(value, Mapping | LiftPrior) for value in given.values()):
            return {n: p if isinstance(p, LiftPrior) else LiftPrior(**p) for n, p in given.items()}
        return LiftPrior(**given)
    except TypeError:
        example = opt.lift_prior({"mean": 0, "sd": 0.05})
        raise UsageError(f"{opt.lift_prior} takes an sd and a mean, as in {example}.") from None
