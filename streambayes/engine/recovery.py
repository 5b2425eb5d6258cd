"""Saves operators to a state folder, and recovers them from its checkpoint and its journal."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Self, cast

from streambayes.engine.names import ModelTag, find_model
from streambayes.engine.operators import Operator, Storable, begin_transactions
from streambayes.engine.time.backlog import release_watermarks
from streambayes.errors import StreambayesError, UsageError
from streambayes.io.checkpoint.folder import StateFolder, StateReader, lock_state_folder, read_state
from streambayes.io.checkpoint.format import Checkpoint, StoredState
from streambayes.io.checkpoint.journal import JournalEntry
from streambayes.io.checkpoint.older import find_kept, parse_time
from streambayes.io.checkpoint.positions import SourcePositions
from streambayes.io.checkpoint.removed import RemovedModels
from streambayes.io.counts import Counts
from streambayes.io.write.atomic import translate_write_errors
from streambayes.spelling import for_caller, opt


def checkpoint_of(frozen: Sequence[Storable], positions: SourcePositions) -> Checkpoint:
    return Checkpoint([each.stored() for each in frozen], positions.to_json())


def list_parts(checkpoint: Checkpoint) -> list[StoredState]:
    """Return a checkpoint's parts, each with its tag, which older versions did not store."""
    return [
        replace(part, manifest={**part.manifest, **ModelTag.of(part.manifest, place).to_json()})
        for place, part in enumerate(checkpoint.parts)
    ]


def name_of(part: StoredState) -> str:
    """Return the name of a part that has its tag."""
    return ModelTag.of(part.manifest, 0).name


def find_removed(reader: StateReader, wanted: str | int | None) -> StoredState | None:
    """Return the removed model that has this name, if there is one."""
    running = list_parts(reader.checkpoint)
    if wanted is None or str(wanted) in map(name_of, running):
        return None
    numbers = [part.manifest["number"] for part in running]
    removed = RemovedModels(reader.folder).read(numbers, reader.notes.append)
    return next((part for part in removed if name_of(part).lower() == str(wanted).lower()), None)


def recover(
    operators: Sequence[Operator | None], reader: StateReader, only: int | None = None
) -> SourcePositions:
    """Restore each operator from its part, or one from the part `only`, and replay the journal.

    The operators are in the order of the parts. One that has no tag takes that of its part. None
    leaves a part out, which is possible only if the journal has no batches.
    """
    parts = list_parts(reader.checkpoint)
    parts = parts if only is None else [parts[only]]
    if len(parts) != len(operators):
        raise UsageError(
            f"The number of models in {reader.folder} is {len(parts)}, not {len(operators)}. "
            "Give the options that it was made with, or use another folder."
        )
    parts = [part for part, each in zip(parts, operators, strict=True) if each is not None]
    wanted = [each for each in operators if each is not None]
    # A batch must fare as it did when it was acknowledged, whatever the options are now.
    replayers, positions = wanted, SourcePositions.from_json(reader.checkpoint.positions)
    try:
        if reader.has_batches():
            parts = list(map(_migrate, parts))
            replayers = [each.as_stored(part) for each, part in zip(wanted, parts, strict=True)]
        for replayer, part in zip(replayers, parts, strict=True):
            replayer.resume(part)
    except StreambayesError as error:
        raise type(error)(f"{reader.folder}: {error}") from None
    for entry in reader.entries():
        with ExitStack() as stack:
            for number, add in enumerate(begin_transactions(replayers, stack), only or 0):
                hold = entry.holds[number] if entry.holds else None
                for batch in entry.batches:
                    add(batch, skip_bad=True, now=entry.now, hold=hold)
        apply_entry_metadata(
            replace(entry, releases=entry.releases[only or 0 :]), replayers, positions
        )
    for operator, replayer in zip(wanted, replayers, strict=True):
        if operator is not replayer:
            operator.resume(replayer.freeze().stored())
    return positions


def _migrate(part: StoredState) -> StoredState:
    """A manifest without `units` is from when 20241231 was a number, as it is in its journal."""
    arguments = part.manifest.get("arguments", {})
    if "units" in part.manifest or not arguments.get("time") or arguments.get("time_format"):
        return part
    arguments = arguments | {"time_format": "number"}
    return replace(part, manifest={**part.manifest, "arguments": arguments})


