"""A column that is being parsed, and the record of its cells that cannot be."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from streambayes.io.arrays import Mask, Positions, as_text, decode_array, from_numpy, is_valid
from streambayes.io.columns.notation import DEFAULT_NOTATION, NumberNotation

_OPTIONAL = b"streambayes.optional"


@dataclass(frozen=True)
class InvalidCells:
    """The cells of one column that share one problem.

    Attributes:
        column: The name of the column, or the text of the expression.
        rows: The positions of the cells in their batch.
        values: The cells as text.
        problem: What is wrong, worded to follow "x is 'abc', which", as in "is not a number".
        advice: Whole sentences to follow the problem.
    """

    column: str
    rows: Positions
    values: pa.Array
    problem: str
    advice: str = ""


@dataclass(frozen=True)
class Column:
    """What every parser is given: a column's cells, and a list in which to record invalid ones.

    Several columns may share that list. `name` is for messages.
    """

    name: str
    cells: pa.Array
    notation: NumberNotation = DEFAULT_NOTATION
    invalid: list[InvalidCells] = field(default_factory=list)

    def with_cells(self, cells: pa.Array) -> "Column":
        """Return the same rows in another form. Their invalid cells go in the same list."""
        return Column(self.name, cells, self.notation, self.invalid)

    def take(self, rows: Positions) -> "Column":
        """Return some of the rows, with a list of their own."""
        return Column(self.name, self.cells.take(from_numpy(rows)), self.notation)

    def flag(self, bad: Mask, problem: str, advice: str = "") -> None:
        """Record the cells in the `bad` rows as invalid, if there are any."""
        if bad.any():
            rows = np.flatnonzero(bad)
            values = as_text(decode_array(self.cells).take(from_numpy(rows)))
            self.invalid.append(InvalidCells(self.name, rows, values, problem, advice))


def restrict_to_rows(invalid: list[InvalidCells], kept: Mask) -> list[InvalidCells]:
    """Return only those of the invalid cells that lie in the `kept` rows."""
    return [
        replace(f, rows=f.rows[inside], values=f.values.filter(from_numpy(inside)))
        for f in invalid
        if (inside := kept[f.rows]).any()
    ]


def make_optional_field(name: str, kind: pa.DataType) -> pa.Field:
    """Make a field whose nulls are rows that do not have it, as in JSON."""
    return pa.field(name, kind, metadata={_OPTIONAL: b"true"})


def as_table(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Make each optional field a plain one, or one of the null type if it has no value."""
    for place, each in enumerate(batch.schema):
        if _OPTIONAL in (each.metadata or {}):
            column = batch.column(place)
            column = pa.nulls(len(batch)) if column.null_count == len(batch) else column
            metadata = {key: value for key, value in each.metadata.items() if key != _OPTIONAL}
            batch = batch.set_column(
                place, pa.field(each.name, column.type, True, metadata), column
            )
    return batch


def find_rows_without(batch: pa.RecordBatch, names: Sequence[str]) -> Mask:
    """Find the rows that have none of these columns. An empty cell of a table is not such a row."""
    lacking = np.full(len(batch), bool(names))
    for each in map(batch.schema.field, names):
        if _OPTIONAL in (each.metadata or {}):
            lacking &= ~is_valid(batch.column(each.name))
        elif each.type != pa.null():
            lacking[:] = False
    return lacking
