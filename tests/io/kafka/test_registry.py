import base64
import json
import os
import ssl
import sys
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache

import pytest

from streambayes.errors import DataError, UsageError
from streambayes.io.columns.selector import ColumnSelector

if not os.environ.get("CI"):
    pytest.importorskip("confluent_kafka.schema_registry.protobuf")

from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)

from tests.io.kafka.cluster import KafkaCluster
from tests.io.kafka.registry import LoopbackRegistry
from tests.manual.commands import from_manual, means_in, means_of, printed
from tests.server.listeners import make_certificates
from tests.server.processes import Command, request, until

VALUE = SerializationContext("events", MessageField.VALUE)
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
NOON = datetime(2026, 1, 31, 12, 0, 0, 500_000, UTC)
USER_FILE = """name: "user.proto" package: "shop" syntax: "proto3"
message_type { name: "User" field { name: "id" number: 1 type: TYPE_UINT64 } }"""
EVENT_FILE = """name: "event.proto" package: "shop" syntax: "proto3"
dependency: ["user.proto", "google/protobuf/timestamp.proto", "google/protobuf/duration.proto",
             "google/protobuf/wrappers.proto", "confluent/type/decimal.proto"]
enum_type { name: "Tier" value { name: "FREE" number: 0 } value { name: "PAID" number: 1 } }
message_type {
  name: "Event" oneof_decl { name: "_maybe" }
  field { name: "k" number: 1 type_name: ".shop.Tier" }
  field { name: "x" number: 2 type: TYPE_DOUBLE }
  field { name: "maybe" number: 3 type: TYPE_INT32 oneof_index: 0 proto3_optional: true }
  field { name: "user" number: 4 type_name: ".shop.User" }
  field { name: "at" number: 5 type_name: ".google.protobuf.Timestamp" }
  field { name: "took" number: 6 type_name: ".google.protobuf.Duration" }
  field { name: "boxed" number: 7 type_name: ".google.protobuf.Int32Value" }
  field { name: "price" number: 8 type_name: ".confluent.type.Decimal" }
  field { name: "tags" number: 9 label: LABEL_REPEATED type_name: ".shop.Event.TagsEntry" }
  field { name: "sizes" number: 10 label: LABEL_REPEATED type: TYPE_INT32 }
  nested_type {
    name: "TagsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_STRING }
  }
}
message_type {
  name: "Outer"
  nested_type { name: "Inner" field { name: "x" number: 7 type: TYPE_SINT32 } }
}"""


@cache
def pool_with_files():
    """Return a pool with both files, apart from the default pool that the source looks in."""
    pool = descriptor_pool.DescriptorPool()
    for module in (timestamp_pb2, duration_pb2, wrappers_pb2, decimal_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    for text in (USER_FILE, EVENT_FILE):
        file = text_format.Parse(text, descriptor_pb2.FileDescriptorProto())
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def proto_class(name):
    pool = pool_with_files()
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"shop.{name}"))


def record(name="Event", **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "namespace": "shop", "fields": listed}


@pytest.fixture(scope="module")
def cluster():
    with KafkaCluster() as cluster:
        yield cluster


@pytest.fixture
def registry():
    with LoopbackRegistry() as registry:
        yield registry


