"""The settings of the Kafka client, and the calls to it. No call keeps a source from stopping."""

import logging
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

from streambayes.errors import DataError, UsageError, needs_extra
from streambayes.io import limits
from streambayes.io.follow.sources import log_warning
from streambayes.io.kafka.cursor import Record
from streambayes.io.read.pipes import ReadCancelled
from streambayes.spelling import opt

_URL = re.compile(
    r"kafka://(?P<brokers>(\[[\da-f:.]+\]|[\w.-]+)(:\d{1,5})?"
    r"(,(\[[\da-f:.]+\]|[\w.-]+)(:\d{1,5})?)*)/(?P<topic>[\w.-]{1,249})/?",
    re.IGNORECASE | re.ASCII,
)
_OWN_POSITIONS = "positions are kept with the state, and not in Kafka"
_FIXED = {
    "enable.auto.commit": ("false", _OWN_POSITIONS),
    "auto.commit.enable": (None, _OWN_POSITIONS),
    "enable.auto.offset.store": ("false", _OWN_POSITIONS),
    "enable.partition.eof": ("true", "it shows when a partition has been read to its end"),
    "auto.offset.reset": ("error", "another value would skip or repeat messages unseen"),
    "bootstrap.servers": (None, "the brokers are named in the URL"),
    "metadata.broker.list": (None, "the brokers are named in the URL"),
}
_DEFAULTS = {
    # The client insists on a group, though it never joins one.
    "group.id": "streambayes",
    "client.id": "streambayes",
    "fetch.wait.max.ms": "100",
    "fetch.queue.backoff.ms": "10",
    "reconnect.backoff.max.ms": "2000",
}
_SECRET = re.compile(
    r"password|secret|\.pem|_key|jaas|oauthbearer\.config|passphrase|auth\.(user|token)"
)
_OF_REGISTRY = ("schema.registry.", "basic.auth.", "bearer.auth.")
"""How the settings of the schema registry's client begin, in the files that Confluent writes."""
REGISTRY_URL = "schema.registry.url"
_SCHEMA_HEADER = "__value_schema_id"
ACCEPT_LOSS = "streambayes.accept.loss"
"""Our own setting among the client's: with "true", reading goes on past lost messages."""
TIMEOUT_SECONDS = 5.0
"""How long one request to the cluster may take."""
_TICK = 0.1
_MAX_MESSAGES = 50_000
_TARGET_BYTES = 4 * limits.MIB
_REFUSALS = {"TOPIC_AUTHORIZATION_FAILED", "CLUSTER_AUTHORIZATION_FAILED"}
_UNDECODABLE = {"_BAD_MSG", "_BAD_COMPRESSION", "_NOT_IMPLEMENTED"}
"""The client skips a batch that it cannot decode, which would lose it unnoticed."""
_Answer = TypeVar("_Answer")


@dataclass(frozen=True, repr=False)
class TopicConfig:
    """A topic, with the settings of its client and of any schema registry's.

    Its text form shows no credential.
    """

    brokers: str
    topic: str
    settings: dict[str, Any]
    accepts_loss: bool
    registry: dict[str, str]

    def __str__(self) -> str:
        return f"kafka://{self.brokers}/{self.topic}"

    def redact(self, text: str) -> str:
        """Replace each secret setting's value in a message of the client."""
        for name, value in (*self.settings.items(), *self.registry.items()):
            if value.strip() and _SECRET.search(name):
                text = text.replace(value.strip(), "***")
        return text


def parse_topic(url: str, given: Mapping[str, object]) -> TopicConfig:
    """Parse a kafka:// URL, and combine the user's settings with those that must hold."""
    parts = _URL.fullmatch(url)
    if parts is None:
        # The URL is not shown, since a wrong one may hold a password.
        raise UsageError(
            "A Kafka source is written kafka://host:port/topic, with commas between brokers. "
            f"Credentials and other settings go in {opt.kafka({'name': 'value'})}."
        )
    settings = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in given.items()
    }
    accepts_loss = settings.pop(ACCEPT_LOSS, "false").lower()
    if accepts_loss not in ("true", "false"):
        raise UsageError(f"{opt.kafka} {ACCEPT_LOSS} takes true or false.")
    names = [name for name in settings if name.startswith(_OF_REGISTRY)]
    registry = {name.removeprefix("schema.registry."): settings.pop(name) for name in names}
    for name, value in settings.items():
        # The client takes a topic's settings under either name.
        fixed = _FIXED.get(name) or _FIXED.get(name.removeprefix("topic."))
        if fixed is not None and value.lower() != fixed[0]:
            raise UsageError(f"{opt.kafka} cannot set {name}: {fixed[1]}. Leave it out.")
    own = {name: value for name, (value, _) in _FIXED.items() if value is not None}
    merged = _DEFAULTS | settings | own | {"bootstrap.servers": parts["brokers"]}
    return TopicConfig(parts["brokers"], parts["topic"], merged, accepts_loss == "true", registry)


@dataclass
class FetchResult:
    """What one fetch brought, by partition.

    `ends` are the offsets at which a partition was read to its end. `stopped` has the partitions
    that the client has given up, with True if that was because their log was truncated.
    """

    records: dict[int, list[Record]] = field(default_factory=dict)
    ends: dict[int, int] = field(default_factory=dict)
    stopped: dict[int, bool] = field(default_factory=dict)


class UnreachableError(Exception):
    """The cluster or the schema registry gave no answer, but may do so later."""


def wait_for(answer: Future[_Answer], stop: threading.Event) -> _Answer:
    """Return the answer to a request that another thread makes, unless `stop` is set first."""
    while not wait([answer], _TICK).done:
        if stop.is_set():
            raise ReadCancelled
    return answer.result()


