"""Holds a producer's batches until they are acknowledged, and resends them when it reconnects."""

import random
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from itertools import zip_longest

import pyarrow as pa

from streambayes.client.batches import PendingBatch, serialize_batch
from streambayes.client.connection import Connection, Reply, select_connection, wrong_server_error
from streambayes.client.endpoint import Endpoint
from streambayes.errors import DataError, UnavailableError, UsageError
from streambayes.io.checkpoint.positions import SequenceId
from streambayes.io.counts import Counts
from streambayes.io.limits import MIB

_MAX_REASONS = 5
_COUNT_FIELDS = [each.name for each in fields(Counts)]
DEFAULT_PATIENCE = 60.0
_WINDOW_BYTES, _WINDOW_BATCHES = 64 * MIB, 2048
_FIRST_PAUSE, _MAX_PAUSE = 0.02, 1.0
_STALL_SECONDS = 30.0
"""A connection that has owed an answer for this long may have died without a sign."""


@dataclass(frozen=True)
class SendSettings:
    """Where and how to send.

    `patience` is how many seconds to wait for an answer. `notify` is told when the server is lost
    and when it is back. `max_pending` is how many batches may be unacknowledged.
    """

    endpoint: Endpoint
    patience: float = DEFAULT_PATIENCE
    notify: Callable[[str], None] = lambda _: None
    max_pending: int = _WINDOW_BATCHES

    def __post_init__(self) -> None:
        if not self.patience > 0:
            raise UsageError("The patience is a time above 0.")


class LostRowsError(DataError):
    """The server lacks rows that it has acknowledged."""


@dataclass
class DeliveryReport:
    """What the server says has become of the rows that it acknowledged."""

    counts: list[Counts] = field(default_factory=list)
    """One for each of the server's models, once it has answered."""
    reasons: list[str] = field(default_factory=list)
    """Why the first few rejected rows were rejected."""

    def add(self, reply: Reply, pending: PendingBatch, first_row: int) -> None:
        """Add one reply. `first_row` is the number that its reasons give the batch's first row."""
        models = reply.get("models", [reply])
        new = [Counts(**{name: model[name] for name in _COUNT_FIELDS}) for model in models]
        self.counts = [a + b for a, b in zip_longest(self.counts, new, fillvalue=Counts())]
        for reason in reply["reasons"][: _MAX_REASONS - len(self.reasons)]:
            found = re.search(r", row (\d+): ", reason)
            if found and 0 <= (position := int(found[1]) - first_row) < pending.rows:
                reason = f"{pending.locate_row(position)}: {reason[found.end() :]}"
            self.reasons.append(reason)


