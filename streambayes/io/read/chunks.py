"""The chunk, which every reader yields: a batch of rows, with where each of them came from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.errors import DataError
from streambayes.io.arrays import Positions, from_numpy, from_texts
from streambayes.io.limits import MIB

MIN_CHUNK_ROWS = 1 << 16
MAX_CHUNK_ROWS = 1 << 18
TARGET_CHUNK_BYTES = 32 * MIB
_MAX_JOINED, _FIRST_CHUNKS = 4096, 16
_BROKEN_ROW_BYTES = 512
NO_BATCH = pa.RecordBatch.from_arrays([], [])
"""The batch of a chunk that carries only cursors, counts or broken rows."""


@dataclass(frozen=True)
class BrokenRow:
    """A row of the input that is in no batch, usually because it could not be split into columns.

    Attributes:
        row: Its number in the source.
        text: The row as it was written.
        problem: What is wrong, worded to follow "the row".
        is_error: False for a row that is known to be no event, such as a row of totals. It is
            counted and reported, but stops no run.
    """

    row: int
    text: str
    problem: str
    is_error: bool = True

    def describe(self, source: str) -> str:
        """Return a sentence that says where the row is and what is wrong with it."""
        return f"{source}, row {self.row}: the row {self.problem}."


@dataclass(frozen=True)
class Chunk:
    """A batch of rows from a source, with their origin. It may have neither rows nor columns.

    Attributes:
        source: The name of the source in messages, or a summary if the rows come from several.
        batch: The rows.
        broken: The rows among them that could not be put in the batch.
        progress: The fraction of all input that is done, or None if its size is not known.
        rows: The number of the batch's first row, or of each row if they are not consecutive.
        lines: Each row as it was written, if the batch's columns are only a part of it.
        sources: Each row's source, as a dictionary array, if there are several.
        cursors: The source positions that hold once this chunk and all before it are applied.
            They are JSON values by key, where None deletes the key. Without them, the end of the
            chunk is not a safe place to stop.
        duplicates: How many rows were skipped because they had been read before.
        filtered: How many rows were skipped because the filter rules them out.
        behind: How many bytes of files or messages of Kafka wait to be read.
        gaps: Descriptions of input that a live source has just found to be lost.
        unreadable: Descriptions of all that a live source cannot read at present, or None if that
            has not changed.
        source_id: The source that `split_id` and `backlog` belong to.
        split_id: The split that the rows come from. A split is a part of a source that is read in
            order, such as a log or a partition of a topic.
        backlog: The splits that still have unread rows after this chunk.
    """

    source: str
    batch: pa.RecordBatch = field(default_factory=lambda: NO_BATCH)
    broken: list[BrokenRow] = field(default_factory=list)
    progress: float | None = None
    rows: int | Positions = 1
    lines: pa.Array | None = None
    sources: pa.Array | None = None
    cursors: Mapping[str, Any] | None = None
    duplicates: int = 0
    behind: int | None = None
    gaps: Sequence[str] = ()
    unreadable: Sequence[str] | None = None
    source_id: str | None = None
    split_id: str | None = None
    backlog: frozenset[str] = frozenset()
    filtered: int = 0

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it holds."""
        return int(self.batch.get_total_buffer_size()) + _BROKEN_ROW_BYTES * len(self.broken)

    def source_of(self, position: int) -> str:
        """Return the source of the row at this position in the batch."""
        return self.source if self.sources is None else str(self.sources[position].as_py())

    def place_of(self, position: int) -> str:
        """Describe where the row at this position is, as in "events.csv, row 12"."""
        return f"{self.source_of(position)}, row {self.row_numbers(np.array([position]))[0]}"

    def row_numbers(self, positions: Positions) -> Positions:
        """Return the numbers by which a user would find the rows at these positions in the file.

        In CSV that is the row in a spreadsheet, where title rows, the header and blank rows count.
        It is the line number, unless a cell holds a line break. In JSON lines it is the line. In
        Parquet and Arrow the first row is 1.
        """
        positions = np.asarray(positions, np.int64)
        return positions + self.rows if isinstance(self.rows, int) else self.rows[positions]


def split_chunk(chunk: Chunk) -> Iterator[Chunk]:
    """Yield the chunk in even parts of at most `MAX_CHUNK_ROWS`."""
    count = chunk.batch.num_rows
    if count <= MAX_CHUNK_ROWS:
        yield chunk
        return
    size = ceil(count / ceil(count / MAX_CHUNK_ROWS))
    for start in range(0, count, size):
        yield slice_chunk(chunk, start, start + size)


def slice_chunk(chunk: Chunk, start: int, stop: int) -> Chunk:
    """Return a range of the rows, with the broken rows that lie among them or just after them."""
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
        cursors=chunk.cursors if stop >= count else None,
        duplicates=chunk.duplicates if stop >= count else 0,
    )


def renumber_chunk(chunk: Chunk, first: int) -> Chunk:
    """Return a chunk whose rows were numbered from 0, with them numbered from `first`."""
    broken = [replace(row, row=row.row + first) for row in chunk.broken]
    return replace(chunk, broken=broken, rows=chunk.rows + first)


