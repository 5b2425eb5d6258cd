import base64
import json
import time
import tomllib
from contextlib import contextmanager

import numpy as np
import pytest
from scipy import stats

import streambayes as sb
from streambayes.alerting import evaluator
from streambayes.alerting.rules import parse_rules
from streambayes.server.alerts import backlog, monitor, outbox
from streambayes.server.alerts.monitor import check_served_rules
from streambayes.server.context import SourceStatus
from tests.server.alerts.crashes import list_faults, survive
from tests.server.alerts.receivers import Receiver, alertmanager
from tests.server.contexts import chunk, context_of
from tests.server.listeners import listening
from tests.server.processes import request, until
from tests.server.transport.http.serving import Served, refused

ERRORS = 'name = "errors"\nabove = 0.5\n'


@pytest.fixture(autouse=True)
def _the_tests_take_the_looks(monkeypatch):
    monkeypatch.setattr(monitor.AlertMonitor, "_run", lambda _: None)
    monkeypatch.setattr(outbox, "_LAST_RETRY_SECONDS", 0.01)


def chances(**arguments):
    return sb.Engine("bernoulli", **{"value": "x", "by": "k", "live": True} | arguments)


class Watch:
    def __init__(self, context, log):
        self.context, self.log = context, log

    def check(self, *tables):
        rules = parse_rules(list(map(tomllib.loads, tables)))
        return check_served_rules(rules, {m.name: m.operator for m in self.context.models})

    def push(self, outcomes, times=20, **columns):
        rows = {"k": list(outcomes) * times, "x": list(outcomes.values()) * times}
        more = {name: [value] * len(rows["k"]) for name, value in columns.items()}
        self.context.coordinator.push([chunk(**rows, **more)]).durable.result()
        return self.look()

    def look(self):
        self.context.alerts.look()
        assert "cannot be evaluated" not in (self.context.alerts.trouble or "")
        alerts = self.context.alerts.describe(10_000)["alerts"]
        return {each["key"].get("k"): each["state"] for each in alerts}

    def change(self, *tables):
        self.context.alerts.set_rules(self.check(*tables))
        return self.look()


@contextmanager
def watching(*tables, engine=None, state=None):
    with context_of(engine or chances(), state=state, log=(log := [])) as context:
        watch = Watch(context, log)
        context.alerts.start(context, watch.check(*tables), state)
        try:
            yield watch
        finally:
            context.alerts.finish()


def hook(url):
    return f'webhook = "{url}"\n'


def test_get_alerts_lists_what_fires_and_then_what_is_pending():
    slow = 'name = "slow"\nbelow = 0.5\nfor = "1h"'
    with (
        watching(ERRORS, slow) as watch,
        listening(watch.context, "http://:0") as listener,
        Served(watch.context, listener) as served,
    ):
        watch.push({1: 1, 2: 0}, 8)
        watch.push({3: 1}, 8)
        reply = served.get("/alerts").json()
        assert [(a["key"], a["state"]) for a in reply["alerts"]] == [
            ({"k": 3}, "firing"),
            ({"k": 1}, "firing"),
            ({"k": 2}, "pending"),
        ]
        assert reply["alerts"][0] | {"since": 0} == {
            "rule": "errors",
            "model": "0",
            "key": {"k": 3},
            "state": "firing",
            "since": 0,
            "summary": "k=3: p is above 0.5 with probability 99.8%, and is estimated at 0.9.",
            "parameter": "p",
            "mean": pytest.approx(0.9),
            "probability": pytest.approx(stats.beta(9, 1).sf(0.5)),
        }
        assert [(r["condition"], r["pending"], r["firing"]) for r in reply["rules"]] == [
            ("P(p > 0.5) ≥ 0.99", 0, 2),
            ("P(p < 0.5) ≥ 0.99 for 1h", 1, 0),
        ]
        assert len(served.get("/alerts?limit=1").json()["alerts"]) == 1
        refused(served.get("/alerts?rule=slow"), 400, "takes only limit")
        assert 'streambayes_alerts{rule="errors",state="firing"} 2' in served.get("/metrics").text
        watch.change()
        assert served.get("/alerts").json() == {"rules": [], "alerts": [], "trouble": None}


