"""`streambayes replay`: a ranking of models, alert rules, an experiment, a bandit, or a load test.

The options say which of the five it is. All but the load test run as a job, so they
read, sort and reject rows as `run` does. JAX is imported only once the options are checked.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from streambayes.cli import jax_settings
from streambayes.errors import UsageError, flag
from streambayes.jobs.messages import print_message, set_verbose
from streambayes.jobs.options.config import (
    ConfigFile,
    parse_shared_options,
    read_config,
    resolve_options,
)
from streambayes.jobs.options.experiments import ExperimentOptions
from streambayes.jobs.options.network import ClientOptions
from streambayes.jobs.options.replay import (
    CANDIDATE_OPTIONS,
    EXPERIMENT_OPTIONS,
    INPUT_OPTIONS,
    REPLAY_OPTIONS,
    as_run_options,
    asks_for_rules,
    parse_candidate_options,
    resolve_replay_options,
)
from streambayes.jobs.options.run import ModelOptions, ResultOptions, SharedOptions, direct_printing
from streambayes.jobs.options.values import Values, parse_options, parse_period, parse_value
from streambayes.jobs.runtime import inputs
from streambayes.options import DEFAULT_MODEL, ENGINE_OPTIONS, ClockOptions, options_of

if TYPE_CHECKING:
    from streambayes.jobs.replay import ReplayJob

_CLOCK = ("time", "timezone", "time_format")
_SCORING = ("delay", "forecast", "level", "alert", "log_score_only")
"""The arguments of `Replay` that are no candidate's."""
_OUTPUTS = [name for name, option in REPLAY_OPTIONS.items() if option.is_output]
_OF_SNAPSHOTS = {*options_of(ResultOptions), "every"} - {"prior_out", "groups"}
"""A file that is written for `run` too may have these, which a ranking passes over."""
_KEPT_BY_WINNER = ("delimiter", "decimal", "encoding", "skip", "missing_words", "pattern", "sheet")


def replay(given: Values) -> None:
    """Run the kind of replay that the command line's options ask for."""
    if asks_for_rules(given, file := read_config(given)):
        return _replay_rules(given, file)
    values, tables = resolve_replay_options(given, file)
    values = direct_printing(values)
    shared = parse_shared_options(
        _pick(values, INPUT_OPTIONS), (each.get("where") for each in (values, *tables))
    )
    written = ({"out": None} | _pick(values, _OUTPUTS)).values()
    paths, files = inputs.resolve_inputs(shared, [ModelOptions(out=path) for path in written])
    set_verbose(shared.verbose)
    jax_settings.configure_jax(each.get("device") for each in (values, *tables))
    if "to" in values:
        return _run_load_test(values, files, shared)
    from streambayes.jobs.job import JobSetting
    from streambayes.jobs.prescan import resolve_date_order
    from streambayes.jobs.runtime.run import run_jobs
    from streambayes.jobs.runtime.runner import JobRunner

    first = values | (tables[0] if tables else {})
    options = ModelOptions(out=values.get("out"), **_pick(first, (*_CLOCK, "where")))
    options = resolve_date_order(options, files, inputs.read_options(shared))
    if "thompson" in values or "variant" in values:
        if tables:
            raise UsageError("A replay takes models or an experiment, not both.")
        job = (_build_thompson_job if "thompson" in values else _build_verdict_job)(values, options)
    else:
        taken = (*CANDIDATE_OPTIONS, *_SCORING, *_OUTPUTS, "name")
        for each in (values, *tables):
            asked = (name for name in each if name in given or name not in _OF_SNAPSHOTS)
            _require_only(asked, taken, "a ranking of models")
        job = _build_ranking_job(values, tables, options, files, shared)
    return run_jobs(JobRunner([job], JobSetting(shared)), paths)


def _replay_rules(given: Values, file: ConfigFile) -> None:
    """Replay the rules of a server's file. Its state, outputs and rejects are left alone."""
    _require_only(given, (*CANDIDATE_OPTIONS, "alert", "every"), "a replay of rules")
    shared, _, models = resolve_options(as_run_options(given), file=file)
    out, every = given.get("out"), given.get("every")
    shared = replace(shared, state=None, follow=False, every=None, rejects=given.get("rejects"))
    paths, files = inputs.resolve_inputs(shared, [ModelOptions(out=out)])
    set_verbose(shared.verbose)
    jax_settings.configure_jax(options.device for options in models)
    from streambayes.jobs.job import JobSetting
    from streambayes.jobs.rules import build_rule_jobs
    from streambayes.jobs.runtime.run import run_jobs
    from streambayes.jobs.runtime.runner import JobRunner

    jobs = build_rule_jobs(file.rules, models, JobSetting(shared, files), out=out, every=every)
    run_jobs(JobRunner(jobs, JobSetting(shared)), paths)


