"""Gives valid rows their slots, moves the clock, and rejects rows that are late or find no room."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine import limits
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.native import loops
from streambayes.engine.native.loops import u64
from streambayes.engine.route.expiry import ExpiringSlotMap
from streambayes.engine.route.panes import WindowedSlotMap
from streambayes.engine.route.slot_map import SlotMap
from streambayes.engine.spec import ModelSpec
from streambayes.engine.state.undo import Undo, UndoArray
from streambayes.engine.time.clock import NO_KEY, Clock
from streambayes.engine.time.live_clock import Advance, LiveClock
from streambayes.engine.validate.bad_rows import BadRow, NoRoomRow, Rejection, iter_bad_rows
from streambayes.engine.validate.labels import count_open
from streambayes.engine.validate.validator import ValidatedBatch
from streambayes.errors import LimitError, UsageError
from streambayes.io.arrays import Mask, Positions, from_numpy, from_texts
from streambayes.io.columns.key_text import decode_keys, format_keys, take_keys
from streambayes.io.columns.numbers import Floats
from streambayes.io.counts import Counts
from streambayes.spelling import opt

_OUT_OF_ORDER = (
    "but its key has had a later event, and the model takes them in order. Sort the rows by time."
)


class RoutedEvents(NamedTuple):
    """The events of a batch that go into the state table, and the rows that were turned away."""

    slots: Ids
    inputs: list[Floats]
    positions: Positions | None
    """Where the events are in the batch. None if they are all of it."""
    rejections: list[Rejection]
    times: Floats | None
    """The time that each row of the batch counts as, which in a live engine may be capped."""

    def count_rejections(self, counts: Counts) -> Counts:
        """Return the batch's counts, with the rows that were turned away no longer as used."""
        for each in self.rejections:
            rows = len(each.rows)
            counts += Counts(used=-rows, **{"late" if each.is_late else "rejected": rows})
        return counts

    def merge_bad_rows(self, batch: ValidatedBatch, offset: int) -> Iterator[BadRow]:
        """Yield the batch's own bad rows and those that were turned away, in their order."""
        turned_away = iter_bad_rows(self.rejections, None, offset)
        yield from heapq.merge(batch.bad_rows, turned_away, key=attrgetter("position"))


