"""Gives screened rows their slots, moves the clock, and refuses the late and those with no room."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streambayes.engine import native, time_loops
from streambayes.engine.clock import NO_KEY, Clock
from streambayes.engine.counts import BadRow, NoRoomRow
from streambayes.engine.hashing import Ids
from streambayes.engine.ledger import Ledger
from streambayes.engine.live_clock import Advance, LiveClock
from streambayes.engine.panes import Panes
from streambayes.engine.placement import Lives, Parted, Placement
from streambayes.engine.refusals import Refusal
from streambayes.engine.room import Room
from streambayes.engine.screening import Screened
from streambayes.io.arrays import Mask, Positions, from_numpy, from_texts
from streambayes.io.key_text import as_text, decoded
from streambayes.io.numerals import Floats

_OUT_OF_ORDER = (
    "but its key has had a later event, and the model takes them in order. Sort the rows by time."
)


@dataclass(frozen=True)
class Admitted:
    """The events of a batch that go into the table."""

    slots: Ids
    inputs: list[Floats]
    clock: Clock
    refused: list[Refusal]
    positions: Positions | None
    """Where the events are in the batch. None if they are all of it."""


class _Rows:
    """The rows of a batch that are still in play, each with its key's id or, later, its slot."""

    def __init__(self, batch: Screened, ids: Ids) -> None:
        self.batch = batch
        self.ids = ids
        self.positions = None if len(ids) == batch.counts.read else np.flatnonzero(batch.accepted)  # type: ignore[arg-type]
        self.refused: list[Refusal] = []

    def of(self, values: Floats) -> Floats:
        return values if self.positions is None else values[self.positions]

    def capped(self, values: Floats, ceilings: Floats) -> Floats:
        """The batch's values, with those of these rows no higher than their ceilings."""
        if self.positions is None:
            return np.minimum(values, ceilings)
        capped = values.copy()
        capped[self.positions] = np.minimum(self.of(values), ceilings)
        return capped

    def keep(self, kept: Mask) -> None:
        if not kept.all():
            self.ids = self.ids[kept]
            self.positions = self._in_batch(kept)

    def refuse_by_time(self, mask: Mask, clock: Clock, ending: str, *, late: bool = True) -> None:
        """Rows that are not `late` are refused for lack of room."""
        assert self.batch.times
        if len(rows := self._with_values(mask)):
            shown = from_texts(map(clock.spelled, self.batch.times.values[rows].tolist()))
            kind = BadRow if late else NoRoomRow
            self.refused.append(Refusal(self.batch.time_name, rows, shown, ending, late, kind))
        self.keep(~mask)

    def refuse_as_new(self, new: Mask, column: str, ending: str) -> None:
        if len(rows := self._with_values(new)):
            shown = as_text(decoded(self.batch.keys[0]).take(from_numpy(rows)))
            self.refused.append(Refusal(column, rows, shown, ending, kind=NoRoomRow))
        self.keep(~new)

    def _in_batch(self, mask: Mask) -> Positions:
        return np.flatnonzero(mask) if self.positions is None else self.positions[mask]

    def _with_values(self, mask: Mask) -> Positions:
        """A row without a value stays among the missing."""
        rows = self._in_batch(mask)
        return rows if self.batch.used is None else rows[self.batch.used[rows]]


