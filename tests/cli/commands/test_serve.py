"""The whole server, as a process."""

import csv
import json
import os
import resource
import signal
import socket
import sys
import urllib.error
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streambayes as sb
from tests.server.processes import Command, request, until

MODEL = "--model normal --value x --by k"


def post(server, *rows):
    return request(f"{server.url()}/events", "\n".join(map(json.dumps, rows)).encode())


def counts(server):
    return {row["k"]: row["n"] for row in request(f"{server.url()}/snapshot")}


def read_from(path):
    os.dup2(os.open(path, os.O_RDONLY), 0)
    sys.stdin = open(0)  # noqa: SIM115


def test_sigterm_keeps_what_has_arrived_and_a_restart_goes_on(tmp_path):
    line = f"serve {MODEL} --listen tcp://:0 --http 0 --state state --out last.csv"
    batch = pa.record_batch({"k": ["a"] * 1000, "x": range(1000)})
    for round in (1, 2):
        with Command(line, tmp_path) as server:
            port = int(server.url("tcp").rpartition(":")[2])
            assert post(server, {"k": "b", "x": 1}, {"k": "b", "x": "oops"})["rejected"] == 1
            with socket.create_connection(("127.0.0.1", port)) as client:
                with client.makefile("wb") as file, pa.ipc.new_stream(file, batch.schema) as writer:
                    for _ in range(20):
                        writer.write_batch(batch)
                assert server.stop() == 0
        assert server.err.endswith(
            "20,002 read = 20,001 used + 0 missing + 0 filtered + 1 rejected\n"
        )
        rows = csv.DictReader((tmp_path / "last.csv").read_text().splitlines())
        assert {row["k"]: int(row["n"]) for row in rows} == {"a": 20_000 * round, "b": round}
    assert not list(tmp_path.glob("state/journal*"))
    assert (tmp_path / "state/rejects.jsonl").read_text().count("oops") == 4


def test_changes_go_to_files_that_grow_across_a_crash(tmp_path):
    line = f"serve {MODEL} --http 0 --state state --every 0.05s --out out.parquet --parameter mean"

    def parts():
        return sorted(tmp_path.glob("out.parquet/part-*"))

    for keys in (["a", "b"], ["a"]):
        with Command(line, tmp_path) as server:
            for key in keys:
                n = post(server, {"k": key, "x": 1}) and counts(server)[key]
                wanted = {"k": key, "n": n}
                until(
                    lambda wanted=wanted: (
                        parts() and wanted in pq.read_table(parts(), columns=["k", "n"]).to_pylist()
                    )
                )
    written = pq.read_table(parts()).to_pydict()
    assert written["k"][:2] == ["a", "b"]
    assert dict(zip(written["k"], written["n"], strict=True)) == {"a": 2, "b": 1}
    assert written["snapshot"] == sorted(written["snapshot"])


def test_windows_are_written_as_they_close_and_nothing_is_kept_without_a_state(tmp_path):
    with Command(f"serve {MODEL} --http 0 --time t --window 10 --lateness 1", tmp_path) as server:
        post(server, {"k": "a", "x": 1, "t": 0}, {"k": "b", "x": 1, "t": 12})
        until(lambda: "a,0,10,mean,1" in server.out)
        assert post(server, {"k": "a", "x": 1, "t": 1})["late"] == 1
        until(lambda: counts(server) == {"b": 1})
        assert server.stop(signal.SIGINT) == 0
    assert server.err.startswith("Nothing is kept")
    assert "b,10,20,mean,1" in server.out


def test_a_followed_file_and_one_fast_clock(tmp_path):
    log = tmp_path / "app.csv"
    log.write_text("k,t,x\na,1,5\nb,86400,5\na,2,12")
    line = "serve app.csv --follow --http 0 --model level --noise-sd 1e-9 --drift-sd 1"
    with Command(f"{line} --value x --by k --time t", tmp_path) as server:
        until(lambda: counts(server) == {"a": 1, "b": 1})
        with log.open("a") as file:
            file.write("3\n")
        until(lambda: counts(server) == {"a": 2, "b": 1})
        assert request(f"{server.url()}/snapshot?k=a")[0]["mean"] == pytest.approx(123)


