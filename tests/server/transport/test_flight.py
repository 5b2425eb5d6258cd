"""The client is pyarrow's, except where a message must be wrong."""

import json
import time
from contextlib import contextmanager

import grpc
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import flight

import streambayes as sb
from streambayes.io.net import flight_data
from streambayes.server.access import Access
from streambayes.server.limits import Limits
from streambayes.server.transport import limiter
from tests.server.contexts import context_of
from tests.server.listeners import (
    TOKEN,
    by_key,
    events,
    eventually,
    listening,
    saying,
    stream,
    used,
)

MIB = 1 << 20
EVENTS = flight.FlightDescriptor.for_path("events")


@contextmanager
def flying(**settings):
    with (
        context_of(**settings) as context,
        listening(context, "grpc://:0") as listener,
        flight.connect(listener.url) as client,
    ):
        yield context, client, listener


def put(client, batch, **options):
    writer, _ = client.do_put(EVENTS, batch.schema, flight.FlightCallOptions(**options))
    with writer:
        writer.write_batch(batch)


def get(client, ticket="", **options):
    return client.do_get(flight.Ticket(ticket), flight.FlightCallOptions(**options)).read_all()


def raw_put(url, messages):
    with grpc.insecure_channel(url.removeprefix("grpc://"), [("grpc.enable_http_proxy", 0)]) as own:
        return list(own.stream_stream(f"/{flight_data.SERVICE}/DoPut")(iter(messages)))


def test_what_was_put_is_on_disk_when_the_call_returns(tmp_path):
    with flying(state=tmp_path) as (_, client, _):
        keys = pa.array(["a", "b", "a"]).dictionary_encode()
        put(client, pa.record_batch({"k": keys, "x": [1.0, 5.0, 2.0]}))
        assert sb.Engine.load(tmp_path).snapshot()["mean"].to_pylist()[::2] == [1.5, 5]


def test_a_snapshot_comes_in_blocks_and_takes_a_query():
    with flying() as (context, client, _):
        assert len(get(client)) == 0
        put(client, events([f"k{n}" for n in range(600)] * 3, np.arange(1800.0)))
        snapshot = get(client)
        assert snapshot.equals(context.coordinator.operators[0].snapshot())
        assert snapshot["n"].num_chunks > 1
        top = get(client, "sort=mean&limit=2&parameter=mean")
        assert top["k"].to_pylist() == ["k599", "k598"]
        for ticket in ("colour=red", "limit=many", "DROP TABLE", b"\xff"):
            with pytest.raises(pa.ArrowException) as refusal:
                get(client, ticket)
            assert "Traceback" not in str(refusal.value)
        assert context.refusals["grpc"] == 4


def test_numbered_batches_are_acknowledged_while_the_call_lasts():
    with flying() as (context, client, _):
        writer, results = client.do_put(EVENTS, saying(producer="p"))
        with writer:
            assert json.loads(results.read().to_pybytes())["next"] == 0
            for fate in ("used", "duplicate"):
                writer.write_with_metadata(events(), b'{"number": 0}')
                assert json.loads(results.read().to_pybytes())[fate] == 2
        assert by_key(context) == {"a": 1, "b": 1}


def test_wrong_and_oversized_batches_are_refused():
    large = pa.record_batch({"k": np.zeros(200_000, int), "x": np.zeros(200_000)})
    packed = {"write_options": pa.ipc.IpcWriteOptions(compression="zstd")}
    with flying(limits=Limits(MIB)) as (context, client, _):
        for batch, options, reason in [
            (events().select(["k"]), {}, "no column 'x'"),
            (large, {}, "larger than max"),
            (large[:70_000], {}, "limit of 1 MiB"),
            (large, packed, "limit of 1 MiB"),
        ]:
            with pytest.raises((pa.ArrowException, OSError), match=reason):
                put(client, batch, **options)
        put(client, events())
        assert context.coordinator.vitals[0].counts == sb.Counts(used=2)


