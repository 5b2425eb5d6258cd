"""A day's backlog in several splits, each in order, of which no row may be late."""

import csv
import json
import os
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

import streambayes as sb
from tests.server.processes import Command, request, until

if not os.environ.get("CI"):
    pytest.importorskip("confluent_kafka")

from tests.io.kafka.cluster import KafkaCluster

WINDOWS = "--model poisson --value x --time t --window 1h --lateness 10m --parameter rate"
START = datetime(2024, 1, 1, tzinfo=UTC)


def minutes(first, step, key="a", stop=1440):
    times = (START + timedelta(minutes=minute) for minute in range(first, stop, step))
    return [json.dumps({"k": key, "t": time.isoformat(), "x": 1}).encode() for time in times]


def save(path, lines):
    path.write_bytes(b"".join(line + b"\n" for line in lines))


def hours_in(text):
    counts = Counter()
    for row in csv.DictReader(text.splitlines()):
        counts[row["window_start"]] += int(row["n"])
    return list(counts.values())


def counts_of(server):
    return request(f"{server.url()}/status")["models"][0]["counts"]


@pytest.fixture
def cluster():
    with KafkaCluster() as cluster:
        yield cluster


@pytest.mark.parametrize("more", ["", "--every 100", "--state state"])
def test_a_run_on_two_partitions(command, cluster, more):
    url = cluster.topic("events", partitions=2)
    for partition in (0, 1):
        cluster.send("events", minutes(partition, 2), partition=partition)
    outcome = command(f"run {url} {WINDOWS} {more}")
    assert "1,440 read = 1,440 used" in outcome.err
    if "every" not in more:
        # With a state, the last window stays open in it.
        assert hours_in(outcome.out) == [60] * (23 if more else 24)


def test_a_run_on_two_topics_and_a_file_expires_no_key_early(command, cluster, tmp_path):
    urls = [cluster.topic(name) for name in "ab"]
    for name in "ab":
        cluster.send(name, minutes(0, 5, name))
    save(tmp_path / "c.jsonl", minutes(0, 5, "c") + minutes(1439, 1, "c"))
    line = "--model poisson --value x --by k --time t --expire 1h --every 1h --parameter rate"
    outcome = command(f"run {' '.join(urls)} c.jsonl {line}")
    assert sorted(outcome.column("n")) == ["288", "288", "289"]


@pytest.mark.parametrize("verb", ["serve --http 0", "run"])
def test_followed_files_and_a_topic_through_a_kill(cluster, tmp_path, verb):
    url = cluster.topic("events", partitions=2)
    for place in (0, 1):
        cluster.send("events", minutes(place, 4), partition=place)
        save(tmp_path / f"{place}.jsonl", minutes(2 + place, 4))
    line = f"{verb} 0.jsonl 1.jsonl {url} --follow {WINDOWS} --state state --out out.csv"
    out = tmp_path / "out.csv"
    with Command(line, tmp_path) as process:
        until(lambda: out.exists() and out.read_text().count("\n") == 24)
        until(lambda: sb.Engine.load(tmp_path / "state").counts.read == 1440)
        process.stop(signal.SIGKILL)
    assert hours_in(out.read_text()) == [60] * 23
    # For a server this replays the journal.
    assert sb.Engine.load(tmp_path / "state").counts.used == 1440


def impatient():
    from streambayes.io.kafka import client

    client.TIMEOUT_SECONDS = 0.2


def test_an_unreachable_topic_and_a_half_written_line_hold_nothing(cluster, tmp_path):
    url = cluster.topic("events")
    cluster.go_down()
    save(tmp_path / "a.jsonl", minutes(0, 1))
    (tmp_path / "b.jsonl").write_text('{"k": "b", "t"')
    line = f"serve a.jsonl b.jsonl {url} --follow {WINDOWS} --http 0"
    with Command(line, tmp_path, prepare=impatient) as server:
        until(lambda: server.out.count("\n") == 24)
        assert counts_of(server)["used"] == 1440
