"""Who is let in, and what a client that misbehaves can cost."""

import ssl
import threading
import time
from contextlib import suppress

import httpx
import pytest

from streambayes.errors import UsageError
from streambayes.io.net.addresses import Address
from streambayes.server.access import Access
from streambayes.server.limits import Limits
from streambayes.server.transport import listen
from tests.server.listeners import (
    TOKEN,
    dial,
    eventually,
    listening,
    make_certificates,
    until_closed,
    used,
)
from tests.server.transport.http.serving import program, refused, serving

DATA = ["/snapshot", "/changes", "/status", "/rejects", "/metrics", "/producers/p", "/unknown"]
DATA += ["/dashboard/keys", "/dashboard/key"]
POST = b"POST /events HTTP/1.1\r\nHost: localhost\r\n"
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"


def test_only_the_shell_and_the_fact_of_health_need_no_token():
    with serving(access=Access(TOKEN)) as served:
        assert served.get("/snapshot", headers={"Host": "stats.example"}).status_code == 200
        served.context.output_failures.append("/a/path is full.")
        refused(served.get("/healthz"), 503, "/a/path")
        for wrong in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}"):
            served.headers["Authorization"] = wrong
            for reply in (*map(served.get, DATA), served.events(b"k,x\na,1\n")):
                refused(reply, 401, "Bearer")
        refused(served.get(f"/snapshot?token={TOKEN}"), 401, "Bearer")
        assert served.get("/healthz").json() == {"error": "The server is in trouble."}
        assert served.get("/").status_code == served.get("/static/main.js").status_code == 200
        assert used(served.context) == 0


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "stats.example"},
        {"Host": "localhost.stats.example:7411", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.stats.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"},
    ],
)
def test_a_page_of_another_origin_can_neither_post_nor_read(served, headers):
    replies = [served.get(path, headers=headers) for path in DATA]
    replies += [served.post("/events", content=b"k,x\na,1\n", headers=headers)]
    for reply in [*replies, served.options("/events", headers=headers)]:
        assert reply.status_code == 403
        assert not any(name.startswith("access-control") for name in reply.headers)
    assert used(served.context) == 0


def test_the_server_s_own_pages_and_links_to_it_work(served):
    for headers in ({"Origin": served.url}, {"Host": "[::1]:80"}, {"Host": "LOCALHOST"}):
        assert served.get("/snapshot", headers=headers).status_code == 200
    page = served.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"})
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    refused(served.get("/static/%2e%2e/app.py"), 404, "/snapshot")
    refused(served.get("/events"), 405, "POST /events")


def test_tls_takes_only_clients_with_a_certificate(tmp_path):
    program("openssl")
    pem = make_certificates(tmp_path)
    files = (str(pem / name) for name in ("server.pem", "server.key", "ca.pem"))

    def health(url, name):
        tls = ssl.create_default_context(cafile=pem / "ca.pem")
        if name:
            tls.load_cert_chain(pem / f"{name}.pem", pem / f"{name}.key")
        return httpx.get(f"{url}/healthz", verify=tls, trust_env=False, timeout=60).status_code

    with serving(access=Access(None, *files)) as served, dial(served.url):
        assert served.url.startswith("https://")
        for name in (None, "stranger"):
            with pytest.raises(httpx.TransportError):
                health(served.url, name)
        assert health(served.url, "client") == 200
        eventually(lambda: served.context.connections["http"] == 1)
    assert (served.context.connections["http"], served.context.refusals["http"]) == (0, 3)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\xff\xff\xff\xff\x10\0\0\0", 400),
        (b"GET /" + b"a" * 40_000, 414),
        (HEALTH + b"X: " + b"a" * 70_000, 431),
        (HEALTH + b"X: " + b"a" * 20_000_000, 431),
        (HEALTH + b"X: a\r\n" * 20_000 + b"\r\n", 431),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n8\r\nk,x\na,1\n\r\nzz\r\n", 400),
        (POST + b"Content-Length: 8\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (POST + b"Content-Length: 99999999999\r\nExpect: 100-continue\r\n\r\n", 413),
        (POST + b"Content-Length: 99999999999\r\n\r\n", 413),
        (POST + b"Content-Length: 9\r\n\r\nk,x\na,1\n", 408),
        (HEALTH, 408),
    ],
    ids=range(11),
)
def test_a_request_that_is_garbled_too_large_or_too_slow_is_told_so(data, status):
    with serving(limits=Limits(idle_seconds=0.2 if status == 408 else 60)) as served:
        if status == 408:
            with served.opened_with(data) as slow:
                said = until_closed(slow)
            served.context.limits.idle_seconds = 60
        else:
            said = served.raw(data)
        head, _, body = said.partition(b"\r\n\r\n")
        assert (int(head.split()[1]), body[:9]) == (status, b'{"error":')
        assert served.events(b"k,x\na,1\n").json()["used"] == used(served.context) == 1
        assert served.context.refusals["http"] == 1


