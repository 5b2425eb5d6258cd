"""The highest-density region: the smallest set that holds a given probability."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.discrete.bounded import MASS_TOLERANCE
from streambayes.distributions.discrete.unbounded import UnboundedCount
from streambayes.distributions.joint import Joint
from streambayes.distributions.univariate import Univariate
from streambayes.errors import LimitError, UsageError
from streambayes.models.core.model import Model
from streambayes.precision import float64_mode
from streambayes.questions.arguments import require_level, resolve_univariate
from streambayes.questions.simulation import IndependentDraws

_MIN_DRAWS = 100
_VALLEY_SDS = 8
"""From crest to trough, noise alone spans about six."""

_CELLS = 1000
_TAILS = np.logspace(-15, -3.25, 48)
_MAX_OUTCOMES = 10**7 + 1
_PADDED_TO = 8


@float64_mode
def hpd_region(
    subject: Any, level: float = 0.95, parameter: str | None = None
) -> list[tuple[float, float]]:
    """Find the highest-density region: the smallest set that holds a given probability.

    Args:
        subject: A distribution of one number, a state, the result of `simulate`, or a vector of at
            least 100 draws.
        level: The probability inside the region, between 0 and 1.
        parameter: The name of the parameter, if `subject` is a state with several.

    Returns:
        Closed intervals in rising order. There are none if the posterior is improper.

    Example:
        >>> import streambayes as sb
        >>> print(np.round(hpd_region(sb.BetaBernoulli(a=0.5, b=0.5), 0.5), 4))
        [[0.     0.1464]
         [0.8536 1.    ]]
    """
    require_level(level)
    if parameter is None and not isinstance(subject, Model | Univariate | Joint):
        draws = subject.values if isinstance(subject, IndependentDraws) else subject
        ends = _region_of_draws(draws, level)
    else:
        ends = _region_of_distribution(resolve_univariate("subject", subject, parameter), level)
    return [(float(lower), float(upper)) for lower, upper in ends]


def _region_of_distribution(distribution: Univariate, level: float) -> Numbers:
    if shape := distribution.batch_shape:
        raise UsageError(f"subject is a batch of shape {shape}, but must be one distribution.")
    shortest = np.array([distribution.hpd(level)])
    if np.isnan(shortest).any():
        return []
    if isinstance(distribution, UnboundedCount):
        return shortest
    if distribution.discrete:
        return _region_of_counts(distribution, level)
    # One interval is exact where it will do, and is the only answer for a density with a flat top.
    several = _level_set(distribution, level)
    return several if _total_length(several) < _total_length(shortest) * (1 - 1e-9) else shortest


def _region_of_counts(distribution: Univariate, level: float) -> Numbers:
    first, last = distribution.interval(1 - 1e-15)
    if last - first >= _MAX_OUTCOMES:
        raise LimitError(f"subject has more than {_MAX_OUTCOMES:,} likely outcomes. Use its draws.")
    outcomes = np.arange(first, last + 1)
    return _likeliest_runs(outcomes, np.exp(_log_prob(distribution, outcomes)), level)


def _level_set(distribution: Univariate, level: float) -> Numbers:
    """The intervals on which the density passes a threshold, which is searched for.

    A grid finds each crossing.
    """
    points, log_densities = _tabulate_density(distribution)
    best = points[None, [0, -1]]

    def surplus(threshold: float) -> float:
        nonlocal best
        inside = _find_runs(log_densities >= threshold)
        outside = np.clip(inside + np.array([-1, 1]), 0, len(points) - 1)
        ends = _find_crossings(distribution, points[inside], points[outside], threshold)
        # The region is closed, so an atom at the start of the support is in it.
        before = np.where(inside[:, 0] == 0, 0, distribution.cdf(ends[:, 0]))
        spare = float((distribution.cdf(ends[:, 1]) - before).sum() - level)
        if spare >= -1e-13 and _total_length(ends) < _total_length(best):
            best = ends
        return spare

    finite = log_densities[np.isfinite(log_densities)]
    if len(finite) and surplus(finite.max() + 1) < 0 < surplus(finite.min() - 1):
        scipy.optimize.brentq(surplus, finite.min() - 1, finite.max() + 1, xtol=1e-12, maxiter=500)
    return best


def _tabulate_density(distribution: Univariate) -> tuple[Numbers, Numbers]:
    """Points at even steps of probability and midway between them, and their log densities."""
    steps = np.arange(1, _CELLS) / _CELLS
    knots = distribution.quantile(np.r_[0, _TAILS, steps, 1 - _TAILS[::-1], 1])
    knots = np.clip(knots, -1e300, 1e300)
    # A valley holds no probability, and so no knot.
    points = np.sort(np.r_[knots, knots[:-1] / 2 + knots[1:] / 2])
    # Compiled code flushes the smallest numbers to 0 midway, and would find a gap beside a pole.
    points[np.abs(points) < 1e-300] = 0
    log_densities, start = np.array(_log_prob(distribution, points)), points == points[0]
    # The support starts with an atom, or else as high as it is just inside.
    atom = distribution.cdf(points[0]) > _TAILS[0]
    log_densities[start] = np.inf if atom else log_densities[start.argmin()]
    return points, log_densities


def _find_crossings(
    distribution: Univariate, inside: Numbers, outside: Numbers, threshold: float
) -> Numbers:
    """Find where the log density crosses `threshold`, between each point inside and one outside."""
    # Padded, since each number of intervals would compile afresh.
    spare = ((0, -len(inside) % _PADDED_TO), (0, 0))
    found = _bisect(distribution, np.pad(inside, spare), np.pad(outside, spare), float(threshold))
    return np.asarray(found)[: len(inside)]


@jax.jit
def _bisect(distribution: Univariate, inside: Array, outside: Array, threshold: Array) -> Array:
    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = ends[0] / 2 + ends[1] / 2
        high = distribution.log_prob(middle) >= threshold
        return jnp.where(high, middle, ends[0]), jnp.where(high, ends[1], middle)

    found: Array = jax.lax.fori_loop(0, 64, halve, (inside, outside))[0]
    return found


@jax.jit
def _log_prob(distribution: Univariate, x: Array) -> Array:
    return distribution.log_prob(x)


def _total_length(ends: Numbers) -> float:
    return float((ends[:, 1] - ends[:, 0]).sum())


def _region_of_draws(draws: Any, level: float) -> Numbers:
    """The region of a set of draws, as a row of ends for each interval. None if any draw is NaN.

    It works from the gaps between the draws, which need no bandwidth, and are not misled by a pole,
    a hard edge or a heavy tail. The sorted draws are cut at each valley too deep to be noise.
    Between two valleys the density is fitted as unimodal, so that noise cannot break an interval
    into pieces.
    """
    x = _validate_and_sort(draws)
    if np.isnan(x[-1]):
        return []
    outcomes, times = np.unique(x, return_counts=True)
    if len(outcomes) <= math.sqrt(len(x)):
        return _likeliest_runs(outcomes, times / len(x), level)
    sparseness, distance = _fit_unimodal_gaps(_spread_ties(np.clip(outcomes, -1e300, 1e300), times))
    chosen = np.zeros(len(x) - 1, bool)
    chosen[np.lexsort((distance, sparseness))[: math.ceil(level * len(x))]] = True
    return x[_find_runs(chosen) + np.array([0, 1])]


def _likeliest_runs(outcomes: Numbers, probabilities: Numbers, level: float) -> Numbers:
    """The fewest of the rising `outcomes` that hold `level`, with those 1 apart joined."""
    order = np.argsort(-probabilities, kind="stable")
    enough = np.searchsorted(probabilities[order].cumsum(), level * (1 - MASS_TOLERANCE)) + 1
    kept = outcomes[np.sort(order[:enough])]
    apart = np.diff(kept) != 1
    return np.column_stack([kept[np.r_[True, apart]], kept[np.r_[apart, True]]])


def _find_runs(flags: Numbers) -> Numbers:
    """The first and last index of each run of true flags, a row each."""
    edges = np.flatnonzero(np.diff(np.r_[False, flags, False]))
    return edges.reshape(-1, 2) - np.array([0, 1])


def _validate_and_sort(draws: Any) -> Numbers:
    try:
        given = np.ma.asarray(draws, dtype=np.float64)
    except (TypeError, ValueError):
        kind = type(draws).__name__
        raise UsageError(
            f"subject is a {kind}, but must be a state, a distribution or draws."
        ) from None
    x = given.compressed() if given.ndim == 1 else given.data
    if x.ndim != 1 or len(x) < _MIN_DRAWS:
        raise UsageError(
            f"subject has shape {x.shape}, but must be {_MIN_DRAWS} or more draws of one number "
            "along one axis. Flatten the chains of one parameter."
        )
    return np.sort(x)


def _spread_ties(outcomes: Numbers, times: Numbers) -> Numbers:
    """The draws with each tie spread over the usual step between values, as before rounding."""
    steps = np.diff(outcomes)
    room = np.minimum(np.minimum(np.r_[np.inf, steps], np.r_[steps, np.inf]), np.median(steps))
    rank = np.arange(times.sum()) - np.repeat(times.cumsum() - (times + 1) / 2, times)
    return np.repeat(outcomes, times) + rank * np.repeat(room / times, times)


def _fit_unimodal_gaps(x: Numbers) -> tuple[Numbers, Numbers]:
    """For each gap, its fitted size and how many gaps lie between it and the top of its hill."""
    gaps, places, reach = np.diff(x), np.arange(len(x) - 1), math.isqrt(len(x))
    first, last = np.maximum(places - reach, 0), np.minimum(places + reach, len(x) - 1)
    smooth = np.log(np.maximum((x[last] - x[first]) / (last - first), 1e-300))
    peaks, _ = scipy.signal.find_peaks(smooth, prominence=_VALLEY_SDS / math.sqrt(2 * reach))
    valleys = {first[peak] + gaps[first[peak] : last[peak]].argmax() for peak in peaks}

    fitted, distance = gaps.copy(), np.full(len(gaps), len(gaps))
    for before, after in itertools.pairwise([-1, *sorted(valleys), len(gaps)]):
        if (start := before + 1) == after:
            continue
        top = start + smooth[start:after].argmin()
        fitted[start:top] = scipy.optimize.isotonic_regression(gaps[start:top], increasing=False).x
        fitted[top:after] = scipy.optimize.isotonic_regression(gaps[top:after]).x
        # Beside the top a monotone fit follows the noise, and could leave the top itself out.
        near = np.abs(places[start:after] - top)
        fitted[start:after][near <= reach] = fitted[start:after].min()
        distance[start:after] = near
    return fitted, distance
