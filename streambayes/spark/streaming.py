"""The stages of a streaming job. Each bucket's state is a checkpoint that Spark keeps as a cell.

A micro-batch reads and writes only the buckets that receive a partial state. The bucket of counts
receives one in every micro-batch, so it is the one that notices a changed model.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.engine.arguments import require_same
from streambayes.engine.checkpoint import decode_summaries
from streambayes.engine.engine import Engine
from streambayes.engine.route.router import Router
from streambayes.errors import DataError, UsageError
from streambayes.io.arrays import from_numpy
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.counts import Counts
from streambayes.spark import partials
from streambayes.spark.inputs import read_query_time, rebatch
from streambayes.spark.job import SparkJob, bad_row_error
from streambayes.spark.merging import merge_partials
from streambayes.spark.results import ResultSchema

FORMAT = 1
"""The version of how keys are put into buckets. The checkpoint in a cell has its own version."""

BucketUpdate = tuple[bytes, list[pa.RecordBatch]]
"""A bucket's new state, and the batches that it emits."""


def route_rows(job: SparkJob, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Run the first stage for a model that cannot merge: send the rows to their buckets."""
    return partials.to_batches(part for b in rebatch(batches) for part in _route_batch(job, b))


def _route_batch(job: SparkJob, batch: pa.RecordBatch) -> Iterator[tuple[int, StoredState]]:
    validator, rows = job.make_validator(), job.feeder.inputs.restore_names(batch)
    validated = validator.validate(rows, 0, job.spec.time.first_clock(), read_query_time(batch))
    if validated.counts.rejected and not job.feeder.skip_bad:
        raise bad_row_error(rows, next(validated.bad_rows))
    table, header = pa.table(batch), partials.extract_header(job.empty_state) | validator.notation
    header["counts"] = vars(Counts(0, 0, validated.counts.filtered, validated.counts.rejected))
    accepted = np.ones(len(batch), bool) if validated.accepted is None else validated.accepted
    if times := validated.times:
        table = table.append_column("time", from_numpy(times.values))
        if (latest := np.fmax.reduce(times.values[accepted], initial=-np.inf)) > -np.inf:
            header["clock"] = {"dated": times.dated, "latest": float(latest), "row": 0}
    kept = from_numpy(accepted)
    keys = [key.filter(kept) for key in validated.keys]
    return partials.split_table(job, header, "rows", table.filter(kept), keys)


def update_group(
    job: SparkJob, result: ResultSchema, key: tuple[Any, ...], frames: Iterable[Any], state: Any
) -> Iterator[Any]:
    """Adapt `update_bucket` to `applyInPandasWithState`.

    Results leave as serialised Arrow batches, so that pandas changes no type.
    """
    import pandas as pd

    received = pd.concat(frames).sort_values(["origin", "number"])["partial"]
    old = state.get[0] if state.exists else None
    new, batches = update_bucket(job, result, int(key[0]), old, received)
    state.update((new,))
    for batch in batches:
        yield pd.DataFrame({"batch": [batch.serialize().to_pybytes()]})


def update_bucket(
    job: SparkJob, result: ResultSchema, bucket: int, state: Any, cells: Iterable[Any]
) -> BucketUpdate:
    """Apply one micro-batch to one bucket, and emit the rows of its snapshot that changed."""
    received = [partials.decode(cell)[0] for cell in cells]
    job, old = (job, None) if state is None else _decode_state(job, state)
    if bucket == partials.COUNTS_BUCKET:
        added = partials.merge_headers([part.manifest for part in received])
        header = partials.merge_headers([added, old.manifest] if old else [added])
        counted = result.count_batches(bucket, Counts(**added["counts"]))
        return _encode_state(job, StoredState(header, {})), [*counted]
    engine = job.make_engine(live=True)
    if old:
        engine.restore(old)
    version, before = engine.freeze().version, engine.counts
    if job.streams_rows:
        _add_rows(job, engine, received)
    else:
        _add_summaries(job, engine, received, old)
    _cap_clock(engine.pipeline.router, engine.spec.time.ceiling(1.0, time.time()))
    view = engine.freeze()
    changed = None if engine.spec.pools else view.changed(view.slots, version)
    rows, options = view.rows(view.slots, changed), job.snapshot_options
    batches = [*result.to_batches(view.snapshot(rows, options))] if len(rows.slots) else []
    if engine.spec.time["lateness"] is not None:
        engine.closed_windows()
    stored = engine.freeze().stored()
    # The changes that a model finds are given to no one here, and would pile up.
    tables = {**stored.tables, "changes": stored.tables["changes"][:0]}
    batches += result.count_batches(bucket, engine.counts - before)
    return _encode_state(job, StoredState(stored.manifest, tables)), batches


def _cap_clock(router: Router, ceiling: float) -> None:
    """Keep a stream's clock from passing the wall clock, unless `max_ahead` was raised."""
    if router.clock.dated and router.clock.latest > ceiling:
        router.clock = replace(router.clock, latest=-math.inf).after(ceiling)


def _add_summaries(
    job: SparkJob, engine: Engine, received: Sequence[StoredState], old: StoredState | None
) -> None:
    """Merge summaries into the bucket's engine. Those of closed windows count as late."""
    part = merge_partials(engine.prior, received)
    states, windows = part.tables["states"], engine.spec.time.windows
    if windows and old:
        late = windows.first_window(states["pane"].to_numpy()) < old.manifest["first_window"]
        events = round(decode_summaries(states, engine.prior, 0).counts()[late].sum())
        engine.account(Counts(used=-events, late=events))
        states = states.filter(from_numpy(~late))
    engine.restore(partials.make_restorable(job, part.manifest, states))


def _add_rows(job: SparkJob, engine: Engine, received: Sequence[StoredState]) -> None:
    """Sort rows and feed them to the bucket's engine.

    The clock is advanced only afterwards, as it would be if one machine had sorted all rows.
    """
    rows = pa.concat_tables(part.tables["rows"] for part in received)
    if order := ["time"] * bool(engine.spec.time.column) + job.feeder.inputs.order_aliases:
        rows = rows.sort_by([(name, "ascending") for name in order])
    for batch in rebatch(rows.to_batches()):
        job.feeder.feed(engine, batch)
    header = partials.merge_headers([part.manifest for part in received])
    engine.restore(partials.make_restorable(job, header))


def _state_identity(job: SparkJob) -> dict[str, Any]:
    """Return all that decides what a bucket holds, which must not change on a restart."""
    return {
        **job.empty_state.manifest["identity"],
        "buckets": job.buckets,
        "the keys' types": [str(key.type) for key in job.keys],
        "the keys that choose a bucket": [job.keys[i].name.casefold() for i in job.hashed_keys],
    }


def _encode_state(job: SparkJob, stored: StoredState) -> bytes:
    envelope = StoredState({"kind": "spark", "format": FORMAT, **_state_identity(job)}, {})
    return partials.encode(envelope, stored)


def _decode_state(job: SparkJob, state: Any) -> tuple[SparkJob, StoredState]:
    """Return the job that goes on with a bucket's state, and that state.

    Raises if another job or a later version wrote it.
    """
    envelope, stored = partials.decode(state)
    identity = dict(envelope.manifest)
    if (identity.pop("kind"), version := identity.pop("format")) != ("spark", FORMAT):
        raise DataError(
            f"The stream's state has format {version}, and this streambayes reads format "
            f"{FORMAT}. Upgrade it."
        )
    job = job.for_stored(identity)
    try:
        require_same(identity, _state_identity(job))
    except UsageError as error:
        raise UsageError(
            str(error).replace("another folder", "another checkpointLocation")
        ) from None
    return job, stored
