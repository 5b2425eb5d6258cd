"""The state that ingest changes and checkpoints store, and the lock between the two."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from streambayes.engine.operators import Operator
from streambayes.engine.recovery import checkpoint_of
from streambayes.io.checkpoint.format import Checkpoint
from streambayes.io.checkpoint.positions import SourcePositions


class FairLock:
    """A lock that is granted in the order in which it was asked for.

    A plain lock goes to whichever thread is running, so a busy producer would keep it.
    """

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._waiters: deque[threading.Lock] = deque()
        self._is_held = False

    def __enter__(self) -> None:
        self._acquire(first=False)

    def __exit__(self, *_: object) -> None:
        with self._guard:
            if self._waiters:
                self._waiters.popleft().release()
            else:
                self._is_held = False

    @contextmanager
    def first(self) -> Iterator[None]:
        """Take the lock ahead of all who are waiting."""
        self._acquire(first=True)
        try:
            yield
        finally:
            self.__exit__()

    def _acquire(self, *, first: bool) -> None:
        with self._guard:
            if not self._is_held:
                self._is_held = True
                return
            ticket = threading.Lock()
            ticket.acquire()
            (self._waiters.appendleft if first else self._waiters.append)(ticket)
        ticket.acquire()


@dataclass(frozen=True)
class LiveState:
    """The operators, and the positions in the input up to which they have been fed.

    The coordinator changes both under `lock`, and the checkpointer copies both under it, so every
    checkpoint falls between two batches.
    """

    operators: list[Operator]
    """A reload changes the list, under `lock`."""
    positions: SourcePositions
    lock: FairLock = field(default_factory=FairLock)
    output_syncs: list[Callable[[], None]] = field(default_factory=list)
    """Each puts an output, such as the rejected rows, on disk."""

    def sync_outputs(self) -> None:
        """Put the outputs on disk. This comes first, since stored rows are never read again."""
        for sync in self.output_syncs:
            sync()

    def freeze(self) -> Callable[[], Checkpoint]:
        """Copy the state, which needs `lock`. The function returned encodes it, which does not."""
        copies, positions = [each.freeze() for each in self.operators], self.positions.copy()
        return lambda: checkpoint_of(copies, positions)
