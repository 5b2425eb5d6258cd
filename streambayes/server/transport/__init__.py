"""The listeners, through which clients send events and read results.

`listen` starts the one for an address: `tcp.py` for TCP and Unix sockets, `flight.py` for Arrow
Flight, and `http/` for HTTP. The first two carry Arrow streams, which `decoder.py` measures and
validates and `session.py` applies. `limiter.py` counts connections and logs refusals.
"""

import importlib
from collections.abc import Sequence
from typing import Protocol

from streambayes.errors import unknown_name
from streambayes.io.net.addresses import Address
from streambayes.server.access import Access
from streambayes.server.context import ServerContext

_MODULES = {"tcp": "tcp", "unix": "tcp", "grpc": "flight", "http": "http.listener"}
"""The module with each scheme's `listen`. It is imported only if used, as gRPC is slow to load."""


class Listener(Protocol):
    """Serves clients on threads of its own, from the moment that it is made."""

    @property
    def url(self) -> str:
        """Its address, with the port that was chosen if any would do."""

    def drain(self, deadline: float) -> None:
        """Stop accepting, answer what has arrived, and close, by this `time.monotonic` value."""


def check_addresses(addresses: Sequence[Address], access: Access) -> None:
    """Raise UsageError if an address is of an unknown kind, or would be open to strangers."""
    for address in addresses:
        if address.scheme not in _MODULES:
            raise unknown_name("kind of address", address.scheme, _MODULES)
        access.require_safe(address)


def listen(address: Address, context: ServerContext) -> Listener:
    """Start a listener on an address that has passed `check_addresses`."""
    module = importlib.import_module(f"{__name__}.{_MODULES[address.scheme]}")
    listener: Listener = module.listen(address, context)
    return listener
