"""From a DataFrame of events to the results of experiments."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streambayes.errors import UsageError
from streambayes.experiments.design import Design
from streambayes.experiments.monitor import Experiments
from streambayes.experiments.reading import Reader
from streambayes.io.selection import Selection
from streambayes.spark import pieces
from streambayes.spark.columns import require_usable
from streambayes.spark.feeding import Feeder
from streambayes.spark.results import Result
from streambayes.spark.sorting import by_key
from streambayes.spark.source import BATCH_ROWS, Source, resized
from streambayes.spark.totals import Totals, totals_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, Observation

RUN_ROWS = 2**21
"""How many rows a task takes before it hands on its totals, and forgets their units."""

Options = Mapping[str, Any]


def experiments(
    df: "DataFrame",
    *,
    order: str | Sequence[str] | None = None,
    skip_bad: bool = False,
    observation: "Observation | str | None" = None,
    **options: Any,
) -> "DataFrame":
    """The snapshot that `Experiments(**options)` would give of these rows, as a lazy DataFrame.

    Units are reduced on all executors, and only each variant's totals come together. Looks by
    `time` or `every` depend on all that went before, so there the sorted rows go through one task,
    as summaries do. The other arguments are those of `posteriors`.
    """
    from pyspark.sql import functions

    require_usable(df, {"order": order, **options})
    blank = Experiments(**options)
    design, options = blank.design, blank.design.arguments()
    if df.isStreaming or design.live:
        raise UsageError(
            "Each look at a live experiment needs all its units in one place. Give a DataFrame "
            "that is not a stream, or feed sb.Experiments(live=True) from foreachBatch."
        )
    if design.is_ordered and not (design.time or order):
        raise UsageError("every counts rows, and those of a DataFrame have no order. Give order.")
    source = Source.of(df, blank.columns, order)
    blank.update(source.blank())
    keys, feeder = keys_of(design, source), Feeder(source, skip_bad)
    result = Result.like(blank.snapshot(), keys, is_counted=observation is not None)
    rows = source.selected(df)
    schema = result.spark_schema(rows, source, keys)
    if design.is_ordered or design.summary:
        rows = by_key(rows, source, partial(selection_of, options), [])
        sent = rows.mapInArrow(partial(follow, options, feeder, result), schema)
        return result.named(sent, observation)
    if design.unit:
        rows = by_key(rows, source, partial(selection_of, options), [-1])
    parts = rows.mapInArrow(partial(reduce_units, options, feeder), pieces.SCHEMA)
    parts = parts.withColumn("origin", functions.spark_partition_id())
    parts = parts.repartition(1).sortWithinPartitions("origin", "number")
    return result.named(parts.mapInArrow(partial(conclude, options, result), schema), observation)


def selection_of(options: Options) -> Selection:
    return Reader(Design(**options)).selection


def reduce_units(
    options: Options, feeder: Feeder, batches: Iterable[pa.RecordBatch], most: int = RUN_ROWS
) -> Iterator[pa.RecordBatch]:
    runs = feeder.in_runs(
        resized(batches, min(most, BATCH_ROWS)),
        lambda: Experiments(**options),
        lambda run: run.counts.read >= most,
    )
    return pieces.as_batches((0, totals_of(run)) for run in runs)


def conclude(
    options: Options, result: Result, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    totals = Totals(Design(**options))
    for batch in batches:
        for cell in batch["piece"]:
            totals.absorb(*pieces.decoded(cell.as_buffer()))
    yield from result.account(0, totals.counts)
    yield from result.batches(totals.snapshot())


def follow(
    options: Options, feeder: Feeder, result: Result, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    whole = Experiments(**options)
    for batch in resized(batches):
        feeder.feed(whole, batch)
    yield from result.account(0, whole.counts)
    yield from result.batches(whole.snapshot())


def keys_of(design: Design, source: Source) -> dict[int, pa.Field]:
    """By their places in the result, where several columns of experiments make one of text."""
    fields = source.key_fields(Reader(design).selection)[: len(design.keys)]
    count = len(design.experiment_keys)
    return ({0: fields[0]} if count == 1 else {}) | dict(enumerate(fields[count:], 1))
