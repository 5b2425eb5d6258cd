"""Runs queries on threads, off the event loop, and bounds the memory that long replies hold."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from streambayes.server.query.views import Page
from streambayes.server.transport.http.responses import (
    HttpError,
    ResponseWriter,
    StreamedResponse,
    encode_json,
)

T = TypeVar("T")

MAX_DOWNLOADS = 8
"""The most long replies at once. Each keeps a copy of the state alive until it is sent."""
STALL_SECONDS = 5.0
"""A client that reads nothing for this long loses its download slot, if another wants it."""
WAIT_SECONDS = 30.0


class QueryExecutor:
    """The threads for queries, and the slots for downloads, which are replies of many blocks.

    A download's later blocks have a thread of their own, so that no query queues behind one.
    """

    def __init__(self) -> None:
        self._queries = ThreadPoolExecutor(3, "streambayes-query")
        self._blocks = ThreadPoolExecutor(1, "streambayes-blocks")
        self._slots = asyncio.Semaphore(MAX_DOWNLOADS)
        self._downloads: set[ResponseWriter] = set()

    def close(self) -> None:
        for pool in (self._queries, self._blocks):
            pool.shutdown(wait=False, cancel_futures=True)

    async def run(self, work: Callable[[], T]) -> T:
        """Run `work` on a query thread."""
        return await asyncio.wrap_future(self._queries.submit(work))

    def json_reply(self, work: Callable[[], object]) -> StreamedResponse:
        """Reply with the result of `work`, which is skipped if its client leaves first."""

        async def produce(writer: ResponseWriter) -> None:
            writer.headers = {"content-type": "application/json"}
            await writer.write(await self.run(lambda: encode_json(work())))

        return StreamedResponse(produce)

    async def send(self, writer: ResponseWriter, pieces: Iterator[bytes]) -> None:
        """Compute and send the pieces of a download, one at a time."""
        take = partial(next, pieces, None)
        while (piece := await asyncio.wrap_future(self._blocks.submit(take))) is not None:
            await writer.write(piece)

    async def send_page(
        self,
        writer: ResponseWriter,
        select: Callable[[], Page],
        encode: Callable[[Page], Iterator[bytes]],
        timeout: float | None = None,
    ) -> None:
        """Select a page and send it. Only a page of several blocks needs a download slot.

        A page that finds no slot free is discarded and selected again once it has one, so that
        waiting clients hold no copy of the state.
        """

        def prepare() -> bytes | Iterator[bytes]:
            page = select()
            return b"".join(encode(page)) if page.is_small else encode(page)

        prepared: bytes | Iterator[bytes] | None = await self.run(prepare)
        if not isinstance(prepared, bytes):
            prepared = None if self._slots.locked() else prepared
            async with self.download_slot(writer, timeout):
                prepared = prepared or await self.run(prepare)
                if not isinstance(prepared, bytes):
                    await self.send(writer, prepared)
                    return
        await writer.write(prepared)

    @asynccontextmanager
    async def download_slot(
        self, writer: ResponseWriter, timeout: float | None
    ) -> AsyncIterator[None]:
        """Hold a download slot. Raises status 429 if none is free within `timeout` seconds."""
        start = time.monotonic()
        while not await self._try_acquire():
            stalled = max(self._downloads, key=lambda each: each.stalled_seconds, default=None)
            if stalled and stalled.stalled_seconds > STALL_SECONDS:
                stalled.drop()
            elif timeout is not None and time.monotonic() - start > timeout:
                raise HttpError(
                    429, f"{MAX_DOWNLOADS} long replies are being sent. Ask again, or for less."
                )
        self._downloads.add(writer)
        try:
            yield
        finally:
            self._downloads.remove(writer)
            self._slots.release()

    async def _try_acquire(self) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(STALL_SECONDS / 5):
                return await self._slots.acquire()
        return False
