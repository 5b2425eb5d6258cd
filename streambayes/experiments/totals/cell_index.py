"""Numbers the cells. A cell is the units of one arm that were enrolled in one period."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hash_tables import IntegerTable
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.index import pack_pairs
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.errors import LimitError
from streambayes.experiments.totals.arm_index import (
    ArmLayout,
    list_pairs,
    restore_pairs,
    take_ranges,
)
from streambayes.io.arrays import Positions, from_numpy
from streambayes.spelling import opt

MOST_CELLS = 20_000_000


@dataclass(frozen=True)
class CellLayout:
    """Says what each cell belongs to. Cells count from 1, as arms do."""

    arms: ArmLayout
    arm: Ids
    period: Ids
    label: Ids
    experiment: Ids
    first: Ids
    """Each arm's cell in period 0, which every arm has."""
    order: Positions
    """The cells that can get units, in the order of their arms and then by period."""
    starts: Positions

    def cells_of(self, experiments: Positions) -> Positions:
        """List the cells of some experiments."""
        return take_ranges(self.order, self.starts, experiments)


class CellIndex:
    """Maps an arm and a period to their cell. With one period, a cell has its arm's number."""

    def __init__(self, arms: ArmLayout) -> None:
        self._cells = IntegerTable()
        self.layout = self._build_layout(arms)

    def follow(self, arms: ArmLayout) -> None:
        """Give each new arm its first cell."""
        if arms is not self.layout.arms:
            self.layout = self._build_layout(arms)

    def assign(self, arms: Ids, periods: Ids | None) -> Ids:
        """Return the cell of each arm and period, and add those that are new. Arm 0 has cell 0."""
        cells = self.layout.first.take(arms)
        if periods is not None and len(rows := np.flatnonzero((periods > 0) & (arms > 0))):
            cells[rows] = self._cells.assign(pack_pairs(arms[rows], periods[rows]))
            if self._cells.size > MOST_CELLS:
                raise LimitError(
                    f"There are more than {MOST_CELLS:,} periods over all variants and segments. "
                    f"Give fewer {opt.by} columns, or state the shares with {opt.split}."
                )
            if self._cells.size >= len(self.layout.arm):
                self.layout = self._build_layout(self.layout.arms)
        return cells

    def savepoint(self) -> Undo:
        """Return a function that forgets the cells that are added from now on."""
        layout = self.layout
        return undo_all(lambda: setattr(self, "layout", layout), self._cells.savepoint())

    def copy(self) -> Self:
        """Return a copy to read or store, which must not be given rows."""
        return copy(self)

    def to_arrow(self) -> dict[str, pa.Table]:
        """Return the index's table in a checkpoint."""
        columns = [from_numpy(ids[1:]) for ids in (self.layout.arm, self.layout.period)]
        return {"cells": pa.Table.from_arrays(columns, ["arm", "period"])}

    def restore(self, stored: Mapping[str, pa.Table], arms: ArmLayout) -> None:
        """Fill an empty index. A checkpoint without cells has one for each arm."""
        if len(stored.get("cells", ())):
            restore_pairs(self._cells, stored["cells"])
        self.layout = self._build_layout(arms)

    def _build_layout(self, arms: ArmLayout) -> CellLayout:
        first = np.arange(len(arms.label), dtype=np.int32)
        if len(first) > 1:
            first[1:] = self._cells.assign(pack_pairs(first[1:], np.zeros_like(first[1:])))
        arm, period = (np.insert(ids, 0, 0) for ids in list_pairs(self._cells))
        experiment = arms.experiment[arm]
        order = np.flatnonzero(arms.parents[-1, arm])
        order = order[np.argsort(arms.place[arm[order]], kind="stable")]
        sizes = np.bincount(experiment[order], minlength=len(arms.starts) - 1)
        starts = np.append(0, np.cumsum(sizes))
        return CellLayout(arms, arm, period, arms.label[arm], experiment, first, order, starts)
