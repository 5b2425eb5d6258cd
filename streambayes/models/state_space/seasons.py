"""The regressors by which a filter learns a pattern that repeats.

A pattern is a curve through equally spaced knots, the first of which lies at the key's first event.
A regressor is one knot's weight at a time, so an event teaches only the knots beside it, and a part
of the season that has had no event stays unknown. A sum of waves can be asked for instead.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.models.core.calendar import DAY, MONTH, YEAR, to_local, to_months
from streambayes.pytree import Pytree

_WEEKS = {7 * day for day in (24, 48, 96, 144, 288, 1440, DAY)}
"""A week in hours, in spans of 30, 15, 10 and 5 minutes, in minutes and in seconds."""
_DAY_MINUTES = 1440
_MOST_KNOTS = 24


@dataclass(frozen=True)
class Season:
    """The length of a cycle, and the zone whose clocks it follows, if any."""

    length: float
    zone: str | None

    @classmethod
    def of(cls, length: float, zone: str | None) -> "Season":
        """Take 365 days for a year. A cycle that does not fit the day, as a tide, has no zone."""
        if zone is not None and 365 * DAY <= length <= 366 * DAY:
            length = YEAR
        fits_calendar = 0 in (length % MONTH, length % DAY, DAY % length)
        return cls(float(length), zone if fits_calendar else None)

    @property
    def months(self) -> float:
        """Its length in calendar months, or 0 if it does not go by them."""
        return 0 if self.zone is None or self.length % MONTH else self.length / MONTH

    def phase(self, time: Numbers, origin: Numbers) -> Numbers:
        """Return the share of a cycle by which a time is past the last one that began."""
        elapsed, length = self._measure(time, origin)
        return elapsed % length / length

    def has_passed(self, time: Numbers, origin: Numbers) -> Numbers:
        elapsed, length = self._measure(time, origin)
        # The same day of February is a smaller share of the month in a leap year.
        return elapsed >= length - (0.05 if self.months else 0)

    def _measure(self, time: Numbers, origin: Numbers) -> tuple[Numbers, float]:
        """Return the time since the origin, and the length, in months or the times' own unit."""
        end, start = to_local(time, self.zone), to_local(origin, self.zone)
        if self.months:
            return to_months(end) - to_months(start), self.months
        return end - start, self.length


@dataclass(frozen=True)
class Curve:
    """One season's curve. Places on it are rounded to ticks, so that jitter teaches nothing."""

    season: Season

    @property
    def knots(self) -> int:
        """Up to 24. Events at whole units of a short season then fall on knots."""
        if self.season.months == 12:
            return 12
        counts = (self.season.length / unit for unit in (MONTH, DAY, 3600, 60, 1))
        count = next((int(n) for n in counts if n.is_integer() and n <= _MOST_KNOTS), 1)
        return _MOST_KNOTS // count * count

    @property
    def ticks(self) -> int:
        return _DAY_MINUTES // self.knots * self.knots

    def tick(self, time: Numbers, origin: Numbers) -> Array:
        return jnp.floor(self.season.phase(time, origin) * self.ticks + 0.5)

    def regressors(self, tick: Numbers, origin: Numbers) -> Array:
        return _knot_weights(tick, self.ticks, self.knots)

    def mean_regressors(self) -> Numbers:
        """Return each regressor's mean over the whole season."""
        return np.full(self.knots - 1, 1 / self.knots)


class WeekCurve(Curve):
    """The curve of a week. A knot for each of its hours would take 13 times the memory.

    It is the sum of the hours of a day, a step for each day, a smooth curve over the week, and the
    way in which the hours of Saturday and Sunday differ.
    """

    @property
    def ticks(self) -> int:
        return 7 * _DAY_MINUTES

    @property
    def knots(self) -> int:
        return 7 * 24

    def regressors(self, tick: Numbers, origin: Numbers) -> Array:
        # Seconds count from a Thursday in 1970. Other numbers are taken to count from a Monday.
        monday = -3.0 * DAY if self.season.length == 7 * DAY else 0.0
        since_monday = (to_local(origin, self.season.zone) - monday) % self.season.length
        first_tick = jnp.floor(since_monday / self.season.length * self.ticks + 0.5)
        day = jnp.floor(((first_tick + tick) % self.ticks + 0.5) / _DAY_MINUTES)
        parts = (
            _knot_weights(tick, _DAY_MINUTES, 24),
            1.0 * (day == np.arange(1, 7)),
            _knot_weights(tick, self.ticks, 7),
            _knot_weights(tick, _DAY_MINUTES, 12) * (day >= 5),
        )
        return jnp.concatenate(parts)

    def mean_regressors(self) -> Numbers:
        return np.repeat([1 / 24, 1 / 7, 1 / 7, 2 / 7 / 12], [23, 6, 6, 11])


