"""The admin token, and dropping, rewinding and backing up while a server runs."""

import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import streambayes as sb
from streambayes.engine.recovery import checkpoint_of
from streambayes.io.checkpoint.backup import back_up
from streambayes.io.checkpoint.folder import lock_state_folder, read_state
from streambayes.io.checkpoint.older import Retention, format_time
from streambayes.io.checkpoint.positions import SequenceId, SourcePositions
from streambayes.io.read.chunks import Chunk
from streambayes.server.access import Access
from streambayes.server.context import SourceStatus
from tests.server.contexts import chunk, context_of, normal
from tests.server.processes import until
from tests.server.transport.http.serving import events_of, refused, serving

TOKEN, ADMIN = "made-up-token-for-tests", "made-up-admin-token-for-tests"
ROUTES = ("/drop", "/rewind", "/experiments/archive", "/experiments/split")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def administered(*engines, state=None, **settings):
    if state:
        # A folder that has older checkpoints goes on keeping them.
        with lock_state_folder(state, Retention()) as folder:
            blank = [each.freeze() for each in engines or [normal()]]
            folder.write(checkpoint_of(blank, SourcePositions()))
    return serving(
        *engines, state=state, access=Access(admin_token=ADMIN), **{"log": []} | settings
    )


def order(served, path, **body):
    reply = served.post(path, json=body, headers=bearer(ADMIN))
    assert reply.status_code == 200, reply.text
    return reply.json()


def send(served, keys, batch=None):
    numbered = {} if batch is None else {"Producer": "p", "Batch": str(batch)}
    return served.events(json.dumps([{"k": k, "x": 1.0} for k in keys]), **numbered).json()


def checkpoint(served):
    """Have one written, and return times before and after it was taken."""
    before = format_time(time.time())
    served.context.coordinator.alter(lambda: None).result()
    return before, format_time(time.time())


def after_a_crash(state):
    copy = shutil.copytree(state, state.with_name(f"crashed{time.time_ns()}"))
    rows = sb.Engine.load(copy, number=0).snapshot().to_pylist()
    return {row["k"]: row["n"] for row in rows}


def test_without_an_admin_token_nothing_can_be_changed_even_on_loopback():
    for access in (Access(), Access(TOKEN)):
        with serving(access=access) as served:
            for path in ROUTES:
                refused(served.post(path, json={}), 403, "--admin-token-file")


def test_only_the_admin_token_changes_the_state_and_it_reads_too():
    with serving(access=Access(TOKEN, admin_token=ADMIN)) as served:
        for path in ROUTES:
            refused(served.post(path, json={}), 403, "producers' token")
            refused(served.post(path, json={}, headers=bearer(ADMIN[:-1])), 401, "wrong")
        assert served.get("/snapshot", headers=bearer(ADMIN)).status_code == 200
        assert ADMIN not in served.get("/status").text + repr(served.context.access)
    with administered() as served:
        refused(served.post("/drop", json={}), 401, "admin token")
        refused(served.post("/drop", json={}, headers=bearer("x")), 401, "wrong")
        refused(served.get("/checkpoints"), 400, "--state")
    for token, reason in ((TOKEN, "the same as"), ("short", "at least 16"), ("", "at least 16")):
        with pytest.raises(sb.UsageError, match=reason):
            Access(TOKEN, admin_token=token)


def test_a_dropped_key_is_gone_for_every_reader_and_through_a_crash(tmp_path):
    state, log = tmp_path / "state", []
    engines = normal(), normal(value="2 * x"), normal(by=None)
    with administered(*engines, state=state, push_seconds=0.01, log=log) as served:

        def history(key):
            reply = served.get("/dashboard/key", params={"key": json.dumps([key])})
            return [point["n"] for point in reply.json()["history"]["points"]]

        def ranked():
            return [row["k"] for row in served.get("/snapshot?parameter=mean&sort=n").json()]

        send(served, ["secret"] * 3 + ["b", "b", "c"])
        until(lambda: len(history("secret")) > 1)
        assert ranked() == ["secret", "b", "c"]
        with served.stream("GET", "/changes?parameter=mean") as response:
            stream = (rows for name, rows in events_of(response) if name == "snapshot")
            assert len(next(stream)) == 3
            assert order(served, "/drop", key={"k": "secret"}, model=1)["dropped"] == {"1": 1}
            reply = order(served, "/drop", key={"k": ["secret", None]})
            assert reply == {"dropped": {"0": 1, "1": 0}, "durable": True}
            assert [row["k"] for row in next(stream)] == ["b", "c"]
        assert (after_a_crash(state), ranked()) == ({"b": 2, "c": 1}, ["b", "c"])
        send(served, ["secret"])
        assert set(history("secret")) == {1}
        assert len(history("b")) > 1
        assert after_a_crash(state) == {"b": 2, "c": 1, "secret": 1}
        for body, reason in [
            ({}, "key has a value"),
            ({"key": {}}, "at least one"),
            ({"key": {"k": [["b"]]}}, "key has a value"),
            ({"key": {"kk": "b"}}, "no key column"),
            ({"key": {"k": "b"}, "model": 2}, "Only a model with --by"),
            ({"key": {"k": "b"}, "model": "other"}, "no model"),
        ]:
            refused(served.post("/drop", json=body, headers=bearer(ADMIN)), 400, reason)
    assert "secret" not in "".join(log)


