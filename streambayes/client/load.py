"""Load tests: a log is played into a running server, to measure how well it keeps up."""

import math
import os
import time
import uuid
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.client.batches import make_row_locator, split_with_origins
from streambayes.client.endpoint import Endpoint, OptionalPath
from streambayes.client.files import describe_inputs
from streambayes.client.outbox import DEFAULT_PATIENCE, DeliveryReport, Outbox, SendSettings
from streambayes.errors import DataError, UsageError
from streambayes.io.arrays import from_numpy
from streambayes.io.batches import iter_batches
from streambayes.io.columns.mixed_schemas import split_by_schema
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.columns.times.parser import TimeOptions
from streambayes.io.read.chunks import Chunk, chunk_batches, slice_chunk
from streambayes.io.read.options import ReadOptions
from streambayes.io.read.paths import expand_paths
from streambayes.io.read.projection import Projection
from streambayes.io.read.sorting import make_sort_key, sort_by_time
from streambayes.keywords import check_keywords
from streambayes.spelling import for_caller, opt

_TICK_SECONDS = 0.01
_MAX_BATCH_ROWS = 10_000
_PERCENTILES = {"p50_ms": 50, "p90_ms": 90, "p99_ms": 99, "p999_ms": 99.9, "max_ms": 100}


@check_keywords
def load_test(
    data: Any,
    url: str,
    *,
    time: str | None = None,
    speed: float | None = None,
    timezone: str | None = None,
    time_format: str | None = None,
    token: str | None = None,
    tls_ca: OptionalPath = None,
    tls_cert: OptionalPath = None,
    tls_key: OptionalPath = None,
    patience: float = DEFAULT_PATIENCE,
) -> dict[str, Any]:
    """Play a log into a running server, and time its acknowledgements.

    The server learns from every row, so do not aim it at a state that you want to keep.

    Args:
        data: A path, or anything that `Engine.update` takes.
        url: The server, as for `Producer`.
        time: A column of times. With it the rows go at the log's own pace, and without it as
            fast as the server takes them.
        speed: A multiple of the log's own pace, or infinity for no pacing.
        timezone: The zone of times that name none.
        time_format: How the times are written, as for `Engine`.
        token: As for `Producer`.
        tls_ca: As for `Producer`.
        tls_cert: As for `Producer`.
        tls_key: As for `Producer`.
        patience: As for `Producer`.

    Returns:
        `events`, `batches`, `seconds`, `events_per_second`, `due_per_second`; the latencies
        `p50_ms`, `p90_ms`, `p99_ms`, `p999_ms` and `max_ms`; and `broken`, the rows not sent.

    Example:
        Here `server` is the address of a running server, such as "tcp://127.0.0.1:7410".

        >>> load_test({"k": ["a", "b"], "x": [1.5, 2.0]}, server)["events"]
        2
    """
    settings = SendSettings(Endpoint.parse(url, token, tls_ca, tls_cert, tls_key), patience)
    test = LoadTest(settings, speed, time, TimeOptions(timezone, time_format))
    if isinstance(data, str | os.PathLike):
        chunks = read_whole_rows(expand_paths([os.fspath(data)]), ReadOptions())
    else:
        chunks = chunk_batches("the data", iter_batches(data), None)
    result: dict[str, Any] = test.run(chunks).to_pylist()[0]
    return result | {"broken": test.broken}


