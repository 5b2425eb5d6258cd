"""How the server is doing. Nothing here waits for a lock, so it answers under any load."""

import asyncio
import math
import time
from collections import deque
from itertools import pairwise
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from streambayes.engine import Engine
from streambayes.engine.subject import Vitals
from streambayes.server.context import Context
from streambayes.server.http import guard
from streambayes.server.http.replies import reply

_RATE_SECONDS = 300


class Status:
    def __init__(self, context: Context) -> None:
        self._context, self._started = context, time.time()
        self._read: deque[tuple[float, int]] = deque(maxlen=_RATE_SECONDS + 1)

    async def keep_rates(self) -> None:
        while True:
            self._read.append((time.monotonic(), self._context.hub.vitals[0].counts.read))
            await asyncio.sleep(1)

    async def health(self, request: Request) -> Response:
        is_known = guard.has_token(request, self._context.access)
        if not (trouble := self._context.trouble):
            warnings = self._context.warnings if is_known else []
            return reply({"status": "ok", "warnings": warnings} if warnings else {"status": "ok"})
        return reply({"error": trouble if is_known else "The server is in trouble."}, 503)

    async def get(self, request: Request) -> Response:
        context, now = self._context, time.time()
        hub, keeper = context.hub, context.hub.keeper
        models = [
            {"title": title, "has_snapshot": isinstance(subject, Engine)} | _vitals(vitals, now)
            for title, subject, vitals in zip(context.titles, hub.subjects, hub.vitals, strict=True)
        ]
        rates = [(b - a) / (end - start) for (start, a), (end, b) in pairwise(self._read)]
        return reply(
            {
                "started": self._started,
                "version": hub.version,
                "trouble": context.trouble,
                "warnings": context.warnings,
                "durable": keeper is not None,
                "checkpoint_age": keeper and now - keeper.last.time,
                "last_batch_age": hub.last_batch and now - hub.last_batch,
                "refused_batches": hub.refused,
                "rates": [round(rate, 1) for rate in rates],
                "sources": {name: vars(each) for name, each in list(context.sources.items())},
                "models": models,
            }
        )

    async def rejects(self, request: Request) -> Response:
        return reply(self._context.hub.set_aside.recent[::-1])


def lag_of(vitals: Vitals, now: float) -> float | None:
    """How far the latest event's timestamp is behind the wall clock."""
    clock = vitals.clock
    return now - clock.latest if clock.dated and math.isfinite(clock.latest) else None


def _vitals(vitals: Vitals, now: float) -> dict[str, Any]:
    clock = str(vitals.clock) if math.isfinite(vitals.clock.now) else None
    timing = {"clock": clock, "dated": vitals.clock.dated, "lag": lag_of(vitals, now)}
    return {"keys": vitals.keys, "counts": vars(vitals.counts), **timing}
