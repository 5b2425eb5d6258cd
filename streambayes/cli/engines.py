"""From a model's options to its engine."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from streambayes.cli import values
from streambayes.cli.options import ModelOptions
from streambayes.engine import Engine
from streambayes.engine.capacity import default_memory
from streambayes.errors import UsageError

_COLUMNS = ("value", "trials", "exposure", "censored", "features")
_AS_GIVEN = (
    *("where", "noise_sd", "segment", "components", "pool", "max_keys", "seed", "device"),
    *("time", "timezone", "time_format", "as_of", "max_ahead"),
    *("half_life", "window", "slide", "lateness", "keep_windows", "expire"),
    *("step", "season", "forecast"),
)


def engine_for(options: ModelOptions, levels: dict[str, list[str]], *, live: bool) -> Engine:
    assert options.model
    allow_own_models(options)
    inputs = given(options, *_COLUMNS)
    inputs = {name: c if isinstance(c, str) else list(map(str, c)) for name, c in inputs.items()}
    return _maker(options)(
        options.model,
        by=values.keys(options.by),
        pool_by=values.keys(options.pool_by) or None,
        prior=values.assignments("--prior", options.prior),
        known=values.assignments("--known", options.known),
        noise_cov=values.numbers("--noise-cov", options.noise_cov),
        drift_sd=values.numbers("--drift-sd", options.drift_sd),
        categories=None if options.categories is None else values.words(options.categories),
        intercept=not options.no_intercept,
        levels=levels,
        live=live,
        max_memory=values.size("--max-memory", options.max_memory),
        **given(options, *_AS_GIVEN),
        **inputs,
    )


def _maker(options: ModelOptions) -> Callable[..., Engine]:
    if options.scores is None:
        if options.alert is not None:
            raise UsageError("--alert chooses among the scores. Say where they go: --scores PATH.")
        return Engine
    from streambayes.engine.scoring import ScoringEngine

    return partial(ScoringEngine, **given(options, "level", "interval", "alert"))


def with_defaults(models: Sequence[ModelOptions], state: str | None) -> list[ModelOptions]:
    """The models with the defaults that depend on the whole job.

    They share the memory. Windows that leave a state go to a file in it, which outlasts a crash.
    """
    share, completed = str(default_memory() // len(models)), []
    for number, options in enumerate(models):
        if options.model:
            options = replace(options, max_memory=options.max_memory or share)
        if state and options.window and options.lateness is None and not options.old_windows:
            options = replace(options, old_windows=str(Path(state, f"windows-{number}.jsonl")))
        completed.append(options)
    return completed


def allow_own_models(options: ModelOptions) -> None:
    if ":" in f"{options.model}{options.segment}":
        sys.path.insert(0, str(Path.cwd()))


def title(engine: Engine) -> str:
    """As in "arr_delay by carrier, normal model"."""
    arguments = engine.arguments
    value, by = arguments.get("value") or "events", values.words(arguments.get("by"))
    value = value if isinstance(value, str) else ", ".join(value)
    model = arguments["model"] if isinstance(arguments["model"], str) else engine.prior.name
    model = "pooled " * bool(engine.pooling) + model
    spans = [name for name in ("half_life", "window", "slide", "expire") if name in arguments]
    fading = "".join(f", {name.replace('_', '-')} {arguments[name]}" for name in spans)
    return f"{value}{' by ' * bool(by)}{', '.join(by)}, {model} model{fading}"


def given(options: ModelOptions, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}
