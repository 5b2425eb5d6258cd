"""The jobs that replay alert rules: one for each model that a rule watches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from streambayes.alerting.alerts import OVERFLOW, RuleState
from streambayes.alerting.checks import check_rules
from streambayes.alerting.rules import Rule
from streambayes.engine import BadRow, Counts, Engine
from streambayes.engine.spec import add_group_columns
from streambayes.errors import DataError, UsageError
from streambayes.io.columns.times.durations import Duration, parse_duration
from streambayes.io.read.chunks import Chunk
from streambayes.jobs.engines import build_engine, build_experiments
from streambayes.jobs.job import Job, JobResult, JobSetting
from streambayes.jobs.options.experiments import ExperimentOptions
from streambayes.jobs.options.run import ModelOptions
from streambayes.jobs.prescan import find_levels, make_time_reader, resolve_date_order
from streambayes.jobs.runtime.inputs import read_options
from streambayes.jobs.writers import ResultWriter, Writers
from streambayes.replay.rules import RuleReplay, tabulate_spells
from streambayes.report.formats import format_duration, format_probability
from streambayes.report.terminal import print_table
from streambayes.server.outputs import Output
from streambayes.spelling import for_caller, opt

if TYPE_CHECKING:
    from streambayes.experiments.experiments import Experiments
    from streambayes.server.context import ServerContext


def build_rule_jobs(
    rules: Sequence[Rule],
    models: Sequence[ModelOptions],
    setting: JobSetting,
    *,
    out: str | None,
    every: str | None,
) -> list[Job]:
    """Return the jobs, which write one table between them to `out`."""
    step = None if every is None else parse_duration(opt.every, every)
    if step and not step.value:
        raise UsageError(
            f"{opt.every} is 0. Give the time between looks at the rules, such as 10s."
        )
    built = {each.name or str(n): _build(each, setting) for n, each in enumerate(models)}
    operators = {name: operator for name, (_, operator) in built.items()}
    rules, jobs = check_rules(rules, operators), list["RuleJob"]()
    for name, (options, operator) in built.items():
        if own := [rule for rule in rules if rule.model == name]:
            jobs.append(RuleJob(name, replace(options, out=out), operator, own, step, jobs))
    return list(jobs)


def _build(
    options: ModelOptions, setting: JobSetting
) -> tuple[ModelOptions, "Engine | Experiments"]:
    """Return a model as a server has it, but that its rows are sorted and so none is late."""
    files, reading = list(setting.files), read_options(setting.shared)
    options = resolve_date_order(options, files, reading)
    if isinstance(options, ExperimentOptions):
        return options, build_experiments(options, every=None, live=True)
    if options.pool_by:
        options = replace(options, by=add_group_columns(options.by, options.pool_by))
    unscored = replace(options, scores=None)
    return options, build_engine(unscored, find_levels(options, files, reading), live=False)


class RuleJob(Job):
    """Replays the rules of one model. The last of all `jobs` writes the result of them all."""

    depends_on_order = True

    def __init__(
        self,
        name: str,
        options: ModelOptions,
        operator: "Engine | Experiments",
        rules: Sequence[Rule],
        every: Duration | None,
        jobs: Sequence["RuleJob"],
    ) -> None:
        if options.time is None or options.time.strip().lower() == "now()":
            raise UsageError(
                "Rules are replayed in the time of the log. Name its column of times with "
                f"{opt.time}."
            )
        if isinstance(options, ExperimentOptions) and options.exposures:
            ab = for_caller(python="`sb.ab`", command="`streambayes ab`")
            raise UsageError(
                f"The rules of experiments with exposures cannot be replayed. {ab} says "
                "when each verdict came."
            )
        self._name, self.options, self.operator = name, options, operator
        self._jobs = jobs
        if isinstance(operator, Engine):
            self.key_columns, self.label_columns = operator.spec.key_columns, operator.label_columns
        else:
            self.key_columns = operator.design.key_columns
        times = make_time_reader(options, self.key_columns, self.label_columns)
        self._replay = RuleReplay(operator, rules, times, every)

    def __str__(self) -> str:
        return f"Model {self._name}"

    def open(self, writers: Writers, server: "ServerContext | None") -> list[Output]:
        if self is self._jobs[-1]:
            self._out = ResultWriter(writers.open(self.options.out, show=_print_spells))
        return []

    def feed(self, chunk: Chunk, *, skip_bad: bool, hold: float | None = None) -> list[BadRow]:
        return self._replay.feed(chunk.batch, skip_bad=skip_bad)

    def finish(self, counts: Counts) -> JobResult:
        replay = self._replay
        if not counts.used:
            raise DataError(f"No row can be used for model {self._name}: {counts}.")
        replay.finish()
        step = format_duration(Duration(replay.step, bool(replay.clock.dated)))
        notes = [*map(self._summarise, replay.states), f"Times are rounded up by at most {step}."]
        is_last = self is self._jobs[-1]
        return JobResult(
            tabulate_spells([j._replay for j in self._jobs]) if is_last else None, notes
        )

    def _summarise(self, state: RuleState) -> str:
        rule = state.rule
        keys = [each.alert.key for each in self._replay.spells.values() if each.rule is rule]
        if not (own := [key for key in keys if key != OVERFLOW]):
            return f"{rule.name} would not have fired.{_describe_near_miss(state)}"
        times = "once" if len(own) == 1 else f"{len(own):,} times"
        distinct = f", for {len(set(own)):,} keys" * (len(set(own)) > 1)
        cut = f" More keys met it, past its limit of {rule.limit:,}." * (len(own) < len(keys))
        return f"{rule.name} would have fired {times}{distinct}.{cut}"


def _describe_near_miss(state: RuleState) -> str:
    """Return a sentence on a bound that was probably passed, though its rule did not fire."""
    rule, highest = state.rule, state.highest_probability
    if highest <= 0.5:
        return ""
    reached = f" A key reached the probability {format_probability(highest)}"
    if highest < rule.probability:
        return f"{reached}, and the rule needs {format_probability(rule.probability)}."
    return f"{reached}, but too briefly or with too few events."


def _print_spells(table: pa.Table) -> None:
    """A terminal has no room for the summaries, and needs the models only if they differ."""
    is_one_model = len(table["model"].unique()) < 2
    print_table(table.drop_columns(["summary", *["model"] * is_one_model]))
