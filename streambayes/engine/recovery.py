"""Saves operators to a state folder, and recovers them from its checkpoint and its journal."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

from streambayes.engine.operators import Operator, Storable, begin_transactions
from streambayes.engine.time.backlog import release_watermarks
from streambayes.errors import StreambayesError, UsageError
from streambayes.io.checkpoint.folder import StateFolder, StateReader, lock_state_folder, read_state
from streambayes.io.checkpoint.format import Checkpoint, StoredState
from streambayes.io.checkpoint.journal import JournalEntry
from streambayes.io.checkpoint.positions import SourcePositions
from streambayes.io.counts import Counts
from streambayes.io.write.atomic import translate_write_errors


def checkpoint_of(frozen: Sequence[Storable], positions: SourcePositions) -> Checkpoint:
    return Checkpoint([each.stored() for each in frozen], positions.to_json())


def recover(
    operators: Sequence[Operator], reader: StateReader, only: int | None = None
) -> SourcePositions:
    """Restore each operator from its part, or one from the part `only`, and replay the journal."""
    parts = reader.checkpoint.parts if only is None else [reader.checkpoint.parts[only]]
    if len(parts) != len(operators):
        raise UsageError(
            f"The number of models in {reader.folder} is {len(parts)}, not {len(operators)}. "
            "Give the options that it was made with, or use another folder."
        )
    # A batch must fare as it did when it was acknowledged, whatever the options are now.
    replayers, positions = operators, SourcePositions.from_json(reader.checkpoint.positions)
    try:
        if reader.has_batches():
            parts = list(map(_migrate, parts))
            replayers = [each.as_stored(part) for each, part in zip(operators, parts, strict=True)]
        for replayer, part in zip(replayers, parts, strict=True):
            replayer.restore(part)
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
    for operator, replayer in zip(operators, replayers, strict=True):
        if operator is not replayer:
            operator.restore(replayer.freeze().stored())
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
        raise UsageError(f"There is no state in {folder}. Name a folder that --state has made.")
    return reader


def _choose_part(parts: Sequence[object], number: int | None, folder: object) -> int:
    if number is None and len(parts) == 1:
        return 0
    if number is None or not 0 <= number < len(parts):
        raise UsageError(f"Choose a model of {folder}, with a number from 0 to {len(parts) - 1}.")
    return number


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
        cls, folder: str | os.PathLike[str], *, number: int | None = None, **changed: Any
    ) -> Self:
        """Load what `save` or `--state` left in a folder, even one that a server is using.

        Args:
            folder: The state folder.
            number: Which model to load from a folder that has several, counting from 0.
            **changed: Arguments that replace the stored ones, such as `max_keys`. A model of your
                own must be given again, as `model`.
        """
        with read_state(folder) as found:
            reader = require_state(found, folder)
            number = _choose_part(parts := reader.checkpoint.parts, number, folder)
            loaded = cls.like(parts[number], **changed)
            loaded._provenance.load(cast(Operator, loaded), reader, number)
        return loaded

    def save(self, folder: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write a checkpoint, whole or not at all, as `--state` does.

        Args:
            folder: The state folder, which is made if need be.
            replace: Whether to write over a state with events that this one lacks. Otherwise
                such a folder is refused.
        """
        self._provenance.save(self.freeze(), folder, replace=replace)