def test_a_rewind_skips_the_bad_batches_and_takes_the_later_ones_again(tmp_path):
    with administered(state=(state := tmp_path / "state")) as served:
        send(served, "ab", 0)
        _, start = checkpoint(served)
        send(served, "axx", 1)
        stop, _ = checkpoint(served)
        send(served, "b", 2)
        assert [row["used"] for row in served.get("/checkpoints").json()][-2:] == [2, 5]

        assert order(served, "/rewind", to=start)["skipped"] == 4
        assert served.counts() == after_a_crash(state) == {"a": 1, "b": 1}
        assert (send(served, "axx", 1)["duplicate"], send(served, "b", 2)["duplicate"]) == (3, 1)
        order(served, "/rewind", undo=True)
        assert served.counts() == after_a_crash(state) == {"a": 2, "b": 2, "x": 2}

        reply = order(served, "/rewind", to=start, until=stop)
        assert (reply["skipped"], reply["given_back"]) == (3, 1)
        assert served.get("/producers/p").json()["next"] == 2
        assert (send(served, "axx", 1)["duplicate"], send(served, "b", 2)["used"]) == (3, 1)
        assert served.counts() == after_a_crash(state) == {"a": 1, "b": 2}
        for body in ({}, {"to": 5}, {"undo": "yes"}, {"to": start, "model": 0}):
            refused(served.post("/rewind", json=body, headers=bearer(ADMIN)), 400, "undo")


def test_the_dashboards_history_goes_back_too(tmp_path):
    def history():
        reply = served.get("/dashboard/key", params={"key": '["a"]'})
        return [point["n"] for point in reply.json()["history"]["points"]]

    with administered(state=tmp_path, push_seconds=0.01) as served:
        send(served, "a")
        _, start = checkpoint(served)
        send(served, "aa")
        until(lambda: history().count(3) > 1)
        order(served, "/rewind", to=start)
        assert set(history()) == {1}


def test_a_server_that_reads_a_source_keeps_its_place_in_it(tmp_path):
    with administered(state=tmp_path) as served:
        served.context.sources["log"] = SourceStatus()
        _, start = checkpoint(served)
        batch = chunk(k=["a"], x=[1.0]).batch
        served.context.coordinator.pull(Chunk("log", batch, cursors={"file:1": {"rows": 1}}))
        reply = served.post("/rewind", json={"to": start, "reread": True}, headers=bearer(ADMIN))
        refused(reply, 400, "Stop it, and use `streambayes rewind`")
        for body, counts in (({"to": start}, {}), ({"undo": True}, {"a": 1})):
            assert order(served, "/rewind", **body)["resumed"] is None
            assert served.counts() == counts
        assert served.context.coordinator.state.positions.cursors == {"file:1": {"rows": 1}}
        assert served.context.coordinator.vitals[0].counts == sb.Counts(used=1)


def test_a_backup_under_load_has_every_acknowledged_batch_exactly_once(tmp_path):
    state, acknowledged, stop = tmp_path / "state", [0], threading.Event()

    def produce():
        while not stop.is_set():
            batch = chunk(k=["a", "b"], x=[1.0, 2.0])
            coordinator.push([batch], SequenceId("p", acknowledged[0])).durable.result()
            acknowledged[0] += 1

    with context_of(state=state, interval=0.01) as context, ThreadPoolExecutor(1) as thread:
        coordinator, floors = context.coordinator, []
        producing = thread.submit(produce)
        try:
            while len(floors) < 25 or coordinator.checkpointer.stats.count < 6:
                until(lambda: acknowledged[0] > max(floors, default=0))
                floors.append(acknowledged[0])
                with read_state(state) as reader:
                    back_up(reader, tmp_path / str(len(floors)))
        finally:
            stop.set()
        producing.result()
    for number, floor in enumerate(floors, 1):
        engine = sb.Engine.load(tmp_path / str(number))
        batches = engine._provenance.positions.producers["p"].next
        assert batches >= floor
        assert engine.states()[1].summary.count.tolist() == [batches] * 2
