"""An engine's clock, which says how far event time has come."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.time.extent import Extent
from streambayes.errors import UsageError
from streambayes.io.arrays import from_numpy
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.exposure import Exposure
from streambayes.models.core.inputs import NO_TIME
from streambayes.spelling import opt

NO_KEY = -1
TICKS_A_SECOND = (1.0, 1e3, 1e6, 1e9)
"""The units in which plain numbers may count from 1970."""

_EPOCH = datetime.fromtimestamp(0, UTC)
_KEEPING_UP_SECONDS = 300.0
"""Events no further behind the wall clock are in real time, and not a backlog or a replay."""
_IDLE_SECONDS = 300.0
"""A live clock that has stood still for this long may leap on the word of any one key."""
_LEAST_EXPOSURE_SECONDS = 1.0
"""Otherwise a server's first event would for a moment be thousands a second."""
_NEAR_WALL_SECONDS = 3600.0
_SAME_MOMENT_SECONDS = 2e-6
_KEY_FIELDS = ("last_key", "newer_key", "older_key", "wild_key")


class LeapState(NamedTuple):
    """What a live clock remembers to tell a stray time from a real gap. Keys are given by id."""

    time: float = -math.inf
    """The latest time that is believed, even if it is ahead of the wall clock."""
    step: float = 0.0
    """How far it moved when it last did."""
    is_confirmed: bool = False
    """Whether it rests on more than one event."""
    last_key: int = NO_KEY
    """The key of the last event that was near it."""
    newer: float = -math.inf
    newer_key: int = NO_KEY
    older: float = -math.inf
    older_key: int = NO_KEY
    """The last two events since then that were far ahead."""
    wild: float = -math.inf
    wild_key: int = NO_KEY
    """The last event that was wildly ahead, unless its key has been on time since."""

    @property
    def known_keys(self) -> Ids:
        """The ids in the fields that name a key, without those that are `NO_KEY`."""
        ids = (getattr(self, name) for name in _KEY_FIELDS)
        return np.array([each for each in ids if each != NO_KEY], np.int32)

    def with_known_keys(self, ids: Iterable[Any]) -> Self:
        """Return this state with other ids in place of its `known_keys`."""
        names = [name for name in _KEY_FIELDS if getattr(self, name) != NO_KEY]
        return self._replace(**dict(zip(names, ids, strict=True)))


