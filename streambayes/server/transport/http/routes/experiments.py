"""The routes for A/B tests: GET /experiments, and those that the dashboard uses."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from streambayes.errors import UsageError
from streambayes.report.pages.document import read_asset
from streambayes.server.context import ServerContext
from streambayes.server.query.experiments import ExperimentView, ExperimentViewCache
from streambayes.server.query.request import Query
from streambayes.server.transport.http.executor import WAIT_SECONDS, QueryExecutor
from streambayes.server.transport.http.formats import FORMATS, negotiate_format, parse_query
from streambayes.server.transport.http.responses import (
    HttpError,
    ResponseWriter,
    StreamedResponse,
    json_response,
)
from streambayes.spelling import opt

_MAX_LISTED = 200
_FEW_ROWS = 1000
"""A reply of up to this many rows needs no download slot."""


class ExperimentRoutes:
    """Serves the current results of experiments."""

    def __init__(self, context: ServerContext, executor: QueryExecutor) -> None:
        self._throttle, self._executor = context.coordinator.throttle, executor
        self._views = ExperimentViewCache(context)
        self.style = Response(read_asset("page.css"), media_type="text/css")

    async def get(self, request: Request) -> StreamedResponse:
        """Stream the rows of results that the query asks for."""
        query, (media, encoder) = parse_query(request), FORMATS[negotiate_format(request)]
        if query != Query(query.model, query.keys, offset=query.offset, limit=query.limit):
            raise UsageError(
                "/experiments takes model, format, offset and limit, and filters by experiment, "
                f"metric, role, variant, verdict, decision, breakdown and the columns of {opt.by}."
            )

        async def produce(writer: ResponseWriter) -> None:
            rows = await self._executor.run(lambda: self._view(request).rows(query.keys))
            writer.headers = {"content-type": media, "total-count": str(len(rows))}
            rows = rows[query.offset :][: query.limit]
            pieces = encoder([rows], self._throttle)
            if len(rows) <= _FEW_ROWS:
                await writer.write(await asyncio.to_thread(b"".join, pieces))
                return
            async with self._executor.download_slot(writer, WAIT_SECONDS):
                await self._executor.send(writer, pieces)

        return StreamedResponse(produce)

    async def listing(self, request: Request) -> Response:
        """Reply with a page of the dashboard's list of experiments."""
        query, outcome = parse_query(request), request.query_params.get("decision", "")
        asked = query.search or "", outcome, query.offset, min(query.limit or 50, _MAX_LISTED)
        page = await self._executor.run(lambda: self._view(request).list_page(*asked))
        return json_response(page)

    async def detail(self, request: Request) -> Response:
        """Reply with one experiment's section of the report, for the dashboard to draw."""
        key = request.query_params.get("key", "")

        def work() -> Response:
            results = self._view(request).results
            if not (key.isdecimal() and len(key) < 10 and (nodes := results.section(int(key)))):
                raise HttpError(404, "There is no such experiment.")
            return json_response({"nodes": nodes})

        return await self._executor.run(work)

    def _view(self, request: Request) -> ExperimentView:
        return self._views.current(parse_query(request).model)
