"""A frame in memory, such as one of pandas or Polars, among the paths of an input."""

import os
import sys
from collections.abc import Iterator, Sequence
from numbers import Number
from typing import Any, Literal, Self

import pyarrow as pa

from streambayes.errors import UsageError
from streambayes.io.batches import (
    expose_index,
    is_instance,
    is_pandas_frame,
    is_records,
    iter_batches,
)

Library = Literal["pandas", "polars", "arrow"]


class Frame(str):
    """A caller's table. As a string it is its name in messages, so it goes wherever a path does.

    Like a file, it can be read many times, and only the columns that are asked for are converted.
    A lazy query is run for each reading. A stream can be read only once, so it is kept in memory.

    Attributes:
        given: The table as it was given.
        data: The same in a form from which columns can be selected.
        names: Its columns.
        rows: How many rows it has, or None for a lazy query.
    """

    given: Any
    data: Any
    names: list[str]
    rows: int | None

    def __new__(cls, name: str, data: Any) -> Self:
        self = super().__new__(cls, name)
        self.given = data
        if is_instance(data, "polars", "LazyFrame"):
            self.names, self.rows = data.collect_schema().names(), None
        elif is_instance(data, "duckdb", "DuckDBPyRelation"):
            self.names, self.rows = list(data.columns), None
        elif is_pandas_frame(data) or is_instance(data, "polars", "DataFrame"):
            data = expose_index(data) if is_pandas_frame(data) else data
            self.names, self.rows = list(map(str, data.columns)), len(data)
        else:
            data = pa.Table.from_batches(list(iter_batches(data)))
            self.names, self.rows = data.column_names, len(data)
        self.data = data
        return self

    @property
    def library(self) -> Library:
        """The library whose kind of frame its owner would like to get back."""
        if is_pandas_frame(self.data):
            return "pandas"
        is_polars = any(
            is_instance(self.data, "polars", kind) for kind in ("DataFrame", "LazyFrame")
        )
        return "polars" if is_polars else "arrow"

    def read_columns(self, indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """Yield the columns at these places, in batches of which there is at least one."""
        data = self.data
        if is_pandas_frame(data):
            return iter_batches(data.iloc[:, list(indices)])
        if isinstance(data, pa.Table):
            return iter_batches(data.select(indices))
        if self.library == "polars":
            # By place, since Polars takes a name such as ^a$ for a pattern.
            chosen = data.select(sys.modules["polars"].nth(list(indices)))
            return iter_batches(chosen.collect() if self.rows is None else chosen)
        return iter_batches(data.select(", ".join(f"#{index + 1}" for index in indices)))


def list_inputs(data: Any, name: str = "the data") -> list[str]:
    """Return a path, a frame or a list of either as the paths of an input.

    >>> list_inputs(["a.csv", {"x": [1, 2]}])
    ['a.csv', 'table 2 of the data']
    """
    is_list = isinstance(data, list | tuple) and not is_records(data)
    if not is_list or any(isinstance(each, Number) for each in data[:1]):
        return [os.fspath(data) if _is_path(data) else Frame(name, data)]
    if not data:
        raise UsageError(f"{name.capitalize()} is an empty list. Give a frame or a path.")
    return [
        os.fspath(each) if _is_path(each) else Frame(f"table {number} of {name}", each)
        for number, each in enumerate(data, 1)
    ]


def are_paths(data: Any) -> bool:
    """Whether this is a path, a glob, a URL or a list of those, and not a table."""
    return _is_path(data) or (type(data) in (list, tuple) and all(map(_is_path, data or [None])))


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)
