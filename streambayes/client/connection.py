"""A connection to a server: the interface, and the plain socket and HTTP forms of it."""

import json
import select
import socket
import ssl
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from itertools import chain
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from streambayes.client.batches import PendingBatch, join_streams, serialize_batch
from streambayes.client.endpoint import Endpoint
from streambayes.errors import DataError, UnavailableError, UsageError
from streambayes.io.limits import MIB
from streambayes.io.net.sockets import DuplexSocket

Reply = dict[str, Any]
"""A JSON object from the server."""
CONNECT_SECONDS = 10.0
_DROPPED = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)
_ERRORS = {"unavailable": UnavailableError, "usage": UsageError}
_TICK_SECONDS = 1.0
_ARROW = "application/vnd.apache.arrow.stream"
_RETRYABLE_STATUSES = (408, 429, 502, 503, 504)
_DATA_STATUSES = (400, 413, 500)


class Connection(ABC):
    """One connection to a server, for one producer's name. It is not reopened after a failure."""

    max_batch_bytes = 4 * MIB
    is_stream = True
    """Whether batches follow one another on a stream, rather than each being a request."""

    def __init__(self, endpoint: Endpoint, name: str) -> None:
        self._endpoint, self._name = endpoint, name
        self._is_aborted = False
        self._interrupt: Callable[[], object] = lambda: None

    @abstractmethod
    def replies(self, batches: Iterator[PendingBatch]) -> Iterator[Reply]:
        """Connect, and yield the producer's position and then the reply to each batch.

        Another thread may consume `batches`. A failure that a new connection may mend is an
        UnavailableError.
        """

    def abort(self) -> None:
        """Make `replies` end soon. Any thread may call it."""
        self._is_aborted = True
        with suppress(OSError):
            self._interrupt()

    def _open_socket(self) -> socket.socket:
        address, tls = self._endpoint.address, self._endpoint.tls
        if address.scheme != "unix":
            plain = socket.create_connection((address.host, address.port), CONNECT_SECONDS)
            return tls.wrap_socket(plain, server_hostname=address.host) if tls else plain
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(CONNECT_SECONDS)
            connection.connect(address.host)
        except OSError:
            connection.close()
            raise
        return connection

    def _parse_reply(self, text: bytes | bytearray) -> Reply:
        with suppress(ValueError):
            if isinstance(reply := json.loads(text), dict):
                return reply
        raise wrong_server_error(self._endpoint)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turn the errors of sockets into ours, by whether trying again may help."""
        url = self._endpoint.url
        try:
            yield
        except PermissionError as error:
            raise UsageError(f"Cannot connect to {url}: {error.strerror}.") from None
        except OSError as error:
            if isinstance(error, ssl.SSLError) and not isinstance(error, _DROPPED):
                why = getattr(error, "verify_message", None) or error.reason
                raise UsageError(
                    f"TLS with {url} failed: {why}. Check that the server has TLS, and the "
                    "certificates on both sides."
                ) from None
            raise UnavailableError(f"{error.strerror or error}.") from None


class SocketConnection(Connection):
    """The acknowledged mode over tcp:// and unix://: Arrow goes out, lines of JSON come back."""

    def replies(self, batches: Iterator[PendingBatch]) -> Iterator[Reply]:
        token = {"token": self._endpoint.token} if self._endpoint.token else {}
        hello = serialize_batch(None, {"producer": self._name, "unit": "row", **token})
        with self._translate_errors():
            duplex = DuplexSocket(self._open_socket())
            self._interrupt = duplex.shut
            try:
                threading.Thread(
                    target=self._write, args=[duplex, hello, batches], daemon=True
                ).start()
                for line in self._read_lines(duplex):
                    if "error" in (reply := self._parse_reply(line)):
                        raise _ERRORS.get(str(reply.get("kind")), DataError)(reply["error"])
                    yield reply
            finally:
                self.abort()
                duplex.close()

    def _write(
        self, duplex: DuplexSocket, hello: pa.Buffer, batches: Iterator[PendingBatch]
    ) -> None:
        # The reader learns of a failure too, and perhaps of its reason.
        with suppress(OSError):
            for stream in chain([hello], join_streams(batches)):
                unsent = memoryview(stream)
                while unsent := unsent[duplex.send(unsent) :]:
                    duplex.wait(select.POLLOUT, _TICK_SECONDS)

    def _read_lines(self, duplex: DuplexSocket) -> Iterator[bytes]:
        buffer, rest = memoryview(bytearray(1 << 16)), b""
        while not self._is_aborted and (count := duplex.receive(buffer)) != 0:
            if count is None:
                duplex.wait(select.POLLIN, _TICK_SECONDS)
                continue
            *lines, rest = (rest + buffer[:count]).split(b"\n")
            yield from lines
            if len(rest) > MIB or rest[:1] not in b"{":
                raise wrong_server_error(self._endpoint)


class HttpConnection(Connection):
    """POST /events, one batch at a time."""

    max_batch_bytes = 7 * MIB // 8
    """Proxies often take no body above 1 MiB."""
    is_stream = False

    def replies(self, batches: Iterator[PendingBatch]) -> Iterator[Reply]:
        address = self._endpoint.address
        with self._translate_errors(), closing(HTTPConnection(address.host, address.port)) as http:
            # A new connection may reach a restarted server, whose position must be asked for.
            http.auto_open = 0
            http.sock = connected = self._open_socket()
            connected.settimeout(None)
            self._interrupt = partial(socket.socket.shutdown, connected, socket.SHUT_RDWR)
            if self._is_aborted:
                return
            yield self._request(http, f"/producers/{quote(self._name, safe='')}?unit=row", None)
            for pending in batches:
                yield self._request(http, "/events", pending)

    def _request(self, http: HTTPConnection, path: str, pending: PendingBatch | None) -> Reply:
        endpoint = self._endpoint
        headers = {"Authorization": f"Bearer {endpoint.token}"} if endpoint.token else {}
        if pending:
            headers |= {"Producer": self._name, "Row": str(pending.first), "Note": pending.note}
            headers["Content-Type"] = _ARROW
        try:
            # A refusal may come, and the connection end, before the whole body is sent.
            with suppress(BrokenPipeError, ConnectionResetError):
                http.request(
                    "POST" if pending else "GET",
                    endpoint.prefix + path,
                    memoryview(pending.stream) if pending else None,
                    {name: value.encode() for name, value in headers.items()},
                )
            with http.getresponse() as response:
                status, body = response.status, response.read()
        except HTTPException:
            raise UnavailableError("The connection was closed.") from None
        if status == 200:
            return self._parse_reply(body)
        reason = f"{endpoint.url} answers with the status {status}."
        with suppress(UsageError):
            reason = self._parse_reply(body).get("error", reason)
        if status in _RETRYABLE_STATUSES:
            raise UnavailableError(reason)
        raise (DataError if pending and status in _DATA_STATUSES else UsageError)(reason)


def select_connection(endpoint: Endpoint) -> type[Connection]:
    """Return the class for the endpoint's scheme. gRPC is imported only if it is needed."""
    if endpoint.address.scheme == "grpc":
        from streambayes.client.flight import FlightConnection

        return FlightConnection
    return HttpConnection if endpoint.address.scheme == "http" else SocketConnection


def wrong_server_error(endpoint: Endpoint) -> UsageError:
    """Return the error for an answer that no streambayes server would give."""
    url = endpoint.url
    return UsageError(f"What answers at {url} is no such server. Check the scheme and port.")
