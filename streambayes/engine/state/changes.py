"""The change points that a model has found. They are kept by key, since slots can be freed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.keys.key_types import narrow_offsets
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.results.columns import avoid_clashes
from streambayes.engine.route.slot_map import SlotMap
from streambayes.engine.state.summaries import Summaries
from streambayes.engine.time.clock import Clock
from streambayes.io.arrays import from_numpy
from streambayes.io.columns.numbers import Floats

CHANGE_COLUMNS = ("at", "detected_at", "probability")


@dataclass(frozen=True, eq=False)
class ChangePoints:
    """Some changes: the key columns, and a row of `CHANGE_COLUMNS` for each."""

    keys: list[pa.Array]
    numbers: Floats

    @classmethod
    def of(cls, summaries: Summaries, slot_map: SlotMap) -> Self:
        """Look up the keys of the changes that a kernel has found."""
        rows = np.concatenate([np.empty((0, 1 + len(CHANGE_COLUMNS))), *summaries.changes])
        return cls(slot_map.keys.values(slot_map.key_ids(rows[:, 0].astype(np.int32))), rows[:, 1:])

    @classmethod
    def concat(cls, names: Sequence[str], parts: Sequence[Self]) -> Self:
        """Join at least one part. The type of a key column may have widened between them."""
        index = KeyIndex(names)
        ids = np.concatenate([index.assign(part.keys, len(part.numbers)) for part in parts])
        return cls(index.values(ids), np.concatenate([part.numbers for part in parts]))

    def to_table(self, names: Sequence[str], clock: Clock | None) -> pa.Table:
        """Sort by key and time. Without a clock, a time is the number of a key's event."""
        *times, probability = self.numbers.T
        shown = [clock.column(t) if clock else from_numpy(t.astype(np.int64)) for t in times]
        columns = [*self.keys, *shown, from_numpy(probability)]
        order = from_numpy(sort_order(columns))
        arrays = [narrow_offsets(column.take(order)) for column in columns]
        return pa.Table.from_arrays(
            arrays, [*avoid_clashes(names, CHANGE_COLUMNS), *CHANGE_COLUMNS]
        )
