"""The autoregression as a model: events in, forecasts out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, in_float64, or_one, typed_jit
from streambayes.distributions.continuous.box_cox import BoxCoxStudent
from streambayes.errors import LimitError, UsageError
from streambayes.models.autoregression.forecast import forecast_events
from streambayes.models.autoregression.history import OBSERVED, TRANSFORMS
from streambayes.models.autoregression.lags import MARGIN, seasons_in_steps
from streambayes.models.autoregression.open_step import OpenStep
from streambayes.models.autoregression.series import MEMORIES, POWERS, Series
from streambayes.models.autoregression.steps import Grid, Steps
from streambayes.models.core.calendar import (
    add_duration,
    check_forecast,
    check_seasons,
    from_local,
    label_forecasts,
    to_local,
)
from streambayes.models.core.inputs import NO_TIME, POSITIVE, REAL, Input
from streambayes.models.core.model import Marginals, Model
from streambayes.models.core.priors import check_array, check_names, check_parameter
from streambayes.models.core.wrapper import TIME
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, select_tree, static
from streambayes.spelling import opt

Answer = TypeVar("Answer")

USUAL_STEPS, MOST_STEPS = 374, 2**17
"""The least and the most steps in a key's history. The former holds a year of days."""
MOST_FEATURES = 50
_CLOCK_CHANGE = 3600
_STEPS_IN_SHORTEST_SEASON = 24
"""With no step given, the history has room for the longest season at this resolution."""


class AutoregressionSummary(Pytree):
    count: Numbers
    time: Numbers
    """That of the latest event. It is NaN for good once an event has come out of order."""
    steps: Steps
    open_step: OpenStep
    series: Series


class Choices(NamedTuple):
    """What an autoregression has chosen for a key."""

    step: Array
    """The length of a step, in the unit of the events' times."""
    power: Array
    """1 for the values as they are, 0.5 for their square roots, and 0 for their logarithms."""
    memory: Array
    """The steps over which the weight of an earlier one falls to 1/e."""


