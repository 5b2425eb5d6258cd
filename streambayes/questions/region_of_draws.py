"""The highest-density region of a set of draws, from the gaps between them.

Gaps need no bandwidth, and are not misled by a pole, a hard edge or a heavy tail. The sorted draws
are cut at each valley too deep to be noise. Between two valleys the density is fitted as one
hill, so that noise cannot break an interval into crumbs.
"""

import itertools
import math
from typing import Any

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.tabulated import SLACK
from streambayes.errors import UsageError

_FEWEST_DRAWS = 100
_VALLEY_SDS = 8
"""From crest to trough, noise alone spans about six."""


def region_of_draws(draws: Any, level: float) -> Numbers:
    """The ends of each interval, a row each. There are none if any draw is NaN."""
    x = _sorted(draws)
    if np.isnan(x[-1]):
        return []
    outcomes, times = np.unique(x, return_counts=True)
    if len(outcomes) <= math.sqrt(len(x)):
        return likeliest_runs(outcomes, times / len(x), level)
    sparseness, distance = _hills(_untied(np.clip(outcomes, -1e300, 1e300), times))
    chosen = np.zeros(len(x) - 1, bool)
    chosen[np.lexsort((distance, sparseness))[: math.ceil(level * len(x))]] = True
    return x[runs(chosen) + np.array([0, 1])]


def likeliest_runs(outcomes: Numbers, probabilities: Numbers, level: float) -> Numbers:
    """The fewest of the rising `outcomes` that hold `level`, with those 1 apart joined."""
    order = np.argsort(-probabilities, kind="stable")
    enough = np.searchsorted(probabilities[order].cumsum(), level * (1 - SLACK)) + 1
    kept = outcomes[np.sort(order[:enough])]
    apart = np.diff(kept) != 1
    return np.column_stack([kept[np.r_[True, apart]], kept[np.r_[apart, True]]])


def runs(flags: Numbers) -> Numbers:
    """The first and last index of each run of true flags, a row each."""
    edges = np.flatnonzero(np.diff(np.r_[False, flags, False]))
    return edges.reshape(-1, 2) - np.array([0, 1])


def _sorted(draws: Any) -> Numbers:
    try:
        given = np.ma.asarray(draws, dtype=np.float64)
    except (TypeError, ValueError):
        kind = type(draws).__name__
        raise UsageError(
            f"subject is a {kind}, but must be a state, a distribution or draws."
        ) from None
    x = given.compressed() if given.ndim == 1 else given.data
    if x.ndim != 1 or len(x) < _FEWEST_DRAWS:
        raise UsageError(
            f"subject has shape {x.shape}, but must be {_FEWEST_DRAWS} or more draws of one number "
            "along one axis. Flatten the chains of one parameter."
        )
    return np.sort(x)


def _untied(outcomes: Numbers, times: Numbers) -> Numbers:
    """The draws with each tie spread over the usual step between values, as before rounding."""
    steps = np.diff(outcomes)
    room = np.minimum(np.minimum(np.r_[np.inf, steps], np.r_[steps, np.inf]), np.median(steps))
    rank = np.arange(times.sum()) - np.repeat(times.cumsum() - (times + 1) / 2, times)
    return np.repeat(outcomes, times) + rank * np.repeat(room / times, times)


def _hills(x: Numbers) -> tuple[Numbers, Numbers]:
    """For each gap, its fitted size and how many gaps lie between it and the top of its hill."""
    from scipy.optimize import isotonic_regression
    from scipy.signal import find_peaks

    gaps, places, reach = np.diff(x), np.arange(len(x) - 1), math.isqrt(len(x))
    first, last = np.maximum(places - reach, 0), np.minimum(places + reach, len(x) - 1)
    smooth = np.log(np.maximum((x[last] - x[first]) / (last - first), 1e-300))
    peaks, _ = find_peaks(smooth, prominence=_VALLEY_SDS / math.sqrt(2 * reach))
    valleys = {first[peak] + gaps[first[peak] : last[peak]].argmax() for peak in peaks}

    fitted, distance = gaps.copy(), np.full(len(gaps), len(gaps))
    for before, after in itertools.pairwise([-1, *sorted(valleys), len(gaps)]):
        if (start := before + 1) == after:
            continue
        top = start + smooth[start:after].argmin()
        fitted[start:top] = isotonic_regression(gaps[start:top], increasing=False).x
        fitted[top:after] = isotonic_regression(gaps[top:after]).x
        # Beside the top a monotone fit follows the noise, and could leave the top itself out.
        near = np.abs(places[start:after] - top)
        fitted[start:after][near <= reach] = fitted[start:after].min()
        distance[start:after] = near
    return fitted, distance
