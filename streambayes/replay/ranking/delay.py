"""Holds outcomes back from the models, as when labels arrive late."""

from collections import deque
from typing import Any

import numpy as np

from streambayes.engine.kernels.prequential import Steps
from streambayes.engine.keys.hashing import Ids
from streambayes.io.columns.numbers import Floats

_ROUNDING = 1.5 * np.finfo(np.float64).eps


class DelayQueue:
    """Makes an outcome known only to the events that come `delay` later. Times must not fall.

    Without times, `delay` is the number of events that pass in ignorance of it.
    """

    def __init__(self, delay: float) -> None:
        self._delay, self._events = delay, 0
        self._waiting: deque[list[Floats]] = deque()
        """Each entry has when some outcomes are due, their slots and their inputs."""

    def interleave(self, slots: Ids, inputs: list[Floats], times: Floats | None) -> Steps:
        """Return steps that predict these events, among steps that learn all that falls due."""
        if not self._delay or not len(slots):
            return Steps(slots, inputs)
        delay = self._delay + (times is None)
        if times is None:
            times = np.arange(self._events, self._events + len(slots), dtype=np.float64)
        self._events += len(slots)
        # An outcome of 0.1 that is held for 0.2 is known at 0.3, however the three are rounded.
        due = times + delay - _ROUNDING * (np.abs(times) + delay)
        # A delay too small to change a time must still keep an event from its own outcome.
        due = np.maximum(due, np.nextafter(times, np.inf))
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
