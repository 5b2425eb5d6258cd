"""The routes that change running A/B tests: POST /experiments/archive and /experiments/split."""

import asyncio
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from streambayes.errors import LimitError, UsageError
from streambayes.experiments.experiments import Experiments, choose_experiments
from streambayes.io.limits import MIB
from streambayes.server.context import ServerContext
from streambayes.server.transport.http.responses import HttpError, json_response

_ARCHIVE = '{"experiments": ["checkout"]}, or {} if the server has no --experiment'
_SPLIT = '{"split": "old=90,new=10; old=50,new=50 from 2024-03-08"}, or {"split": "any"}'


class ControlRoutes:
    """Changes a set of experiments between two batches, and replies once that is durable."""

    def __init__(self, context: ServerContext) -> None:
        self._context = context

    async def archive(self, request: Request) -> Response:
        """End some experiments, and free their units."""
        body = await self._read_object(request, "experiments", _ARCHIVE)
        names = body.get("experiments", [])
        if not (isinstance(names, list) and all(isinstance(n, str | int | float) for n in names)):
            raise UsageError(f"experiments is a list of names. Send {_ARCHIVE}.")
        reply = {"archived": names}
        return await self._apply(body, lambda experiments: experiments.archive(*names), reply)

    async def split(self, request: Request) -> Response:
        """Go on under another split."""
        body = await self._read_object(request, "split", _SPLIT)
        if not isinstance(split := body.get("split"), str):
            raise UsageError(f"split is text, as for --split. Send {_SPLIT}.")
        reply = {"split": split}
        return await self._apply(body, lambda experiments: experiments.change_split(split), reply)

    async def _apply(
        self, body: dict[str, Any], change: Callable[[Experiments], None], reply: dict[str, Any]
    ) -> Response:
        context, coordinator = self._context, self._context.coordinator
        # Chosen under the lock, since a reload may replace them.
        choose = partial(choose_experiments, coordinator.operators, body.get("model"), "model")
        durable = await asyncio.to_thread(coordinator.alter, lambda: change(choose()))
        context.log(f"A request has changed the experiments: {json.dumps(reply)[:500]}")
        await asyncio.wrap_future(durable)
        return json_response(reply | {"durable": context.is_durable})

    async def _read_object(self, request: Request, field: str, example: str) -> dict[str, Any]:
        """Receive a small JSON object, which may have only this field and `model`."""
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
        if not isinstance(body, dict) or body.keys() - {field, "model"}:
            raise UsageError(f"The body is a JSON object of {field} and model. Send {example}.")
        return body
