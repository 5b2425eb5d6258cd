"""The steps for one batch: dropping duplicates, making its journal entry, and adding its rows.

A batch is the chunks that arrive together, such as those of one HTTP request.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa

from streambayes.engine import BadRow, Counts
from streambayes.engine.operators import Add
from streambayes.engine.validate.bad_rows import ExcessRow
from streambayes.errors import LimitError, UsageError
from streambayes.io.arrays import decode_array
from streambayes.io.checkpoint.journal import JournalEntry
from streambayes.io.checkpoint.positions import SequenceId, SourcePositions
from streambayes.io.read.chunks import Chunk, slice_chunk
from streambayes.server.limits import MAX_BAD_ROWS

_QUOTED_ROWS = 5

Rejection = tuple[Chunk, list[BadRow]]
"""A chunk and its bad rows. Its broken rows are rejected too."""


@dataclass(frozen=True)
class Receipt:
    """What became of a batch's rows, for the client that sent it."""

    counts: Sequence[Counts]
    """One for each model."""
    reasons: Sequence[str]
    """Why the first few bad rows were rejected."""
    durable: Future[None]
    """Done when the batch may be acknowledged. Raises UnavailableError if that is never so."""

    def to_json(self) -> dict[str, object]:
        """Return the fields of an acknowledgement: the first model's counts, and all if several."""
        counts = [vars(each) for each in self.counts]
        return {**counts[0], **({"models": counts} if counts[1:] else {}), "reasons": self.reasons}


def prepare_entry(
    chunks: Sequence[Chunk],
    sequence_id: SequenceId | None,
    positions: SourcePositions,
    columns: Callable[[Sequence[str]], list[str]] | None,
    *,
    is_refused: bool = False,
) -> tuple[Sequence[Chunk], JournalEntry]:
    """Return the chunks without the rows that their producer has sent before, and their entry.

    With `columns`, the entry's batches are trimmed for the journal. The rows of a batch that
    `is_refused` are only counted.
    """
    now, rows = time.time(), _count_rows(chunks)
    cursors = {key: cursor for chunk in chunks for key, cursor in (chunk.cursors or {}).items()}
    duplicate = sum(chunk.duplicates for chunk in chunks)
    if sequence_id:
        chunks = _drop_duplicates(chunks, sequence_id, positions.unseen(sequence_id, rows, now))
        duplicate += rows - _count_rows(chunks)
    fed = [] if is_refused else [chunk.batch for chunk in chunks if chunk.batch.num_columns]
    batches = [_trim_for_journal(batch, columns) for batch in fed] if columns else fed
    unread = _count_rows(chunks) - sum(map(len, batches))
    return chunks, JournalEntry(batches, now, unread, duplicate, cursors, sequence_id, rows)


def _count_rows(chunks: Sequence[Chunk]) -> int:
    return sum(len(chunk.batch) + len(chunk.broken) for chunk in chunks)


def _drop_duplicates(
    chunks: Sequence[Chunk], sequence_id: SequenceId, spans: list[tuple[int, int]]
) -> Sequence[Chunk]:
    """Keep only the rows in `spans`, which are the producer's numbers that are new."""
    if not spans or spans == [sequence_id.span(_count_rows(chunks))]:
        return chunks if spans else []
    if len(chunks) > 1 or chunks[0].broken:
        raise UsageError("Some of these rows have arrived before. Send the others alone.")
    first = sequence_id.number
    return [slice_chunk(chunks[0], low - first, high - first) for low, high in spans]


def add_chunks(
    adds: Sequence[Add],
    chunks: Sequence[Chunk],
    entry: JournalEntry,
    names: Sequence[str],
    *,
    is_pushed: bool,
) -> list[Rejection]:
    """Add the chunks to each operator's transaction, and return those with bad or broken rows.

    A client's batch (`is_pushed`) raises LimitError if it has too many bad rows or does not fit.
    """
    rejections, allowed = [], MAX_BAD_ROWS
    for chunk in chunks:
        rows: list[BadRow] = []
        for number, add in enumerate(adds if chunk.batch.num_columns else ()):
            hold = entry.holds[number] if entry.holds else None
            found = add(chunk.batch, skip_bad=True, now=entry.now, hold=hold)
            own = _within_limits(chunk, found, max(allowed, 0)) if is_pushed else list(found)
            whose = reason_prefixes(names)[number] if own else ""
            rows += [replace(row, reason=whose + row.reason) for row in own] if whose else own
        if not chunk.batch.num_columns:
            rows = reject_all(chunk, "")[1]
        allowed -= len({row.position for row in rows})
        if rows or chunk.broken:
            rejections.append((chunk, rows))
    return rejections


def reason_prefixes(names: Sequence[str]) -> list[str]:
    """Return what each model's reasons for rejecting a row start with."""
    return [f"model {name}: " * (len(names) > 1) for name in names]


def reject_all(chunk: Chunk, reason: str) -> Rejection:
    """Mark every row of a chunk as bad."""
    return chunk, [BadRow(position, "", "", reason) for position in range(len(chunk.batch))]


def _within_limits(chunk: Chunk, found: Iterable[BadRow], allowed: int) -> list[BadRow]:
    """Return the bad rows of a client's chunk, or raise LimitError to refuse its batch."""
    rows = list(islice(found, allowed + 1))
    if len(rows) > allowed:
        raise LimitError(
            f"The batch has more than {MAX_BAD_ROWS:,} bad rows, and is refused whole. "
            f"{chunk.place_of(rows[0].position)}: {rows[0].reason}"
        )
    if excess := next((row for row in rows if isinstance(row, ExcessRow)), None):
        raise LimitError(
            f"The batch is refused whole. {chunk.place_of(excess.position)}: {excess.reason}"
        )
    return rows


def quote_reasons(rejections: Sequence[Rejection]) -> list[str]:
    """Return the place and the reason of the first few rejected rows."""
    reasons = []
    for chunk, rows in rejections[:_QUOTED_ROWS]:
        reasons += [f"{chunk.place_of(row.position)}: {row.reason}" for row in rows[:_QUOTED_ROWS]]
        reasons += [row.describe(chunk.source) for row in chunk.broken[:_QUOTED_ROWS]]
    return reasons[:_QUOTED_ROWS]


def _trim_for_journal(
    batch: pa.RecordBatch, columns: Callable[[Sequence[str]], list[str]]
) -> pa.RecordBatch:
    """Keep only the columns that are read, and decode large dictionaries.

    A dictionary would otherwise be written whole with every batch.
    """
    if len(names := columns(batch.schema.names)) < batch.num_columns:
        batch = batch.select(names or batch.schema.names[:1])
    for place, kind in enumerate(batch.schema.types):
        if pa.types.is_dictionary(kind) and len(batch[place].dictionary) > len(batch):
            values = decode_array(batch[place])
            batch = batch.set_column(place, batch.field(place).with_type(values.type), values)
    return batch
