"""Numbers the units. A *name* is a value of the column `unit`, and is a unit of each experiment."""

from collections.abc import Mapping
from copy import copy
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine import limits
from streambayes.engine.keys.hash_tables import IntegerTable
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.index import KeyColumn, pack_pairs, unpack_pairs
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.errors import LimitError
from streambayes.experiments.design.design import Design
from streambayes.experiments.totals.arm_index import list_pairs, restore_pairs
from streambayes.experiments.totals.linked_lists import LinkedLists
from streambayes.io.arrays import Mask, Positions, from_numpy
from streambayes.io.columns.numbers import Floats
from streambayes.spelling import opt


class UnitIndex:
    """Maps names to numbers, and exposures to units. With one experiment, a unit is its name."""

    def __init__(self, design: Design) -> None:
        self._design, self.has_several = design, bool(design.unit and design.experiment)
        self._names, self._enrolments = KeyColumn(design.unit or ""), IntegerTable()
        self._units_by_name = LinkedLists()

    @property
    def links(self) -> Floats:
        """The links from each unit to the one before it of the same name, if there can be any."""
        return self._units_by_name.links.values[: None if self.has_several else 0]

    def assign(self, values: pa.Array, experiments: Ids, is_exposure: Mask) -> tuple[Ids, Ids]:
        """Return each row's name and unit. An event gets the latest unit of its name."""
        units = names = self._names.assign(values)
        if self.has_several:
            known, units = self._enrolments.size, np.zeros(len(names), np.int32)
            if is_exposure.any():
                pairs = pack_pairs(experiments[is_exposure], names[is_exposure])
                units[is_exposure] = self._enrolments.assign(pairs)
            new = np.arange(known + 1, self._enrolments.size + 1, dtype=np.int32)
            self._units_by_name.append(unpack_pairs(self._enrolments.words(new))[1])
            units[~is_exposure] = self.latest(names[~is_exposure])
        require_room(max(self._names.size, self._enrolments.size))
        return names, units

    def latest(self, names: Ids) -> Ids:
        """Return the latest unit of each name, or 0. With one experiment it may be unexposed."""
        return self._units_by_name.latest(names) if self.has_several else names

    def expand(self, latest: Ids) -> tuple[Ids, Positions]:
        """List all units of some names, given the latest of each. Also say whose each unit is."""
        if self.has_several:
            return self._units_by_name.expand(latest)
        return latest[places := np.flatnonzero(latest)], places

    def join(self, names: Ids, scopes: Ids) -> tuple[Ids, Positions]:
        """List the units that some events belong to, and the event of each, in their order."""
        if not self.has_several:
            return self.expand(names)
        scoped = np.flatnonzero(scopes >= 0)
        own = self._enrolments.find(pack_pairs(scopes[scoped], names[scoped]))
        units, events = self.expand(self.latest(names) * (scopes < 0))
        order = np.argsort(events := np.append(events, scoped), kind="stable")
        return np.append(units, own)[order], events[order]

    def experiments(self, units: Ids) -> Ids:
        """Return the experiment of each unit, if there are several."""
        return unpack_pairs(self._enrolments.words(units))[0]

    def without(self, experiments: Positions, needed: Ids) -> tuple["UnitIndex", Positions, Ids]:
        """Drop the units of some experiments, and the names that neither the rest nor `needed` has.

        Returns the new index, the units that it kept, and each name's new number, or 0.
        """
        index, (owners, names) = UnitIndex(self._design), list_pairs(self._enrolments)
        kept, is_kept = (
            np.flatnonzero(~np.isin(owners, experiments)),
            np.zeros(self._names.size + 1, bool),
        )
        is_kept[names[kept]] = is_kept[needed] = True
        numbers = (np.cumsum(is_kept) * is_kept).astype(np.int32)
        index._names.assign(self._names.values(np.flatnonzero(is_kept).astype(np.int32)))
        index._enrolments.assign(pack_pairs(owners[kept], numbers[names[kept]]))
        index._units_by_name.append(numbers[names[kept]])
        return index, kept + 1, numbers

    def savepoint(self) -> Undo:
        """Return a function that forgets the names and units that are added from now on."""
        undos = self._names.savepoint(), self._enrolments.savepoint()
        return undo_all(*undos, self._units_by_name.savepoint())

    def copy(self) -> Self:
        """Return a copy to store, which must not be given rows."""
        index = copy(self)
        index._names, index._enrolments = self._names.freeze(), copy(self._enrolments)
        return index

    def to_arrow(self) -> dict[str, pa.Table]:
        """Return the index's tables in a checkpoint."""
        names = self._names.values(np.arange(1, self._names.size + 1, dtype=np.int32))
        enrolments = list(map(from_numpy, list_pairs(self._enrolments)))
        return {
            "names": pa.Table.from_arrays([names], ["unit"]),
            "enrolments": pa.Table.from_arrays(enrolments, ["experiment", "name"]),
        }

    def restore(self, stored: Mapping[str, pa.Table]) -> None:
        """Fill an empty index from the tables of a checkpoint."""
        self._names.assign(stored["names"]["unit"].combine_chunks())
        restore_pairs(self._enrolments, stored["enrolments"])
        self._units_by_name.append(list_pairs(self._enrolments)[1])


def require_room(units: int) -> None:
    """Raise if there are too many units to keep."""
    if units > limits.KEYS:
        raise LimitError(
            f"There are more than {limits.KEYS:,} units. Archive the experiments that have ended; "
            f"or sum the units up first, and give {opt.trials} or {opt.count}; or if each has one "
            f"row, give {opt.row_per_unit(True)}."
        )
