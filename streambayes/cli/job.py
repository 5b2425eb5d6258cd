"""One model of a pass: its engine, and where its results go."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streambayes.cli import values
from streambayes.cli.engines import engine_for, given, title
from streambayes.cli.event_time import can_reread, with_date_order
from streambayes.cli.inputs import read_options
from streambayes.cli.levels import levels_for
from streambayes.cli.messages import tell
from streambayes.cli.notes import notes_on_failures, notes_on_keys, notes_on_pooling
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.cli.picture import PlotFile
from streambayes.cli.results import Numbering, Results
from streambayes.cli.scores import ScoresFile
from streambayes.cli.trail import Rerun
from streambayes.cli.writers import Write, Writers
from streambayes.engine import BadRow, Counts
from streambayes.engine.columns import OWN_COLUMNS, unclashed
from streambayes.engine.describing import Report
from streambayes.engine.pool import with_groups
from streambayes.engine.ranking import Ranking
from streambayes.errors import DataError, UsageError
from streambayes.io.chunks import Chunk
from streambayes.io.durations import duration

_KEPT_WINDOWS = 400
"""Enough for a year of days in any order."""


class Job:
    """A job is live if its input is endless, or is a pipe and it gives results along the way.

    It then cannot wait for rows.
    """

    def __init__(
        self, options: ModelOptions, files: list[str], shared: PassOptions, *, endless: bool
    ) -> None:
        """Checks all that can be checked before a row is read."""
        self._notes: list[str] = []
        how, files = read_options(shared), [] if endless else files
        self._stepwise, self._has_state = shared.every is not None, shared.state is not None
        as_they_come = endless or self._stepwise or options.lateness is not None
        self.is_live = as_they_come and not can_reread(files)
        if options.lateness is not None and options.window is not None and not self.is_live:
            duration("--lateness", options.lateness)
            self._notes.append("Files give exact windows, so --lateness was not needed.")
            options = replace(options, lateness=None)
        if options.window is not None and options.lateness is None:
            kept = (
                _KEPT_WINDOWS if endless and options.keep_windows is None else options.keep_windows
            )
            options = replace(options, keep_windows=kept if self.is_live else None)
        if options.old_windows and (options.window is None or options.lateness is not None):
            raise UsageError("--old-windows is for --window without --lateness.")
        self.closes_windows = options.lateness is not None or options.keep_windows is not None
        if groups := values.keys(options.pool_by):
            keys: Any = with_groups(values.keys(options.by), groups)
            options = replace(options, by=keys)
        self.options = options = with_date_order(options, files, how)
        self.by = values.keys(options.by)
        levels = levels_for(options, files, how)
        self.engine = engine_for(options, levels, live=self.is_live)
        totals = self.engine.running_totals
        self._stops_at_totals = totals.has_sizes and not (self.is_live or options.incremental)
        totals.is_quiet = self._stops_at_totals or options.incremental
        self.labels: Sequence[str] = self.engine.label_columns
        self.depends_on_order = self.engine.depends_on_order or options.scores is not None
        self._scores: ScoresFile | None = None
        self.report = Report(**given(options, "level", "interval", "above"))
        self._report = {name: getattr(self.report, name) for name in ("level", "interval", "above")}
        self._ranking = Ranking(values.words(options.parameter), options.sort, options.top)
        if self._ranking.order(self._column_names()) and options.lateness is not None:
            raise UsageError("Windows are written as they close, so --sort and --top cannot apply.")
        if options.changes is not None:
            self.engine.changes()
        if options.prior_out is not None and not self.engine.pooling:
            raise UsageError("--prior-out needs --pool or --pool-by.")
        rerun = (
            None if self._has_state or not can_reread(files) else Rerun(options, levels, files, how)
        )
        self._plot = None if options.plot is None else PlotFile(options, self.engine, rerun)
        self._results: Results
        self._changes: Results | None = None
        self._old_windows: Write | None = None
        self._has_archived = False
        self._learned: Write | None = None
        self._numbered = Numbering(self._stepwise)
        self._clock_row = ""

    def __str__(self) -> str:
        return title(self.engine)

    @property
    def prints(self) -> bool:
        return self.options.out in (None, "-")

    def open(self, writers: Writers) -> None:
        if self.engine.has_closed_windows and not self.closes_windows and not self.prints:
            raise UsageError(
                f"The state has handed over closed windows, which {self.options.out} would now "
                "lack. Go on with --follow, or leave out --out."
            )
        self.open_results(writers)
        self.open_old_windows(writers)
        if self.options.scores is not None:
            self._scores = ScoresFile(self.engine, writers.open(self.options.scores))
        if self.options.changes is not None:
            self._changes = Results(writers.open(self.options.changes))
        if self.options.prior_out is not None:
            self._learned = writers.open(self.options.prior_out, grows=False)
        if self._plot:
            self._plot.open(writers)

    def open_results(self, writers: Writers) -> None:
        """An output that grows outlives the process, and so must the order of its snapshots."""
        grows = self._stepwise or self.options.lateness is not None
        grows = grows and writers.are_growing
        self._results = Results(writers.open(self.options.out, grows=grows))
        self._numbered.by_time = writers.are_growing

    def open_old_windows(self, writers: Writers) -> bool:
        """Whether they have a file of their own. Otherwise they go where the results do."""
        if self.options.keep_windows and (path := self.options.old_windows):
            self._old_windows = writers.open(path, grows=True)
        return self._old_windows is not None

    def feed(self, chunk: Chunk, *, skip_bad: bool, hold: float | None = None) -> list[BadRow]:
        earlier = self.engine.counts.read
        refused = self.engine.update(chunk.batch, skip_bad=skip_bad, hold=hold)
        if (row := self.engine.clock.row) is not None and row >= earlier:
            self._clock_row = chunk.place_of(row - earlier)
        if self._scores:
            self._scores.write(chunk, earlier)
        return refused

    def closed_windows(self) -> pa.Table | None:
        """Those that have closed since the last call, unless they go to a file of their own."""
        closed = self.engine.closed_windows(**self._report) if self.closes_windows else None
        return None if closed is None else self.after_archiving(closed)

    def after_archiving(self, closed: pa.Table) -> pa.Table | None:
        """Writes closed windows to their own file, if any. Returns what the results are to get.

        No `--top` leaves any out, since they are then forgotten.
        """
        closed = Ranking(self._ranking.parameters).apply(closed.sort_by("window_start"))
        if self._old_windows is None:
            return self._numbered(closed)
        if not self._has_archived:
            kept, path = self.options.keep_windows, self.options.old_windows
            tell(f"Up to {kept:,} windows are kept. Older ones are added to {path}.")
        self._old_windows(closed)
        self._has_archived = True
        return self._numbered(closed) if self._stepwise else None

    def write_step(self, snapshot: pa.Table) -> None:
        self.write(self._numbered(self._ranked(snapshot)))

    def final_snapshot(self) -> pa.Table:
        return self._ranked(self.engine.snapshot(**self._report), last=True)

    def emit_changed(self) -> None:
        self.write(self._changed())
        if self._changes and self.is_live:
            self._changes.write(self.engine.changes(clear=True))

    def finish(self) -> pa.Table:
        """Write the changes and the plot, and return what is left to write."""
        if self._stops_at_totals and (finding := self.engine.running_totals.finding()):
            raise DataError(f"{finding} If each row holds only new events, give --incremental.")
        handed = self.is_live and self._changes is not None
        changes = self.engine.changes(clear=handed) if self.engine.prior.can("change") else None
        if self._changes and changes is not None:
            self._changes.write(changes, even_if_empty=True)
        if self._scores:
            self._scores.finish()
        if self._learned:
            self._learned(self.engine.learned_prior(level=self.report.level))
        self._notes += notes_on_pooling(self.engine) + notes_on_keys(self.engine)
        if self._has_state and self.options.lateness is not None and not self._stepwise:
            self._notes.append("The windows that are still open stay in the state.")
            return self.engine.snapshot(**self._report).slice(0, 0)
        checks = self._plot or self.engine.prior.failures or self.options.parameter
        if self._stepwise and not checks:
            return self._changed(last=True)
        whole = self.engine.snapshot(**self._report)
        self._notes += notes_on_failures(whole)
        ranked = self._ranked(whole, last=True)
        if self._plot:
            self._plot.draw(whole, ranked, changes, self._report)
        return self._changed(last=True) if self._stepwise else ranked

    def write(self, snapshot: pa.Table, *, last: bool = False) -> None:
        self._results.write(snapshot, even_if_empty=last)

    def account(self, earlier: Counts, *, named: bool, keeps_rejects: bool) -> None:
        """`earlier` are the counts of the state that this run resumed."""
        counts, clock, notes = self.engine.counts - earlier, self.engine.clock, list(self._notes)
        if clock.as_of is not None:
            notes.append(f"The clock is {clock}, set by --as-of. Later rows are filtered.")
        elif clock.row is not None:
            latest = clock.spelled(clock.latest)
            notes.append(f"The clock is {latest}, set by {self._clock_row or 'an earlier run'}.")
        if self.options.expire and (expired := self.engine.expired):
            notes.append(f"An idle key expired {'once' if expired == 1 else f'{expired:,} times'}.")
        if counts.late and not keeps_rejects:
            notes.append("To keep the late rows, add --rejects FILE.")
        for line in (*notes, str(counts)):
            tell(f"{self}: " * named + line)

    def _column_names(self) -> list[str]:
        options = self.options
        own = [name for name in OWN_COLUMNS if name != "p_above" or options.above is not None]
        windows = ["window_start", "window_end"] if options.window else []
        return [*unclashed(self.by), *windows, *own, *["n_effective"] * bool(options.half_life)]

    def _changed(self, *, last: bool = False) -> pa.Table:
        changed = self.engine.snapshot(**self._report, changed=True)
        return self._numbered(self._ranked(changed, last=last))

    def _ranked(self, snapshot: pa.Table, *, last: bool = False) -> pa.Table:
        if self.options.lateness is not None:
            snapshot = snapshot.sort_by("window_start")
        may_grow = not last and self.engine.prior.inputs[0].labels == ()
        return self._ranking.apply(snapshot, may_lack=may_grow)
