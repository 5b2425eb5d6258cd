"""Parses the usual command line, of files and well-formed options, without Typer.

Typer and its Pydantic take a fifth as long to import as JAX does. Whatever is not plain is left to
them, so help, completion and every complaint about a line still come from one place.
"""

import re
from collections.abc import Sequence
from typing import Any

from streambayes.jobs.options.binding import Options
from streambayes.jobs.options.values import Values, command_line_type

_TEXT = r"(?s).*"
_PLAIN_VALUES: dict[Any, str] = {
    str: _TEXT,
    list[str]: _TEXT,
    int: r"-?[0-9]{1,18}",
    float: r"-?[0-9]{1,18}(\.[0-9]+)?",
}


def parse_plain_line(options: Options, words: Sequence[str]) -> Values | None:
    """Return the options that Typer would find in the words after a command, or None if unsure.

    >>> from streambayes.jobs.options.run import RUN_OPTIONS
    >>> sorted(parse_plain_line(RUN_OPTIONS, ["a.csv", "--value", "ms", "--top=3"]).items())
    [('files', ['a.csv']), ('top', 3), ('value', 'ms')]
    >>> print(parse_plain_line(RUN_OPTIONS, ["a.csv", "--top", "three"]))
    None
    """
    if not words or [name for name, each in options.items() if each.positional] != ["files"]:
        return None
    by_flag = {option.flag: option for option in options.values() if not option.positional}
    values: Values = {}
    for word in (rest := iter(words)):
        if word == "-" or not word.startswith("-"):
            values.setdefault("files", []).append(word)
            continue
        flag, equals, attached = word.partition("=")
        if (option := by_flag.get(flag)) is None:
            return None
        kind = command_line_type(option)
        if option.name in values and kind != list[str]:
            return None
        if kind is bool and not equals:
            values[option.name] = option.from_key(True)
            continue
        text = attached if equals else next(rest, None)
        if text is None or kind not in _PLAIN_VALUES or not re.fullmatch(_PLAIN_VALUES[kind], text):
            return None
        values[option.name] = (
            [*values.get(option.name, ()), text] if kind == list[str] else kind(text)
        )
    return {name: values[name] for name in options if name in values}
