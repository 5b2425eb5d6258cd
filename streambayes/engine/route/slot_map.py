"""Says which slot of the state table an event goes to."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine.keys.hash_tables import IntegerTable
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.index import KeyIndex, pack_pairs, unpack_pairs
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.engine.time.clock import Clock
from streambayes.engine.time.windows import Windows
from streambayes.errors import UsageError
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats
from streambayes.spelling import LazyText

SlotColumns = Mapping[str, NDArray[Any]]
"""What tells a key's slots apart in a checkpoint, by column name."""

NO_WINDOW = -(2**62)


class KeyGrowth(NamedTuple):
    """What a batch adds to the keys that take room."""

    is_new: Mask
    """Whether each row has a key that needs room."""
    keys: int
    slots: int
    """The keys and the slots that take room already."""


class SlotMap:
    """The map without windows or expiry, in which a key's id is its slot for ever.

    Its methods are all that the rest of the engine asks of any slot map.
    """

    windows: Windows | None = None
    first_window: int = NO_WINDOW
    """The windows before this one have closed, and have been handed over."""
    needs_watermarks = False
    """Whether `place` needs to know the watermark at each event."""
    has_empty_windows = False
    """Whether a key's windows without events are results too."""

    frees_slots: ClassVar[bool] = False
    """Whether slots ever stop being live, so that `compact` has something to drop."""
    caps_future_times: ClassVar[bool] = True
    """Whether a live event from the future counts as of its arrival. Otherwise its key would
    ignore, or refuse, all other events until that time had come."""
    share_for_keys: ClassVar[float] = 1.0
    """The share of the slots that a live engine lets new keys take."""
    slot_noun: ClassVar[str] = "keys"
    late_reason: ClassVar[LazyText] = LazyText("")
    """Completes "the time is 12:00, …" for an event that gets no slot."""

    def __init__(self, names: Sequence[str]) -> None:
        self.keys = KeyIndex(names)

    @property
    def slots(self) -> range:
        """The slots that have been given out."""
        return self.keys.slots

    def place(self, ids: Ids, times: Floats, watermarks: Floats | None) -> tuple[Ids, Mask | None]:
        """Return the slots of the events that are not late, and which are late if any is."""
        return ids, None

    def find(self, arrays: Sequence[pa.Array], count: int, time: float | Floats) -> Ids:
        """Return the slots that these keys have at a time, and `NO_SLOT` where there is none."""
        return self.keys.find(arrays, count)

    def live_slots(self, time: float) -> Ids:
        """Return the slots that results at this time are made of."""
        return np.arange(self.slots.start, self.slots.stop, dtype=np.int32)

    def open_slots(self, watermark: float) -> Ids:
        """Return the slots that can still take events."""
        return self.live_slots(watermark)

    def key_ids(self, slots: Ids) -> Ids:
        return slots

    def panes(self, slots: Ids) -> Positions:
        """Return the number of each slot's pane. Without windows, all time is pane 0."""
        return np.zeros(len(slots), np.int64)

    def key_growth(
        self, ids: Ids, times: Floats, known: range, before: float, after: float
    ) -> KeyGrowth:
        """Weigh a batch that found the ids `known`, and moved the watermark from `before`."""
        return KeyGrowth((ids < known.start) | (ids >= known.stop), len(known), len(known))

    def excess_slots(self, first_new: int, clock: Clock, most: int) -> Ids:
        """Return the slots from `first_new` on that do not fit, although their keys did."""
        return np.zeros(0, np.int32)

    def first_window_to_keep(self, clock: Clock, most_slots: int) -> int:
        """Return the window before which all have closed."""
        raise UsageError("Windows close only in an engine with window and lateness.")

    def compact(self, slots: Ids) -> Self:
        """Return a map in which these live slots are 1, 2, 3 and so on, and there are no others."""
        return self

    def freeze(self) -> Self:
        """Return a copy that any thread may read, and that later events leave as it is."""
        frozen = copy(self)
        frozen.keys = self.keys.freeze()
        return frozen

    def savepoint(self) -> Undo:
        return self.keys.savepoint()

    def encode(self, slots: Ids) -> tuple[SlotColumns, dict[str, Any]]:
        """Return what a checkpoint needs beside the slots' keys: columns, and manifest fields."""
        return {}, {"first_window": None}

    def restore(self, ids: Ids, columns: SlotColumns, manifest: Mapping[str, Any]) -> Ids:
        """Take in what `encode` gave for keys with these ids, and return their slots."""
        return ids


class TimedSlotMap(SlotMap, ABC):
    """A map with a slot for each pair of a key and a numbered period. Old ones can be freed."""

    frees_slots = True
    slot_noun = "keys and stretches of time"

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(names)
        self._pairs = IntegerTable()

    @property
    def slots(self) -> range:
        return range(1, self._pairs.size + 1)

    def key_ids(self, slots: Ids) -> Ids:
        return unpack_pairs(self._pairs.words(slots))[0]

    def key_growth(
        self, ids: Ids, times: Floats, known: range, before: float, after: float
    ) -> KeyGrowth:
        # Only what is still open when the batch has moved the watermark takes room.
        stays, slots = self._stay_open(times, after), self.open_slots(after)
        was_open = np.isin(ids, self.key_ids(self.open_slots(before)))
        staying = np.union1d(self.key_ids(slots), ids[was_open & stays])
        return KeyGrowth(stays & ~np.isin(ids, staying), len(staying), len(slots))

    def compact(self, slots: Ids) -> Self:
        ids, periods = unpack_pairs(self._pairs.words(slots))
        kept = copy(self)
        kept.keys, kept._pairs = KeyIndex(self.keys.names), IntegerTable()
        new_ids = kept.keys.assign(self.keys.values(ids), len(ids))
        kept._pairs.assign(pack_pairs(new_ids, kept._renumber(ids, new_ids, periods)))
        return kept

    def freeze(self) -> Self:
        frozen = super().freeze()
        frozen._pairs = copy(self._pairs)
        return frozen

    def savepoint(self) -> Undo:
        return undo_all(super().savepoint(), self._pairs.savepoint())

    @abstractmethod
    def _stay_open(self, times: Floats, watermark: float) -> Mask:
        """Return whether events at these times would have slots that are open at the watermark."""

    @abstractmethod
    def _renumber(self, ids: Ids, new_ids: Ids, periods: Ids) -> Ids:
        """Forget all but these keys and periods, and return the periods' new numbers."""
