"""Rows that an engine rejects, and the reasons, which are put into words only when asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.errors import DataError
from streambayes.io.arrays import Mask, Positions, as_text
from streambayes.io.columns.column import InvalidCells
from streambayes.io.write.escaping import escape_controls

_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class BadRow:
    """A row that an engine could not use, and why.

    Args:
        position: The row's place in what was passed to `update`, counting from 0. In a file it is
            the row's number there, and `reason` names the file.
        column: The column or expression that is at fault.
        value: What it held, as text.
        reason: A sentence that says what is wrong.

    Example:
        >>> import streambayes as sb
        >>> (row,) = sb.Engine("normal", value="x").update({"x": ["1", "one"]}, skip_bad=True)
        >>> row.position, row.value
        (1, 'one')
    """

    position: int
    column: str
    value: str
    reason: str

    def describe(self) -> str:
        """Say where the row is, and what is wrong with it."""
        return f"Row {self.position}, counting from 0: {self.reason}"


class NoRoomRow(BadRow):
    """A sound row that a live engine turned away at its limit on keys or memory."""


class ExcessRow(NoRoomRow):
    """A row of a batch with more new categories than there is memory for."""


class BadRowError(DataError):
    """The error for the first bad row of an update, which therefore changed nothing.

    Args:
        row: The bad row. It is kept as `row`.

    Example:
        >>> print(BadRowError(BadRow(2, "x", "one", "x is 'one', which is not a number.")))
        Row 2, counting from 0: x is 'one', which is not a number.
    """

    can_be_set_aside = True

    def __init__(self, row: BadRow) -> None:
        super().__init__(row)
        self.row = row

    def __str__(self) -> str:
        return self.row.describe()


@dataclass(frozen=True)
class Rejection:
    """Rows that are rejected for one reason. `ending` completes "<column> is <value>, …"."""

    column: str
    rows: Positions
    values: pa.Array
    ending: str
    is_late: bool = False
    kind: type[BadRow] = BadRow

    @classmethod
    def of(cls, cells: InvalidCells, advice: str = "") -> Self:
        ending = f"which {cells.problem.removesuffix('.')}. {advice or cells.advice}"
        return cls(cells.column, cells.rows, cells.values, ending)


def iter_bad_rows(rejections: list[Rejection], kept: Mask | None, offset: int) -> Iterator[BadRow]:
    """Yield the rejected rows that are `kept`, in order, each with the first reason found."""
    if not rejections:
        return
    rows = np.concatenate([rejection.rows for rejection in rejections])
    owners = np.repeat(np.arange(len(rejections)), [len(each.rows) for each in rejections])
    values = pa.concat_arrays([as_text(rejection.values) for rejection in rejections])
    for i in np.unique(rows, return_index=True)[1].tolist():
        if kept is None or kept[rows[i]]:
            rejection, value = rejections[owners[i]], values[i].as_py() or ""
            shown = escape_controls(value[:_SHOWN_CHARACTERS])
            shown += "…" * (len(value) > _SHOWN_CHARACTERS)
            if not (rejection.is_late or pa.types.is_floating(rejection.values.type)):
                shown = f"'{shown}'"
            reason = f"{rejection.column} is {shown}, {rejection.ending.strip()}"
            yield rejection.kind(offset + int(rows[i]), rejection.column, value, reason)
