"""The present time as SQL expressions see it.

The replay of a journal sets it back to when each batch came, so that `now()` gives the same value.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_frozen: ContextVar[float | None] = ContextVar("frozen", default=None)


def now() -> float:
    """Return the seconds since the epoch: the frozen time if there is one, or else the real one."""
    return _frozen.get() or time.time()


@contextmanager
def freeze(moment: float | None) -> Iterator[None]:
    """Make `now` return this time inside the block. None leaves the clock running."""
    token = _frozen.set(moment)
    try:
        yield
    finally:
        _frozen.reset(token)
