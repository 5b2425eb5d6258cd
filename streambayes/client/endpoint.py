"""Where a client connects, and how it proves who it is."""

import os
import ssl
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Self
from urllib.parse import urlsplit

from streambayes.errors import UsageError, unknown_name
from streambayes.io.net.addresses import TOKEN_VARIABLE, Address

OptionalPath = str | PathLike[str] | None

_PLAIN = {"tcp": "tcp", "unix": "unix", "grpc": "grpc", "grpc+tcp": "grpc", "http": "http"}
_SECURE = {"tcp+tls": "tcp", "grpc+tls": "grpc", "https": "http"}


@dataclass(frozen=True)
class Endpoint:
    """A server's address, with the credentials for it.

    `address` has its scheme without TLS, and `prefix` is the path that a proxy adds for HTTP.
    """

    url: str
    address: Address
    prefix: str
    token: str | None = field(repr=False)
    tls: ssl.SSLContext | None
    tls_files: tuple[OptionalPath, OptionalPath, OptionalPath]

    @classmethod
    def parse(
        cls, url: str, token: str | None, ca: OptionalPath, cert: OptionalPath, key: OptionalPath
    ) -> Self:
        """Parse a URL, and load the token and the TLS files. Any such file turns TLS on."""
        address, prefix = _parse_url(url)
        if address.scheme not in (schemes := _PLAIN | _SECURE):
            raise unknown_name("scheme", address.scheme, schemes)
        token = (token or os.environ.get(TOKEN_VARIABLE) or "").strip() or None
        if token and not (token.isascii() and token.isprintable()):
            raise UsageError("A token is one line of printable ASCII characters.")
        is_secure = address.scheme != "unix" and (address.scheme in _SECURE or ca or cert or key)
        tls = _make_tls_context(ca, cert, key) if is_secure else None
        address = replace(address, scheme=schemes[address.scheme])
        return cls(url, address, prefix, token, tls, (ca, cert, key))


def _parse_url(url: str) -> tuple[Address, str]:
    """Return the address, and for HTTP the prefix of the path."""
    if not url.lower().startswith(("http://", "https://")):
        return Address.parse(url), ""
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        raise UsageError(f"{url!r} is not an address such as http://127.0.0.1:7411.") from None
    prefix = parts.path.rstrip("/").removesuffix("/events")
    return Address(parts.scheme, parts.hostname or "127.0.0.1", port), prefix


def _make_tls_context(ca: OptionalPath, cert: OptionalPath, key: OptionalPath) -> ssl.SSLContext:
    if key and not cert:
        raise UsageError("A TLS key needs its certificate.")
    try:
        context = ssl.create_default_context(cafile=ca and os.fspath(ca))
        # Python 3.13 would refuse the authority that a plain `openssl req -x509` makes.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if cert:
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise UsageError(
            "The TLS options take PEM files, and a key that fits the certificate and has no "
            f"password: {error.strerror}."
        ) from None
    return context
