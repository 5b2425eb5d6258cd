"""What a server and a state folder need of the thing that they feed, such as an engine."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from streambayes.engine.clock import Clock
from streambayes.engine.counts import BadRow, Counts
from streambayes.io.state.checkpoint import Stored
from streambayes.io.wanted import WantedColumns


class Add(Protocol):
    def __call__(
        self,
        batch: pa.RecordBatch,
        /,
        *,
        skip_bad: bool,
        now: float | None,
        hold: float | None = None,
    ) -> Iterable[BadRow]:
        """Returns the bad and late rows. `now` stands for the wall clock, in seconds since 1970.

        `hold` is an event time that the watermark may not pass, since earlier events are waiting.
        """


class Vitals(NamedTuple):
    counts: Counts
    keys: int
    """Those held in memory, which may include some that have expired."""
    clock: Clock


class Storable(Protocol):
    def stored(self) -> Stored: ...


class Subject(Protocol):
    """Equal batches in equal order must give an equal state, since a journal is replayed."""

    @property
    def vitals(self) -> Vitals: ...

    def columns(self, names: Sequence[str]) -> list[str]:
        """Which of a source's columns are read. Raises UsageError if one is lacking."""

    def transaction(self) -> AbstractContextManager[Add]:
        """All that is added in the block is undone if it raises."""

    def account(self, counts: Counts) -> None:
        """Count rows that were in no batch: broken ones, and duplicates."""

    def freeze(self) -> Storable:
        """A copy for any thread to read. It is quick to make, since ingest waits for it."""

    def as_stored(self, stored: Stored) -> "Subject":
        """One without events, that takes a batch as the stored one did. This one, if it does."""

    def restore(self, stored: Stored) -> None:
        """Take in a stored state. Raises UsageError if it was made with other options."""


def begin(subjects: Sequence[Subject], stack: ExitStack) -> list[Add]:
    """One transaction over them all, which ends with `stack`."""
    return [stack.enter_context(subject.transaction()) for subject in subjects]


def columns_for(subjects: Sequence[Subject], **options: Any) -> WantedColumns:
    """The columns that any of them reads. `options` are those of `WantedColumns`."""
    return WantedColumns(*(subject.columns for subject in subjects), **options)
