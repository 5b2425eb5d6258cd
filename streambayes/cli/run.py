"""One pass over the input, for any number of models."""

import os
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from streambayes.cli import values
from streambayes.cli.event_time import time_reader
from streambayes.cli.feed import paced
from streambayes.cli.job import Job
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
    jobs = [Job(each, files, how, stepwise=options.every is not None) for each in models]

    def columns(names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(name for job in jobs for name in job.engine.columns(names)))

    keys = [key for job in jobs for key in job.by]
    chunks = read(paths, columns, how, whole_rows=options.rejects is not None, dictionary=keys)
    progress, broken = ProgressBar(), 0
    if (sorter := _sorter(jobs)) is not None:
        chunks = _sorted(chunks, sorter, progress)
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
                    _clear_screen(jobs, progress)
                    for job in jobs:
                        job.emit_changed()
                    continue
                _feed(chunk, jobs, rejects)
                for job in jobs:
                    if (closed := job.closed_windows()) is not None:
                        _clear_screen([job], progress)
                        job.write(closed)
                broken += len(chunk.broken)
                progress.advance(len(chunk.batch) + len(chunk.broken), chunk.progress)
            results = {job: job.finish() for job in jobs}
            for job in jobs:
                if not job.prints:
                    job.write(results.pop(job), last=True)
        for job, result in results.items():
            if len(results) > 1:
                tell(f"{job}:")
            job.write(result, last=True)
    for job in jobs:
        job.account(broken, named=len(jobs) > 1, keeps_rejects=options.rejects is not None)


def _sorter(jobs: Sequence[Job]) -> ModelOptions | None:
    """The options of the model by whose time the rows must be sorted, if there is one."""
    ordered = [job for job in jobs if job.engine.depends_on_order]
    if all(job.options.time is None or job.is_live for job in ordered):
        return None
    if (
        len({(job.options.time, job.options.timezone, job.options.time_format) for job in ordered})
        > 1
    ):
        raise UsageError(
            "A pass takes its rows in one order, so all models that depend on order need the same "
            "--time. Run the others in a pass of their own."
        )
    filters = {job.options.where for job in ordered}
    return ordered[0].options if len(filters) == 1 else replace(ordered[0].options, where=None)


def _sorted(
    chunks: Iterable[Chunk], options: ModelOptions, progress: ProgressBar
) -> Generator[Chunk, None, None]:
    """Reading is the first half of the progress."""
    from streambayes.io.sorting import in_time_order

    def watched() -> Iterator[Chunk]:
        for chunk in chunks:
            progress.advance(0, chunk.progress and chunk.progress / 2)
            yield chunk

    for chunk in in_time_order(watched(), time_reader(options)):
        yield replace(chunk, progress=(1 + chunk.progress) / 2 if chunk.progress else None)


def _clear_screen(jobs: Sequence[Job], progress: ProgressBar) -> None:
    if sys.stdout.isatty() and any(job.prints for job in jobs):
        progress.hide()


def _feed(chunk: Chunk, jobs: Sequence[Job], rejects: Rejects | None) -> None:
    """Without `rejects`, the first bad or broken row of the chunk ends the run."""
    problems = [
        (row.row, f"{chunk.source}, row {row.row}: the row {row.problem}.")
        for row in chunk.broken[:1]
    ]
    for job in jobs:
        try:
            bad_rows = job.feed(chunk, skip_bad=rejects is not None)
        except BadRowError as error:
            (row,) = chunk.row_numbers(np.array([error.row.position]))
            problems.append((int(row), f"{chunk.place_of(error.row.position)}: {error.row.reason}"))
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
        raise DataError(f"{min(problems)[1]} {_GO_ON}")


def _check_outputs(files: list[str], options: PassOptions, models: Sequence[ModelOptions]) -> None:
    """No output may take the place of an input, or of another output."""
    piped = [m.out for m in models if m.out == "-" or (m.out is None and not sys.stdout.isatty())]
    if len(piped) + [options.rejects, *(m.changes for m in models)].count("-") > 1:
        raise UsageError("Only one result can go to standard output. Give the others a file.")
    taken = {os.path.realpath(file): "an input" for file in (*files, options.config) if file}
    for path in (options.rejects, *(path for m in models for path in (m.out, m.plot, m.changes))):
        if path is None or path == "-" or is_device(path):
            continue
        if what := taken.get(os.path.realpath(path)):
            raise UsageError(f"Cannot write {path}: it is also {what}. Choose another name.")
        taken[os.path.realpath(path)] = "another output"
