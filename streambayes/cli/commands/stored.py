"""The commands that load the models of a state folder, such as `show`, `merge` and `rewind`."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from streambayes.engine import Engine
from streambayes.engine.arguments import needs_user_code
from streambayes.engine.dropping import KeyedModels
from streambayes.engine.names import find_model
from streambayes.engine.operators import list_names
from streambayes.engine.recovery import (
    checkpoint_of,
    find_removed,
    list_parts,
    name_of,
    recover,
    require_state,
)
from streambayes.engine.rewind import Rewind, RewindRequest
from streambayes.engine.scoring import ScoringEngine
from streambayes.errors import UsageError, flag
from streambayes.experiments.experiments import KIND, Experiments, choose_experiments
from streambayes.io.checkpoint.folder import StateReader, list_journals, merge_logs, read_state
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.checkpoint.older import find_kept, format_time, parse_time
from streambayes.io.checkpoint.positions import SourcePositions
from streambayes.io.checkpoint.removed import RemovedModels
from streambayes.io.columns import names
from streambayes.io.write.sinks import is_terminal_output
from streambayes.jobs.engines import describe_experiments
from streambayes.jobs.experiment import write_documents
from streambayes.jobs.messages import print_message
from streambayes.jobs.notes import (
    describe_missing_estimates,
    describe_pooling,
    describe_similar_keys,
)
from streambayes.jobs.options.run import ResultOptions, SharedOptions
from streambayes.jobs.options.stored import StoredOptions
from streambayes.jobs.options.values import given_values
from streambayes.jobs.results import ModelResults
from streambayes.jobs.runtime import inputs
from streambayes.jobs.runtime.state import StateStore, open_state
from streambayes.jobs.writers import Writers
from streambayes.options import options_of
from streambayes.report.pages.document import DataSource
from streambayes.report.terminal import print_verdicts
from streambayes.report.titles import describe_engine
from streambayes.server.ingest.rejects import RejectLog
from streambayes.server.query.history import History

Restored = Engine | Experiments

_RESULT_OPTIONS = options_of(ResultOptions)
_OWN_CODE = ("model", "segment")


def show(options: StoredOptions) -> None:
    """Give the results of a state, without locking its folder."""
    inputs.check_outputs([], [], SharedOptions(), [options])
    with read_state(options.folder) as found:
        removed = find_removed(require_state(found, options.folder), options.number)
    if removed and options.at is None:
        (engine,) = engines = _build_engines([removed], options)
        engine.resume(removed)
        print_message(f"Model {name_of(removed)} was removed, and has had no event since.")
    else:
        engines, _ = _load(options.folder, options)
    _write_results(engines, options)
    if options.number is None and (others := _read_removed(options.folder, engines)):
        print_message(f"Removed, and given by --number: {', '.join(map(name_of, others))}.")


def merge(options: StoredOptions) -> None:
    """Join states, and store the result, give it, or both."""
    inputs.check_outputs([], [], SharedOptions(), [options])
    folders, into = options.folders, options.state
    with open_state(into) as state:
        is_among = into and os.path.realpath(into) in map(os.path.realpath, folders)
        if state and state.contents and not is_among:
            raise UsageError(
                f"{into} holds a state already. To add to it, name it among those to merge."
            )
        engines, positions = _load(folders[0], options)
        removed = _read_removed(folders[0], engines)
        own = [*_list_numbers(engines), *(part.manifest["number"] for part in removed)]
        numbers = {folders[0]: dict(zip(own, own, strict=True))}
        for folder in folders[1:]:
            numbers[folder] = _merge_folder(folder, engines, positions, options)
        is_later = into and is_among and os.path.realpath(into) != os.path.realpath(folders[0])
        if into and is_later and (_read_removed(into, engines) or _is_renumbered(numbers)):
            raise UsageError(f"The models of {into} have numbers of their own. Name it first.")
        if into is None or given_values(options, _RESULT_OPTIONS):
            _write_results(engines, options)
        if state:
            state.positions = positions
            merge_logs(numbers, state.folder.path)
            for part in removed:
                state.removed.keep(part)
            state.save(engines)
            print_message(f"{into} holds {engines[0].counts}")


def repair(options: StoredOptions) -> None:
    """Store what can be read of a state. Journals that lost anything are kept under new names."""
    with _open_to_change(options, accept_loss=True) as (state, contents, engines):
        if contents.has_lost:
            for path in list_journals(Path(options.folder)).values():
                path.with_name(f"damaged-{path.name}").unlink(missing_ok=True)
                path.with_name(f"damaged-{path.name}").hardlink_to(path)
        state.save(engines)
        print_message(f"{options.folder} is sound, and holds {engines[0].counts}")


def archive(options: StoredOptions) -> None:
    """End some experiments of a state that is not in use, and store it without their units."""
    with _open_to_change(options) as (state, _, engines):
        experiments = choose_experiments(engines, options.number, "--number")
        experiments.archive(*options.names)
        state.save(engines)
        what = ", ".join(options.names) or "the experiment"
        size = state.folder.checkpoint_bytes
        print_message(
            f"Archived {what}. The checkpoint in {options.folder} now has {size:,} bytes."
        )


def drop(options: StoredOptions) -> None:
    """Forget some keys of a state that is not in use."""
    with _open_to_change(options) as (state, _, engines):
        models = KeyedModels(engines, state.removed, options.only, print_message)
        removals = models.drop(_parse_keys(options.keys, models.columns))
        if not any(removal.count for removal in removals.values()):
            raise UsageError(
                f"No key matches, so none was dropped. `streambayes show {options.folder}` lists "
                "them, and a value must be spelled as it is there."
            )
        history = _open_history(options.folder)
        for title, removal in removals.items():
            history.forget_keys(title, removal.pattern.matches)
        state.save(engines)
        for title, removal in removals.items():
            count = removal.count
            print_message(f"Dropped {count:,} key{'s' * (count != 1)} from model {title}.")


def rewind(options: StoredOptions) -> None:
    """Take a state that is not in use back to an older checkpoint, or undo that."""
    request = RewindRequest.parse(options.to, options.until, options.reread, options.undo, "--")
    with _open_to_change(options) as (state, _, engines):
        present = checkpoint_of([each.freeze() for each in engines], state.positions)
        planned = Rewind(state.folder, request, state.positions, can_seek=True)
        report = planned.apply(engines, present)
        _open_history(options.folder).forget_after(planned.time)
        state.save(engines)
        print_message(str(report))
        print_message(f"{options.folder} holds {engines[0].counts}")


@contextmanager
def _open_to_change(
    options: StoredOptions, *, accept_loss: bool = False
) -> Iterator[tuple[StateStore, StateReader, list[Restored]]]:
    """Lock a folder that has a state. Yield it, what it held, and the models resumed from that."""
    with read_state(options.folder) as found:
        require_state(found, options.folder)
    with open_state(options.folder) as state:
        assert state
        contents = require_state(state.contents, options.folder)
        engines = _build_engines(list_parts(contents.checkpoint), options, with_alerts=True)
        contents.accept_loss = accept_loss
        state.resume(engines)
        yield state, contents, engines


def _open_history(folder: str) -> History:
    """Return the history that a server has kept in a folder for its dashboard."""
    history = History([], RejectLog(None))
    history.open(Path(folder), print_message)
    return history


def _parse_keys(pairs: Sequence[str], known: Sequence[str]) -> dict[str, list[str | None]]:
    """Return the values of each column. An empty one stands for the null key too, as in CSV.

    >>> _parse_keys(["url=/?a=1", "url=", "x = 1=true"], ["url", "x = 1"])
    {'url': ['/?a=1', '', None], 'x = 1': ['true']}
    """
    columns: dict[str, list[str | None]] = {}
    for pair in pairs:
        if "=" not in pair:
            example = f"{next(iter(known), 'COLUMN')}={pair}"
            raise UsageError(f"{pair!r} names no key column. Write it as {example!r}.")
        # A key that is an expression may have an equals sign of its own.
        spelled = [name for name in known if pair.startswith(f"{name}=")]
        name = max(spelled, key=len, default=pair.partition("=")[0])
        value = pair[len(name) + 1 :]
        columns.setdefault(name, []).extend([value] if value else ["", None])
    return columns


def _load(folder: str, options: StoredOptions) -> tuple[list[Restored], SourcePositions]:
    """Return a state's engines, with its journal replayed, and how far it has read its sources."""
    with read_state(folder) as found:
        contents = require_state(found, folder)
        if options.at is not None:
            kept = find_kept(contents.folder, parse_time("--at", options.at))
            contents.go_back(kept.read())
            print_message(f"This is the checkpoint of {format_time(kept.time)}.")
        engines = _build_engines(
            list_parts(contents.checkpoint), options, with_alerts=options.state is not None
        )
        positions = recover(engines, contents)
    for note in contents.notes:
        print_message(note)
    return engines, positions


