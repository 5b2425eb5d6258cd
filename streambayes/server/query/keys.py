"""Searches and sorts keys by their text."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.keys.ordering import sort_keys, sort_order
from streambayes.errors import UsageError
from streambayes.io.arrays import (
    Mask,
    Positions,
    as_text,
    from_numpy,
    from_texts,
    is_true,
    is_valid,
    text_scalar,
    view_values,
)
from streambayes.io.columns import key_text
from streambayes.io.columns.names import require_column
from streambayes.io.columns.numbers import Floats
from streambayes.server.query.request import SEPARATOR, Query

Key = Sequence[str | None]
"""A key as plain text, with one value for each key column."""

_BOUNDARY = "\x1f"
"""Stands between the columns of a key that are joined for a search."""


class KeyFilter:
    """Tests which rows of some key columns a reader has asked for."""

    def __init__(self, columns: Sequence[pa.Array], count: int) -> None:
        self._columns, self._count = columns, count

    @classmethod
    def from_table(cls, table: pa.Table, width: int) -> "KeyFilter":
        """Make a filter for a result whose first `width` columns are the key."""
        return cls([column.combine_chunks() for column in table.columns[:width]], len(table))

    @cached_property
    def texts(self) -> list[pa.Array]:
        return [_to_string(key_text.format_keys(column)) for column in self._columns]

    def matching(self, names: Sequence[str], query: Query) -> Mask:
        """Return which rows pass the query's key values and search words.

        An empty value also matches the null key, as it does in CSV. `names` are those of the
        columns.
        """
        found = np.ones(self._count, bool)
        for name, values in query.keys.items():
            place = _find_column(name, names)
            listed = is_true(pc.is_in(self.texts[place], from_texts(values)))
            if (spelled := self._snapshot_texts[place]) is not None:
                whole = [value.removesuffix(".0") for value in values]
                listed |= is_true(pc.is_in(spelled, from_texts([*values, *whole])))
            found &= listed | ~is_valid(self.texts[place]) if "" in values else listed
        for word in pc.utf8_lower(from_texts(query.words)).to_pylist():
            hits = [is_true(pc.match_substring(text, word)) for text in self._lowercase_texts]
            if len(hits) > 1 and (pattern := _spanning_pattern(word)):
                hits.append(is_true(pc.match_substring_regex(self._joined_texts, pattern)))
            found &= np.any([np.zeros_like(found), *hits], axis=0)
        return found

    def equal_to(self, key: Key) -> Mask:
        """Return which rows have exactly this key, as plain text or a snapshot spells it."""
        found = np.ones(self._count, bool)
        for text, spelled, part in zip(self.texts, self._snapshot_texts, key, strict=True):
            if part is None:
                found &= ~is_valid(text)
                continue
            spellings = [text] if spelled is None else [text, spelled]
            found &= np.any([is_true(pc.equal(s, text_scalar(part))) for s in spellings], axis=0)
        return found

    @cached_property
    def _snapshot_texts(self) -> list[pa.Array | None]:
        """Each column as a snapshot spells it, if that adds a zone or zeros to the plain text."""
        tests = pa.types.is_temporal, pa.types.is_decimal, pa.types.is_floating
        return [as_text(c) if any(test(c.type) for test in tests) else None for c in self._columns]

    @cached_property
    def _lowercase_texts(self) -> list[pa.Array]:
        return list(map(pc.utf8_lower, self.texts))

    @cached_property
    def _joined_texts(self) -> pa.Array:
        parts = (each.cast(pa.large_string()) for each in self._lowercase_texts)
        boundary = text_scalar(_BOUNDARY).cast(pa.large_string())
        return pc.binary_join_element_wise(*parts, boundary, null_handling="replace")


def _spanning_pattern(word: str) -> str | None:
    """Return a pattern in which each separator of a word may also be the end of a column.

    It is None for a word without any. A word's first character is no separator, as in "-5".
    """
    first, *rest = re.split(f"(?<=.)( ?(?:{SEPARATOR}) ?)", word)
    pairs = zip(map(_escape, rest[::2]), map(_escape, rest[1::2]), strict=True)
    tail = "".join(f"(?:{separator}|{_BOUNDARY}){text}" for separator, text in pairs)
    return _escape(first) + tail if tail else None


def _escape(text: str) -> str:
    """Return a pattern that matches just this text, in the syntax of Arrow's RE2."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def _to_string(column: pa.Array) -> pa.Array:
    return column if column.type in key_text.STRINGS else as_text(column)


def _find_column(name: str, names: Sequence[str]) -> int:
    if not names:
        raise UsageError(f"{name[:60]!r} is no option of a query, and the model has no keys.")
    if name == "key" and len(names) == 1:
        return 0
    return names.index(require_column(name[:200], names, "key column"))


