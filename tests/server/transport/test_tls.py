"""TLS on the Arrow listeners, and in the client."""

import os
import shutil
import ssl

import pytest
from pyarrow import flight

import streambayes as sb
from streambayes.server.access import Access
from tests.server.contexts import context_of
from tests.server.listeners import (
    TOKEN,
    dial,
    events,
    exchange,
    listening,
    make_certificates,
    stream,
    used,
)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    if not shutil.which("openssl"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no openssl command")
    folder = make_certificates(tmp_path_factory.mktemp("certificates"))
    return lambda name: str(folder / name)


@pytest.fixture
def context(pem):
    access = Access(TOKEN, pem("server.pem"), pem("server.key"), pem("ca.pem"))
    with context_of(access=access) as context:
        yield context


def as_client(pem, name):
    tls = ssl.create_default_context(cafile=pem("ca.pem"))
    if name:
        tls.load_cert_chain(pem(f"{name}.pem"), pem(f"{name}.key"))
    return tls


def test_a_plain_stream_needs_a_certificate_and_loses_nothing_by_closing(pem, context):
    data = stream(*[events("a" * 20_000)] * 20)
    with listening(context) as listener, dial(listener.url):
        assert "only TLS" in exchange(listener.url, data[:1000])[0]["error"]
        for name in (None, "stranger"):
            with pytest.raises(ssl.SSLError, match="ALERT"):
                exchange(listener.url, data, as_client(pem, name))
        assert used(context) == 0
        with dial(listener.url, as_client(pem, "client")) as connection:
            connection.sendall(data)
    assert used(context) == 400_000


def test_flight_needs_a_certificate(pem, context):
    def read(name):
        with open(pem(name), "rb") as file:  # noqa: PTH123
            return file.read()

    options = flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {TOKEN}".encode())])
    own = {"cert_chain": read("client.pem"), "private_key": read("client.key")}
    with listening(context, "grpc://:0") as listener:
        with flight.connect(listener.url, tls_root_certs=read("ca.pem"), **own) as client:
            assert "mean" in client.do_get(flight.Ticket(""), options).schema.names
        with (
            flight.connect(listener.url, tls_root_certs=read("ca.pem")) as client,
            pytest.raises(flight.FlightUnavailableError),
        ):
            client.do_get(flight.Ticket(""), options)


@pytest.mark.parametrize("scheme", ["tcp", "grpc", "http"])
def test_the_client_shows_and_checks_certificates_and_the_token(pem, context, scheme):
    own = {"tls_cert": pem("client.pem"), "tls_key": pem("client.key"), "tls_ca": pem("ca.pem")}
    with listening(context, f"{scheme}://:0") as listener:
        with sb.Producer(listener.url, token=TOKEN, **own) as producer:
            producer.send(events("a" * 100_000))
        assert used(context) == 100_000
        with pytest.raises(sb.UsageError, match="token"):
            sb.Producer(listener.url, token="wrong", **own)
        with pytest.raises(sb.UsageError, match=r"(?i)certificate"):
            sb.Producer(listener.url, token=TOKEN, **own | {"tls_ca": pem("stranger.pem")})
