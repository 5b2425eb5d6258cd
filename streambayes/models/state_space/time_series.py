"""The seasons and the forecasts that the level and trend models share."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.dates import parse_zone
from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.inference.information_filter import PackedForm
from streambayes.models.core.calendar import (
    DAY,
    add_duration,
    check_forecast,
    check_seasons,
    label_forecasts,
    to_local,
)
from streambayes.models.core.inputs import NO_TIME, Input, Support
from streambayes.models.core.model import Marginals
from streambayes.models.core.priors import check_parameter
from streambayes.models.core.wrapper import TIME
from streambayes.models.state_space.base import StateSpaceModel
from streambayes.models.state_space.seasons import Curves, Pattern, Season, Waves
from streambayes.models.state_space.spacing import Spacing
from streambayes.models.state_space.summary import FilterSummary
from streambayes.pytree import static
from streambayes.spelling import opt

_HARMONICS = Support("a whole number from 1 to 50", low=1, high=50, whole=True)
_MOST_SEASONS = 4
_MOST_LATENESS = 90 * 60
_NEW_WEIGHT = 0.5
"""A time is unknown if it gives a knot so much more weight than any event has."""
_TOO_SHORT = "their events do not yet span a whole season"
_TOO_FEW = "their events are too few to tell the noise from what moves"
_UNSEEN = "they have had no event at that time of the season"


class TimeSeriesModel(StateSpaceModel):
    """Base of the models whose value is a drifting level, plus any repeating pattern, plus noise.

    The pattern has a flat prior, so nothing is reported until the longest season has passed.
    """

    season: Any = static(default=None)
    forecast: Any = field(default=None, kw_only=True)
    harmonics: Any = static(default=None)
    timezone: str | None = static(default=None)

    inputs = Input("value"), TIME
    failures: ClassVar[tuple[str, ...]] = (*StateSpaceModel.failures, _TOO_SHORT, _TOO_FEW, _UNSEEN)
    added_fields: ClassVar[tuple[str, ...]] = ("outliers", "spacing", "window")

    def __post_init__(self) -> None:
        if len(seasons := check_seasons(self.season)) > _MOST_SEASONS:
            raise UsageError(f"season has {len(seasons)} lengths. Give at most {_MOST_SEASONS}.")
        if self.harmonics is not None:
            if not seasons:
                raise UsageError(
                    f"harmonics says how detailed the season is. Give {opt.season} too."
                )
            harmonics = int(check_parameter("harmonics", self.harmonics, _HARMONICS))
            self._set_fields(harmonics=harmonics)
        self._set_fields(
            season=seasons[0] if len(seasons) == 1 else seasons or None,
            forecast=check_forecast(self.forecast),
            timezone=None if self.timezone is None else str(parse_zone(str(self.timezone))),
        )
        super().__post_init__()

    def empty(self) -> FilterSummary:
        summary = super().empty().replace(spacing=Spacing.empty())
        if self._pattern is None:
            return summary
        summary = summary.replace(seen=self._pattern.empty())
        if not self._has_curves:
            return summary
        belief, means = summary.belief, self._pattern.mean_regressors()
        if self.sd is not None:
            # The prior is for the level at the pattern's average, and not at its first knot.
            belief.rows[0, -len(means) :].T[:] = belief.reach[-len(means) :] = means
        return summary.replace(belief=PackedForm.from_information(belief))

    def stored_settings(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        # A pattern that was learned as waves goes on as waves, and in no zone if it had none.
        if self.season is None or fields.get("harmonics") is None:
            return {}
        zone = fields.get("timezone") and self.timezone
        return {"harmonics": self.harmonics or fields["harmonics"], "timezone": zone}

    def observe(self, value: Numbers, time: Numbers = NO_TIME) -> Any:
        return self._observe_event(value, time)

    def predictive(self, time: Any = NO_TIME) -> Univariate:
        """Return the distribution of the value at a time.

        It is NaN before the latest event, and in a part of a season that has had no event.

        Args:
            time: One time, or an array of them. By default, one step after the latest.
        """
        return self._predictive(time)

    @in_float64
    def time_after(self, steps: Array) -> Array:
        spacing, latest = self._usual_spacing(), self.summary.time
        later = jnp.where(spacing > 0, add_duration(latest, spacing, self.timezone, steps), jnp.nan)
        return jnp.where(self.summary.count > 0, jnp.where(steps == 0, latest, later), jnp.nan)

    def season_lengths(self) -> tuple[float, ...]:
        return tuple(season.length for season in self._seasons)

    @in_float64
    def report(self) -> tuple[Marginals, Array, Array | int]:
        marginals, evidence, failure = super().report()
        (marginal,) = marginals.values()
        lacks_centre = jnp.isnan(marginal.loc).reshape(len(marginal.loc), -1).any(1)  # type: ignore[attr-defined]
        reasons = {
            _TOO_SHORT: jnp.logical_not(self._has_whole_season()),
            _TOO_FEW: lacks_centre[: len(self._names)].any() | self._lacks_scale(),
            _UNSEEN: lacks_centre.any(),
        }
        for reason, holds in reasons.items():
            failure = jnp.where((failure < 0) & holds, self.failures.index(reason), failure)
        return marginals, evidence, failure

    @property
    def _seasons(self) -> tuple[Season, ...]:
        lengths = self.season if isinstance(self.season, tuple) else [self.season]
        return tuple(dict.fromkeys(Season.of(each, self.timezone) for each in lengths if each))

    @property
    def _pattern(self) -> Pattern | None:
        if self.season is None:
            return None
        return Waves(self._seasons, self.harmonics) if self.harmonics else Curves(self._seasons)

    @property
    def _has_curves(self) -> bool:
        return isinstance(self._pattern, Curves)

    @property
    def _has_large_filters(self) -> bool:
        return self._has_curves

    @property
    def _has_proper_start(self) -> bool:
        return self.sd is not None and self.season is None

    def _drift_shares(self) -> Array:
        return jnp.eye(len(self._names))

    def _initial_state(self) -> tuple[Numbers, Numbers]:
        regressors = len(self._pattern.mean_regressors()) if self._pattern else 0
        padding = np.eye(len(self._names) + regressors, len(self._names))
        mean, precision = super()._initial_state()
        return padding @ mean, padding @ precision

    def _spent_events(self) -> Numbers:
        """Events that are far apart reach only a few of a curve's knots."""
        if not self._has_curves:
            return super()._spent_events()
        return self._belief.first_filter().rank

    def _record_inputs(self, time: Array, *given: Any) -> FilterSummary:
        summary: FilterSummary = self.summary
        gap = jnp.where(summary.count > 0, time - summary.time, 0.0)
        summary = summary.replace(spacing=summary.spacing.add(gap))
        if self._pattern is None:
            return summary
        seen = self._pattern.record(
            summary.seen, self._align(time, summary), is_first=summary.used <= 0
        )
        return summary.replace(seen=seen)

    def _design(self, time: Array, *given: Any) -> Array:
        """Return 1 for the level, 0 for any slope, and then the pattern's regressors."""
        level = jnp.eye(len(self._names))[0]
        if self._pattern is None:
            return level
        aligned = self._align(time, self.summary)
        return jnp.append(level, self._pattern.regressors(self.summary.seen, aligned))

    def _align(self, time: Array, summary: FilterSummary) -> Array:
        """Return a time of a daily series at the time of day of its first event, if it is near.

        Otherwise a job that runs a little late would seem to show the shape of the day.
        """
        if not self._has_curves or self.timezone is None:
            return time
        since = to_local(time, self.timezone) - to_local(summary.seen.origin, self.timezone)
        lateness, spacing = (since + DAY / 2) % DAY - DAY / 2, summary.spacing.usual(is_dated=True)
        is_near = (spacing > 0) & (spacing % DAY == 0) & (jnp.abs(lateness) <= _MOST_LATENESS)
        return jnp.where(is_near, time - lateness, time)

    def _forecast_design(self, time: Array, *given: Any) -> Array:
        """Return the design at a time, or NaN if the events say nothing of the pattern then.

        Between two steps of a regular series, the pattern is interpolated from theirs.
        """
        if not self._has_curves:
            return self._design(time)
        steps = jnp.round((time - self.summary.time) / or_one(self._usual_spacing()))
        near = self.time_after(steps)
        far = self.time_after(jnp.where(time < near, steps - 1, steps + 1))
        own, at_near, at_far = jax.vmap(self._design)(jnp.stack([time, near, far]))
        between = at_near + (time - near) / (far - near) * (at_far - at_near)
        is_known = jax.vmap(self._is_determined, (0, None))(jnp.stack([own, between]), time)
        between = jnp.where(is_known[1] & self.summary.spacing.is_regular, between, jnp.nan)
        return jnp.where(is_known[0], own, between)

    def _is_determined(self, design: Array, time: Array) -> Array:
        """Return whether the events so far determine a design's value."""
        belief, gap = self._belief.first_filter(), (time - self.summary.time) / self.step
        is_open = belief.project(self._design_before(design, gap))[2].any()
        return jnp.asarray(~is_open & (design < belief.reach + _NEW_WEIGHT).all())

    def _parameter_designs(self) -> Numbers:
        picks = super()._parameter_designs()
        if self._pattern is None:
            return picks
        average = self._pattern.average_regressors(self.summary.seen)
        return jnp.asarray(picks).at[0, len(self._names) :].set(average)

    def _usual_spacing(self) -> Array:
        """Return the usual gap, or 0. A state that was stored without one may know its mean gap."""
        summary: FilterSummary = self.summary
        usual = summary.spacing.usual(is_dated=self.timezone is not None)
        mean = 0.0 if summary.pace is None else summary.pace.usual * self.step
        return jnp.where(usual > 0, usual, mean)

    def _has_whole_season(self) -> Numbers:
        if self._pattern is None:
            return True
        origin = self._pattern.origin(self.summary.seen)
        return self._seasons[-1].has_passed(self.summary.time, origin) & (self.summary.count > 0)

    def _lacks_scale(self) -> Numbers:
        """Return whether the noise or the drift is learned, and no event has been left to do so."""
        return bool(self._bank_shape) and (self._residual_df() <= 0).any()

    def _is_ready(self) -> Numbers:
        return self.season is None or self._has_whole_season() & (self._residual_df() > 0).all()

    def _marginals(self) -> Marginals:
        """Return the parameters now, the pattern's part of the value now, and the forecasts."""
        now, parameters = self._latest_time(), self._parameter_designs()
        rows = {name: (row, now, 0.0) for name, row in zip(self._names, parameters, strict=True)}
        ahead = label_forecasts(self.forecast)
        times = jnp.stack([now, *(add_duration(now, d, self.timezone) for d in ahead.values())])
        designs = jax.vmap(self._forecast_design)(times)
        if self.season is not None:
            rows["season"] = designs[0] - parameters[0], now, 0.0
        for place, name in enumerate(ahead, 1):
            rows[name] = designs[place], times[place], 1.0
        return {tuple(rows): self._project(*map(jnp.array, zip(*rows.values(), strict=True)))}
