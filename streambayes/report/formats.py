"""Formats one number or one name for a person to read."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from streambayes.dates import MONTH, YEAR
from streambayes.io.arrays import as_text
from streambayes.io.columns.times.durations import Duration
from streambayes.io.write.escaping import escape_controls

BLANK = "–"
"""Stands for a number that does not exist."""

_COLUMN_FORMATS = {
    **dict.fromkeys(("log_score", "gap", "gap_se"), ",.1f"),
    **dict.fromkeys(("mean_log_score", "brier"), ".4f"),
    "relative_error": ".3f",
    **dict.fromkeys(("coverage", "thompson_share"), ".1%"),
    **dict.fromkeys(("lift", "final_lift"), "+.1%"),
    **dict.fromkeys(("events_per_second", "due_per_second"), ",.0f"),
}


def format_label(value: Any) -> str:
    """Format a name from the data, so that null, empty text and control characters all show."""
    return "(null)" if value is None else escape_controls(str(value)) or '""'


def format_names(names: Sequence[str]) -> str:
    """Join a few names as a sentence does, and count the rest.

    >>> format_names(["a"]), format_names(["a", "b", "c"]), format_names(list("abcdef"))
    ('a', 'a, b and c', 'a, b, c and 3 more')
    """
    *first, last = [*names[:3], f"{len(names) - 3:,} more"] if len(names) > 4 else names
    return f"{', '.join(first)} and {last}" if first else last


def format_setting(value: Any, *, is_nested: bool = False) -> str:
    """Format an option's value.

    >>> format_setting({"by": ["origin", "dest"], "prior": {"mean": 2.5}, "intercept": False})
    'by=(origin, dest), prior=(mean=2.5), intercept=false'
    """
    if isinstance(value, Mapping):
        parts = [f"{format_label(n)}={format_setting(v, is_nested=True)}" for n, v in value.items()]
    elif isinstance(value, list | tuple):
        parts = [format_setting(each, is_nested=True) for each in value]
    else:
        return str(value).lower() if isinstance(value, bool) else format_label(value)
    return f"({', '.join(parts)})" if is_nested else ", ".join(parts)


def format_key_labels(column: pa.ChunkedArray) -> list[str]:
    """Format each value of a key column of any type."""
    return list(map(format_label, as_text(column.combine_chunks()).to_pylist()))


def format_number(value: float | None, spread: float | None) -> str:
    """Format a number down to the second digit of `spread`, or else with about four digits.

    >>> format_number(52.456, 4.8), format_number(1234.5, 300), format_number(2.5e-9, 1e-10)
    ('52.5', '1,234', '2.500e-09')
    """
    if value is None:
        return BLANK
    last_place = math.floor(math.log10(spread or abs(value) / 100 or 10)) - 1
    if last_place >= -7 and abs(value) < 1e15:
        return f"{value:z,.{max(-last_place, 0)}f}"
    return f"{value:.3e}" if value else "0"


def format_estimate(value: float | None, spread: float | None) -> str:
    """Format a snapshot's estimate down to the third digit of `spread`, whatever its size.

    >>> format_estimate(3.558011, 0.17), format_estimate(1e9 + 0.25, 20.0)
    ('3.558', '1,000,000,000.2')
    >>> format_estimate(2.5e-9, 1e-10), format_estimate(1.23456e12, 1e10)
    ('2.500e-09', '1.2346e+12')
    """
    if value is None:
        return BLANK
    last_place = math.floor(math.log10(spread or abs(value) / 1000 or 100)) - 2
    if -7 <= last_place <= 6 and abs(value) < 1e15:
        return f"{value:z,.{max(0, -last_place)}f}"
    if not value:
        return "0"
    return f"{value:.{min(16, max(2, math.floor(math.log10(abs(value))) - last_place))}e}"


def format_measure(column: str, value: float | None) -> str:
    """Format a number from a replay's table in the way that suits its column.

    >>> format_measure("coverage", 0.9512), format_measure("n", 12000), format_measure("gap", None)
    ('95.1%', '12,000', '–')
    """
    if value is None or not math.isfinite(value):
        return BLANK
    if isinstance(value, int):
        return f"{value:,}"
    default = ",.0f" if 1e4 <= abs(value) < 1e12 else ".4g"
    return format(value, _COLUMN_FORMATS.get(column, default) if abs(value) < 1e12 else default)


def format_lift(lift: float | None) -> str:
    """Format a fraction as a signed percentage.

    >>> format_lift(0.0432), format_lift(-0.0004), format_lift(3e-5), format_lift(12.0)
    ('+4.3%', '-0.04%', '+0.003%', '+1,200%')
    """
    if lift is None:
        return BLANK
    digits = 0 if abs(lift) >= 1 else 1
    if 1e-8 < abs(lift) < 0.005:
        digits = max(2, -math.floor(math.log10(100 * abs(lift))))
    return f"{lift:+,.{digits}%}" if abs(lift) < 1e6 else f"{100 * lift:+.1e}%"


def format_lift_interval(lower: float | None, upper: float | None) -> str:
    """Format the interval of a lift, of which either end may be unbounded."""
    if lower is not None and upper is not None:
        return f"{format_lift(lower)} to {format_lift(upper)}"
    if lower is None and upper is None:
        return BLANK
    return f"{format_lift(lower)} or more" if upper is None else f"{format_lift(upper)} or less"


def format_probability(p: float | None) -> str:
    """Format a probability as a percentage, which never rounds to certainty."""
    if p is None:
        return BLANK
    return ">99.9%" if p > 0.9995 else "<0.1%" if p < 0.0005 else f"{p:.1%}"


def format_p_value(p_value: float | None) -> str:
    """Format a p-value with two digits, which never rounds to 0."""
    if p_value is None:
        return BLANK
    return "<0.0001" if p_value < 1e-4 else f"{p_value:#.2g}"


def format_e_value(e_value: float | None) -> str:
    """Format an e-value with three digits, or whole if it is from a hundred to a million."""
    if e_value is None:
        return BLANK
    return f"{e_value:,.0f}" if 100 <= e_value < 1e6 else f"{e_value:.3g}"


def format_duration(length: Duration) -> str:
    """Format a duration in the largest unit that divides it.

    >>> format_duration(Duration(21600, True)), format_duration(Duration(2.5, False))
    ('6h', '2.5')
    """
    units = {86400: "d", 3600: "h", 60: "m", 1: "s"} if length.has_unit else {1: ""}
    if length.has_unit and length.value:
        units = {YEAR: "y", MONTH: "mo"} | units
    size = next((size for size in units if not length.value % size), 1)
    return f"{length.value / size:,g}{units[size]}"
