"""A socket that one thread may read while another writes, which TLS does not allow by itself."""

import select
import socket
import ssl
import threading
from contextlib import suppress

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_MAX_WAIT_SECONDS = 3600


class DuplexSocket:
    """A non-blocking socket behind a lock. No method blocks except `wait`."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket, self._lock = connected, threading.Lock()
        connected.setblocking(False)
        if connected.family != socket.AF_UNIX:
            with suppress(OSError):
                connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def receive(self, into: memoryview) -> int | None:
        """Read into a buffer and return the size: 0 at the end, None if nothing has come."""
        with self._lock:
            try:
                return self._socket.recv_into(into)
            except _WOULD_BLOCK:
                return None

    def send(self, data: bytes | bytearray | memoryview) -> int:
        """Write what the socket has room for, and return the number of bytes written."""
        with self._lock:
            try:
                return self._socket.send(data)
            except _WOULD_BLOCK:
                return 0

    def discard(self) -> bool:
        """Drop what has arrived, and return False at the end of the stream.

        The bytes are not decrypted, since TLS may have failed.
        """
        with self._lock:
            try:
                return bool(socket.socket.recv(self._socket, 1 << 16))
            except BlockingIOError:
                return True

    def wait(self, events: int, seconds: float, alarm: int | None = None) -> bool:
        """Wait for poll events or the descriptor `alarm`, and return whether one came in time."""
        if (descriptor := self._socket.fileno()) < 0:
            return True
        poll = select.poll()
        poll.register(descriptor, events)
        if alarm is not None:
            poll.register(alarm, select.POLLIN)
        return bool(poll.poll(1000 * min(max(seconds, 0), _MAX_WAIT_SECONDS)))

    def shut(self, how: int = socket.SHUT_RDWR) -> None:
        """Shut down reading, writing or both. Does nothing if the connection is gone."""
        with self._lock, suppress(OSError):
            # A TLS socket's own method would go on without encryption.
            socket.socket.shutdown(self._socket, how)

    def close(self) -> None:
        with self._lock:
            self._socket.close()
