"""The columns of a DataFrame that a job reads, on their way to its tasks.

Spark sees the columns by number, and a task gives them back their own names. They come first, and
after them any that the tasks themselves need.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from streambayes.errors import UsageError
from streambayes.io.names import require
from streambayes.io.selection import Selection
from streambayes.spark.columns import Found, columns_of, numbered

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

BATCH_ROWS = 2**17
_BATCH_BYTES = 2**25
_WALL_CLOCK = re.compile(
    r"\b(now|today|ago|age)\s*\(|current_|localtime|transaction_timestamp", re.IGNORECASE
)


@dataclass(frozen=True)
class Source:
    schema: pa.Schema
    """Timestamps are in UTC, so that no result depends on the session's time zone."""
    order: tuple[int, ...] = ()
    """The places of the columns that rows are sorted by, after their time."""
    paths: tuple[str, ...] = ()
    """The SQL that selects each."""

    @classmethod
    def of(
        cls,
        df: "DataFrame",
        needed: Callable[[Sequence[str]], list[str]],
        order: str | Sequence[str] | None,
    ) -> Self:
        """`needed` says which of some names are read."""
        columns = columns_of(df)
        known = [column.name for column in columns]
        given = [order] if isinstance(order, str) else order or ()
        sorting = [require(name, known) for name in given]
        # A batch without columns would have no length.
        names = list(dict.fromkeys([*needed(known), *sorting])) or known[:1]
        chosen = [columns[known.index(name)] for name in names]
        paths = tuple(column.sql for column in chosen)
        return cls(pa.schema(map(_field, chosen)), tuple(map(names.index, sorting)), paths)

    def selected(self, df: "DataFrame", *more: str, with_now: bool = False) -> "DataFrame":
        """`now` is the query's own, so that all its tasks, and any retry, judge a row alike."""
        own = [f"{sql} AS c{place}" for place, sql in enumerate(self.paths)]
        now = ["CAST(current_timestamp() AS DOUBLE) AS now"] * with_now
        return numbered(df).selectExpr(*own, *now, *more)

    def key_fields(self, selection: Selection) -> list[pa.Field]:
        """The name and type of each key. One that is an expression is text."""
        fields = {field.name: field for field in self.schema}
        names = selection.key_names(self.schema.names)
        return [fields.get(name, pa.field(name, pa.string())) for name in names]

    def alias(self, name: str) -> str:
        return f"c{self.schema.names.index(name)}"

    @property
    def sorting(self) -> list[str]:
        return [self.alias(self.schema.names[place]) for place in self.order]

    def rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """What an engine is given of a batch from Spark."""
        columns = [batch.column(place).cast(kind) for place, kind in enumerate(self.schema.types)]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def blank(self) -> pa.RecordBatch:
        return pa.RecordBatch.from_pylist([], schema=self.schema)


def _field(column: Found) -> pa.Field:
    from pyspark.errors import PySparkException
    from pyspark.sql.pandas.types import to_arrow_type

    try:
        return pa.field(column.name, to_arrow_type(column.kind, timezone="UTC"))
    except PySparkException:
        raise UsageError(
            f"Spark cannot hand {column.name!r} to Python, since it holds "
            f"{column.kind.simpleString()}. Cast it to a number or to text first."
        ) from None


def reads_wall_clock(arguments: object) -> bool:
    """Whether an expression among them may."""
    return bool(_WALL_CLOCK.search(str(arguments)))


def now_of(batch: pa.RecordBatch) -> float | None:
    return float(batch["now"][0].as_py()) if "now" in batch.schema.names and len(batch) else None


def resized(batches: Iterable[pa.RecordBatch], rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
    """Spark sends 10,000 rows at a time, and each batch has a cost of its own.

    >>> [len(b) for b in resized([pa.record_batch({"x": [1, 2]})] * 4, rows=5)]
    [4, 4]
    """
    held: list[pa.RecordBatch] = []
    count = size = 0
    for batch in batches:
        for start in range(0, len(batch), rows):
            part = batch.slice(start, rows)
            if count + len(part) > rows or size > _BATCH_BYTES:
                yield pa.concat_batches(held)
                held, count, size = [], 0, 0
            held.append(part)
            count, size = count + len(part), size + part.nbytes
    if held:
        yield pa.concat_batches(held)
