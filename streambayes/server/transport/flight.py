"""The listener for grpc://, which serves Arrow Flight's DoPut and DoGet.

It uses gRPC directly, because pyarrow's Flight server takes a message of any size, unpacks it
before it can be measured, and can neither end an idle call nor stop while one lasts.
"""

import json
import queue
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

import grpc
import pyarrow as pa

from streambayes.errors import DataError, LimitError, UnavailableError, UsageError
from streambayes.io.net import flight_data
from streambayes.io.net.addresses import Address
from streambayes.io.write.escaping import escape_controls
from streambayes.server.access import Access, bearer_token
from streambayes.server.context import ServerContext
from streambayes.server.query.request import Query
from streambayes.server.transport.decoder import MAX_HEADER_BYTES
from streambayes.server.transport.limiter import (
    DRAIN_BYTES,
    MAX_PENDING_REPLIES,
    POLL_SECONDS,
    STOPPING,
    ConnectionLimiter,
    bind,
    listen_error,
)
from streambayes.server.transport.session import AuthenticationError, ProducerSession

_Reply = tuple[dict[str, Any] | None, Future[None] | None]


_TICKET_BYTES = 1 << 16
_REPLY_BYTES = 3 << 20
"""A gRPC client takes no message over 4 MiB, unless it is set to."""
_SPARE_CALLS = 8
"""Calls beyond the connection limit, which serve to tell clients why they are refused."""
_STATUS_CODES = {
    AuthenticationError: grpc.StatusCode.UNAUTHENTICATED,
    UnavailableError: grpc.StatusCode.UNAVAILABLE,
    LimitError: grpc.StatusCode.OUT_OF_RANGE,
    UsageError: grpc.StatusCode.FAILED_PRECONDITION,
    DataError: grpc.StatusCode.INVALID_ARGUMENT,
}


def listen(address: Address, context: ServerContext) -> "FlightListener":
    """Start a Flight server."""
    # The port is tried first, because gRPC does not say why it cannot bind.
    bind(address).close()
    try:
        return FlightListener(address, context)
    except OSError as error:
        raise listen_error(address, error) from None
    except RuntimeError:
        raise listen_error(address, OSError("gRPC refuses it, or the certificates")) from None


