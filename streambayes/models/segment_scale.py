"""Scoring normal segments in the data's own unit, where no prior gives one."""

import math
from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.models.halving import log2_1p
from streambayes.models.model import Model
from streambayes.models.moments import Moments
from streambayes.models.segment_judge import Judge
from streambayes.pytree import static

_DF = 3
_CAUCHY_SDS = 2
_ROUNDING = 2.0**-50
_TINY, _HUGE = 1e-300, 1e300
_MEMORY = 1000
_STEP_FALL, _STEP_RISE = 0.85, 1.02
"""The most that one move changes the step by, so that one odd value among counts does not."""
_LONGEST_MOVE = 3
"""In sds. Unbounded, one jump would look like a strong correlation."""
_LEAST_WORTH = 0.1
"""Above 0, so that a series that drifts far enough has changed in the end."""


class ScaleJudge(Judge):
    """A run's mean has a flat prior, and its variance one worth 3 events at the likeliest run's.

    A run's first event is Cauchy about the likeliest run's mean, with twice its sd for a scale.

    No variance is less than half the square of the step between successive values. A density would
    otherwise grow without bound on ties, and make a segment of each run of them. A move that holds,
    as a new price does, is no sign of such a step: the step is set by two moves in a row, and is
    not applied to a third equal value that differs from the likeliest run's.

    An event is worth (1 − ρ) / (1 + ρ) independent ones, or every swell of a correlated series
    would be a segment. Squared moves over two events are 1 + ρ times those over one, on average,
    and a change of level spoils only two of them, where it would spoil every deviation from a mean.
    """

    variance: Numbers
    last: Numbers
    before_last: Numbers
    step: Numbers
    """A low quantile of the recent moves. It is 0 until there have been two in a row."""
    moves: Numbers
    double_moves: Numbers
    logarithmic: bool = static()

    @classmethod
    def empty(cls, *, logarithmic: bool) -> Self:
        zero = np.zeros(())
        return cls(zero, zero, zero, zero, zero, zero, logarithmic)

    def score(
        self, prior: Model, runs: Moments, leader: Moments, event: Sequence[Numbers]
    ) -> tuple[Self, Array, Array]:
        x = jnp.log(event[0]) if self.logarithmic else event[0]
        after = self._after(x, leader)
        has_held = (x == self.last) & (x == self.before_last)
        is_new_level = has_held & (leader.gap_to(x) ** 2 > 2 * after.variance)
        judge = after.replace(step=jnp.where(is_new_level, 0.0, after.step))
        # The Cauchy is Student's with one degree of freedom, so one formula serves every run.
        new = runs.count == 0
        df = jnp.where(new, 1.0, runs.count + (_DF - 1))
        squares = jnp.maximum(runs.squares + _DF * judge.variance, df * judge._least())
        squares = jnp.where(new, _CAUCHY_SDS**2 * judge._unit(), squares + squares / runs.count)
        gap = jnp.where(new, leader.gap_to(x), runs.gap_to(x))
        tail = (df + 1) * log2_1p(jnp.minimum(gap * gap / squares, _HUGE))
        width = squares / (judge._unit() * jnp.where(new, 4 / math.pi, _squared_peak(df)))
        # A factor that all runs share keeps the logarithm's argument above 1.
        twice = tail + log2_1p(jnp.minimum(2.0**64 * width, _HUGE) - 1)
        # XLA stores a quotient, where it would work out a product again for each of its uses.
        return after, twice * df / (2 * df), runs.count < _DF

    def worth(self) -> Numbers:
        ratio = jnp.maximum(2 * self.moves - self.double_moves, 0) / or_one(self.double_moves)
        return jnp.where(self.double_moves > self.moves, jnp.maximum(ratio, _LEAST_WORTH), 1.0)

    def _after(self, x: Numbers, leader: Moments) -> Self:
        moved, started = jnp.abs(x - self.last), leader.count > 1
        real = (leader.count > 0) & (moved > _ROUNDING * jnp.abs(x))
        variance = (leader.squares + _DF * self.variance) / (leader.count + (_DF - 1))
        judge = self.replace(
            variance=jnp.where(started, variance, self.variance),
            last=x,
            before_last=self.last,
            step=jnp.where(real, self._step_after(x, leader), self.step),
        )

        def added(total: Numbers, earlier: Numbers) -> Array:
            square = jnp.minimum((x - earlier) ** 2 / judge._unit(), _LONGEST_MOVE**2)
            return jnp.where(started, (1 - 1 / _MEMORY) * total + square, total)

        return judge.replace(
            moves=added(self.moves, self.last),
            double_moves=added(self.double_moves, self.before_last),
        )

    def _step_after(self, x: Numbers, leader: Moments) -> Array:
        """The step after a move to `x`."""
        moved, earlier = jnp.abs(x - self.last), jnp.abs(self.last - self.before_last)
        # A run takes its first events whatever they are, so an outlier among them sets no step.
        is_second = (leader.count > _DF) & (earlier > _ROUNDING * jnp.abs(x))
        step = jnp.clip(moved, _STEP_FALL * self.step, _STEP_RISE * self.step)
        # Three different values in a row show that the step is no coarser than their moves.
        is_onward = is_second & (x != self.before_last)
        step = jnp.where(is_onward, jnp.minimum(step, jnp.maximum(moved, earlier)), step)
        step = jnp.where(leader.squares > 0, step, moved)
        return jnp.where(self.step > 0, step, is_second * moved)

    def _least(self) -> Array:
        finest = jnp.maximum(self.step, _ROUNDING * jnp.abs(self.last))
        return jnp.maximum(finest * finest / 2, _TINY)

    def _unit(self) -> Array:
        return jnp.maximum(self.variance, self._least())


def _squared_peak(df: Array) -> Array:
    """4 (Γ((df + 1) / 2) / Γ(df / 2))², to 1e-4 from df = 3, by Brouncker's continued fraction."""
    y = 2 * df - 1
    return y + (4 * y * y + 25) / (y * (8 * y * y + 68))
