"""The filter for a level and its slope, written out, since it runs once for every event."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.inference.kalman_information import Information, Surprise
from streambayes.pytree import Pytree


class Line(Pytree):
    """`Information` about two entries, in units of the noise:

    level + lag · slope ~ Normal(height, 1 / height_precision)
    slope ~ Normal(rise, 1 / rise_precision)
    """

    height: Numbers
    height_precision: Numbers
    lag: Numbers
    rise: Numbers
    rise_precision: Numbers

    @classmethod
    def of(cls, belief: Information) -> Self:
        targets, precisions = belief.targets, belief.precisions
        return cls(targets[0], precisions[0], belief.rows[0, 1], targets[1], precisions[1])

    def information(self) -> Information:
        zero, one = jnp.zeros_like(self.lag), jnp.ones_like(self.lag)
        rows, targets = (
            jnp.array([[one, self.lag], [zero, one]]),
            jnp.stack([self.height, self.rise]),
        )
        precisions = jnp.stack([self.height_precision, self.rise_precision])
        return Information(precisions, rows, targets, jnp.array([1.0, 0.0]))

    def drifted(self, directions: Array, variances: Array) -> Self:
        return self.of(self.information().drifted(directions, variances))

    def each(self, change: Callable[[Array], Array]) -> Self:
        changed: Self = jax.tree.map(change, self)
        return changed

    def stepped(
        self, gap: Array, alone: Array, shared: Array, value: Array
    ) -> tuple[Self, Surprise]:
        """After a `gap` and then a value.

        The level drifts by the variance `alone`, and the slope by `shared`, which drags the level
        along for half of the gap.
        """
        lever = self.lag - gap / 2
        shrink = 1 / (1 + self.rise_precision * shared)
        rise_precision = self.rise_precision * shrink
        pull = lever * shared * rise_precision
        lag, height = self.lag - gap - pull, self.height - pull * self.rise
        blur = 1 + self.height_precision * (lever * lever * shared * shrink + alone)

        total = blur + self.height_precision
        kept = self.height_precision / total
        miss, gained = value - height, kept * lag * lag
        after = rise_precision + gained
        inverse = 1 / or_one(after)
        rise = (rise_precision * self.rise - kept * lag * miss) * inverse
        line = type(self)(value - kept * miss, total / blur, kept * lag, rise, after)

        weight = kept * jnp.where(after > 0, rise_precision * inverse, 1.0)
        growth = jnp.where(self.height_precision > 0, total / or_one(self.height_precision), 1.0)
        growth *= jnp.where(rise_precision > 0, after / or_one(rise_precision), or_one(gained))
        return line, Surprise(weight * (miss + lag * self.rise) ** 2, growth)
