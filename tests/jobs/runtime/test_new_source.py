"""The source that docs/reference/sources.md adds, with nothing changed but one row of the table."""

import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from streambayes.io.follow.sources import SOURCES
from tests.server.processes import Command, request, until

PAGE = Path(__file__).parents[3] / "docs/reference/sources.md"
MODEL = "--model poisson --value x --by k"


def register():
    sys.path.insert(0, str(Path.cwd()))
    SOURCES["sqlite"] = "sqlite_source:open_databases"


@pytest.fixture(autouse=True)
def sqlite_source(command, tmp_path, monkeypatch):
    code = re.search(r'(?s)title="sqlite_source.py"\n(.*?)```', PAGE.read_text())[1]
    (tmp_path / "sqlite_source.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(SOURCES, "sqlite", "sqlite_source:open_databases")


def insert(name, *values):
    with closing(sqlite3.connect(name)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS events (k, x, t)")
        database.executemany("INSERT INTO events VALUES ('a', ?, ?)", [(x, x) for x in values])


@pytest.mark.parametrize("more", ["", "--time t --half-life 1e12"])
def test_run_reads_it_and_a_state_resumes_it(command, more):
    insert("events.db", 1, 2)
    assert "2 used" in command(f"run sqlite://events.db {MODEL} {more}").err
    line = f"run sqlite://events.db {MODEL} {more} --state state"
    assert "2 used" in command(line).err
    insert("events.db", 3)
    outcome = command(line)
    assert "1 used" in outcome.err
    assert float(outcome.column("n")[0]) == pytest.approx(3)


def test_it_is_read_beside_files_and_its_states_merge(command):
    insert("one.db", 1, 2)
    insert("two.db", 3)
    command(f"run sqlite://one.db events.csv {MODEL} --state one", "k,x\na,5\n")
    command(f"run sqlite://two.db {MODEL} --state two")
    assert command("merge one two").column("n") == ["4"]


def test_a_server_follows_it(tmp_path):
    insert("events.db", 1, 2)
    line = f"serve sqlite://events.db {MODEL} --http 0"
    with Command(line, tmp_path, prepare=register) as server:
        url = server.url()
        insert("events.db", 3)
        until(lambda: [row["n"] for row in request(f"{url}/snapshot")] == [3])
