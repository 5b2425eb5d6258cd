"""Parses lengths of time as people write them, such as 90s, 1h30m or 7d."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from itertools import pairwise

from streambayes.errors import UsageError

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
# A capital M is a month to pandas and many others, so it is not taken for a minute.
_CALENDAR = r"M|(?i:mos?|mon|months?|q|quarters?|y|yrs?|years?)"
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
_TERM = rf"({_NUMBER})\s*([^\W\d_]+)\s*"
_NOT_A_LIST = "it takes one duration, such as 1h30m, and not a list"
_REPLAYED = ("--half-life", "--window", "--expire", "--step", "--season")


@dataclass(frozen=True)
class Duration:
    """A length of time.

    `value` is in seconds if it `has_unit`, and otherwise in the clock's unit.
    """

    value: float
    has_unit: bool


def parse_duration(option: str, given: str | float | timedelta) -> Duration:
    """Parse the duration given for an option, which errors name. Zero is allowed.

    >>> parse_duration("--window", "1h30m"), parse_duration("--window", "2.5")
    (Duration(value=5400.0, has_unit=True), Duration(value=2.5, has_unit=False))
    """
    try:
        found = _parse(given)
    except ValueError as error:
        is_compared = str(error) == _NOT_A_LIST and option in _REPLAYED
        advice = " To compare several, use `streambayes replay`." * is_compared
        raise UsageError(f"{option} is {given!r}, but {error}.{advice}") from None
    if not 0 <= found.value < math.inf:
        raise UsageError(f"{option} is {given!r}, but a duration must be finite and not negative.")
    return found


def _parse(given: str | float | timedelta) -> Duration:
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
    return Duration(sign * (float(seconds) if seconds < 1e300 else math.inf), has_unit=True)


def _seconds_in(unit: str) -> Fraction:
    if re.fullmatch(_CALENDAR, unit):
        minutes = " (minutes are m)" if unit == "M" else ""
        raise ValueError(
            f"months and years have no fixed length{minutes}. Give days, such as 30d or 365.25d"
        )
    for names, seconds in _UNITS.items():
        if re.fullmatch(names, unit.lower()):
            return seconds
    raise ValueError(f"{unit!r} is not one of the units ns, us, ms, s, m, h, d and w")
