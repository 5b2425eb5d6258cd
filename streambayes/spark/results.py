"""A result's columns in Spark's types, and the account of the rows that goes with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from streambayes.engine.counts import Counts
from streambayes.spark.pieces import typed
from streambayes.spark.source import BATCH_ROWS, Source

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, Observation
    from pyspark.sql.types import StructType

FATES = ("used", "missing", "filtered", "rejected", "late")


@dataclass(frozen=True)
class Result:
    schema: pa.Schema
    is_counted: bool
    """If so, tasks add rows that hold only an `account`: who sent it, and each of `FATES`."""

    @classmethod
    def like(cls, empty: pa.Table, keys: Mapping[int, pa.Field], *, is_counted: bool) -> Self:
        """`keys` has the source's columns, by their places in the result."""
        fields = []
        for place, field in enumerate(empty.schema):
            kind = pa.timestamp("us", "UTC") if pa.types.is_timestamp(field.type) else field.type
            fields.append((field.name, keys[place].type if place in keys else kind))
        return cls(pa.schema(fields), is_counted)

    @property
    def sent(self) -> pa.Schema:
        """What tasks give to Spark."""
        fields = [(f"c{place}", kind) for place, kind in enumerate(self.schema.types)]
        return pa.schema(fields + [("account", pa.list_(pa.int64()))] * self.is_counted)

    def batches(self, table: pa.Table) -> Iterator[pa.RecordBatch]:
        for start in range(0, len(table), BATCH_ROWS):
            part = table.slice(start, BATCH_ROWS)
            columns = list(map(typed, part.columns, self.schema.types))
            columns += [pa.nulls(len(part), pa.list_(pa.int64()))] * self.is_counted
            yield pa.RecordBatch.from_arrays(columns, schema=self.sent)

    def account(self, sender: int, counts: Counts) -> Iterator[pa.RecordBatch]:
        if self.is_counted:
            row = {"account": [sender, *(getattr(counts, fate) for fate in FATES)]}
            yield pa.RecordBatch.from_pylist([row], self.sent)

    def spark_schema(
        self, rows: "DataFrame", source: Source, keys: Mapping[int, pa.Field]
    ) -> "StructType":
        """A key's type is that in the selected `rows`, which may say more: a collation."""
        from pyspark.sql.pandas.types import from_arrow_schema

        schema = from_arrow_schema(self.sent)
        for place, key in keys.items():
            if key.name in source.schema.names:
                schema[place].dataType = rows.schema[source.alias(key.name)].dataType
        return schema

    def named(self, sent: "DataFrame", observation: "Observation | str | None") -> "DataFrame":
        if observation is not None:
            totals = [_total(place).alias(fate) for place, fate in enumerate(FATES, 1)]
            sent = sent.observe(observation, *totals).where("account IS NULL").drop("account")
        return sent.toDF(*self.schema.names)


def _total(place: int) -> "Column":
    """Over a set, so that a task that Spark runs twice counts once."""
    from pyspark.sql import functions

    return functions.expr(f"aggregate(collect_set(account), 0L, (n, each) -> n + each[{place}])")
