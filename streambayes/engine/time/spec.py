"""An engine's options about time, parsed and checked before any row is read."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Self

from streambayes.dates import DAY
from streambayes.engine.time.clock import TICKS_A_SECOND, Clock, ticks_per_second
from streambayes.engine.time.windows import Windows
from streambayes.errors import UsageError
from streambayes.io.columns.times.durations import Duration, parse_duration, parse_durations
from streambayes.io.columns.times.parser import TimeOptions, Times, parse_time_option
from streambayes.options import DURATION_SETTINGS
from streambayes.spelling import opt

Span = str | float | timedelta
"""A duration: `90s`, `10m`, `7d` or a `timedelta` for timestamps, and otherwise a plain number."""

MAX_AHEAD = 3600.0
_OF_MODELS = ("half_life", *DURATION_SETTINGS)
"""These mean a number of events where there is no time."""
_MAY_BE_ZERO = ("lateness", "max_ahead")
_NEEDS = {"slide": "window", "lateness": "window"}


@dataclass(frozen=True)
class TimeSpec:
    """The time column, how to read it, and the durations. `spec["window"]` gives one of those."""

    column: str | None
    options: TimeOptions
    as_of: Times | None
    spans: Mapping[str, Duration]
    """The durations that were given, by argument name. Of several seasons, it has the longest."""
    seasons: tuple[float, ...] = ()

    @classmethod
    def parse(
        cls,
        column: str | None,
        timezone: str | None,
        time_format: str | None,
        as_of: object,
        season: Span | Sequence[Span] | None = None,
        **spans: Span | None,
    ) -> Self:
        read = {name: parse_duration(opt[name], s) for name, s in spans.items() if s is not None}
        seasons = [] if season is None else parse_durations(opt.season, season)
        if seasons:
            read["season"] = seasons[-1]
        for name in [*read, *["as_of"] * (as_of is not None)]:
            if column is None and (name not in _OF_MODELS or read[name].has_unit):
                events = ", or a plain number of events" * (name in _OF_MODELS)
                raise UsageError(
                    f"{opt[name]} needs {opt.time}, the column of event times{events}."
                )
        for name, span in [*read.items(), *(("season", each) for each in seasons)]:
            if not span.value and name not in _MAY_BE_ZERO:
                raise UsageError(f"{opt[name]} is 0, but it must be longer than that.")
            if name == "window" and span.value > (1e11 if span.has_unit else 2**53):
                raise UsageError(f"{opt.window} is too long. For all time in one, leave it out.")
            if name in _NEEDS and _NEEDS[name] not in read:
                raise UsageError(f"{opt[name]} needs {opt[_NEEDS[name]]}.")
        if {"window", "half_life"} <= read.keys():
            raise UsageError(
                f"Give {opt.window} or {opt.half_life}, not both. A window weighs its events "
                "equally."
            )
        options = TimeOptions(timezone, time_format)
        until = None if as_of is None else parse_time_option(opt.as_of, str(as_of), options)
        return cls(column, options, until, read, tuple(each.value for each in seasons))

    def __getitem__(self, name: str) -> float | None:
        """Return a duration in the clock's unit, which for timestamps is the second.

        With windows no state expires, so "expire" is then None, and `idle` gives that option.
        """
        is_given = name in self.spans and not (name == "expire" and "window" in self.spans)
        return self.spans[name].value if is_given else None

    def setting(self, name: str) -> float | list[float] | None:
        """Return a duration as a model gets it and a state stores it: several seasons as a list."""
        return list(self.seasons) if name == "season" and len(self.seasons) > 1 else self[name]

    def zone_name(self, dated: bool) -> str | None:
        """Return the time zone as a model gets it, on this kind of clock."""
        return str(self.options.zone) if dated else None

    @property
    def idle(self) -> float:
        """The silence after which a key is gone, or has no more empty windows."""
        return self.spans["expire"].value if "expire" in self.spans else math.inf

    @cached_property
    def windows(self) -> Windows | None:
        if not (window := self["window"]):
            return None
        windows = Windows.of(window, self["slide"])
        return windows.in_zone(self.options.zone) if self.spans["window"].has_unit else windows

    @property
    def slides(self) -> bool:
        """Whether windows overlap."""
        return self["slide"] not in (None, self["window"])

    def first_clock(self) -> Clock:
        if self.as_of is None:
            return Clock(zone=self.options.zone)
        return Clock(self.as_of.dated, as_of=float(self.as_of.values[0]), zone=self.options.zone)

    def horizon(self, now: float | None) -> float:
        """Return the latest timestamp that can be believed when the wall clock shows `now`."""
        ahead = self["max_ahead"]
        return (now or time.time()) + (MAX_AHEAD if ahead is None else ahead)

    def ceiling(self, ticks: float, now: float) -> float:
        """Return the time that a live clock may not pass. Raising `max_ahead` says that it may."""
        return now * ticks if (self["max_ahead"] or 0) <= MAX_AHEAD * ticks else math.inf

    def numeric_horizon(self, latest: float, now: float | None) -> float:
        """Return the largest plain number that can be believed after the time `latest`.

        There is one only if that counts from 1970, since a larger number is then in a finer unit.
        """
        if ticks_per_second(latest, False, now or time.time()):
            factor = 2.0
        elif any(1e9 <= latest / ticks <= 4e9 for ticks in TICKS_A_SECOND):
            factor = 900.0
        else:
            return math.inf
        return max(factor * latest, latest + (self["max_ahead"] or 0))

    def step(self, dated: bool) -> float:
        """Return the unit of time of a model's rates and drifts, on this kind of clock."""
        return self["step"] or float(DAY if dated else 1)

    @property
    def needs_dates(self) -> bool | None:
        """Whether the options need timestamps, or None if plain numbers suit them as well."""
        units = (span.has_unit for span in self.spans.values() if span.value)
        return True if self.options.timezone else next(units, None)

    def require_fit(self, dated: bool) -> None:
        """Raise unless the options suit this kind of time.

        No unit is guessed, since a number could count seconds as well as milliseconds or years.
        """
        holds = f"but {self.column} holds {'timestamps' if dated else 'plain numbers'}"
        days = self.column if (self.column or "").isidentifier() else "COLUMN"
        excel = opt.time(f"DATE '1899-12-30' + to_seconds(round({days} * 86400))")
        epoch = (
            f"If they count from 1970, give their unit with {opt.time_format('s')}, ms, us or ns. "
            f"If they are Excel's dates, give {excel}."
        )
        if self.options.timezone and not dated:
            raise UsageError(f"{opt.timezone} is for timestamps, {holds}. {epoch}")
        for name, span in self.spans.items():
            if span.value and span.has_unit != dated:
                raise UsageError(
                    f"{opt[name]} is a plain number, {holds}. Give it a unit, as in "
                    f"{opt[name]('7d')}."
                    if dated
                    else f"{opt[name]} has a unit, {holds}. {epoch} Or else drop the unit."
                )
        if self.as_of is not None and self.as_of.dated != dated:
            kind = "a plain number" if dated else "a timestamp"
            raise UsageError(f"{opt.as_of} is {kind}, {holds}. Write it as they are written.")
