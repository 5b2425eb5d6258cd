"""Prior elicitation: a prior's parameters from a believed mean and interval.

These are three numbers, and each prior has two. The mean is met exactly, and so is the interval's
probability. What is left free is how the rest is shared between the two sides. Where that is far
from even the belief is refused, unless `central` is false. Without a mean, both ends are met
exactly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.normal import Normal
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.models.core.inputs import POSITIVE, REAL, Support
from streambayes.models.core.priors import check_array, check_parameter
from streambayes.precision import float64_mode
from streambayes.questions.arguments import require_level

_MAX_UNEVEN = 3
"""A central interval leaves at most this many times more probability on one side."""
_LOG_WEIGHTS = np.arange(80, -20, -0.5)


@float64_mode
def beta_prior(
    mean: float | None = None, *, interval: Any, level: float = 0.95, central: bool = True
) -> dict[str, float]:
    """Find the beta prior for a chance that has this mean and lies in `interval`.

    Args:
        mean: The prior mean. Without it, `interval` is exactly the central one.
        interval: The lower and the upper end, within 0 and 1.
        level: The prior probability inside the interval.
        central: Whether to refuse a prior that leaves over three times as much probability on one
            side of the interval as on the other.

    Returns:
        The prior's `a` and `b`.

    Example:
        >>> print({name: round(x, 1) for name, x in beta_prior(0.1, interval=(0.05, 0.16)).items()})
        {'a': 11.0, 'b': 98.6}
    """
    family = _Family("beta", 0, 1, lambda mean, weight: Beta(mean * weight, (1 - mean) * weight))
    fit = family.fit(mean, interval, level, central)
    return {"a": float(fit.a), "b": float(fit.b)}


@float64_mode
def gamma_prior(
    mean: float | None = None, *, interval: Any, level: float = 0.95, central: bool = True
) -> dict[str, float]:
    """Find the gamma prior for a rate that has this mean and lies in `interval`.

    Args:
        mean: The prior mean. Without it, `interval` is exactly the central one.
        interval: The lower and the upper end, from 0 up.
        level: The prior probability inside the interval.
        central: Whether to refuse a prior that leaves over three times as much probability on one
            side of the interval as on the other.

    Returns:
        The prior's `shape` and `rate`.

    Example:
        >>> print({name: round(x, 2) for name, x in gamma_prior(interval=(1, 10)).items()})
        {'shape': 3.36, 'rate': 0.78}
    """
    family = _Family("gamma", 0, math.inf, lambda mean, weight: Gamma(weight, weight / mean))
    fit = family.fit(mean, interval, level, central)
    return {"shape": float(fit.shape), "rate": float(fit.rate)}


@float64_mode
def normal_prior(
    mean: float | None = None,
    *,
    interval: Any,
    level: float = 0.95,
    central: bool = True,
    variance: float | None = None,
    df: float | None = None,
) -> dict[str, float]:
    """Find the prior for a normal model's mean that lies in `interval`.

    Args:
        mean: The prior mean. Without it, `interval` is exactly the central one.
        interval: The lower and the upper end.
        level: The prior probability inside the interval.
        central: Whether to refuse a prior that leaves over three times as much probability on one
            side of the interval as on the other.
        variance: A guess at the variance of one value, for a model whose noise is unknown.
        df: How many events that guess is worth, by default 1.

    Returns:
        The prior's `mean` and `sd`, for a known `noise_sd`. Given `variance`, its `mean`, `kappa`,
        `variance` and `df`.

    Example:
        >>> print({name: round(x, 2) for name, x in normal_prior(interval=(80, 120)).items()})
        {'mean': 100.0, 'sd': 10.2}
    """
    if variance is None and df is not None:
        raise UsageError("df says how many events the variance is worth. Give variance too.")
    width = float(np.diff(_validate_interval(interval))[0])
    if variance is not None:
        variance = float(check_parameter("variance", variance, POSITIVE))
        df = float(check_parameter("df", 1 if df is None else df, POSITIVE))

    def member(mean: Numbers, weight: Numbers) -> Univariate:
        return Normal(mean, width / weight) if df is None else Student(mean, width / weight, df)

    fit = _Family("normal", -math.inf, math.inf, member).fit(mean, interval, level, central)
    if variance is None or df is None:
        return {"mean": float(fit.loc), "sd": float(fit.scale)}
    kappa = variance / float(fit.scale) ** 2
    return {"mean": float(fit.loc), "kappa": kappa, "variance": variance, "df": df}


@dataclass(frozen=True)
class _Family:
    """A two-parameter family of priors on the range from `low` to `high`."""

    name: str
    low: float
    high: float
    member: Callable[[Numbers, Numbers], Univariate]
    """Builds a prior from a mean and a weight. The greater the weight, the narrower it is."""

    def fit(self, mean: float | None, interval: Any, level: float, central: bool) -> Any:
        """Find the member that matches a belief, or raise an error that says why none does."""
        require_level(level)
        lower, upper = _validate_interval(interval)
        if lower < self.low or upper > self.high:
            raise UsageError(f"interval must lie within {self.low:g} and {self.high:g}.")
        if mean is None:
            return self._match_ends(lower, upper, level)
        inside = Support(
            f"inside the interval, {lower:g} to {upper:g}",
            *np.nextafter([lower, upper], [upper, lower]),
        )
        fit = self._match_mean(float(check_parameter("mean", mean, inside)), lower, upper, level)
        below, above = fit.cdf(lower), fit.sf(upper)
        # An interval that reaches the end of the support has one side only.
        two_sided = self.low < lower and upper < self.high
        if central and two_sided and max(below, above) > _MAX_UNEVEN * min(below, above):
            start, end = fit.interval(level)
            raise UsageError(
                f"No {self.name} prior has mean {mean:g} and the central {level:.4g} interval "
                f"{lower:g} to {upper:g}. With that mean it leaves {below:.2g} below and "
                f"{above:.2g} above, and its central interval is {start:.4g} to {end:.4g}. Pass "
                "central=False to accept that, or leave out the mean to meet both ends."
            )
        return fit

    def _match_mean(self, mean: float, lower: float, upper: float, level: float) -> Univariate:
        """The narrowest member with this mean that holds `level` between the ends."""

        def surplus(log_weight: Numbers) -> Numbers:
            member = self.member(mean, np.exp(log_weight))
            return (1 - level) - member.cdf(lower) - member.sf(upper)

        # From the narrowest down: a very wide prior can heap up at an end, inside the interval.
        wide = int((surplus(_LOG_WEIGHTS) < 0).argmax())
        if wide == 0:
            raise UsageError(
                f"No {self.name} prior with mean {mean:g} holds just {level:.4g} between {lower:g} "
                f"and {upper:g}. Move the mean, or narrow the interval."
            )
        log_weight = scipy.optimize.brentq(surplus, *_LOG_WEIGHTS[[wide, wide - 1]], xtol=1e-14)
        return self.member(mean, math.exp(log_weight))

    def _match_ends(self, lower: float, upper: float, level: float) -> Univariate:
        """The member whose central interval has these ends."""

        def fitted(share: float) -> Univariate:
            return self._match_mean(lower + share * (upper - lower), lower, upper, level)

        def imbalance(share: float) -> float:
            fit = fitted(share)
            return float(fit.cdf(lower) - fit.sf(upper))

        if self.low < lower and upper < self.high and imbalance(1e-3) > 0 > imbalance(1 - 1e-3):
            fit = fitted(scipy.optimize.brentq(imbalance, 1e-3, 1 - 1e-3, xtol=1e-14))
            if math.isclose(fit.cdf(lower), fit.sf(upper), rel_tol=1e-3):
                return fit
        raise UsageError(
            f"No {self.name} prior with its mean between {lower:g} and {upper:g} has them as its "
            f"central {level:.4g} interval. Give a mean, or move the ends."
        )


def _validate_interval(interval: Any) -> tuple[float, float]:
    ends = check_array("interval", interval, REAL)
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise UsageError(f"interval is {interval!r}, but must be two numbers, the lower first.")
    return float(ends[0]), float(ends[1])
