"""All that an engine has learned: its keys, its labels, their summaries and the clock."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streambayes.engine import limits
from streambayes.engine.absorbing import absorbed
from streambayes.engine.admission import Admitted, admit
from streambayes.engine.capacity import Capacity
from streambayes.engine.changes import Found, with_new
from streambayes.engine.clock import NO_KEY, Clock
from streambayes.engine.counts import Counts
from streambayes.engine.hashing import Ids
from streambayes.engine.holdings import Holdings, Incoming
from streambayes.engine.indexes import all_of
from streambayes.engine.labels import UNLISTED, Labels, excess_labels
from streambayes.engine.ledger import Ledger
from streambayes.engine.live_clock import LiveClock
from streambayes.engine.panes import Panes
from streambayes.engine.parcels import Parcel, pack
from streambayes.engine.placement import Parted, Placement
from streambayes.engine.refusals import Refusal
from streambayes.engine.room import Room
from streambayes.engine.screening import Screened
from streambayes.engine.table import Table
from streambayes.engine.worker import TableWorker
from streambayes.errors import LimitError
from streambayes.io.arrays import Mask, from_numpy, from_texts
from streambayes.models.model import Model

_FEWEST_BYTES_TO_FREE = 2**21
_BYTES_BESIDE_A_ROW = 96


class Store:
    """Takes screened batches inside a transaction, which stands or falls as a whole.

    Events wait in parcels until the transaction ends, so that most failures have nothing to take
    back but new keys. Once the parcels outweigh the table, the table is copied instead and the
    events go ahead: memory stays level on a stream of any length, and the copy costs no more
    than the events have. A parcel that is not full waits on, until a result is asked for.
    """

    def __init__(
        self,
        table: Table,
        places: Placement,
        labels: Labels | None,
        clock: Clock,
        *,
        in_order: bool,
        capacity: Capacity,
    ) -> None:
        self.places = places
        self.labels = labels
        self.clock = clock
        self.counts = Counts()
        self.freed = 0
        """How many slots have been given up."""
        self.capacity = capacity
        self._epoch = 0
        self.has_open_labels = labels is not None and not labels.names
        self._row_bytes = table.layout.row_bytes
        self._at_once = table.parcels_at_once
        self._worker = TableWorker(table)
        self._order = Ledger(-np.inf) if in_order else None
        self._waiting: list[Parcel] = []
        self._copy: Table | None = None
        self._slots_before = 0
        self._last_live = 0
        self._found: tuple[Found, ...] = ()
        self._unchanged: Mask = np.zeros(0, bool)
        self._reported = (labels, clock.now)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        before = dict(vars(self))
        undo = all_of(
            *(part.savepoint() for part in (self.places, self._order) if part is not None)
        )
        waiting = [(parcel, parcel.count) for parcel in self._waiting]
        self._slots_before = self.places.slots.stop
        try:
            yield
            self._worker.wait_for_room()
        except BaseException:
            undo()
            if (copy := self._copy) is not None:
                self._worker.submit(lambda _: copy)
            vars(self).update(before, _waiting=[parcel for parcel, _ in waiting])
            for parcel, count in waiting:
                parcel.cut(count)
            raise
        finally:
            self._copy = None
        self._release(whole_only=True)

    @property
    def present(self) -> Clock:
        """The clock as results are read from it at this moment."""
        return self.clock.at(time.time())

    @property
    def most_slots(self) -> int:
        return self.capacity.most_slots(self._label_count(), self.places.keys.nbytes)

    @property
    def most_labels(self) -> int:
        if not self.has_open_labels:
            return limits.CATEGORIES
        # In a live engine, new labels must leave room for more keys.
        slots = max(len(self.places.slots), 1) * (2 if self.capacity.is_live else 1)
        return self.capacity.most_labels(slots, self.places.keys.nbytes)

    def add(self, batch: Screened, live: LiveClock | None) -> list[Refusal]:
        """Returns the rows that came too late and, if `live`, those with no room."""
        self._free_slots()
        held = sum(parcel.nbytes for parcel in self._waiting[self._at_once + 1 :])
        if self._copy or held > self._slots_before * self._row_bytes:
            self._keep_copy()
            self._worker.wait_for_room()
            self._release(whole_only=True)
        self.labels = batch.labels
        room = Room(self.capacity, self.places, self._label_count())
        with self._worker.helping():
            events = admit(batch, self.counts.read, self.clock, self._order, live, room)
        self.clock = events.clock
        limits.require_key_bytes(self.places.keys.nbytes)
        if live is None:
            self._check_size()
        self._take(batch, events)
        self.counts += batch.counts
        for refusal in events.refused:
            count = len(refusal.rows)
            self.counts += Counts(used=-count, **{"late" if refusal.late else "rejected": count})
        return events.refused

    def amend_prior(self, change: Callable[[Model], Model]) -> None:
        """For what no summary so far depends on."""
        self._worker.submit(lambda table: replace(table, prior=change(table.prior)))

    def table(self) -> Table:
        """The table with all events in it, valid until the next transaction."""
        self._release(whole_only=False)
        return self._worker.table()

    def holdings(self, *, lasting: bool) -> Holdings:
        """Unless they are `lasting`, they are valid only until the next transaction."""
        places, order = self.places, self._order
        if lasting:
            self._release(whole_only=False)
            table = self._worker.copy(places.slots.stop)
            places, order = places.frozen(), order and order.frozen()
        else:
            (table := Future[Table]()).set_result(self.table())
        labels = self.labels if self.has_open_labels else None
        history = self._found, self.freed, self._epoch
        return Holdings(places, self.present, self.counts, labels, order, *history, table)

    def absorb(self, incoming: Incoming, obstacle: str | None) -> None:
        """`obstacle` is why a key that is here already cannot take in more, if it cannot."""
        places, theirs = self.places, incoming.table
        self.table()
        self._keep_copy()
        if isinstance(places, Panes):
            windows = replace(places.windows, **incoming.alignment)
            places.adopt(windows, incoming.first_window, has_panes=len(theirs.rows) > 0)
        ids = places.keys.assign(incoming.keys, len(theirs.rows))
        slots = places.restore(ids, incoming.stretches)
        self.clock = self.clock.joined(
            _with_key_ids(incoming.clock, incoming.clock_keys, places), self.counts.read
        )
        if self.labels and (names := from_texts(incoming.labels)):
            new = from_numpy(self.labels.positions(names) == UNLISTED)
            self.labels = self.labels.extended(names.filter(new))
            if (count := len(self.labels.names)) > limits.CATEGORIES:
                raise LimitError(excess_labels(self.labels.column, count))
        limits.require_key_bytes(places.keys.nbytes)
        table = self.table()
        if self.labels and incoming.labels:
            moved = self.labels.positions(from_texts(incoming.labels)).astype(np.int64)
            theirs = theirs.relabelled(table.label_room, moved, len(theirs.rows))
        if incoming.labels or not self._label_count():
            table = absorbed(table.trimmed(places.slots.stop), slots, theirs.rows, obstacle)
            self._worker.submit(lambda _: table)
        if self._order is not None and incoming.latest is not None:
            latest = self._order.opened(slots, places.slots.stop)
            latest[slots] = np.maximum(latest[slots], incoming.latest)
        self._found += (incoming.found,) if len(incoming.found.numbers) else ()
        self._unchanged = np.zeros(0, bool)
        self.counts, self.freed = self.counts + incoming.counts, self.freed + incoming.freed

    def changed(self, slots: Ids, *, by_clock: bool) -> Mask:
        """Whose posterior is new, or has moved, since `mark_reported`."""
        self._release(whole_only=False)
        labels, now = self._reported
        # A new label takes a share of every key's prior.
        if labels is not self.labels or (by_clock and now != self.present.now):
            return np.ones(len(slots), bool)
        return ~self._are_unchanged(slots)

    def mark_reported(self) -> None:
        self._unchanged = np.ones(self.places.slots.stop, bool)
        self._unchanged[: self.places.slots.start] = False
        self._reported = (self.labels, self.present.now)

    def changes(self) -> tuple[Found, ...]:
        """At least one part, so that the types of the keys show."""
        found = with_new(self._found, self.table(), self.places)
        self._worker.submit(lambda table: replace(table, changes=()))
        self._found = tuple(part for part in found if len(part.numbers))
        return found

    def forget_changes(self, found: tuple[Found, ...]) -> None:
        taken = set(map(id, found))
        self._found = tuple(part for part in self._found if id(part) not in taken)

    def _take(self, batch: Screened, events: Admitted) -> None:
        pack(self._waiting, events.slots, events.inputs)

    def _are_unchanged(self, slots: Ids) -> Mask:
        """`slots` are in rising order, and most often all that there are."""
        if not len(slots):
            return np.zeros(0, bool)
        span, known = np.zeros(slots[-1] + 1 - slots[0], bool), self._unchanged[slots[0] :]
        span[: len(known)] = known[: len(span)]
        return span if len(span) == len(slots) else span[slots - slots[0]]

    def _keep_copy(self) -> None:
        self._copy = self._copy or self._worker.table().trimmed(self._slots_before)

    def _free_slots(self) -> None:
        """Tried each time the slots have doubled, so that the cost for each stays level."""
        if not isinstance(places := self.places, Parted):
            return
        # A key whose rows were all late has no slot, but takes memory.
        count = max(len(places.slots), len(places.keys.slots))
        fewest = _FEWEST_BYTES_TO_FREE // (self._row_bytes + _BYTES_BESIDE_A_ROW)
        if count < max(2 * self._last_live, fewest):
            return
        live = places.live(self.clock.watermark)
        self._last_live = len(live)
        if len(live) == count:
            return
        self._keep_copy()
        self.changes()
        table, slots = self.table().keeping(live), np.arange(1, len(live) + 1, dtype=np.int32)
        self._worker.submit(lambda _: table)
        self._order = self._order and self._order.of(live, slots)
        self._unchanged = np.concatenate([[False], self._are_unchanged(live)])
        self._epoch += 1
        self.places, self.freed = places.keeping(live), self.freed + len(places.slots) - len(live)
        ids = np.array(self.clock.leaps.keys, np.int32)
        self.clock = _with_key_ids(self.clock, places.keys.values(ids[ids != NO_KEY]), self.places)

    def _release(self, *, whole_only: bool) -> None:
        """Hand the waiting events to the worker."""
        partial = whole_only and bool(self._waiting) and self._waiting[-1].room > 0
        count = len(self._waiting) - partial
        parcels, rest = self._waiting[:count], self._waiting[count:]
        if whole_only and count < self._at_once:
            return
        slots, labels = self.places.slots.stop, self._label_count()
        if len(self._unchanged):
            for parcel in parcels:
                hit = parcel.slots[: parcel.count]
                self._unchanged[hit[hit < len(self._unchanged)]] = False
        self._waiting = rest
        self._worker.submit(lambda table: table.with_room(slots, labels).after(parcels))

    def _label_count(self) -> int:
        return len(self.labels.names) if self.labels and self.has_open_labels else 0

    def _check_size(self) -> None:
        """Refuses a batch that has left more slots open than the limits allow."""
        places, most_keys, most = self.places, self.capacity.max_keys, self.most_slots
        if (slots := len(places.slots)) <= min(most, most_keys):
            return
        what = "keys"
        if isinstance(places, Parted):
            slots, what = len(places.open_slots(self.clock.watermark)), "keys and stretches of time"
        if slots > most_keys:
            raise LimitError(
                f"There are more than {most_keys:,} {what}. If that is meant, and they fit in "
                "memory, raise --max-keys."
            )
        if slots > most:
            raise LimitError(f"The summaries of {slots:,} {what} {self.capacity.memory_advice}")


def _with_key_ids(clock: Clock, keys: Sequence[pa.Array], places: Placement) -> Clock:
    """The clock with the ids that `places` gives to `keys`, which are those that it remembers."""
    ids = np.array(clock.leaps.keys, np.int32)
    if count := np.count_nonzero(ids != NO_KEY):
        ids[ids != NO_KEY] = places.keys.assign(keys, int(count))
    return replace(clock, leaps=clock.leaps.with_keys(ids.tolist()))