class LoadTest:
    """Sends a log at `speed` times its own pace, or flat out if `speed` is infinite.

    A batch's latency runs from when it was due, not from when it could be sent. Otherwise a server
    that stalls would hold back the very batches that should have shown it.
    """

    def __init__(
        self, settings: SendSettings, speed: float | None, column: str | None, options: TimeOptions
    ) -> None:
        self._settings = settings
        self._speed = (1.0 if column else math.inf) if speed is None else speed
        if not self._speed > 0:
            most = for_caller(python="math.inf", command="max")
            raise UsageError(f"{opt.speed} is {speed:g}, but it takes a number above 0, or {most}.")
        if column is None and self._speed < math.inf:
            raise UsageError(f"{opt.speed} needs {opt.time}, which gives the log's own pace.")
        self._column, self._read_times = column, make_sort_key(column, options, None, ())
        self.report, self.broken = DeliveryReport(), 0

    def run(self, chunks: Iterable[Chunk]) -> pa.Table:
        """Send the chunks, and return one row: the events, the seconds, the rates and latencies."""
        rows, latencies = 0, array("d")
        start = due = finished = math.nan

        def record_latency(was_due: float) -> None:
            nonlocal finished
            finished = time.monotonic()
            latencies.append(finished - was_due)

        with closing(Outbox(self._settings, f"replay-{uuid.uuid4().hex}", self.report)) as outbox:
            for offset, chunk in self._schedule(chunks):
                start = start if rows else time.monotonic()
                due = time.monotonic() if offset is None else start + offset
                time.sleep(max(due - time.monotonic(), 0))
                record = partial(record_latency, due)
                for batch, origin in split_with_origins(chunk, outbox.max_batch_bytes):
                    outbox.put(batch, rows, "", make_row_locator(origin), on_acknowledged=record)
                    rows += len(batch)
            outbox.flush()
        if not rows:
            raise DataError("The log has no rows to send.")
        seconds, is_paced = finished - start, self._speed < math.inf and due > start
        numbers = {
            "seconds": seconds,
            "events_per_second": rows / seconds,
            "due_per_second": rows / (due - start) if is_paced else math.nan,
            **{name: 1000 * np.percentile(latencies, p) for name, p in _PERCENTILES.items()},
        }
        columns = [from_numpy(np.array([count])) for count in (rows, len(latencies))]
        columns += [from_numpy(np.array([x]), np.isfinite([x])) for x in numbers.values()]
        return pa.Table.from_arrays(columns, ["events", "batches", *numbers])

    def _schedule(self, chunks: Iterable[Chunk]) -> Iterator[tuple[float | None, Chunk]]:
        """Yield each batch with the seconds after the start at which it is due, if it is paced."""
        first, latest = math.inf, 0.0
        if self._column:
            chunks = sort_by_time(self._require_time_column(chunks), self._read_times)
        for chunk in chunks:
            self.broken += len(chunk.broken)
            if not (count := len(chunk.batch)):
                continue
            ticks, is_paced = np.zeros(count), self._speed < math.inf
            if is_paced:
                times = self._read_times(chunk.batch)
                known = np.isfinite(times)
                first = min(first, times[0])
                # Rows without a time come last, and go with the last that has one.
                ticks[known] = np.ceil((times[known] - first) / self._speed / _TICK_SECONDS - 1e-6)
                ticks[~known] = latest = max(latest, ticks.max())
            cuts = [0, *(np.flatnonzero(np.diff(ticks)) + 1), count]
            for start, stop in pairwise(map(int, cuts)):
                for at in range(start, stop, _MAX_BATCH_ROWS):
                    rows = slice_chunk(chunk, at, min(at + _MAX_BATCH_ROWS, stop))
                    for each in _split_by_schema(rows):
                        yield ticks[start] * _TICK_SECONDS if is_paced else None, each

    def _require_time_column(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Add the time column, as null, where it is absent. Raise if it is absent everywhere."""
        wanted = Projection(ColumnSelector(keys=(), numbers=(), time=self._column).columns)
        for chunk in chunks:
            wanted.observe(chunk.batch.schema.names)
            yield replace(chunk, batch=wanted.add_absent(chunk.batch))
        wanted.require_seen()


def read_whole_rows(files: list[str], options: ReadOptions) -> Iterator[Chunk]:
    """Read files with all their columns, as `streambayes send` does."""
    return (chunk for source in describe_inputs(files, options, None) for chunk in source.read())


def _split_by_schema(chunk: Chunk) -> list[Chunk]:
    """Separate the rows of files with different columns, which sorting has mixed."""
    return [
        Chunk(chunk.source, batch, rows=chunk.row_numbers(positions))
        for batch, positions in split_by_schema(chunk.batch) or ()
    ] or [chunk]
