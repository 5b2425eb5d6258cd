import base64
import json
import os
import re
import struct
import sys
from contextlib import closing, nullcontext
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest

from streambayes.errors import DataError, UsageError
from streambayes.io import limits
from streambayes.io.kafka import client
from streambayes.io.kafka import source as kafka
from streambayes.io.kafka.cursor import PartitionCursor
from streambayes.io.kafka.decoder import MessageDecoder
from streambayes.io.read.options import ReadOptions, ReadRequest

if not os.environ.get("CI"):
    pytest.importorskip("confluent_kafka")

from confluent_kafka import KafkaError, Message, TopicPartition

from tests.io.kafka.cluster import KafkaCluster
from tests.server.listeners import reason_for_giving_up


@pytest.fixture
def cluster():
    with KafkaCluster() as cluster:
        yield cluster


def events(*values):
    return [json.dumps({"k": "a", "x": value}).encode() for value in values]


def arrow(*batches, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)) as w:
        for batch in batches:
            w.write(batch)
    return sink.getvalue().to_pybytes()


def test_a_run_reads_to_the_end_and_the_next_goes_on_from_there(store, cluster):
    url = cluster.topic("events", partitions=3)
    cluster.send("events", events(*range(5000)))
    cluster.send("events", events(5000), partition=2)
    assert sorted(store.run(url)) == list(range(5001))
    assert len(store.chunks) < 50
    assert (store.chunks[0].behind, store.chunks[-1].behind) == (5000, 0)
    assert (store.run(url), store.duplicates) == ([], 5001)
    cluster.send("events", events(7), partition=2)
    assert (store.run(url), store.rows) == ([7], [1])
    assert store.chunks[-1].source == f"{url}, partition 2"
    assert [key.split("/", 1)[1] for key in store.cursors] == ["events/0", "events/1", "events/2"]


def test_a_run_leaves_what_comes_after_its_start(store, cluster):
    url = cluster.topic("events")
    cluster.send("events", events(1))
    for chunk in store.sources(url)[0]:
        cluster.send("events", events(2))
        store.take(chunk)
    assert store.values == [1]
    # How many chunks without rows there are depends on how the fetches fall.
    sent = len(store.chunks)
    assert sent >= 2
    assert store.run(url) == [2] * sent


def test_messages_of_every_kind_and_a_kill_after_any_chunk(store, cluster):
    url = cluster.topic("events")
    keyed = [
        pa.record_batch({"k": pa.DictionaryArray.from_arrays([0], [key, None]), "x": [value]})
        for key, value in (("b", 5), ("c", 6), ("d", 7))
    ]
    zeros = arrow(pa.record_batch({"k": ["a"] * 999, "x": np.zeros(999)}), compression="zstd")
    bad = [
        arrow(keyed[0])[:-20],
        arrow(pa.record_batch({"k": ["a"], "y": [1]})),
        zeros.replace(struct.pack("q", 8 * 999), struct.pack("q", limits.BATCH_BYTES + 1)),
    ]
    messages = [
        b'{"k": "a", "x": 1}\r\n{"k": 1.10, "x": 2}\r\n',
        None,
        b'{\n  "k": "a",\n  "x": 3\n}',
        b"\x00\xff\n\x01",
        b'{"x": 4}',
        arrow(*keyed[:2]),
        *bad,
        arrow(keyed[2]),
        arrow(pa.record_batch({"k": [7], "x": [8.0]})),
        b'{"k": "a", "x":',
        b'{"x": 9}',
        None,
    ]
    cluster.send("events", messages)
    seen, broken = [], []
    for _ in messages:
        if any(cursor["offset"] == len(messages) for cursor in store.cursors.values()):
            break
        store.run(url, chunks=2, whole_rows=True)
        seen += zip(store.values, store.names, store.rows, strict=True)
        broken += store.broken
    keys = ["a", "1.10", "a", None, "b", "c", "d", 7, None]
    assert seen == list(zip(range(1, 10), keys, [0, 0, 2, 4, 5, 5, 9, 10, 12], strict=True))
    assert [row.row for row in broken] == [3, 6, 7, 8, 11]
    problems = ["encoding", "cut short", "no column 'x'", "512 MiB", "not valid JSON"]
    assert all(problem in row.problem for problem, row in zip(problems, broken, strict=True))
    assert base64.b64decode(broken[1].text) == bad[0]
    assert [cursor["offset"] for cursor in store.cursors.values()] == [len(messages)]


