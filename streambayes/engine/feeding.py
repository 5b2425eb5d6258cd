"""Feeds the rows of files or frames to an engine, in the order of time and with a progress bar."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.engine.validate.bad_rows import BadRow, BadRowError
from streambayes.io.batches import count_rows, iter_batches
from streambayes.io.columns.numbers import Floats
from streambayes.io.counts import Counts
from streambayes.io.read.chunks import Chunk, chunk_batches, slice_chunk, split_chunk
from streambayes.io.read.frames import are_paths, list_inputs
from streambayes.io.read.projection import ColumnLookup
from streambayes.io.write.rejects import log_skipped_rows
from streambayes.models.core.model import Model
from streambayes.progress import ProgressBar

_STEP_ROWS, _COSTLY_STEP_ROWS = 2**15, 2**7

TimeReader = Callable[[pa.RecordBatch], Floats]


@dataclass(frozen=True)
class SourceRow(BadRow):
    """A bad row of a file. Its position is its number there, and its reason says where it is."""

    def describe(self) -> str:
        return self.reason

    @classmethod
    def locate(cls, chunk: Chunk, row: BadRow) -> "SourceRow":
        """Return a bad row of a chunk's batch as one of the chunk's source."""
        (number,) = chunk.row_numbers(np.array([row.position])).tolist()
        return cls(number, row.column, row.value, f"{chunk.place_of(row.position)}: {row.reason}")


def read_chunks(
    data: Any, columns: ColumnLookup, keys: Sequence[str]
) -> Generator[Chunk, None, None]:
    """Read the needed columns of one or more paths, or of any table or stream of batches."""
    if are_paths(data):
        from streambayes.io.sources import read

        yield from read(list_inputs(data), columns, dictionary=keys)
        return
    # A batch needs a column to have a length.
    needed = (b.select(columns(b.schema.names) or b.schema.names[:1]) for b in iter_batches(data))
    for chunk in chunk_batches("the data", needed, count_rows(data)):
        yield from split_chunk(chunk)


def sort_chunks(
    chunks: Iterable[Chunk], times: TimeReader, bar: ProgressBar, share: float
) -> Generator[Chunk, None, None]:
    """Yield the rows in the order of time. Reading them first takes this `share` of the bar."""
    from streambayes.io.read.sorting import sort_by_time

    def count(chunk: Chunk) -> Chunk:
        bar.advance(0, chunk.progress and share * chunk.progress)
        return chunk

    with closing(sort_by_time(map(count, chunks), times)) as ordered:
        for chunk in ordered:
            done = share + (1 - share) * chunk.progress if chunk.progress else None
            yield replace(chunk, progress=done)


def feed_chunks(
    chunks: Iterable[Chunk],
    feed: Callable[[Chunk], Iterable[BadRow]],
    account: Callable[[Counts], None],
    *,
    times: TimeReader | None,
    scored: Sequence[Model] = (),
    skip_bad: bool,
    bar: ProgressBar,
) -> list[BadRow]:
    """Feed all chunks, and return the bad rows. Without `skip_bad`, the first of those raises.

    Args:
        chunks: The rows.
        feed: Takes a chunk, and returns or raises for its bad rows.
        account: Counts the rows that could not be parsed, and so are in no batch.
        times: Gives the times to sort by, if the rows must be in order.
        scored: The priors under which each event is scored, which is slow.
        skip_bad: Whether to go on after a row that cannot be parsed.
        bar: What shows the progress.
    """
    bad_rows: list[BadRow] = []
    with ExitStack() as files:
        step_rows, before = choose_step_rows(scored) if bar.can_be_seen else None, None
        if times:
            share = 0 if step_rows else 0.5
            chunks = files.enter_context(closing(sort_chunks(chunks, times, bar, share)))
        for chunk in chunks:
            bad_rows += _list_broken(chunk, skip_bad=skip_bad)
            account(Counts(rejected=len(chunk.broken)))
            for part in split_into_steps(chunk, step_rows, before) if step_rows else [chunk]:
                try:
                    found = feed(part) if part.batch.num_columns else ()
                except BadRowError as error:
                    raise type(error)(SourceRow.locate(part, error.row)) from None
                bad_rows += [SourceRow.locate(part, row) for row in found]
                bar.advance(len(part.batch), part.progress)
            before = chunk.progress
    return bad_rows


def _list_broken(chunk: Chunk, *, skip_bad: bool) -> list[SourceRow]:
    log_skipped_rows(chunk)
    broken = (row for row in chunk.broken if row.is_error)
    rows = [SourceRow(row.row, "", row.text, row.describe(chunk.source)) for row in broken]
    if rows and not skip_bad:
        raise BadRowError(rows[0])
    return rows


def choose_step_rows(scored: Sequence[Model]) -> int | None:
    """Return how many rows to score with these priors between moves of the bar, if any."""
    if not scored:
        return None
    return _COSTLY_STEP_ROWS if any(each.has_costly_predictive for each in scored) else _STEP_ROWS


def split_into_steps(chunk: Chunk, rows: int, before: float | None) -> Iterator[Chunk]:
    """Yield parts of at most `rows` rows, whose progress rises from `before` to the chunk's."""
    count, after = len(chunk.batch), chunk.progress
    for start in range(0, max(count, 1), rows):
        left = max(count - start - rows, 0) / max(count, 1)
        progress = after and after - left * (after - (before or 0))
        yield replace(slice_chunk(chunk, start, min(start + rows, count)), progress=progress)
