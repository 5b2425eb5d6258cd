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

from streambayes.engine.columns import unclashed
from streambayes.engine.describing import StateMaker, in_blocks, with_nulls
from streambayes.engine.holdings import Holdings
from streambayes.engine.key_types import narrowed
from streambayes.engine.keys import Keys
from streambayes.engine.ordering import sort_order
from streambayes.engine.panes import Panes
from streambayes.engine.views import View
from streambayes.errors import UsageError
from streambayes.io.arrays import Positions, from_numpy, from_texts
from streambayes.io.names import find, require
from streambayes.models.model import Model
from streambayes.models.pooling.learning import SCORES, learn


class Pooling:
    """An engine's wish to pool, within the key columns at `places`. It keeps the latest `Pool`."""

    def __init__(self, places: Sequence[int]) -> None:
        self.places = places
        self._lock = threading.Lock()
        self._latest: tuple[Hashable, Pool] | None = None

    def pool(self, moment: Hashable, make: Callable[[], "Pool"]) -> "Pool":
        with self._lock:
            if self._latest is None or self._latest[0] != moment:
                self._latest = moment, make()
            return self._latest[1]


def with_groups(by: Sequence[str], pool_by: Sequence[str]) -> list[str]:
    """The key columns, after any columns of the groups that they lack.

    >>> with_groups(["Origin", "dest"], ["carrier", "origin"])
    ['carrier', 'Origin', 'dest']
    """
    return [*(name for name in dict.fromkeys(pool_by) if find(name, by) is None), *by]


def pooling_for(prior: Model, by: Sequence[str], pool_by: Sequence[str]) -> Pooling:
    if not prior.can("hierarchy"):
        raise UsageError(
            f"{prior.name} cannot pool with these options. --pool is for bernoulli, binomial, "
            "geometric, negative-binomial, poisson, and the conjugate normal and lognormal."
        )
    if prior.summary.count:
        raise UsageError("Pooling learns the prior, so give a state that has seen no events.")
    places = sorted({by.index(require(name, by)) for name in pool_by})
    if len(places) == len(by):
        raise UsageError(
            "Pooling shares a prior among keys, so --by needs a column"
            + (" that is not in --pool-by." if places else ".")
        )
    return Pooling(places)


@dataclass(frozen=True)
class Loans:
    """One for each row of a result, copied a block at a time."""

    table: NDArray[Any]
    rows: Positions

    def __getitem__(self, block: slice) -> NDArray[Any]:
        return self.table[self.rows[block]]


class Pool:
    """Learned from a view of `everything`. Each window has groups of its own."""

    def __init__(
        self, held: Holdings, everything: View, maker: StateMaker, places: Sequence[int]
    ) -> None:
        self._placement, self._clock, self._places = held.places.frozen(), held.clock, places
        keys, (ids, numbers) = held.places.keys, self._owners(everything)
        self._index = Keys([held.places.names[place] for place in places])
        self._id_room = keys.slots.stop
        self._kin = np.zeros(self._id_room, np.int64)
        """By key id, the number of the key's values in the columns of the groups."""
        if places:
            columns = keys.values(ids)
            self._kin[ids] = self._index.assign([columns[place] for place in places], len(ids))
        self._named = self._index.frozen()
        self._numbers, window = _distinct(numbers)
        self._groups, group = _distinct(self._kin[ids] * len(self._numbers) + window)
        self._sizes = np.bincount(group, minlength=len(self._groups))
        blocks = in_blocks(
            partial(_hierarchies, maker), everything.table, everything.slots, [everything.times]
        )
        hierarchy = jax.tree.map(lambda *leaves: np.concatenate(leaves), *blocks)
        self._names, self._learned = hierarchy.names, learn(hierarchy, group, len(self._groups))
        has_own = self._learned.loan_of_key >= len(self._groups)
        codes = (window * self._id_room + ids)[has_own]
        self._own_codes = np.sort(codes)
        self._own_loans = self._learned.loan_of_key[has_own][codes.argsort()]

    def loans(self, view: View) -> Loans:
        ids, numbers = self._owners(view)
        window = _find(self._numbers, numbers)
        rows = self._newcomers(self._kin[ids], window if self._has_windows else 0)
        own = _find(self._own_codes, window * self._id_room + ids)
        rows[own >= 0] = self._own_loans[own[own >= 0]]
        return Loans(self._learned.loans, rows)

    def loans_for(self, keys: Sequence[pa.Array], seen: View) -> Loans:
        """For rows with these key columns. `seen` has their slots, and -1 for a new key."""
        kin = self._index.find([keys[place] for place in self._places], len(seen.slots))
        rows, known = self._newcomers(kin, 0), np.flatnonzero(seen.slots >= 0)
        rows[known] = self.loans(seen.take(known)).rows
        return Loans(self._learned.loans, rows)

    def table(self, by: Sequence[str], level: float) -> pa.Table:
        """A row for each group and parameter of its prior."""
        from scipy.special import ndtri

        kin, window = np.divmod(self._groups, max(len(self._numbers), 1))
        names = unclashed([by[place] for place in self._places], ["keys", "median"])
        columns = dict(zip(names, self._named.values(kin.astype(np.int32)), strict=True))
        if isinstance(self._placement, Panes):
            columns |= self._placement.windows.columns(self._numbers[window], self._clock)
        order = sort_order(list(columns.values())) if columns else np.arange(len(kin))
        group, parameter = np.repeat(order, len(self._names)), np.arange(len(self._names))
        arrays = {name: narrowed(c.take(from_numpy(group))) for name, c in columns.items()}
        arrays["parameter"] = from_texts(self._names).take(from_numpy(np.tile(parameter, len(kin))))
        arrays["keys"] = from_numpy(self._sizes[group])
        quantiles = self._learned.quantiles[order].reshape(-1, len(SCORES))
        reach = ndtri((1 + level) / 2)
        for name, score in (("median", 0), ("lower", -reach), ("upper", reach)):
            shares = [np.interp(score, SCORES, row) for row in np.eye(len(SCORES))]
            arrays |= with_nulls({name: quantiles @ shares})
        return pa.Table.from_arrays(list(arrays.values()), list(arrays))

    @property
    def _has_windows(self) -> bool:
        return isinstance(self._placement, Panes)

    def _owners(self, view: View) -> tuple[NDArray[Any], NDArray[Any]]:
        if view.owners is not None:
            return view.owners[:, 0].astype(np.int32), view.owners[:, 1]
        placement, numbers = self._placement, np.zeros(len(view.slots), np.int64)
        if isinstance(placement, Panes):
            numbers = placement.panes(view.slots) // placement.windows.stride
        return placement.key_ids(view.slots), numbers

    def _newcomers(self, kin: NDArray[Any], window: Any) -> Positions:
        found = _find(self._groups, kin.astype(np.int64) * max(len(self._numbers), 1) + window)
        return np.where(found < 0, len(self._groups), found)


def _distinct(values: NDArray[Any]) -> tuple[NDArray[Any], Positions]:
    if (values == values[:1]).all():
        return values[:1], np.zeros(len(values), np.int64)
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, places


def _find(ordered: NDArray[Any], values: NDArray[Any]) -> Positions:
    """Each value's place, or -1."""
    if not len(ordered):
        return np.full(len(values), -1)
    places = np.minimum(ordered.searchsorted(values), len(ordered) - 1)
    return np.where(ordered[places] == values, places, -1)


@jax.jit
def _hierarchies(maker: StateMaker, summaries: Any, times: Any) -> Any:
    return jax.vmap(lambda *key: maker.state(*key).hierarchy())(summaries, times)