class Autoregression(Model):
    """A regression of a series on its own past, which forecasts it.

    Events are averaged into steps, whose length is learned from their spacing. Each step is
    explained by the latest ones and by the same phase of earlier seasons, with a prior near "the
    same as last season". The evidence chooses the transform, and how much to forget.

    Args:
        season: The length of each pattern that repeats, in the unit of the events' times.
        step: The length of a step, in that unit. By default it is each key's usual spacing.
        forecast: How far ahead `marginals` forecasts: a duration, or several in a list or under
            labels. By default, to the next step.
        features: The names of any other inputs that move the value, such as a holiday.
        timezone: For times in seconds since 1970, the zone whose clock and months the seasons
            follow. None means that times are plain numbers.

    Example:
        >>> import streambayes as sb
        >>> hours = np.arange(240)
        >>> noise = np.random.default_rng(0).normal(size=240)
        >>> state = sb.update(Autoregression(season=24), 10.0 * (hours % 24) + noise, time=hours)
        >>> print(np.round(state.predictive(time=[245, 255]).mean(), -1))
        [ 50. 150.]
    """

    season: Any = static(default=None)
    step: float | None = static(default=None)
    forecast: Any = None
    features: Sequence[str] = static(default=())
    timezone: str | None = static(default=None)
    now: Numbers = field(init=False)
    """The time that was given to `at`, or `NO_TIME`."""

    name: ClassVar[str] = "autoregression"
    failures: ClassVar[tuple[str, ...]] = (
        "their events came out of time order",
        "their events span too few steps to show how much they vary",
        "they have had no event at that point of the season",
        "their values have only repeated, so their noise is unknown",
    )

    def __post_init__(self) -> None:
        step = None if self.step is None else float(check_parameter("step", self.step, POSITIVE))
        self._set_fields(
            season=check_seasons(self.season),
            step=step,
            forecast=check_forecast(self.forecast),
            features=check_names("features", self.features) if len(self.features) else (),
            now=np.float64(NO_TIME),
        )
        if step and self.season and self.season[0] < 1.5 * step:
            raise UsageError(f"A season needs at least two steps. Give a shorter {opt.step}.")
        if len(self.features) > MOST_FEATURES:
            raise LimitError(f"autoregression takes at most {MOST_FEATURES} features.")
        if self._history_size > MOST_STEPS:
            raise LimitError(
                f"The longest season would need more than {MOST_STEPS:,} steps of history. Give a "
                f"longer {opt.step}, or leave out a season."
            )
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        features = [Input("features", entries=tuple(self.features))] if self.features else []
        return Input("value"), *features, TIME

    def empty(self) -> AutoregressionSummary:
        features = len(self.features)
        return AutoregressionSummary(
            np.zeros(()),
            np.full((), NO_TIME),
            Steps.empty(self.step),
            OpenStep.empty(features),
            Series.empty(self._history_size, len(self.season), features),
        )

    def observe(self, value: Numbers, *given: Numbers, **named: Numbers) -> AutoregressionSummary:
        features, time = self._split_inputs(given, named)
        return self._call_compiled(
            Autoregression._observe, *map(as_float64, (value, features, time))
        )

    def at(self, time: Array) -> Self:
        return self.replace(now=as_float64(time))

    def marginals(self) -> Marginals:
        """Return the forecasts. Any features are taken to have their usual values."""
        return self.report()[0]

    def log_evidence(self) -> Array:
        """Return NaN, since the prior takes its scale from the data. A replay compares models."""
        return as_float64(jnp.nan)

    @in_float64
    def report(self) -> tuple[Marginals, Array, Array]:
        forecasts, failure = self._call_compiled(Autoregression._report)
        names = tuple(label_forecasts(self.forecast) or ["forecast"])
        return {names: forecasts}, self.log_evidence(), failure

    @in_float64
    def predictive(self, *given: Any, **named: Any) -> BoxCoxStudent:
        """Return the distribution of an event's value. It is NaN before the latest step.

        Args:
            *given: The features, if the model has any, and then the time. Each may be of one event,
                or have a row for each of several. By default the time is that of the next event.
            **named: Those inputs by name: `features` and `time`.
        """
        features, time = self._split_inputs(given, named)
        features, time = as_float64(features), check_array("time", time, REAL)
        if features.shape[-1:] != (len(self.features),):
            raise UsageError(
                f"features has shape {features.shape}, but its last axis must have an entry for "
                f"each of {', '.join(self.features)}."
            )
        return self._call_compiled(Autoregression._predict, features, time)

    @in_float64
    def predictive_path(self, *given: Array) -> BoxCoxStudent:
        return self.predictive(*given)

    @in_float64
    def time_after(self, steps: Numbers) -> Array:
        own: Steps = self.summary.steps
        by_clock = from_local(own.time_after(steps, self._grid), self.timezone)
        # Short steps run on through a change of the clocks, which would skip or repeat some.
        elapsed = self.summary.time + (own.time - own.last_event) + steps * own.length
        return jnp.where((own.length <= _CLOCK_CHANGE) & self._grid.dated, elapsed, by_clock)

    @in_float64
    def recent_values(self) -> tuple[Array, Array]:
        history = self.summary.series.history
        lags = np.arange(len(history.values), 0, -1)
        places = history.places(lags)
        is_real = (history.kinds(places) == OBSERVED) & (
            lags <= history.steps - history.moved_steps
        )
        values = jnp.where(is_real, history.values[places], np.nan)
        latest = jnp.where(self.summary.count > 0, self.summary.open_step.value, np.nan)
        values = jnp.append(values, latest)
        times = self.summary.steps.time_of(-np.append(lags, 0), self._grid)
        return from_local(times, self.timezone), values

    def season_lengths(self) -> tuple[float, ...]:
        return tuple(self.season)

    @in_float64
    def choices(self) -> Choices:
        """Return the step, the transform and the memory that the forecasts use."""
        best = self.summary.series.best()
        return Choices(self.summary.steps.length, *jnp.array([POWERS, MEMORIES])[:, best])

    @property
    def _grid(self) -> Grid:
        return Grid(self.step, self.season, self.timezone is not None, self._history_size)

    @property
    def _history_size(self) -> int:
        """Room for two of the longest season if the step is given, and otherwise for one."""
        if not self.season:
            return USUAL_STEPS
        step = self.step / 2 if self.step else self.season[0] / _STEPS_IN_SHORTEST_SEASON
        longest = Grid(self.step, self.season, self.timezone is not None, 0).padded_seasons[-1]
        return max(USUAL_STEPS, math.ceil(min(longest / step, MOST_STEPS)) + 2 * MARGIN)

    def _call_compiled(self, method: Callable[..., Answer], *arguments: Any) -> Answer:
        """Call a method under `jit`. Inside, arrays broadcast along a last axis of candidates."""
        with jax.numpy_rank_promotion("allow"):
            return typed_jit(method)(self, *arguments)

    def _seasons(self, steps: Steps) -> Array:
        return seasons_in_steps(steps.seasons(self._grid), self._history_size)

    def _split_inputs(self, given: Sequence[Any], named: dict[str, Any]) -> tuple[Any, Any]:
        """Return the features and the time among a call's arguments."""
        names = [part.name for part in self.inputs[1:]]
        if len(given) > len(names) or named.keys() - names[len(given) :]:
            raise UsageError(f"Beside its value, an event has only {' and '.join(names)}.")
        found = dict(zip(names, given, strict=False)) | named
        usual = np.full(len(self.features), np.nan)
        return found.get("features", usual), found.get("time", NO_TIME)

    def _or_next_time(self, time: Array) -> Array:
        """Replace `NO_TIME` by the next event's likely time: the clock plus the latest gap."""
        summary: AutoregressionSummary = self.summary
        now, gap = jnp.maximum(summary.time, self.now), or_one(summary.steps.recent_gaps[0])
        after = jnp.where(summary.count > 0, add_duration(now, gap, self.timezone), 1.0)
        return jnp.where(time == NO_TIME, after, time)

    def _observe(self, value: Array, features: Array, time: Array) -> AutoregressionSummary:
        summary: AutoregressionSummary = self.summary
        time, size = self._or_next_time(time), self._history_size
        steps, ahead = summary.steps.observe(to_local(time, self.timezone), self._grid)
        is_changed = abs(steps.length - summary.steps.length) > 0
        series = select_tree(is_changed, self.empty().series, summary.series)
        seasons, latest = self._seasons(steps), summary.open_step

        def add_step(number: Array, series: Series) -> Series:
            return series.add(seasons, latest, is_empty=number > 0)

        # A longer gap would fill the whole history anyway. Whole seasons of it are skipped.
        longest = jnp.maximum(seasons.max(), 1)
        count = jnp.where(ahead > size, size + (ahead - size) % longest, ahead).astype(np.int32)
        series = lax.fori_loop(0, count, add_step, series)
        is_new = (ahead > 0) | (summary.count == 0)
        noise = series.bank.fit.noise[: len(TRANSFORMS)]
        return AutoregressionSummary(
            summary.count + 1,
            jnp.where(time >= summary.time, time, np.nan),
            steps,
            latest.add(value, features, is_new, series.range, noise),
            series,
        )

    def _report(self) -> tuple[BoxCoxStudent, Array]:
        summary: AutoregressionSummary = self.summary
        now = jnp.maximum(summary.time, self.now)
        if self.forecast is None:
            local = summary.steps.time_of(self._count_steps(now), self._grid)
            local = summary.steps.replace(time=local).time_after(np.ones(1), self._grid)
            times = from_local(local, self.timezone)
        else:
            durations = jnp.stack(list(label_forecasts(self.forecast).values()))
            times = add_duration(now, durations, self.timezone)
        forecasts = self._predict(jnp.full(len(self.features), np.nan), times)
        causes = [
            jnp.isnan(summary.time),
            summary.series.history.steps < 1,
            jnp.isnan(forecasts.loc).any(),
            (forecasts.scale == 0).any(),
        ]
        return forecasts, jnp.select(causes, list(range(len(causes))), -1)

    def _count_steps(self, time: Array) -> Array:
        """Return how many steps after the latest a time is, or NaN if it is before that."""
        summary: AutoregressionSummary = self.summary
        steps = summary.steps.count_to(to_local(time, self.timezone), self._grid)
        steps = jnp.where(time >= summary.time, jnp.maximum(steps, 0), steps)
        return jnp.where((steps >= 0) & ~jnp.isnan(summary.time), steps, np.nan)

    def _predict(self, features: Array, time: Array) -> BoxCoxStudent:
        summary: AutoregressionSummary = self.summary
        shape, latest = np.broadcast_shapes(time.shape, features.shape[:-1]), summary.open_step
        steps = self._count_steps(self._or_next_time(jnp.broadcast_to(time, shape).ravel()))
        features = jnp.where(jnp.isnan(features), latest.usual_features, features)
        features = jnp.broadcast_to(features, (*shape, len(self.features)))
        features = features.reshape(len(steps), len(self.features))
        wanted, seasons = jnp.nan_to_num(steps), self._seasons(summary.steps)
        order = jnp.argsort(wanted) if len(steps) > 1 else np.arange(len(steps))
        rising = forecast_events(summary.series, latest, seasons, wanted[order], features[order])
        each = jax.tree.map(lambda leaf: jnp.zeros_like(leaf).at[order].set(leaf), rising)
        each = each.replace(loc=jnp.where(jnp.isnan(steps), np.nan, each.loc))
        shaped: BoxCoxStudent = jax.tree.map(lambda leaf: leaf.reshape(shape), each)
        return shaped
