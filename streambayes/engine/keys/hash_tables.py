"""Hash tables that give each distinct value an id, counting from 1 in order of appearance.

Arrays of keys are only appended to or replaced, so a shallow copy of a table can still turn its
ids into values while the original goes on.
"""

import os
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine import limits
from streambayes.engine.keys import hashing, integer_loops, text_loops
from streambayes.engine.keys.hashing import LOW_HALF, Halves, Ids, Words
from streambayes.engine.native import loops
from streambayes.engine.native.memory import batch_empty
from streambayes.engine.native.pool import run_morsels
from streambayes.engine.state.undo import Undo
from streambayes.io.arrays import from_numpy

Values = TypeVar("Values", Words, pa.Array)
Buffers = tuple[NDArray[Any], ...]
"""A batch's values, as the loops take them."""

_FIRST_KEYS = 2**13
_SPARSE_KEYS = 2**15
_CACHED_KEYS = 2**13


class _HashTable(ABC, Generic[Values]):
    """The steps of `hashing`, for either kind of value."""

    def __init__(self) -> None:
        self.size = 0
        self._seeds = np.frombuffer(os.urandom(32), np.uint64)

    def assign(self, values: Values) -> Ids:
        """Return the id of each value, and add those that are new."""
        buffers, ids = self._buffers(values), batch_empty(len(values), np.uint32)
        if missing := self._find(buffers, ids):
            rows, ends = batch_empty(len(ids), np.uint32), loops.count_morsels(len(ids))
            claims = np.full(2 << missing.bit_length(), hashing.UNCLAIMED)
            scratch = ids, rows, np.empty(ends, np.uint32), claims
            self._claim(buffers, scratch, missing)
            count = loops.run(hashing.number_new_keys, missing, *scratch, self.size)
            self._append(buffers, rows[:count])
        return ids.view(np.int32)

    def find(self, values: Values) -> Ids:
        """Return the id of each value, and 0 for one that is new. Nothing changes."""
        self._find(self._buffers(values), ids := batch_empty(len(values), np.uint32))
        return ids.view(np.int32)

    @abstractmethod
    def savepoint(self) -> Undo:
        """Return a function that forgets the keys added from now on.

        It can simply free their cells, since no older key was pushed past one of those.
        """

    @abstractmethod
    def _buffers(self, values: Values) -> Buffers: ...

    @abstractmethod
    def _find(self, buffers: Buffers, ids: Halves) -> int: ...

    @abstractmethod
    def _claim(self, buffers: Buffers, scratch: Buffers, missing: int) -> None: ...

    @abstractmethod
    def _append(self, buffers: Buffers, rows: Halves) -> None:
        """Store and link the keys of `rows`. `size` grows first, in case Ctrl-C comes between."""


