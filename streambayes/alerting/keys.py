"""Follows a model's keys from look to look, and names them in a way that outlasts their ids."""

from collections.abc import Collection, Sequence
from typing import Any
from weakref import ref

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.alerting.alerts import Key, finite
from streambayes.alerting.rules import Patterns, Rule
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.results.view import EngineView
from streambayes.io.arrays import (
    Mask,
    Positions,
    as_text,
    from_numpy,
    from_texts,
    is_true,
    is_valid,
)
from streambayes.io.columns.key_text import format_keys
from streambayes.io.columns.numbers import Floats

_PANE_MARK, _PANE_MARKS = 2.0**32, 2**20
_SAMPLE = 4096


class KeyColumns:
    """The key columns of `count` keys, of which there may be none."""

    def __init__(self, names: Sequence[str], columns: Sequence[pa.Array], count: int) -> None:
        self._names, self._columns, self._count = names, columns, count
        self._texts = [as_text(format_keys(column)) for column in columns]

    def matching(self, rule: Rule) -> Mask:
        """Return which keys pass a rule's `keys` and `except`."""
        excepted = self._match(rule.except_) if rule.except_ else np.zeros(self._count, bool)
        return self._match(rule.keys) & ~excepted

    def find(self, keys: Collection[Key]) -> dict[Key, int]:
        """Return the position of each of these keys that is here."""
        near = np.full(self._count, bool(keys))
        for name, texts in zip(self._names, self._texts, strict=True):
            near &= is_true(pc.is_in(texts, from_texts([dict(key).get(name) for key in keys])))
        places = np.flatnonzero(near)
        pairs = zip(self.describe(places), places.tolist(), strict=True)
        return {key: place for (key, _), place in pairs if key in keys}

    def describe(self, places: Positions) -> list[tuple[Key, dict[str, Any]]]:
        """Return some of the keys, each also as JSON gives it in a snapshot."""
        chosen = from_numpy(places)
        texts = [each.take(chosen).to_pylist() for each in self._texts]
        values = [_to_json(each.take(chosen)) for each in self._columns]
        return [
            (
                tuple((name, each[row]) for name, each in zip(self._names, texts, strict=True)),
                {name: each[row] for name, each in zip(self._names, values, strict=True)},
            )
            for row in range(len(places))
        ]

    def _match(self, patterns: Patterns) -> Mask:
        found = np.ones(self._count, bool)
        for name, values in patterns.items():
            texts = self._texts[self._names.index(name)]
            hits = is_true(pc.is_in(texts, from_texts(values)))
            for value in (each for each in values if "*" in each):
                like = value.translate({92: "\\\\", 37: "\\%", 95: "\\_", 42: "%"})
                hits |= is_true(pc.match_like(texts, like))
            found &= hits | ~is_valid(texts) if {"", "*"} & set(values) else hits
        return found


def _to_json(column: pa.Array) -> list[Any]:
    if pa.types.is_floating(column.type):
        return [None if each is None else finite(each) for each in column.to_pylist()]
    is_plain = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    return list((column if is_plain else as_text(column)).to_pylist())


