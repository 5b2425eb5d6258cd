"""Finds the keys and windows that a query is about, in the order of a snapshot."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from streambayes.engine.keys.hashing import NO_SLOT, Ids
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.results.view import EngineView, ViewVersion
from streambayes.io.arrays import Mask, is_true, is_valid
from streambayes.models.core.inputs import NO_TIME
from streambayes.server.query.keys import KeyCatalog, KeyFilter

_FEW = 16
"""Up to one slot in this many, sorting the chosen keys is quicker than scanning all in order."""


class KeySelection:
    """Turns a mask of keys into the `ResultRows` of their slots.

    Many rows are unlabelled: they have no key columns, since most of them are never shown.
    """

    def __init__(self, engine: EngineView, keys: KeyCatalog) -> None:
        self._engine, self._keys, self._slot_map = engine, keys, engine.slot_map

    def select(self, wanted: Mask | None, since: ViewVersion | None, *, latest: bool) -> ResultRows:
        """Return the slots of the `wanted` key ids, or only those changed `since` a version.

        With `latest`, each key keeps one window.
        """
        engine, windows = self._engine, self._slot_map.windows
        slots = self._filter(engine.slots, wanted)
        if self._slot_map.has_empty_windows:
            return engine.rows_since(slots, since, present=latest)
        changed = None if since is None else engine.changed(slots, since)
        count = len(slots) if changed is None else changed.sum()
        is_sliding = windows is not None and windows.size > 1
        if is_sliding or not engine.spec.by or _FEW * count <= len(engine.slots):
            if windows and latest:
                return self._latest_windows(windows.size, slots, changed)
            return engine.rows(slots, changed)
        slots = self._filter(self._sorted_slots, wanted)
        if windows and latest:
            slots = slots[np.diff(self._slot_map.key_ids(slots), append=NO_SLOT) != 0]
        return self.unlabelled(slots if since is None else slots[engine.changed(slots, since)])

    def unlabelled(self, slots: Ids) -> ResultRows:
        """Return the rows of these slots without key columns."""
        times = np.broadcast_to(max(self._engine.clock.now, NO_TIME), len(slots))
        if windows := self._slot_map.windows:
            times = np.minimum(times, windows.edges(self._slot_map.panes(slots) + 1))
        return ResultRows({}, self._engine.summaries, slots, times)

    def labelled(self, rows: ResultRows) -> ResultRows:
        """Return the rows with their key and window columns."""
        if rows.columns:
            return rows
        keys = self._slot_map.keys.values(self._slot_map.key_ids(rows.slots))
        columns = dict(zip(self._engine.key_names, keys, strict=True))
        if windows := self._slot_map.windows:
            columns |= windows.columns(self._slot_map.panes(rows.slots), self._engine.clock)
        return replace(rows, columns=columns)

    def _filter(self, slots: Ids, wanted: Mask | None) -> Ids:
        return slots if wanted is None else slots.compress(wanted[self._slot_map.key_ids(slots)])

    @cached_property
    def _sorted_slots(self) -> Ids:
        """All live slots, ordered by key and then by window."""
        slot_map, slots, order = self._slot_map, self._engine.slots, self._keys.order
        by_id, ids = np.full(slot_map.keys.slots.stop, NO_SLOT), slot_map.key_ids(slots)
        if slot_map.windows:
            by_id[order] = np.arange(len(order))
            by_time = np.argsort(slot_map.panes(slots), kind="stable")
            places = np.sort(by_id[ids[by_time]] << 32 | np.arange(len(slots))) & 0xFFFFFFFF
            ordered: Ids = slots[by_time[places]]
        else:
            by_id[ids] = slots
            ordered = by_id[order].astype(np.int32)
        return ordered.compress(ordered != NO_SLOT)

    def _latest_windows(self, size: int, slots: Ids, changed: Mask | None) -> ResultRows:
        """Return, for each key, the earliest window of `size` panes that holds its last event."""
        ids, panes = self._slot_map.key_ids(slots), self._slot_map.panes(slots)
        last = np.full(self._slot_map.keys.slots.stop, np.iinfo(np.int64).min)
        np.maximum.at(last, ids, panes)
        kept = panes > last[ids] - size
        if changed is not None:
            kept &= np.isin(ids, ids[changed & kept])
        rows = self._engine.rows(slots[kept], (panes == last[ids])[kept])
        is_first = np.arange(len(rows.slots)) == 0
        keys = KeyFilter([rows.columns[name] for name in self._engine.key_names], len(is_first))
        for text in keys.texts:
            is_first[1:] |= is_true(pc.not_equal(text[1:], text[:-1])) | np.diff(is_valid(text))
        return rows.take(np.flatnonzero(is_first))
