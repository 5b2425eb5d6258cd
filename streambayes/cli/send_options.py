"""The options of `send`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from streambayes.cli.declaring import panel
from streambayes.cli.options import Text

READING = (
    "rejects",
    "format",
    "delimiter",
    "decimal",
    "encoding",
    "skip",
    "missing_words",
    "keep_totals",
)
"""Those that it shares with `run`."""

_sending = panel("Sending")


@dataclass(frozen=True)
class SendOptions:
    places: Annotated[
        list[str],
        typer.Argument(
            help="Files, globs and folders, or - for standard input. Then the server: "
            "tcp://HOST:PORT, unix://PATH, grpc://… or http://….",
            metavar="FILE… URL",
        ),
    ]
    rate: Annotated[
        float | None, _sending("N", "Events a second.", show_default="as many as it takes")
    ] = None
    name: Annotated[
        Text, _sending("NAME", "Files sent under another name are new data. Lets a pipe resume.")
    ] = None
    patience: Annotated[
        Text, _sending("D", "Give up on a server that is away for longer.", show_default="60s")
    ] = None
    token_file: Annotated[
        Text, _sending("FILE", "The server's token.", show_default="$STREAMBAYES_TOKEN")
    ] = None
    tls_ca: Annotated[Text, _sending("FILE", "Use TLS, trusting this PEM certificate.")] = None
    tls_cert: Annotated[Text, _sending("FILE", "Use TLS, showing this certificate.")] = None
    tls_key: Annotated[Text, _sending("FILE", "The certificate's key.")] = None
