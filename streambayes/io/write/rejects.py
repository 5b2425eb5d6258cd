"""Records and reports rejected rows, each with where it was and why it was rejected."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter

import numpy as np
import pyarrow as pa

from streambayes.io.arrays import Positions, decode_array, from_numpy, from_texts, text_scalar
from streambayes.io.columns.mixed_schemas import split_by_schema
from streambayes.io.read.chunks import BrokenRow, Chunk
from streambayes.io.write.sinks import open_sink
from streambayes.spelling import for_caller, opt

SCHEMA = pa.schema(
    {"source": pa.string(), "row": pa.int64(), "reason": pa.string(), "record": pa.string()}
)


class RejectWriter:
    """Writes rejected rows as tables of `SCHEMA`, beginning with an empty one.

    The column `record` holds a JSON object of the row's cells, or the original text of a broken row
    or of a JSON line.
    """

    def __init__(self, write: Callable[[pa.Table], None]) -> None:
        self._write_table = write
        self._write("", np.empty(0, np.int64), [], from_texts([]))

    def add(self, chunk: Chunk, positions: Positions, reasons: Sequence[str]) -> None:
        """Record the rows at these positions of the chunk's batch, each with its reason."""
        if not len(positions):
            return
        positions = np.asarray(positions, np.int64)
        sources = chunk.source
        if chunk.sources is not None:
            sources = decode_array(chunk.sources.take(from_numpy(positions)))
        records = _render_records(chunk, positions)
        self._write(sources, chunk.row_numbers(positions), reasons, records)

    def add_broken(self, chunk: Chunk) -> None:
        """Record the rows that never reached the chunk's batch."""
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
        self._write_table(pa.Table.from_arrays(columns, schema=SCHEMA))


def find_first_error(chunk: Chunk) -> BrokenRow | None:
    """Return the first of a chunk's broken rows that stops a run, if there is one."""
    return min((row for row in chunk.broken if row.is_error), key=attrgetter("row"), default=None)


def spell_skipping() -> str:
    """Return the option with which bad rows are set aside."""
    return for_caller(python="skip_bad=True", command=opt.rejects("FILE"))


def advise_on_bad_rows(*, has_good_rows: bool) -> str:
    """Return the advice for a bad row's error. Skipping helps only if some rows are good."""
    if has_good_rows:
        return f"To set bad rows aside and go on, add {spell_skipping()}."
    return "None of the rows read so far can be used."


def log_skipped_rows(chunk: Chunk) -> None:
    """Tell the user of rows that are skipped without stopping the run, such as totals."""
    numbers: dict[str, list[int]] = {}
    for row in chunk.broken:
        if not row.is_error:
            numbers.setdefault(row.problem, []).append(row.row)
    for problem, rows in numbers.items():
        which = f"row {rows[0]} is left out, as it"
        if len(rows) > 1:
            which = f"{len(rows):,} rows from {rows[0]} to {rows[-1]} are left out, as each"
        logging.getLogger("streambayes.notes").warning("%s: %s %s.", chunk.source, which, problem)


def _render_records(chunk: Chunk, positions: Positions) -> pa.Array:
    """Return the original line of each row that has one, and otherwise its cells as JSON."""
    lines = None if chunk.lines is None else chunk.lines.take(from_numpy(positions))
    if lines is not None and not lines.null_count:
        return lines
    import pyarrow.compute as pc

    cells = _render_json(chunk.batch, positions)
    return cells if lines is None else pc.coalesce(lines, cells.cast(lines.type))


def _render_json(batch: pa.RecordBatch, positions: Positions) -> pa.Array:
    """Render some rows of a batch as JSON, each by its own schema if the batch is mixed."""
    from streambayes.io.write.rendering import render_json

    if (parts := split_by_schema(batch)) is None:
        columns = [_take(column, from_numpy(positions)) for column in batch.columns]
        return render_json(pa.RecordBatch.from_arrays(columns, batch.schema.names))
    records, indices = [], []
    for part, rows in parts:
        if len(wanted := np.flatnonzero(np.isin(positions, rows))):
            records.append(_render_json(part, np.searchsorted(rows, positions[wanted])))
            indices.append(wanted)
    return pa.concat_arrays(records).take(from_numpy(np.concatenate(indices).argsort()))


def _take(column: pa.Array, indices: pa.Array) -> pa.Array:
    try:
        return column.take(indices)
    except pa.ArrowNotImplementedError:
        # Arrow takes no rows from views or runs, however deep in a column they lie.
        return decode_array(pa.concat_arrays([column.slice(row, 1) for row in indices.to_pylist()]))


@contextmanager
def open_rejects(path: str) -> Iterator[RejectWriter]:
    """Open a file for rejected rows, in any format that `open_sink` writes.

    If no row is rejected, the file is still written, with its columns and no rows.
    """
    with open_sink(path) as sink:
        yield RejectWriter(sink.write)
