"""A webhook's URL, and a name for it that holds no credential."""

import hashlib
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from streambayes.errors import UsageError

_ALERTMANAGER_PATH = "/api/v2/alerts"
_ELIDED = "/..."


@dataclass(frozen=True)
class Webhook:
    """Where alerts are posted. Only its `name` may be printed or stored.

    >>> Webhook.parse("http://127.0.0.1:9093/api/v2/alerts").name
    'http://127.0.0.1:9093/api/v2/alerts'
    >>> Webhook.parse("https://ann:secret@example.com/hooks/T0KEN").name[:-8]
    'https://example.com/...'
    """

    url: str = field(repr=False)

    @classmethod
    def parse(cls, given: object) -> "Webhook":
        """Check a URL. No error quotes it."""
        try:
            parts = urlsplit(url := given.strip() if isinstance(given, str) else "")
            is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_sound = False
        # An @ after the host means that a password's / or ? has ended the host too soon.
        if not (is_sound and re.fullmatch("[!-~]+", url)) or url.count("@") > ("@" in parts.netloc):
            raise UsageError(
                f"webhook takes a URL such as http://127.0.0.1:9093{_ALERTMANAGER_PATH}. Escape "
                "any space, and any @, /, ? or # in a password or a token, as in %40 for @."
            )
        return cls(url)

    @classmethod
    def named(cls, name: str) -> "Webhook | None":
        """Return the webhook that has this name, unless the name leaves out a part of it."""
        return None if _ELIDED in name else cls(name)

    @property
    def name(self) -> str:
        """The URL if it is a plain Alertmanager's. In any other, even the path may be a token."""
        parts = urlsplit(self.url)
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        if self.url == origin + _ALERTMANAGER_PATH:
            return self.url
        digest = hashlib.sha256(f"{parts.path}?{parts.query}".encode()).hexdigest()
        return origin + _ELIDED + digest[:8]
