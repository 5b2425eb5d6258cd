"""The local level model, and the season and forecasts that it shares with the trend model."""

from dataclasses import field
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.models.core.calendar import check_forecast, label_forecasts
from streambayes.models.core.inputs import NO_TIME, Input, Support
from streambayes.models.core.model import Marginals
from streambayes.models.core.priors import Positive, check_parameter
from streambayes.models.core.wrapper import TIME
from streambayes.models.state_space.base import StateSpaceModel
from streambayes.models.state_space.filter import FilterSummary
from streambayes.models.state_space.grid import WALK_GRID
from streambayes.pytree import static

_HARMONICS = Support("a whole number from 1 to 50", low=1, high=50, whole=True)
_USUAL_HARMONICS = 6
"""Enough for any pattern over the days of a week, or the months of a year."""


class TimeSeriesModel(StateSpaceModel):
    """Base of the models whose value is a drifting level, plus any repeating pattern, plus noise.

    The pattern is a sum of sines and cosines with a flat prior. A wave that the events' times
    cannot tell from slower ones is left out, so nothing is reported until a season has passed.
    """

    season: Positive = field(default=None, kw_only=True)
    forecast: Any = field(default=None, kw_only=True)
    harmonics: Any = static(default=None)

    inputs = Input("value"), TIME

    def __post_init__(self) -> None:
        if self.season is not None:
            waves = _USUAL_HARMONICS if self.harmonics is None else self.harmonics
            self._set_fields(harmonics=int(check_parameter("harmonics", waves, _HARMONICS)))
        elif self.harmonics is not None:
            raise UsageError("harmonics says how detailed the season is. Give --season too.")
        self._set_fields(forecast=check_forecast(self.forecast))
        super().__post_init__()

    def empty(self) -> FilterSummary:
        summary = super().empty()
        # With a season, `seen` is the time of the first event, from which phases are measured.
        return summary if self.season is None else summary.replace(seen=np.zeros(()))

    def observe(self, value: Numbers, time: Numbers = NO_TIME) -> Any:
        return self._observe_event(value, time)

    def predictive(self, time: Any = NO_TIME) -> Univariate:
        """Return the distribution of the value at a time. It is NaN before the latest event.

        Args:
            time: One time, or an array of them. By default, one step after the latest.
        """
        return self._predictive(time)

    @property
    def _has_proper_start(self) -> bool:
        return self.sd is not None and self.season is None

    def _drift_shares(self) -> Array:
        return jnp.eye(len(self._names))

    def _initial_state(self) -> tuple[Numbers, Numbers]:
        padding = np.eye(len(self._names) + 2 * (self.harmonics or 0), len(self._names))
        mean, precision = super()._initial_state()
        return padding @ mean, padding @ precision

    def _record_inputs(self, time: Array, *given: Any) -> FilterSummary:
        summary: FilterSummary = self.summary
        if self.season is None:
            return summary
        return summary.replace(seen=jnp.where(summary.used > 0, summary.seen, time))

    def _design(self, time: Array, *given: Any) -> Array:
        """Return 1 for the level, 0 for any slope, and then the season's waves at this time."""
        level = jnp.eye(len(self._names))[0]
        if self.season is None:
            return level
        turns = (time - self.summary.seen) % self.season / self.season
        angles = 2 * np.pi * turns * np.arange(1, self.harmonics + 1)
        waves = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1).ravel()
        # A wave that is only ever seen at its nodes must not be fitted to their rounding errors.
        return jnp.append(level, jnp.where(abs(waves) < 1e-9, 0.0, waves))

    def _is_ready(self) -> Numbers:
        if self.season is None:
            return True
        season_has_passed = self.summary.time - self.summary.seen >= self.season
        return season_has_passed & (self._residual_df() > 0).all()

    def _marginals(self) -> Marginals:
        """Return the parameters now, the season's part of the value now, and the forecasts."""
        now = self._latest_time()
        designs = zip(self._names, self._parameter_designs(), strict=True)
        rows = {name: (design, now, 0.0) for name, design in designs}
        if self.season is not None:
            rows["season"] = self._design(now).at[0].set(0.0), now, 0.0
        for name, ahead in label_forecasts(self.forecast).items():
            rows[name] = self._design(now + ahead), now + ahead, 1.0
        return {tuple(rows): self._project(*map(jnp.array, zip(*rows.values(), strict=True)))}


class Level(TimeSeriesModel):
    """A level that takes a random walk in continuous time: the local level model.

        value ~ Normal(level, noise_sd²)
        level after a gap of d steps ~ Normal(level, d · drift_sd²)

    At the first event the level is Normal(mean, sd²), and flat unless `sd` is given. Whichever of
    `noise_sd` and `drift_sd` is not given is learned.

    Args:
        noise_sd: The standard deviation of a value about what the model expects. It is learned if
            not given.
        step: The unit of time for the drift, in the unit of the events' times.
        drift_sd: The standard deviation of the level's drift over one step.
        mean: The prior's mean for the level at the first event.
        sd: The prior's standard deviation for it, which needs `noise_sd`.
        season: The length of a pattern that repeats, in the unit of the events' times.
        harmonics: How many waves make up the pattern, 6 by default.
        forecast: How far ahead `marginals` forecasts: a duration, or several in a list or under
            labels.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(Level(noise_sd=2, drift_sd=1), [4, 7], time=[0, 4])
        >>> print(state.posterior().mean().round(9), state.predictive(10).sd().round(2))
        [6.] 3.56
    """

    name: ClassVar[str] = "level"
    _names = ("level",)
    _drift_grids = (WALK_GRID,)

    def _unit_variances(self, gap: Array) -> Array:
        return gap[None]

    def _drift_components(self, gap: Array) -> tuple[Array, Array]:
        return jnp.ones((1, 1)), self._rates() * gap
