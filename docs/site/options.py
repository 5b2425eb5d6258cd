"""Writes docs/reference/options.md from the declarations of the commands and their options.

The page is kept in the repository so that it can be read there. `make docs` writes it again, and a
test fails if it is out of date.
"""

import inspect
from collections import defaultdict
from pathlib import Path

from streambayes.cli.app import COMMANDS
from streambayes.options import Option

PAGE = Path(__file__).parents[1] / "reference/options.md"

_FIRST = ("run", "ab", "serve", "send", "replay")

_INTRODUCTION = """\
<!-- Written by docs/site/options.py. To change a line, edit the option's declaration. -->

# Options

This page lists every command and every option, as `streambayes COMMAND --help` does.

An option has the same name everywhere. `--half-life 7d` on the command line is `half_life="7d"` in
[Python](python.md), and `half_life = "7d"` in a
[config file](command-line.md#many-models-in-one-pass). Where the command line takes `a,b` or
`a=1,b=2`, Python and TOML take a list or a mapping. `EXPR` is a column or a
[SQL expression](files.md#expressions), and `D` is a [duration](files.md#durations) such as `7d`.

`streambayes models` explains each model. It takes no options."""


def write_page() -> str:
    """Return the page's Markdown. An option is described under the first command that has it."""
    parts, first_command = [_INTRODUCTION], {}
    for name, command in ({name: COMMANDS[name] for name in _FIRST} | COMMANDS).items():
        shown = [each for each in command.options.values() if each.name not in command.hidden]
        own, shared = defaultdict(list), defaultdict(list)
        for option in sorted(shown, key=lambda each: not each.positional):
            first = first_command.setdefault(_row(option), name)
            if first == name or option.positional:
                own[None if option.positional else option.section].append(option)
            else:
                shared[first].append(option)
        parts += [f"## {name}", *_description(command.function.__doc__ or "")]
        for section, options in own.items():
            if section:
                parts.append(f"### {name}: {section.lower().removeprefix('experiments: ')}")
            rows = ["| Option | Meaning | Default |", "|---|---|---|", *map(_row, options)]
            parts.append("\n".join(rows))
        for other, options in shared.items():
            flags = ", ".join(f"`{option.flag}`" for option in options)
            parts.append(f"It takes these options of [`{other}`](#{other}): {flags}.")
    return "\n\n".join(parts) + "\n"


def _description(docstring: str) -> list[str]:
    paragraphs = inspect.cleandoc(docstring).split("\n\n")
    examples = [each.removeprefix("For example: ") for each in paragraphs]
    return [
        _escaped(paragraph) if example == paragraph else f"```sh\n{example}\n```"
        for paragraph, example in zip(paragraphs, examples, strict=True)
    ]


def _row(option: Option) -> str:
    flags = ", ".join(option.flags)
    words = [option.metavar] if option.positional else [flags, option.metavar]
    usage = " ".join(filter(None, words)).replace("|", "\\|")
    return f"| `{usage}` | {_escaped(option.help)} | {_escaped(option.shown_default or '')} |"


def _escaped(text: str) -> str:
    return text.replace("|", "\\|").replace("[", "\\[").replace("*", "\\*").replace("<", "&lt;")


if __name__ == "__main__":
    PAGE.write_text(write_page(), "utf-8")