def test_a_garbled_message_costs_no_other(store):
    keys = pa.array(["a", "bc"]).dictionary_encode()
    sound = [arrow(pa.record_batch({"k": keys, "x": [1.0, 2.0]})), events(1)[0]]
    random = np.random.default_rng(0)
    decoder = MessageDecoder(
        ReadRequest(store.selection.columns, ReadOptions(), True, ["k"], ()), ()
    )
    for message in sound * 150:
        garbled = np.frombuffer(message, np.uint8).copy()
        garbled[random.integers(len(message), size=2)] = random.integers(256, size=2)
        found = list(decoder.chunks("", list(enumerate([message, garbled.tobytes(), message]))))
        rows = [n for chunk, _ in found for n in chunk.row_numbers(range(len(chunk.batch)))]
        assert rows.count(0) == rows.count(2) > 0
        assert found[-1][1] == 2


def test_a_field_that_json_never_had_is_null(store, cluster):
    url = cluster.topic("events")
    cluster.send("events", [b'{"k": "a", "y": 1}'])
    assert (store.run(url), store.broken) == ([None], [])


@pytest.mark.parametrize("endless", [False, True])
def test_the_marker_of_the_last_transaction_may_expire(store, cluster, background, endless):
    url = cluster.topic("events")
    producer = cluster.producer(**{"transactional.id": "test"})
    producer.init_transactions(20)
    producer.begin_transaction()
    producer.produce("events", events(1)[0])
    producer.commit_transaction(20)
    reading = background(url, endless=endless)
    reading.until(lambda: [cursor["offset"] for cursor in store.cursors.values()] == [2])
    reading.close()
    assert (store.values, store.run(url)) == ([1], [])
    cluster.expire("events", before=2)
    assert store.run(url) == []
    cluster.send("events", events(2))
    assert (store.run(url), store.gaps) == ([2], [])


ACCEPT = {"streambayes.accept.loss": "true"}


def send_at(cluster, *values):
    """Each with its value as its timestamp, so that a message can be made again exactly."""
    for value in values:
        cluster.send("events", events(value), timestamp=value)


@pytest.mark.parametrize(
    ("kept", "new"),
    [([11, 12], []), ([11, 12], [15]), ([11, 12], [15, 16, 17]), ([], [15]), ([], [*range(1, 7)])],
    ids=["shorter", "still shorter", "grown past", "made anew", "made anew of older events"],
)
def test_a_changed_log_is_reported_and_nothing_counts_twice(store, cluster, kept, new):
    url = cluster.topic("events")
    send_at(cluster, 11, 12, 13, 14)
    store.run(url)
    # The built-in cluster cannot truncate a log, so it is written again without its end.
    cluster.recreate("events")
    send_at(cluster, *kept, *new)
    with pytest.raises(DataError, match=r"up to offset 4, but its log has since been truncated"):
        store.run(url)
    assert (store.run(url, kafka=ACCEPT), len(store.gaps), len(store.broken)) == (new, 1, 1)
    send_at(cluster, 20)
    assert (store.run(url), store.gaps) == ([20], [])


def test_a_later_leaders_messages_are_new_whatever_their_timestamps():
    position = PartitionCursor(0)
    position.advance([(0, b"a", 50, 3, b""), (1, b"b", 70, 3, b""), (2, b"c", 60, 3, b"")])
    assert not position.is_new((1, b"b", 70, 3, b""))
    assert position.is_new((2, b"d", 40, 4, b""))


@pytest.mark.parametrize("settings", [{}, ACCEPT])
def test_a_truncation_that_the_client_reports(store, cluster, settings):
    url = cluster.topic("events")
    send_at(cluster, 1, 2)
    (source,) = store.sources(url, endless=True, kafka=settings)
    while len(store.values) < 2:
        store.take(next(source))
    # As rd_kafka_offset_reset words it, where auto.offset.reset is error.
    text = "Partition log truncation detected at offset 2 (leader epoch 0): broker end offset is 1"
    errors = [[Message(partition=0, error=KafkaError(KafkaError._AUTO_OFFSET_RESET, text))]]
    broker = source.gi_frame.f_locals["self"]._client
    consumer = broker._consumer
    broker._consumer = Mock(wraps=consumer)
    broker._consumer.consume = lambda *how: errors.pop() if errors else consumer.consume(*how)
    send_at(cluster, 3)
    with (
        nullcontext() if settings else pytest.raises(DataError, match="truncated"),
        closing(source),
    ):
        while len(store.values) < 3:
            store.take(next(source))
        assert (store.values, len(store.gaps)) == ([1, 2, 3], 1)


def test_a_position_without_digests_never_goes_back_over_counted_messages(store, cluster):
    url = cluster.topic("events")
    send_at(cluster, 1, 2)
    store.run(url)
    store.cursors = {key: {"version": 1, "offset": 5, "rows": 5} for key in store.cursors}
    assert (store.run(url, kafka=ACCEPT), len(store.gaps)) == ([], 1)
    send_at(cluster, 3)
    assert store.run(url) == [3]


