"""The connection over Arrow Flight. It is a module of its own, because gRPC is slow to import."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

from streambayes.client.batches import PendingBatch, serialize_batch
from streambayes.client.connection import Connection, Reply, wrong_server_error
from streambayes.errors import DataError, UnavailableError, UsageError
from streambayes.io.net import flight_data

_COMMAND = b"\x08\x02"
"""A FlightDescriptor of the type CMD, without a command."""
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
_Code = grpc.StatusCode


class FlightConnection(Connection):
    """The acknowledged mode over grpc://, as one DoPut call."""

    def replies(self, batches: Iterator[PendingBatch]) -> Iterator[Reply]:
        token = self._endpoint.token
        headers = [("authorization", f"Bearer {token}")] if token else []
        with self._open_channel() as channel:
            put = channel.stream_stream(f"/{flight_data.SERVICE}/DoPut")
            call = put(self._requests(batches), metadata=headers)
            self._interrupt = call.cancel
            try:
                for result in [] if self._is_aborted else call:
                    metadata = flight_data.decode(result).get(flight_data.ONLY, b"")
                    yield self._parse_reply(bytes(metadata))
            except grpc.RpcError as error:
                raise self._translate_status(error.code(), error.details() or "") from None

    def _open_channel(self) -> Any:
        place = str(self._endpoint.address).partition("://")[2]
        if not self._endpoint.tls:
            return grpc.insecure_channel(place, _OPTIONS)
        ca, cert, key = (file and Path(file).read_bytes() for file in self._endpoint.tls_files)
        credentials = grpc.ssl_channel_credentials(ca, key or cert, cert)
        return grpc.secure_channel(place, credentials, _OPTIONS)

    def _requests(self, batches: Iterator[PendingBatch]) -> Iterator[bytes]:
        (hello,) = flight_data.encode_stream(
            serialize_batch(None, {"producer": self._name, "unit": "row"})
        )
        yield flight_data.encode({flight_data.DESCRIPTOR: _COMMAND}) + hello
        for pending in batches:
            yield from flight_data.encode_stream(pending.stream)

    def _translate_status(self, code: Any, details: str) -> Exception:
        if code == _Code.UNIMPLEMENTED:
            return wrong_server_error(self._endpoint)
        if code == _Code.UNAUTHENTICATED or "CERTIFICATE_VERIFY_FAILED" in details:
            return UsageError(details)
        is_too_large = code == _Code.RESOURCE_EXHAUSTED and "larger than" in details
        if is_too_large or code in (_Code.INVALID_ARGUMENT, _Code.OUT_OF_RANGE, _Code.DATA_LOSS):
            return DataError(details)
        if code == _Code.FAILED_PRECONDITION:
            return UsageError(details)
        return UnavailableError(details.rstrip(".") + ".")
