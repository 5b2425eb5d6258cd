"""From an Arrow column of any type to event times, strictly."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from streambayes.errors import UsageError
from streambayes.io import arrays, compact_dates
from streambayes.io.arrays import Mask
from streambayes.io.faults import Fault, among, faults_at
from streambayes.io.notation import Notation
from streambayes.io.numerals import Floats, is_one_of, matches, to_numbers
from streambayes.io.zones import (
    DAY,
    END_SECOND,
    FIRST_SECOND,
    MICROSECONDS,
    Integers,
    offsets_at,
    zone_named,
)

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_ORDERS = {"day-first": 1, "month-first": -1}
_PLAIN = "number"
_FIRST_ROWS = 1000
_OUTSIDE = "is outside the years 1 to 9999"
_UNRECOGNISED = "is not a time in any of the usual spellings (give its format with --time-format)"
_AMBIGUOUS = (
    "does not tell day from month (give --time-format day-first, month-first or a format such as "
    "%d/%m/%Y)"
)


@dataclass(frozen=True)
class TimeOptions:
    """`timezone` is that of times which name none.

    `format` is a strptime format; `day-first` or `month-first`, for the usual spellings in that
    order; `s`, `ms`, `us` or `ns`, for numbers that count from the epoch; or `number`, for plain
    numbers that may look like dates.
    """

    timezone: str | None = None
    format: str | None = None
    zone: tzinfo = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "zone", UTC if self.timezone is None else zone_named(self.timezone)
        )
        if self.format == "%s":
            object.__setattr__(self, "format", "s")
        if self.format is None or self.format in (_PLAIN, *_PER_SECOND, *_ORDERS):
            return
        if "%" not in self.format:
            raise UsageError(
                f"--time-format is {self.format!r}, but it takes a strptime format such as "
                "'%d/%m/%Y %H:%M'; day-first or month-first; s, ms, us or ns since the epoch; "
                "or number."
            )
        from streambayes.io.spellings import formatted

        formatted(arrays.from_texts(["0"]), self.format)

    @property
    def reads_numbers(self) -> bool:
        """Whether the format can make a date of a number, such as 1735603200 or 20241231."""
        return self.format not in (None, _PLAIN, *_ORDERS)


@dataclass(frozen=True)
class Times:
    """Seconds since the epoch if `dated`, floored to the microsecond, and otherwise plain numbers.

    Values are NaN where missing or faulty, and may be a read-only view. `dated` is None if all are.
    """

    values: Floats
    dated: bool | None

    @cached_property
    def peak(self) -> int:
        """The position of the first NaN or, without one, of the first latest time."""
        return int(self.values.argmax())


_DEFAULTS = TimeOptions()


class TimeReader:
    """Reads a column batch by batch, and holds later rows to what the first ones showed.

    So dates never mix with plain numbers, nor day-first with month-first, wherever batches are cut.
    """

    def __init__(self, options: TimeOptions = _DEFAULTS, *, holds_order: bool = True) -> None:
        self._is_plain = options.format == _PLAIN
        self._options = TimeOptions(options.timezone) if self._is_plain else options
        self._holds_order = holds_order
        self._dated: bool | None = None
        self._order, self._is_compact = 0, False
        self.expects: bool | None = None
        """Whether dates are needed. If the first batch has both kinds, this settles it."""

    @property
    def learned(self) -> tuple[bool | None, int]:
        """Whether times are dates, and 1 if the day comes first or -1 if the month, if known."""
        return self._dated, self._order

    def assume(self, dated: bool | None, order: int) -> None:
        self._dated, self._order = dated, order

    def savepoint(self) -> Callable[[], None]:
        """A function that forgets whatever later rows show."""
        return partial(self.assume, *self.learned)

    def read(self, name: str, array: pa.Array, notation: Notation) -> tuple[Times, list[Fault]]:
        array = arrays.plain(array)
        if self._dated is None and self._has_compact_dates(name, array, notation):
            self._dated = self._is_compact = True
        if (times := self._flawless(array, notation)) is not None:
            self._dated = times.dated
            return times, []
        values, dated, faults = self._read(name, array, notation)
        if self._dated and dated is not True:
            values, dated, skipped = self._with_compact_dates(name, array, values, dated)
            faults += skipped
        present = ~np.isnan(values)
        if self._dated is None and present.any():
            kinds = np.broadcast_to(dated, present.shape)[present]
            self._dated = self.expects if (kinds == self.expects).any() else bool(kinds[0])
        if dated is not self._dated and (strays := present & (dated != self._dated)).any():
            advice = "to read it as one, give --time-format"
            if self._is_compact:
                advice = "if the times are all plain numbers, give --time-format number"
            problem = (
                f"is a plain number among dates ({advice})"
                if self._dated
                else "is a date among plain numbers"
            )
            faults += faults_at(strays, name, array, problem)
            values, present = np.where(strays, np.nan, values), present & ~strays
        return Times(values, self._dated if present.any() else None), faults

    def _has_compact_dates(self, name: str, array: pa.Array, notation: Notation) -> bool:
        """Whether the first times are mostly dates written as numbers, such as 20241231."""
        kind = array.type
        is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        is_numeric = is_numeric or pa.types.is_decimal(kind) or arrays.has_offsets(kind)
        if self._is_plain or self._options.format or not is_numeric:
            return False
        first = array.take(arrays.from_numpy(np.flatnonzero(arrays.is_valid(array))[:_FIRST_ROWS]))
        numbers = to_numbers(name, first, notation)[0]
        numbers = numbers[~np.isnan(numbers)]
        if 2 * (is_date := compact_dates.microseconds(numbers)[1]).sum() <= len(numbers):
            return False
        pattern, is_certain = compact_dates.format_of(example := int(numbers[is_date][0]))
        if is_certain and self.expects is not False:
            return True
        advice = [f"give --time-format {pattern}"] * (not is_certain)
        advice += ["give each duration a unit, as in 7d"] * (self.expects is False)
        raise UsageError(
            f"{name} holds numbers such as {example}, which look like dates written as {pattern}. "
            f"If they are, {' and '.join(advice)}. If they are plain numbers, give "
            "--time-format number."
        )

    def _with_compact_dates(
        self, name: str, array: pa.Array, values: Floats, dated: Mask | bool
    ) -> tuple[Floats, Mask, list[Fault]]:
        """The times, with each number that spells a date read as that date."""
        microseconds, found = compact_dates.microseconds(np.where(dated, np.nan, values))
        seconds, skipped = self._seconds(name, array, microseconds, found, False)
        return np.where(found, seconds, values), found | dated, skipped

    def _flawless(self, array: pa.Array, notation: Notation) -> Times | None:
        """The times of a typed column with nothing missing or amiss, which need no masks."""
        kind = array.type
        if array.null_count or not len(array):
            return None
        if pa.types.is_timestamp(kind) and self._dated is not False and self._is_absolute(kind):
            times = Times(_in_seconds(*_counts(array)), dated=True)
            if times.values.min() > FIRST_SECOND and times.values[times.peak] < END_SECOND:
                return times
        whole = pa.types.is_integer(kind)
        if (whole or pa.types.is_floating(kind)) and not (self._dated or self._options.format):
            values, _ = to_numbers("", array, notation)
            if (whole and not notation.missing) or np.isfinite(values).all():
                return Times(values, dated=False)
        return None

    def _is_absolute(self, kind: pa.DataType) -> bool:
        return self._options.zone is UTC or getattr(kind, "tz", None) is not None

    def _read(
        self, name: str, array: pa.Array, notation: Notation
    ) -> tuple[Floats, Mask | bool, list[Fault]]:
        kind, form = array.type, self._options.format or ""
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            values, faults = self._typed(name, array, array)
            return values, True, faults
        if pa.types.is_boolean(kind) or pa.types.is_time(kind) or pa.types.is_nested(kind):
            raise UsageError(
                f"{name!r} holds {kind} values, not times. Give --time a column or an expression "
                "of timestamps, dates or numbers."
            )
        if form in _PER_SECOND:
            values, faults = _since_epoch(name, array, notation, _PER_SECOND[form])
            return values, True, faults
        if "%" in form or arrays.has_offsets(kind):
            return self._text(name, arrays.as_text(array), notation)
        values, faults = _finite(name, array, notation)
        return values, False, faults

    def _typed(self, name: str, array: pa.Array, shown: pa.Array) -> tuple[Floats, list[Fault]]:
        (counts, per_second), valid = _counts(array), arrays.is_valid(array)
        outside = valid & (
            (counts < FIRST_SECOND * per_second) | (counts >= END_SECOND * per_second)
        )
        faults = faults_at(outside, name, arrays.from_numpy(counts), _OUTSIDE)
        valid = valid & ~outside
        if self._is_absolute(array.type):
            return np.where(valid, _in_seconds(counts, per_second), np.nan), faults
        finer, coarser = max(per_second // MICROSECONDS, 1), max(MICROSECONDS // per_second, 1)
        values, skipped = self._seconds(name, shown, counts // finer * coarser, valid, False)
        return values, faults + skipped

    def _seconds(
        self, name: str, shown: pa.Array, microseconds: Integers, valid: Mask, zoned: Mask | bool
    ) -> tuple[Floats, list[Fault]]:
        faults: list[Fault] = []
        if self._options.zone is not UTC and zoned is not True:
            local = valid & np.logical_not(zoned)
            wall = np.where(local, microseconds // MICROSECONDS, 0)
            offsets, skipped = offsets_at(wall, self._options.zone)
            microseconds = microseconds - np.where(local, offsets, 0) * MICROSECONDS
            problem = f"never came in {self._options.timezone}, where the clocks went forward"
            faults, valid = faults_at(skipped, name, shown, problem), valid & ~skipped
        values = microseconds / MICROSECONDS
        return values if valid.all() else np.where(valid, values, np.nan), faults

    def _text(
        self, name: str, text: pa.Array, notation: Notation
    ) -> tuple[Floats, Mask | bool, list[Fault]]:
        import pyarrow.compute as pc

        from streambayes.io import spellings

        form = self._options.format or ""
        if "%" not in form:
            absent = pc.is_in(text, value_set=arrays.from_texts(["", "NA", *notation.missing]))
            cells = (
                pc.if_else(absent, arrays.text_scalar(None), text) if absent.true_count else text
            )
            if (stamps := spellings.iso(cells)) is not None:
                values, faults = self._typed(name, stamps, text)
                return values, True, faults
        present = arrays.is_valid(text) & ~is_one_of(text, notation.missing_words())
        # Numbers are digits with no sign inside, and 1.2.2013 has too many points to be one.
        numeric = present & ~matches(text, r"(?s).*(\d[-/:]|[a-df-zA-DF-Z]|\.\s?\d\d?\.).*")
        if form or not numeric.any():
            values, faults = self._spelled(name, text, present)
            return values, True, faults
        values, faults = _finite(name, text.take(_only(numeric)), notation)
        if (dated := present & ~numeric).any():
            moments, more = self._spelled(name, text, dated)
            values, faults = np.where(dated, moments, values), faults + more
        return values, dated, faults

    def _spelled(self, name: str, text: pa.Array, wanted: Mask) -> tuple[Floats, list[Fault]]:
        from streambayes.io import spellings

        form = self._options.format or ""
        if "%" in form:
            spelled, unrecognised = spellings.formatted(text, form), f"is not written as {form}"
        else:
            spelled, unrecognised = spellings.usual(text, _ORDERS.get(form, 0)), _UNRECOGNISED
        shown = np.where(wanted, spelled.order, 0)
        self._order = _ORDERS.get(form) or self._order or int(_first_nonzero(shown))
        lead, other = ("day", "month") if self._order > 0 else ("month", "day")
        faults, valid = list[Fault](), wanted
        contrary = (shown * self._order < 0) & self._holds_order
        for bad, problem in (
            (~spelled.recognised, unrecognised),
            (contrary, f"has the {other} first, among dates with the {lead} first"),
            (~spelled.valid, "is not in the calendar"),
            (spelled.microseconds < FIRST_SECOND * MICROSECONDS, _OUTSIDE),
            (spelled.microseconds >= END_SECOND * MICROSECONDS, _OUTSIDE),
            (spelled.ambiguous, _AMBIGUOUS),
        ):
            faults += faults_at(valid & bad, name, text, problem)
            valid = valid & ~bad
        values, skipped = self._seconds(name, text, spelled.microseconds, valid, spelled.zoned)
        return values, faults + skipped


def to_times(
    name: str, array: pa.Array, notation: Notation, options: TimeOptions = _DEFAULTS
) -> tuple[Times, list[Fault]]:
    """The times in a column that comes in one piece, and the faults.

    >>> to_times("t", pa.array(["1970-01-01T01:00+01:00", "2 Jan 1970", "NA"]), Notation())
    (Times(values=array([    0., 86400.,    nan]), dated=True), [])
    """
    return TimeReader(options).read(name, array, notation)


def to_dates(
    name: str, array: pa.Array, notation: Notation, options: TimeOptions
) -> tuple[Floats, list[Fault]]:
    """Seconds since the epoch of each cell, taken by itself. A plain number is a fault.

    The format is that of the event time, so a cell that does not fit it may have a usual spelling.
    """

    def read(how: TimeOptions, cells: pa.Array) -> tuple[Floats, list[Fault]]:
        reader = TimeReader(how, holds_order=False)
        reader.assume(dated=True, order=0)
        times, faults = reader.read(name, cells, notation)
        return times.values, faults

    values, faults = read(options, array)
    if faults and options.reads_numbers:
        usual, _ = read(TimeOptions(options.timezone), array)
        values = np.where(np.isnan(values), usual, values)
        faults = among(faults, np.isnan(values))
    return values, faults


def moment(option: str, text: str, options: TimeOptions = _DEFAULTS) -> Times:
    """The one time given for an option: written as the column's are, or in a usual spelling."""
    cell = arrays.from_texts([text])
    problems = []
    for each in (options, TimeOptions(options.timezone)):
        times, faults = to_times(option, cell, Notation(), each)
        if times.dated is not None:
            return times
        problems += [fault.problem for fault in faults]
    problem = problems[0].partition(" (")[0] if problems else "is no time"
    raise UsageError(f"{option} is {text!r}, which {problem}. Write it as 2013-01-31T17:00.")


