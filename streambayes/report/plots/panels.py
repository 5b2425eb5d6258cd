"""Lays out the panels of a plot over time, which share one axis of time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streambayes.engine.time.clock import Clock
from streambayes.report.plots.figure import make_figure, shorten

_DRAWABLE_DAYS = (-719_000, 2_932_000)  # From 1970: the years 1 to 9999.


def arrange_panels(count: int, across: int) -> tuple[Figure, list[Axes]]:
    """Make a figure with `across` panels in a row. A single column that is long becomes two."""
    across = 2 if across == 1 and count > 6 else across
    down = -(-count // across)
    figure = make_figure(4.5 + 4.2 * across, 1.2 + max(3, 1.65 * down))
    axes = figure.subplots(down, across, sharex=True, squeeze=False).ravel().tolist()
    for spare in axes[count:]:
        spare.remove()
    for panel in axes[:count]:
        panel.grid(color="0.92")
        panel.set_axisbelow(True)
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0.01)
    return figure, axes[:count]


def to_axis(times: Any, clock: Clock) -> Any:
    """Convert times to places on the axis. Matplotlib counts dates in days."""
    return times / 86400 if clock.dated else times


def format_time_axis(panels: Sequence[Axes], clock: Clock, time_name: str | None) -> None:
    """Label the times under the last panel of each column, once all panels have been drawn."""
    grid = panels[0].get_gridspec()
    across = grid.ncols if grid else 1
    for panel in panels[-across:]:
        panel.tick_params(labelbottom=True)
        zone = f" ({clock.zone})" if clock.dated else ""
        panel.set_xlabel(shorten(time_name, 50) + zone if time_name else "event")
    if clock.dated:
        untyped: Any = dates
        panels[0].set_xlim(np.clip(panels[0].get_xlim(), *_DRAWABLE_DAYS).tolist())
        locator = untyped.AutoDateLocator(clock.zone, minticks=4, maxticks=13 - 2 * across)
        panels[0].xaxis.set_major_locator(locator)
        panels[0].xaxis.set_major_formatter(untyped.ConciseDateFormatter(locator, clock.zone))
