"""Compares two means at a single look, by Welch's test on the logarithm of their ratio.

This is the delta method that fixed-horizon tools share, so their intervals and these agree. Where
a mean is not above 0, or an arm has no spread, `means` takes over.
"""

import numpy as np
import scipy

from streambayes.experiments.statistics import means
from streambayes.experiments.statistics.arms import ArmStatistics
from streambayes.io.columns.numbers import Floats

is_ready = means.is_ready


def squared_z(control: ArmStatistics, variant: ArmStatistics, lift: float) -> Floats:
    """Return the square of the normal deviate that has the p-value of Welch's t."""
    estimate, error, freedom = _estimate_log_ratio(control, variant)
    tail = scipy.special.stdtr(freedom, -np.abs(estimate - np.log1p(lift)) / error)
    own = scipy.special.ndtri(tail) ** 2
    return np.where(np.isfinite(own), own, means.squared_z(control, variant, lift))


def interval(
    control: ArmStatistics, variant: ArmStatistics, boundary: Floats
) -> tuple[Floats, Floats]:
    """Return the range of lifts whose `squared_z` is below the boundary."""
    estimate, error, freedom = _estimate_log_ratio(control, variant)
    reach = -error * scipy.special.stdtrit(freedom, scipy.special.ndtr(-np.sqrt(boundary)))
    with np.errstate(over="ignore"):
        own = np.expm1([estimate - reach, estimate + reach])
    lower, upper = np.where(np.isnan(own), means.interval(control, variant, boundary), own)
    return lower, upper


def _estimate_log_ratio(control: ArmStatistics, variant: ArmStatistics) -> tuple[Floats, ...]:
    """Return the log ratio, its standard error and the degrees of freedom, or else NaN."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        first, second = (arm.variance / arm.n / arm.mean**2 for arm in (control, variant))
        suits = (control.mean > 0) & (variant.mean > 0) & (first > 0) & (second > 0)
        estimate = np.where(suits, np.log(variant.mean / control.mean), np.nan)
        freedom = (first + second) ** 2 / (first**2 / (control.n - 1) + second**2 / (variant.n - 1))
    return estimate, np.where(suits, np.sqrt(first + second), np.nan), freedom
