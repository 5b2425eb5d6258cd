"""The routes that producers use: POST /events and GET /producers/NAME."""

import asyncio
import io
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import Response

from streambayes.errors import LimitError, UsageError
from streambayes.io.checkpoint.positions import SequenceId, SequenceUnit
from streambayes.io.limits import MIB
from streambayes.server.context import ServerContext
from streambayes.server.ingest.batches import Receipt
from streambayes.server.limits import Limits
from streambayes.server.transport.http.bodies import BodyParser
from streambayes.server.transport.http.responses import HttpError, json_response
from streambayes.server.transport.http.routes.small_posts import SMALL_BYTES, SmallPosts
from streambayes.spelling import opt

_UNITS: tuple[SequenceUnit, ...] = ("batch", "row")
_SMALL_UNPACKED = 4 * MIB


class EventRoutes:
    """Takes batches over HTTP.

    Large bodies have threads of their own, so that small ones never queue behind them.
    """

    def __init__(self, context: ServerContext) -> None:
        self._context = context
        most = min(context.limits.message_bytes, _SMALL_UNPACKED)
        self._small_context = replace(context, limits=Limits(message_bytes=most))
        self._small_pool = ThreadPoolExecutor(4, "streambayes-post")
        self._large_pool = ThreadPoolExecutor(2, "streambayes-large-post")
        self._gathered = SmallPosts(context)
        self._reserve_pool = ThreadPoolExecutor(1, "streambayes-room")

    def close(self) -> None:
        self._gathered.close()
        for pool in (self._small_pool, self._large_pool, self._reserve_pool):
            pool.shutdown(wait=False, cancel_futures=True)

    async def post(self, request: Request) -> Response:
        """Apply a batch, and reply once it is durable."""
        with self._context.coordinator.rejects.noting_refusals("POST /events"):
            receipt = await self._apply(request)
        if not receipt.durable.done():
            await asyncio.wrap_future(receipt.durable)
        receipt.durable.result()
        return json_response(receipt.to_json() | {"durable": self._context.is_durable})

    async def _apply(self, request: Request) -> Receipt:
        """Read, parse and push a body. One that is large, or unpacks to that, reserves memory."""
        context, headers = self._context, request.headers
        parser = BodyParser(headers.get("content-type", ""), headers.get("content-encoding", ""))
        sequence_id = _parse_sequence_id(request)

        def push() -> Receipt:
            return context.coordinator.push(parser.parse(data, context), sequence_id)

        def push_if_small() -> Receipt | None:
            try:
                chunks = parser.parse(data, self._small_context)
            except LimitError:
                return None
            return context.coordinator.push(chunks, sequence_id)

        async with AsyncExitStack() as stack:
            data = await self.read_body(request, stack, is_packed=bool(parser.codec))
            if len(data) <= SMALL_BYTES and not parser.codec:
                return await self._gathered.push(parser, data, sequence_id)
            if len(data) <= MIB:
                if receipt := await asyncio.wrap_future(self._small_pool.submit(push_if_small)):
                    return receipt
                await stack.enter_async_context(self._reserve(context.limits.message_bytes))
            return await asyncio.wrap_future(self._large_pool.submit(push))

    async def producer(self, request: Request) -> Response:
        """Tell a named producer where to resume."""
        name, unit = request.path_params["name"], request.query_params.get("unit", "batch")
        if unit not in _UNITS:
            raise UsageError("unit is batch or row.")
        asked = self._small_pool.submit(self._context.describe_producer, name, unit)
        return json_response(await asyncio.wrap_future(asked))

    async def read_body(self, request: Request, stack: AsyncExitStack, *, is_packed: bool) -> bytes:
        """Receive a body within the limits. Past 1 MiB, memory is reserved on `stack`."""
        limits, data = self._context.limits, io.BytesIO()
        limits.check(stated := int(request.headers.get("content-length", 0)), "The body")
        try:
            async with asyncio.timeout(limits.idle_seconds) as timer:
                async for piece in request.stream():
                    limits.check(size := data.tell() + len(piece), "The body")
                    if data.tell() <= MIB < size:
                        timer.reschedule(None)
                        need = stated if stated and not is_packed else limits.message_bytes
                        await stack.enter_async_context(self._reserve(need))
                        timer.reschedule(asyncio.get_running_loop().time() + limits.idle_seconds)
                    data.write(piece)
        except TimeoutError:
            raise HttpError(
                408,
                f"The body took more than {limits.idle_seconds:g} s to arrive, and none of it was "
                f"used. Send smaller batches, or raise the server's {opt.max_idle}.",
            ) from None
        return data.getvalue()

    @asynccontextmanager
    async def _reserve(self, size: int) -> AsyncIterator[None]:
        """Hold `Limits.reserve` without blocking the event loop."""
        reservation = self._context.limits.reserve(size)
        entered = self._reserve_pool.submit(reservation.__enter__)
        try:
            await asyncio.wrap_future(entered)
            yield
        finally:
            # A wait that is given up here may still succeed on its thread.
            entered.add_done_callback(
                lambda done: (
                    done.cancelled() or done.exception() or reservation.__exit__(None, None, None)
                )
            )


def _parse_sequence_id(request: Request) -> SequenceId | None:
    """Return the producer and number that the headers give the batch, if any."""
    name, note = _read_header(request, "producer"), _read_header(request, "note")
    given = {unit: text for unit in _UNITS if (text := _read_header(request, unit)) is not None}
    if name is None and not given:
        return None
    if name is None or len(given) != 1:
        raise UsageError("The header Producer goes with one of the headers Batch and Row.")
    ((unit, text),) = given.items()
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise UsageError(f"{unit.title()} is {text[:60]!r}, but it takes a whole number from 0 up.")
    return SequenceId(name, int(text), unit, note or "")


def _read_header(request: Request, name: str) -> str | None:
    """Return a header as UTF-8 where it is valid, so that a name is the same as in a URL."""
    if (text := request.headers.get(name)) is None:
        return None
    try:
        return text.encode("latin-1").decode()
    except UnicodeDecodeError:
        return text
