"""Events on their way to the kernel."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streambayes.engine.computing import aligned_empty
from streambayes.engine.hashing import Ids

_NUMBERS = 2**18
_FEWEST_EVENTS = 2**8
_LAST_SLOT = np.iinfo(np.int32).max


class Parcel:
    """The first `count` entries of arrays of one length, so that no batch forces a compilation."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        numbers = sum(map(math.prod, shapes))
        length = max(_FEWEST_EVENTS, _NUMBERS >> numbers.bit_length() - 1)
        self.count = 0
        self.slots: Ids = aligned_empty((length,), np.int32)
        self.inputs = tuple(aligned_empty((length, *shape), np.float64) for shape in shapes)

    @property
    def room(self) -> int:
        return len(self.slots) - self.count

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.slots, *self.inputs))

    def cut(self, count: int) -> None:
        """End after `count` events. A copy of the last, for no key, follows to make up a pair."""
        self.count = count
        if self.room:
            self.slots[count] = _LAST_SLOT
            for values in self.inputs:
                values[count] = values[count - 1]


def pack(parcels: list[Parcel], slots: Ids, inputs: Sequence[NDArray[np.float64]]) -> None:
    """Append a copy of the events: the caller may reuse its arrays before the kernel has run."""
    done = 0
    while done < len(slots):
        if not parcels or not parcels[-1].room:
            parcels.append(Parcel([values.shape[1:] for values in inputs]))
        parcel = parcels[-1]
        count = min(len(slots) - done, parcel.room)
        to, part = slice(parcel.count, parcel.count + count), slice(done, done + count)
        parcel.slots[to] = slots[part]
        for target, values in zip(parcel.inputs, inputs, strict=True):
            target[to] = values[part]
        parcel.cut(parcel.count + count)
        done += count
