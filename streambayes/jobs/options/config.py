"""Reads the TOML file of `--config`, and merges it with the command line's options."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from streambayes.errors import UsageError, unknown_name
from streambayes.jobs.messages import report_note
from streambayes.jobs.options.binding import Options
from streambayes.jobs.options.databases import check_query, check_repeats
from streambayes.jobs.options.experiments import DesignOptions, ExperimentOptions
from streambayes.jobs.options.network import ServerOptions
from streambayes.jobs.options.run import ModelOptions, SharedOptions, direct_printing
from streambayes.jobs.options.values import (
    PARSERS,
    Values,
    command_line_type,
    parse_options,
    read_file,
)
from streambayes.options import DEFAULT_MODEL, Option, options_of
from streambayes.spelling import for_caller, opt, use_config_keys

if TYPE_CHECKING:
    from streambayes.alerting.rules import Rule

Tables = dict[str, list[Values]]
"""The tables of a file, by their heading."""

SHARED_OPTIONS = {
    name: option
    for name, option in options_of(SharedOptions, ServerOptions).items()
    if name != "config"
}
"""The options that a file may give only above its tables."""
TOP_OPTIONS = options_of(ExperimentOptions) | SHARED_OPTIONS

_TABLE_TYPES = {"models": ModelOptions, "experiments": ExperimentOptions}
_TYPE_NAMES = {str: "text", float: "a number", int: "a whole number", bool: "true or false"}


class ConfigFile(NamedTuple):
    """A file's `rules`, and its other options, which are not yet checked."""

    path: str
    top: Values
    tables: Tables
    rules: Sequence["Rule"]


@dataclass(frozen=True, kw_only=True)
class ServerSettings(ServerOptions):
    """The server's options, and the rules of `[[alerts]]`, which only a file can give."""

    rules: Sequence["Rule"] = ()


def resolve_options(
    given: Values, *, only: str | None = None, file: ConfigFile | None = None
) -> tuple[SharedOptions, ServerSettings, list[ModelOptions]]:
    """Return the shared options, the server's, and those of each model or set of experiments.

    The command line's options come first, then a table's, then those at the top of the file.
    Experiments follow models in the result. A command may take `only` one of those two headings,
    and then passes over the rules. `file` is that of `--config`, if it has been read already.
    """
    file = file or read_config(given)
    top, tables = _check_options(file)
    common = top | given
    of_experiments = [name for name in options_of(DesignOptions) if name in common]
    if not any(tables.values()):
        tables = {only or ("experiments" if of_experiments else "models"): [{}]}
    if others := [kind for kind, some in tables.items() if some and only not in (None, kind)]:
        raise UsageError(f"This command takes no [[{others[0]}]]. `streambayes serve` takes both.")
    if of_experiments and not tables.get("experiments"):
        raise UsageError(
            f"{of_experiments[0]} is an option of experiments, and there are none here."
        )
    models = [
        parse_options(_TABLE_TYPES[kind], direct_printing(top | table | given))
        for kind, some in tables.items()
        for table in some
    ]
    models = [
        each if each.model or isinstance(each, ExperimentOptions) else _with_default_model(each)
        for each in models
    ]
    shared = parse_shared_options(common, (options.where for options in models))
    check_repeats(shared, models)
    if only and file.rules:
        report_note("The rules of [[alerts]] are passed over. `serve` and `replay` run them.")
    server = ServerSettings(**vars(parse_options(ServerOptions, common)), rules=file.rules)
    return shared, server, models


def _with_default_model(options: ModelOptions) -> ModelOptions:
    if options.value is None:
        raise UsageError(f"Say what to estimate with {opt.value}, a column or a SQL expression.")
    return replace(options, model=DEFAULT_MODEL)


def parse_shared_options(values: Values, filters: Iterable[str | None]) -> SharedOptions:
    """Return the options that all models share, given the `--where` of each.

    A filter that names a total, as `sex = 'Total'` does, decides itself which totals are kept.
    """
    options = parse_options(SharedOptions, values)
    check_query(options)
    texts = (text for where in filters for text in re.findall("'[^']*'", where or ""))
    names_total = any("total" in text.lower() for text in texts)
    return replace(options, keep_totals=options.keep_totals or names_total)