def test_a_real_alertmanager_takes_awkward_keys_and_resolves_them(tmp_path):
    keys = ["/a b", "", None, "é\n" * 400, "é\n" * 401]
    with alertmanager(tmp_path) as url:
        rule = ERRORS + hook(url) + 'labels = { severity = "page" }\nannotations.runbook = "here"'
        with watching(rule, engine=chances(by=["k", "model", "x * 0"])) as watch:
            watch.push(dict.fromkeys(keys, 1), model="m")
            active = until(lambda: len(found := request(url)) == len(keys) and found)
            (first,) = (each for each in active if each["labels"]["k"] == "/a b")
            own = {"alertname": "errors", "model": "0", "severity": "page"}
            assert first["labels"] == own | {"k": "/a b", "model_key": "m", "x_0": "0"}
            assert first["annotations"].keys() == {"summary", "description", "runbook"}
            watch.push(dict.fromkeys(keys[1:], 0), 40, model="m")
            until(lambda: len(request(url)) == 1)
            watch.change()
            until(lambda: not request(url))
            assert not watch.context.alerts.deliveries["failed"]


def test_what_came_and_went_during_an_outage_is_delivered_in_order_after_a_restart(tmp_path):
    with Receiver(lambda: 503) as receiver:
        with watching(rule := ERRORS + hook(receiver.url), state=tmp_path) as watch:
            watch.push({"a": 1, "b": 1})
            watch.push({"a": 0, "b": 0}, 40)
            watch.push({"a": 1}, 100)
            assert "status 503" in until(lambda: watch.context.alerts.trouble)
            since = watch.context.alerts.describe(1)["alerts"][0]["since"]
        receiver.behave = lambda: 200
        with watching(rule, state=tmp_path) as watch:
            assert watch.look() == {"a": "firing"}
            assert watch.context.alerts.describe(1)["alerts"][0]["since"] == since
            until(lambda: not watch.context.alerts.deliveries["waiting"])
        spell = ["firing", "resolved"]
        assert receiver.history() == {"a": [*spell, "firing"], "b": spell}
        fired, resolved = (each for each in receiver.accepted if each["labels"]["k"] == "b")
        assert fired["annotations"]["summary"].startswith("k=b: p is above 0.5")
        assert resolved["annotations"]["summary"] == (
            "k=b: It has recovered. Now p is above 0.5 with probability "
            f"{stats.beta(21, 41).sf(0.5):.1%}, and is estimated at {21 / 62:.4}."
        )


@pytest.mark.parametrize("pause", [30, 1000], ids=["back at the prior", "faded away"])
def test_a_resolved_alert_tells_a_silence_from_a_recovery(pause):
    engine = chances(time="t", half_life=10, prior={"a": 0.1, "b": 5})
    with Receiver() as receiver, watching(ERRORS + hook(receiver.url), engine=engine) as watch:
        watch.push({"silent": 1, "well": 1, "ill": 1}, t=0)
        assert watch.push({"well": 0, "ill": 1}, t=pause) == {"ill": "firing"}
        watch.change()
        until(lambda: not watch.context.alerts.deliveries["waiting"])
    last = {each["labels"]["k"]: each["annotations"]["summary"] for each in receiver.accepted}
    assert last["silent"].startswith("k=silent: It has no recent events")
    assert last["well"].startswith("k=well: It has recovered")
    assert last["ill"].startswith("The rule was changed or removed")


def test_a_firing_alert_is_sent_again(monkeypatch):
    monkeypatch.setattr(outbox, "RESEND_SECONDS", 0.01)
    with Receiver() as receiver, watching(ERRORS + hook(receiver.url)) as watch:
        watch.push({"a": 1})
        until(lambda: len(receiver.accepted) > 3)
        assert len({each["startsAt"] for each in receiver.accepted}) == 1
        assert receiver.history() == {"a": ["firing"]}


def test_a_receiver_that_hangs_holds_up_neither_the_rules_nor_the_end():
    with Receiver(lambda: "hang") as receiver:
        with watching(ERRORS + hook(receiver.url)) as watch:
            watch.push({"a": 1})
            until(lambda: receiver.requests)
            assert watch.push({"b": 1}) == {"a": "firing", "b": "firing"}
        assert not watch.context.alerts.deliveries["failed"]


def test_credentials_are_sent_and_are_neither_shown_nor_stored(tmp_path):
    with Receiver(lambda: 401) as receiver:
        url = f"http://ann:SECRET%40@127.0.0.1:{receiver.server_port}/hook/SECRET?t=SECRET"
        with watching(ERRORS + hook(url), state=tmp_path) as watch:
            watch.push({"a": 1})
            shown = [until(lambda: watch.context.alerts.trouble), watch.check(ERRORS + hook(url))]
        with watching(ERRORS, state=tmp_path) as later:
            stored = (tmp_path / "alerts.json").read_text()
            later.look()
        path, headers, _ = receiver.requests[0]
        assert path == "/hook/SECRET?t=SECRET"
        assert headers["Authorization"] == f"Basic {base64.b64encode(b'ann:SECRET@').decode()}"
        assert "its URL was not stored" in later.log[-1]
        assert "SECRET" not in repr([shown, stored, watch.log, later.log])


