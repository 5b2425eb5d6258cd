"""Runs the SQL of an expression on the rows of a batch."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.arrays import Mask, Positions
from streambayes.io.sql import database, integers
from streambayes.io.sql.inputs import NUMERIC, Column, Input

_FAILURES = (duckdb.Error, pa.ArrowException, OSError)


@dataclass(frozen=True)
class Part:
    """The values in some rows of a batch."""

    rows: Positions
    values: pa.Array


@dataclass(frozen=True)
class Cells:
    """For each input of a query, its column and what was read of it. `now` is in microseconds."""

    columns: Sequence[Column]
    values: Sequence[pa.Array]
    now: int = 0


@dataclass(frozen=True)
class Query:
    """SQL in which input i is called `_c{i}` and the wall clock `_wall`.

    Its whole numbers can be floats while all cells are below `safe_size`.
    """

    sql: str
    inputs: tuple[Input, ...]
    zone: str
    safe_size: float

    def check(self, empty: Cells) -> Part:
        """The result of no rows. Raises UsageError if the query cannot work in any row."""
        widths = [integers.BIGINT * (each.reading in NUMERIC) for each in self.inputs]
        table, source = self._table(empty, widths, rows := np.arange(0))
        try:
            # TRY admits no aggregate and nothing random.
            (result,) = database.query(f"SELECT TRY({self.sql}) FROM {source}", table, self.zone)
        except _FAILURES as error:
            raise UsageError(self._in_users_terms(database.reason(error))) from None
        return Part(rows, result)

    def run(self, cells: Cells, rows: Positions) -> tuple[list[Part], Positions]:
        """The values in some rows, and the rows in which it fails. A later part overrules."""
        parts: list[Part] = []
        # Where integers overflow, those that need not be exact are tried again as floats.
        for size in (self.safe_size, np.inf):
            codes = integers.widths(self.inputs, cells.columns, cells.values, size)
            failures = []
            for widths, group in groups_of(codes, rows):
                result, failed = self._execute(*self._table(cells, widths, group))
                parts.append(Part(group, result))
                failures.append(group[failed])
            rows = np.sort(np.concatenate(failures))
            if not len(rows) or all(each is None for each in codes):
                break
        return parts, rows

    def _table(
        self, cells: Cells, widths: list[int], rows: Positions
    ) -> tuple[pa.RecordBatch, str]:
        """The inputs in some rows, with numbers of these widths, and the FROM clause for them."""
        table, casts = {"_row": pa.nulls(len(rows), pa.bool_())}, []
        for place, width in enumerate(widths):
            name, column, values = f"_c{place}", cells.columns[place], cells.values[place]
            is_part = len(rows) < len(values)
            table[name] = values.take(arrays.from_numpy(rows)) if is_part else values
            if width != integers.FLOAT:
                column = column.take(rows) if is_part else column
                table[name] = integers.as_integers(column, table[name], width)
            if width == integers.HUGEINT:
                casts.append(f"{name}::HUGEINT AS {name}")
        if "_wall" in self.sql:
            clock = arrays.from_numpy(np.full(len(rows), cells.now))
            table["_wall"] = clock.view(pa.timestamp("us", "UTC"))
        source = f"(SELECT * REPLACE ({', '.join(casts)}) FROM batch)" if casts else "batch"
        return pa.RecordBatch.from_arrays(list(table.values()), list(table)), source

    def _execute(self, table: pa.RecordBatch, source: str) -> tuple[pa.Array, Mask]:
        """The values, and where they cannot be computed."""
        with suppress(*_FAILURES):
            (result,) = database.query(f"SELECT {self.sql} FROM {source}", table, self.zone)
            return result, np.zeros(len(table), np.bool_)
        with suppress(*_FAILURES):
            # A list is never NULL, which tells a row that fails from one whose value is NULL.
            tried = f"SELECT v[1], v IS NULL FROM (SELECT TRY([{self.sql}]) AS v FROM {source})"
            result, failed = database.query(tried, table, self.zone)
            return result, arrays.is_true(failed)
        # The expression does not suit cells of these kinds.
        return pa.nulls(len(table)), np.ones(len(table), np.bool_)

    def _in_users_terms(self, reason: str) -> str:
        if re.search("aggregate|volatile|UNNEST", reason):
            return "it must depend on its own row alone, with no aggregate and nothing random"
        names = {f"_c{place}": repr(".".join(each.path)) for place, each in enumerate(self.inputs)}
        return re.sub(r'"?\b(_c\d+)\b"?', lambda found: names.get(found[1], found[0]), reason)


def groups_of(
    codes: Sequence[NDArray[np.int8] | None], rows: Positions
) -> Iterator[tuple[list[int], Positions]]:
    """Each combination of codes that some rows have, and those rows. None is all zeros."""
    groups = [rows]
    for each in codes:
        if each is not None and (low := each.min()) != (high := each.max()):
            split = (
                group[each[group] == code] for group in groups for code in range(low, high + 1)
            )
            groups = [group for group in split if len(group)]
    for group in groups:
        yield [0 if each is None else int(each[group[0]]) for each in codes], group
