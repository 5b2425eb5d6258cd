"""Divides a key's time into steps, whose length follows from the gaps between its events."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.inference.compilation import rarely
from streambayes.models.autoregression.lags import MARGIN
from streambayes.models.core.calendar import DAY, MONTH, YEAR, add_months, from_months, to_months
from streambayes.pytree import Pytree, select_tree

_CALENDAR_STEPS = np.concatenate(
    [
        np.outer([1e-3, 1e-2, 1e-1], [1, 2, 5]).ravel(),
        np.outer([1, 60], [1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30]).ravel(),
        3600 * np.array([1, 2, 3, 4, 6, 8, 12]),
        DAY * np.array([1, 7, 14]),
        MONTH * np.array([1, 2, 3, 4, 6, 12]),
    ]
)
"""Each divides a day, or is a whole number of days or of months."""
_MOST_DIVISIONS = 400
_LONG_MONTH = 31 * DAY
_GAPS_KEPT = 8
_JITTER = 0.12
"""How far a gap may be from a whole number of steps, in steps, and still count as even."""
_EARLY_GAPS, _RATE_CHANGE = 32, 4
"""After so many gaps, a step is chosen again only if the mean gap changes by this factor."""
_LONGEST_GAP = 30
"""A gap counts in that mean as at most so many steps, so that an outage changes nothing."""
_MOST_EVENTS_IN_UNEVEN_STEP = 1.5
_ROUNDING = 1e-6


class Grid(NamedTuple):
    """What a model's settings say about the steps of all its keys."""

    step: float | None
    """The length of a step, if the user gave it."""
    seasons: tuple[float, ...]
    dated: bool
    size: int
    """How many steps the history holds."""

    @property
    def pads_months(self) -> bool:
        """Whether every month is given 31 days, so that a day of the month keeps its phase.

        That is for a season of a few months. It cannot be done beside a season such as a week.
        """
        longer = [season for season in self.seasons if season > DAY]
        return self.dated and bool(longer) and longer[0] < YEAR and not any(np.mod(longer, MONTH))

    @property
    def padded_seasons(self) -> tuple[float, ...]:
        padding = _LONG_MONTH / MONTH if self.pads_months else 1
        return tuple(season * padding if season > DAY else season for season in self.seasons)

    def choose_step(self, wanted: Array, is_exact: Array) -> Array:
        """Return the longest round step up to the wanted one, with which the seasons fit.

        A spacing that repeats exactly need not be round, if it divides the shortest season.
        """
        if not self.dated and not self.seasons:
            return wanted
        shortest = max(self.padded_seasons, default=0) / (self.size - MARGIN) * (1 - _ROUNDING)
        steps, cycles = self._round_steps(), np.array(self.seasons or [0.0]) / wanted
        steps = steps[steps >= shortest] if steps[-1] >= shortest else np.array([shortest])
        found = jnp.where(steps <= wanted * (1 + _JITTER), steps, steps[0]).max()
        cycles = jnp.where(cycles >= 1.5, cycles, cycles.max()).min()
        divides = (cycles < 1.5) | (abs(cycles - jnp.round(cycles)) < _JITTER)
        is_outside = (wanted < steps[0] / 2) | (wanted > 2 * steps[-1])
        return jnp.where(((is_exact & divides) | is_outside) & (wanted >= shortest), wanted, found)

    def _round_steps(self) -> Numbers:
        """Return the steps that suit the calendar or the shortest season, from the shortest up."""
        if self.dated:
            return _CALENDAR_STEPS
        steps = self.seasons[0] / np.arange(_MOST_DIVISIONS, 0, -1)
        is_round = (steps < 1) | (steps % 1 == 0)
        return steps if self.seasons[0] % 1 else steps[is_round]


