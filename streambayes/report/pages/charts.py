"""The charts of the pages, as SVG whose colours come from the page's classes."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from streambayes.io.columns.numbers import Floats
from streambayes.report.pages import axes
from streambayes.report.pages.axes import BOTTOM, RIGHT, TOP
from streambayes.report.pages.markup import HtmlNode, make_figure, tag

COLOURS = 8
"""The style sheet has the classes `c1` to `c8`, and `c0` for grey."""
_BAR_HEIGHT = 22
_LONGEST_NAME = 20


class Bar(NamedTuple):
    """An estimate and its interval, of which an end is None if it is unbounded."""

    colour: str
    name: str
    value: float
    lower: float | None
    upper: float | None


class Line(NamedTuple):
    """A line, and perhaps the lower and upper edges of a band around it."""

    colour: str
    name: str
    x: Floats
    y: Floats
    band: tuple[Floats, Floats] | None = None


def draw_bars(bars: Sequence[Bar], caption: str, title: str, style: str) -> HtmlNode | None:
    """Draw intervals, one below the other. One that is unbounded runs to the edge, dashed.

    `style` is that of `choose_ticks`. A signed axis includes 0, and marks it.
    """
    if not bars:
        return None
    ends = [end for bar in bars for end in bar[2:] if end is not None] + [0.0] * ("+" in style)
    low, high = pad_range(min(ends), max(ends), 0.08)
    names = [axes.shorten(bar.name, _LONGEST_NAME) for bar in bars]
    left, bottom = 16 + axes.LETTER * max(map(len, names)), _BAR_HEIGHT * len(bars) + 6
    across = axes.make_scale(low, high, left, RIGHT)
    parts = [axes.draw_x_axis(across, axes.choose_ticks(low, high, style), title, bottom)]
    if "+" in style:
        parts.append(tag("path", "zero", d=f"M{across(0):.1f},0V{bottom}"))
    for place, (colour, _, value, lower, upper) in enumerate(bars):
        y = _BAR_HEIGHT * place + 14
        span = across([low if lower is None else lower, high if upper is None else upper])
        parts += (
            tag("text", "", names[place], x=0, y=y + 4),
            _draw_path(colour + " unbounded" * (None in (lower, upper)), span, np.full(2, y)),
            tag("circle", colour, cx=f"{across(value):.1f}", cy=y, r=4),
        )
    return make_figure(_make_svg(parts, bottom, caption), caption)


def draw_lines(
    lines: Sequence[Line],
    caption: str,
    title: str,
    span: tuple[float, float],
    *,
    styles: tuple[str, str] = ("", ""),
    zone: tzinfo | None = None,
    baseline: float = 0,
) -> HtmlNode:
    """Draw lines with their legend. The first lies on top.

    Args:
        lines: The lines.
        caption: What they show.
        title: The name of the horizontal axis.
        span: The ends of the vertical axis. What lies beyond is cut off.
        styles: The style of `choose_ticks` for the horizontal axis, and for the vertical.
        zone: If given, the horizontal axis has dates in this zone.
        baseline: The height of the grid's stronger line.
    """
    # The scale goes on past the frame, so that a line leaves it rather than runs along its edge.
    up = axes.make_scale(*pad_range(*span, 1), 2 * BOTTOM - TOP, 2 * TOP - BOTTOM)
    left, grid = axes.draw_y_axis(up, axes.choose_ticks(*span, styles[1]), baseline)
    xs = np.concatenate([line.x for line in lines])
    start, end = pad_range(xs.min(), xs.max(), 0)
    across = axes.make_scale(start, end, left, RIGHT)
    ticks = (
        axes.choose_dates(start, end, zone) if zone else axes.choose_ticks(start, end, styles[0])
    )
    paths = []
    for colour, _, x, y, band in reversed(lines):
        if band:
            around = across(np.r_[x, x[::-1]]), up(np.r_[band[0], band[1][::-1]])
            paths.append(_draw_path(f"band {colour}", *around, "polygon"))
        known = np.isfinite(y)
        paths.append(_draw_path(colour, across(x[known]), up(y[known])))
    parts = [grid, axes.draw_x_axis(across, ticks, title), tag("g", "framed", *paths)]
    return make_figure(_make_svg(parts, BOTTOM, caption), caption, (line[:2] for line in lines))


def pad_range(low: float, high: float, share: float) -> tuple[float, float]:
    """Widen a range at each end by a share of its length, or a little if it is a single point."""
    size = max(abs(low), abs(high))
    margin = share * (high - low) if high - low > 1e-14 * size else 1e-6 * size or 0.01
    return low - margin, high + margin


def _make_svg(parts: Sequence[HtmlNode], bottom: float, label: str) -> HtmlNode:
    box = f"0 0 {axes.WIDTH} {bottom + 40}"
    return tag("svg", "", *parts, viewBox=box, role="img", aria_label=label)


def _draw_path(classes: str, x: Floats, y: Floats, shape: str = "polyline") -> HtmlNode:
    points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
    return tag(shape, classes, points=points)
