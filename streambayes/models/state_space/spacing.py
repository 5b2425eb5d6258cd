"""The usual spacing of a key's events, which is the step of its forecasts."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.models.core.calendar import DAY, MONTH
from streambayes.pytree import Pytree

_TOLERANCE = 0.15
"""Gaps that differ by no more than this share are alike, as February and March are."""
_MOST_VOTES = 32
_MEAN_RATE = 1 / 8
_CALENDAR_SLACK = {DAY: 7200.0, MONTH: 5.0 * DAY}
"""How far any run of local days, or of months, can be from so many mean ones."""


class Spacing(Pytree):
    """The commonest gap between distinct times, by Boyer and Moore's majority vote.

    So nights, weekends and missing values leave it as it is. It is all zeros before any gap.
    """

    candidate: Numbers
    """The mean of the recent gaps that voted for it."""
    votes: Numbers
    mean: Numbers
    """A moving average of all gaps, for events that keep no regular spacing."""

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(()), np.zeros(()), np.zeros(()))

    def add(self, gap: Array) -> Self:
        """Return the record after a gap. One of 0 changes nothing."""
        is_gap = gap > 0
        is_alike = jnp.abs(gap - self.candidate) <= _TOLERANCE * self.candidate
        is_for = is_gap & (is_alike | (self.votes == 0))
        votes = jnp.where(is_for, jnp.minimum(self.votes + 1, _MOST_VOTES), self.votes - is_gap)
        moved = jnp.where(votes > 1, self.candidate + (gap - self.candidate) / or_one(votes), gap)
        mean = jnp.where(self.mean > 0, self.mean + _MEAN_RATE * (gap - self.mean), gap)
        candidate = jnp.where(is_for, moved, self.candidate)
        return type(self)(candidate, votes, jnp.where(is_gap, mean, self.mean))

    @property
    def is_regular(self) -> Numbers:
        return self.votes >= 2

    def usual(self, *, is_dated: bool) -> Array:
        """Return the usual gap, or 0. Local days and calendar months have their mean length."""
        is_typical = (self.candidate < 2 * self.mean) & (self.mean < 2 * self.candidate)
        gap = jnp.where(self.is_regular | is_typical, self.candidate, self.mean)
        for unit, slack in _CALENDAR_SLACK.items() if is_dated else ():
            whole = jnp.round(self.candidate / unit) * unit
            is_whole = jnp.abs(self.candidate - whole) * jnp.maximum(self.votes, 1) <= slack
            gap = jnp.where(is_whole & (whole > 0) & (self.is_regular | is_typical), whole, gap)
        return gap
