"""Takes operators back to an older checkpoint, so that bad events no longer count.

A rewind takes the summaries from one checkpoint, and the positions in the input from the same or a
later one, which by default is the present. The rows between the two are skipped. Those after the
second are given back: files and Kafka are read again from there, and producers may send them again.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from streambayes.engine.operators import Operator
from streambayes.engine.recovery import list_parts, name_of
from streambayes.errors import StreambayesError, UsageError
from streambayes.io.checkpoint.folder import StateFolder
from streambayes.io.checkpoint.format import Checkpoint, StoredState
from streambayes.io.checkpoint.older import (
    KeptCheckpoint,
    find_kept,
    format_time,
    list_kept,
    parse_time,
)
from streambayes.io.checkpoint.positions import RewindRecord, SourcePositions
from streambayes.io.checkpoint.removed import RemovedModels
from streambayes.io.counts import Counts
from streambayes.io.write.atomic import translate_write_errors

_ID_TABLES = ("ids", "earlier_ids", "forgotten_ids")
"""They say which events have been read, so they go with the positions."""


@dataclass(frozen=True)
class RewindRequest:
    """Where to go back `to`, and `until` when to skip the input. None stands for the present.

    Times are in seconds since 1970. A request without `to` undoes the last rewind.
    """

    to: float | None
    until: float | None = None
    reread: bool = False

    @classmethod
    def parse(
        cls, to: str | None, until: str | None, reread: bool, undo: bool, dashes: str = ""
    ) -> Self:
        """Check what a user gave. `dashes` go before the name of an option in an error."""
        if (to is not None) == undo or (until is not None) + reread + undo > 1:
            raise UsageError(
                f"Give {dashes}to, alone or with one of {dashes}until and {dashes}reread. Or give "
                f"{dashes}undo alone."
            )
        if to is None:
            return cls(None)
        start = parse_time(f"{dashes}to", to)
        stop = None if until is None else parse_time(f"{dashes}until", until)
        if stop is not None and stop <= start:
            raise UsageError(
                f"{dashes}until is the end of the bad rows, so it is after {dashes}to."
            )
        return cls(start, stop, reread)


class RewindReport(NamedTuple):
    """What a rewind did. Its counts are those of the first model that the checkpoint has."""

    to: str
    """The time of the checkpoint whose summaries it took."""
    resumed: str | None
    """That of the checkpoint whose positions it took, or None if they stayed."""
    skipped: int
    """The used rows that now count as filtered. It is negative if skipped rows count again."""
    given_back: int
    """The rows that no longer count as read."""
    notes: list[str]

    def __str__(self) -> str:
        lines = [f"The summaries are those of {self.to}."]
        if self.skipped > 0:
            lines.append(f"{self.skipped:,} later rows are skipped, and count as filtered.")
        elif self.skipped < 0:
            lines.append(f"{-self.skipped:,} rows that were skipped count again.")
        if self.given_back:
            lines.append(
                f"The {self.given_back:,} rows that came after {self.resumed} count as unread: "
                "files and Kafka are read again from there, and other rows must be sent again."
            )
        return " ".join([*lines, *self.notes])


class Rewind:
    """A rewind of a locked folder's operators. Making one reads the older checkpoints.

    Unless it `can_seek`, files or topics are being read, so their positions must stay.
    """

    def __init__(
        self,
        folder: StateFolder,
        request: RewindRequest,
        positions: SourcePositions,
        *,
        can_seek: bool,
    ) -> None:
        self._folder, self._positions, self._can_seek = folder, positions, can_seek
        self._rewinds = positions.rewinds
        if request.to is None:
            self._start = _find_before_rewind(folder.path, positions)
        else:
            self._start = find_kept(folder.path, request.to)
        self._summaries = self._start.read()
        self._stop: KeptCheckpoint | None = None
        if request.until is not None:
            later = (each for each in list_kept(folder.path) if each.time >= request.until)
            self._stop = next(later, None)
        self._resumed = self._stop and self._stop.read()
        kept = SourcePositions.from_json(self._resumed.positions) if self._resumed else positions
        rereads = request.reread or (request.to is None and can_seek)
        # Positions from before the summaries would count the rows between them twice.
        if rereads or not kept.follows(self._start.time):
            self._stop, self._resumed = self._start, self._summaries

    @property
    def time(self) -> float:
        """That of the checkpoint that it goes back to."""
        return self._start.time

    def apply(self, operators: Sequence[Operator], present: Checkpoint) -> RewindReport:
        """Keep the `present` state, and then rewind all the operators and the positions, or none.

        The caller writes the checkpoint that makes it last.
        """
        positions = self._positions
        moved = SourcePositions.from_json((self._resumed or present).positions)
        if positions.rewinds != self._rewinds:
            raise UsageError("Another rewind came first. Look at the state, and try again.")
        if self._resumed and not self._can_seek and moved.cursors != positions.cursors:
            raise UsageError(
                "A running server cannot move its place in files or Kafka. Stop it, and use "
                "`streambayes rewind` on its folder."
            )
        older = self._find_states(present, self._summaries, self._start.time)
        read: Sequence[StoredState | None] = present.parts
        if self._resumed and self._stop:
            read = self._find_states(present, self._resumed, self._stop.time)
        with ExitStack() as stack:
            for number, operator in enumerate(operators):
                edit = partial(_join, operator, older[number], read[number])
                try:
                    stack.enter_context(operator.rewriting(edit))
                except StreambayesError as error:
                    name = name_of(list_parts(present)[number])
                    raise UsageError(f"Model {name} cannot go back so far. {error}") from None
            with translate_write_errors(f"the state in {self._folder.path}"):
                at = self._folder.older.keep_before_rewind(present)
        resumed = self._stop.time if self._stop else None
        positions.cursors, positions.producers = moved.cursors, moved.producers
        positions.rewinds = (*moved.rewinds, RewindRecord(at, resumed))
        first = next((n for n, p in enumerate(older) if p and "removed" not in p.manifest), 0)
        after, then = operators[first].vitals.counts, read[first]
        return RewindReport(
            format_time(self._start.time),
            None if resumed is None else format_time(resumed),
            after.filtered - (_counts_of(then) if then else after).filtered,
            max(_counts_of(present.parts[first]).read - after.read, 0),
            list(_describe_unmatched(present, older, self._summaries)),
        )

    def _find_states(
        self, present: Checkpoint, older: Checkpoint, seconds: float
    ) -> list[StoredState | None]:
        """Return each model's state at the time of an older checkpoint, or None if it had none."""
        removed = RemovedModels(self._folder.path)
        return [
            _find_same(part, list_parts(older))
            or _find_same(part, [removed.read_at(part.manifest["number"], seconds)])
            for part in list_parts(present)
        ]


