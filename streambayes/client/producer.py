"""The Python client."""

import atexit
import uuid
from functools import partial
from typing import Any, Self

from streambayes.client.outbox import PATIENCE, Outbox, Terms
from streambayes.client.parcels import pieces
from streambayes.client.tally import Tally
from streambayes.client.target import File, Target
from streambayes.errors import UsageError
from streambayes.io.batches import batches_of
from streambayes.io.counts import Counts
from streambayes.io.forks import ProcessLock


class Producer:
    """Sends tables to a server, which counts each row once whatever happens to the connection.

    `url` is tcp://, unix://, grpc://, http:// or https://. With a `name`, the server remembers
    how many rows it has had, as `position`. The `token` is by default that in STREAMBAYES_TOKEN.
    A call that has waited `patience` seconds without an answer raises UnavailableError. Once a
    call has failed for the server's sake, all later ones do. Threads may share a producer.
    """

    def __init__(
        self,
        url: str,
        *,
        name: str | None = None,
        token: str | None = None,
        tls_ca: File = None,
        tls_cert: File = None,
        tls_key: File = None,
        patience: float = PATIENCE,
    ) -> None:
        terms = Terms(Target.of(url, token, tls_ca, tls_cert, tls_key), patience)
        self._identity, self._tally = uuid.uuid4().hex, Tally()
        self.name = f"python-{self._identity}" if name is None else name
        self._outbox = Outbox(terms, self.name, self._tally)
        self._end, self._lock = self._outbox.position, ProcessLock("A producer")
        self._is_closed = False
        atexit.register(self.close)

    @property
    def position(self) -> int:
        """How many rows the server has acknowledged under this name, in this process or before."""
        return self._outbox.position

    @property
    def durable(self) -> bool:
        """Whether the server keeps a state, so that what it acknowledges outlasts it."""
        return self._outbox.is_durable

    @property
    def counts(self) -> Counts:
        """What the server's first model has made of the rows acknowledged to this object."""
        return next(iter(self._tally.counts), Counts())

    @property
    def reasons(self) -> list[str]:
        """Why the server set rows aside, for the first few."""
        return list(self._tally.reasons)

    def send(self, data: Any, *, first_row: int | None = None) -> None:
        """Queue a copy of anything that `Engine.update` takes, waiting while 64 MiB are queued.

        The rows are new ones, unless `first_row` says where they belong among all of this name's
        rows, counted from 0. Those that the server has had are then duplicates.
        """
        with self._lock:
            first, is_new = self._end if first_row is None else int(first_row), first_row is None
            if not 0 <= first <= self._end:
                raise UsageError(
                    f"first_row is {first:,}, but {self.name!r} has sent {self._end:,} rows, as "
                    "far as the server knows. Go on from `position`."
                )
            for batch in batches_of(data):
                for piece in pieces(batch, self._outbox.parcel_bytes):
                    place = partial(_place, first)
                    self._outbox.put(piece, first, self._identity, place, is_new=is_new)
                    first += len(piece)
                    self._end = max(self._end, first)

    def flush(self) -> None:
        """Return when all that was sent has been acknowledged."""
        self._lock.require_own()
        self._outbox.flush()

    def close(self) -> None:
        """Flush, and disconnect. If it has not been called when Python exits, it is then."""
        # A forked child that exits must leave its parent's connection alone.
        if not (self._is_closed or self._lock.is_inherited):
            try:
                self.flush()
            finally:
                self._disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """What was sent before an error in the block is delivered too, but not on Ctrl-C."""
        if kind is None or issubclass(kind, Exception):
            self.close()
        elif not self._lock.is_inherited:
            self._disconnect()

    def _disconnect(self) -> None:
        self._is_closed = True
        atexit.unregister(self.close)
        self._outbox.close()


def _place(first: int, position: int) -> str:
    return f"Row {first + position:,}, counting from 0"