class Topic:
    """A new topic, with the client's own serializers."""

    def __init__(self, cluster, registry, store):
        self._cluster, self._client, self._store = cluster, registry.client(), store
        self.url = cluster.topic(name := uuid.uuid4().hex)
        self.send = lambda *values, **each: cluster.send(name, values, **each)
        self.settings = {"schema.registry.url": registry.url, "schema.registry.max.retries": "0"}

    def avro(self, value, schema=None, references=(), context=VALUE, **conf):
        schema = Schema(json.dumps(schema or record(k="string", x="double")), "AVRO", references)
        return AvroSerializer(self._client, schema, conf=BY_TOPIC | conf)(value, context)

    def protobuf(self, message, context=VALUE, **conf):
        return ProtobufSerializer(type(message), self._client, BY_TOPIC | conf)(message, context)

    def json(self, value):
        schema = json.dumps({"title": "Event", "type": "object"})
        return JSONSerializer(schema, self._client, conf=BY_TOPIC)(value, VALUE)

    def run(self, **settings):
        return self._store.run(self.url, kafka=self.settings | settings)

    def read(self, *names):
        """Return these fields of each row, as text."""
        self._store.selection = ColumnSelector(keys=names, numbers=["x"])
        self._store.keys = list(names)
        self.run()
        assert not self._store.broken
        batches = (chunk.batch for chunk in self._store.chunks if len(chunk.batch))
        return [tuple(row.values()) for batch in batches for row in batch.select(names).to_pylist()]


@pytest.fixture
def topic(cluster, registry, store):
    return Topic(cluster, registry, store)


def test_a_topic_may_mix_formats_and_versions(topic, store, registry):
    evolved = record(extra="int", x=["null", "long", "string"])
    topic.send(
        topic.avro({"k": "a", "x": 1}),
        b'{"k": "b", "x": 2}',
        None,
        topic.json({"k": "c", "x": 3}),
        topic.protobuf(proto_class("Event")(k="PAID", x=4)),
        topic.protobuf(proto_class("Outer.Inner")(x=-5)),
        *(topic.avro({"extra": 0, "x": x}, evolved) for x in (6, None, "7")),
        topic.avro({"k": "a", "x": float("nan")}),
    )
    registry.requests.clear()
    assert topic.run() == [1, 2, 3, 4, -5, 6, None, 7, None]
    assert store.names == ["a", "b", "c", "PAID", None, None, None, None, "a"]
    assert (store.rows, store.broken, store.faults) == ([0, 1, *range(3, 10)], [], [])
    assert len(registry.requests) == len(set(registry.requests))
    topic.send(topic.avro({"extra": 0, "x": 8}, evolved))
    assert (topic.run(), store.duplicates) == ([8], 9)


def test_avro_has_references_nesting_and_logical_types(topic, registry):
    def refer(name, schema, *references):
        body = Schema(json.dumps(schema), "AVRO", list(references)).to_dict()
        return SchemaReference(f"shop.{name}", name, registry.register(name, body)["version"])

    def logical(kind, name, **more):
        return {"type": kind, "logicalType": name, **more}

    place = refer("Place", record("Place", city="string"))
    user = refer("User", record("User", id=logical("string", "uuid"), home="shop.Place"), place)
    schema = record(
        x=logical("bytes", "decimal", precision=9, scale=3),
        user=["null", "shop.User"],
        at=logical("long", "timestamp-millis"),
        local=logical("long", "local-timestamp-micros"),
        day=logical("int", "date"),
    )
    event = {"x": Decimal("120.500"), "at": NOON, "day": date(2026, 1, 31)}
    event["local"] = NOON.replace(tzinfo=None)
    someone = {"id": uuid.UUID(int=10), "home": {"city": "Łódź"}}
    # A union of references is how a topic holds several types of event.
    either = [refer("Event", schema, user), refer("Other", record("Other", x="int"))]
    topic.send(
        topic.avro(event | {"user": someone}, schema, [user]),
        topic.avro(event | {"user": None, "x": Decimal(100)}, ["shop.Event", "shop.Other"], either),
        topic.avro({"x": 3}, ["shop.Event", "shop.Other"], either),
    )
    times = "2026-01-31T12:00:00.500000+00:00", "2026-01-31T12:00:00.500000", "2026-01-31"
    assert topic.read("x", "user.id", "user.home.city", "at", "local", "day") == [
        ("120.5", str(someone["id"]), "Łódź", *times),
        ("100", None, None, *times),
        ("3", *[None] * 5),
    ]


