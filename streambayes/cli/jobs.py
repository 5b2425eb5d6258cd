"""The jobs of one pass, taken together: the order of their rows, and what a bad one does."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from streambayes.cli.ab.job import AbJob
from streambayes.cli.ab.options import AbOptions
from streambayes.cli.job import Job
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.engine import BadRowError
from streambayes.engine.backlog import Holds
from streambayes.errors import DataError, StreambayesError, UsageError
from streambayes.io.chunks import Chunk, part
from streambayes.io.rejects import Rejects, first_error, note_left_out, rejects_advice

AnyJob = Job | AbJob


def job_for(options: ModelOptions, files: list[str], shared: PassOptions) -> AnyJob:
    if isinstance(options, AbOptions):
        return AbJob(options, files, shared, endless=shared.follow)
    return Job(options, files, shared, endless=shared.follow)


def sorter_of(jobs: Sequence[AnyJob]) -> ModelOptions | None:
    """The options of the model by whose time the rows must be sorted, if there is one."""
    ordered = [job for job in jobs if job.depends_on_order]
    if all(job.options.time is None or job.is_live for job in ordered):
        return None
    clocks = {(job.options.time, job.options.timezone, job.options.time_format) for job in ordered}
    if len(clocks) > 1:
        raise UsageError(
            "A pass takes its rows in one order, so all models that depend on order need the same "
            "--time. Run the others in a pass of their own."
        )
    filters = {job.options.where for job in ordered}
    return ordered[0].options if len(filters) == 1 else replace(ordered[0].options, where=None)


def feed_each(chunk: Chunk, jobs: Sequence[AnyJob], rejects: Rejects | None, holds: Holds) -> None:
    """Without `rejects`, the first bad or broken row of the chunk ends the run."""
    note_left_out(chunk)
    problems, stopped = [], []
    if broken := first_error(chunk):
        problems.append((broken.row, broken.describe(chunk.source)))
    for job, hold in zip_longest(jobs, holds) if chunk.batch.num_columns else ():
        held = {} if hold is None else {"hold": hold}
        try:
            bad_rows = job.feed(chunk, skip_bad=rejects is not None, **held)
        except BadRowError as error:
            (row,) = chunk.row_numbers(np.array([error.row.position]))
            problems.append((int(row), f"{chunk.place_of(error.row.position)}: {error.row.reason}"))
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
        has_good_rows = all(_can_use_a_row(job, chunk) for job in stopped) and any(
            job.engine.counts.used for job in jobs
        )
        raise DataError(f"{min(problems)[1]} {rejects_advice(has_good_rows=has_good_rows)}")


def _can_use_a_row(job: AnyJob, chunk: Chunk) -> bool:
    """Whether the job would use a row if bad ones were set aside. The run must end afterwards."""
    start = 0
    with suppress(StreambayesError):
        while start < len(chunk.batch) and not job.engine.counts.used:
            # A few rows at first, since a model may be slow, and one good row is enough.
            some, start = part(chunk, start, 4 * start + 16), 4 * start + 16
            if isinstance(job, Job | AbJob):
                # Not `feed`, which may write scores and snapshots.
                job.engine.update(some.batch, skip_bad=True)
            else:
                job.feed(some, skip_bad=True)
    return job.engine.counts.used > 0
