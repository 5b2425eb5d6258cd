"""When each slot of a live engine had its first event, and its last."""

from collections.abc import Mapping
from typing import Any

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
    """The earliest and the latest time of each slot's events: their own, or else their arrival.

    Events wait until `commit`, so a transaction that fails has nothing to take back.

    >>> activity = Activity()
    >>> activity.add(np.array([1, 2, 1], np.int32), np.array([7.0, 8.0, 5.0]), size=3)
    >>> activity.commit()
    >>> activity.spans(np.array([1, 0], np.int32)).tolist()
    [[5.0, 7.0], [inf, -inf]]
    """

    def __init__(self, spans: Floats = _NO_EVENTS) -> None:
        self._spans = spans.copy()
        self._waiting: list[tuple[Ids, Floats]] = []

    def spans(self, slots: Ids) -> Floats:
        """Return a row of the first and the last time for each slot. Unknown ones are infinite."""
        is_known = (slots < len(self._spans))[:, None]
        return np.where(is_known, self._spans.take(slots, axis=0, mode="clip"), _NO_EVENTS)

    def add(self, slots: Ids, times: Floats | float, size: int) -> None:
        """Note events in slots below `size`, with a time for each or one for them all."""
        if (lacking := size - len(self._spans)) > 0:
            more = _NO_EVENTS.repeat(lacking + size // 2, axis=0)
            self._spans = np.concatenate([self._spans, more])
        self._waiting.append((slots, np.atleast_1d(np.asarray(times, float))))

    def commit(self) -> None:
        """Apply the events that were added."""
        for slots, times in self._waiting:
            events = loops.read_only(slots), loops.read_only(times)
            loops.run(_widen_spans, len(slots), *events, self._spans)
        self._waiting.clear()

    def savepoint(self) -> Undo:
        spans = self._spans

        def undo() -> None:
            self._spans = spans
            self._waiting.clear()

        return undo

    def compact(self, live: Ids) -> None:
        """Drop all but these slots, which become 1, 2, 3 and so on."""
        # In a copy, since a savepoint may hold the array.
        self._spans = self._spans.copy()
        self.commit()
        self._spans = np.concatenate([_NO_EVENTS, self.spans(live)])

    def copy(self) -> "Activity":
        return Activity(self._spans)

    def encode(self, slots: Ids) -> dict[str, Floats]:
        """Return the columns that a checkpoint has for these slots."""
        return dict(zip(COLUMNS, np.ascontiguousarray(self.spans(slots).T), strict=True))

    def restore(self, slots: Ids, columns: Mapping[str, NDArray[Any]], size: int) -> None:
        """Take in what `encode` gave, if a checkpoint has it."""
        for times in (columns[name] for name in COLUMNS if name in columns):
            is_known = np.isfinite(times)
            self.add(slots[is_known], times[is_known], size)


def _widen_spans(slots: Ids, times: Floats, spans: Floats) -> None:
    stride = u64(len(times) > 1)
    for row in range(len(slots)):
        slot, time = u64(slots[row]), times[u64(row) * stride]
        if time > spans[slot, 1]:
            spans[slot, 1] = time
        if time < spans[slot, 0]:
            spans[slot, 0] = time
