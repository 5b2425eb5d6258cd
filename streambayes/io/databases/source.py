"""Runs a query in a read-only transaction, and yields its rows in batches as the server sends them.

A query has no cursor. With a state, the ids of its rows keep them from counting twice.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain

import numpy as np
import pyarrow as pa

from streambayes.errors import DataError, UsageError, needs_extra
from streambayes.io import arrays, limits
from streambayes.io.columns.key_text import decode_keys
from streambayes.io.columns.notation import MISSING_WORDS
from streambayes.io.columns.numbers import is_one_of
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.databases.columns import mark_decimals, restore_columns, select_columns
from streambayes.io.databases.urls import DatabaseUrl, parse_database_url
from streambayes.io.follow.sources import Source, SourceContext
from streambayes.io.read.chunks import Chunk, empty_batch, split_chunk
from streambayes.io.read.contents import complete_batch
from streambayes.spelling import opt

with needs_extra("postgres", "Reading PostgreSQL"):
    import adbc_driver_postgresql as driver
    from adbc_driver_manager import AdbcConnection, AdbcStatement, Error

_BATCH_BYTES = limits.MIB
_WRONG_QUERY = ("42", "25", "0A")
"""The classes of SQLSTATE for a mistake in the query, for a write, and for what is unsupported."""


def open_databases(urls: Sequence[str], context: SourceContext) -> list[Source]:
    """Open a source for each database. All are asked the same query."""
    readers = [QueryReader(parse_database_url(url), context) for url in urls]
    for reader in readers:
        context.at_exit(reader.cancel)
    return [Source(reader.name, reader.chunks()) for reader in readers]


class QueryReader:
    """Reads the result of the context's query from one database."""

    def __init__(self, url: DatabaseUrl, context: SourceContext) -> None:
        self.name, self._url = url.name, url
        self._sql, self._request = context.sql or "", context.request
        self._ids = {id: ColumnSelector(keys=(), numbers=(), id=id) for id in context.required_ids}
        self._connection: AdbcConnection | None = None
        self._closing = threading.Lock()

    def chunks(self) -> Iterator[Chunk]:
        """Yield the rows, after an empty chunk with their columns."""
        with self._naming_errors(), self._connect() as statement:
            statement.set_sql_query(self._sql)
            schema = pa.schema(statement.execute_schema())
            if not schema.names:
                raise UsageError(f"{opt.sql} gives no columns. It takes one SELECT.")
            indices = self._request.select_indices(schema.names)
            fields, keys = [schema.field(i) for i in indices], self._request.key_names(schema.names)
            statement.set_sql_query(select_columns(self._sql, schema, indices, keys))
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as batches:
                row = 1
                for fetched in chain([empty_batch(batches.schema)], batches):
                    batch = complete_batch(restore_columns(fetched, fields), {}, self._request)
                    self._require_ids(batch, row)
                    chunk = Chunk(self.name, mark_decimals(batch, fields), rows=row, cursors={})
                    yield from split_chunk(chunk)
                    row += len(batch)

    def cancel(self) -> None:
        """Stop the query, from any thread. The server would not notice that its client has gone."""
        with self._closing, suppress(Error):
            if self._connection is not None:
                self._connection.cancel()

    @contextmanager
    def _connect(self) -> Iterator[AdbcStatement]:
        """Yield a statement in a read-only transaction, which is never committed."""
        with ExitStack() as handles:
            database = handles.enter_context(driver.connect(self._url.secret))
            self._connection = handles.enter_context(AdbcConnection(database))
            statement = handles.enter_context(AdbcStatement(self._connection))
            handles.callback(self._forget_connection)
            statement.set_sql_query("BEGIN READ ONLY")
            statement.execute_update()
            hint = driver.StatementOptions.BATCH_SIZE_HINT_BYTES.value
            statement.set_options(**{hint: str(_BATCH_BYTES)})
            yield statement

    def _forget_connection(self) -> None:
        with self._closing:
            self._connection = None

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        """Name the database in each error. Those that come with the rows arrive as Arrow's."""
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self.name}: {error}") from None
        except (Error, pa.ArrowException, OSError) as error:
            is_wrong = (getattr(error, "sqlstate", None) or "").startswith(_WRONG_QUERY)
            kind = UsageError if is_wrong else DataError
            raise kind(f"{self.name}: {_describe_failure(str(error))}") from None

    def _require_ids(self, batch: pa.RecordBatch, first_row: int) -> None:
        """Raise if a row has no id, since nothing would tell the next run that it was counted."""
        for id, selector in self._ids.items():
            ids = decode_keys(selector.apply(batch).ids)
            is_missing = ~arrays.is_valid(ids)
            if not pa.types.is_integer(ids.type):
                is_missing |= is_one_of(arrays.as_text(ids), MISSING_WORDS)
            if is_missing.any():
                raise DataError(
                    f"{self.name}, row {first_row + np.argmax(is_missing)}: {id} is missing, so "
                    f"the next run with {opt.state} would count this row again. Give an {opt.id} "
                    f"that every row has, or leave such rows out in {opt.sql}."
                )


def _describe_failure(message: str) -> str:
    r"""Return the server's or libpq's own words, without the driver's codes and the quoted query.

    >>> _describe_failure('NOT_FOUND: Failed to prepare query: ERROR:  column "a" does not exist\n'
    ...                   'LINE 1: select a\n               ^\n\nQuery was: select a. SQLSTATE: 1')
    'column "a" does not exist.'
    """
    text = re.split(r"\s*Query was:|\. SQLSTATE: ", message)[0]
    text = re.sub(r"^LINE \d+:.*\n *\^", "", text, flags=re.MULTILINE)
    text = re.sub(r"^(.*?\bERROR: +|([A-Z_]+: )?\[libpq\] )", "", text)
    lines = (" ".join(line.split()) for line in text.split("\n") if line.strip())
    return " ".join(line if line.endswith((".", "?")) else f"{line}." for line in lines)
