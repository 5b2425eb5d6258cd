"""The routes that the dashboard uses for an engine, and the task that records its history."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from streambayes.errors import UsageError
from streambayes.server.context import ServerContext
from streambayes.server.query.details import DashboardView
from streambayes.server.query.keys import Key
from streambayes.server.query.request import Query
from streambayes.server.query.samples import POINTS
from streambayes.server.transport.http.executor import QueryExecutor
from streambayes.server.transport.http.formats import parse_query
from streambayes.server.transport.http.responses import HttpError, StreamedResponse, json_response

_MAX_KEYS = 200
_SAMPLE_SECONDS = 15
"""The time between samples of history, once the first few have been taken."""
_PAUSE = 50
"""The least time between steps of recording, in units of the work that one takes."""
_MAX_SAVE_SECONDS = 10


class DashboardRoutes:
    """Serves the dashboard's data, and keeps the context's history up to date."""

    def __init__(self, context: ServerContext, executor: QueryExecutor) -> None:
        self._context, self._executor = context, executor

    async def sample_history(self) -> None:
        """Sample the states while events come, often at first, and save what is new each second."""
        context, version, taken, due = self._context, -1, 0, 0.0
        tick = min(context.push_seconds, 1)
        while True:
            coordinator = context.coordinator
            is_new = version != coordinator.version and time.monotonic() >= due
            if is_new and any(each.counts.used for each in coordinator.vitals):
                version, taken = coordinator.version, taken + 1
                spread = min(tick * 2 ** min(2 * taken / POINTS, 30), _SAMPLE_SECONDS)
                work = await self._record(self._sample)
                due = time.monotonic() + max(spread, _PAUSE * work)
            work = await self._record(context.history.save)
            await asyncio.sleep(max(tick, min(_PAUSE * work, _MAX_SAVE_SECONDS)))

    async def keys(self, request: Request) -> StreamedResponse:
        """Reply with a page of keys and, from the same moment, the details of the key `open`.

        `open=first` stands for the page's first key.
        """
        query = parse_query(request, ignoring=["open"])
        limit = min(query.limit or 50, _MAX_KEYS)
        query = replace(query, window="latest", limit=limit, level=None, interval=None)
        opened = request.query_params.get("open")
        return self._executor.json_reply(partial(self._list_keys, query, opened))

    async def key(self, request: Request) -> StreamedResponse:
        """Reply with the details of one key."""
        query, key = parse_query(request, ignoring=["key"]), request.query_params.get("key", "[]")
        return self._executor.json_reply(partial(self._describe_key, query, key))

    async def rejects(self, request: Request) -> Response:
        """Reply with one model's latest rejected rows, and the server's refused batches."""
        name = self._context.model(parse_query(request).model).name
        rejects = self._context.coordinator.rejects
        return json_response({"rows": rejects.latest(name), "refusals": rejects.refusals[::-1]})

    async def _record(self, step: Callable[[], None]) -> float:
        """Do a step of recording on a thread, and return the processor time that it took."""

        def timed() -> float:
            start = time.thread_time()
            try:
                step()
            except Exception as error:
                self._context.log(f"The dashboard's history has a gap: {error!r}")
            return time.thread_time() - start

        return await self._executor.run(timed)

    def _sample(self) -> None:
        for model in list(self._context.models):
            self._context.history.sample(model, time.time())

    def _view(self, query: Query) -> DashboardView:
        model = self._context.model(query.model)
        return DashboardView(model.view(), self._context.history.of(model), query)

    def _list_keys(self, query: Query, opened: str | None) -> object:
        view = self._view(query)
        about, page, detail = view.describe_model(), view.list_keys(), None
        if opened == "first":
            rows = [row for row in page["rows"] if not row["is_silent"]] or page["rows"]
            detail = view.describe_key(rows[0]["key"]) if rows else None
        elif opened and (key := _parse_key(opened, about["key_names"])) is not None:
            detail = view.describe_key(key)
        return about | page | {"detail": detail}

    def _describe_key(self, query: Query, text: str) -> object:
        about = (view := self._view(query)).describe_model()
        if (key := _parse_key(text, about["key_names"])) is None:
            raise UsageError(
                f"key is a JSON array with a string or null for each of {about['key_names']}, "
                "or an object that names them."
            )
        if (detail := view.describe_key(key)) is None:
            raise HttpError(404, "No event has had this key, or it has expired or closed.")
        return about | detail


def _parse_key(text: str, names: Sequence[str]) -> Key | None:
    """Parse a key from JSON, or return None if it does not suit these key columns."""
    try:
        key = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if isinstance(key, dict) and key.keys() == set(names):
        key = [key[name] for name in names]
    fits = isinstance(key, list) and len(key) == len(names)
    return key if fits and all(isinstance(part, str | None) for part in key) else None
