"""Whatever speaks Arrow, as record batches of a convenient size."""

import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.errors import UsageError

_ROWS = 2**20
_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)
_NULLS = {"None", "nan", "NaN", "<NA>", "NaT", "--"}
"""How the missing values of Python, NumPy and pandas print. The last is a masked one."""


def batches_of(data: Any) -> Iterator[pa.RecordBatch]:
    """At least one batch, so that a source without rows still shows its columns."""
    if isinstance(data, pa.RecordBatch) and len(data) <= _ROWS:
        yield data
        return
    reader = _reader(data)
    empty = True
    for batch in reader:
        for start in range(0, len(batch), _ROWS):
            empty = False
            yield batch.slice(start, _ROWS)
    if empty:
        columns = [pa.nulls(0, field.type) for field in reader.schema]
        yield pa.RecordBatch.from_arrays(columns, schema=reader.schema)


def is_pandas_frame(data: Any) -> bool:
    """Without importing pandas, which a caller who has a frame has done."""
    return isinstance(data, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def _reader(data: Any) -> pa.RecordBatchReader:
    if isinstance(data, pa.RecordBatchReader):
        return data
    if isinstance(data, Mapping):
        return _table(data.items()).to_reader()
    if is_pandas_frame(data):
        try:
            return pa.RecordBatchReader.from_stream(data)
        except _CONVERSION_ERRORS:
            index = [name for name in data.index.names if name is not None and name not in data]
            levels = [(name, data.index.get_level_values(name)) for name in index]
            return _table([*data.items(), *levels]).to_reader()
    with suppress(pa.ArrowInvalid):  # A lone column has these interfaces too.
        if hasattr(data, "__arrow_c_stream__"):
            return pa.RecordBatchReader.from_stream(data)
        if hasattr(data, "__arrow_c_array__"):
            batch = pa.record_batch(data)
            return pa.RecordBatchReader.from_batches(batch.schema, [batch])
    raise TypeError(
        f"Expected a table, not {type(data).__name__}: a dict of columns, or anything with "
        "the Arrow C stream or array interface, such as a pyarrow, Polars or pandas table."
    )


def _table(columns: Iterable[tuple[Any, Any]]) -> pa.Table:
    named = [(str(name), _column(name, values)) for name, values in columns]
    if len({len(column) for _, column in named}) > 1:
        lengths = ", ".join(f"{name!r} has {len(column):,}" for name, column in named)
        raise UsageError(f"The columns must have one length, but {lengths}.")
    return pa.Table.from_arrays([column for _, column in named], [name for name, _ in named])


def _column(name: Any, values: Any) -> pa.Array | pa.ChunkedArray:
    """A column that has no one Arrow type becomes text, and is then read as a column of CSV is."""
    is_arrow = hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")
    is_single = isinstance(values, str | bytes | Mapping | Set) or getattr(values, "ndim", 1) == 0
    if is_single or not (is_arrow or isinstance(values, Iterable)):
        shown = reprlib.repr(values)
        raise UsageError(
            f"The column {name!r} is {shown}, but must have a value for each row. For one row, "
            f"write {{{name!r}: [{shown}]}}."
        )
    if isinstance(values, Iterator):
        values = list(values)
    elif isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    try:
        return pa.table([values], ["column"]).column(0)
    except _CONVERSION_ERRORS:
        return pa.array(map(_as_text, values), pa.string())


def _as_text(cell: Any) -> str | None:
    """Spelled as Arrow's own types are, so that 7, 7.0 and "7" stay one key."""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float | np.floating) and cell.is_integer() and abs(float(cell)) < 2**63:
        return str(int(cell))
    text = str(cell)
    if not isinstance(cell, str) and text in _NULLS:
        return None
    return text.encode(errors="backslashreplace").decode()
