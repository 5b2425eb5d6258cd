"""Compares two conversion rates by their likelihood ratio.

The ratio's tails stay close to χ²'s with a handful of conversions in a lopsided split, where those
of a difference over its standard error are far heavier.
"""

import numpy as np
import scipy

from streambayes.experiments.statistics.arms import ArmStatistics
from streambayes.io.arrays import Mask
from streambayes.io.columns.numbers import Floats

FEWEST_UNITS = 20


def is_ready(control: ArmStatistics, variant: ArmStatistics) -> Mask:
    """Say which pairs have enough data to be tested."""
    return np.minimum(control.n, variant.n) >= FEWEST_UNITS


def squared_z(control: ArmStatistics, variant: ArmStatistics, lift: float) -> Floats:
    """Return twice the log likelihood that is lost by holding the lift at this value."""
    return _deviance(control.nonzero, control.n, variant.nonzero, variant.n, 1 + lift)[0]


def interval(
    control: ArmStatistics, variant: ArmStatistics, boundary: Floats
) -> tuple[Floats, Floats]:
    """Return the range of lifts whose `squared_z` is below the boundary."""
    first, second = (control.nonzero, control.n), (variant.nonzero, variant.n)
    highest = _highest_ratio(*first, *second, boundary)
    return 1 / _highest_ratio(*second, *first, boundary) - 1, highest - 1


def _deviance(
    k0: Floats, n0: Floats, k1: Floats, n1: Floats, ratio: Floats | float
) -> tuple[Floats, Floats]:
    """Return the deviance of holding the rates in this ratio, and its derivative by log ratio."""
    # The likeliest rates in this ratio solve a quadratic (Miettinen and Nurminen, 1985).
    first, second = n0 + k1, ratio * (n1 + k0)
    root = np.sqrt((first - second) ** 2 + 4 * ratio * (n0 - k0) * (n1 - k1))
    p0 = np.minimum(2 * (k0 + k1) / (first + second + root), 1)
    p1 = np.minimum(ratio * p0, 1)
    lost = sum(
        scipy.special.kl_div(k, n * p) + scipy.special.kl_div(n - k, n * (1 - p))
        for k, n, p in ((k0, n0, p0), (k1, n1, p1))
    )
    # Either arm gives the derivative, unless its rate is held at 1.
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = np.where(p0 < p1, (k0 - n0 * p0) / (1 - p0), (n1 * p1 - k1) / (1 - p1))
    return np.maximum(2 * lost, 0), 2 * slope


def _highest_ratio(k0: Floats, n0: Floats, k1: Floats, n1: Floats, boundary: Floats) -> Floats:
    """Find the ratio at which the deviance rises to the boundary.

    The deviance is convex in the ratio's logarithm, so Newton's method cannot stray.
    """
    some0, some1 = np.maximum(k0, 0.5), np.maximum(k1, 0.5)
    variance = 1 / some0 - 1 / (n0 + 1) + 1 / some1 - 1 / (n1 + 1)
    width = np.sqrt(boundary * variance)
    logs = np.where(k0 > 0, np.log(some1 * n0 / (some0 * n1)) + np.minimum(width, 3), np.inf)
    rows = np.flatnonzero(k0 > 0)
    for _ in range(100):
        if not len(rows):
            break
        deviance, slope = _deviance(k0[rows], n0[rows], k1[rows], n1[rows], np.exp(logs[rows]))
        step = (deviance - boundary[rows]) / slope
        logs[rows] -= np.maximum(step, -3)
        rows = rows[np.abs(step) > 1e-6 * width[rows]]
    return np.exp(logs)
