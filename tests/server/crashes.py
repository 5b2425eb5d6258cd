"""Kills a server again and again while `send`, HTTP, a rotating file and Kafka all feed it.

While the server is down, logrotate rotates other logs that it follows.
"""

import itertools
import json
import random
import re
import shlex
import signal
import threading
import time
import urllib.error
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPException

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streambayes as sb
from tests.io.follow.logrotate import logrotate
from tests.io.kafka.cluster import KafkaCluster
from tests.server.processes import Command, request, reserved_port, until

_SENT_A_SECOND = 2000
_KEYS = 7
_GAP = re.compile("lost|not been read|is not read")
_SCHEMES = [
    ["create"],
    ["nocreate", "compress"],
    ["copytruncate", "compress", "delaycompress"],
    ["create", "dateext", "compress", "compresscmd /usr/bin/xz", "compressext .xz"],
    ["create", "extension .jsonl"],
    ["copytruncate", "olddir old", "createolddir"],
]


def events(way, start, stop):
    """Each has a value of its own, so that one lost and another doubled would show in the mean."""
    return [{"k": f"{way}{i % _KEYS}", "x": 1000 * np.sin(i).item()} for i in range(start, stop)]


class RotatedLogs:
    """Logs that are named one by one, and that grow and rotate while the server is down."""

    def __init__(self, folder, chance):
        self._folder, self._chance, self._rotations = folder, chance, 0
        self.paths, self.count = [], 0

    def add(self):
        """A log that has rows, is empty or does not exist yet."""
        self.paths.append(self._folder / f"var/{len(self.paths)}/app.jsonl")
        self.paths[-1].parent.mkdir(parents=True)
        if (rows := [30, 0, None, 30][(len(self.paths) - 1) % 4]) is not None:
            self._write(self.paths[-1], rows)

    def rotate(self):
        """The two newest, up to three times each."""
        for number, path in list(enumerate(self.paths))[-2:]:
            for _ in range(self._chance.randint(0, 3)):
                self._write(path, self._chance.randint(1, 40))
                self._rotations += 1
                dated = f"dateformat -%Y%m%d{self._rotations:04}"
                logrotate(path, [*_SCHEMES[number % len(_SCHEMES)], dated], self._folder)
            self._write(path, self._chance.randint(0, 40))

    def _write(self, path, rows):
        with path.open("ab") as file:
            file.write(_lines(events("logrotate", self.count, self.count + rows)))
        self.count += rows


def survive(folder, rounds, seed=0):
    """The final snapshot, that of an undisturbed engine, and when the kills fell."""
    chance, moments, done = random.Random(seed), Counter(), threading.Event()
    sent = events("send", 0, 2 * _SENT_A_SECOND * rounds)
    pq.write_table(pa.Table.from_pylist(sent), folder / "sent.parquet")
    (folder / "logs").mkdir()
    rotated = RotatedLogs(folder, chance)
    send = partial(Command, folder=folder, name="send")
    with (
        reserved_port() as tcp_port,
        reserved_port() as http_port,
        KafkaCluster() as cluster,
        ThreadPoolExecutor(3) as threads,
    ):
        tcp, http = f"tcp://127.0.0.1:{tcp_port}", f"127.0.0.1:{http_port}"
        line = (
            f"logs {cluster.topic('events', partitions=3)} --follow --state state "
            f"--listen {tcp} --http {http} --model normal --value x --by k"
        )

        def serve():
            return f"serve {shlex.join(map(str, rotated.paths))} {line}"

        ways = {"http": partial(_post, http), "kafka": partial(_produce, cluster)}
        ways["file"] = partial(_append, folder / "logs")
        feeders = {way: threads.submit(_feed, way, put, done) for way, put in ways.items()}
        sender = send(paced := f"send sent.parquet {tcp} --rate {_SENT_A_SECOND}")
        try:
            for number in range(rounds):
                if number % 6:
                    moments[_kill_once(serve(), folder, chance)] += 1
                else:
                    rotated.add()
                    moments[_kill_when_ready(serve(), folder)] += 1
                assert not _GAP.search(log := (folder / "serve.err").read_text()), log
                rotated.rotate()
                if chance.random() < 0.25:
                    sender.stop(signal.SIGKILL)
                    sender = send(paced)
            sender.stop(signal.SIGKILL)
            with Command(serve(), folder) as server, send(f"send sent.parquet {tcp}") as sender:
                done.set()
                assert sender.wait() == 0, sender.err
                fed = [row for way, f in feeders.items() for row in events(way, 0, f.result())]
                fed += events("logrotate", 0, rotated.count)
                until(lambda: _used(server.url()) >= len(sent) + len(fed))
                time.sleep(0.3)
                assert server.stop() == 0, server.err
        finally:
            done.set()
            sender.stop(signal.SIGKILL)
    undisturbed = sb.Engine("normal", value="x", by="k")
    undisturbed.update(pa.Table.from_pylist(sent + fed))
    return sb.Engine.load(folder / "state").snapshot(), undisturbed.snapshot(), moments


