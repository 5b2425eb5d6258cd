"""Parses the values of options. A list or a table, of TOML or Python, means what its text does."""

import ast
import csv
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import GenericAlias, UnionType
from typing import Any, TypeVar, get_args, get_origin

from streambayes.errors import UsageError
from streambayes.io.columns.names import split_list
from streambayes.io.columns.times.durations import parse_duration
from streambayes.io.storage.urls import is_remote, redact
from streambayes.models.catalogue import canonical_name
from streambayes.options import Option, Syntax, options_of
from streambayes.spelling import opt

Values = dict[str, Any]
"""The values of the options that were given, by name."""
Group = TypeVar("Group")


def parse_options(group: type[Group], values: Mapping[str, Any]) -> Group:
    """Return a dataclass of options, filled from those of the values that belong to it.

    >>> from streambayes.options import EngineOptions
    >>> options = parse_options(EngineOptions, {"by": "a,b", "max_memory": "1kB", "top": 3})
    >>> options.by, options.max_memory
    (['a', 'b'], 1000)
    """
    options = options_of(group)
    return group(**{n: parse_value(options[n], v) for n, v in values.items() if n in options})


def parse_value(option: Option, value: Any) -> Any:
    """Return what an option's value means, as the command line or TOML gave it."""
    return PARSERS[option.syntax].parse(opt[option.name], value)


def given_values(options: object, names: Iterable[str]) -> Values:
    """Return the values of those of the named fields that were given."""
    values = ((name, getattr(options, name)) for name in names)
    return {name: value for name, value in values if value is not getattr(type(options), name)}


def command_line_type(option: Option) -> Any:
    """Return the type that the command line gives for an option. It is a list if it repeats."""
    if option.repeatable:
        return list[str]
    if option.syntax is not Syntax.PLAIN:
        return str
    kind = get_args(option.type)[0] if isinstance(option.type, UnionType) else option.type
    return GenericAlias(list, get_args(kind)) if get_origin(kind) else kind


def read_file(path: str) -> bytes:
    """Return the contents of a small file that an option names."""
    if is_remote(path):
        raise UsageError(f"Cannot read {redact(path)}: this file must be on a disk. Download it.")
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def read_text_file(path: str) -> str:
    """Return the text of a small file that an option names, such as a token."""
    return read_file(path).decode("utf-8-sig", "replace")


def parse_period(given: str | None) -> tuple[int | None, float | None]:
    """Return `--every` as a number of rows, or else as seconds.

    >>> parse_period("10,000"), parse_period("1.5m")
    ((10000, None), (None, 90.0))
    """
    if given is None:
        return None, None
    if re.fullmatch(r"\d+(?:[,_]\d{3})*", given.strip()):
        if rows := int(re.sub("[,_]", "", given)):
            return rows, None
    elif re.search(r"\d", given):
        span = parse_duration(opt.every, given)
        if span.has_unit and span.value:
            return None, span.value
    raise UsageError(
        f"{opt.every} is {given!r}, but it takes a number of rows, such as 10000, or a time, such "
        "as 5s."
    )


def parse_array(flag: str, given: Any) -> Any:
    """Return a number, a list of them that was given in brackets, or a list of such lists.

    >>> parse_array("--noise-cov", "[[1, .5], [.5, 2]]"), parse_array("--prior sd", "[inf, 1]")
    ([[1, 0.5], [0.5, 2]], [inf, 1])
    """
    if not isinstance(given, str):
        return given
    try:
        # Python has no literal for infinity, but reads one that is too large as that.
        literal = given.strip().replace("inf", "1e999")
        return ast.literal_eval(literal) if "[" in given else float(given)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        raise UsageError(
            f"{flag} is {given!r}, but it takes a number, or a list such as [1,2]."
        ) from None


def _parse_model(flag: str, name: Any) -> Any:
    """Check a model's name. The user's own module is looked for in the working folder first."""
    if not isinstance(name, str):
        return name
    if name and ":" not in name:
        canonical_name(name)
    elif name and sys.path[:1] != [folder := str(Path.cwd())]:
        sys.path.insert(0, folder)
    return name


