"""Runs a ranking of models, or replays alert rules, an experiment or a bandit.

Each is a job, so it reads, sorts and rejects rows as `run` does.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streambayes.errors import UsageError
from streambayes.jobs.engines import build_experiments
from streambayes.jobs.job import Job, JobSetting
from streambayes.jobs.options.experiments import ExperimentOptions
from streambayes.jobs.options.replay import (
    CANDIDATE_OPTIONS,
    EXPERIMENT_OPTIONS,
    REPLAY_OPTIONS,
    parse_candidate_options,
)
from streambayes.jobs.options.replay_request import (
    CLOCK,
    OUTPUTS,
    ReplayRequest,
    pick,
    require_only,
)
from streambayes.jobs.options.run import ModelOptions, ResultOptions
from streambayes.jobs.options.values import Values, parse_options, parse_period, parse_value
from streambayes.jobs.prescan import find_levels, resolve_date_order
from streambayes.jobs.replay import RankingJob, ReplayJob
from streambayes.jobs.runtime import inputs
from streambayes.jobs.runtime.run import run_jobs
from streambayes.jobs.runtime.runner import JobRunner
from streambayes.options import DEFAULT_MODEL, ClockOptions, options_of
from streambayes.replay.ranking.replay import Replay
from streambayes.spelling import opt

_SCORING = ("delay", "forecast", "level", "alert", "log_score_only")
"""The arguments of `Replay` that are no candidate's."""
_OF_SNAPSHOTS = {*options_of(ResultOptions), "every"} - {"prior_out", "groups"}
"""A file that is written for `run` too may have these, which a ranking passes over."""
_KEPT_BY_WINNER = ("delimiter", "decimal", "encoding", "skip", "missing_words", "pattern", "sheet")


def run_replay(request: ReplayRequest, setting: JobSetting, paths: Sequence[str]) -> JobRunner:
    """Replay the log at `paths`, and return the runner with its finished jobs."""
    jobs: Sequence[Job]
    if request.rules:
        from streambayes.jobs.rules import build_rule_jobs

        out, every = request.values.get("out"), request.values.get("every")
        jobs = build_rule_jobs(request.rules, request.models, setting, out=out, every=every)
    else:
        jobs = [_build_job(request, list(setting.files))]
    run_jobs(runner := JobRunner(jobs, setting), paths)
    return runner


def _build_job(request: ReplayRequest, files: list[str]) -> ReplayJob:
    values, tables, shared = request.values, request.tables, request.shared
    first = values | (tables[0] if tables else {})
    options = ModelOptions(out=values.get("out"), **pick(first, (*CLOCK, "where")))
    options = resolve_date_order(options, files, inputs.read_options(shared))
    if "thompson" in values or "variant" in values:
        if tables:
            raise UsageError("A replay takes models or an experiment, not both.")
        job = (_build_thompson_job if "thompson" in values else _build_verdict_job)(values, options)
    else:
        taken = (*CANDIDATE_OPTIONS, *_SCORING, *OUTPUTS, "name")
        for each in (values, *tables):
            asked = (name for name in each if name in request.given or name not in _OF_SNAPSHOTS)
            require_only(asked, taken, "a ranking of models")
        job = _build_ranking_job(request, options, files)
    return job


def _build_ranking_job(
    request: ReplayRequest, options: ModelOptions, files: list[str]
) -> ReplayJob:
    values, tables, shared = request.values, request.tables, request.shared

    outputs = {n: parse_value(REPLAY_OPTIONS[n], v) for n, v in pick(values, OUTPUTS).items()}
    if "scores" in values and "log_score_only" in values and "alert" not in values:
        raise UsageError(f"{opt.scores} has intervals, which {opt.log_score_only} leaves out.")
    common = parse_candidate_options(values)
    common |= {"time_format": options.time_format} if options.time_format else {}
    owns = [pick(table, ["name"]) | parse_candidate_options(table) for table in tables]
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
    replay = Replay(models, levels=levels, **pick(values, _SCORING), **common, **request.inputs)
    replay.source = inputs.describe_source(shared)
    return RankingJob(replay, options, outputs, pick(values, _KEPT_BY_WINNER))


def _build_verdict_job(values: Values, options: ModelOptions) -> ReplayJob:
    from streambayes.replay.verdicts import VerdictReplay

    taken = (*EXPERIMENT_OPTIONS, *options_of(ClockOptions), "by", "where", "trials", "level", "id")
    require_only(values, (*taken, "every"), "the replay of an experiment")
    design = parse_options(ExperimentOptions, pick(values, taken) | {"by": _single_by(values)})
    design = replace(design, time_format=options.time_format)
    experiments = build_experiments(design, every=_period(values), live=False)
    replay = VerdictReplay(**experiments.design.arguments())
    by = replay.design.key_columns
    return ReplayJob(replay, replay.result, options, by)


def _build_thompson_job(values: Values, options: ModelOptions) -> ReplayJob:
    from streambayes.experiments.design.metrics import split_names
    from streambayes.replay.thompson import ThompsonReplay

    taken = ("thompson", "variant", "metric", "by", "where", "lower_is_better", "every", "seed")
    kind = "Thompson sampling, where each row is one unit and its reward"
    require_only(values, (*taken, *CLOCK, "id", "row_per_unit"), kind)
    if "variant" not in values or len(metrics := split_names(values.get("metric"))) != 1:
        raise UsageError(f"{opt.thompson} needs {opt.variant}, and one {opt.metric} as the reward.")
    if split_names(values.get("lower_is_better")) not in ([], metrics):
        raise UsageError(f"{opt.lower_is_better} must name the metric, {metrics[0]}.")
    replay = ThompsonReplay(
        variant=values["variant"],
        metric=metrics[0],
        by=_single_by(values),
        lower_is_better="lower_is_better" in values,
        every=_period(values),
        seed=values.get("seed", 0),
        id=values.get("id"),
        **{name: getattr(options, name) for name in (*CLOCK, "where")},
    )
    return ReplayJob(replay, replay.result, options, replay.key_columns)


def _single_by(values: Values) -> list[str]:
    first, *others = parse_candidate_options(pick(values, ["by"])).get("by", [[]])
    if others:
        raise UsageError(f"An experiment takes one {opt.by}. Put commas between its columns.")
    return list(first)


def _period(values: Values) -> Any:
    """Return `--every` as Python takes it: a number of rows, or a duration's text."""
    return parse_period(values.get("every"))[0] or values.get("every")
