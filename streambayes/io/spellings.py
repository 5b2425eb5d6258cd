"""Dates and times in text, in the usual spellings or in a given strptime format."""

import re
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.arrays import Mask, Positions
from streambayes.io.zones import DAY, MICROSECONDS, Integers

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
_SPELLINGS = (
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
class Spelled:
    """What each cell says. Its microseconds are on the wall clock unless it is `zoned`.

    A `recognised` cell has the shape of a time, and a `valid` one is also in the calendar.
    `order` is 1 where a cell can only be day first and -1 where only month first.
    """

    microseconds: Integers
    zoned: Mask
    recognised: Mask
    valid: Mask
    ambiguous: Mask
    order: Integers

    @staticmethod
    def blank(count: int) -> "Spelled":
        kinds = (np.int64, np.bool_, np.bool_, np.bool_, np.bool_, np.int64)
        return Spelled(*(np.zeros(count, kind) for kind in kinds))  # type: ignore[arg-type]

    def put(self, rows: Positions, other: "Spelled", places: Positions) -> None:
        for each in fields(self):
            getattr(self, each.name)[rows] = getattr(other, each.name)[places]


def iso(text: pa.Array) -> pa.Array | None:
    """The timestamps, if all of the text is ISO 8601 of one kind."""
    for kind in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
        try:
            # A failing cast is slow, so a few rows are tried first.
            text.slice(0, 16).cast(kind)
            return text.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def folded(text: pa.Array) -> pa.Array:
    """In lower case, with single plain spaces."""
    spaced = pc.replace_substring_regex(text, r"[\s\p{Zs}]{2,}|[\t\x{a0}\x{202f}]", " ")
    return pc.utf8_lower(pc.utf8_trim_whitespace(spaced))


def usual(text: pa.Array, order: int) -> Spelled:
    """Text in any of the usual spellings. `order` is as in `Spelled`, or 0 if it is not known."""
    encoded = pc.dictionary_encode(text)
    cells = folded(encoded.dictionary)
    distinct, pending = Spelled.blank(len(cells)), np.arange(len(cells))
    for spelling in _SPELLINGS:
        if not len(pending):
            break
        parts = pc.extract_regex(cells.take(arrays.from_numpy(pending)), f"^(?:{spelling})$")
        found = arrays.is_valid(parts)
        if found.any():
            distinct.put(
                pending[found], _assemble(parts.drop_null(), order), np.arange(found.sum())
            )
            pending = pending[~found]
    spelled, rows = Spelled.blank(len(text)), np.flatnonzero(arrays.is_valid(text))
    spelled.put(rows, distinct, arrays.values_of(encoded.indices, np.int32)[rows])
    return spelled


class _Parts:
    """The groups of a spelling. One that is absent from it is empty in every row."""

    def __init__(self, parts: pa.Array) -> None:
        self._groups = dict(zip(parts.type.names, parts.flatten(), strict=True))
        self._count = len(parts)

    def length(self, name: str) -> Integers:
        if name not in self._groups:
            return np.zeros(self._count, np.int64)
        return arrays.values_of(pc.binary_length(self._groups[name]).cast(pa.int64()), np.int64)

    def number(self, name: str, default: int = 0) -> Integers:
        if name not in self._groups:
            return np.full(self._count, default)
        numbers = pc.ascii_lpad(self._groups[name], 1, "0").cast(pa.int64())
        return np.where(self.length(name) > 0, arrays.values_of(numbers, np.int64), default)

    def meaning(self, name: str, words: dict[str, int]) -> Integers:
        """The value of each row's word, or 0."""
        if name not in self._groups:
            return np.zeros(self._count, np.int64)
        places = pc.index_in(self._groups[name], value_set=arrays.from_texts(["", *words]))
        return np.array([0, *words.values()], np.int64).take(arrays.values_of(places, np.int32))


def _assemble(groups: pa.Array, order: int) -> Spelled:
    parts = _Parts(groups)
    year, short = parts.number("year"), parts.length("year") == 2
    names = {month[:n]: place + 1 for place, month in enumerate(_MONTHS) for n in (3, 4, 9)}
    month = parts.number("month") + parts.meaning("name", names)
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
    months = (year - 1970) * 12 + month - 1
    first, following = (
        (months + n).astype("M8[M]").astype("M8[D]").astype(np.int64) for n in (0, 1)
    )
    in_calendar = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    seconds, on_clock = _time_of_day(parts)
    microseconds = ((first + day - 1) * DAY + seconds) * MICROSECONDS
    microseconds += parts.number("fraction") * 10 ** (6 - parts.length("fraction"))
    zoned = parts.length("zone") + parts.length("sign") > 0
    valid = in_calendar & on_clock
    shown = np.where(valid, shown, 0) if not order else shown
    return Spelled(microseconds, zoned, np.ones_like(valid), valid, ambiguous & valid, shown)


def _time_of_day(parts: _Parts) -> tuple[Integers, Mask]:
    """Seconds from midnight less any offset, and whether a clock can show them."""
    hour, minute, second = (parts.number(name) for name in ("hour", "minute", "second"))
    half = parts.meaning("half", {"a": 1, "p": 2})
    valid = (minute < 60) & (second <= 60) & ((half == 0) | (hour <= 12))
    hour = np.where(half > 0, hour % 12 + 12 * (half - 1), hour)
    seconds = hour * 3600 + minute * 60 + second
    hours, minutes = parts.number("hours"), parts.number("minutes")
    offset = parts.meaning("sign", {"+": 1, "-": -1}) * (hours * 3600 + minutes * 60)
    offset += 3600 * parts.meaning("zone", _ZONES)
    return seconds - offset, valid & (seconds <= DAY) & (hours < 24) & (minutes < 60)


def formatted(text: pa.Array, pattern: str) -> Spelled:
    """Text in a strptime format. A format that cannot be used is a UsageError."""
    import duckdb

    from streambayes.io.sql import database

    expanded = re.sub("%.", lambda code: _SHORTHAND.get(code[0], code[0]), pattern)
    cells = pc.utf8_trim_whitespace(text)
    if "%z" in expanded:
        cells = pc.replace_substring_regex(cells, r"(\d ?)Z$", r"\1+00:00")
    if re.search("[.,]%f", expanded):
        cells = pc.replace_substring_regex(cells, r"([.,]\d{6})\d+", r"\1")
    parsed = f"try_strptime(cell, {database.literal(expanded)})"
    # DuckDB reads words such as epoch under any format, and takes 13 for a year of four digits.
    sound = "regexp_matches(cell, '[0-9]') AND year(moment) >= 100"
    try:
        (moments,) = database.query(
            f"SELECT if({sound}, epoch_us(moment), NULL) "
            f"FROM (SELECT cell, TRY({parsed}) AS moment FROM batch)",
            pa.RecordBatch.from_arrays([cells], ["cell"]),
        )
    except duckdb.Error as error:
        reason = database.reason(error)
        raise UsageError(f"--time-format {pattern!r} cannot be used: {reason}.") from None
    valid, blank = arrays.is_valid(moments), Spelled.blank(len(text))
    zoned = np.full(len(text), bool({"%z", "%Z"} & set(re.findall("%.", expanded))))
    microseconds = np.where(valid, arrays.values_of(moments, np.int64), 0)
    return Spelled(microseconds, zoned, valid, valid, blank.ambiguous, blank.order)
