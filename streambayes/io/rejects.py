"""Bad rows, set aside whole, each with where it was and why."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter

import numpy as np
import pyarrow as pa

from streambayes.io.arrays import Positions, from_numpy, from_texts, plain, text_scalar
from streambayes.io.chunks import BrokenRow, Chunk
from streambayes.io.interleaving import separated
from streambayes.io.sinks import open_sink

SCHEMA = pa.schema(
    {"source": pa.string(), "row": pa.int64(), "reason": pa.string(), "record": pa.string()}
)


class Rejects:
    """A record is a JSON object of the row's cells, or the text of a broken row or a JSON line."""

    def __init__(self, write: Callable[[pa.Table], None]) -> None:
        self._put = write
        self._write("", np.empty(0, np.int64), [], from_texts([]))

    def add(self, chunk: Chunk, positions: Positions, reasons: Sequence[str]) -> None:
        """Set aside the rows at these positions of the chunk's batch."""
        if not len(positions):
            return
        positions = np.asarray(positions, np.int64)
        sources = chunk.source
        if chunk.sources is not None:
            sources = plain(chunk.sources.take(from_numpy(positions)))
        self._write(sources, chunk.row_numbers(positions), reasons, _records(chunk, positions))

    def add_broken(self, chunk: Chunk) -> None:
        """Set aside the rows that never reached the chunk's batch."""
        if chunk.broken:
            rows = np.array([row.row for row in chunk.broken], np.int64)
            reasons = [f"the row {row.problem}" for row in chunk.broken]
            self._write(chunk.source, rows, reasons, from_texts(row.text for row in chunk.broken))

    def _write(
        self, sources: str | pa.Array, rows: Positions, reasons: Sequence[str], records: pa.Array
    ) -> None:
        if isinstance(sources, str):
            sources = pa.repeat(text_scalar(sources), len(rows))
        columns = [sources, from_numpy(rows), from_texts(reasons), records]
        self._put(pa.Table.from_arrays(columns, schema=SCHEMA))


def first_error(chunk: Chunk) -> BrokenRow | None:
    """The first of a chunk's broken rows that stops a run."""
    return min((row for row in chunk.broken if row.is_error), key=attrgetter("row"), default=None)


def rejects_advice(*, has_good_rows: bool) -> str:
    """What follows the error for a bad row. Setting rows aside helps only if some are left."""
    if has_good_rows:
        return "To set bad rows aside and go on, add --rejects FILE."
    return "None of the rows read so far can be used."


def note_left_out(chunk: Chunk) -> None:
    """Say which rows were left out as being no events, such as totals, since they stop no run."""
    numbers: dict[str, list[int]] = {}
    for row in chunk.broken:
        if not row.is_error:
            numbers.setdefault(row.problem, []).append(row.row)
    for problem, rows in numbers.items():
        which = f"row {rows[0]} is left out, as it"
        if len(rows) > 1:
            which = f"{len(rows):,} rows from {rows[0]} to {rows[-1]} are left out, as each"
        logging.getLogger("streambayes.notes").warning("%s: %s %s.", chunk.source, which, problem)


def _records(chunk: Chunk, positions: Positions) -> pa.Array:
    lines = None if chunk.lines is None else chunk.lines.take(from_numpy(positions))
    if lines is not None and not lines.null_count:
        return lines
    import pyarrow.compute as pc

    cells = _as_json(chunk.batch, positions)
    return cells if lines is None else pc.coalesce(lines, cells.cast(lines.type))


def _as_json(batch: pa.RecordBatch, positions: Positions) -> pa.Array:
    from streambayes.io.rendering import json_lines

    if (parts := separated(batch)) is None:
        columns = [_take(column, from_numpy(positions)) for column in batch.columns]
        return json_lines(pa.RecordBatch.from_arrays(columns, batch.schema.names))
    records, places = [], []
    for part, rows in parts:
        if len(wanted := np.flatnonzero(np.isin(positions, rows))):
            records.append(_as_json(part, np.searchsorted(rows, positions[wanted])))
            places.append(wanted)
    return pa.concat_arrays(records).take(from_numpy(np.concatenate(places).argsort()))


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
        yield Rejects(sink.write)
