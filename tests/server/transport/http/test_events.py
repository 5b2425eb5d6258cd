import errno
import gzip
import json
import subprocess
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambayes as sb
from streambayes.errors import DataError
from streambayes.server.limits import Limits
from streambayes.server.transport.http import bodies
from streambayes.server.transport.http.bodies import to_json_lines
from tests.server.contexts import normal
from tests.server.listeners import events, eventually, stream, used
from tests.server.transport.http.serving import program, refused, serving

BATCH = events(["007", "é,]", "007"], [1.0, 2.0, 4.0])
CSV = 'k,x\n007,1\n"é,]",2\n007,4\n'
LINES = "\n".join(map(json.dumps, BATCH.to_pylist())).encode()


def arrow_file(batch, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write(batch)
    return sink.getvalue().to_pybytes()


BODIES = [
    (CSV.encode(), "text/csv"),
    (CSV.replace("\n", "\r\n").encode("utf-8-sig"), "text/csv"),
    (CSV.encode("utf-16"), "text/plain; charset=UTF-16"),
    ("k\tx\n007\t1\né,]\t2\n007\t4".encode(), "text/tab-separated-values"),
    (LINES, "application/x-ndjson"),
    (LINES.replace(b"\n", b""), "application/json"),
    (json.dumps(BATCH.to_pylist(), indent=2).encode(), "application/json; charset=utf-8"),
    ("".join(json.dumps(row, indent=1) for row in BATCH.to_pylist()).encode(), "application/json"),
    (stream(BATCH), bodies.ARROW),
    (stream(BATCH)[:-8], bodies.ARROW),
    (stream(BATCH[:1], compression="zstd") + stream(BATCH[1:]), bodies.ARROW),
    (arrow_file(BATCH), "application/vnd.apache.arrow.file"),
]


@pytest.mark.parametrize(("body", "kind"), BODIES, ids=range(len(BODIES)))
def test_every_format_gives_the_same_rows_however_it_is_sent(served, body, kind):
    replies = [
        served.events(body, content_type=kind),
        served.events(body, content_type="application/x-www-form-urlencoded"),
        served.events(iter([body[:5], body[5:]])),
        served.events(gzip.compress(body[:9]) + gzip.compress(body[9:]), content_encoding="gzip"),
        served.events(pa.compress(body, "zstd", asbytes=True), content_encoding="zstd"),
    ]
    counts = dict.fromkeys(["missing", "filtered", "rejected", "late", "duplicate"], 0)
    expected = {"used": 3, **counts, "reasons": [], "durable": False}
    assert [reply.json() for reply in replies] == [expected] * 5
    rows = served.get("/snapshot?parameter=mean").json()
    assert [(r["k"], r["n"], r["mean"]) for r in rows] == [("007", 10, 2.5), ("é,]", 5, 2)]


VALUES = st.recursive(
    st.none() | st.integers() | st.text('\\"[]{},\n é'),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text('"}\\'), inner, max_size=2),
    max_leaves=4,
)


@given(st.lists(st.fixed_dictionaries({"k": VALUES}), min_size=1), st.sampled_from([None, 0, 2]))
def test_json_in_any_layout_becomes_lines_and_no_part_of_an_array_does(records, indent):
    array = json.dumps(records, indent=indent).encode()
    for text in (array, "".join(json.dumps(record, indent=indent) for record in records).encode()):
        assert list(map(json.loads, to_json_lines(text).splitlines())) == records
    for end in range(array.index(b"{") + 1, len(array), 3):
        with pytest.raises(DataError):
            to_json_lines(array[:end])


def test_curl_is_a_producer(served, tmp_path):
    (tmp_path / "e.csv").write_text(CSV)
    (tmp_path / "big.csv").write_text("k,x\n" + "a,1\n" * 400_000)

    def curl(*options):
        command = [program("curl"), "-s", "--noproxy", "*", *options, f"{served.url}/events"]
        return json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)

    assert "--data-binary" in curl("-d", "@e.csv")["error"]
    assert "--data-binary" in curl("-F", "file=@e.csv")["error"]
    assert curl("-d", '{"k": "a", "x": 1}')["used"] == 1
    assert curl("--http2", "--data-binary", "@e.csv")["used"] == 3
    assert curl("--data-binary", "@big.csv")["used"] == 400_000
    assert served.context.limits._held == 0


