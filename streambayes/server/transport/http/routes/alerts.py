"""The route GET /alerts."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from streambayes.errors import UsageError
from streambayes.server.context import ServerContext
from streambayes.server.transport.http.formats import parse_query
from streambayes.server.transport.http.responses import json_response

_DEFAULT_LIMIT = 1000


async def get_alerts(context: ServerContext, request: Request) -> Response:
    """Reply with the rules, and with the alerts that are firing and pending."""
    if request.query_params.keys() - {"limit"}:
        raise UsageError("/alerts takes only limit.")
    limit = parse_query(request).limit
    most = _DEFAULT_LIMIT if limit is None else limit
    return await asyncio.to_thread(lambda: json_response(context.alerts.describe(most)))
