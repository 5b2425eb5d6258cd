"""The listener for tcp:// and unix://, which take Arrow IPC streams, with a thread for each client.

`SocketListener` accepts clients, an `AcceptedSocket` sends one client's replies, and its
`SocketReader` receives that client's messages.
"""

import errno
import json
import math
import os
import select
import socket
import ssl
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from streambayes.errors import DataError, UnavailableError, UsageError
from streambayes.io.net.addresses import Address
from streambayes.io.net.sockets import DuplexSocket
from streambayes.io.read.formats.ipc_messages import CONTINUATION
from streambayes.server.context import ServerContext
from streambayes.server.transport.decoder import SMALL_BYTES, check_header_size
from streambayes.server.transport.limiter import (
    BACKLOG,
    DRAIN_BYTES,
    MAX_PENDING_REPLIES,
    POLL_SECONDS,
    STOPPING,
    UNREAD,
    ConnectionLimiter,
    bind,
    listen_error,
)
from streambayes.server.transport.session import ProducerSession
from streambayes.spelling import opt

_BUFFER_BYTES = 1 << 15
_GRACE_SECONDS, _MIN_BYTES_A_SECOND = 10.0, 1 << 17
"""After a grace period a large body must keep up this rate, since it holds reserved memory."""
_TICK_SECONDS = 1.0
_HTTP_STARTS = (b"GET ", b"POST", b"PUT ", b"HEAD", b"OPTI", b"PRI ")
_CUT_SHORT = "it is cut short in the middle of a message. The batches before that were taken."
_HANDSHAKE_SECONDS = 10.0
_LINGER_SECONDS = 2.0
_UNSENT_BYTES = 1 << 18
_HTTP_HEAD = b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\n\r\n"


def listen(address: Address, context: ServerContext) -> "SocketListener":
    """Start listening on a TCP port or a Unix socket."""
    if address.scheme == "tcp":
        bound = bind(address)
        return SocketListener(bound, replace(address, port=bound.getsockname()[1]), context)
    try:
        return SocketListener(_bind_unix(address), address, context)
    except OSError as error:
        raise listen_error(address, error) from None


def _bind_unix(address: Address) -> socket.socket:
    """Return a Unix socket that only this user can reach, replacing one left by a crash."""
    path = Path(address.host)
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(address.host) == errno.ECONNREFUSED:
                path.unlink()
    elif os.path.lexists(path):
        raise UsageError(f"Cannot listen on {address}: that is a file. Give another path.")
    bound = socket.socket(socket.AF_UNIX)
    try:
        bound.bind(address.host)
        # No one can connect before `listen`, so the wider permissions are never of use.
        path.chmod(0o600)
        bound.listen(BACKLOG)
    except OSError:
        bound.close()
        raise
    return bound


class SocketListener:
    """Accepts clients on a thread of its own.

    Closing the stop pipe wakes that thread, and every connection that is waiting for its client.
    """

    def __init__(self, bound: socket.socket, address: Address, context: ServerContext) -> None:
        self.url = str(address)
        self._socket = bound
        self._limiter = ConnectionLimiter(address.scheme, context)
        self._path = Path(address.host).absolute() if address.scheme == "unix" else None
        self._tls = None if self._path else context.access.tls_context()
        if self._tls:
            # A ticket would lie unread at a plain producer, whose closing would then be a reset.
            self._tls.num_tickets = 0
        self._connections: set[AcceptedSocket] = set()
        self._count = 0
        self._stop_pipe, self._stop_pipe_writer = os.pipe()
        bound.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="streambayes-accept", daemon=True)
        self._thread.start()

    def drain(self, deadline: float) -> None:
        if self._limiter.is_closing:
            return
        self._limiter.deadline = deadline
        os.close(self._stop_pipe_writer)
        self._thread.join()
        if self._limiter.wait_until_empty():
            os.close(self._stop_pipe)
        for connection in list(self._connections):
            connection.abort()

    def _run(self) -> None:
        """Accept clients until the listener is drained."""
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        poll.register(self._stop_pipe, select.POLLIN)
        while not self._limiter.is_closing:
            poll.poll()
            self._accept()
        if self._path:
            with suppress(OSError):
                self._path.unlink()
        # Those that are waiting to be accepted may have sent all they have, and gone.
        for _ in range(BACKLOG):
            if not self._accept():
                break
        self._socket.close()

    def _accept(self) -> bool:
        """Accept or refuse one client. Returns whether one was waiting."""
        try:
            accepted, source = self._socket.accept()
        except BlockingIOError:
            return False
        except OSError as error:
            self._limiter.refuse("a connection", UnavailableError(f"{error.strerror}."))
            time.sleep(POLL_SECONDS)
            return False
        self._count += 1
        peer = f"{self.url} #{self._count}" if self._path else str(Address("tcp", *source[:2]))
        try:
            self._limiter.enter()
        except UnavailableError as error:
            reason = _encode_refusal(self._limiter, peer, error)
            with accepted, suppress(OSError):
                accepted.send(b"" if self._tls else reason, socket.MSG_DONTWAIT)
            return True
        connection = AcceptedSocket(accepted, peer, self._limiter, self._stop_pipe)
        self._connections.add(connection)
        try:
            threading.Thread(target=self._serve, args=[connection], name=peer, daemon=True).start()
        except RuntimeError as error:
            self._limiter.refuse(peer, error)
            accepted.close()
            self._forget(connection)
        return True

    def _serve(self, connection: "AcceptedSocket") -> None:
        try:
            connection.serve(self._tls)
        finally:
            self._forget(connection)

    def _forget(self, connection: "AcceptedSocket") -> None:
        self._connections.discard(connection)
        self._limiter.leave()