def _parse_label(flag: str, given: Any) -> str:
    """Return a value from TOML as the text that it would be on the command line."""
    if isinstance(given, list | dict):
        raise UsageError(f"A list of names holds {given!r}, where it takes one name.")
    return str(given).lower() if isinstance(given, bool) else str(given)


def _parse_numbers(flag: str, given: Any) -> list[float]:
    """Split numbers at commas.

    >>> _parse_numbers("--quantiles", "0.5, 0.99")
    [0.5, 0.99]
    """
    cells = given if isinstance(given, list) else str(given).strip("[] ").split(",")
    try:
        return [float(cell) for cell in cells]
    except (TypeError, ValueError):
        raise UsageError(f"{flag} is {given!r}, but it takes numbers, such as 0.5,0.99.") from None


def _parse_names(flag: str, given: str | Sequence[Any]) -> list[str]:
    """Split names at commas. One that holds a comma is put in double quotes.

    >>> _parse_names("--categories", 'a, b,"c, d"')
    ['a', 'b', 'c, d']
    """
    if not isinstance(given, str):
        return [_parse_label(flag, name) for name in given]
    cells = next(csv.reader([" ".join(given.splitlines())], skipinitialspace=True), [])
    return [cell.strip() for cell in cells if cell.strip()]


def _parse_columns(flag: str, given: str | Sequence[Any]) -> list[str]:
    """Split columns or expressions at commas. A name that holds a comma is put in double quotes.

    >>> _parse_columns("--by", 'a, substr(b, 1, 2),"c, d"')
    ['a', 'substr(b, 1, 2)', 'c, d']
    """
    if not isinstance(given, str):
        return _parse_names(flag, given)
    is_quoted = re.compile(r'"\s*(?:[^"\s]|"")(?:[^"]|"")*"').fullmatch
    parts = split_list(" ".join(given.splitlines()))
    return [_parse_names(flag, part)[0] if is_quoted(part) else part for part in parts]


def _parse_expressions(flag: str, given: str | Sequence[Any]) -> str | list[str]:
    return given if isinstance(given, str) else list(map(str, given))


def _parse_assignments(flag: str, given: str | Mapping[str, Any]) -> dict[str, Any]:
    """Return numbers by name.

    >>> _parse_assignments("--prior", "mean=[0,1], sd=2")
    {'mean': [0, 1], 'sd': 2.0}
    """
    if not isinstance(given, str):
        return dict(given)
    for part in (parts := split_list(given)):
        if "=" not in part:
            raise UsageError(
                f"{flag} has {part!r}, but it takes name=number pairs, as in a=2,b=0.5."
            )
    texts = _split_pairs(flag, parts)
    return {name: parse_array(f"{flag} {name}", text.strip()) for name, text in texts.items()}


def _parse_levels(flag: str, given: Sequence[str] | Mapping[str, Any]) -> dict[str, list[str]]:
    """Return levels by column. They are empty where they are left to the data.

    >>> _parse_levels("--levels", ["origin=JFK,EWR", "month"])
    {'origin': ['JFK', 'EWR'], 'month': []}
    """
    listed = given if isinstance(given, Mapping) else _split_pairs(flag, given)
    return {c: _parse_names(flag, v if type(v) in (str, list) else [v]) for c, v in listed.items()}


def _parse_properties(flag: str, given: Sequence[str] | Mapping[str, Any]) -> dict[str, str]:
    """Return text by name. In TOML, a name with dots and no quotes makes tables within tables.

    >>> _parse_properties("--kafka", {"sasl": {"mechanism": "PLAIN"}, "enable.ssl": True})
    {'sasl.mechanism': 'PLAIN', 'enable.ssl': 'true'}
    """
    if not isinstance(given, Mapping):
        if not all("=" in text for text in given):
            raise UsageError(f"{flag} takes name=value.")
        return _split_pairs(flag, given)
    flat: dict[str, str] = {}
    for name, value in given.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{inner}": v for inner, v in _parse_properties(flag, value).items()}
        else:
            flat[name] = _parse_label(flag, value)
    return flat


