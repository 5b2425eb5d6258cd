"""The options of the two ends of a connection: `serve`, and `send`."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass

from streambayes.jobs.options.experiments import ExperimentOptions
from streambayes.jobs.options.run import ReadingOptions, SharedOptions
from streambayes.options import Syntax, options_of, section

_server, _sending = section("The server"), section("Sending")


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """The options that only `serve` has. The other commands pass over them in a TOML file."""

    listen: Sequence[str] | None = _server(
        "URL", "Take events at tcp://HOST:PORT, unix://PATH or grpc://…. Repeatable."
    )
    http: str | None = _server(
        "HOST:PORT", "Serve the dashboard, /snapshot, /events and /metrics here."
    )
    checkpoint_every: float | None = _server(
        "D", "How often the journal is folded into a checkpoint.", Syntax.SECONDS, "10s"
    )
    token_file: str | None = _server(
        "FILE", "The token that clients must show.", shown_default="$STREAMBAYES_TOKEN"
    )
    admin_token_file: str | None = _server(
        "FILE",
        "Another token, for requests that change or destroy the state.",
        shown_default="$STREAMBAYES_ADMIN_TOKEN",
    )
    tls_cert: str | None = _server("FILE", "Use TLS, with this PEM certificate.")
    tls_key: str | None = _server("FILE", "The certificate's key.")
    tls_client_ca: str | None = _server(
        "FILE", "Admit only clients whose certificates this authority signed."
    )
    max_message: int | None = _server(
        "SIZE", "The largest message, as sent and unpacked.", Syntax.SIZE, "64MiB"
    )
    max_connections: int | None = _server("N", "For each listener.", shown_default="512")
    max_idle: float | None = _server(
        "D", "Close a connection that is silent for longer.", Syntax.SECONDS, "10m"
    )


SERVE_OPTIONS = options_of(ExperimentOptions, SharedOptions, ServerOptions)
NOT_SERVED = {
    "plot": "the dashboard",
    "forecasts": "/forecast",
    "ahead": "/forecast",
    "as_of": "`streambayes run`",
    "prior_out": "/prior",
    "groups": "/groups",
    "learn_prior": "`streambayes show` on its state",
}
"""The options that a server refuses, and what to use instead."""


@dataclass(frozen=True, kw_only=True)
class ClientOptions:
    """How `send` and a load test connect to a server."""

    patience: str | None = _sending(
        "D", "Give up on a server that is away for longer.", shown_default="60s"
    )
    token_file: str | None = _sending(
        "FILE", "The server's token.", shown_default="$STREAMBAYES_TOKEN"
    )
    tls_ca: str | None = _sending("FILE", "Use TLS, trusting this PEM certificate.")
    tls_cert: str | None = _sending("FILE", "Use TLS, showing this certificate.")
    tls_key: str | None = _sending("FILE", "The certificate's key.")


@dataclass(frozen=True, kw_only=True)
class SendOptions(ReadingOptions, ClientOptions):
    """The options of `send`."""

    places: Sequence[str] = _sending(
        "FILE… URL",
        "Files, globs and folders, or - for standard input. Then the server: "
        "tcp://HOST:PORT, unix://PATH, grpc://… or http://….",
        positional=True,
        default=MISSING,
    )
    rate: float | None = _sending("N", "Events a second.", shown_default="as many as it takes")
    name: str | None = _sending(
        "NAME", "Files sent under another name are new data. Lets a pipe resume."
    )
