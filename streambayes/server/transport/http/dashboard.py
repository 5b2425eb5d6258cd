"""The routes that the dashboard uses for an engine: its table of keys, and one key's details.

Keys are sent as text, because JavaScript rounds long integers.
"""

import asyncio
import json
import math
import time
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from starlette.requests import Request

from streambayes.engine import Engine
from streambayes.engine.results.rows import ResultRows
from streambayes.errors import UsageError
from streambayes.io.arrays import from_numpy
from streambayes.io.columns.names import require_column
from streambayes.server.context import ServerContext
from streambayes.server.models import ServedModel
from streambayes.server.query.history import HISTORY_BYTES, POINTS, SPAN_SECONDS, StateHistory
from streambayes.server.query.keys import Key, KeyFilter
from streambayes.server.query.marginals import marginal_cdf, marginal_columns
from streambayes.server.query.request import Query
from streambayes.server.query.views import QueryView
from streambayes.server.transport.http.executor import QueryExecutor
from streambayes.server.transport.http.formats import parse_query
from streambayes.server.transport.http.responses import HttpError, StreamedResponse

_MAX_KEYS = 200
_MAX_CHANGE_POINTS = 50
_SAMPLE_PAUSE = 50
"""The least time between samples of history, in units of the work that one takes."""
_POINT = ("n", "mean", "lower", "upper")