@dataclass(frozen=True)
class Clock:
    """An engine's event time: seconds since 1970 if `dated`, and otherwise the data's own numbers.

    >>> print(Clock(dated=True).after(86400.0))
    1970-01-02T00:00:00+00:00
    """

    dated: bool | None = None
    """None until a row has had a time."""
    latest: float = -np.inf
    """The latest time of an accepted row, on any key. A live clock leaves out strays."""
    row: int | None = None
    """The row that set it, counting from 0 over all the rows that were read."""
    as_of: float | None = None
    zone: tzinfo = UTC
    watermark: float = -np.inf
    """The time by which windows close, keys expire and rows are late. A backlog holds it back."""
    leaps: LeapState = field(default_factory=LeapState, compare=False)
    heard: float | None = field(default=None, compare=False)
    """What the wall clock showed when a live event last moved this one."""
    silence: float = 0.0
    """The event time that has passed since then, as `at` reckons it."""
    extent: Extent = field(default_factory=Extent)
    """When the stream began. It is kept only for a model that has `with_exposure`."""

    @property
    def now(self) -> float:
        """The moment that a snapshot describes."""
        return self.latest + self.silence if self.as_of is None else self.as_of

    @property
    def start(self) -> float:
        """The time from which events were watched for."""
        start = self.extent.start(self.latest)
        is_real_time = self.silence and self.dated and not self.tick
        return min(start, self.now - _LEAST_EXPOSURE_SECONDS) if is_real_time else start

    @property
    def tick(self) -> float:
        """The length to which times are rounded, or 0."""
        return self.extent.tick(self.latest)

    def exposure(self, expire: float | None) -> Exposure:
        """Return when the whole stream was watched, for a model that has `with_exposure`."""
        start, origin = np.maximum([self.start, self.extent.start(self.latest)], NO_TIME)
        return Exposure(*map(np.float64, (start, np.inf, self.tick, origin, expire or np.inf)))

    @property
    def is_arrival_time(self) -> bool:
        """Whether events are timed as they arrive, as by `now()`, so that none can come late."""
        return self.heard is not None and abs(self.leaps.time - self.heard) < _SAME_MOMENT_SECONDS

    def is_idle(self, wall: float) -> bool:
        """Return whether no live event has moved it lately, when the wall clock shows `wall`."""
        return self.heard is None or wall - self.heard > _IDLE_SECONDS

    def shows_unit(self, wall: float) -> bool:
        """Return whether other times must be in its unit. A lone first event soon has no say."""
        return self.leaps.is_confirmed or not self.is_idle(wall)

    def at(self, wall: float) -> Self:
        """Return the clock as it is read when the wall clock shows `wall`.

        It goes on through silence if events were keeping up with the wall clock.
        """
        if self.heard is None:
            return self
        ticks = ticks_per_second(self.latest, self.dated, self.heard)
        if ticks is None or abs(self.heard - self.latest / ticks) > _KEEPING_UP_SECONDS:
            return self
        return replace(self, silence=max(wall - self.heard, 0) * ticks)

    def after(self, time: float) -> Self:
        """Return the clock after an event whose time is believed."""
        if not (time := float(time)) > self.latest:
            return self
        return replace(
            self, latest=time, watermark=time, leaps=LeapState(time, 0.0, True), heard=None
        )

    @property
    def is_held(self) -> bool:
        """Whether a hold has kept the watermark behind the latest time."""
        return self.leaps.is_confirmed and self.watermark < self.latest

    def release(self, hold: float | None) -> Self:
        """Return the clock with its watermark at the latest time, or as near as `hold` allows."""
        if not self.leaps.is_confirmed:
            return self
        reached = self.latest if hold is None else min(self.latest, hold)
        return replace(self, watermark=max(self.watermark, reached))

    def merge(self, other: "Clock", rows: int) -> Self:
        """Return this clock joined with one whose rows come after this one's `rows`."""
        if {self.dated, other.dated} == {True, False}:
            raise UsageError("One state's times are timestamps, and the other's plain numbers.")
        if self.as_of is not None and other.latest > self.as_of:
            raise UsageError(f"The state has events after {opt.as_of}, until {other}.")
        dated = self.dated if other.dated is None else other.dated
        watermark, extent = max(self.watermark, other.watermark), self.extent.merge(other.extent)
        clock = replace(self, dated=dated, watermark=watermark, extent=extent)
        if other.row is None or other.latest <= self.latest:
            return clock
        return replace(
            clock, latest=other.latest, row=rows + other.row, leaps=other.leaps, heard=other.heard
        )

    def column(self, times: Floats) -> pa.Array:
        """Return times as a column of a result: timestamps in the zone, or plain numbers."""
        valid = np.isfinite(times)
        if not self.dated:
            return from_numpy(times, valid)
        offset = self.zone.utcoffset(None)
        fixed = offset and _EPOCH.astimezone(self.zone).isoformat()[-6:]
        microseconds = np.rint(np.where(valid, times, 0) * 1e6).astype(np.int64)
        return from_numpy(microseconds, valid).view(pa.timestamp("us", fixed or str(self.zone)))

    def format(self, time: float) -> str:
        """Return a time as a message shows it."""
        if not self.dated:
            return np.format_float_positional(time, trim="-")
        try:
            return (_EPOCH + timedelta(seconds=time)).astimezone(self.zone).isoformat()
        except OverflowError:
            return f"{np.datetime64(round(time), 's')}+00:00"

    def __str__(self) -> str:
        return self.format(self.now) if np.isfinite(self.now) else "not set"


def ticks_per_second(time: float, dated: bool | None, wall: float) -> float | None:
    """Return a clock's units in a second. Plain numbers show theirs only near the wall clock."""
    if dated:
        return 1.0
    near = (ticks for ticks in TICKS_A_SECOND if abs(time / ticks - wall) <= _NEAR_WALL_SECONDS)
    return next(near, None)
