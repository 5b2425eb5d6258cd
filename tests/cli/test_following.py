"""Followed files, through kills of the real commands."""

import json
import signal
import urllib.error
import urllib.request
from pathlib import Path

import pytest

import streambayes as sb
from streambayes.cli import run
from streambayes.server import context
from tests.server.processes import Command, request, until

MODEL = "--model normal --value x --state state"


def append(log, first):
    with log.open("a") as file:
        file.writelines(f'{{"x": {x}}}\n' for x in range(first, first + 100))


def rotate_twice(log):
    append(log, 100)
    log.rename(log.with_name("app.2.log"))
    append(log, 200)
    log.rename(log.with_name("app.1.log"))
    append(log, 300)


def used(folder):
    return sb.Engine.load(folder / "state").counts.used


def read_nothing():
    """So that the kill falls before the first row, however busy the machine is."""
    from streambayes.io.live.files import Files

    Files.chunks = lambda files: iter(files._stop.wait, True)


@pytest.mark.parametrize("line", ["serve app.log --follow --http 0", "run app.log --follow"])
@pytest.mark.parametrize("exists", [True, False])
def test_a_kill_before_the_first_row_is_stored_loses_nothing(tmp_path, line, exists):
    if exists:
        append(tmp_path / "app.log", 0)
    with Command(f"{line} {MODEL}", tmp_path, prepare=read_nothing) as first:
        first.url() if "serve" in line else until((tmp_path / "state/checkpoint.arrow").exists)
        first.stop(signal.SIGKILL)
    rotate_twice(tmp_path / "app.log")
    values = range(0 if exists else 100, 400)
    with Command(f"{line} {MODEL}", tmp_path) as second:
        until(lambda: used(tmp_path) >= len(values))
        assert second.stop() == 0
    (mean, _) = sb.Engine.load(tmp_path / "state").snapshot().to_pylist()
    assert (mean["n"], mean["mean"]) == (len(values), pytest.approx(sum(values) / len(values)))


def test_a_run_that_does_not_finish_still_names_its_log(command, monkeypatch):
    append(Path("app.log"), 0)
    with monkeypatch.context() as patch:
        patch.setattr(run, "feed_each", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        assert command(f"run app.log {MODEL}").status != 0
    rotate_twice(Path("app.log"))
    assert command(f"run app.log {MODEL} --parameter mean").column("n") == ["400"]


def health(server):
    try:
        return 200, request(f"{server.url()}/healthz")
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.code, json.load(refusal)


def metrics(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{server.url()}/metrics") as reply:
        return reply.read().decode().splitlines()


def test_a_gap_shows_in_the_log_the_health_check_and_the_metrics(tmp_path):
    append(log := tmp_path / "app.log", 0)
    line = f"serve app.log --follow --http 0 {MODEL}"
    with Command(line, tmp_path) as server:
        until(lambda: server.url() and used(tmp_path) == 100)
        assert health(server) == (200, {"status": "ok"})
    rotate_twice(log)
    log.with_name("app.2.log").unlink()
    with Command(line, tmp_path) as server:
        until(lambda: server.url() and used(tmp_path) == 300)
        status, body = health(server)
        assert (status, "app.log: the file that was last seen" in body["error"]) == (503, True)
        assert body["error"] in server.err
        assert 'streambayes_source_gaps_total{source="files"} 1' in metrics(server)


def test_an_old_gap_is_only_a_warning():
    status = context.SourceStatus(last_gap="Rows are lost.", last_gap_time=1.0)
    assert (status.trouble, status.last_gap) == (None, "Rows are lost.")


def test_an_unreadable_file_fails_the_health_check_until_it_is_gone(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a.db").write_bytes(b"SQLite format 3\0")
    with Command(f"serve logs --follow --http 0 {MODEL}", tmp_path) as server:
        until(lambda: "SQLite" in health(server)[1].get("error", ""))
        assert 'streambayes_source_unreadable{source="files"} 1' in metrics(server)
        (tmp_path / "logs/a.db").unlink()
        until(lambda: health(server) == (200, {"status": "ok"}))