def apply_entry_metadata(
    entry: JournalEntry, operators: Sequence[Operator], positions: SourcePositions
) -> None:
    """Apply all that a journal entry changes beside the summaries."""
    if entry.rejected or entry.duplicate:
        for operator in operators:
            operator.account(Counts(rejected=entry.rejected, duplicate=entry.duplicate))
    release_watermarks(operators, entry.releases)
    positions.update_cursors(entry.cursors)
    for sequence_id, rows in entry.sequences:
        positions.record_sequence(sequence_id, rows, entry.now)


def resume(operators: Sequence[Operator], folder: StateFolder) -> tuple[SourcePositions, list[str]]:
    """Recover what a folder holds, if anything. Return the positions, and notes for the user."""
    with folder.read() as reader:
        if reader is None:
            return SourcePositions(), []
        return recover(operators, reader), reader.notes


def require_state(reader: StateReader | None, folder: str | os.PathLike[str]) -> StateReader:
    if reader is None:
        maker = for_caller(python="`save`", command=opt.state)
        raise UsageError(f"There is no state in {folder}. Name a folder that {maker} has made.")
    return reader


def _choose_part(reader: StateReader, wanted: str | int | None) -> int:
    names = list(map(name_of, list_parts(reader.checkpoint)))
    if wanted is not None or len(names) == 1:
        with suppress(UsageError):
            return find_model(names, wanted)
    raise UsageError(f"Choose a model of {reader.folder}, with {opt.number}: {' or '.join(names)}.")


@dataclass
class Provenance:
    """Where an operator's state came from, so that saving it neither loses nor repeats an event."""

    positions: SourcePositions = field(default_factory=SourcePositions)
    _known: dict[Path, tuple[str, int]] = field(default_factory=dict)

    def load(self, operator: Operator, reader: StateReader, number: int) -> None:
        self.positions = recover([operator], reader, number)
        if len(reader.checkpoint.parts) == 1:
            self._known[reader.folder.resolve()] = reader.checkpoint.revision, reader.replayed

    def save(self, frozen: Storable, path: str | os.PathLike[str], *, replace: bool) -> None:
        with lock_state_folder(path) as folder:
            try:
                self._require_known(folder)
            except StreambayesError:
                if not replace:
                    raise
            with translate_write_errors(str(path)):
                written = folder.write(checkpoint_of([frozen], self.positions))
            self._known[folder.path.resolve()] = written.revision, 0

    def _require_known(self, folder: StateFolder) -> None:
        with folder.read() as reader:
            if reader is None:
                return
            found = reader.checkpoint.revision, sum(1 for _ in reader.entries())
        if found != self._known.get(folder.path.resolve()):
            raise UsageError(
                f"{folder.path} holds a state that this one did not come from, and its events "
                "would be lost. Load it first, choose another folder, or pass replace=True."
            )


class Savable(ABC):
    """The base that gives an `Operator` its `load` and `save`."""

    _provenance: Provenance

    @classmethod
    @abstractmethod
    def like(cls, stored: StoredState, **changed: Any) -> Self:
        """Make one without events, with the arguments of a stored one."""

    @abstractmethod
    def freeze(self) -> Storable: ...

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        number: str | int | None = None,
        at: str | datetime | None = None,
        **changed: Any,
    ) -> Self:
        """Load what `save` or `--state` left in a folder, even one that a server is using.

        Args:
            folder: The state folder.
            number: Which model to load from a folder that has several: its name, or its number
                from 0. It may be one that was removed from the config.
            at: A time with its zone, or how long ago, such as "90m". The last checkpoint at or
                before it is loaded, in place of the latest state.
            **changed: Arguments that replace the stored ones, such as `max_keys` or `prior`. A
                model of your own must be given again, as `model`.
        """
        with read_state(folder) as found:
            reader = require_state(found, folder)
            if at is not None:
                reader.go_back(find_kept(reader.folder, parse_time(opt.at, str(at))).read())
            elif removed := find_removed(reader, number):
                loaded = cls.like(removed, **changed)
                cast(Operator, loaded).resume(removed)
                return loaded
            place = _choose_part(reader, number)
            loaded = cls.like(reader.checkpoint.parts[place], **changed)
            loaded._provenance.load(cast(Operator, loaded), reader, place)
        return loaded

    def save(self, folder: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write a checkpoint, whole or not at all, as `--state` does.

        Args:
            folder: The state folder, which is made if need be.
            replace: Whether to write over a state with events that this one lacks. Otherwise
                such a folder is refused.
        """
        self._provenance.save(self.freeze(), folder, replace=replace)
