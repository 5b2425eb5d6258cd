"""The values of a series' latest steps, in a ring, and the range of all its values."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.continuous.box_cox import BoxCox
from streambayes.pytree import Pytree, put_entry, take_entry

TRANSFORMS = np.array([1.0, 0.5, 0.0])
"""The Box–Cox powers: no transform, the square root and the logarithm."""
FILLED, OBSERVED, OUTLIER = range(3)
"""The kinds of step. The first had no event. It and an outlier hold the model's own forecast."""
_KINDS_IN_WORD = 24
"""Of two bits each, in a whole number that a float64 holds exactly."""
SAMPLE_STEPS = 21 * _KINDS_IN_WORD
"""The most steps that are summed at once. XLA leaves longer sums to a library, outside its loop."""
_WIDEST_CURVE = 1e-6
"""A transform is straight below this share of the largest value, lest its slope there explode."""


class History(Pytree):
    """A ring with a value and a row of features for each of the latest steps.

    NaN is a step that had neither an event nor a forecast. Lag 1 is the latest step.
    """

    values: Numbers
    features: Numbers
    packed_kinds: Numbers
    steps: Numbers
    """How many steps have been added."""
    moved_steps: Numbers
    """The values of so many first steps have been moved to the level after a jump."""

    @classmethod
    def empty(cls, size: int, features: int) -> Self:
        kinds, zero = np.zeros(-(-size // _KINDS_IN_WORD)), np.zeros(())
        return cls(np.full(size, np.nan), np.zeros((size, features)), kinds, zero, zero)

    def places(self, lags: Numbers) -> Array:
        """Return where in the ring the steps at these lags are. They are at most its size."""
        size = len(self.values)
        places = (self.steps.astype(np.int64) % size - lags).astype(np.int32)
        return jnp.where(places < 0, places + size, places)

    def kinds(self, places: Numbers) -> Numbers:
        words = jnp.take(self.packed_kinds, places // _KINDS_IN_WORD, mode="clip")
        return words.astype(np.int64) >> 2 * (places % _KINDS_IN_WORD) & 3

    def with_first(self, values: Array, kinds: Array) -> Self:
        """Return the history with new values and kinds at its first places, in whole words."""
        words = jnp.pad(kinds, (0, -len(kinds) % _KINDS_IN_WORD)).reshape(-1, _KINDS_IN_WORD)
        words = (words * 4.0 ** np.arange(_KINDS_IN_WORD)).sum(1)
        return self.replace(
            values=jnp.concatenate([values, self.values[len(values) :]]),
            packed_kinds=jnp.concatenate([words, self.packed_kinds[len(words) :]]),
        )

    def add(self, value: Array, features: Array, kind: Array) -> Self:
        place = self.places(0)
        word, shift = place // _KINDS_IN_WORD, 2 * (place.astype(np.int64) % _KINDS_IN_WORD)
        others = take_entry(self.packed_kinds, word).astype(np.int64) & ~(3 << shift)
        return self.replace(
            values=put_entry(self.values, place, value),
            features=put_entry(self.features, place, features),
            packed_kinds=put_entry(self.packed_kinds, word, 1.0 * (others | kind << shift)),
            steps=self.steps + 1,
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
        has_zero_count = (self.are_whole > 0) & (self.least == 0)
        low = jnp.maximum(
            jnp.where(has_zero_count, 1.0, self.least_positive), _WIDEST_CURVE * self.most
        )
        return BoxCox(power, *(jnp.where(self.most > 0, end, 1.0) for end in (low, self.most)))

    def allows(self, power: Numbers) -> Array:
        """Return whether all values have this transform: none below 0, and for the log, none at."""
        return jnp.asarray((power == 1) | jnp.where(power == 0, self.least > 0, self.least >= 0))

    def floor(self, power: Numbers) -> Array:
        """Return 0 if the values look like counts or amounts, and otherwise −∞."""
        is_bounded = (self.least >= 0) & ((self.are_whole > 0) | (self.least == 0) | (power < 1))
        return jnp.where(is_bounded, 0.0, -np.inf)
