"""The routes that change the state of a running server. Each needs the admin token."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response

from streambayes.engine.dropping import KeyedModels
from streambayes.engine.rewind import Rewind, RewindRequest
from streambayes.engine.rewriting import KeyRemoval
from streambayes.errors import LimitError, UsageError
from streambayes.experiments.experiments import Experiments, choose_experiments
from streambayes.io.checkpoint.folder import StateFolder
from streambayes.io.checkpoint.older import describe_kept
from streambayes.io.limits import MIB
from streambayes.server.context import ServerContext
from streambayes.server.transport.http.guard import require_admin
from streambayes.server.transport.http.responses import HttpError, json_response
from streambayes.spelling import as_request, opt

_Result = TypeVar("_Result")

_ARCHIVE = '{"experiments": ["checkout"]}, or {} if the server has only one'
_SPLIT = '{"split": "old=90,new=10; old=50,new=50 from 2024-03-08"}, or {"split": "any"}'
_DROP = '{"key": {"route": "/old"}}, or {"key": {"route": ["/a", "/b"]}, "model": "errors"}'
_REWIND = '{"to": "2024-03-08T14:00Z", "until": "2024-03-08T15:00Z"}, or {"undo": true}'
_REWIND_FIELDS = {"to": str, "until": str, "reread": bool, "undo": bool}


class ControlRoutes:
    """Changes the models between two batches, and replies once that is durable."""

    def __init__(self, context: ServerContext) -> None:
        self._context = context

    async def archive(self, request: Request) -> Response:
        """End some experiments, and free their units."""
        body = await self._read_order(request, ("experiments", "model"), _ARCHIVE)
        names = body.get("experiments", [])
        if not (isinstance(names, list) and all(isinstance(n, str | int | float) for n in names)):
            raise UsageError(f"experiments is a list of names. Send {_ARCHIVE}.")
        reply = {"archived": names}
        return await self._apply(body, lambda experiments: experiments.archive(*names), reply)

    async def split(self, request: Request) -> Response:
        """Go on under another split."""
        body = await self._read_order(request, ("split", "model"), _SPLIT)
        if not isinstance(split := body.get("split"), str):
            raise UsageError(f"split is text, as for {opt.split}. Send {_SPLIT}.")

        def change(experiments: Experiments) -> None:
            with as_request("split"):
                experiments.change_split(split)

        return await self._apply(body, change, {"split": split})

    async def drop(self, request: Request) -> Response:
        """Forget some keys, in one model or in all that have their columns."""
        body, context = await self._read_order(request, ("key", "model"), _DROP), self._context
        key, wanted = body.get("key"), body.get("model")
        if not (isinstance(key, dict) and all(map(_is_values, key.values()))):
            raise UsageError(f"key has a value, or a list of them, by column. Send {_DROP}.")

        def change() -> dict[str, KeyRemoval]:
            operators, only = context.coordinator.operators, None if wanted is None else str(wanted)
            return KeyedModels(operators, context.removed, only, context.log).drop(key)

        async with self._altered(change) as removals:
            dropped = {name: removal.count for name, removal in removals.items()}
            # The key is left out of the log, since it may be dropped for being private.
            context.log(f"A request has dropped keys. By model: {json.dumps(dropped)}")
            for name, removal in removals.items():
                await asyncio.to_thread(context.history.forget_keys, name, removal.pattern.matches)
        return self._reply({"dropped": dropped})

    async def rewind(self, request: Request) -> Response:
        """Go back to an older checkpoint, or undo that."""
        body, context = await self._read_order(request, _REWIND_FIELDS, _REWIND), self._context
        if any(type(value) is not _REWIND_FIELDS[name] for name, value in body.items()):
            raise UsageError(f"A time is text, and reread and undo are true. Send {_REWIND}.")
        order = RewindRequest.parse(
            body.get("to"), body.get("until"), body.get("reread", False), body.get("undo", False)
        )
        state = context.coordinator.state
        rewind = await asyncio.to_thread(
            Rewind, self._folder(), order, state.positions, can_seek=not context.sources
        )
        async with self._altered(lambda: rewind.apply(state.operators, state.freeze()())) as report:
            context.log(f"A request has rewound the state. {report}")
            await asyncio.to_thread(context.history.forget_after, rewind.time)
        return self._reply(report._asdict())

    async def reload(self, request: Request) -> Response:
        """Reread the config as SIGHUP does, and say what changed or why nothing did."""
        require_admin(request, self._context.access)
        if self._context.reload is None:
            raise UsageError("This server has no config to reload.")
        return self._reply({"changes": await asyncio.to_thread(self._context.reload)})

    async def checkpoints(self, request: Request) -> Response:
        """List the checkpoints that a rewind can go back to. Any reader may."""
        return json_response(await asyncio.to_thread(describe_kept, self._folder().path))

    def _folder(self) -> StateFolder:
        if (checkpointer := self._context.coordinator.checkpointer) is None:
            raise UsageError(f"The server keeps no checkpoints. Start it with {opt.state}.")
        return checkpointer.folder

    async def _apply(
        self, body: dict[str, Any], change: Callable[[Experiments], None], reply: dict[str, Any]
    ) -> Response:
        context = self._context
        # Chosen under the lock, since the models may be replaced until then.
        choose = partial(
            choose_experiments, context.coordinator.operators, body.get("model"), "model"
        )
        async with self._altered(lambda: change(choose())):
            context.log(f"A request has changed the experiments: {json.dumps(reply)[:500]}")
        return self._reply(reply)

    @asynccontextmanager
    async def _altered(self, change: Callable[[], _Result]) -> AsyncIterator[_Result]:
        """Make a change between two batches, and yield its result. The block ends once it lasts."""
        results: list[_Result] = []

        def alter() -> Future[None]:
            with self._context.changing:
                return self._context.coordinator.alter(lambda: results.append(change()))

        durable = await asyncio.to_thread(alter)
        yield results[0]
        await asyncio.wrap_future(durable)

    def _reply(self, fields: dict[str, Any]) -> Response:
        return json_response(fields | {"durable": self._context.is_durable})

    async def _read_order(
        self, request: Request, fields: Collection[str], example: str
    ) -> dict[str, Any]:
        """Demand the admin token, and receive a small JSON object that has no other fields."""
        require_admin(request, self._context.access)
        data = bytearray()
        try:
            async with asyncio.timeout(self._context.limits.idle_seconds):
                async for piece in request.stream():
                    data += piece
                    if len(data) > MIB:
                        raise LimitError("The body of this request can have 1 MiB at most.")
        except TimeoutError:
            raise HttpError(408, "The body took too long to arrive.") from None
        try:
            body = json.loads(data)
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict) or body.keys() - fields:
            raise UsageError(f"The body is a JSON object of {', '.join(fields)}. Send {example}.")
        return body


def _is_values(given: object) -> bool:
    values = given if isinstance(given, list) else [given]
    return not any(isinstance(value, list | dict) for value in values)
