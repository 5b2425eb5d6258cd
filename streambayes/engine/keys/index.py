"""Gives each distinct combination of key values an id, and turns ids back into values."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys import key_types
from streambayes.engine.keys.hash_tables import IntegerTable, TextTable
from streambayes.engine.keys.hashing import NO_SLOT, Ids, Words
from streambayes.engine.keys.recoding import UNKNOWN, list_unknown, recode
from streambayes.engine.native.memory import batch_empty
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.io.arrays import from_numpy, is_valid, view_values
from streambayes.io.columns import key_text


class KeyColumn:
    """The ids of one column's values, which count from 1. Null has the id 0."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.has_null = False
        self._type: pa.DataType = key_text.TEXT
        self._table: IntegerTable | TextTable = IntegerTable()
        self._dictionary: tuple[pa.Array, Ids] | None = None
        """The entries of the latest dictionary-encoded array, and the id of each."""

    @property
    def size(self) -> int:
        return self._table.size

    @property
    def nbytes(self) -> int:
        """The size of the values that are text."""
        return self._table.nbytes if isinstance(self._table, TextTable) else 0

    def freeze(self) -> Self:
        """Return a copy whose `values` any thread may read, while this column goes on."""
        column = copy(self)
        column._table = copy(self._table)
        return column

    def assign(self, array: pa.Array) -> Ids:
        """Return the id of each value, and add those that are new."""
        if isinstance(array, pa.DictionaryArray) and len(array.dictionary) < len(array) // 2:
            return self._assign_dictionary(array)
        array = key_text.decode_keys(array)
        if not array.null_count:
            return self._look_up(array, adding=True)
        self.has_null = True
        ids = np.zeros(len(array), np.int32)
        ids[is_valid(array)] = self._look_up(array.drop_null(), adding=True)
        return ids

    def find(self, array: pa.Array) -> Ids:
        """Return each id, or `NO_SLOT` for a new value. Not even the column's type changes."""
        array = key_text.decode_keys(array)
        if array.null_count:
            ids = np.full(len(array), 0 if self.has_null else NO_SLOT, np.int32)
            ids[is_valid(array)] = self.find(array.drop_null())
            return ids
        table, is_text = self._table, array.type in key_text.STRINGS
        if is_text and isinstance(table, TextTable):
            found = table.find(array)
        elif is_text and isinstance(table, IntegerTable) and self._type in key_types.NUMBERS:
            # `_look_up` would turn every key so far into text, at each call.
            integers, are_integers = key_types.parse_integers(array)
            found = table.find(integers.view(np.uint64)) * are_integers
        else:
            found = self.freeze()._look_up(array, adding=False)
        return np.where(found, found, NO_SLOT)

    def match(self, array: pa.Array) -> Ids:
        """Return the ids of a decoded array without nulls, and 0 for a new value.

        Unlike `find` it widens the column's type for good, so integers become text only once.
        """
        return self._look_up(array, adding=False)

    def values(self, ids: Ids) -> pa.Array:
        """Return the values that have these ids."""
        present = ids[ids != 0]
        if isinstance(self._table, TextTable):
            values = key_types.from_text(self._table.strings(present), self._type)
        elif self.size:
            values = key_types.from_integers(self._table.words(present).view(np.int64), self._type)
        else:
            values = pa.nulls(0, self._type)
        if len(present) == len(ids):
            return values
        return values.take(from_numpy(np.cumsum(ids != 0) - 1, ids != 0))

    def texts(self) -> pa.Array:
        """Return all the values if they are text, and otherwise none."""
        count = self.size * isinstance(self._table, TextTable)
        return self.values(np.arange(1, count + 1, dtype=np.int32))

    def savepoint(self) -> Undo:
        before, undo_table = (self.has_null, self._type, self._table), self._table.savepoint()

        def undo() -> None:
            (self.has_null, self._type, self._table), self._dictionary = before, None
            undo_table()

        return undo

    def _assign_dictionary(self, array: pa.DictionaryArray) -> Ids:
        """Look up only the entries that rows point to, each once while the dictionary lasts."""
        entries, indices = key_text.decode_keys(array.dictionary), array.indices
        if indices.type != pa.int32():
            indices = indices.cast(pa.int32())
        if self._dictionary is None or not self._dictionary[0].equals(entries):
            # A copy, since the caller may write over its own. Null has the entry after the last.
            unknown = np.full(len(entries) + 1, UNKNOWN, np.int32)
            self._dictionary, unknown[-1] = (pa.concat_arrays([entries]), unknown), 0
        table, codes = self._dictionary[1], view_values(indices, np.int32)
        if indices.null_count:
            self.has_null, codes = True, np.where(is_valid(indices), codes, np.int32(len(entries)))
        else:
            table = table[:-1]
        ids, has_unknown = recode(codes, table)
        if not has_unknown:
            return ids
        new = list_unknown(codes, table)
        table[new] = self.assign(entries.take(from_numpy(new)))
        return recode(codes, table)[0]

    def _look_up(self, array: pa.Array, *, adding: bool) -> Ids:
        """Return the ids of a decoded array without nulls, widening the column's type to fit it."""
        arriving = key_types.reported_type(array.type, self.name)
        if not self.size:
            self._type = arriving
        if not len(array):
            return np.empty(0, np.int32)
        common, table = key_types.common_type(self._type, arriving), self._table
        if isinstance(table, IntegerTable):
            is_text = common in (key_text.TEXT, key_text.BYTES)
            if not is_text and (integers := key_types.as_integers(array)) is not None:
                self._type = common
                return (table.assign if adding else table.find)(integers.view(np.uint64))
            # The keys so far become text, and keep their ids.
            known = self.values(np.arange(1, self.size + 1, dtype=np.int32))
            (table := TextTable()).assign(key_text.format_keys(known))
        self._type, self._table = common, table
        return (table.assign if adding else table.find)(key_text.format_keys(array))