def _merge_folder(
    folder: str, engines: Sequence[Restored], positions: SourcePositions, options: StoredOptions
) -> dict[int, int]:
    """Add a folder's state to the engines and the positions. Return its models' new numbers."""
    others, theirs = _load(folder, options)
    if removed := _read_removed(folder, others):
        print_message(
            f"The removed models of {folder} are left out: {', '.join(map(name_of, removed))}."
        )
    try:
        if len(others) != len(engines):
            raise UsageError(f"It has {len(others)} models, not {len(engines)}.")
        parts, numbers = [other.freeze().stored() for other in others], {}
        for engine, number in zip(engines, _list_numbers(engines), strict=True):
            parts.sort(key=partial(_rank_part, engine))
            engine.restore(part := parts.pop(0))
            numbers[part.manifest["number"]] = number
        common = positions.find_overlap(theirs)
        positions.merge(theirs)
    except UsageError as error:
        raise UsageError(f"Cannot merge {folder}: {error}") from None
    if common:
        more = f" and {len(common) - 1:,} more" * (len(common) > 1)
        print_message(
            f"{folder} and an earlier state have both read {common[0]}{more}. If those are the "
            "same events, they now count twice."
        )
    return numbers


def _rank_part(engine: Restored, part: StoredState) -> tuple[float, bool]:
    """Order the parts of another state so that the same model as `engine` comes first."""
    with suppress(UsageError):
        return len(engine.compare(part)), name_of(part) not in list_names([engine])
    return math.inf, True


