"""The address at which a server listens, and the name of the variable that holds its token."""

import ipaddress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from streambayes.errors import UsageError

TOKEN_VARIABLE = "STREAMBAYES_TOKEN"


@dataclass(frozen=True)
class Address:
    """A scheme, a host and a port. For `unix` the host is a path, and port 0 means any free port.

    >>> print(Address.parse("tcp://:7410"), Address.parse("7411", "http"))
    tcp://127.0.0.1:7410 http://127.0.0.1:7411
    """

    scheme: str
    host: str
    port: int = 0

    @classmethod
    def parse(cls, text: str, scheme: str | None = None) -> Self:
        """Parse a URL, or a host and port. `scheme` is the default for a text that names none."""
        url = text if "://" in text else f"{scheme or ''}://{':' * text.isdecimal()}{text}"
        named, _, rest = url.partition("://")
        if named.lower() == "unix" and rest:
            return cls("unix", rest)
        try:
            parts = urlsplit(url)
            if parts.scheme and parts.port is not None and parts.path in ("", "/"):
                return cls(parts.scheme, parts.hostname or "127.0.0.1", parts.port)
        except ValueError:
            pass
        examples = "127.0.0.1:7411" if scheme else "tcp://127.0.0.1:7410 or unix:///run/events.sock"
        raise UsageError(f"{text!r} is not an address such as {examples}.")

    @property
    def is_local(self) -> bool:
        """Whether only this machine can connect. Any name but localhost may resolve to anything."""
        try:
            return self.scheme == "unix" or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        if self.scheme == "unix":
            return f"unix://{self.host}"
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"
