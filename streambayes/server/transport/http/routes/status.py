"""The routes for monitoring: /healthz, /status, /metrics and /rejects.

Nothing here waits for a lock, so they answer under any load.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from streambayes.engine import Engine
from streambayes.engine.operators import Vitals
from streambayes.server.context import ServerContext
from streambayes.server.models import ServedModel
from streambayes.server.transport.http import guard
from streambayes.server.transport.http.responses import json_response
from streambayes.server.transport.http.routes.changes import ChangeRoutes

_RATE_SECONDS = 300

_Values = Mapping[Any, float | None] | float | None
_Figure = tuple[str, str, _Values, *tuple[str, ...]]
"""The arguments of `_family`."""


class StatusRoutes:
    """Reports how the server is doing."""

    def __init__(self, context: ServerContext, changes: ChangeRoutes) -> None:
        self._context, self._changes, self._started = context, changes, time.time()
        self._rows_read: deque[tuple[float, int]] = deque(maxlen=_RATE_SECONDS + 1)

    async def sample_rates(self) -> None:
        """Note the count of rows each second, for the dashboard's chart of the ingest rate."""
        while True:
            rows = self._context.coordinator.vitals[0].counts.read
            self._rows_read.append((time.monotonic(), rows))
            await asyncio.sleep(1)

    async def health(self, request: Request) -> Response:
        """Reply 200 or 503. Only a client with the token is told the details."""
        is_known = guard.has_token(request, self._context.access)
        if not (trouble := self._context.trouble):
            warnings = self._context.warnings if is_known else []
            return json_response({"status": "ok", **({"warnings": warnings} if warnings else {})})
        return json_response({"error": trouble if is_known else "The server is in trouble."}, 503)

    async def get(self, request: Request) -> Response:
        """Reply with the counts, rates and lag that the dashboard shows."""
        context, now = self._context, time.time()
        coordinator, checkpointer = context.coordinator, context.coordinator.checkpointer
        models = _list_vitals(context).items()
        rates = [(b - a) / (end - start) for (start, a), (end, b) in pairwise(self._rows_read)]
        return json_response(
            {
                "started": self._started,
                "now": now,
                "version": coordinator.version,
                "trouble": context.trouble,
                "warnings": context.warnings,
                "durable": checkpointer is not None,
                "checkpoint_age": checkpointer and now - checkpointer.stats.time,
                "last_batch_age": coordinator.last_batch and now - coordinator.last_batch,
                "refused_batches": coordinator.refused,
                "refused_for_any_reason": coordinator.rejects.refused,
                "rates": [round(rate, 1) for rate in rates],
                "sources": {name: vars(each) for name, each in list(context.sources.items())},
                "models": [_describe_model(*each, now) for each in models],
            }
        )

    async def metrics(self, request: Request) -> Response:
        text = generate_latest(MetricsCollector(self._context, self._changes.streams))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def rejects(self, request: Request) -> Response:
        return json_response(self._context.coordinator.rejects.latest())


def _list_vitals(context: ServerContext) -> dict[ServedModel, Vitals]:
    """Return each model's vitals. One that a reload is just replacing is left out."""
    known = context.coordinator.vitals_of
    return {each: known[each.operator] for each in list(context.models) if each.operator in known}


def _clock_lag(vitals: Vitals, now: float) -> float | None:
    """Return how far the latest event's timestamp is behind the wall clock, if it has one."""
    clock = vitals.clock
    return now - clock.latest if clock.dated and math.isfinite(clock.latest) else None


def _describe_model(model: ServedModel, vitals: Vitals, now: float) -> dict[str, Any]:
    about = {
        "name": model.name,
        "title": model.title,
        "has_snapshot": isinstance(model.operator, Engine),
    }
    clock = str(vitals.clock) if math.isfinite(vitals.clock.now) else None
    timing = {"clock": clock, "dated": vitals.clock.dated, "lag": _clock_lag(vitals, now)}
    timing["zone"] = str(vitals.clock.zone)
    return {**about, "keys": vitals.keys, "counts": vars(vitals.counts), **timing}


