"""The columns that a query is given, read by their values so that a file's types do not matter."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.io import arrays, key_text
from streambayes.io.faults import Fault, faults_at
from streambayes.io.notation import NULL_WORDS, Notation
from streambayes.io.numerals import Floats, is_one_of, matches, to_numbers
from streambayes.io.sql import kinds
from streambayes.io.times import TimeOptions, to_dates
from streambayes.io.zones import MICROSECONDS

Reading = Literal[
    "typed", "text", "trimmed", "boolean", "number", "exact", "integer", "time", "clock"
]
"""How a column is given to DuckDB. `typed` is as it is, and `trimmed` is text ready for a cast.

A `number` is a float wherever that gives what an integer would, `exact` is an integer wherever it
is whole, and an `integer` must be whole.
"""

_MICROSECONDS = (pa.timestamp("us"), pa.timestamp("us", "UTC"))
NUMERIC: frozenset[Reading] = frozenset({"number", "exact", "integer"})


@dataclass(frozen=True)
class Input:
    """One reading of a column, or of a field of a struct column.

    If it is `lenient`, a cell that cannot be read is NULL, and not a fault.
    """

    path: tuple[str, ...]
    reading: Reading
    lenient: bool = False


@dataclass(frozen=True)
class Column:
    """A column of a batch, without dictionary or other encoding."""

    name: str
    cells: pa.Array
    notation: Notation

    def take(self, rows: arrays.Positions) -> "Column":
        return Column(self.name, self.cells.take(arrays.from_numpy(rows)), self.notation)

    def text(self) -> pa.Array:
        """As written, or for typed cells as their keys are spelled."""
        if kinds.of_arrow_type(self.cells.type) in ("unknown", "other", "interval"):
            return arrays.as_text(self.cells)
        return key_text.as_text(key_text.decoded(self.cells)).cast(pa.string())


def read(
    column: Column, wanted: Input, options: TimeOptions, present: Collection[str]
) -> tuple[pa.Array, list[Fault]]:
    """The cells, NULL where missing or faulty, and the faults. Numbers are floats.

    As text, the lower-case words in `present` are not missing.
    """
    name, notation = column.name, column.notation
    faults: list[Fault] = []
    if wanted.reading == "typed":
        return column.cells, faults
    if wanted.reading == "text":
        text = column.text()
        return _without(text, is_one_of(text, notation.missing_words(NULL_WORDS) - {*present})), []
    if wanted.reading == "trimmed":
        return _trimmed(column), faults
    if wanted.reading == "time":
        if options.zone is UTC and column.cells.type in _MICROSECONDS:
            return column.cells.view(_MICROSECONDS[0]), faults
        seconds, faults = to_dates(name, column.cells, notation, options)
        cells = _timestamps(seconds, options)
    elif wanted.reading == "clock":
        text = _trimmed(column)
        bad = arrays.is_valid(text) & ~matches(text, kinds.CLOCK)
        cells, faults = _without(text, bad), faults_at(bad, name, text, "is not a time of day")
    else:
        cells, faults = _numbers(column, wanted)
    return cells, [] if wanted.lenient else faults


def _trimmed(column: Column) -> pa.Array:
    if kinds.of_arrow_type(column.cells.type) == "number":
        absent = np.isnan(to_numbers(column.name, column.cells, column.notation)[0])
        return _without(column.text(), absent)
    text = column.text()
    return _without(pc.utf8_trim_whitespace(text), is_one_of(text, column.notation.missing_words()))


def _numbers(column: Column, wanted: Input) -> tuple[pa.Array, list[Fault]]:
    cells = column.cells
    if cells.type in (pa.float16(), pa.float32()):
        # By way of its shortest digits, so that the float32 for 0.1 is not more than 0.1.
        cells = cells.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    elif wanted.lenient and wanted.reading != "boolean" and arrays.has_offsets(cells.type):
        # Nothing here asks for a truth value, so NO is a word and not 0.
        cells = arrays.as_text(cells)
        cells = _without(cells, ~matches(cells, r"(?i).*\d.*|true|false"))
    values, faults = to_numbers(column.name, cells, column.notation)
    valid = ~np.isnan(values)
    if wanted.reading == "integer":
        broken = valid & ~(np.isfinite(values) & (np.trunc(values) == values))
        faults += faults_at(broken, column.name, cells, "is not a whole number")
        valid &= ~broken
    read = values != 0 if wanted.reading == "boolean" else values
    return arrays.from_numpy(read, None if valid.all() else valid), faults


def _timestamps(seconds: Floats, options: TimeOptions) -> pa.Array:
    """Instants. In UTC they have no zone, with which DuckDB computes several times faster."""
    valid = ~np.isnan(seconds)
    fraction, whole = np.modf(np.where(valid, seconds, 0))
    counts = whole.astype(np.int64) * MICROSECONDS + np.rint(fraction * 1e6).astype(np.int64)
    zone = None if options.zone is UTC else "UTC"
    return arrays.from_numpy(counts, valid).view(pa.timestamp("us", zone))


def _without(cells: pa.Array, dropped: arrays.Mask) -> pa.Array:
    if not dropped.any():
        return cells
    return pc.if_else(arrays.from_numpy(dropped), pa.nulls(1, cells.type)[0], cells)
