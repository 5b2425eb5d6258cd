"""Brings the rows of each key to one task, in the order in which they are to be taken."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from streambayes.io import wall_clock
from streambayes.io.arrays import from_numpy
from streambayes.io.selection import Selection
from streambayes.spark.source import Source, now_of, resized

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def by_key(
    rows: "DataFrame",
    source: Source,
    selection: Callable[[], Selection],
    places: Sequence[int],
    *,
    interleaved: bool = False,
) -> "DataFrame":
    """By time, then by the source's order, and then as the DataFrame has them.

    `selection` makes the one that will read the rows. No other will do, since what a filter keeps
    depends on which columns are keys. `places` say which of its keys bring rows together.

    Unless keys are `interleaved`, a task gets them one `group` after another, and need not hold
    them all. Spark's hash agrees wherever an engine's keys do, NaN and −0.0 included.
    """
    from pyspark.sql import functions
    from pyspark.sql.types import StructType

    names = (reading := selection()).key_names(source.schema.names)
    computed = {f"key{p % len(names)}": p for p in places if names[p] not in source.schema.names}
    keys = [*(source.alias(names[p]) for p in places if p not in computed.values()), *computed]
    hashed = functions.xxhash64(*keys) if keys else functions.lit(0).cast("long")
    rows = rows.withColumn("position", functions.monotonically_increasing_id())
    if reading.time is not None or computed:
        schema = StructType(list(rows.schema))
        for name in computed:
            schema.add(name, "string")
        if reading.time is not None:
            schema.add("time", "double")
        rows = rows.mapInArrow(partial(with_computed, source, selection, computed), schema)
    rows = rows.withColumn("group", hashed)
    rows = rows.repartition("group") if keys else rows.repartition(1)
    order = ["group"] * (not interleaved) + ["time"] * (reading.time is not None) + source.sorting
    rows = rows.sortWithinPartitions(*map(functions.asc_nulls_last, [*order, "position"]))
    rows = rows.drop("position", "time", *computed)
    return rows.withColumn("group", functions.lit(0).cast("long")) if interleaved else rows


def with_computed(
    source: Source,
    make: Callable[[], Selection],
    keys: Mapping[str, int],
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """Adds the named keys and any time as one machine reads them, which Spark cannot do."""
    selection = make()
    for batch in resized(batches):
        with wall_clock.stopped_at(now_of(batch)):
            selected = selection.apply(source.rows(batch))
        for name, place in keys.items():
            batch = batch.append_column(name, selected.keys[place])
        if selected.times:
            batch = batch.append_column("time", from_numpy(selected.times.values))
        yield batch