def settled_format(columns: Iterable[pa.Array]) -> str | None:
    """`day-first` or `month-first`, from the first date in a column's batches that shows which.

    It reads no further than that, and gives up at once on a column written in another way.

    >>> settled_format([pa.array(["1/2/2013"]), pa.array(["13/2/2013"])])
    'day-first'
    """
    from streambayes.io import spellings

    started = False
    for column in map(arrays.plain, columns):
        if pa.types.is_null(column.type):
            continue
        if not arrays.has_offsets(column.type):
            return None
        text = arrays.as_text(column)
        if not started:
            head = text.filter(arrays.from_numpy(matches(text, r"(?s).*\d.*"))).slice(0, 1)
            if not matches(spellings.folded(head), spellings.EITHER_ORDER).all():
                return None
            started = len(head) > 0
        if order := _first_nonzero(spellings.usual(text, 0).order):
            return "day-first" if order > 0 else "month-first"
    return None


def _first_nonzero(values: Integers) -> int:
    return int(values[(values != 0).argmax()]) if len(values) else 0


def _only(rows: Mask) -> pa.Array:
    """Indices that keep these rows in place, and make the others null."""
    return arrays.from_numpy(np.arange(len(rows)), rows)


def _counts(array: pa.Array) -> tuple[Integers, int]:
    """Timestamps or dates as counts from the epoch, and how many of them make a second."""
    kind = array.type
    counts = arrays.values_of(array, f"i{kind.byte_width}").astype(np.int64, copy=False)
    if kind == pa.date32():
        return counts * DAY, 1
    return counts, _PER_SECOND[getattr(kind, "unit", "ms")]