def test_bad_rows_are_counted_for_each_model_and_kept_with_reasons():
    with serving(normal(), normal(where="k = 'b'")) as served:
        body = b'{"k": "a", "x\n{"k": "a", "x": 1}\n{"k": "a", "x": "soon"}\n{"k": "b"}\n'
        reply = served.events(body).json()
        outcomes = [[m[n] for n in ("used", "missing", "filtered")] for m in reply["models"]]
        assert (reply["used"], reply["rejected"], outcomes) == (1, 2, [[1, 1, 0], [0, 1, 2]])
        assert "row 3" in reply["reasons"][0]
        assert {row["row"] for row in served.get("/rejects").json()} == {1, 3}
        assert served.events(b'{"k": "a", "x": null}').json()["missing"] == 1
        assert served.events(b"[]").json()["used"] == 0


def test_what_cannot_be_read_is_refused_whole(monkeypatch):
    monkeypatch.setattr(bodies, "MAX_BAD_ROWS", 100)
    zeros = events("a" * 20_000, np.zeros(20_000))
    cases = [
        (b"", {}, 400, "empty"),
        (b"k,y\na,1\n", {}, 400, "no column 'x'"),
        (stream(schema=pa.schema({"k": pa.string()})), {}, 400, "no column 'x'"),
        (stream(BATCH) + stream(pa.record_batch({"k": ["a"], "x": [[1]]})), {}, 400, "'x'"),
        (stream(BATCH, BATCH)[:-6], {}, 400, "cut short"),
        (stream(BATCH, BATCH)[:-9], {}, 400, "cut short"),
        (arrow_file(BATCH)[:-3], {}, 400, "cut short"),
        (CSV, {"content_type": bodies.ARROW}, 400, "not Arrow"),
        (b'[{"k": "a", "x": 1}, {"k"', {}, 400, "cut short"),
        (b'[{"k": "a", "x": 1}] [2]', {}, 400, "goes on"),
        (CSV, {"content_type": "text/csv; charset=none"}, 400, "no encoding"),
        (gzip.compress(LINES)[:-5], {"content_encoding": "gzip"}, 400, "cut short"),
        (LINES, {"content_encoding": "zstd"}, 400, "not zstd"),
        (LINES, {"content_encoding": "br"}, 415, "gzip or zstd"),
        (gzip.compress(LINES), {}, 415, "Content-Encoding"),
        (LINES, {"content_type": "image/png"}, 415, "text/csv"),
        (b"x" * 3_000_000, {}, 413, "--max-message"),
        (iter([b"k,x\n", *[b"a,1\n" * 9000] * 9]), {}, 413, "--max-message"),
        (gzip.compress(b"\n" * 10**7), {"content_encoding": "gzip"}, 413, "unpacked"),
        (stream(zeros, compression="zstd"), {}, 413, "unpacks"),
        (arrow_file(zeros, compression="zstd"), {}, 413, "unpacks"),
        (stream(*[zeros[:5000]] * 3, compression="zstd"), {}, 413, "unpacked"),
        (LINES + b"\n{" * 200, {}, 413, "broken rows"),
        (LINES, {"producer": "p"}, 400, "Batch"),
        (LINES, {"row": "0"}, 400, "Producer"),
        (LINES, {"producer": "p", "batch": "-1"}, 400, "whole number"),
    ]
    with serving(limits=Limits(message_bytes=100_000)) as served:
        for body, headers, status, reason in cases:
            refused(served.events(body, **headers), status, reason)
        assert served.context.coordinator.vitals[0].counts.read == 0
        assert served.context.refusals["http"] == len(cases)
        words = pa.array([f"{n:050}" for n in range(1000)])
        keys = pa.DictionaryArray.from_arrays([0], words)
        shared = stream(*[pa.record_batch({"k": keys, "x": [1.0]})] * 5)
        assert served.events(shared).json()["used"] == 5


