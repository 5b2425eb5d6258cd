"""Estimates and their bands over time, as a picture."""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streambayes.cli.history import History, Key
from streambayes.cli.plot import INK, PALE, captioned, shortened
from streambayes.engine.clock import Clock
from streambayes.io.escaping import printable
from streambayes.io.numerals import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARK = "#c2410c"
_PARAMETERS = 4
_DRAWABLE_DAYS = (-719_000, 2_932_000)  # From 1970: the years 1 to 9999.


def draw_history(
    history: History,
    parameters: Sequence[str],
    clock: Clock,
    *,
    title: str,
    notes: list[str],
    time_name: str | None,
    ahead: float | None,
) -> "Figure":
    """A panel for each key and parameter. With `ahead`, the first ends in the forecast."""
    from matplotlib.figure import Figure

    keys = list(history.changes) or [()]
    if len(parameters) > _PARAMETERS:
        notes = [*notes, f"{_PARAMETERS} of {len(parameters)} parameters (choose with --parameter)"]
    if any(history.changes.values()):
        notes = [*notes, "A dashed line marks where a change began"]
    parameters = parameters[:_PARAMETERS] or [""]
    panels = [(key, parameter) for key in keys for parameter in parameters]
    across = len(parameters) if len(keys) > 1 else 1
    across = 2 if across == 1 and len(panels) > 6 else across
    down = -(-len(panels) // across)
    size = (4.5 + 4.2 * across, 1.2 + max(3, 1.65 * down))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(down, across, sharex=True, squeeze=False).ravel()
    for panel, (key, parameter) in zip(axes, panels, strict=False):
        line = history.lines.get((key, parameter), np.empty((0, 4)))
        forecast = _forecast(history, key, ahead) if parameter == parameters[0] else None
        _draw_panel(panel, line, history.changes.get(key, []), forecast, clock)
        panel.set_title(shortened(", ".join(key), 60), loc="left", fontsize=9, pad=3)
        panel.set_ylabel(shortened(printable(parameter), 20))
    for spare in axes[len(panels) :]:
        spare.remove()
    for panel in axes[len(panels) - across : len(panels)]:
        panel.tick_params(labelbottom=True)
        zone = f" ({clock.zone})" if clock.dated else ""
        panel.set_xlabel(shortened(printable(time_name), 50) + zone if time_name else "event")
    if clock.dated:
        dates: Any = importlib.import_module("matplotlib.dates")
        axes[0].set_xlim(np.clip(axes[0].get_xlim(), *_DRAWABLE_DAYS).tolist())
        locator = dates.AutoDateLocator(clock.zone, minticks=4, maxticks=13 - 2 * across)
        axes[0].xaxis.set_major_locator(locator)
        axes[0].xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, clock.zone))
    return captioned(figure, title, notes)


def _forecast(history: History, key: Key, ahead: float | None) -> Floats | None:
    line = history.lines.get((key, "forecast"))
    return None if line is None or not ahead else np.add(line[-1], [ahead, 0, 0, 0])


def _draw_panel(
    panel: "Axes", line: Floats, changes: list[float], forecast: Floats | None, clock: Clock
) -> None:
    def placed(times: Any) -> Any:
        return np.asarray(times) / (86400 if clock.dated else 1)

    # Each estimate is drawn up to the next time, even if the key has none there.
    x = placed(line[:, 0].repeat(2)[1:])
    mean, lower, upper = line[:, 1:].repeat(2, axis=0)[:-1].T
    panel.fill_between(x, lower, upper, color=PALE, alpha=0.55, linewidth=0)
    panel.plot(x, mean, color=INK, linewidth=1.1)
    panel.plot(x[-1:], mean[-1:], "o", color=INK, markersize=3)
    for change in placed(changes):
        panel.axvline(change, color=_MARK, linestyle="--", linewidth=1)
    panel.grid(color="0.92")
    panel.set_axisbelow(True)
    panel.spines[["top", "right"]].set_visible(False)
    panel.margins(x=0.01)
    shown = _bulk(line)
    if forecast is not None:
        panel.vlines(placed(forecast[0]), *forecast[2:], color=_MARK, alpha=0.6, linewidth=2.4)
        panel.plot(placed(forecast[0]), forecast[1], "o", color=_MARK, markersize=4)
        shown = np.append(shown, forecast[1:][np.isfinite(forecast[1:])])
    if len(shown) and (reach := np.ptp(shown) / 20):
        panel.set_ylim(shown.min() - reach, shown.max() + reach)


def _bulk(line: Floats) -> Floats:
    """The values to make room for. A band after two events would flatten all that follows."""
    means, ends = (values[np.isfinite(values)] for values in (line[:, 1], line[:, 2:]))
    if not len(ends):
        return means
    low, high = np.quantile(ends, [0.05, 0.95], method="nearest")
    near = np.concatenate([means, ends])
    reach = np.repeat([1.5, 0.3], [len(means), len(ends)]) * (high - low)
    bulk: Floats = near[(near >= low - reach) & (near <= high + reach)]
    return bulk
