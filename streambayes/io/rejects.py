"""Bad rows, set aside whole, each with where it was and why."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from streambayes.io.arrays import Positions, from_numpy, from_texts, plain, text_scalar
from streambayes.io.chunks import Chunk
from streambayes.io.sinks import Sink, open_sink

SCHEMA = pa.schema(
    {"source": pa.string(), "row": pa.int64(), "reason": pa.string(), "record": pa.string()}
)


class Rejects:
    """A record is a JSON object of the row's cells, or the text of a broken row or a JSON line."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._write("", np.empty(0, np.int64), [], from_texts([]))

    def add(self, chunk: Chunk, positions: Positions, reasons: Sequence[str]) -> None:
        """Set aside the rows at these positions of the chunk's batch."""
        if not len(positions):
            return
        from streambayes.io.rendering import json_lines

        indices = from_numpy(np.asarray(positions, np.int64))
        if chunk.lines is not None:
            records = chunk.lines.take(indices)
        else:
            columns = [_take(column, indices) for column in chunk.batch.columns]
            records = json_lines(pa.RecordBatch.from_arrays(columns, chunk.batch.schema.names))
        self._write(chunk.source, chunk.row_numbers(positions), reasons, records)

    def add_broken(self, chunk: Chunk) -> None:
        """Set aside the rows that never reached the chunk's batch."""
        if chunk.broken:
            rows = np.array([row.row for row in chunk.broken], np.int64)
            reasons = [f"the row {row.problem}" for row in chunk.broken]
            self._write(chunk.source, rows, reasons, from_texts(row.text for row in chunk.broken))

    def _write(
        self, source: str, rows: Positions, reasons: Sequence[str], records: pa.Array
    ) -> None:
        sources = pa.repeat(text_scalar(source), len(rows))
        columns = [sources, from_numpy(rows), from_texts(reasons), records]
        self._sink.write(pa.Table.from_arrays(columns, schema=SCHEMA))


def _take(column: pa.Array, indices: pa.Array) -> pa.Array:
    try:
        return column.take(indices)
    except pa.ArrowNotImplementedError:
        # Arrow takes no rows from views or runs, however deep in a column they lie.
        return plain(pa.concat_arrays([column.slice(row, 1) for row in indices.to_pylist()]))


@contextmanager
def open_rejects(path: str) -> Iterator[Rejects]:
    """A file of rejected rows, in any format that `open_sink` writes. With none it is empty."""
    with open_sink(path) as sink:
        yield Rejects(sink)
