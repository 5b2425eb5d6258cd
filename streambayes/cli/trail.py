"""How some keys' posteriors moved, from a second pass over the files."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.cli import values
from streambayes.cli.engines import engine_for
from streambayes.cli.event_time import time_reader
from streambayes.cli.options import ModelOptions
from streambayes.engine import Engine
from streambayes.io.sorting import in_time_order
from streambayes.io.sources import ReadOptions, read

_FRAMES = 365


@dataclass(frozen=True)
class Rerun:
    """All that it takes to run a model again."""

    options: ModelOptions
    levels: dict[str, list[str]]
    files: list[str]
    how: ReadOptions

    def frames(
        self, done: Engine, keys: pa.Table, report: Mapping[str, Any]
    ) -> Iterator[tuple[float, pa.Table]]:
        """The clock and the snapshot of `keys`, at even steps up to where the engine `done` is."""
        engine = engine_for(replace(self.options, as_of=None), self.levels, live=True)
        names = values.keys(self.options.by)
        wanted = keys.rename_columns(names) if names else None
        for batch in self._steps(done):
            if batch is not None:
                engine.update(batch, skip_bad=True)
            elif engine.counts.used:
                yield engine.clock.now, engine.snapshot(keys=wanted, **report)
        yield done.clock.now, done.snapshot(keys=wanted, **report)

    def _steps(self, done: Engine) -> Iterator[pa.RecordBatch | None]:
        """The rows in order, with a None wherever a step of time, or else of rows, has ended."""
        chunks, times = read(self.files, done.columns, self.how), None
        if self.options.time is not None:
            keys = values.keys(self.options.by)
            times = time_reader(self.options, keys, done.label_columns)
            chunks = in_time_order(chunks, time_reader(self.options, keys, done.label_columns))
        end = done.clock.now if times else done.counts.read
        rows, start, step = 0, np.nan, 0.0
        with closing(chunks):
            for batch in (chunk.batch for chunk in chunks):
                places = times(batch) if times else np.arange(rows, rows + len(batch), dtype=float)
                first, stop = 0, np.count_nonzero(places <= end)
                rows += len(batch)
                if stop:
                    start = np.fmin(start, places[0])
                    steps = np.ceil((places[:stop] - start) / ((end - start) or 1) * _FRAMES)
                    for cut in np.flatnonzero(np.diff(steps, prepend=step)).tolist():
                        yield from (batch[first:cut], None)
                        first = cut
                    yield batch[first:stop]
                    step = steps[-1]
