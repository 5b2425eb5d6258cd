"""SIGHUP, on whole processes."""

import json
import os
import pty
import signal
import sys
import urllib.error
import urllib.request
from functools import partial

import pytest

import streambayes as sb
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.read.completion import complete_chunk
from streambayes.io.read.options import ReadOptions, ReadRequest
from streambayes.io.read.projection import Projection
from streambayes.io.sources import read_message
from tests.cli.changing import CHANGES, change_in_stream, hang_up, write_config
from tests.io.kafka.cluster import KafkaCluster
from tests.server.alerts.receivers import Receiver
from tests.server.processes import Command, request, until

X = {"name": "x", "model": "normal", "value": "x", "by": "k"}
Y = X | {"name": "y", "value": "y"}
ROW = b'{"k": "a", "x": 1, "y": 2}'


def used(server, **headers):
    models = request(f"{server.url()}/status", **headers)["models"]
    return {each["name"]: each["counts"]["used"] for each in models}


def stream(server, model):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    reply = opener.open(f"{server.url()}/changes?model={model}", timeout=60)
    until(lambda: reply.readline() == b"event: synced\n")
    return reply


@pytest.mark.slow
def test_no_event_is_lost_through_any_change(tmp_path):
    ways = [None] * (len(CHANGES) - 2) + ["sighup", "both"]
    _, faults = change_in_stream(tmp_path, ways)
    assert not any(faults.values()), faults


def test_a_server_without_a_state_reloads_and_outlasts_mistakes(tmp_path):
    write = partial(write_config, tmp_path / "c.toml", http=0, every="0.05s")
    write([X, Y])
    with Command("serve --config c.toml", tmp_path) as server:
        post = partial(request, f"{server.url()}/events", ROW)
        post()
        for tables, top, why in [
            ([X | {"value": "z"}, Y], {}, "So model x cannot go on"),
            ([X, Y | {"prior": "nonsense=1"}], {}, "nonsense"),
            ([X, Y, X | {"name": "z", "value": "x > > 1"}], {}, "Model z: "),
            ([X, Y, X | {"name": "z", "value": "nope(x) > 1"}], {}, "Model z: "),
            ([X | {"half_life": 3}, Y | {"scores": "no/such.csv"}], {}, "no/such.csv"),
            ([X], {"http": 1}, "A change of `http` needs a restart"),
            ([X], {"[oops": 1}, "c.toml"),
        ]:
            write(tables, **top)
            assert why in hang_up(server)
            assert why in request(f"{server.url()}/healthz")["warnings"][0]
        post()
        assert used(server) == {"x": 2, "y": 2}

        with stream(server, "x") as going, stream(server, "y") as staying:
            write([Y])
            assert "Model x is removed" in hang_up(server)
            assert "warnings" not in request(f"{server.url()}/healthz")
            assert b"update" not in going.read().replace(b"event: update", b"", 1)
            post()
            until(lambda: b'"n":3' in staying.readline().replace(b" ", b""))
        write([Y, X])
        assert "It has missed the 1 row" in hang_up(server)
        post()
        assert used(server) == {"y": 4, "x": 3}
        assert server.stop() == 0


def test_a_topic_gives_the_fields_of_a_model_that_is_added_and_then_mended(tmp_path):
    write = partial(write_config, tmp_path / "c.toml")
    write([X])
    with KafkaCluster() as cluster:
        url = cluster.topic("events")
        with Command(f"serve {url} --config c.toml --http 0", tmp_path) as server:
            for count, tables in enumerate([[X, Y | {"value": "why"}], [X, Y], [X, Y]], 1):
                cluster.send("events", [ROW])
                until(lambda: used(server)["x"] == count)  # noqa: B023
                write(tables)
                assert "Reloaded" in hang_up(server)
            assert used(server) == {"x": 3, "y": 1}


def test_a_token_is_reread_and_experiments_are_chosen_by_name(tmp_path):
    table = (
        "[[experiments]]\nname = '{}'\nvariant = 'k'\ncontrol = 'a'\nunit = 'y'\nmetric = '{}'\n"
    )
    config, token = tmp_path / "c.toml", tmp_path / "token"
    config.write_text(table.format("one", "x") + table.format("two", "x>0"))
    token.write_text("a" * 16)
    line = "serve --config c.toml --http 0 --token-file token --admin-token-file admin --state s"
    (tmp_path / "admin").write_text("c" * 16)
    with Command(line, tmp_path) as server:
        request(f"{server.url()}/events", ROW, Authorization=f"Bearer {'a' * 16}")
        token.write_text("b" * 16)
        config.write_text(table.format("two", "(x > 0)") + table.format("one", "x"))
        assert "A token has changed" in hang_up(server)
        with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
            used(server, Authorization=f"Bearer {'a' * 16}")
        refusal.value.close()
        headers = {"Authorization": f"Bearer {'b' * 16}"}
        admin = {"Authorization": f"Bearer {'c' * 16}"}
        with pytest.raises(urllib.error.HTTPError, match="403") as refusal:
            request(f"{server.url()}/reload", b"", **headers)
        refusal.value.close()
        config.write_text(table.format("one", "x") + table.format("two", "(x > 0)"))
        assert "a new order" in str(request(f"{server.url()}/reload", b"", **admin))
        request(f"{server.url()}/experiments/archive", b'{"model": "two"}', **admin)
        request(f"{server.url()}/events", ROW, **headers)
        assert used(server, **headers) == {"two": 1, "one": 2}
    assert sb.Experiments.load(tmp_path / "s", number="two").counts.filtered == 1