def test_cut_and_garbled_messages_are_refused():
    schema, batch = flight_data.encode_stream(pa.py_buffer(stream(events())))
    header = flight_data.decode(batch)[flight_data.HEADER]
    bodiless = flight_data.encode({flight_data.HEADER: header})
    with flying() as (context, _, listener):
        for messages in ([schema, batch[:-3]], [schema, bodiless], [batch], [b"\x12\x04GET "]):
            with pytest.raises(grpc.RpcError, match="The stream: it"):
                raw_put(listener.url, messages)
        assert raw_put(listener.url, [schema, batch]) == []
        assert used(context) == 2


@given(st.binary(max_size=30), st.dictionaries(st.integers(1, 5000), st.binary(), max_size=4))
def test_any_bytes_are_fields_or_refused(noise, fields):
    assert flight_data.decode(flight_data.encode(fields)) == fields
    try:
        assert sum(map(len, flight_data.decode(noise).values())) <= len(noise)
    except sb.DataError:
        assert noise


def test_a_fault_of_the_server_stays_in_its_log(monkeypatch):
    log = []
    with flying(log=log) as (context, client, _):
        monkeypatch.setattr(context.model().views, "current", lambda: {}["secret"])
        with pytest.raises((pa.ArrowException, OSError), match="log says why") as refusal:
            get(client)
    assert "secret" not in str(refusal.value)
    assert "secret" in log[0]


def test_both_calls_need_the_token():
    with flying(access=Access(TOKEN)) as (context, client, _):
        for headers in ([], [(b"authorization", b"Bearer wrong")]):
            with pytest.raises(flight.FlightUnauthenticatedError):
                put(client, events(), headers=headers)
            with pytest.raises(flight.FlightUnauthenticatedError):
                get(client, headers=headers)
        headers = [(b"authorization", f"Bearer {TOKEN}".encode())]
        put(client, events(), headers=headers)
        assert len(get(client, headers=headers)) == 4
        assert used(context) == 2


def test_an_idle_writer_is_dropped_and_calls_are_limited(monkeypatch):
    monkeypatch.setattr(limiter, "_SLOT_WAIT_SECONDS", 0.05)
    with flying(limits=Limits(connections=1)) as (context, client, _):
        writer, _ = client.do_put(EVENTS, events().schema)
        eventually(lambda: context.connections["grpc"])
        with pytest.raises(flight.FlightUnavailableError, match="--max-connections"):
            get(client)
        context.limits.idle_seconds = 0.05
        eventually(lambda: not context.connections["grpc"])
        with pytest.raises(flight.FlightUnavailableError, match="idle"):
            writer.close()


def test_draining_waits_for_no_idle_writer_and_frees_the_port(monkeypatch):
    with flying() as (context, client, listener):
        push, arrived = context.coordinator.push, []

        def push_once_draining(*arguments, **named):
            arrived.append(True)
            eventually(lambda: listener._limiter.is_closing)
            return push(*arguments, **named)

        monkeypatch.setattr(context.coordinator, "push", push_once_draining)
        with pytest.raises(sb.UsageError, match="in use"), listening(context, listener.url):
            pass
        writer, _ = client.do_put(EVENTS, events().schema)
        writer.write_batch(events())
        eventually(lambda: arrived)
        listener.drain(time.monotonic() + 3600)
        assert used(context) == 2
        with pytest.raises(flight.FlightUnavailableError, match="stopping"):
            writer.close()
        with listening(context, listener.url) as again:
            assert again.url == listener.url


def test_a_snapshot_with_long_keys_fits_the_messages_that_grpc_takes_by_default():
    keys = [f"{n:03}" * 10_000 for n in range(200)]
    with flying() as (_, client, listener):
        put(client, events(keys))
        place = listener.url.removeprefix("grpc://")
        with grpc.insecure_channel(place, [("grpc.enable_http_proxy", 0)]) as channel:
            replies = list(channel.unary_stream(f"/{flight_data.SERVICE}/DoGet")(b""))
        assert sum(map(len, replies)) > 4 * MIB
        assert get(client, "parameter=mean")["k"].to_pylist() == keys
