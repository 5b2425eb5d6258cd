"""The job of one model: its engine, and where its results go."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streambayes.engine import BadRow, Counts, Engine
from streambayes.engine.results.columns import OWN_COLUMNS, avoid_clashes
from streambayes.engine.results.ranking import Ranking
from streambayes.engine.results.view import ViewVersion
from streambayes.engine.spec import add_group_columns
from streambayes.errors import DataError, UsageError
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.columns.times.durations import parse_duration
from streambayes.io.read.chunks import Chunk
from streambayes.jobs.engines import build_engine
from streambayes.jobs.job import JobResult, JobSetting, OperatorJob
from streambayes.jobs.messages import report_note
from streambayes.jobs.notes import (
    describe_misfit,
    describe_missing_estimates,
    describe_pooling,
    describe_similar_keys,
)
from streambayes.jobs.options.run import ModelOptions
from streambayes.jobs.plot import Rerun
from streambayes.jobs.prescan import can_reread, find_levels, is_bounded, resolve_date_order
from streambayes.jobs.results import ModelResults
from streambayes.jobs.runtime.inputs import read_options
from streambayes.jobs.writers import (
    IncidentsWriter,
    ResultWriter,
    ScoresWriter,
    Write,
    Writers,
    open_served_scores,
)
from streambayes.report.titles import describe_engine
from streambayes.server.outputs import Output, Trigger
from streambayes.server.query.request import Query
from streambayes.spelling import for_caller, opt

if TYPE_CHECKING:
    from streambayes.server.context import ServerContext

_KEPT_WINDOWS = 400
"""Enough for a year of days in any order."""


class ModelJob(OperatorJob):
    """Estimates one model for each key.

    It is live if its input is endless, or is a pipe from which it gives results along the way.
    """

    operator: Engine

    def __init__(self, options: ModelOptions, setting: JobSetting) -> None:
        self._shared, files = setting.shared, list(setting.files)
        reading, has_period = read_options(self._shared), self._shared.every is not None
        # A server with a dashboard and no --out uses --every only for pushing to its readers.
        self._is_periodic = has_period and bool(options.out or not setting.has_http)
        self._has_http, self._is_call = setting.has_http, setting.is_call
        as_they_come = setting.is_endless or has_period or options.lateness is not None
        self.is_live = as_they_come and not is_bounded(files)
        self._notes: list[str] = []
        options = self._resolve_windows(options, is_endless=setting.is_endless)
        self.is_streaming = self._is_periodic or options.lateness is not None
        if options.pool_by:
            options = replace(options, by=add_group_columns(options.by, options.pool_by))
        self.options = options = resolve_date_order(options, files, reading)
        levels = find_levels(options, files, reading)
        self.operator = engine = build_engine(options, levels, live=self.is_live)
        self.key_columns, self.label_columns = engine.spec.key_columns, engine.label_columns
        self.timing = engine.spec.time
        self.depends_on_order = engine.depends_on_order or options.is_scored
        self.scored_priors = [engine.prior] if options.is_scored else []
        totals = engine.pipeline.running_totals
        self._stops_at_totals = totals.has_sizes and not (self.is_live or options.incremental)
        totals.is_quiet = self._stops_at_totals or options.incremental
        can_rerun = self._shared.state is None and can_reread(files)
        rerun = Rerun(options, levels, files, reading) if can_rerun else None
        self._results = results = ModelResults(engine, options, rerun)
        self.snapshot_options = results.snapshot_options
        if results.ranking.order(self._column_names()) and options.lateness is not None:
            raise UsageError(
                f"Windows are written as they close, so {opt.sort} and {opt.top} cannot apply."
            )
        self._scores: ScoresWriter | None = None
        self._incidents: IncidentsWriter | None = None
        self._write_old_windows: Write | None = None
        self._written: ViewVersion | None = None
        self._has_archived, self._clock_row = False, ""

    def __str__(self) -> str:
        return describe_engine(self.operator)

    @property
    def selector(self) -> ColumnSelector:
        return self.operator.pipeline.validator.selector

    @property
    def arguments(self) -> dict[str, Any]:
        return self.operator.arguments

    def open(self, writers: Writers, server: "ServerContext | None") -> list[Output]:
        engine, options, outputs = self.operator, self.options, []
        self._writers, self._server, self.syncs = writers, server, []
        closes_windows = options.lateness is not None or options.keep_windows is not None
        if engine.has_closed_windows and not (closes_windows or self.prints):
            go_on = for_caller(python="Leave", command=f"Go on with {opt.follow}, or leave")
            raise UsageError(
                f"The state has handed over closed windows, which {options.out} would now lack. "
                f"{go_on} out {opt.out}."
            )
        write = writers.open(options.out, grows=self.is_streaming and writers.are_growing)
        is_numbered = self._shared.every is not None
        self._out = ResultWriter(write, numbered=is_numbered, by_time=writers.are_growing)
        # Windows that leave a state go to a file in its folder, which outlasts a crash.
        self._old_windows = options.old_windows or self._path_in_state("windows")
        if options.keep_windows and self._old_windows:
            self._write_old_windows = writers.open(self._old_windows, grows=True)
        if options.is_scored and server:
            write_scores = open_served_scores(engine, options.scores, writers)
            self.syncs.append(write_scores)
            outputs.append(Output(Trigger.BATCH, write_scores))
        elif options.is_scored:
            self._scores = ScoresWriter(engine, options.scores, writers)
        if options.alert is not None:
            self._incidents = IncidentsWriter(
                engine, options.incidents, writers, served=bool(server)
            )
            if server:
                self.syncs.append(self._incidents.write_ended)
                outputs.append(Output(Trigger.BATCH, self._incidents.write_ended))
        keeps_changes = server and engine.prior.can("change")
        self._results.open(writers, self._path_in_state("changes") if keeps_changes else None)
        if closes_windows:
            outputs.append(Output(Trigger.BATCH, self._write_closed_windows))
        if self._is_periodic:
            outputs.append(Output(Trigger.PERIOD, self._write_changed_keys))
        if self.is_live and engine.prior.can("change") and (server or self._results.changes):
            outputs.append(Output(Trigger.PUSH, self._write_change_points))
        return outputs

    def feed(self, chunk: Chunk, *, skip_bad: bool, hold: float | None = None) -> list[BadRow]:
        earlier = self.operator.counts.read
        bad_rows = self.operator.update(chunk.batch, skip_bad=skip_bad, hold=hold)
        if (row := self.operator.clock.row) is not None and row >= earlier:
            self._clock_row = chunk.place_of(row - earlier)
        if self._scores:
            self._scores.write(chunk, earlier)
        if self._incidents:
            self._incidents.write_ended()
        return bad_rows

    def finish(self, counts: Counts) -> JobResult:
        engine, options, results = self.operator, self.options, self._results
        keeps_open_windows = self._shared.state is not None and options.lateness is not None
        if self._incidents:
            self._incidents.finish()
        if self._server:
            is_due = not (self._is_periodic or keeps_open_windows)
            if is_due and (self.is_streaming or options.out is not None):
                return JobResult(
                    results.rank(results.snapshot(), last=True), describe_misfit(engine)
                )
            return JobResult(None, describe_misfit(engine))
        if self._stops_at_totals and (finding := engine.pipeline.running_totals.finding()):
            raise DataError(
                f"{finding} If each row holds only new events, give {opt.incremental(True)}."
            )
        if self._scores:
            self._scores.finish()
        notes = [*self._notes, *describe_pooling(engine), *describe_similar_keys(engine)]
        if self._is_periodic:
            needs_whole = any(
                (options.plot, options.forecasts, engine.prior.failures, options.parameter)
            )
        else:
            needs_whole = not keeps_open_windows
        # A slow snapshot's bar replaces a command's. That of a call goes on ticking by itself.
        if has_own_bar := engine.prior.is_costly and not self._is_call:
            self._writers.before_print()
        whole = results.snapshot(progress=has_own_bar) if needs_whole else None
        table = results.finish(whole, clear_changes=self.is_live and results.changes is not None)
        notes += [] if whole is None else describe_missing_estimates(whole) + results.notes
        if self._is_periodic:
            table = results.rank(results.snapshot(changed=True), last=True)
        elif keeps_open_windows:
            notes.append("The windows that are still open stay in the state.")
            table = results.snapshot().slice(0, 0)
        return JobResult(table, [*notes, *describe_misfit(engine), *self._describe_time(counts)])

    def _path_in_state(self, kind: str) -> str | None:
        folder = self._shared.state
        return folder and str(Path(folder, f"{kind}-{self.tag.number}.jsonl"))

    def _resolve_windows(self, options: ModelOptions, *, is_endless: bool) -> ModelOptions:
        """Settle when windows close: never for files, and by default after 400 if endless."""
        if options.lateness is not None and options.window is not None and not self.is_live:
            parse_duration(opt.lateness, options.lateness)
            self._notes.append(f"Files give exact windows, so {opt.lateness} was not needed.")
            options = replace(options, lateness=None)
        if options.window is not None and options.lateness is None:
            kept = options.keep_windows
            kept = _KEPT_WINDOWS if is_endless and kept is None else kept
            return replace(options, keep_windows=kept if self.is_live else None)
        if options.old_windows:
            raise UsageError(f"{opt.old_windows} is for {opt.window} without {opt.lateness}.")
        return options

    def _write_closed_windows(self) -> None:
        """Write the windows that have closed. The engine forgets them only if that succeeds."""
        server = self._server
        now = server.coordinator.wall_time() if server else None
        with self.operator.closing_windows(self.snapshot_options, now) as windows:
            if windows is None:
                return
            # No --top may leave any out, since they are then forgotten.
            table = Ranking(self.options.parameter).apply(windows.sort_by("window_start"))
            if self._write_old_windows:
                if not self._has_archived:
                    kept, path = self.options.keep_windows, self._old_windows
                    report_note(f"Up to {kept:,} windows are kept. Older ones are added to {path}.")
                self._write_old_windows(table)
                self._has_archived = True
            if self._is_periodic or not self._write_old_windows:
                self._out.write(table)
            if server and self._has_http:
                server.model(self.tag.name).feed.add("closed", windows)
        if server:
            server.coordinator.invalidate_views()

    def _write_changed_keys(self) -> None:
        """Write the keys that have changed. A server reads a copy, so as not to hold up ingest."""
        results = self._results
        if not self._server:
            self._out.write(results.rank(results.snapshot(changed=True)))
            return
        view = self._server.model(self.tag.name).view()
        if (page := view.select(Query(), self._written)).total:
            self._out.write(results.rank(pa.concat_tables(page.blocks)))
        self._written = view.engine.version

    def _write_change_points(self) -> None:
        """Write the change points that were found. The engine forgets them if that succeeds."""
        with self.operator.taking_changes() as changes:
            if self._results.changes:
                self._results.changes.write(changes)
            if self._server:
                self._server.model(self.tag.name).feed.add("changepoints", changes)

    def _describe_time(self, counts: Counts) -> list[str]:
        """Return notes on the clock, on expired keys and on late rows."""
        clock, notes = self.operator.clock, []
        if clock.as_of is not None:
            notes.append(f"The clock is {clock}, set by {opt.as_of}. Later rows are filtered.")
        elif clock.row is not None:
            latest = clock.format(clock.latest)
            notes.append(f"The clock is {latest}, set by {self._clock_row or 'an earlier run'}.")
        if clock.extent.events:
            notes.append(f"Events are counted from {clock.format(clock.start)}.")
        if self.options.expire and (expired := self.operator.expired):
            notes.append(f"An idle key expired {'once' if expired == 1 else f'{expired:,} times'}.")
        if counts.late and self._shared.rejects is None:
            notes.append(f"To keep the late rows, add {opt.rejects('FILE')}.")
        return notes

    def _column_names(self) -> list[str]:
        """Return the columns that a snapshot will have, so that --sort can be checked early."""
        options = self.options
        own = [name for name in OWN_COLUMNS if name != "p_above" or options.above is not None]
        windows = ["window_start", "window_end"] if options.window else []
        return [
            *avoid_clashes(options.by),
            *windows,
            *own,
            *["n_effective"] * self.operator.prior.can("measures"),
        ]
