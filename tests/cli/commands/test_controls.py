"""Archiving experiments and changing their split, on a server and in a stored state."""

import json
import signal
import tracemalloc
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import pytest

import streambayes as sb
from tests.server.processes import Command, request

DESIGN = "--variant arm --control a --metric x --unit user --experiment test --time t"
SERVE = f"serve {DESIGN} --http 0 --state state --checkpoint-every 1h --split a=3,b=1"
SERVE += " --admin-token-file admin"
RAMP = "a=3,b=1; a=1,b=1 from 10"
TOKEN = "made-up-token-for-tests"
ADMIN = "made-up-admin-token-for-tests"


@pytest.fixture(autouse=True)
def _admin_token(tmp_path):
    (tmp_path / "admin").write_text(ADMIN + "\n")


def visits(test, first, count, t=1, arms="aaab"):
    users = range(first, first + count)
    return [{"test": test, "user": u, "arm": arms[u % 4], "x": u % 7, "t": t} for u in users]


def post(server, path, body, **headers):
    headers = {"Authorization": f"Bearer {ADMIN}"} | headers
    return request(f"{server.url()}/{path}", json.dumps(body).encode(), **headers)


def refusal(server, path, body, **headers):
    with pytest.raises(HTTPError) as caught:
        post(server, path, body, **headers)
    with caught.value as reply:
        return reply.status, json.load(reply)["error"]


def results(server, *columns):
    rows = request(f"{server.url()}/experiments?variant=b")
    return {row["experiment"]: tuple(row[name] for name in columns) for row in rows}


def checkpoint_bytes(folder):
    return sum(p.stat().st_size for p in folder.glob("checkpoint*"))


def stored_split(folder):
    return sb.Experiments.load(folder).design.arguments()["split"]


def test_an_archived_experiment_stays_so_through_a_crash(tmp_path):
    with Command(SERVE, tmp_path) as server:
        post(server, "events", visits("done", 0, 400) + visits("on", 0, 40))
        reply = post(server, "experiments/archive", {"experiments": ["done"]})
        assert reply == {"archived": ["done"], "durable": True}
        # These are in the journal that follows the change.
        reply = post(server, "events", visits("done", 400, 40) + visits("on", 40, 40))
        assert (reply["used"], reply["filtered"]) == (40, 40)
        expected = results(server, "n", "decision")
        assert expected == {"done": (100, "inconclusive"), "on": (20, "continue")}
        server.stop(signal.SIGKILL)
    with Command(SERVE, tmp_path) as server:
        assert results(server, "n", "decision") == expected
        post(server, "experiments/archive", {"experiments": ["on", "done"]})
        server.stop(signal.SIGKILL)
    stored = sb.Experiments.load(tmp_path / "state")
    assert stored.snapshot()["decision"].to_pylist() == [None, "inconclusive"] * 2
    assert not len(stored.freeze().stored().tables["names"])


def test_a_changed_split_outlasts_a_crash_and_the_old_options(tmp_path, command):
    with Command(SERVE, tmp_path) as server:
        post(server, "events", visits("ramp", 0, 2000))
        assert post(server, "experiments/split", {"split": RAMP})["durable"]
        server.stop(signal.SIGKILL)
    # The new phase has not begun, so the old options would fit the rows.
    with Command(SERVE, tmp_path) as server:
        post(server, "events", visits("ramp", 2000, 2000, t=10, arms="abab"))
        assert "changed from 'a=0.75,b=0.25' to 'a=0.75,b=0.25; a=0.5,b=0.5 from 10'" in server.err
        server.stop(signal.SIGKILL)
    with Command(SERVE, tmp_path) as server:
        assert results(server, "n", "decision") == {"ramp": (1500, "continue")}
        post(server, "experiments/split", {"split": f"{RAMP}; a=1,b=3 from 20"})
        server.stop(signal.SIGKILL)
    resume, header = f"ab events.csv {DESIGN} --state state --split", "test,user,arm,x,t\n"
    assert "Keep its phases" in command(f"{resume} a=1,b=1", header).err
    assert "stays so" in command(f"{resume} '{RAMP}'", header).err
    assert stored_split("state")[2:] == ["a=0.25,b=0.75 from 20"]
    # Options that the state has never had are meant as a change.
    assert "stays so" not in command(f"{resume} '{RAMP}; a=1,b=9 from 30'", header).err
    assert stored_split("state")[2:] == ["a=0.1,b=0.9 from 30"]


