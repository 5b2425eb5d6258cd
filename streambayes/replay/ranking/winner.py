"""Writes the arguments of a replay's winner as TOML, for `--config`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import tomli_w

from streambayes.errors import UsageError
from streambayes.models.core.model import Model

_FILTER_NOTE = "# The replay's filter. If it only chose the rows to test on, delete it.\n"


def format_config(arguments: Mapping[str, Any]) -> str:
    """Write an engine's arguments under the names of their options.

    >>> print(format_config({"model": "normal", "half_life": "1d", "prior": {"mean": 2.5}}), end="")
    model = "normal"
    half-life = "1d"
    <BLANKLINE>
    [prior]
    mean = 2.5
    """
    # Neither the clock of a replay nor its device is part of the model.
    options = {n.replace("_", "-"): v for n, v in arguments.items() if n not in ("as_of", "device")}
    if not options.pop("intercept", True):
        options["no-intercept"] = True
    # The filter goes first, since all that follows a table's heading belongs to that table.
    where = options.pop("where", None)
    first = _FILTER_NOTE + tomli_w.dumps({"where": where}) if where else ""
    return first + tomli_w.dumps(_to_plain(options))


def _to_plain(value: Any) -> Any:
    """Convert a value to the types that TOML has."""
    if isinstance(value, Model):
        raise UsageError(
            "The winner was given as a state, which a config file cannot hold. Give it by name, or "
            "as module:attribute."
        )
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _to_plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_plain, value))
    return f"{value.total_seconds()}s" if isinstance(value, timedelta) else value
