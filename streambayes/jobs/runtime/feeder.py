"""Feeds a run's chunks to its jobs on the main thread, and writes their outputs in between.

Unlike a server, a run can stop at a bad row, and gives a snapshot after exactly `--every` rows.
"""

import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import zip_longest

import numpy as np

from streambayes.engine import BadRowError, Counts
from streambayes.engine.feeding import choose_step_rows, split_into_steps
from streambayes.engine.time.backlog import Holds
from streambayes.errors import DataError, StreambayesError, UsageError
from streambayes.io.columns.selector import PreparedBatch
from streambayes.io.read.chunks import Chunk, slice_chunk
from streambayes.io.threads import in_order, read_ahead, spare_count
from streambayes.io.write.rejects import (
    RejectWriter,
    advise_on_bad_rows,
    find_first_error,
    log_skipped_rows,
)
from streambayes.jobs.job import Job, OperatorJob
from streambayes.jobs.options.values import parse_period
from streambayes.jobs.prescan import is_bounded
from streambayes.jobs.runtime.runner import JobRunner
from streambayes.server.outputs import Output, Trigger, write_outputs

_SILENCE_SECONDS = 0.25
"""How often a run without rows looks for closed windows, and for a checkpoint that has failed."""
_MIN_PREPARED_ROWS = 4096
_LARGEST_TEMPORARY_BYTES = 30 * 2**20

_Arrival = tuple[Chunk, list[PreparedBatch | None]]


