"""The changes that a model has found, kept by key, since slots can be freed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streambayes.engine.clock import Clock
from streambayes.engine.columns import unclashed
from streambayes.engine.key_types import narrowed
from streambayes.engine.keys import Keys
from streambayes.engine.ordering import sort_order
from streambayes.io.arrays import from_numpy
from streambayes.io.numerals import Floats

COLUMNS = ("at", "detected_at", "probability")


@dataclass(frozen=True)
class Found:
    keys: list[pa.Array]
    numbers: Floats
    """A row of `COLUMNS` for each change."""


def changes_table(names: Sequence[str], found: Sequence[Found], clock: Clock | None) -> pa.Table:
    """In the order of keys and times. Without a clock, a time is the number of a key's event."""
    # The type of a key column may have widened between one part and the next.
    keys = Keys(names)
    ids = np.concatenate([keys.assign(part.keys, len(part.numbers)) for part in found])
    at, detected, probability = np.concatenate([part.numbers for part in found]).T
    times = [clock.column(t) if clock else from_numpy(t.astype(np.int64)) for t in (at, detected)]
    columns = [*keys.values(ids), *times, from_numpy(probability)]
    order = from_numpy(sort_order(columns))
    arrays = [narrowed(column.take(order)) for column in columns]
    return pa.Table.from_arrays(arrays, [*unclashed(names, COLUMNS), *COLUMNS])
