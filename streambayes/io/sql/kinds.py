"""The kinds of value that an expression tells apart, in types and in cells of text."""

import re
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.io import arrays, spellings
from streambayes.io.notation import Notation, quantity_pattern
from streambayes.io.numerals import is_one_of, matches, to_numbers
from streambayes.io.times import TimeOptions, to_dates
from streambayes.io.units import Units

Kind = Literal[
    *("unknown", "missing", "number", "boolean", "text", "date", "timestamp", "zoned"),
    *("ambiguous", "clock", "interval", "other", "empty list", "numbers", "texts"),
]
"""`unknown` is text that has not been looked at. `zoned` is a timestamp that has an offset,
`ambiguous` looks like a date but cannot be read, as 1/2/2025 without a format,
and `clock` is a time of day. The last three are lists, as JSON writes them."""

KINDS: tuple[Kind, ...] = get_args(Kind)
TIMES: frozenset[Kind] = frozenset({"date", "timestamp", "zoned", "ambiguous"})
LISTS: dict[Kind, str] = {
    "empty list": r"\[\s*\]",
    "numbers": r"\[(?:\s*(?:-?\d[-+\d.eE]*|null)\s*,?)+\]",
    "texts": r'(?s)\[\s*(?:["{\[]|(?:-?\d[-+\d.eE]*|null)\s*,|true|false).*\]',
}
CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"

_SQL_TYPES: dict[Kind, str] = {
    "text": "VARCHAR|TEXT|STRING|B?P?CHAR|JSON",
    "number": r"DOUBLE|FLOAT\d?|REAL|DECIMAL|NUMERIC|U?(TINY|SMALL|BIG|HUGE)?INT(EGER|\d+)?|LONG",
    "boolean": "BOOL(EAN)?",
    "date": "DATE",
    "zoned": "TIMESTAMPTZ(_NS)?|TIMESTAMP WITH TIME ZONE",
    "timestamp": "TIMESTAMP.*|DATETIME",
    "clock": "TIME.*",
    "interval": "INTERVAL",
}


def of_sql_type(name: str | None) -> Kind:
    fits = (kind for kind, names in _SQL_TYPES.items() if re.fullmatch(names, name or "", re.I))
    return next(fits, "other")


def of_arrow_type(arrow: pa.DataType) -> Kind:
    """The kind of a type without dictionary or other encoding."""
    types = pa.types
    tests: dict[Kind, bool] = {
        "unknown": arrays.has_offsets(arrow),
        "number": types.is_integer(arrow) or types.is_floating(arrow) or types.is_decimal(arrow),
        "boolean": types.is_boolean(arrow),
        "date": types.is_date(arrow),
        "zoned": types.is_timestamp(arrow) and arrow.tz is not None,
        "timestamp": types.is_timestamp(arrow),
        "clock": types.is_time(arrow),
        "interval": types.is_duration(arrow) or types.is_interval(arrow),
    }
    return next((kind for kind, holds in tests.items() if holds), "other")


def of_cells(text: pa.Array, notation: Notation, options: TimeOptions) -> NDArray[np.int8]:
    """The kind of each cell, as a position in `KINDS`. No cell has a bearing on another's.

    >>> cells = pa.array(["1.5", "2024-01-31", "1/2/2024", "NO", "NA"])
    >>> [KINDS[code] for code in of_cells(cells, Notation(), TimeOptions())]
    ['number', 'date', 'ambiguous', 'text', 'missing']
    """
    # Cells that are only looked at must not decide their column's unit.
    with Units().learning_from(np.zeros(len(text), np.bool_)):
        return _codes(text, notation, options)


def _codes(text: pa.Array, notation: Notation, options: TimeOptions) -> NDArray[np.int8]:
    codes = np.zeros(len(text), np.int8)
    rows = np.arange(len(text))

    def settle(found: arrays.Mask, kinds: Kind | NDArray[np.int8]) -> None:
        nonlocal rows, text
        codes[rows[found]] = KINDS.index(kinds) if isinstance(kinds, str) else kinds[found]
        if found.any():
            rows, text = rows[~found], text.filter(arrays.from_numpy(~found))

    settle(~arrays.is_valid(text) | is_one_of(text, notation.missing_words()), "missing")
    if len(text) and (stamps := spellings.iso(text)) is not None:
        is_zoned = np.full(len(text), stamps.type.tz is not None)
        settle(np.ones(len(text), np.bool_), _time_kinds(text, is_zoned))
    settle(is_one_of(text, ("true", "false")), "boolean")
    if len(text):
        # NO is Norway as well as 0, so only `true` and `false` are known to be truth values.
        is_word = is_one_of(text, ("yes", "no", "t", "f", "y", "n"))
        settle(~np.isnan(to_numbers("", text, notation)[0]) & ~is_word, "number")
    if len(text):
        has_unit = ~matches(text, r"[-+\d.,\s]*")
        settle(has_unit & matches(text, rf"\s*(?:{quantity_pattern()})\s*"), "number")
        for kind, pattern in LISTS.items():
            settle(matches(text, pattern), kind)
        settle(matches(text, rf"\s*{CLOCK}\s*"), "clock")
        usual = spellings.usual(text, 0)
        is_time = ~np.isnan(to_dates("", text, notation, options)[0])
        is_zoned = usual.zoned | (~usual.recognised & ("%z" in (options.format or "").lower()))
        kinds = np.where(is_time, _time_kinds(text, is_zoned), KINDS.index("ambiguous"))
        settle(is_time | usual.recognised, kinds.astype(np.int8))
    codes[rows] = KINDS.index("text")
    return codes


def _time_kinds(text: pa.Array, is_zoned: arrays.Mask) -> NDArray[np.int8]:
    has_clock = arrays.is_true(pc.match_substring_regex(text, r"(?i):|\d[t_]\d|\d{4} \d|\d ?[ap]m"))
    date, timestamp, zoned = map(KINDS.index, ("date", "timestamp", "zoned"))
    return np.where(is_zoned, zoned, np.where(has_clock, timestamp, date)).astype(np.int8)
