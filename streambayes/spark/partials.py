"""Partial states: what the first stage of a job sends to the second.

A partial state holds the summaries of one bucket's keys, under a header. The header has what
belongs to no key: the counts, the clock, the categories, and how times and units are written. It
travels as one binary cell, so that Spark shuffles a row per bucket and not per key.
"""

import io
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine import limits
from streambayes.engine.engine import Engine
from streambayes.errors import DataError
from streambayes.io.arrays import from_numpy, is_valid, view_values
from streambayes.io.checkpoint.format import (
    Checkpoint,
    StoredState,
    read_checkpoint,
    write_checkpoint,
)
from streambayes.io.columns import key_text
from streambayes.io.columns.units import merge_units
from streambayes.io.counts import Counts
from streambayes.spark.inputs import rebatch
from streambayes.spark.job import SparkJob

MAX_BUCKETS = 2**16
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
SCHEMA = "bucket int, number int, partial binary"
COUNTS_BUCKET = -1
"""A bucket without keys. It alone gets the tasks' row counts, so each row counts once."""
Header = Mapping[str, Any]
_HEADER_FIELDS = ("counts", "clock", "labels", "label_room", "times", "units")


def split_engine(job: SparkJob, engine: Engine) -> Iterator[tuple[int, StoredState]]:
    """Divide an engine's state into partial states, each with the number of its bucket."""
    stored = engine.freeze().stored()
    states = stored.tables["states"]
    # Without key columns there is one summary even so, which all tasks would then send.
    states = states if engine.counts.used + engine.counts.missing else states[:0]
    keys = [cast_column(states.column(place), key.type) for place, key in enumerate(job.keys)]
    for place, key in enumerate(keys):
        states = states.set_column(place, f"key.{place}", key)
    return split_table(job, extract_header(stored), "states", states, keys)


def split_table(
    job: SparkJob, header: Header, name: str, table: pa.Table, keys: Sequence[pa.Array]
) -> Iterator[tuple[int, StoredState]]:
    """Divide a table of summaries or of rows among the buckets, as the table `name`."""
    buckets = assign_buckets([keys[place] for place in job.hashed_keys], len(table), job.buckets)
    # The sort is stable, so that each bucket's rows keep their order.
    table, sizes = table.take(from_numpy(buckets.argsort(kind="stable"))), np.bincount(buckets)
    starts, parts = sizes.cumsum() - sizes, dict.fromkeys(job.broadcast_buckets, table[:0])
    parts |= {b: table.slice(starts[b], sizes[b]) for b in np.flatnonzero(sizes).tolist()}
    yield COUNTS_BUCKET, StoredState(header, {})
    for bucket, part in parts.items():
        yield bucket, StoredState({**header, "counts": vars(Counts())}, {name: part})


def to_batches(parts: Iterable[tuple[int, StoredState]]) -> Iterator[pa.RecordBatch]:
    """Encode partial states as batches of `SCHEMA`, numbered in their order."""
    schema = pa.schema({"bucket": pa.int32(), "number": pa.int32(), "partial": pa.binary()})
    rows = ([[bucket], [number], [encode(part)]] for number, (bucket, part) in enumerate(parts))
    return rebatch(pa.record_batch(row, schema=schema) for row in rows)


def from_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, StoredState]]:
    """Decode batches of `SCHEMA` into partial states, each with the number of its bucket."""
    for batch in batches:
        for bucket, cell in zip(batch["bucket"].to_pylist(), batch["partial"], strict=True):
            yield bucket, decode(cell.as_buffer())[0]


def encode(*parts: StoredState) -> bytes:
    """Write states as one cell, in the format of a checkpoint."""
    write_checkpoint(Checkpoint(parts, {}), file := io.BytesIO())
    return file.getvalue()


def decode(cell: Any) -> Sequence[StoredState]:
    """Read the states in a cell."""
    # A copy, since a cell may start at any address, and Arrow's arrays may not.
    return read_checkpoint(pa.py_buffer(bytes(cell))).parts


def extract_header(stored: StoredState) -> dict[str, Any]:
    return {name: stored.manifest[name] for name in _HEADER_FIELDS if name in stored.manifest}


def merge_headers(headers: Sequence[Header]) -> dict[str, Any]:
    """Return the header that one engine would have after the rows of all these."""
    kinds, orders = ({each["times"][i] for each in headers} for i in range(2))
    if {True, False} <= kinds:
        raise DataError("Some times are dates, and others plain numbers. Give time_format.")
    if {1, -1} <= orders:
        raise DataError("Some dates have the day first, and others the month. Give time_format.")
    clocks = [each["clock"] for each in headers]
    dated = next((clock["dated"] for clock in clocks if clock["dated"] is not None), None)
    latest = max((clock["latest"] for clock in clocks if clock["row"] is not None), default=None)
    labels = sorted({label for each in headers for label in each["labels"] or ()})
    units: dict[str, str] = {}
    for each in headers:
        # A stream's state from before units were read has none.
        units = merge_units(units, each.get("units", {}))
    return {
        "counts": vars(sum((Counts(**each["counts"]) for each in headers), Counts())),
        "clock": {"dated": dated, "latest": latest, "row": None if latest is None else 0},
        "labels": labels,
        "label_room": limits.label_room(len(labels)),
        "times": [next(iter(kinds - {None}), None), next(iter(orders - {0}), 0)],
        "units": units,
    }


def make_restorable(job: SparkJob, header: Header, states: pa.Table | None = None) -> StoredState:
    """Complete a partial state so that an engine can restore it, with or without `states`."""
    tables = dict(job.empty_state.tables)
    tables["states"] = tables["states"][:0] if states is None else states
    manifest = {**job.empty_state.manifest, **header, "origins": [], "first_window": None}
    return StoredState(manifest, tables)


def cast_column(column: pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
    """Cast a key or result column to Spark's type.

    An engine widens its keys, and has no type for a column that is all null.
    """
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    return column.cast(kind, safe=not pa.types.is_floating(kind)).combine_chunks()


def assign_buckets(keys: Sequence[pa.Array], rows: int, buckets: int) -> NDArray[np.uint16]:
    """Return each row's bucket. Streams' checkpoints depend on this hash: never change it.

    >>> assign_buckets([pa.array(["UA", "AA", None]), pa.array([1, 2, 3])], 3, 1000).tolist()
    [304, 233, 636]
    """
    hashes = np.zeros(rows, np.uint64)
    for column in keys:
        hashes += _to_words(column)
        for _ in range(2):
            hashes *= _GOLDEN
            hashes ^= hashes >> 32
    return ((hashes >> 32) * np.uint64(buckets) >> 32).astype(np.uint16)


def _to_words(column: pa.Array) -> NDArray[np.uint64]:
    """Map a column to integers that are equal for values of one key, such as 0.0 and −0.0."""
    kind, valid = column.type, is_valid(column)
    words = np.zeros(len(column), np.int64)
    if pa.types.is_signed_integer(kind) or pa.types.is_temporal(kind):
        np.copyto(words, view_values(column, f"i{kind.byte_width}"), where=valid)
    elif valid.any():
        text = key_text.format_keys(key_text.decode_keys(column.drop_null()))
        spelled = text.cast(key_text.BYTES)
        words[valid] = np.fromiter(map(zlib.crc32, spelled.to_numpy(False)), np.int64)
    return words.view(np.uint64)
