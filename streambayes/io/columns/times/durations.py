"""Parses lengths of time as people write them, such as 90s, 1h30m or 7d."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from itertools import pairwise

from streambayes.dates import MONTH, YEAR
from streambayes.errors import UsageError
from streambayes.spelling import OptionName, for_caller

_UNITS = {
    "ns|nanoseconds?": Fraction(1, 10**9),
    "us|µs|μs|microseconds?": Fraction(1, 10**6),
    "ms|milliseconds?": Fraction(1, 10**3),
    "s|secs?|seconds?": Fraction(1),
    "m|mins?|minutes?": Fraction(60),
    "h|hrs?|hours?": Fraction(3600),
    "d|days?": Fraction(86400),
    "w|wks?|weeks?": Fraction(7 * 86400),
}
_CALENDAR_UNITS = {
    "mos?|mons?|months?": Fraction(MONTH),
    "q|quarters?": Fraction(3 * MONTH),
    "y|yrs?|years?": Fraction(YEAR),
}
_TAKE_MONTHS = ("season", "forecast", "step", "ahead")
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
_TERM = rf"({_NUMBER})\s*([^\W\d_]+)\s*"
_NOT_A_LIST = "it takes one duration, such as 1h30m, and not a list"
_REPLAYED = ("half_life", "window", "expire", "step")
_BETWEEN_DURATIONS = r",|(?<=.)(?<![0-9.][eE])\+"
"""A comma, or a plus that is no sign of a number or of its exponent."""


@dataclass(frozen=True)
class Duration:
    """A length of time.

    `value` is in seconds if it `has_unit`, and otherwise in the clock's unit.
    """

    value: float
    has_unit: bool


def parse_duration(option: str, given: str | float | timedelta) -> Duration:
    """Parse the duration given for an option, which errors name. Zero is allowed.

    An option that can follow the calendar takes months and years too, as multiples of `MONTH`.

    >>> parse_duration("window", "1h30m"), parse_duration("window", "2.5")
    (Duration(value=5400.0, has_unit=True), Duration(value=2.5, has_unit=False))
    """
    name = option.name if isinstance(option, OptionName) else option
    try:
        found = _parse(given, takes_months=name in _TAKE_MONTHS)
    except ValueError as error:
        replay = for_caller(python="a list in `sb.backtest`", command="`streambayes replay`")
        advice = f" To compare several, use {replay}." * (
            str(error) == _NOT_A_LIST and name in _REPLAYED
        )
        raise UsageError(f"{option} is {given!r}, but {error}.{advice}") from None
    if not 0 <= found.value < math.inf:
        raise UsageError(f"{option} is {given!r}, but a duration must be finite and not negative.")
    return found


def parse_durations(
    option: str, given: str | float | timedelta | Iterable[str | float | timedelta]
) -> list[Duration]:
    """Parse one duration, a list, or a text with commas or pluses. Return them shortest first.

    >>> [each.value for each in parse_durations("season", "7d,1d")]
    [86400.0, 604800.0]
    """
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    found = {
        parse_duration(option, each)
        for entry in listed
        for each in (re.split(_BETWEEN_DURATIONS, entry) if isinstance(entry, str) else [entry])
    }
    if len({each.has_unit for each in found}) > 1:
        raise UsageError(f"{option} is {given!r}, but all of them need a unit, or none.")
    return sorted(found, key=lambda each: each.value)


def _parse(given: str | float | timedelta, *, takes_months: bool) -> Duration:
    """Parse a duration, or raise a ValueError whose message follows the word "but"."""
    if isinstance(given, timedelta):
        return Duration(given.total_seconds(), has_unit=True)
    text = str(given).strip()
    sign, size = (-1, text[1:]) if text.startswith("-") else (1, text.removeprefix("+"))
    if re.fullmatch(f"{_NUMBER}|inf|nan", size):
        return Duration(float(text), has_unit=False)
    if re.fullmatch(rf"{_TERM}(?:,?\s*{_TERM})+", size):
        units = [_seconds_in(unit) for _, unit in re.findall(_TERM, size)]
        if "," in size or any(first <= second for first, second in pairwise(units)):
            raise ValueError(_NOT_A_LIST)
    if not re.fullmatch(f"(?:{_TERM})+", size):
        raise ValueError("a duration is written as 90s, 10m, 1h30m or 7d, or as a plain number")
    # Fractions, so that 1.1h is 3960 seconds and not a hair more.
    seconds = sum(Fraction(count) * _seconds_in(unit) for count, unit in re.findall(_TERM, size))
    if any(_seconds_in(unit) >= MONTH for _, unit in re.findall(_TERM, size)):
        if not takes_months:
            raise ValueError(
                "months and years have no fixed length. Give days, such as 30d or 365.25d"
            )
        if seconds % MONTH:
            raise ValueError("months must be whole, with no days beside them, as in 3mo or 1y6mo")
    return Duration(sign * (float(seconds) if seconds < 1e300 else math.inf), has_unit=True)


def _seconds_in(unit: str) -> Fraction:
    # A capital M is a month to pandas and many others, so it is not taken for a minute.
    if unit == "M":
        raise ValueError("M has no fixed length: minutes are m, and months are mo")
    for names, seconds in (_UNITS | _CALENDAR_UNITS).items():
        if re.fullmatch(names, unit.lower()):
            return seconds
    raise ValueError(f"{unit!r} is not one of the units ns, us, ms, s, m, h, d, w, mo and y")
