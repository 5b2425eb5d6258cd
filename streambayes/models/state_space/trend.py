"""The local linear trend model, and its filter written out for speed."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.inference.information_filter import Belief, InformationForm, Innovation
from streambayes.models.state_space.grid import SLOPE_AXIS, WALK_AXIS
from streambayes.models.state_space.summary import FilterSummary
from streambayes.models.state_space.time_series import TimeSeriesModel
from streambayes.pytree import Pytree


class TrendFilter(Pytree):
    """The information filter for a level and a slope, written out since it runs at every event.

    In units of the noise:

        level + lag · slope ~ Normal(height, 1 / height_precision)
        slope ~ Normal(rise, 1 / rise_precision)
    """

    height: Numbers
    height_precision: Numbers
    lag: Numbers
    rise: Numbers
    rise_precision: Numbers

    @classmethod
    def from_information(cls, belief: InformationForm) -> Self:
        targets, precisions = belief.targets, belief.precisions
        return cls(targets[0], precisions[0], belief.rows[0, 1], targets[1], precisions[1])

    def information(self) -> InformationForm:
        """Return the same belief in the general form."""
        zero, one = jnp.zeros_like(self.lag), jnp.ones_like(self.lag)
        rows = jnp.array([[one, self.lag], [zero, one]])
        targets = jnp.stack([self.height, self.rise])
        precisions = jnp.stack([self.height_precision, self.rise_precision])
        return InformationForm(precisions, rows, targets, jnp.array([1.0, 0.0]))

    def predict_and_update(
        self, gap: Array, alone: Array, shared: Array, value: Array
    ) -> tuple[Self, Innovation]:
        """Return the filter after a `gap` and then a value, and that value's innovation.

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
        # One division, which XLA keeps apart from the logarithm that follows.
        gains = jnp.where(self.height_precision > 0, total, 1.0)
        gains *= jnp.where(rise_precision > 0, after, or_one(gained))
        growth = gains / (or_one(self.height_precision) * or_one(rise_precision))
        error = miss + lag * self.rise
        return line, Innovation(weight * error**2, growth, error)


class Trend(TimeSeriesModel):
    """A level that follows a slope, while both take random walks: the local linear trend.

    After a gap of d steps the level has gained d · slope, and with drift variances a for the level
    and b for the slope, the two have gained the covariance

        a · [[d, 0], [0, 0]] + b · [[d³/3, d²/2], [d²/2, d]]

    `drift_sd` is the pair (√a, √b), or √b alone for a smooth trend, where a = 0. If it is not
    given, both are learned, as is `noise_sd`. `mean` and `sd` are for the first event, as one
    number or a pair. The start is flat without them.

    Args:
        noise_sd: The standard deviation of a value about what the model expects. It is learned if
            not given.
        step: The unit of time for the drift, in the unit of the events' times.
        drift_sd: The standard deviations of the level's and the slope's drift over one step.
        mean: The prior's means for the level and the slope at the first event.
        sd: The prior's standard deviations for them, which need `noise_sd`.
        season: The length of a pattern that repeats, in the unit of the events' times, or a list
            of up to four.
        harmonics: If given, each season is a sum of so many waves, and not a curve through knots.
        timezone: The zone whose clocks and calendar the seasons and forecasts follow. The times
            must then be seconds since 1970.
        forecast: How far ahead `marginals` forecasts: a duration, or several in a list or under
            labels.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(Trend(noise_sd=1, drift_sd=0), [1, 3, 4, 8], time=[0, 1, 2, 3])
        >>> print(state.posterior().mean().round(9), f"{state.predictive(10).mean():.6g}")
        [7.3 2.2] 22.7
    """

    name: ClassVar[str] = "trend"
    _names = "level", "slope"
    _drift_axes = WALK_AXIS, SLOPE_AXIS

    def empty(self) -> FilterSummary:
        summary = super().empty()
        if self.season is not None:
            return summary
        return summary.replace(belief=TrendFilter.from_information(summary.belief))

    def _given_drift(self) -> Array:
        alone = not np.ndim(self.drift_sd)
        return jnp.stack([0.0, self.drift_sd]) if alone else super()._given_drift()

    def _unit_variances(self, gap: Array) -> Array:
        return jnp.stack([gap, gap**3])

    def _variances(self, gap: Array) -> tuple[Array, Array]:
        """Return the drift over a gap, as independent moves along (1, 0) and (gap / 2, 1)."""
        level, slope = self._rates()
        return gap * (level + slope * (gap * gap / 12)), gap * slope

    def _drift_components(self, gap: Array) -> tuple[Array, Array]:
        return jnp.array([[1.0, 0.0], [gap / 2, 1.0]]), jnp.stack(self._variances(gap))

    def _advance(self, gap: Array) -> Belief:
        return self._belief.shear(gap[None])

    def _design_before(self, design: Array, gap: Array) -> Array:
        return design.at[1].add(gap * design[0])

    def _predict_and_update(
        self, gap: Array, design: Array, value: Array
    ) -> tuple[Any, Innovation]:
        if self.season is not None:
            return super()._predict_and_update(gap, design, value)
        line: TrendFilter = self.summary.belief
        return line.predict_and_update(gap, *self._variances(gap), value)