class KeyIndex:
    """The ids of keys that have any number of columns.

    Each column after the first is joined on by numbering the pairs of the id so far and the id in
    that column. The id 0 is the null key of a single column, or the only key if there is no column.

    >>> index = KeyIndex(["city"])
    >>> index.assign([pa.array(["Rome", "Oslo", "Rome"])], 3)
    array([1, 2, 1], dtype=int32)
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._columns = [KeyColumn(name) for name in names]
        self._pairs = [IntegerTable() for _ in names[1:]]

    @property
    def slots(self) -> range:
        """The ids in use."""
        if self._pairs:
            return range(1, self._pairs[-1].size + 1)
        if self._columns:
            return range(0 if self._columns[0].has_null else 1, self._columns[0].size + 1)
        return range(1)

    @property
    def nbytes(self) -> int:
        """The size of the keys' text."""
        return sum([column.nbytes for column in self._columns])

    def freeze(self) -> Self:
        """Return a copy whose `values` any thread may read, while this index goes on."""
        index = copy(self)
        index._columns = [column.freeze() for column in self._columns]
        index._pairs = list(map(copy, self._pairs))
        return index

    def assign(self, arrays: Sequence[pa.Array], count: int) -> Ids:
        """Return the ids of `count` rows, and add the keys that are new."""
        if not arrays:
            return np.zeros(count, np.int32)
        ids = self._columns[0].assign(arrays[0])
        for place, pairs in enumerate(self._pairs, 1):
            ids = pairs.assign(pack_pairs(ids, self._columns[place].assign(arrays[place])))
        return ids

    def find(self, arrays: Sequence[pa.Array], count: int) -> Ids:
        """Return the ids of `count` rows, and `NO_SLOT` for any whose key is new."""
        if not arrays:
            return np.zeros(count, np.int32)
        ids = self._columns[0].find(arrays[0])
        for place, pairs in enumerate(self._pairs, 1):
            found = pairs.find(pack_pairs(ids, self._columns[place].find(arrays[place])))
            ids = np.where(found, found, NO_SLOT)
        return ids

    def values(self, ids: Ids) -> list[pa.Array]:
        """Return the key columns of these ids."""
        arrays = []
        for column, pairs in zip(self._columns[:0:-1], self._pairs[::-1], strict=True):
            ids, own = unpack_pairs(pairs.words(ids))
            arrays.append(column.values(own))
        return [column.values(ids) for column in self._columns[:1]] + arrays[::-1]

    def distinct(self) -> list[pa.Array]:
        """Return the values that each column of text has had. Other columns give none."""
        return [column.texts() for column in self._columns]

    def savepoint(self) -> Undo:
        parts: list[KeyColumn | IntegerTable] = [*self._columns, *self._pairs]
        return undo_all(*[part.savepoint() for part in parts])


def pack_pairs(first: Ids, second: Ids) -> Words:
    """Join two ids into one word."""
    pairs = batch_empty(2 * len(first), np.int32)
    pairs[::2], pairs[1::2] = first, second
    return pairs.view(np.uint64)


def unpack_pairs(pairs: Words) -> tuple[Ids, Ids]:
    first, second = pairs.view(np.int32).reshape(-1, 2).T
    return first, second
