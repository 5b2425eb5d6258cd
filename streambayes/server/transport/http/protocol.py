"""One HTTP connection: uvicorn's protocol, with the limits on size and time that it lacks.

Uvicorn's settings cannot bound the time for a request's headers, the number of pipelined requests,
or how long a client may leave a reply unread, and an ASGI application never sees those. So this
module subclasses an internal class. It and `listener.py` are the only ones that use uvicorn, and
pyproject.toml has an upper bound on uvicorn and httptools. Before raising those, run the tests of
the listener.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httptools
from uvicorn.config import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from streambayes.server.context import ServerContext
from streambayes.server.transport.http.responses import HttpError, raw_error_response

URL_BYTES = 32 * 1024
HEAD_BYTES = 64 * 1024
HEAD_SECONDS = 10
"""The time allowed for a TLS handshake, and for a request's line and headers."""
_MAX_PIPELINED = 64
_LINGER_SECONDS = 2

# What a client does wrong is told to the client, who must not be able to fill the server's log.
_SILENT = logging.Logger(__name__, logging.CRITICAL)
_LONG_HEAD = f"A request's headers take at most {HEAD_BYTES:,} bytes."


class GuardedHttpProtocol(HttpToolsProtocol):
    """Refuses requests that are too large, too slow or garbled, with a reason in JSON."""

    def __init__(
        self,
        config: Config,
        state: ServerState,
        context: ServerContext,
        on_lost: Callable[[], None],
    ) -> None:
        super().__init__(config, state, {})
        self.logger, self.access_log = _SILENT, False
        self._context, self._on_lost = context, on_lost
        self._unanswered: list[Any] = []
        self._is_in_message, self._is_in_head = True, False
        self._framing_bytes = 0
        """The bytes since the last that belonged to a body."""
        self._waiting_since = self._last_progress = time.monotonic()
        self._unsent = 0
        self._close_timer: asyncio.TimerHandle | None = None

    def check_timeouts(self, now: float) -> None:
        """Close the connection if the client has kept the server waiting for too long."""
        idle, unsent = self._context.limits.idle_seconds, self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent, self._last_progress = unsent, now
        is_waiting = self._is_in_message and not (self._unanswered or unsent)
        if now - self._last_progress > idle:
            self._context.refusals["http"] += 1
            self.transport.abort()
        elif is_waiting and now - self._waiting_since > min(idle, HEAD_SECONDS):
            if self._is_in_head:
                self._refuse(HttpError(408, "The request's headers took too long to arrive."))
            elif not self._close_timer:
                self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        # Uvicorn tells only the last of several pipelined requests.
        for cycle in self._unanswered:
            cycle.disconnected = True
            cycle.message_event.set()
        if self._close_timer:
            self._close_timer.cancel()
        super().connection_lost(exc)
        self._on_lost()

    def resume_writing(self) -> None:
        self._last_progress = time.monotonic()
        super().resume_writing()

    def data_received(self, data: bytes) -> None:
        """Parse bytes as uvicorn does, but bound the headers and answer errors in JSON."""
        if self._close_timer:
            return
        self._unset_keepalive_if_required()
        if not self._is_in_message:
            self._is_in_message, self._waiting_since = True, time.monotonic()
        self._framing_bytes += len(data)
        try:
            self._feed(data)
        except httptools.HttpParserError as error:
            cause = error.__context__
            unknown = HttpError(400, "This is not valid HTTP/1.1. Is it meant for another port?")
            self._refuse(cause if isinstance(cause, HttpError) else unknown)
        else:
            if self._framing_bytes > HEAD_BYTES:
                self._refuse(HttpError(431, _LONG_HEAD))

    def _feed(self, data: bytes) -> None:
        """Parse bytes. An offer to upgrade the protocol is ignored."""
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                # Java and `curl --http2` offer HTTP/2, after which the parser skips the body.
                version = self.parser.get_http_version().encode()
                lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
                lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
                data = b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_in_message = self._is_in_head = True

    def on_url(self, url: bytes) -> None:
        super().on_url(url)
        if len(self.url) > URL_BYTES:
            raise HttpError(414, f"A URL takes at most {URL_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        """Check a request's head against the limits before uvicorn starts to serve it."""
        if sum(len(name) + len(value) + 4 for name, value in self.headers) > HEAD_BYTES:
            raise HttpError(431, _LONG_HEAD)
        if len(self._unanswered) >= _MAX_PIPELINED:
            raise HttpError(429, f"At most {_MAX_PIPELINED} requests may await their replies.")
        if self.parser.get_method() == b"CONNECT":
            raise HttpError(405, "This server is no proxy.")
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            if self.parser.get_http_version() == "1.0":
                _reply_without_chunks(self.cycle)
            self._unanswered.append(self.cycle)
            self._is_in_head, self._framing_bytes = False, 0

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._is_in_head:
            self._is_in_message, self._framing_bytes = False, 0
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered = [cycle for cycle in self._unanswered if not cycle.response_complete]
        self._waiting_since = time.monotonic()
        super().on_response_complete()

    def _refuse(self, error: HttpError) -> None:
        """Send an error, if it cannot be taken for another request's reply, and close."""
        transport: asyncio.Transport = self.transport
        if transport.is_closing() or self._close_timer:
            return
        # A request that is cut off in its body is counted by its handler.
        self._context.refusals["http"] += not any(cycle.more_body for cycle in self._unanswered)
        # A whole request that awaits its reply would take this one for its own.
        if not any(cycle.response_started or not cycle.more_body for cycle in self._unanswered):
            transport.write(raw_error_response(error))
        if self._unanswered or not transport.can_write_eof():
            transport.close()
            return
        # Closing with bytes unread would reset the connection, which may discard the reason.
        self._close_timer = self.loop.call_later(_LINGER_SECONDS, transport.close)
        with suppress(OSError):
            transport.write_eof()


def _reply_without_chunks(cycle: Any) -> None:
    """Reply as HTTP/1.0 needs: without chunks or 100 Continue, ending when the socket closes."""
    send, cycle.chunked_encoding, cycle.waiting_for_100_continue = cycle.send, False, False

    async def send_as_it_is(message: dict[str, Any]) -> None:
        # Uvicorn holds a reply without chunks to a stated length.
        cycle.expected_content_length = len(message.get("body", b""))
        await send(message)

    cycle.send = send_as_it_is
