"""The frame of a report: its head and style, and when, from what and how it was made."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from html import escape
from importlib.resources import files
from itertools import chain
from typing import Any

from streambayes import __version__
from streambayes.io.counts import Counts
from streambayes.report.formats import format_label, format_names, format_setting
from streambayes.report.pages.markup import HtmlNode, make_terms, render_html, tag


@dataclass(frozen=True)
class DataSource:
    """Where a report's rows came from.

    Args:
        names: Paths, addresses, or a few words such as "standard input".
        options: The options that they were read with, such as a delimiter.
    """

    names: Sequence[str] = ("data given in Python",)
    options: Mapping[str, Any] = field(default_factory=dict)


def render_page(
    title: str,
    parts: Iterable[HtmlNode],
    source: DataSource,
    counts: Counts,
    options: Mapping[str, Any],
    script: str = "",
) -> str:
    """Render a whole page. Its policy lets it fetch nothing, and run no script but `script`."""
    made = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    names = list(map(format_label, source.names))
    facts = {
        "Made": f"{made}, by streambayes {__version__}",
        "Source": ", ".join(names),
        "Rows": str(counts),
    }
    settings = {
        name.replace("_", "-"): format_setting(value)
        for name, value in {**options, **source.options}.items()
    }
    top = tag("h1", "", title), tag("p", "quiet", f"{made}, from {format_names(names)}.")
    bottom = (
        tag("h2", "", "How this was made"),
        make_terms(facts, "facts"),
        tag("h3", "", "Configuration ", tag("small", "", "any other option has its default")),
        make_terms(settings, "facts"),
    )
    main = "\n".join(map(render_html, chain(top, parts, bottom)))
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width,initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"<title>{escape(title)}</title><style>{read_asset('page.css')}</style>"
        f'<body class="report"><main class="results">{main}</main>\n'
        + f"<script>{script}</script>\n"
        * bool(script)
    )


def read_asset(name: str) -> str:
    """Read a file of this folder, such as the style sheet, which the dashboard uses too."""
    return files(__package__).joinpath(name).read_text("utf-8")
