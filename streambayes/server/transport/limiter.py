"""What all listeners need: binding a port, counting connections and logging refusals."""

import math
import os
import socket
import threading
import time
from dataclasses import replace

from streambayes.errors import StreambayesError, UnavailableError, UsageError
from streambayes.io.limits import MIB
from streambayes.io.net.addresses import Address
from streambayes.io.write.escaping import escape_controls
from streambayes.server.context import ServerContext
from streambayes.spelling import opt

STOPPING = "The server is stopping. Send what was not acknowledged when it is back."
UNREAD = "The server had to stop before it had read all that was sent."
MAX_PENDING_REPLIES = 4096
"""With this many replies waiting, no more is read from a client."""
POLL_SECONDS = 0.1
BACKLOG = 1024
DRAIN_BYTES = 64 * MIB
"""A stopping server takes this much more from each client, which is all that sockets hold."""

_SLOT_WAIT_SECONDS = 2.0
_LOG_BURST, _LOG_SECONDS = 20, 5.0
"""After so many lines at once, the log gets one every so often."""
_REASON_CHARACTERS = 1000
_lock = threading.Lock()


class ConnectionLimiter:
    """Counts one listener's connections, and logs its refusals at a limited rate.

    It also holds the `deadline`, in `time.monotonic` seconds, by which a stopping listener must
    close.
    """

    def __init__(self, scheme: str, context: ServerContext) -> None:
        self.scheme, self.context = scheme, context
        # Dictionaries have a budget of their own. It never waits, since whoever asks for it
        # already holds memory for a message.
        self.dictionary_limits = replace(context.limits, idle_seconds=1e-9)
        self.deadline = math.inf
        self._full_since = math.inf
        self._open = self._unlogged = 0
        self._slot_freed = threading.Condition(_lock)
        self._log_tokens, self._counted_at = float(_LOG_BURST), time.monotonic()

    @property
    def is_closing(self) -> bool:
        return self.deadline < math.inf

    def enter(self) -> None:
        """Count a new connection, or raise UnavailableError if the limit is reached.

        It first waits for as long as others keep leaving, because a plain producer may have sent
        its events and gone before it could read a refusal.
        """
        with _lock:
            while self._open >= self.context.limits.connections:
                now = time.monotonic()
                is_held_up = self.context.coordinator.trouble and not self.is_closing
                self._full_since = now if is_held_up else min(self._full_since, now)
                if (left := min(self._full_since + _SLOT_WAIT_SECONDS, self.deadline) - now) <= 0:
                    raise self.context.limits.connections_error()
                self._slot_freed.wait(left)
            self._open += 1
            self.context.connections[self.scheme] += 1

    def leave(self) -> None:
        with _lock:
            self._open, self._full_since = self._open - 1, math.inf
            self.context.connections[self.scheme] -= 1
            self._slot_freed.notify_all()

    def wait_until_empty(self) -> bool:
        """Wait for all connections to leave. Returns False if the deadline came first."""
        with _lock:
            left = min(self.deadline - time.monotonic(), threading.TIMEOUT_MAX)
            return self._slot_freed.wait_for(lambda: not self._open, left)

    def idle_error(self) -> UnavailableError:
        return UnavailableError(
            f"The connection was idle for {self.context.limits.idle_seconds:g} s. Open another, or "
            f"raise the server's {opt.max_idle}."
        )

    def refuse(self, peer: str, error: Exception) -> str:
        """Count and log a refusal, and return the reason that the client may see."""
        reason = logged = str(error)[:_REASON_CHARACTERS]
        if not isinstance(error, StreambayesError):
            reason = "The request cannot be served. The server's log says why."
            logged = f"{type(error).__name__}: {logged}"
        with _lock:
            self.context.refusals[self.scheme] += 1
            now = time.monotonic()
            earned, self._counted_at = (now - self._counted_at) / _LOG_SECONDS, now
            self._log_tokens = min(self._log_tokens + earned, _LOG_BURST)
            if self._log_tokens < 1:
                self._unlogged += 1
                return reason
            more = f" {self._unlogged:,} earlier refusals are not shown." * bool(self._unlogged)
            self._log_tokens, self._unlogged = self._log_tokens - 1, 0
        self.context.log(escape_controls(f"Refused {peer}: {logged}{more}"))
        return reason


def bind(address: Address) -> socket.socket:
    """Return a listening TCP socket, or raise UsageError with the reason."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise listen_error(address, error) from None


def listen_error(address: Address, error: OSError) -> UsageError:
    why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
    option = opt.http if address.scheme == "http" else opt.listen
    return UsageError(f"Cannot listen on {address}: {why}. Give {option} another address.")
