"""From the key columns of a batch to slots in the state table, and back."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine import key_types
from streambayes.engine.probes import Ids
from streambayes.engine.text_index import TextIndex
from streambayes.engine.word_index import Undo, WordIndex
from streambayes.io.arrays import from_numpy, is_valid, values_of


class KeyColumn:
    """Numbers the values of one column from 1. Null is 0."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.has_null = False
        self._type: pa.DataType = key_types.TEXT
        self._index: WordIndex | TextIndex = WordIndex(1)

    @property
    def size(self) -> int:
        return self._index.size

    def assign(self, array: pa.Array) -> Ids:
        if pa.types.is_dictionary(array.type) and len(array.dictionary) < len(array) // 2:
            return self._assign_dictionary(array)
        array = key_types.decoded(array)
        if not array.null_count:
            return self._assign_present(array)
        self.has_null = True
        ids = np.zeros(len(array), np.int32)
        ids[is_valid(array)] = self._assign_present(array.drop_null())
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

    def savepoint(self) -> Undo:
        fields, undo_index = dict(vars(self)), self._index.savepoint()

        def undo() -> None:
            vars(self).update(fields)
            undo_index()

        return undo

    def _assign_dictionary(self, array: pa.DictionaryArray) -> Ids:
        """Looks up each entry once, and only those that rows point to."""
        entries = len(array.dictionary)
        codes = values_of(array.indices.cast(pa.int64()), np.int64)
        if array.indices.null_count:
            self.has_null = True
            codes = np.where(is_valid(array.indices), codes, entries)
        used = np.zeros(entries + 1, bool)
        used[codes] = True
        positions = np.flatnonzero(used[:entries])
        ids = np.zeros(entries + 1, np.int32)
        ids[positions] = self.assign(
            key_types.decoded(array.dictionary).take(from_numpy(positions))
        )
        return ids.take(codes)

    def _assign_present(self, array: pa.Array) -> Ids:
        arriving = key_types.reported_type(array.type, self.name)
        if not self.size:
            self._type = arriving
        if not len(array):
            return np.empty(0, np.int32)
        common = key_types.common_type(self._type, arriving)
        if isinstance(self._index, WordIndex):
            integers = None if common == key_types.TEXT else key_types.as_integers(array)
            if integers is not None and common != key_types.BYTES:
                self._type = common
                return self._index.assign_words(integers.view(np.uint64))
            self._index = self._respelled()
        self._type = common
        return self._index.assign(key_types.as_text(array))

    def _respelled(self) -> TextIndex:
        """The keys so far as text, with the ids that they have."""
        if not self.size:
            return TextIndex()
        integers = self._integers(np.arange(1, self.size + 1, dtype=np.int32))
        return TextIndex.of(key_types.as_text(key_types.from_integers(integers, self._type)))

    def _integers(self, ids: Ids) -> NDArray[np.int64]:
        assert isinstance(self._index, WordIndex)
        return self._index.rows(ids)[:, 0].view(np.int64)


class Keys:
    """Gives each combination of keys a slot.

    Each column after the first is joined on by numbering the pairs (slot so far, id in that
    column). Slot 0 is the null key of a single column, or the only slot when there is no column.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._columns = [KeyColumn(name) for name in names]
        self._pairs = [WordIndex(1) for _ in names[1:]]

    @property
    def slots(self) -> range:
        """The slots in use."""
        if self._pairs:
            return range(1, self._pairs[-1].size + 1)
        if self._columns:
            return range(0 if self._columns[0].has_null else 1, self._columns[0].size + 1)
        return range(1)

    def assign(self, arrays: Sequence[pa.Array], count: int) -> Ids:
        """The slots of `count` rows, new keys added."""
        if not arrays:
            return np.zeros(count, np.int32)
        slots = self._columns[0].assign(arrays[0])
        for column, pairs, array in zip(self._columns[1:], self._pairs, arrays[1:], strict=True):
            joined = np.stack([slots, column.assign(array)], axis=1)
            slots = pairs.assign_words(joined.view(np.uint64)[:, 0])
        return slots

    def values(self, slots: Ids) -> list[pa.Array]:
        """The key columns of `slots`."""
        arrays = []
        for column, pairs in zip(self._columns[:0:-1], self._pairs[::-1], strict=True):
            slots, ids = pairs.rows(slots).view(np.int32).T
            arrays.append(column.values(ids))
        return [column.values(slots) for column in self._columns[:1]] + arrays[::-1]

    def savepoint(self) -> Undo:
        undos = [part.savepoint() for part in self._columns] + [p.savepoint() for p in self._pairs]

        def undo() -> None:
            for step in undos:
                step()

        return undo
