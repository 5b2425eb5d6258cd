"""librdkafka's built-in cluster, which speaks Kafka's protocol on loopback.

It runs on a thread of this process, so other processes can read from it, and be killed. It keeps
about 5 MB of each partition. Its controls are C functions that the Python client does not wrap.

    with KafkaCluster() as cluster:
        url = cluster.topic("events", partitions=2)
        cluster.send("events", [b'{"x": 1}', None], partition=1)
"""

import ctypes
from importlib.metadata import files

from confluent_kafka import Producer

_POINTER, _TEXT, _INT = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int
_SIGNATURES = {
    "conf_new": (_POINTER,),
    "conf_set": (_INT, _POINTER, _TEXT, _TEXT, _TEXT, ctypes.c_size_t),
    "new": (_POINTER, _INT, _POINTER, _TEXT, ctypes.c_size_t),
    "destroy": (None, _POINTER),
    "mock_cluster_new": (_POINTER, _POINTER, _INT),
    "mock_cluster_destroy": (None, _POINTER),
    "mock_cluster_bootstraps": (_TEXT, _POINTER),
    "mock_topic_create": (_INT, _POINTER, _TEXT, _INT, _INT),
    "mock_topic_delete": (_INT, _POINTER, _TEXT),
    "mock_partition_delete_records": (_INT, _POINTER, _TEXT, _INT, ctypes.c_int64),
    "mock_topic_set_error": (None, _POINTER, _TEXT, _INT),
    "mock_broker_set_down": (_INT, _POINTER, _INT),
    "mock_broker_set_up": (_INT, _POINTER, _INT),
}


class KafkaCluster:
    def __init__(self):
        library = next(f for f in files("confluent-kafka") if f.name.startswith("librdkafka"))
        self._library = ctypes.CDLL(str(library.locate()))
        settings, error = self._call("conf_new"), ctypes.create_string_buffer(256)
        self._call("conf_set", settings, b"log_level", b"0", error, len(error))
        self._client = self._call("new", 0, settings, error, len(error))
        self._cluster = self._call("mock_cluster_new", self._client, 1)
        self.brokers = self._call("mock_cluster_bootstraps", self._cluster).decode()
        self._producer = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._producer = None
        self._call("mock_cluster_destroy", self._cluster)
        self._call("destroy", self._client)

    def topic(self, name, partitions=1):
        """Make a topic, and return its URL."""
        assert not self._call("mock_topic_create", self._cluster, name.encode(), partitions, 1)
        return f"kafka://{self.brokers}/{name}"

    def recreate(self, topic, partitions=1):
        self._producer = None
        assert not self._call("mock_topic_delete", self._cluster, topic.encode())
        self.topic(topic, partitions)

    def expire(self, topic, before, partition=0):
        """Delete the messages before an offset, as retention does."""
        arguments = self._cluster, topic.encode(), partition, before
        assert not self._call("mock_partition_delete_records", *arguments)

    def send(self, topic, values, partition=0, **each):
        """Returns when the cluster has them. A None is a tombstone."""
        if self._producer is None:
            # Only the flush sends them, so that timing does not decide how they are batched.
            self._producer = self.producer(**{"enable.idempotence": True, "linger.ms": 30_000})
        for value in values:
            self._producer.produce(topic, value, partition=partition, **each)
        assert not self._producer.flush(60)

    def producer(self, **settings):
        own = {"bootstrap.servers": self.brokers, "log_level": 0, "retry.backoff.ms": 10}
        return Producer(own | settings)

    def refuse(self, topic, code):
        """Answer questions about the topic with one of Kafka's error codes, or with none if 0."""
        self._call("mock_topic_set_error", self._cluster, topic.encode(), code)

    def go_down(self):
        self._producer = None
        assert not self._call("mock_broker_set_down", self._cluster, 1)

    def come_up(self):
        assert not self._call("mock_broker_set_up", self._cluster, 1)

    def _call(self, name, *arguments):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype, *kinds = _SIGNATURES[name]
        function.argtypes = kinds
        return function(*arguments)
