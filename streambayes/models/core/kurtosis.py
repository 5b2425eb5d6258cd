"""A running estimate of how heavy the tails of a model's errors are, and so what an outlier is."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.pytree import Pytree

_MEMORY = 5000
"""About how many of the latest errors count."""
_OUTLIER_SQUARE = 16
_SDS_PER_KURTOSIS = 2
_MARGIN = 8
"""Over √n, this is as much excess kurtosis as n normal errors often show."""


class RunningKurtosis(Pytree):
    """The fading sums of the second and fourth powers of standardised errors."""

    count: Numbers
    squares: Numbers
    fourths: Numbers

    @classmethod
    def empty(cls) -> Self:
        return cls(*(np.zeros(()) for _ in range(3)))

    @classmethod
    def of(cls, errors: Array, count: Numbers) -> Self:
        """Return the sums for `count` errors in any unit, which may be padded with zeros."""
        squares = count * (errors * errors / or_one(errors @ errors))
        return cls(1.0 * count, squares.sum(), squares @ squares)

    def add(self, square: Numbers, is_outlier: Numbers, is_counted: Numbers) -> Self:
        """Return the sums after one more squared error, if that `is_counted`.

        An outlier counts as a small one, or a few wild values would make room for the next.
        """

        def added(total: Numbers, term: Numbers) -> Array:
            return jnp.where(is_counted, (1 - 1 / _MEMORY) * total + term, total)

        square = jnp.where(is_outlier, jnp.minimum(square, _OUTLIER_SQUARE), square)
        fourths = added(self.fourths, square * square)
        return type(self)(added(self.count, 1.0), added(self.squares, square), fourths)

    @property
    def extra_sds(self) -> Array:
        """How many sds further out an outlier must lie among these errors than among normal ones.

        It is about 10 for exponential errors, and grows with the largest that a heavy tail gives.
        """
        kurtosis = self.count * self.fourths / or_one(self.squares * self.squares)
        excess = kurtosis - 3 - _MARGIN / jnp.sqrt(or_one(self.count))
        return _SDS_PER_KURTOSIS * jnp.maximum(excess, 0.0)


def student_factor(df: Numbers) -> Array:
    """Return about how much a squared limit must grow, where the sd is itself an estimate."""
    return jnp.square(1 + 5 / jnp.maximum(df, 1.0))
