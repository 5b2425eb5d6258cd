"""Runs jobs that read their input and have no listeners, as `run`, `ab` and `sb.estimate` do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, takewhile

import numpy as np

from streambayes.engine.feeding import sort_chunks
from streambayes.errors import DataError
from streambayes.io.follow.sources import is_source_url
from streambayes.io.read.chunks import Chunk, join_small_chunks
from streambayes.io.read.sorting import OutOfOrderError, pass_in_order
from streambayes.io.sources import read
from streambayes.io.write.atomic import is_device
from streambayes.io.write.rejects import RejectWriter, advise_on_bad_rows, find_first_error
from streambayes.jobs.job import JobSetting
from streambayes.jobs.options.run import ModelOptions
from streambayes.jobs.prescan import can_reread, make_time_reader
from streambayes.jobs.runtime.feeder import Feeder
from streambayes.jobs.runtime.inputs import read_options
from streambayes.jobs.runtime.runner import JobRunner, build_jobs
from streambayes.jobs.runtime.state import choose_retention, open_state

_CHECKPOINT_SECONDS = 1.0


def run(setting: JobSetting, models: Sequence[ModelOptions], paths: Sequence[str]) -> JobRunner:
    """Run models or experiments over `paths`, and return the runner with its finished jobs."""
    options = setting.shared
    setting = replace(setting, files=[]) if options.follow else setting
    with open_state(options.state, choose_retention(options)) as store:
        try:
            runner = JobRunner(build_jobs(models, setting, store), setting, store)
            run_jobs(runner, paths, may_restart=_can_restart(runner))
            return runner
        except OutOfOrderError as error:
            runner.log(
                f"{error} is earlier than a row before it, so the run starts again, to sort."
            )
        run_jobs(runner := JobRunner(build_jobs(models, setting, store), setting, store), paths)
        return runner


def run_jobs(runner: JobRunner, paths: Sequence[str], *, may_restart: bool = False) -> None:
    """Feed the jobs their input, in the order of time if one needs that, and finish them.

    If it `may_restart`, input that begins in order is not sorted, and may raise OutOfOrderError.
    """
    options, sources = runner.options, _open_input(runner, paths)
    with runner.running(_CHECKPOINT_SECONDS) as (writers, outputs):
        # A state passes over the rows that earlier runs set aside, so their record must stay.
        path, grows = options.rejects, True if runner.store else None
        rejects = RejectWriter(writers.open(path, grows=grows)) if path else None
        feeder = Feeder(runner, outputs, rejects)
        if runner.sort_options:
            # Reading is the first half of the progress, or none of it beside scoring.
            share = 0 if feeder.step_rows else 0.5
            chunks = takewhile(lambda _: not feeder.has_failed.is_set(), chain(*sources))
            sources = [_sort(chunks, runner, runner.sort_options, share, may_restart)]
        feeder.run(sources)


def _can_restart(runner: JobRunner) -> bool:
    """Whether a run can be dropped midway and begun again, with nothing written twice."""
    rejects = runner.options.rejects
    writes_early = any(job.is_streaming or job.options.is_scored for job in runner.jobs)
    writes_early |= rejects is not None and (rejects == "-" or is_device(rejects))
    return (
        runner.sort_options is not None
        and not (runner.store or writes_early)
        and can_reread(runner.files)
    )


def _open_input(runner: JobRunner, paths: Sequence[str]) -> list[Iterator[Chunk]]:
    """Return the streams of chunks to read side by side. Input with an end is one stream."""
    options = runner.options
    if runner.store or options.follow or any(map(is_source_url, paths)):
        streams = [source.chunks for source in runner.open_sources(paths)]
        return streams if options.follow else [chain(*streams)]
    columns, keys = runner.coordinator.columns, runner.key_columns
    whole_rows = options.rejects is not None
    _push_down(runner)
    chunks = read(paths, columns, read_options(options), whole_rows=whole_rows, dictionary=keys)
    marked = runner.mark_exposures(chunks)
    # The rows of a pipe must not wait for more.
    return [join_small_chunks(marked) if can_reread(runner.files) else marked]


def _push_down(runner: JobRunner) -> None:
    """Let the readers skip the rows, and the text of the numbers, that no job needs."""
    columns = runner.coordinator.columns
    selectors = [job.selector for job in runner.jobs if job.selector]
    if len(selectors) < len(runner.jobs):
        return
    columns.list_textual = lambda names: {n for s in selectors for n in s.list_textual(names)}
    # With --every, each row must come in its place.
    if runner.options.every is None:
        columns.rule_out = lambda *ranges: np.all([s.rules_out(*ranges) for s in selectors], axis=0)


def _sort(
    chunks: Iterator[Chunk],
    runner: JobRunner,
    options: ModelOptions,
    share: float,
    may_restart: bool,
) -> Iterator[Chunk]:
    """Yield all rows in the order of time. Reading them first takes this `share` of the progress.

    What the chunks bring beside rows, such as their sources' positions, follows at the end.
    """
    labels = [column for job in runner.jobs for column in job.label_columns]
    times = make_time_reader(options, runner.key_columns, labels)
    rowless: list[Chunk] = []

    def rows_to_sort(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        has_rows = False
        for chunk in chunks:
            has_rows = has_rows or len(chunk.batch) > 0
            # Checked here, so that the run fails before it has sorted everything.
            if runner.options.rejects is None and (broken := find_first_error(chunk)):
                advice = advise_on_bad_rows(has_good_rows=has_rows)
                raise DataError(f"{broken.describe(chunk.source)} {advice}")
            rest = Chunk(chunk.source, cursors=chunk.cursors, duplicates=chunk.duplicates)
            if chunk.batch.num_columns:
                yield replace(chunk, cursors=None, duplicates=0)
            else:
                rest = replace(rest, broken=chunk.broken, filtered=chunk.filtered)
            if rest.broken or rest.cursors or rest.duplicates or rest.filtered:
                rowless.append(rest)

    if may_restart:
        chunks = yield from pass_in_order(chunks, times)
    yield from sort_chunks(rows_to_sort(chunks), times, runner.progress, share)
    yield from rowless
