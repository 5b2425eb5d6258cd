"""From the options of `replay` to one of its four kinds."""

import sys
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from streambayes.cli import inputs, jax_settings, values
from streambayes.cli.ab.options import SHARED, AbOptions
from streambayes.cli.messages import tell
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.cli.replay.options import OF_AB, OF_PASS, OF_SEND
from streambayes.cli.replay.settling import Options, alternatives, settled
from streambayes.errors import UsageError, flag

_CLOCK = ("time", "timezone", "time_format")
_OF_SNAPSHOTS = (
    "interval",
    "above",
    "parameter",
    "sort",
    "top",
    "plot",
    "changes",
    "forecast",
    "every",
)
"""A file that serves `run` too may have these."""
_OF_THOMPSON = ("thompson", "variant", "metric", "by", "where", "lower_is_better", "every", "seed")


def replay(asked: Mapping[str, Any]) -> None:
    given, tables = settled(asked)
    shared = PassOptions(**{name: given[name] for name in OF_PASS if name in given})
    shared = inputs.with_filters(shared, (each.get("where") for each in (given, *tables)))
    written = [given[n] for n in ("scores", "by_key", "winner", "report", "out") if n in given]
    outputs = [ModelOptions(out=path) for path in written + [None] * ("out" not in given)]
    paths, files = inputs.checked_inputs(shared, outputs)
    jax_settings.configure_jax(each.get("device") for each in (given, *tables))
    if "to" in given:
        return _load_test(given, files, shared)
    from streambayes.cli.event_time import with_date_order
    from streambayes.cli.run import run_job

    first = given | (tables[0] if tables else {})
    timing: Options = {name: first.get(name) for name in (*_CLOCK, "where")}
    options = ModelOptions(out=given.get("out"), **timing)
    options = with_date_order(options, files, inputs.read_options(shared))
    if "thompson" in given or "variant" in given:
        if tables:
            raise UsageError("A replay takes models or an experiment, not both.")
        job = (_thompson if "thompson" in given else _verdicts)(given, options)
    else:
        from streambayes.cli.replay import ranking

        taken = (*ranking.ARGUMENTS, *ranking.OWN, *ranking.OUTPUTS)
        for each in (given, *tables):
            own = [name for name in each if asked.get(name) or name not in _OF_SNAPSHOTS]
            _require_only(own, (*taken, "name"), "a ranking of models")
        job = ranking.RankingJob(given, tables, options, files, shared)
    return run_job(shared, job, paths)


def _require_only(given: Collection[str], taken: Collection[str], kind: str) -> None:
    for name in given:
        if name not in (*taken, *OF_PASS, "out"):
            raise UsageError(f"{flag(name)} does not apply to {kind}.")


def _one_by(given: Options) -> list[str]:
    first, *others = alternatives("by", given.get("by", [None]))
    if others:
        raise UsageError("An experiment takes one --by. Put commas between its columns.")
    return list(first)


def _verdicts(given: Options, options: ModelOptions) -> Any:
    from streambayes.cli.ab.arguments import experiments_for
    from streambayes.cli.replay.job import ReplayJob
    from streambayes.replay.verdicts import VerdictReplay

    taken = {*OF_AB, *SHARED, "by", "where", "trials", "level", "every"} - {"report"}
    _require_only(given, taken, "the replay of an experiment")
    own: Options = {name: given[name] for name in given.keys() & taken - {"every"}} | {
        "by": _one_by(given)
    }
    design = replace(AbOptions(**own), time_format=options.time_format)
    every = values.period(given.get("every"))[0] or given.get("every")
    replay = VerdictReplay(**experiments_for(design, every=every, live=False).design.arguments())
    by = [*replay.design.keys, replay.design.variant, *filter(None, [replay.design.unit])]
    return ReplayJob(replay, replay.result, options, by)


def _thompson(given: Options, options: ModelOptions) -> Any:
    from streambayes.cli.replay.job import ReplayJob
    from streambayes.experiments.metrics import listed
    from streambayes.replay.bandit import ThompsonReplay

    taken = (*_OF_THOMPSON, *_CLOCK, "row_per_unit")
    _require_only(given, taken, "Thompson sampling, where each row is one unit and its reward")
    if "variant" not in given or len(metrics := listed(given.get("metric"))) != 1:
        raise UsageError("--thompson needs --variant, and one --metric as the reward.")
    if listed(given.get("lower_is_better")) not in ([], metrics):
        raise UsageError(f"--lower-is-better must name the metric, {metrics[0]}.")
    replay = ThompsonReplay(
        variant=given["variant"],
        metric=metrics[0],
        by=_one_by(given),
        lower_is_better="lower_is_better" in given,
        every=values.period(given.get("every"))[0] or given.get("every"),
        seed=given.get("seed", 0),
        **{name: getattr(options, name) for name in (*_CLOCK, "where")},
    )
    return ReplayJob(replay, replay.result, options, [*replay.by, given["variant"]])


def _load_test(given: Options, files: list[str], shared: PassOptions) -> None:
    from streambayes.cli.replay.terminal import print_rows
    from streambayes.cli.send import tell_tally, terms_for
    from streambayes.cli.send_options import SendOptions
    from streambayes.cli.writers import Writers
    from streambayes.client.load import LoadTest, whole_rows
    from streambayes.io.counts import Counts
    from streambayes.io.times import TimeOptions

    _require_only(given, ("to", "speed", *_CLOCK, *OF_SEND), "a load test")
    if shared.rejects:
        raise UsageError("--rejects does not apply to a load test: the server keeps the bad rows.")
    sending = SendOptions([], **{name: given[name] for name in OF_SEND if name in given})
    how = TimeOptions(given.get("timezone"), given.get("time_format"))
    terms = terms_for(given["to"], sending, tell)
    test = LoadTest(terms, _speed(given.get("speed")), given.get("time"), how)
    with ExitStack() as stack:
        is_shown = "out" not in given and sys.stdout.isatty()
        write = (
            print_rows if is_shown else Writers(stack, stack, growing=False).open(given.get("out"))
        )
        write(test.run(whole_rows(files, inputs.read_options(shared))))
    tell_tally(test.tally, Counts(rejected=test.broken))


def _speed(text: str | None) -> float | None:
    try:
        return None if text is None else float(text.lower().replace("max", "inf").rstrip("x×"))
    except ValueError:
        raise UsageError(
            f"--speed is {text!r}, but it takes a number such as 10, or max."
        ) from None
