"""The folder of `--state`, from when a command opens it to its last checkpoint."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from streambayes.cli.messages import print_message
from streambayes.cli.options.experiments import ExperimentOptions
from streambayes.cli.options.run import ModelOptions, SharedOptions
from streambayes.engine.arguments import decode_arguments
from streambayes.engine.operators import Operator
from streambayes.engine.recovery import checkpoint_of, recover
from streambayes.errors import UsageError
from streambayes.io.checkpoint.folder import StateFolder, StateReader, lock_state_folder
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.checkpoint.older import Retention
from streambayes.io.checkpoint.positions import SourcePositions
from streambayes.io.follow.cursors import PATH_PREFIX
from streambayes.io.write.atomic import require_local, translate_write_errors


class StateStore:
    """The locked state folder of a command. It restores the operators, and saves them."""

    def __init__(self, folder: StateFolder, open_files: ExitStack) -> None:
        self.folder, self._open_files = folder, open_files
        self.contents: StateReader | None = open_files.enter_context(folder.read())
        """What was stored, until `resume`."""
        self.positions = SourcePositions()

    def complete_options(self, models: Sequence[ModelOptions]) -> list[ModelOptions]:
        """Add what earlier runs found in their files: levels, and the order of day and month."""
        if any(options.as_of is not None for options in models):
            raise UsageError("--as-of leaves out later rows, which --state would never read again.")
        parts = self.contents.checkpoint.parts if self.contents else ()
        stored: list[Mapping[str, Any]] = [
            p.manifest.get("arguments", {}) if p.manifest["counts"]["used"] else {} for p in parts
        ]
        completed = map(_complete_options, models, stored)
        return [*map(self._keep_changed_split, completed, parts), *models[len(stored) :]]

    def resume(self, operators: Sequence[Operator]) -> None:
        """Restore the operators and the positions, replaying any journal."""
        with self._open_files:
            if self.contents and _is_false_start(self.contents, operators):
                print_message(
                    f"{self.folder.path} used no row under its old options, so it starts anew."
                )
                cursors = SourcePositions.from_json(self.contents.checkpoint.positions).cursors
                self.positions.update_cursors(
                    {k: cursors[k] for k in cursors if k.startswith(PATH_PREFIX)}
                )
            elif contents := self.contents:
                self.positions, self.contents = recover(operators, contents), None
                for note in contents.notes:
                    print_message(note)

    def require_all_ids(self, operators: Sequence[Operator]) -> None:
        """Raise UsageError if ids were forgotten, as only ids keep a query from counting twice."""
        for operator in operators:
            seen = getattr(operator.freeze(), "seen_ids", None)
            if seen and seen.forgotten:
                raise UsageError(
                    f"{self.folder.path} has forgotten {seen.forgotten:,} ids of {seen.name}, as a "
                    "live job does, so it could count a query's rows again. Use a new state."
                )

    def save(self, operators: Sequence[Operator]) -> None:
        """Write a checkpoint, which then is all that the folder holds."""
        with translate_write_errors(f"the state in {self.folder.path}"):
            self.folder.write(checkpoint_of([each.freeze() for each in operators], self.positions))

    def _keep_changed_split(self, options: ModelOptions, part: StoredState) -> ModelOptions:
        """Let a split that was changed in the state outlast a restart with the old options."""
        replaced = part.manifest.get("replaced_splits")
        if not (replaced and isinstance(options, ExperimentOptions)):
            return options
        from streambayes.experiments.design.split import write_split

        stored = part.manifest["arguments"].get("split")
        given, current = write_split(options.split), write_split(stored)
        if given == current or given not in replaced:
            return options
        print_message(
            f"The split in {self.folder.path} was changed from {given!r} to {current!r}, and "
            "stays so. Give that as --split to be rid of this note."
        )
        return replace(options, split=stored)


def _is_false_start(contents: StateReader, operators: Sequence[Operator]) -> bool:
    """Tell whether the state has used no row, and was made with other options.

    That happens after a misspelt column or a forgotten option. Its files are then read again.
    """
    stored = [part.manifest for part in contents.checkpoint.parts]
    was_rewound = "rewinds" in contents.checkpoint.positions
    if was_rewound or contents.has_batches() or any(each["counts"]["used"] for each in stored):
        return False
    given = [operator.freeze().stored().manifest.get("arguments") for operator in operators]
    return list(map(_stated, given)) != [_stated(each.get("arguments")) for each in stored]


def _stated(arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return stored arguments without those that say only what leaving them out would."""
    empty: tuple[Any, ...] = ([], {"fields": {}})
    pairs = (arguments or {}).items()
    return {n: v for n, v in pairs if v not in empty and (n, v) != ("intercept", True)}


def _complete_options(options: ModelOptions, stored: Mapping[str, Any]) -> ModelOptions:
    found = decode_arguments({name: stored.get(name) for name in ("levels", "time_format")}, {})
    changes: dict[str, Any] = {}
    if options.features:
        stated = {name: each for name, each in (options.levels or {}).items() if each}
        changes["levels"] = (found["levels"] or {}) | stated
    if options.time and found["time_format"] in ("day-first", "month-first"):
        changes["time_format"] = options.time_format or found["time_format"]
    return replace(options, **changes)


def choose_retention(options: SharedOptions) -> Retention:
    """Return the bounds on older checkpoints that the options ask for."""
    given = {"count": options.keep_checkpoints, "bytes": options.max_kept}
    return Retention(**{name: value for name, value in given.items() if value is not None})


@contextmanager
def open_state(path: str | None, retention: Retention | None = None) -> Iterator[StateStore | None]:
    """Lock and open the folder of `--state`, or yield None if there is none."""
    if path is None:
        yield None
        return
    require_local(path, "a state is locked and synced, so its folder must be on a disk")
    with lock_state_folder(path, retention) as folder, ExitStack() as open_files:
        yield StateStore(folder, open_files)
