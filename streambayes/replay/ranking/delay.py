"""Holds outcomes back from the models, as when labels arrive late or forecasts look ahead."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from streambayes.engine.context import engine_context
from streambayes.engine.kernels.prequential import Steps
from streambayes.engine.keys.hashing import Ids
from streambayes.errors import UsageError
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.times.durations import Duration
from streambayes.models.core.calendar import add_duration
from streambayes.spelling import opt

_ROUNDING = 1.5 * np.finfo(np.float64).eps
_SHIFTED_AT_ONCE = 4096


@dataclass(frozen=True)
class Delay:
    """How old an outcome must be to count in a prediction: it is `held`, and then the `horizon`.

    The horizon follows the calendar of the `zone`, as a model's forecasts do.
    """

    held: Duration
    horizon: Duration | None = None
    zone: str | None = None

    def __bool__(self) -> bool:
        return bool(self.held.value or self.horizon)

    def require_fit(self, dated: bool | None) -> None:
        """Raise unless the durations suit this kind of time."""
        for option, span in ((opt.delay, self.held), (opt.forecast, self.horizon)):
            if span and span.value and span.has_unit != dated:
                raise UsageError(
                    f"{option} is a plain number, but the times are timestamps. Give it a unit, as "
                    "in 1h."
                    if dated
                    else f"{option} has a unit, but the times are plain numbers. Drop the unit."
                )


class DueTimes:
    """Says when the outcomes of a log become known. Neither their times nor these ever fall."""

    def __init__(self, delay: Delay) -> None:
        self._delay, self._latest = delay, -np.inf

    def find(self, times: Floats) -> Floats:
        """Return when the outcomes of the next events are due."""
        due, horizon = times + self._delay.held.value, self._delay.horizon
        due = shift_times(due, horizon.value, self._delay.zone, 1) if horizon else due
        # An outcome of 0.1 that is held for 0.2 is known at 0.3, however the three are rounded.
        due = due - _ROUNDING * (np.abs(times) + (due - times))
        # A delay too small to change a time must still keep an event from its own outcome.
        due = np.maximum(due, np.nextafter(times, np.inf))
        # A month after the 31st can be earlier in its day than a month after the 30th.
        due = np.maximum.accumulate(np.maximum(due, self._latest))
        self._latest = due[-1]
        return due


def shift_times(times: Floats, duration: float, zone: str | None, count: int) -> Floats:
    """Add a duration `count` times, by the calendar. Blocks have one size, since each compiles."""
    if zone is None:
        return times + duration * count
    blocks = np.resize(times, (-(-len(times) // _SHIFTED_AT_ONCE), _SHIFTED_AT_ONCE))
    with engine_context():
        shifted = [_add_duration(block, duration, zone, count) for block in blocks]
    return np.concatenate(shifted)[: len(times)]


_add_duration = jax.jit(add_duration, static_argnums=2)


class DelayQueue:
    """Makes an outcome known only to the events that come `delay` later. Times must not fall.

    Without times, `delay` is the number of events that pass in ignorance of it.
    """

    def __init__(self, delay: Delay) -> None:
        self._delay, self._due, self._events = delay, DueTimes(delay), 0
        self._waiting: deque[list[Floats]] = deque()
        """Each entry has when some outcomes are due, their slots and their inputs."""

    def interleave(self, slots: Ids, inputs: list[Floats], times: Floats | None) -> Steps:
        """Return steps that predict these events, among steps that learn all that falls due."""
        if not self._delay or not len(slots):
            return Steps(slots, inputs)
        if times is None:
            times = np.arange(self._events, self._events + len(slots), dtype=np.float64)
            due = times + self._delay.held.value + 1
        else:
            due = self._due.find(times)
        self._events += len(slots)
        events: list[Any] = [slots, *inputs]
        self._waiting.append([due, *map(np.array, events)])
        due, *known = self._pop_due(times[-1])
        learns = np.ones(len(due) + len(slots), bool)
        learns[np.searchsorted(due, times, "right") + np.arange(len(slots))] = False
        merged: list[Any] = []
        for old, new in zip(known, events, strict=True):
            merged.append(both := np.empty((len(learns), *new.shape[1:]), new.dtype))
            both[learns], both[~learns] = old, new
        return Steps(merged[0], merged[1:], learns)

    def _pop_due(self, time: float) -> list[Floats]:
        """Take the outcomes that are due by a time off the queue."""
        taken = []
        while self._waiting:
            first = self._waiting.popleft()
            count = np.searchsorted(first[0], time, "right")
            taken.append([array[:count] for array in first])
            if count < len(first[0]):
                self._waiting.appendleft([array[count:] for array in first])
                break
        return [np.concatenate(arrays) for arrays in zip(*taken, strict=True)]
