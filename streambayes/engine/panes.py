"""A slot for each key and pane."""

import math
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine import native, time_loops
from streambayes.engine.computing import aligned_empty
from streambayes.engine.hashing import Ids
from streambayes.engine.indexes import Undo, WordIndex, all_of
from streambayes.engine.keys import pairs_of, parts_of
from streambayes.engine.placement import Parted, Stretches
from streambayes.engine.recoding import recoded
from streambayes.engine.windows import Windows
from streambayes.errors import UsageError
from streambayes.io.arrays import Mask, Positions
from streambayes.io.numerals import Floats

_NONE = -(2**62)


class Panes(Parted):
    """With `lateness`, a window closes once the clock is that far past its end.

    An event is late if any of its windows has closed, so that each is in all of them or in none.
    """

    lateness = "but its window had closed. A longer --lateness waits for such rows."
    takes_arrival_time = False

    def __init__(self, names: Sequence[str], windows: Windows, lateness: float | None) -> None:
        super().__init__(names)
        self.windows = windows
        self.first_held = _NONE
        """Earlier windows have closed and been handed over."""
        self._wait = lateness
        self._panes = WordIndex()
        self._latest_visit: Ids = np.zeros(1, np.int32)

    @property
    def has_handed_over(self) -> bool:
        return self.first_held != _NONE

    @property
    def closes(self) -> bool:
        return self._wait is not None

    def first_of_latest(self, count: int) -> int:
        """The earliest window to keep, if only about `count` slots are to be left."""
        windows = np.sort(self.panes(self._from_window(self.first_held)) // self.windows.stride)
        return int(windows[-max(count, 1)]) + 1 if len(windows) > count else _NONE

    def first_open(self, watermark: float) -> int:
        """The earliest window that has not closed."""
        if self._wait is None or not math.isfinite(watermark):
            return _NONE
        return self.first_unfinished(watermark - self._wait)

    def first_unfinished(self, time: float) -> int:
        """The earliest window that ends after this time."""
        times = np.array([max(time, -self.windows.reach)])
        return int(self.windows.first(self._visits(np.zeros(1, np.int32), times)[2])[0])

    def place(self, ids: Ids, times: Floats, watermarks: Floats | None) -> tuple[Ids, Mask | None]:
        windows, (visits, visitors, panes) = self.windows, self._visits(ids, times)
        if self._wait is not None or self.has_handed_over:
            # A state may be resumed with a longer wait, or with none.
            late = (windows.first(panes) < self.first_held)[visits]
            if self._wait is not None and watermarks is not None:
                ends = windows.edges(windows.first(panes) * windows.stride + windows.size)
                late |= ends[visits] <= watermarks - self._wait
            if late.any():
                return self._slots(*self._visits(ids[~late], times[~late])), late
        return self._slots(visits, visitors, panes), None

    def outlasting(self, times: Floats, watermark: float) -> Mask:
        if (first := self.first_open(watermark)) == _NONE:
            return ~np.isnan(times)
        lasting: Mask = times >= self.windows.edges(np.array([first * self.windows.stride]))[0]
        return lasting

    def are_ahead(self, slots: Ids, time: float) -> Mask:
        """Whether the pane of each slot starts after this time."""
        return self.windows.edges(self.panes(slots)) > time

    def open_slots(self, watermark: float) -> Ids:
        return self._from_window(self.first_open(watermark))

    def adopt(self, windows: Windows, first_held: int | None, *, has_panes: bool) -> None:
        """Take on a stored state's alignment, and its record of the windows handed over."""
        is_blank = not (self.slots or self.has_handed_over)
        if first_held not in (None, self.first_held):
            if not is_blank:
                raise UsageError("The states cannot be merged: they have closed different windows.")
            self.first_held = first_held or 0
        if windows != self.windows and (has_panes or first_held not in (None, _NONE)):
            if not is_blank:
                raise UsageError("The states cannot be merged: their windows start at other times.")
            self.windows = windows

    def panes(self, slots: Ids) -> Positions:
        return self._panes.words(parts_of(self._pairs.words(slots))[1]).view(np.int64)

    def live(self, time: float) -> Ids:
        return self._from_window(self.first_held)

    def find(self, arrays: Sequence[pa.Array], count: int, time: float) -> Ids:
        raise UsageError("With windows, a key has a state for each. `states` gives them all.")

    def savepoint(self) -> Undo:
        undo = partial(vars(self).update, windows=self.windows, first_held=self.first_held)
        return all_of(super().savepoint(), self._panes.savepoint(), undo)

    def frozen(self) -> Self:
        places = super().frozen()
        places._panes = copy(self._panes)
        return places

    def stretches(self, slots: Ids) -> Stretches:
        return {"pane": self.panes(slots)}

    def restore(self, ids: Ids, stretches: Stretches) -> Ids:
        panes = self._panes.assign(stretches["pane"].view(np.uint64))
        return self._pairs.assign(pairs_of(ids, panes))

    def _from_window(self, first: int) -> Ids:
        """The slots that are in this window or a later one."""
        slots = super().live(-np.inf)
        held: Ids = slots[self.panes(slots) // self.windows.stride >= first]
        return held

    def _slots(self, visits: Ids, visitors: Ids, panes: Positions) -> Ids:
        slots = self._pairs.assign(pairs_of(visitors, self._panes.assign(panes.view(np.uint64))))
        return recoded(visits, slots)

    def _visits(self, ids: Ids, times: Floats) -> tuple[Ids, Ids, Positions]:
        """Each event's visit, and each visit's key and pane."""
        if len(self._latest_visit) < self.keys.slots.stop:
            self._latest_visit = np.zeros(2 * self.keys.slots.stop, np.int32)
        visits, visitors = (aligned_empty((len(ids),), np.int32) for _ in range(2))
        panes = aligned_empty((len(ids),), np.float64)
        times, length = self.windows.on_even_scale(times)
        arrays = native.frozen(ids), native.frozen(times), visits, self._latest_visit, visitors
        fraction = map(float, length.as_integer_ratio())
        count = native.run(time_loops.find_visits, len(ids), *arrays, panes, *fraction)
        return visits, visitors[:count], panes[:count].astype(np.int64)

    def _renumbered(self, ids: Ids, new_ids: Ids, parts: Ids) -> Ids:
        panes, self._panes = self._panes.words(parts), WordIndex()
        return self._panes.assign(panes)