def assert_equal(ours, theirs):
    assert ours.select(["k", "parameter", "n"]).equals(theirs.select(["k", "parameter", "n"]))
    for name in ("mean", "sd", "lower", "upper"):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-9, atol=1e-9)


def _kill_when_ready(line, folder):
    """Only the checkpoint of the start is on disk, and it has no row of the log that is new."""
    with Command(f"{line} --checkpoint-every 1h", folder, prepare=_without_journal) as server:
        server.url()
        assert server.stop(signal.SIGKILL) == -signal.SIGKILL, server.err
    return "before a new log's first checkpoint"


def _kill_once(line, folder, chance):
    every = chance.choice(["0.02s", "0.2s", "10s"])
    moment = chance.choice(["starting", "checkpointing", "checkpointing", *["serving"] * 4])
    every = "0.02s" if moment == "checkpointing" else every
    prepare = _without_journal if chance.random() < 0.3 else None
    with Command(f"{line} --checkpoint-every {every}", folder, prepare=prepare) as server:
        if moment != "starting":
            server.url()
        time.sleep(chance.uniform(0, 0.5 if moment == "starting" else 1.2))
        deadline = time.monotonic() + 2 * (moment == "checkpointing")
        while time.monotonic() < deadline and not (folder / "state/checkpoint.draft").exists():
            time.sleep(0)
        assert server.stop(signal.SIGKILL) == -signal.SIGKILL, server.err
    if (folder / "state/checkpoint.draft").exists():
        return "mid-checkpoint"
    return "serving" if "dashboard" in server.err else "starting"


def _without_journal():
    """As under a flood, when batches are left to the checkpoints."""
    from streambayes.server.durability import schedule

    schedule._JOURNAL_RATE = 1


def _used(url):
    return sum(row["n"] for row in request(f"{url}/snapshot?parameter=mean"))


def _feed(way, put, done):
    count = 0
    for number in itertools.takewhile(lambda _: not done.wait(0.05), itertools.count()):
        rows = events(way, count, count := count + 1 + number % 5)
        put(number, _lines(rows))
    return count


def _lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _post(address, number, lines):
    def is_acknowledged():
        try:
            return request(f"http://{address}/events", lines, Producer="http", Batch=str(number))
        except urllib.error.HTTPError as refusal:
            refusal.close()
        except (HTTPException, OSError):
            pass
        time.sleep(0.05)
        return False

    until(is_acknowledged, 120)


def _produce(cluster, number, lines):
    cluster.send("events", lines.splitlines(), partition=number % 3)


def _append(folder, number, lines):
    if number % 40 == 39:
        (folder / "app.jsonl").rename(folder / f"app.jsonl.{number}")
    with (folder / "app.jsonl").open("ab", buffering=0) as file:
        file.write(lines[:-9])
        time.sleep(0.01)
        file.write(lines[-9:])
