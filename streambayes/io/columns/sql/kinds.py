"""The kinds of value that an expression tells apart, both in types and in cells of text."""

import re
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.io import arrays
from streambayes.io.columns.column import Column
from streambayes.io.columns.notation import NumberNotation, quantity_pattern
from streambayes.io.columns.numbers import cast_plain_numbers, is_one_of, matches, parse_numbers
from streambayes.io.columns.times import patterns
from streambayes.io.columns.times.parser import TimeOptions, parse_dates
from streambayes.io.columns.units import Units

Kind = Literal[
    "unknown",
    "missing",
    "number",
    "boolean",
    "text",
    "date",
    "timestamp",
    "zoned",
    "ambiguous",
    "dotted",
    "clock",
    "interval",
    "other",
    "empty list",
    "numbers",
    "texts",
]
"""The kind of a value.

`unknown` is text that has not been looked at, `zoned` a timestamp with an offset, and `clock` a
time of day. `ambiguous` looks like a date but cannot be read, as 1/2/2025 without a format.
`dotted` may be a date or a version, as 1.2.10. The last three are lists, as JSON writes them.
"""

KINDS: tuple[Kind, ...] = get_args(Kind)
TIMES: frozenset[Kind] = frozenset({"date", "timestamp", "zoned", "ambiguous", "dotted"})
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


def classify_sql_type(name: str | None) -> Kind:
    """Return the kind of one of DuckDB's types."""
    fits = (kind for kind, names in _SQL_TYPES.items() if re.fullmatch(names, name or "", re.I))
    return next(fits, "other")


def classify_arrow_type(arrow: pa.DataType) -> Kind:
    """Return the kind of an Arrow type that has no dictionary or other encoding."""
    types = pa.types
    tests: dict[Kind, bool] = {
        "unknown": arrays.is_text_or_bytes(arrow),
        "number": types.is_integer(arrow) or types.is_floating(arrow) or types.is_decimal(arrow),
        "boolean": types.is_boolean(arrow),
        "date": types.is_date(arrow),
        "zoned": types.is_timestamp(arrow) and arrow.tz is not None,
        "timestamp": types.is_timestamp(arrow),
        "clock": types.is_time(arrow),
        "interval": types.is_duration(arrow) or types.is_interval(arrow),
    }
    return next((kind for kind, holds in tests.items() if holds), "other")


def classify_cells(
    text: pa.Array, notation: NumberNotation, options: TimeOptions
) -> NDArray[np.int8]:
    """Return the kind of each cell, as an index into `KINDS`. No cell bears on another's kind.

    >>> cells = pa.array(["1.5", "2024-01-31", "1/2/2024", "NO", "NA"])
    >>> [KINDS[code] for code in classify_cells(cells, NumberNotation(), TimeOptions())]
    ['number', 'date', 'ambiguous', 'text', 'missing']
    """
    codes = _classify_uniform(text, notation)
    if len(rows := np.flatnonzero(codes == KINDS.index("unknown"))):
        encoded = pc.dictionary_encode(text.take(arrays.from_numpy(rows)), null_encoding="encode")
        # Cells that are only looked at must not decide their column's unit.
        with Units().learning_from(np.zeros(len(encoded.dictionary), np.bool_)):
            distinct = _classify_distinct(encoded.dictionary, notation, options)
        codes[rows] = distinct[arrays.view_values(encoded.indices, np.int32)]
    return codes


def _classify_uniform(text: pa.Array, notation: NumberNotation) -> NDArray[np.int8]:
    """The fast path: classify a column of plain numbers or ISO times. Other cells stay unknown."""
    codes = np.zeros(len(text), np.int8)
    # In ASCII, digits and signs come before the colon, and letters after it.
    below_letters = pc.less(text, arrays.text_scalar(":"))
    candidates = pc.and_(below_letters, pc.greater(text, arrays.text_scalar("-.")))
    rows = np.flatnonzero(arrays.is_true(candidates))
    if not len(rows) or notation.missing:
        return codes
    cells = text if len(rows) == len(text) else text.take(arrays.from_numpy(rows))
    if notation.decimal in (".", "unstated") and cast_plain_numbers(cells) is not None:
        codes[rows] = KINDS.index("number")
    elif (stamps := patterns.parse_iso(cells)) is not None:
        codes[rows] = _time_kinds(cells, np.full(len(cells), stamps.type.tz is not None))
    return codes


def _classify_distinct(
    text: pa.Array, notation: NumberNotation, options: TimeOptions
) -> NDArray[np.int8]:
    """The slow path: classify cells of any kind, by one test after another."""
    codes = np.full(len(text), KINDS.index("text"), np.int8)
    rows = np.arange(len(text))

    def assign(found: arrays.Mask, kinds: Kind | NDArray[np.int8]) -> None:
        nonlocal rows, text
        codes[rows[found]] = KINDS.index(kinds) if isinstance(kinds, str) else kinds[found]
        if found.any():
            rows, text = rows[~found], text.filter(arrays.from_numpy(~found))

    assign(~arrays.is_valid(text) | is_one_of(text, notation.missing_words()), "missing")
    assign(is_one_of(text, ("true", "false")), "boolean")
    # NO is Norway as well as 0, so a word such as that is text.
    assign(~matches(text, r"(?is).*\d.*|\[.*|\s*[-+]?inf(inity)?\s*"), "text")
    if not len(text):
        return codes
    assign(~np.isnan(parse_numbers(Column("", text, notation))), "number")
    has_unit = ~matches(text, r"[-+\d.,\s]*")
    assign(has_unit & matches(text, rf"\s*(?:{quantity_pattern()})\s*"), "number")
    for kind, pattern in LISTS.items():
        assign(matches(text, pattern), kind)
    assign(matches(text, rf"\s*{CLOCK}\s*"), "clock")
    if len(text):
        usual = patterns.parse_common(text, 0)
        is_time = ~np.isnan(parse_dates(Column("", text, notation), options))
        is_zoned = usual.zoned | (~usual.recognised & ("%z" in (options.format or "").lower()))
        kinds = np.where(is_time, _time_kinds(text, is_zoned), KINDS.index("ambiguous"))
        kinds[matches(text, r"\d+\.\d+\.\d{1,3}")] = KINDS.index("dotted")
        assign(is_time | usual.recognised, kinds.astype(np.int8))
    return codes


def _time_kinds(text: pa.Array, is_zoned: arrays.Mask) -> NDArray[np.int8]:
    """Tell dates, timestamps and zoned timestamps apart, among cells that are all times."""
    has_clock = arrays.is_true(pc.match_substring_regex(text, r"(?i):|\d[t_]\d|\d{4} \d|\d ?[ap]m"))
    date, timestamp, zoned = map(KINDS.index, ("date", "timestamp", "zoned"))
    return np.where(is_zoned, zoned, np.where(has_clock, timestamp, date)).astype(np.int8)


def family_of(kind: Kind) -> str:
    """Return the kind, or "time" for dates and timestamps of all sorts."""
    return "time" if kind in TIMES else kind
