"""Between a state folder and the subjects whose state it holds."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

from streambayes.engine.backlog import release
from streambayes.engine.counts import Counts
from streambayes.engine.subject import Storable, Subject, begin
from streambayes.errors import StreambayesError, UsageError
from streambayes.io.atomic import write_errors
from streambayes.io.state.checkpoint import Checkpoint, Stored
from streambayes.io.state.contents import Contents, contents_of
from streambayes.io.state.folder import Folder, locked
from streambayes.io.state.journal import Entry
from streambayes.io.state.positions import Positions


def checkpoint_of(frozen: Sequence[Storable], positions: Positions) -> Checkpoint:
    return Checkpoint([each.stored() for each in frozen], positions.stored())


def recover(subjects: Sequence[Subject], contents: Contents, only: int | None = None) -> Positions:
    """Restore each subject from its part, or one from the part `only`, and replay the journal."""
    parts = contents.checkpoint.parts if only is None else [contents.checkpoint.parts[only]]
    if len(parts) != len(subjects):
        raise UsageError(
            f"The number of models in {contents.folder} is {len(parts)}, not {len(subjects)}. "
            "Give the options that it was made with, or use another folder."
        )
    # A batch must fare as it did when it was acknowledged, whatever the options are now.
    replayers, positions = subjects, Positions.of(contents.checkpoint.positions)
    try:
        if contents.has_batches():
            parts = list(map(_migrated, parts))
            replayers = [each.as_stored(part) for each, part in zip(subjects, parts, strict=True)]
        for replayer, part in zip(replayers, parts, strict=True):
            replayer.restore(part)
    except StreambayesError as error:
        raise type(error)(f"{contents.folder}: {error}") from None
    for entry in contents.entries():
        with ExitStack() as stack:
            for number, add in enumerate(begin(replayers, stack), only or 0):
                hold = entry.holds[number] if entry.holds else None
                for batch in entry.batches:
                    add(batch, skip_bad=True, now=entry.now, hold=hold)
        conclude(replace(entry, releases=entry.releases[only or 0 :]), replayers, positions)
    for subject, replayer in zip(subjects, replayers, strict=True):
        if subject is not replayer:
            subject.restore(replayer.freeze().stored())
    return positions


def _migrated(part: Stored) -> Stored:
    """A manifest without `units` is from when 20241231 was a number, as it is in its journal."""
    arguments = part.manifest.get("arguments", {})
    if "units" in part.manifest or not arguments.get("time") or arguments.get("time_format"):
        return part
    arguments = arguments | {"time_format": "number"}
    return replace(part, manifest={**part.manifest, "arguments": arguments})


def conclude(entry: Entry, subjects: Sequence[Subject], positions: Positions) -> None:
    """All that an entry changes beside the summaries."""
    if entry.rejected or entry.duplicate:
        for subject in subjects:
            subject.account(Counts(rejected=entry.rejected, duplicate=entry.duplicate))
    release(subjects, entry.releases)
    positions.mark(entry.marks)
    if entry.stamp:
        positions.hear(entry.stamp, entry.rows, entry.now)


def resume(subjects: Sequence[Subject], folder: Folder) -> tuple[Positions, list[str]]:
    """Recover what a folder holds, if anything. Returns the positions, and notes for the user."""
    with contents_of(folder.path) as contents:
        if contents is None:
            return Positions(), []
        folder.generation = max(folder.generation, contents.checkpoint.generation)
        return recover(subjects, contents), contents.notes


def require(contents: Contents | None, folder: str | os.PathLike[str]) -> Contents:
    if contents is None:
        raise UsageError(f"There is no state in {folder}. Name a folder that --state has made.")
    return contents


def _number_among(parts: Sequence[object], number: int | None, folder: object) -> int:
    if number is None and len(parts) == 1:
        return 0
    if number is None or not 0 <= number < len(parts):
        raise UsageError(f"Choose a model of {folder}, with a number from 0 to {len(parts) - 1}.")
    return number


@dataclass
class Provenance:
    """Where a subject's state came from, so that saving it neither loses nor repeats an event."""

    positions: Positions = field(default_factory=Positions)
    _known: dict[Path, tuple[str, int]] = field(default_factory=dict)

    def load(self, subject: Subject, contents: Contents, number: int) -> None:
        self.positions = recover([subject], contents, number)
        if len(contents.checkpoint.parts) == 1:
            self._known[contents.folder.resolve()] = contents.checkpoint.revision, contents.replayed

    def save(self, frozen: Storable, path: str | os.PathLike[str], *, replace: bool) -> None:
        with locked(path) as folder:
            try:
                self._require_known(folder)
            except StreambayesError:
                if not replace:
                    raise
            with write_errors(str(path)):
                written = folder.write(checkpoint_of([frozen], self.positions))
            self._known[folder.path.resolve()] = written.revision, 0

    def _require_known(self, folder: Folder) -> None:
        with contents_of(folder.path) as contents:
            if contents is None:
                return
            folder.generation = max(folder.generation, contents.checkpoint.generation)
            held = contents.checkpoint.revision, sum(1 for _ in contents.entries())
        if held != self._known.get(folder.path.resolve()):
            raise UsageError(
                f"{folder.path} holds a state that this one did not come from, and its events "
                "would be lost. Load it first, choose another folder, or pass replace=True."
            )


class Savable(ABC):
    """Gives a `Subject` its `load` and `save`."""

    _provenance: Provenance

    @classmethod
    @abstractmethod
    def like(cls, stored: Stored, **changed: Any) -> Self:
        """One without events, made as a stored one was."""

    @abstractmethod
    def freeze(self) -> Storable: ...

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], *, number: int | None = None, **changed: Any
    ) -> Self:
        """What `save` or `--state` left in a folder, even one that a server is using.

        `number` counts from 0 among the models of a folder that has several. A model of your own
        must be given again, as `model=`. Arguments such as `max_keys` may be `changed` too.
        """
        with contents_of(folder) as found:
            contents = require(found, folder)
            number = _number_among(parts := contents.checkpoint.parts, number, folder)
            loaded = cls.like(parts[number], **changed)
            loaded._provenance.load(cast(Subject, loaded), contents, number)
        return loaded

    def save(self, folder: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write a checkpoint, whole or not at all, as `--state` does.

        A folder that holds events which this lacks is refused, unless `replace` is set.
        """
        self._provenance.save(self.freeze(), folder, replace=replace)
