"""What a reader gives: a batch of rows, and where in the input each came from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.errors import DataError
from streambayes.io.arrays import Positions
from streambayes.io.limits import MIB

FEWEST_ROWS = 1 << 16
MOST_ROWS = 1 << 18
USUAL_BYTES = 32 * MIB


@dataclass(frozen=True)
class BrokenRow:
    """A row that is in no batch. The problem is worded to follow "the row".

    Most could not be split into columns. One that is not an error, such as a row of totals, is
    known to be no event: it is counted and reported, and stops no run.
    """

    row: int
    text: str
    problem: str
    is_error: bool = True

    def describe(self, source: str) -> str:
        return f"{source}, row {self.row}: the row {self.problem}."


@dataclass(frozen=True)
class Chunk:
    """`progress` is the fraction of all input done, or None where its size is not known.

    `rows` is the number of the batch's first row, or of each where some lie between them.
    `lines` holds each row as it was written, where the batch's columns are only a part of it.
    `sources` names each row's source where there are several, and `source` is then a summary.

    `marks` are the source positions that hold once this chunk and all before it are applied: JSON
    values by key, where None deletes the key. Without them the chunk's end is no safe place to
    stop. `duplicates` counts rows passed over as read before, and `behind` is how many bytes of
    files or messages of Kafka wait to be read. A chunk may have neither rows nor columns.

    `gaps` describe input that a live source has just found to be lost. `unreadable` describes all
    that it cannot read at present, or is None if that has not changed.

    A split is a part of a source that is read in order: a log, or a partition of a topic. Of the
    source `source_id`, `split_id` is the one that the rows come from, and `backlog` names those
    that still have unread rows after this chunk.
    """

    source: str
    batch: pa.RecordBatch
    broken: list[BrokenRow] = field(default_factory=list)
    progress: float | None = None
    rows: int | Positions = 1
    lines: pa.Array | None = None
    sources: pa.Array | None = None
    marks: Mapping[str, Any] | None = None
    duplicates: int = 0
    behind: int | None = None
    gaps: Sequence[str] = ()
    unreadable: Sequence[str] | None = None
    source_id: str | None = None
    split_id: str | None = None
    backlog: frozenset[str] = frozenset()

    def source_of(self, position: int) -> str:
        """The source of the row at this position in the batch."""
        return self.source if self.sources is None else str(self.sources[position].as_py())

    def place_of(self, position: int) -> str:
        """As in "events.csv, row 12"."""
        return f"{self.source_of(position)}, row {self.row_numbers(np.array([position]))[0]}"

    def row_numbers(self, positions: Positions) -> Positions:
        """The rows at these positions in the batch, as a user would find them in the file.

        In CSV that is the row in a spreadsheet, where title rows, the header and blank rows
        count: the line number, unless a cell holds a line break. In JSON lines it is the line.
        In Parquet and Arrow the first row is 1.
        """
        positions = np.asarray(positions, np.int64)
        return positions + self.rows if isinstance(self.rows, int) else self.rows[positions]


def split(chunk: Chunk) -> Iterator[Chunk]:
    """The chunk in even parts of at most `MOST_ROWS`."""
    count = chunk.batch.num_rows
    if count <= MOST_ROWS:
        yield chunk
        return
    size = -(-count // -(-count // MOST_ROWS))
    for start in range(0, count, size):
        yield part(chunk, start, start + size)


def part(chunk: Chunk, start: int, stop: int) -> Chunk:
    """Some rows of the batch, with the broken rows that lie among them or before the next."""
    count = chunk.batch.num_rows
    first = chunk.row_numbers(np.array([start]))[0] if start else 0
    end = chunk.row_numbers(np.array([stop]))[0] if stop < count else np.inf
    return replace(
        chunk,
        batch=chunk.batch.slice(start, stop - start),
        broken=[row for row in chunk.broken if first <= row.row < end],
        rows=chunk.rows + start if isinstance(chunk.rows, int) else chunk.rows[start:stop],
        lines=None if chunk.lines is None else chunk.lines.slice(start, stop - start),
        sources=None if chunk.sources is None else chunk.sources.slice(start, stop - start),
        marks=chunk.marks if stop >= count else None,
        duplicates=chunk.duplicates if stop >= count else 0,
    )


def joined(chunks: Sequence[Chunk]) -> Chunk:
    """Successive chunks of one source as one. Those with rows have the same columns."""
    full = [chunk for chunk in chunks if len(chunk.batch)] or chunks[-1:]
    broken = [row for chunk in chunks for row in chunk.broken]
    if len(full) == 1:
        return replace(full[0], broken=broken)
    lines = [chunk.lines for chunk in full if chunk.lines is not None]
    return Chunk(
        full[0].source,
        pa.concat_batches([chunk.batch for chunk in full]),
        broken,
        rows=np.concatenate([chunk.row_numbers(np.arange(len(chunk.batch))) for chunk in full]),
        lines=pa.concat_arrays(lines) if lines else None,
    )


def no_rows() -> pa.RecordBatch:
    """The batch of a chunk that brings only marks, duplicates or broken rows."""
    return pa.RecordBatch.from_arrays([], [])


def notice(source: str, error: Exception) -> Chunk:
    """For a source that must go on: what is wrong with it as a whole, as a broken row 0."""
    cause = str(error).removeprefix(f"{source}: ").rstrip(".")
    return Chunk(source, no_rows(), [BrokenRow(0, "", f"stands for input left unread: {cause}")])


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, each.type) for each in schema], schema=schema)


def numbered(
    source: str, batches: Iterable[pa.RecordBatch | None], total: int | None
) -> Iterator[Chunk]:
    """Chunks of a typed file that holds `total` rows, if that is known. A None ends a chunk."""
    done = 0
    for batch in _gather(batches):
        first, done = done + 1, done + batch.num_rows
        yield Chunk(source, batch, progress=min(done / total, 1) if total else None, rows=first)
    if total is not None and done != total:
        raise DataError(f"it is damaged: it promises {total:,} rows, but holds {done:,}.")


def _gather(batches: Iterable[pa.RecordBatch | None]) -> Iterator[pa.RecordBatch]:
    """The same rows with small batches joined, since each batch costs a call to a kernel."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        if held and (batch is None or len(batch) >= FEWEST_ROWS or batch.schema != held[0].schema):
            yield from _join(held)
            held, rows, size = [], 0, 0
        if batch is None:
            continue
        held.append(batch)
        rows += batch.num_rows
        size += batch.get_total_buffer_size()
        if rows >= FEWEST_ROWS or size >= USUAL_BYTES or len(held) >= 4096:
            yield from _join(held)
            held, rows, size = [], 0, 0
    yield from _join(held)


def _join(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    try:
        return [pa.concat_batches(batches)] if len(batches) > 1 else batches
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # Dictionaries that hold nulls, or that outgrow their index type, cannot be joined.
        return batches
