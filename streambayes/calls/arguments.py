"""Turns the keyword arguments of a call into the values that the command line would give."""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np

from streambayes.errors import UnknownArgumentError, UsageError
from streambayes.io.batches import is_instance
from streambayes.io.read.frames import Frame, list_inputs
from streambayes.jobs.options.binding import Options
from streambayes.jobs.options.config import check_value
from streambayes.jobs.options.experiments import AB_OPTIONS
from streambayes.jobs.options.network import ClientOptions
from streambayes.jobs.options.replay import REPLAY_OPTIONS
from streambayes.jobs.options.run import RUN_OPTIONS
from streambayes.jobs.options.values import Values
from streambayes.options import Option, Syntax, options_of
from streambayes.replay.ranking.candidates import list_choices

TABLE_OUTPUTS = (
    *("forecasts", "scores", "incidents", "changes", "groups", "prior_out"),
    *("old_windows", "by_key", "rejects"),
)
"""The outputs beside the main one that are tables, which a call returns if they are True."""

_ONLY_OF_COMMANDS = ("files", "follow", "verbose", "to", "speed", *options_of(ClientOptions))
"""A call's input is its first argument and has an end. A load test is `sb.load_test`."""
_CHECKED_SYNTAXES = set(Syntax) - {
    *(Syntax.MODEL, Syntax.LABEL, Syntax.DURATION, Syntax.DURATIONS),
    *(Syntax.SHARES, Syntax.LIFT_PRIOR),
}
"""The others may be objects that TOML lacks, such as a `timedelta`, which the engine checks."""


def _of_calls(options: Options) -> Options:
    return {name: option for name, option in options.items() if name not in _ONLY_OF_COMMANDS}


ESTIMATE_OPTIONS = _of_calls(RUN_OPTIONS)
AB_CALL_OPTIONS = _of_calls(AB_OPTIONS)
BACKTEST_OPTIONS = _of_calls(REPLAY_OPTIONS)


def read_call(data: Any, arguments: Mapping[str, Any], options: Options) -> Values:
    """Return the values of the options that were given, with the data as `files`."""
    given = _read_arguments(arguments, options)
    given["files"] = list_inputs(data)
    inputs = [*given["files"], *given.get("exposures", ())]
    if "state" in given and any(isinstance(each, Frame) for each in inputs):
        raise UsageError(
            "A state remembers which files it has read, so it cannot take a frame. Give paths, or "
            "use `update` and `save` of an Engine or of Experiments."
        )
    return given


def split_inputs(arguments: Mapping[str, Any], options: Options) -> tuple[Values, Values]:
    """Return the options, and the columns of the further inputs that a user's model may have."""
    named = (
        each for name in ("model", "segment") for each in list_choices(name, arguments.get(name))
    )
    has_own = any(each is not None and (not isinstance(each, str) or ":" in each) for each in named)
    inputs = {name: v for name, v in arguments.items() if has_own and name not in options}
    return {name: v for name, v in arguments.items() if name not in inputs}, inputs


def split_models(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], list[Values]]:
    """Take any dicts out of a backtest's models, and return them as tables of `[[models]]`."""
    models = list_choices("model", arguments.get("model"))
    if not any(isinstance(each, Mapping) for each in models):
        return dict(arguments), []
    tables = []
    for each in models:
        own = dict(each) if isinstance(each, Mapping) else {"model": each}
        named = {"name": str(own.pop("name"))} if "name" in own else {}
        tables.append(named | _read_arguments(own, BACKTEST_OPTIONS))
    return {**arguments, "model": None}, tables


def _read_arguments(arguments: Mapping[str, Any], options: Options) -> Values:
    """An argument that is None, or a switch in its usual position, was not given."""
    for name in sorted(arguments.keys() - options.keys()):
        raise UnknownArgumentError.among(name, options)
    values = {
        name: _read_value(options[name], value)
        for name, value in arguments.items()
        if value is not None and value is not options[name].default
    }
    return {name: value for name, value in values.items() if value is not None}


def _read_value(option: Option, value: Any) -> Any:
    if option.name == "exposures":
        return list_inputs(value, "the exposures")
    if is_instance(value, "pandas", "Series") or is_instance(value, "polars", "Series"):
        raise UsageError(f"`{option.name}` is a Series. Give a column's name or a SQL expression.")
    value = _to_builtin(value)
    if option.name in TABLE_OUTPUTS and isinstance(value, bool):
        return "-" if value else None
    if option.grid and option.repeatable:
        choices = list_choices(option.name, value)
        if option.syntax is Syntax.DURATIONS:
            # "1d,7d" is one model's two seasons, as for an engine. The command would make two.
            return [each.replace(",", "+") if isinstance(each, str) else each for each in choices]
        return choices
    if option.name == "every" and isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    if option.name == "control" and isinstance(value, float) and value.is_integer():
        return int(value)
    if option.syntax in _CHECKED_SYNTAXES and option.name not in ("as_of", "device"):
        # The check is that of TOML, where a switch that starts on is written as its opposite.
        return option.from_key(check_value(option.name, option, value))
    return value


def _to_builtin(value: Any) -> Any:
    """Return a path as text, and a tuple, an array or a NumPy number as a list or a number."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {name: _to_builtin(each) for name, each in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_to_builtin, value))
    is_time = isinstance(value, np.datetime64 | np.timedelta64)
    return value.tolist() if hasattr(value, "tolist") and not is_time else value
