"""Silence, limits and old windows, in a server or a followed run as a process."""

import csv
import json

import pytest

from tests.server.processes import Command, request, until

MODEL = "--model bernoulli --value x --by k"


def lines(rows):
    return "".join(json.dumps({"k": key, "t": time, "x": 1}) + "\n" for key, time in rows)


def post(server, rows):
    return request(f"{server.url()}/events", lines(rows).encode())


def snapshot(server):
    return request(f"{server.url()}/snapshot")


def test_an_idle_key_expires_in_silence(tmp_path):
    with Command(f"serve {MODEL} --http 0 --time now() --expire 0.5s", tmp_path) as server:
        assert post(server, [("a", 0)])["used"] == 1
        until(lambda: snapshot(server) == [])


@pytest.mark.parametrize("command", ["serve", "run"])
def test_a_window_of_arrival_times_closes_in_silence(command, tmp_path):
    (tmp_path / "log.jsonl").write_text(lines([("a", 0)] * 3))
    line = f"{command} log.jsonl --follow {MODEL} --time now() --window 0.2s --lateness 0s"
    with Command(f"{line} --out out.jsonl", tmp_path):
        out = tmp_path / "out.jsonl"
        assert json.loads(until(lambda: out.exists() and out.read_text()))["n"] == 3


def test_windows_that_are_open_at_the_end_have_the_columns_of_the_closed_ones(tmp_path):
    line = f"serve {MODEL} --http 0 --time t --window 1 --lateness 0 --every 1s"
    with Command(line, tmp_path) as server:
        post(server, [("a", 0), ("a", 1), ("b", 1)])
        assert server.stop() == 0
    rows = [(row["k"], row["window_start"]) for row in csv.DictReader(server.out.splitlines())]
    assert rows == [("a", "0"), ("a", "1"), ("b", "1")]


def test_a_burst_of_keys_is_turned_away_and_room_comes_back(tmp_path):
    line = f"serve {MODEL} --http 0 --time t --window 2 --lateness 0 --max-keys 1000"
    with Command(line, tmp_path) as server:
        assert request(f"{server.url()}/healthz") == {"status": "ok"}
        assert post(server, [(key, 0) for key in range(1200)])["rejected"] == 200
        (warning,) = request(f"{server.url()}/healthz")["warnings"]
        assert "raise --max-keys" in warning
        assert warning in server.err
        assert post(server, [(7, 1)])["used"] == 1
        assert post(server, [("new", 2), (7, 2)])["used"] == 2


@pytest.mark.parametrize(
    ("command", "state"), [("serve", ""), ("serve", "--state state"), ("run", "--state state")]
)
def test_old_windows_are_written_out_by_default(command, state, tmp_path):
    (tmp_path / "log.jsonl").write_text(lines([("a", time) for time in range(1000)]))
    old, http = tmp_path / "state/windows-0.jsonl", "--http 0" * (command == "serve")
    line = f"{command} log.jsonl --follow {MODEL} --time t --window 1 --out out.csv {http} {state}"
    with Command(line, tmp_path) as process:
        if command == "serve":
            until(lambda: len(snapshot(process)) == 401)
        else:
            until(lambda: old.exists() and old.read_text().count("\n") == 599)
        assert process.stop() == 0
    rows = [*map(json.loads, old.read_text().splitlines())] if state else []
    assert len(rows) == (599 if state else 0)
    rows += csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [int(row["window_start"]) for row in rows] == list(range(1000))
