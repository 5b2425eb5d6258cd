"""The priors that an engine's keys have taught it, and which of them each row of a result gets."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.results.blocks import StateBuilder, concat_trees, map_blocks
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.route.slot_map import SlotMap
from streambayes.engine.time.clock import Clock
from streambayes.io.arrays import Positions
from streambayes.models.pooling.learning import join_priors, own_priors
from streambayes.models.pooling.nested.learning import learn_nested
from streambayes.models.pooling.nested.tree import Tree


class PoolCache:
    """Keeps an engine's latest `Pool`, since all views of one moment need the same."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: tuple[Hashable, Pool] | None = None

    def get(self, moment: Hashable, learn: Callable[[], "Pool"]) -> "Pool":
        with self._lock:
            if self._latest is None or self._latest[0] != moment:
                self._latest = moment, learn()
            return self._latest[1]


@dataclass(frozen=True)
class PooledPriors:
    """The prior of each row of a result, as its place in a `table`. They are copied in blocks."""

    table: NDArray[Any]
    places: Positions

    def __getitem__(self, block: slice) -> NDArray[Any]:
        return self.table[self.places[block]]


@dataclass(frozen=True)
class Groups:
    """The groups at one depth: the keys that agree in some key `columns`, within one window."""

    columns: Sequence[int]
    index: KeyIndex
    """Gives an id to each set of values that those columns have."""
    codes: NDArray[Any]
    """Each group's id times the number of windows, plus the place of its window. They rise."""


class Pool:
    """The priors learned from the rows of all keys.

    The keys of a window are a tree. Its root is the whole, and each of the key `columns` in turn
    splits the groups further. A key that has not been seen gets the prior of its nearest group.
    """

    def __init__(
        self,
        slot_map: SlotMap,
        clock: Clock,
        rows: ResultRows,
        builder: StateBuilder,
        columns: Sequence[int],
    ) -> None:
        self.slot_map, self.clock = slot_map, clock
        ids, numbers = self._owners(rows)
        self.windows, window = _distinct(numbers)
        self.depths, self.tree = _nest(slot_map.keys, ids, window, len(self.windows), columns)
        describe = partial(_hierarchies, builder)
        given = builder.prepare(rows)[1]
        self.hierarchy = concat_trees(map_blocks(describe, rows.summaries, rows.slots, given))
        self.learned = learn_nested(self.hierarchy, self.tree)
        self._id_room = slot_map.keys.slots.stop
        codes = window * self._id_room + ids
        order = np.argsort(codes, kind="stable")
        self._codes, self._prior_of_code = codes[order], self.learned.prior_of_key[order]

    def priors(self, rows: ResultRows) -> PooledPriors:
        """Return the prior of each row, whose key has been seen."""
        ids, numbers = self._owners(rows)
        window = _find(self.windows, numbers)
        own = self._own_priors(ids, window)
        if (own >= 0).all():
            return PooledPriors(self.learned.priors, own)
        window = window if self.slot_map.windows else 0 * window
        return self._or_of_groups(own, self.slot_map.keys.values(ids), window)

    def priors_for_new_rows(self, keys: Sequence[pa.Array], seen: ResultRows) -> PooledPriors:
        """Return the prior of rows with these key columns. `seen` has their slots, or `NO_SLOT`."""
        numbers = 0 * seen.slots if seen.owners is None else seen.owners[:, 1]
        window, own = _find(self.windows, numbers), np.full(len(numbers), -1)
        known = np.flatnonzero(seen.slots >= 0)
        own[known] = self._own_priors(self._owners(seen.take(known))[0], window[known])
        if (own >= 0).all():
            return PooledPriors(self.learned.priors, own)
        return self._or_of_groups(own, keys, window)

    def _owners(self, rows: ResultRows) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return each row's key id and window number."""
        if rows.owners is not None:
            return rows.owners[:, 0].astype(np.int32), rows.owners[:, 1]
        slot_map, windows = self.slot_map, self.slot_map.windows
        stride = windows.stride if windows else 1
        return slot_map.key_ids(rows.slots), slot_map.panes(rows.slots) // stride

    def _own_priors(self, ids: NDArray[Any], window: Positions) -> Positions:
        """Return the place of each key's prior in that window, or -1 if it has no events there."""
        found = _find(self._codes, window * self._id_room + ids)
        return np.append(self._prior_of_code, -1)[found]

    def _or_of_groups(
        self, own: Positions, keys: Sequence[pa.Array], window: Positions
    ) -> PooledPriors:
        """Return the rows' `own` priors, and for a row without one that of its nearest group."""
        group = window.copy()
        for first, depth in zip(self.tree.starts[1:], self.depths[1:], strict=False):
            ids = depth.index.find([keys[place] for place in depth.columns], len(own))
            found = _find(depth.codes, ids.astype(np.int64) * len(self.windows) + window)
            group = np.where((found < 0) | (window < 0), group, first + found)
        has_own, has_group = own >= 0, (own < 0) & (group >= 0)
        owns, of_own = np.unique(own[has_own], return_inverse=True)
        groups, of_group = np.unique(group[has_group], return_inverse=True)
        places = np.full(len(own), len(owns) + len(groups))
        places[has_own], places[has_group] = of_own, len(owns) + of_group
        unpooled = own_priors(1, 1, self.hierarchy.prior_width)
        tables = self.learned.priors[owns], self.learned.new_key_priors[groups], unpooled
        return PooledPriors(join_priors(tables), places)


def _nest(
    keys: KeyIndex, ids: NDArray[Any], window: Positions, windows: int, columns: Sequence[int]
) -> tuple[list[Groups], Tree]:
    """Return the groups at each depth, and for each window the tree of its keys."""
    every = keys.values(ids) if columns else []
    values = [every[place] for place in columns]
    depths: list[Groups] = []
    parents: list[Positions] = []
    for depth in range(len(columns), 0, -1):
        index = KeyIndex([keys.names[place] for place in columns[:depth]])
        group_ids = index.assign(values[:depth], len(window)).astype(np.int64)
        codes, parent = _distinct(group_ids * windows + window)
        depths.insert(0, Groups(columns[:depth], index, codes))
        parents.insert(0, parent)
        group_ids, window = np.divmod(codes, max(windows, 1))
        values = index.values(group_ids.astype(np.int32))
    wholes = Groups((), KeyIndex([]), np.arange(windows))
    return [wholes, *depths], Tree((window, *parents), windows)


def _distinct(values: NDArray[Any]) -> tuple[NDArray[Any], Positions]:
    if (values == values[:1]).all():
        return values[:1], np.zeros(len(values), np.int64)
    if 0 <= values.min() <= values.max() < len(values):
        is_present = np.bincount(values) > 0
        return np.flatnonzero(is_present), (is_present.cumsum() - 1)[values]
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, places


def _find(ordered: NDArray[Any], values: NDArray[Any]) -> Positions:
    """Return each value's place, or -1."""
    if not len(ordered):
        return np.full(len(values), -1)
    if ordered[-1] - ordered[0] == len(ordered) - 1:
        return np.where((values >= ordered[0]) & (values <= ordered[-1]), values - ordered[0], -1)
    places = np.minimum(ordered.searchsorted(values), len(ordered) - 1)
    return np.where(ordered[places] == values, places, -1)


@jax.jit
def _hierarchies(builder: StateBuilder, summaries: Any, times: Any) -> Any:
    return jax.vmap(lambda *key: builder.state(*key).hierarchy())(summaries, times)
