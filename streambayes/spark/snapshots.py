"""From a DataFrame of events to one of posteriors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streambayes.engine.describing import Interval, Report
from streambayes.errors import UsageError
from streambayes.io.state.checkpoint import Stored
from streambayes.models.model import Model
from streambayes.spark import pieces, stages, streaming
from streambayes.spark.buckets import MOST_BUCKETS
from streambayes.spark.columns import require_usable
from streambayes.spark.feeding import Feeder
from streambayes.spark.job import Job, TaskEngine
from streambayes.spark.results import Result
from streambayes.spark.sorting import by_key
from streambayes.spark.source import Source, reads_wall_clock

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, Observation
    from pyspark.sql.types import StructType

BUCKETS = 64


def posteriors(
    df: "DataFrame",
    model: str | Model,
    *,
    level: float = 0.95,
    interval: Interval = "central",
    above: float | None = None,
    order: str | Sequence[str] | None = None,
    skip_bad: bool = False,
    observation: "Observation | str | None" = None,
    buckets: int = BUCKETS,
    **arguments: Any,
) -> "DataFrame":
    """The snapshot that one `Engine` would give of these rows, as a lazy DataFrame in no order.

    `model` and the `arguments`, such as `value` and `by`, are the engine's. Of a streaming
    DataFrame the result is one too, for the output mode `update`.

    A model that depends on order takes each key's rows by `time`, and then by the columns in
    `order`. A bad row fails the job, unless `skip_bad` is set. `observation` is as for
    `DataFrame.observe`, and gets how many rows were used, missing, filtered, rejected and late.
    Keys are merged and stored in `buckets`, each of which must fit in a task's memory.
    """
    from pyspark import cloudpickle
    from pyspark.sql import functions

    require_usable(df, {"order": order, **arguments})
    if arguments.get("device", "cpu") != "cpu":
        raise UsageError("An executor's tasks would each claim its whole GPU. Leave device out.")
    engine, report = TaskEngine(model, **arguments), Report(level, interval, above)
    require_possible(engine, buckets, has_order=bool(order), is_stream=df.isStreaming)
    source = Source.of(df, engine.columns, None if engine.can_merge else order)
    recipe = cloudpickle.dumps({"model": model, **arguments})  # type: ignore[no-untyped-call]
    job = Job(recipe, Feeder(source, skip_bad), report, buckets)
    result = result_of(job, is_counted=observation is not None)

    with_now = bool(engine.timing.column) or reads_wall_clock(engine.arguments)
    rows, first = source.selected(df, with_now=with_now), stages.summarise
    schema = result.spark_schema(rows, source, dict(enumerate(job.keys)))
    if engine.streams_rows and df.isStreaming:
        first = streaming.route
    elif not engine.can_merge:
        # A key expires by the clock, which must then run forwards.
        expires, places = bool(engine.timing["expire"]), range(len(job.keys))
        rows = by_key(rows, source, lambda: job.engine().selection, places, interleaved=expires)
    sent = rows.mapInArrow(partial(first, job), pieces.SCHEMA)
    sent = sent.withColumn("origin", functions.spark_partition_id())
    second = _streamed if df.isStreaming else _merged
    return result.named(second(sent, job, result, schema), observation)


def require_possible(engine: TaskEngine, buckets: int, *, has_order: bool, is_stream: bool) -> None:
    given: Mapping[str, Any] = engine.arguments
    if not (isinstance(buckets, int) and 0 < buckets <= MOST_BUCKETS):
        raise UsageError(f"buckets is {buckets!r}, but must be 1 to {MOST_BUCKETS:,}.")
    if given.get("live"):
        raise UsageError("A streaming DataFrame is live, and no other is. Leave live out.")
    if "keep_windows" in given:
        raise UsageError("Spark keeps every window, unless lateness closes it. Give lateness.")
    if "lateness" in given and not is_stream:
        raise UsageError("Only a stream has late rows. Leave lateness out, and get exact windows.")
    if engine.depends_on_order and not (engine.timing.column or has_order):
        raise UsageError(
            f"With these arguments {engine.prior.name} depends on the order of events, and the "
            "rows of a DataFrame have none. Give time, or name columns to sort by with order."
        )
    if engine.has_open_labels and is_stream:
        raise UsageError(
            "A new category would change every key's result, so in a stream they must be "
            "listed. Give categories."
        )


def result_of(job: Job, *, is_counted: bool) -> Result:
    """From a snapshot of no rows, which also shows any fault that the columns' types have."""
    engine, heading = job.engine(), pieces.heading_of(job.blank)
    engine.update(job.feeder.source.blank())
    if engine.timing.windows:
        # The kind of clock sets the type of a window's ends.
        names = [key.name for key in job.keys]
        clock = heading["clock"] | {"dated": engine.timing.needs_dates}
        engine.restore(pieces.restorable(job, heading | {"clock": clock, "by": names}))
    empty = engine.snapshot(level=job.report.level, above=job.report.above)
    return Result.like(empty, dict(enumerate(job.keys)), is_counted=is_counted)


def _merged(sent: "DataFrame", job: Job, result: Result, schema: "StructType") -> "DataFrame":
    if not job.keys:
        # There is then a result even of a DataFrame without partitions.
        states = {"states": job.blank.tables["states"][:0]}
        blank = pieces.encoded(Stored(pieces.heading_of(job.blank), states))
        sent = sent.union(sent.sparkSession.sql("SELECT 0, 0, ?, -1", [blank]))
    sent = sent.repartition("bucket").sortWithinPartitions("bucket", "origin", "number")
    return sent.mapInArrow(partial(stages.describe, job, result), schema)


def _streamed(sent: "DataFrame", job: Job, result: Result, schema: "StructType") -> "DataFrame":
    arrow_schema = result.sent

    # Defined here, it travels whole, and the process that runs it need not import JAX.
    def unpacked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for cell in batch["batch"].to_pylist():
                yield pa.ipc.read_record_batch(pa.py_buffer(cell), arrow_schema)

    advance = partial(streaming.advance, job, result)
    packed = sent.groupBy("bucket").applyInPandasWithState(
        advance, "batch binary", "state binary", "update", "NoTimeout"
    )
    return packed.mapInArrow(unpacked, schema)