def _list_numbers(engines: Sequence[Restored]) -> list[int]:
    return [engine.tag.number for engine in engines if engine.tag]


def _is_renumbered(numbers: Mapping[str, Mapping[int, int]]) -> bool:
    return any(old != new for each in numbers.values() for old, new in each.items())


def _read_removed(folder: str, engines: Sequence[Restored]) -> list[StoredState]:
    return RemovedModels(Path(folder)).read(_list_numbers(engines), print_message)


def _find_chosen(known: Sequence[str], options: StoredOptions) -> int | None:
    """Return the position of the model that `--number` names, if it names one."""
    with suppress(UsageError):
        return None if options.number is None else find_model(known, options.number)
    return None


def _build_engines(
    parts: Sequence[StoredState], options: StoredOptions, *, with_alerts: bool = False
) -> list[Restored]:
    """Return engines without events, made as the stored ones were.

    `--model` and `--segment` supply the user's own code, for the models that have any. Engines that
    will be stored again are made `with_alerts`, so that they keep what `--alert` has learned.
    """
    chosen = _find_chosen(list(map(name_of, parts)), options)
    arguments = [part.manifest.get("arguments", {}) for part in parts]
    for name, model in given_values(options, _OWN_CODE).items():
        if not any(needs_user_code(a.get(name)) or a.get(name) == model for a in arguments):
            raise UsageError(
                f"--{name} is {model}, but a state keeps the model that it was made with. The "
                "option is only for giving your own code again."
            )
    engines: list[Restored] = []
    for number, (part, stored) in enumerate(zip(parts, arguments, strict=True)):
        if part.manifest.get("kind") == KIND:
            engines.append(Experiments.like(part, **given_values(options, ("level", "weights"))))
            continue
        own = given_values(options, (n for n in _OWN_CODE if needs_user_code(stored.get(n))))
        pooling = _choose_pooling(options, stored) if chosen in (None, number) else {}
        has_alerts = with_alerts and "alerts" in part.manifest and not any(pooling.values())
        engines.append((ScoringEngine if has_alerts else Engine).like(part, **own, **pooling))
    return engines


