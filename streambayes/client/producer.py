"""`Producer`, the Python client of a server."""

import atexit
import uuid
from functools import partial
from typing import Any, Self

from streambayes.client.batches import split_batch
from streambayes.client.endpoint import Endpoint, OptionalPath
from streambayes.client.outbox import DEFAULT_PATIENCE, DeliveryReport, Outbox, SendSettings
from streambayes.display import Displayable, format_call
from streambayes.errors import UsageError
from streambayes.io.batches import iter_batches
from streambayes.io.counts import Counts
from streambayes.io.forks import ProcessLock
from streambayes.keywords import check_keywords


class Producer(Displayable):
    """Sends tables to a server, which counts each row once whatever happens to the connection.

    Threads may share a producer. Once a call has failed because of the server, all later calls do.

    Args:
        url: The server, as tcp://, unix://, grpc://, http:// or https://.
        name: A name under which the server remembers the `position`. By default it is random.
        token: The server's token. By default it is the variable STREAMBAYES_TOKEN.
        tls_ca: A PEM file of the authorities to trust. Any TLS file turns TLS on.
        tls_cert: A PEM file with the client's certificate.
        tls_key: A PEM file with that certificate's key, unless `tls_cert` has it too.
        patience: How many seconds a call waits for an answer before it raises UnavailableError.

    Example:
        Here `server` is the address of a running server, such as "tcp://127.0.0.1:7410".

        >>> with Producer(server) as producer:
        ...     producer.send({"k": ["a", "b"], "x": [1.5, 2.0]})
        >>> producer.position
        2
    """

    @check_keywords
    def __init__(
        self,
        url: str,
        *,
        name: str | None = None,
        token: str | None = None,
        tls_ca: OptionalPath = None,
        tls_cert: OptionalPath = None,
        tls_key: OptionalPath = None,
        patience: float = DEFAULT_PATIENCE,
    ) -> None:
        settings = SendSettings(Endpoint.parse(url, token, tls_ca, tls_cert, tls_key), patience)
        self._identity, self._report = uuid.uuid4().hex, DeliveryReport()
        self.name = f"python-{self._identity}" if name is None else name
        self._outbox = Outbox(settings, self.name, self._report)
        self._end, self._lock = self._outbox.position, ProcessLock("A producer")
        self._is_closed = False
        atexit.register(self.close)

    @property
    def position(self) -> int:
        """How many rows the server has acknowledged under this name, in this process or before."""
        return self._outbox.position

    @property
    def durable(self) -> bool:
        """Whether the server keeps a state, so that acknowledged rows survive its restart."""
        return self._outbox.is_durable

    @property
    def counts(self) -> Counts:
        """What the server's first model has made of the rows acknowledged to this object."""
        return next(iter(self._report.counts), Counts())

    @property
    def reasons(self) -> list[str]:
        """Why the server rejected rows, for the first few."""
        return list(self._report.reasons)

    def send(self, data: Any, *, first_row: int | None = None) -> None:
        """Queue a copy of a table, waiting while 64 MiB are unacknowledged.

        Args:
            data: Anything that `Engine.update` takes.
            first_row: Where the rows belong among all of this name's rows, counted from 0. Those
                that the server has already are then duplicates. By default all rows are new.
        """
        with self._lock:
            first, is_new = self._end if first_row is None else int(first_row), first_row is None
            if not 0 <= first <= self._end:
                raise UsageError(
                    f"first_row is {first:,}, but {self.name!r} has sent {self._end:,} rows, as "
                    "far as the server knows. Go on from `position`."
                )
            for batch in iter_batches(data):
                for piece in split_batch(batch, self._outbox.max_batch_bytes):
                    locate_row = partial(_describe_row, first)
                    self._outbox.put(piece, first, self._identity, locate_row, is_new=is_new)
                    first += len(piece)
                    self._end = max(self._end, first)

    def flush(self) -> None:
        """Wait until all that was sent has been acknowledged."""
        self._lock.require_own()
        self._outbox.flush()

    def close(self) -> None:
        """Flush and disconnect. Python's exit calls this if the program has not."""
        # A forked child that exits must leave its parent's connection alone.
        if not (self._is_closed or self._lock.is_inherited):
            try:
                self.flush()
            finally:
                self._disconnect()

    def _title(self) -> str:
        # Not the address, which may hold a token.
        return format_call("Producer", {"name": self.name, "position": self.position})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Deliver what was sent, even after an error in the block, but not after Ctrl-C."""
        if kind is None or issubclass(kind, Exception):
            self.close()
        elif not self._lock.is_inherited:
            self._disconnect()

    def _disconnect(self) -> None:
        self._is_closed = True
        atexit.unregister(self.close)
        self._outbox.close()


def _describe_row(first: int, position: int) -> str:
    return f"Row {first + position:,}, counting from 0"
