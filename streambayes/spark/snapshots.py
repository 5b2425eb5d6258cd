"""`posteriors`: the plan of the Spark job, and the two stages that its tasks run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streambayes import signatures
from streambayes.engine.engine import Engine
from streambayes.engine.results.blocks import Interval, SnapshotOptions
from streambayes.errors import UsageError
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.counts import Counts
from streambayes.keywords import typed_as
from streambayes.models.core.model import Model
from streambayes.options import DEFAULT_MODEL
from streambayes.spark import partials, streaming
from streambayes.spark.inputs import (
    BATCH_ROWS,
    InputColumns,
    check_arguments,
    reads_wall_clock,
    rebatch,
    shuffle_by_key,
)
from streambayes.spark.job import RowFeeder, SparkJob, pickle_arguments
from streambayes.spark.merging import merge_partials
from streambayes.spark.results import ResultSchema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, Observation
    from pyspark.sql.types import StructType

_MAX_WAITING = 4096
"""The most partial states that wait to be merged, since even those without keys take memory."""
DEFAULT_BUCKETS = 64


@typed_as(signatures.spark_posteriors)
def posteriors(
    df: "DataFrame",
    model: str | Model | Callable[..., Any] = DEFAULT_MODEL,
    *,
    level: float = 0.95,
    interval: Interval = "central",
    above: float | None = None,
    order: str | Sequence[str] | None = None,
    skip_bad: bool = False,
    observation: "Observation | str | None" = None,
    buckets: int = DEFAULT_BUCKETS,
    **arguments: Any,
) -> "DataFrame":
    """Compute the snapshot that one `Engine` would give of a Spark DataFrame.

    Args:
        df: The events. A streaming DataFrame gives a stream, for the output mode `update`.
        model: The model or its name, as for `Engine`.
        level: The probability that each credible interval holds.
        interval: The kind of interval, as for `Engine.snapshot`.
        above: A threshold, to add the probability that each parameter exceeds it.
        order: Columns to sort by, after `time`, where the result depends on the order of rows.
        skip_bad: Leave bad rows out. Otherwise the first one fails the job.
        observation: As for `DataFrame.observe`. It gets the numbers of rows that were used,
            missing, filtered, rejected, late and duplicate.
        buckets: How many parts the keys are merged and stored in. Each must fit in the memory
            of a task.
        **arguments: Other arguments of `Engine`, such as `value` and `by`.

    Returns:
        A lazy DataFrame, whose rows are in no order.

    Example:
        >>> df = spark.createDataFrame([("a", 1), ("a", 0)], ["k", "x"])
        >>> posteriors(df, "bernoulli", value="x", by="k").first()["mean"]
        0.5
    """
    from pyspark.sql import functions

    check_arguments(df, {"order": order, **arguments})
    if arguments.get("device", "cpu") != "cpu":
        raise UsageError("An executor's tasks would each claim its whole GPU. Leave device out.")
    engine, options = Engine(model, **arguments), SnapshotOptions(level, interval, above)
    check_supported(engine, buckets, has_order=bool(order), is_stream=df.isStreaming)
    can_merge = not engine.spec.obstacle_to_merging
    event_id = engine.spec.id
    is_ordered = not can_merge or event_id is not None
    inputs = InputColumns.from_frame(df, engine.columns, order if is_ordered else None)
    feeder = RowFeeder(inputs, skip_bad)
    job = SparkJob(pickle_arguments(model, arguments), feeder, options, buckets)
    result = infer_result_schema(job, is_counted=observation is not None)

    with_now = bool(engine.spec.time.column) or reads_wall_clock(engine.arguments)
    rows, first_stage = inputs.select(df, with_now=with_now), summarise_rows
    schema = result.to_spark(rows, inputs, dict(enumerate(job.keys)))
    if job.streams_rows and df.isStreaming:
        first_stage = streaming.route_rows
    elif not can_merge:
        # A key expires by the clock, which must then run forwards.
        expires, places = bool(engine.spec.time["expire"]), range(len(job.keys))
        rows = shuffle_by_key(
            rows, inputs, lambda: job.make_validator().selector, places, interleaved=expires
        )
    elif event_id is not None:
        # All rows of an id then meet in one engine, which knows which are filtered or bad.
        times = engine.spec.time.options
        by_id = partial(ColumnSelector, keys=[event_id], numbers=(), time_options=times)
        rows = shuffle_by_key(rows, inputs, by_id, [0])
    sent = rows.mapInArrow(partial(first_stage, job), partials.SCHEMA)
    sent = sent.withColumn("origin", functions.spark_partition_id())
    second_stage = _plan_stream if df.isStreaming else _plan_batch
    return result.finish(second_stage(sent, job, result, schema), observation)


def check_supported(engine: Engine, buckets: int, *, has_order: bool, is_stream: bool) -> None:
    """Raise UsageError for arguments that have no meaning, or no exact result, on a cluster."""
    given = engine.arguments
    if not (isinstance(buckets, int) and 0 < buckets <= partials.MAX_BUCKETS):
        raise UsageError(f"buckets is {buckets!r}, but must be 1 to {partials.MAX_BUCKETS:,}.")
    if given.get("live"):
        raise UsageError("A streaming DataFrame is live, and no other is. Leave live out.")
    if engine.prior.can("with_exposure"):
        raise UsageError(
            f"{engine.prior.name} does not run on Spark, since no task sees when the whole stream "
            "began. Count the events of each stretch of time with groupBy, and take their mean."
        )
    if "keep_windows" in given:
        raise UsageError("Spark keeps every window, unless lateness closes it. Give lateness.")
    if "lateness" in given and not is_stream:
        raise UsageError("Only a stream has late rows. Leave lateness out, and get exact windows.")
    if "id" in given and is_stream:
        raise UsageError(
            "A stream's tasks keep no ids. Leave id out, and drop the repeats first with Spark's "
            "dropDuplicatesWithinWatermark, which takes all null ids for one."
        )
    if "id" in given and (obstacle := engine.spec.obstacle_to_merging):
        raise UsageError(
            f"Rows cannot be shuffled both by id and by key, as they must since {obstacle}. Leave "
            "id out, and drop the repeats first with Spark's dropDuplicates, which takes all null "
            "ids for one."
        )
    if engine.depends_on_order and not (engine.spec.time.column or has_order):
        raise UsageError(
            f"With these arguments {engine.prior.name} depends on the order of events, and the "
            "rows of a DataFrame have none. Give time, or name columns to sort by with order."
        )
    if engine.spec.has_open_labels and is_stream:
        raise UsageError(
            "A new category would change every key's result, so in a stream they must be "
            "listed. Give categories."
        )


def infer_result_schema(job: SparkJob, *, is_counted: bool) -> ResultSchema:
    """Find the result's columns from a snapshot of no rows.

    This also raises, on the driver, any error that the columns' types would cause in a task.
    """
    engine, header = job.make_engine(), partials.extract_header(job.empty_state)
    engine.update(job.feeder.inputs.empty_batch())
    if engine.spec.time.windows:
        # The kind of clock sets the type of a window's ends.
        names = [key.name for key in job.keys]
        clock = header["clock"] | {"dated": engine.spec.time.needs_dates}
        engine.restore(partials.make_restorable(job, header | {"clock": clock, "by": names}))
    empty = engine.snapshot(level=job.snapshot_options.level, above=job.snapshot_options.above)
    return ResultSchema.from_snapshot(empty, dict(enumerate(job.keys)), is_counted=is_counted)


def _plan_batch(
    sent: "DataFrame", job: SparkJob, result: ResultSchema, schema: "StructType"
) -> "DataFrame":
    """Add the second stage for a DataFrame that is not a stream."""
    if not job.keys:
        # There is then a result even of a DataFrame without partitions.
        states = {"states": job.empty_state.tables["states"][:0]}
        blank = partials.encode(StoredState(partials.extract_header(job.empty_state), states))
        sent = sent.union(sent.sparkSession.sql("SELECT 0, 0, ?, -1", [blank]))
    sent = sent.repartition("bucket").sortWithinPartitions("bucket", "origin", "number")
    return sent.mapInArrow(partial(describe_buckets, job, result), schema)


def _plan_stream(
    sent: "DataFrame", job: SparkJob, result: ResultSchema, schema: "StructType"
) -> "DataFrame":
    """Add the second stage for a stream, which keeps each bucket's state in Spark's store."""
    arrow_schema = result.task_schema

    # Defined here, it travels whole, and the process that runs it need not import JAX.
    def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for cell in batch["batch"].to_pylist():
                yield pa.ipc.read_record_batch(pa.py_buffer(cell), arrow_schema)

    advance = partial(streaming.update_group, job, result)
    packed = sent.groupBy("bucket").applyInPandasWithState(
        advance, "batch binary", "state binary", "update", "NoTimeout"
    )
    return packed.mapInArrow(unpack, schema)


def summarise_rows(job: SparkJob, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Run the first stage in one task: summarise its rows, and emit partial states."""
    rows = max(1, min(BATCH_ROWS, job.task_bytes // job.slot_bytes()))
    engines = job.feeder.feed_in_runs(
        rebatch(batches, rows),
        # Windows close in a bucket, which knows the clock.
        lambda: job.make_engine(lateness=None),
        job.is_full,
    )
    return partials.to_batches(chain.from_iterable(partials.split_engine(job, e) for e in engines))


def describe_buckets(
    job: SparkJob, result: ResultSchema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Run the second stage in one task: merge each bucket's states, and emit its snapshot.

    The states arrive sorted by bucket. Small buckets share an engine, which is costly to make.
    """
    buffer = MergeBuffer(job)
    for bucket, pairs in groupby(partials.from_batches(batches), itemgetter(0)):
        received = (part for _, part in pairs)
        if bucket == partials.COUNTS_BUCKET:
            header = partials.merge_headers([part.manifest for part in received])
            yield from result.count_batches(bucket, Counts(**header["counts"]))
            continue
        for part in received:
            buffer.add(part)
        if 4 * buffer.nbytes >= job.task_bytes:
            yield from result.to_batches(buffer.snapshot())
            buffer = MergeBuffer(job)
    if buffer.waiting:
        yield from result.to_batches(buffer.snapshot())


class MergeBuffer:
    """Partial states that wait to be merged.

    They are merged whenever their size has doubled, so memory grows with the number of keys, and
    not with the number of tasks.
    """

    def __init__(self, job: SparkJob) -> None:
        self.waiting: list[StoredState] = []
        self.nbytes = self._merged_bytes = 0
        self._job = job

    def add(self, part: StoredState) -> None:
        self.waiting.append(part)
        self.nbytes += part.tables["states"].nbytes
        most = max(2 * self._merged_bytes, self._job.task_bytes // 2)
        if self.nbytes > most or len(self.waiting) > _MAX_WAITING:
            self.waiting = [merge_partials(self._job.spec.prior, self.waiting)]
            self.nbytes = self._merged_bytes = self.waiting[0].tables["states"].nbytes

    def snapshot(self) -> pa.Table:
        """Merge all that waits, and return the snapshot of its keys."""
        job, part = self._job, merge_partials(self._job.spec.prior, self.waiting)
        if not len(states := part.tables["states"]) and job.keys:
            return states
        engine, options = job.make_engine(), job.snapshot_options
        stored = partials.make_restorable(job, part.manifest, states if len(states) else None)
        engine.restore(stored)
        return engine.snapshot(level=options.level, interval=options.interval, above=options.above)
