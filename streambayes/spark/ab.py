"""`experiments`: the results of A/B tests from a Spark DataFrame of events."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streambayes import signatures
from streambayes.errors import LimitError, UsageError
from streambayes.experiments.decisions.schedule import LookSchedule
from streambayes.experiments.design.design import Design
from streambayes.experiments.experiments import Experiments
from streambayes.experiments.results.results import ExperimentResults
from streambayes.experiments.state import STARTED, ExperimentState
from streambayes.experiments.totals.periods import has_free_periods
from streambayes.experiments.validator import RowValidator
from streambayes.io.arrays import from_numpy
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.counts import Counts
from streambayes.io.read.projection import Projection
from streambayes.keywords import typed_as
from streambayes.spark import partials
from streambayes.spark.exposures import IS_EVENT, JoinFeeder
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


@typed_as(signatures.spark_experiments)
def experiments(
    df: "DataFrame",
    *,
    exposures: "DataFrame | None" = None,
    order: str | Sequence[str] | None = None,
    skip_bad: bool = False,
    observation: "Observation | str | None" = None,
    **options: Any,
) -> "DataFrame":
    """Compute the snapshot that one `Experiments` would give of a Spark DataFrame.

    Units are joined and reduced on all executors, and only each variant's totals are brought
    together. With `time` or `every`, and without `final`, each look depends on all earlier ones, so
    the sorted rows go through one task. So they do for summaries, quantiles, caps by percentile,
    `id`, and shares that change freely over time.

    Args:
        df: The events. It cannot be a stream.
        exposures: Who got what and when, if `df` does not say so. Either may lack the other's
            columns, except the unit.
        order: Columns to sort by, after `time`, where the result depends on the order of rows.
        skip_bad: Leave bad rows out. Otherwise the first one fails the job.
        observation: As for `DataFrame.observe`. It gets the numbers of rows that were used,
            missing, filtered, rejected, late and duplicate.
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
    if exposures is not None:
        check_arguments(exposures, {})
    blank = Experiments(**options, exposures=exposures is not None)
    design, options = blank.design, blank.design.arguments()
    if df.isStreaming or design.live or (exposures is not None and exposures.isStreaming):
        raise UsageError(
            "Each look at a live experiment needs all its units in one place. Give a DataFrame "
            "that is not a stream, or feed sb.Experiments(live=True) from foreachBatch."
        )
    if design.is_ordered and not (design.time or order):
        raise UsageError("every counts rows, and those of a DataFrame have no order. Give order.")
    is_spread = can_merge_totals(design)
    if exposures is None:
        owner = InputColumns.from_frame(df, blank.columns, order)
        feeder, rows = RowFeeder(owner, skip_bad), owner.select(df)
        keyed, places = rows, [-1] if is_spread else []
        make_selector = partial(_make_selector, options)
        shuffle = partial(shuffle_by_key, inputs=owner, make_selector=make_selector, places=places)
    else:
        feeder = join = JoinFeeder.from_frames(df, exposures, blank.columns, order, skip_bad)
        owner, rows = join.exposures, join.stack(df, exposures)
        unit = join.find_unit(design.unit or "") if is_spread else None
        keyed, is_spread = owner.select(exposures), unit is not None
        shuffle = partial(join.shuffle, unit=unit)
    keys = result_keys(design, owner)
    empty = _start(options, feeder).snapshot()
    result = ResultSchema.from_snapshot(empty, keys, is_counted=observation is not None)
    schema = result.to_spark(keyed, owner, keys)
    if not is_spread:
        sent = shuffle(rows).mapInArrow(partial(run_in_order, options, feeder, result), schema)
        return result.finish(sent, observation)
    if design.within is not None:
        clocks = rows.mapInArrow(partial(find_clock, options, feeder), "clock double")
        rows = rows.crossJoin(functions.broadcast(clocks.selectExpr("max(clock) AS clock")))
    rows = shuffle(rows) if design.unit else rows
    parts = rows.mapInArrow(partial(reduce_units, options, feeder), partials.SCHEMA)
    parts = parts.withColumn("origin", functions.spark_partition_id())
    parts = parts.repartition(1).sortWithinPartitions("origin", "number")
    sent = parts.mapInArrow(partial(merge_totals, options, result), schema)
    return result.finish(sent, observation)


def can_merge_totals(design: Design) -> bool:
    """Whether the result follows from totals that tasks make of different units.

    It does not if looks or periods follow the order of all rows, if a quantile needs all units, or
    if a repeated id may be another unit's.
    """
    needs_order = design.keeps_verdicts or design.summary or has_free_periods(design)
    return not (needs_order or design.needs_every_unit or design.id)


def result_keys(design: Design, inputs: InputColumns) -> dict[int, pa.Field]:
    """Return the key fields by their position in the result.

    Several columns that name an experiment become one column of text, which needs no entry.
    """
    fields = inputs.key_fields(ColumnSelector(keys=design.keys, numbers=()))
    count = len(design.experiment_keys)
    return ({0: fields[0]} if count == 1 else {}) | dict(enumerate(fields[count:], 1))