def _choose_pooling(options: StoredOptions, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that pool a state otherwise than it last was, if the options ask."""
    if options.pool is None and options.pool_by is None:
        return {}
    by = [by] if isinstance(by := stored.get("by", []), str) else by
    groups = [names.require_column(name, by, "key column") for name in options.pool_by or ()]
    return {"pool": options.pool, "pool_by": groups or None}


def _describe(engine: Restored) -> str:
    if isinstance(engine, Experiments):
        return describe_experiments(engine.design)
    return describe_engine(engine)


def _write_results(engines: Sequence[Restored], options: StoredOptions) -> None:
    """Give the results of the model that `--number` chooses, or on a terminal those of all."""
    known, on_terminal = list_names(engines), options.out is None and is_terminal_output()
    number = _find_chosen(known, options)
    if number is None and (options.number is not None or (len(engines) > 1 and not on_terminal)):
        listed = "; ".join(f"{n} is {_describe(e)}" for n, e in zip(known, engines, strict=True))
        raise UsageError(f"Choose a model with --number: {listed}.")
    chosen = engines if number is None else [engines[number]]
    has_experiments = any(isinstance(engine, Experiments) for engine in chosen)
    if (options.report or options.learn_prior or options.weights) and not has_experiments:
        raise UsageError("--report, --learn-prior and --weights are for experiments, not a model.")
    for engine in chosen:
        if isinstance(engine, Experiments):
            _write_verdicts(engine, options)
        else:
            _write_snapshot(engine, options)
        print_message(f"{_describe(engine)}: {engine.counts}")


def _write_verdicts(experiments: Experiments, options: StoredOptions) -> None:
    for name in given_values(options, (*_RESULT_OPTIONS, "pool", "pool_by")):
        if name not in ("out", "level"):
            raise UsageError(f"{flag(name)} is for a model, and this state holds experiments.")
    results = experiments.look()
    with ExitStack() as files:
        source = DataSource(
            [f"the state in {each}" for each in options.folders or [options.folder]]
        )
        write_documents(results, options, Writers(files, files), source)
    with ExitStack() as files:
        Writers(files, files).open(options.out, show=print_verdicts)(results.snapshot())


def _write_snapshot(engine: Engine, options: StoredOptions) -> None:
    results = ModelResults(engine, options)
    whole, prints = results.snapshot(progress=True), options.out in (None, "-")
    # Files are complete before the last of standard output, whose reader may have gone.
    with ExitStack() as screen:
        with ExitStack() as files:
            write = (writers := Writers(files, screen)).open(options.out)
            results.open(writers)
            ranked = results.finish(whole)
            if not prints:
                write(ranked)
        if prints:
            write(ranked)
    notes = (
        describe_pooling(engine) + describe_missing_estimates(whole) + describe_similar_keys(engine)
    )
    for note in (*notes, *results.notes):
        print_message(note)
    if engine.clock.row is not None:
        print_message(f"The clock is {engine.clock}.")
