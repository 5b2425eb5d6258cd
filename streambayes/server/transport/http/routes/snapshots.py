"""The routes for estimates: GET /snapshot, GET /forecast and GET /prior."""

from collections.abc import Callable, Iterator

import pyarrow as pa
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request
from starlette.responses import Response

from streambayes.engine import Engine
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.engine.results.view import EngineView
from streambayes.errors import UsageError
from streambayes.server.context import ServerContext
from streambayes.server.query.request import Query
from streambayes.server.query.views import Page, QueryView
from streambayes.server.transport.http.executor import WAIT_SECONDS, QueryExecutor
from streambayes.server.transport.http.formats import FORMATS, negotiate_format, parse_query
from streambayes.server.transport.http.responses import ResponseWriter, StreamedResponse
from streambayes.server.transport.http.routes.gauges import EstimateGauges


class SnapshotRoutes:
    """Serves the current results of a model, in the format that the client asks for."""

    def __init__(self, context: ServerContext, executor: QueryExecutor) -> None:
        self._context, self._executor = context, executor
        self._throttle = context.coordinator.throttle

    async def get(self, request: Request) -> StreamedResponse | Response:
        """Stream the page of the snapshot that the query asks for."""
        query = parse_query(request)
        if _wants_gauges(request):
            text = await self._executor.run(lambda: self._gauges(query))
            return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
        format = negotiate_format(request, "prometheus")
        return self._stream(request, format, query, lambda view: view.select(query))

    async def forecast(self, request: Request) -> StreamedResponse:
        """Stream a row for each key that the query asks for, and each step ahead."""
        query = parse_query(request, ignoring=("format", "ahead", "steps"))
        ahead, text = map(request.query_params.get, ("ahead", "steps"))
        try:
            steps = None if text is None else int(text)
        except ValueError:
            raise UsageError(f"steps is {text!r:.60}, but it takes a whole number.") from None
        format = negotiate_format(request)
        return self._stream(request, format, query, lambda view: view.forecast(query, ahead, steps))

    async def prior(self, request: Request) -> Response:
        """Reply with the prior that pooling has learned."""
        return await self._pooled(request, EngineView.learned_prior)

    async def groups(self, request: Request) -> Response:
        """Reply with the estimates of the groups that pooling has."""
        return await self._pooled(request, EngineView.groups)

    async def _pooled(
        self, request: Request, describe: Callable[[EngineView, SnapshotOptions], pa.Table]
    ) -> Response:
        query = parse_query(request)
        media, encoder = FORMATS[negotiate_format(request)]

        def encoded() -> bytes:
            view = self._context.model(query.model).view()
            table = describe(view.engine, query.snapshot_options(view.options))
            return b"".join(encoder([table], self._throttle))

        return Response(await self._executor.run(encoded), media_type=media)

    def _stream(
        self, request: Request, format: str, query: Query, select: Callable[[QueryView], Page]
    ) -> StreamedResponse:
        media, encoder = FORMATS[format]

        async def produce(writer: ResponseWriter) -> None:
            def find_page() -> Page:
                return select(self._context.model(query.model).view())

            def encode(page: Page) -> Iterator[bytes]:
                writer.headers = {"content-type": media, "total-count": str(page.total)}
                blocks = [next(page.blocks)] if request.method == "HEAD" else page.blocks
                return encoder(blocks, self._throttle)

            await self._executor.send_page(writer, find_page, encode, WAIT_SECONDS)

        return StreamedResponse(produce)

    def _gauges(self, query: Query) -> bytes:
        """Return the estimates of the model that is asked for, or else of all, for Prometheus."""
        models = [each for each in self._context.models if isinstance(each.operator, Engine)]
        if query.model or not models:
            models = [self._context.model(query.model)]
        return EstimateGauges(models, query, self._throttle).encode()


def _wants_gauges(request: Request) -> bool:
    """Whether the query names Prometheus's format or, if it names none, Prometheus is asking."""
    is_scrape = "text/plain;version=0.0.4" in request.headers.get("accept", "")
    return request.query_params.get("format", "prometheus" * is_scrape) == "prometheus"
