"""The charts of the pages, as SVG whose colours come from the page's classes.

Experiments draw their posteriors and lifts, and a replay its gaps and calibration. All four share
one frame and the axes at the end of this file.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any

import numpy as np
import scipy

from streambayes.engine.time.clock import Clock
from streambayes.io.columns.numbers import Floats
from streambayes.report.formats import format_number
from streambayes.report.pages.markup import HtmlNode, tag
from streambayes.report.wording import ResultRow

COLOURS = 8
"""The style sheet has the classes `c1` to `c8`, and `c0` for grey."""
_WIDTH, _HEIGHT = 480, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 456, 10, 180
_MAGNITUDES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))

ChartLine = tuple[str, Floats]
"""The class of a line's colour, and its heights."""
_Scale = Callable[[Any], Any]
"""Maps values to positions in the chart."""


def colour_variant(place: int) -> str:
    """Choose the class of a variant's colour. Only the control, at place 0, is grey."""
    return f"c{(place - 1) % COLOURS + 1 if place else 0}"


def draw_posteriors(rows: Sequence[ResultRow]) -> HtmlNode | None:
    """Draw the density of each variant's mean, all at one height."""
    curves = [(place, *curve) for place, row in enumerate(rows) if (curve := _density(row))]
    if not curves:
        return None
    low, high = min(x[0] for _, x, _ in curves), max(x[-1] for _, x, _ in curves)
    if not high > low:
        return None
    across, up = _scale(low, high, _LEFT - 28, _RIGHT), _scale(0, 1.05, _BOTTOM, _TOP)
    ticks = _number_ticks(low, high, *((100, "%") if rows[0]["is_rate"] else ()))
    parts = [_x_axis(across, ticks, rows[0]["metric"])]
    for place, x, y in curves:
        parts += _line_with_band(colour_variant(place), across(x), up(y), up(0 * y), up(y))
    return _svg(parts, "Where each variant's true value may lie")


def draw_lifts(histories: Iterable[Sequence[ResultRow]]) -> HtmlNode | None:
    """Draw each variant's lift and its interval, look by look, or as a bar if it has one look."""
    paths = [
        (colour_variant(place), known)
        for place, rows in enumerate(histories)
        if (known := [row for row in rows if row["lift"] is not None])
    ]
    if not paths:
        return None
    # Early intervals are vast, so the latest ones set the scale.
    ends = [r[-1][name] or 0 for _, r in paths for name in ("lift", "lift_lower", "lift_upper")]
    has_one_look = all(len(rows) == 1 for _, rows in paths)
    margin = (max(0, *ends) - min(0, *ends) or 0.01) * (0.15 if has_one_look else 0.9)
    low, high = min(0, *ends) - margin, max(0, *ends) + margin
    ticks = {t: "+" * (t > 0) + text for t, text in _number_ticks(low, high, 100, "%").items()}
    up, parts = _y_axis(low, high, ticks)

    def heights(rows: Sequence[ResultRow]) -> Iterator[Floats]:
        for name, unbounded in (("lift", 0), ("lift_lower", low), ("lift_upper", high)):
            yield up(np.clip([unbounded if r[name] is None else r[name] for r in rows], low, high))

    if has_one_look:
        for i, (colour, rows) in enumerate(paths):
            x = _LEFT + (_RIGHT - _LEFT) * (i + 1) / (len(paths) + 1)
            middle, bottom, top = heights(rows)
            parts.append(_line(colour, np.array([x, x]), np.r_[bottom, top]))
            parts.append(tag("circle", colour, cx=f"{x:.1f}", cy=f"{middle[0]:.1f}", r=4))
        return _svg(parts, "The lift and its interval")

    time = paths[0][1][0].get("time")
    name, is_dated = "units" if time is None else "time", isinstance(time, datetime)
    xs = [np.array([r[name].timestamp() if is_dated else r[name] for r in p]) for _, p in paths]
    start, end = min(map(min, xs)), max(map(max, xs))
    zone = (time.tzinfo or UTC) if isinstance(time, datetime) else None
    across, axis = _time_axis(start, end if end > start else start + 1, zone, name)
    for (colour, rows), times in zip(paths, xs, strict=True):
        parts += _line_with_band(colour, across(times), *heights(rows))
    return _svg([*parts, axis], "The lift and its interval over time")


def draw_gaps(times: Floats, lines: Sequence[ChartLine], clock: Clock, title: str) -> HtmlNode:
    """Draw running gaps in log score. A line ends where an outcome was called impossible."""
    heights = np.concatenate([[0.0], *(line[np.isfinite(line)] for _, line in lines)])
    up, parts = _padded_y_axis(heights.min(), heights.max())
    end = max(times[-1], times[0] + 1e-9 * max(abs(times[0]), 1))
    across, axis = _time_axis(times[0], end, clock.zone if clock.dated else None, title)
    for colour, line in lines:
        known = np.isfinite(line)
        parts.append(_line(colour, across(times[known]), up(line[known])))
    return _svg([*parts, axis], "The log score so far, less that of the best")


