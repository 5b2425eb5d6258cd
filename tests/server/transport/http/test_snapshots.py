import csv
import io
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambayes.io.net.addresses import Address
from streambayes.server.limits import Limits
from streambayes.server.query import feed, views
from streambayes.server.query.throttle import ReadThrottle
from streambayes.server.transport.http import executor, formats
from streambayes.server.transport.http.routes import changes
from tests.server.contexts import chunk, normal
from tests.server.listeners import eventually
from tests.server.transport.http.serving import events_of, refused, serving


def strictly(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_every_format_holds_the_engine_s_snapshot(served, monkeypatch):
    monkeypatch.setattr(views, "_BLOCK_ROWS", 200)
    assert served.get("/snapshot").json() == []
    assert served.get("/snapshot?format=csv").text.startswith("k,parameter,n,")
    keys = [2**62 + n for n in range(300)] + [None]
    served.context.coordinator.push([chunk(k=keys * 2, x=np.arange(602.0))])
    whole = served.context.coordinator.operators[0].snapshot()
    assert strictly(served.get("/snapshot").text) == whole.to_pylist()
    lines = served.get("/snapshot?format=jsonl").text.splitlines()
    assert list(map(strictly, lines)) == whole.to_pylist()
    accept = "text/csv;q=0.5, application/vnd.apache.arrow.stream, */*"
    arrow = served.get("/snapshot", headers={"Accept": accept}).content
    assert pa.ipc.open_stream(arrow).read_all() == whole
    text = served.get("/snapshot", headers={"Accept": "text/csv"}).text
    uppers = [float(row["upper"]) for row in csv.DictReader(io.StringIO(text))]
    assert uppers == whole["upper"].to_pylist()
    page = served.get("/snapshot?sort=-mean&offset=1&limit=2&parameter=mean")
    assert [row["k"] for row in page.json()] == [2**62 + 299, 2**62 + 298]
    assert page.headers["total-count"] == served.head("/snapshot").headers["total-count"] == "301"


NUMBERS = st.floats(1e-5, 1e11) | st.floats() | st.sampled_from([-0.0, 1e-4, 1e10 - 1, 1e10, None])
TEXTS = st.none() | st.text('a"\\/é\U0001f600', max_size=3) | st.text(max_size=1)


@settings(max_examples=200)
@given(st.lists(st.tuples(TEXTS, NUMBERS, st.integers(-(2**63), 2**63 - 1)), max_size=2))
def test_a_few_rows_are_spelled_as_many_are(rows):
    schema = pa.schema({'"k"': pa.string(), "x": pa.float64(), "n": pa.int64()})
    table = pa.Table.from_pylist(
        [dict(zip(schema.names, row, strict=True)) for row in rows], schema
    )
    few, many = (
        b"".join(
            formats.encode_json_lines(
                [pa.concat_tables([table] * n).combine_chunks()], ReadThrottle(time.time)
            )
        )
        for n in (1, 100)
    )
    assert few * 100 == many


def test_odd_keys_stay_data():
    keys = ['"\n\\\u2028', "=1+1"]
    with serving(normal(by=["k", "j"], time="t", window="1h")) as served:
        times = pa.array([3600, 3600], pa.timestamp("s", "UTC"))
        served.context.coordinator.push([chunk(k=keys, j=[np.inf, 1.5], x=[1.0, 2.0], t=times)])
        rows = strictly(served.get("/snapshot?parameter=mean").text)
        assert [(row["k"], row["j"]) for row in rows] == [(keys[0], "inf"), (keys[1], 1.5)]
        assert (rows[0]["window_start"], rows[0]["sd"]) == ("1970-01-01 01:00:00Z", None)
        assert "\n'=1+1," in served.get("/snapshot?format=csv").text


@pytest.mark.parametrize("path", ["/snapshot", "/changes"])
def test_a_wrong_query_is_refused_with_its_reason(served, path):
    for query, reason in {
        "sort=meen": "Did you mean 'mean'",
        "parameter=z": "'variance'",
        "z=1": "key column",
        "model=1": "numbered 0 to 0",
        "limit=-1": "from 0 up",
        "level=nan": "probability",
        "format=xml": "'format'" if path == "/changes" else "'xml'",
    }.items():
        refused(served.get(f"{path}?{query}"), 400, reason)
    refused(served.get("/snapshot", headers={"Accept": "image/png"}), 406, "text/csv")
    assert served.listener._app.changes.streams == 0


def test_a_failure_is_logged_and_a_cut_reply_is_never_whole(monkeypatch):
    with serving(log=(log := [])) as served:
        served.context.coordinator.push([chunk(k=np.arange(300), x=np.ones(300))])
        monkeypatch.setattr(served.context.coordinator.throttle, "step", fail_if_heavy)
        with pytest.raises(Exception, match="incomplete chunked read"):
            served.get("/snapshot")
        monkeypatch.setattr(served.context.model().views, "current", lambda: fail_if_heavy())
        refused(reply := served.get("/snapshot"), 500, "log")
        assert "/secret" not in reply.text
        # The dashboard's history may fail too, whenever it next looks.
        assert ["/secret" in line for line in log if line.startswith("GET")] == [True, True]


def fail_if_heavy(is_heavy=True):
    if is_heavy:
        raise RuntimeError("/secret")
    return threading.Lock()


def test_busy_readers_hold_up_neither_health_nor_events(served, monkeypatch):
    entered, free, current = [], threading.Event(), served.context.model().views.current

    def held():
        entered.append(True)
        free.wait(60)
        return current()

    monkeypatch.setattr(served.context.model().views, "current", held)
    with ThreadPoolExecutor(8) as pool:
        reads = [pool.submit(served.get, "/snapshot") for _ in range(8)]
        eventually(lambda: len(entered) == 3)
        assert served.events(b"k,x\na,1\n").json()["used"] == 1
        assert [served.get(p).status_code for p in ("/healthz", "/metrics")] == [200, 200]
        assert not any(read.done() for read in reads)
        free.set()
    assert [read.result().json()[0]["n"] for read in reads] == [1] * 8


def stalled(served, path):
    """A reader that takes nothing, of more than the system will hold for it."""
    address, connection = Address.parse(served.url), socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    with served.paused():
        connection.connect((address.host, address.port))
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return connection


def fill(served):
    served.context.coordinator.push([chunk(k=[f"{n:020000}" for n in range(400)], x=np.ones(400))])


def test_a_stalled_reader_gives_way_to_one_that_reads(monkeypatch):
    monkeypatch.setattr(executor, "MAX_DOWNLOADS", 1)
    monkeypatch.setattr(executor, "STALL_SECONDS", 0.2)
    with serving() as served:
        fill(served)
        with stalled(served, "/snapshot"):
            eventually(lambda: served.listener._app._executor._downloads)
            assert len(served.get("/snapshot").json()) == 800


def test_a_stalled_subscriber_is_dropped_after_the_idle_time():
    with serving(limits=Limits(idle_seconds=0.3)) as served:
        fill(served)
        with stalled(served, "/changes"):
            eventually(lambda: served.context.refusals["http"])
            eventually(lambda: not served.listener._app.changes.streams)
            eventually(lambda: not served.context.connections["http"])


def a_round(events):
    """The names of the events up to `synced`, and their rows."""
    names, rows = [], []
    while (event := next(events))[0] != "synced":
        if event[0] != ":":
            names.append(event[0])
            rows += event[1]
    return names, [(row["k"], row["n"]) for row in rows]


def test_a_subscriber_gets_the_present_and_then_what_moves(served):
    served.events(b"k,x\na,1\nb,1\nc,1\n")
    with served.stream("GET", "/changes?k=a&k=b&k=d&parameter=mean") as response:
        events = events_of(response)
        assert response.headers["content-type"] == "text/event-stream"
        assert a_round(events) == (["snapshot"], [("a", 1), ("b", 1)])
        served.events(b"k,x\nc,1\n")
        served.events(b"k,x\nd,1\nb,1\nc,1\n")
        assert a_round(events) == (["update"], [("b", 2), ("d", 1)])
    eventually(lambda: not served.listener._app.changes.streams)


def test_a_slow_subscriber_gets_each_key_once_and_large_changes_in_parts():
    with serving(push_seconds=0.01) as served:
        fill(served)
        with served.stream("GET", "/changes") as response:
            eventually(lambda: served.listener._app._executor._downloads)
            for _ in range(20):
                served.events(b"k,x\na,1\n")
            names, rows = a_round(events := events_of(response))
            assert (set(names), len(names) > 10, len(rows)) == ({"snapshot"}, True, 800)
            assert a_round(events) == (["update"], [("a", 20)] * 2)


def test_streams_are_kept_alive_limited_and_ended_by_a_drain(served, monkeypatch):
    monkeypatch.setattr(changes, "KEEP_ALIVE_SECONDS", 0.05)
    monkeypatch.setattr(changes, "MAX_STREAMS", 1)
    with served.stream("GET", "/changes") as response:
        assert a_round(events := events_of(response)) == (["snapshot"], [])
        assert next(events) == (":", None)
        refused(served.get("/changes"), 429, "limit")
        refused(served.get("/changes?limit=5"), 400, "miss changes")
        served.listener.drain(float("inf"))
        assert set(events) <= {(":", None)}


def test_closed_windows_and_change_points_are_pushed_and_a_gap_is_told(monkeypatch):
    with (
        serving(engine := normal(time="t", window=10, lateness=0), push_seconds=0.01) as served,
        served.stream("GET", "/changes?k=a&parameter=mean") as response,
    ):
        a_round(events := events_of(response))
        served.events(b"k,x,t\na,1,1\nb,1,2\na,3,3\nb,1,25\n")
        a_round(events)
        served.context.model().feed.add("closed", closed := engine.closed_windows())
        assert next(events) == ("closed", closed.to_pylist()[:1])
        found = pa.table({"k": ["b", "a"], "at": [1, 2]})
        served.context.model().feed.add("changepoints", found)
        assert next(events) == ("changepoints", [{"k": "a", "at": 2}])
        monkeypatch.setattr(feed, "FEED_BYTES", 1)
        served.listener._loop.call_soon_threadsafe(
            lambda: [served.context.model().feed.add("changepoints", found) for _ in range(3)]
        )
        assert [next(events)[0] for _ in range(2)] == ["gap", "changepoints"]
        assert len(served.context.model().feed.since(0)[1]) == 1


def test_a_key_that_is_an_expression_is_filtered_by_its_text():
    with serving(normal(by="lower(k)")) as served:
        served.post("/events", json=[{"k": k, "x": 1} for k in ("A", "a", "b")])
        rows = served.get("/snapshot", params={"lower(k)": "a", "parameter": "mean"}).json()
    assert [(row["lower(k)"], row["n"]) for row in rows] == [("a", 2)]
