"""The file of `--plot`, and the second pass over the rows that a plot over time needs."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from streambayes.engine import Engine
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.results.fans import Fan
from streambayes.engine.results.view import EngineView
from streambayes.engine.validate.validator import Validator
from streambayes.errors import UsageError
from streambayes.io.read.sorting import sort_by_time
from streambayes.io.sources import ReadOptions, read
from streambayes.io.storage.urls import strip_query
from streambayes.io.write.atomic import translate_write_errors
from streambayes.jobs.engines import build_engine
from streambayes.jobs.options.run import ModelOptions
from streambayes.jobs.prescan import make_time_reader
from streambayes.jobs.writers import Writers
from streambayes.report.titles import describe_engine
from streambayes.spelling import opt

_SNAPSHOTS = 365
"""A plot over time takes so many, at even steps."""
_MOST_VALUES = 2000
"""About so many of a key's recent values are drawn before its forecasts."""


@dataclass(frozen=True)
class Rerun:
    """What is needed to run a model over its files again."""

    options: ModelOptions
    levels: dict[str, list[str]]
    files: list[str]
    reading: ReadOptions

    def take_snapshots(
        self, done: Engine, arguments: Mapping[str, Any], keys: pa.Table
    ) -> Iterator[tuple[float, pa.Table]]:
        """Yield times and the snapshots of `keys`, at even steps up to where `done` has come.

        No snapshot is taken while no event comes. An estimate that fades or expires does not hold
        through such a pause, so an empty snapshot ends its line.
        """
        lives = [done.spec.time[name] for name in ("half_life", "expire") if self.options.time]
        life, first, last = min(filter(None, lives), default=np.inf), np.nan, np.nan
        for time, snapshot in self._replay(done, arguments, keys):
            first = float(np.fmin(first, time))
            if (end := last + max(life, 2 * (float(done.clock.now) - first) / _SNAPSHOTS)) < time:
                yield end, snapshot.slice(0, 0)
            yield (last := float(time)), snapshot

    def _replay(
        self, done: Engine, arguments: Mapping[str, Any], keys: pa.Table
    ) -> Iterator[tuple[float, pa.Table]]:
        engine = build_engine(replace(self.options, as_of=None), self.levels, live=True)
        names = self.options.by
        wanted = keys.rename_columns(names) if names else None
        for batch in self._steps(done):
            if batch is not None:
                engine.update(batch, skip_bad=True)
            elif engine.counts.used:
                yield engine.clock.now, engine.snapshot(keys=wanted, progress=False, **arguments)
        yield done.clock.now, done.snapshot(keys=wanted, progress=False, **arguments)

    def add_values(self, done: EngineView, slots: Ids, fans: list[Fan]) -> list[Fan]:
        """Return the fans of some slots with their keys' recent values, read from the files.

        A key's stretch of time is cut into equal parts, and each part gives the mean of its events.
        """
        validator, now = Validator.of(done.spec), done.clock.now
        starts = np.array([fan.start for fan in fans])
        sums = np.zeros((len(fans), _MOST_VALUES + 1, 3))
        columns, keys = validator.selector.columns, done.spec.key_columns
        with closing(read(self.files, columns, self.reading, dictionary=keys)) as chunks:
            for batch in (chunk.batch for chunk in chunks if len(chunk.batch)):
                if (rows := validator.validate(batch)).times is None:
                    continue
                times, found = rows.times.values, done.slot_map.find(rows.keys, len(batch), now)
                is_used = (times <= now) & (True if rows.used is None else rows.used)
                for place in np.flatnonzero(np.isfinite(starts)):
                    own = is_used & (found == slots[place]) & (times >= (start := starts[place]))
                    parts = ((times[own] - start) / (now - start) * _MOST_VALUES).astype(int)
                    events = np.ones(len(parts)), times[own], rows.inputs[0][own]
                    np.add.at(sums[place], parts, np.column_stack(events))
        totals = (each[each[:, 0] > 0].T for each in sums)
        return [
            replace(fan, past_times=times / counts, past_values=values / counts)
            for fan, (counts, times, values) in zip(fans, totals, strict=True)
        ]

    def _steps(self, done: Engine) -> Iterator[pa.RecordBatch | None]:
        """Yield the rows in order, with a None after each step of time, or else of rows."""
        keys, times = done.spec.key_columns, None
        chunks = read(self.files, done.columns, self.reading, dictionary=keys)
        if self.options.time is not None:
            times = make_time_reader(self.options, keys, done.label_columns)
            chunks = sort_by_time(chunks, make_time_reader(self.options, keys, done.label_columns))
        end = done.clock.now if times else done.counts.read
        rows, start, step = 0, np.nan, 0.0
        with closing(chunks):
            for batch in (chunk.batch for chunk in chunks):
                places = times(batch) if times else np.arange(rows, rows + len(batch), dtype=float)
                first, stop = 0, np.count_nonzero(places <= end)
                rows += len(batch)
                if stop:
                    start = np.fmin(start, places[0])
                    steps = np.ceil((places[:stop] - start) / ((end - start) or 1) * _SNAPSHOTS)
                    for cut in np.flatnonzero(np.diff(steps, prepend=step)).tolist():
                        yield from (batch[first:cut], None)
                        first = cut
                    yield batch[first:stop]
                    step = steps[-1]


class PlotFile:
    """Draws a model into the file of `--plot`. `rerun` is None if the rows cannot be read again."""

    def __init__(self, options: ModelOptions, engine: Engine, rerun: Rerun | None) -> None:
        from streambayes.report.plots.figure import choose_plot_format

        self._options, self._engine, self._rerun = options, engine, rerun
        self._path = str(options.plot)
        self._format = choose_plot_format(strip_query(self._path))
        if options.lateness is not None:
            raise UsageError(f"Windows are forgotten as they close, so {opt.plot} cannot apply.")
        self._file: BinaryIO

    def open(self, writers: Writers) -> None:
        self._file = writers.open_whole(self._path)

    def draw(
        self,
        whole: pa.Table,
        ranked: pa.Table,
        changes: pa.Table | None,
        arguments: Mapping[str, Any],
    ) -> None:
        """Draw `ranked`, which is the part of the `whole` snapshot that the user asked for.

        `arguments` are those with which the snapshot was taken.
        """
        from streambayes.report.plots.engine import PlotRequest, choose_horizon, draw_engine
        from streambayes.report.plots.figure import save_plot

        engine, options, rerun = self._engine, self._options, self._rerun
        lacks_values = options.time is not None and not engine.prior.can("recent_values")
        request = PlotRequest(
            title=describe_engine(engine),
            level=arguments["level"],
            is_sorted=options.sort is not None,
            is_top=options.top is not None,
            has_parameters=bool(options.parameter),
            rerun=partial(rerun.take_snapshots, engine, arguments) if rerun else None,
            horizon=choose_horizon(engine, options.ahead, options.parameter),
            add_values=rerun.add_values if rerun and lacks_values else None,
        )
        draw = partial(draw_engine, engine, whole, ranked, changes, request)
        with translate_write_errors(self._path):
            save_plot(draw, self._file, self._format)
