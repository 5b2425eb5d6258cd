"""`experiments`: the results of A/B tests from a Spark DataFrame of events."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streambayes.engine.time.clock import Clock
from streambayes.errors import UsageError
from streambayes.experiments.design.design import Design
from streambayes.experiments.experiments import Experiments
from streambayes.experiments.results.results import ExperimentResults
from streambayes.experiments.state import ExperimentState
from streambayes.experiments.validator import RowValidator
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.counts import Counts
from streambayes.spark import partials
from streambayes.spark.inputs import (
    BATCH_ROWS,
    InputColumns,
    check_arguments,
    rebatch,
    shuffle_by_key,
)
from streambayes.spark.job import RowFeeder
from streambayes.spark.results import ResultSchema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, Observation

RUN_ROWS = 2**21
"""How many rows a task takes before it emits its totals and forgets their units."""
Options = Mapping[str, Any]


def experiments(
    df: "DataFrame",
    *,
    order: str | Sequence[str] | None = None,
    skip_bad: bool = False,
    observation: "Observation | str | None" = None,
    **options: Any,
) -> "DataFrame":
    """Compute the snapshot that one `Experiments` would give of a Spark DataFrame.

    Units are reduced on all executors, and only each variant's totals are brought together. With
    `time` or `every`, each look depends on all earlier ones, so the sorted rows go through one
    task, as summaries do.

    Args:
        df: The events. It cannot be a stream.
        order: Columns to sort by, after `time`, where the result depends on the order of rows.
        skip_bad: Leave bad rows out. Otherwise the first one fails the job.
        observation: As for `DataFrame.observe`. It gets the numbers of rows that were used,
            missing, filtered, rejected and late.
        **options: The arguments of `Experiments`.

    Returns:
        A lazy DataFrame.

    Example:
        >>> columns = "IF(id % 2 = 0, 'old', 'new') AS arm", "id AS user", "id % 3 AS x"
        >>> df = spark.range(100).selectExpr(*columns)
        >>> design = {"unit": "user", "variant": "arm", "control": "old", "metric": "x"}
        >>> [row.n for row in experiments(df, **design).collect()]
        [50, 50]
    """
    from pyspark.sql import functions

    check_arguments(df, {"order": order, **options})
    blank = Experiments(**options)
    design, options = blank.design, blank.design.arguments()
    if df.isStreaming or design.live:
        raise UsageError(
            "Each look at a live experiment needs all its units in one place. Give a DataFrame "
            "that is not a stream, or feed sb.Experiments(live=True) from foreachBatch."
        )
    if design.is_ordered and not (design.time or order):
        raise UsageError("every counts rows, and those of a DataFrame have no order. Give order.")
    inputs = InputColumns.from_frame(df, blank.columns, order)
    blank.update(inputs.empty_batch())
    keys, feeder = result_keys(design, inputs), RowFeeder(inputs, skip_bad)
    result = ResultSchema.from_snapshot(blank.snapshot(), keys, is_counted=observation is not None)
    rows, make_selector = inputs.select(df), partial(_make_selector, options)
    schema = result.to_spark(rows, inputs, keys)
    if design.is_ordered or design.summary:
        rows = shuffle_by_key(rows, inputs, make_selector, [])
        sent = rows.mapInArrow(partial(run_in_order, options, feeder, result), schema)
        return result.finish(sent, observation)
    if design.unit:
        rows = shuffle_by_key(rows, inputs, make_selector, [-1])
    parts = rows.mapInArrow(partial(reduce_units, options, feeder), partials.SCHEMA)
    parts = parts.withColumn("origin", functions.spark_partition_id())
    parts = parts.repartition(1).sortWithinPartitions("origin", "number")
    sent = parts.mapInArrow(partial(merge_totals, options, result), schema)
    return result.finish(sent, observation)


def result_keys(design: Design, inputs: InputColumns) -> dict[int, pa.Field]:
    """Return the key fields by their position in the result.

    Several columns that name an experiment become one column of text, which needs no entry.
    """
    fields = inputs.key_fields(RowValidator(design).selector)[: len(design.keys)]
    count = len(design.experiment_keys)
    return ({0: fields[0]} if count == 1 else {}) | dict(enumerate(fields[count:], 1))


def _make_selector(options: Options) -> ColumnSelector:
    return RowValidator(Design(**options)).selector


def reduce_units(
    options: Options, feeder: RowFeeder, batches: Iterable[pa.RecordBatch], most: int = RUN_ROWS
) -> Iterator[pa.RecordBatch]:
    """Run the first stage in one task: reduce its units to totals for each variant."""
    runs = feeder.feed_in_runs(
        rebatch(batches, min(most, BATCH_ROWS)),
        lambda: Experiments(**options),
        lambda run: run.counts.read >= most,
    )
    return partials.to_batches((0, extract_totals(run)) for run in runs)


def merge_totals(
    options: Options, result: ResultSchema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Run the second stage, in a single task: add up all totals and emit the snapshot."""
    design, counts = Design(**options), Counts()
    validator, state = RowValidator(design), ExperimentState(design)
    for _, part in partials.from_batches(batches):
        counts += Counts(**part.manifest["counts"])
        validator.merge(part.manifest)
        if len(owners := part.tables["owners"]):
            *keys, variants = (column.combine_chunks() for column in owners.columns)
            arms, totals = state.assign_arms(keys, variants), state.tables["totals"]
            totals.values[arms] = _add_compensated(totals.values[arms], part.tables["totals"])
    yield from result.count_batches(0, counts)
    yield from result.to_batches(ExperimentResults(state, counts, Clock()).snapshot())


def run_in_order(
    options: Options, feeder: RowFeeder, result: ResultSchema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Feed all rows to one `Experiments`, in a single task, and emit its snapshot."""
    whole = Experiments(**options)
    for batch in rebatch(batches):
        feeder.feed(whole, batch)
    yield from result.count_batches(0, whole.counts)
    yield from result.to_batches(whole.snapshot())


def extract_totals(experiments: Experiments) -> StoredState:
    """Return a row of totals for each arm, and nothing of any unit."""
    stored = experiments.freeze().stored()
    groups, variants, arms = (stored.tables[name] for name in ("groups", "variants", "arms"))
    places = np.searchsorted(groups["group"].to_numpy(), arms["group"].to_numpy())
    owners = groups.take(places).append_column("variant", variants["name"].take(arms["variant"]))
    manifest = {name: stored.manifest[name] for name in ("counts", "rules", "units")}
    # Arms count from 1.
    tables = {"owners": owners.drop_columns("group"), "totals": stored.tables["totals"][1:]}
    return StoredState(manifest, tables)


def _add_compensated(ours: Floats, totals: pa.Table) -> Floats:
    """Add totals, so that a sum with its rounding error keeps twice the precision (Knuth)."""
    theirs = np.column_stack([column.to_numpy() for column in totals.columns])
    both = ours + theirs
    errors = np.flatnonzero(["_error_" in name for name in totals.schema.names])
    first, second, rounded = (values[:, errors - 1] for values in (ours, theirs, both))
    taken = rounded - first
    both[:, errors] += (first - (rounded - taken)) + (second - taken)
    return np.asarray(both)
