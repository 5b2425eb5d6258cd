"""How much a server takes from its clients. Each limit is checked before the memory is spent."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from streambayes.errors import LimitError, UnavailableError, UsageError
from streambayes.io.limits import BATCH_BYTES, MIB
from streambayes.spelling import opt

MAX_BAD_ROWS = 2**18
"""A batch with more is refused whole, since all other producers wait while they are set aside."""

MAX_REJECTS_BYTES = 1024 * MIB
"""Once the file of rejects is this large, a batch with a bad row is refused whole."""

_SMALL_BYTES = MIB
_LARGE_MESSAGES = 8


@dataclass
class Limits:
    """The limits that options can set, and the memory that large messages hold at present."""

    message_bytes: int = 64 * MIB
    """The most that one Arrow message or HTTP body may take, as sent and once unpacked."""
    connections: int = 512
    """The most that each listener keeps open."""
    idle_seconds: float = 600
    """A connection that sends or takes nothing for this long is closed."""
    _held: int = field(default=0, init=False)
    _freed: threading.Condition = field(default_factory=threading.Condition, init=False)

    def __post_init__(self) -> None:
        if not 1024 <= self.message_bytes <= BATCH_BYTES:
            raise UsageError(f"{opt.max_message} must be from 1KiB to {BATCH_BYTES // MIB}MiB.")
        if self.connections < 1 or self.idle_seconds <= 0:
            raise UsageError(f"{opt.max_connections} and {opt.max_idle} must be above 0.")

    def check(self, size: int, what: str = "A message") -> None:
        """Raise LimitError if `size` bytes are more than one message may take."""
        if size > self.message_bytes:
            raise LimitError(
                f"{what} takes more than the limit of {self.message_bytes:,} bytes. Send smaller "
                f"batches, or raise the server's {opt.max_message}."
            )

    def connections_error(self) -> UnavailableError:
        """Return the error for a client that comes when a listener is full."""
        return UnavailableError(
            f"The server has its limit of {self.connections:,} connections. Try again, or raise "
            f"its {opt.max_connections}."
        )

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Hold memory for a message, waiting until the large messages of all clients leave enough.

        A small one never waits, so that no client can starve the others by sending slowly.
        """
        self.check(size)
        size = 0 if size <= _SMALL_BYTES else size
        most = _LARGE_MESSAGES * self.message_bytes
        with self._freed:
            if not self._freed.wait_for(lambda: self._held + size <= most, self.idle_seconds):
                raise UnavailableError("Other large messages take all the room. Send it again.")
            self._held += size
        try:
            yield
        finally:
            with self._freed:
                self._held -= size
                self._freed.notify_all()
