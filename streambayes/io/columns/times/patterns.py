"""Parses dates and times in text: in ISO 8601, in the common patterns, or in a strptime format."""

import re
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.dates import DAY
from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.times.zones import MICROSECONDS, Integers, count_days
from streambayes.spelling import opt

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
# RFC 2822's zones, but for CST, which is China's too.
_ZONES = {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2}
_ZONES |= {"edt": -4, "est": -5, "cdt": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}

_NAMES = "|".join(f"{month}|{month[:3]}" for month in _MONTHS)
_MONTH = rf"(?P<name>{_NAMES}|sept)\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_FRACTION = r"(?:[.,](?P<fraction>\d{1,6})\d*)?"
_CLOCK = (
    rf"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d){_FRACTION})?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
)
_ZONE = (
    rf" ?(?:(?P<zone>{'|'.join(_ZONES)})|(?:utc|gmt)?(?P<sign>[-+])(?P<hours>\d\d?)"
    r"(?::?(?P<minutes>\d\d))?(?: [a-z]{3,5}| ?\(.*\)|\[.*\])?)"
)
_TIME = rf"(?:(?:t|_|:|,? |,? at ){_CLOCK}(?:{_ZONE})?)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
EITHER_ORDER = rf"{_WEEKDAY}(?P<left>\d\d?)(?:[-/]|\. ?)(?P<right>\d\d?)(?:[-/]|\. ?){_YEAR}{_TIME}"
_PATTERNS = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}",
    EITHER_ORDER,
    rf"\[?{_WEEKDAY}{_DAY}[-/ ]?{_MONTH}(?:[-/]|,? )?{_YEAR}{_TIME}\]?",
    rf"{_WEEKDAY}{_MONTH}[-/ ]{_DAY}(?:[-/]|, ?| ){_YEAR}{_TIME}",
    rf"\[?{_WEEKDAY}{_MONTH} {_DAY} {_CLOCK}(?:{_ZONE})? (?P<year>\d{{4}})\]?",
    rf"(?P<year>\d{{4}})[-/ ]{_MONTH}(?:[-/ ]{_DAY}{_TIME})?",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)[t_ ](?P<hour>\d\d):?(?P<minute>\d\d)"
    rf"(?::?(?P<second>\d\d){_FRACTION})?(?:{_ZONE})?",
    r"(?P<year>\d{4})[-/m](?P<month>\d\d?)",
    r"(?P<month>\d\d?)[-/](?P<year>\d{4})",
    rf"{_MONTH}(?:[-/]|,? )(?P<year>\d{{4}})",
    r"(?P<year>\d{4})[- ]?q(?P<quarter>[1-4])",
)
_SHORTHAND = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%e": "%d"}


@dataclass(frozen=True)
class ParsedTimes:
    """What each cell of a column says, in arrays with an entry for each.

    Attributes:
        microseconds: The time since the epoch, which is local time unless the cell is `zoned`.
        zoned: Whether the cell names its zone or its offset.
        recognised: Whether it has the shape of a time.
        valid: Whether it is also in the calendar.
        ambiguous: Whether its day and its month cannot be told apart.
        order: 1 if it can only have the day first, -1 if only the month first, and otherwise 0.
    """

    microseconds: Integers
    zoned: Mask
    recognised: Mask
    valid: Mask
    ambiguous: Mask
    order: Integers

    @staticmethod
    def blank(count: int) -> "ParsedTimes":
        kinds = (np.int64, np.bool_, np.bool_, np.bool_, np.bool_, np.int64)
        return ParsedTimes(*(np.zeros(count, kind) for kind in kinds))  # type: ignore[arg-type]

    def put(self, rows: Positions, other: "ParsedTimes", indices: Positions) -> None:
        """Copy the entries of `other` at `indices` to these `rows`."""
        for each in fields(self):
            getattr(self, each.name)[rows] = getattr(other, each.name)[indices]


def parse_iso(text: pa.Array) -> pa.Array | None:
    """The fast path: return timestamps if all the text is ISO 8601 of one kind, or else None."""
    for kind in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
        try:
            # A failing cast is slow, so a few rows are tried first.
            text.slice(0, 16).cast(kind)
            return text.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def normalize_text(text: pa.Array) -> pa.Array:
    """Return the text in lower case, with single plain spaces."""
    spaced = pc.replace_substring_regex(text, r"[\s\p{Zs}]{2,}|[\t\x{a0}\x{202f}]", " ")
    return pc.utf8_lower(pc.utf8_trim_whitespace(spaced))


def parse_common(text: pa.Array, order: int) -> ParsedTimes:
    """Parse text in the common patterns. `order` is as in `ParsedTimes`, or 0 if it is unknown."""
    encoded = pc.dictionary_encode(text)
    cells = normalize_text(encoded.dictionary)
    distinct, pending = ParsedTimes.blank(len(cells)), np.arange(len(cells))
    for pattern in _PATTERNS:
        if not len(pending):
            break
        parts = pc.extract_regex(cells.take(arrays.from_numpy(pending)), f"^(?:{pattern})$")
        found = arrays.is_valid(parts)
        if found.any():
            matched = _assemble(parts.drop_null(), order)
            distinct.put(pending[found], matched, np.arange(found.sum()))
            pending = pending[~found]
    parsed, rows = ParsedTimes.blank(len(text)), np.flatnonzero(arrays.is_valid(text))
    parsed.put(rows, distinct, arrays.view_values(encoded.indices, np.int32)[rows])
    return parsed


