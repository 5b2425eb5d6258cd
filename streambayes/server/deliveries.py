"""What a hub does with the chunks that arrive together."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa

from streambayes.engine import BadRow, Counts
from streambayes.engine.counts import ExcessRow
from streambayes.engine.subject import Add
from streambayes.errors import LimitError, UsageError
from streambayes.io.arrays import plain
from streambayes.io.chunks import Chunk, part
from streambayes.io.state.journal import Entry
from streambayes.io.state.positions import Positions, Stamp
from streambayes.server.limits import BAD_ROWS

_QUOTED_ROWS = 5


@dataclass(frozen=True)
class Receipt:
    """What became of a batch's rows."""

    counts: Sequence[Counts]
    """One for each model."""
    reasons: Sequence[str]
    """Those of the first rows that were set aside."""
    durable: Future[None]
    """Done when the batch may be acknowledged. Raises UnavailableError if that is never so."""


def entry_of(
    chunks: Sequence[Chunk],
    stamp: Stamp | None,
    positions: Positions,
    columns: Callable[[Sequence[str]], list[str]] | None,
    *,
    is_unfit: bool,
) -> tuple[Sequence[Chunk], Entry]:
    """The rows that are new, and their record. With `columns` it is fit for the journal."""
    now, rows = time.time(), row_count(chunks)
    marks = {key: mark for chunk in chunks for key, mark in (chunk.marks or {}).items()}
    duplicate = sum(chunk.duplicates for chunk in chunks)
    if stamp:
        chunks = unseen_part(chunks, stamp, positions.unseen(stamp, rows, now))
        duplicate += rows - row_count(chunks)
    fed = [] if is_unfit else [chunk.batch for chunk in chunks if chunk.batch.num_columns]
    batches = [lean(batch, columns) for batch in fed] if columns else fed
    unread = row_count(chunks) - sum(map(len, batches))
    return chunks, Entry(batches, now, unread, duplicate, marks, stamp, rows)


def row_count(chunks: Sequence[Chunk]) -> int:
    return sum(len(chunk.batch) + len(chunk.broken) for chunk in chunks)


def unseen_part(
    chunks: Sequence[Chunk], stamp: Stamp, spans: list[tuple[int, int]]
) -> Sequence[Chunk]:
    if not spans or spans == [stamp.span(row_count(chunks))]:
        return chunks if spans else []
    if len(chunks) > 1 or chunks[0].broken:
        raise UsageError("Some of these rows have arrived before. Send the others alone.")
    return [part(chunks[0], low - stamp.number, high - stamp.number) for low, high in spans]


def bad_rows_of(
    adds: Sequence[Add],
    chunks: Sequence[Chunk],
    entry: Entry,
    unfit: str | None,
    *,
    is_pushed: bool,
) -> list[tuple[Chunk, list[BadRow]]]:
    """Gives the chunks to the models, and returns those that have bad or broken rows."""
    found, left = [], BAD_ROWS
    for chunk in chunks:
        found.append(
            (chunk, rows := _bad_rows(adds, chunk, entry, unfit, left, is_pushed=is_pushed))
        )
        left -= len({row.position for row in rows})
    return [(chunk, rows) for chunk, rows in found if rows or chunk.broken]


def _bad_rows(
    adds: Sequence[Add],
    chunk: Chunk,
    entry: Entry,
    unfit: str | None,
    left: int,
    *,
    is_pushed: bool,
) -> list[BadRow]:
    if unfit or not chunk.batch.num_columns:
        return [BadRow(position, "", "", unfit or "") for position in range(len(chunk.batch))]
    rows: list[BadRow] = []
    for number, add in enumerate(adds):
        hold = entry.holds[number] if entry.holds else None
        found = add(chunk.batch, skip_bad=True, now=entry.now, hold=hold)
        own = list(islice(found, max(left, 0) + 1 if is_pushed else None))
        if is_pushed and len(own) > max(left, 0):
            raise LimitError(
                f"The batch has more than {BAD_ROWS:,} bad rows, and is refused whole. "
                f"{chunk.place_of(own[0].position)}: {own[0].reason}"
            )
        if is_pushed and (excess := next((r for r in own if isinstance(r, ExcessRow)), None)):
            raise LimitError(
                f"The batch is refused whole. {chunk.place_of(excess.position)}: {excess.reason}"
            )
        whose = f"model {number}: " * (len(adds) > 1)
        rows += [replace(row, reason=whose + row.reason) for row in own] if whose else own
    return rows


def first_reasons(bad: Sequence[tuple[Chunk, Sequence[BadRow]]]) -> list[str]:
    reasons = []
    for chunk, rows in bad[:_QUOTED_ROWS]:
        reasons += [f"{chunk.place_of(row.position)}: {row.reason}" for row in rows[:_QUOTED_ROWS]]
        broken = chunk.broken[:_QUOTED_ROWS]
        reasons += [f"{chunk.source}, row {row.row}: the row {row.problem}." for row in broken]
    return reasons[:_QUOTED_ROWS]


def lean(batch: pa.RecordBatch, columns: Callable[[Sequence[str]], list[str]]) -> pa.RecordBatch:
    """As the journal takes it. A dictionary would be written whole with every batch."""
    if len(names := columns(batch.schema.names)) < batch.num_columns:
        batch = batch.select(names or batch.schema.names[:1])
    for place, kind in enumerate(batch.schema.types):
        if pa.types.is_dictionary(kind) and len(batch[place].dictionary) > len(batch):
            values = plain(batch[place])
            batch = batch.set_column(place, batch.field(place).with_type(values.type), values)
    return batch
