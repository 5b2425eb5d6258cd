"""Singly linked lists in arrays, which compiled loops can follow and a transaction can undo."""

from copy import copy
from typing import Self

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.native import loops
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.experiments.totals.undo_table import UndoTable
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats

OWNER, PREVIOUS = range(2)
"""The columns of `LinkedLists.links`."""


class LinkedLists:
    """For each owner, the list of its entries, latest first. Entries count from 1."""

    def __init__(self) -> None:
        self.heads, self.links = UndoTable({"head": 0}), UndoTable({"owner": 0, "previous": 0})
        self.links.grow(1)

    @property
    def owners(self) -> Ids:
        """The owner of each entry, after a 0."""
        return self.links.values[:, OWNER].astype(np.int32)

    def append(self, owners: Ids) -> None:
        """Add an entry for each of these owners."""
        first = len(self.links)
        self.links.grow(first + len(owners))
        self.heads.grow(int(owners.max(initial=0)) + 1)
        self.heads.save(owners)
        tables = self.heads.values, self.links.values
        loops.run(_link, 4 * len(owners), loops.read_only(owners), first, *tables)

    def latest(self, owners: Ids) -> Ids:
        """Return each owner's latest entry, or 0."""
        self.heads.grow(int(owners.max(initial=0)) + 1)
        return self.heads.values[:, 0].take(owners).astype(np.int32)

    def expand(self, entries: Ids) -> tuple[Ids, Positions]:
        """List each entry with all before it in its list. Also say which entry each came from."""
        places = np.flatnonzero(entries)
        parts = [(places, entries[places])]
        while len(parts[-1][0]):
            earlier = self.links.values[parts[-1][1], PREVIOUS].astype(np.int32)
            parts.append((parts[-1][0][earlier > 0], earlier[earlier > 0]))
        places, entries = map(np.concatenate, zip(*parts, strict=True))
        return entries, places

    def savepoint(self) -> Undo:
        """Return a function that undoes all changes from now on."""
        return undo_all(self.heads.savepoint(), self.links.savepoint())

    def copy(self) -> Self:
        """Return a copy whose `owners` can be read, and which must not be changed."""
        lists = copy(self)
        lists.links = self.links.copy(is_append_only=True)
        return lists


def _link(owners: Ids, first: int, heads: Floats, links: Floats) -> None:
    for place in range(len(owners)):
        owner, entry = owners[place], first + place
        links[entry, OWNER], links[entry, PREVIOUS] = owner, heads[owner, 0]
        heads[owner, 0] = entry
