"""Cuts rows into batches that fit a server, and serialises each so that it can be resent alone."""

import json
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from streambayes.io.arrays import decode_array
from streambayes.io.read.chunks import MAX_CHUNK_ROWS, NO_BATCH, Chunk, slice_chunk

_PREFIX = struct.Struct("<II")
"""The start of an Arrow message: a marker, and its metadata's length. Alone, it ends a stream."""


@dataclass
class PendingBatch:
    """A serialised batch that the server has not acknowledged yet.

    `first` is the sequence number of its first row, and `locate_row` names a row for the user, by
    its position in the batch. If `is_new`, the server cannot have had these rows before.
    """

    stream: pa.Buffer
    schema: pa.Schema
    first: int
    rows: int
    note: str
    locate_row: Callable[[int], str]
    is_new: bool
    on_acknowledged: Callable[[], None]
    tries: int = 0


def serialize_batch(batch: pa.RecordBatch | None, metadata: Mapping[str, Any]) -> pa.Buffer:
    """Copy a batch into a whole Arrow stream, with this metadata for the server.

    The batch repeats its own `number` and `note`, so that it can also follow an earlier schema.
    """
    schema = pa.schema([]) if batch is None else batch.schema
    schema = schema.with_metadata({"streambayes": json.dumps(metadata)})
    own = {name: metadata[name] for name in metadata.keys() & {"number", "note"}}

    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_stream(sink, schema) as writer:
            if batch is not None:
                writer.write_batch(batch, {"streambayes": json.dumps(own)})

    # A buffer that grew as it was written would copy the rows again each time.
    write(measure := pa.MockOutputStream())
    write(pa.FixedSizeBufferWriter(stream := pa.allocate_buffer(measure.size())))
    return stream


def join_streams(batches: Iterator[PendingBatch]) -> Iterator[pa.Buffer]:
    """Join the batches' streams, sending a schema only when it changes.

    Reading a schema costs the server as much as many rows do. A stream with dictionaries is always
    ended, or the server would hold them while the producer is idle.
    """
    current = None
    for pending in batches:
        stream, schema = pending.stream, pending.schema
        if any(map(_has_dictionary, schema.types)):
            current = None
            yield stream
            continue
        is_known = current is not None and schema.equals(current, check_metadata=True)
        start = _PREFIX.size + _PREFIX.unpack_from(stream)[1] if is_known else 0
        current = schema
        yield stream[start : -_PREFIX.size]


def _has_dictionary(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_has_dictionary, inner))


def split_batch(batch: pa.RecordBatch, max_bytes: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows in order, in batches of at most `max_bytes` unless one row is larger."""
    count, batch = len(batch), _compact(batch)
    size = max(batch.nbytes, count)
    parts = max(-(-size // max_bytes), -(-count // MAX_CHUNK_ROWS))
    if parts <= 1 or count <= 1:
        yield from [batch][:count]
        return
    step = -(-count // parts)
    for start in range(0, count, step):
        piece = _compact(batch.slice(start, step), max_bytes)
        # Cutting does not help where the bulk is a dictionary inside a nested column.
        is_stuck = piece.nbytes >= size > 0 and piece.slice(0, 0).nbytes > max_bytes
        yield from [piece] if is_stuck else split_batch(piece, max_bytes)


def _compact(batch: pa.RecordBatch, max_bytes: int | None = None) -> pa.RecordBatch:
    """Decode dictionary and view columns where a slice would carry all their values along."""
    for index, column in enumerate(batch.columns):
        if pa.types.is_dictionary(column.type):
            values = column.dictionary
            is_bulky = len(values) > len(column) or values.nbytes > (max_bytes or values.nbytes)
        else:
            is_bulky = column.type in (pa.string_view(), pa.binary_view())
        if is_bulky:
            column = decode_array(column)
            batch = batch.set_column(index, batch.field(index).with_type(column.type), column)
    return batch


def split_with_origins(chunk: Chunk, max_bytes: int) -> Iterator[tuple[pa.RecordBatch, Chunk]]:
    """Split a chunk as `split_batch` does, and give each batch with its part of the chunk."""
    done = 0
    for batch in split_batch(chunk.batch, max_bytes):
        yield batch, slice_chunk(chunk, done, done := done + len(batch))


def make_row_locator(chunk: Chunk) -> Callable[[int], str]:
    """Return a function that names a row's file and number, without keeping the rows in memory."""
    return replace(chunk, batch=NO_BATCH, lines=None, broken=[]).place_of