def _find_before_rewind(folder: Path, positions: SourcePositions) -> KeptCheckpoint:
    if not positions.rewinds:
        raise UsageError("The state has not been rewound, so there is nothing to undo.")
    at = positions.rewinds[-1].at
    if found := [each for each in list_kept(folder) if each.time == at and each.is_before_rewind]:
        return found[0]
    raise UsageError(f"The checkpoint from before the rewind of {format_time(at)} is gone.")


def _find_same(part: StoredState, others: Sequence[StoredState | None]) -> StoredState | None:
    """Return the state of the same model from another time.

    Its number does not settle that, since a deleted model's number is given out again.
    """
    ours = part.manifest
    for other in filter(None, others):
        theirs = other.manifest
        is_alike = all(ours[name] == theirs[name] for name in ("number", "kind"))
        if is_alike and ("origins" not in ours or set(ours["origins"]) & set(theirs["origins"])):
            return other
    return None


def _join(
    operator: Operator, older: StoredState | None, read: StoredState | None, present: StoredState
) -> StoredState:
    """Return the `older` state, with the counts and the event ids of the one that has been `read`.

    Rows that it used and the older one did not count as filtered.
    """
    if older is None:
        blank = operator.as_stored(present).freeze().stored()
        # It stays the same model, which an undo must find.
        kept = {name: value for name, value in present.manifest.items() if name == "origins"}
        older = replace(blank, manifest={**blank.manifest, **kept})
    if read is None:
        return older
    used, counts = _counts_of(older).used, _counts_of(read)
    # A model that was started anew since may have read fewer rows than it had then.
    counts = replace(counts, used=used, filtered=max(counts.filtered + counts.used - used, 0))
    tables = {name: table for name, table in older.tables.items() if name not in _ID_TABLES}
    tables |= {name: table for name, table in read.tables.items() if name in _ID_TABLES}
    return StoredState({**older.manifest, "counts": vars(counts)}, tables)


def _counts_of(part: StoredState) -> Counts:
    counts: Mapping[str, int] = part.manifest["counts"]
    return Counts(**counts)


def _describe_unmatched(
    present: Checkpoint, states: Sequence[StoredState | None], older: Checkpoint
) -> Iterator[str]:
    """Say which models only one of two checkpoints has. `states` are those that were found."""
    for part, state in zip(list_parts(present), states, strict=True):
        if state is None:
            yield f"Model {name_of(part)} was added since, so it starts anew."
        elif "removed" in state.manifest:
            yield f"Model {name_of(part)} was away then, so it has the state that it left with."
    for part in list_parts(older):
        if not _find_same(part, list_parts(present)):
            yield f"Model {name_of(part)} was removed since, and stays so."