class KeyTracker:
    """Knows, by key id, which keys have had events since they were last evaluated, and when.

    A key's `marks` change with each of its events, and are 0 while it has none or has expired.
    `heard` is the wall clock at the look that first saw the present mark.
    """

    def __init__(self) -> None:
        self.marks: Floats = np.zeros(0)
        self.heard: Floats = np.zeros(0)
        self.is_behind = False
        """Whether keys that have had events may still be waiting for `choose`."""
        self.unvisited = 0
        """How many keys have had no turn since `start_over`."""
        self._evaluated: Floats = np.zeros(0)
        self._recent: Floats = np.zeros(0)
        """The events of each key between the last two views, until it is evaluated."""
        self._index: KeyIndex | None = None
        self._names: Sequence[str] = ()
        self._lineage: object = None
        self._context: object = None
        self._view: ref[EngineView] | None = None
        self._cursor = self._unswept = 0

    def refresh(self, view: EngineView, owner: object, wall: float, window: int) -> bool:
        """Take in a view of the operator `owner`, and return whether ids have a new meaning.

        `window` is the number of the window in progress, if there are windows.
        """
        is_same = self._view is not None and self._view() is view
        is_renumbered = not is_same and self._take_marks(view, owner, wall)
        # An event in an earlier pane changes no mark, so with windows any event has all keys due.
        panes = view.slot_map.windows and (view.state.counts.used, view.slot_map.first_window)
        if (context := (view.version.context, window, panes)) != self._context:
            self._context, self._unswept = context, len(self.marks)
        return is_renumbered

    def start_over(self) -> None:
        """Have every key evaluated, as if none had been."""
        self._unswept = self.unvisited = len(self.marks)

    def choose(self, most: int) -> Ids:
        """Return about `most` ids that are due, which then count as evaluated.

        Those with most events since the last view come first, however many the others have piled up
        while they wait. Those take turns, so each is reached in time.
        """
        if not (self.is_behind or self._unswept):
            return np.zeros(0, np.int32)
        is_due, news, count = self.marks != self._evaluated, self._recent, len(self.marks)
        if np.count_nonzero(is_due) > most:
            self._unswept = count
            sample = news[:: max(count // _SAMPLE, 1)]
            ids = np.flatnonzero(news > np.quantile(sample, 1 - most / 4 / count))
            if len(ids) > most:
                ids = ids[np.argpartition(-news[ids], most // 2)[: most // 2]]
        else:
            ids = np.flatnonzero(is_due)
        if turns := min(self._unswept, most):
            ids = np.union1d(ids, (self._cursor + np.arange(turns)) % count)
            self._cursor, self._unswept = (self._cursor + turns) % count, self._unswept - turns
            self.unvisited = max(self.unvisited - turns, 0)
        self._evaluated[ids], is_due[ids], news[ids] = self.marks[ids], False, 0
        self.is_behind = bool(self.unvisited or is_due.any())
        return ids.astype(np.int32)

    def columns(self, ids: Ids) -> KeyColumns:
        """Return the key columns of some ids."""
        assert self._index
        return KeyColumns(self._names, self._index.values(ids), len(ids))

    def find(self, keys: Collection[Key]) -> dict[Key, int]:
        """Return the id of each of these keys that is known. It takes a pass over all keys."""
        assert self._index
        ids = _all_ids(self._index) if keys else np.zeros(0, np.int32)
        return {key: int(ids[place]) for key, place in self.columns(ids).find(keys).items()}

    def _take_marks(self, view: EngineView, owner: object, wall: float) -> bool:
        index, marks, earlier = view.slot_map.keys.freeze(), _mark_keys(view), self.marks
        lineage = owner, view.state.epoch
        if is_renumbered := lineage != self._lineage or len(marks) < len(earlier):
            earlier = self._renumber(index, len(marks), wall)
            self._evaluated, self._context = np.zeros(0), None
        self.heard = grow(self.heard, len(marks), wall)
        self._recent = np.abs(marks - grow(earlier, len(marks), 0))
        np.putmask(self.heard, self._recent > 0, wall)
        self.marks, self._evaluated = marks, grow(self._evaluated, len(marks), 0)
        self._index, self._names, self._lineage = index, view.key_names, lineage
        self._view, self.is_behind = ref(view), True
        return is_renumbered

    def _renumber(self, index: KeyIndex, count: int, wall: float) -> Floats:
        """Move `heard` to the ids of a new index, and return the earlier marks by those ids."""
        marks, heard = np.zeros(count), np.full(count, wall)
        if self._index and list(self._index.names) == list(index.names):
            old, new, both = _all_ids(self._index), _all_ids(index), KeyIndex(index.names)
            theirs = both.assign(self._index.values(old), len(old))
            ours = both.assign(index.values(new), len(new))
            former = np.full(both.slots.stop, -1)
            former[theirs] = old
            new, old = new[former[ours] >= 0], former[ours][former[ours] >= 0]
            marks[new], heard[new] = self.marks[old], self.heard[old]
        self.heard = heard
        return marks


def grow(array: NDArray[Any], count: int, blank: float) -> NDArray[Any]:
    """Return an array with `count` entries, of which the new ones are `blank`."""
    more = count - len(array)
    return np.concatenate([array, np.full(more, blank, array.dtype)]) if more else array


def _all_ids(index: KeyIndex) -> Ids:
    return np.arange(index.slots.start, index.slots.stop, dtype=np.int32)


def _mark_keys(view: EngineView) -> Floats:
    """Return the events of each key id, or with windows a mix of its last pane and its events."""
    slot_map, counts = view.slot_map, view.version.counts
    earlier, marks = float(view.spec.prior.summary.count), np.zeros(slot_map.keys.slots.stop)
    if not slot_map.frees_slots:
        known = slice(slot_map.slots.start, slot_map.slots.stop)
        np.subtract(counts[known], earlier, out=marks[known])
        return marks
    slots = view.slots[counts[view.slots] > earlier]
    ids, events = slot_map.key_ids(slots), counts[slots] - earlier
    if slot_map.windows:
        panes, latest = slot_map.panes(slots), np.full(len(marks), np.iinfo(np.int64).min)
        np.maximum.at(latest, ids, panes)
        is_last = panes == latest[ids]
        ids, events = ids[is_last], (panes % _PANE_MARKS * _PANE_MARK + events)[is_last]
    marks[ids] = events
    return marks