def find_clock(
    options: Options, feeder: RowFeeder, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Emit the latest time that counts in each batch. The latest of all closes units' windows."""
    validator = RowValidator(Design(**options))
    projection = Projection(validator.columns)
    for table in (table for batch in rebatch(batches) for table in feeder.split(batch)):
        rows = validator.validate(projection.add_absent(table), 0, None, live=True)
        if rows.times is not None and len(rows):
            yield pa.record_batch({"clock": [rows.times.max()]})


def reduce_units(
    options: Options, feeder: RowFeeder, batches: Iterable[pa.RecordBatch], most: int = RUN_ROWS
) -> Iterator[pa.RecordBatch]:
    """Run the first stage in one task: reduce its units to totals for each cell."""
    batches = rebatch(batches, min(most, BATCH_ROWS))
    head = list(islice(batches, 1))
    clock = head[0]["clock"][0].as_py() if head and options.get("within") is not None else None
    runs = feeder.feed_in_runs(
        chain(head, batches), partial(_start, options, feeder), lambda run: run.counts.read >= most
    )
    return partials.to_batches((0, extract_totals(run, clock)) for run in runs)


def merge_totals(
    options: Options, result: ResultSchema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Run the second stage, in a single task: add up all totals and emit the snapshot."""
    design, counts = Design(**options), Counts()
    validator, state = RowValidator(design), ExperimentState(design)
    for _, part in partials.from_batches(batches):
        counts += Counts(**part.manifest["counts"])
        validator.merge(part.manifest)
        if (clock := part.manifest["schedule"]["clock"]) is not None:
            state.schedule = LookSchedule(clock=float(np.fmax(state.schedule.now, clock)))
        if len(owners := part.tables["owners"]):
            *keys, variants, periods, started = (c.combine_chunks() for c in owners.columns)
            arms, totals = state.assign_arms(keys, variants), state.tables["totals"]
            cells = state.cells.assign(arms, periods.to_numpy())
            totals.grow(len(state.cells.layout.arm))
            totals.values[cells] = _add_compensated(totals.values[cells], part.tables["totals"])
            starts = state.tables["marks"].values[:, STARTED]
            np.minimum.at(starts, state.arms.layout.experiment[arms], started.to_numpy())
    results = ExperimentResults(state, counts, validator.clock_at(state.schedule.clock))
    yield from result.count_batches(0, counts)
    yield from result.to_batches(results.snapshot())


def run_in_order(
    options: Options, feeder: RowFeeder, result: ResultSchema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Feed all rows to one `Experiments`, in a single task, and emit its snapshot."""
    whole = _start(options, feeder)
    for batch in rebatch(batches):
        feeder.feed(whole, batch)
        if whole.design.exposures and batch[IS_EVENT][-1].as_py():
            whole.close_enrolment()
    yield from result.count_batches(0, whole.counts)
    yield from result.to_batches(whole.snapshot())


def extract_totals(experiments: Experiments, clock: float | None) -> StoredState:
    """Return a row of totals for each cell, and nothing of any unit.

    `clock` is the latest time in all tasks, if a unit's window may end later than its own rows.
    """
    if experiments.counts.late:
        raise LimitError("A unit has millions of events before its exposure. Give exposures.")
    if clock is not None:
        stored = experiments.freeze().stored()
        schedule = {**stored.manifest["schedule"], "clock": clock}
        experiments = Experiments.like(stored)
        experiments.restore(replace(stored, manifest={**stored.manifest, "schedule": schedule}))
    state, stored = experiments.look().state, experiments.freeze().stored()
    layout, groups, names = state.cells.layout, stored.tables["groups"], stored.tables["variants"]
    arms = layout.arm[cells := layout.order]
    places = np.searchsorted(groups["group"].to_numpy(), layout.arms.group[arms])
    started = state.tables["marks"].values[layout.experiment[cells], STARTED]
    owners = groups.take(places).drop_columns("group")
    owners = owners.append_column("variant", names["name"].take(layout.label[cells]))
    owners = owners.append_column("period", from_numpy(layout.period[cells]))
    owners = owners.append_column("started", from_numpy(started))
    kept = "counts", "rules", "units", "times", "schedule"
    tables = {"owners": owners, "totals": stored.tables["totals"].take(cells)}
    return StoredState({name: stored.manifest[name] for name in kept}, tables)


def _make_selector(options: Options) -> ColumnSelector:
    return RowValidator(Design(**options)).selector


def _start(options: Options, feeder: RowFeeder) -> Experiments:
    """Make experiments that know every table's columns, though a task may get no row of one."""
    experiments = Experiments(**options)
    if isinstance(feeder, JoinFeeder):
        experiments.update(feeder.exposures.empty_batch(), exposures=True)
    experiments.update(feeder.inputs.empty_batch())
    return experiments


def _add_compensated(ours: Floats, totals: pa.Table) -> Floats:
    """Add totals, so that a sum with its rounding error keeps twice the precision (Knuth)."""
    theirs = np.column_stack([column.to_numpy() for column in totals.columns])
    both = ours + theirs
    errors = np.flatnonzero(["_error_" in name for name in totals.schema.names])
    first, second, rounded = (values[:, errors - 1] for values in (ours, theirs, both))
    taken = rounded - first
    both[:, errors] += (first - (rounded - taken)) + (second - taken)
    return np.asarray(both)
