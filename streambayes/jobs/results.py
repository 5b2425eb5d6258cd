"""The results of one model as its options ask for them, in `run`, `serve` and `show` alike."""

from collections import Counter

import pyarrow as pa

from streambayes.engine import Engine
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.engine.results.forecasts import ForecastPlan, Horizon
from streambayes.engine.results.ranking import Ranking, key_names
from streambayes.errors import UsageError
from streambayes.jobs.options.run import ModelOptions
from streambayes.jobs.options.values import given_values
from streambayes.jobs.plot import PlotFile, Rerun
from streambayes.jobs.writers import ResultWriter, Write, Writers
from streambayes.spelling import opt

_ARGUMENTS = ("level", "interval", "above")


class ModelResults:
    """Takes and ranks an engine's snapshots, and writes the other results, such as `--forecasts`.

    The constructor refuses an output that the model cannot give. `rerun` is for a plot over time.
    """

    def __init__(self, engine: Engine, options: ModelOptions, rerun: Rerun | None = None) -> None:
        self._engine, self._options = engine, options
        self.snapshot_options = SnapshotOptions(**given_values(options, _ARGUMENTS))
        self._arguments = {name: getattr(self.snapshot_options, name) for name in _ARGUMENTS}
        self.ranking = Ranking(options.parameter, options.sort, options.top)
        if options.changes is not None:
            engine.changes()  # This raises for a model that finds none.
        for option, path in ((opt.prior_out, options.prior_out), (opt.groups, options.groups)):
            if path is not None and not engine.spec.pools:
                raise UsageError(f"{option} needs {opt.pool} or {opt.pool_by}.")
        if options.ahead is not None and options.forecasts is None and options.plot is None:
            raise UsageError(
                f"{opt.ahead} is for {opt.forecasts('PATH')} or {opt.plot('FILE')}. Give one of "
                "them."
            )
        if options.ahead is not None or options.forecasts is not None:
            Horizon.parse(engine.spec, engine.spec.time.needs_dates, options.ahead)
        self._plot = None if options.plot is None else PlotFile(options, engine, rerun)
        self.changes: ResultWriter | None = None
        self._write_prior: Write | None = None
        self._write_groups: Write | None = None
        self._write_forecasts: Write | None = None
        self.notes: list[str] = []
        """What `finish` has to say of the files that it wrote."""

    def open(self, writers: Writers, default_changes: str | None = None) -> None:
        """Open the files, so that a path which cannot be written fails before any row is read."""
        if (changes := self._options.changes or default_changes) is not None:
            self.changes = ResultWriter(writers.open(changes))
        if self._options.prior_out is not None:
            self._write_prior = writers.open(self._options.prior_out, grows=False)
        if (path := self._options.groups) is not None:
            self._write_groups = writers.open(None if path == "-" else path, grows=False)
        if (path := self._options.forecasts) is not None:
            self._write_forecasts = writers.open(None if path == "-" else path, grows=False)
        if self._plot:
            self._plot.open(writers)

    def snapshot(self, *, changed: bool = False, progress: bool = False) -> pa.Table:
        """Return the snapshot of all keys, or of those that have `changed`, not yet ranked."""
        return self._engine.snapshot(**self._arguments, changed=changed, progress=progress)

    def rank(self, snapshot: pa.Table, *, last: bool = False) -> pa.Table:
        """Apply --parameter, --sort and --top. A category may be missing until the `last`."""
        if self._options.lateness is not None:
            snapshot = snapshot.sort_by("window_start")
        may_grow = not last and self._engine.prior.inputs[0].labels == ()
        return self.ranking.apply(snapshot, may_lack=may_grow)

    def finish(self, whole: pa.Table | None, *, clear_changes: bool = False) -> pa.Table | None:
        """Write the files, and return the `whole` snapshot ranked. Some files need one."""
        engine = self._engine
        changes = engine.changes(clear=clear_changes) if engine.prior.can("change") else None
        if self.changes and changes is not None:
            self.changes.write(changes, last=True)
        if self._write_prior:
            self._write_prior(engine.learned_prior(level=self.snapshot_options.level))
        if self._write_groups:
            self._write_groups(engine.groups(level=self.snapshot_options.level))
        ranked = None if whole is None else self.rank(whole, last=True)
        if self._write_forecasts:
            self._finish_forecasts(self._write_forecasts, ranked)
        if self._plot:
            self._plot.draw(whole, ranked, changes, self._arguments)
        return ranked

    def _finish_forecasts(self, write: Write, ranked: pa.Table) -> None:
        """Write the forecasts a part at a time: of all keys, or of those that --top has kept."""
        view, keys = self._engine.freeze(), None
        if self.ranking.top and view.spec.by:
            keys = ranked.select(key_names(ranked.column_names)).rename_columns(view.spec.by)
        horizon = Horizon.parse(view.spec, view.clock.dated, self._options.ahead)
        plan = ForecastPlan.of(view, view.rows(view.slots_of(keys)), horizon)
        lacking: Counter[str] = Counter()
        for table in plan.tables(self.snapshot_options):
            write(table)
            names = [*table.column_names[: len(view.spec.by)], "reason"]
            nulls = table.select(names).filter(table["reason"].is_valid())
            distinct = nulls.group_by(names, use_threads=False).aggregate([])
            lacking.update(distinct["reason"].to_pylist())
        for reason, count in lacking.items():
            who = "1 key has" if count == 1 else f"{count:,} keys have"
            self.notes.append(f"{who} steps with no forecast: {reason}")
