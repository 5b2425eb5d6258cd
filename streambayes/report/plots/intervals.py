"""Draws a snapshot as one interval for each key, with a panel for each parameter."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streambayes.engine.results.ranking import key_names, parameter_names
from streambayes.io.arrays import from_numpy
from streambayes.report.formats import format_key_labels
from streambayes.report.plots.figure import (
    INK,
    PALE,
    add_caption,
    describe_intervals,
    make_figure,
    shorten,
)
from streambayes.spelling import opt

_MOST_NAMED = 60
"""With more keys than this, only `_SAMPLED_NAMES` of them are named."""
_SAMPLED_NAMES = 25
_MOST_DRAWN = 5000
_MOST_PANELS = 6


def draw_intervals(snapshot: pa.Table, *, title: str, level: float, ordered: bool) -> Figure:
    """Draw the keys by their first parameter's mean, unless the snapshot is `ordered` already."""
    parameters = parameter_names(snapshot) or [""]
    mean, lower, upper = (
        snapshot[name].to_numpy().reshape(-1, len(parameters))
        for name in ("mean", "lower", "upper")
    )
    order = np.arange(len(mean)) if ordered else np.argsort(-mean[:, 0], kind="stable")
    notes = [describe_intervals(level)]
    if len(order) > _MOST_DRAWN:
        notes.append(f"{_MOST_DRAWN:,} of {len(order):,} keys, evenly spaced by rank")
        order = order[np.linspace(0, len(order) - 1, _MOST_DRAWN).round().astype(int)]
    elif len(order) > _MOST_NAMED:
        notes.append(f"{len(order):,} keys, of which {_SAMPLED_NAMES} are named")
    if len(parameters) > _MOST_PANELS:
        notes.append(
            f"{_MOST_PANELS} of {len(parameters):,} parameters (choose with {opt.parameter})"
        )

    panels, named = min(len(parameters), _MOST_PANELS), len(order) <= _MOST_NAMED
    size = (3.6 + 3.4 * panels, 1.6 + 0.22 * max(3, len(order)) if named else 7.5)
    figure = make_figure(*size)
    axes = figure.subplots(1, panels, sharey=True, squeeze=False)[0]
    for i, panel in enumerate(axes):
        draw_interval_panel(panel, mean[order, i], lower[order, i], upper[order, i], named=named)
        panel.set_xlabel(shorten(parameters[i], 40))
    count = len(order) if named else _SAMPLED_NAMES
    ticks = np.linspace(0, len(order) - 1, count).round().astype(int)
    keys = snapshot.select(key_names(snapshot.column_names))
    texts = (
        format_key_labels(c.take(from_numpy(order[ticks] * len(parameters)))) for c in keys.columns
    )
    labels = [shorten(", ".join(parts), 36) for parts in zip(*texts, strict=True)]
    axes[0].set_yticks(ticks, labels or ["all rows"] * len(ticks))
    axes[0].set_ylim(max(1, len(order)) - 0.4 + len(order) / 100, -0.6 - len(order) / 100)
    return add_caption(figure, title, notes)


def label_rows(panel: Axes, names: Sequence[str], remarks: Sequence[str]) -> None:
    """Put each interval's name on the left of a panel, from the top, and a remark on the right."""
    places = range(len(names))
    panel.set_yticks(places, [shorten(name, 50) for name in names])
    panel.set_ylim(max(1, len(names)) - 0.4, -0.6)
    right = panel.secondary_yaxis("right")
    right.set_ticks(places, remarks)
    right.tick_params(length=0, pad=8)
    right.spines[:].set_visible(False)


def draw_interval_panel(
    panel: Axes, mean: Any, lower: Any, upper: Any, *, named: bool, reference: float | None = None
) -> None:
    """Draw an interval in each row. One that runs off the panel ends in an arrow.

    Rows that are `named` are drawn larger. A `reference` value is marked, and is always in view.
    """
    places = np.arange(len(mean))
    thickness = 2.4 if named else float(np.clip(380 / len(mean), 0.3, 2.4))
    # An interval with one end is open on the other side.
    is_open = np.isnan(lower) != np.isnan(upper)
    lower = np.where(is_open & np.isnan(lower), -np.inf, lower)
    upper = np.where(is_open & np.isnan(upper), np.inf, upper)
    panel.plot(mean, places, "o", color=INK, markersize=4 if named else 1.5, rasterized=not named)
    panel.grid(color="0.92")
    panel.set_axisbelow(True)
    panel.spines[["top", "right", "left"]].set_visible(False)
    panel.tick_params(axis="y", length=0)
    panel.locator_params(axis="x", nbins=6)
    # A key with two events has an interval that would squeeze all the others to a point.
    ends = np.concatenate([mean, lower, upper])
    if not len(ends := ends[np.isfinite(ends)]):
        return
    low, high = np.quantile(ends, [0.05, 0.95], method="nearest")
    reach, means = 1.5 * (high - low), mean[np.isfinite(mean) & named]
    low = np.min(means, initial=max(ends.min(), low - reach))
    high = np.max(means, initial=min(ends.max(), high + reach))
    if reference is not None:
        panel.axvline(reference, color="0.4", linewidth=0.8, zorder=1.8)
        low, high = min(low, reference), max(high, reference)
    if high > low:
        left, right = low - (high - low) / 25, high + (high - low) / 25
        panel.set_xlim(left, right)
        bars = np.maximum(lower, left), np.minimum(upper, right)
        panel.hlines(
            places, *bars, color=PALE, linewidth=thickness, rasterized=not named, zorder=1.9
        )
        for beyond, edge, arrow in ((lower < left, left, "<"), (upper > right, right, ">")):
            edges, size = np.full(beyond.sum(), edge), 5 if named else 2
            (marks,) = panel.plot(edges, places[beyond], arrow, color=PALE, markersize=size)
            marks.set(clip_on=False, in_layout=False)
