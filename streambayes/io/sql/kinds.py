"""The kinds of value that an expression tells apart, in types and in cells of text."""

import re
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.io import arrays, spellings
from streambayes.io.notation import Notation, quantity_pattern
from streambayes.io.numerals import is_one_of, matches, plain_numbers, to_numbers
from streambayes.io.times import TimeOptions, to_dates
from streambayes.io.units import Units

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
"""`unknown` is text that has not been looked at, `zoned` a timestamp with an offset, and `clock` a
time of day. `ambiguous` looks like a date but cannot be read, as 1/2/2025 without a format, and
`dotted` may be a date or a version, as 1.2.10. The last three are lists, as JSON writes them."""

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
    codes = _of_uniform(text, notation)
    if len(rows := np.flatnonzero(codes == KINDS.index("unknown"))):
        encoded = pc.dictionary_encode(text.take(arrays.from_numpy(rows)), null_encoding="encode")
        # Cells that are only looked at must not decide their column's unit.
        with Units().learning_from(np.zeros(len(encoded.dictionary), np.bool_)):
            distinct = _of_distinct(encoded.dictionary, notation, options)
        codes[rows] = distinct[arrays.values_of(encoded.indices, np.int32)]
    return codes


def _of_uniform(text: pa.Array, notation: Notation) -> NDArray[np.int8]:
    """The kinds of a column of plain numbers or of ISO times, found quickly. Others are unknown."""
    codes = np.zeros(len(text), np.int8)
    # In ASCII, digits and signs come before the colon, and letters after it.
    below_letters = pc.less(text, arrays.text_scalar(":"))
    candidates = pc.and_(below_letters, pc.greater(text, arrays.text_scalar("-.")))
    rows = np.flatnonzero(arrays.is_true(candidates))
    if not len(rows) or notation.missing:
        return codes
    cells = text if len(rows) == len(text) else text.take(arrays.from_numpy(rows))
    if notation.decimal in (".", "unstated") and plain_numbers(cells) is not None:
        codes[rows] = KINDS.index("number")
    elif (stamps := spellings.iso(cells)) is not None:
        codes[rows] = _time_kinds(cells, np.full(len(cells), stamps.type.tz is not None))
    return codes


def _of_distinct(text: pa.Array, notation: Notation, options: TimeOptions) -> NDArray[np.int8]:
    codes = np.full(len(text), KINDS.index("text"), np.int8)
    rows = np.arange(len(text))

    def settle(found: arrays.Mask, kinds: Kind | NDArray[np.int8]) -> None:
        nonlocal rows, text
        codes[rows[found]] = KINDS.index(kinds) if isinstance(kinds, str) else kinds[found]
        if found.any():
            rows, text = rows[~found], text.filter(arrays.from_numpy(~found))

    settle(~arrays.is_valid(text) | is_one_of(text, notation.missing_words()), "missing")
    settle(is_one_of(text, ("true", "false")), "boolean")
    # NO is Norway as well as 0, so a word such as that is text.
    settle(~matches(text, r"(?is).*\d.*|\[.*|\s*[-+]?inf(inity)?\s*"), "text")
    if not len(text):
        return codes
    settle(~np.isnan(to_numbers("", text, notation)[0]), "number")
    has_unit = ~matches(text, r"[-+\d.,\s]*")
    settle(has_unit & matches(text, rf"\s*(?:{quantity_pattern()})\s*"), "number")
    for kind, pattern in LISTS.items():
        settle(matches(text, pattern), kind)
    settle(matches(text, rf"\s*{CLOCK}\s*"), "clock")
    if len(text):
        usual = spellings.usual(text, 0)
        is_time = ~np.isnan(to_dates("", text, notation, options)[0])
        is_zoned = usual.zoned | (~usual.recognised & ("%z" in (options.format or "").lower()))
        kinds = np.where(is_time, _time_kinds(text, is_zoned), KINDS.index("ambiguous"))
        kinds[matches(text, r"\d+\.\d+\.\d{1,3}")] = KINDS.index("dotted")
        settle(is_time | usual.recognised, kinds.astype(np.int8))
    return codes


def _time_kinds(text: pa.Array, is_zoned: arrays.Mask) -> NDArray[np.int8]:
    has_clock = arrays.is_true(pc.match_substring_regex(text, r"(?i):|\d[t_]\d|\d{4} \d|\d ?[ap]m"))
    date, timestamp, zoned = map(KINDS.index, ("date", "timestamp", "zoned"))
    return np.where(is_zoned, zoned, np.where(has_clock, timestamp, date)).astype(np.int8)
