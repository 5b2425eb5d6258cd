"""Chooses what to draw of an engine: intervals by key or, if it has a time, estimates over it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa
from matplotlib.figure import Figure

from streambayes.engine import Engine
from streambayes.engine.results.ranking import parameter_names
from streambayes.report.plots import history
from streambayes.report.plots.figure import add_caption, describe_intervals
from streambayes.report.plots.intervals import draw_intervals
from streambayes.report.plots.over_time import draw_history

_MOST_PARAMETERS = 4

SnapshotsOverTime = Callable[[pa.Table], Iterable[tuple[float, pa.Table]]]
"""Given some keys, yields times and the snapshots of those keys at them."""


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
    if not (timing["window"] or (has_time and request.rerun)):
        title += f", at {engine.clock}" * (engine.clock.row is not None)
        return draw_intervals(chosen, title=title, level=request.level, ordered=request.is_sorted)
    keys, count = history.choose_keys(chosen, ordered=ordered)
    if timing["window"]:
        lines = history.gather_windows(whole, keys)
        notes[0] += " of the last window to have ended" if timing["slide"] else " of each window"
    else:
        assert request.rerun
        lines = history.gather_snapshots(request.rerun(keys))
        notes[0] += ", from the events up to each moment"
    if count > len(keys):
        which = "first" if ordered else "busiest"
        notes.append(f"The {len(keys)} {which} of {count:,} keys (choose with --sort or --where)")
    if ahead := timing["forecast"]:
        notes.append("The last interval is the forecast")
    parameters = parameter_names(chosen)
    if not request.has_parameters:
        parameters = [name for name in parameters if name != "forecast" or not ahead]
        parameters = parameters[:1] if len(keys) > 1 else parameters
    estimates = history.EstimateHistory(lines, history.gather_changes(changes, keys))
    if len(parameters) > _MOST_PARAMETERS:
        shown = f"{_MOST_PARAMETERS} of {len(parameters)}"
        notes.append(f"{shown} parameters (choose with --parameter)")
    if any(estimates.changes.values()):
        notes.append("A dashed line marks where a change began")
    parameters = parameters[:_MOST_PARAMETERS] or [""]
    figure = draw_history(estimates, parameters, engine.clock, timing.column, ahead)
    return add_caption(figure, title, notes)
