"""Incidents, which are stretches of a key's alerts, and the table that lists them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.keys.key_types import narrow_offsets
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.results.columns import avoid_clashes
from streambayes.engine.time.clock import Clock
from streambayes.io.arrays import from_numpy
from streambayes.io.columns.numbers import Floats

INCIDENT_COLUMNS = ("incident", "start", "end", "alerts")


@dataclass(frozen=True, eq=False)
class Incidents:
    """Some incidents: the key columns, and a row of `INCIDENT_COLUMNS` for each.

    The end of one that is still open is NaN.
    """

    keys: list[pa.Array]
    numbers: Floats

    @classmethod
    def concat(cls, names: Sequence[str], parts: Sequence[Self]) -> Self:
        """Join at least one part. The type of a key column may have widened between them."""
        index = KeyIndex(names)
        ids = np.concatenate([index.assign(part.keys, len(part.numbers)) for part in parts])
        return cls(index.values(ids), np.concatenate([part.numbers for part in parts]))

    def to_table(self, names: Sequence[str], clock: Clock | None) -> pa.Table:
        """Sort by key and start. Without a clock, a time is the number of a key's event."""
        number, start, end, alerts = self.numbers.T
        is_open = np.isnan(end)
        number, alerts = (from_numpy(each.astype(np.int64)) for each in (number, alerts))
        start, end = (
            clock.column(each) if clock else from_numpy(each.astype(np.int64))
            for each in (np.ascontiguousarray(start), np.where(is_open, start, end))
        )
        end = end.take(from_numpy(np.arange(len(end)), ~is_open))
        order = from_numpy(sort_order([*self.keys, start, number]))
        columns = [*self.keys, number, start, end, alerts]
        named = [*avoid_clashes(names, ("model", *INCIDENT_COLUMNS)), *INCIDENT_COLUMNS]
        return pa.Table.from_arrays([narrow_offsets(each.take(order)) for each in columns], named)
