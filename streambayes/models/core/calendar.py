"""Local time and calendar months in JAX, and the checks of seasons and forecasts.

A time is in seconds since 1970, and a local time is what the wall clock shows, counted in the same
way. A `zone` is a name that is fixed under `jit`. None means that times are plain numbers, which
have no calendar. Every function takes arrays of any shape, and NaN gives NaN.
"""

import bisect
import functools
from collections import OrderedDict
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.dates import DAY, MONTH, YEAR, parse_zone
from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError
from streambayes.models.core.inputs import NON_NEGATIVE, POSITIVE
from streambayes.models.core.priors import check_array, check_parameter

__all__ = [
    "DAY",
    "MONTH",
    "YEAR",
    "add_duration",
    "add_months",
    "check_forecast",
    "check_seasons",
    "from_local",
    "from_months",
    "label_forecasts",
    "to_local",
    "to_months",
]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ZONE_SAMPLES = range(round(-70 * YEAR), round(230 * YEAR), 3 * DAY)
"""When a zone's offset is looked up: from 1900 to 2200, more often than any zone has changed it."""
_MARCH_OF_YEAR_0 = 1970 * 12 - 2, 719468
"""The months and the days from then to 1970. A year that begins in March has its leap day last."""


def to_local(time: Numbers, zone: str | None) -> Numbers:
    """Return the local time. Before 1900 and after 2200, a zone keeps the offset that it had then.

    >>> print(to_local(0.0, "Europe/Berlin"), to_local(0.0, None))
    3600.0 0.0
    """
    return time if zone is None else time + _offsets(zone)[0].at(time)


def from_local(local: Numbers, zone: str | None) -> Numbers:
    """Return the time at which the clocks showed `local`.

    If they showed it twice, that is the first. If they skipped it, it is when they would have shown
    it, had they not gone forward.
    """
    return local if zone is None else local - _offsets(zone)[1].at(local)


def to_months(local: Numbers) -> Array:
    """Return the calendar months since January 1970, with the share of its month that has passed.

    >>> print(to_months((31 + 14.0) * DAY))
    1.5
    """
    month, start, length = _find_month(local)
    return jnp.asarray(month + (local - start) / length)


def from_months(months: Numbers) -> Array:
    """Return the local time at a count of months: the inverse of `to_months`."""
    month = jnp.floor(months)
    start = _month_start(month)
    return jnp.asarray(start + (months - month) * (_month_start(month + 1) - start))


def add_months(local: Numbers, months: Numbers) -> Array:
    """Return the same day and time of day, a whole number of months later.

    The last day of a month gives the last day, as does a day that the later month lacks.
    """
    month, start, length = _find_month(local)
    later, day = _month_start(month + months), _divide(local - start, DAY) * DAY
    last_day = _month_start(month + months + 1) - later - DAY
    later_day = jnp.where(day == length - DAY, last_day, jnp.minimum(day, last_day))
    return jnp.asarray(later + later_day + (local - start - day))


def add_duration(time: Numbers, duration: Numbers, zone: str | None, times: Numbers = 1) -> Array:
    """Return the time after a duration has passed, or has passed a whole number of `times`.

    A multiple of `MONTH` goes by the calendar, and whole days by the local clock, so both keep the
    time of day. Any other duration is elapsed time, even where its multiple is whole days.

    >>> print(add_duration(0.0, MONTH, "UTC", times=np.arange(3)) / DAY)
    [ 0. 31. 59.]
    """
    elapsed = jnp.asarray(time + duration * times)
    if zone is None:
        return elapsed
    months, days = jnp.round(duration / MONTH), jnp.round(duration / DAY)
    local, is_months = to_local(time, zone), duration == months * MONTH
    later = jnp.where(is_months, add_months(local, months * times), local + duration * times)
    by_calendar = (is_months | (duration == days * DAY)) & (duration * times != 0)
    return jnp.where(by_calendar, from_local(later, zone), elapsed)


def check_seasons(season: Any) -> tuple[float, ...]:
    """Check the length of a season, or a list of them, and return them from the shortest up.

    >>> check_seasons([168, 24]), check_seasons(7), check_seasons(None)
    ((24.0, 168.0), (7.0,), ())
    """
    lengths = np.asarray(check_array("season", () if season is None else season, POSITIVE))
    if lengths.ndim > 1:
        raise UsageError(f"season has shape {lengths.shape}, but must be a number or a list.")
    return tuple(np.unique(lengths).tolist())


