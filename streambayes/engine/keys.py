"""From the key columns of a batch to slots in the state table, and back."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine import key_types
from streambayes.engine.computing import aligned_empty
from streambayes.engine.hashing import Ids, Words
from streambayes.engine.indexes import TextIndex, Undo, WordIndex, all_of
from streambayes.engine.recoding import UNKNOWN, recoded, require_inside, unknown_codes
from streambayes.engine.table import NO_SLOT
from streambayes.io import key_text
from streambayes.io.arrays import from_numpy, is_valid, values_of


class KeyColumn:
    """Numbers the values of one column from 1. Null is 0."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.has_null = False
        self._type: pa.DataType = key_text.TEXT
        self._index: WordIndex | TextIndex = WordIndex()
        self._dictionary: tuple[pa.Array, Ids] | None = None

    @property
    def size(self) -> int:
        return self._index.size

    @property
    def nbytes(self) -> int:
        """Those of text."""
        return self._index.nbytes if isinstance(self._index, TextIndex) else 0

    def frozen(self) -> Self:
        column = copy(self)
        column._index = copy(self._index)
        return column

    def assign(self, array: pa.Array) -> Ids:
        if pa.types.is_dictionary(array.type) and len(array.dictionary) < len(array) // 2:
            return self._assign_dictionary(array)
        array = key_text.decoded(array)
        if not array.null_count:
            return self._assign_present(array)
        self.has_null = True
        ids = np.zeros(len(array), np.int32)
        ids[is_valid(array)] = self._assign_present(array.drop_null())
        return ids

    def find(self, array: pa.Array) -> Ids:
        """`NO_SLOT` for a new value. Nothing changes, not even the column's type."""
        array = key_text.decoded(array)
        ids = np.full(len(array), 0 if self.has_null else NO_SLOT, np.int32)
        found = self.frozen()._assign_present(array.drop_null(), adding=False)
        ids[is_valid(array)] = np.where(found, found, NO_SLOT)
        return ids

    def values(self, ids: Ids) -> pa.Array:
        present = ids[ids != 0]
        if isinstance(self._index, TextIndex):
            values = key_types.from_text(self._index.strings(present), self._type)
        elif self.size:
            values = key_types.from_integers(self._integers(present), self._type)
        else:
            values = pa.nulls(0, self._type)
        if len(present) == len(ids):
            return values
        return values.take(from_numpy(np.cumsum(ids != 0) - 1, ids != 0))

    def texts(self) -> pa.Array:
        """All the values, if they are text, and otherwise none."""
        count = self.size * isinstance(self._index, TextIndex)
        return self.values(np.arange(1, count + 1, dtype=np.int32))

    def savepoint(self) -> Undo:
        fields, undo_index = dict(vars(self)), self._index.savepoint()

        def undo() -> None:
            vars(self).update(fields, _dictionary=None)
            undo_index()

        return undo

    def _assign_dictionary(self, array: pa.DictionaryArray) -> Ids:
        """Looks up only the entries that rows point to, each once while the dictionary lasts."""
        entries, indices = key_text.decoded(array.dictionary), array.indices
        if indices.type != pa.int32():
            indices = indices.cast(pa.int32())
        if self._dictionary is None or not self._dictionary[0].equals(entries):
            # A copy, since the caller may write over its own. Null has the entry after the last.
            unknown = np.full(len(entries) + 1, UNKNOWN, np.int32)
            self._dictionary, unknown[-1] = (pa.concat_arrays([entries]), unknown), 0
        by_entry, codes = self._dictionary[1], values_of(indices, np.int32)
        if indices.null_count:
            self.has_null, codes = True, np.where(is_valid(indices), codes, np.int32(len(entries)))
        table = by_entry if indices.null_count else by_entry[:-1]
        require_inside(codes, table)
        if len(new := unknown_codes(codes, table)):
            table[new] = self.assign(entries.take(from_numpy(new)))
        return recoded(codes, table)

    def _assign_present(self, array: pa.Array, *, adding: bool = True) -> Ids:
        arriving = key_types.reported_type(array.type, self.name)
        if not self.size:
            self._type = arriving
        if not len(array):
            return np.empty(0, np.int32)
        common = key_types.common_type(self._type, arriving)
        if isinstance(self._index, WordIndex):
            integers = None if common == key_text.TEXT else key_types.as_integers(array)
            if integers is not None and common != key_text.BYTES:
                self._type = common
                return self._index.assign(integers.view(np.uint64), adding=adding)
            self._index = self._respelled()
        self._type = common
        return self._index.assign(key_text.as_text(array), adding=adding)

    def _respelled(self) -> TextIndex:
        """The keys so far as text, with the ids that they have."""
        index = TextIndex()
        if self.size:
            integers = self._integers(np.arange(1, self.size + 1, dtype=np.int32))
            index.assign(key_text.as_text(key_types.from_integers(integers, self._type)))
        return index

    def _integers(self, ids: Ids) -> NDArray[np.int64]:
        assert isinstance(self._index, WordIndex)
        return self._index.words(ids).view(np.int64)