class Steps(Pytree):
    """The length of a key's steps, and where the latest one lies. All times are local.

    Where events are evenly spaced, a step is centred on each. Otherwise steps begin at multiples of
    their length. The choice is made after 1, 2, 4, 8 and so on gaps between distinct times.
    """

    length: Numbers
    """NaN until there has been a gap, unless it is given."""
    is_centred: Numbers
    time: Numbers
    """The latest step's centre, or its beginning."""
    last_event: Numbers
    gaps: Numbers
    recent_gaps: Numbers
    total_gap: Numbers
    """The sum of the gaps since their number was last a power of two."""
    mean_gap: Numbers
    """Their mean, when the length was last chosen."""

    @classmethod
    def empty(cls, length: float | None) -> Self:
        unknown, zero = np.full((), np.nan), np.zeros(())
        first = unknown if length is None else np.float64(length)
        return cls(first, zero + 1, unknown, unknown, zero, np.zeros(_GAPS_KEPT), zero, zero)

    def count_to(self, time: Numbers, grid: Grid) -> Array:
        """Return how many of the history's steps after the latest one a time lies."""
        span = _pad(time) - _pad(self.time) if grid.pads_months else time - self.time
        if grid.dated:
            months = (to_months(time) - to_months(self.time)) * MONTH
            span = jnp.where(self._is_months(), months, span)
        steps = jnp.floor(span / self.length + jnp.where(self.is_centred > 0, 0.5, _ROUNDING))
        return jnp.where(time == self.time, 0.0, steps)

    def time_of(self, steps: Numbers, grid: Grid) -> Array:
        """Return the time of a step of the history: the inverse of `count_to`."""
        if not grid.pads_months:
            return self.time_after(steps, grid)
        time = _unpad(_pad(self.time) + steps * self.length)
        return jnp.where(self._is_months() | (steps == 0), self.time_after(steps, grid), time)

    def time_after(self, steps: Numbers, grid: Grid) -> Array:
        """Return the time so many steps after the latest, on a calendar with no padding."""
        time = self.time + steps * self.length
        if grid.dated:
            months = steps * jnp.round(self.length / MONTH)
            time = jnp.where(self._is_months(), add_months(self.time, months), time)
        return jnp.where(steps == 0, self.time, time)

    def seasons(self, grid: Grid) -> Array:
        """Return each season's length in steps, which need not be whole."""
        plain, padded = (np.array(each or [0.0]) for each in (grid.seasons, grid.padded_seasons))
        return jnp.asarray(jnp.where(self._is_months(), plain, padded) / self.length)

    def observe(self, time: Array, grid: Grid) -> tuple[Self, Array]:
        """Return the steps after an event, and how many it lies after the one that was latest."""
        gap, is_first = time - self.last_event, jnp.isnan(self.last_event)
        is_settled = self.gaps >= _EARLY_GAPS
        counted = jnp.where(is_settled, jnp.minimum(gap, _LONGEST_GAP * self.length), gap)
        with_gap = self.replace(
            gaps=self.gaps + 1,
            recent_gaps=jnp.append(gap, self.recent_gaps[:-1]),
            total_gap=self.total_gap + counted,
        )
        steps, gaps = select_tree(gap > 0, with_gap, self), with_gap.gaps.astype(np.int64)
        is_due = (gap > 0) & (gaps & gaps - 1 == 0)
        steps = rarely(is_due, lambda steps: steps._choose_length(grid, is_settled), steps)
        # When the clocks go back, the repeated times join the latest step.
        ahead = jnp.where(is_first, 0.0, jnp.fmax(steps.count_to(time, grid), 0.0))
        # A month's step takes its event's day, which counting on from February would lose.
        is_own = is_first | (steps._is_months() & (steps.is_centred > 0) & (ahead > 0))
        moved = jnp.where(is_own, time, steps.time_of(ahead, grid))
        return steps.replace(time=moved, last_event=time), ahead

    def _is_months(self) -> Array:
        return jnp.asarray(self.length == jnp.round(self.length / MONTH) * MONTH)

    def _choose_length(self, grid: Grid, is_settled: Array) -> Self:
        """Choose the length and the centring, and place a step at the last event."""
        mean_gap = self.total_gap / jnp.maximum(self.gaps / 2, 1)
        spacing, is_even, is_exact = _find_spacing(self.recent_gaps)
        wanted = jnp.where(is_even, spacing, _MOST_EVENTS_IN_UNEVEN_STEP * mean_gap)
        length = grid.choose_step(wanted, is_exact)
        # A change loses the history, so a length that is nearly right is kept.
        slack = jnp.where(is_even, 1 + _JITTER * ~is_exact + _ROUNDING, 2)
        length = jnp.where(_are_within(length, self.length, slack), self.length, length)
        length = length if grid.step is None else self.length
        is_centred = is_even & (spacing >= length * (1 - _JITTER))
        start = jnp.floor(self.last_event / length + _ROUNDING) * length
        chosen = self.replace(length=length, is_centred=1.0 * is_centred, mean_gap=mean_gap)
        if grid.dated:
            months = jnp.round(length / MONTH)
            whole = jnp.floor(to_months(self.last_event) / or_one(months)) * months
            start = jnp.where(chosen._is_months(), from_months(whole), start)
        chosen = chosen.replace(time=jnp.where(is_centred, self.last_event, start))
        is_kept = is_settled & _are_within(mean_gap, self.mean_gap, _RATE_CHANGE)
        return select_tree(is_kept, self, chosen).replace(total_gap=jnp.zeros(()))


def _pad(local: Numbers) -> Numbers:
    """Return a local time on a calendar whose months all have 31 days."""
    month = jnp.floor(to_months(local))
    return month * _LONG_MONTH + (local - from_months(month))


def _unpad(padded: Numbers) -> Array:
    """Undo `_pad`. A day that its month lacks gives the start of the next month."""
    month = jnp.floor((padded + 0.5) / _LONG_MONTH)
    return jnp.minimum(from_months(month) + (padded - month * _LONG_MONTH), from_months(month + 1))


def _are_within(first: Numbers, second: Numbers, factor: Numbers) -> Array:
    return jnp.asarray((first <= factor * second) & (second <= factor * first))


def _find_spacing(gaps: Array) -> tuple[Array, Array, Array]:
    """Return the usual gap, whether most gaps are near multiples of it, and whether all are exact.

    Gaps of 0 are places that are not yet filled.

    >>> print(*_find_spacing(jnp.array([60.0, 120, 60, 60, 7, 60, 180, 0])))
    60.0 True False
    """
    count = (gaps > 0).sum()
    ratios = gaps[None] / or_one(gaps)[:, None]
    misses = abs(ratios - jnp.round(ratios))
    is_multiple, is_near = (ratios > 0.5) & (misses <= _JITTER), abs(ratios - 1) <= _JITTER
    # A gap that is far shorter than the rest divides them by chance.
    is_common = (gaps > 0) & (4 * is_near.sum(1) >= count)
    support = jnp.where(is_common, is_multiple.sum(1) + is_near.sum(1) / 16, -1)
    best = jnp.argmax(support)
    near = is_near[best]
    spacing = jnp.where(near, gaps, 0).sum() / or_one(near.sum())
    is_even = 4 * support[best] >= 3 * count
    return spacing, is_even, is_even & (near.sum() >= 3) & (misses[best] <= _ROUNDING).all()
