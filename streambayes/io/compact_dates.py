"""Dates written as one number, such as 20241231, 202412 and 20241231235959."""

import numpy as np

from streambayes.io.arrays import Mask
from streambayes.io.numerals import Floats
from streambayes.io.zones import DAY, MICROSECONDS, Integers

_FORMAT = "%Y%m%d%H%M%S"
_YEARS = range(1900, 2100)


def microseconds(numbers: Floats) -> tuple[Integers, Mask]:
    """The time on the wall clock that each number spells, and which numbers spell one.

    >>> times, is_date = microseconds(np.array([19700102, 197001, 19700132]))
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
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    starts = (months + np.timedelta64(n, "M") for n in (0, 1))
    first, following = (start.astype("M8[D]").astype(np.int64) for start in starts)
    valid &= (year >= _YEARS.start) & (year < _YEARS.stop) & (month >= 1) & (month <= 12)
    valid &= (day >= 1) & (day <= following - first) & (hour < 24) & (minute < 60) & (second < 60)
    seconds = (first + day - 1) * DAY + hour * 3600 + minute * 60 + second
    return np.where(valid, seconds * MICROSECONDS, 0), valid


def format_of(date: int) -> tuple[str, bool]:
    """The strptime format of a compact date, and whether it can be no other kind of date.

    201203 may be the 3rd of December 2020, and 2024123123 a count of seconds since 1970.

    >>> format_of(20241231), format_of(201203)
    (('%Y%m%d', True), ('%Y%m', False))
    """
    length = len(str(date))
    is_certain = length != 10 and not (length == 6 and 1 <= date // 100 % 100 <= 12)
    return _FORMAT[: length - 2], is_certain
