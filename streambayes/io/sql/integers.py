"""Which cells of a numeric input DuckDB gets as integers, and which as floats.

A text file does not say whether a column holds integers, so each cell's value decides. Floats are
exact below 2⁵³, so most rows can stay floats, and a batch is seldom split.
"""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.io import arrays
from streambayes.io.numerals import Floats, matches
from streambayes.io.sql import database
from streambayes.io.sql.database import Node
from streambayes.io.sql.inputs import NUMERIC, Column, Input

FLOAT, BIGINT, HUGEINT = range(3)
_EXACT = 2.0**53


def safe_size(tree: Node) -> float:
    """The size of cell below which floats compute every whole number in an expression exactly.

    >>> safe_size(database.parse("2 * x")) == 2**52
    True
    """
    factor, degree = _growth(tree)
    return float((_EXACT / factor) ** (1 / degree)) if degree and factor <= _EXACT else 0.0


def _growth(node: Node) -> tuple[float, int]:
    """A factor and a degree: with cells of up to x ≥ 1, the value is at most factor · x^degree."""
    if node["class"] == "COLUMN_REF":
        return 1.0, 1
    if node["class"] == "CONSTANT" and node["literal"]["kind"] == "INTEGER":
        return max(abs(float(node["literal"]["text"])), 1.0), 0
    factors, degrees = zip((1.0, 0), *map(_growth, database.children(node)), strict=True)
    if (function := database.function_of(node)) == "*":
        return math.prod(factors), sum(degrees)
    return sum(factors) if function in ("+", "-") else max(factors), max(degrees)


def widths(
    inputs: Sequence[Input], columns: Sequence[Column], values: Sequence[pa.Array], size: float
) -> list[NDArray[np.int8] | None]:
    """FLOAT, BIGINT or HUGEINT for each cell of each input, or None where it has no integers.

    A whole `number` is an integer only in a row where some cell reaches `size`.
    """
    large: arrays.Mask | bool = False
    for each, floats in zip(inputs, values, strict=True):
        if each.reading in NUMERIC:
            large = large | _is_large(floats, size)
    exact = {"exact": True, "integer": True} | ({"number": large} if np.any(large) else {})
    return [
        _cell_widths(column, floats, exact[each.reading]) if each.reading in exact else None
        for each, column, floats in zip(inputs, columns, values, strict=True)
    ]


def _is_large(floats: pa.Array, size: float) -> arrays.Mask:
    values = arrays.values_of(floats, np.float64)
    large: arrays.Mask = (values >= size) | (values <= -size)
    return large & arrays.is_valid(floats) if floats.null_count else large


def _cell_widths(column: Column, floats: pa.Array, exact: arrays.Mask | bool) -> NDArray[np.int8]:
    values = _zero_for_null(floats)
    whole, sizes = exact & (np.trunc(values) == values), np.abs(values)
    if not pa.types.is_integer(column.cells.type) and (rounded := whole & (sizes >= _EXACT)).any():
        whole[rounded] = _has_all_digits(column.take(np.flatnonzero(rounded)))
    return np.asarray(np.add(whole, whole & (sizes >= 2.0**63), dtype=np.int8))


def _zero_for_null(floats: pa.Array) -> Floats:
    values = arrays.values_of(floats, np.float64)
    return np.where(arrays.is_valid(floats), values, 0) if floats.null_count else values


def _has_all_digits(column: Column) -> arrays.Mask:
    if pa.types.is_floating(column.cells.type):
        return np.zeros(len(column.cells), np.bool_)
    return matches(column.text(), r"\s*[-+]?\d{1,38}\s*")


def as_integers(column: Column, floats: pa.Array, width: int) -> pa.Array:
    """Cells of this width as int64 or as decimals, with the digits that the floats have lost."""
    valid = arrays.is_valid(floats)
    if width == HUGEINT:
        return pc.utf8_trim_whitespace(column.text()).cast(pa.decimal128(38, 0))
    values = _zero_for_null(floats).astype(np.int64)
    if len(rows := np.flatnonzero(_is_large(floats, _EXACT))):
        cells = (large := column.take(rows)).cells
        if not pa.types.is_integer(cells.type):
            cells = pc.utf8_ltrim(pc.utf8_trim_whitespace(large.text()), "+")
        values[rows] = arrays.values_of(cells.cast(pa.int64()), np.int64)
    return arrays.from_numpy(values, valid)
