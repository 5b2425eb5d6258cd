"""Arrow IPC: the file format, and any number of streams end to end."""

from collections.abc import Iterator

import pyarrow as pa

from streambayes.io.chunks import Chunk, empty_batch, numbered
from streambayes.io.containers import Content
from streambayes.io.formats.ipc_messages import CheckedStream, check_file
from streambayes.io.options import Request
from streambayes.io.pipes import Pipe
from streambayes.io.wanted import nested_fields


def read(content: Content, request: Request) -> Iterator[Chunk]:
    if not content.head.startswith(b"ARROW1"):
        stream = content.stream
        batches = _streams(content, request)
        paced = stream.with_lulls(batches) if isinstance(stream, Pipe) else batches
        yield from numbered(content.name, paced, None)
        return
    with content.random_access() as file:
        total = check_file(file)
        schema = pa.ipc.open_file(file).schema
        places = request.places(schema.names, nested_fields(schema))
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=places))
        batches = map(reader.get_batch, range(reader.num_record_batches))
        yield from numbered(content.name, _checked(batches, reader.schema), total)


def _streams(content: Content, request: Request) -> Iterator[pa.RecordBatch]:
    while content.stream.peek(1):
        messages = CheckedStream(content.stream, are_whole=content.is_message)
        reader = pa.ipc.open_stream(pa.PythonFile(messages, mode="r"))
        places = request.places(reader.schema.names, nested_fields(reader.schema))
        schema = pa.schema(map(reader.schema.field, places))
        yield from _checked((batch.select(places) for batch in reader), schema)


def _checked(batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The batches if they are sound, or an empty one if there are none."""
    empty = True
    for batch in batches:
        # Only the full check looks at offsets and dictionary indices, which later code trusts.
        batch.validate(full=True)
        empty = False
        yield batch
    if empty:
        yield empty_batch(schema)