class Outbox:
    """A bounded queue of one producer's batches, with a thread that sends them and reconnects.

    The constructor waits for the server to give its `position` and its stored `note`. After one
    failure, every call raises that failure.
    """

    def __init__(self, settings: SendSettings, name: str, report: DeliveryReport) -> None:
        self._settings, self._name, self._report = settings, SequenceId(name, 0).producer, report
        self.position = 0
        """The number of rows that the server is known to hold."""
        self.note, self.is_durable, self.max_batch_bytes = "", False, 0
        # Before the clock starts, since importing gRPC is no wait for the server.
        self._transport = select_connection(settings.endpoint)
        self._changed = threading.Condition()
        self._pending: deque[PendingBatch] = deque()
        self._bytes = self._sent = 0
        self._connection: Connection | None = None
        """The connection that may take batches, once the server has given its position."""
        self._latest: Connection | None = None
        self._failure: BaseException | None = None
        self._outage: str | None = None
        self._last_progress = self._connected = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="streambayes-send", daemon=True)
        self._thread.start()
        try:
            self._wait(lambda: self.max_batch_bytes > 0)
        except BaseException:
            self.close()
            raise

    def put(
        self,
        batch: pa.RecordBatch,
        first: int,
        note: str,
        locate_row: Callable[[int], str],
        *,
        is_new: bool = False,
        on_acknowledged: Callable[[], None] = lambda: None,
    ) -> None:
        """Queue a batch, waiting while the window is full. See `PendingBatch` for the rest."""
        metadata = {"producer": self._name, "unit": "row", "number": first, "note": note}
        stream, schema = serialize_batch(batch, metadata), batch.schema
        pending = PendingBatch(
            stream, schema, first, len(batch), note, locate_row, is_new, on_acknowledged
        )
        max_pending = self._settings.max_pending if self._transport.is_stream else 2
        with self._changed:
            self._wait(lambda: self._bytes < _WINDOW_BYTES and len(self._pending) < max_pending)
            if not self._pending:
                self._last_progress = time.monotonic()
            self._pending.append(pending)
            self._bytes += pending.stream.size
            self._changed.notify_all()

    def flush(self) -> None:
        """Wait until all batches are acknowledged."""
        self._wait(lambda: not self._pending)

    def close(self) -> None:
        """Stop the thread, and give up what is not acknowledged."""
        self._fail(UsageError("The producer is closed."))
        self._thread.join(_MAX_PAUSE)

    def _wait(self, is_done: Callable[[], bool]) -> None:
        """Wait for a condition. Replace a stalled connection, and fail when patience runs out."""
        with self._changed:
            while not self._failure and not is_done():
                now, patience = time.monotonic(), self._settings.patience
                if (left := self._last_progress + patience - now) <= 0:
                    why = self._outage or "It does not answer."
                    url = self._settings.endpoint.url
                    self._fail(UnavailableError(f"Gave up on {url} after {patience:g} s: {why}"))
                elif now > max(self._last_progress, self._connected) + _STALL_SECONDS:
                    self._connected = now
                    self._abort()
                self._changed.wait(max(min(left, _MAX_PAUSE), 0))
            if self._failure:
                raise self._failure.with_traceback(None)

    def _abort(self) -> None:
        if self._latest:
            self._latest.abort()

    def _fail(self, failure: BaseException) -> None:
        with self._changed:
            self._failure, self._connection = self._failure or failure, None
            self._abort()
            self._changed.notify_all()

    def _run(self) -> None:
        """Connect whenever there is something to send, with a growing pause after failures."""
        pause = 0.0
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._failure, pause * random.uniform(0.5, 1))
                    self._changed.wait_for(
                        lambda: self._failure or self._pending or not self.max_batch_bytes
                    )
                    if self._failure:
                        return
                    connection = self._latest = self._transport(self._settings.endpoint, self._name)
                    before = self._last_progress
                self._exchange(connection)
                pause = 2 * pause if self._last_progress == before else 0
                pause = min(max(pause, _FIRST_PAUSE), _MAX_PAUSE)
        except BaseException as failure:
            self._fail(failure)

    def _exchange(self, connection: Connection) -> None:
        """Send batches and take replies until the connection ends."""
        cause, self._connected = "The connection was closed.", time.monotonic()
        try:
            for count, reply in enumerate(connection.replies(self._unsent(connection))):
                with self._changed:
                    self._acknowledge(reply) if count else self._resume(reply, connection)
                    self._changed.notify_all()
        except UnavailableError as error:
            cause = str(error)
        except (KeyError, TypeError, IndexError):
            raise wrong_server_error(self._settings.endpoint) from None
        with self._changed:
            self._connection = None
            self._changed.notify_all()
            if (self._pending or not self.max_batch_bytes) and not self._failure:
                if not self._outage:
                    self._settings.notify(f"Waiting for {self._settings.endpoint.url}: {cause}")
                self._outage = cause

    def _unsent(self, connection: Connection) -> Iterator[PendingBatch]:
        """Yield the batches that this connection has not sent, until it is replaced."""
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: (
                        self._failure
                        or self._latest is not connection
                        or (self._connection is connection and self._sent < len(self._pending))
                    )
                )
                if self._connection is not connection:
                    return
                pending, self._sent = self._pending[self._sent], self._sent + 1
                pending.tries += 1
            yield pending

    def _resume(self, reply: Reply, connection: Connection) -> None:
        """Check the position that a new connection gives, and start sending from the oldest."""
        held = int(reply["next"])
        if held < self.position:
            raise LostRowsError(
                f"The server has lost its state: it holds {held:,} of the {self.position:,} rows "
                "that it acknowledged."
                + " It runs without a state folder."
                * (not reply["durable"])
            )
        if not self.max_batch_bytes:
            self.position, self.note, self._outage = held, reply["note"], None
        elif held > self.position and (self._pending[0].is_new or connection.is_stream):
            # Over HTTP, the last request of a dead predecessor may still come in.
            ours = {pending.note for pending in self._pending} | {self.note}
            self._require_sole_producer(reply["note"] in ours)
        self.is_durable = reply["durable"]
        most = connection.max_batch_bytes
        self.max_batch_bytes = min(most, reply.get("max_message", 2 * most) // 2)
        self._connection, self._sent = None if self._failure else connection, 0

    def _acknowledge(self, reply: Reply) -> None:
        pending = self._pending[0]
        is_first_try = pending.is_new and pending.tries == 1
        self._require_sole_producer(not (is_first_try and reply["duplicate"]))
        self._report.add(reply, pending, pending.first + 1 if self._transport.is_stream else 1)
        pending.on_acknowledged()
        self._pending.popleft()
        self._bytes, self._sent = self._bytes - pending.stream.size, self._sent - 1
        self.position = max(self.position, pending.first + pending.rows)
        self.note, self._last_progress = pending.note, time.monotonic()
        if self._outage:
            self._outage = None
            self._settings.notify(f"{self._settings.endpoint.url} is back.")

    def _require_sole_producer(self, is_sole: bool) -> None:
        if not is_sole:
            raise UsageError(
                f"Another producer is using the name {self._name!r}, so the rows from "
                f"{self.position:,} on may not have been counted. Give each a name of its own."
            )
