"""A locked-down DuckDB, which can read no file, load no extension and change no setting."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from streambayes.io.arrays import concat_chunked

_idle: defaultdict[str, list[duckdb.DuckDBPyConnection]] = defaultdict(list)
"""The connections that no thread is using, by time zone."""


@contextmanager
def _connect(zone: str = "UTC") -> Iterator[duckdb.DuckDBPyConnection]:
    """Give the block a connection to itself. It is kept for reuse, as opening one is slow."""
    try:
        connection = _idle[zone].pop()
    except IndexError:
        connection = _open(zone)
    try:
        yield connection
    finally:
        _idle[zone].append(connection)


def _open(zone: str) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
            "threads": 1,
        }
    )
    # DuckDB turns its bar on in an interactive session. In Jupyter without ipywidgets the bar is
    # off instead, and setting it raises, even to false.
    if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall() == [(True,)]:
        connection.execute("SET enable_progress_bar = false")
    # With IEEE rules 0/0 is NaN, and DuckDB holds NaN to be greater than any number.
    connection.execute(
        f"SET TimeZone = {quote_literal(zone)}; SET ieee_floating_point_ops = false;"
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection


class _ArrowStream:
    """Offers a batch by the Arrow C interface, so that DuckDB does not import pyarrow.dataset."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._batch = batch

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._batch.__arrow_c_stream__(requested_schema)


def query(sql: str, batch: pa.RecordBatch, zone: str = "UTC") -> list[pa.Array]:
    """Run a query in which the table `batch` is this batch, and return its columns."""
    with _connect(zone) as connection:
        connection.register("batch", _ArrowStream(batch))
        try:
            table = connection.sql(sql).to_arrow_table()
        finally:
            connection.unregister("batch")
    return list(map(concat_chunked, table.columns))


def quote_literal(text: str) -> str:
    """Write text as a SQL string. Binding it as a parameter would import pandas."""
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def fetch(sql: str) -> list[tuple[Any, ...]]:
    """Run a query that reads no batch, and return its rows."""
    with _connect() as connection:
        return connection.execute(sql).fetchall()


@functools.lru_cache(maxsize=256)
def list_overloads(function: str, count: int) -> list[tuple[list[str], str]]:
    """Return the parameter and result types of each overload that takes `count` arguments."""
    overloads = fetch(
        "SELECT parameter_types, varargs, return_type FROM duckdb_functions() "
        f"WHERE function_type = 'scalar' AND function_name = {quote_literal(function)}"
    )
    return [
        ([*fixed, *[rest] * (count - len(fixed))], result)
        for fixed, rest, result in overloads
        if len(fixed) == count or (rest and len(fixed) < count)
    ]


@functools.lru_cache(maxsize=256)
def is_function(name: str) -> bool:
    return bool(
        fetch(f"SELECT 1 FROM duckdb_functions() WHERE function_name = {quote_literal(name)}")
    )


def is_reserved(word: str) -> bool:
    """Whether a word is a keyword that cannot be a name unless it is quoted."""
    return word.lower() in _reserved_words()


@functools.cache
def _reserved_words() -> frozenset[str]:
    rows = fetch("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category = 'reserved'")
    return frozenset(word for (word,) in rows)


def describe_error(error: Exception) -> str:
    """Return DuckDB's complaint, without the query that it quotes."""
    return str(error).splitlines()[0].split("Error: ", 1)[-1].rstrip(".!")
