"""Gives a chunk the columns of models that were added between its parsing and its use."""

from dataclasses import replace

import pyarrow as pa

from streambayes.io.read.chunks import Chunk, concat_chunks
from streambayes.io.read.contents import complete_batch
from streambayes.io.read.formats.lines import make_parser
from streambayes.io.read.options import ReadRequest


def complete_chunk(chunk: Chunk, request: ReadRequest) -> Chunk:
    """Return a server's chunk as it would be read for the present models.

    A server reads all columns of a table. Of JSON and logs it reads only the fields in use, but it
    keeps the lines, so those are parsed again.
    """
    projection, batch = request.projection, chunk.batch
    if not batch.num_columns:
        return chunk
    if len(batch) and chunk.lines is not None and (format := projection.outdated_format(batch)):
        request = replace(request, options=replace(request.options, skip=None), lenient=True)
        text = "".join(f"{line}\n" for line in chunk.lines.to_pylist())
        parsed = make_parser(chunk.source, format, request, {}).feed(text, final=True, overdue=True)
        new = complete_batch(concat_chunks(list(parsed)).batch, {}, request)
        if len(new) == len(batch):
            # A column that the lines lack may have come from the file's path.
            columns = dict(
                zip(batch.schema.names, zip(batch.schema, batch.columns, strict=True), strict=True)
            )
            for field, column in zip(new.schema, new.columns, strict=True):
                if column.null_count < len(column) or field.name not in columns:
                    columns[field.name] = field, column
            fields, arrays = zip(*columns.values(), strict=True)
            batch = pa.RecordBatch.from_arrays(list(arrays), schema=pa.schema(fields))
    batch = projection.add_absent(projection.flatten_structs(batch))
    return chunk if batch is chunk.batch else replace(chunk, batch=batch)
