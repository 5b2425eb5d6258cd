"""The axes of the pages' charts, whose labels neither collide nor leave the frame."""

import math
from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from typing import Any

import numpy as np

from streambayes.report.formats import format_number
from streambayes.report.pages.markup import HtmlNode, tag

WIDTH, RIGHT = 400, 388
TOP, BOTTOM = 10, 160
LETTER = 7.5
"""The width of a digit in the widest common font."""
_MAGNITUDES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))

Scale = Callable[[Any], Any]
"""Maps values to positions in the chart."""
Ticks = Mapping[float, str]
"""The label of each marked value."""


def make_scale(low: float, high: float, start: float, stop: float) -> Scale:
    """Make a linear scale. Values outside it go to its ends."""
    return lambda value: np.interp(value, (low, high), (start, stop))


def choose_ticks(low: float, high: float, style: str = "") -> Ticks:
    """Choose two to six round numbers. The `style` is "%", "+%" or none.

    >>> list(choose_ticks(-1, 250, "+%").values())
    ['0%', '+5,000%', '+10,000%', '+15,000%', '+20,000%', '+25,000%']
    >>> list(choose_ticks(-41e3, 900).values())
    ['-40k', '-30k', '-20k', '-10k', '0']
    """
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * m for m in (1, 2, 5, 10) if (high - low) / (power * m) <= 5.5)
    unit, suffix = (0.01, "%") if style else next((m for m in _MAGNITUDES if step >= m[0]), (1, ""))

    def label(tick: float) -> str:
        if not tick:
            return "0" + style[-1:]
        sign = "+" * (tick > 0 and "+" in style)
        return sign + format_number(tick / unit, 10.1 * step / unit) + suffix

    ticks = (step * i for i in range(math.ceil(low / step), math.floor(high / step) + 1))
    return {tick: label(tick) for tick in ticks}


def choose_dates(start: float, end: float, zone: tzinfo) -> Ticks:
    """Choose four evenly spaced times, each written as finely as tells them apart."""
    styles = {300: "%b %Y", 4: "%d %b", 0.01: "%d %b %H:%M", -1: "%H:%M:%S"}
    style = next(style for days, style in styles.items() if end - start > days * 86400)
    times = np.linspace(start, end, 9)[1::2]
    return {time: datetime.fromtimestamp(time, zone).strftime(style) for time in times}


def draw_x_axis(across: Scale, ticks: Ticks, title: str, y: float = BOTTOM) -> HtmlNode:
    """Draw a horizontal axis. A label that would touch the one before is left out."""
    marks, texts, free = f"M{across(-math.inf):.1f},{y}H{RIGHT}", [], 0.0
    for tick, label in ticks.items():
        half = len(label) * LETTER / 2 + 2
        if (x := min(across(tick), WIDTH - half)) - half >= free:
            marks += f"M{across(tick):.1f},{y}v4"
            texts.append(tag("text", "", label, x=f"{x:.1f}", y=y + 18))
            free = x + half + 2
    middle = (across(-math.inf) + RIGHT) // 2
    texts.append(tag("text", "", shorten(title, 44), x=middle, y=y + 35))
    return tag("g", "", tag("path", "grid", d=marks), *texts, text_anchor="middle")


def draw_y_axis(up: Scale, ticks: Ticks, baseline: float) -> tuple[float, HtmlNode]:
    """Draw a grid with a stronger line at `baseline`. Also return where its labels let it start."""
    left, parts = 10 + LETTER * (max(map(len, ticks.values()), default=0) + 1), []
    for tick, label in ticks.items():
        y = f"{up(tick):.1f}"
        parts.append(tag("path", "grid", d=f"M{left},{y}H{RIGHT}"))
        parts.append(tag("text", "", label, x=left - 6, y=y, dy=4))
    parts.append(tag("path", "zero", d=f"M{left},{up(baseline):.1f}H{RIGHT}"))
    return left, tag("g", "", *parts, text_anchor="end")


def shorten(text: str, length: int) -> str:
    """Cut the middle out of a long text, since names often differ only at their ends.

    >>> shorten("checkout-button-green", 12)
    'checko…green'
    """
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"