def _attach(path):
    os.dup2(os.open(path, os.O_RDWR | os.O_NOCTTY), 0)
    sys.stdin = open(0)  # noqa: SIM115


def test_a_closed_terminal_stops_a_server_cleanly(tmp_path):
    master, terminal = pty.openpty()
    line = "serve --model normal --value x --http 0 --state state"
    with Command(line, tmp_path, prepare=partial(_attach, os.ttyname(terminal))) as server:
        request(f"{server.url()}/events", ROW)
        assert "nothing has changed" in hang_up(server)
        os.close(terminal), os.close(master)
        assert server.stop(signal.SIGHUP) == 0
    assert not list(tmp_path.glob("state/journal*"))


def test_sighup_ends_a_run_that_follows_as_sigterm_does(tmp_path):
    (tmp_path / "e.jsonl").write_bytes(ROW + b"\n")
    line = "run e.jsonl --follow --model normal --value x --state state --every 0.05s"
    with Command(line, tmp_path) as run:
        until(lambda: "mean" in run.out)
        assert run.stop(signal.SIGHUP) == 0
    assert sb.Engine.load(tmp_path / "state").counts.used == 1


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("jsonl", '{"x": 1, "v": 1.10, "user": {"id": 7}}\n{"x": 2, "v": 2.50}\n'),
        ("logfmt", "x=1 v=1.10 user.id=7\nx=2 v=2.50\n"),
        ("csv", "x,v,user.id\n1,1.10,7\n2,2.50,\n"),
    ],
)
def test_rows_parsed_just_before_a_reload_get_the_new_columns(format, text):
    columns, keys = Projection(ColumnSelector(keys=[], numbers=["x + v"]).columns), []
    asked = ReadRequest(columns, ReadOptions(format), True, keys)
    (chunk,) = (each for each in read_message("m", text.encode(), asked) if len(each.batch))
    engine = sb.Engine("normal", value="coalesce(user.id, 3)", by="v")
    keys.append("v")
    columns.replace_lookups(engine.columns)
    engine.update(complete_chunk(chunk, asked).batch)
    means = [row for row in engine.snapshot().to_pylist() if row["parameter"] == "mean"]
    assert json.dumps([row["v"] for row in means]) == '["1.10", "2.50"]'
    assert [float(engine.state(key).summary.mean) for key in ("1.10", "2.50")] == [7, 3]


def test_alerts_follow_a_reload_a_drop_and_a_rewind(tmp_path):
    (tmp_path / "admin").write_text("a" * 16)
    admin = {"Authorization": f"Bearer {'a' * 16}"}
    with Receiver() as receiver:

        def write(condition):
            rule = f'[[alerts]]\nname = "errors"\nwebhook = "{receiver.url}"\n{condition}'
            model = 'http = 0\nmodel = "bernoulli"\nvalue = "x"\nby = "k"\n'
            (tmp_path / "c.toml").write_text(model + rule)

        write("above = 0.9")
        command = "serve --config c.toml --state state --admin-token-file admin"
        with Command(command, tmp_path) as server:

            def post(path, body):
                return request(f"{server.url()}/{path}", json.dumps(body).encode(), **admin)

            start = request(f"{server.url()}/checkpoints", **admin)[0]["time"]
            post("events", [{"k": k, "x": int(n % 4 > 0)} for k in "ab" for n in range(100)])
            write('above = 0.5\nparameter = "q"')
            assert "reload was refused" in hang_up(server)
            assert request(f"{server.url()}/alerts")["rules"][0]["condition"].startswith(
                "P(p > 0.9)"
            )
            write("above = 0.5")
            assert "Reloaded" in hang_up(server)
            until(lambda: receiver.history() == {"a": ["firing"], "b": ["firing"]})
            post("drop", {"key": {"k": "a"}})
            until(lambda: receiver.history() == {"a": ["firing", "resolved"], "b": ["firing"]})
            post("rewind", {"to": start})
            until(lambda: receiver.history()["b"] == ["firing", "resolved"])
