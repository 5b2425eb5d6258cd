"""From the options of some experiments to `sb.Experiments`."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from streambayes.cli import values
from streambayes.cli.ab.options import AbOptions
from streambayes.cli.named_files import text_of
from streambayes.errors import UsageError, flag
from streambayes.experiments.design import Design
from streambayes.experiments.monitor import Experiments

_OUTPUTS = ("out", "report", "learn_prior")
_NEEDED = {
    "variant": "--variant COL, the column that says who got what",
    "control": "--control NAME, the variant that the others are compared with",
    "metric": "--metric COL, what to compare",
}


def experiments_for(options: AbOptions, *, every: int | str | None, live: bool) -> Experiments:
    given = {name: v for name, v in vars(options).items() if v is not None and v is not False}
    if lacking := [what for name, what in _NEEDED.items() if name not in given]:
        raise UsageError(f"An experiment needs {'; and '.join(lacking)}.")
    taken = {field.name for field in fields(Design)}
    for name in sorted(given.keys() - taken - set(_OUTPUTS)):
        raise UsageError(
            f"{flag(name)} is for a model, not an experiment. To serve both, give "
            "--config a table of [[models]] and one of [[experiments]]."
        )
    given |= {name: values.keys(given[name]) for name in ("experiment", "by") if name in given}
    given |= {"every": every, "live": live, "lift_prior": _prior(options.lift_prior)}
    return Experiments(**{name: value for name, value in given.items() if name in taken})


def title(design: Design) -> str:
    by = f" by {', '.join(design.keys)}" if design.keys else ""
    return f"{', '.join(metric.name for metric in design.metrics)}{by}, experiments"


def _prior(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if "=" in given and not Path(given).exists():
        return values.assignments("--lift-prior", given)
    text = text_of(given)
    try:
        stored = json.loads(text)
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or not stored:
        raise UsageError(f"{given} is not a prior on lift. Make one with --learn-prior.")
    return stored