def test_a_garbled_body_is_used_or_refused_but_never_half_of_each(served):
    rng = np.random.default_rng(0)
    for body in (stream(BATCH), arrow_file(BATCH), json.dumps(BATCH.to_pylist()).encode()):
        for _ in range(50):
            garbled, before = bytearray(body), used(served.context)
            garbled[rng.integers(len(body))] = rng.integers(256)
            reply = served.events(bytes(garbled))
            assert reply.status_code in (200, 400, 413)
            assert used(served.context) - before == reply.json().get("used", 0)


def test_a_numbered_batch_counts_once_across_a_restart(tmp_path):
    name = "till/é 1".encode()
    for duplicate in (0, 3):
        with serving(state=tmp_path) as served:
            reply = served.events(LINES, producer=name, row="0", note="line 3").json()
            assert (reply["duplicate"], reply["durable"]) == (duplicate, True)
            assert sb.Engine.load(tmp_path).counts.used == 3
            known = served.get("/producers/till%2F%C3%A9%201?unit=row").json()
            assert known == {"next": 3, "note": "line 3", "durable": True, "max_message": 2**26}
    with serving(state=tmp_path) as served:
        assert served.events(CSV, producer=name, row="2").json()["used"] == 2
        refused(served.events(CSV, producer=name, batch="2"), 400, "another name")
        assert [served.events(CSV, producer="q", batch="0").json()["used"] for _ in "12"] == [3, 0]
        assert served.get("/producers/new").json()["next"] == 0


def test_the_reply_waits_for_the_disk_and_says_when_it_is_full(tmp_path, monkeypatch):
    with serving(state=tmp_path, log=[]) as served, ThreadPoolExecutor() as pool:
        checkpointer, durable = served.context.coordinator.checkpointer, Future()
        monkeypatch.setattr(checkpointer, "durable", lambda: durable)
        posted = pool.submit(served.events, LINES)
        eventually(lambda: used(served.context))
        assert served.get("/healthz").json() == {"status": "ok"}
        assert not posted.done()
        durable.set_result(None)
        assert posted.result().json()["used"] == 3
        monkeypatch.setattr(checkpointer, "_seconds_until_due", lambda: 0.1)
        checkpointer.suspend(OSError(errno.ENOSPC, "No space left on device"))
        for reply in (served.events(LINES), served.get("/healthz")):
            refused(reply, 503, "No space")
            assert reply.headers["retry-after"] == "1"


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_large_bodies_wait_for_room_while_small_ones_pass(compression):
    large, full = stream(events("a" * 400_000), compression=compression), threading.Event()
    with serving(limits=Limits(message_bytes=2**23)) as served, ThreadPoolExecutor() as pool:
        limits, rooms = served.context.limits, []
        wait = limits._freed.wait
        limits._freed.wait = lambda timeout: full.set() or wait(timeout)
        for _ in range(8):
            rooms.append(limits.reserve(2**23))
            rooms[-1].__enter__()
        posted = pool.submit(served.events, large)
        assert full.wait(30)
        assert served.events(LINES).json()["used"] == used(served.context) == 3
        rooms.clear()
        assert posted.result().json()["used"] == 400_000
        assert limits._held == 0


def test_http_1_0_gets_no_chunks_and_no_interim_reply(served):
    head = b"POST /events HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    assert served.raw(head % len(LINES) + LINES).startswith(b"HTTP/1.1 200")
    served.events(stream(events(list(map(str, range(3000))))))
    for path in ("/snapshot", "/snapshot?format=csv&limit=1", "/healthz"):
        headers, _, body = served.raw(b"GET %s HTTP/1.0\r\n\r\n" % path.encode()).partition(
            b"\r\n\r\n"
        )
        assert b"transfer-encoding" not in headers.lower()
        assert body == served.get(path).content
