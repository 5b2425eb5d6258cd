"""The totals of rows that each belong to one unit, such as a user."""

from collections.abc import Mapping
from copy import copy
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine import limits
from streambayes.engine.keys.hash_tables import IntegerTable
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.index import KeyColumn, pack_pairs
from streambayes.engine.native import loops
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.errors import LimitError
from streambayes.experiments.design.design import Design
from streambayes.experiments.statistics.arms import ArmStatistics
from streambayes.experiments.totals import exact_sums
from streambayes.experiments.totals.arm_index import ArmLayout, list_pairs, restore_pairs
from streambayes.experiments.totals.columns import COMMON_COLUMNS, AddRows
from streambayes.experiments.totals.undo_table import UndoTable
from streambayes.experiments.validator import ValidRows
from streambayes.io.arrays import Positions, from_numpy
from streambayes.io.columns.numbers import Floats

_RULES = {"any": exact_sums.ANY, "first": exact_sums.FIRST}
_WORK_PER_NUMBER = 4
"""What a number costs the loop, in words of a key. It decides when the loop is worth compiling."""


def list_columns(design: Design) -> dict[str, float]:
    """Name the columns of an arm's totals, with their values in a new arm."""
    return COMMON_COLUMNS | {
        f"{name}_{place}": 0.0
        for place, metric in enumerate(design.metrics)
        for name in exact_sums.name_columns(len(metric.inputs))
    }


def compute_statistics(design: Design, totals: Floats, groups: Positions) -> list[ArmStatistics]:
    """Compute each metric's statistics, from the totals of some arms and the group of each."""
    return [
        exact_sums.compute_moments(metric, totals[:, column:], groups)
        for metric, (_, _, column) in zip(design.metrics, _locate_metrics(design), strict=True)
    ]


class UnitStore:
    """Holds each unit's arm and values, so that its later rows can correct the arm's totals.

    With `row_per_unit` nothing is kept of a unit, and all rows pass through row 0 of the table.
    """

    def __init__(self, design: Design) -> None:
        self._design, self._metrics = design, np.array(_locate_metrics(design), np.int64)
        self._names, self._enrolments = KeyColumn(design.unit or ""), IntegerTable()
        values = (f"value_{place}" for place in range(len(design.inputs)))
        self._units = UndoTable(dict.fromkeys(["arm", *values], 0.0))
        self._units.grow(1)

    def prepare_rows(
        self, rows: ValidRows, arms: Ids, layout: ArmLayout, totals: Floats
    ) -> AddRows:
        """Enrol a batch's units, and return a function that adds its rows to `totals`."""
        numbers = np.column_stack(rows.numbers)
        rules = np.array([_RULES.get(name, exact_sums.SUM) for name in rows.aggregations], np.int64)
        if rows.units is None:
            flags = numbers[:, rules == exact_sums.ANY]
            numbers[:, rules == exact_sums.ANY] = np.sign(np.abs(flags))
            units, rules[:] = np.zeros(len(rows), np.int32), exact_sums.FIRST
        else:
            units = self._enrol(rows.units, arms, layout)
        arms, units = loops.read_only(arms), loops.read_only(units)

        def add_rows(some: slice) -> None:
            given = arms[some], units[some], numbers[some], rules, self._metrics, layout.label
            work = _WORK_PER_NUMBER * numbers[some].size
            loops.run(exact_sums.add_unit_rows, work, *given, self._units.values, totals)

        return add_rows

    def savepoint(self) -> Undo:
        """Return a function that undoes all changes from now on."""
        parts = self._names, self._enrolments, self._units
        return undo_all(*(part.savepoint() for part in parts))

    def copy(self) -> Self:
        """Return a copy to store, which must not be given rows."""
        store = copy(self)
        store._names, store._enrolments = self._names.freeze(), copy(self._enrolments)
        store._units = self._units.copy()
        return store

    def to_arrow(self) -> dict[str, pa.Table]:
        """Return the units' tables in a checkpoint."""
        names = self._names.values(np.arange(1, self._names.size + 1, dtype=np.int32))
        enrolments = list(map(from_numpy, list_pairs(self._enrolments)))
        return {
            "names": pa.Table.from_arrays([names], ["unit"]),
            "enrolments": pa.Table.from_arrays(enrolments, ["experiment", "name"]),
            "units": self._units.to_arrow(),
        }

    def restore(self, stored: Mapping[str, pa.Table]) -> None:
        """Fill an empty store from the tables of a checkpoint."""
        self._names.assign(stored["names"]["unit"].combine_chunks())
        restore_pairs(self._enrolments, stored["enrolments"])
        self._units.restore(stored["units"])

    def _enrol(self, names: pa.Array, arms: Ids, layout: ArmLayout) -> Ids:
        """Return each row's unit. One user is a unit of each experiment that they are in."""
        units, count = self._names.assign(names), self._names.size
        if self._design.experiment:
            units = self._enrolments.assign(pack_pairs(layout.experiment.take(arms), units))
            count = self._enrolments.size
        if count > limits.KEYS:
            raise LimitError(
                f"There are more than {limits.KEYS:,} units. Sum them up first, and give --trials "
                "or --count; or if each has one row, give --row-per-unit."
            )
        self._units.grow(count + 1)
        self._units.save(units)
        return units


def _locate_metrics(design: Design) -> list[tuple[int, int, int]]:
    """Give each metric's first input, the input after its last, and its first column of totals."""
    places, first, column = [], 0, len(COMMON_COLUMNS)
    for count in (len(metric.inputs) for metric in design.metrics):
        places.append((first, first + count, column))
        first, column = first + count, column + len(exact_sums.name_columns(count))
    return places