class AcceptedSocket:
    """One client's socket, from its TLS handshake to its last reply.

    A plain producer is sent nothing but a refusal. If it closed with replies unread, the connection
    would be reset, and its system would drop the events that it had yet to send.
    """

    def __init__(
        self, accepted: socket.socket, peer: str, limiter: ConnectionLimiter, stop_pipe: int
    ) -> None:
        self._socket, self._peer = accepted, peer
        self._limiter, self._stop_pipe = limiter, stop_pipe
        self._duplex = DuplexSocket(accepted)
        self._lock = threading.Lock()
        self._waiting: deque[tuple[bytes, Future[None] | None]] = deque()
        self._unsent = bytearray()
        self._failure: Exception | None = None
        """Why a batch that was applied cannot be acknowledged."""
        self._can_reply = True
        """False in the middle of a TLS handshake, whose own alert gives the reason."""

    def serve(self, tls: ssl.SSLContext | None) -> None:
        """Run the client's session, tell it the reason for any refusal, and close."""
        limiter = self._limiter
        is_trusted = limiter.scheme == "unix" or bool(tls and tls.verify_mode == ssl.CERT_REQUIRED)
        session = ProducerSession(limiter, self._peer, self._queue_reply, is_trusted=is_trusted)
        try:
            if tls is None or self._handshake(tls):
                session.run(SocketReader(self._duplex, limiter, self._stop_pipe, self._before_wait))
                self._wait_for_replies(0, 0)
        except Exception as error:
            self._refuse(error)
        finally:
            self._duplex.close()

    def abort(self) -> None:
        self._duplex.shut()

    def _handshake(self, tls: ssl.SSLContext) -> bool:
        """Start TLS. Returns False if the client left without a word, as a port check does."""
        seconds = min(_HANDSHAKE_SECONDS, self._limiter.context.limits.idle_seconds)
        self._duplex.wait(select.POLLIN, seconds, self._stop_pipe)
        try:
            if not (first := self._socket.recv(1, socket.MSG_PEEK)):
                return False
            if first != b"\x16":
                raise UsageError("This port takes only TLS. Connect with it.")
            secured = tls.wrap_socket(self._socket, True, do_handshake_on_connect=False)
            self._duplex, self._can_reply = DuplexSocket(secured), False
            secured.settimeout(seconds)
            try:
                secured.do_handshake()
                self._can_reply = True
            finally:
                secured.setblocking(False)
        except (BlockingIOError, TimeoutError):
            raise UnavailableError("The TLS handshake did not come in time.") from None
        except OSError as error:
            why = getattr(error, "verify_message", None) or getattr(error, "reason", None) or error
            raise DataError(f"The TLS handshake failed: {why}.") from None
        return True

    def _queue_reply(self, reply: dict[str, Any] | None, durable: Future[None] | None) -> None:
        self._waiting.append((_encode_line(reply) if reply else b"", durable))
        if durable:
            durable.add_done_callback(lambda _: self._send_ready())
        else:
            self._send_ready()
        self._wait_for_replies(MAX_PENDING_REPLIES, _UNSENT_BYTES)

    def _send_ready(self) -> None:
        """Send the replies that are ready, as far as the socket takes them without waiting.

        The checkpointer's thread calls this too, when a batch has become durable.
        """
        with self._lock:
            while self._waiting and not self._failure:
                reply, durable = self._waiting[0]
                if durable and not durable.done():
                    break
                if durable and durable.exception():
                    self._failure = UnavailableError(str(durable.exception()))
                else:
                    self._unsent += reply
                    self._waiting.popleft()
            try:
                while self._unsent and (count := self._duplex.send(self._unsent)):
                    del self._unsent[:count]
            except OSError:
                self._unsent.clear()

    def _before_wait(self) -> int:
        """Send what is left to send, and return the poll events that sending waits for."""
        if self._unsent:
            self._send_ready()
        if self._failure:
            raise self._failure
        return select.POLLOUT if self._unsent else 0

    def _wait_for_replies(self, waiting: int, unsent: int, seconds: float | None = None) -> None:
        """Wait until at most `waiting` replies and `unsent` bytes are left."""
        due = time.monotonic() + (seconds or self._limiter.context.limits.idle_seconds)
        while True:
            with self._lock:
                if self._failure:
                    raise self._failure
                first = self._waiting[0][1] if self._waiting else None
                is_blocked = len(self._unsent) > unsent
                if len(self._waiting) <= waiting and not is_blocked:
                    return
            if time.monotonic() > self._limiter.deadline:
                raise UnavailableError(STOPPING)
            if is_blocked and time.monotonic() > due:
                raise UnavailableError("The producer does not read its acknowledgements.")
            if is_blocked:
                self._duplex.wait(select.POLLOUT, POLL_SECONDS)
            elif first:
                wait([first], POLL_SECONDS)
            self._send_ready()

    def _refuse(self, error: Exception) -> None:
        """Send the reason for a refusal, after the acknowledgements of all earlier batches."""
        try:
            self._wait_for_replies(0, _UNSENT_BYTES, _LINGER_SECONDS)
        except UnavailableError as failure:
            error = failure
        refusal = _encode_refusal(self._limiter, self._peer, error)
        with self._lock:
            self._waiting.clear()
            self._failure = None
            self._unsent += refusal * self._can_reply
        with suppress(UnavailableError, OSError):
            self._send_ready()
            self._wait_for_replies(0, 0, _LINGER_SECONDS)
            self._duplex.shut(socket.SHUT_WR)
            self._linger()

    def _linger(self) -> None:
        """Discard what the client still sends, for a while.

        Closing with bytes unread would reset the connection, and the client might lose the reason.
        """
        limiter = self._limiter
        due = time.monotonic() + (POLL_SECONDS if limiter.is_closing else _LINGER_SECONDS)
        while (
            self._duplex.discard() and (left := min(due, limiter.deadline) - time.monotonic()) > 0
        ):
            self._duplex.wait(select.POLLIN, min(left, POLL_SECONDS))


