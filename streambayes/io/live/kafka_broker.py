"""The calls to a Kafka cluster, none of which keeps a reader from stopping."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from streambayes.errors import DataError, UsageError
from streambayes.io import limits
from streambayes.io.live.kafka_position import Record
from streambayes.io.live.kafka_settings import Address
from streambayes.io.pipes import Stopped

TIMEOUT = 5.0
"""Seconds for one question to the cluster."""
_TICK = 0.1
_MOST_MESSAGES = 50_000
_USUAL_BYTES = 4 * limits.MIB
_REFUSALS = {"TOPIC_AUTHORIZATION_FAILED", "CLUSTER_AUTHORIZATION_FAILED"}
_UNDECODABLE = {"_BAD_MSG", "_BAD_COMPRESSION", "_NOT_IMPLEMENTED"}
"""The client goes on past a batch that it cannot decode, which would lose it unseen."""
_Answer = TypeVar("_Answer")


@dataclass
class Fetched:
    """What one fetch brought, by partition.

    `ends` are the offsets at which a partition was read to its end. `stopped` has the partitions
    that the client has given up, with True if that was because their log was truncated.
    """

    records: dict[int, list[Record]] = field(default_factory=dict)
    ends: dict[int, int] = field(default_factory=dict)
    stopped: dict[int, bool] = field(default_factory=dict)


class Unreachable(Exception):
    """The cluster gave no answer, but may do so later."""


class Broker:
    """`trouble` is what the client last complained of."""

    def __init__(self, address: Address, stop: threading.Event) -> None:
        try:
            import confluent_kafka as kafka
        except ImportError:
            raise UsageError(
                "Reading Kafka needs the package confluent-kafka: pip install 'streambayes[kafka]'."
            ) from None
        self.address, self._stop, self._kafka = address, stop, kafka
        self.trouble = "the brokers are silent"
        # Left to itself the client logs to standard error, a line for each try at reconnecting.
        try:
            hooks = {"error_cb": self._note, "logger": self}
            self._consumer = kafka.Consumer(address.settings | hooks)
        except (kafka.KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, kafka.KafkaException) else str(error)
            raise UsageError(f"--kafka: {address.censored(cause).rstrip('.')}.") from None
        self._asking = ThreadPoolExecutor(1, "streambayes-kafka")
        self._assigned: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # After any question that is still waiting for its answer.
        wait([self._asking.submit(self._consumer.close)], 3 * _TICK)
        self._asking.shutdown(wait=False)

    def describe(self) -> tuple[str, list[int] | None]:
        """The cluster's id, and the topic's partitions if it exists."""
        found = self._ask(lambda: self._consumer.list_topics(self.address.topic, TIMEOUT))
        topic = found.topics[self.address.topic]
        cluster = found.cluster_id or self.address.brokers
        if topic.error is None:
            return cluster, sorted(topic.partitions)
        if topic.error.name() == "UNKNOWN_TOPIC_OR_PART":
            return cluster, None
        self._check(topic.error)
        raise Unreachable(self.trouble)

    def span(self, partition: int) -> tuple[int, int]:
        """The offset of the first message, and that after the last."""
        place = self._kafka.TopicPartition(self.address.topic, partition)
        first, end = self._ask(lambda: self._consumer.get_watermark_offsets(place, TIMEOUT))
        if min(first, end) < 0:
            raise Unreachable(self.trouble)
        return first, end

    def end(self, partition: int) -> int:
        """As of the last fetch."""
        place = self._kafka.TopicPartition(self.address.topic, partition)
        return self._consumer.get_watermark_offsets(place, cached=True)[1]

    def assign(self, partition: int, offset: int) -> None:
        place = [self._kafka.TopicPartition(self.address.topic, partition, offset)]
        if partition in self._assigned:
            self._consumer.incremental_unassign(place)
        self._consumer.incremental_assign(place)
        self._assigned.add(partition)

    def fetch(self) -> Fetched:
        if self._stop.is_set():
            raise Stopped
        fetched = Fetched()
        count = size = 0
        # Asking for many at once would wait for them all.
        arrived: list[Any] = self._consumer.consume(1, _TICK)
        while arrived:
            for message in arrived:
                if (error := message.error()) is None:
                    data = message.value()
                    record = message.offset(), data, message.timestamp()[1], message.leader_epoch()
                    fetched.records.setdefault(message.partition(), []).append(record)
                    size += len(data or b"")
                elif error.name() == "_PARTITION_EOF":
                    fetched.ends[message.partition()] = message.offset()
                elif error.name() in ("_AUTO_OFFSET_RESET", "_LOG_TRUNCATION"):
                    # The client gives a truncation the first code, and says so only in the text.
                    fetched.stopped[message.partition()] = "truncation" in error.str()
                else:
                    self._check(error)
            count += len(arrived)
            is_full = count >= _MOST_MESSAGES or size >= _USUAL_BYTES
            room = (_USUAL_BYTES - size) * count // max(size, 1)
            arrived = [] if is_full else self._consumer.consume(min(max(room, 1), 4096), 0)
        return fetched

    def log(self, level: int, template: str, *parts: object) -> None:
        """The client's log, which alone says why a connection failed."""
        line = self.address.censored(template % parts)
        if "debug" in self.address.settings:
            logging.getLogger("streambayes").warning("%s", line)
        if level >= logging.ERROR and line.startswith("FAIL"):
            self.trouble = line.rpartition("]: ")[2].partition(" (after ")[0]

    def _ask(self, question: Callable[[], _Answer]) -> _Answer:
        answer = self._asking.submit(question)
        while not wait([answer], _TICK).done:
            if self._stop.is_set():
                raise Stopped
        try:
            return answer.result()
        except self._kafka.KafkaException as error:
            self._check(error.args[0])
            raise Unreachable(self.trouble) from None

    def _note(self, error: Any) -> None:
        vague = ("_ALL_BROKERS_DOWN", "_TIMED_OUT")
        if error.name() not in vague and "Failed to get metadata" not in error.str():
            self.trouble = self.address.censored(error.str().partition(" (after ")[0])

    def _check(self, error: Any) -> None:
        self._note(error)
        if error.fatal() or error.name() in _REFUSALS | _UNDECODABLE:
            raise DataError(f"{self.address}: {self.address.censored(error.str())}.")
