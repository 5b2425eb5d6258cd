"""Computes a credible interval for each arm's own mean, which holds at one look."""

import numpy as np
import scipy

from streambayes.distributions.host.incomplete_beta import beta_quantile
from streambayes.experiments.statistics.arms import ArmStatistics
from streambayes.experiments.statistics.means import FEWEST_NONZERO
from streambayes.io.columns.numbers import Floats

_FEW_VALUES = 30
"""A sample of so many values may show only the square root of their true unevenness."""
_MOST_ASSUMED = 8.0
"""A summary does not tell zeros from a tail, so its spread counts as unevenness, up to this."""


def credible_interval(
    arms: ArmStatistics, level: float, *, from_summaries: bool
) -> tuple[Floats, Floats]:
    """Return Beta's interval for a rate, and for a mean Student's, with room for an unseen tail."""
    lower, upper = np.full((2, len(arms)), np.nan)
    tail = (1 - level) / 2
    rows = np.flatnonzero(arms.binary & (arms.n > 0))
    a, b = arms.nonzero[rows] + 1, arms.n[rows] - arms.nonzero[rows] + 1
    tails = np.full(len(rows), tail), np.full(len(rows), 1 - tail)
    with np.errstate(all="ignore"):
        lower[rows], upper[rows] = beta_quantile(a, b, *tails), beta_quantile(a, b, *tails[::-1])

    # To ask more of a summary's moments would pass just those samples that missed the tail.
    values = arms.n if from_summaries else arms.nonzero
    rows = np.flatnonzero(~arms.binary & (arms.variance > 0) & (values >= FEWEST_NONZERO))
    lower[rows], upper[rows] = _stretched_student(arms[rows], values[rows], tail, from_summaries)
    return lower, upper


def _stretched_student(
    arms: ArmStatistics, values: Floats, tail: float, from_summaries: bool
) -> tuple[Floats, Floats]:
    """Stretch Student's interval towards a tail that the sample may have missed.

    Where few units make most of a sum, a sample without them has a low mean and a low variance.
    The stretch is Cornish and Fisher's term for log-normal values among zeros, made nearly three
    times as large since such a sample understates its skew too. Each end takes the share of it
    that the values on its side of 0 have of the sum of magnitudes.
    """
    variance = arms.mean_variance
    half_width = -scipy.special.stdtrit(arms.n - 1, tail) * np.sqrt(variance)
    tilt = np.clip(arms.mean / arms.magnitude, -1, 1)
    unevenness = values / arms.n * (tilt**2 + arms.variance / arms.magnitude / arms.magnitude)
    if from_summaries:
        unevenness = np.minimum(unevenness, _MOST_ASSUMED)
    unevenness *= np.maximum(unevenness, 1) ** (_FEW_VALUES / values)
    stretch = scipy.special.ndtri(tail) ** 2 * unevenness * variance / arms.magnitude
    upwards = np.where(arms.signed, (1 + tilt) / 2, 1)
    lower = arms.mean - half_width - stretch * (1 - upwards)
    upper = arms.mean + half_width + stretch * upwards
    return np.where(arms.signed, lower, np.maximum(lower, 0)), upper
