"""The calendar and time zones: from a date and a local time to the time since the epoch.

The rules of zones come from `zoneinfo`, because Arrow's `assume_timezone` stops applying daylight
saving where a zone's table of transitions ends, which is 2037 at the latest.
"""

from datetime import datetime, timedelta, timezone, tzinfo

import numpy as np
from numpy.typing import NDArray

from streambayes.dates import DAY
from streambayes.io.arrays import Mask

Integers = NDArray[np.int64]
MICROSECONDS = 1_000_000
FIRST_SECOND, END_SECOND = -62135596800, 253402300800
"""The years 1 to 9999."""

_EPOCH = datetime(1970, 1, 1)


def count_days(year: Integers, month: Integers, day: Integers) -> tuple[Integers, Mask]:
    """Return the days from the epoch to each date, and a mask of the dates that exist."""
    months = (year - 1970) * 12 + month - 1
    first, following = ((months + n).astype("M8[M]").astype("M8[D]").view(np.int64) for n in (0, 1))
    return first + day - 1, (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)


def icu_name(zone: tzinfo) -> str:
    """Return the zone's name in ICU, the library that DuckDB takes its zones from.

    >>> from streambayes.dates import parse_zone
    >>> icu_name(parse_zone("-03:30")), icu_name(parse_zone("Europe/Paris"))
    ('GMT-03:30', 'Europe/Paris')
    """
    if (fixed := zone.utcoffset(None)) is None:
        return str(zone)
    return str(timezone(fixed)).replace("UTC", "GMT") if fixed else "UTC"


def find_offsets(local: Integers, zone: tzinfo) -> tuple[Integers, Mask]:
    """Return the zone's offset in seconds at each local time, and where the clocks skipped it.

    A time that the clocks showed twice is the first of the two. A skipped midnight is the start of
    its day, since it stands for a date.
    """
    if (fixed := zone.utcoffset(None)) is not None:
        return np.full(len(local), int(fixed.total_seconds())), np.zeros(len(local), np.bool_)
    days, day_of = np.unique(local // DAY, return_inverse=True)
    at_start = _lookup_offsets(days * DAY, zone, fold=0)
    changing = (at_start != _lookup_offsets((days + 1) * DAY, zone, fold=1))[day_of]
    offsets, skipped = at_start[day_of], np.zeros(len(local), np.bool_)
    seconds, second_of = np.unique(local[changing], return_inverse=True)
    before, after = (_lookup_offsets(seconds, zone, fold) for fold in (0, 1))
    offsets[changing] = before[second_of]
    skipped[changing] = ((before < after) & (seconds % DAY != 0))[second_of]
    return offsets, skipped


def _lookup_offsets(local: Integers, zone: tzinfo, fold: int) -> Integers:
    inside = np.clip(local, FIRST_SECOND, END_SECOND - 1).tolist()
    moments = ((_EPOCH + timedelta(seconds=second)).replace(fold=fold) for second in inside)
    offsets = (zone.utcoffset(moment) or timedelta() for moment in moments)
    return np.array([offset.total_seconds() for offset in offsets], np.int64)