class Keys:
    """Gives each combination of keys a slot.

    Each column after the first is joined on by numbering the pairs (slot so far, id in that
    column). Slot 0 is the null key of a single column, or the only slot when there is no column.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._columns = [KeyColumn(name) for name in names]
        self._pairs = [WordIndex() for _ in names[1:]]

    @property
    def slots(self) -> range:
        """The slots in use."""
        if self._pairs:
            return range(1, self._pairs[-1].size + 1)
        if self._columns:
            return range(0 if self._columns[0].has_null else 1, self._columns[0].size + 1)
        return range(1)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._columns)

    def frozen(self) -> Self:
        """A copy that shares the arrays, which are only ever appended to. It is for `values`."""
        keys = copy(self)
        keys._columns = [column.frozen() for column in self._columns]
        keys._pairs = list(map(copy, self._pairs))
        return keys

    def assign(self, arrays: Sequence[pa.Array], count: int) -> Ids:
        """The slots of `count` rows, new keys added."""
        if not arrays:
            return np.zeros(count, np.int32)
        slots = self._columns[0].assign(arrays[0])
        for column, pairs, array in zip(self._columns[1:], self._pairs, arrays[1:], strict=True):
            slots = pairs.assign(pairs_of(slots, column.assign(array)))
        return slots

    def find(self, arrays: Sequence[pa.Array], count: int) -> Ids:
        """The slots of `count` rows, and `NO_SLOT` for any whose key is new."""
        if not arrays:
            return np.zeros(count, np.int32)
        slots = self._columns[0].find(arrays[0])
        for column, pairs, array in zip(self._columns[1:], self._pairs, arrays[1:], strict=True):
            found = pairs.assign(pairs_of(slots, column.find(array)), adding=False)
            slots = np.where(found, found, NO_SLOT)
        return slots

    def values(self, slots: Ids) -> list[pa.Array]:
        """The key columns of `slots`."""
        arrays = []
        for column, pairs in zip(self._columns[:0:-1], self._pairs[::-1], strict=True):
            slots, ids = parts_of(pairs.words(slots))
            arrays.append(column.values(ids))
        return [column.values(slots) for column in self._columns[:1]] + arrays[::-1]

    def distinct(self) -> list[pa.Array]:
        """The values that each column of text has had. Other columns give none."""
        return [column.texts() for column in self._columns]

    def savepoint(self) -> Undo:
        undos = [part.savepoint() for part in self._columns]
        return all_of(*undos, *(pairs.savepoint() for pairs in self._pairs))


def pairs_of(first: Ids, second: Ids) -> Words:
    """Two ids as one word."""
    pairs = aligned_empty((len(first), 2), np.int32)
    pairs[:, 0], pairs[:, 1] = first, second
    return pairs.view(np.uint64)[:, 0]


def parts_of(pairs: Words) -> tuple[Ids, Ids]:
    first, second = pairs.view(np.int32).reshape(-1, 2).T
    return first, second
