"""Reads Parquet a row group at a time, and only the columns that are needed."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streambayes.errors import LimitError
from streambayes.io import arrays, limits
from streambayes.io.read import chunks
from streambayes.io.read.chunks import Chunk, chunk_batches, empty_batch
from streambayes.io.read.containers import Content
from streambayes.io.read.options import ReadRequest
from streambayes.io.read.projection import find_nested_fields

_INDEX_BYTES = 3
"""A column that takes no more than this for each row is all dictionary indices."""


def read(content: Content, request: ReadRequest) -> Iterator[Chunk]:
    """Yield the chunks of a Parquet file."""
    with content.random_access() as file:
        parquet = _open(file, None, [])
        schema = parquet.schema_arrow
        indices = request.select_indices(schema.names, find_nested_fields(schema))
        metadata = parquet.metadata
        total = sum(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))
        if not total:
            yield Chunk(content.name, empty_batch(pa.schema(map(schema.field, indices))))
        batches = _read_batches(file, parquet, indices, request.key_names(schema.names))
        yield from chunk_batches(content.name, batches, total)


def _open(file: pa.NativeFile, metadata: pq.FileMetaData, encoded: list[int]) -> pq.ParquetFile:
    """Open the file. The leaf columns in `encoded` are read as dictionaries."""
    # Buffered and not read ahead, so that a huge row group is never in memory at once.
    return pq.ParquetFile(
        file,
        metadata=metadata,
        read_dictionary=encoded,
        pre_buffer=False,
        buffer_size=limits.MIB // 16,
        page_checksum_verification=True,
        # Spark's timestamps, which as nanoseconds would wrap around outside the years 1677 to 2262.
        coerce_int96_timestamp_unit="us",
    )


def _count_leaves(kind: pa.DataType) -> int:
    """Return how many of Parquet's columns a type is stored in."""
    if isinstance(kind, pa.BaseExtensionType):
        return _count_leaves(kind.storage_type)
    return sum(_count_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _read_batches(
    file: pa.NativeFile, parquet: pq.ParquetFile, indices: list[int], keys: set[str]
) -> Iterator[pa.RecordBatch]:
    """Yield validated batches, sized so that each takes bounded memory once unpacked."""
    # By position, because a name such as a.b could be a column or a part of one.
    leaves: list[int] = []
    texts: dict[int, str] = {}
    first, wanted = 0, set(indices)
    for column_index, field in enumerate(parquet.schema_arrow):
        count = _count_leaves(field.type)
        if column_index in wanted:
            leaves += range(first, first + count)
            if arrays.is_text_or_bytes(field.type):
                texts[first] = field.name
        first += count

    @cache
    def reader(*encoded: int) -> pq.ParquetReader:
        return (_open(file, parquet.metadata, list(encoded)) if encoded else parquet).reader

    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        if not group.num_rows:
            continue
        if leaves:
            # Reading no rows raises for a damaged description, on which `group.column` would abort.
            next(parquet.reader.iter_batches(0, [index], leaves, use_threads=False), None)
        row_bytes = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
        row_bytes //= group.num_rows
        _check_row_size(row_bytes)
        encoded = []
        for leaf, name in texts.items():
            column = group.column(leaf)
            if not column.has_dictionary_page:
                continue
            if name in keys and column.total_uncompressed_size <= _INDEX_BYTES * group.num_rows:
                encoded.append(leaf)
            else:
                row_bytes += _longest_entry(reader(leaf), index, leaf)
        _check_row_size(row_bytes)
        size = max(min(chunks.MAX_CHUNK_ROWS, chunks.TARGET_CHUNK_BYTES // max(row_bytes, 1)), 1)
        # With two cores, this thread and the engine's fill them, and more would only take turns.
        for batch in reader(*encoded).iter_batches(size, [index], leaves, pa.cpu_count() > 2):
            batch.validate()
            for column in batch.columns:
                (column.dictionary if _has_valid_indices(column) else column).validate(full=True)
            yield batch


def _has_valid_indices(column: pa.Array) -> bool:
    """Whether this is a dictionary column whose indices are all in range.

    Arrow's own check of them takes as long as decoding them.
    """
    if not pa.types.is_dictionary(column.type) or column.type.index_type != pa.int32():
        return False
    highest = int(arrays.view_values(column.indices, np.uint32).max(initial=0))
    return highest < len(column.dictionary)


def _longest_entry(reader: pq.ParquetReader, group: int, leaf: int) -> int:
    """Return the size of a dictionary's longest text, which indices may repeat in every row."""
    import pyarrow.compute as pc

    for batch in reader.iter_batches(1, [group], [leaf], use_threads=False):
        return int(pc.max(pc.binary_length(batch.column(0).dictionary)).as_py() or 0)
    return 0


def _check_row_size(size: int) -> None:
    if size > limits.BATCH_BYTES:
        raise LimitError(
            f"a row unpacks to {size // limits.MIB:,} MiB, "
            f"past the limit of {limits.BATCH_BYTES // limits.MIB} MiB."
        )