class KafkaClient:
    """A consumer of one topic, with partitions assigned by hand and no consumer group.

    `last_error` is the client's latest explanation of why the cluster does not answer.
    """

    def __init__(self, url: str, settings: Mapping[str, str], stop: threading.Event) -> None:
        config = parse_topic(url, settings)
        with needs_extra("kafka", "Reading Kafka"):
            import confluent_kafka as kafka
        self.config, self._stop, self._kafka = config, stop, kafka
        self.last_error = "the brokers are silent"
        # Left to itself the client logs to standard error, a line for each try at reconnecting.
        try:
            hooks = {"error_cb": self._note_error, "logger": self}
            self._consumer = kafka.Consumer(config.settings | hooks)
        except (kafka.KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, kafka.KafkaException) else str(error)
            raise UsageError(f"{opt.kafka}: {config.redact(cause).rstrip('.')}.") from None
        self._executor = ThreadPoolExecutor(1, "streambayes-kafka")
        self._assigned: set[int] = set()

    def close(self) -> None:
        """Close the consumer, after any request that is still waiting for its answer."""
        wait([self._executor.submit(self._consumer.close)], 3 * _TICK)
        self._executor.shutdown(wait=False)

    def describe(self) -> tuple[str, list[int] | None]:
        """Return the cluster's id, and the topic's partitions if it exists."""
        found = self._call(self._consumer.list_topics, self.config.topic)
        topic = found.topics[self.config.topic]
        cluster = found.cluster_id or self.config.brokers
        if topic.error is None:
            return cluster, sorted(topic.partitions)
        if topic.error.name() == "UNKNOWN_TOPIC_OR_PART":
            return cluster, None
        self._raise_if_fatal(topic.error)
        raise UnreachableError(self.last_error)

    def fetch_offset_range(self, partition: int) -> tuple[int, int]:
        """Return the offset of a partition's first message, and the offset after its last."""
        place = self._kafka.TopicPartition(self.config.topic, partition)
        first, end = self._call(self._consumer.get_watermark_offsets, place)
        if min(first, end) < 0:
            raise UnreachableError(self.last_error)
        return first, end

    def high_watermark(self, partition: int) -> int:
        """Return the offset after a partition's last message, as of the last fetch."""
        place = self._kafka.TopicPartition(self.config.topic, partition)
        return self._consumer.get_watermark_offsets(place, cached=True)[1]

    def assign(self, partition: int, offset: int) -> None:
        """Start, or restart, reading a partition at an offset."""
        place = [self._kafka.TopicPartition(self.config.topic, partition, offset)]
        if partition in self._assigned:
            self._consumer.incremental_unassign(place)
        self._consumer.incremental_assign(place)
        self._assigned.add(partition)

    def fetch(self) -> FetchResult:
        """Take the messages that have arrived, waiting briefly for the first."""
        if self._stop.is_set():
            raise ReadCancelled
        fetched = FetchResult()
        count = size = 0
        # Asking for many at once would wait for them all.
        arrived: list[Any] = self._consumer.consume(1, _TICK)
        while arrived:
            for message in arrived:
                if (error := message.error()) is None:
                    data, time = message.value(), message.timestamp()[1]
                    headers = message.headers() if self.config.registry else None
                    schema = (dict(headers).get(_SCHEMA_HEADER) if headers else None) or b""
                    record = message.offset(), data, time, message.leader_epoch(), schema
                    fetched.records.setdefault(message.partition(), []).append(record)
                    size += len(data or b"")
                elif error.name() == "_PARTITION_EOF":
                    fetched.ends[message.partition()] = message.offset()
                elif error.name() in ("_AUTO_OFFSET_RESET", "_LOG_TRUNCATION"):
                    # The client gives a truncation the first code, and says so only in the text.
                    fetched.stopped[message.partition()] = "truncation" in error.str()
                else:
                    self._raise_if_fatal(error)
            count += len(arrived)
            is_full = count >= _MAX_MESSAGES or size >= _TARGET_BYTES
            room = (_TARGET_BYTES - size) * count // max(size, 1)
            arrived = [] if is_full else self._consumer.consume(min(max(room, 1), 4096), 0)
        return fetched

    def log(self, level: int, template: str, *parts: object) -> None:
        """Receive a line of the client's log, which alone says why a connection failed."""
        line = self.config.redact(template % parts)
        if "debug" in self.config.settings:
            log_warning(line)
        if level >= logging.ERROR and line.startswith("FAIL"):
            self.last_error = line.rpartition("]: ")[2].partition(" (after ")[0]

    def _call(self, request: Callable[[Any, float], _Answer], argument: object) -> _Answer:
        """Make a blocking request on another thread, so that `stop` can interrupt the wait."""
        answer = self._executor.submit(request, argument, TIMEOUT_SECONDS)
        try:
            return wait_for(answer, self._stop)
        except self._kafka.KafkaException as error:
            self._raise_if_fatal(error.args[0])
            raise UnreachableError(self.last_error) from None

    def _note_error(self, error: Any) -> None:
        vague = ("_ALL_BROKERS_DOWN", "_TIMED_OUT")
        if error.name() not in vague and "Failed to get metadata" not in error.str():
            self.last_error = self.config.redact(error.str().partition(" (after ")[0])

    def _raise_if_fatal(self, error: Any) -> None:
        self._note_error(error)
        if error.fatal() or error.name() in _REFUSALS | _UNDECODABLE:
            raise DataError(f"{self.config}: {self.config.redact(error.str())}.")
