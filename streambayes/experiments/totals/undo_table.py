"""A growing table of numbers, whose changes cost no more to undo than to make."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine.native.memory import aligned_zeros
from streambayes.engine.state.undo import Undo
from streambayes.io.arrays import from_numpy, view_values
from streambayes.io.columns.numbers import Floats


class UndoTable:
    """Named columns of floats in one array, `values`, with an undo log of the rows that change.

    Unlike the engine's `UndoArray`, it changes in place and logs up to half of its rows. So a batch
    that touches a tenth of the units does not copy them all.

    Args:
        blanks: The names of the columns, with what each holds in a new row.
    """

    def __init__(self, blanks: Mapping[str, float]) -> None:
        self._names, self._blank = list(blanks), np.array(list(blanks.values()), np.float64)
        self.values: Floats = np.empty((0, len(blanks)))
        self._buffer = self.values
        self._log: list[tuple[NDArray[Any] | slice, Floats]] = []
        self._old_rows = self._log_budget = 0

    def __len__(self) -> int:
        return len(self.values)

    def grow(self, rows: int) -> None:
        """Add blank rows until there are this many. Earlier views of `values` may go stale."""
        if rows > len(self._buffer):
            self._buffer = aligned_zeros((max(rows, 2 * len(self._buffer)), len(self._blank)))
            self._buffer[: len(self)] = self.values
        self._buffer[len(self) : rows] = self._blank
        self.values = self._buffer[: max(rows, len(self))]

    def append(self, rows: Floats) -> None:
        """Add some rows at the end."""
        self.grow(len(self) + len(rows))
        self.values[len(self) - len(rows) :] = rows

    def save(self, rows: NDArray[Any] | None = None) -> None:
        """Log some rows, or all, before the caller changes them.

        Once half as many rows are logged as the table had, one copy of it all ends the logging.
        """
        if self._log_budget <= 0:
            return
        self._log_budget -= self._old_rows if rows is None else 2 * len(rows)
        if rows is None or self._log_budget <= 0:
            self._log.append((slice(self._old_rows), self.values[: self._old_rows].copy()))
        else:
            # Clipping is quicker than checking, and no row is out of range.
            self._log.append((rows.copy(), self.values.take(rows, axis=0, mode="clip")))

    def savepoint(self) -> Undo:
        """Return a function that undoes all changes from now on. It voids any earlier one."""
        self._log, self._old_rows, self._log_budget = [], len(self), len(self)

        def undo() -> None:
            while self._log:
                rows, values = self._log.pop()
                self.values[rows] = values
            self.values = self._buffer[: self._old_rows]

        return undo

    def copy(self, *, is_append_only: bool = False) -> Self:
        """Return a copy, which shares the rows of a table that never changes them."""
        table = copy(self)
        table.values = table._buffer = self.values if is_append_only else self.values.copy()
        table._log, table._log_budget = [], 0
        return table

    def to_arrow(self) -> pa.Table:
        """Return the table as a checkpoint holds it."""
        return pa.Table.from_arrays(list(map(from_numpy, self.values.T)), self._names)

    def restore(self, stored: pa.Table) -> None:
        """Take over a stored table. A column that it lacks stays blank."""
        self.save()
        self.grow(len(stored))
        for place, name in enumerate(self._names):
            if name in stored.column_names:
                self.values[:, place] = view_values(stored[name].combine_chunks(), np.float64)
