"""All that an engine has learned: its keys, its labels and their summaries."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from streambayes.engine import limits
from streambayes.engine.counts import Counts
from streambayes.engine.hashing import Ids
from streambayes.engine.key_types import decoded
from streambayes.engine.keys import Keys
from streambayes.engine.labels import Labels
from streambayes.engine.parcels import Parcel, pack
from streambayes.engine.screening import Screened
from streambayes.engine.table import NO_SLOT, Table, label_room
from streambayes.engine.worker import TableWorker
from streambayes.errors import LimitError
from streambayes.io.arrays import Mask, from_numpy
from streambayes.models.model import Model


class Store:
    """Takes screened batches inside a transaction, which stands or falls as a whole.

    Events wait in parcels until the transaction ends, so that most failures have nothing to take
    back but new keys. Once the parcels outweigh the table, the table is copied instead and the
    events go ahead: memory stays level on a stream of any length, and the copy costs no more
    than the events have. A parcel that is not full waits on, until a result is asked for.
    """

    def __init__(
        self, prior: Model, key_names: Sequence[str], labels: Labels | None, max_keys: int
    ) -> None:
        self.keys = Keys(key_names)
        self.labels = labels
        self.counts = Counts()
        self.has_open_labels = labels is not None and not labels.names
        table = Table.of(prior)
        self._row_bytes = table.layout.row_bytes
        self._worker = TableWorker(table)
        self._max_keys = max_keys
        self._waiting: list[Parcel] = []
        self._copy: Table | None = None
        self._slots_before = 0
        self._touched: Mask | None = None
        self._reported = (range(0), labels)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        undo_keys, labels, counts = self.keys.savepoint(), self.labels, self.counts
        waiting = [(parcel, parcel.count) for parcel in self._waiting]
        self._slots_before = self.keys.slots.stop
        try:
            yield
            self._worker.wait_for_room()
        except BaseException:
            undo_keys()
            self.labels, self.counts = labels, counts
            if (copy := self._copy) is not None:
                self._worker.submit(lambda _: copy)
            self._waiting = [parcel for parcel, _ in waiting]
            for parcel, count in waiting:
                parcel.cut(count)
            raise
        finally:
            self._copy = None
        self._release(whole_only=True)

    def add(self, batch: Screened) -> None:
        held = sum(parcel.nbytes for parcel in self._waiting[2:])
        if self._copy or held > self._slots_before * self._row_bytes:
            self._copy = self._copy or self._worker.table().trimmed(self._slots_before)
            self._worker.wait_for_room()
            self._release(whole_only=True)
        keys, inputs, used = batch.keys, batch.inputs, batch.used
        if batch.accepted is not None:
            keys = [decoded(key).filter(from_numpy(batch.accepted)) for key in keys]
        slots = self.keys.assign(keys, batch.counts.used + batch.counts.missing)
        self.labels = batch.labels
        self._check_size()
        if used is not None and batch.counts.used < batch.counts.read:
            slots = slots[used if batch.accepted is None else used[batch.accepted]]
            inputs = [values[used] for values in inputs]
        pack(self._waiting, slots, inputs)
        self.counts += batch.counts

    def find(self, keys: Sequence[pa.Array], count: int) -> Ids:
        """The slots of these keys, and `NO_SLOT` for any that is new."""
        known, undo = self.keys.slots, self.keys.savepoint()
        try:
            slots = self.keys.assign(keys, count)
        finally:
            undo()
        return np.where((slots >= known.start) & (slots < known.stop), slots, NO_SLOT)

    def table(self) -> Table:
        """The table with all events in it, valid until the next transaction."""
        self._release(whole_only=False)
        return self._worker.table()

    def slots(self) -> Ids:
        return np.arange(self.keys.slots.start, self.keys.slots.stop, dtype=np.int32)

    def changed_slots(self) -> Ids:
        """Those whose posterior is new, or has moved, since `mark_reported`."""
        self._release(whole_only=False)
        slots, (reported, labels) = self.slots(), self._reported
        # A new label takes a share of every key's prior.
        if self._touched is None or labels is not self.labels:
            return slots
        changed = np.ones(self.keys.slots.stop, bool)
        changed[reported.start : reported.stop] = self._touched[reported.start :]
        return slots[changed[self.keys.slots.start :]]

    def mark_reported(self) -> None:
        self._touched = np.zeros(self.keys.slots.stop, bool)
        self._reported = (self.keys.slots, self.labels)

    def _release(self, *, whole_only: bool) -> None:
        """Hand the waiting events to the worker."""
        parcels, self._waiting = self._waiting, []
        if whole_only and parcels and parcels[-1].room:
            self._waiting.append(parcels.pop())
        if whole_only and not parcels:
            return
        slots, labels = self.keys.slots.stop, self._label_count()
        if self._touched is not None:
            for parcel in parcels:
                hit = parcel.slots[: parcel.count]
                self._touched[hit[hit < len(self._touched)]] = True
        self._worker.submit(lambda table: table.with_room(slots, labels).after(parcels))

    def _label_count(self) -> int:
        return len(self.labels.names) if self.labels and self.has_open_labels else 0

    def _check_size(self) -> None:
        keys = len(self.keys.slots)
        if keys > self._max_keys:
            raise LimitError(
                f"There are more than {self._max_keys:,} keys. If that is meant, and they fit in "
                "memory, raise --max-keys."
            )
        labels = label_room(self._label_count()) if self.has_open_labels else 0
        if keys * (self._row_bytes + 8 * labels) > limits.STATE_BYTES:
            raise LimitError(
                f"The summaries of {keys:,} keys would take more than the limit of "
                f"{limits.STATE_BYTES // 2**30} GiB. Use fewer keys or fewer categories."
            )
