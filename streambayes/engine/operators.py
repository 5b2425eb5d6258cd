"""The protocol of a stateful operator, such as an engine, which a server feeds and stores."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple, Protocol, runtime_checkable

import pyarrow as pa

from streambayes.engine.arguments import Change
from streambayes.engine.names import ModelTag
from streambayes.engine.time.clock import Clock
from streambayes.engine.validate.bad_rows import BadRow
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.numbers import Floats
from streambayes.io.counts import Counts, Outcomes

Edit = Callable[[StoredState], StoredState]


class Add(Protocol):
    """The function that takes batches in during a transaction."""

    def __call__(
        self,
        batch: pa.RecordBatch,
        /,
        *,
        skip_bad: bool,
        now: float | None,
        hold: float | None = None,
        outcomes: Outcomes | None = None,
    ) -> Iterable[BadRow]:
        """Return the bad and late rows. `now` stands for the wall clock, in seconds since 1970.

        `hold` is an event time that the watermark may not pass, since earlier events are waiting.
        `outcomes`, if it is given, is filled with what became of each row.
        """


class Vitals(NamedTuple):
    """The figures about an operator that are cheap to read."""

    counts: Counts
    keys: int
    """The keys held in memory, which may include some that have expired."""
    clock: Clock


class Storable(Protocol):
    """A copy of an operator's state, which can become a part of a checkpoint."""

    def stored(self) -> StoredState: ...


class Operator(Protocol):
    """Something that learns from batches, such as an `Engine` or `Experiments`.

    Equal batches in equal order must give an equal state, since a journal is replayed.
    """

    @property
    def vitals(self) -> Vitals: ...

    @property
    def tag(self) -> ModelTag | None:
        """Its name and number among the models of a command. They are stored with it."""

    @tag.setter
    def tag(self, tag: ModelTag | None) -> None: ...

    def columns(self, names: Sequence[str]) -> list[str]:
        """Return which of a source's columns are read. Raise UsageError if one is lacking."""

    def transaction(self) -> AbstractContextManager[Add]:
        """Begin a transaction. All that is added in the block is undone if it raises."""

    def account(self, counts: Counts) -> None:
        """Count rows that were in no batch: broken ones, and duplicates."""

    def freeze(self) -> Storable:
        """Return a copy for any thread to read. It must be quick, since ingest waits for it."""

    def as_stored(self, stored: StoredState) -> "Operator":
        """Return an operator without events that takes a batch as the stored one did."""

    def compare(self, stored: StoredState) -> list[Change]:
        """Return the options in which it differs from a stored state of its own kind."""

    def resume(self, stored: StoredState) -> None:
        """Go on from a stored state. Raises UsageError unless all changes carry over."""

    def rewriting(self, edit: Edit) -> AbstractContextManager[None]:
        """Replace its whole state by an edited copy, if the block ends well. Ending cannot fail."""


@runtime_checkable
class Watermarked(Protocol):
    """An operator with a watermark, which a source's backlog can hold back."""

    @property
    def has_watermark(self) -> bool: ...

    @property
    def vitals(self) -> Vitals: ...

    def event_times(self, batch: pa.RecordBatch) -> Floats: ...

    def release(self, hold: float | None = None) -> None: ...


def list_names(operators: Sequence[Operator]) -> list[str]:
    """Return each one's name. One without a tag is named by its position."""
    return [(each.tag or ModelTag(place)).name for place, each in enumerate(operators)]


def begin_transactions(operators: Sequence[Operator], stack: ExitStack) -> list[Add]:
    """Begin one transaction over them all, which ends with `stack`."""
    return [stack.enter_context(operator.transaction()) for operator in operators]
