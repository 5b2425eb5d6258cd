"""Draws fan charts: each key's recent values, and then its median forecast within nested bands."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streambayes.engine.results.fans import Fan
from streambayes.engine.time.clock import Clock
from streambayes.io.arrays import Mask
from streambayes.io.columns.numbers import Floats
from streambayes.report.plots.figure import INK, PALE, shorten
from streambayes.report.plots.history import KeyLabel
from streambayes.report.plots.panels import arrange_panels, format_time_axis, to_axis

_PAST = "0.25"


def describe_fans(fans: Sequence[Fan]) -> list[str]:
    """Return a caption's sentences: what the lines and the bands are, and why any are missing."""
    *inner, outer = (f"{100 * level:.10g}%" for level in sorted(fans[0].bands))
    levels = f"{', '.join(inner)} and {outer} intervals" if inner else f"{outer} interval"
    first = "Recent values, and the" if any(len(fan.past_times) for fan in fans) else "The"
    notes = [f"{first} median forecast with its {levels}"]
    reasons = "; or ".join(dict.fromkeys(fan.reason for fan in fans if fan.reason))
    return notes + [f"Where keys have no forecast, {reasons}"] * bool(reasons)


def draw_fans(
    fans: Mapping[KeyLabel, Fan], value_name: str, clock: Clock, time_name: str | None
) -> Figure:
    """Draw a panel for each key. Without a `time_name`, the times are counts of events."""
    figure, panels = arrange_panels(len(fans), 1)
    for panel, (key, fan) in zip(panels, fans.items(), strict=True):
        _draw_panel(panel, fan, clock)
        panel.set_title(shorten(", ".join(key), 60), loc="left", fontsize=9, pad=3)
        panel.set_ylabel(shorten(value_name, 20))
    format_time_axis(panels, clock, time_name)
    return figure


def _draw_panel(panel: Axes, fan: Fan, clock: Clock) -> None:
    _draw_line(panel, to_axis(fan.past_times, clock), fan.past_values, _PAST, 0.9)
    x = to_axis(fan.times, clock)
    for lower, upper in fan.bands.values():
        # The bands lie on top of each other, so the inner ones come out darker.
        panel.fill_between(x, lower, upper, color=PALE, alpha=0.4, linewidth=0)
        alone = _find_alone(lower)
        panel.vlines(x[alone], lower[alone], upper[alone], color=PALE, alpha=0.4, linewidth=4)
    _draw_line(panel, x, fan.median, INK, 1.4)


def _draw_line(panel: Axes, x: Floats, y: Floats, colour: str, width: float) -> None:
    """Draw a line that breaks at gaps, with a dot for each value that it joins to no other."""
    panel.plot(x, y, color=colour, linewidth=width)
    panel.plot(x[alone := _find_alone(y)], y[alone], "o", color=colour, markersize=2 * width)


def _find_alone(values: Floats) -> Mask:
    is_known = np.pad(np.isfinite(values), 1)
    return np.asarray(is_known[1:-1] & ~is_known[:-2] & ~is_known[2:])
