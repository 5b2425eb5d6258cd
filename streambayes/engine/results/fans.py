"""What a fan chart shows of a key: its recent values, and the quantiles of its forecasts."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.engine.context import engine_context
from streambayes.engine.results.blocks import (
    Columns,
    SnapshotOptions,
    StateBuilder,
    concat_trees,
    map_blocks,
)
from streambayes.engine.results.forecasts import ForecastPlan, Horizon
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.results.view import EngineView
from streambayes.engine.spec import ModelSpec
from streambayes.engine.tracing import cached_jit
from streambayes.io.columns.numbers import Floats

_INNER_LEVELS = (0.8, 0.5)
_MOST_STEPS = 1024
"""A longer forecast is drawn from an even sample of its steps."""
_USUAL_STEPS, _USUAL_SEASONS = 24, 2
_PAST_STEPS, _PAST_HORIZONS = 200, 3
"""The recent values go back for the longer of these."""


@dataclass(frozen=True)
class Fan:
    """One key's forecasts, as a median within nested bands. NaN marks what does not exist."""

    times: Floats
    median: Floats
    bands: dict[float, tuple[Floats, Floats]]
    """The lower and the upper ends by level, with the widest first."""
    reason: str | None
    """Why some step has no forecast."""
    start: float
    """The time from which recent values are shown."""
    past_times: Floats
    past_values: Floats


def choose_fan_horizon(spec: ModelSpec) -> Horizon | None:
    """Return how far a chart looks unless it is told, or None if it should show no forecasts.

    That is `--forecast`. A model that holds recent values is made to forecast, and needs none.
    """
    if not spec.prior.can("time_after") or spec.time.windows:
        return None
    if span := spec.time["forecast"]:
        return Horizon(span)
    if not spec.prior.can("recent_values"):
        return None
    seasons = spec.prior.season_lengths()
    return Horizon(_USUAL_SEASONS * min(seasons)) if seasons else Horizon(steps=_USUAL_STEPS)


def compute_fans(
    view: EngineView, rows: ResultRows, horizon: Horizon, options: SnapshotOptions
) -> list[Fan]:
    """Return the fan of each of a few keys. Its widest band has the level of the `options`."""
    levels = [options.level, *(level for level in _INNER_LEVELS if level < options.level)]
    paths = ForecastPlan.of(view, rows, horizon, _MOST_STEPS).compute(partial(_locate, levels))
    builder, given = view.builder.prepare(rows)
    with engine_context():
        blocks = map_blocks(partial(_read_recent, builder), rows.summaries, rows.slots, given)
        latest, past_times, past_values = concat_trees(blocks)
    fans = []
    for key in range(len(rows.slots)):
        own = np.flatnonzero(paths.owners == key)
        times, steps = paths.times[own], paths.steps[own[-1]]
        reach = (times[-1] - latest[key]) * max(_PAST_HORIZONS, _PAST_STEPS / steps)
        # Without a spacing there is no reach, and every value is shown.
        start = np.nan_to_num(latest[key] - reach, nan=-np.inf)
        is_shown = (past_times[key] >= start) & (np.cumsum(~np.isnan(past_values[key])) > 0)
        ends = (paths.columns[name][own] for level in levels for name in _name_ends(level, levels))
        fans.append(
            Fan(
                times,
                paths.columns["median"][own],
                {level: (next(ends), next(ends)) for level in levels},
                next(filter(None, paths.reasons.take(own).to_pylist()), None),
                start,
                past_times[key][is_shown],
                past_values[key][is_shown],
            )
        )
    return fans


def _name_ends(level: float, levels: list[float]) -> tuple[str, str]:
    return ("lower", "upper") if level == levels[0] else (f"lower {level}", f"upper {level}")


def _locate(levels: list[float], predictive: Any, *_: Floats) -> Columns:
    columns = {"median": predictive.quantile(0.5)}
    for level in levels:
        columns |= dict(zip(_name_ends(level, levels), predictive.interval(level), strict=True))
    return columns


@cached_jit
def _read_recent(builder: StateBuilder, summaries: Any, *given: Array) -> Any:
    """Return the time of each key's latest step, and the times and values that it holds."""

    def one(summary: Any, *given: Array) -> Any:
        state = builder.state(summary, *given)
        return state.time_after(jnp.asarray(0)), *state.recent_values()

    return jax.vmap(one)(summaries, *given)