@pytest.mark.parametrize("by_restart", [False, True])
def test_changed_rules_keep_or_resolve_their_alerts(tmp_path, by_restart):
    with Receiver() as receiver:

        def rule(name, rest="above = 0.5"):
            return f'name = "{name}"\n{hook(receiver.url)}{rest}'

        before = list(map(rule, ["same", "removed", "stricter", "looser", "filtered"]))
        after = [rule("same"), rule("stricter", "above = 0.9"), rule("looser", "above = 0.4")]
        after.append(rule("filtered", 'above = 0.5\nexcept = { k = "a*" }'))
        with watching(*before, state=tmp_path) as watch:
            watch.push({"ab": 1})
            until(lambda: len(receiver.accepted) == len(before))
            if not by_restart:
                watch.change(*after)
        with watching(*after, state=tmp_path) as watch:
            watch.look()
            until(lambda: not watch.context.alerts.deliveries["waiting"])
        assert receiver.history("alertname") == {
            **dict.fromkeys(["same", "looser"], ["firing"]),  # noqa: RUF024
            **dict.fromkeys(["removed", "stricter", "filtered"], ["firing", "resolved"]),  # noqa: RUF024
        }


def test_alerts_resolve_if_the_state_has_gone_back_or_no_rule_is_left(tmp_path):
    with Receiver() as receiver:
        rule, folders = ERRORS + hook(receiver.url), [tmp_path / name for name in "abc"]
        with watching(rule, state=folders[0]) as watch:
            watch.push({"a": 1})
            until(lambda: receiver.accepted)
        for folder, rules in zip(folders[1:], ([rule], []), strict=True):
            folder.mkdir()
            (folder / "alerts.json").write_bytes((folders[0] / "alerts.json").read_bytes())
            receiver.accepted.clear()
            with watching(*rules, state=folder) as watch:
                assert watch.look() == {}
                until(lambda: receiver.history() == {"a": ["resolved"]})


@pytest.mark.parametrize("contents", [b"", b"[]", b'{"version": 1, "rules": {"a": 3}}', b"\xff"])
def test_a_damaged_file_is_a_line_in_the_log(tmp_path, contents):
    (tmp_path / "alerts.json").write_bytes(contents)
    with watching(ERRORS, state=tmp_path) as watch:
        assert watch.push({"a": 1}) == {"a": "firing"}
        assert "it is damaged. Alerts start afresh." in watch.log[0]


def test_a_storm_is_cut_and_says_so_through_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluator, "block_size", lambda *_: 4)
    outcomes = {n: int(n >= 50) for n in range(200)}
    with Receiver() as receiver:
        with watching(rule := ERRORS + hook(receiver.url) + "limit = 5", state=tmp_path) as watch:
            watch.push(outcomes)
            until(
                lambda: watch.look() and watch.context.alerts.describe(0)["rules"][0]["cut"] == 145
            )
            first = watch.look().keys() - {None}
            summaries = [each["summary"] for each in watch.context.alerts.describe(9)["alerts"]]
            assert (
                "145 more keys meet this rule, whose alerts were cut at its limit of 5."
                in summaries
            )
            later = watch.push(dict.fromkeys(first, 0), 40) and watch.look()
            assert len(later) == 6
            assert not first & later.keys()
        with watching(rule, state=tmp_path) as watch:
            assert watch.look() == later
            watch.push(dict.fromkeys(outcomes, 0), 40)
            until(lambda: not watch.look())
            until(lambda: not watch.context.alerts.deliveries["waiting"])
        assert receiver.history("overflow")["true"] == ["firing", "resolved"]


def test_the_busiest_key_does_not_wait_its_turn(monkeypatch):
    monkeypatch.setattr(evaluator, "block_size", lambda *_: 4)
    with watching(ERRORS) as watch:
        watch.push(dict.fromkeys(range(500), 0), 1)
        assert watch.push(dict.fromkeys(set(range(500)) - {400}, 0), 50) == {}
        keys = [*range(500), *[400] * 30]
        watch.context.coordinator.push([chunk(k=keys, x=[int(key == 400) for key in keys])])
        assert watch.look() == {400: "firing"}


