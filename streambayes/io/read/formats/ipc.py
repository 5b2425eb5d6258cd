"""Reads Arrow IPC: the file format, and any number of streams end to end."""

from collections.abc import Iterator

import pyarrow as pa

from streambayes.io.read.chunks import Chunk, chunk_batches, empty_batch
from streambayes.io.read.containers import Content
from streambayes.io.read.formats.ipc_messages import CheckedStream, check_file
from streambayes.io.read.options import ReadRequest
from streambayes.io.read.pipes import Pipe
from streambayes.io.read.projection import find_nested_fields


def read(content: Content, request: ReadRequest) -> Iterator[Chunk]:
    """Yield the chunks of an Arrow file or stream."""
    if not content.head.startswith(b"ARROW1"):
        stream = content.stream
        batches = _read_streams(content, request)
        paced = stream.mark_pauses(batches) if isinstance(stream, Pipe) else batches
        yield from chunk_batches(content.name, paced, None)
        return
    with content.random_access() as file:
        total = check_file(file)
        schema = pa.ipc.open_file(file).schema
        indices = request.select_indices(schema.names, find_nested_fields(schema))
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=indices))
        batches = map(reader.get_batch, range(reader.num_record_batches))
        yield from chunk_batches(content.name, _validate(batches, reader.schema), total)


def _read_streams(content: Content, request: ReadRequest) -> Iterator[pa.RecordBatch]:
    while content.stream.peek(1):
        messages = CheckedStream(content.stream, are_whole=content.is_message)
        reader = pa.ipc.open_stream(pa.PythonFile(messages, mode="r"))
        indices = request.select_indices(reader.schema.names, find_nested_fields(reader.schema))
        schema = pa.schema(map(reader.schema.field, indices))
        yield from _validate((batch.select(indices) for batch in reader), schema)


def _validate(batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield each batch once it is validated, or an empty one if there are none."""
    empty = True
    for batch in batches:
        # Only the full check looks at offsets and dictionary indices, which later code trusts.
        batch.validate(full=True)
        empty = False
        yield batch
    if empty:
        yield empty_batch(schema)