class Feeder:
    """Drives a runner that has no listeners. Without `rejects`, the first bad row raises."""

    def __init__(
        self, runner: JobRunner, outputs: Sequence[Output], rejects: RejectWriter | None
    ) -> None:
        self._runner, self._outputs, self._rejects = runner, outputs, rejects
        scored = [prior for job in runner.jobs for prior in job.scored_priors]
        self.step_rows = choose_step_rows(scored) if runner.progress.can_be_seen else None
        self.has_failed = threading.Event()
        """Tells the threads which read ahead that no more is wanted."""
        is_periodic = any(output.trigger is not Trigger.BATCH for output in outputs)
        self._rows, seconds = parse_period(runner.options.every if is_periodic else None)
        self._seconds, self._rows_left = seconds or math.inf, self._rows or 0
        self._progress: float | None = None
        self._selectors = [job.selector for job in runner.jobs if job.selector]
        is_streaming = any(job.is_streaming for job in runner.jobs)
        self._is_prompt = is_streaming or runner.is_lasting or not is_bounded(runner.files)

    def run(self, sources: Sequence[Iterable[Chunk]]) -> None:
        """Feed the chunks of all sources as they come, until every source has ended."""
        coordinator, due = self._runner.coordinator, time.monotonic() + self._seconds
        # Once it has freed so large an array, glibc keeps the pages of smaller ones for reuse.
        np.empty(_LARGEST_TEMPORARY_BYTES, np.uint8)
        timeout = min(self._seconds / 4, _SILENCE_SECONDS)
        # A command ends with its threads, and should not wait for one that reads a pipe.
        cancel = self.has_failed if self._runner.setting.is_call else None
        prepared_sources = list(map(self._prepare_ahead, sources))
        with closing(read_ahead(prepared_sources, timeout, cancel=cancel)) as arrivals:
            for arrival in arrivals:
                if coordinator.checkpointer and coordinator.checkpointer.error:
                    raise coordinator.checkpointer.error
                if arrival is not None:
                    chunk, prepared = arrival
                    for selector, each in zip(self._selectors, prepared, strict=False):
                        selector.prepared = each
                    coordinator.feed(chunk, self._feed_in_parts)
                write_outputs(self._outputs, Trigger.BATCH)
                if time.monotonic() >= due:
                    write_outputs(self._outputs, Trigger.PERIOD, Trigger.PUSH)
                    due = time.monotonic() + self._seconds

    def _prepare_ahead(self, chunks: Iterable[Chunk]) -> Iterator[_Arrival]:
        """Compute the jobs' filters, values and times on other threads, before each chunk's turn.

        That keeps chunks waiting for later ones, which a pipe may never send. It serves only chunks
        that are fed whole.
        """
        if self._is_prompt or self.step_rows:
            return ((chunk, []) for chunk in chunks)

        def prepare(chunk: Chunk) -> _Arrival:
            is_large = len(chunk.batch) >= _MIN_PREPARED_ROWS
            return chunk, [each.prepare(chunk.batch) for each in self._selectors if is_large]

        return in_order(prepare, chunks, spare_count())

    def _feed_in_parts(self, chunk: Chunk, holds: Holds) -> None:
        """Feed a chunk, pausing to move the progress bar and wherever a period of rows ends."""
        for part in (
            split_into_steps(chunk, self.step_rows, self._progress) if self.step_rows else [chunk]
        ):
            start, count = 0, len(part.batch)
            while self._rows and count - start >= self._rows_left:
                self._feed(slice_chunk(part, start, start + self._rows_left), holds)
                start, self._rows_left = start + self._rows_left, self._rows
                write_outputs(self._outputs, *Trigger)
            if start < count or not count:
                self._feed(slice_chunk(part, start, count) if start else part, holds)
            self._rows_left -= count - start
        self._progress = chunk.progress

    def _feed(self, chunk: Chunk, holds: Holds) -> None:
        """Give a chunk to every job. Of several bad rows, the error names the first."""
        jobs, rejects = self._runner.jobs, self._rejects
        log_skipped_rows(chunk)
        problems, stopped = [], []
        if broken := find_first_error(chunk):
            problems.append((broken.row, broken.describe(chunk.source)))
        for job, hold in zip_longest(jobs, holds) if chunk.batch.num_columns else ():
            try:
                bad_rows = job.feed(chunk, skip_bad=rejects is not None, hold=hold)
            except BadRowError as error:
                (row,) = chunk.row_numbers(np.array([position := error.row.position]))
                problems.append((int(row), f"{chunk.place_of(position)}: {error.row.reason}"))
                if not error.can_be_set_aside:
                    raise DataError(problems[-1][1]) from None
                stopped.append(job)
                continue
            except (DataError, UsageError) as error:
                raise type(error)(f"{chunk.source}: {error}") from None
            if rejects:
                whose = f"{job}: " if len(jobs) > 1 else ""
                positions = np.array([bad.position for bad in bad_rows], np.int64)
                rejects.add(chunk, positions, [whose + bad.reason for bad in bad_rows])
        if rejects:
            rejects.add_broken(chunk)
        elif problems:
            can_go_on = all(_can_use_a_row(job, chunk) for job in stopped)
            has_good_rows = can_go_on and any(job.operator.counts.used for job in jobs)
            raise DataError(f"{min(problems)[1]} {advise_on_bad_rows(has_good_rows=has_good_rows)}")
        for job in jobs:
            # The coordinator counts these for the operators, which are all that it knows.
            if not isinstance(job, OperatorJob):
                job.operator.account(Counts(rejected=len(chunk.broken), duplicate=chunk.duplicates))
            if chunk.filtered:
                job.operator.account(Counts(filtered=chunk.filtered))
        rows = len(chunk.batch) + len(chunk.broken) + chunk.filtered
        self._runner.progress.advance(rows, chunk.progress)


def _can_use_a_row(job: Job, chunk: Chunk) -> bool:
    """Tell whether the job would use a row if bad ones were set aside. The run must then end."""
    start = 0
    with suppress(StreambayesError):
        while start < len(chunk.batch) and not job.operator.counts.used:
            # A few rows at first, since a model may be slow, and one good row is enough.
            job.probe(slice_chunk(chunk, start, start := 4 * start + 16))
    return job.operator.counts.used > 0
