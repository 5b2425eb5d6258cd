"""The table of routes, and the checks and error handling around every request."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from streambayes.errors import StreambayesError
from streambayes.server.context import ServerContext
from streambayes.server.transport.http import guard
from streambayes.server.transport.http.executor import QueryExecutor
from streambayes.server.transport.http.responses import HttpError, error_response
from streambayes.server.transport.http.routes.alerts import get_alerts
from streambayes.server.transport.http.routes.answers import AnswerRoutes
from streambayes.server.transport.http.routes.changes import ChangeRoutes
from streambayes.server.transport.http.routes.controls import ControlRoutes
from streambayes.server.transport.http.routes.dashboard import DashboardRoutes
from streambayes.server.transport.http.routes.events import EventRoutes
from streambayes.server.transport.http.routes.experiments import ExperimentRoutes
from streambayes.server.transport.http.routes.snapshots import SnapshotRoutes
from streambayes.server.transport.http.routes.status import StatusRoutes

_DISCARD_SECONDS = 5
_POLL_SECONDS = 0.1
_MEDIA = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_MEDIA |= {".svg": "image/svg+xml"}


class App:
    """The ASGI application. To add a route, write its handler and list it here."""

    def __init__(self, context: ServerContext) -> None:
        self._context, self._events, self._executor = context, EventRoutes(context), QueryExecutor()
        self.changes = ChangeRoutes(context, self._executor)
        self._dashboard = DashboardRoutes(context, self._executor)
        self._status = StatusRoutes(context, self.changes)
        snapshots, controls = SnapshotRoutes(context, self._executor), ControlRoutes(context)
        experiments = ExperimentRoutes(context, self._executor)
        self._answers = AnswerRoutes(context, self._executor, self._events.read_body)
        routes = [
            Route("/events", self._events.post, methods=["POST"]),
            Route("/predict", self._answers.predict, methods=["POST"]),
            Route("/choose", self._answers.choose, methods=["POST"]),
            Route("/experiments/archive", controls.archive, methods=["POST"]),
            Route("/experiments/split", controls.split, methods=["POST"]),
            Route("/drop", controls.drop, methods=["POST"]),
            Route("/reload", controls.reload, methods=["POST"]),
            Route("/rewind", controls.rewind, methods=["POST"]),
            Route("/checkpoints", controls.checkpoints),
            Route("/producers/{name:path}", self._events.producer),
            Route("/snapshot", snapshots.get),
            Route("/forecast", snapshots.forecast),
            Route("/prior", snapshots.prior),
            Route("/groups", snapshots.groups),
            Route("/changes", self.changes.get),
            Route("/alerts", partial(get_alerts, context)),
            Route("/healthz", self._status.health),
            Route("/status", self._status.get),
            Route("/rejects", self._status.rejects),
            Route("/metrics", self._status.metrics),
            Route("/dashboard/keys", self._dashboard.keys),
            Route("/dashboard/key", self._dashboard.key),
            Route("/dashboard/rejects", self._dashboard.rejects),
            Route("/experiments", experiments.get),
            Route("/dashboard/experiments", experiments.listing),
            Route("/dashboard/experiment", experiments.detail),
            Route("/static/results.css", experiments.style, methods=["GET"]),
            *_static_routes(),
        ]
        self._requests = ", ".join(
            f"{min(each.methods or ())} {each.path_format}"
            for each in routes
            if not each.path.startswith(("/static/", "/dashboard/"))
        )
        self._router = Router(routes, redirect_slashes=False)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the background samplers, and stop them and the thread pools at the end."""
        loops = self._status.sample_rates(), self._dashboard.sample_history()
        tasks = list(map(asyncio.create_task, loops))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            self._events.close()
            self._answers.close()
            self._executor.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(scope, receive, send)
        # With this, the router raises where it would reply in plain text.
        scope["app"] = self
        try:
            guard.authorize(exchange.request, self._context.access)
            await self._router(scope, exchange.receive, exchange.send)
        except ClientDisconnect:
            self._context.refusals["http"] += 1
        except Exception as error:
            failure = self._to_client_error(error, exchange.request)
            # A reply that has begun is left unfinished, so that no client takes it for whole.
            if not exchange.has_begun:
                self._context.refusals["http"] += 1
                await exchange.refuse(error_response(failure))

    def _to_client_error(self, error: Exception, request: Request) -> StreambayesError:
        """Return what the client is told of an error. An unexpected one goes only to the log."""
        if isinstance(error, StreambayesError):
            return error
        if isinstance(error, HTTPException):
            reason = f"{error.detail}. There are {self._requests}."
            return HttpError(error.status_code, reason, error.headers)
        what = f"{request.method} {request.scope['path'][:100]!r}"
        self._context.log(f"{what} failed: {type(error).__name__}: {str(error)[:500]!r}")
        return HttpError(500, "The server could not answer. Its log says why.")


def _static_routes() -> Iterator[Route]:
    """Yield a route for each file of the dashboard. No request can name another path."""
    for file in Path(__file__).with_name("static").iterdir():
        if media := _MEDIA.get(file.suffix):
            url = "/" if file.name == "index.html" else f"/static/{file.name}"
            yield Route(url, Response(file.read_bytes(), media_type=media), methods=["GET"])


class _Exchange:
    """One request and its reply. It adds the security headers, and tracks the unread body."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.request = Request(scope)
        headers = self.request.headers
        self.has_begun = False
        self._has_more = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
        self._is_sending = "expect" not in headers

    async def receive(self) -> Message:
        self._is_sending = True
        message = await self._receive()
        self._has_more = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.has_begun = True
            message = {**message, "headers": [*message["headers"], *guard.SECURITY_HEADERS]}
        await self._send(message)

    async def refuse(self, response: Response) -> None:
        """Send an error, after discarding the rest of the request's body.

        Many clients read no reply until they have sent everything.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_DISCARD_SECONDS):
                while self._has_more and self._is_sending:
                    await asyncio.wait_for(self.receive(), _POLL_SECONDS)
        if self._has_more:
            response.headers["Connection"] = "close"
        await response(self.request.scope, self.receive, self.send)
