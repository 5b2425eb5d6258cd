"""Divides a key's time into steps, whose length follows from the gaps between its events."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.inference.compilation import rarely
from streambayes.models.core.calendar import DAY, MONTH, add_months, to_months
from streambayes.pytree import Pytree, select_tree

_CALENDAR_STEPS = np.concatenate(
    [
        np.outer([1e-3, 1e-2, 1e-1], [1, 2, 5]).ravel(),
        np.outer([1, 60], [1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30]).ravel(),
        3600 * np.array([1, 2, 3, 4, 6, 8, 12]),
        DAY * np.array([1, 7, 14]),
        MONTH * np.array([1, 2, 3, 4, 6, 12, 24, 60, 120]),
    ]
)
"""Each divides a day, or is a whole number of days or of months."""
_GAPS_KEPT = 8
_JITTER = 0.12
"""How far a gap may be from a whole number of steps, in steps, and still count as even."""
_EARLY_GAPS, _RATE_CHANGE = 32, 4
"""After so many gaps, a step is chosen again only if the mean gap changes by this factor."""
_EVENTS_IN_UNEVEN_STEP = 2
_ROUNDING = 1e-6


class StepRules(NamedTuple):
    """What the choice of a step must respect."""

    given: float | None
    """The step, if the user gave it."""
    shortest: float
    """The shortest step with which the longest season fits the history."""
    season: float | None
    """The shortest season, which a step should divide."""
    dated: bool

    def round_up(self, step: Array) -> Array:
        """Return the next step that suits the calendar or the season, or any if there is none."""
        step = jnp.maximum(step, self.shortest)
        if self.dated:
            is_enough = step <= _CALENDAR_STEPS
            found = jnp.where(is_enough, _CALENDAR_STEPS, np.inf).min()
            return jnp.where((step < _CALENDAR_STEPS[0] / 2) | (found == np.inf), step, found)
        if self.season is None:
            return step
        return jnp.where(step > self.season, step, self.season / jnp.floor(self.season / step))

    def round(self, step: Array) -> Array:
        """Return such a step that is near this one, or else the next."""
        if self.dated:
            return self.round_up(step * (1 - _JITTER))
        if self.season is None:
            return step
        nearest = self.season / jnp.maximum(jnp.round(self.season / step), 1)
        is_near = (nearest >= self.shortest) & (step <= self.season)
        return jnp.where(is_near, nearest, self.round_up(step))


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

    def count_to(self, time: Numbers, dated: bool) -> Array:
        """Return how many steps after the latest one a time lies."""
        steps = (time - self.time) / self.length
        if dated:
            months = (to_months(time) - to_months(self.time)) * MONTH / self.length
            steps = jnp.where(self._is_months(), months, steps)
        steps = jnp.floor(steps + jnp.where(self.is_centred > 0, 0.5, _ROUNDING))
        return jnp.where(time == self.time, 0.0, steps)

    def time_after(self, steps: Numbers, dated: bool) -> Array:
        """Return the time of the step that is so many after the latest."""
        time = self.time + steps * self.length
        if dated:
            months = steps * jnp.round(self.length / MONTH)
            time = jnp.where(self._is_months(), add_months(self.time, months), time)
        return jnp.where(steps == 0, self.time, time)

    def observe(self, time: Array, rules: StepRules) -> tuple[Self, Array]:
        """Return the steps after an event, and how many it lies after the one that was latest."""
        gap, is_first = time - self.last_event, jnp.isnan(self.last_event)
        with_gap = self.replace(
            gaps=self.gaps + 1,
            recent_gaps=jnp.append(gap, self.recent_gaps[:-1]),
            total_gap=self.total_gap + gap,
        )
        steps, gaps = select_tree(gap > 0, with_gap, self), with_gap.gaps.astype(np.int64)
        is_due = (gap > 0) & (gaps & gaps - 1 == 0)
        steps = rarely(is_due, lambda steps: steps._choose_length(rules), steps)
        # When the clocks go back, the repeated times join the latest step.
        ahead = jnp.where(is_first, 0.0, jnp.fmax(steps.count_to(time, rules.dated), 0.0))
        moved = jnp.where(is_first, time, steps.time_after(ahead, rules.dated))
        return steps.replace(time=moved, last_event=time), ahead

    def _is_months(self) -> Array:
        return jnp.asarray(self.length == jnp.round(self.length / MONTH) * MONTH)

    def _choose_length(self, rules: StepRules) -> Self:
        """Choose the length and the centring, and place a step at the last event."""
        mean_gap = self.total_gap / jnp.maximum(self.gaps / 2, 1)
        spacing, is_even, is_exact = _find_spacing(self.recent_gaps)
        even = jnp.where(is_exact & (spacing >= rules.shortest), spacing, rules.round(spacing))
        uneven = rules.round_up(_EVENTS_IN_UNEVEN_STEP * mean_gap)
        length = jnp.where(is_even, even, uneven)
        # A change loses the history, so a length that is nearly right is kept.
        slack = jnp.where(is_even, 1 + _JITTER * ~is_exact + _ROUNDING, 2)
        length = jnp.where(_are_within(length, self.length, slack), self.length, length)
        length = length if rules.given is None else self.length
        is_centred = is_even & (spacing >= length * (1 - _JITTER))
        start = jnp.floor(self.last_event / length + _ROUNDING) * length
        chosen = self.replace(length=length, is_centred=1.0 * is_centred, mean_gap=mean_gap)
        if rules.dated:
            months = jnp.round(length / MONTH)
            whole = jnp.floor(to_months(self.last_event) / or_one(months)) * months
            start = jnp.where(chosen._is_months(), add_months(0.0, whole), start)
        chosen = chosen.replace(time=jnp.where(is_centred, self.last_event, start))
        is_settled = (self.gaps > _EARLY_GAPS) & _are_within(mean_gap, self.mean_gap, _RATE_CHANGE)
        return select_tree(is_settled, self, chosen).replace(total_gap=jnp.zeros(()))


def _are_within(first: Numbers, second: Numbers, factor: Numbers) -> Array:
    return jnp.asarray((first <= factor * second) & (second <= factor * first))


def _find_spacing(gaps: Array) -> tuple[Array, Array, Array]:
    """Return the usual gap, whether most gaps are multiples of it, and whether it repeats exactly.

    Gaps of 0 are places that are not yet filled.

    >>> print(*_find_spacing(jnp.array([60.0, 120, 60, 60, 7, 60, 180, 0])))
    60.0 True True
    """
    count = (gaps > 0).sum()
    ratios = gaps[None] / or_one(gaps)[:, None]
    is_multiple = (ratios > 0.5) & (abs(ratios - jnp.round(ratios)) <= _JITTER)
    is_near = abs(ratios - 1) <= _JITTER
    # A gap that is far shorter than the rest divides them by chance.
    is_common = (gaps > 0) & (4 * is_near.sum(1) >= count)
    support = jnp.where(is_common, is_multiple.sum(1) + is_near.sum(1) / 16, -1)
    best = jnp.argmax(support)
    near = is_near[best]
    spacing = jnp.where(near, gaps, 0).sum() / or_one(near.sum())
    is_exact = (near.sum() >= 3) & (~near | (abs(ratios[best] - 1) <= _ROUNDING)).all()
    return spacing, 4 * support[best] >= 3 * count, is_exact