def test_a_key_is_spelled_alike_by_every_way_in(tmp_path):
    line = b'{"k": 1.10, "x": 1}\n'
    for name in ("read.jsonl", "sent.jsonl"):
        (tmp_path / name).write_bytes(line)
    with Command(f"serve read.jsonl {MODEL} --listen tcp://:0 --http 0", tmp_path) as server:
        request(f"{server.url()}/events", line)
        assert Command(f"send sent.jsonl {server.url('tcp')}", tmp_path, name="send").wait() == 0
        assert until(lambda: sum((seen := counts(server)).values()) == 3 and seen) == {"1.10": 3}


def test_a_live_run_leaves_open_windows_in_its_state(tmp_path):
    (tmp_path / "log.csv").write_text("k,x,t\na,1,0\na,1,12\n")
    line = f"run log.csv {MODEL} --follow --state state --time t --window 10 --lateness 1"
    with Command(line, tmp_path) as run:
        until(lambda: "a,0,10,mean" in run.out)
        assert (run.stop(), "a,10,20" in run.out) == (0, False)


def close_output():
    reader, writer = os.pipe()
    os.dup2(writer, 1)
    os.close(reader)


def test_a_server_whose_output_is_closed_stops_with_its_state_whole(tmp_path):
    (tmp_path / "log.csv").write_text("k,x\na,1\n")
    line = f"serve log.csv {MODEL} --follow --state state --every 0.05s"
    with Command(line, tmp_path, prepare=close_output) as server:
        assert server.wait() == 141
    assert sb.Engine.load(tmp_path / "state").counts.used == 1


def limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))


def test_a_disk_that_takes_no_more_stops_the_acknowledgements(tmp_path):
    rows = [{"k": f"key {i}", "x": 1} for i in range(4000)]
    with Command(f"serve {MODEL} --http 0 --state state", tmp_path, prepare=limit_files) as server:
        post(server, rows[0])
        with pytest.raises(urllib.error.HTTPError) as refusal:
            post(server, *rows)
        with refusal.value as reply:
            assert (reply.code, "File too large" in json.load(reply)["error"]) == (503, True)
    assert sb.Engine.load(tmp_path / "state").counts.read == 1


def test_a_live_run_keeps_its_state_as_it_goes(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    line = f"run - {MODEL} --state state --every 1 --out out.csv --parameter mean"
    for n, ending in ((1, signal.SIGKILL), (2, signal.SIGTERM)):
        with (
            Command(line, tmp_path, prepare=partial(read_from, "pipe")) as run,
            (tmp_path / "pipe").open("w") as pipe,
        ):
            print('{"k": "a", "x": 1}', file=pipe, flush=True)
            until(lambda: len(list(tmp_path.glob("state/check*.arrow"))) == 2)
            until((tmp_path / "out.csv").exists)
            until(lambda n=n: (tmp_path / "out.csv").read_text().count(",a,mean,") == n)
            if ending == signal.SIGKILL:
                until(lambda: sb.Engine.load(tmp_path / "state").counts.used)
            assert run.stop(ending) in (0, -signal.SIGKILL)
        assert sb.Engine.load(tmp_path / "state").counts.used == n


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--http 0.0.0.0:0", "needs a token"),
        ("--listen grpc://0.0.0.0:0", "needs a token"),
        ("--listen tcp://0.0.0.0:0 --token-file token", "--tls-client-ca"),
        ("--http 0 --token-file events.csv", "at least 16"),
        ("--listen udp://:1", "no kind of address 'udp'"),
        ("--listen 7410", "not an address"),
        ("--http 0 --tls-cert token", "PEM files"),
        ("--http 0 --plot a.png", "Use the dashboard"),
        ("--http 0 --rejects bad.parquet", ".jsonl"),
        ("--http 0 --out nowhere/a.csv", "no folder nowhere"),
        ("--http 0 --max-message lots", "takes a size"),
        (". --follow --state state", "would be read as part of"),
    ],
)
def test_a_server_that_is_unsafe_or_could_not_finish_does_not_start(
    command, tmp_path, options, message
):
    (tmp_path / "token").write_text("0123456789abcdef\n")
    outcome = command(f"serve {MODEL} {options}", "")
    assert outcome.status == 2
    assert message in outcome.err
