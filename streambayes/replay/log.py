"""Reads a log that is given in Python, in the order of its times, and feeds it to a replay."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from streambayes.engine import BadRow, Counts
from streambayes.engine.feeding import feed_chunks, read_chunks
from streambayes.io.columns.times.parser import TimeOptions
from streambayes.io.read.chunks import Chunk
from streambayes.models.core.model import Model
from streambayes.progress import ProgressBar


class ReplayTarget(ABC):
    """What a log is replayed through. `replay_log` and the command line can drive any of them."""

    counts = Counts()

    @property
    def scored_priors(self) -> Sequence[Model]:
        """The priors under which it scores each event, which is slow."""
        return ()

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
    progress: bool = True,
) -> list[str]:
    """Feed a whole log to a target, and return why each row that was skipped is bad.

    Args:
        data: Anything that `Engine.update` takes.
        target: What is fed.
        options: The replay's arguments, of which `time`, its options and `where` matter here.
        keys: The columns that are keys.
        labels: The columns that are categories.
        skip_bad: Whether to go on after a bad row, and not raise `DataError`.
        progress: Whether a long replay shows its progress.
    """
    times = None
    if options.get("time") is not None:
        from streambayes.io.read.sorting import make_sort_key

        how = TimeOptions(options.get("timezone"), options.get("time_format"))
        times = make_sort_key(options["time"], how, options.get("where"), keys, labels)
    feed, scored = partial(target.feed, skip_bad=skip_bad), target.scored_priors
    with (
        ProgressBar(wanted=progress, ticks=True) as bar,
        closing(read_chunks(data, target.columns, keys)) as chunks,
    ):
        bad_rows = feed_chunks(
            chunks, feed, target.account, times=times, scored=scored, skip_bad=skip_bad, bar=bar
        )
    return [row.reason for row in bad_rows]
