"""The values of a series' latest steps, in a ring, and the range of all its values."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.continuous.box_cox import BoxCox
from streambayes.pytree import Pytree, put_entry, take_entry

_FLAGS_IN_WORD = 32
_WIDEST_CURVE = 1e-6
"""A transform is straight below this share of the largest value, lest its slope there explode."""


class History(Pytree):
    """A ring with a value and a row of features for each of the latest steps.

    A step that had no event, or an outlier, holds the model's own forecast. NaN is a step for which
    there was none. Lag 1 is the latest step.
    """

    values: Numbers
    features: Numbers
    flags: Numbers
    """A bit for each place in the ring, which is set if its value was observed."""
    steps: Numbers
    """How many steps have been added."""

    @classmethod
    def empty(cls, size: int, features: int) -> Self:
        flags = np.zeros(-(-size // _FLAGS_IN_WORD))
        return cls(np.full(size, np.nan), np.zeros((size, features)), flags, np.zeros(()))

    def places(self, lags: Numbers) -> Array:
        """Return where in the ring the steps at these lags are. They are at most its size."""
        size = len(self.values)
        places = (self.steps.astype(np.int64) % size - lags).astype(np.int32)
        return jnp.where(places < 0, places + size, places)

    def were_observed(self, places: Numbers) -> Array:
        words = jnp.take(self.flags, places // _FLAGS_IN_WORD, mode="clip").astype(np.int64)
        return words >> places % _FLAGS_IN_WORD & 1 > 0

    def without_flags(self, mask: Array) -> Self:
        """Return the history with the observed places of a mask marked as filled."""
        bits = jnp.pad(mask, (0, -len(mask) % _FLAGS_IN_WORD)).reshape(-1, _FLAGS_IN_WORD)
        return self.replace(flags=self.flags - (bits * 2.0 ** np.arange(_FLAGS_IN_WORD)).sum(1))

    def add(self, value: Array, features: Array, is_observed: Array) -> Self:
        place = self.places(0)
        word, bit = place // _FLAGS_IN_WORD, 1 << place.astype(np.int64) % _FLAGS_IN_WORD
        others = take_entry(self.flags, word).astype(np.int64) & ~bit
        return type(self)(
            put_entry(self.values, place, value),
            put_entry(self.features, place, features),
            put_entry(self.flags, word, (others | bit * is_observed).astype(np.float64)),
            self.steps + 1,
        )


class Range(Pytree):
    """The extremes of the observed values, which decide the transforms that suit them."""

    least: Numbers
    least_positive: Numbers
    most: Numbers
    are_whole: Numbers

    @classmethod
    def empty(cls) -> Self:
        return cls(*map(np.float64, (np.inf, np.inf, -np.inf, 1)))

    def include(self, values: Array) -> Self:
        """Return the range with a vector of further values, of which NaN counts for nothing."""
        is_known = ~jnp.isnan(values)
        return type(self)(
            jnp.where(is_known, values, np.inf).min(initial=self.least),
            jnp.where(values > 0, values, np.inf).min(initial=self.least_positive),
            jnp.where(is_known, values, -np.inf).max(initial=self.most),
            self.are_whole * (~is_known | (values == jnp.round(values))).all(),
        )

    def transform(self, power: Numbers) -> BoxCox:
        """Return the transform that is curved over the positive values, and straight beyond."""
        low = jnp.maximum(self.least_positive, _WIDEST_CURVE * self.most)
        return BoxCox(power, *(jnp.where(self.most > 0, end, 1.0) for end in (low, self.most)))

    def allows(self, power: Numbers) -> Array:
        """Return whether all values have this transform: none below 0, and for the log, none at."""
        return jnp.asarray((power == 1) | jnp.where(power == 0, self.least > 0, self.least >= 0))

    def floor(self, power: Numbers) -> Array:
        """Return 0 if the values look like counts or amounts, and otherwise −∞."""
        is_bounded = (self.least >= 0) & ((self.are_whole > 0) | (self.least == 0) | (power < 1))
        return jnp.where(is_bounded, 0.0, -np.inf)
