"""Estimates a quantile of events, with units as the independent draws.

The share of events below the quantile is a ratio of two sums over units, so the delta method gives
its standard error (Deng, Knoblich and Lu, 2018). The sample's own quantile function carries that
over to the values (Woodruff, 1952).
"""

from typing import NamedTuple

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.io.columns.numbers import Floats

_REACH = 3.0
"""The quantile function's slope is taken over so many standard errors, as a verdict needs about."""


class QuantileEstimate(NamedTuple):
    """A quantile, with the variance that one unit would need for a mean to be as uncertain."""

    n: float = 0.0
    quantile: float = np.nan
    variance: float = np.nan
    tail_units: float = 0.0
    """How many units the rarer side of the quantile is worth."""


def estimate_quantile(
    values: Floats, units: Ids, weights: Floats, share: float
) -> QuantileEstimate:
    """Estimate a quantile from rising values, each with its unit and its weight.

    Each distinct value stands at the middle of its share, with straight lines between (Parzen's
    mid-quantile). So values in whole milliseconds give an estimate that moves smoothly.

    >>> values = np.arange(1.0, 11.0)
    >>> estimate_quantile(values, np.arange(10), np.ones(10), 0.5).quantile
    5.5
    """
    values, units, weights = values[weights > 0], units[weights > 0], weights[weights > 0]
    if not len(values):
        return QuantileEstimate()
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf))
    total, distinct = weights.sum(), values[starts]
    masses = np.add.reduceat(weights, starts) / total
    middles = np.cumsum(masses) - masses / 2
    quantile = float(np.interp(share, middles, distinct))
    # What each event adds to the line between the two values that bracket the quantile.
    after = int(np.searchsorted(distinct, quantile, "right"))
    ends = distinct[max(after - 1, 0)], distinct[min(after, len(distinct) - 1)]
    far = (quantile - ends[0]) / (ends[1] - ends[0]) if ends[1] > ends[0] else 0.0
    parts = [(1 + np.sign(end - values)) / 2 for end in ends]
    below = (1 - far) * parts[0] + far * parts[1]
    owners = np.unique(units, return_inverse=True)[1]
    residuals = np.bincount(owners, weights * (below - np.average(below, weights=weights)))
    if (n := len(residuals)) < 2:
        return QuantileEstimate(n, quantile)
    error = np.sqrt(residuals @ residuals * n / (n - 1)) / total
    lower, upper = np.interp([share - _REACH * error, share + _REACH * error], middles, distinct)
    # A few heavy units make the error itself uncertain, so they count as few.
    tail = np.bincount(owners, weights * (below if share < 0.5 else 1 - below))
    tail_units = tail.sum() ** 2 / (tail @ tail) if tail.any() else 0.0
    return QuantileEstimate(n, quantile, n * ((upper - lower) / (2 * _REACH)) ** 2, tail_units)
