"""Durable posts of one event each, beside GET /healthz from the same connections.

Each connection sends its next request when the last is answered, as a web service's workers would.
"""

import json
import selectors
import socket
import statistics
import time
from collections.abc import Callable
from functools import cache
from itertools import count

import pyarrow as pa

from benchmarks.servers import Server, server

SECONDS, ROUNDS = 2.0, 5

Request = Callable[[int], bytes]
"""Makes the bytes of the request with this number."""


def health(_: int) -> bytes:
    return b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


def post(body: str | bytes, media: str = "application/json", headers: str = "") -> bytes:
    head = f"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Type: {media}\r\n{headers}"
    data = body.encode() if isinstance(body, str) else body
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


def event(number: int) -> dict[str, object]:
    return {"key": f"/route/{number % 1000}", "x": number % 997 / 8}


def wide_event(number: int) -> dict[str, object]:
    user = {"id": number, "country": "NZ", "agent": "Mozilla/5.0 (X11; Linux x86_64)"}
    about = {"ts": "2024-03-01T12:00:00Z", "method": "GET", "status": 200, "bytes": 5120}
    return event(number) | about | {"trace": f"{number:032x}", "user": user}


@cache
def _arrow_event(number: int) -> bytes:
    batch = pa.RecordBatch.from_pylist([event(number)])
    return batch.schema.serialize().to_pybytes() + batch.serialize().to_pybytes()


POSTS: dict[str, Request] = {
    "JSON": lambda n: post(json.dumps(event(n))),
    "JSON, numbered": lambda n: post(
        json.dumps(event(n)), headers=f"Producer: p\r\nBatch: {n}\r\n"
    ),
    "JSON of ten fields": lambda n: post(json.dumps(wide_event(n))),
    "Arrow": lambda n: post(_arrow_event(n % 1000), "application/vnd.apache.arrow.stream"),
    "CSV": lambda n: post("key,x\n{key},{x}\n".format(**event(n)), "text/csv"),
}


def rate(to: Server, request: Request, connections: int, numbers: "count[int]") -> float:
    """Return the replies a second. A reply ends with a line of JSON, and each must be a 200."""
    port, replies = int(to.http.rpartition(":")[2]), 0
    with selectors.DefaultSelector() as open_ones:
        for _ in range(connections):
            connection = socket.create_connection(("127.0.0.1", port))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            open_ones.register(connection, selectors.EVENT_READ, bytearray())
        start = time.perf_counter()
        for each in open_ones.get_map().values():
            each.fileobj.sendall(request(next(numbers)))
        while open_ones.get_map():
            for (connection, _, _, reply), _ in open_ones.select():
                reply += connection.recv(2**16)
                if not reply.endswith(b"}\n"):
                    continue
                assert reply.startswith(b"HTTP/1.1 200"), reply
                reply.clear()
                replies += 1
                if time.perf_counter() - start < SECONDS:
                    connection.sendall(request(next(numbers)))
                else:
                    open_ones.unregister(connection)
                    connection.close()
        return replies / (time.perf_counter() - start)


def main() -> None:
    cases = [(name, 32) for name in POSTS] + [("JSON", 1)]
    print(f"{'Body':20}{'Connections':>12}{'Posts a second':>16}{'/healthz':>10}{'Ratio':>7}")
    for name, connections in cases:
        with server() as to:
            numbers = count()
            rate(to, POSTS[name], connections, numbers)
            rounds = [
                (
                    rate(to, POSTS[name], connections, numbers),
                    rate(to, health, connections, count()),
                )
                for _ in range(ROUNDS)
            ]
            assert to.metric("streambayes_rows_total") == next(numbers)
        posts, checks = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(posts / checks for posts, checks in rounds)
        print(f"{name:20}{connections:12}{posts:16,.0f}{checks:10,.0f}{ratio:7.2f}", flush=True)


if __name__ == "__main__":
    main()