def concat_chunks(chunks: Sequence[Chunk]) -> Chunk:
    """Join successive chunks of one source. Those that have rows must have the same columns."""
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


def join_small_chunks(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Join the successive small chunks of any sources, since each chunk costs a call to a kernel.

    Only those with nothing but rows, in the same columns, are joined. The first few stay apart, as
    it is the first file's numbers that decide a column's unit.
    """
    held: list[Chunk] = []
    rows = size = 0
    try:
        for number, chunk in enumerate(chunks):
            is_small = 0 < len(chunk.batch) < MIN_CHUNK_ROWS // 4 and not chunk.broken
            is_small &= number >= _FIRST_CHUNKS
            is_full = (
                rows >= MIN_CHUNK_ROWS or size >= TARGET_CHUNK_BYTES or len(held) >= _MAX_JOINED
            )
            if held and (is_full or not (is_small and are_alike(held[0], chunk))):
                yield from join_chunks(held)
                held, rows, size = [], 0, 0
            if is_small:
                held.append(chunk)
                rows, size = rows + len(chunk.batch), size + chunk.batch.nbytes
            else:
                yield chunk
    except Exception:
        # The rows before a failure count.
        yield from join_chunks(held)
        raise
    yield from join_chunks(held)


def are_alike(first: Chunk, second: Chunk) -> bool:
    """Whether two chunks have the same columns, so that `join_chunks` takes them."""
    has_same_columns = first.batch.schema.equals(second.batch.schema, check_metadata=True)
    return has_same_columns and (first.lines is None) == (second.lines is None)


def join_chunks(chunks: list[Chunk]) -> list[Chunk]:
    """Join chunks that are alike and have no broken rows, unless Arrow cannot."""
    batches = _concat_if_possible([chunk.batch for chunk in chunks])
    if len(batches) == len(chunks):
        return chunks
    names = list(dict.fromkeys(chunk.source for chunk in chunks))
    numbers = {name: number for number, name in enumerate(names)}
    sizes = [len(chunk.batch) for chunk in chunks]
    sources = np.repeat(np.array([numbers[chunk.source] for chunk in chunks], np.int32), sizes)
    lines = [chunk.lines for chunk in chunks if chunk.lines is not None]
    joined = Chunk(
        describe_sources(names[0], len(names)),
        batches[0],
        progress=chunks[-1].progress,
        rows=np.concatenate([c.row_numbers(np.arange(len(c.batch))) for c in chunks]),
        lines=pa.concat_arrays(lines) if lines else None,
        sources=pa.DictionaryArray.from_arrays(from_numpy(sources), from_texts(names)),
    )
    return [joined]


def describe_sources(first: str, count: int) -> str:
    """Return the `source` of a chunk whose rows come from so many sources."""
    return first + f" and {count - 1:,} more" * (count > 1)


def error_chunk(source: str, error: Exception) -> Chunk:
    """Report an error of a whole source as a broken row 0, for a source that must go on."""
    cause = str(error).removeprefix(f"{source}: ").rstrip(".")
    broken = BrokenRow(0, "", f"stands for input left unread: {cause}")
    return Chunk(source, broken=[broken])


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    """Return a batch with these columns and no rows."""
    return pa.RecordBatch.from_arrays([pa.nulls(0, each.type) for each in schema], schema=schema)


def chunk_batches(
    source: str, batches: Iterable[pa.RecordBatch | int | None], total: int | None
) -> Iterator[Chunk]:
    """Number the batches of a binary file, and join small ones into chunks.

    A None among the batches ends a chunk early, and a number stands for so many filtered rows.
    `total` is the number of rows that the file promises, if it is known.
    """
    done = 0
    for part in _coalesce(batches):
        first, done = done + 1, done + (part if isinstance(part, int) else len(part))
        progress = min(done / total, 1) if total else None
        if isinstance(part, int):
            yield Chunk(source, progress=progress, filtered=part)
        else:
            yield Chunk(source, part, progress=progress, rows=first)
    if total is not None and done != total:
        raise DataError(f"it is damaged: it promises {total:,} rows, but holds {done:,}.")


def _coalesce(batches: Iterable[pa.RecordBatch | int | None]) -> Iterator[pa.RecordBatch | int]:
    """Yield the same rows with small batches joined, since each batch costs a call to a kernel."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        if batch is None or isinstance(batch, int):
            yield from _concat_if_possible(held)
            yield from [batch] if batch else []
            held, rows, size = [], 0, 0
            continue
        if held and (len(batch) >= MIN_CHUNK_ROWS or batch.schema != held[0].schema):
            yield from _concat_if_possible(held)
            held, rows, size = [], 0, 0
        held.append(batch)
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        if rows >= MIN_CHUNK_ROWS or size >= TARGET_CHUNK_BYTES or len(held) >= _MAX_JOINED:
            yield from _concat_if_possible(held)
            held, rows, size = [], 0, 0
    yield from _concat_if_possible(held)


def _concat_if_possible(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    try:
        return [pa.concat_batches(batches)] if len(batches) > 1 else batches
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # Dictionaries that hold nulls, or that outgrow their index type, cannot be joined.
        return batches
