"""Makes each allowed change to a server while events come, and counts what each model has had.

The tests run it briefly, and `benchmarks/changes.py` at length.
"""

import json
import os
import random
import signal
import threading
import time
from collections import Counter
from http.client import HTTPException
from pathlib import Path

import numpy as np

import streambayes as sb
from tests.server.processes import Command, request, reserved_port, until

BASE = {"model": "bernoulli", "value": "x > 0", "by": "k"}
TIMED = BASE | {"time": "t"}
FIRST = {
    "unnamed": BASE | {"by": "k,x"},
    "prior": BASE | {"name": "prior"},
    "half-life": TIMED | {"name": "half-life", "half_life": 1000},
    "expiry": TIMED | {"name": "expiry", "expire": 10**8},
    "spelling": BASE | {"name": "spelling", "where": "t >= 0 and k != 'none'"},
    "removed": BASE | {"name": "removed"},
}
PRIOR = {"a": 2, "b": 30}
CHANGES = {
    "a new prior": {"prior": {"prior": PRIOR}},
    "a new half-life": {"half-life": {"half_life": 50}},
    "a new expiry": {"expiry": {"expire": 10**9}},
    "a respelling": {"spelling": {"value": '("X">0)', "where": "(T>=0) AND k <> 'none'"}},
    "a name, given later": {"unnamed": {"name": "named"}},
    "an added model": {"added": BASE | {"name": "added", "value": "late > 0", "by": "version"}},
    "a removed model": {"removed": None},
}
"""For each change, the options that change in each table, or None if the table goes."""
ROWS = 20


def write_config(path, tables, **top):
    def lines(table):
        for key, value in table.items():
            text = ",".join(f"{n}={v}" for n, v in value.items()) if type(value) is dict else value
            yield f"{key} = {json.dumps(text)}\n"

    headed = ("[[models]]\n" + "".join(lines(table)) for table in tables)
    Path(path).write_text("".join([*lines(top), *headed]))


def hang_up(server):
    """Send SIGHUP, and return what the server logs until it has reloaded or refused."""
    start = len(server.err)
    os.kill(server.pid, signal.SIGHUP)
    until(lambda: any(end in server.err[start:] for end in ("Reloaded", "reload was refused")))
    return server.err[start:]


class Stream(threading.Thread):
    """Sends numbered batches over HTTP until each is acknowledged, and adds as many to a file."""

    def __init__(self, folder, url):
        super().__init__(daemon=True)
        self.path, self.url, self.rows, self.ending = Path(folder, "events.jsonl"), url, [], False
        self.path.touch()

    def run(self):
        rng = random.Random(0)
        while not self.ending:
            number = len(self.rows) // (2 * ROWS)
            rows = [
                {"k": rng.choice("abc"), "x": rng.randrange(2), "t": number, "late": 1}
                for _ in range(2 * ROWS)
            ]
            # As a key, 1.10 must stay as it is written.
            lines = [json.dumps(row)[:-1] + ', "version": 1.10}\n' for row in rows]
            with self.path.open("a") as file:
                file.writelines(lines[:ROWS])
            until(lambda: self._post("".join(lines[ROWS:]), number), 600)  # noqa: B023
            self.rows += rows
            time.sleep(0.02)

    def _post(self, text, number):
        try:
            return request(f"{self.url}/events", text.encode(), Producer="p", Batch=str(number))
        except (OSError, HTTPException):
            return time.sleep(0.05)

    def flow(self, batches):
        wanted = len(self.rows) + 2 * ROWS * batches
        until(lambda: len(self.rows) >= wanted, 600)


def change_in_stream(folder, ways, batches=2):
    """Make each of `CHANGES` by the next of `ways`, and return the events and what is wrong.

    A way is "sighup", "kill" (and restart), or "both", in which the kill soon follows the signal.
    None leaves a change to be made with the next.
    """
    tables, config, rng = dict(FIRST), Path(folder, "c.toml"), random.Random(str(folder))
    with reserved_port() as port:
        line = f"serve events.jsonl --follow --config c.toml --state state --http {port}"
        write_config(config, tables.values())
        stream = Stream(folder, f"http://127.0.0.1:{port}")
        server = Command(line, folder)
        try:
            added_by = 0
            stream.start()
            for change, way in zip(CHANGES.values(), ways, strict=True):
                for name, options in change.items():
                    tables[name] = options and tables.get(name, {}) | options
                if way is None:
                    continue
                stream.flow(batches)
                tables = {n: tables[n] for n in rng.sample(list(tables), len(tables)) if tables[n]}
                write_config(config, tables.values())
                before = len(stream.rows)
                if way == "sighup":
                    assert "Reloaded." in hang_up(server), server.err
                else:
                    if way == "both":
                        os.kill(server.pid, signal.SIGHUP)
                        time.sleep(rng.uniform(0, 0.5))
                    server.stop(signal.SIGKILL)
                    server = Command(line, folder)
                    server.url()
                if "added" in tables and not added_by:
                    added_by = len(stream.rows) + 2 * ROWS
            stream.flow(batches)
            stream.ending = True
            stream.join()
            until(lambda: sum(_counts(server, "prior").values()) >= len(stream.rows), 30)
            assert server.stop() == 0, server.err
        finally:
            stream.ending = True
            server.stop(signal.SIGKILL)
    return len(stream.rows), _find_faults(Path(folder, "state"), stream.rows, added_by, before)


def _counts(server, model):
    return {row["k"]: row["n"] for row in request(f"{server.url()}/snapshot?model={model}")}


def _find_faults(state, rows, added_by, removed_after):
    """Return by how many events each model is off, and how far the new prior's results are."""
    engines = {
        name: sb.Engine.load(state, number=name) for name in (*list(FIRST)[1:], "named", "added")
    }
    faults, expected = {}, Counter(row["k"] for row in rows)
    for name in ("named", "prior", "half-life", "expiry", "spelling"):
        found = Counter()
        for row in engines[name].snapshot().to_pylist():
            found[row["k"]] += row["n"]
        faults[name] = sum(((found - expected) + (expected - found)).values())
    added = engines["added"]
    right = sum(row["n"] for row in added.snapshot().to_pylist() if row["version"] == "1.10")
    faults["added"] = added.counts.read - added.counts.duplicate - right
    faults["added"] += max(len(rows) - added_by - right, 0)
    # Acknowledged rows are half of all. Those of the file may not have been read by then.
    faults["removed"] = max(removed_after // 2 - engines["removed"].counts.used, 0)
    fresh = sb.Engine(**BASE, prior=PRIOR)
    fresh.update({name: [row[name] for row in rows] for name in "kx"})
    ours, theirs = (each.snapshot().drop(["k", "parameter"]) for each in (engines["prior"], fresh))
    faults["against a fresh run"] = float(np.abs(np.array(ours.columns) - theirs.columns).max())
    return faults
