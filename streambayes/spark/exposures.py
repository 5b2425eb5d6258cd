"""How a DataFrame of exposures travels to the tasks together with one of events.

The two are stacked, and each keeps its own columns, which are null in the other's rows. A task
takes them apart again, so that it reads the same two tables as one machine would.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

import pyarrow as pa
import pyarrow.compute as pc

from streambayes.io.columns.names import find_column, require_column
from streambayes.io.read.projection import ColumnLookup, Projection, mark_exposures
from streambayes.spark.inputs import InputColumns
from streambayes.spark.job import RowFeeder

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

IS_EVENT = "is_event"


@dataclass(frozen=True)
class JoinFeeder(RowFeeder):
    """Feeds batches that have the events' columns, then the exposures', and then `IS_EVENT`."""

    exposures: InputColumns

    @classmethod
    def from_frames(
        cls,
        events: "DataFrame",
        exposures: "DataFrame",
        columns: ColumnLookup,
        order: str | Sequence[str] | None,
        skip_bad: bool,
    ) -> Self:
        """Choose the columns to read. Each of them, and of `order`, must be in one of the two."""
        projection, known = Projection(columns), list[str]()
        sorting = [order] if isinstance(order, str) else order or ()

        def needed(names: Sequence[str]) -> list[str]:
            projection.check_schema(pa.schema((name, pa.null()) for name in names))
            known.extend(names)
            return projection.present(names)

        choose = partial(InputColumns.from_frame, needed=needed, order=order, may_lack_order=True)
        feeder = cls(choose(events), skip_bad, choose(exposures))
        projection.require_seen()
        for name in sorting:
            require_column(name, known)
        return feeder

    def split(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Yield a batch's exposures, and then its events."""
        is_event, first = batch[IS_EVENT], len(self.inputs.schema)
        exposures = batch.select(range(first, first + len(self.exposures.schema)))
        yield mark_exposures(self.exposures.restore_names(exposures.filter(pc.invert(is_event))))
        yield self.inputs.restore_names(batch.filter(is_event))

    def find_unit(self, unit: str) -> tuple[str, str] | None:
        """Return the unit's alias in each table, if Spark can tell which units are the same."""
        tables = self.inputs, self.exposures
        ours, theirs = (find_column(unit, table.schema.names) for table in tables)
        if ours is None or theirs is None:
            return None
        types = {self.inputs.schema.field(ours).type, self.exposures.schema.field(theirs).type}
        if len(types) > 1 and not all(map(pa.types.is_integer, types)):
            return None
        return self.inputs.alias(ours), _rename(self.exposures.alias(theirs))

    def stack(self, events: "DataFrame", exposures: "DataFrame") -> "DataFrame":
        """Select the columns of both, with each row's `position` in its own DataFrame."""
        position = "monotonically_increasing_id() AS position"
        ours = self.inputs.select(events, f"true AS {IS_EVENT}", position)
        theirs = self.exposures.select(exposures, f"false AS {IS_EVENT}", position)
        theirs = theirs.toDF(*map(_rename, theirs.columns[:-2]), *theirs.columns[-2:])
        both = ours.unionByName(theirs, allowMissingColumns=True)
        return both.select(*ours.columns[:-2], *theirs.columns)

    def shuffle(self, rows: "DataFrame", unit: tuple[str, str] | None) -> "DataFrame":
        """Bring each unit's rows, or else all, to one task: exposures first, each by `order`."""
        from pyspark.sql import functions

        group = functions.xxhash64(functions.coalesce(*unit)) if unit else functions.lit(0)
        rows = rows.withColumn("group", group.cast("long"))
        rows = rows.repartition("group") if unit else rows.repartition(1)
        order = [*self.inputs.order_aliases, *map(_rename, self.exposures.order_aliases)]
        sorting = map(functions.asc_nulls_last, ["group", IS_EVENT, *order, "position"])
        return rows.sortWithinPartitions(*sorting).drop("position")


def _rename(alias: str) -> str:
    return f"exposure_{alias}"
