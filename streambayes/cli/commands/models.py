"""`streambayes models`: the text of the catalogue."""

import shutil
import textwrap
from typing import get_args

import typer

from streambayes.models.catalogue import CATALOGUE, Group, canonical_name

_GROUPS = get_args(Group)
_INDENT = 14


def explain_models(name: str | None) -> None:
    """Print what the catalogue says of one model, or of all under the headings of their groups."""
    width = max(40, min(shutil.get_terminal_size().columns, 100))
    in_order = sorted(CATALOGUE, key=lambda each: (_GROUPS.index(CATALOGUE[each].group), each))
    chosen = in_order if name is None else [canonical_name(name)]
    group = None
    for each in chosen:
        entry = CATALOGUE[each]
        if name is None and entry.group != group:
            group = entry.group
            typer.secho(f"{group.upper()}\n", bold=True)
        typer.echo(f"{typer.style(each, bold=True, fg='cyan')}: {entry.about}")
        parts = {"Use when": entry.use_when, "Gives": entry.parameters, "--prior": entry.prior}
        for title, text in parts.items():
            first, rest = f"  {title}".ljust(_INDENT), " " * _INDENT
            lines = textwrap.fill(
                text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
            )
            typer.echo(lines)
        typer.echo(f"{'  Example':{_INDENT}}streambayes run FILE {entry.example}\n")