class Router:
    """The second stage of the pipeline. It owns the key index, the slot map and the clock."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self.clock = spec, spec.time.first_clock()
        self.slot_map = SlotMap(spec.by)
        self._has_exposure = spec.prior.can("with_exposure")
        if windows := spec.time.windows:
            if spec.time.idle < math.inf and not self._has_exposure:
                raise UsageError(
                    f"Give {opt.window} or {opt.expire}, not both. {opt.lateness} is what frees a "
                    "window."
                )
            lateness, keep = spec.time["lateness"], spec.keep_windows
            idle = spec.time.idle if self._has_exposure else None
            self.slot_map = WindowedSlotMap(spec.by, windows, lateness, keep, idle)
        elif expire := spec.time["expire"]:
            self.slot_map = ExpiringSlotMap(spec.by, expire)
        is_ordered = spec.time.column and spec.prior.takes_time and not spec.prior.can("combine")
        self.latest_times = UndoArray(-np.inf) if is_ordered else None
        """By slot, for a model that must take each key's events in the order of their times."""

    def route(
        self, batch: ValidatedBatch, rows_before: int, now: float, hold: float | None = None
    ) -> RoutedEvents:
        """Route a batch that arrives when the wall clock shows `now`, after `rows_before` rows.

        The watermark may not pass `hold`. At its limits, an engine with a live clock turns away
        the new keys and panes that do not fit. Any other raises `LimitError`.
        """
        spec, slot_map, labels = self._spec, self.slot_map, count_open(batch.labels)
        live = LiveClock(spec.time, now, hold) if spec.has_live_clock else None
        rows, inputs, times = _Remaining(batch), batch.inputs, None
        moved = self._assign_keys(rows, rows_before, live, labels)
        self.clock = moved.clock
        if batch.times is not None:
            times = batch.times.values
            if slot_map.caps_future_times and moved.ceilings is not None:
                times = rows.cap(times, moved.ceilings)
                inputs = [times if each is batch.times.values else each for each in inputs]
            self._place(rows, times, moved.watermarks, labels)
        if batch.counts.missing and batch.used is not None:
            rows.keep(rows.select(batch.used))
        if self.latest_times is not None and times is not None:
            latest = self.latest_times.open(rows.ids, slot_map.slots.stop)
            late, events = np.empty(len(rows.ids), bool), (rows.ids, rows.select(times))
            loops.run(_flag_late, len(late), *map(loops.read_only, events), late, latest)
            rows.reject_by_time(late, self.clock, _OUT_OF_ORDER)
        limits.require_key_bytes(key_bytes := slot_map.keys.nbytes)
        if live is None:
            self._require_room(spec.capacity.most_slots(labels, key_bytes))
        inputs = list(map(rows.select, inputs))
        if self._has_exposure and times is not None:
            extent = self.clock.extent.after(rows.select(times), is_live=live is not None)
            self.clock = replace(self.clock, extent=extent)
        return RoutedEvents(rows.ids, inputs, rows.positions, rows.rejections, times)

    def most_slots(self, labels: int) -> int:
        """Return how many slots there is memory for, with this many categories from the data."""
        return self._spec.capacity.most_slots(labels, self.slot_map.keys.nbytes)

    def compact(self, live: Ids) -> None:
        """Drop all but these slots, which become 1, 2, 3 and so on."""
        remembered = self.slot_map.keys.values(self.clock.leaps.known_keys)
        self.slot_map = self.slot_map.compact(live)
        self.clock = self.reassign_keys(self.clock, remembered)
        if self.latest_times is not None:
            slots = np.arange(1, len(live) + 1, dtype=np.int32)
            self.latest_times = self.latest_times.renumber(live, slots)

    def reassign_keys(self, clock: Clock, keys: Sequence[pa.Array]) -> Clock:
        """Return a clock with this router's ids for the keys that it remembers, given as `keys`."""
        if not (count := len(clock.leaps.known_keys)):
            return clock
        ids = self.slot_map.keys.assign(keys, count)
        return replace(clock, leaps=clock.leaps.with_known_keys(ids.tolist()))

    def savepoint(self) -> Undo:
        before = self.slot_map, self.clock, self.latest_times
        undo_slots = self.slot_map.savepoint()
        undo_times = self.latest_times and self.latest_times.savepoint()

        def undo() -> None:
            self.slot_map, self.clock, self.latest_times = before
            undo_slots()
            if undo_times:
                undo_times()

        return undo

    def _assign_keys(
        self, rows: "_Remaining", rows_before: int, live: LiveClock | None, labels: int
    ) -> Advance:
        """Give each row its key's id, and work out what the rows do to the clock."""
        index, times = self.slot_map.keys, rows.batch.times
        if live is None or not index.names:
            rows.ids = index.assign(rows.key_columns(), rows.count)
            return self._advance_clock(rows, rows_before, live)
        known, slots, undo = index.slots, len(self.slot_map.slots), index.savepoint()
        rows.ids = index.assign(rows.key_columns(), rows.count)
        moved = self._advance_clock(rows, rows_before, live)
        if len(index.slots) - len(known) <= self._count_free_keys(len(known), slots, labels)[0]:
            return moved
        watermarks = self.clock.watermark, moved.clock.watermark
        at = rows.select(times.values) if times else np.zeros(0)
        growth = self.slot_map.key_growth(rows.ids, at, known, *watermarks)
        free, reason = self._count_free_keys(growth.keys, growth.slots, labels)
        # The keys that do not fit are the last to come.
        new_keys, first_rows = np.unique(rows.ids[growth.is_new], return_index=True)
        excess = np.isin(rows.ids, new_keys[np.argsort(first_rows)][max(free, 0) :])
        if not excess.any():
            return moved
        undo()
        kept = [decode_keys(key).filter(from_numpy(~excess)) for key in rows.key_columns()]
        rows.ids = np.full(len(excess), NO_KEY, np.int32)
        rows.ids[~excess] = index.assign(kept, int(np.count_nonzero(~excess)))
        # The times of all the rows still count, or windows could never close to make room.
        moved = self._advance_clock(rows, rows_before, live)
        rows.reject_as_new(excess, index.names[0], reason)
        return moved.select(~excess)

    def _count_free_keys(self, keys: int, slots: int, labels: int) -> tuple[int, str]:
        """Return how many more keys fit beside these, and the reason for rejecting the next."""
        capacity = self._spec.capacity
        by_memory = math.floor(self.most_slots(labels) * self.slot_map.share_for_keys) - slots
        if by_memory < capacity.max_keys - keys:
            return by_memory, f"but this key is new, and more keys {capacity.memory_advice}"
        return capacity.max_keys - keys, (
            f"but this key is new, and there are {capacity.max_keys:,} already. If more are "
            f"meant, raise {opt.max_keys}."
        )

    def _advance_clock(
        self, rows: "_Remaining", rows_before: int, live: LiveClock | None
    ) -> Advance:
        """Work out the clock after the rows. The watermarks cover rows without a time too."""
        clock, read = self.clock, rows.batch.times
        if read is None:
            return Advance(clock)
        if read.dated not in (None, clock.dated):
            clock = replace(clock, dated=read.dated)
        if not len(times := rows.select(read.values)):
            return Advance(clock, np.zeros(0))
        peak = read.argmax if rows.positions is None else int(times.argmax())
        timed = np.flatnonzero(~np.isnan(times)) if np.isnan(times[peak]) else None
        if timed is not None and not len(timed):
            return Advance(clock, np.full(len(times), clock.watermark))
        if live is None:
            peak = peak if timed is None else int(np.nanargmax(times))
            moved = Advance(clock.after(times[peak]))
            if self.slot_map.needs_watermarks:
                moved = Advance(moved.clock, np.fmax(np.fmax.accumulate(times), clock.watermark))
            mover = peak if moved.clock.latest > clock.latest else None
        elif timed is None:
            moved, mover = live.advance(clock, rows.ids, times)
        else:
            moved, mover = live.advance(clock, rows.ids[timed], times[timed])
            marks, ceilings = np.full(len(times), clock.watermark), np.full(len(times), np.inf)
            marks[timed], ceilings[timed] = moved.watermarks, moved.ceilings
            moved = Advance(moved.clock, marks, ceilings)
            mover = None if mover is None else int(timed[mover])
        if mover is None:
            return moved
        row = rows_before + int(mover if rows.positions is None else rows.positions[mover])
        return moved._replace(clock=replace(moved.clock, row=row))

    def _place(
        self, rows: "_Remaining", times: Floats, watermarks: Floats | None, labels: int
    ) -> None:
        """Replace the rows' key ids by slots, leaving out the untimed, the late and the excess."""
        slot_map, is_live = self.slot_map, self._spec.has_live_clock
        if rows.batch.counts.missing:
            rows.keep(is_timed := ~np.isnan(rows.select(times)))
            watermarks = None if watermarks is None else watermarks[is_timed]
        first_new = slot_map.slots.stop
        undo = slot_map.savepoint() if is_live and slot_map.windows else None
        slots, late = slot_map.place(rows.ids, rows.select(times), watermarks)
        if late is not None:
            rows.reject_by_time(late, self.clock, str(slot_map.late_reason))
        if undo and slot_map.slots.stop > first_new:
            excess = slot_map.excess_slots(first_new, self.clock, self.most_slots(labels))
            if len(excess):
                undo()
                reason = f"but more open windows {self._spec.capacity.memory_advice}"
                rows.reject_by_time(np.isin(slots, excess), self.clock, reason, is_late=False)
                slots, _ = slot_map.place(rows.ids, rows.select(times), None)
        rows.ids = slots

    def _require_room(self, most: int) -> None:
        """Raise if the batch has left more slots open than the limits allow."""
        slot_map, capacity = self.slot_map, self._spec.capacity
        if len(slot_map.slots) <= min(most, capacity.max_keys):
            return
        count, what = len(slot_map.open_slots(self.clock.watermark)), slot_map.slot_noun
        if count > capacity.max_keys:
            raise LimitError(
                f"There are more than {capacity.max_keys:,} {what}. If that is meant, and they fit "
                f"in memory, raise {opt.max_keys}."
            )
        if count > most:
            raise LimitError(f"The summaries of {count:,} {what} {capacity.memory_advice}")


