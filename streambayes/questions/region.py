"""The highest-density region: the smallest set that holds a given probability."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.joint import Joint
from streambayes.distributions.unbounded import Unbounded
from streambayes.distributions.univariate import Univariate
from streambayes.errors import LimitError, UsageError
from streambayes.models.model import Model
from streambayes.precision import require_float64
from streambayes.questions.draws import Draws
from streambayes.questions.region_of_draws import likeliest_runs, region_of_draws, runs
from streambayes.questions.subjects import one_number, require_level

_CELLS = 1000
_TAILS = np.logspace(-15, -3.25, 48)
_MOST_OUTCOMES = 10**7 + 1
_PADDED_TO = 8


def hpd_region(
    subject: Any, level: float = 0.95, parameter: str | None = None
) -> list[tuple[float, float]]:
    """The smallest set that holds `level`, as closed intervals in rising order.

    `subject` is a distribution of one number, a state, or draws. `parameter` chooses among a
    state's several. The list is empty where the posterior is improper.

    >>> import streambayes as sb
    >>> print(np.round(hpd_region(sb.BetaBernoulli(a=0.5, b=0.5), 0.5), 4))
    [[0.     0.1464]
     [0.8536 1.    ]]
    """
    require_level(level)
    if parameter is None and not isinstance(subject, Model | Univariate | Joint):
        ends = region_of_draws(subject.values if isinstance(subject, Draws) else subject, level)
    else:
        ends = _of_distribution(one_number("subject", subject, parameter), level)
    return [(float(lower), float(upper)) for lower, upper in ends]


def _of_distribution(distribution: Univariate, level: float) -> Numbers:
    require_float64()
    if shape := distribution.batch_shape:
        raise UsageError(f"subject is a batch of shape {shape}, but must be one distribution.")
    shortest = np.array([distribution.hpd(level)])
    if np.isnan(shortest).any():
        return []
    if isinstance(distribution, Unbounded):
        return shortest
    if distribution.discrete:
        return _of_counts(distribution, level)
    # One interval is exact where it will do, and is the only answer for a density with a flat top.
    several = _level_set(distribution, level)
    return several if _length(several) < _length(shortest) * (1 - 1e-9) else shortest


def _of_counts(distribution: Univariate, level: float) -> Numbers:
    first, last = distribution.interval(1 - 1e-15)
    if last - first >= _MOST_OUTCOMES:
        raise LimitError(
            f"subject has more than {_MOST_OUTCOMES:,} likely outcomes. Use its draws."
        )
    outcomes = np.arange(first, last + 1)
    return likeliest_runs(outcomes, np.exp(_log_prob(distribution, outcomes)), level)


def _level_set(distribution: Univariate, level: float) -> Numbers:
    """Where the density passes a height, which is searched for. A grid finds each crossing."""
    from scipy.optimize import brentq

    points, heights = _survey(distribution)
    best = points[None, [0, -1]]

    def surplus(height: float) -> float:
        nonlocal best
        inside = runs(heights >= height)
        outside = np.clip(inside + np.array([-1, 1]), 0, len(points) - 1)
        ends = _crossings(distribution, points[inside], points[outside], height)
        # The region is closed, so an atom at the start of the support is in it.
        before = np.where(inside[:, 0] == 0, 0, distribution.cdf(ends[:, 0]))
        spare = float((distribution.cdf(ends[:, 1]) - before).sum() - level)
        if spare >= -1e-13 and _length(ends) < _length(best):
            best = ends
        return spare

    finite = heights[np.isfinite(heights)]
    if len(finite) and surplus(finite.max() + 1) < 0 < surplus(finite.min() - 1):
        brentq(surplus, finite.min() - 1, finite.max() + 1, xtol=1e-12, maxiter=500)
    return best


def _survey(distribution: Univariate) -> tuple[Numbers, Numbers]:
    """Points at even steps of probability and midway between them, and their log densities."""
    steps = np.arange(1, _CELLS) / _CELLS
    knots = distribution.quantile(np.r_[0, _TAILS, steps, 1 - _TAILS[::-1], 1])
    knots = np.clip(knots, -1e300, 1e300)
    # A valley holds no probability, and so no knot.
    points = np.sort(np.r_[knots, knots[:-1] / 2 + knots[1:] / 2])
    # Compiled code flushes the smallest numbers to 0 midway, and would find a gap beside a pole.
    points[np.abs(points) < 1e-300] = 0
    heights, start = np.array(_log_prob(distribution, points)), points == points[0]
    # The support starts with an atom, or else as high as it is just inside.
    atom = distribution.cdf(points[0]) > _TAILS[0]
    heights[start] = np.inf if atom else heights[start.argmin()]
    return points, heights


def _crossings(
    distribution: Univariate, inside: Numbers, outside: Numbers, height: float
) -> Numbers:
    # Padded, since each number of intervals would compile afresh.
    spare = ((0, -len(inside) % _PADDED_TO), (0, 0))
    found = _bisect(distribution, np.pad(inside, spare), np.pad(outside, spare), float(height))
    return np.asarray(found)[: len(inside)]


@jax.jit
def _bisect(distribution: Univariate, inside: Array, outside: Array, height: Array) -> Array:
    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = ends[0] / 2 + ends[1] / 2
        high = distribution.log_prob(middle) >= height
        return jnp.where(high, middle, ends[0]), jnp.where(high, ends[1], middle)

    found: Array = jax.lax.fori_loop(0, 64, halve, (inside, outside))[0]
    return found


@jax.jit
def _log_prob(distribution: Univariate, x: Array) -> Array:
    return distribution.log_prob(x)


def _length(ends: Numbers) -> float:
    return float((ends[:, 1] - ends[:, 0]).sum())