class FlightListener:
    """A gRPC server with the two Flight methods, and a thread that cancels stalled calls."""

    def __init__(self, address: Address, context: ServerContext) -> None:
        self._context, self._limiter = context, ConnectionLimiter("grpc", context)
        limits = context.limits
        calls = limits.connections + _SPARE_CALLS
        options = {
            "grpc.max_receive_message_length": limits.message_bytes
            + min(MAX_HEADER_BYTES, limits.message_bytes),
            "grpc.max_allowed_incoming_connections": calls,
            "grpc.max_connection_idle_ms": int(min(1000 * limits.idle_seconds + 1, 2**30)),
            "grpc.server_handshake_timeout_ms": 10_000,
            # Arrow's own compression can be measured before it is undone, and gRPC's cannot.
            "grpc.compression_enabled_algorithms_bitset": 1,
            # Or a second server would share the port, and each would get some of the events.
            "grpc.so_reuseport": 0,
        }
        # A ticket is read as a stream too, so that no byte is taken before the token is checked.
        methods = {
            name: grpc.stream_stream_rpc_method_handler(partial(self._serve, name))
            for name in ("DoPut", "DoGet")
        }
        self._threads = ThreadPoolExecutor(calls, "streambayes-flight")
        self._server = grpc.server(
            self._threads,
            [grpc.method_handlers_generic_handler(flight_data.SERVICE, methods)],
            options=list(options.items()),
            maximum_concurrent_rpcs=calls,
        )
        place = str(address).partition("://")[2]
        if context.access.tls_cert:
            port = self._server.add_secure_port(place, _load_credentials(context.access))
        else:
            port = self._server.add_insecure_port(place)
        scheme = "grpc+tls" if context.access.tls_cert else "grpc"
        self.url = str(replace(address, scheme=scheme, port=port))
        self._stalled_at: dict[Any, float] = {}
        """For each call that is waiting for its client, when to give up."""
        self._stopped = threading.Event()
        self._server.start()
        threading.Thread(target=self._cancel_stalled, name="streambayes-idle", daemon=True).start()

    def drain(self, deadline: float) -> None:
        self._limiter.deadline = deadline
        stopped = self._server.stop(left := max(deadline - time.monotonic(), 0))
        self._limiter.wait_until_empty()
        # A client that stays connected without a call is not waited for.
        if not stopped.wait(min(left, 0.5)):
            self._server.stop(0).wait(0.5)
        self._stopped.set()
        self._threads.shutdown(wait=False)

    def _serve(self, method: str, requests: Iterator[bytes], call: Any) -> Iterator[bytes]:
        """Run one call: check its token, count it, and turn any error into a gRPC status."""
        peer = "grpc://" + unquote(call.peer()).partition(":")[2]
        try:
            token = bearer_token(dict(call.invocation_metadata()).get("authorization", ""))
            if not self._context.access.accepts(token):
                raise AuthenticationError(
                    "The token is lacking or wrong. Send the header `authorization: Bearer TOKEN`."
                )
            self._limiter.enter()
            try:
                if method == "DoPut":
                    replies = PutCall(requests, self._limiter, peer, token).results()
                else:
                    with self._waiting_for_client(call):
                        ticket = next(requests, b"")
                    replies = self._get(ticket)
                for reply in replies:
                    with self._waiting_for_client(call):
                        yield reply
            finally:
                self._limiter.leave()
        except grpc.RpcError:
            return
        except Exception as error:
            reason = STOPPING if str(error) == STOPPING else self._limiter.refuse(peer, error)
            codes = (code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
            call.set_code(next(codes, grpc.StatusCode.DATA_LOSS))
            call.set_details(escape_controls(reason).encode()[:2000].decode(errors="ignore"))

    @contextmanager
    def _waiting_for_client(self, call: Any) -> Iterator[None]:
        """Have the call cancelled if the block lasts longer than a connection may be idle."""
        self._stalled_at[call] = time.monotonic() + self._context.limits.idle_seconds
        try:
            yield
        finally:
            del self._stalled_at[call]

    def _cancel_stalled(self) -> None:
        while not self._stopped.wait(min(self._context.limits.idle_seconds / 4, 1)):
            for call, due in list(self._stalled_at.items()):
                if time.monotonic() > due:
                    call.cancel()

    def _get(self, ticket: bytes) -> Iterator[bytes]:
        """Answer a DoGet with the snapshot that its ticket asks for."""
        query, schema = _parse_ticket(ticket), None
        for table in self._context.model(query.model).view().select(query).blocks:
            is_first, schema = schema is None, schema or table.schema
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), schema) as writer:
                for batch in (table if table.schema == schema else table.cast(schema)).to_batches():
                    for piece in _split_for_grpc(batch):
                        writer.write_batch(piece)
            yield from list(flight_data.encode_stream(sink.getvalue()))[0 if is_first else 1 :]


