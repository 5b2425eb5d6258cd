"""Chooses and rewords declared options for a command."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streambayes.options import Option

Options = Mapping[str, Option]


def select(options: Options, *names: str) -> dict[str, Option]:
    """Return some of the options, for a command that takes only those."""
    return {name: options[name] for name in names}


def reword(option: Option, **changes: Any) -> dict[str, Option]:
    """Return an option with other words in `--help`, for a command in which it means more."""
    return {changes.get("name", option.name): replace(option, **changes)}
