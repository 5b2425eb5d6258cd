"""The events of the latest step, which may yet get more, and how events vary within a step."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.models.autoregression.history import TRANSFORMS, Range
from streambayes.pytree import Pytree

_MEMORY = 2000
"""In events."""
_MOST_SDS = 8
"""An event that is further from its step's mean adds to the spread as if it were this far."""


class OpenStep(Pytree):
    """The mean value and features of the latest step's events, and running means over all events.

    An event's deviation is from the mean of the earlier events of its step, and 0 for the first.
    `offset` and `spread` have an entry for each transform.
    """

    count: Numbers
    value: Numbers
    ends: Numbers
    """The least and the greatest value."""
    features: Numbers
    events: Numbers
    usual_features: Numbers
    repeats: Numbers
    """The share of events that were not the first of their step."""
    offset: Numbers
    """The mean deviation, which a curved transform makes negative."""
    spread: Numbers
    """The variance of an event about the mean of its step's events."""

    @classmethod
    def empty(cls, features: int) -> Self:
        zero, row, each = np.zeros(()), np.zeros(features), np.zeros(len(TRANSFORMS))
        return cls(zero, zero, np.zeros(2), row, zero, row, zero, each, each)

    @property
    def within(self) -> Numbers:
        """The variance of an event about its step's true mean."""
        return self.spread / or_one(self.repeats)

    def extra_noise(self) -> Numbers:
        """Return the variance that `value` has beyond that of a step with the usual events."""
        return self.within * jnp.maximum(1 / or_one(self.count) - (1 - self.repeats), 0)

    def add(self, value: Array, features: Array, is_new: Array, seen: Range, noise: Array) -> Self:
        """Return this after an event, which begins a step if `is_new`. `noise` is a step's."""
        count, events = jnp.where(is_new, 1.0, self.count + 1), self.events + 1
        earlier = jnp.where(is_new, value, self.ends)
        ends = jnp.stack([jnp.minimum(earlier[0], value), jnp.maximum(earlier[1], value)])
        transform = seen.include(ends).transform(TRANSFORMS)
        most = _MOST_SDS * jnp.sqrt(jnp.where(noise > 0, noise + self.within, np.inf))
        deviation = jnp.clip(transform.apply(value) - transform.apply(self.value), -most, most)
        deviation, share = jnp.where(is_new, 0.0, deviation), 1 / jnp.minimum(events, _MEMORY)
        return type(self)(
            count,
            jnp.where(is_new, value, self.value + (value - self.value) / count),
            ends,
            jnp.where(is_new, features, self.features + (features - self.features) / count),
            events,
            self.usual_features + share * (features - self.usual_features),
            self.repeats + share * (~is_new - self.repeats),
            self.offset + share * (deviation - self.offset),
            self.spread + share * (deviation**2 * (count - 1) / count - self.spread),
        )
