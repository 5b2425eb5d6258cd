"""The commands that work on state folders alone: `show`, `merge` and `repair`."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from streambayes.cli import inputs, values
from streambayes.cli.ab import arguments
from streambayes.cli.ab.options import AbOptions
from streambayes.cli.ab.stored import experiments_like, present
from streambayes.cli.engines import allow_own_models, given, title
from streambayes.cli.messages import tell
from streambayes.cli.notes import notes_on_failures, notes_on_keys, notes_on_pooling
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.cli.picture import PlotFile
from streambayes.cli.state import open_state
from streambayes.cli.writers import Writers
from streambayes.engine import Engine
from streambayes.engine.describing import Report
from streambayes.engine.ranking import Ranking
from streambayes.engine.recipe import is_own
from streambayes.engine.saving import recover, require
from streambayes.errors import UsageError
from streambayes.experiments.monitor import KIND, Experiments
from streambayes.io import names
from streambayes.io.state.contents import Contents, contents_of
from streambayes.io.state.folder import journal_paths
from streambayes.io.state.logs import merge_logs
from streambayes.io.state.positions import Positions

Held = Engine | Experiments
_OF_RESULT = ("level", "interval", "above", "parameter", "sort", "top")


def show(folder: str, number: int | None, options: ModelOptions) -> None:
    inputs.check_outputs([], [], PassOptions(), [options])
    engines, _ = _loaded(folder, options, number)
    _present(engines, number, options)


def merge(
    folders: Sequence[str], into: str | None, number: int | None, options: ModelOptions
) -> None:
    inputs.check_outputs([], [], PassOptions(), [options])
    is_shown = into is None or any(options.outputs) or bool(given(options, *_OF_RESULT))
    with open_state(into) as state:
        is_among = into and os.path.realpath(into) in map(os.path.realpath, folders)
        if state and state.contents and not is_among:
            raise UsageError(
                f"{into} holds a state already. To add to it, name it among those to merge."
            )
        engines, positions = _loaded(folders[0], options, number)
        for folder in folders[1:]:
            others, theirs = _loaded(folder, options, number)
            try:
                if len(others) != len(engines):
                    raise UsageError(f"It has {len(others)} models, not {len(engines)}.")
                for engine, other in zip(engines, others, strict=True):
                    engine.restore(other.freeze().stored())
                common = positions.in_common(theirs)
                positions.join(theirs)
            except UsageError as error:
                raise UsageError(f"Cannot merge {folder}: {error}") from None
            if common:
                more = f" and {len(common) - 1:,} more" * (len(common) > 1)
                tell(
                    f"{folder} and an earlier state have both read {common[0]}{more}. If those "
                    "are the same events, they now count twice."
                )
        if is_shown:
            _present(engines, number, options)
        if state:
            state.positions = positions
            merge_logs(folders, state.folder.path)
            state.save(engines)
            tell(f"{into} holds {engines[0].counts}")


def repair(folder: str, options: ModelOptions) -> None:
    with contents_of(folder) as contents:
        require(contents, folder)
    with open_state(folder) as state:
        assert state
        contents = require(state.contents, folder)
        contents.accept_loss = True
        engines = _engines_like(contents, options)
        state.resume(engines)
        if contents.has_lost:
            for path in journal_paths(Path(folder)).values():
                path.with_name(f"damaged-{path.name}").unlink(missing_ok=True)
                path.with_name(f"damaged-{path.name}").hardlink_to(path)
        state.save(engines)
        tell(f"{folder} is sound, and holds {engines[0].counts}")


def _loaded(folder: str, options: ModelOptions, number: int | None) -> tuple[list[Held], Positions]:
    with contents_of(folder) as found:
        contents = require(found, folder)
        engines = _engines_like(contents, options, number)
        positions = recover(engines, contents)
    for note in contents.notes:
        tell(note)
    return engines, positions


def _engines_like(
    contents: Contents, options: ModelOptions, number: int | None = None
) -> list[Held]:
    """`--model` and `--segment` stand in for the user's own code, where a model has any."""
    allow_own_models(options)
    engines: list[Held] = []
    stored_arguments = [part.manifest.get("arguments", {}) for part in contents.checkpoint.parts]
    for name, model in given(options, "model", "segment").items():
        if not any(is_own(each.get(name)) or each.get(name) == model for each in stored_arguments):
            raise UsageError(
                f"--{name} is {model}, but a state keeps the model that it was made with. The "
                "option is only for giving your own code again."
            )
    for place, part in enumerate(contents.checkpoint.parts):
        if part.manifest.get("kind") == KIND:
            engines.append(experiments_like(part, options))
            continue
        stored = part.manifest.get("arguments", {})
        own = [n for n in ("model", "segment") if is_own(stored.get(n))]
        pooling = _pooling(options, stored) if number in (None, place) else {}
        engines.append(Engine.like(part, **given(options, *own), **pooling))
    return engines


def _pooling(options: ModelOptions, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Unless the options say how to pool, a state is pooled as it last was."""
    if options.pool is None and options.pool_by is None:
        return {}
    by = values.words(stored.get("by"))
    groups = [names.require(name, by, "key column") for name in values.keys(options.pool_by)]
    return {"pool": options.pool, "pool_by": groups or None}


def _title(held: Held) -> str:
    return arguments.title(held.design) if isinstance(held, Experiments) else title(held)


def _present(engines: Sequence[Held], number: int | None, options: ModelOptions) -> None:
    on_terminal = options.out is None and sys.stdout.isatty()
    if number not in range(len(engines)) and (
        number is not None or (len(engines) > 1 and not on_terminal)
    ):
        listed = "; ".join(f"{n} is {_title(engine)}" for n, engine in enumerate(engines))
        raise UsageError(f"Choose a model with --number: {listed}.")
    ranking = Ranking(values.words(options.parameter), options.sort, options.top)
    chosen = engines if number is None else [engines[number]]
    has_experiments = any(isinstance(engine, Experiments) for engine in chosen)
    if isinstance(options, AbOptions) and options.asks_of_experiments and not has_experiments:
        raise UsageError("--report, --learn-prior and --weights are for experiments, not a model.")
    for engine in chosen:
        if isinstance(engine, Experiments):
            present(engine, options)
        else:
            _present_model(engine, ranking, options)


def _present_model(engine: Engine, ranking: Ranking, options: ModelOptions) -> None:
    report = Report(**given(options, "level", "interval", "above"))
    asked = {name: getattr(report, name) for name in ("level", "interval", "above")}
    whole = engine.snapshot(**asked)
    ranked = ranking.apply(whole)
    # Files are complete before the last of standard output, whose reader may have gone.
    with ExitStack() as screen:
        with ExitStack() as files:
            writers = Writers(files, screen, growing=False)
            write = writers.open(options.out)
            if options.changes is not None:
                writers.open(options.changes)(engine.changes())
            if options.prior_out is not None:
                writers.open(options.prior_out)(engine.learned_prior(level=report.level))
            if options.plot is not None:
                (plot := PlotFile(options, engine, None)).open(writers)
                plot.draw(whole, ranked, None, asked)
            if not (prints := options.out in (None, "-")):
                write(ranked)
        if prints:
            write(ranked)
    for note in (*notes_on_pooling(engine), *notes_on_failures(whole), *notes_on_keys(engine)):
        tell(note)
    if engine.clock.row is not None:
        tell(f"The clock is {engine.clock}.")
    tell(f"{title(engine)}: {engine.counts}")
