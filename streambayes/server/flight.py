"""grpc://: Arrow Flight's DoPut and DoGet.

They are served with gRPC itself, because pyarrow's Flight server takes a message of any size,
unpacks it before anyone can look, and can neither end an idle call nor stop while one lasts.
"""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

import grpc
import pyarrow as pa

from streambayes.errors import DataError, LimitError, UnavailableError, UsageError
from streambayes.io.addresses import Address
from streambayes.io.escaping import printable
from streambayes.io.formats import flight_data
from streambayes.server.access import Access
from streambayes.server.context import Context
from streambayes.server.intake.arrivals import DESCRIPTION_BYTES
from streambayes.server.intake.door import STOPPING, Door, cannot_listen
from streambayes.server.intake.put import Put
from streambayes.server.intake.session import NotAdmitted
from streambayes.server.query import Query

_TICKET_BYTES = 1 << 16
_REPLY_BYTES = 3 << 20
"""A gRPC client takes no message over 4 MiB, unless it is set to."""
_SPARE_CALLS = 8
"""For telling those past the limit why they are refused."""
_CODES = {
    NotAdmitted: grpc.StatusCode.UNAUTHENTICATED,
    UnavailableError: grpc.StatusCode.UNAVAILABLE,
    LimitError: grpc.StatusCode.OUT_OF_RANGE,
    UsageError: grpc.StatusCode.FAILED_PRECONDITION,
    DataError: grpc.StatusCode.INVALID_ARGUMENT,
}

_Method = Callable[[Iterator[bytes], str, str | None], Iterator[bytes]]


def listen(address: Address, context: Context) -> "FlightListener":
    """The caller has checked that the address is safe."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        # gRPC does not say why it cannot bind.
        socket.create_server((address.host, address.port), family=family).close()
        return FlightListener(address, context)
    except OSError as error:
        raise cannot_listen(address, error) from None
    except RuntimeError:
        raise cannot_listen(address, OSError("gRPC refuses it, or the certificates")) from None


class FlightListener:
    def __init__(self, address: Address, context: Context) -> None:
        self._context, self._door, limits = context, Door("grpc", context), context.limits
        calls, description = limits.connections + _SPARE_CALLS, DESCRIPTION_BYTES
        options = {
            "grpc.max_receive_message_length": limits.message_bytes
            + min(description, limits.message_bytes),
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
            name: grpc.stream_stream_rpc_method_handler(partial(self._serve, method))
            for name, method in {"DoPut": self._put, "DoGet": self._get}.items()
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
            port = self._server.add_secure_port(place, _credentials(context.access))
        else:
            port = self._server.add_insecure_port(place)
        scheme = "grpc+tls" if context.access.tls_cert else "grpc"
        self.url = str(replace(address, scheme=scheme, port=port))
        self._stalled_at: dict[Any, float] = {}
        """For each call that is waiting for its client, when to give up."""
        self._stopped = threading.Event()
        self._server.start()
        threading.Thread(target=self._watch, name="streambayes-flight-idle", daemon=True).start()

    def drain(self, deadline: float) -> None:
        self._door.deadline = deadline
        stopped = self._server.stop(left := max(deadline - time.monotonic(), 0))
        self._door.wait_until_empty()
        # A client that stays connected without a call is not waited for.
        if not stopped.wait(min(left, 0.5)):
            self._server.stop(0).wait(0.5)
        self._stopped.set()
        self._threads.shutdown(wait=False)

    def _serve(self, method: _Method, requests: Iterator[bytes], call: Any) -> Iterator[bytes]:
        peer = "grpc://" + unquote(call.peer()).partition(":")[2]
        try:
            kind, _, token = (
                dict(call.invocation_metadata()).get("authorization", "").partition(" ")
            )
            if not self._context.access.admits(token if kind.lower() == "bearer" else None):
                raise NotAdmitted(
                    "The token is lacking or wrong. Send the header `authorization: Bearer TOKEN`."
                )
            self._door.enter()
            try:
                if method == self._get:
                    requests = iter([self._patiently(call, lambda: next(requests, b""))])
                for reply in method(requests, peer, token):
                    self._stalled_at[call] = time.monotonic() + self._context.limits.idle_seconds
                    yield reply
                    del self._stalled_at[call]
            finally:
                self._stalled_at.pop(call, None)
                self._door.leave()
        except grpc.RpcError:
            return
        except Exception as error:
            reason = STOPPING if str(error) == STOPPING else self._door.refuse(peer, error)
            codes = (code for kind, code in _CODES.items() if isinstance(error, kind))
            call.set_code(next(codes, grpc.StatusCode.DATA_LOSS))
            call.set_details(printable(reason).encode()[:2000].decode(errors="ignore"))

    def _patiently(self, call: Any, read: Callable[[], bytes]) -> bytes:
        self._stalled_at[call] = time.monotonic() + self._context.limits.idle_seconds
        request = read()
        del self._stalled_at[call]
        return request

    def _watch(self) -> None:
        while not self._stopped.wait(min(self._context.limits.idle_seconds / 4, 1)):
            for call, due in list(self._stalled_at.items()):
                if time.monotonic() > due:
                    call.cancel()

    def _put(self, requests: Iterator[bytes], peer: str, token: str | None) -> Iterator[bytes]:
        return Put(requests, self._door, peer, token).results()

    def _get(self, requests: Iterator[bytes], peer: str, token: str | None) -> Iterator[bytes]:
        query, schema = _query(next(requests)), None
        for table in self._context.readings.current(query.model).select(query).blocks:
            is_first, schema = schema is None, schema or table.schema
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), schema) as writer:
                for batch in (table if table.schema == schema else table.cast(schema)).to_batches():
                    for piece in _in_small_messages(batch):
                        writer.write_batch(piece)
            yield from list(flight_data.of_stream(sink.getvalue()))[0 if is_first else 1 :]


def _in_small_messages(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    if len(batch) < 2 or batch.nbytes <= _REPLY_BYTES:
        return [batch]
    half = len(batch) // 2
    return [*_in_small_messages(batch[:half]), *_in_small_messages(batch[half:])]


def _query(request: bytes) -> Query:
    if len(request) > _TICKET_BYTES:
        raise LimitError(f"A ticket has at most {_TICKET_BYTES:,} bytes.")
    try:
        ticket = bytes(flight_data.decode(request).get(flight_data.ONLY, b"")).decode()
        pairs = parse_qsl(ticket.removeprefix("?"), keep_blank_values=True, strict_parsing=True)
    except ValueError:
        raise UsageError("A ticket is empty, or a query such as sort=mean&limit=10.") from None
    return Query.of(pairs)


def _credentials(access: Access) -> Any:
    assert access.tls_cert
    pair = Path(access.tls_key or access.tls_cert).read_bytes(), Path(access.tls_cert).read_bytes()
    authority = Path(access.tls_client_ca).read_bytes() if access.tls_client_ca else None
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(authority))
