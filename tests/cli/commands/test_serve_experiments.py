"""Experiments under a server, as a process."""

import csv
import json
import signal

from tests.server.processes import Command, request, until

DESIGN = "--variant arm --control a --metric x --unit user"


def post(server, first, a, b):
    """200 new users in each variant, of whom so many convert."""
    rows = [
        {"user": f"{arm}{first + i}", "arm": arm, "x": i < converted}
        for arm, converted in (("a", a), ("b", b))
        for i in range(200)
    ]
    return request(f"{server.url()}/events", json.dumps(rows).encode())


def result(server):
    row = request(f"{server.url()}/experiments")[1]
    return row["n"], row["verdict"], row["e_value"] > 20


def test_a_verdict_that_nobody_read_outlives_a_crash(tmp_path, command):
    line = f"serve {DESIGN} --http 0 --state state --checkpoint-every 1h --report page.html"
    with Command(line, tmp_path) as server:
        post(server, 0, 20, 80)
        post(server, 200, 80, 20)
        server.stop(signal.SIGKILL)
    assert list(tmp_path.glob("state/journal*"))
    assert command("show state").column("verdict") == ["", "better"]
    with Command(line, tmp_path) as server:
        assert result(server) == (400, "better", False)
        post(server, 100, 0, 0)
        assert result(server) == (400, "better", False)
        assert server.stop() == 0
    assert (
        "from events sent to the server and the state in state."
        in (tmp_path / "page.html").read_text()
    )
    outcome = command(f"ab events.csv {DESIGN} --state state", "user,arm,x\na0,b,true\n")
    assert (outcome.column("n"), outcome.column("verdict")) == (["399", "400"], ["", "better"])


def test_one_server_holds_a_model_and_experiments_and_writes_what_changes(tmp_path):
    (tmp_path / "serve.toml").write_text("""
        http = "0"
        every = "0.05s"
        [[models]]
        model = "normal"
        value = "x"
        out = "model.csv"
        [[experiments]]
        variant = "arm"
        control = "a"
        metric = "x"
        row-per-unit = true
        out = "tests.csv"
    """)
    with Command("serve --config serve.toml", tmp_path) as server:
        post(server, 0, 80, 20)
        until(lambda: (path := tmp_path / "tests.csv").exists() and "worse" in path.read_text())
        request(f"{server.url()}/events", b'{"arm": "b", "x": null}')
        assert 'missing = "zero"' in request(f"{server.url()}/rejects")[0]["reason"]
        assert request(f"{server.url()}/snapshot")[0]["n"] == 400
        assert server.stop() == 0
    rows = list(csv.DictReader((tmp_path / "tests.csv").read_text().splitlines()))
    assert [(row["n"], row["verdict"]) for row in rows] == [("200", ""), ("200", "worse")]
