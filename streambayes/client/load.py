"""A log played into a running server, to see how it keeps up."""

import math
import os
import time
import uuid
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.client.files import sources_of
from streambayes.client.links import Reply
from streambayes.client.outbox import PATIENCE, Outbox, Terms
from streambayes.client.parcels import pieces
from streambayes.client.tally import Tally
from streambayes.client.target import File, Target
from streambayes.errors import DataError, UsageError
from streambayes.io.arrays import from_numpy
from streambayes.io.batches import batches_of
from streambayes.io.chunks import Chunk, no_rows, numbered, part
from streambayes.io.interleaving import separated
from streambayes.io.numerals import Floats
from streambayes.io.options import ReadOptions
from streambayes.io.paths import expand
from streambayes.io.selection import Selection
from streambayes.io.sorting import in_time_order
from streambayes.io.times import TimeOptions
from streambayes.io.wanted import WantedColumns

_TICK_SECONDS = 0.01
_MOST_ROWS = 10_000
_PERCENTILES = {"p50_ms": 50, "p90_ms": 90, "p99_ms": 99, "p999_ms": 99.9, "max_ms": 100}


class _TimedOutbox(Outbox):
    """Acknowledgements come in the order of the batches."""

    def __init__(self, terms: Terms, tally: Tally) -> None:
        self.dues: deque[float] = deque()
        self.latencies, self.finished = array("d"), math.nan
        super().__init__(terms, f"replay-{uuid.uuid4().hex}", tally)

    def _acknowledge(self, reply: Reply) -> None:
        super()._acknowledge(reply)
        self.finished = time.monotonic()
        self.latencies.append(self.finished - self.dues.popleft())


class LoadTest:
    """`speed` multiplies the log's own pace, and is infinite for flat out.

    A batch's latency runs from when it was due, not from when it could be sent. Otherwise a server
    that stalls would hold back the very batches that should have shown it.
    """

    def __init__(
        self, terms: Terms, speed: float | None, column: str | None, how: TimeOptions
    ) -> None:
        self._terms, self._speed = terms, (1.0 if column else math.inf) if speed is None else speed
        if not self._speed > 0:
            raise UsageError(f"--speed is {speed:g}, but it takes a number above 0, or max.")
        if column is None and self._speed < math.inf:
            raise UsageError("--speed needs --time, which gives the log's own pace.")
        self._timing = column and Selection(keys=(), numbers=(), time=column, time_options=how)
        self.tally, self.broken = Tally(), 0

    def run(self, chunks: Iterable[Chunk]) -> pa.Table:
        """One row: the events, the seconds, the rates and the latencies."""
        rows, start, due = 0, math.nan, math.nan
        with closing(_TimedOutbox(self._terms, self.tally)) as outbox:
            for offset, chunk in self._batches(chunks):
                start = start if rows else time.monotonic()
                due = time.monotonic() if offset is None else start + offset
                time.sleep(max(due - time.monotonic(), 0))
                done = 0
                for batch in pieces(chunk.batch, outbox.parcel_bytes):
                    places = _places(part(chunk, done, done + len(batch)))
                    outbox.dues.append(due)
                    outbox.put(batch, rows, "", places.place_of)
                    rows, done = rows + len(batch), done + len(batch)
            outbox.flush()
        if not rows:
            raise DataError("The log has no rows to send.")
        seconds, is_paced = outbox.finished - start, self._speed < math.inf and due > start
        numbers = {
            "seconds": seconds,
            "events_per_second": rows / seconds,
            "due_per_second": rows / (due - start) if is_paced else math.nan,
            **{name: 1000 * np.percentile(outbox.latencies, p) for name, p in _PERCENTILES.items()},
        }
        columns = [from_numpy(np.array([count])) for count in (rows, len(outbox.latencies))]
        columns += [from_numpy(np.array([x]), np.isfinite([x])) for x in numbers.values()]
        return pa.Table.from_arrays(columns, ["events", "batches", *numbers])

    def _batches(self, chunks: Iterable[Chunk]) -> Iterator[tuple[float | None, Chunk]]:
        """Each with the seconds after the start at which it is due."""
        first, latest = math.inf, 0.0
        if self._timing:
            chunks = in_time_order(self._with_time(chunks), self._times)
        for chunk in chunks:
            self.broken += len(chunk.broken)
            if not (count := len(chunk.batch)):
                continue
            ticks, is_paced = np.zeros(count), self._speed < math.inf
            if is_paced:
                times = self._times(chunk.batch)
                known = np.isfinite(times)
                first = min(first, times[0])
                # Rows without a time come last, and go with the last that has one.
                ticks[known] = np.ceil((times[known] - first) / self._speed / _TICK_SECONDS - 1e-6)
                ticks[~known] = latest = max(latest, ticks.max())
            cuts = [0, *(np.flatnonzero(np.diff(ticks)) + 1), count]
            for start, stop in pairwise(map(int, cuts)):
                for at in range(start, stop, _MOST_ROWS):
                    for each in _by_schema(part(chunk, at, min(at + _MOST_ROWS, stop))):
                        yield ticks[start] * _TICK_SECONDS if is_paced else None, each

    def _with_time(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Where the time's column is absent it is null, unless that is everywhere."""
        assert self._timing
        wanted = WantedColumns(self._timing.columns)
        for chunk in chunks:
            wanted.observe(chunk.batch.schema.names)
            yield replace(chunk, batch=wanted.padded(chunk.batch))
        wanted.require_seen()

    def _times(self, batch: pa.RecordBatch) -> Floats:
        assert self._timing
        times = self._timing.apply(batch).times
        assert times
        return np.fmin(times.values, np.inf)


def _by_schema(chunk: Chunk) -> list[Chunk]:
    """Sorting mixes the rows of files that have different columns."""
    return [
        Chunk(chunk.source, batch, rows=chunk.row_numbers(positions))
        for batch, positions in separated(chunk.batch) or ()
    ] or [chunk]


def _places(chunk: Chunk) -> Chunk:
    return Chunk(chunk.source, no_rows(), rows=chunk.rows, sources=chunk.sources)


def whole_rows(files: list[str], how: ReadOptions) -> Iterator[Chunk]:
    return (chunk for source in sources_of(files, how, None) for chunk in source.read())


def load_test(
    data: Any,
    url: str,
    *,
    time: str | None = None,
    speed: float | None = None,
    timezone: str | None = None,
    time_format: str | None = None,
    token: str | None = None,
    tls_ca: File = None,
    tls_cert: File = None,
    tls_key: File = None,
    patience: float = PATIENCE,
) -> dict[str, Any]:
    """Play a path or a table into a server, which learns from every row, and time its answers.

    With `time` the rows go at their own pace, or `speed` times that; without, flat out.
    The result has `events`, `batches`, `seconds`, `events_per_second`, `due_per_second`, and the
    latencies `p50_ms`, `p90_ms`, `p99_ms`, `p999_ms` and `max_ms`. `broken` rows were not sent.
    """
    terms = Terms(Target.of(url, token, tls_ca, tls_cert, tls_key), patience)
    test = LoadTest(terms, speed, time, TimeOptions(timezone, time_format))
    if isinstance(data, str | os.PathLike):
        chunks = whole_rows(expand([os.fspath(data)]), ReadOptions())
    else:
        chunks = numbered("the data", batches_of(data), None)
    result: dict[str, Any] = test.run(chunks).to_pylist()[0]
    return result | {"broken": test.broken}
