"""Keeps a drifting model's learned noise from being set by one event.

The noise and the drift are learned from sums of squared forecast errors, which never fade. So an
event whose error would dwarf that sum is skipped, as a missing value is. A key's first events come
before there is such a sum. They are compared with each other afterwards, and if one of them is an
outlier the filter starts again.
"""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.models.outliers import find_outliers
from streambayes.pytree import Pytree

_SPARE_EVENTS = 11
"""How many more first events are kept than the filter has entries."""
_FIRST_DOUBLINGS = 5
_LEAST_SDS, _LEAST_RATIO = 30, 4
_LONGEST_STREAK = 3
"""More outliers in a row than this are a real jump."""
_FREE_STREAKS, _LARGEST_SHARE = 3, 0.01
"""Outliers that are commoner than this are part of the noise."""


def is_outlying(square: Numbers, total: Numbers, count: Numbers) -> Array:
    """Whether a squared error is far above the mean of `count` earlier ones, and their `total`."""
    return jnp.asarray(square > total * jnp.maximum(_LEAST_SDS**2 / or_one(count), _LEAST_RATIO))


class OutlierRecord(Pytree):
    """What one key has skipped, and its first events. All zeros is right for any key with none."""

    skipped: Numbers
    """The events that are not in the filter, those from before a restart included."""
    streak: Numbers
    """How many of the latest events were outliers."""
    streaks: Numbers
    """How many earlier streaks of outliers there were."""
    first: Numbers
    """The value and features of each of the filter's first events, in a column."""
    recorded: Numbers
    """How many events have been offered to `first`, with none missed."""

    @classmethod
    def empty(cls, entries: int, features: int) -> Self:
        zero = np.zeros(())
        return cls(zero, zero, zero, np.zeros((1 + features, entries + _SPARE_EVENTS)), zero)

    @property
    def is_check_due(self) -> Numbers:
        return self.recorded == self.first.shape[1]

    def first_has_outlier(self, count: Numbers) -> Array:
        """Whether the filter should start again, for a key with `count` events in all."""
        found = find_outliers(self.first, 0, self.first.shape[1], _FIRST_DOUBLINGS)
        values, median = self.first[0], found.median[0]
        is_lone = ((values != median).sum() == 1) & _dwarfs(values, median).any()
        return jnp.asarray((found.mask.any() | is_lone) & self._has_room(count))

    def dwarfs_constant(self, value: Array) -> Array:
        """Whether a value is an outlier in a series that has not varied."""
        return _dwarfs(value, self.first[0, 0])

    def restarted(self, count: Numbers) -> Self:
        return self.replace(skipped=count, streaks=self.streaks + 1, recorded=0 * self.recorded)

    def would_skip(self, count: Numbers) -> Array:
        """Whether an outlier that follows `count` events is to be skipped."""
        is_ready = count - self.skipped >= self.first.shape[1]
        has_room = (self.streak < _LONGEST_STREAK) & self._has_room(count)
        return jnp.asarray(is_ready & has_room)

    def after(self, event: Array, count: Numbers, is_outlier: Array) -> tuple[Self, Array]:
        """The record after an event that follows `count` others, and whether to skip that."""
        used, size = count - self.skipped, self.first.shape[1]
        is_outlier &= used >= size
        skip = is_outlier & self.would_skip(count)
        record = type(self)(
            self.skipped + skip,
            jnp.where(is_outlier, self.streak + 1, 0.0),
            self.streaks + (~is_outlier & (self.streak > 0)),
            jnp.where((np.arange(size) == used)[None], event[:, None], self.first),
            self.recorded + (self.recorded == used),
        )
        return record, skip

    def _has_room(self, count: Numbers) -> Array:
        return jnp.asarray(self.streaks < _FREE_STREAKS + _LARGEST_SHARE * count)


def _dwarfs(value: Array, constant: Array) -> Array:
    """A constant gives no scale but its own size. A constant of 0 gives none, as rare counts do."""
    return (constant != 0) & (jnp.abs(value - constant) > _LEAST_RATIO * jnp.abs(constant))
