"""Rows of different schemas in one batch.

No common schema would keep what each cell means: 1,5 is a number in one file and a fault in the
next. So each row keeps its own, and whatever reads a batch reads each schema's rows apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.io.arrays import Positions, from_numpy

MOST_SCHEMAS = 127
"""An Arrow union has no more members."""

_COLUMN = "\0interleaved"


@dataclass(frozen=True)
class Interleaved:
    """Row i is the next row of `parts[kinds[i]]`. No part is empty."""

    kinds: Positions
    parts: dict[int, pa.RecordBatch]

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        grouped: dict[int, list[pa.RecordBatch]] = {}
        for piece in pieces:
            for kind, part in piece.parts.items():
                grouped.setdefault(kind, []).append(part)
        parts = {kind: pa.concat_batches(batches) for kind, batches in grouped.items()}
        return cls(np.concatenate([piece.kinds for piece in pieces]), parts)

    def cut(self, count: int) -> tuple[Self, Self]:
        """The first `count` rows, and the rest."""
        first: dict[int, pa.RecordBatch] = {}
        kinds, rest = self.kinds[:count], first.copy()
        for kind, part in self.parts.items():
            size = len(kinds) if len(self.parts) == 1 else np.count_nonzero(kinds == kind)
            first |= {kind: part.slice(0, size)} if size else {}
            rest |= {kind: part.slice(size)} if size < len(part) else {}
        return type(self)(kinds, first), type(self)(self.kinds[count:], rest)

    def permuted(self, order: Positions) -> Self:
        if len(self.parts) == 1:
            ((kind, part),) = self.parts.items()
            return type(self)(self.kinds, {kind: part.take(from_numpy(order))})
        kinds, places = self.kinds[order], self._places()[order]
        parts = {k: part.take(from_numpy(places[kinds == k])) for k, part in self.parts.items()}
        return type(self)(kinds, parts)

    def batch(self) -> pa.RecordBatch:
        """The rows as a batch for `separated`. It bears the column names of its first row."""
        first = self.parts[self.kinds[0]]
        if len(self.parts) == 1:
            return first
        kinds = sorted(self.parts)
        union = pa.UnionArray.from_dense(
            from_numpy(np.searchsorted(kinds, self.kinds).astype(np.int8)),
            from_numpy(self._places().astype(np.int32)),
            [self.parts[kind].to_struct_array() for kind in kinds],
        )
        blanks = [pa.nulls(len(union))] * first.num_columns
        return pa.RecordBatch.from_arrays([*blanks, union], [*first.schema.names, _COLUMN])

    def _places(self) -> Positions:
        """Where each row is in its own part."""
        places = np.empty(len(self.kinds), np.int64)
        for kind, part in self.parts.items():
            places[self.kinds == kind] = np.arange(len(part))
        return places


def separated(batch: pa.RecordBatch) -> list[tuple[pa.RecordBatch, Positions]] | None:
    """Each schema's rows and their positions, or None for an ordinary batch."""
    last = batch.schema.field(-1) if batch.num_columns else None
    if last is None or last.name != _COLUMN or not isinstance(last.type, pa.DenseUnionType):
        return None
    union = batch.column(batch.num_columns - 1)
    codes, places = (
        np.frombuffer(buffer, dtype, union.offset + len(union))[union.offset :]
        for buffer, dtype in zip(union.buffers()[1:3], (np.int8, np.int32), strict=True)
    )
    found = []
    for code in np.flatnonzero(np.bincount(codes, minlength=1)).tolist() or [0]:
        positions = np.flatnonzero(codes == code)
        start = places[positions[0]] if len(positions) else 0
        rows = union.field(code).slice(start, len(positions))
        found.append((pa.RecordBatch.from_struct_array(rows), positions))
    return found