def admit(
    batch: Screened,
    position: int,
    clock: Clock,
    order: Ledger | None,
    live: LiveClock | None,
    room: Room,
) -> Admitted:
    """`position` counts the rows before. `order` has each slot's latest time, if that matters.

    A `live` engine turns away the new keys and panes that it has no `room` for.
    """
    keys, places = batch.keys, room.places
    if batch.accepted is not None:
        keys = [decoded(key).filter(from_numpy(batch.accepted)) for key in keys]
    if batch.times is not None and batch.times.dated is not None:
        clock = replace(clock, dated=batch.times.dated)
    known, slots = places.keys.slots, len(places.slots)
    undo = places.keys.savepoint() if live and keys else None
    rows = _Rows(batch, places.keys.assign(keys, batch.counts.used + batch.counts.missing))
    moved = _advance(rows, position, places, clock, live)
    if undo and len(places.keys.slots) - len(known) > room.free_keys(len(known), slots)[0]:
        times = rows.of(batch.times.values) if batch.times else np.zeros(0)
        away, ending = room.excess_keys(rows.ids, times, known, clock, moved.clock)
        if away.any():
            undo()
            rows.ids = np.full(len(away), NO_KEY, np.int32)
            rows.ids[~away] = _assigned(places, keys, ~away)
            # Their times still count, or windows could never close to make room.
            moved = _advance(rows, position, places, clock, live)
            rows.refuse_as_new(away, places.names[0], ending)
            moved = moved.of_rows(~away)
    inputs = batch.inputs
    if batch.times is not None:
        times = batch.times.values
        if places.takes_arrival_time and moved.ceilings is not None:
            times = rows.capped(times, moved.ceilings)
            inputs = [times if each is batch.times.values else each for each in inputs]
        _place(rows, times, moved, room, is_live=live is not None)
    if batch.used is not None:
        rows.keep(batch.used if rows.positions is None else batch.used[rows.positions])
    if order is not None and batch.times is not None:
        late, latest = np.empty(len(rows.ids), bool), order.opened(rows.ids, places.slots.stop)
        events = native.frozen(rows.ids), native.frozen(rows.of(times))
        native.run(time_loops.flag_late, len(late), *events, late, latest)
        if late.any():
            rows.refuse_by_time(late, moved.clock, _OUT_OF_ORDER)
    return Admitted(rows.ids, list(map(rows.of, inputs)), moved.clock, rows.refused, rows.positions)


def _assigned(places: Placement, keys: list[pa.Array], kept: Mask) -> Ids:
    arrays = [decoded(key).filter(from_numpy(kept)) for key in keys]
    return places.keys.assign(arrays, int(kept.sum()))


def _advance(
    rows: _Rows, position: int, places: Placement, clock: Clock, live: LiveClock | None
) -> Advance:
    """The watermarks have an entry for each of `rows`, with a time or not."""
    if (read := rows.batch.times) is None or not len(rows.ids):
        return Advance(clock, np.zeros(0) if read else None)
    times = rows.of(read.values)
    peak = read.peak if rows.positions is None else int(times.argmax())
    is_timed = ~np.isnan(times) if np.isnan(times[peak]) else None
    if is_timed is not None and not is_timed.any():
        return Advance(clock, np.full(len(times), clock.watermark))
    if live is None:
        peak = peak if is_timed is None else int(np.nanargmax(times))
        marks = None
        if isinstance(places, Lives) or (isinstance(places, Panes) and places.closes):
            marks = np.fmax(np.fmax.accumulate(times), clock.watermark)
        moved = Advance(clock.after(times[peak]), marks)
        mover = peak if moved.clock.latest > clock.latest else None
    elif is_timed is None:
        moved, mover = live.advance(clock, rows.ids, times)
    else:
        moved, mover = live.advance(clock, rows.ids[is_timed], times[is_timed])
        marks, ceilings = np.full(len(times), clock.watermark), np.full(len(times), np.inf)
        marks[is_timed], ceilings[is_timed] = moved.watermarks, moved.ceilings
        moved = Advance(moved.clock, marks, ceilings)
        mover = None if mover is None else int(np.flatnonzero(is_timed)[mover])
    if mover is None:
        return moved
    row = position + int(mover if rows.positions is None else rows.positions[mover])
    return moved._replace(clock=replace(moved.clock, row=row))


def _place(rows: _Rows, times: Floats, moved: Advance, room: Room, *, is_live: bool) -> None:
    """Leaves out the untimed, the late and those with no room, and gives the rest their slots."""
    places, marks = room.places, moved.watermarks
    if rows.batch.counts.used < rows.batch.counts.read:
        rows.keep(is_timed := ~np.isnan(rows.of(times)))
        marks = None if marks is None else marks[is_timed]
    if not isinstance(places, Parted):
        return
    first_new = places.slots.stop
    undo = places.savepoint() if is_live and isinstance(places, Panes) else None
    slots, late = places.place(rows.ids, rows.of(times), marks)
    if late is not None:
        rows.refuse_by_time(late, moved.clock, places.lateness)
    if undo and places.slots.stop > first_new:
        excess, ending = room.excess_panes(first_new, moved.clock)
        if len(excess):
            undo()
            rows.refuse_by_time(np.isin(slots, excess), moved.clock, ending, late=False)
            slots, _ = places.place(rows.ids, rows.of(times), None)
    rows.ids = slots
