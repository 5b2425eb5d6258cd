"""The steps for one batch: dropping duplicates, making its journal entry, and adding its rows.

A batch is one delivery, or several small ones that were waiting together.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import accumulate, islice

import numpy as np
import pyarrow as pa

from streambayes.engine import BadRow, Counts
from streambayes.engine.operators import Add
from streambayes.engine.validate.bad_rows import ExcessRow
from streambayes.errors import LimitError, UsageError
from streambayes.io.arrays import decode_array
from streambayes.io.checkpoint.journal import JournalEntry
from streambayes.io.checkpoint.positions import SequenceId, SourcePositions
from streambayes.io.counts import Outcome, Outcomes
from streambayes.io.read.chunks import Chunk, are_alike, join_chunks, slice_chunk
from streambayes.server.limits import MAX_BAD_ROWS

_QUOTED_ROWS = 5

Rejection = tuple[Chunk, list[BadRow]]
"""A chunk and its bad rows. Its broken rows are rejected too."""


@dataclass(frozen=True)
class Receipt:
    """What became of a delivery's rows, for the client that sent it."""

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


@dataclass(eq=False)
class Delivery:
    """The chunks that arrive together, such as those of one HTTP request."""

    chunks: Sequence[Chunk]
    sequence_id: SequenceId | None = None
    awaited: bool = True
    """Whether its sender waits to be told that it is durable."""
    answer: Receipt | Exception | None = None
    """Set by whichever thread applies it."""

    def is_like(self, other: "Delivery") -> bool:
        """Whether two deliveries of one chunk each can be joined."""
        return are_alike(self.chunks[0], other.chunks[0])


class Batch:
    """The rows of some deliveries that their producers have not sent before, and their entry.

    Several deliveries must be alike, and their producers known. With `columns`, the entry's batches
    are trimmed for the journal. The rows of a batch that `is_refused` are only counted.
    """

    def __init__(
        self,
        deliveries: Sequence[Delivery],
        positions: SourcePositions,
        columns: Callable[[Sequence[str]], list[str]] | None,
        *,
        is_refused: bool = False,
    ) -> None:
        now, self._sent = time.time(), [_count_rows(each.chunks) for each in deliveries]
        self.rows, self.is_gathered = sum(self._sent), len(deliveries) > 1
        ids = [each.sequence_id for each in deliveries]
        sequences = [(each, rows) for each, rows in zip(ids, self._sent, strict=True) if each]
        if self.is_gathered:
            # A copy, in which one delivery may show another to be a repeat.
            names = (each.producer for each, _ in sequences)
            positions = SourcePositions(producers={n: positions.producers[n] for n in names})
        self.chunks: list[Chunk] = []
        self._new: list[int] = []
        for delivery, rows in zip(deliveries, self._sent, strict=True):
            chunks, numbered = delivery.chunks, delivery.sequence_id
            if numbered:
                chunks = _drop_duplicates(chunks, numbered, positions.unseen(numbered, rows, now))
                if self.is_gathered:
                    positions.record_sequence(numbered, rows, now)
            self.chunks += chunks
            self._new.append(_count_rows(chunks))
        given = [chunk for each in deliveries for chunk in each.chunks]
        cursors = {key: at for chunk in given for key, at in (chunk.cursors or {}).items()}
        duplicate = sum(chunk.duplicates for chunk in given) + self.rows - sum(self._new)
        self.chunks = join_chunks(self.chunks) if self.is_gathered else self.chunks
        fed = [] if is_refused else [c.batch for c in self.chunks if c.batch.num_columns]
        batches = [_trim_for_journal(batch, columns) for batch in fed] if columns else fed
        unread = sum(self._new) - sum(map(len, batches))
        self.entry = JournalEntry(batches, now, unread, duplicate, cursors, sequences)
        self._outcomes: Outcomes | None = None

    def add(self, adds: Sequence[Add], names: Sequence[str], *, is_pushed: bool) -> list[Rejection]:
        """Add the chunks to each operator's transaction, and return those with bad or broken rows.

        Clients' rows (`is_pushed`) raise LimitError if too many are bad, or they do not fit.
        """
        if self.is_gathered:
            self._outcomes = np.empty((len(adds), sum(self._new)), np.int8)
        rejections, allowed, entry, stop = [], MAX_BAD_ROWS, self.entry, 0
        for chunk in self.chunks:
            rows: list[BadRow] = []
            start, stop = stop, stop + len(chunk.batch)
            for number, add in enumerate(adds if chunk.batch.num_columns else ()):
                hold = entry.holds[number] if entry.holds else None
                marks = None if self._outcomes is None else self._outcomes[number, start:stop]
                found = add(chunk.batch, skip_bad=True, now=entry.now, hold=hold, outcomes=marks)
                own = _within_limits(chunk, found, max(allowed, 0)) if is_pushed else list(found)
                whose = reason_prefixes(names)[number] if own else ""
                rows += [replace(row, reason=whose + row.reason) for row in own] if whose else own
            if not chunk.batch.num_columns:
                rows = reject_all(chunk, "")[1]
            allowed -= len({row.position for row in rows})
            if rows or chunk.broken:
                rejections.append((chunk, rows))
        return rejections

    def receipts(
        self, counts: Sequence[Counts], rejections: Sequence[Rejection], durable: Future[None]
    ) -> list[Receipt]:
        """Return each delivery's receipt, given each operator's `counts` for the whole batch."""
        if self._outcomes is None:
            return [Receipt(counts, quote_reasons(rejections), durable)]
        owners = np.repeat(np.arange(len(self._new)), self._new)
        tally = np.zeros((len(self._new), len(counts), len(Outcome)), np.int64)
        np.add.at(tally, (owners, np.arange(len(counts))[:, None], self._outcomes), 1)
        tally[:, :, Outcome.DUPLICATE] += np.subtract(self._sent, self._new)[:, None]
        reasons: list[list[str]] = [[] for _ in self._new]
        starts = accumulate((len(chunk.batch) for chunk in self.chunks), initial=0)
        start_of = dict(zip(map(id, self.chunks), starts, strict=False))
        for chunk, rows in rejections:
            for row in rows:
                own = reasons[owners[start_of[id(chunk)] + row.position]]
                if len(own) < _QUOTED_ROWS:
                    own += quote_reasons([(chunk, [row])])
        return [
            Receipt([Counts(*each) for each in by_operator], quoted, durable)
            for by_operator, quoted in zip(tally.tolist(), reasons, strict=True)
        ]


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