def check_forecast(given: Any) -> Any:
    """Check the durations of a model's `forecast`, and label those of a list."""

    def checked(ahead: Any) -> Numbers:
        return check_parameter("forecast", ahead, NON_NEGATIVE)

    if isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) > 0:
        given = {f"{checked(ahead):.15g}": ahead for ahead in given}
    if isinstance(given, Mapping):
        # Ordered, because JAX sorts the keys of a plain dict.
        return OrderedDict((str(label), checked(ahead)) for label, ahead in given.items())
    return None if given is None else checked(given)


def label_forecasts(forecast: Any) -> dict[str, Numbers]:
    """Return the durations that `check_forecast` gave, by the names of their parameters.

    >>> list(label_forecasts(check_forecast([1, 7]))), list(label_forecasts(check_forecast(7)))
    (['forecast[1]', 'forecast[7]'], ['forecast'])
    """
    if isinstance(forecast, Mapping):
        return {f"forecast[{label}]": ahead for label, ahead in forecast.items()}
    return {} if forecast is None else {"forecast": forecast}


def _divide(number: Numbers, by: int) -> Array:
    """Divide and round down. A compiler multiplies by 1 / `by` instead, which may fall short."""
    return jnp.floor((jnp.floor(number) + 0.5) / by)


def _month_start(month: Numbers) -> Array:
    """Return the local time at which a month begins, by the Gregorian rule for leap years."""
    month = month + _MARCH_OF_YEAR_0[0]
    year = _divide(month, 12)
    leap_days = _divide(year, 4) - _divide(year, 100) + _divide(year, 400)
    # From March on, every five months have 153 days.
    days = 365 * year + leap_days + _divide(153 * (month - 12 * year) + 2, 5)
    return (days - _MARCH_OF_YEAR_0[1]) * DAY


def _find_month(local: Numbers) -> tuple[Array, Array, Array]:
    """Return the number of a local time's month, and that month's start and length."""
    # Every month begins within four days of a multiple of the mean month.
    nearest = jnp.floor(local / MONTH + 0.5)
    edge = _month_start(nearest)
    is_before = local < edge
    other = _month_start(jnp.where(is_before, nearest - 1, nearest + 1))
    return nearest - is_before, jnp.minimum(edge, other), jnp.abs(other - edge)


class _OffsetTable(NamedTuple):
    """A zone's offset over time, in spans so short that each has at most one change."""

    start: float
    span: int
    rows: Numbers
    """For each span, the time of its first or next change, and the offsets before and after it."""

    @classmethod
    def of(cls, changes: Numbers, offsets: Numbers) -> Self:
        """Tabulate the times of the changes, and the offsets before, between and after them."""
        if not len(changes):
            return cls(0.0, 1, np.array([[0.0, offsets[0], offsets[0]]]))
        span = int(np.diff(changes).min(initial=YEAR))
        first = np.searchsorted(changes, np.arange(changes[0], changes[-1] + 1, span))
        rows = np.column_stack([changes[first], offsets[first], offsets[first + 1]])
        return cls(float(changes[0]), span, rows)

    def at(self, time: Numbers) -> Numbers:
        if len(self.rows) > 1:
            place = jnp.clip(_divide(time - self.start, self.span), 0, len(self.rows) - 1)
            row = jnp.take(self.rows, place.astype(np.int32), axis=0, mode="clip")
        else:
            row = self.rows[0]  # Plain numbers, which every kernel can take.
        return jnp.where(time < row[..., 0], row[..., 1], row[..., 2])


@functools.cache
def _offsets(zone: str) -> tuple[_OffsetTable, _OffsetTable]:
    """Return a zone's offsets by time, and by local time."""
    rules = parse_zone(zone)

    def offset(time: int) -> float:
        moment = (_EPOCH + timedelta(seconds=time)).astimezone(rules)
        return (moment.utcoffset() or timedelta()).total_seconds()

    def find_change(start: int) -> int:
        seconds, before = range(start, start + _ZONE_SAMPLES.step), offset(start)
        return start + bisect.bisect(seconds, False, key=lambda time: offset(time) != before)

    is_fixed = rules.utcoffset(None) is not None
    sampled = np.array([offset(time) for time in _ZONE_SAMPLES[: 1 if is_fixed else None]])
    places = np.flatnonzero(np.diff(sampled))
    changes = np.array([find_change(_ZONE_SAMPLES[place]) for place in places], np.float64)
    offsets = np.append(sampled[places], sampled[-1])
    local_changes = changes + np.maximum(offsets[:-1], offsets[1:])
    return _OffsetTable.of(changes, offsets), _OffsetTable.of(local_changes, offsets)