def test_deleted_messages_are_an_error_until_their_loss_is_accepted(store, cluster):
    url = cluster.topic("events")
    cluster.send("events", events(1))
    store.run(url)
    for value in range(8):
        cluster.send("events", [events(value)[0] + b" " * 900_000])
    with pytest.raises(DataError, match=r"\d messages were deleted.*accept\.loss") as error:
        store.run(url)
    kept = store.run(url, kafka={"streambayes.accept.loss": "true"})
    assert f"but {8 - len(kept)} messages" in str(error.value)
    assert kept == list(range(8 - len(kept), 8))
    assert "deleted" in store.broken[0].problem
    assert store.run(url) == []


def test_messages_deleted_in_the_middle_of_a_run_are_an_error(store, cluster):
    url = cluster.topic("events")
    cluster.send("events", events(1))
    (source,) = store.sources(url, endless=True)
    while not store.values:
        store.take(next(source))
    broker = source.gi_frame.f_locals["self"]._client
    place = [TopicPartition("events", 0)]
    broker._consumer.pause(place)
    for value in range(8):
        cluster.send("events", [events(value)[0] + b" " * 900_000])
    broker._consumer.resume(place)
    with pytest.raises(DataError, match=r"next offset is 1, but . messages were deleted"):
        list(source)


def test_a_server_waits_for_a_topic_a_broker_and_new_partitions(
    store, cluster, background, monkeypatch, caplog
):
    monkeypatch.setattr(kafka, "REFRESH_SECONDS", 0.1)
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.3)
    # The built-in cluster cannot add a partition, so one is hidden at first.
    shown, describe = [1], client.KafkaClient.describe

    def partly(broker):
        name, partitions = describe(broker)
        return name, partitions and partitions[: shown[0]]

    monkeypatch.setattr(client.KafkaClient, "describe", partly)
    url = cluster.topic("events", partitions=2)
    cluster.send("events", events(1))
    cluster.send("events", events(2), partition=1)
    cluster.refuse("events", KafkaError.UNKNOWN_TOPIC_OR_PART)
    reading = background(url, endless=True, kafka={"reconnect.backoff.max.ms": "100"})
    reading.until(lambda: any("no such topic" in str(c.unreadable) for c in store.chunks))
    cluster.refuse("events", 0)
    reading.until(lambda: store.values == [1])
    assert [c.unreadable for c in store.chunks if c.unreadable is not None][-1] == []
    shown[0] = 2
    reading.until(lambda: store.values == [1, 2])
    cluster.go_down()
    reading.until(lambda: len(caplog.records) > 1)
    cluster.come_up()
    cluster.send("events", events(3))
    reading.until(lambda: store.values == [1, 2, 3])
    cluster.go_down()
    reading.close()
    assert reading.failure is None


def test_a_run_does_not_wait_for_ever(store, cluster, monkeypatch):
    url = cluster.topic("events")
    with pytest.raises(UsageError, match="same topic"):
        store.run(url, url + "/")
    cluster.refuse("events", KafkaError.UNKNOWN_TOPIC_OR_PART)
    with pytest.raises(UsageError, match="no topic 'events'"):
        store.run(url)
    cluster.refuse("events", KafkaError.TOPIC_AUTHORIZATION_FAILED)
    with pytest.raises(DataError, match="authorization"):
        store.run(url)
    cluster.go_down()

    def run_for(seconds):
        monkeypatch.setattr(kafka, "SILENCE_SECONDS", seconds)
        monkeypatch.setattr(client, "TIMEOUT_SECONDS", seconds)
        store.run(url)

    assert re.search(r"nothing came.*refused", reason_for_giving_up(run_for, DataError, "refused"))


@pytest.mark.parametrize(
    ("rest", "settings", "message"),
    [
        ("{}", {}, "kafka://host:port/topic"),
        ("me:hunter2@{}/events", {}, "kafka://host:port/topic"),
        ("{}/events", {"enable.auto.commit": "true"}, "cannot set"),
        ("{}/events", {"topic.auto.offset.reset": "latest"}, "cannot set"),
        ("{}/events", {"sasl.pasword": "hunter2"}, "sasl.pasword"),
        ("{}/events", {"sasl.password": "hunter2", "security.protocol": "hunter2"}, "protocol"),
    ],
)
def test_bad_usage_is_refused_at_once_and_shows_no_secret(store, cluster, rest, settings, message):
    with pytest.raises(UsageError, match=message) as error:
        store.sources("kafka://" + rest.format(cluster.brokers), kafka=settings)
    assert "hunter2" not in str(error.value)


def test_a_missing_client_is_named(store, cluster, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(UsageError, match=r"streambayes\[kafka\]"):
        store.sources(cluster.topic("events"))