def test_a_change_that_is_refused_changes_nothing(tmp_path, command):
    (tmp_path / "token").write_text(TOKEN)
    allowed, producer = ({"Authorization": f"Bearer {each}"} for each in (ADMIN, TOKEN))
    bodies = {"archive": {"experiments": ["on"]}, "split": {"split": "any"}}
    with Command(f"{SERVE} --token-file token", tmp_path) as server:
        post(server, "events", visits("on", 0, 40, t=5), **producer)
        for name, body in bodies.items():
            assert refusal(server, f"experiments/{name}", body, Authorization="")[0] == 401
            assert refusal(server, f"experiments/{name}", body, **producer)[0] == 403
            for other in ({"Origin": "http://other.example"}, {"Sec-Fetch-Site": "cross-site"}):
                assert refusal(server, f"experiments/{name}", body, **allowed, **other)[0] == 403
        for name, body, reason in [
            ("archive", {}, "Name the experiments"),
            ("archive", {"experiments": ["on", "of"]}, "'of'"),
            ("archive", {"experiments": "on"}, "a list of names"),
            ("archive", {"experiment": ["on"]}, "a JSON object"),
            ("archive", {"experiments": ["on"], "model": [1]}, "with model: 0"),
            ("split", "any", "a JSON object"),
            ("split", {}, "split is text"),
            ("split", {"split": "a=1,b=1"}, "Keep its phases"),
            ("split", {"split": "a=3,b=1; a=1,b=1 from 5"}, "Keep its phases"),
            ("split", {"split": "a=3,b=1; a=1,b=1 from 2024-03-08"}, "as t is written"),
            ("split", {"split": "x" * 2**20}, "1 MiB"),
        ]:
            assert reason in refusal(server, f"experiments/{name}", body, **allowed)[1]
        assert post(server, "events", visits("on", 40, 40, t=6), **allowed)["used"] == 40
        assert "in use" in command("archive state on").err
        assert server.stop() == 0
    assert stored_split("state") == {"a": 0.75, "b": 0.25}


def test_the_command_keeps_the_results_and_shrinks_the_checkpoint(command):
    rows = visits("done", 0, 20_000) + visits("on", 0, 40)
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    line = f"ab log.jsonl {DESIGN} --split a=3,b=1 --state state"
    before, size = command(line), checkpoint_bytes(Path("state"))
    assert "Name the experiments" in command("archive state").err
    assert "Archived done." in command("archive state done").err
    assert checkpoint_bytes(Path("state")) < size / 10
    after = command(line)
    assert "0 read" in after.err
    assert [after.column(c) for c in ("n", "lift")] == [before.column(c) for c in ("n", "lift")]
    assert after.column("decision") == ["", "inconclusive", "", "continue"]


def test_archiving_frees_the_memory_of_the_units():
    users = np.arange(100_000)
    rows = {"test": users < 1000, "user": users, "arm": users % 2, "x": users % 7}
    design = {"variant": "arm", "control": 0, "metric": "x", "unit": "user", "experiment": "test"}
    # Whatever is compiled stays in memory.
    (warm := sb.Experiments(**design)).update(rows)
    warm.archive(False)
    tracemalloc.start()
    try:
        (experiments := sb.Experiments(**design)).update(rows)
        full = tracemalloc.get_traced_memory()[0]
        experiments.archive(False)
        assert tracemalloc.get_traced_memory()[0] < full / 4
    finally:
        tracemalloc.stop()


def test_the_command_needs_a_state_of_experiments(command):
    assert "no state" in command("archive nowhere").err
    command("run events.csv --model normal --value x --state model", "arm,x\na,1\nb,2\n")
    assert "no experiments" in command("archive model").err
    command("ab events.csv --variant arm --control a --metric x --row-per-unit --state one")
    assert "give no name" in command("archive one other").err
    assert "Archived the experiment." in command("archive one").err
