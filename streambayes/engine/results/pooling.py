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
from streambayes.engine.keys.key_types import narrow_offsets
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.results.blocks import StateBuilder, concat_trees, map_blocks, with_nulls
from streambayes.engine.results.columns import avoid_clashes
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.route.slot_map import SlotMap
from streambayes.engine.time.clock import Clock
from streambayes.io.arrays import Positions, from_numpy, from_texts
from streambayes.models.pooling.learning import Z_SCORES, learn_priors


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


class Pool:
    """The priors learned from the rows of all keys.

    A group is the keys that agree in the key `columns`, within one window. Most keys get their
    group's prior. A key that weighs much in its group gets one of its own, learned without it.
    """

    def __init__(
        self,
        slot_map: SlotMap,
        clock: Clock,
        rows: ResultRows,
        builder: StateBuilder,
        columns: Sequence[int],
    ) -> None:
        self._slot_map, self._clock, self._columns = slot_map, clock, columns
        keys, (ids, numbers) = slot_map.keys, self._owners(rows)
        self._index = KeyIndex([keys.names[place] for place in columns])
        self._id_room = keys.slots.stop
        self._group_ids = np.zeros(self._id_room, np.int64)
        """By key id, the id of the key's values in the columns of the groups."""
        if columns:
            values = keys.values(ids)
            self._group_ids[ids] = self._index.assign([values[c] for c in columns], len(ids))
        self._windows, window = _distinct(numbers)
        self._groups, group = _distinct(self._group_ids[ids] * len(self._windows) + window)
        self._sizes = np.bincount(group, minlength=len(self._groups))
        describe = partial(_hierarchies, builder)
        given = builder.prepare(rows)[1]
        hierarchy = concat_trees(map_blocks(describe, rows.summaries, rows.slots, given))
        self._names = hierarchy.names
        self._learned = learn_priors(hierarchy, group, len(self._groups))
        has_own = self._learned.prior_of_key >= len(self._groups)
        codes = (window * self._id_room + ids)[has_own]
        self._own_codes = np.sort(codes)
        self._own_priors = self._learned.prior_of_key[has_own][codes.argsort()]

    def priors(self, rows: ResultRows) -> PooledPriors:
        """Return the prior of each row, whose key has been seen."""
        ids, numbers = self._owners(rows)
        window = _find(self._windows, numbers)
        places = self._group_priors(self._group_ids[ids], window if self._slot_map.windows else 0)
        own = _find(self._own_codes, window * self._id_room + ids)
        places[own >= 0] = self._own_priors[own[own >= 0]]
        return PooledPriors(self._learned.priors, places)

    def priors_for_new_rows(self, keys: Sequence[pa.Array], seen: ResultRows) -> PooledPriors:
        """Return the prior of rows with these key columns. `seen` has their slots, or `NO_SLOT`."""
        groups = self._index.find([keys[place] for place in self._columns], len(seen.slots))
        window = np.int64(0) if seen.owners is None else _find(self._windows, seen.owners[:, 1])
        places = self._group_priors(np.where(window < 0, -1, groups), window)
        known = np.flatnonzero(seen.slots >= 0)
        places[known] = self.priors(seen.take(known)).places
        return PooledPriors(self._learned.priors, places)

    def to_table(self, by: Sequence[str], level: float) -> pa.Table:
        """Return a row for each group and parameter of its prior."""
        from scipy.special import ndtri

        ids, window = np.divmod(self._groups, max(len(self._windows), 1))
        names = avoid_clashes([by[place] for place in self._columns], ["keys", "median"])
        columns = dict(zip(names, self._index.values(ids.astype(np.int32)), strict=True))
        if windows := self._slot_map.windows:
            columns |= windows.columns(self._windows[window], self._clock)
        order = sort_order(list(columns.values())) if columns else np.arange(len(ids))
        group, parameter = np.repeat(order, len(self._names)), np.arange(len(self._names))
        arrays = {name: narrow_offsets(c.take(from_numpy(group))) for name, c in columns.items()}
        arrays["parameter"] = from_texts(self._names).take(from_numpy(np.tile(parameter, len(ids))))
        arrays["keys"] = from_numpy(self._sizes[group])
        quantiles = self._learned.quantiles[order].reshape(-1, len(Z_SCORES))
        reach = ndtri((1 + level) / 2)
        for name, score in (("median", 0), ("lower", -reach), ("upper", reach)):
            shares = [np.interp(score, Z_SCORES, row) for row in np.eye(len(Z_SCORES))]
            arrays |= with_nulls({name: quantiles @ shares})
        return pa.Table.from_arrays(list(arrays.values()), list(arrays))

    def _owners(self, rows: ResultRows) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return each row's key id and window number."""
        if rows.owners is not None:
            return rows.owners[:, 0].astype(np.int32), rows.owners[:, 1]
        slot_map, windows = self._slot_map, self._slot_map.windows
        stride = windows.stride if windows else 1
        return slot_map.key_ids(rows.slots), slot_map.panes(rows.slots) // stride

    def _group_priors(self, ids: NDArray[Any], window: Any) -> Positions:
        """Return the places of the groups' priors. A new group's is after them all."""
        found = _find(self._groups, ids.astype(np.int64) * max(len(self._windows), 1) + window)
        return np.where(found < 0, len(self._groups), found)


def _distinct(values: NDArray[Any]) -> tuple[NDArray[Any], Positions]:
    if (values == values[:1]).all():
        return values[:1], np.zeros(len(values), np.int64)
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, places


def _find(ordered: NDArray[Any], values: NDArray[Any]) -> Positions:
    """Return each value's place, or -1."""
    if not len(ordered):
        return np.full(len(values), -1)
    places = np.minimum(ordered.searchsorted(values), len(ordered) - 1)
    return np.where(ordered[places] == values, places, -1)


@jax.jit
def _hierarchies(builder: StateBuilder, summaries: Any, times: Any) -> Any:
    return jax.vmap(lambda *key: builder.state(*key).hierarchy())(summaries, times)
