"""A running server: its listeners and sources, and the order in which they stop."""

import importlib
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from streambayes.errors import StreambayesError, UnavailableError, unknown_name
from streambayes.io.chunks import Chunk
from streambayes.server.access import Access, Address
from streambayes.server.context import Context, Listener, SourceStatus

DRAIN_SECONDS = 10.0

_MODULES = {"tcp": "streams", "unix": "streams", "grpc": "flight", "http": "http"}
_WATCH_SECONDS = 0.1


def check_addresses(addresses: Sequence[Address], access: Access) -> None:
    for address in addresses:
        if address.scheme not in _MODULES:
            raise unknown_name("kind of address", address.scheme, _MODULES)
        access.require_safe(address)


class Service:
    def __init__(self, context: Context, stop: threading.Event) -> None:
        self._context, self._stop = context, stop
        self.listeners: list[Listener] = []
        self._pullers: list[threading.Thread] = []
        self._failures: list[Exception] = []

    def listen(self, address: Address) -> Listener:
        module = importlib.import_module(f"streambayes.server.{_MODULES[address.scheme]}")
        self.listeners.append(module.listen(address, self._context))
        return self.listeners[-1]

    def pull(self, name: str, chunks: Iterator[Chunk]) -> None:
        status = self._context.sources[name] = SourceStatus()
        thread = threading.Thread(
            target=self._pull, args=(name, chunks, status), name="streambayes-source", daemon=True
        )
        self._pullers.append(thread)
        thread.start()

    def wait(self) -> None:
        """Until asked to stop, or until no event can come. Raises what made a source fail then."""
        hub = self._context.hub
        while not self._stop.wait(_WATCH_SECONDS):
            if hub.keeper and hub.keeper.failure.done():
                return
            if not any(puller.is_alive() for puller in self._pullers):
                takes_events = any(not each.url.startswith("http") for each in self.listeners)
                if self._failures and not takes_events:
                    raise self._failures[0]
                if not self.listeners:
                    return

    def drain(self) -> None:
        """Apply and answer what has arrived, and take nothing more."""
        self._stop.set()
        deadline = time.monotonic() + DRAIN_SECONDS
        try:
            with ThreadPoolExecutor(len(self.listeners) or 1) as threads:
                list(threads.map(lambda listener: listener.drain(deadline), self.listeners))
            for puller in self._pullers:
                puller.join(max(deadline - time.monotonic(), 0))
        finally:
            self._context.hub.close()

    def _pull(self, name: str, chunks: Iterator[Chunk], status: SourceStatus) -> None:
        try:
            for chunk in chunks:
                self._context.hub.pull(chunk)
                status.update(chunk)
        except UnavailableError:
            pass
        except Exception as error:
            known = isinstance(error, StreambayesError)
            status.failure = f"A source has stopped: {error if known else type(error).__name__}"
            self._context.report(status.failure if known else f"{status.failure}: {error}")
            self._context.hub.give_up_on(name)
            self._failures.append(error)
        status.has_ended = True
