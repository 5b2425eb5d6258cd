"""Draws estimates and their bands over time, with a panel for each key and parameter."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streambayes.engine.time.clock import Clock
from streambayes.io.columns.numbers import Floats
from streambayes.report.plots.figure import INK, PALE, shorten
from streambayes.report.plots.history import EstimateHistory

_HIGHLIGHT = "#c2410c"
_DRAWABLE_DAYS = (-719_000, 2_932_000)  # From 1970: the years 1 to 9999.


def draw_history(
    history: EstimateHistory,
    parameters: Sequence[str],
    clock: Clock,
    time_name: str | None,
    ahead: float | None,
) -> Figure:
    """Draw these parameters of every key in a history.

    With `ahead`, each key's first panel ends in its forecast for that much later. Without a
    `time_name`, the times are counts of events.
    """
    keys = list(history.changes) or [()]
    panels = [(key, parameter) for key in keys for parameter in parameters]
    across = len(parameters) if len(keys) > 1 else 1
    across = 2 if across == 1 and len(panels) > 6 else across
    down = -(-len(panels) // across)
    figure = Figure(figsize=(4.5 + 4.2 * across, 1.2 + max(3, 1.65 * down)), layout="constrained")
    axes = figure.subplots(down, across, sharex=True, squeeze=False).ravel()
    for panel, (key, parameter) in zip(axes, panels, strict=False):
        line, forecast = history.lines.get((key, parameter), np.empty((0, 4))), None
        if ahead and parameter == parameters[0] and (key, "forecast") in history.lines:
            forecast = np.add(history.lines[key, "forecast"][-1], [ahead, 0, 0, 0])
        _draw_panel(panel, line, history.changes.get(key, []), forecast, clock)
        panel.set_title(shorten(", ".join(key), 60), loc="left", fontsize=9, pad=3)
        panel.set_ylabel(shorten(parameter, 20))
    for spare in axes[len(panels) :]:
        spare.remove()
    for panel in axes[len(panels) - across : len(panels)]:
        panel.tick_params(labelbottom=True)
        zone = f" ({clock.zone})" if clock.dated else ""
        panel.set_xlabel(shorten(time_name, 50) + zone if time_name else "event")
    if clock.dated:
        untyped: Any = dates
        axes[0].set_xlim(np.clip(axes[0].get_xlim(), *_DRAWABLE_DAYS).tolist())
        locator = untyped.AutoDateLocator(clock.zone, minticks=4, maxticks=13 - 2 * across)
        axes[0].xaxis.set_major_locator(locator)
        axes[0].xaxis.set_major_formatter(untyped.ConciseDateFormatter(locator, clock.zone))
    return figure


def _draw_panel(
    panel: Axes, line: Floats, changes: list[float], forecast: Floats | None, clock: Clock
) -> None:
    unit = 86400 if clock.dated else 1  # Matplotlib counts dates in days.
    # Each estimate is drawn up to the next time, even if the key has none there.
    x = line[:, 0].repeat(2)[1:] / unit
    mean, lower, upper = line[:, 1:].repeat(2, axis=0)[:-1].T
    panel.fill_between(x, lower, upper, color=PALE, alpha=0.55, linewidth=0)
    panel.plot(x, mean, color=INK, linewidth=1.1)
    panel.plot(x[-1:], mean[-1:], "o", color=INK, markersize=3)
    for change in changes:
        panel.axvline(change / unit, color=_HIGHLIGHT, linestyle="--", linewidth=1)
    panel.grid(color="0.92")
    panel.set_axisbelow(True)
    panel.spines[["top", "right"]].set_visible(False)
    panel.margins(x=0.01)
    shown = _drop_outliers(line)
    if forecast is not None:
        panel.vlines(forecast[0] / unit, *forecast[2:], color=_HIGHLIGHT, alpha=0.6, linewidth=2.4)
        panel.plot(forecast[0] / unit, forecast[1], "o", color=_HIGHLIGHT, markersize=4)
        shown = np.append(shown, forecast[1:][np.isfinite(forecast[1:])])
    if len(shown) and (reach := np.ptp(shown) / 20):
        panel.set_ylim(shown.min() - reach, shown.max() + reach)


def _drop_outliers(line: Floats) -> Floats:
    """Return the values to make room for. A band after two events would flatten all the rest."""
    means, ends = (values[np.isfinite(values)] for values in (line[:, 1], line[:, 2:]))
    if not len(ends):
        return means
    low, high = np.quantile(ends, [0.05, 0.95], method="nearest")
    values = np.concatenate([means, ends])
    reach = np.repeat([1.5, 0.3], [len(means), len(ends)]) * (high - low)
    return np.asarray(values[(values >= low - reach) & (values <= high + reach)])
