"""Chooses what to draw of an engine: forecasts, estimates over time, or intervals by key."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from matplotlib.figure import Figure

from streambayes.engine import Engine
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.engine.results.fans import Fan, choose_fan_horizon, compute_fans
from streambayes.engine.results.forecasts import Horizon
from streambayes.engine.results.ranking import Ranking, parameter_names
from streambayes.engine.results.view import EngineView
from streambayes.engine.time.spec import Span
from streambayes.errors import UsageError
from streambayes.report.plots import history
from streambayes.report.plots.fans import describe_fans, draw_fans
from streambayes.report.plots.figure import add_caption, describe_intervals, plot_style
from streambayes.report.plots.intervals import draw_intervals
from streambayes.report.plots.over_time import draw_history
from streambayes.report.titles import describe_engine
from streambayes.spelling import LazyText, opt

_MOST_PARAMETERS = 4

SnapshotsOverTime = Callable[[pa.Table], Iterable[tuple[float, pa.Table]]]
"""Given some keys, yields times and the snapshots of those keys at them."""
AddValues = Callable[[EngineView, Ids, list[Fan]], list[Fan]]
"""Given some slots and their fans, returns those fans with the keys' recent values."""

_SORT_OR_WHERE = LazyText("{sort} or {where}")


@dataclass(frozen=True, kw_only=True)
class PlotRequest:
    """What a user asked to see of an engine."""

    title: str
    level: float
    is_sorted: bool = False
    """Whether the snapshot's keys are in an order that the user chose."""
    is_top: bool = False
    """Whether they are the first few of a ranking."""
    has_parameters: bool = False
    """Whether the user chose its parameters."""
    rerun: SnapshotsOverTime | None = None
    """Without this, as for a pipe or a stored state, only windows can be drawn over time."""
    horizon: Horizon | None = None
    """How far to draw forecasts, if they are wanted in place of the estimates."""
    add_values: AddValues | None = None
    """For a model that holds no recent values, if the rows can be read again."""
    key_chooser: str | LazyText = _SORT_OR_WHERE
    """With this, a caption says how to choose the keys that had to be left out."""


def choose_horizon(engine: Engine, ahead: Span | None, parameters: Sequence[str]) -> Horizon | None:
    """Return how far to draw forecasts, or None if the user wants to see the estimates."""
    if ahead is not None:
        return Horizon.parse(engine.spec, engine.clock.dated, ahead)
    return None if set(parameters) - {"forecast"} else choose_fan_horizon(engine.spec)


@plot_style()
def plot_engine(
    engine: Engine, ranking: Ranking, keys: Any, level: float, ahead: Span | None
) -> Figure:
    """Draw an engine from what it holds, for `Engine.plot`."""
    if not len(whole := engine.snapshot(level=level, keys=keys)):
        why = "it holds no events" if keys is None else "it has none of these keys"
        raise UsageError(f"The engine has nothing to plot, since {why}.")
    request = PlotRequest(
        title=describe_engine(engine),
        level=level,
        is_sorted=ranking.sort is not None,
        is_top=ranking.top is not None,
        has_parameters=bool(ranking.parameters),
        horizon=choose_horizon(engine, ahead, ranking.parameters),
        key_chooser="sort= or keys=",
    )
    changes = engine.changes() if engine.prior.can("change") else None
    return draw_engine(engine, whole, ranking.apply(whole), changes, request)


def draw_engine(
    engine: Engine,
    whole: pa.Table,
    chosen: pa.Table,
    changes: pa.Table | None,
    request: PlotRequest,
) -> Figure:
    """Draw the `chosen` part of an engine's `whole` snapshot, and mark any change points."""
    title, timing = request.title, engine.spec.time
    has_time = timing.column is not None or engine.prior.takes_time
    ordered, notes = request.is_sorted or request.is_top, [describe_intervals(request.level)]
    if request.horizon and len(chosen):
        return _draw_forecasts(engine, chosen, request, request.horizon)
    if not (timing["window"] or (has_time and request.rerun)):
        title += f", at {engine.clock}" * (engine.clock.row is not None)
        return draw_intervals(
            chosen,
            title=title,
            level=request.level,
            ordered=request.is_sorted,
        )
    keys, count = history.choose_keys(chosen, ordered=ordered)
    if timing["window"]:
        lines = history.gather_windows(whole, keys)
        notes[0] += " of the last window to have ended" if timing["slide"] else " of each window"
    else:
        assert request.rerun
        lines = history.gather_snapshots(request.rerun(keys))
        notes[0] += ", from the events up to each moment"
    notes += _describe_choice(len(keys), count, request)
    parameters = parameter_names(chosen)
    if not request.has_parameters:
        parameters = parameters[:1] if len(keys) > 1 else parameters
    estimates = history.EstimateHistory(lines, history.gather_changes(changes, keys))
    if len(parameters) > _MOST_PARAMETERS:
        shown = f"{_MOST_PARAMETERS} of {len(parameters)}"
        notes.append(f"{shown} parameters (choose with {opt.parameter})")
    if any(estimates.changes.values()):
        notes.append("A dashed line marks where a change began")
    parameters = parameters[:_MOST_PARAMETERS] or [""]
    figure = draw_history(estimates, parameters, engine.clock, timing.column)
    return add_caption(figure, title, notes)


def _draw_forecasts(
    engine: Engine, chosen: pa.Table, request: PlotRequest, horizon: Horizon
) -> Figure:
    view, ordered = engine.freeze(), request.is_sorted or request.is_top
    keys, count = history.choose_keys(chosen, ordered=ordered)
    rows = view.rows(view.slots_of(keys.rename_columns(view.spec.by) if view.spec.by else None))
    fans = compute_fans(view, rows, horizon, SnapshotOptions(request.level))
    fans = request.add_values(view, rows.slots, fans) if request.add_values else fans
    found = history.label_keys(pa.table(rows.columns)) or [()]
    by_key = dict(zip(found, fans, strict=True))
    by_key = {label: by_key[label] for label in history.label_keys(keys)}
    value = view.spec.terms["value"][0].column if "value" in view.spec.terms else "value"
    figure = draw_fans(by_key, value, view.clock, view.spec.time.column)
    notes = describe_fans(fans) + _describe_choice(len(keys), count, request)
    return add_caption(figure, request.title, notes)


def _describe_choice(shown: int, count: int, request: PlotRequest) -> list[str]:
    which = "first" if request.is_sorted or request.is_top else "busiest"
    note = f"The {shown} {which} of {count:,} keys (choose with {request.key_chooser})"
    return [note] * (count > shown)
