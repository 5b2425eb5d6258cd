"""The options of a replay, from the command line and from TOML."""

from collections.abc import Mapping
from typing import Any

from streambayes.cli import values
from streambayes.cli.ab.options import AbOptions
from streambayes.cli.config import checked_options, option_names
from streambayes.cli.named_files import toml_of
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.cli.replay.options import Choices, ReplayOptions
from streambayes.cli.server_options import ServerOptions
from streambayes.errors import UsageError, flag
from streambayes.io.names import split_list

Options = dict[str, Any]
"""Those that were given. Each of the `Choices` is a list."""

_WHOLE = ("prior", "known", "by", "features")
"""One of these has commas of its own."""
_OF_ALL = ReplayOptions.__annotations__.keys() - ModelOptions.__annotations__.keys()
_PASSED_OVER = ("state", "follow", *ServerOptions.__annotations__)


def settled(given: Mapping[str, Any]) -> tuple[Options, list[Options]]:
    """What holds for all, and each table of `[[models]]`, under the command line's options."""
    given = {
        k: v for k, v in given.items() if v is not None and v is not False and v not in ([], ())
    }
    top, tables = _read(given["config"]) if "config" in given else ({}, [])
    return top | given, [{k: v for k, v in table.items() if k not in given} for table in tables]


def alternatives(name: str, given: list[Any]) -> list[Any]:
    """As `Engine` takes them.

    >>> alternatives("half_life", ["1h,1d", "none"]), alternatives("by", ["a,b", "none"])
    (['1h', '1d', None], [['a', 'b'], []])
    """
    option, result = flag(name), []
    for entry in given:
        for each in split_list(entry) if isinstance(entry, str) and name not in _WHOLE else [entry]:
            each = None if isinstance(each, str) and each.strip().lower() == "none" else each
            if name == "by":
                each = values.keys(each)
            elif name == "features":
                each = split_list(each) if isinstance(each, str) else list(map(str, each or ()))
            elif name in _WHOLE:
                each = values.assignments(option, each)
            elif name.endswith("_sd"):
                each = values.numbers(option, each)
            elif name == "components" and isinstance(each, str):
                if not each.isdecimal():
                    raise UsageError(f"{option} has {each!r}, but it takes whole numbers, as 2,3.")
                each = int(each)
            result.append(each)
    return result


def _read(path: str) -> tuple[Options, list[Options]]:
    with toml_of(path) as top:
        tables = top.pop("models", [])
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise UsageError("Give each model a table of its own, headed [[models]].")
        if isinstance(experiments := top.pop("experiments", []), list) and experiments:
            if tables or len(experiments) > 1:
                raise UsageError("A replay takes [[models]], or one table of [[experiments]].")
            top |= experiments[0]
        shared = _options(top, AbOptions, PassOptions, ServerOptions, ReplayOptions)
        for key in (key for table in tables for key in table):
            if key.casefold().replace("-", "_") in _OF_ALL:
                raise UsageError(f"{key} is for all candidates, so it goes above [[models]].")
        owns = [
            ({"name": str(table.pop("name"))} if "name" in table else {})
            | _options(table, ModelOptions)
            for table in tables
        ]
    return {k: v for k, v in shared.items() if k not in _PASSED_OVER and v is not False}, owns


def _options(table: Mapping[str, Any], *declarations: type) -> Options:
    options: Options = {}
    for name, key in option_names(table).items():
        value = table[key]
        if name not in Choices.__annotations__:
            options |= checked_options({key: value}, *declarations)
            continue
        is_list = isinstance(value, list)
        # A list that `run` takes as one setting is one here too.
        if is_list and name in ("by", "features", "drift_sd"):
            is_list = any(
                isinstance(each, list | str if name == "drift_sd" else list) for each in value
            )
        options[name] = [
            each if isinstance(each, str) else checked_options({key: each}, *declarations)[name]
            for each in (value if is_list else [value])
        ]
    return options
