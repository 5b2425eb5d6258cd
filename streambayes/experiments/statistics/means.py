"""Compares two means of any shape, by a t statistic with the most cautious of three variances.

A lift ℓ says that m₁ − (1 + ℓ) m₀ has mean 0. Welch's variance fails when a small arm has yet
to meet the tail, for then its mean and its variance are both too low. A variance borrowed from the
other arm fails when the arms truly differ in spread. Their maximum withstands both. Each is
quadratic in ℓ, so the interval is the hull of Fieller's intervals.
"""

import numpy as np

from streambayes.experiments.statistics.arms import ArmStatistics
from streambayes.io.arrays import Mask
from streambayes.io.columns.numbers import Floats

FEWEST_NONZERO = 20
SILENT_UNITS, SILENT_EXPECTED = 1000, 100
"""An arm that stays at 0 is judged at so many units, if it should have had so many values."""

Quadratic = tuple[Floats, Floats, Floats]


def is_ready(control: ArmStatistics, variant: ArmStatistics) -> Mask:
    """Say which pairs have enough data to be tested."""
    ready: Mask = np.isfinite(control.variance + variant.variance)
    for arm, other in ((control, variant), (variant, control)):
        silent = (arm.n >= SILENT_UNITS) & (other.nonzero * arm.n >= SILENT_EXPECTED * other.n)
        ready &= (arm.nonzero >= FEWEST_NONZERO) | (silent & (other.nonzero >= FEWEST_NONZERO))
    # Constants that differ only by rounding, or whose squares underflow, do not differ.
    apart = np.abs(variant.mean - control.mean) > 1e-12 * np.abs(control.mean) + 1e-140
    ready &= (control.variance + variant.variance > 1e-280) | apart
    return ready


def squared_z(control: ArmStatistics, variant: ArmStatistics, lift: float) -> Floats:
    """Return Student's t² against this lift, on the scale of a normal's square."""
    change = lift * np.where(control.mean < 0, -1, 1)
    variances = [a + change * (b + change * c) for a, b, c in _variances(control, variant)]
    gap = variant.mean - control.mean - change * control.mean
    freedom = np.minimum(control.n, variant.n) - 1
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        squared_t = np.where(gap == 0, 0, gap**2 / np.maximum.reduce(variances))
    # Two arms without any spread are no surer than a test of their ranks would be.
    return np.asarray(np.minimum(freedom * np.log1p(squared_t / freedom), control.n + variant.n))


def interval(
    control: ArmStatistics, variant: ArmStatistics, boundary: Floats
) -> tuple[Floats, Floats]:
    """Return the smallest range that holds all lifts whose `squared_z` is below the boundary."""
    freedom, signed = np.minimum(control.n, variant.n) - 1, control.signed
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        reach = freedom * np.expm1(boundary / freedom) / control.mean**2
        reach[boundary >= control.n + variant.n] = np.nan
        estimate = (variant.mean - control.mean) / control.mean
        ends = [
            _fieller(estimate, (reach * a, reach * b, reach * c), signed)
            for a, b, c in _variances(control, variant)
        ]
    lower, upper = np.min(ends, axis=0)[0], np.max(ends, axis=0)[1]
    return np.where(control.mean < 0, -upper, lower), np.where(control.mean < 0, -lower, upper)


def _variances(control: ArmStatistics, variant: ArmStatistics) -> list[Quadratic]:
    """Return each of the three variances as its coefficients of 1, ℓ and ℓ²."""
    own0, own1 = control.variance / control.n, variant.variance / variant.n
    borrowed0, borrowed1 = control.variance / variant.n, variant.variance / control.n
    shared, pooled = control.shared, borrowed0 + borrowed1
    return [
        (own0 + own1, 2 * own0, own0 + shared),
        # Pooled, if the variant scales each unit's value.
        (pooled, 2 * borrowed0, borrowed0 + shared),
        # Pooled, if it scales the share of units that have one.
        (pooled, pooled, shared),
    ]


def _fieller(estimate: Floats, allowance: Quadratic, signed: Mask) -> tuple[Floats, Floats]:
    """Find the range of ℓ in which (estimate − ℓ)² is within the allowance."""
    a, b, c = allowance
    curve, middle = 1 - c, estimate + b / 2
    root = np.sqrt(a + estimate * (b + estimate * c) + b * b / 4 - a * c)
    lower, upper = (middle - root) / curve, np.where(curve > 0, (middle + root) / curve, np.inf)
    # Values that are never negative cannot fall by more than all, so one end may stand alone.
    may_vanish = (estimate + 1) ** 2 <= a - b + c
    lower = np.where(signed, np.where(curve > 0, lower, -np.inf), np.where(may_vanish, -1, lower))
    # A negative allowance admits nothing.
    empty = np.isnan(root) & (curve > 0)
    return np.where(empty, estimate, lower), np.where(empty, estimate, upper)
