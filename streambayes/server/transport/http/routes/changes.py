"""The route GET /changes, which pushes changed keys as server-sent events.

Nothing is queued for a client, so a slow one just gets fewer rounds.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from starlette.requests import Request

from streambayes.engine.results.ranking import Ranking
from streambayes.engine.results.view import ViewVersion
from streambayes.errors import UsageError
from streambayes.io.arrays import from_numpy
from streambayes.io.columns.names import find_column
from streambayes.server.context import ServerContext
from streambayes.server.query.feed import FeedItem
from streambayes.server.query.keys import KeyFilter
from streambayes.server.query.request import Query
from streambayes.server.query.views import Page
from streambayes.server.transport.http.executor import QueryExecutor
from streambayes.server.transport.http.formats import encode_events
from streambayes.server.transport.http.responses import (
    HttpError,
    ResponseWriter,
    StreamedResponse,
    encode_json,
)

MAX_STREAMS = 64
KEEP_ALIVE_SECONDS = 15.0
_HEADERS = {"content-type": "text/event-stream", "x-accel-buffering": "no"}


class ChangeRoutes:
    """Runs the event streams, and counts them."""

    def __init__(self, context: ServerContext, executor: QueryExecutor) -> None:
        self._context, self._executor = context, executor
        self._ending = asyncio.Event()
        self.streams = 0

    def end(self) -> None:
        """End all streams, because the server is stopping."""
        self._ending.set()

    async def get(self, request: Request) -> StreamedResponse:
        query = Query.from_pairs(request.query_params.multi_items())
        if query.offset or query.limit is not None:
            raise UsageError("A stream takes no offset or limit, since it would miss changes.")
        if request.method == "HEAD":
            raise HttpError(405, "A stream is read with GET.", {"Allow": "GET"})
        self._context.model(query.model)
        return StreamedResponse(partial(self._stream, query))

    async def _stream(self, query: Query, writer: ResponseWriter) -> None:
        """Send a round of changes in each interval, and a comment when there is none for long."""
        if self.streams >= MAX_STREAMS:
            raise HttpError(
                429, f"The server has its limit of {MAX_STREAMS} streams. Poll /snapshot."
            )
        subscriber = _Subscriber(self._context, self._executor, query)
        self.streams += 1
        writer.headers = _HEADERS
        every, due, written = self._context.push_seconds, 0.0, 0.0
        try:
            while not self._ending.is_set():
                if (now := time.monotonic()) >= due:
                    due = now + every
                    is_last = subscriber.is_orphaned
                    written = now if await subscriber.catch_up(writer) else written
                    if is_last:
                        return
                if now >= written + KEEP_ALIVE_SECONDS:
                    await writer.write(b":\n\n")
                    written = now
                with suppress(TimeoutError):
                    wait = min(due, written + KEEP_ALIVE_SECONDS) - time.monotonic()
                    await asyncio.wait_for(self._ending.wait(), wait)
        finally:
            self.streams -= 1


class _Subscriber:
    """What one client has been sent so far."""

    def __init__(self, context: ServerContext, executor: QueryExecutor, query: Query) -> None:
        self._context, self._executor, self._query = context, executor, query
        self._model = context.model(query.model)
        self._feed = self._model.feed
        self._next_item, self._version = self._feed.count, -1
        self._sent: ViewVersion | None = None
        self._selected: ViewVersion | None = None
        self._key_names: list[str] = []
        self._rewrites = 0
        self._has_written = False

    @property
    def is_orphaned(self) -> bool:
        """Whether a reload has removed or replaced its model, so that the client must reconnect."""
        return self._model not in self._context.models

    async def catch_up(self, writer: ResponseWriter) -> bool:
        """Send new closed windows, change points and changed keys. Returns whether any were."""
        self._has_written = False
        if self._sent and self._next_item < self._feed.count:
            async with self._executor.download_slot(writer, None):
                await self._executor.send(writer, self._encode_feed(self._feed.count))
        if self._version != (version := self._context.coordinator.version):
            await self._executor.send_page(writer, self._select, self._encode)
            self._sent, self._version = self._selected, version
        return self._has_written

    def _select(self) -> Page:
        """Return the keys that have changed since the last round."""
        view, query = self._model.view(), self._query
        self._selected, self._key_names = view.engine.version, view.engine.key_names
        if self._rewrites != view.engine.state.rewrites:
            # Keys have gone, which only a new snapshot can say.
            self._sent, self._rewrites = None, view.engine.state.rewrites
        if query.parameters and view.engine.state.open_labels is not None:
            # The category may be one that is still to come.
            known = [p for p in query.parameters if find_column(p, view.parameters) is not None]
            query = replace(query, parameters=known, limit=None if known else 0)
        return view.select(query, self._sent)

    def _encode(self, page: Page) -> Iterator[bytes]:
        count, is_first = len(page.rows.slots), self._sent is None
        if count or is_first:
            self._has_written, event = True, "snapshot" if is_first else "update"
            if not count:
                yield b"event: snapshot\ndata: []\n\n"
            yield from encode_events(page.blocks, self._context.coordinator.throttle, event)
            yield b"event: synced\ndata: %s\n" % encode_json({"keys": count})

    def _encode_feed(self, stop: int) -> Iterator[bytes]:
        """Yield the feed's items before `stop`, and a `gap` event for any that were dropped."""
        while self._next_item < stop:
            number, (item,) = self._feed.since(self._next_item, 1)
            if missed := number - self._next_item:
                yield b"event: gap\ndata: %s\n" % encode_json({"missed": missed})
            self._next_item = number + 1
            for piece in self._encode_item(item):
                self._has_written = True
                yield piece

    def _encode_item(self, item: FeedItem) -> Iterator[bytes]:
        (event, table, _), query, names = item, self._query, self._key_names
        if query.keys or query.words:
            wanted = KeyFilter.from_table(table, len(names)).matching(names, query)
            table = table.filter(from_numpy(wanted))
        if event == "closed":
            table = Ranking(query.parameters).apply(table, may_lack=True)
        return encode_events([table], self._context.coordinator.throttle, event)
