"""One pass over the input, for any number of models."""

import sys
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from streambayes.cli import inputs, values
from streambayes.cli.ab.job import AbJob
from streambayes.cli.engines import with_defaults
from streambayes.cli.event_time import time_reader
from streambayes.cli.feed import paced, together
from streambayes.cli.job import Job
from streambayes.cli.jobs import AnyJob, feed_each, job_for, sorter_of
from streambayes.cli.messages import tell
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.cli.progress import ProgressBar, in_steps, step_rows
from streambayes.cli.state import State, open_state
from streambayes.cli.stopping import finishing_on_signals
from streambayes.cli.writers import Writers
from streambayes.engine import Counts
from streambayes.engine.backlog import Backlog, release
from streambayes.engine.subject import columns_for
from streambayes.errors import DataError
from streambayes.io.chunks import Chunk
from streambayes.io.live import arrivals, is_kafka, source_ids
from streambayes.io.rejects import Rejects, first_error, rejects_advice
from streambayes.io.sources import read

_SILENCE_SECONDS = 0.25
"""How often a live pass without rows looks for closed windows and a checkpoint that is due."""
_CHECKPOINT_SECONDS = 1.0
_CHECKPOINT_PAUSE = 10
"""The least time between a live pass's checkpoints, in units of the time that one takes."""


def run_pass(
    options: PassOptions, models: Sequence[ModelOptions], paths: list[str], files: list[str]
) -> None:
    with open_state(options.state) as state:
        models = with_defaults(state.completed(models) if state else models, options.state)
        jobs = [job_for(each, files, options) for each in models]
        if all(isinstance(job, AbJob) and job.paces_itself for job in jobs):
            options = replace(options, every=None)
        if state:
            state.resume([job.engine for job in jobs])
        scored = [job.engine.prior for job in jobs if isinstance(job, Job) and job.options.scores]
        _Pass(options, jobs, state, step_rows(scored) if scored else None).run(paths)


def run_job(options: PassOptions, job: Any, paths: Sequence[str]) -> None:
    """A pass without a state, for anything that has the methods of a `Job`."""
    _Pass(options, [job], None, step_rows(job.scored)).run(paths)


