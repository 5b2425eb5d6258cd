"""Listeners on free ports, and clients that share no code with ours."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pyarrow as pa
import pytest

from streambayes.io.net.addresses import Address
from streambayes.server.transport import listen

TOKEN = "a-token-of-some-length"


@contextmanager
def listening(context, url="tcp://:0"):
    listener = listen(Address.parse(url), context)
    try:
        yield listener
    finally:
        listener.drain(time.monotonic() + 60)


def events(keys="ab", values=None):
    values = [1.0] * len(keys) if values is None else values
    return pa.record_batch({"k": pa.array(list(keys), pa.string()), "x": values})


def saying(schema=None, **said):
    schema = events().schema if schema is None else schema
    return schema.with_metadata({"streambayes": json.dumps(said)})


def stream(*batches, schema=None, **options):
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(**options)
    schema = batches[0].schema if schema is None else schema
    with pa.ipc.new_stream(sink, schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def dial(url, tls=None):
    address = Address.parse(url)
    if address.scheme == "unix":
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(60)
        connection.connect(address.host)
        return connection
    connection = socket.create_connection((address.host, address.port), 60)
    return tls.wrap_socket(connection, server_hostname=address.host) if tls else connection


def until_closed(connection):
    """A server that closes with bytes unread ends what it has said with a reset."""
    said = b""
    with suppress(ConnectionResetError):
        while part := connection.recv(1 << 16):
            said += part
    return said


def replies(connection):
    """Without the head that a client gets whose first bytes look like HTTP."""
    return list(map(json.loads, until_closed(connection).rpartition(b"\r\n\r\n")[2].splitlines()))


def exchange(url, data, tls=None):
    """Send it all, and read until the server closes."""
    with dial(url, tls) as connection:
        # A server that refuses may reset first: `shutdown` then fails with ENOTCONN, and TLS with
        # an EOF. Reading shows how it ended.
        with suppress(OSError):
            connection.sendall(data)
            socket.socket.shutdown(connection, socket.SHUT_WR)
        return replies(connection)


def used(context):
    return context.coordinator.vitals[0].counts.used


def by_key(context, column="n"):
    rows = context.coordinator.operators[0].snapshot().to_pylist()
    return {row["k"]: row[column] for row in rows if row["parameter"] == "mean"}


def eventually(holds):
    due = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < due, "waited in vain"
        time.sleep(0.005)


def reason_for_giving_up(attempt, kind, wanted):
    """The error of `attempt(seconds)`, with more seconds if they end before it has heard why."""
    for seconds in (0.2, 2, 20):
        with pytest.raises(kind) as failure:
            attempt(seconds)
        if wanted in str(failure.value):
            break
    return str(failure.value)


def make_certificates(folder):
    """An authority `ca`, a `server` and a `client` that it has signed, and a `stranger`."""

    def make(name, *more):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(
            [*command.split(), *files, *more], cwd=folder, check=True, capture_output=True
        )

    make("ca", "-addext", "keyUsage=keyCertSign")
    make("stranger")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("client", *signed)
    return folder