class DashboardRoutes:
    """Serves the dashboard's data, and keeps the history of each model without windows."""

    def __init__(self, context: ServerContext, executor: QueryExecutor) -> None:
        self._context, self._executor = context, executor
        self._histories = {
            model: StateHistory(HISTORY_BYTES // len(context.models))
            for model in context.models
            if isinstance(model.operator, Engine) and not model.operator.spec.time.windows
        }

    async def sample_history(self) -> None:
        """Sample the states often at first, and then at the rate that fills the span of history."""
        coordinator, version, taken = self._context.coordinator, -1, 0
        while self._histories:
            pause = min(self._context.push_seconds, 1)
            if version != coordinator.version and any(
                each.counts.used for each in coordinator.vitals
            ):
                version, taken = coordinator.version, taken + 1
                spread = min(pause * 2 ** min(2 * taken / POINTS, 30), SPAN_SECONDS / POINTS)
                pause = max(spread, _SAMPLE_PAUSE * await self._executor.run(self._sample))
            await asyncio.sleep(pause)

    def _sample(self) -> float:
        """Record one sample of each model, and return the processor time that it took."""
        start = time.thread_time()
        for model, history in self._histories.items():
            try:
                history.record(model.view(), time.time())
            except Exception as error:
                self._context.log(f"The dashboard's history has a gap: {error!r}")
        return time.thread_time() - start

    async def keys(self, request: Request) -> StreamedResponse:
        query = Query.from_pairs(request.query_params.multi_items())
        limit = min(query.limit or 50, _MAX_KEYS)
        query = replace(query, window="latest", limit=limit, level=None, interval=None)
        return self._executor.json_reply(partial(self._list_keys, query))

    async def key(self, request: Request) -> StreamedResponse:
        query = parse_query(request, ignoring="key")
        key = _parse_key(request.query_params.get("key", "[]"))
        return self._executor.json_reply(partial(self._describe_key, query, key))

    def _list_keys(self, query: Query) -> object:
        view = (model := self._context.model(query.model)).view()
        chosen = _choose_parameter(view, query)
        page = view.select(replace(query, parameters=[chosen] if chosen is not None else []))
        if history := self._histories.get(model):
            history.watch(view, page.rows.slots)
        rows = _to_json_rows(pa.concat_tables(page.blocks), view)
        about = _describe_model(view, chosen) | {"parameters": view.parameters}
        return about | {"total": page.total, "rows": rows}

    def _describe_key(self, query: Query, key: Key) -> object:
        """Return a key's estimates, posterior shape, history and change points."""
        view = (model := self._context.model(query.model)).view()
        engine, chosen = view.engine, _choose_parameter(view, query)
        every, latest = view.find(key)
        if chosen is None or not len(latest.slots):
            raise HttpError(404, "No event has had this key, or it has expired or closed.")
        if view.has_windows:
            history = self._window_history(view, model, key, every, chosen)
        else:
            history = self._state_history(view, model, key, latest, chosen)
        changes = self._recent_outputs(model, key, "changepoints", _MAX_CHANGE_POINTS)
        return {
            **_describe_model(view, chosen),
            "rows": _to_json_rows(engine.snapshot(latest, view.options), view),
            "density": marginal_cdf(latest, engine.builder, chosen, view.options),
            "history": history,
            "changes": [row for table in changes for row in _to_json_rows(table, view)],
        }

    def _state_history(
        self, view: QueryView, model: ServedModel, key: Key, latest: ResultRows, parameter: str
    ) -> dict[str, Any]:
        """Return a key's earlier estimates, by event time where that has moved."""
        self._histories[model].watch(view, latest.slots)
        past, times = self._histories[model].states_of(view, key, latest)
        found = marginal_columns(past, view.engine.builder, parameter, view.options)
        dated = view.engine.clock.dated
        by_clock = dated is not None and past.times[-1] > past.times[0]
        columns = {"time": past.times if by_clock else times} | {c: found[c] for c in _POINT}
        rows = np.column_stack([*columns.values()]).tolist()
        points = [dict(zip(columns, map(_finite_or_none, row), strict=True)) for row in rows]
        return {"axis": "events" if by_clock else "wall", "points": points}

    def _window_history(
        self, view: QueryView, model: ServedModel, key: Key, every: ResultRows, parameter: str
    ) -> dict[str, Any]:
        """Return the estimates of a key's recent windows, closed and open."""
        recent = every.take(np.arange(len(every.slots))[-POINTS:])
        closed = self._recent_outputs(model, key, "closed", POINTS * len(view.parameters))
        points = {
            row["window_start"]: {"time": row["window_start"]} | {c: row[c] for c in _POINT}
            for table in (*closed, view.engine.snapshot(recent, view.options))
            for row in _to_json_rows(table, view)
            if row["parameter"] == parameter
        }
        kept = [points[start] for start in sorted(points)[-POINTS:]]
        return {"axis": "windows", "points": kept}

    def _recent_outputs(
        self, model: ServedModel, key: Key, event: str, most: int
    ) -> list[pa.Table]:
        """Return the key's last rows in the feed, in one table for each schema.

        A key's type may have widened between one output and the next.
        """
        tables = [each.table for each in model.feed.since(0)[1] if each.event == event]
        alike = (pa.concat_tables(run) for _, run in groupby(tables, lambda table: table.schema))
        found = (
            t.filter(from_numpy(KeyFilter.from_table(t, len(key)).equal_to(key))) for t in alike
        )
        return [table.slice(max(len(table) - most, 0)) for table in found]


def _describe_model(view: QueryView, parameter: str | None) -> dict[str, Any]:
    clock = view.engine.clock
    names = {"key_names": view.engine.key_names, "parameter": parameter}
    return names | {"level": view.options.level, "dated": clock.dated, "zone": str(clock.zone)}


def _choose_parameter(view: QueryView, query: Query) -> str | None:
    if query.parameters:
        return require_column(query.parameters[0][:200], view.parameters, "parameter")
    return next(iter(view.parameters), None)


def _parse_key(text: str) -> Key:
    try:
        key = json.loads(text)
    except (ValueError, RecursionError):
        key = None
    if not (isinstance(key, list) and all(isinstance(part, str | None) for part in key)):
        raise UsageError('key is a JSON array with a string or null for each column, as ["UA"].')
    return key


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _to_json_rows(table: pa.Table, view: QueryView) -> list[dict[str, Any]]:
    """Return a snapshot's rows with the key as a list of texts, and times as Unix seconds."""
    width = len(view.engine.spec.by)
    texts = [column.to_pylist() for column in KeyFilter.from_table(table, width).texts]
    columns = {"key": [[text[row] for text in texts] for row in range(len(table))]}
    for name, column in zip(table.column_names[width:], table.columns[width:], strict=True):
        if pa.types.is_timestamp(column.type):
            ticks = column.cast(pa.timestamp("us", column.type.tz)).cast(pa.int64()).to_pylist()
            columns[name] = [tick and tick / 1e6 for tick in ticks]
        else:
            columns[name] = column.to_pylist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