def test_a_wrong_default_that_a_registry_accepted_does_no_harm(topic, registry):
    schema = record(k="string", x="int")
    schema["fields"][0]["default"] = None
    registry.register("events-value", {"schema": json.dumps(schema)})
    topic.send(b"\0\0\0\0\1" + b"\2a\6")
    assert topic.run() == [3]


def test_a_zero_of_proto3_is_not_missing_and_an_unset_field_is(topic):
    event = proto_class("Event")
    full = event(k="PAID", x=1.5, maybe=0, user={"id": 2**64 - 1}, boxed={"value": 0}, sizes=[1, 2])
    full.at.FromDatetime(NOON)
    full.took.FromMilliseconds(-1500)
    full.price.value, full.price.scale, full.tags["os"] = (-1250).to_bytes(2, signed=True), 3, "ios"
    topic.send(topic.protobuf(event()), topic.protobuf(full))
    names = "k", "x", "sizes", "maybe", "user.id", "at", "took", "boxed", "price", "tags.os"
    unset = "0", str(2**64 - 1), "2026-01-31T12:00:00.500Z", "-1.5", "0", "-1.25", "ios"
    assert topic.read(*names) == [
        ("FREE", "0.0", "[]", *[None] * 7),
        ("PAID", "1.5", "[1,2]", *unset),
    ]


def test_a_header_may_name_the_schema(topic):
    for write, value in (
        (topic.avro, {"k": "a", "x": 1}),
        (topic.protobuf, proto_class("Event")()),
    ):
        context = SerializationContext("events", MessageField.VALUE, [])
        data = write(
            value, context=context, **{"schema.id.serializer": header_schema_id_serializer}
        )
        topic.send(data, None, headers=context.headers)
    assert topic.run() == [1, 0]


def test_a_damaged_message_is_a_broken_row(topic, store):
    avro, proto = topic.avro({"k": "a", "x": 1}), topic.protobuf(proto_class("Event")(x=2))
    damaged = {
        avro[:-1]: "does not fit its schema 1",
        avro + b"!": "bytes are left over",
        proto[:-1]: "does not fit its schema",
        proto[:5] + b"\x02\x10": "no such message",
        topic.json({})[:5]: "it is empty",
        topic.avro(1.5, {"type": "double"}): "no record",
        b"\0\0\0\1\0" + avro[5:]: "has the schema 256, which the schema registry at http://127",
        b"\0\xff\0\0\0rest": "is neither JSON nor",
        b"\0\0": "is neither JSON nor",
    }
    topic.send(avro, *damaged, topic.json({})[:-1], proto)
    assert (topic.run(), store.rows) == ([1, 2], [0, 11])
    assert [row.row for row in store.broken] == list(range(1, 11))
    for row, (data, words) in zip(store.broken, damaged.items(), strict=False):
        assert (base64.b64decode(row.text), words in row.problem) == (data, True), row.problem


@pytest.mark.parametrize(
    ("failure", "words"),
    [(0, "cannot be reached"), (503, "status 503"), (404, "status 404"), (200, "cannot be used")],
)
def test_a_run_stops_at_a_failing_registry_and_loses_nothing(
    topic, store, registry, failure, words
):
    topic.send(b'{"k": "a", "x": 1}', topic.avro({"k": "a", "x": 2}))
    registry.failure = failure
    with pytest.raises(DataError, match=f"{topic.url}: .*registry at {registry.url} .*{words}"):
        topic.run()
    counted, registry.failure = store.values, None
    assert not store.broken
    assert counted + topic.run() == [1, 2]


def test_a_server_waits_for_the_registry(topic, store, registry, background):
    topic.send(topic.avro({"k": "a", "x": 1}))
    registry.failure = 0
    reading = background(topic.url, kafka=topic.settings, endless=True)

    def reports():
        return [chunk.unreadable for chunk in store.chunks if chunk.unreadable is not None]

    reading.until(reports)
    assert f"{registry.url} cannot be reached" in reports()[0][0]
    registry.failure = None
    reading.until(lambda: store.values)
    assert (store.values, store.broken, reports()[-1]) == ([1], [], [])


