"""The routes that answer about rows and learn nothing: POST /predict and POST /choose."""

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Protocol, TypeVar
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import Response

from streambayes.engine import Engine
from streambayes.engine.answers.choice import ChoiceOptions
from streambayes.engine.answers.prediction import Predictions
from streambayes.engine.context import engine_context
from streambayes.engine.results.columns import avoid_clashes
from streambayes.errors import UsageError, unknown_name
from streambayes.server.context import ServerContext
from streambayes.server.models import ServedModel
from streambayes.server.transport.http.bodies import BodyParser
from streambayes.server.transport.http.executor import WAIT_SECONDS, QueryExecutor
from streambayes.server.transport.http.responses import (
    ResponseWriter,
    StreamedResponse,
    encode_json,
)
from streambayes.server.transport.http.routes.questions import QuestionBody, key_cells

T = TypeVar("T")

_SMALL_BYTES = 4096
_PATIENCE_SECONDS = 0.001
_PIECE_CELLS = 2**12
_thread = threading.local()
_FLAGS = {"true": True, "1": True, "": True, "false": False, "0": False}
_PREDICT = (("model", str), ("level", float), ("interval", str), ("above", float))
_CHOOSE = (
    ("model", str),
    ("parameter", str),
    ("lower_is_better", bool),
    ("seed", int),
    ("probability", bool),
)


class ReadBody(Protocol):
    """Receives a body within the server's limits, and reserves its memory on `stack`."""

    def __call__(
        self, request: Request, stack: AsyncExitStack, *, is_packed: bool
    ) -> Awaitable[bytes]: ...


class AnswerRoutes:
    """Serves predictions and choices from the engines themselves, and not from a copy.

    Small bodies have threads of their own, so that they never queue behind a snapshot. The event
    loop computes nothing, since an answer may have to wait for a compilation or a long batch. It
    does wait for up to a millisecond, unless an earlier answer is overdue, because that is
    quicker than being woken through its selector.
    """

    def __init__(self, context: ServerContext, executor: QueryExecutor, read: ReadBody) -> None:
        self._context, self._executor, self._read_body = context, executor, read
        self._small_pool = ThreadPoolExecutor(4, "streambayes-answer", _stay_in_engine_context)
        self._awaited = 0
        """How many small answers are taking longer than the event loop waited for them."""

    def close(self) -> None:
        self._small_pool.shutdown(wait=False, cancel_futures=True)

    async def predict(self, request: Request) -> Response | StreamedResponse:
        """Reply with a JSON array that has the predictive of each row, in their order."""
        model, given = _parse_query(request.scope["query_string"], _PREDICT)
        engine = _engine_of(served := self._context.model(model))
        # The server's own `above` is a bound on the parameter, and not on a new value.
        options = replace(served.views.options, **dict[str, Any](above=None) | given)
        answerer = engine.answerer
        reader, by = answerer.rows_to_predict, engine.spec.by

        def begin(body: QuestionBody) -> tuple[bytes, Iterator[Predictions] | None]:
            # Every row is validated before the reply begins, so that a bad one gets its status.
            batches = body.read_rows(reader)
            blocks = (b for r in batches for b in answerer.predict_blocks(r, options, _PIECE_CELLS))
            if sum(rows.size for rows in batches) * answerer.count_entries() > _PIECE_CELLS:
                return b"", blocks
            return b"".join(_encode_array(blocks, by)), None

        async with AsyncExitStack() as stack:
            whole, blocks = await self._run(request, stack, begin)
            if blocks is None:
                return Response(whole, media_type="application/json")
            reserved = stack.pop_all()

        async def produce(writer: ResponseWriter) -> None:
            async with reserved, self._executor.download_slot(writer, WAIT_SECONDS):
                writer.headers = {"content-type": "application/json"}
                take = partial(self._take_piece, _encode_array(blocks, by))
                await self._executor.send(writer, iter(take, None))

        return StreamedResponse(produce)

    async def choose(self, request: Request) -> Response:
        """Reply with the row that Thompson sampling chooses."""
        model, given = _parse_query(request.scope["query_string"], _CHOOSE)
        answerer = _engine_of(self._context.model(model)).answerer
        options = ChoiceOptions(**given)
        reader = answerer.rows_to_offer(options)

        def answer(body: QuestionBody) -> bytes:
            rows, key_at = body.read_offer(reader, options)
            choice = vars(answerer.choose(rows, options, key_at))
            return encode_json({name: x for name, x in choice.items() if x is not None})

        async with AsyncExitStack() as stack:
            return Response(await self._run(request, stack, answer), media_type="application/json")

    def _take_piece(self, pieces: Iterator[bytes]) -> bytes | None:
        """Compute the next piece of a long reply, which yields to ingest as a snapshot's does."""
        with self._context.coordinator.throttle.step(), engine_context():
            return next(pieces, None)

    async def _run(
        self, request: Request, stack: AsyncExitStack, work: Callable[[QuestionBody], T]
    ) -> T:
        """Receive the body, and give it to `work` on another thread."""
        headers = request.headers
        parser = BodyParser(headers.get("content-type", ""), headers.get("content-encoding", ""))
        data = await self._read_body(request, stack, is_packed=bool(parser.codec))
        body = QuestionBody(f"POST {request.scope['path']}", data, parser, self._context)
        if len(data) > _SMALL_BYTES or parser.codec:
            return await self._executor.run(partial(engine_context()(work), body))
        answer = self._small_pool.submit(work, body)
        if not self._awaited:
            with suppress(TimeoutError):
                return answer.result(_PATIENCE_SECONDS)
        self._awaited += 1
        try:
            return await asyncio.wrap_future(answer)
        finally:
            self._awaited -= 1


