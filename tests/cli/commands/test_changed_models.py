"""Rewinds, drops and backups of a folder whose models have changed."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pytest

import streambayes as sb
from streambayes.io.checkpoint.older import format_time
from streambayes.server.alerts.storage import read_alerts
from tests.cli.changing import hang_up, write_config
from tests.server.processes import Command, request, until

X = {"name": "x", "model": "normal", "value": "x", "by": "k", "out": "x.csv"}
Y = X | {"name": "y", "value": "2 * x", "out": "y.csv"}
ADMIN = {"Authorization": f"Bearer {'a' * 16}"}


@pytest.fixture
def run(command):
    """Adds rows to a log and reads it with some models. Returns the time after that."""
    Path("log.csv").write_text("k,x\n")

    def step(rows, *tables):
        with Path("log.csv").open("a") as log:
            log.writelines(f"{row}\n" for row in rows.split())
        write_config("c.toml", tables)
        done = command("run log.csv --config c.toml --state state")
        assert done.status == 0, done.err
        return format_time(time.time())

    return step


def counts(name):
    rows = sb.Engine.load("state", number=name).snapshot().to_pylist()
    return {row["k"]: row["n"] for row in rows}


def test_a_rewind_to_while_a_model_was_away_gives_it_the_state_that_it_left_with(command, run):
    before = run("a,1", X)
    run("a,1 a,2", Y, X)
    first = run("a,3", X)
    run("a,4 b,1", X, Y | {"prior": "mean=1,sd=5,variance=2"})
    second = run("b,2", X)
    run("c,900", Y, X)
    assert "Model y was away then" in command(f"rewind state --to {second}").err
    assert (counts("x"), counts("y")) == ({"a": 5, "b": 2}, {"a": 3, "b": 1})
    assert "3 later rows are skipped" in command(f"rewind state --to {first}").err
    assert (counts("x"), counts("y")) == ({"a": 4}, {"a": 2})
    assert "Model y was added since" in command(f"rewind state --to {before}").err
    assert counts("y") == {}
    command("rewind state --undo")
    assert counts("y") == {"a": 2}
    command("run log.csv --config c.toml --state state --keep-checkpoints 0")
    assert not list(Path("state/older").iterdir())


def test_a_rewind_does_not_take_a_deleted_model_for_the_one_that_has_its_number(command, run):
    start = run("a,1", X, Y)
    run("a,2", X)
    command("delete state y")
    run("b,1", X, Y | {"name": "z", "value": "3 * x"})
    assert "Model z was added since" in command(f"rewind state --to {start}").err
    assert (counts("x"), counts("z")) == ({"a": 1}, {})


def test_a_dropped_key_does_not_come_back_with_a_removed_model(command, run):
    run("a,1 b,2 c,3", X, Y)
    run("", X)
    assert "Dropped 1 key from model y" in command("drop state k=a").err
    command("drop state k=b --only y")
    run("", X, Y)
    assert (counts("x"), counts("y")) == ({"b": 1, "c": 1}, {"c": 1})


def test_a_stored_folder_opens_with_all_that_it_holds(command, run):
    shutil.copytree(Path(__file__).parents[2] / "stored" / "named-models", "state")
    assert (counts("kept"), counts("gone")) == ({"a": 11, "b": 1}, {"a": 3, "b": 1})
    older = command("show state --at 2027-01-02T03:54:36Z --number kept --parameter mean")
    assert older.column("n") == ["3", "1"]
    (alert,) = read_alerts(Path("state"))[0]["high"].alerts
    assert (alert.values, alert.fired is not None) == ({"k": "a"}, True)
    run("b,1", X | {"name": "kept"}, Y | {"name": "gone"})
    assert (counts("kept"), counts("gone")) == ({"a": 11, "b": 2}, {"a": 3, "b": 2})


def test_a_backup_has_what_the_dashboard_has_committed(command, run):
    run("a,1", X)
    path = Path("state/dashboard.sqlite")
    with closing(sqlite3.connect(path)) as database:
        # In this mode a commit is not in the file itself until later.
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 1 AS n;")
        database.execute("UPDATE t SET n = 2")
        assert command("backup state copy").status == 0
    assert [each.name for each in Path("copy").glob("dashboard*")] == [path.name]
    with closing(sqlite3.connect("copy/dashboard.sqlite")) as database:
        assert database.execute("SELECT n FROM t").fetchall() == [(1,)]
    path.write_bytes(b"damaged" * 100)
    assert "is left out" in command("backup state other").err
    assert sb.Engine.load("other").counts.used == 1


def test_a_server_keeps_its_outputs_and_its_history_through_changes(tmp_path):
    write = partial(write_config, tmp_path / "c.toml", http=0, every="0.05s")
    (tmp_path / "admin").write_text("a" * 16)
    timed = X | {"time": "t"}
    write([timed, Y])
    with Command(
        "serve --config c.toml --state state --admin-token-file admin", tmp_path
    ) as server:

        def post(path, body):
            return request(f"{server.url()}/{path}", json.dumps(body).encode(), **ADMIN)

        def history(model):
            url = f"{server.url()}/dashboard/key?model={model}&key={quote(json.dumps(['a']))}"
            return [point["n"] for point in request(url)["history"]["points"]]

        post("events", [{"k": k, "x": 1, "t": 0} for k in "ab"])
        until(lambda: history("x") == [1, 1])
        post("events", {"k": "a", "x": 1, "t": 1})
        write([timed | {"name": "renamed"}])
        assert "now named renamed" in hang_up(server)
        assert set(history("renamed")) == {1, 2}
        assert post("drop", {"key": {"k": "b"}})["dropped"] == {"renamed": 1, "y": 1}
        write([timed | {"name": "renamed", "half_life": 5}, Y])
        hang_up(server)
        post("events", {"k": "a", "x": 1, "t": 3})
        until(lambda: "Its rows are now in x.1.csv" in server.err)
        until(lambda: "n_effective" in (tmp_path / "x.csv").read_text())
        assert "n_effective" not in (tmp_path / "x.1.csv").read_text()
        assert {row["k"] for row in request(f"{server.url()}/snapshot?model=y")} == {"a"}
        assert server.stop() == 0