class MetricsCollector(Collector):
    """The figures of GET /metrics, read from the server each time that they are collected."""

    def __init__(self, context: ServerContext, streams: int) -> None:
        self._context, self._streams = context, streams

    def collect(self) -> Iterator[Metric]:
        figures = [*self._of_models(), *self._of_sources(), *self._of_server(), *self._of_state()]
        figures += self._of_alerts()
        yield from (family for each in figures if (family := _family(*each)).samples)
        # The library reads the process's figures from /proc, but this one is for macOS too.
        yield CounterMetricFamily("process_cpu_seconds", "Processor time.", time.process_time())
        yield from (family for family in PROCESS_COLLECTOR.collect() if family.type == "gauge")

    def _of_models(self) -> Iterator[_Figure]:
        served, now = _list_vitals(self._context), time.time()
        models = {model.name: vitals for model, vitals in served.items()}
        titles = {(model.name, model.title): 1 for model in served}
        yield "model_info", "What each model is.", titles, "model", "title"
        rows = {(n, how): c for n, each in models.items() for how, c in vars(each.counts).items()}
        yield "rows_total", "Rows read, by what became of them.", rows, "model", "outcome"
        yield "keys", "Keys in memory.", {n: each.keys for n, each in models.items()}, "model"
        lags = {n: _clock_lag(each, now) for n, each in models.items()}
        yield "clock_lag_seconds", "The wall clock less the latest event time.", lags, "model"

    def _of_sources(self) -> Iterator[_Figure]:
        sources = list(self._context.sources.items())
        behind = {name: status.behind for name, status in sources}
        yield "source_backlog", "Unread bytes of a file, or messages of a topic.", behind, "source"
        failed = {name: bool(status.failure) for name, status in sources}
        yield "source_failed", "1 if a source has failed.", failed, "source"
        unreadable = {name: len(status.unreadable) for name, status in sources}
        yield "source_unreadable", "Files or topics that cannot be read now.", unreadable, "source"
        gaps = {name: status.gaps for name, status in sources}
        yield "source_gaps_total", "Times that input was found to be lost.", gaps, "source"
        unseen = dict.fromkeys(self._context.coordinator.columns.unseen, 1)
        yield "field_unseen", "1 for a field that is read, and no input has had.", unseen, "field"

    def _of_server(self) -> Iterator[_Figure]:
        context, coordinator = self._context, self._context.coordinator
        yield "healthy", "1 while /healthz answers 200.", not context.trouble
        yield "last_batch_timestamp_seconds", "When rows last came.", coordinator.last_batch
        yield "refused_batches_total", "Batches that a model refused whole.", coordinator.refused
        schemes = sorted({"http", *list(context.connections), *list(context.refusals)})
        yield "connections", "Open ones.", {s: context.connections[s] for s in schemes}, "scheme"
        refusals = {scheme: context.refusals[scheme] for scheme in schemes}
        yield "refusals_total", "Connections, requests and batches turned away.", refusals, "scheme"
        yield "event_streams", "Readers of /changes.", self._streams

    def _of_alerts(self) -> Iterator[_Figure]:
        monitor = self._context.alerts
        if rules := monitor.describe(0)["rules"]:
            counts = {(r["name"], s): r[s] for r in rules for s in ("pending", "firing", "cut")}
            yield "alerts", "Keys that meet a rule.", counts, "rule", "state"
            sent = monitor.deliveries
            yield "alerts_delivered_total", "Alerts that webhooks accepted.", sent["delivered"]
            yield "alerts_waiting", "Alerts that are due at webhooks.", sent["waiting"]
            yield "alerts_dropped_total", "Resolved alerts that found no room.", sent["dropped"]
            yield "webhook_failures_total", "Requests to webhooks that failed.", sent["failed"]

    def _of_state(self) -> Iterator[_Figure]:
        yield "durable", "1 if the server keeps its state on disk.", self._context.is_durable
        if checkpointer := self._context.coordinator.checkpointer:
            last = checkpointer.stats
            yield "checkpoints_total", "Checkpoints written since the start.", last.count
            yield "checkpoint_age_seconds", "Since the last was captured.", time.time() - last.time
            yield "checkpoint_duration_seconds", "How long the last took to write.", last.seconds
            yield "checkpoint_size_bytes", "The size of the last checkpoint.", last.bytes
            yield "journal_size_bytes", "The journal's size since then.", checkpointer.journal_bytes


def _family(name: str, meaning: str, values: _Values, *labels: str) -> Metric:
    """Make a counter if the name ends in _total, and else a gauge. Unknown values are left out.

    With `labels`, `values` maps each label value, or each tuple of them, to a number.
    """
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"streambayes_{name}", meaning, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        if value is not None:
            # A path or a column's name may hold bytes that are not UTF-8.
            parts = key if isinstance(key, tuple) else [key]
            family.add_metric([str(p).encode(errors="replace").decode() for p in parts], value)
    return family