class _SortedIds(NamedTuple):
    """The key ids `ids` in the order of their keys."""

    ids: range
    width: int
    """How many arrays were compared. It falls when a column of numerals gains a word."""
    order: Ids


class KeyCatalog:
    """All keys of an engine, with their order and the last search cached.

    Its arrays are indexed by key id. Successive views share one catalog until a key is added.
    """

    def __init__(self, keys: KeyIndex, epoch: int) -> None:
        self._keys, self._ids = keys, keys.slots
        self._lineage = epoch, [column.type for column in keys.values(np.zeros(0, np.int32))]
        self._sorted: _SortedIds | None = None
        self._matched: tuple[object, Mask] | None = None
        self._ranks: dict[int, Floats] = {}

    def reuse(self, earlier: "KeyCatalog") -> "KeyCatalog":
        """Return `earlier` if it has the same keys, or else this with what it had sorted."""
        if earlier._lineage != self._lineage:
            return self
        self._sorted = earlier._sorted
        return earlier if earlier._ids == self._ids else self

    @property
    def order(self) -> Ids:
        """The key ids, in the order of the keys."""
        if not (known := self._sorted) or known.ids != self._ids:
            known = self._sorted = self._sort(known)
        return known.order

    def ranks(self, place: int) -> Floats:
        """Return each key's rank by one column, or NaN where that is null."""
        if place not in self._ranks:
            column = self._columns[place]
            if len(self._columns) == 1:
                ranks = np.argsort(self.order)
            else:
                coded = pc.dictionary_encode(column, "encode")
                codes = view_values(coded.indices, np.int32)
                ranks = np.argsort(sort_order([coded.dictionary]))[codes]
            ranks = np.where(is_valid(column), ranks, np.nan)
            self._ranks[place] = np.concatenate([np.zeros(self._ids.start), ranks])
        return self._ranks[place]

    def matching(self, names: Sequence[str], query: Query) -> Mask:
        asked = query.keys, query.search
        if not (known := self._matched) or known[0] != asked:
            known = self._matched = asked, self._by_id(self._filter.matching(names, query))
        return known[1]

    def equal_to(self, key: Key) -> Mask:
        return self._by_id(self._filter.equal_to(key))

    def _by_id(self, found: Mask) -> Mask:
        return np.concatenate([np.zeros(self._ids.start, bool), found])

    @cached_property
    def _columns(self) -> list[pa.Array]:
        return self._keys.values(np.arange(self._ids.start, self._ids.stop, dtype=np.int32))

    @cached_property
    def _filter(self) -> KeyFilter:
        return KeyFilter(self._columns, len(self._ids))

    def _sort(self, known: _SortedIds | None) -> _SortedIds:
        """Sort the keys. A few new ones are inserted, since a million take a second to sort."""
        ids, keys = self._ids, sort_keys(self._columns)
        if known and known.width == len(keys) and 8 * (len(ids) - len(known.ids)) < len(ids):
            new = np.r_[ids.start : known.ids.start, known.ids.stop : ids.stop] - ids.start
            plain = [(str(place), "ascending") for place in range(len(keys))]
            table = pa.Table.from_arrays(_take_rows(keys, new), [name for name, _ in plain])
            new = new[view_values(pc.sort_indices(table, plain), np.int64)]
            old = known.order - ids.start
            order = np.insert(old, _search_sorted(keys, old, new), new)
        else:
            order = sort_order(self._columns).astype(np.int32)
        return _SortedIds(ids, len(keys), order + ids.start)


def _take_rows(keys: Sequence[pa.Array], rows: Positions | Ids) -> list[pa.Array]:
    return [key.take(from_numpy(rows)) for key in keys]


def _search_sorted(keys: Sequence[pa.Array], old: Ids, new: Positions) -> Positions:
    """Return how many of the sorted `old` rows precede each `new` row, by binary search."""
    counts, sought = np.zeros(len(new), np.int64), _take_rows(keys, new)
    for bit in reversed(range(len(old).bit_length())):
        tried = np.minimum(counts + (1 << bit), len(old))
        counts = np.where(_precedes(_take_rows(keys, old[tried - 1]), sought), tried, counts)
    return counts


def _precedes(first: Sequence[pa.Array], second: Sequence[pa.Array]) -> Mask:
    """Compare rows of several columns lexicographically."""
    precedes = np.zeros(len(first[0]), bool)
    for one, other in zip(first[::-1], second[::-1], strict=True):
        precedes = _is_less(one, other) | (precedes & ~_is_less(other, one))
    return precedes


def _is_less(one: pa.Array, other: pa.Array) -> Mask:
    """Compare as Arrow sorts: values, then NaN, then null."""
    own, theirs = (2 * ~is_valid(c) + is_true(pc.not_equal(c, c)) for c in (one, other))
    is_less: Mask = is_true(pc.less(one, other)) | (own < theirs)
    return is_less
