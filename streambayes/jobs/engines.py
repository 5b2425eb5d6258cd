"""Builds an `Engine` or a set of `Experiments` from options, and names them in messages."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING

from streambayes.engine import Engine
from streambayes.errors import UsageError
from streambayes.jobs.options.experiments import ExperimentOptions
from streambayes.jobs.options.run import ModelOptions
from streambayes.jobs.options.values import given_values
from streambayes.options import ENGINE_OPTIONS, options_of
from streambayes.spelling import opt

if TYPE_CHECKING:
    from streambayes.experiments.design.design import Design
    from streambayes.experiments.experiments import Experiments

_REQUIRED_OF_EXPERIMENTS = {
    "variant": ("COL", "the column that says who got what"),
    "control": ("NAME", "the variant that the others are compared with"),
    "metric": ("COL", "what to compare"),
}


def build_engine(
    options: ModelOptions, levels: Mapping[str, Sequence[str]], *, live: bool
) -> Engine:
    """Return a model's engine, which scores events if scores or alerts are asked for."""
    arguments = given_values(options, ENGINE_OPTIONS)
    arguments |= {"levels": levels, "live": live, **(options.inputs or {})}
    if not options.is_scored:
        return Engine(**arguments)
    from streambayes.engine.scoring import ScoringEngine

    return ScoringEngine(**arguments, **given_values(options, ("level", "interval", "alert")))


def build_experiments(
    options: ExperimentOptions, *, every: int | str | None, live: bool
) -> "Experiments":
    """Return a set of experiments. An option that only a model takes is refused."""
    from streambayes.experiments.design.design import Design
    from streambayes.experiments.experiments import Experiments

    declared = options_of(ExperimentOptions)
    given = {n: v for n, v in given_values(options, declared).items() if (n, v) != ("pool", False)}
    required = _REQUIRED_OF_EXPERIMENTS.items()
    if lacking := [f"{opt[n](value)}, {what}" for n, (value, what) in required if n not in given]:
        raise UsageError(f"An experiment needs {'; and '.join(lacking)}.")
    taken = given.keys() & {field.name for field in fields(Design)}
    for name in sorted(given.keys() - taken - {"name", "out", "report", "learn_prior"}):
        raise UsageError(
            f"{opt[name]} is for a model, not an experiment. To serve both, give "
            f"{opt.config} a table of [[models]] and one of [[experiments]]."
        )
    given["exposures"] = bool(options.exposures)
    return Experiments(**{name: given[name] for name in taken}, every=every, live=live)


def describe_experiments(design: "Design") -> str:
    """Return the title of a set of experiments, as in "revenue by country, experiments"."""
    by = f" by {', '.join(design.keys)}" if design.keys else ""
    by += f" where {design.where}" if design.where else ""
    return f"{', '.join(metric.name for metric in design.metrics)}{by}, experiments"
