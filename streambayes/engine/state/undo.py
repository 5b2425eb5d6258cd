"""Savepoints, by which a failed update is taken back.

Each stage of the pipeline has a `savepoint` method. It returns a function that restores the stage
to what it was at that moment, and costs next to nothing if that is never called.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Undo = Callable[[], None]
_Ids = NDArray[np.int32]
_Entries = NDArray[np.float64]

_MOST_LOGGED = 16


def undo_all(*undos: Undo) -> Undo:
    """Join several savepoints into one."""

    def undo() -> None:
        for step in undos:
            step()

    return undo


class UndoArray:
    """An array with an entry for each id, which grows on demand and has savepoints.

    After a savepoint it logs the entries that are overwritten or, once that would cost more,
    leaves the old array alone and goes on in a copy.
    """

    def __init__(self, blank: ArrayLike) -> None:
        self._blank = np.array([blank])
        self._entries: _Entries = self._blank.copy()
        self._log: list[tuple[_Ids, _Entries]] | None = None

    def __getitem__(self, ids: _Ids) -> _Entries:
        return self.read(int(ids.max(initial=0)) + 1)[ids]

    def read(self, count: int) -> _Entries:
        """Return all of at least `count` entries, for reading."""
        if count > len(self._entries):
            more = np.repeat(self._blank, count + count // 2 - len(self._entries), axis=0)
            self._entries, self._log = np.concatenate([self._entries, more]), None
        return self._entries

    def open(self, ids: _Ids, count: int) -> _Entries:
        """Return all of at least `count` entries, of which the caller may write those at `ids`."""
        entries = self.read(count)
        if self._log is not None:
            if len(self._log) > _MOST_LOGGED or _MOST_LOGGED * len(ids) > len(entries):
                self._entries, self._log = entries.copy(), None
            else:
                self._log.append((ids, entries[ids]))
        return self._entries

    def copy(self) -> "UndoArray":
        copied = UndoArray(self._blank[0])
        copied._entries = self._entries.copy()
        return copied

    def renumber(self, ids: _Ids, new_ids: _Ids) -> "UndoArray":
        """Return another array, with only these entries, under new ids."""
        other = UndoArray(self._blank[0])
        other.open(new_ids, int(new_ids.max(initial=0)) + 1)[new_ids] = self[ids]
        return other

    def savepoint(self) -> Undo:
        entries, log = self._entries, list[tuple[_Ids, _Entries]]()
        self._log = log

        def undo() -> None:
            self._entries, self._log = entries, None
            for ids, old in reversed(log):
                entries[ids] = old

        return undo
