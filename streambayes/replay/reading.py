"""A log that is given in Python, as chunks in the order of its times."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from streambayes.engine import BadRow, BadRowError, Counts
from streambayes.errors import DataError
from streambayes.io.batches import batches_of
from streambayes.io.chunks import Chunk, numbered, split
from streambayes.io.options import ReadOptions
from streambayes.io.rejects import note_left_out
from streambayes.io.times import TimeOptions


class Player(Protocol):
    """What a log is replayed through."""

    @property
    def counts(self) -> Counts: ...

    def columns(self, names: Sequence[str]) -> list[str]: ...

    def account(self, counts: Counts) -> None:
        """Count rows that were in no batch."""

    def feed(self, chunk: Chunk, *, skip_bad: bool) -> list[BadRow]: ...


def chunks_of(
    data: Any,
    columns: Callable[[Sequence[str]], list[str]],
    arguments: Mapping[str, Any],
    labels: Sequence[str] = (),
) -> Iterator[Chunk]:
    """`data` is a path, a glob, or anything that `Engine.update` takes."""
    chunks: Iterator[Chunk]
    by = arguments.get("by") or ()
    keys = [by] if isinstance(by, str) else by
    if isinstance(data, str | os.PathLike):
        from streambayes.io.sources import read

        chunks = read([os.fspath(data)], columns, ReadOptions(), dictionary=keys)
    else:
        needed = (b.select(columns(b.schema.names) or b.schema.names[:1]) for b in batches_of(data))
        chunks = (some for chunk in numbered("the data", needed, None) for some in split(chunk))
    if arguments.get("time") is None:
        return chunks
    from streambayes.io.sorting import in_time_order, times_to_sort_by

    how = TimeOptions(arguments.get("timezone"), arguments.get("time_format"))
    times = times_to_sort_by(arguments["time"], how, arguments.get("where"), keys, labels)
    return in_time_order(chunks, times)


def feed_all(chunks: Iterator[Chunk], player: Player, *, skip_bad: bool) -> list[str]:
    """Gives each chunk to `player.feed`. Returns why each row that was skipped is bad."""
    reasons = []
    for chunk in chunks:
        note_left_out(chunk)
        reasons += [row.describe(chunk.source) for row in chunk.broken if row.is_error]
        if reasons and not skip_bad:
            raise DataError(reasons[0])
        player.account(Counts(rejected=len(chunk.broken)))
        try:
            bad = player.feed(chunk, skip_bad=skip_bad) if chunk.batch.num_columns else []
        except BadRowError as error:
            raise DataError(_placed(chunk, error.row)) from None
        reasons += [_placed(chunk, row) for row in bad]
    return reasons


def _placed(chunk: Chunk, row: BadRow) -> str:
    return f"{chunk.place_of(row.position)}: {row.reason}"