class IntegerTable(_HashTable[Words]):
    """A hash table of 64-bit words. While they lie close together, they index it directly."""

    def __init__(self) -> None:
        super().__init__()
        self._keys: Words = np.zeros(1, np.uint64)
        self._cells: Halves = np.zeros(1, np.uint32)
        self._least: np.uint64 | None = None
        """The word that the first cell is for, while the table is dense."""

    def words(self, ids: Ids) -> Words:
        """Return the words that have these ids."""
        return self._keys.take(ids)

    def savepoint(self) -> Undo:
        before = size, _, cells, least = self.size, self._keys, self._cells, self._least

        def undo() -> None:
            if self.size != size:
                self.size, self._keys, self._cells, self._least = before
                cells[(cells & len(cells) - 1 if least is None else cells) > size] = 0

        return undo

    def _buffers(self, values: Words) -> Buffers:
        return (loops.read_only(values),)

    def _find(self, buffers: Buffers, ids: Halves) -> int:
        given = *buffers, ids, self._cells
        if self._least is not None:
            return run_morsels(integer_loops.find_dense, len(ids), *given, self._least)
        loop = integer_loops.find_large if self.size > _CACHED_KEYS else integer_loops.find_cached
        return run_morsels(loop, len(ids), *given, self._keys, self._seeds[0])

    def _claim(self, buffers: Buffers, scratch: Buffers, missing: int) -> None:
        rows = len(scratch[0])
        run_morsels(integer_loops.claim, rows, *buffers, *scratch, self._seeds, work=missing)

    def _append(self, buffers: Buffers, rows: Halves) -> None:
        new, first = buffers[0].take(rows), self.size + 1
        self.size += len(new)
        fits = self._least is None or (new - self._least).max() < len(self._cells)
        if self.size >= len(self._keys):
            self._keys, fits = _resized(self._keys[:first], _capacity_for(self.size)), False
        self._keys[first : self.size + 1] = new
        if not fits:
            new, first = self._keys[1 : self.size + 1], 1
            self._allocate_cells(new)
        if self._least is None:
            run_morsels(integer_loops.link, len(new), new, first, self._cells, self._seeds[0])
        else:
            run_morsels(integer_loops.link_dense, len(new), new, first, self._cells, self._least)

    def _allocate_cells(self, words: Words) -> None:
        least, most = int(words.view(np.int64).min()), int(words.view(np.int64).max())
        span, cells = most - least + 1, _cells_for(len(self._keys))
        self._least = None
        if span <= cells:
            # With a margin, so that the span must grow by half before this is done again.
            self._least, cells = np.uint64((least - span // 2) % 2**64), 2 * span
        self._cells = np.zeros(cells, np.uint32)


class TextTable(_HashTable[pa.Array]):
    """A hash table of byte strings. It takes string or binary arrays without nulls."""

    def __init__(self) -> None:
        super().__init__()
        self._cells: Words = np.zeros(1, np.uint64)
        self._records: Words = np.array([LOW_HALF], np.uint64)
        self._starts: Halves = np.array([0, 1], np.uint32)

    @property
    def nbytes(self) -> int:
        """The size of the records."""
        return 8 * int(self._starts[self.size + 1])

    def strings(self, ids: Ids) -> pa.Array:
        """Return the strings that have these ids, as a binary array."""
        if 16 * len(ids) < self.size:
            wanted, places = np.unique(ids, return_inverse=True)
            starts = self._starts[wanted].astype(np.int64)
        else:
            starts = self._starts[1 : self.size + 1].astype(np.int64)
            places = ids.astype(np.intp) - 1
        lengths = self._records[starts].astype(np.uint32)
        # The records are an Arrow array already, in which every second entry is a key.
        offsets = np.zeros(2 * len(starts) + 1, np.int64)
        offsets[1::2], offsets[2::2] = 8 * starts + 8, 8 * starts + 8 + lengths
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._records)]
        entries = pa.Array.from_buffers(pa.large_binary(), 2 * len(starts), buffers)
        return entries.take(from_numpy(2 * places + 1))

    def savepoint(self) -> Undo:
        before = size, cells, _, starts = self.size, self._cells, self._records, self._starts

        def undo() -> None:
            if self.size != size:
                self.size, self._cells, self._records, self._starts = before
                cells[cells & LOW_HALF >= starts[size + 1]] = 0

        return undo

    def _buffers(self, values: pa.Array) -> Buffers:
        _, offsets, text = values.buffers()
        is_large = values.type.id in _LARGE_TYPES
        entries = values.offset + len(values) + 1 if len(values) else 0
        offsets = np.frombuffer(offsets or b"", np.int64 if is_large else np.int32, entries)
        text = np.frombuffer(text or b"", np.uint8)
        return loops.read_only(text), loops.read_only(offsets[values.offset :])

    def _find(self, buffers: Buffers, ids: Halves) -> int:
        words = int(buffers[1][-1] - buffers[1][0]) // 8 if len(ids) else 0
        table = self._cells, self._records.view(np.uint8), self._seeds
        return run_morsels(text_loops.find, len(ids), *buffers, ids, *table, work=len(ids) + words)

    def _claim(self, buffers: Buffers, scratch: Buffers, missing: int) -> None:
        rows = len(scratch[0])
        run_morsels(text_loops.claim, rows, *buffers, *scratch, self._seeds, work=missing)

    def _append(self, buffers: Buffers, rows: Halves) -> None:
        first = unlinked = self.size + 1
        self.size += len(rows)
        if self.size + 1 >= len(self._starts):
            capacity, unlinked = _capacity_for(self.size), 1
            self._starts = _resized(self._starts[: first + 1], capacity + 1)
            self._cells = np.zeros(_cells_for(capacity), np.uint64)
        starts = self._starts
        words = loops.run(text_loops.place_records, len(rows), buffers[1], rows, starts[first:])
        if words > len(self._records):
            # Starts have 32 bits, and one huge batch could pass that before it is weighed.
            limits.require_key_bytes(8 * words)
            self._records = _resized(self._records[: starts[first]], _capacity_for(words))
        run_morsels(
            text_loops.write_records, len(rows), *buffers, rows, first, starts, self._records
        )
        new, records = starts[unlinked : self.size + 1], self._records.view(np.uint8)
        run_morsels(text_loops.link, len(new), new, self._cells, records, self._seeds)


_LARGE_TYPES = pa.large_string().id, pa.large_binary().id


def _capacity_for(count: int) -> int:
    """Growing means linking every key anew, so the steps are long while memory does not matter."""
    capacity = _FIRST_KEYS
    while capacity <= count:
        capacity *= 4 if capacity < 2**19 else 2
    return capacity


def _cells_for(capacity: int) -> int:
    """A collision is a branch that the processor guesses wrong, so small tables are very sparse."""
    return max(2 * capacity, 8 * min(capacity, _SPARSE_KEYS))


def _resized(array: NDArray[Any], length: int) -> NDArray[Any]:
    longer = np.zeros(length, array.dtype)
    longer[: len(array)] = array
    return longer
