"""A run's centre and scale, estimated so that no one value can move them far."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.models.core.summary import Moments
from streambayes.pytree import Pytree

DF = 7
"""Student's degrees of freedom. Fewer would be slower to see a normal's variance change."""
PRIOR_EVENTS = 3
"""The worth of the prior on a run's scale. A run takes as many first events whatever they are."""
_CENTRE_GAIN, _SCALE_GAIN = 1.25, 2.0
"""These lengthen the steps of EM to about Newton's, or a fit would never forget a poor start."""
_WILD_NEARNESS = 1e-8
"""A value that is further out does not pull at all, so that a constant's fit stays exact."""
_NORMAL_SCALE = 0.79
"""The squared scale of the Student that best fits a standard normal."""


class StudentFit(Pytree):
    """The centre and the scale of a Student's distribution, fitted to a run by online EM."""

    summary: Moments
    offset: Numbers
    """The centre less the summary's mean, so that it keeps that mean's digits."""
    squares: Numbers
    """The squared scale times count − 1."""

    @classmethod
    def of(cls, summary: Moments, offset: Numbers, squares: Numbers) -> Self:
        """Return a run's fit. In an older checkpoint it has none, and starts from its summary."""
        is_fitted = (squares > 0) & (summary.count > 1)
        return cls(summary, offset, jnp.where(is_fitted, squares, _NORMAL_SCALE * summary.squares))

    @property
    def count(self) -> Numbers:
        return self.summary.count

    def deviation(self, x: Numbers) -> Numbers:
        """Return x less the centre."""
        return self.summary.deviation(x) - self.offset

    @property
    def per_event(self) -> Array:
        """About 1 / (count − 3), but finite for a short run.

        It turns squares into the squared scale of a predictive, which is wider than the fit since
        the centre and the scale are both uncertain.
        """
        share = 1 / (self.count + 1)
        return jnp.asarray(share * (1 + 4 * share))

    def add(self, x: Numbers, nearness: Array, is_taken: Array) -> tuple[Array, Array]:
        """Return the offset and the squares after a value, which the summary takes if `is_taken`.

        `nearness` is 1 / (1 + t² / df), so that the further out the value is, the less it pulls.
        """
        count, gap, is_short = self.count, self.deviation(x), self.count < PRIOR_EVENTS
        is_used = nearness > _WILD_NEARNESS
        pull, share = jnp.where(is_used, (DF + 1) / DF * nearness, 0.0), 1 / (count + 1)
        moved = _CENTRE_GAIN * pull * gap - jnp.where(is_taken, self.summary.deviation(x), 0.0)
        square, usual = gap * gap * (1 - share), self.squares * self.per_event
        # A value that the summary does not count must still move the scale, but add no event.
        later = jnp.where(is_taken, usual, 0.0) + _SCALE_GAIN * (pull * square - usual)
        return (
            jnp.where(is_short, 0.0, self.offset + moved * share),
            self.squares + jnp.where(is_short, square, jnp.where(is_used, later, 0.0)),
        )
