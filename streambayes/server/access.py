"""The tokens and the certificates by which a server lets clients in."""

import hmac
import ssl
from dataclasses import dataclass, field

from streambayes.errors import UsageError
from streambayes.io.net.addresses import TOKEN_VARIABLE, Address
from streambayes.spelling import opt

ADMIN_TOKEN_VARIABLE = "STREAMBAYES_ADMIN_TOKEN"
_MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class Access:
    """A server's credentials. The `tls_` fields are the paths of PEM files.

    `token` lets a client send events and read. `admin_token` does too, and also lets it change or
    destroy what the server has learned.
    """

    token: str | None = field(default=None, repr=False)
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_client_ca: str | None = None
    admin_token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for noun, token in (("A token", self.token), ("An admin token", self.admin_token)):
            if token is not None and not (
                len(token) >= _MIN_TOKEN_LENGTH and token.isascii() and token.isprintable()
            ):
                raise UsageError(
                    f"{noun} has at least {_MIN_TOKEN_LENGTH} printable ASCII characters. "
                    "`openssl rand -hex 24` makes one."
                )
        if self.admin_token is not None and self.admin_token == self.token:
            raise UsageError(
                "The admin token is the same as the producers' token, so any producer could "
                "destroy the state. `openssl rand -hex 24` makes another."
            )
        if not self.tls_cert and (self.tls_key or self.tls_client_ca):
            raise UsageError(f"{opt.tls_key} and {opt.tls_client_ca} need {opt.tls_cert}.")
        self.tls_context()

    def accepts(self, token: str | None) -> bool:
        """Tell whether a client with this token may send and read. Without `token`, any may."""
        return self.token is None or _is_equal(token, self.token) or self.is_admin(token)

    def is_admin(self, token: str | None) -> bool:
        """Tell whether this is the admin token. Without `admin_token`, none is."""
        return self.admin_token is not None and _is_equal(token, self.admin_token)

    def tls_context(self) -> ssl.SSLContext | None:
        """Return a new TLS context for a listener, or None without a certificate."""
        if not self.tls_cert:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Without a password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
            if self.tls_client_ca:
                context.load_verify_locations(self.tls_client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            raise UsageError(
                f"{opt.tls_cert}, {opt.tls_key} and {opt.tls_client_ca} take PEM files, and a key "
                f"that fits the certificate and has no password: {error.strerror}."
            ) from None
        return context

    def require_safe(self, address: Address) -> None:
        """Raise UsageError if other machines could use this address without credentials."""
        if address.is_local:
            return
        if address.scheme == "tcp" and not self.tls_client_ca:
            raise UsageError(
                f"Other machines can reach {address}, and a plain Arrow stream carries no token. "
                f"Give {opt.tls_cert}, {opt.tls_key} and {opt.tls_client_ca}, or listen on grpc:// "
                "with a token."
            )
        if address.scheme != "tcp" and self.token is None:
            raise UsageError(
                f"Other machines can reach {address}, so it needs a token. Give {opt.token_file}, "
                f"or set {TOKEN_VARIABLE}."
            )


def _is_equal(given: str | None, token: str) -> bool:
    """Compare tokens in constant time."""
    return hmac.compare_digest((given or "").encode(errors="replace"), token.encode())


def bearer_token(authorization: str) -> str | None:
    """Return the token in an HTTP or gRPC Authorization header, if it has one."""
    scheme, _, token = authorization.partition(" ")
    return token.lstrip() if scheme.lower() == "bearer" else None