class PutCall:
    """One DoPut call, as the `MessageSource` of a producer's session.

    The session runs on a thread of its own, so that replies go out while it waits for the next
    batch.
    """

    def __init__(
        self, requests: Iterator[bytes], limiter: ConnectionLimiter, peer: str, token: str | None
    ) -> None:
        self.app_metadata: bytes | None = None
        self._requests, self._limiter = requests, limiter
        self._body = memoryview(b"")
        self._drain_bytes = DRAIN_BYTES
        self._waiting_since: float | None = None
        self._is_over = False
        self._replies: queue.Queue[_Reply | Exception | None] = queue.Queue(MAX_PENDING_REPLIES)
        self._session = ProducerSession(
            limiter, peer, self._queue_reply, token=token, is_awaited=True
        )

    def results(self) -> Iterator[bytes]:
        """Yield the acknowledgements until all is durable. Raises if a batch is refused."""
        threading.Thread(target=self._read, name="streambayes-put", daemon=True).start()
        try:
            while (item := self._next_reply()) is not None:
                if isinstance(item, Exception):
                    raise item
                reply, durable = item
                if durable:
                    durable.result()
                if reply:
                    yield flight_data.encode({flight_data.ONLY: json.dumps(reply).encode()})
        finally:
            self._is_over = True

    def read_header(self) -> bytes | None:
        while (request := self._next_request()) is not None:
            fields = flight_data.decode(request)
            # A descriptor or the application's own words may come without an Arrow message.
            if header := fields.get(flight_data.HEADER):
                self._body = fields.get(flight_data.BODY, memoryview(b""))
                self.app_metadata = bytes(fields.get(flight_data.APP_METADATA, b""))
                return bytes(header)
        return None

    def read_body(self, size: int) -> memoryview:
        sent, self._body = self._body, memoryview(b"")
        if len(sent) < size:
            raise DataError("it is damaged: a Flight message has less body than it says.")
        # The copy is aligned, as the kernels need.
        body = memoryview(pa.allocate_buffer(size)).cast("B")
        body[:] = sent[:size]
        return body

    def _next_request(self) -> bytes | None:
        """Return the client's next message, or None at its end."""
        if self._drain_bytes < 0 or self._is_over:
            raise UnavailableError(STOPPING)
        start = self._waiting_since = time.monotonic()
        try:
            request = next(self._requests, None)
        except grpc.RpcError:
            request = None
        self._waiting_since = None
        if request and self._limiter.is_closing:
            # Waiting counts too, or a slow producer would be served until the deadline.
            waited = (time.monotonic() - start) / (5 * POLL_SECONDS)
            self._drain_bytes -= len(request) + int(waited * DRAIN_BYTES)
        return request

    def _read(self) -> None:
        try:
            self._session.run(self)
            self._queue(None)
        except Exception as error:
            self._queue(error)

    def _queue_reply(self, reply: dict[str, Any] | None, durable: Future[None] | None) -> None:
        self._queue((reply, durable))

    def _queue(self, item: _Reply | Exception | None) -> None:
        while not self._is_over:
            with suppress(queue.Full):
                return self._replies.put(item, timeout=POLL_SECONDS)
        return None

    def _next_reply(self) -> _Reply | Exception | None:
        """Wait for a reply, an error or the end (None). An idle client gets an error."""
        limiter = self._limiter
        while True:
            with suppress(queue.Empty):
                return self._replies.get(timeout=POLL_SECONDS)
            since = self._waiting_since
            waited = 0 if since is None else time.monotonic() - since
            if waited > limiter.context.limits.idle_seconds:
                return limiter.idle_error()
            if limiter.is_closing and waited > POLL_SECONDS:
                return UnavailableError(STOPPING)


def _split_for_grpc(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Halve a batch until each part fits in a message that any gRPC client takes."""
    if len(batch) < 2 or batch.nbytes <= _REPLY_BYTES:
        return [batch]
    half = len(batch) // 2
    return [*_split_for_grpc(batch[:half]), *_split_for_grpc(batch[half:])]


def _parse_ticket(request: bytes) -> Query:
    if len(request) > _TICKET_BYTES:
        raise LimitError(f"A ticket has at most {_TICKET_BYTES:,} bytes.")
    try:
        ticket = bytes(flight_data.decode(request).get(flight_data.ONLY, b"")).decode()
        pairs = parse_qsl(ticket.removeprefix("?"), keep_blank_values=True, strict_parsing=True)
    except ValueError:
        raise UsageError("A ticket is empty, or a query such as sort=mean&limit=10.") from None
    return Query.from_pairs(pairs)


def _load_credentials(access: Access) -> Any:
    assert access.tls_cert
    pair = Path(access.tls_key or access.tls_cert).read_bytes(), Path(access.tls_cert).read_bytes()
    authority = Path(access.tls_client_ca).read_bytes() if access.tls_client_ca else None
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(authority))