def test_a_trickle_of_headers_gains_no_time_and_silence_is_closed():
    with serving(limits=Limits(idle_seconds=0.2)) as served:
        assert served.raw(b"") == b""
        with served.opened_with(HEALTH + b"\r\n") as silent:
            assert until_closed(silent).endswith(b'"ok"}\n')
        with served.opened_with(HEALTH + b"X: ") as slow, suppress(ConnectionError):
            eventually(lambda: slow.send(b"a") and served.context.refusals["http"])
        assert served.context.refusals["http"] == 1


def test_a_body_that_is_cut_off_counts_for_nothing(served):
    with dial(served.url) as connection:
        connection.sendall(POST + b"Content-Length: 12\r\n\r\nk,x\na,1\n")
    eventually(lambda: served.context.refusals["http"])
    assert served.counts() == {}


def test_pipelined_requests_are_answered_in_order_up_to_a_limit(served):
    post = POST + b"Content-Length: 8\r\n\r\nk,x\na,1\n"
    said = served.raw(post * 3 + HEALTH + b"Connection: close\r\n\r\n")
    assert (said.count(b'"used":1'), said.endswith(b'"ok"}\n')) == (3, True)
    assert served.raw((HEALTH + b"\r\n") * 100).count(b"200 OK") < 100
    with dial(served.url) as connection:
        connection.sendall(b"GET /changes HTTP/1.1\r\n\r\n" * 2)
        connection.recv(1)
    eventually(lambda: not served.listener._app.changes.streams)


def test_connections_past_the_limit_are_told_to_come_back():
    with serving(limits=Limits(connections=2)) as served:
        with dial(served.url), dial(served.url):
            eventually(lambda: served.context.connections["http"] == 2)
            assert b"--max-connections" in served.raw(b"")
        eventually(lambda: not served.context.connections["http"])
        assert served.get("/healthz").status_code == 200


@pytest.mark.parametrize("steps", range(4))
def test_a_client_that_comes_as_a_drain_begins_is_let_go_at_once(served, steps):
    listener = served.listener

    def drain_after(steps):
        if steps:
            listener._loop.call_soon(drain_after, steps - 1)
        else:
            listener._deadline.set_result(float("inf"))

    with served.paused():
        listener._loop.call_soon_threadsafe(drain_after, steps)
        late = dial(served.url)
    with late:
        assert until_closed(late) == b""
        listener._thread.join()


def test_a_drain_finishes_what_has_begun_and_frees_the_port(served):
    with pytest.raises(UsageError, match="in use"):
        listen(Address.parse(served.url), served.context)
    with dial(served.url) as connection, dial(served.url) as stuck:
        for each in (connection, stuck):
            each.sendall(POST + b"Content-Length: 8\r\nExpect: 100-continue\r\n\r\n")
            assert each.recv(100).startswith(b"HTTP/1.1 100")
        draining = threading.Thread(target=served.listener.drain, args=[time.monotonic() + 60])
        draining.start()
        eventually(lambda: served.listener._server_socket.fileno() < 0)
        connection.sendall(b"k,x\na,1\n")
        assert b'"used":1' in until_closed(connection)
    draining.join()
    with listening(served.context, served.url) as again, dial(served.url) as stuck:
        assert served.counts() == {"a": 1}
        stuck.sendall(POST + b"Content-Length: 8\r\nExpect: 100-continue\r\n\r\n")
        stuck.recv(100)
        again.drain(time.monotonic())
        assert served.context.connections["http"] == 0