def test_without_a_registry_the_error_says_what_to_add(topic, command):
    topic.send(b'{"x": 1}', topic.avro({"k": "a", "x": 2}))
    line = f"run {topic.url} --model poisson --value x --rejects bad.csv"
    assert "row 1: the message is in Confluent's wire format" in (error := command(line).err)
    assert "--kafka schema.registry.url=URL" in error
    assert "1 used + 0 missing + 0 filtered + 1 rejected" in command(f"{line} --format jsonl").err
    url = topic.settings["schema.registry.url"]
    assert "2 used" in command(f"{line} --kafka schema.registry.url={url}").err


def test_a_password_and_a_certificate_are_used_and_never_shown(topic, store, tmp_path):
    make_certificates(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    topic.send(topic.avro({"k": "a", "x": 1}), b"\0\0\0\0\x09?")
    with LoopbackRegistry("ada:s3cret", tls) as secure:
        secure.register("events-value", {"schema": json.dumps(record(k="string", x="double"))})
        plain = {"schema.registry.url": secure.url}
        trusted = plain | {"schema.registry.ssl.ca.location": str(tmp_path / "ca.pem")}
        inline = {"schema.registry.url": secure.url.replace("//", "//ada:s3cret@")}
        for settings, words in [
            (inline, "CERTIFICATE_VERIFY_FAILED"),
            (trusted | {"basic.auth.user.info": "bob:s3cret"}, "status 401"),
            ({"schema.registry.url": "ada:s3cret@127.0.0.1"}, "takes a URL"),
            (inline | {"schema.registry.pasword": "s3cret"}, "Unrecognized properties: pasword"),
        ]:
            with pytest.raises((DataError, UsageError), match=words) as caught:
                topic.run(**settings)
            assert "s3cret" not in str(caught.value)
        java = {"basic.auth.credentials.source": "USER_INFO", "basic.auth.user.info": "ada:s3cret"}
        for settings in (java, inline):
            store.cursors.clear()
            assert topic.run(**trusted | settings) == [1]
            assert "s3cret" not in f"{store.cursors} {store.broken}"


def test_the_missing_extra_is_named(topic, monkeypatch):
    monkeypatch.delitem(sys.modules, "streambayes.io.kafka.registry", raising=False)
    monkeypatch.setitem(sys.modules, "httpx2", None)
    with pytest.raises(UsageError, match=r"streambayes\[registry\]"):
        topic.run()


def test_the_manual_s_run(cluster, registry, topic, command):
    orders = [("DE", 10), ("FR", 7), ("DE", 14.5), ("FR", 9)]
    schema = record("Order", amount="double", customer=record("Customer", country="string"))
    values = [{"amount": amount, "customer": {"country": country}} for country, amount in orders]
    cluster.topic("orders")
    cluster.send("orders", [topic.avro(value, schema) for value in values])
    stand_ins = {"localhost:9092": cluster.brokers, "http://localhost:8081": registry.url}
    outcome = command(from_manual("reference/sources", "run kafka", stand_ins))
    assert means_in(printed(outcome), "customer.country") == means_of(orders)


def test_the_manual_s_server(cluster, tmp_path):
    """The cluster has no TLS, and its one broker stands in for both."""
    stand_ins = {"a:9093": cluster.brokers, "b:9093": cluster.brokers, "=ssl": "=plaintext"}
    line = from_manual("reference/sources", "serve kafka", stand_ins)
    cluster.topic("events")
    cluster.send("events", [b'{"service": "api", "errors": %d}' % count for count in (3, 0, 4)])
    with Command(f"{line} --http 0", tmp_path) as server:
        snapshot = f"{server.url()}/snapshot"
        (row,) = until(lambda: [row for row in request(snapshot) if row["n"] == 3])
        assert server.stop() == 0
    # Jeffreys's prior adds half an error.
    assert (row["service"], row["mean"]) == ("api", pytest.approx(7.5 / 3))
