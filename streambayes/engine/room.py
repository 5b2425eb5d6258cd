"""Which rows a live engine turns away at its limits, so that all the others can count."""

from dataclasses import dataclass

import numpy as np

from streambayes.engine.capacity import Capacity
from streambayes.engine.clock import Clock
from streambayes.engine.hashing import Ids
from streambayes.engine.panes import Panes
from streambayes.engine.placement import Parted, Placement
from streambayes.io.arrays import Mask
from streambayes.io.numerals import Floats

_SHARE_AHEAD = 0.125
"""Of the memory, for panes ahead of the clock. Those of a wrong clock may never close."""


@dataclass(frozen=True)
class Room:
    """The room in `places`, beside this many `labels`, once a batch's keys or slots are in it."""

    capacity: Capacity
    places: Placement
    labels: int

    @property
    def most_slots(self) -> int:
        return self.capacity.most_slots(self.labels, self.places.keys.nbytes)

    def free_keys(self, keys: int, slots: int) -> tuple[int, str]:
        """How many more keys fit beside these, and the reason for refusing the next."""
        capacity = self.capacity
        # With windows, half of the memory is kept for the next panes of the keys that are in.
        by_memory = self.most_slots // (2 if isinstance(self.places, Panes) else 1) - slots
        if by_memory < capacity.max_keys - keys:
            return by_memory, f"but this key is new, and more keys {capacity.memory_advice}"
        return capacity.max_keys - keys, (
            f"but this key is new, and there are {capacity.max_keys:,} already. If more are "
            "meant, raise --max-keys."
        )

    def excess_keys(
        self, ids: Ids, times: Floats, known: range, before: Clock, after: Clock
    ) -> tuple[Mask, str]:
        """The rows of the new keys that do not fit, which are the last to come, and why.

        Only what is left when the batch has moved the watermark takes room.
        """
        if isinstance(places := self.places, Parted):
            lasts = places.outlasting(times, after.watermark)
            is_known = np.isin(ids, places.key_ids(places.open_slots(before.watermark)))
            slots = places.open_slots(after.watermark)
            staying = np.union1d(places.key_ids(slots), ids[is_known & lasts])
            is_new = lasts & ~np.isin(ids, staying)
            free, ending = self.free_keys(len(staying), len(slots))
        else:
            is_new = (ids < known.start) | (ids >= known.stop)
            free, ending = self.free_keys(len(known), len(known))
        newcomers, first_rows = np.unique(ids[is_new], return_index=True)
        return np.isin(ids, newcomers[np.argsort(first_rows)][max(free, 0) :]), ending

    def excess_panes(self, first_new: int, clock: Clock) -> tuple[Ids, str]:
        """The open slots from `first_new` on that do not fit, which are the last, and why."""
        places, most = self.places, self.most_slots
        assert isinstance(places, Panes)
        most_ahead = int(most * _SHARE_AHEAD)
        new, excess = np.arange(first_new, places.slots.stop, dtype=np.int32), np.zeros(0, np.int32)
        may_lack_room = len(places.slots) > most or (
            len(places.slots) > most_ahead and places.are_ahead(new, clock.latest).any()
        )
        if len(new) and may_lack_room:
            slots = places.open_slots(clock.watermark)
            excess = slots[places.are_ahead(slots, clock.latest)][most_ahead:]
            excess = excess[excess >= first_new]
            excess = np.union1d(excess, np.setdiff1d(slots, excess)[max(most, 0) :])
        ending = f"but more open windows {self.capacity.memory_advice}"
        return excess[excess >= first_new], ending