class _Pass:
    """It stands or falls as a whole, unless it is live and has a state to keep as it goes."""

    def __init__(
        self,
        options: PassOptions,
        jobs: Sequence[AnyJob],
        state: State | None,
        step: int | None = None,
    ) -> None:
        self._options, self._jobs, self._state, self._step = options, jobs, state, step
        self._engines = [job.engine for job in jobs]
        self._sorter = sorter_of(jobs)
        is_live = any(job.is_live for job in jobs) and self._sorter is None
        self._is_lasting = options.follow or (state is not None and is_live)
        # A column's name has proved right in an earlier run, or there is no end to check it at.
        self._is_open_ended = options.follow or any(e.counts.used for e in self._engines)
        self._columns = columns_for(
            self._engines, report=self._tell, is_live=is_live or self._is_open_ended
        )
        self._progress, self._stop = ProgressBar(), threading.Event()
        self._backlog = Backlog(())
        self._is_unsaved = self._is_midway = False
        self._save_at = time.monotonic() + _CHECKPOINT_SECONDS

    def run(self, paths: Sequence[str]) -> None:
        options, jobs = self._options, self._jobs
        before, chunks = [engine.counts for engine in self._engines], self._chunks(paths)
        with ExitStack() as screen:
            # Files are complete before the last of standard output, whose reader may have gone.
            with ExitStack() as files:
                files.callback(self._progress.hide)
                writers = Writers(files, screen, growing=self._is_lasting)
                for job in jobs:
                    job.open(writers)
                # A state passes over the rows that earlier runs set aside, so their record stays.
                path, grows = options.rejects, True if self._state else None
                rejects = Rejects(writers.open(path, grows=grows)) if path else None
                if self._is_lasting:
                    files.enter_context(finishing_on_signals(self._stop))
                self._take(chunks, rejects, writers)
                if not self._is_open_ended:
                    self._columns.require_seen()
                results = {job: job.finish() for job in jobs}
                for job in jobs:
                    if not job.prints:
                        job.write(results.pop(job), last=True)
                writers.sync()
            if self._state:
                self._state.save(self._engines)
            for job, result in results.items():
                if len(results) > 1:
                    tell(f"{job}:")
                job.write(result, last=True)
        for job, earlier in zip(jobs, before, strict=True):
            job.account(earlier, named=len(jobs) > 1, keeps_rejects=options.rejects is not None)

    def _chunks(self, paths: Sequence[str]) -> Iterator[Chunk]:
        options, columns = self._options, self._columns
        how, keys = inputs.read_options(options), [key for job in self._jobs for key in job.by]
        chunks: Iterator[Chunk]
        if self._state or options.follow or any(map(is_kafka, paths)):
            sources = arrivals(
                paths,
                columns,
                how,
                whole_rows=options.rejects is not None,
                dictionary=keys,
                marks=dict(self._state.positions.marks) if self._state else {},
                follow=options.follow,
                stop=self._stop,
                kafka=values.settings("--kafka", options.kafka),
                endless=options.follow,
                on_start=self._save_marks,
            )
            if self._sorter is None:
                ids = source_ids(paths, pipes=False)
                self._backlog = Backlog.of(self._engines, ids, endless=options.follow)
            chunks = together(sources) if options.follow else (c for each in sources for c in each)
        else:
            chunks = read(paths, columns, how, whole_rows=bool(options.rejects), dictionary=keys)
        if self._sorter is None:
            return self._in_steps(chunks)
        return self._sorted(chunks, self._sorter, keys)

    def _take(self, chunks: Iterator[Chunk], rejects: Rejects | None, writers: Writers) -> None:
        jobs, keeps = self._jobs, self._is_lasting and self._state is not None
        beat = _SILENCE_SECONDS if any(job.is_live for job in jobs) else None
        for chunk in paced(chunks, *values.period(self._options.every), beat):
            if chunk is None:
                self._clear_screen(jobs)
                for job in jobs:
                    job.emit_changed()
            elif isinstance(chunk, Chunk):
                step = self._backlog.step(chunk)
                feed_each(chunk, jobs, rejects, step.during)
                release(self._engines, step.after)
                self._backlog = step.backlog
                self._note(chunk, Counts(rejected=len(chunk.broken)))
                self._progress.advance(len(chunk.batch) + len(chunk.broken), chunk.progress)
            for job in jobs:
                if (closed := job.closed_windows()) is not None:
                    self._clear_screen([job])
                    job.write(closed)
            if keeps and self._is_unsaved and not self._is_midway:
                self._save_if_due(writers)

    def _note(self, chunk: Chunk, counts: Counts) -> None:
        """All that a chunk brings beside its batch."""
        for engine in self._engines:
            engine.account(counts + Counts(duplicate=chunk.duplicates))
        if self._state:
            self._state.positions.mark(chunk.marks or {})
        self._is_unsaved, self._is_midway = True, chunk.marks is None

    def _save_marks(self, marks: Mapping[str, Any]) -> None:
        if self._state:
            self._state.positions.mark(marks)
            self._state.save(self._engines)

    def _save_if_due(self, writers: Writers) -> None:
        if self._state and (start := time.monotonic()) >= self._save_at:
            writers.sync()
            self._state.save(self._engines)
            pause = max(_CHECKPOINT_SECONDS, _CHECKPOINT_PAUSE * (time.monotonic() - start))
            self._is_unsaved, self._save_at = False, start + pause

    def _sorted(
        self, chunks: Iterable[Chunk], options: ModelOptions, keys: list[str]
    ) -> Generator[Chunk, None, None]:
        """Reading is the first half of the progress, or none of it beside scoring."""
        from streambayes.io.sorting import in_time_order

        rowless: list[Chunk] = []
        share = 0 if self._step else 0.5

        def watched() -> Iterator[Chunk]:
            has_rows = False
            for chunk in chunks:
                has_rows = has_rows or len(chunk.batch) > 0
                # Broken rows reach the models before any of the sorted rows do.
                if self._options.rejects is None and (broken := first_error(chunk)):
                    advice = rejects_advice(has_good_rows=has_rows)
                    raise DataError(f"{broken.describe(chunk.source)} {advice}")
                self._progress.advance(0, chunk.progress and share * chunk.progress)
                self._note(chunk, Counts())
                chunk = replace(chunk, marks=None, duplicates=0)
                if chunk.batch.num_columns:
                    yield chunk
                elif chunk.broken:
                    rowless.append(chunk)

        labels = [column for job in self._jobs for column in job.labels]
        for chunk in self._in_steps(in_time_order(watched(), time_reader(options, keys, labels))):
            done = share + (1 - share) * chunk.progress if chunk.progress else None
            yield replace(chunk, progress=done)
        yield from rowless

    def _in_steps(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        return in_steps(chunks, self._step) if self._step else chunks

    def _tell(self, line: str) -> None:
        self._progress.hide()
        tell(line)

    def _clear_screen(self, jobs: Sequence[AnyJob]) -> None:
        if sys.stdout.isatty() and any(job.prints for job in jobs):
            self._progress.hide()
