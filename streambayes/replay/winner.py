"""An engine's arguments as a file for `--config`."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np

from streambayes.errors import UsageError
from streambayes.models.model import Model

_FILTER = "# The replay's filter. If it only chose the rows to test on, delete it.\n"


def config_of(arguments: Mapping[str, Any]) -> str:
    """
    >>> print(config_of({"model": "normal", "by": ["a"], "prior": {"mean": 2.5}}), end="")
    model = "normal"
    by = ["a"]
    prior = { "mean" = 2.5 }
    """
    # Neither the clock of a replay nor its device is part of the model.
    options = {name: value for name, value in arguments.items() if name not in ("as_of", "device")}
    if not options.pop("intercept", True):
        options["no_intercept"] = True
    lines = (f"{name.replace('_', '-')} = {_toml(value)}\n" for name, value in options.items())
    return "".join(_FILTER * line.startswith("where =") + line for line in lines)


def _toml(value: Any) -> str:
    if isinstance(value, Model):
        raise UsageError(
            "The winner was given as a state, which a config file cannot hold. Give it by name, or "
            "as module:attribute."
        )
    if isinstance(value, np.ndarray | np.generic):
        return _toml(value.tolist())
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{_toml(str(k))} = {_toml(v)}' for k, v in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, float):
        return repr(value)
    value = f"{value.total_seconds()}s" if isinstance(value, timedelta) else value
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
