"""Parses an Arrow column of any type to event times. A cell in doubt is reported, not guessed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from streambayes.dates import DAY, parse_zone
from streambayes.errors import DataError, UsageError
from streambayes.io import arrays
from streambayes.io.arrays import Mask
from streambayes.io.columns.column import Column, InvalidCells, restrict_to_rows
from streambayes.io.columns.numbers import (
    TICKS_PER_SECOND,
    Floats,
    is_one_of,
    matches,
    null_words,
    parse_numbers,
)
from streambayes.io.columns.times import zones
from streambayes.io.columns.times.zones import END_SECOND, FIRST_SECOND, MICROSECONDS, Integers
from streambayes.spelling import LazyText, opt

_COMPACT_FORMAT = "%Y%m%d%H%M%S"
_COMPACT_YEARS = range(1900, 2100)
_ORDERS = {"day-first": 1, "month-first": -1}
_PLAIN = "number"
_FIRST_ROWS = 1000
_HAS_DIGIT = r"(?s).*\d.*"
_OUTSIDE = "is outside the years 1 to 9999"
_UNRECOGNISED = LazyText(
    "is not a time in any of the usual spellings (give its format with {time_format})"
)
_AMBIGUOUS = LazyText(
    "does not tell day from month (give {time_format}, month-first or a format such as %d/%m/%Y)",
    time_format="day-first",
)


@dataclass(frozen=True)
class TimeOptions:
    """How the user says that times are written.

    Attributes:
        timezone: The zone of times that name none.
        format: A strptime format; `day-first` or `month-first`, for the common patterns in that
            order; `s`, `ms`, `us` or `ns`, for numbers that count from the epoch; or `number`, for
            plain numbers that may look like dates.
    """

    timezone: str | None = None
    format: str | None = None
    zone: tzinfo = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        zone = UTC if self.timezone is None else parse_zone(self.timezone)
        object.__setattr__(self, "zone", zone)
        if self.format == "%s":
            object.__setattr__(self, "format", "s")
        if self.format is None or self.format in (_PLAIN, *TICKS_PER_SECOND, *_ORDERS):
            return
        if "%" not in self.format:
            raise UsageError(
                f"{opt.time_format} is {self.format!r}, but it takes a strptime format such as "
                "'%d/%m/%Y %H:%M'; day-first or month-first; s, ms, us or ns since the epoch; or "
                "number."
            )
        from streambayes.io.columns.times.patterns import parse_strptime

        parse_strptime(arrays.from_texts(["0"]), self.format)

    @property
    def reads_numbers(self) -> bool:
        """Whether the format can make a date of a number, such as 1735603200 or 20241231."""
        return self.format not in (None, _PLAIN, *_ORDERS)


@dataclass(frozen=True)
class Times:
    """A batch's event times.

    Attributes:
        values: Seconds since the epoch, floored to the microsecond, or else plain numbers. They
            are NaN where missing or invalid, and may be read-only.
        dated: Whether they are dates and not plain numbers, or None if all are NaN.
    """

    values: Floats
    dated: bool | None

    @cached_property
    def argmax(self) -> int:
        """The position of the first NaN or, if there is none, of the first of the latest times."""
        return int(self.values.argmax())


_DEFAULTS = TimeOptions()


class TimeParser:
    """Parses a time column batch by batch, and holds later rows to what the first ones showed.

    So dates never mix with plain numbers, nor day-first with month-first, wherever batches are cut.

    >>> TimeParser().parse(Column("t", pa.array(["1970-01-01T01:00+01:00", "2 Jan 1970", "NA"])))
    Times(values=array([    0., 86400.,    nan]), dated=True)
    """

    def __init__(self, options: TimeOptions = _DEFAULTS, *, enforces_order: bool = True) -> None:
        self._is_plain = options.format == _PLAIN
        self._options = TimeOptions(options.timezone) if self._is_plain else options
        self._enforces_order = enforces_order
        self._dated: bool | None = None
        self._order, self._is_compact = 0, False
        self.expects_dates: bool | None = None
        """Whether dates are needed. If the first batch has both kinds, this settles it."""

    @property
    def learned(self) -> tuple[bool | None, int]:
        """Whether times are dates, and 1 if the day comes first or -1 if the month, if known."""
        return self._dated, self._order

    def restore(self, dated: bool | None, order: int) -> None:
        """Take on what an earlier parser had `learned`."""
        self._dated, self._order = dated, order

    def merge(self, dated: bool | None, order: int) -> None:
        """Add what a parser of other rows has `learned`, and raise if the two disagree."""
        if {self._dated, dated} == {True, False} or self._order * order < 0:
            raise DataError(
                "The times are written in two ways, as dates and plain numbers, or day-first and "
                f"month-first. Give {opt.time_format}."
            )
        self.restore(self._dated if dated is None else dated, self._order or order)

    def savepoint(self) -> Callable[[], None]:
        """Return a function that forgets whatever later rows show."""
        return partial(self.restore, *self.learned)

    def parse(self, column: Column, kept: Mask | None = None) -> Times:
        """Return the times in one batch's column, and flag its invalid cells.

        A row that is not `kept` has no time, and no say in how the times are read.
        """
        cells = arrays.decode_array(column.cells)
        column = column.with_cells(cells if kept is None else arrays.null_unless(cells, kept))
        if self._dated is None and self._has_compact_dates(column):
            self._dated = self._is_compact = True
        if (times := self._parse_fast(column)) is not None:
            self._dated = times.dated
            return times
        values, dated = self._parse_by_type(column)
        if self._dated and dated is not True:
            # Among dates, a number that spells a date is that date.
            microseconds, found = parse_compact_dates(np.where(dated, np.nan, values))
            values = np.where(found, self._localize(column, microseconds, found, False), values)
            dated = found | dated
        present = ~np.isnan(values)
        if self._dated is None and present.any():
            kinds, expected = np.broadcast_to(dated, present.shape)[present], self.expects_dates
            self._dated = expected if (kinds == expected).any() else bool(kinds[0])
        if dated is not self._dated and (strays := present & (dated != self._dated)).any():
            advice = f"to read it as one, give {opt.time_format}"
            if self._is_compact:
                advice = f"if the times are all plain numbers, give {opt.time_format('number')}"
            among_dates = f"is a plain number among dates ({advice})"
            column.flag(strays, among_dates if self._dated else "is a date among plain numbers")
            values, present = np.where(strays, np.nan, values), present & ~strays
        return Times(values, self._dated if present.any() else None)

    def _has_compact_dates(self, column: Column) -> bool:
        """Whether the first times are mostly dates written as numbers, such as 20241231."""
        name, kind = column.name, column.cells.type
        is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        is_numeric = is_numeric or pa.types.is_decimal(kind) or arrays.is_text_or_bytes(kind)
        if self._is_plain or self._options.format or not is_numeric:
            return False
        first = np.flatnonzero(arrays.is_valid(column.cells))[:_FIRST_ROWS]
        numbers = parse_numbers(column.take(first))
        numbers = numbers[~np.isnan(numbers)]
        if 2 * (is_date := parse_compact_dates(numbers)[1]).sum() <= len(numbers):
            return False
        pattern, is_certain = guess_compact_format(example := int(numbers[is_date][0]))
        if is_certain and self.expects_dates is not False:
            return True
        advice = [f"give {opt.time_format(pattern)}"] * (not is_certain)
        advice += ["give each duration a unit, as in 7d"] * (self.expects_dates is False)
        raise UsageError(
            f"{name} holds numbers such as {example}, which look like dates written as {pattern}. "
            f"If they are, {' and '.join(advice)}. If they are plain numbers, give "
            f"{opt.time_format('number')}."
        )

    def _parse_fast(self, column: Column) -> Times | None:
        """The fast path: parse a typed column with nothing missing or invalid, or return None."""
        array, kind = column.cells, column.cells.type
        if array.null_count or not len(array):
            return None
        if pa.types.is_timestamp(kind) and self._dated is not False and self._is_absolute(kind):
            times = Times(_in_seconds(*_count_ticks(array)), dated=True)
            if times.values.min() > FIRST_SECOND and times.values[times.argmax] < END_SECOND:
                return times
        whole = pa.types.is_integer(kind)
        if (whole or pa.types.is_floating(kind)) and not (self._dated or self._options.format):
            values = parse_numbers(column)
            if (whole and not column.notation.missing) or np.isfinite(values).all():
                return Times(values, dated=False)
        return None

    def _is_absolute(self, kind: pa.DataType) -> bool:
        """Whether timestamps of this type need no conversion from local time."""
        return self._options.zone is UTC or getattr(kind, "tz", None) is not None

    def _parse_by_type(self, column: Column) -> tuple[Floats, Mask | bool]:
        """Return the times, and which of them are dates."""
        kind, format = column.cells.type, self._options.format or ""
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return self._parse_timestamps(column, column.cells), True
        if pa.types.is_boolean(kind) or pa.types.is_time(kind) or pa.types.is_nested(kind):
            raise UsageError(
                f"{column.name!r} holds {kind} values, not times. Give {opt.time} a column or an "
                "expression of timestamps, dates or numbers."
            )
        if format in TICKS_PER_SECOND:
            return _parse_epoch_counts(column, TICKS_PER_SECOND[format]), True
        if "%" in format or arrays.is_text_or_bytes(kind):
            return self._parse_text(column.with_cells(arrays.as_text(column.cells)), format)
        return _parse_finite(column), False

    def _parse_timestamps(self, column: Column, stamps: pa.Array) -> Floats:
        """Convert the timestamps or dates that stand for the column's cells to seconds."""
        (counts, per_second), valid = _count_ticks(stamps), arrays.is_valid(stamps)
        outside = valid & _is_outside(counts, per_second)
        column.with_cells(arrays.from_numpy(counts)).flag(outside, _OUTSIDE)
        valid = valid & ~outside
        if self._is_absolute(stamps.type):
            return np.where(valid, _in_seconds(counts, per_second), np.nan)
        finer, coarser = max(per_second // MICROSECONDS, 1), max(MICROSECONDS // per_second, 1)
        return self._localize(column, counts // finer * coarser, valid, False)

    def _localize(
        self, column: Column, counts: Integers, valid: Mask, zoned: Mask | bool
    ) -> Floats:
        """Convert counts of microseconds to seconds, placing the local times in the zone."""
        if self._options.zone is not UTC and zoned is not True:
            local = valid & np.logical_not(zoned)
            local_seconds = np.where(local, counts // MICROSECONDS, 0)
            offsets, skipped = zones.find_offsets(local_seconds, self._options.zone)
            counts = counts - np.where(local, offsets, 0) * MICROSECONDS
            problem = f"never came in {self._options.timezone}, where the clocks went forward"
            column.flag(skipped, problem)
            valid = valid & ~skipped
        values = counts / MICROSECONDS
        return values if valid.all() else np.where(valid, values, np.nan)

    def _parse_text(self, column: Column, format: str) -> tuple[Floats, Mask | bool]:
        """Parse text that may hold dates, plain numbers or both, and say which are dates."""
        from streambayes.io.columns.times.patterns import parse_iso

        text, notation = column.cells, column.notation
        if "%" not in format:
            stamps = parse_iso(null_words(text, ["", "NA", *notation.missing]))
            if stamps is not None:
                return self._parse_timestamps(column, stamps), True
        present = arrays.is_valid(text) & ~is_one_of(text, notation.missing_words())
        # Numbers are digits with no sign inside, and 1.2.2013 has too many points to be one.
        numeric = present & ~matches(text, r"(?s).*(\d[-/:]|[a-df-zA-DF-Z]|\.\s?\d\d?\.).*")
        if format or not numeric.any():
            return self._parse_patterns(column, format, present), True
        values = _parse_finite(column.with_cells(arrays.null_unless(text, numeric)))
        if (dated := present & ~numeric).any():
            values = np.where(dated, self._parse_patterns(column, format, dated), values)
        return values, dated

    def _parse_patterns(self, column: Column, format: str, valid: Mask) -> Floats:
        """Parse the `valid` cells as dates, by the user's format or by the common patterns."""
        from streambayes.io.columns.times.patterns import parse_common, parse_strptime

        if "%" in format:
            parsed, unknown = parse_strptime(column.cells, format), f"is not written as {format}"
        else:
            parsed, unknown = parse_common(column.cells, _ORDERS.get(format, 0)), str(_UNRECOGNISED)
        shown = np.where(valid, parsed.order, 0)
        self._order = _ORDERS.get(format) or self._order or _first_nonzero(shown)
        lead, other = ("day", "month") if self._order > 0 else ("month", "day")
        contrary = (shown * self._order < 0) & self._enforces_order
        for bad, problem in (
            (~parsed.recognised, unknown),
            (contrary, f"has the {other} first, among dates with the {lead} first"),
            (~parsed.valid, "is not in the calendar"),
            (_is_outside(parsed.microseconds, MICROSECONDS), _OUTSIDE),
            (parsed.ambiguous, str(_AMBIGUOUS)),
        ):
            column.flag(valid & bad, problem)
            valid = valid & ~bad
        return self._localize(column, parsed.microseconds, valid, parsed.zoned)


def parse_dates(column: Column, options: TimeOptions) -> Floats:
    """Parse each cell by itself to seconds since the epoch. A plain number is invalid.

    The format is that of the event time, so a cell that does not fit it may have a common pattern.
    """

    def parse(how: TimeOptions) -> tuple[Floats, list[InvalidCells]]:
        parser, attempt = TimeParser(how, enforces_order=False), replace(column, invalid=[])
        parser.restore(dated=True, order=0)
        return parser.parse(attempt).values, attempt.invalid

    values, invalid = parse(options)
    if invalid and options.reads_numbers:
        values = np.where(np.isnan(values), parse(TimeOptions(options.timezone))[0], values)
        invalid = restrict_to_rows(invalid, np.isnan(values))
    column.invalid.extend(invalid)
    return values


def parse_time_option(option: str, text: str, options: TimeOptions = _DEFAULTS) -> Times:
    """Parse the time given for an option, written as the column's are or in a common pattern."""
    column = Column(option, arrays.from_texts([text]))
    for each in (options, TimeOptions(options.timezone)):
        if (times := TimeParser(each).parse(column)).dated is not None:
            return times
    problem = column.invalid[0].problem.partition(" (")[0] if column.invalid else "is no time"
    raise UsageError(f"{option} is {text!r}, which {problem}. Write it as 2013-01-31T17:00.")


def detect_date_order(columns: Iterable[pa.Array]) -> str | None:
    """Return `day-first` or `month-first`, by the first date in a column's batches that tells.

    It reads no further than that, and gives up at once on a column that is written in another way.

    >>> detect_date_order([pa.array(["1/2/2013"]), pa.array(["13/2/2013"])])
    'day-first'
    """
    from streambayes.io.columns.times import patterns

    started = False
    for column in map(arrays.decode_array, columns):
        if pa.types.is_null(column.type):
            continue
        if not arrays.is_text_or_bytes(column.type):
            return None
        text = arrays.as_text(column)
        if not started:
            part = text[:1] if matches(text[:1], _HAS_DIGIT).any() else text
            head = part.filter(arrays.from_numpy(matches(part, _HAS_DIGIT)))[:1]
            if not matches(patterns.normalize_text(head), patterns.EITHER_ORDER).all():
                return None
            started = len(head) > 0
        if order := _first_nonzero(patterns.parse_common(text, 0).order):
            return "day-first" if order > 0 else "month-first"
    return None


def parse_compact_dates(numbers: Floats) -> tuple[Integers, Mask]:
    """Parse dates written as one number, such as 20241231, 202412 and 20241231235959.

    Returns local times in microseconds, and a mask of the numbers that spell a date.

    >>> times, is_date = parse_compact_dates(np.array([19700102, 197001, 19700132]))
    >>> times.tolist(), is_date.tolist()
    ([86400000000, 0, 0], [True, True, False])
    """
    with np.errstate(invalid="ignore"):
        valid = (np.trunc(numbers) == numbers) & (numbers >= 1e5) & (numbers < 1e14)
    digits = np.where(valid, numbers, 0).astype(np.int64)
    digits = np.where(digits < 10**6, digits * 100 + 1, digits)
    for _ in range(3):
        digits = np.where(digits < 10**12, digits * 100, digits)
    year = digits // 10**10
    month, day, hour, minute, second = (digits // 100**place % 100 for place in range(4, -1, -1))
    days, in_calendar = zones.count_days(year, month, day)
    valid &= in_calendar & (year >= _COMPACT_YEARS.start) & (year < _COMPACT_YEARS.stop)
    valid &= (hour < 24) & (minute < 60) & (second < 60)
    seconds = days * DAY + hour * 3600 + minute * 60 + second
    return np.where(valid, seconds * MICROSECONDS, 0), valid


def guess_compact_format(date: int) -> tuple[str, bool]:
    """Return a compact date's strptime format, and whether it can be no other kind of date.

    201203 may be the 3rd of December 2020, and 2024123123 a count of seconds since 1970.

    >>> guess_compact_format(20241231), guess_compact_format(201203)
    (('%Y%m%d', True), ('%Y%m', False))
    """
    length = len(str(date))
    is_certain = length != 10 and not (length == 6 and 1 <= date // 100 % 100 <= 12)
    return _COMPACT_FORMAT[: length - 2], is_certain


def _first_nonzero(values: Integers) -> int:
    return int(values[(values != 0).argmax()]) if len(values) else 0


def _count_ticks(array: pa.Array) -> tuple[Integers, int]:
    """Return timestamps or dates as counts from the epoch, and how many make a second."""
    kind = array.type
    counts = arrays.view_values(array, f"i{kind.byte_width}").astype(np.int64, copy=False)
    if kind == pa.date32():
        return counts * DAY, 1
    return counts, TICKS_PER_SECOND[getattr(kind, "unit", "ms")]


def _in_seconds(counts: Integers, per_second: int) -> Floats:
    # In one array, since the page faults of a second cost more than the arithmetic.
    seconds = np.empty(len(counts))
    if per_second > MICROSECONDS:
        np.floor_divide(counts, per_second // MICROSECONDS, out=seconds)
    else:
        seconds[:] = counts  # A division that casts as it goes takes half as long again.
    if per_second > 1:
        seconds /= min(per_second, MICROSECONDS)
    return seconds


def _is_outside(counts: Integers | Floats, per_second: float) -> Mask:
    """Mark the counts from the epoch that lie outside the years 1 to 9999."""
    return (counts < FIRST_SECOND * per_second) | (counts >= END_SECOND * per_second)


def _parse_finite(column: Column) -> Floats:
    values = parse_numbers(column)
    column.flag(infinite := np.isinf(values), "is not a finite time")
    return np.where(infinite, np.nan, values) if infinite.any() else values


def _parse_epoch_counts(column: Column, per_second: int) -> Floats:
    """Convert numbers that count from the epoch to seconds."""
    counts, array = _parse_finite(column), column.cells
    outside = _is_outside(counts, float(per_second))
    column.flag(outside, f"{_OUTSIDE} (is {opt.time_format} the right unit?)")
    counts = np.where(outside, np.nan, counts)
    if per_second <= MICROSECONDS:
        # To the nearest, because the float for 0.3 lies just below it.
        return np.rint(counts * (MICROSECONDS // per_second)) / MICROSECONDS
    # A float has too few digits for today's nanoseconds, so whole numbers are divided as such.
    microseconds, whole = np.floor(counts / 1000), np.abs(counts) < 9e18
    if not pa.types.is_integer(array.type):
        array = arrays.as_text(array)
        whole &= matches(array, r"-?\d+")
    exact = arrays.view_values(arrays.null_unless(array, whole).cast(pa.int64()), np.int64) // 1000
    return np.where(whole, exact, microseconds) / MICROSECONDS
