"""Draws estimates and their bands over time, with a panel for each key and parameter."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streambayes.engine.time.clock import Clock
from streambayes.io.columns.numbers import Floats
from streambayes.report.plots.figure import INK, PALE, shorten
from streambayes.report.plots.history import EstimateHistory
from streambayes.report.plots.panels import arrange_panels, format_time_axis, to_axis

_HIGHLIGHT = "#c2410c"


def draw_history(
    history: EstimateHistory, parameters: Sequence[str], clock: Clock, time_name: str | None
) -> Figure:
    """Draw these parameters of every key. Without a `time_name`, times are counts of events."""
    keys = list(history.changes) or [()]
    shown = [(key, parameter) for key in keys for parameter in parameters]
    figure, panels = arrange_panels(len(shown), len(parameters) if len(keys) > 1 else 1)
    for panel, (key, parameter) in zip(panels, shown, strict=True):
        line = history.lines.get((key, parameter), np.empty((0, 4)))
        _draw_panel(panel, line, history.changes.get(key, []), clock)
        panel.set_title(shorten(", ".join(key), 60), loc="left", fontsize=9, pad=3)
        panel.set_ylabel(shorten(parameter, 20))
    format_time_axis(panels, clock, time_name)
    return figure


def _draw_panel(panel: Axes, line: Floats, changes: list[float], clock: Clock) -> None:
    # Each estimate is drawn up to the next time, even if the key has none there.
    x = to_axis(line[:, 0].repeat(2)[1:], clock)
    mean, lower, upper = line[:, 1:].repeat(2, axis=0)[:-1].T
    panel.plot(x, mean, color=INK, linewidth=1.1)
    panel.plot(x[-1:], mean[-1:], "o", color=INK, markersize=3)
    for change in changes:
        panel.axvline(to_axis(change, clock), color=_HIGHLIGHT, linestyle="--", linewidth=1)
    shown = _drop_outliers(line)
    if len(shown) and (reach := np.ptp(shown) / 20):
        panel.set_ylim(shown.min() - reach, shown.max() + reach)
    # An interval with one end is open on the other side, so its band runs to the panel's edge.
    is_open, (bottom, top) = np.isnan(lower) != np.isnan(upper), panel.get_ylim()
    lower = np.where(is_open & np.isnan(lower), np.minimum(bottom, upper), lower)
    upper = np.where(is_open & np.isnan(upper), np.maximum(top, lower), upper)
    panel.fill_between(x, lower, upper, color=PALE, alpha=0.55, linewidth=0)


def _drop_outliers(line: Floats) -> Floats:
    """Return the values to make room for. A band after two events would flatten all the rest."""
    means, ends = (values[np.isfinite(values)] for values in (line[:, 1], line[:, 2:]))
    if not len(ends):
        return means
    low, high = np.quantile(ends, [0.05, 0.95], method="nearest")
    values = np.concatenate([means, ends])
    reach = np.repeat([1.5, 0.3], [len(means), len(ends)]) * (high - low)
    return np.asarray(values[(values >= low - reach) & (values <= high + reach)])
