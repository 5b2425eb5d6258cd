"""The slot map of `--window`: a slot for each key and pane."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hash_tables import IntegerTable
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.index import pack_pairs, unpack_pairs
from streambayes.engine.native import loops, pool
from streambayes.engine.native.loops import morsel_bounds, u64
from streambayes.engine.native.memory import batch_empty
from streambayes.engine.route.slot_map import NO_WINDOW, SlotColumns, TimedSlotMap
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.engine.time.clock import Clock
from streambayes.engine.time.windows import Windows
from streambayes.errors import UsageError
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats
from streambayes.spelling import LazyText

_SHARE_AHEAD = 0.125
"""Of the slots, for panes ahead of the clock. Those of a wrong clock may never close."""
_SHARE_FOR_KEPT_WINDOWS = 0.25
"""`keep_windows` keeps fewer where they would take more than this share of the slots."""
_EMPTY_WINDOWS_AT_ONCE = 2**20
"""After a long silence, windows close in turns that each give about so many rows at most."""
_NEVER = -NO_WINDOW


class _LatestPanes(NamedTuple):
    """By key, the pane of its latest event and the slot of that.

    Only a key's first event in a pane then needs a lookup in the hash tables.
    """

    middles: Floats
    """Each pane's number plus ½, so that 0 stands for none."""
    slots: Ids

    @classmethod
    def empty(cls, keys: int = 0) -> Self:
        return cls(np.zeros(keys), np.zeros(keys, np.int32))


