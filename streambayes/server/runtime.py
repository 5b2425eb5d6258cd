"""A running server: its listeners and sources, and the order in which they stop."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from streambayes.errors import StreambayesError, UnavailableError
from streambayes.io.net.addresses import Address
from streambayes.io.read.chunks import Chunk
from streambayes.server import transport
from streambayes.server.context import ServerContext, SourceStatus
from streambayes.server.transport import Listener

DRAIN_SECONDS = 10.0

_WATCH_SECONDS = 0.1


class Server:
    """Runs the threads that bring batches to the coordinator. Setting `stop` asks it to end."""

    def __init__(self, context: ServerContext, stop: threading.Event) -> None:
        self._context, self._stop = context, stop
        self.listeners: list[Listener] = []
        self._source_threads: list[threading.Thread] = []
        self._failures: list[Exception] = []

    def listen(self, address: Address) -> Listener:
        """Start a listener."""
        self.listeners.append(transport.listen(address, self._context))
        return self.listeners[-1]

    def add_source(self, name: str, chunks: Iterator[Chunk]) -> None:
        """Start a thread that reads a source and applies its chunks."""
        self._context.sources[name] = SourceStatus()
        thread = threading.Thread(target=self._read, args=(name, chunks), name=name, daemon=True)
        self._source_threads.append(thread)
        thread.start()

    def wait(self) -> None:
        """Block until asked to stop, or until no more events can come.

        If that is because a source has failed, its error is raised.
        """
        coordinator = self._context.coordinator
        while not self._stop.wait(_WATCH_SECONDS):
            if coordinator.checkpointer and coordinator.checkpointer.has_crashed:
                return
            if not any(thread.is_alive() for thread in self._source_threads):
                takes_events = any(not each.url.startswith("http") for each in self.listeners)
                if self._failures and not takes_events:
                    raise self._failures[0]
                if not self.listeners:
                    return

    def drain(self) -> None:
        """Stop taking input, apply and answer what has arrived, and close the coordinator."""
        self._stop.set()
        deadline = time.monotonic() + DRAIN_SECONDS
        try:
            with ThreadPoolExecutor(len(self.listeners) or 1) as threads:
                list(threads.map(lambda listener: listener.drain(deadline), self.listeners))
            for thread in self._source_threads:
                thread.join(max(deadline - time.monotonic(), 0))
        finally:
            self._context.coordinator.close()

    def _read(self, name: str, chunks: Iterator[Chunk]) -> None:
        """Apply a source's chunks until it ends. If it fails, the other sources go on."""
        status = self._context.sources[name]
        try:
            for chunk in chunks:
                self._context.coordinator.pull(chunk)
                status.update(chunk)
        except UnavailableError:
            pass
        except Exception as error:
            known = isinstance(error, StreambayesError)
            status.failure = f"A source has stopped: {error if known else type(error).__name__}"
            self._context.log(status.failure if known else f"{status.failure}: {error}")
            self._context.coordinator.drop_source(name)
            self._failures.append(error)
        status.has_ended = True