def _in_seconds(counts: Integers, per_second: int) -> Floats:
    if per_second <= MICROSECONDS:
        return counts.astype(np.float64) if per_second == 1 else counts / float(per_second)
    # In one array, since the page faults of a second cost more than the arithmetic.
    seconds = np.empty(len(counts))
    np.floor_divide(counts, per_second // MICROSECONDS, out=seconds)
    seconds /= MICROSECONDS
    return seconds


def _finite(name: str, array: pa.Array, notation: Notation) -> tuple[Floats, list[Fault]]:
    values, faults = to_numbers(name, array, notation)
    if (infinite := np.isinf(values)).any():
        faults += faults_at(infinite, name, array, "is not a finite time")
        values = np.where(infinite, np.nan, values)
    return values, faults


def _since_epoch(
    name: str, array: pa.Array, notation: Notation, per_second: int
) -> tuple[Floats, list[Fault]]:
    counts, faults = _finite(name, array, notation)
    outside = (counts < FIRST_SECOND * float(per_second)) | (
        counts >= END_SECOND * float(per_second)
    )
    faults += faults_at(outside, name, array, f"{_OUTSIDE} (is --time-format the right unit?)")
    counts = np.where(outside, np.nan, counts)
    if per_second <= MICROSECONDS:
        # To the nearest, because the float for 0.3 lies just below it.
        return np.rint(counts * (MICROSECONDS // per_second)) / MICROSECONDS, faults
    # A float has too few digits for today's nanoseconds, so whole numbers are divided as such.
    microseconds, whole = np.floor(counts / 1000), np.abs(counts) < 9e18
    if not pa.types.is_integer(array.type):
        array = arrays.as_text(array)
        whole &= matches(array, r"-?\d+")
    exact = arrays.values_of(array.take(_only(whole)).cast(pa.int64()), np.int64) // 1000
    return np.where(whole, exact, microseconds) / MICROSECONDS, faults
