"""Kills a server again and again while a rule fires and resolves, and its receiver fails."""

import json
import random
import signal
import time

from tests.server.alerts.receivers import Receiver
from tests.server.processes import Command, request, until

_CONFIG = """
model = "bernoulli"
value = "x"
by = ["k"]
half-life = 10
prior = {{ a = 1, b = 20 }}

[[alerts]]
name = "errors"
above = 0.1
webhook = "{}"
"""
_LINE = "serve --config rules.toml --state state --http 0"
_KEYS_A_ROUND = 4


def survive(folder, rounds, seed=0):
    """The keys that went bad and later recovered, and what the receiver made of each.

    A kill comes up to 0.6 s after a batch: before its alerts fire, or are stored, or are delivered.
    """
    chance, fates, bad, keys = random.Random(seed), random.Random(seed), set(), []
    with Receiver(lambda: fates.choice([200, 200, 200, 500, 503, "cut"])) as receiver:
        (folder / "rules.toml").write_text(_CONFIG.format(receiver.url))
        for number in range(rounds):
            with Command(_LINE, folder) as server:
                _await_firing(server, bad)
                healed = {key for key in sorted(bad) if chance.random() < 0.5}
                new = {f"{number}.{each}" for each in range(_KEYS_A_ROUND)}
                _post(server, dict.fromkeys(new, 1) | dict.fromkeys(healed, 0))
                bad, keys = bad - healed | new, [*keys, *new]
                time.sleep(chance.uniform(0, 0.6))
                assert server.stop(signal.SIGKILL) == -signal.SIGKILL, server.err
        with Command(_LINE, folder) as server:
            _await_firing(server, bad)
            _post(server, dict.fromkeys(bad, 0))
            _await_firing(server, set())
            until(lambda: not json.loads((folder / "state/alerts.json").read_text())["webhooks"])
            assert server.stop() == 0, server.err
        return keys, receiver.history()


def list_faults(keys, history):
    """The keys that the receiver never saw firing, or was left thinking so."""
    return [key for key in keys if history.get(key, [])[-2:] != ["firing", "resolved"]]


def _await_firing(server, keys):
    url = f"{server.url()}/alerts"
    until(lambda: {alert["key"]["k"] for alert in request(url)["alerts"]} == keys)


def _post(server, outcomes):
    rows = [{"k": key, "x": x} for key, x in outcomes.items()] * 100
    assert request(f"{server.url()}/events", json.dumps(rows).encode())["durable"]
