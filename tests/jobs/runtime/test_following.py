"""Followed files, through kills of the real commands."""

import csv
import json
import signal
import urllib.error
import urllib.request
from pathlib import Path

import pytest

import streambayes as sb
from streambayes.jobs.runtime.feeder import Feeder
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
    from streambayes.io.follow.files import FileSource

    FileSource.chunks = lambda files: iter(files._stop.wait, True)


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
        patch.setattr(Feeder, "_feed", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        assert command(f"run app.log {MODEL}").status != 0
    rotate_twice(Path("app.log"))
    assert command(f"run app.log {MODEL} --parameter mean").column("n") == ["400"]


def test_a_followed_run_gives_a_snapshot_after_exactly_so_many_rows(tmp_path):
    append(tmp_path / "app.log", 0)
    with Command(f"run app.log --follow {MODEL} --every 30 --parameter mean", tmp_path) as run:
        until(lambda: run.out.count("mean,90,"))
        assert run.stop() == 0
    assert [row["n"] for row in csv.DictReader(run.out.splitlines())] == ["30", "60", "90", "100"]
    assert not list(tmp_path.glob("state/journal*"))


def checkpoint_without_pause():
    from streambayes.jobs.runtime import run
    from streambayes.server.durability import schedule

    run._CHECKPOINT_SECONDS, schedule._PAUSE = 0.001, 0


def test_no_checkpoint_holds_a_part_of_a_chunk_that_had_a_bad_row(tmp_path):
    append(log := tmp_path / "app.log", 0)
    line = f"run app.log --follow {MODEL} --every 1 --out out.csv"
    with Command(line, tmp_path, prepare=checkpoint_without_pause) as run:
        until(lambda: (tmp_path / "state/checkpoint.arrow").exists() and used(tmp_path) == 100)
        with log.open("a") as file:
            file.write('{"x": 1}\n' * 50 + '{"x": "oops"}\n')
        assert (run.wait(), "app.log, row 151" in run.err) == (1, True)
    assert used(tmp_path) == 100
    with Command(f"{line} --rejects bad.jsonl", tmp_path) as run:
        until(lambda: used(tmp_path) >= 150)
        assert run.stop() == 0
    assert used(tmp_path) == 150


def test_a_followed_run_ends_when_its_state_cannot_be_written(tmp_path):
    append(log := tmp_path / "app.log", 0)
    with Command(f"run app.log --follow {MODEL}", tmp_path) as run:
        until(lambda: (tmp_path / "state/checkpoint.arrow").exists() and used(tmp_path) == 100)
        until(lambda: len(list(tmp_path.glob("state/journal*"))) == 1)
        (tmp_path / "state/checkpoint.draft").mkdir()
        append(log, 100)
        assert (run.wait(), "the state in state" in run.err) == (1, True), run.err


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
        assert 'streambayes_source_gaps_total{source="files"} 1.0' in metrics(server)


def test_an_old_gap_is_only_a_warning():
    status = context.SourceStatus(last_gap="Rows are lost.", last_gap_time=1.0)
    assert (status.trouble, status.last_gap) == (None, "Rows are lost.")


def test_an_unreadable_file_fails_the_health_check_until_it_is_gone(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a.db").write_bytes(b"SQLite format 3\0")
    with Command(f"serve logs --follow --http 0 {MODEL}", tmp_path) as server:
        until(lambda: "SQLite" in health(server)[1].get("error", ""))
        assert 'streambayes_source_unreadable{source="files"} 1.0' in metrics(server)
        (tmp_path / "logs/a.db").unlink()
        until(lambda: health(server) == (200, {"status": "ok"}))
