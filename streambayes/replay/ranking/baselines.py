"""The naive forecasts that a replay's candidates are measured against, when it has a horizon."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats
from streambayes.replay.ranking.delay import Delay, DueTimes, shift_times
from streambayes.report.formats import format_duration


class Baselines:
    """Repeats each season of a key (the seasonal naive forecast) or, without any, its last value.

    A baseline knows the same outcomes as the candidates. Of those it takes the nearest to a whole
    number of seasons ago, or the latest while the key is younger than that.
    """

    def __init__(self, seasons: Iterable[float], delay: Delay) -> None:
        self._seasons, self._zone, self._due = sorted(set(seasons)), delay.zone, DueTimes(delay)
        assert delay.horizon
        lengths = (format_duration(replace(delay.horizon, value=each)) for each in self._seasons)
        self.names = [f"baseline: repeat {each}" for each in lengths] or ["baseline: last value"]
        wait = delay.held.value + delay.horizon.value
        self._turns = [math.ceil(wait / season - 1e-9) for season in self._seasons]
        """How many times each season must be gone back, to reach what is known."""
        # Twice as long as need be, since months and days vary in length.
        self._memory = 2 * (wait + max(self._seasons, default=0))
        # NumPy orders complex numbers by their real part first, so these go by key and then time.
        self._by_time, self._by_due = np.zeros(0, complex), np.zeros(0, complex)
        self._values, self._trimmed_size = np.zeros(0), 0

    def predict(self, keys: Ids, times: Floats, values: Floats) -> list[Floats]:
        """Take in the next events, and return each baseline's forecasts of them.

        A forecast is NaN where nothing was known of the key. The times must not fall.
        """
        self._insert(keys, times, values)
        first = np.searchsorted(self._by_time.real, keys)
        last = np.searchsorted(self._by_due, keys + 1j * times, "right") - 1
        chosen = [
            self._find_nearest(keys, shift_times(times, season, self._zone, -turns), first, last)
            for season, turns in zip(self._seasons, self._turns, strict=True)
        ]
        forecasts = [np.where(last >= first, self._values[at], np.nan) for at in chosen or [last]]
        if len(self._values) > 2 * self._trimmed_size:
            self._forget_before(times[-1] - self._memory)
        return forecasts

    def _insert(self, keys: Ids, times: Floats, values: Floats) -> None:
        order = np.argsort(keys, kind="stable")
        by_time, by_due = ((keys + 1j * each)[order] for each in (times, self._due.find(times)))
        places = np.searchsorted(self._by_time, by_time, "right")
        self._by_time = np.insert(self._by_time, places, by_time)
        self._by_due = np.insert(self._by_due, places, by_due)
        self._values = np.insert(self._values, places, values[order])

    def _find_nearest(
        self, keys: Ids, targets: Floats, first: Positions, last: Positions
    ) -> Positions:
        """Return the place of each key's event that is nearest its target, from first to last."""
        before = np.minimum(np.searchsorted(self._by_time, keys + 1j * targets, "right") - 1, last)
        after, times = np.minimum(before + 1, last), self._by_time.imag
        nearest = np.where(times[after] - targets < targets - times[before], after, before)
        return np.where(before >= first, nearest, last)

    def _forget_before(self, time: float) -> None:
        """Drop the earlier events, but for each key's latest among them."""
        keys, is_recent = self._by_time.real, self._by_time.imag >= time
        is_kept = np.append(is_recent[1:] | (keys[1:] != keys[:-1]), True)
        self._by_time, self._by_due = self._by_time[is_kept], self._by_due[is_kept]
        self._values, self._trimmed_size = self._values[is_kept], int(is_kept.sum())
