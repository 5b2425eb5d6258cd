"""Converts a caller's table, such as a dict or a pandas or Polars frame, to record batches."""

import os
import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.errors import ArgumentError, UsageError
from streambayes.io.read.chunks import empty_batch
from streambayes.progress import ProgressBar

_MAX_ROWS = 2**20
_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)
_NULL_SPELLINGS = {"None", "nan", "NaN", "<NA>", "NaT", "--"}
"""How the missing values of Python, NumPy and pandas print. The last is a masked one."""


def iter_batches(data: Any) -> Iterator[pa.RecordBatch]:
    """Yield a table's rows in batches of bounded size.

    There is always at least one batch, so that a table without rows still shows its columns.
    """
    if isinstance(data, pa.RecordBatch) and len(data) <= _MAX_ROWS:
        yield data
        return
    reader = _open_reader(data)
    empty = True
    for batch in reader:
        for start in range(0, len(batch), _MAX_ROWS):
            empty = False
            yield batch.slice(start, _MAX_ROWS)
    if empty:
        yield empty_batch(reader.schema)


def count_rows(data: Any) -> int | None:
    """Return the number of a table's rows, or None where it would take work to learn."""
    is_frame = is_pandas_frame(data) or is_instance(data, "polars", "DataFrame")
    return len(data) if is_frame or isinstance(data, pa.Table | pa.RecordBatch) else None


def is_pandas_frame(data: Any) -> bool:
    """Whether this is a pandas DataFrame."""
    return is_instance(data, "pandas", "DataFrame")


def is_records(data: Any) -> bool:
    """Whether this is a list of rows, each of which is a dict of single values."""
    if not (isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data)):
        return False
    return all(np.ndim(cell) == 0 for cell in data[0].values())


def is_instance(data: Any, module: str, kind: str) -> bool:
    """Like `isinstance`, but it imports no library. The owner of such an object has done that."""
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))


def expose_index(frame: Any) -> Any:
    """Return a pandas frame whose columns are named by text, and include its index's named levels.

    An index of times without a name is the column `index`, as `reset_index` would call it.
    """
    levels, kind = list(frame.index.names), getattr(frame.index.dtype, "name", "")
    if levels == [None] and kind.startswith(("datetime", "timestamp", "period")):
        levels = ["index"]
    exposed, names = frame.reset_index(drop=True), frame.columns.tolist()
    if not all(isinstance(name, str) for name in names):
        exposed.columns = list(map(str, names))
    for level, name in enumerate(levels):
        if name is not None and str(name) not in exposed:
            exposed[str(name)] = frame.index.get_level_values(level)
    return exposed


def track_batches(data: Any, bar: ProgressBar | None) -> Iterator[pa.RecordBatch]:
    """Like `iter_batches`, and move a progress bar between batches."""
    total, done = count_rows(data) if bar else None, 0
    for number, batch in enumerate(iter_batches(data)):
        # The rows before this batch are counted, so that a table of one batch shows no bar.
        if bar and number:
            bar.advance(done - bar.count, done / total if total else None)
        yield batch
        done += len(batch)


def _open_reader(data: Any) -> pa.RecordBatchReader:
    if isinstance(data, pa.RecordBatchReader):
        return data
    if isinstance(data, Mapping):
        return _build_table(data.items()).to_reader()
    if is_records(data):
        names = dict.fromkeys(name for row in data for name in row)
        return _build_table((name, [row.get(name) for row in data]) for name in names).to_reader()
    if is_instance(data, "polars", "LazyFrame"):
        data = data.collect()
    if is_pandas_frame(data):
        data = expose_index(data)
        for place in np.flatnonzero(list(map(_lacks_arrow_type, data.dtypes))):
            data.isetitem(place, _simplify(data.iloc[:, place]))
        try:
            return pa.RecordBatchReader.from_stream(data)
        except _CONVERSION_ERRORS:
            return _build_table(data.items()).to_reader()
    with suppress(pa.ArrowInvalid):  # A lone column has these interfaces too.
        if hasattr(data, "__arrow_c_stream__"):
            return pa.RecordBatchReader.from_stream(data)
        if hasattr(data, "__arrow_c_array__"):
            batch = pa.record_batch(data)
            return pa.RecordBatchReader.from_batches(batch.schema, [batch])
    is_column = isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 1
    raise ArgumentError(
        f"Expected a table, not {type(data).__name__}. Give a frame of pandas or Polars, an Arrow "
        "table, a dict of columns, or a list of dicts."
        + ' To give one column, name it, as in {"x": values}.' * is_column
        + " If it is a file's path, read the file first." * isinstance(data, str | os.PathLike)
    )


def _lacks_arrow_type(dtype: Any) -> bool:
    """Whether this is pandas' type of periods or of intervals, or of categories that are such."""
    dtype = dtype.categories.dtype if getattr(dtype, "name", "") == "category" else dtype
    return getattr(dtype, "name", "").startswith(("period", "interval"))


def _simplify(column: Any) -> Any:
    """Return periods as the times at which they start, and the intervals of `cut` as text."""
    values = column.array if hasattr(column, "array") else column
    if values.dtype.name == "category":
        return values.rename_categories(_simplify(values.categories))
    return (
        values.to_timestamp() if values.dtype.name.startswith("period") else values.astype("string")
    )


def _build_table(columns: Iterable[tuple[Any, Any]]) -> pa.Table:
    named = [(str(name), _build_column(name, values)) for name, values in columns]
    if len({len(column) for _, column in named}) > 1:
        lengths = ", ".join(f"{name!r} has {len(column):,}" for name, column in named)
        raise UsageError(f"The columns must have one length, but {lengths}.")
    return pa.Table.from_arrays([column for _, column in named], [name for name, _ in named])


def _build_column(name: Any, values: Any) -> pa.Array | pa.ChunkedArray:
    """Convert a column to Arrow. One of mixed types becomes text, and is then parsed as CSV is."""
    is_arrow = hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")
    is_single = isinstance(values, str | bytes | Mapping | Set) or getattr(values, "ndim", 1) == 0
    if is_single or not (is_arrow or isinstance(values, Iterable)):
        shown = reprlib.repr(values)
        raise UsageError(
            f"The column {name!r} is {shown}, but must have a value for each row. For one row, "
            f"write {{{name!r}: [{shown}]}}."
        )
    if _lacks_arrow_type(getattr(values, "dtype", None)):
        values = _simplify(values)
    elif isinstance(values, Iterator):
        values = list(values)
    elif isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    try:
        return pa.table([values], ["column"]).column(0)
    except _CONVERSION_ERRORS:
        return pa.array(map(_format_cell, values), pa.string())


def _format_cell(cell: Any) -> str | None:
    """Spell a cell as Arrow's own types are spelled, so that 7, 7.0 and "7" stay one key."""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float | np.floating) and cell.is_integer() and abs(float(cell)) < 2**63:
        return str(int(cell))
    text = str(cell)
    if not isinstance(cell, str) and text in _NULL_SPELLINGS:
        return None
    return text.encode(errors="backslashreplace").decode()