class _Groups:
    """The named groups that a pattern has matched. One that it lacks is empty in every row."""

    def __init__(self, parts: pa.Array) -> None:
        self._groups = dict(zip(parts.type.names, parts.flatten(), strict=True))
        self._count = len(parts)

    def length(self, name: str) -> Integers:
        if name not in self._groups:
            return np.zeros(self._count, np.int64)
        return arrays.view_values(pc.binary_length(self._groups[name]).cast(pa.int64()), np.int64)

    def number(self, name: str, default: int = 0) -> Integers:
        if name not in self._groups:
            return np.full(self._count, default)
        numbers = pc.ascii_lpad(self._groups[name], 1, "0").cast(pa.int64())
        return np.where(self.length(name) > 0, arrays.view_values(numbers, np.int64), default)

    def lookup(self, name: str, words: dict[str, int]) -> Integers:
        """Return the value of each row's word, or 0."""
        if name not in self._groups:
            return np.zeros(self._count, np.int64)
        indices = pc.index_in(self._groups[name], value_set=arrays.from_texts(["", *words]))
        return np.array([0, *words.values()], np.int64).take(arrays.view_values(indices, np.int32))


def _assemble(groups: pa.Array, order: int) -> ParsedTimes:
    """Compute the times from the groups of one pattern."""
    parts = _Groups(groups)
    year, short = parts.number("year"), parts.length("year") == 2
    names = {month[:n]: index + 1 for index, month in enumerate(_MONTHS) for n in (3, 4, 9)}
    month = parts.number("month") + parts.lookup("name", names)
    month += np.maximum(3 * parts.number("quarter") - 2, 0)
    day = parts.number("day", default=1)
    shown, ambiguous = np.zeros_like(year), np.zeros_like(short)
    if parts.length("left").any():
        left, right = parts.number("left"), parts.number("right")
        # 13/01/31 may as well start with its year.
        year_first = short & (parts.length("left") == 2) & (year <= 31)
        shown = ((left > 12) & ~year_first).astype(np.int64) - (right > 12)
        ambiguous = (order == 0) & (shown == 0) & ((left != right) | year_first)
        day_first = np.full(len(year), order > 0) if order else left > 12
        day, month = np.where(day_first, left, right), np.where(day_first, right, left)
    year = np.where(short, year + np.where(year < 69, 2000, 1900), year)
    days, in_calendar = count_days(year, month, day)
    seconds, on_clock = _time_of_day(parts)
    microseconds = (days * DAY + seconds) * MICROSECONDS
    microseconds += parts.number("fraction") * 10 ** (6 - parts.length("fraction"))
    zoned = parts.length("zone") + parts.length("sign") > 0
    valid = in_calendar & on_clock
    shown = np.where(valid, shown, 0) if not order else shown
    return ParsedTimes(microseconds, zoned, np.ones_like(valid), valid, ambiguous & valid, shown)


def _time_of_day(parts: _Groups) -> tuple[Integers, Mask]:
    """Return the seconds from midnight less any offset, and whether a clock can show them."""
    hour, minute, second = (parts.number(name) for name in ("hour", "minute", "second"))
    half = parts.lookup("half", {"a": 1, "p": 2})
    valid = (minute < 60) & (second <= 60) & ((half == 0) | (hour <= 12))
    hour = np.where(half > 0, hour % 12 + 12 * (half - 1), hour)
    seconds = hour * 3600 + minute * 60 + second
    hours, minutes = parts.number("hours"), parts.number("minutes")
    offset = parts.lookup("sign", {"+": 1, "-": -1}) * (hours * 3600 + minutes * 60)
    offset += 3600 * parts.lookup("zone", _ZONES)
    return seconds - offset, valid & (seconds <= DAY) & (hours < 24) & (minutes < 60)


def parse_strptime(text: pa.Array, pattern: str) -> ParsedTimes:
    """Parse text in a strptime format. Raises UsageError for a format that cannot be used."""
    import duckdb

    from streambayes.io.columns.sql import database

    expanded = re.sub("%.", lambda code: _SHORTHAND.get(code[0], code[0]), pattern)
    cells = pc.utf8_trim_whitespace(text)
    if "%z" in expanded:
        cells = pc.replace_substring_regex(cells, r"(\d ?)Z$", r"\1+00:00")
    if re.search("[.,]%f", expanded):
        cells = pc.replace_substring_regex(cells, r"([.,]\d{6})\d+", r"\1")
    parsed = f"try_strptime(cell, {database.quote_literal(expanded)})"
    # DuckDB reads words such as epoch under any format, and takes 13 for a year of four digits.
    is_time = "regexp_matches(cell, '[0-9]') AND year(moment) >= 100"
    try:
        (moments,) = database.query(
            f"SELECT if({is_time}, epoch_us(moment), NULL) "
            f"FROM (SELECT cell, TRY({parsed}) AS moment FROM batch)",
            pa.RecordBatch.from_arrays([cells], ["cell"]),
        )
    except duckdb.Error as error:
        reason = database.describe_error(error)
        raise UsageError(f"{opt.time_format} {pattern!r} cannot be used: {reason}.") from None
    valid, blank = arrays.is_valid(moments), ParsedTimes.blank(len(text))
    zoned = np.full(len(text), bool({"%z", "%Z"} & set(re.findall("%.", expanded))))
    microseconds = np.where(valid, arrays.view_values(moments, np.int64), 0)
    return ParsedTimes(microseconds, zoned, valid, valid, blank.ambiguous, blank.order)