def _build_ranking_job(
    values: Values,
    tables: Sequence[Values],
    options: ModelOptions,
    files: list[str],
    shared: SharedOptions,
) -> "ReplayJob":
    from streambayes.jobs.prescan import find_levels
    from streambayes.jobs.replay import RankingJob
    from streambayes.replay.ranking.replay import Replay

    outputs = {n: parse_value(REPLAY_OPTIONS[n], v) for n, v in _pick(values, _OUTPUTS).items()}
    if "scores" in values and "log_score_only" in values and "alert" not in values:
        raise UsageError("--scores has intervals, which --log-score-only leaves out.")
    common = parse_candidate_options(values)
    common |= {"time_format": options.time_format} if options.time_format else {}
    owns = [_pick(table, ["name"]) | parse_candidate_options(table) for table in tables]
    names = common.pop("model", [DEFAULT_MODEL])
    models = [{"model": m} | own for own in owns or [{}] for m in own.pop("model", names) or [None]]
    # One scan of the files finds the levels of all the candidates' features.
    everyone = (common, *models)
    features = [f for each in everyone for some in each.get("features", ()) for f in some]
    stated = {c: v for each in everyone for c, v in each.pop("levels", {}).items()}
    sought = replace(
        options, as_of=values.get("as_of"), features=list(dict.fromkeys(features)), levels=stated
    )
    levels = find_levels(sought, files, inputs.read_options(shared))
    replay = Replay(models, levels=levels, **_pick(values, _SCORING), **common)
    replay.source = inputs.describe_source(shared)
    return RankingJob(replay, options, outputs, _pick(values, _KEPT_BY_WINNER))


def _build_verdict_job(values: Values, options: ModelOptions) -> "ReplayJob":
    from streambayes.jobs.engines import build_experiments
    from streambayes.jobs.replay import ReplayJob
    from streambayes.replay.verdicts import VerdictReplay

    taken = (*EXPERIMENT_OPTIONS, *options_of(ClockOptions), "by", "where", "trials", "level", "id")
    _require_only(values, (*taken, "every"), "the replay of an experiment")
    design = parse_options(ExperimentOptions, _pick(values, taken) | {"by": _single_by(values)})
    design = replace(design, time_format=options.time_format)
    experiments = build_experiments(design, every=_period(values), live=False)
    replay = VerdictReplay(**experiments.design.arguments())
    by = replay.design.key_columns
    return ReplayJob(replay, replay.result, options, by)


def _build_thompson_job(values: Values, options: ModelOptions) -> "ReplayJob":
    from streambayes.experiments.design.metrics import split_names
    from streambayes.jobs.replay import ReplayJob
    from streambayes.replay.thompson import ThompsonReplay

    taken = ("thompson", "variant", "metric", "by", "where", "lower_is_better", "every", "seed")
    kind = "Thompson sampling, where each row is one unit and its reward"
    _require_only(values, (*taken, *_CLOCK, "id", "row_per_unit"), kind)
    if "variant" not in values or len(metrics := split_names(values.get("metric"))) != 1:
        raise UsageError("--thompson needs --variant, and one --metric as the reward.")
    if split_names(values.get("lower_is_better")) not in ([], metrics):
        raise UsageError(f"--lower-is-better must name the metric, {metrics[0]}.")
    replay = ThompsonReplay(
        variant=values["variant"],
        metric=metrics[0],
        by=_single_by(values),
        lower_is_better="lower_is_better" in values,
        every=_period(values),
        seed=values.get("seed", 0),
        id=values.get("id"),
        **{name: getattr(options, name) for name in (*_CLOCK, "where")},
    )
    return ReplayJob(replay, replay.result, options, replay.key_columns)


def _run_load_test(values: Values, files: list[str], shared: SharedOptions) -> None:
    from streambayes.cli.commands.send import build_send_settings, print_delivery
    from streambayes.client.load import LoadTest, read_whole_rows
    from streambayes.io.columns.times.parser import TimeOptions
    from streambayes.io.counts import Counts
    from streambayes.jobs.writers import Writers
    from streambayes.report.terminal import print_table

    _require_only(values, ("to", "speed", *_CLOCK, *options_of(ClientOptions)), "a load test")
    if shared.rejects:
        raise UsageError("--rejects does not apply to a load test: the server keeps the bad rows.")
    if shared.sql is not None:
        raise UsageError("A load test plays files. Export the rows with psql --csv -c QUERY URL.")
    times = TimeOptions(values.get("timezone"), values.get("time_format"))
    client = parse_options(ClientOptions, values)
    settings = build_send_settings(values["to"], client, print_message)
    test = LoadTest(settings, _parse_speed(values.get("speed")), values.get("time"), times)
    with ExitStack() as stack:
        write = Writers(stack, stack).open(values.get("out"), show=print_table)
        write(test.run(read_whole_rows(files, inputs.read_options(shared))))
    print_delivery(test.report, Counts(rejected=test.broken))


def _require_only(names: Iterable[str], taken: Collection[str], kind: str) -> None:
    """Refuse any option that this kind of replay would otherwise ignore."""
    for name in names:
        if name not in (*taken, *INPUT_OPTIONS, "out"):
            spelled = ENGINE_OPTIONS[name].flag if name in ENGINE_OPTIONS else flag(name)
            raise UsageError(f"{spelled} does not apply to {kind}.")


def _pick(values: Values, names: Iterable[str]) -> Values:
    return {name: values[name] for name in names if name in values}


def _single_by(values: Values) -> list[str]:
    first, *others = parse_candidate_options(_pick(values, ["by"])).get("by", [[]])
    if others:
        raise UsageError("An experiment takes one --by. Put commas between its columns.")
    return list(first)


def _period(values: Values) -> Any:
    """Return `--every` as Python takes it: a number of rows, or a duration's text."""
    return parse_period(values.get("every"))[0] or values.get("every")


def _parse_speed(text: str | None) -> float | None:
    try:
        return None if text is None else float(text.lower().replace("max", "inf").rstrip("x×"))
    except ValueError:
        raise UsageError(
            f"--speed is {text!r}, but it takes a number such as 10, or max."
        ) from None
