"""Tells a lone outlier from a jump to a new level, an outage and a new part of the pattern."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.models.autoregression.bank import Fit
from streambayes.models.autoregression.history import OUTLIER, SAMPLE_STEPS, History
from streambayes.pytree import select_tree

_SDS, _BASELINE_SDS = 6, 3
"""A surprise misses its forecast by so many of its sds, and of those of repeating the last season.

Those that follow one need half as many. The second limit spares what is only a large innovation.
"""
_TRUSTED_STEPS = 4
_LEAST_SHARE = 0.1
"""Forecasts below this share of the history's mean, as at night, are too small to give a ratio."""


def measure_surprise(fit: Fit, error: Array, variance: Array) -> Array:
    """Return an error of this variance over the limit beyond which it is a surprise."""
    by_baseline = fit.baseline_noise * fit.squared_limit(_BASELINE_SDS)
    return error / jnp.sqrt(jnp.maximum(variance * fit.squared_limit(_SDS), by_baseline))


class Streak(NamedTuple):
    """The latest steps, if they were all surprises on one side.

    From the fourth on, forecasts start from their level. The history moves to it only after half a
    season, which makes it a jump. So an incident that ends sooner leaves no trace.
    """

    length: Numbers
    total_value: Numbers
    total_forecast: Numbers

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(()), np.zeros(()), np.zeros(()))

    def add(
        self, value: Array, forecast: Array, surprise: Array, history: History, seasons: Array
    ) -> tuple[Self, Array, Array]:
        """Return the streak after a step, whether that is an outlier, and whether it is a jump."""
        goes_on = surprise * jnp.sign(self.total_value - self.total_forecast) > 0.5
        # A surprise that also came a season ago is part of the pattern. The first season's
        # are judged when it is over.
        came = (seasons > 0) & (history.kinds(history.places(seasons)) == OUTLIER)
        is_pattern = came.any() | (history.steps < jnp.minimum(seasons[0], SAMPLE_STEPS))
        is_surprise = (goes_on | (abs(surprise) > 1)) & ~is_pattern
        # Zeros keep no pattern, so a fall to them is an outage and not a new level.
        is_outage = (value == 0) & (seasons[0] > 0)
        length, values, forecasts = select_tree(goes_on, self, self.empty())
        longer = type(self)(length + 1, values + value, forecasts + forecast)
        ended = select_tree(jnp.isnan(value), self, self.empty())
        streak = select_tree(is_surprise & ~is_outage, longer, ended)
        # Until the longest season has passed, a streak may be a part of it, such as a weekend.
        is_mature = history.steps >= seasons.max()
        is_complete = streak.length >= jnp.maximum(_TRUSTED_STEPS, is_mature * seasons[0] / 2)
        return streak, is_surprise & ~is_complete, is_complete & is_mature

    @property
    def is_trusted(self) -> Array:
        return jnp.asarray(self.length >= _TRUSTED_STEPS)

    def move(self, history: History, is_relative: Array) -> History:
        """Return the history at the level after the jump: scaled, or else shifted."""
        usual = (
            jnp.nanmean(history.values[:: 1 + len(history.values) // SAMPLE_STEPS]) * self.length
        )
        is_relative &= (self.total_value > 0) & (self.total_forecast > _LEAST_SHARE * abs(usual))
        scaled = history.values * (self.total_value / or_one(self.total_forecast))
        shifted = history.values + (self.total_value - self.total_forecast) / self.length
        values = jnp.where(is_relative, scaled, shifted)
        return history.replace(values=values, moved_steps=history.steps)
