"""Holds rows of different schemas in one batch, as sorting several files requires.

No common schema would keep what each cell means: 1,5 is a number in one file and an error in the
next. So each row keeps its own schema, and whatever reads a batch reads each schema's rows apart.
"""

import numpy as np
import pyarrow as pa

from streambayes.io.arrays import Positions, from_numpy

MAX_SCHEMAS = 127
"""The most schemas in one batch, since an Arrow union has no more members."""

_COLUMN = "\0interleaved"


def pack_mixed(schema_ids: Positions, parts: dict[int, pa.RecordBatch]) -> pa.RecordBatch:
    """Pack rows in one batch, which has the column names of its first row.

    Row i is the next row of `parts[schema_ids[i]]`. No part may be empty.
    """
    first, distinct = parts[schema_ids[0]], sorted(parts)
    if len(parts) == 1:
        return first
    union = pa.UnionArray.from_dense(
        from_numpy(np.searchsorted(distinct, schema_ids).astype(np.int8)),
        from_numpy(find_part_offsets(schema_ids, parts).astype(np.int32)),
        [parts[each].to_struct_array() for each in distinct],
    )
    blanks = [pa.nulls(len(union))] * first.num_columns
    return pa.RecordBatch.from_arrays([*blanks, union], [*first.schema.names, _COLUMN])


def find_part_offsets(schema_ids: Positions, parts: dict[int, pa.RecordBatch]) -> Positions:
    """Return the position of each row in its own part."""
    offsets = np.empty(len(schema_ids), np.int64)
    for schema_id, part in parts.items():
        offsets[schema_ids == schema_id] = np.arange(len(part))
    return offsets


def split_by_schema(batch: pa.RecordBatch) -> list[tuple[pa.RecordBatch, Positions]] | None:
    """Unpack a mixed batch to each schema's rows and their positions. Any other gives None."""
    last = batch.schema.field(-1) if batch.num_columns else None
    if last is None or last.name != _COLUMN or not isinstance(last.type, pa.DenseUnionType):
        return None
    union = batch.column(batch.num_columns - 1)
    codes, offsets = (
        np.frombuffer(buffer, dtype, union.offset + len(union))[union.offset :]
        for buffer, dtype in zip(union.buffers()[1:3], (np.int8, np.int32), strict=True)
    )
    found = []
    for code in np.flatnonzero(np.bincount(codes, minlength=1)).tolist() or [0]:
        positions = np.flatnonzero(codes == code)
        start = offsets[positions[0]] if len(positions) else 0
        rows = union.field(code).slice(start, len(positions))
        found.append((pa.RecordBatch.from_struct_array(rows), positions))
    return found
