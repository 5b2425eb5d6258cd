"""When each slot of a live engine had its first event, and its last."""

import threading
from collections.abc import Mapping
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.native import loops
from streambayes.engine.native.loops import u64
from streambayes.engine.state.undo import Undo
from streambayes.io.columns.numbers import Floats

COLUMNS = ("first_event", "last_event")
_NO_EVENTS = np.array([[np.inf, -np.inf]])


class Activity:
    """The earliest and the latest event time of each slot.

    Events wait until `commit`, so a transaction that fails has nothing to take back. Where a method
    takes `counts`, they are the events that each slot has had.
    """

    def __init__(self) -> None:
        self._spans = _NO_EVENTS.copy()
        self._waiting: list[tuple[Ids, Floats]] = []

    def spans(self, slots: Ids, counts: Floats) -> Floats:
        """Return a row of the first and the last time for each slot. Unknown ones are infinite."""
        return _take(self._spans, slots)

    def add(self, slots: Ids, times: Floats | None, now: float) -> None:
        """Note a batch's events, which arrive when the wall clock shows `now`."""
        assert times is not None
        self._waiting.append((slots, times))

    def commit(self, size: int) -> None:
        """Apply the events that were added, whose slots are below `size`."""
        for slots, times in self._waiting:
            self._spans = _grow(self._spans, size, _NO_EVENTS)
            events = loops.read_only(slots), loops.read_only(times)
            loops.run(_widen_spans, len(slots), *events, self._spans)
        self._waiting = []

    def savepoint(self) -> Undo:
        before: dict[str, Any] = vars(self) | {"_waiting": []}
        return lambda: vars(self).update(before)

    def compact(self, live: Ids, size: int) -> None:
        """Drop all but these of `size` slots, which become 1, 2, 3 and so on."""
        # In a copy, since a savepoint may hold the array.
        self._spans = self._spans.copy()
        self.commit(size)
        self._spans = np.concatenate([_NO_EVENTS, _take(self._spans, live)])

    def freeze(self) -> Self:
        """Return a copy that any thread may read."""
        frozen = copy(self)
        frozen._spans = self._spans.copy()
        return frozen

    def encode(self, slots: Ids, counts: Floats) -> dict[str, Floats]:
        """Return the columns that a checkpoint has for these slots."""
        return dict(zip(COLUMNS, np.ascontiguousarray(self.spans(slots, counts).T), strict=True))

    def restore(self, slots: Ids, columns: Mapping[str, NDArray[Any]], counts: Floats) -> None:
        """Take in what `encode` gave, if a checkpoint has it. `counts` go with `slots` here."""
        for times in (columns[name] for name in COLUMNS if name in columns):
            is_known = np.isfinite(times)
            self._waiting.append((slots[is_known], times[is_known]))


class _Readings:
    """Each slot's count of events when it was last read, and the times at which that had risen."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.counts, self.spans = np.zeros(1), _NO_EVENTS.copy()
        self.batches = 0

    def grow(self, size: int) -> None:
        self.counts = _grow(self.counts, size, np.zeros(1))
        self.spans = _grow(self.spans, size, _NO_EVENTS)


class ArrivalActivity(Activity):
    """The activity of an engine whose events have no times, by the wall clock.

    It costs an event nothing. Instead, each reading dates the slots whose counts have risen by the
    latest batch. A server reads it for every checkpoint and every sample of history, so a time is
    late by seconds at most. Such an engine never renumbers its slots.
    """

    def __init__(self) -> None:
        super().__init__()
        self._readings = _Readings()
        """All copies share it."""
        self._batches, self._latest = 0, -np.inf
        self._restored: tuple[tuple[Ids, Floats], ...] = ()

    def spans(self, slots: Ids, counts: Floats) -> Floats:
        with (known := self._readings).lock:
            if self._batches > known.batches:
                known.grow(len(counts))
                risen = np.flatnonzero(counts > known.counts[: len(counts)])
                known.spans[risen, 0] = np.minimum(known.spans[risen, 0], self._latest)
                known.spans[risen, 1] = self._latest
                known.counts[risen], known.batches = counts[risen], self._batches
            return _take(known.spans, slots)

    def add(self, slots: Ids, times: Floats | None, now: float) -> None:
        if len(slots):
            self._batches, self._latest = self._batches + 1, now

    def commit(self, size: int) -> None:
        if not self._restored:
            return
        with (known := self._readings).lock:
            known.grow(size)
            for slots, counts in self._restored:
                known.counts[slots] += counts
            for slots, times in self._waiting:
                known.spans[slots, 0] = np.minimum(known.spans[slots, 0], times)
                known.spans[slots, 1] = np.maximum(known.spans[slots, 1], times)
        self._waiting, self._restored = [], ()

    def restore(self, slots: Ids, columns: Mapping[str, NDArray[Any]], counts: Floats) -> None:
        super().restore(slots, columns, counts)
        self._restored += ((slots, counts),)


def _take(spans: Floats, slots: Ids) -> Floats:
    taken = spans.take(slots, axis=0, mode="clip")
    taken[slots >= len(spans)] = _NO_EVENTS
    return taken


def _grow(array: Floats, size: int, blank: Floats) -> Floats:
    """Return an array of at least `size` entries, of which any new ones are the one in `blank`."""
    if size <= len(array):
        return array
    return np.concatenate([array, blank.repeat(size + size // 8 - len(array), axis=0)])


def _widen_spans(slots: Ids, times: Floats, spans: Floats) -> None:
    for row in range(len(slots)):
        slot = u64(slots[row])
        spans[slot, 0] = min(spans[slot, 0], times[row])
        spans[slot, 1] = max(spans[slot, 1], times[row])


def track_activity(*, is_timed: bool) -> Activity:
    """Return the kind of record that suits an engine with event times, or one without."""
    return Activity() if is_timed else ArrivalActivity()
