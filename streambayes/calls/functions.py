"""`estimate`, `ab` and `backtest`, each of which does a whole command in one call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from streambayes import signatures
from streambayes.calls.arguments import (
    AB_CALL_OPTIONS,
    BACKTEST_OPTIONS,
    ESTIMATE_OPTIONS,
    read_call,
    split_inputs,
    split_models,
)
from streambayes.calls.result import CallOutputs
from streambayes.errors import UsageError
from streambayes.io.read.frames import Library
from streambayes.jobs.job import JobSetting
from streambayes.jobs.messages import collecting_notes
from streambayes.jobs.options.config import resolve_options
from streambayes.jobs.options.replay_request import resolve_replay
from streambayes.jobs.options.values import Values
from streambayes.jobs.runtime.inputs import resolve_inputs
from streambayes.jobs.runtime.replay import run_replay
from streambayes.jobs.runtime.run import run
from streambayes.jobs.runtime.runner import JobRunner
from streambayes.keywords import typed_as
from streambayes.models.core.model import Model
from streambayes.progress import ProgressBar
from streambayes.replay.ranking.candidates import ModelChoice


@typed_as(signatures.estimate)
def estimate(
    data: Any,
    model: str | Model | Callable[..., Any] | None = None,
    *,
    skip_bad: bool = False,
    frame: Library | None = None,
    full_output: bool = False,
    progress: bool = True,
    **options: Any,
) -> Any:
    """Estimate a model for each key, as `streambayes run` does.

    The rows may be in any order. If the data contradict the model, or rows are rejected, the call
    gives a `StreambayesWarning`.

    An output such as `forecasts`, `scores` or `changes` takes a path to write, or True to return
    that table in place of the snapshot. With `alert`, the alerts are returned.

    Args:
        data: A frame of pandas or Polars, an Arrow table, a DuckDB relation, a dict of columns, a
            path, a URL, a glob, or a list of those.
        model: A model's name or a prior state. By default it is "mean".
        skip_bad: Whether to go on after a bad row, and not raise `DataError`.
        frame: "pandas", "polars" or "arrow". By default the result is of the kind of `data`, or
            else a `pyarrow.Table`.
        full_output: Whether to return a `Result`, with the counts, the notes and the engine.
        progress: Whether a long call shows its progress in a terminal or a notebook.
        **options: The options of `streambayes run`, such as `value`, `by`, `time` and `top`.

    Returns:
        The snapshot, with a row for each key and parameter.

    Example:
        >>> flights = {"carrier": ["UA", "AA", "UA"], "delay": [20, 3, 45]}
        >>> late = estimate(flights, "bernoulli", value="delay > 15", by="carrier", top=1)
        >>> late.select(["carrier", "n", "mean"]).to_pylist()
        [{'carrier': 'UA', 'n': 2, 'mean': 0.75}]
    """
    arguments, inputs = split_inputs(options | {"model": model}, ESTIMATE_OPTIONS)
    given = read_call(data, arguments, ESTIMATE_OPTIONS)
    outputs = CallOutputs(given["files"], frame, full_output=full_output)
    given = outputs.keep_rejects(given, skip_bad=skip_bad)
    with collecting_notes() as notes, ProgressBar(wanted=progress, ticks=True) as bar:
        runner = _run_one("models", given, inputs, outputs, bar)
    return outputs.hand_over(runner, notes)


@typed_as(signatures.ab)
def ab(
    data: Any,
    *,
    exposures: Any = None,
    skip_bad: bool = False,
    frame: Library | None = None,
    full_output: bool = False,
    progress: bool = True,
    **options: Any,
) -> Any:
    """Compare the variants of A/B tests, as `streambayes ab` does.

    It needs `variant`, `control` and `metric`, and one of `unit`, `row_per_unit`, `trials` and
    `count` to say what a row is.

    Args:
        data: The rows, as for `estimate`. With `exposures` they are events, in any number of
            tables.
        exposures: Who got which variant and when, in any form that `data` may have.
        skip_bad: Whether to go on after a bad row, and not raise `DataError`.
        frame: The kind of result, as for `estimate`.
        full_output: Whether to return a `Result`, with the counts, the notes and the experiments.
        progress: Whether a long call shows its progress in a terminal or a notebook.
        **options: The options of `streambayes ab`.

    Returns:
        A row for each experiment, segment, metric and variant.

    Example:
        >>> days = {"arm": ["old", "new"], "visits": [9000, 9000], "sales": [400, 520]}
        >>> result = ab(days, variant="arm", control="old", metric="sales", trials="visits")
        >>> result.select(["variant", "verdict"]).to_pydict()
        {'variant': ['old', 'new'], 'verdict': [None, 'better']}
    """
    given = read_call(data, options | {"exposures": exposures}, AB_CALL_OPTIONS)
    sources = [*given["files"], *given.get("exposures", ())]
    outputs = CallOutputs(sources, frame, full_output=full_output)
    given = outputs.keep_rejects(given, skip_bad=skip_bad)
    with collecting_notes() as notes, ProgressBar(wanted=progress, ticks=True) as bar:
        runner = _run_one("experiments", given, {}, outputs, bar)
    return outputs.hand_over(runner, notes)


@typed_as(signatures.backtest)
def backtest(
    data: Any,
    model: ModelChoice | Sequence[ModelChoice] | None = None,
    *,
    skip_bad: bool = False,
    frame: Library | None = None,
    full_output: bool = False,
    progress: bool = True,
    **options: Any,
) -> Any:
    """Rank models by how well they would have predicted each event, as `streambayes replay` does.

    A list of priors, half-lives or other settings makes a candidate of each, and None in such a
    list means "without". With `variant`, it says instead when an experiment's verdicts would have
    come.

    Args:
        data: The log, as for `estimate`.
        model: One model or a list. Each is a name, a prior state, or a dict of options with
            `model` and perhaps a `name`.
        skip_bad: Whether to go on after a bad row, and not raise `DataError`.
        frame: The kind of result, as for `estimate`.
        full_output: Whether to return a `Result`, with the counts, the notes and the `Replay`.
        progress: Whether a long call shows its progress in a terminal or a notebook.
        **options: The options of `streambayes replay`.

    Returns:
        The leaderboard, with a row for each candidate and the best first.

    Example:
        >>> log = {"x": [1, 3, 2, 40, 1, 9, 2, 150, 4]}
        >>> backtest(log, ["normal", "lognormal"], value="x")["model"].to_pylist()
        ['lognormal', 'normal']
    """
    arguments, inputs = split_inputs(options | {"model": model}, BACKTEST_OPTIONS)
    arguments, tables = split_models(arguments)
    given = read_call(data, arguments, BACKTEST_OPTIONS)
    outputs = CallOutputs(given["files"], frame, full_output=full_output)
    with collecting_notes() as notes, ProgressBar(wanted=progress, ticks=True) as bar:
        request = resolve_replay(outputs.keep_rejects(given, skip_bad=skip_bad))
        values = request.values | outputs.keep_printed(request.values)
        request = replace(request, values=values, tables=tables or request.tables, inputs=inputs)
        paths, files = request.resolve_inputs()
        setting = JobSetting(request.shared, files, is_call=True, bar=bar)
        runner = run_replay(request, setting, paths)
    return outputs.hand_over(runner, notes)


def _run_one(
    heading: str, given: Values, inputs: Values, outputs: CallOutputs, bar: ProgressBar
) -> JobRunner:
    """Run one model or one set of experiments. `heading` is that of its table in a config file."""
    shared, _, (options, *others) = resolve_options(given, only=heading)
    if others:
        raise UsageError(
            f"{shared.config} has several tables of [[{heading}]], but a call runs only one."
        )
    kept: dict[str, Any] = outputs.keep_printed(vars(options))
    models = [replace(options, inputs=inputs, **kept)]
    paths, files = resolve_inputs(shared, models)
    return run(JobSetting(shared, files, is_call=True, bar=bar), models, paths)
