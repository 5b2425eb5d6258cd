"""Events on their way to the kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from streambayes.engine.word_index import Ids

PARCEL_EVENTS = 2**17


class Parcel:
    """The first `count` entries of arrays of one length, so that no batch forces a compilation."""

    def __init__(self, inputs: Sequence[NDArray[np.float64]]) -> None:
        self.count = 0
        self.slots: Ids = _aligned((), np.int32)
        self.inputs = tuple(_aligned(values.shape[1:], np.float64) for values in inputs)


def pack(parcels: list[Parcel], slots: Ids, inputs: Sequence[NDArray[np.float64]]) -> None:
    """Append a copy of the events: the caller may reuse its arrays before the kernel has run."""
    done = 0
    while done < len(slots):
        if not parcels or parcels[-1].count == PARCEL_EVENTS:
            parcels.append(Parcel(inputs))
        parcel = parcels[-1]
        count = min(len(slots) - done, PARCEL_EVENTS - parcel.count)
        for target, source in zip((parcel.slots, *parcel.inputs), (slots, *inputs), strict=True):
            target[parcel.count : parcel.count + count] = source[done : done + count]
        parcel.count += count
        done += count


def _aligned(event_shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    # Arrow aligns to 64 bytes, which lets JAX read the array in place.
    size = PARCEL_EVENTS * np.empty(event_shape, dtype).nbytes
    return np.ndarray((PARCEL_EVENTS, *event_shape), dtype, pa.allocate_buffer(size))
