"""Converts a result to the caller's kind of frame."""

import importlib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from streambayes.errors import needs_extra
from streambayes.io.batches import iter_batches
from streambayes.io.read.frames import Frame, Library


def convert_table(
    table: pa.Table, library: Library, inputs: Sequence[Frame], keys: Sequence[str]
) -> Any:
    """Return a table as a library's frame. `keys` are its columns that come from the `inputs`."""
    if library == "arrow":
        return table
    with needs_extra(library, f'frame="{library}"'):
        module = importlib.import_module(library)
    if library == "polars":
        return module.from_arrow(table)
    frame = table.to_pandas()
    for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        kind = _find_categories(name, inputs) if name in keys else None
        if kind is not None and (codes := _encode(column, kind.categories)) is not None:
            frame.isetitem(place, module.Categorical.from_codes(codes, dtype=kind))
        elif pa.types.is_integer(column.type) and column.null_count:
            # As floats, which is how pandas would take these, large keys would merge.
            nullable = str(column.type).replace("uint", "UInt").replace("int", "Int")
            frame.isetitem(place, module.array(column.to_pylist(), nullable))
    return frame


def _find_categories(name: str, inputs: Sequence[Frame]) -> Any:
    """Return the type of a column that is a pandas categorical, so that the result can keep it."""
    kinds = (f.data.dtypes.get(name) for f in inputs if f.library == "pandas")
    return next((kind for kind in kinds if getattr(kind, "name", None) == "category"), None)


def _encode(column: pa.ChunkedArray, categories: Any) -> list[int] | None:
    """Return each key's place among the categories, or None if some key is not one of them."""
    labels = pa.Table.from_batches(iter_batches({"label": categories}))["label"].to_pylist()
    places = {label: place for place, label in enumerate(labels)} | {None: -1}
    keys = column.to_pylist()
    return [places[key] for key in keys] if places.keys() >= set(keys) else None
