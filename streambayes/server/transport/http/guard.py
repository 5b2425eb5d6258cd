"""Decides who is let in over HTTP: checks the tokens, and keeps out pages of other origins."""

import re

from starlette.requests import Request

from streambayes.io.net.addresses import Address
from streambayes.server.access import ADMIN_TOKEN_VARIABLE, Access, bearer_token
from streambayes.server.transport.http.responses import HttpError
from streambayes.spelling import opt

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY.encode()),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
"""The headers that every reply carries."""

_HOST = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<name>[^\[\]:]+))(?::[0-9]*)?")


def has_token(request: Request, access: Access) -> bool:
    """Tell whether the request has the server's token, or none is needed."""
    return access.accepts(bearer_token(request.headers.get("authorization", "")))


def authorize(request: Request, access: Access) -> None:
    """Raise HttpError unless the request may be served.

    The dashboard's files need no token because they hold no data, and /healthz needs none because a
    probe cannot carry one.
    """
    path, headers = request.scope["path"], request.headers
    is_static = request.method in ("GET", "HEAD") and (path == "/" or path.startswith("/static/"))
    host = headers.get("host", "").lower()
    if access.token is None and "host" in headers and not _is_local(host):
        raise HttpError(
            403,
            "Without a token, the server answers only to localhost and loopback addresses, since "
            f"any web page can point a name of its own here. Start it with {opt.token_file}.",
        )
    is_followed_link = is_static and headers.get("sec-fetch-mode") == "navigate"
    if not (is_followed_link or _is_same_origin(request, host)):
        raise HttpError(403, "A page of another origin may neither post nor read.")
    if not (is_static or path == "/healthz" or has_token(request, access)):
        reason = "Send the server's token in a header: Authorization: Bearer TOKEN."
        wrong = "The token is wrong. " * ("authorization" in headers)
        raise HttpError(401, wrong + reason, {"WWW-Authenticate": "Bearer"})


def require_admin(request: Request, access: Access) -> None:
    """Raise HttpError unless the request has the admin token.

    Every route that changes or destroys state calls this first. Loopback is no exception, since
    producers reach it too.
    """
    if access.admin_token is None:
        raise HttpError(
            403,
            "This request needs an admin token, and the server has none. Restart it with "
            f"{opt.admin_token_file}, or with {ADMIN_TOKEN_VARIABLE} set.",
        )
    if access.is_admin(token := bearer_token(request.headers.get("authorization", ""))):
        return
    reason = "Send the admin token in a header: Authorization: Bearer TOKEN."
    if access.token is not None and access.accepts(token):
        raise HttpError(403, f"The producers' token may not change the state. {reason}")
    wrong = "The token is wrong. " * (token is not None)
    raise HttpError(401, wrong + reason, {"WWW-Authenticate": "Bearer"})


def _is_local(host: str) -> bool:
    found = _HOST.fullmatch(host)
    return found is not None and Address("http", found["six"] or found["name"]).is_local


def _is_same_origin(request: Request, host: str) -> bool:
    """Tell whether the request comes from the server's own page, or from no page.

    Sec-Fetch-Site is preferred, since only the browser knows the origin behind a proxy.
    """
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        return site in ("same-origin", "none")
    return origin is None or origin.lower() in (f"http://{host}", f"https://{host}")
