"""Names options in messages as their reader writes them: in Python, as flags, or in a config.

A message is written once, as an f-string:

>>> def advise():
...     return f"{opt.half_life} needs a time. Or give {opt.by(['a', 'b'])} and {opt.pool(True)}."
>>> advise()
'`half_life` needs a time. Or give by=["a", "b"] and pool=True.'
>>> with as_command():
...     advise()
'--half-life needs a time. Or give --by a,b and --pool.'

The result is plain text, and nothing looks at it again. So it can be wrapped, pickled or sent, and
a user's own words in it are never rewritten. The one rule is that a message is built when it is
needed, and not when its module is imported. One that must be a constant is a `LazyText`.
"""

import json
import re
import string
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from streambayes.errors import flag
from streambayes.options import ENGINE_OPTIONS


@dataclass(eq=False)
class _Command:
    """A command that is running."""

    keys: Mapping[str, str] = field(default_factory=dict)
    """The options that are named by their key in its config file, with that key's spelling."""


_commands: list[_Command] = []
"""A command is the caller of its whole process, so every thread sees it. Tests run several."""
_parameters: ContextVar[Collection[str]] = ContextVar("parameters", default=())


@contextmanager
def as_command() -> Iterator[None]:
    """Name options by their flags, on every thread, for as long as the block runs."""
    _commands.append(command := _Command())
    try:
        yield
    finally:
        _commands.remove(command)


def use_config_keys(keys: Mapping[str, str]) -> None:
    """Have the running command, if there is one, name some options by these keys of its config."""
    if _commands:
        _commands[-1].keys = keys


@contextmanager
def as_request(*parameters: str) -> Iterator[None]:
    """Name some options as the parameters of an HTTP request, in this thread's block."""
    token = _parameters.set(parameters)
    try:
        yield
    finally:
        _parameters.reset(token)


def for_caller(*, python: str, command: str) -> str:
    """Choose between two wordings, for advice that differs by more than the name of an option."""
    return command if _commands else python


class OptionName(str):
    """An option as the caller writes it. Calling it adds a value, which is given as in Python."""

    name: str
    """Its name in Python."""
    _with_value: Callable[[str, Any], str]
    _bare: str

    @classmethod
    def of(cls, name: str) -> Self:
        keys = _commands[-1].keys if _commands else None
        if name in _parameters.get():
            bare, write = name, _write_member
        elif keys is None:
            bare, write = name, _write_argument
        else:
            bare, write = (keys[name], _write_key) if name in keys else (_flag(name), _write_flag)
        # Without quotes, a name such as `by` or `time` would read as a word of the sentence.
        spelled = cls(bare if write is _write_flag else f"`{bare}`")
        spelled.name, spelled._bare, spelled._with_value = name, bare, write
        return spelled

    def __call__(self, value: Any) -> str:
        return self._with_value(self._bare, value)


class _Options:
    """Gives each `OptionName`, as `opt.half_life` or as `opt["half_life"]`."""

    def __getitem__(self, name: str) -> OptionName:
        return OptionName.of(name)

    def __getattr__(self, name: str) -> OptionName:
        if name.startswith("_"):  # Tools such as doctest look for special attributes.
            raise AttributeError(name)
        return self[name]


opt = _Options()


@dataclass(frozen=True, init=False)
class LazyText:
    """A constant message, whose fields are options that are spelled each time it is shown.

    >>> print(LazyText("Filter by {where}, or use {model}.", model="normal"))
    Filter by `where`, or use model="normal".
    """

    template: str
    values: tuple[tuple[str, Any], ...]

    def __init__(self, template: str, **values: Any) -> None:
        vars(self).update(template=template, values=tuple(values.items()))

    def __str__(self) -> str:
        return self.render(lambda name, value: opt[name] if value is None else opt[name](value))

    def render(self, spell: Callable[[str, Any], str]) -> str:
        """Return the text, given a function of an option's name and of its value or None."""
        names = {name for _, name, _, _ in string.Formatter().parse(self.template) if name}
        return self.template.format_map({n: spell(n, dict(self.values).get(n)) for n in names})


def _flag(name: str) -> str:
    return ENGINE_OPTIONS[name].flag if name in ENGINE_OPTIONS else flag(name)


def _write_argument(name: str, value: Any) -> str:
    return f"{name}={value if isinstance(value, bool) else _to_json(value)}"


def _write_member(name: str, value: Any) -> str:
    return f'"{name}": {_to_json(value)}'


def _write_key(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        names = (n if re.fullmatch("[A-Za-z0-9_-]+", n) else _to_json(n) for n in value)
        return f"{name} = {{{', '.join(map(_write_key, names, value.values()))}}}"
    return f"{name} = {_to_json(value)}"


def _write_flag(name: str, value: Any) -> str:
    if value is True:
        return name
    text = _join(value)
    if not re.search(r"\w", text):
        text = f"'{text}'"
    elif not re.fullmatch(r"[\w.,=%/:@+…-]+", text):
        text = '"' + re.sub(r'([\\"$`])', r"\\\1", text) + '"'
    return f"{name} {text}"


def _join(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={_join(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_join, value))
    return "…" if value is ... else value if isinstance(value, str) else _to_json(value)


def _to_json(value: Any) -> str:
    """Return a value as JSON, which Python and TOML read too. An Ellipsis is left to the reader."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(map(_write_member, value, value.values()))}}}"
    return "…" if value is ... else json.dumps(value, ensure_ascii=False)