def _knot_weights(tick: Numbers, period: int, knots: int) -> Array:
    """Return the weights of a periodic Catmull–Rom spline, which is exact at its knots.

    The first knot is left out, since the level stands for it.
    """
    spacing = period // knots
    ahead = jnp.abs(tick % period - spacing * np.arange(1, knots))
    ticks_away = jnp.minimum(ahead, period - ahead)
    # In factors, so that a weight at another knot is exactly 0.
    x, to_next = ticks_away / spacing, (ticks_away - spacing) / spacing
    near, far = to_next * (1.5 * x * x - x - 1), -0.5 * to_next * (x - 2) ** 2
    return jnp.where(ticks_away < spacing, near, jnp.where(ticks_away < 2 * spacing, far, 0.0))


class Pattern(ABC):
    """The regressors of all of a model's seasons. `seen` is what they keep of a key's times."""

    @abstractmethod
    def empty(self) -> Any:
        """Return `seen` before any event."""

    @abstractmethod
    def mean_regressors(self) -> Numbers:
        """Return each regressor's mean over the whole of its season."""

    @abstractmethod
    def record(self, seen: Any, time: Array, *, is_first: Numbers) -> Any:
        """Return `seen` after an event."""

    @abstractmethod
    def regressors(self, seen: Any, time: Array) -> Array:
        """Return the regressors at a time."""

    @abstractmethod
    def average_regressors(self, seen: Any) -> Numbers:
        """Return the regressors of the pattern's average, which is counted as part of the level."""

    @abstractmethod
    def origin(self, seen: Any) -> Numbers:
        """Return the time at which the key's first cycles began."""


class SeenPhases(Pytree):
    """Where in its seasons a key has had events."""

    origin: Numbers
    offsets: tuple[Numbers, ...]
    """For each curve and knot, the ticks from the knot to the nearest event, or infinity."""


class Curves(Pattern):
    """The sum of a curve for each season, whose average is over the parts that have had events."""

    def __init__(self, seasons: tuple[Season, ...]) -> None:
        days = {season.length / 7 for season in seasons if season.length in _WEEKS}
        self._curves = [
            (WeekCurve if season.length in _WEEKS else Curve)(season)
            for season in seasons
            if season.length not in days
        ]

    def empty(self) -> SeenPhases:
        return SeenPhases(np.zeros(()), tuple(np.full(each.knots, np.inf) for each in self._curves))

    def mean_regressors(self) -> Numbers:
        return np.concatenate([curve.mean_regressors() for curve in self._curves])

    def record(self, seen: SeenPhases, time: Array, *, is_first: Numbers) -> SeenPhases:
        origin = jnp.where(is_first, time, seen.origin)

        def closer(curve: Curve, offsets: Numbers) -> Array:
            offsets = jnp.where(is_first, jnp.inf, offsets)
            tick, spacing = curve.tick(time, origin), curve.ticks // curve.knots
            knot = jnp.floor((tick + 0.5) / spacing + 0.5)
            offset = tick - knot * spacing
            is_its_knot = np.arange(curve.knots) == knot % curve.knots
            is_closer = is_its_knot & (jnp.abs(offset) < jnp.abs(offsets))
            return jnp.where(is_closer, offset, offsets)

        return SeenPhases(origin, tuple(map(closer, self._curves, seen.offsets)))

    def regressors(self, seen: SeenPhases, time: Array) -> Array:
        origin = seen.origin
        return jnp.concatenate([c.regressors(c.tick(time, origin), origin) for c in self._curves])

    def average_regressors(self, seen: SeenPhases) -> Array:
        def average(curve: Curve, offsets: Numbers) -> Array:
            is_seen = jnp.isfinite(offsets)
            knots = np.arange(0, curve.ticks, curve.ticks // curve.knots)
            ticks = knots + jnp.where(is_seen, offsets, 0.0)
            rows = jax.vmap(curve.regressors, (0, None))(ticks, seen.origin)
            return jnp.asarray(1.0 * is_seen @ rows / or_one(1.0 * is_seen.sum()))

        return jnp.concatenate(list(map(average, self._curves, seen.offsets)))

    def origin(self, seen: SeenPhases) -> Numbers:
        return seen.origin


class Waves(Pattern):
    """A sum of sines and cosines for each season. `seen` is the time of the first event."""

    def __init__(self, seasons: tuple[Season, ...], harmonics: int) -> None:
        self._seasons, self._harmonics = seasons, np.arange(1, harmonics + 1)

    def empty(self) -> Numbers:
        return np.zeros(())

    def mean_regressors(self) -> Numbers:
        return np.zeros(2 * len(self._harmonics) * len(self._seasons))

    def record(self, seen: Numbers, time: Array, *, is_first: Numbers) -> Array:
        return jnp.where(is_first, time, seen)

    def regressors(self, seen: Numbers, time: Array) -> Array:
        phases = (season.phase(time, seen) for season in self._seasons)
        angles = jnp.concatenate([2 * np.pi * phase * self._harmonics for phase in phases])
        waves = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1).ravel()
        # A wave that is only ever seen at its nodes must not be fitted to their rounding errors.
        return jnp.where(abs(waves) < 1e-9, 0.0, waves)

    def average_regressors(self, seen: Numbers) -> Numbers:
        return self.mean_regressors()

    def origin(self, seen: Numbers) -> Numbers:
        return seen
