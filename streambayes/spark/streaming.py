"""One micro-batch in one bucket, whose state is a checkpoint that Spark keeps as a cell.

Only the buckets that get a piece are read and written. That of the accounts gets one in every
micro-batch, so it is the one that notices a changed model.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.engine.counts import Counts
from streambayes.engine.recipe import require_same
from streambayes.errors import DataError, UsageError
from streambayes.io.arrays import from_numpy
from streambayes.io.state.checkpoint import Stored
from streambayes.spark import pieces
from streambayes.spark.feeding import refusal
from streambayes.spark.job import Job, TaskEngine
from streambayes.spark.merging import merged, summaries_in
from streambayes.spark.results import Result
from streambayes.spark.source import now_of, resized

FORMAT = 1
"""Covers how keys are put into buckets. The checkpoint in a cell has a format of its own."""

Step = tuple[bytes, list[pa.RecordBatch]]
"""The new state, and what is given out."""


def route(job: Job, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """For a model that cannot merge, pieces that hold the rows themselves."""
    return pieces.as_batches(piece for b in resized(batches) for piece in _routed(job, b))


def _routed(job: Job, batch: pa.RecordBatch) -> Iterator[tuple[int, Stored]]:
    engine, rows = job.engine(), job.feeder.source.rows(batch)
    screened = engine.screened(rows, now_of(batch))
    if screened.counts.rejected and not job.feeder.skip_bad:
        raise refusal(rows, next(screened.bad_rows))
    table, heading = pa.table(batch), pieces.heading_of(engine.freeze().stored())
    heading["counts"] = vars(Counts(0, 0, screened.counts.filtered, screened.counts.rejected))
    accepted = np.ones(len(batch), bool) if screened.accepted is None else screened.accepted
    if times := screened.times:
        table = table.append_column("time", from_numpy(times.values))
        if (latest := np.fmax.reduce(times.values[accepted], initial=-np.inf)) > -np.inf:
            heading["clock"] = {"dated": times.dated, "latest": float(latest), "row": 0}
    kept = from_numpy(accepted)
    keys = [key.filter(kept) for key in screened.keys]
    return pieces.addressed(job, heading, "rows", table.filter(kept), keys)


def advance(
    job: Job, result: Result, key: tuple[Any, ...], frames: Iterable[Any], state: Any
) -> Iterator[Any]:
    """For `applyInPandasWithState`. Results leave as Arrow's bytes, so pandas alters no type."""
    import pandas as pd

    arrivals = pd.concat(frames).sort_values(["origin", "number"])["piece"]
    new, batches = step(job, result, int(key[0]), state.get[0] if state.exists else None, arrivals)
    state.update((new,))
    for batch in batches:
        yield pd.DataFrame({"batch": [batch.serialize().to_pybytes()]})


def step(job: Job, result: Result, bucket: int, state: Any, cells: Iterable[Any]) -> Step:
    arrivals = [pieces.decoded(cell)[0] for cell in cells]
    old = None if state is None else _opened(job, state)
    if bucket == pieces.ACCOUNTS:
        news = pieces.joined([piece.manifest for piece in arrivals])
        heading = pieces.joined([news, old.manifest] if old else [news])
        return _sealed(job, Stored(heading, {})), [
            *result.account(bucket, Counts(**news["counts"]))
        ]
    engine = job.engine(live=True)
    if old:
        engine.restore(old)
    mark, before = engine.freeze().mark, engine.counts
    if engine.streams_rows:
        _take_rows(job, engine, arrivals)
    else:
        _take_summaries(job, engine, arrivals, old)
    engine.cap_clock(time.time())
    frozen = engine.freeze()
    changed = None if engine.pooling else frozen.changed(frozen.slots, mark)
    view = frozen.view(frozen.slots, changed)
    batches = [*result.batches(frozen.describe(view, job.report))] if len(view.slots) else []
    if engine.timing["lateness"] is not None:
        engine.closed_windows()
    stored = engine.freeze().stored()
    # The changes that a model finds are given to no one here, and would pile up.
    stored = Stored(stored.manifest, {**stored.tables, "changes": stored.tables["changes"][:0]})
    return _sealed(job, stored), [*batches, *result.account(bucket, engine.counts - before)]


def _take_summaries(
    job: Job, engine: TaskEngine, arrivals: Sequence[Stored], old: Stored | None
) -> None:
    piece = merged(engine.prior, arrivals)
    states, windows = piece.tables["states"], engine.timing.windows
    if windows and old:
        late = windows.first(states["pane"].to_numpy()) < old.manifest["first_window"]
        events = round(summaries_in(states, engine.prior).count[late].sum())
        engine.account(Counts(used=-events, late=events))
        states = states.filter(from_numpy(~late))
    engine.restore(pieces.restorable(job, piece.manifest, states))


def _take_rows(job: Job, engine: TaskEngine, arrivals: Sequence[Stored]) -> None:
    """The clock moves on only after them, as it would if all rows were sorted on one machine."""
    rows = pa.concat_tables(piece.tables["rows"] for piece in arrivals)
    if order := ["time"] * bool(engine.timing.column) + job.feeder.source.sorting:
        rows = rows.sort_by([(name, "ascending") for name in order])
    for batch in resized(rows.to_batches()):
        job.feeder.feed(engine, batch)
    engine.restore(pieces.restorable(job, pieces.joined([piece.manifest for piece in arrivals])))


def _terms(job: Job) -> dict[str, Any]:
    """All that decides what a bucket holds."""
    return {
        **job.blank.manifest["identity"],
        "buckets": job.buckets,
        "the keys' types": [str(key.type) for key in job.keys],
        "the keys that choose a bucket": [job.keys[place].name.casefold() for place in job.hashed],
    }


def _sealed(job: Job, stored: Stored) -> bytes:
    return pieces.encoded(Stored({"kind": "spark", "format": FORMAT, **_terms(job)}, {}), stored)


def _opened(job: Job, state: Any) -> Stored:
    seal, stored = pieces.decoded(state)
    terms = dict(seal.manifest)
    if (terms.pop("kind"), version := terms.pop("format")) != ("spark", FORMAT):
        raise DataError(
            f"The stream's state has format {version}, and this streambayes reads format "
            f"{FORMAT}. Upgrade it."
        )
    try:
        require_same(terms, _terms(job))
    except UsageError as error:
        plain = str(error).replace("for --the ", "for the ").replace("for --", "for ")
        raise UsageError(plain.replace("folder", "checkpointLocation")) from None
    return stored
