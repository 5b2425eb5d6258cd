"""One pass over the input, for any number of models."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from streambayes.cli import values
from streambayes.cli.feed import paced
from streambayes.cli.job import Job
from streambayes.cli.levels import levels_for
from streambayes.cli.messages import tell
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.cli.progress import ProgressBar
from streambayes.engine import BadRowError
from streambayes.errors import DataError, UsageError
from streambayes.io.atomic import is_device
from streambayes.io.chunks import Chunk
from streambayes.io.paths import expand
from streambayes.io.rejects import Rejects, open_rejects
from streambayes.io.sources import ReadOptions, read

_GO_ON = "To set bad rows aside and go on, add --rejects FILE."


def run_pass(options: PassOptions, models: Sequence[ModelOptions]) -> None:
    missing = tuple(values.words(options.missing_words))
    how = ReadOptions(
        options.format, options.delimiter, options.decimal, options.encoding, options.skip, missing
    )
    period = values.period(options.every)
    paths = options.files or ([] if sys.stdin is None or sys.stdin.isatty() else ["-"])
    files = expand(paths)
    _check_outputs(files, options, models)
    jobs = [Job(each, levels_for(each, files, how)) for each in models]

    def columns(names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(name for job in jobs for name in job.engine.columns(names)))

    keys = [key for job in jobs for key in job.by]
    chunks = read(paths, columns, how, whole_rows=options.rejects is not None, dictionary=keys)
    progress, broken = ProgressBar(), 0
    with ExitStack() as screen:
        # Files are complete before the last of standard output, whose reader may have gone.
        with ExitStack() as outputs:
            outputs.callback(progress.hide)
            for job in jobs:
                job.open(outputs, screen)
            rejects = (
                outputs.enter_context(open_rejects(options.rejects)) if options.rejects else None
            )
            for chunk in paced(chunks, *period):
                if chunk is None:
                    _emit_changes(jobs, progress)
                    continue
                _feed(chunk, jobs, rejects)
                broken += len(chunk.broken)
                progress.advance(len(chunk.batch) + len(chunk.broken), chunk.progress)
            results = {job: job.finish(stepwise=options.every is not None) for job in jobs}
            for job in jobs:
                if not job.prints:
                    job.write(results.pop(job))
        for job, result in results.items():
            if len(results) > 1:
                tell(f"{job}:")
            job.write(result)
    for job in jobs:
        job.account(broken, named=len(jobs) > 1)


def _emit_changes(jobs: Sequence[Job], progress: ProgressBar) -> None:
    if sys.stdout.isatty() and any(job.prints for job in jobs):
        progress.hide()
    for job in jobs:
        job.emit_changes()


def _feed(chunk: Chunk, jobs: Sequence[Job], rejects: Rejects | None) -> None:
    """Without `rejects`, the first bad or broken row of the chunk ends the run."""
    problems = [(row.row, f"the row {row.problem}.") for row in chunk.broken[:1]]
    for job in jobs:
        try:
            bad_rows = job.engine.update(chunk.batch, skip_bad=rejects is not None)
        except BadRowError as error:
            (row,) = chunk.row_numbers(np.array([error.row.position]))
            problems.append((int(row), error.row.reason))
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
        row, reason = min(problems)
        raise DataError(f"{chunk.source}, row {row}: {reason} {_GO_ON}")


def _check_outputs(files: list[str], options: PassOptions, models: Sequence[ModelOptions]) -> None:
    """No output may take the place of an input, or of another output."""
    piped = [m.out for m in models if m.out == "-" or (m.out is None and not sys.stdout.isatty())]
    if len(piped) + (options.rejects == "-") > 1:
        raise UsageError("Only one result can go to standard output. Give the others a file.")
    taken = {os.path.realpath(file): "an input" for file in (*files, options.config) if file}
    for path in (options.rejects, *(path for m in models for path in (m.out, m.plot))):
        if path is None or path == "-" or is_device(path):
            continue
        if what := taken.get(os.path.realpath(path)):
            raise UsageError(f"Cannot write {path}: it is also {what}. Choose another name.")
        taken[os.path.realpath(path)] = "another output"
