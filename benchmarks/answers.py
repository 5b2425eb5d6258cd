"""POST /predict and POST /choose: their latency beside /healthz, and regret beside river's."""

import csv
import itertools
import json
import multiprocessing
import socket
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

import streambayes as sb
from benchmarks.servers import Server, server
from benchmarks.timing import median_seconds, show
from benchmarks.workloads import Workload

KEYS = 10**6
LOAD_ROWS = 2**14
PROBES = 1000
UPWORTHY = Path(__file__).resolve().parents[2] / "shared/data/ab/upworthy.csv"
TESTS, ROUNDS = 40, 4000


def load_messages() -> tuple[pa.Schema, list[pa.Buffer]]:
    events = Workload(KEYS).events(256 * LOAD_ROWS)
    return events.schema, [batch.serialize() for batch in events.to_batches(LOAD_ROWS)]


def load(to: Server, rate: float, stop: threading.Event) -> None:
    schema, messages = load_messages()
    with to.connect(schema) as connection:
        start = time.perf_counter()
        for number, message in enumerate(itertools.cycle(messages)):
            time.sleep(max(start + number * LOAD_ROWS / rate - time.perf_counter(), 0))
            connection.sendall(message)
            if stop.is_set():
                return


def greatest_rate(to: Server) -> float:
    schema, messages = load_messages()

    def stream() -> None:
        rows = to.rows + 2 * len(messages) * LOAD_ROWS
        with to.connect(schema) as connection:
            for message in messages * 2:
                connection.sendall(message)
        to.wait_for(rows)

    return 2 * len(messages) * LOAD_ROWS / median_seconds(stream, rounds=3)[0]


def probe(to: Server) -> dict[str, float]:
    """Each request's median latency. They take turns, and each names other keys than the last.

    The client is a bare socket, so that its own time does not pad both sides of the ratio.
    """
    random, keys = np.random.default_rng(0), Workload(KEYS).ids().to_numpy()
    bodies: dict[str, Callable[[], object]] = {
        "GET /healthz": lambda: None,
        "POST /predict": lambda: {"key": int(random.choice(keys))},
        "POST /choose": lambda: {"key": random.choice(keys, 3, replace=False).tolist()},
    }
    taken = defaultdict(list)
    with socket.create_connection(("127.0.0.1", int(to.http.rpartition(":")[2]))) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        for _, (name, make) in itertools.product(range(PROBES + 10), bodies.items()):
            body = json.dumps(content) if (content := make()) else ""
            head = f"{name} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            time.sleep(random.uniform(0, 0.004))
            start, reply = time.perf_counter(), b""
            connection.sendall((head + body).encode())
            while not reply.endswith((b"}\n", b"]\n")):
                reply += connection.recv(2**16)
            taken[name].append(1000 * (time.perf_counter() - start))
            assert reply.startswith(b"HTTP/1.1 200"), reply
    for name, each in taken.items():
        median, tail = np.percentile(each[10:], [50, 99])
        print(f"  {name}: median {median:.2f} ms, 99th percentile {tail:.2f} ms", flush=True)
    return {name: float(np.median(each[10:])) for name, each in taken.items()}


def latency() -> None:
    spawn = multiprocessing.get_context("spawn")
    with server() as to:
        rate = greatest_rate(to) / 2
        print("A million keys, with no load:")
        probe(to)
        print(f"At half load, {rate / 1e6:.1f} million rows a second:")
        loader = spawn.Process(target=load, args=(to, rate, stop := spawn.Event()), daemon=True)
        loader.start()
        to.wait_for(to.rows + 10**6)
        health, predict, choose = probe(to).values()
        stop.set()
        loader.join()
    show("  /predict of one row, over /healthz", predict / health, most=3)
    show("  /choose among three keys, over /healthz", choose / health, most=3)


def click_rates(tests: int) -> list[np.ndarray]:
    """The click rate of each headline, for a random sample of Upworthy's tests."""
    rates = defaultdict(list)
    with UPWORTHY.open() as file:
        for row in csv.DictReader(file):
            rates[row["test"]].append(int(row["clicks"]) / max(int(row["impressions"]), 1))
    usable = [np.array(each) for each in rates.values() if len(each) > 1]
    return [usable[i] for i in np.random.default_rng(0).permutation(len(usable))[:tests]]


def play_ours(model: str, clicks: np.ndarray, seed: int) -> list[int]:
    """`clicks[arm, n]` is the outcome of that arm's nth showing, which is the same for all."""
    engine, shown = sb.Engine(model, value="clicked", by="arm"), [0] * len(clicks)
    offered = pa.record_batch({"arm": range(len(clicks))})
    for step in range(clicks.shape[1]):
        arm = engine.choose(offered, seed=seed * clicks.shape[1] + step).position
        reward = pa.array(clicks[arm, shown[arm] : shown[arm] + 1])
        engine.update(pa.record_batch([offered["arm"][arm : arm + 1], reward], ["arm", "clicked"]))
        shown[arm] += 1
    return shown


def play_river(clicks: np.ndarray, seed: int) -> list[int]:
    from river import bandit, proba

    policy, shown = bandit.ThompsonSampling(proba.Beta(), seed=seed), [0] * len(clicks)
    for _ in range(clicks.shape[1]):
        arm = policy.pull(list(range(len(clicks))))
        policy.update(arm, bool(clicks[arm, shown[arm]]))
        shown[arm] += 1
    return shown


def regret(tests: int = TESTS, rounds: int = ROUNDS) -> None:
    """Regret is the clicks that are expected of the best headline, less those of the chosen."""
    regrets = defaultdict(list)
    for seed, rates in enumerate(click_rates(tests)):
        clicks = 1.0 * (np.random.default_rng(seed).random((len(rates), rounds)) < rates[:, None])
        shown = {
            "An even split": np.full(len(rates), rounds / len(rates)),
            "river": play_river(clicks, seed),
            "bernoulli": play_ours("bernoulli", clicks, seed),
        }
        for name, counts in shown.items():
            regrets[name].append((rates.max() - rates) @ counts)
    print(f"Clicks lost in {rounds:,} showings, as the mean of {tests} of Upworthy's tests:")
    regrets["bernoulli less river, paired"] = np.subtract(regrets["bernoulli"], regrets["river"])
    for name, each in regrets.items():
        print(f"  {name}: {np.mean(each):.2f} ± {(error := np.std(each, ddof=1) / tests**0.5):.2f}")
    show("  That difference, in standard errors", np.mean(each) / error, most=2)


PARTS = {"latency": latency, "regret": regret}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