def read_config(given: Values) -> ConfigFile:
    """Read the file of `--config`, which may be a pipe. Without that option the result is empty."""
    if (path := given.get("config")) is None:
        return ConfigFile("", {}, {kind: [] for kind in _TABLE_TYPES}, ())
    contents = read_file(path)
    with naming_file(path):
        top = tomllib.loads(contents.decode("utf-8-sig"))
        tables = {kind: top.pop(kind, []) for kind in (*_TABLE_TYPES, "alerts")}
        for kind, some in tables.items():
            if not isinstance(some, list) or not all(isinstance(table, dict) for table in some):
                raise UsageError(f"Give each {kind[:-1]} a table of its own, headed [[{kind}]].")
        alerts = tables.pop("alerts")
        _name_by_keys([top, *chain(*tables.values())], given)
        if not alerts:
            return ConfigFile(path, top, tables, ())
        from streambayes.alerting.rules import parse_rules

        return ConfigFile(path, top, tables, parse_rules(alerts))


def _name_by_keys(tables: Sequence[Values], given: Values) -> None:
    """Have messages name options by their keys in a file, but for those of the command line."""
    written = {key.casefold().replace("-", "_"): key for table in tables for key in table}
    joint = "_" if any("_" in key for key in written.values()) else "-"
    options = (each for each in TOP_OPTIONS.values() if written and each.name not in given)
    use_config_keys({o.name: written.get(o.key, o.key.replace("_", joint)) for o in options})


@contextmanager
def naming_file(path: str) -> Iterator[None]:
    """Give the block's errors the name of the file that they are about."""
    try:
        yield
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{path}: {error}") from None


def check_value(key: str, option: Option, value: Any) -> Any:
    """Return a TOML value as the command line would give it, or as a list or table if it may be."""
    if isinstance(value, PARSERS[option.syntax].toml_types):
        return value
    if (kind := command_line_type(option)) == list[str]:
        return [_convert(key, item, str) for item in (value if type(value) is list else [value])]
    if dict in PARSERS[option.syntax].toml_types and isinstance(value, list):
        table = for_caller(python="a dict", command="a table")
        raise UsageError(f"{key} is {value!r}, but it takes {table} of values by name.")
    return option.from_key(_convert(key, value, kind))


def check_table(
    table: Mapping[str, Any],
    options: Options,
    shared: Options = SHARED_OPTIONS,
    check: Callable[[str, Option, Any], Any] = check_value,
) -> Values:
    """Return a TOML table's values by the name of their option.

    A key may be in any letter case, with hyphens or underscores. One that is not among `options`
    is refused, with advice if it is among the `shared` ones, which go above the tables.
    """
    by_key = {option.key: option for option in options.values()}
    spellings: dict[str, str] = {}
    values = {}
    for spelling, value in table.items():
        key = spelling.casefold().replace("-", "_")
        if (first := spellings.setdefault(key, spelling)) != spelling:
            raise UsageError(f"{first} and {spelling} are one option. Give it once.")
        if key not in by_key and key in shared:
            raise UsageError(
                f"{spelling} is for all models, so it goes above the first [[models]]."
            )
        if key not in by_key:
            raise unknown_name("option", spelling, [each.replace("_", "-") for each in by_key])
        values[by_key[key].name] = check(spelling, by_key[key], value)
    return values


def _check_options(file: ConfigFile) -> tuple[Values, Tables]:
    with naming_file(file.path):
        checked = {
            kind: [check_table(table, options_of(_TABLE_TYPES[kind])) for table in some]
            for kind, some in file.tables.items()
        }
        return check_table(file.top, TOP_OPTIONS), checked


def _convert(key: str, value: Any, kind: type) -> Any:
    allowed = {str: (str, int, float, date, datetime), float: (float, int)}.get(kind, (kind,))
    if type(value) not in allowed:
        raise UsageError(f"{key} is {value!r}, but it takes {_TYPE_NAMES[kind]}.")
    return kind(value)