def test_resolved_alerts_that_pile_up_are_dropped_and_counted(monkeypatch):
    monkeypatch.setattr(outbox, "MOST_ENDED", 3)
    with Receiver(lambda: 500) as receiver, watching(ERRORS + hook(receiver.url)) as watch:
        watch.push(dict.fromkeys(range(10), 1))
        watch.push(dict.fromkeys(range(10), 0), 40)
        sent = watch.context.alerts.deliveries
        assert (sent["dropped"], sent["waiting"]) == (7, 3)
        assert any("the oldest are dropped" in line for line in watch.log)


def test_a_silent_key_fires_through_a_restart_until_it_is_heard(tmp_path, monkeypatch):
    rule, clock = 'name = "quiet"\nsilent = "1h"', time.time
    with watching(rule, state=tmp_path) as watch:
        assert watch.push({"a": 0, "b": 0, "c": 0}) == {}
        monkeypatch.setattr(time, "time", lambda: clock() + 3601)
        assert watch.push({"a": 0}) == {"b": "firing", "c": "firing"}
    with watching(rule, state=tmp_path) as watch:
        assert watch.push({"b": 0}) == {"c": "firing"}
        assert watch.push({"c": 0}) == {}


def test_old_events_page_no_one_while_a_source_catches_up(monkeypatch):
    with watching(ERRORS, engine=chances(time="t")) as watch:
        watch.context.sources["log"] = SourceStatus(behind=10**6)
        assert watch.push({"a": 1}, t="2020-01-01T00:00:00Z") == {}
        assert "catches up" in watch.log[0]
        monkeypatch.setattr(backlog, "_STALLED_SECONDS", 0)
        assert watch.look() == {"a": "firing"}


@pytest.mark.slow
def test_only_a_change_point_from_after_a_backlog_fires():
    engine = sb.Engine("changepoint", value="x", by="k", time="t", live=True)
    with watching('name = "shift"\nchangepoint = true', engine=engine) as watch:
        watch.context.sources["log"] = source = SourceStatus(behind=10**6)

        def shift(key, end):
            times = np.datetime64(int(end), "s") - np.arange(100)[::-1]
            values = np.random.default_rng(0).normal(size=100) + 50 * (np.arange(100) > 80)
            watch.context.coordinator.push([chunk(k=[key] * 100, x=values, t=times)])
            watch.context.models[0].feed.add("changepoints", engine.changes(clear=True))
            return watch.look()

        assert shift("old", time.time() - 1000) == {}
        source.behind = 0
        assert shift("new", time.time()) == {"new": "firing"}
        assert watch.context.models[0].feed.count == 2


def test_a_decision_fires_until_its_experiment_is_archived():
    tests = sb.Experiments(
        variant="k", control="old", metric="x", experiment="e", row_per_unit=True, live=True
    )
    with watching('name = "won"\ndecision = "ship"', engine=tests) as watch:
        arms = np.tile(["old", "new"], 2000)
        clicks = np.random.default_rng(0).random(4000) < np.where(arms == "new", 0.5, 0.2)
        watch.context.coordinator.push([chunk(k=arms, x=clicks * 1, e=["banner"] * 4000)])
        watch.look()
        (alert,) = watch.context.alerts.describe(9)["alerts"]
        assert alert["key"] == {"experiment": "banner", "variant": "new", "decision": "ship"}
        watch.context.coordinator.alter(lambda: tests.archive("banner"))
        assert watch.look() == {}


def test_the_stored_file_keeps_opening(tmp_path):
    alert = {
        "key": [["k", "a"]],
        "values": {"k": "a"},
        "finding": [True, True, 0.9, 0.998, "", 8.0],
        "began": [1.7e9, None, False],
        "fired": 1.7e9,
        "lapsed": None,
        "is_inherited": False,
    }
    with Receiver() as receiver:
        notice = {"labels": [["k", "z"]], "annotations": {}, "starts": 1.6e9, "ends": 1.7e9}
        stored = {
            "version": 1,
            "rules": {
                "errors": {"model": "0", "condition": "P(p > 0.5) ≥ 0.99", "alerts": [alert]}
            },
            "webhooks": {receiver.url: [notice | {"is_announced": False}]},
        }
        (tmp_path / "alerts.json").write_text(json.dumps(stored))
        with watching(ERRORS + hook(receiver.url), state=tmp_path) as watch:
            watch.push({"a": 1}, 2)
            assert watch.context.alerts.describe(1)["alerts"][0]["since"] == 1.7e9
            until(lambda: receiver.history() == {"a": ["firing"], "z": ["firing", "resolved"]})


@pytest.mark.slow
def test_every_alert_is_delivered_and_resolved_through_kills(tmp_path):
    (folder := tmp_path / "run").mkdir()
    keys, history = survive(folder, rounds=2)
    assert keys
    assert not list_faults(keys, history)
