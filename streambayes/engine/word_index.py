"""A hash table in NumPy that numbers rows of 64-bit words, a batch at a time."""

import os
from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streambayes.engine import probes
from streambayes.engine.computing import aligned_zeros
from streambayes.engine.probes import GOLDEN, Ids, Probe, Words

Undo = Callable[[], None]

_PIECE_WORDS = 2**16  # With its temporaries, a piece stays in a core's own cache.
_CELLS_PER_ROW = 4  # Seven rows in eight are then found at the first probe.
_FIRST_CELLS = 2**16
_ROWS_BEFORE_COMPILING = 2**19


class WordIndex:
    """Gives each distinct row an id, counting from 1. Rows are compared in full, never by hash.

    The first probe uses a hash that costs one multiplication a word. A row that misses goes on
    from a strong hash with a secret seed, so no pattern in the rows can make the probes long.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.size = 0
        self._rows: Words = np.zeros((1, width), np.uint64)
        self._seeds = np.frombuffer(os.urandom(8 * width), np.uint64)
        self._multipliers = probes.multipliers(width)
        self._asked = 0
        self._filled: list[NDArray[np.int64]] = []
        self._rebuild(max(16, _FIRST_CELLS * 8 // max(8, width)))

    @classmethod
    def of(cls, distinct: Words) -> Self:
        """An index in which the rows have the ids 1, 2, 3 and so on."""
        index = cls(distinct.shape[1])
        index._rows, index.size = np.concatenate([index._rows[:1], distinct]), len(distinct)
        index._rebuild(max(len(index._cells), 1 << (len(distinct) * _CELLS_PER_ROW).bit_length()))
        return index

    def assign(self, count: int, rows_in: Callable[[slice], Words]) -> Ids:
        """The ids of `count` rows, new ones added."""
        ids = np.empty(count, np.int32)
        step = max(1, _PIECE_WORDS // max(2, self.width))
        for start in range(0, count, step):
            piece = slice(start, start + step)
            rows = rows_in(piece)
            ids[piece] = found = self._find(rows)
            if len(absent := np.flatnonzero(found == 0)):
                ids[start + absent] = self._add(rows.take(absent, axis=0))
        return ids

    def assign_words(self, words: Words) -> Ids:
        """`assign`, for an index that is one word wide."""

        def rest(at: NDArray[np.intp] | None) -> Ids:
            rows = (words if at is None else words.take(at))[:, None]
            return self.assign(len(rows), rows.__getitem__)

        return self.probe_first(len(words), probes.of_words(words), rest)

    def probe_first(
        self, count: int, probe: Probe, rest: Callable[[NDArray[np.intp] | None], Ids]
    ) -> Ids:
        """Ids from `probe`, if it is worth compiling, and from `rest` at the other positions."""
        self._asked += count
        if count <= probes.FEWEST_ROWS or self._asked <= _ROWS_BEFORE_COMPILING:
            return rest(None)
        ids = probes.confirmed(probe, count, self._cells, self._rows)
        if len(pending := np.flatnonzero(ids == 0)):
            ids[pending] = rest(pending)
        return ids

    def rows(self, ids: Ids) -> Words:
        return self._rows.take(ids, axis=0)

    def savepoint(self) -> Undo:
        """Only the latest savepoint can be returned to."""
        size, cells = self.size, len(self._cells)
        self._filled = []

        def undo() -> None:
            self.size = size
            if len(self._cells) != cells:
                self._rebuild(cells)
            # No older row was pushed past these cells, so they can simply be emptied.
            for filled in self._filled:
                self._cells[filled] = 0

        return undo

    def _find(self, rows: Words) -> Ids:
        """Each row's id, or 0 where it has none."""
        ids = self._cells.take(self._first_cell(rows), mode="clip")
        pending = self._mismatches(ids, rows)
        if len(pending):
            rows = rows.take(pending, axis=0)
            cell = self._second_cell(rows)
        while len(pending):
            ids[pending] = found = self._cells.take(cell, mode="wrap")
            again = self._mismatches(found, rows)
            pending, rows, cell = pending[again], rows.take(again, axis=0), cell[again] + 1
        return ids

    def _add(self, rows: Words) -> Ids:
        """Each row's id, new or not."""
        ids = np.empty(len(rows), np.int32)
        start = 0
        while start < len(rows):
            # Even if all of a block is new, half of the cells stay free.
            block = slice(start, start + len(self._cells) // _CELLS_PER_ROW)
            ids[block] = self._insert(rows[block])
            start = block.stop
            if self.size * _CELLS_PER_ROW > len(self._cells):
                self._rebuild(len(self._cells) * (4 if len(self._cells) < 2**22 else 2))
        return ids

    def _insert(self, rows: Words) -> Ids:
        ids = np.empty(len(rows), np.int32)
        pending, cell, first = np.arange(len(rows)), self._first_cell(rows), True
        while len(pending):
            found = self._cells[cell]
            free = np.flatnonzero(found == 0)
            # Rows that want the same free cell each write a ticket, and the one that stays wins.
            wanted, tickets = cell[free], -1 - free
            self._filled.append(wanted)
            self._cells[wanted] = tickets
            winners = free[self._cells[wanted] == tickets]
            self._cells[cell[winners]] = self._append(rows.take(winners, axis=0))
            found[free] = self._cells[wanted]
            ids[pending] = found
            again = self._mismatches(found, rows)
            pending, rows = pending[again], rows.take(again, axis=0)
            cell = self._second_cell(rows) if first else (cell[again] + 1) % len(self._cells)
            first = False
        return ids

    def _append(self, rows: Words) -> Ids:
        start, stop = self.size + 1, self.size + 1 + len(rows)
        self._rows[start:stop] = rows
        self.size += len(rows)
        return np.arange(start, stop, dtype=np.int32)

    def _rebuild(self, cells: int) -> None:
        self._cells: Ids = aligned_zeros((cells,), np.int32)
        self._filled = []
        held = self._rows[: self.size + 1]
        self._rows = aligned_zeros((cells // 2 + 1, self.width), np.uint64)
        self._rows[: len(held)] = held
        # Oldest first: under skew the frequent rows came early, and get the cheap first probe.
        for start in range(1, self.size + 1, 2**14):
            stop = min(start + 2**14, self.size + 1)
            ids = np.arange(start, stop, dtype=np.int32)[::-1]
            cell, first = self._first_cell(self._rows[start:stop])[::-1], True
            while len(ids):
                free = self._cells[cell] == 0
                self._cells[cell[free]] = ids[free]
                lost = np.flatnonzero(self._cells[cell] != ids)
                ids = ids[lost]
                cell = self._second_cell(self.rows(ids)) if first else (cell[lost] + 1) % cells
                first = False

    def _mismatches(self, ids: Ids, rows: Words) -> NDArray[np.intp]:
        """Where a cell holds some other row. An empty cell, id 0, is no mismatch."""
        differs = self._rows.take(ids, axis=0, mode="clip") != rows
        # Up to eight flags read as one integer, which is far quicker than a reduction.
        flags = differs.view(f"u{self.width}")[:, 0] != 0 if self.width <= 8 else differs.any(1)
        positions = np.flatnonzero(flags)
        occupied: NDArray[np.intp] = positions[ids[positions] != 0]
        return occupied

    def _first_cell(self, rows: Words) -> NDArray[np.int64]:
        return self._top_bits(rows[:, 0] * GOLDEN if self.width == 1 else rows @ self._multipliers)

    def _second_cell(self, rows: Words) -> NDArray[np.int64]:
        mixed = rows ^ self._seeds
        for _ in range(2):
            mixed *= GOLDEN
            mixed ^= mixed >> np.uint64(32)
        return self._top_bits(mixed @ self._multipliers)

    def _top_bits(self, hashes: Words) -> NDArray[np.int64]:
        hashes >>= np.uint64(65 - len(self._cells).bit_length())
        return hashes.view(np.int64)