class _Remaining:
    """The rows of a batch that are still on their way, each with its key's id or, later, slot."""

    ids: Ids

    def __init__(self, batch: ValidatedBatch) -> None:
        self.batch, self.count = batch, batch.counts.used + batch.counts.missing
        self.rejections: list[Rejection] = []
        self.positions: Positions | None = None
        if batch.accepted is not None and self.count < len(batch.accepted):
            self.positions = np.flatnonzero(batch.accepted)

    def key_columns(self) -> list[pa.Array]:
        if self.positions is None:
            return self.batch.keys
        return [take_keys(key, self.positions) for key in self.batch.keys]

    def select(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the entries for these rows, of an array that has one for each row of the batch."""
        return values if self.positions is None else values.take(self.positions, axis=0)

    def cap(self, values: Floats, ceilings: Floats) -> Floats:
        """Return the batch's values, with those of these rows no higher than their ceilings."""
        if self.positions is None:
            return np.minimum(values, ceilings)
        capped = values.copy()
        capped[self.positions] = np.minimum(self.select(values), ceilings)
        return capped

    def keep(self, kept: Mask) -> None:
        if not kept.all():
            self.ids, self.positions = self.ids[kept], self._positions_of(kept)

    def reject_by_time(
        self, mask: Mask, clock: Clock, ending: str, *, is_late: bool = True
    ) -> None:
        """Reject rows, and name them by their times. Unless they are late, they found no room."""
        assert self.batch.times
        if len(rows := self._drop(mask)):
            shown = from_texts(map(clock.format, self.batch.times.values[rows].tolist()))
            column, kind = self.batch.time_name, BadRow if is_late else NoRoomRow
            self.rejections.append(Rejection(column, rows, shown, ending, is_late, kind))

    def reject_as_new(self, mask: Mask, column: str, ending: str) -> None:
        """Reject rows whose keys found no room, and name them by their first key column."""
        if len(rows := self._drop(mask)):
            shown = format_keys(decode_keys(self.batch.keys[0]).take(from_numpy(rows)))
            self.rejections.append(Rejection(column, rows, shown, ending, kind=NoRoomRow))

    def _drop(self, mask: Mask) -> Positions:
        """Leave rows out, and return those with values. The others stay among the missing."""
        rows = self._positions_of(mask)
        if len(rows):
            self.keep(~mask)
        return rows if self.batch.used is None else rows[self.batch.used[rows]]

    def _positions_of(self, mask: Mask) -> Positions:
        return np.flatnonzero(mask) if self.positions is None else self.positions[mask]


def _flag_late(slots: Ids, times: Floats, late: Mask, latest: Floats) -> None:
    """Mark each event whose slot has had a later one."""
    for row in range(len(slots)):
        slot = u64(slots[row])
        late[row] = times[row] < latest[slot]
        latest[slot] = max(latest[slot], times[row])