class WindowedSlotMap(TimedSlotMap):
    """A window closes once the watermark is `lateness` past its end, or `keep` windows past it.

    An event is late if any of its windows has closed, so that each is in all of them or in none.

    With `idle`, a key has empty windows for that long after an event. Its latest closed pane then
    stays live, so that the key is remembered, stored and counted towards the limits.
    """

    windows: Windows
    caps_future_times = False
    share_for_keys = 0.5
    """The other half is kept for the next panes of the keys that are in."""
    late_reason = LazyText("but its window had closed. A longer {lateness} waits for such rows.")

    def __init__(
        self,
        names: Sequence[str],
        windows: Windows,
        lateness: float | None,
        keep: int | None,
        idle: float | None = None,
    ) -> None:
        super().__init__(names)
        self.windows, self._keep, self._idle = windows, keep, idle
        self.has_empty_windows = idle is not None
        self._wait = float(keep * windows.stride * windows.pane) if keep else lateness
        self.needs_watermarks = self._wait is not None
        self._panes = IntegerTable()
        self._latest = _LatestPanes.empty()

    def place(self, ids: Ids, times: Floats, watermarks: Floats | None) -> tuple[Ids, Mask | None]:
        if (late := self._find_late(times, watermarks)) is not None:
            ids, times = ids[~late], times[~late]
        return self._find_slots(ids, times), late

    def find(self, arrays: Sequence[pa.Array], count: int, time: float | Floats) -> Ids:
        raise UsageError("With windows, a key has a state for each. `states` gives them all.")

    def find_in_window(self, ids: Ids, time: float) -> tuple[int, Positions, Positions, Ids]:
        """Return the earliest window that holds a time, and the panes that these keys have in it.

        Each pane comes as its key's place among `ids`, its number and its slot, sorted that way.
        """
        window, known = self.first_unfinished(time), np.arange(1, self._panes.size + 1)
        numbers = self._panes.words(known.astype(np.int32)).view(np.int64)
        start, found = window * self.windows.stride, [np.zeros((3, 0), np.int64)]
        for pane in np.flatnonzero((numbers >= start) & (numbers < start + self.windows.size)):
            slots = self._pairs.find(pack_pairs(ids, np.full_like(ids, known[pane])))
            places = np.flatnonzero(slots)
            found.append(np.stack([places, np.full_like(places, numbers[pane]), slots[places]]))
        places, panes, slots = (table := np.hstack(found))[:, np.lexsort(table[1::-1])]
        return window, places, panes, slots.astype(np.int32)

    def live_slots(self, time: float) -> Ids:
        return self._slots_from(self.first_window)

    def open_slots(self, watermark: float) -> Ids:
        return self._slots_from(self.first_open(watermark))

    def panes(self, slots: Ids) -> Positions:
        return self._panes.words(unpack_pairs(self._pairs.words(slots))[1]).view(np.int64)

    def excess_slots(self, first_new: int, clock: Clock, most: int) -> Ids:
        def are_ahead(slots: Ids) -> Mask:
            return self.windows.edges(self.panes(slots)) > clock.latest

        count, most_ahead = len(self.slots), int(most * _SHARE_AHEAD)
        new = np.arange(first_new, self.slots.stop, dtype=np.int32)
        if count <= most and (count <= most_ahead or not are_ahead(new).any()):
            return new[:0]
        slots = self.open_slots(clock.watermark)
        excess = slots[are_ahead(slots)][most_ahead:]
        excess = excess[excess >= first_new]
        excess = np.union1d(excess, np.setdiff1d(slots, excess)[max(most, 0) :])
        return excess[excess >= first_new]

    def first_window_to_keep(self, clock: Clock, most_slots: int) -> int:
        if self._wait is None:
            return super().first_window_to_keep(clock, most_slots)
        # Silence closes a window only if times are those of arrival, since no row is then late.
        watermark = clock.latest + clock.silence if clock.is_arrival_time else clock.watermark
        first, most = self.first_open(watermark), int(most_slots * _SHARE_FOR_KEPT_WINDOWS)
        if self._keep and len(self.slots) > most and watermark > -np.inf:
            windows = np.sort(self.panes(self.live_slots(watermark)) // self.windows.stride)
            fitting = int(windows[-max(most, 1)]) + 1 if len(windows) > most else NO_WINDOW
            first = max(first, min(fitting, self.first_unfinished(watermark)))
        turn = max(_EMPTY_WINDOWS_AT_ONCE // max(len(self.keys.slots), 1), 1)
        if self.has_empty_windows and first > self.first_window + turn:
            oldest = self.windows.first_window(self.panes(self.live_slots(watermark)))
            starts = self.first_window, self.begun_windows(clock).start, oldest.min(initial=first)
            first = min(first, int(max(starts)) + turn)
        return first

    def begun_windows(self, clock: Clock) -> range:
        """Return the windows in which some time has passed since the stream's start."""
        if not clock.extent.events:
            return range(0)
        # The time of a whole tick has been watched once the clock has reached it.
        now = clock.now if clock.tick else np.nextafter(clock.now, -np.inf)
        last = int(self._panes_at(np.array([now]))[0]) // self.windows.stride
        return range(self.first_unfinished(clock.start), last + 1)

    def present_window(self, clock: Clock) -> int:
        """Return the earliest open window that has begun and has not yet ended."""
        begun = self.begun_windows(clock)
        earliest = min(self.first_unfinished(clock.now), begun.stop - 1)
        return max(earliest, begun.start, self.first_window)

    def first_expired(self, panes: Positions) -> Positions:
        """Return for each pane the first window that starts `idle` or more after its end."""
        if self._idle in (None, math.inf):
            return np.full(len(panes), _NEVER)
        ends = np.minimum(self.windows.edges(panes + 1) + self._idle, self.windows.reach)
        return self._panes_at(np.nextafter(ends, -np.inf)) // self.windows.stride + 1

    def freeze(self) -> Self:
        frozen = super().freeze()
        frozen._panes = copy(self._panes)
        return frozen

    def savepoint(self) -> Undo:
        before = self.windows, self.first_window

        def undo() -> None:
            self.windows, self.first_window = before
            self._latest = _LatestPanes.empty()

        return undo_all(super().savepoint(), self._panes.savepoint(), undo)

    def encode(self, slots: Ids) -> tuple[SlotColumns, dict[str, Any]]:
        alignment = {"origin": self.windows.origin, "zone": self.windows.zone}
        fields = {"first_window": self.first_window, "alignment": alignment}
        return {"pane": self.panes(slots)}, fields

    def restore(self, ids: Ids, columns: SlotColumns, manifest: Mapping[str, Any]) -> Ids:
        windows = replace(self.windows, **manifest.get("alignment", {"origin": 0, "zone": None}))
        first = manifest["first_window"]
        is_blank = self.first_window == NO_WINDOW and not self.slots
        if first not in (None, self.first_window):
            if not is_blank:
                raise UsageError("The states cannot be merged: they have closed different windows.")
            self.first_window = first
        if windows != self.windows and (len(ids) or first not in (None, NO_WINDOW)):
            if not is_blank:
                raise UsageError("The states cannot be merged: their windows start at other times.")
            self.windows = windows
        return self._assign(ids, columns["pane"])

    def first_open(self, watermark: float) -> int:
        """Return the earliest window that has not closed."""
        if self._wait is None or not math.isfinite(watermark):
            return NO_WINDOW
        return self.first_unfinished(watermark - self._wait)

    def first_unfinished(self, time: float) -> int:
        """Return the earliest window that ends after this time."""
        return int(self.windows.first_window(self._panes_at(np.array([time])))[0])

    def _panes_at(self, times: Floats) -> Positions:
        """Return the pane of each time. The slots are left alone, so any thread may ask."""
        times, length = self.windows.rescale(
            np.clip(times, -self.windows.reach, self.windows.reach)
        )
        panes: Floats = _find_pane(times, *map(float, length.as_integer_ratio()))
        return panes.astype(np.int64)

    def _slots_from(self, window: int) -> Ids:
        """Return the slots of this window and later ones, and any that empty ones follow."""
        slots = super().live_slots(-np.inf)
        panes = self.panes(slots)
        kept = panes // self.windows.stride >= window
        if self.has_empty_windows and len(closed := np.flatnonzero(~kept)):
            ids, panes = self.key_ids(slots[closed]), panes[closed]
            last = np.full(self.keys.slots.stop, NO_WINDOW)
            np.maximum.at(last, ids, panes)
            kept[closed] = (panes == last[ids]) & (self.first_expired(panes) > window)
        later: Ids = slots[kept]
        return later

    def _assign(self, ids: Ids, panes: Positions) -> Ids:
        return self._pairs.assign(pack_pairs(ids, self._panes.assign(panes.view(np.uint64))))

    def _find_late(self, times: Floats, watermarks: Floats | None) -> Mask | None:
        """Return which events have a window that has closed, or None if none has."""
        windows, first = self.windows, self.first_window
        if self._wait is not None and watermarks is not None and len(watermarks):
            first = max(first, self.first_open(watermarks.max()))
        if first == NO_WINDOW:
            return None
        # Only an event before the end of the last window to close can be in a closed one.
        (end,) = windows.edges(np.array([(first - 1) * windows.stride + windows.size]))
        if not len(rows := np.flatnonzero(times < end)):
            return None
        earliest = windows.first_window(self._panes_at(times[rows]))
        # A state may be resumed with a longer wait, or with none.
        (late := np.zeros(len(times), bool))[rows] = earliest < self.first_window
        if self._wait is not None and watermarks is not None:
            ends = windows.edges(earliest * windows.stride + windows.size)
            late[rows] |= ends <= watermarks[rows] - self._wait
        return late if late.any() else None

    def _find_slots(self, ids: Ids, times: Floats) -> Ids:
        if len(self._latest.slots) < self.keys.slots.stop:
            self._latest = _LatestPanes.empty(2 * self.keys.slots.stop)
        slots, keys = batch_empty(len(ids), np.int32), batch_empty(len(ids), np.int32)
        panes, (times, length) = batch_empty(len(ids), np.float64), self.windows.rescale(times)
        events = (
            loops.read_only(ids),
            loops.read_only(times),
            *map(float, length.as_integer_ratio()),
        )
        if count := loops.run(_follow_panes, len(ids), *events, *self._latest, slots, keys, panes):
            keys = keys[:count]
            found = loops.read_only(self._assign(keys, panes[:count].astype(np.int64)))
            pool.run_morsels(_fill_in_slots, len(slots), slots, found)
            self._latest.slots[keys] = found[~self._latest.slots[keys]]
        return slots

    def _stay_open(self, times: Floats, watermark: float) -> Mask:
        if (first := self.first_open(watermark)) == NO_WINDOW:
            return ~np.isnan(times)
        stay: Mask = times >= self.windows.edges(np.array([first * self.windows.stride]))[0]
        return stay

    def _renumber(self, ids: Ids, new_ids: Ids, periods: Ids) -> Ids:
        panes, self._panes = self._panes.words(periods), IntegerTable()
        self._latest = _LatestPanes.empty()
        return self._panes.assign(panes)


@loops.inlined
def _find_pane(time: Any, numerator: float, denominator: float) -> Any:
    """Return the pane of a time, or of each of several, if their length is that fraction."""
    # An edge is one rounding from the true one, as a time is, so 0.3 is on one of 0.1.
    pane = np.floor(time * (denominator / numerator))
    pane -= time < pane * numerator / denominator
    return pane + (time >= (pane + 1) * numerator / denominator)


def _follow_panes(
    ids: Ids,
    times: Floats,
    numerator: float,
    denominator: float,
    latest_middles: Floats,
    latest_slots: Ids,
    slots: Ids,
    keys: Ids,
    panes: Floats,
) -> int:
    """Give each event the slot of its key's latest, if both are in one pane. Count the others.

    Those are listed in `keys` and `panes`. The slot of the n-th is not yet known, and stands as ~n.
    """
    count, row, rows = 0, u64(0), u64(len(ids))
    while row < rows:
        pane = _find_pane(times[row], numerator, denominator)
        low, high = pane * numerator / denominator, (pane + 1) * numerator / denominator
        while True:
            key = u64(ids[row])
            if latest_middles[key] != pane + 0.5:
                latest_middles[key], latest_slots[key] = pane + 0.5, ~count
                keys[count], panes[count] = key, pane
                count += 1
            slots[row] = latest_slots[key]
            row += u64(1)
            if row == rows or times[row] < low or times[row] >= high:
                break
    return count


def _fill_in_slots(morsel: int, slots: Ids, found: Ids) -> int:
    """Replace each ~n by the n-th of `found`."""
    for row in range(*morsel_bounds(morsel, len(slots))):
        if slots[row] < 0:
            slots[row] = found[u64(~slots[row])]
    return 0