def _encode_line(reply: dict[str, Any]) -> bytes:
    return json.dumps(reply).encode() + b"\n"


def _encode_refusal(limiter: ConnectionLimiter, peer: str, error: Exception) -> bytes:
    """Log a refusal, and return it as the line that the client is sent."""
    reason = STOPPING if str(error) == STOPPING else limiter.refuse(peer, error)
    kinds = {UnavailableError: "unavailable", UsageError: "usage"}
    kind = next((name for each, name in kinds.items() if isinstance(error, each)), "data")
    reply = _encode_line({"error": reason, "kind": kind, "retry": kind == "unavailable"})
    return _HTTP_HEAD * isinstance(error, HttpClientError) + reply


class HttpClientError(UsageError):
    """The client speaks HTTP, and will understand only an HTTP reply."""


class SocketReader:
    """Reads Arrow messages from a socket, without copying a large body or waiting for ever.

    `before_wait` is called before each wait, and returns further poll events to wait for.
    """

    app_metadata: bytes | None = None

    def __init__(
        self,
        duplex: DuplexSocket,
        limiter: ConnectionLimiter,
        stop_pipe: int,
        before_wait: Callable[[], int],
    ) -> None:
        self._duplex, self._limiter = duplex, limiter
        self._stop_pipe, self._before_wait = stop_pipe, before_wait
        self._limits = limiter.context.limits
        self._buffer, self._unread = memoryview(bytearray(_BUFFER_BYTES)), memoryview(b"")
        self._due = math.inf
        self._drain_bytes, self._drain_seconds = DRAIN_BYTES, POLL_SECONDS
        self._has_ended = False

    def read_header(self) -> bytes | None:
        if self._drain_bytes < 0 or time.monotonic() > self._limiter.deadline:
            raise UnavailableError(UNREAD)
        if not self._unread:
            self._due = time.monotonic() + self._limits.idle_seconds
            self._unread = self._buffer[: self._receive(self._buffer, self._limiter.idle_error)]
            if not self._unread:
                return None
        self._due = time.monotonic() + self._limits.idle_seconds
        if (marker := self._take(4)) != CONTINUATION:
            raise _wrong_protocol_error(marker)
        (size,) = struct.unpack("<I", self._take(4))
        check_header_size(size, self._limits)
        return self._take(size)

    def read_body(self, size: int) -> memoryview:
        self._due = time.monotonic() + self._limits.idle_seconds
        self._fill(body := memoryview(pa.allocate_buffer(size)).cast("B"))
        return body

    def _take(self, size: int) -> bytes:
        if size <= len(self._unread):
            data, self._unread = self._unread[:size], self._unread[size:]
            return bytes(data)
        self._fill(data := memoryview(bytearray(size)))
        return bytes(data)

    def _fill(self, target: memoryview) -> None:
        """Fill `target` from the buffer and the socket. A large one is received in place."""
        done, start, due = 0, time.monotonic(), self._due
        while done < len(target):
            if len(target) > SMALL_BYTES:
                self._due = min(due, start + _GRACE_SECONDS + done / _MIN_BYTES_A_SECOND)
            if not self._unread and len(target) - done < _BUFFER_BYTES:
                self._unread = self._buffer[: self._receive(self._buffer, _too_slow_error)]
            if self._unread:
                count = min(len(self._unread), len(target) - done)
                target[done : done + count] = self._unread[:count]
                self._unread = self._unread[count:]
            elif not (count := self._receive(target[done:], _too_slow_error)):
                raise DataError(_CUT_SHORT)
            done += count

    def _receive(self, into: memoryview, timeout_error: Callable[[], Exception]) -> int:
        """Receive some bytes, and return their count, which is 0 at the end of the stream."""
        while not self._has_ended:
            try:
                count = self._duplex.receive(into)
            except ConnectionError:
                count = 0
            if count is not None:
                self._drain_bytes -= count * self._limiter.is_closing
                self._has_ended = not count
                return count
            if (now := time.monotonic()) > self._due:
                raise timeout_error()
            events = select.POLLIN | self._before_wait()
            if not self._limiter.is_closing:
                self._duplex.wait(events, min(self._due - now, _TICK_SECONDS), self._stop_pipe)
            elif self._drain_seconds > 0 and now < self._limiter.deadline:
                # A message that is on its way is given ten times as long.
                self._wait_while_draining(events, 10 if timeout_error is _too_slow_error else 1)
            else:
                raise UnavailableError(STOPPING)
        return 0

    def _wait_while_draining(self, events: int, slack: int) -> None:
        """Wait for the client out of the short time that a stopping server allows it."""
        start = time.monotonic()
        seconds = min(slack * self._drain_seconds, self._limiter.deadline - start)
        if self._duplex.wait(events, seconds):
            # Any more may be this thread's wait for a processor, and not the client's delay.
            self._drain_seconds -= min(time.monotonic() - start, POLL_SECONDS / 10) / slack
        else:
            self._drain_seconds = 0


def _too_slow_error() -> Exception:
    return UnavailableError("A message arrived too slowly, and was dropped. Send smaller batches.")


def _wrong_protocol_error(start: bytes) -> Exception:
    """Guess from its first four bytes what the client sent in place of an Arrow stream."""
    if start in _HTTP_STARTS:
        return HttpClientError(
            "This port takes Arrow IPC streams, not HTTP or gRPC. For those, start the server with "
            f"{opt.http} or {opt.listen('grpc://')}."
        )
    if start.startswith(b"\x16\x03"):
        return UsageError(
            f"This port has no TLS. Connect without, or give the server {opt.tls_cert}."
        )
    if start == b"ARRO":
        return DataError("it is an Arrow file. Write a stream, or use `streambayes send`.")
    return DataError("it is not Arrow IPC, or is damaged. `streambayes send` sends any file.")