def _stay_in_engine_context() -> None:
    """Enter it once for the life of a thread, and not for each answer."""
    _thread.context = engine_context()
    _thread.context.__enter__()


def _engine_of(served: ServedModel) -> Engine:
    if not isinstance(served.operator, Engine):
        raise UsageError(f"Model {served.name} is a set of experiments. Name another as `model`.")
    return served.operator


@lru_cache(256)
def _parse_query(
    query: bytes, accepted: tuple[tuple[str, type], ...]
) -> tuple[str | None, dict[str, Any]]:
    """Return the model that a URL names, and its other parameters, each of its `accepted` type."""
    kinds, given = dict(accepted), dict[str, Any]()
    for name, text in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if (kind := kinds.get(name)) is None:
            raise unknown_name("query parameter", name[:60], kinds)
        try:
            given[name] = _FLAGS[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            takes = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
            raise UsageError(f"{name} is {text[:60]!r}, but it takes {takes}.") from None
    return given.pop("model", None), given


def _encode_array(blocks: Iterable[Predictions], by: Sequence[str]) -> Iterator[bytes]:
    """Yield the pieces of a JSON array, with an object for each row."""
    opening, names = b"[", _name_keys(tuple(by))
    for block in blocks:
        yield opening + encode_json(_to_objects(block, names))[1:-2]
        opening = b","
    yield b"[]\n" if opening == b"[" else b"]\n"


@lru_cache(256)
def _name_keys(by: tuple[str, ...]) -> list[str]:
    return [*avoid_clashes(by, ["entry", "entries"]), "n"]


def _to_objects(block: Predictions, names: Sequence[str]) -> list[dict[str, Any]]:
    """Return an object for each row. Where the value has entries, they are listed inside it."""
    cells = zip(*(column.ravel().tolist() for column in block.columns.values()), strict=True)
    described = (
        {name: x if math.isfinite(x) else None for name, x in zip(block.columns, row, strict=True)}
        for row in cells
    )
    objects = []
    for row in zip(*map(key_cells, block.keys), block.counts.tolist(), strict=True):
        if block.entries is None:
            rest = next(described)
        else:
            rest = {"entries": [{"entry": entry} | next(described) for entry in block.entries]}
        objects.append(dict(zip(names, row, strict=True)) | rest)
    return objects
