"""HTTP replies: JSON, errors with their status, and replies that are streamed in pieces."""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine, Mapping

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from streambayes.errors import LimitError, StreambayesError, UnavailableError

_RETRY = {"Retry-After": "1"}
_REASON_CHARACTERS = 2000


class HttpError(StreambayesError):
    """An error that names its own HTTP status."""

    def __init__(self, status: int, reason: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status, self.headers = status, headers


def encode_json(content: object) -> bytes:
    return json.dumps(content, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    retry = _RETRY if status in (429, 503) else {}
    return Response(encode_json(content), status, {**retry, **(headers or {})}, "application/json")


def error_response(error: StreambayesError) -> Response:
    """Return the JSON reply for an error, with the status that its class calls for."""
    content = {"error": str(error)[:_REASON_CHARACTERS]}
    match error:
        case HttpError():
            return json_response(content, error.status, error.headers)
        case UnavailableError():
            return json_response(content, 503)
        case LimitError():
            return json_response(content, 413)
    return json_response(content, 400)


def raw_error_response(error: StreambayesError) -> bytes:
    """Return an error as the bytes of a whole reply, for a connection with no request."""
    response = error_response(error)
    lines = [b"HTTP/1.1 %d Refused" % response.status_code, b"connection: close"]
    lines += [b"%s: %s" % header for header in response.raw_headers]
    return b"\r\n".join([*lines, b"", response.body])


class ResponseWriter:
    """Sends the pieces of one reply.

    The headers go with the first piece, so a failure before that still gets its own status.
    """

    def __init__(self, send: Send) -> None:
        self._send, self._has_begun = send, False
        self._writing_since: float | None = None
        self.headers: dict[str, str] = {}
        self.dropped = asyncio.Event()

    @property
    def stalled_seconds(self) -> float:
        """For how long the client has left the current piece unread."""
        return 0 if self._writing_since is None else time.monotonic() - self._writing_since

    def drop(self) -> None:
        """Cancel the reply."""
        self.dropped.set()

    async def write(self, piece: bytes, *, is_last: bool = False) -> None:
        """Send a piece. Returns when the client has taken most of the piece before it."""
        self._writing_since = time.monotonic()
        if not self._has_begun:
            self._has_begun = True
            headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": piece, "more_body": not is_last})
        self._writing_since = None


class StreamedResponse:
    """An ASGI reply that `produce` writes. It is cancelled if the client leaves."""

    def __init__(self, produce: Callable[[ResponseWriter], Coroutine[None, None, None]]) -> None:
        self._produce = produce

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def wait_for_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        writer = ResponseWriter(send)
        dropped = writer.dropped.wait()
        producing = asyncio.create_task(self._produce(writer))
        tasks = [producing, *map(asyncio.create_task, (wait_for_disconnect(), dropped))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if not producing.cancelled():
            producing.result()
            await writer.write(b"", is_last=True)
