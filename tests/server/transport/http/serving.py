"""An HTTP listener on a free port, with a client."""

import json
import os
import shutil
import threading
from contextlib import contextmanager

import httpx
import pytest

from tests.server.contexts import context_of
from tests.server.listeners import dial, listening, until_closed


class Served(httpx.Client):
    def __init__(self, context, listener):
        token = context.access.token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Without `verify`, each client would load the system's certificates.
        settings = {"timeout": 60, "trust_env": False, "verify": False}
        super().__init__(base_url=listener.url, headers=headers, **settings)
        self.context, self.listener, self.url = context, listener, listener.url

    def events(self, body, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.post("/events", content=body, headers=named)

    def counts(self):
        return {row["k"]: row["n"] for row in self.get("/snapshot?parameter=mean").json()}

    def raw(self, data):
        """All that the server says until it closes."""
        with dial(self.url) as connection:
            connection.sendall(data)
            return until_closed(connection)

    @contextmanager
    def paused(self):
        """What is sent meanwhile has arrived before the server starts to time its sender."""
        is_paused, is_over = threading.Event(), threading.Event()
        self.listener._loop.call_soon_threadsafe(lambda: (is_paused.set(), is_over.wait(60)))
        assert is_paused.wait(60)
        try:
            yield
        finally:
            is_over.set()

    def opened_with(self, data):
        """A connection whose first few bytes are in time, however short the idle time is."""
        with self.paused():
            (connection := dial(self.url)).sendall(data)
        return connection


@contextmanager
def serving(*engines, **settings):
    """An unexpected failure is logged, and fails the test unless it gives a `log` of its own."""
    log = []
    with (
        context_of(*engines, **{"log": log} | settings) as context,
        listening(context, "http://:0") as listener,
        Served(context, listener) as served,
    ):
        yield served
    assert not log


def refused(response, status, reason):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/json")
    assert reason in response.json()["error"]


def events_of(response):
    """Server-sent events as (name, data), and a comment as (":", None)."""
    name = None
    for line in response.iter_lines():
        if line.startswith(":"):
            yield ":", None
        elif line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line:
            yield name, json.loads(line.removeprefix("data: "))


def program(name):
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"there is no {name} command")
    return path