def draw_calibration(lines: Sequence[ChartLine]) -> HtmlNode:
    """Draw the outcomes in each equal slice of the predictive, over those to be expected."""
    up, parts = _padded_y_axis(0, max(1.5, *(line.max() for _, line in lines)), baseline=1)
    across = _scale(0, 1, _LEFT, _RIGHT)
    for colour, line in lines:
        edges = np.linspace(0, 1, len(line) + 1)
        parts.append(_line(colour, across(edges.repeat(2)[1:-1]), up(line.repeat(2))))
    ticks = {share: f"{share:.0%}" for share in np.linspace(0, 1, 5)}
    parts.append(_x_axis(across, ticks, "where the outcome fell in its predictive"))
    return _svg(parts, "Calibration")


def _density(row: ResultRow) -> tuple[Floats, Floats] | None:
    """Return points of a variant's Beta or Student density, scaled to a peak of 1."""
    n, mean, scale = row["n"], row["mean"], row["scale"]
    if mean is None or not (row["is_rate"] or scale):
        return None
    steps = np.linspace(-4.5, 4.5, 91)
    if not row["is_rate"]:
        return mean + scale * steps, (1 + steps**2 / (n - 1)) ** (-n / 2)
    centre = (n * mean + 1) / (n + 2)
    x = np.clip(centre + math.sqrt(centre * (1 - centre) / (n + 3)) * steps, 0, 1)
    logs = scipy.special.xlogy(n * mean, x) + scipy.special.xlog1py(n * (1 - mean), -x)
    return x, np.exp(logs - logs.max())


def _svg(parts: Sequence[HtmlNode], label: str) -> HtmlNode:
    return tag("svg", "", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=label)


def _line(classes: str, x: Floats, y: Floats, shape: str = "polyline") -> HtmlNode:
    points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
    return tag(shape, classes, points=points)


def _line_with_band(colour: str, x: Floats, y: Floats, low: Floats, high: Floats) -> list[HtmlNode]:
    band = _line(f"band {colour}", np.r_[x, x[::-1]], np.r_[low, high[::-1]], "polygon")
    return [band, _line(colour, x, y)]


def _scale(low: float, high: float, start: float, stop: float) -> _Scale:
    return lambda value: start + (stop - start) * (value - low) / (high - low)


def _tick_step(low: float, high: float) -> float:
    """Choose a round step that gives two to six ticks."""
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    return next(power * m for m in (1, 2, 5, 10) if (high - low) / (power * m) <= 5.5)


def _number_ticks(low: float, high: float, factor: float = 1, suffix: str = "") -> dict[float, str]:
    """Choose round numbers, and label each with its value times `factor`."""
    step = _tick_step(low, high)
    first = math.ceil(low / step)
    ticks = (step * i for i in range(first, max(math.floor(high / step), first + 1) + 1))
    return {tick: format_number(factor * tick, 10 * factor * step) + suffix for tick in ticks}


def _x_axis(across: _Scale, ticks: Mapping[float, str], title: str) -> HtmlNode:
    marks = "".join(f"M{across(tick):.1f},{_BOTTOM}v4" for tick in ticks)
    labels = [(across(tick), _BOTTOM + 18, text) for tick, text in ticks.items()]
    labels.append((_WIDTH / 2, _HEIGHT - 4, title))
    texts = (tag("text", "", t, x=f"{x:.1f}", y=y, text_anchor="middle") for x, y, t in labels)
    return tag("g", "", tag("path", "grid", d=f"M{_LEFT - 28},{_BOTTOM}H{_RIGHT}{marks}"), *texts)


def _time_axis(start: float, end: float, zone: tzinfo | None, name: str) -> tuple[_Scale, HtmlNode]:
    """Make an axis of dates or, without a `zone`, of plain numbers."""
    if zone is None:
        ticks = _number_ticks(start, end)
    else:
        styles = {300: "%b %Y", 4: "%d %b", 0.01: "%d %b %H:%M", -1: "%H:%M:%S"}
        style = next(style for days, style in styles.items() if end - start > days * 86400)
        times = np.linspace(start, end, 9)[1::2]
        ticks = {time: datetime.fromtimestamp(time, zone).strftime(style) for time in times}
    across = _scale(start, end, _LEFT, _RIGHT)
    return across, _x_axis(across, ticks, name)


def _y_axis(
    low: float, high: float, ticks: Mapping[float, str], baseline: float = 0
) -> tuple[_Scale, list[HtmlNode]]:
    """Make a vertical scale and its grid, which has a stronger line at `baseline`."""
    up, parts = _scale(low, high, _BOTTOM, _TOP), []
    for tick, label in ticks.items():
        y = f"{up(tick):.1f}"
        parts.append(tag("path", "grid", d=f"M{_LEFT},{y}H{_RIGHT}"))
        parts.append(tag("text", "", label, x=_LEFT - 6, y=y, dy=4, text_anchor="end"))
    return up, [*parts, tag("path", "zero", d=f"M{_LEFT},{up(baseline):.1f}H{_RIGHT}")]


def _padded_y_axis(low: float, high: float, baseline: float = 0) -> tuple[_Scale, list[HtmlNode]]:
    """Make a vertical axis with a margin, and with labels such as 20k."""
    margin = 0.04 * (high - low) or 1
    low, high = low - margin, high + margin
    unit, suffix = next((each for each in _MAGNITUDES if _tick_step(low, high) >= each[0]), (1, ""))
    ticks = {t: text + suffix * bool(t) for t, text in _number_ticks(low, high, 1 / unit).items()}
    return _y_axis(low, high, ticks, baseline)
