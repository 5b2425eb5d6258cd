"""Parquet, a row group at a time, and only the columns needed."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streambayes.errors import LimitError
from streambayes.io import arrays, limits
from streambayes.io.chunks import MOST_ROWS, USUAL_BYTES, Chunk, empty_batch, numbered
from streambayes.io.containers import Content
from streambayes.io.options import Request
from streambayes.io.wanted import nested_fields

_INDEX_BYTES = 3
"""A column that takes no more than this for each row is all dictionary indices."""


def read(content: Content, request: Request) -> Iterator[Chunk]:
    with content.random_access() as file:
        whole = _open(file, None, [])
        schema = whole.schema_arrow
        places = request.places(schema.names, nested_fields(schema))
        metadata = whole.metadata
        total = sum(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))
        if not total:
            yield Chunk(content.name, empty_batch(pa.schema(map(schema.field, places))))
        batches = _batches(file, whole, places, request.key_names(schema.names))
        yield from numbered(content.name, batches, total)


def _open(file: pa.NativeFile, metadata: pq.FileMetaData, encoded: list[int]) -> pq.ParquetFile:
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


def _leaf_count(kind: pa.DataType) -> int:
    if isinstance(kind, pa.BaseExtensionType):
        return _leaf_count(kind.storage_type)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _batches(
    file: pa.NativeFile, whole: pq.ParquetFile, places: list[int], keys: set[str]
) -> Iterator[pa.RecordBatch]:
    # By position, because a name such as a.b could be a column or a part of one.
    leaves: list[int] = []
    texts: dict[int, str] = {}
    first, wanted = 0, set(places)
    for place, field in enumerate(whole.schema_arrow):
        count = _leaf_count(field.type)
        if place in wanted:
            leaves += range(first, first + count)
            if arrays.has_offsets(field.type):
                texts[first] = field.name
        first += count
    readers: dict[tuple[int, ...], pq.ParquetReader] = {(): whole.reader}

    def reader(encoded: list[int]) -> pq.ParquetReader:
        if tuple(encoded) not in readers:
            readers[tuple(encoded)] = _open(file, whole.metadata, encoded).reader
        return readers[tuple(encoded)]

    for index in range(whole.num_row_groups):
        group = whole.metadata.row_group(index)
        if not group.num_rows:
            continue
        if leaves:
            # Reading no rows raises for a damaged description, on which `group.column` would abort.
            next(whole.reader.iter_batches(0, [index], leaves, use_threads=False), None)
        row_bytes = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
        row_bytes //= group.num_rows
        _check_row(row_bytes)
        encoded = []
        for leaf, name in texts.items():
            column = group.column(leaf)
            if not column.has_dictionary_page:
                continue
            if name in keys and column.total_uncompressed_size <= _INDEX_BYTES * group.num_rows:
                encoded.append(leaf)
            else:
                row_bytes += _longest_entry(reader([leaf]), index, leaf)
        _check_row(row_bytes)
        size = max(min(MOST_ROWS, USUAL_BYTES // max(row_bytes, 1)), 1)
        # With two cores, this thread and the engine's fill them, and more would only take turns.
        for batch in reader(encoded).iter_batches(size, [index], leaves, pa.cpu_count() > 2):
            batch.validate()
            for column in batch.columns:
                (column.dictionary if _has_sound_indices(column) else column).validate(full=True)
            yield batch


def _has_sound_indices(column: pa.Array) -> bool:
    """Arrow's own check of a dictionary's indices takes as long as decoding them."""
    if not pa.types.is_dictionary(column.type) or column.type.index_type != pa.int32():
        return False
    return bool(arrays.values_of(column.indices, np.uint32).max(initial=0) < len(column.dictionary))


def _longest_entry(reader: pq.ParquetReader, group: int, leaf: int) -> int:
    """The longest text in a dictionary, which a few bytes of indices may repeat in every row."""
    import pyarrow.compute as pc

    for batch in reader.iter_batches(1, [group], [leaf], use_threads=False):
        return int(pc.max(pc.binary_length(batch.column(0).dictionary)).as_py() or 0)
    return 0


def _check_row(size: int) -> None:
    if size > limits.BATCH_BYTES:
        raise LimitError(
            f"a row unpacks to {size // limits.MIB:,} MiB, "
            f"past the limit of {limits.BATCH_BYTES // limits.MIB} MiB."
        )
