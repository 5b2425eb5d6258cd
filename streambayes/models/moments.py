"""Running summaries of real numbers that keep their digits however many there are."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.pytree import Pytree


def carry(high: Numbers, low: Numbers) -> tuple[Numbers, Numbers]:
    """high + low as the nearest float, and what that rounding left out."""
    total = high + low
    return total, low - (total - high)


def scaled(sums: Any, weight: Numbers) -> Any:
    """A summary whose every number is a sum over events, with each event counted `weight` times."""
    return jax.tree.map(lambda total: weight * total, sums)


class Moments(Pytree):
    """The count, the mean and the sum of squares about it.

    Centred, because Σx² cancels for timestamps. The mean is `mean + mean_low`: without the low
    part, each deviation would inherit the rounding of a mean far larger than the spread.
    """

    count: Numbers
    mean: Numbers
    mean_low: Numbers
    squares: Numbers

    @classmethod
    def empty(cls) -> Self:
        return cls(*(np.zeros(()) for _ in range(4)))

    def gap_to(self, x: Numbers) -> Numbers:
        """x less the mean."""
        return (x - self.mean) - self.mean_low

    def add(self, x: Numbers) -> Self:
        count, gap = self.count + 1, self.gap_to(x)
        step = gap / count
        mean, mean_low = carry(self.mean, self.mean_low + step)
        return type(self)(count, mean, mean_low, self.squares + gap * (gap - step))

    def combine(self, other: Self) -> Self:
        # Stepping from the larger side keeps the step small, and exactly 0 if the other is empty.
        first = self.count >= other.count
        large = jax.tree.map(lambda x, y: jnp.where(first, x, y), self, other)
        small = jax.tree.map(lambda x, y: jnp.where(first, y, x), self, other)
        count, gap = large.count + small.count, large.gap_to(small.mean) + small.mean_low
        step = gap * small.count / or_one(count)
        mean, mean_low = carry(large.mean, large.mean_low + step)
        squares = large.squares + small.squares + gap * step * large.count
        return type(self)(count, mean, mean_low, squares)

    def decay(self, weight: Numbers) -> Self:
        return self.replace(count=weight * self.count, squares=weight * self.squares)
