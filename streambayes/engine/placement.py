"""Which slot of the table an event goes to: that of its key, or of a part of its key's history."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine import native, time_loops
from streambayes.engine.hashing import Ids
from streambayes.engine.indexes import Undo, WordIndex, all_of
from streambayes.engine.keys import Keys, pairs_of, parts_of
from streambayes.engine.ledger import Ledger
from streambayes.engine.table import NO_SLOT
from streambayes.io.arrays import Mask
from streambayes.io.numerals import Floats

Stretches = Mapping[str, NDArray[Any]]


class Placement:
    """A slot for each key, for ever."""

    takes_arrival_time = True
    """Whether a live event from the future counts as of its arrival. Otherwise its key would
    ignore, or refuse, all other events until that time had come."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.keys = Keys(names)

    @property
    def slots(self) -> range:
        """Those that have been given out."""
        return self.keys.slots

    def live(self, time: float) -> Ids:
        """Those that still count at this time."""
        return np.arange(self.slots.start, self.slots.stop, dtype=np.int32)

    def key_ids(self, slots: Ids) -> Ids:
        return slots

    def find(self, arrays: Sequence[pa.Array], count: int, time: float) -> Ids:
        """The slots of these keys, and `NO_SLOT` for any that has none."""
        return self.keys.find(arrays, count)

    def savepoint(self) -> Undo:
        return self.keys.savepoint()

    def frozen(self) -> Self:
        """A copy to read from, on any thread, which later events leave as it is."""
        places = copy(self)
        places.keys = self.keys.frozen()
        return places

    def stretches(self, slots: Ids) -> Stretches:
        """What a checkpoint needs beside their keys to tell these slots apart."""
        return {}

    def restore(self, ids: Ids, stretches: Stretches) -> Ids:
        """The slots of these keys and `stretches`, new ones added."""
        return ids


class Parted(Placement, ABC):
    """A slot for each pair of a key and a numbered stretch of time. Old ones can be freed."""

    lateness = ""
    """Completes "the time is 12:00, …" for an event that gets no slot."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(names)
        self._pairs = WordIndex()

    @property
    def slots(self) -> range:
        return range(1, self._pairs.size + 1)

    @abstractmethod
    def place(self, ids: Ids, times: Floats, watermarks: Floats | None) -> tuple[Ids, Mask | None]:
        """The slots of the events that are not late, and which are."""

    @abstractmethod
    def outlasting(self, times: Floats, watermark: float) -> Mask:
        """Whether events at these times would have slots that are open at the watermark."""

    def open_slots(self, watermark: float) -> Ids:
        """Those that can still take events."""
        return self.live(watermark)

    def key_ids(self, slots: Ids) -> Ids:
        return parts_of(self._pairs.words(slots))[0]

    def keeping(self, slots: Ids) -> Self:
        """A placement in which these are the slots 1, 2, 3 and so on, and there are no others."""
        ids, parts = parts_of(self._pairs.words(slots))
        kept = copy(self)
        kept.keys, kept._pairs = Keys(self.names), WordIndex()
        new_ids = kept.keys.assign(self.keys.values(ids), len(ids))
        kept._pairs.assign(pairs_of(new_ids, kept._renumbered(ids, new_ids, parts)))
        return kept

    def savepoint(self) -> Undo:
        return all_of(super().savepoint(), self._pairs.savepoint())

    def frozen(self) -> Self:
        places = super().frozen()
        places._pairs = copy(self._pairs)
        return places

    @abstractmethod
    def _renumbered(self, ids: Ids, new_ids: Ids, parts: Ids) -> Ids:
        """Forget all but these keys and stretches, and return the stretches' new numbers."""


class Lives(Parted):
    """A key that has been idle for longer than `expire` is gone, and starts afresh if it returns.

    That is settled event by event, so it does not matter when the slots are freed.
    """

    lateness = "which is more than --expire behind the clock, and its key is not alive."

    def __init__(self, names: Sequence[str], expire: float) -> None:
        super().__init__(names)
        self._expire = expire
        self._ledger = Ledger((-np.inf, 0.0))

    def live(self, time: float) -> Ids:
        slots = super().live(time)
        ids, lives = parts_of(self._pairs.words(slots))
        latest, life = self._ledger[ids].T
        alive: Ids = slots[(lives == life) & self.outlasting(latest, time)]
        return alive

    def outlasting(self, times: Floats, watermark: float) -> Mask:
        return watermark - times <= self._expire

    def find(self, arrays: Sequence[pa.Array], count: int, time: float) -> Ids:
        ids = super().find(arrays, count, time)
        latest, life = self._ledger[np.maximum(ids, 0)].T
        alive = (ids != NO_SLOT) & (life > 0) & self.outlasting(latest, time)
        slots = np.full(count, NO_SLOT, np.int32)
        slots[alive] = self._pairs.assign(pairs_of(ids[alive], life[alive].astype(np.int32)))
        return slots

    def savepoint(self) -> Undo:
        return all_of(super().savepoint(), self._ledger.savepoint())

    def frozen(self) -> Self:
        places = super().frozen()
        places._ledger = self._ledger.frozen()
        return places

    def stretches(self, slots: Ids) -> Stretches:
        return {"last_seen": self._ledger[self.key_ids(slots)][:, 0]}

    def restore(self, ids: Ids, stretches: Stretches) -> Ids:
        ledger = self._ledger.opened(ids, self.keys.slots.stop)
        ledger[ids] = np.maximum(
            ledger[ids], np.column_stack([stretches["last_seen"], np.ones(len(ids))])
        )
        return self._pairs.assign(pairs_of(ids, ledger[ids, 1].astype(np.int32)))

    def place(self, ids: Ids, times: Floats, watermarks: Floats | None) -> tuple[Ids, Mask | None]:
        assert watermarks is not None
        lives, ledger = np.empty(len(ids), np.int32), self._ledger.opened(ids, self.keys.slots.stop)
        events = native.frozen(ids), native.frozen(times), native.frozen(watermarks)
        native.run(time_loops.number_lives, len(ids), *events, lives, ledger, self._expire)
        if lives.all():
            return self._pairs.assign(pairs_of(ids, lives)), None
        return self._pairs.assign(pairs_of(ids, lives)[lives > 0]), lives == 0

    def _renumbered(self, ids: Ids, new_ids: Ids, parts: Ids) -> Ids:
        self._ledger = self._ledger.of(ids, new_ids)
        return parts
