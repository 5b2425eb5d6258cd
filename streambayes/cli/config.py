"""Options from a TOML file, under those of the command line."""

import dataclasses
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any, get_args

from streambayes.cli.ab.options import AbOptions, OwnOptions
from streambayes.cli.inputs import with_filters
from streambayes.cli.named_files import toml_of
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.cli.server_options import ServerOptions
from streambayes.errors import UsageError, unknown_name
from streambayes.models.entry import model_name

_LISTS = {"by", "categories", "features", "missing_words", "parameter", "value"}
_LISTS |= {"drift_sd", "noise_cov", "experiment", "split", "pool_by"}
_TABLES = {"kafka", "known", "levels", "prior", "split", "lift_prior"}
_KINDS = {"models": ModelOptions, "experiments": AbOptions}


def settle(
    given: Mapping[str, Any], *, only: str | None = None
) -> tuple[PassOptions, ServerOptions, list[ModelOptions]]:
    """The command line's options come first, then a `[[models]]` table's, then the file's top.

    Tables of `[[experiments]]` follow those of models. A command may take `only` one kind.
    """
    # A flag that is off was not given, unless it is one that can be turned off.
    given = {k: v for k, v in given.items() if v is not None and v not in ([], ())}
    given = {k: v for k, v in given.items() if v is not False or k == "pool"}
    top, tables = _read(given["config"]) if "config" in given else ({}, {})
    shared = PassOptions(**_among(PassOptions, top | given))
    if not any(tables.values()):
        tables = {only or ("experiments" if _among(OwnOptions, top | given) else "models"): [{}]}
    models = [
        declaration(**_among(declaration, top | each | given))
        for kind, declaration in _KINDS.items()
        for each in tables.get(kind, ())
    ]
    if others := [kind for kind, some in tables.items() if some and only not in (None, kind)]:
        raise UsageError(f"This command takes no [[{others[0]}]]. `streambayes serve` takes both.")
    if stray := list(_among(OwnOptions, {} if tables.get("experiments") else top | given)):
        raise UsageError(f"{stray[0]} is an option of experiments, and there are none here.")
    if not all(options.model or isinstance(options, AbOptions) for options in models):
        raise UsageError("Name a model with --model. `streambayes models` explains each.")
    for name in (name for each in models for name in (each.model, each.segment)):
        if name and ":" not in name:
            model_name(name)
    shared = with_filters(shared, (options.where for options in models))
    return shared, ServerOptions(**_among(ServerOptions, top | given)), models


def _read(path: str) -> tuple[dict[str, Any], dict[str, list[dict[str, Any]]]]:
    with toml_of(path) as top:
        tables = {kind: top.pop(kind, []) for kind in _KINDS}
        for kind, some in tables.items():
            if not isinstance(some, list) or not all(isinstance(table, dict) for table in some):
                raise UsageError(f"Give each {kind[:-1]} a table of its own, headed [[{kind}]].")
            some[:] = [checked_options(table, _KINDS[kind]) for table in some]
        return checked_options(top, AbOptions, PassOptions, ServerOptions), tables


def option_names(table: Mapping[str, Any]) -> dict[str, str]:
    """The keys of a TOML table, by the option that each spells."""
    keys: dict[str, str] = {}
    for key in table:
        if (first := keys.setdefault(key.casefold().replace("-", "_"), key)) != key:
            raise UsageError(f"{first} and {key} are one option. Give it once.")
    return keys


def checked_options(table: Mapping[str, Any], *declarations: type) -> dict[str, Any]:
    kinds = {f.name: get_args(f.type)[0] for d in declarations for f in dataclasses.fields(d)}
    kinds.pop("config", None)
    options = {}
    for name, key in option_names(table).items():
        value = table[key]
        if name not in kinds and any(_among(d, {name: 0}) for d in (PassOptions, ServerOptions)):
            raise UsageError(f"{key} is for the whole pass, so it goes above the first [[models]].")
        if name not in kinds:
            raise unknown_name("option", key, [name.replace("_", "-") for name in kinds])
        if name == "control" and type(value) is bool:
            value = str(value).lower()
        options[name] = _converted(key, name, value, (get_args(kinds[name]) or (bool,))[0])
    return options


def _converted(key: str, name: str, value: Any, kind: Any) -> Any:
    """As the command line would give it, but a list or a table is kept where one is meant."""
    if (name in _LISTS and isinstance(value, list)) or (
        name in _TABLES and isinstance(value, dict)
    ):
        return value
    if kind == list[str]:
        return [
            _converted(key, "", item, str) for item in (value if type(value) is list else [value])
        ]
    allowed = {str: (str, int, float, date, datetime), float: (float, int)}.get(kind, (kind,))
    if type(value) not in allowed:
        wanted = {str: "text", float: "a number", int: "a whole number", bool: "true or false"}
        raise UsageError(f"{key} is {value!r}, but it takes {wanted[kind]}.")
    return kind(value)


def _among(declaration: type, options: Mapping[str, Any]) -> dict[str, Any]:
    return {f.name: options[f.name] for f in dataclasses.fields(declaration) if f.name in options}
