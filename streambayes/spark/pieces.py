"""A piece of an engine's state: the summaries of one bucket's keys, under a heading.

The heading has what no key owns: counts, the clock, categories, and how times are written. A piece
travels as one cell, so that Spark handles a row for each bucket and not for each key.
"""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from streambayes.engine.counts import Counts
from streambayes.engine.engine import Engine
from streambayes.errors import DataError
from streambayes.io.state.checkpoint import Checkpoint, Stored, read_checkpoint, write_checkpoint
from streambayes.io.units import merged_units
from streambayes.spark.buckets import buckets_of, parted
from streambayes.spark.job import Job

SCHEMA = "bucket int, number int, piece binary"
ACCOUNTS = -1
"""The bucket without keys, which gets every heading and so counts each row once."""
KEY = "key."

Heading = Mapping[str, Any]
_HEADING = ("counts", "clock", "labels", "label_room", "times", "units")
_BATCH_BYTES = 2**24


def encoded(*parts: Stored) -> bytes:
    write_checkpoint(Checkpoint(parts, {}), file := io.BytesIO())
    return file.getvalue()


def decoded(cell: Any) -> Sequence[Stored]:
    # A copy, since a cell may start at any address, and Arrow's arrays may not.
    return read_checkpoint(pa.py_buffer(bytes(cell))).parts


def heading_of(stored: Stored) -> dict[str, Any]:
    return {name: stored.manifest[name] for name in _HEADING if name in stored.manifest}


def pieces_of(job: Job, engine: Engine) -> Iterator[tuple[int, Stored]]:
    """With the number of each one's bucket."""
    stored = engine.freeze().stored()
    states = stored.tables["states"]
    # Without key columns there is one summary even so, which all tasks would then send.
    states = states if engine.counts.used + engine.counts.missing else states[:0]
    keys = [typed(states.column(place), key.type) for place, key in enumerate(job.keys)]
    for place, key in enumerate(keys):
        states = states.set_column(place, f"{KEY}{place}", key)
    return addressed(job, heading_of(stored), "states", states, keys)


def addressed(
    job: Job, heading: Heading, name: str, table: pa.Table, keys: Sequence[pa.Array]
) -> Iterator[tuple[int, Stored]]:
    buckets = buckets_of([keys[place] for place in job.hashed], len(table), job.buckets)
    parts = dict.fromkeys(job.reached, table[:0]) | dict(parted(table, buckets))
    yield ACCOUNTS, Stored(heading, {})
    for bucket, part in parts.items():
        yield bucket, Stored({**heading, "counts": vars(Counts())}, {name: part})


def as_batches(pieces: Iterable[tuple[int, Stored]]) -> Iterator[pa.RecordBatch]:
    """Of `SCHEMA`."""
    schema = pa.schema({"bucket": pa.int32(), "number": pa.int32(), "piece": pa.binary()})
    rows, size = [], 0
    for number, (bucket, piece) in enumerate(pieces):
        rows.append({"bucket": bucket, "number": number, "piece": (cell := encoded(piece))})
        if (size := size + len(cell)) > _BATCH_BYTES:
            yield pa.RecordBatch.from_pylist(rows, schema)
            rows, size = [], 0
    if rows:
        yield pa.RecordBatch.from_pylist(rows, schema)


def joined(headings: Sequence[Heading]) -> dict[str, Any]:
    """The heading that one engine would have after all their rows."""
    kinds, orders = ({each["times"][i] for each in headings} for i in range(2))
    if {True, False} <= kinds:
        raise DataError("Some times are dates, and others plain numbers. Give time_format.")
    if {1, -1} <= orders:
        raise DataError("Some dates have the day first, and others the month. Give time_format.")
    clocks = [each["clock"] for each in headings]
    dated = next((clock["dated"] for clock in clocks if clock["dated"] is not None), None)
    latest = max((clock["latest"] for clock in clocks if clock["row"] is not None), default=None)
    labels = sorted({label for each in headings for label in each["labels"] or ()})
    units: dict[str, str] = {}
    for each in headings:
        # A stream's state from before units were read has none.
        units = merged_units(units, each.get("units", {}))
    return {
        "counts": vars(sum((Counts(**each["counts"]) for each in headings), Counts())),
        "clock": {"dated": dated, "latest": latest, "row": None if latest is None else 0},
        "labels": labels,
        # Sizes are few, since each compiles.
        "label_room": max(8, 1 << (len(labels) - 1).bit_length()) if labels else 0,
        "times": [next(iter(kinds - {None}), None), next(iter(orders - {0}), 0)],
        "units": units,
    }


def restorable(job: Job, heading: Heading, states: pa.Table | None = None) -> Stored:
    """What an engine takes in. Without `states`, it learns only the heading."""
    tables = dict(job.blank.tables)
    tables["states"] = tables["states"][:0] if states is None else states
    return Stored({**job.blank.manifest, **heading, "origins": [], "first_window": None}, tables)


def typed(column: pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
    """An engine widens its keys, and has no type for those that are all null."""
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    return column.cast(kind, safe=not pa.types.is_floating(kind)).combine_chunks()
