"""Clear errors for a forked child, which has its parent's objects but none of its threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from streambayes.errors import UsageError

_ADVICE = (
    'Start processes with multiprocessing.get_context("spawn") or "forkserver", and make it in '
    "the process that uses it."
)


def require_process(owner: int, what: str) -> None:
    """Raise UsageError unless this process has the id `owner`. `what` names the object in use."""
    if os.getpid() != owner:
        raise UsageError(
            f"{what} cannot be used in a child process made by fork, which has none of its "
            f"parent's threads. {_ADVICE}"
        )


class ProcessLock:
    """A lock that raises in a forked child, where its holder may be a thread that is gone."""

    def __init__(self, what: str) -> None:
        self._what, self._owner, self._lock = what, os.getpid(), threading.Lock()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that made the lock."""
        return os.getpid() != self._owner

    def require_own(self) -> None:
        """Raise UsageError in a forked child."""
        require_process(self._owner, self._what)

    @contextmanager
    def held_within(self, seconds: float) -> Iterator[None]:
        """Hold the lock, or raise TimeoutError. A debugger may print what its own thread holds."""
        self.require_own()
        if not self._lock.acquire(timeout=seconds):
            raise TimeoutError("an update or a query is in progress.")
        try:
            yield
        finally:
            self._lock.release()

    def __enter__(self) -> None:
        self.require_own()
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
