"""Tells which kind of replay the options ask for, and finds its input. It imports no JAX."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from streambayes.errors import UsageError
from streambayes.jobs.options.config import (
    ConfigFile,
    parse_shared_options,
    read_config,
    resolve_options,
)
from streambayes.jobs.options.replay import (
    CANDIDATE_OPTIONS,
    INPUT_OPTIONS,
    REPLAY_OPTIONS,
    as_run_options,
    asks_for_rules,
    resolve_replay_options,
)
from streambayes.jobs.options.run import ModelOptions, SharedOptions, direct_printing
from streambayes.jobs.options.values import Values
from streambayes.jobs.runtime import inputs
from streambayes.spelling import opt

if TYPE_CHECKING:
    from streambayes.alerting.rules import Rule

CLOCK = ("time", "timezone", "time_format")
OUTPUTS = [name for name, option in REPLAY_OPTIONS.items() if option.is_output]


@dataclass(frozen=True)
class ReplayRequest:
    """The options of a replay, merged with those of its file.

    Attributes:
        given: The options that were given outside the file.
        shared: How the log is read.
        values: The options that hold for all candidates, not yet parsed.
        tables: The options that each table of candidates has for itself.
        rules: The alert rules, if it is those that are replayed.
        models: The models that the rules watch.
        inputs: The columns of any further inputs that a user's model has.
    """

    given: Values
    shared: SharedOptions
    values: Values
    tables: Sequence[Values] = ()
    rules: Sequence["Rule"] = ()
    models: Sequence[ModelOptions] = ()
    inputs: Values = field(default_factory=dict)

    @property
    def devices(self) -> list[str | None]:
        """The values of `--device`."""
        of_models = [options.device for options in self.models]
        return [*of_models, *(each.get("device") for each in (self.values, *self.tables))]

    def resolve_inputs(self) -> tuple[list[str], list[str]]:
        """Check the inputs and outputs. Returns the paths, and the files that they stand for."""
        written = ({"out": None} | pick(self.values, OUTPUTS)).values()
        return inputs.resolve_inputs(self.shared, [ModelOptions(out=path) for path in written])


def resolve_replay(given: Values) -> ReplayRequest:
    """Merge the options with those of `--config`."""
    if asks_for_rules(given, file := read_config(given)):
        return _resolve_rules(given, file)
    values, tables = resolve_replay_options(given, file)
    values = direct_printing(values)
    filters = (each.get("where") for each in (values, *tables))
    return ReplayRequest(
        given, parse_shared_options(pick(values, INPUT_OPTIONS), filters), values, tables
    )


def _resolve_rules(given: Values, file: ConfigFile) -> ReplayRequest:
    """Take the rules of a server's file. Its state, outputs and rejects are left alone."""
    require_only(given, (*CANDIDATE_OPTIONS, "alert", "every"), "a replay of rules")
    shared, _, models = resolve_options(as_run_options(given), file=file)
    shared = replace(shared, state=None, follow=False, every=None, rejects=given.get("rejects"))
    values = pick(given, ("out", "every"))
    return ReplayRequest(given, shared, values, rules=file.rules, models=models)


def require_only(names: Iterable[str], taken: Collection[str], kind: str) -> None:
    """Refuse any option that this kind of replay would otherwise ignore."""
    for name in names:
        if name not in (*taken, *INPUT_OPTIONS, "out"):
            raise UsageError(f"{opt[name]} does not apply to {kind}.")


def pick(values: Values, names: Iterable[str]) -> Values:
    """Return those of the named values that were given."""
    return {name: values[name] for name in names if name in values}