def _split_pairs(flag: str, pairs: Iterable[str]) -> dict[str, str]:
    """Return the text after the first equals sign of each pair, by the name before it."""
    result: dict[str, str] = {}
    for name, _, text in (pair.partition("=") for pair in pairs):
        if name.strip() in result:
            raise UsageError(f"{flag} gives {name.strip()} twice.")
        result[name.strip()] = text
    return result


def _parse_seconds(flag: str, given: str) -> float:
    if not (span := parse_duration(flag, given)).has_unit or not span.value:
        raise UsageError(f"{flag} is {given!r}, but it takes a time, such as 30s.")
    return span.value


def _parse_size(flag: str, given: str) -> int:
    """Return a size in bytes.

    >>> _parse_size("--max-message", "64MiB"), _parse_size("--max-message", "1.5 kB")
    (67108864, 1500)
    """
    if not (found := re.fullmatch(r"(\d+\.?\d*) ?(?:([kmg])(i?))?b?", given.strip().lower())):
        raise UsageError(f"{flag} is {given!r}, but it takes a size, such as 16MiB.")
    unit: int = (1024 if found[3] else 1000) ** " kmg".index(found[2] or " ")
    return round(float(found[1]) * unit)


def _parse_lift_prior(flag: str, given: Any) -> Any:
    """Return a prior on lift from its parameters, or from the file that `--learn-prior` wrote."""
    if not isinstance(given, str):
        return given
    if "=" in given and not Path(given).exists():
        return _parse_assignments(flag, given)
    text = read_text_file(given)
    try:
        stored = json.loads(text)
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or not stored:
        raise UsageError(f"{given} is not a prior on lift. Make one with {opt.learn_prior}.")
    return stored


def _parse_page(flag: str, path: str) -> str:
    if not path.lower().endswith((".html", ".htm")):
        raise UsageError(f"{flag} is {path}, but it takes a name ending in .html.")
    return path


@dataclass(frozen=True)
class Parser:
    """How the values of one syntax are read."""

    parse: Callable[[str, Any], Any] = lambda flag, given: given
    """Takes the option's flag, for its errors, and the value."""
    toml_types: tuple[type, ...] = ()
    """What TOML may give, beside what the command line would."""


PARSERS = {
    Syntax.PLAIN: Parser(),
    Syntax.MODEL: Parser(_parse_model),
    Syntax.LABEL: Parser(_parse_label, (bool,)),
    Syntax.DURATION: Parser(),  # Its meaning depends on the data's times, so the engine reads it.
    Syntax.DURATIONS: Parser(toml_types=(list,)),
    Syntax.SECONDS: Parser(_parse_seconds),
    Syntax.SIZE: Parser(_parse_size),
    Syntax.ARRAY: Parser(parse_array, (list,)),
    Syntax.NUMBERS: Parser(_parse_numbers, (list, float)),
    Syntax.NAMES: Parser(_parse_names, (list,)),
    Syntax.COLUMNS: Parser(_parse_columns, (list,)),
    Syntax.EXPRESSIONS: Parser(_parse_expressions, (list,)),
    Syntax.ASSIGNMENTS: Parser(_parse_assignments, (dict,)),
    Syntax.LEVELS: Parser(_parse_levels, (dict,)),
    Syntax.PROPERTIES: Parser(_parse_properties, (dict,)),
    Syntax.SHARES: Parser(toml_types=(list, dict)),  # Python takes the same text.
    Syntax.BY_METRIC: Parser(toml_types=(dict,)),
    Syntax.LIFT_PRIOR: Parser(_parse_lift_prior, (dict,)),
    Syntax.PAGE: Parser(_parse_page),
}
