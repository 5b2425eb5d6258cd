"""Reads a log that is given in Python, in the order of its times, and feeds it to a replay."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from streambayes.engine import BadRow, BadRowError, Counts
from streambayes.errors import DataError
from streambayes.io.batches import iter_batches
from streambayes.io.columns.times.parser import TimeOptions
from streambayes.io.read.chunks import Chunk, chunk_batches, split_chunk
from streambayes.io.read.options import ReadOptions
from streambayes.io.write.rejects import log_skipped_rows


class ReplayTarget(ABC):
    """What a log is replayed through. `replay_log` and the command line can drive any of them."""

    counts = Counts()

    def account(self, counts: Counts) -> None:
        """Count rows that were in no batch."""
        self.counts += counts

    @abstractmethod
    def columns(self, names: Sequence[str]) -> list[str]:
        """Say which of a source's columns are read."""

    @abstractmethod
    def feed(self, chunk: Chunk, *, skip_bad: bool) -> list[BadRow]:
        """Take the next rows. A bad one raises `BadRowError`, or with `skip_bad` is returned."""


def replay_log(
    data: Any,
    target: ReplayTarget,
    options: Mapping[str, Any],
    keys: Sequence[str],
    labels: Sequence[str] = (),
    *,
    skip_bad: bool = False,
) -> list[str]:
    """Feed a whole log to a target, and return why each row that was skipped is bad.

    Args:
        data: A path, a glob, or anything that `Engine.update` takes.
        target: What is fed.
        options: The replay's arguments, of which `time`, its options and `where` matter here.
        keys: The columns that are keys.
        labels: The columns that are categories.
        skip_bad: Whether to go on after a bad row, and not raise `DataError`.
    """
    chunks = _read_chunks(data, target, keys)
    if options.get("time") is not None:
        from streambayes.io.read.sorting import make_sort_key, sort_by_time

        how = TimeOptions(options.get("timezone"), options.get("time_format"))
        times = make_sort_key(options["time"], how, options.get("where"), keys, labels)
        chunks = sort_by_time(chunks, times)
    reasons = []
    for chunk in chunks:
        log_skipped_rows(chunk)
        reasons += [row.describe(chunk.source) for row in chunk.broken if row.is_error]
        if reasons and not skip_bad:
            raise DataError(reasons[0])
        target.account(Counts(rejected=len(chunk.broken)))
        try:
            bad = target.feed(chunk, skip_bad=skip_bad) if chunk.batch.num_columns else []
        except BadRowError as error:
            raise DataError(describe_bad_row(chunk, error.row)) from None
        reasons += [describe_bad_row(chunk, row) for row in bad]
    return reasons


def describe_bad_row(chunk: Chunk, row: BadRow) -> str:
    """Say where in its source a bad row is, and what is wrong with it."""
    return f"{chunk.place_of(row.position)}: {row.reason}"


def _read_chunks(data: Any, target: ReplayTarget, keys: Sequence[str]) -> Iterator[Chunk]:
    if isinstance(data, str | os.PathLike):
        from streambayes.io.sources import read

        return read([os.fspath(data)], target.columns, ReadOptions(), dictionary=keys)
    # A batch needs a column to have a length.
    needed = (
        b.select(target.columns(b.schema.names) or b.schema.names[:1]) for b in iter_batches(data)
    )
    return chain.from_iterable(map(split_chunk, chunk_batches("the data", needed, None)))
