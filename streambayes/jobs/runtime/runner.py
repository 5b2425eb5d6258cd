"""The runtime of every command that feeds rows to jobs, from its state to its last line."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from streambayes.engine.operators import Operator
from streambayes.errors import UsageError
from streambayes.io.checkpoint.positions import SourcePositions
from streambayes.io.counts import Counts
from streambayes.io.follow.sources import Source, SourceContext, open_sources
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.options import ReadRequest
from streambayes.io.read.projection import Projection
from streambayes.io.write.atomic import translate_write_errors
from streambayes.jobs.job import Job, JobSetting, OperatorJob
from streambayes.jobs.messages import Caveat, report_note
from streambayes.jobs.options.run import ModelOptions
from streambayes.jobs.runtime.building import match_jobs
from streambayes.jobs.runtime.inputs import list_exposures, mark_exposure_chunks, read_options
from streambayes.jobs.runtime.matching import StoredModels
from streambayes.jobs.runtime.signals import stop_on_signals
from streambayes.jobs.runtime.state import StateStore
from streambayes.jobs.writers import Writers
from streambayes.progress import ProgressBar
from streambayes.server.durability.checkpointer import Checkpointer
from streambayes.server.ingest.coordinator import IngestCoordinator
from streambayes.server.ingest.rejects import RejectLog
from streambayes.server.outputs import Output
from streambayes.server.state import LiveState
from streambayes.spelling import opt

if TYPE_CHECKING:
    from streambayes.server.context import ServerContext


def build_jobs(
    models: Sequence[ModelOptions], setting: JobSetting, store: StateStore | None
) -> list[OperatorJob]:
    """Return a job for each model or set of experiments, with any state that is stored for it."""
    if store:
        return store.resume_jobs(models, setting)
    return [match.job for match in match_jobs(models, setting, StoredModels()).matches]


class JobRunner:
    """Runs some jobs: it opens their input, outputs and state.

    Every command applies its rows through `coordinator`, inside `running`. A server does so from
    listeners and source threads, and a run from a `Feeder`.

    A runner `is_lasting` if its input is endless, or is live with a state to keep. Its outputs
    then grow, it writes checkpoints as it goes, and a signal makes it finish. Any other runner
    stands or falls as a whole: its files and its state change only if it reaches its end.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        setting: JobSetting,
        store: StateStore | None = None,
        rejects: RejectLog | None = None,
    ) -> None:
        self.jobs, self.options, self.store = list(jobs), setting.shared, store
        self.setting, self.files = setting, setting.files
        operators: list[Operator] = [job.operator for job in jobs if isinstance(job, OperatorJob)]
        if store and self.options.sql is not None:
            store.require_all_ids(operators)
        self._outputs: list[Output] = []
        self._resumed_counts = [job.operator.counts for job in jobs]
        self.key_columns = [key for job in jobs for key in job.key_columns]
        """Every reader shares this list, so that it follows a reload."""
        self.sort_options = _choose_sort(jobs)
        is_live = any(job.is_live for job in jobs) and self.sort_options is None
        self.is_lasting = setting.is_endless or (store is not None and is_live)
        # There is no end at which to check the columns' names, or an earlier run has proved them.
        self._is_open_ended = setting.is_endless or any(c.used for c in self._resumed_counts)
        self.progress, self.stop = setting.bar or ProgressBar(), threading.Event()
        self.progress.count = 0  # A run may be starting again.
        self.counts: dict[Job, Counts] = {}
        """Once the jobs have finished, what became of the rows of this run."""
        self._exit = ExitStack()
        state = LiveState(operators, store.positions if store else SourcePositions())
        state.output_syncs.append(self._sync_jobs)
        # Files of exposures always lack the events' columns, which is not worth a note.
        is_joined = bool(list_exposures([job.options for job in jobs]))
        is_live = is_live or (self._is_open_ended and not is_joined)
        columns = Projection(
            *(j.operator.columns for j in jobs), report=self._warn, is_live=is_live
        )
        self.coordinator = IngestCoordinator(state, columns, self.log, rejects)

    def log(self, line: str) -> None:
        """Report a note at once. A server outlives the reader of its log."""
        self.progress.hide()
        with suppress(OSError):
            report_note(line)

    def open_sources(self, paths: Sequence[str]) -> list[Source]:
        """Open files, pipes and topics at the positions that the state has for them."""
        options, coordinator = self.options, self.coordinator
        whole_rows = self.setting.is_served or options.rejects is not None
        context = SourceContext(
            ReadRequest(coordinator.columns, read_options(options), whole_rows, self.key_columns),
            cursors=dict(coordinator.state.positions.cursors),
            follow=options.follow,
            stop=self.stop,
            settings={"kafka": options.kafka or {}},
            endless=self.setting.is_endless,
            store_cursors=self._store_cursors,
            sql=options.sql,
            required_ids=[job.options.id for job in self.jobs if self.store and job.options.id],
            at_exit=self._exit.callback,
        )
        sources = open_sources(paths, context)
        if self.sort_options is None:
            names = [source.name for source in sources if source.reports_backlog]
            coordinator.expect_sources(names, endless=context.endless)
        return [replace(source, chunks=self.mark_exposures(source.chunks)) for source in sources]

    def mark_exposures(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Mark the chunks that come from `--exposures`."""
        paths = list_exposures([job.options for job in self.jobs])
        return mark_exposure_chunks(chunks, paths) if paths else chunks

    def replace_jobs(self, jobs: Sequence[OperatorJob]) -> None:
        """Go on with these jobs, which are open. The state's lock is held, and no output runs."""
        pairs = zip(self.jobs, self._resumed_counts, strict=True)
        resumed = {job.tag.number: each for job, each in pairs if isinstance(job, OperatorJob)}
        self._resumed_counts = [resumed.get(job.tag.number, job.operator.counts) for job in jobs]
        self.jobs = list(jobs)
        self._outputs[:] = [output for job in jobs for output in job.outputs]
        # The keys first, so that a reader which has seen the new projection has them too.
        self.key_columns[:] = [key for job in jobs for key in job.key_columns]
        self.coordinator.columns.replace_lookups(*(job.operator.columns for job in jobs))

    @contextmanager
    def running(
        self, interval: float, server: "ServerContext | None" = None
    ) -> Iterator[tuple[Writers, list[Output]]]:
        """Open the jobs for the block that feeds them, and afterwards finish them and report.

        `interval` is the seconds between checkpoints. The block gets the writers, and the outputs
        that it is to write along the way, which `replace_jobs` changes.
        """
        with self._exit, ExitStack() as screen:
            # Files are complete before the last of standard output, whose reader may have gone.
            with ExitStack() as files:
                files.callback(self.progress.hide)
                writers = Writers(files, screen, growing=self.is_lasting, durable=bool(server))
                writers.before_print = self.progress.hide
                for job in self.jobs:
                    job.outputs = job.open(writers, server)
                    self._outputs += job.outputs
                if self.is_lasting and not self.setting.is_call:
                    screen.enter_context(stop_on_signals(self.stop))
                with self._checkpointing(writers, interval):
                    yield writers, self._outputs
                if not self._is_open_ended:
                    self.coordinator.columns.require_seen()
                pairs = zip(self.jobs, self._resumed_counts, strict=True)
                self.counts = counts = {job: job.operator.counts - old for job, old in pairs}
                results = {job: job.finish(counts[job]) for job in self.jobs}
                tables = {job: table for job, (table, _) in results.items() if table is not None}
                for job in [job for job in tables if not job.prints]:
                    job.write_result(tables.pop(job))
                writers.sync()
            writers.before_print = lambda: None
            if self.store and not server:
                self.store.save(self.coordinator.operators)
            for job, table in tables.items():
                if len(tables) > 1:
                    report_note(f"{job}:")
                job.write_result(table)
        for job, result in results.items():
            for line in (*result.notes, str(counts[job])):
                with suppress(OSError):
                    report_note(f"{job}: {line}" if len(results) > 1 else line)

    @contextmanager
    def _checkpointing(self, writers: Writers, interval: float) -> Iterator[None]:
        """Keep the state of a lasting runner on disk while the block runs.

        A server journals its batches, outlasts a full disk, and saves however it ends. A run
        acknowledges nothing, so it needs no journal, and it saves only once its jobs have finished.
        """
        if not (self.store and self.is_lasting):
            yield
            return
        state, is_served = self.coordinator.state, self.setting.is_served
        log = self.log if is_served else lambda _: None
        if not is_served:
            state.output_syncs.append(writers.sync)
        with translate_write_errors(f"the state in {self.options.state}"):
            checkpointer = Checkpointer(
                self.store.folder, state, interval, log, use_journal=is_served
            )
            self.coordinator.checkpointer = checkpointer
            try:
                self.store.release_removed(state.operators)
                yield
            finally:
                checkpointer.close(save=is_served)

    def _warn(self, line: str) -> None:
        self.log(Caveat(line))

    def _sync_jobs(self) -> None:
        for job in self.jobs:
            for sync in job.syncs:
                sync()

    def _store_cursors(self, cursors: Mapping[str, Any]) -> None:
        """Store when a path was first named. A lasting runner's first checkpoint does that."""
        self.coordinator.state.positions.update_cursors(cursors)
        if self.store and not self.is_lasting:
            self.store.save(self.coordinator.operators)


def _choose_sort(jobs: Sequence[Job]) -> ModelOptions | None:
    """Return the options of the job by whose time the rows must be sorted, if there is one."""
    ordered = [job for job in jobs if job.depends_on_order]
    if all(job.options.time is None or job.is_live for job in ordered):
        return None
    clocks = {(job.options.time, job.options.timezone, job.options.time_format) for job in ordered}
    if len(clocks) > 1:
        raise UsageError(
            "A pass takes its rows in one order, so all models that depend on order need the same "
            f"{opt.time}. Run the others in a pass of their own."
        )
    filters = {job.options.where for job in ordered}
    return ordered[0].options if len(filters) == 1 else replace(ordered[0].options, where=None)
