"""The job of a set of A/B tests, and where their results go."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine import BadRow, BadRowError, Counts
from streambayes.errors import DataError, UsageError
from streambayes.experiments.results.reasons import describe_crossovers
from streambayes.experiments.results.results import ExperimentResults
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.projection import holds_exposures
from streambayes.io.write.atomic import require_writable
from streambayes.io.write.sinks import is_terminal_output
from streambayes.jobs.engines import build_experiments, describe_experiments
from streambayes.jobs.job import JobResult, JobSetting, OperatorJob
from streambayes.jobs.messages import Caveat
from streambayes.jobs.notes import describe_similar_values
from streambayes.jobs.options import values
from streambayes.jobs.options.experiments import ExperimentOptions
from streambayes.jobs.prescan import is_bounded, make_time_reader, resolve_date_order
from streambayes.jobs.runtime.inputs import describe_source, read_options
from streambayes.jobs.writers import ResultWriter, Writers
from streambayes.report.pages.document import DataSource
from streambayes.server.outputs import Output, Trigger
from streambayes.spelling import opt

if TYPE_CHECKING:
    from streambayes.experiments.experiments import Experiments
    from streambayes.server.context import ServerContext


class ExperimentJob(OperatorJob):
    """Compares the variants of some experiments.

    A period such as `--every 1d` is in event time where the rows can be sorted, and otherwise by
    the wall clock.
    """

    operator: "Experiments"

    def __init__(self, options: ExperimentOptions, setting: JobSetting) -> None:
        files, every, is_endless = list(setting.files), setting.shared.every, setting.is_endless
        rows, seconds = values.parse_period(every)
        self.is_streaming, self._is_call = every is not None, setting.is_call
        self.is_live = is_endless or (self.is_streaming and not is_bounded(files))
        # Someone at a terminal wants a file's result only once.
        self._is_on_terminal = options.out is None and is_terminal_output()
        self._is_periodic = self.is_live or not (seconds or self._is_on_terminal)
        if seconds and not (self.is_live or options.time):
            raise UsageError(
                f"{opt.every} is {every}, which for a file needs {opt.time}. Or give it in rows."
            )
        dated = resolve_date_order(options, files, reading := read_options(setting.shared))
        if options.exposures:
            # The events, which are read last, may be written in another way than the exposures.
            dated = resolve_date_order(dated, files[::-1], reading)
        self.options: ExperimentOptions = replace(options, time_format=dated.time_format)
        looks = None if is_endless else rows or (None if self.is_live else every)
        is_watched = is_endless or bool(seconds and self.is_live)
        self.operator = build_experiments(self.options, every=looks, live=is_watched)
        design = self.operator.design
        self.key_columns, self.timing = design.key_columns, design.timing
        self.depends_on_order = design.time is not None and not design.exposures
        self._is_periodic &= not design.defers_looks
        # Files of exposures are read first, and without a state no more can come.
        self._closes_enrolment = design.exposures and not (is_endless or setting.shared.state)
        self._read_times = make_time_reader(self.options, self.key_columns)
        self._source = describe_source(
            setting.shared, options.exposures or (), is_served=setting.is_served
        )

    def __str__(self) -> str:
        return describe_experiments(self.operator.design)

    @property
    def arguments(self) -> dict[str, Any]:
        return self.operator.design.arguments()

    def open(self, writers: Writers, server: "ServerContext | None") -> list[Output]:
        self._writers, self._is_served, growing = writers, server is not None, writers.are_growing
        grows = self.is_streaming and growing
        write = writers.open(self.options.out, grows=grows, show=_print_verdicts)
        self._out = ResultWriter(write, numbered=self.is_streaming, by_time=growing)
        for path in filter(None, (self.options.report, self.options.learn_prior)):
            require_writable(path)
        is_periodic = self.is_streaming and self._is_periodic
        return [Output(Trigger.PERIOD, self._write_changed)] if is_periodic else []

    def feed(self, chunk: Chunk, *, skip_bad: bool, hold: float | None = None) -> list[BadRow]:
        if self._closes_enrolment and len(chunk.batch) and not holds_exposures(chunk.batch):
            self.operator.close_enrolment()
            self._closes_enrolment = False
        bad_rows: list[BadRow] = []
        for start, stop in self._split_at_periods(chunk.batch):
            try:
                with self.operator.transaction() as add:
                    found = add(chunk.batch[start:stop], skip_bad=skip_bad, now=None, hold=hold)
            except BadRowError as error:
                raise type(error)(replace(error.row, position=error.row.position + start)) from None
            bad_rows += [replace(row, position=row.position + start) for row in found]
        return bad_rows

    def finish(self, counts: Counts) -> JobResult:
        results, options = self.operator.look(), self.options
        table = results.snapshot()
        if not len(table) and not self.is_live:
            raise DataError(
                f"No row can be used, so none has the control, {options.control!r}: "
                f"{results.counts}."
            )
        write_documents(results, options, self._writers, self._source)
        if self._is_served:
            return JobResult(None if self.is_streaming or options.out is None else table)
        segments = zip(options.by, table.columns[1:], strict=False)
        notes = describe_similar_values({name: pc.unique(column) for name, column in segments})
        crossed = [Caveat(describe_crossovers(results.crossed))] if results.crossed else []
        if unexposed := self.operator.count_unexposed():
            notes.append(f"{unexposed:,} events are of a {options.unit} that was never exposed.")
        return JobResult(table, [*notes, *crossed])

    def write_result(self, table: pa.Table) -> None:
        super().write_result(table)
        if not (self.prints or self._is_served or self._is_call) and sys.stderr.isatty():
            _print_verdicts(table, numbers=False)

    def _write_changed(self) -> None:
        if len(changed := self.operator.snapshot(changed=True)):
            self._out.write(changed)

    def _split_at_periods(self, batch: pa.RecordBatch) -> Iterator[tuple[int, int]]:
        """Yield the batch in parts, and write results wherever a period of event time ends."""
        design = self.operator.design
        if not (design.period.seconds and len(batch)) or self._is_on_terminal or design.exposures:
            yield 0, len(batch)
            return
        times = np.append(self.operator.vitals.clock.latest, self._read_times(batch))
        clocks = np.fmax.accumulate(np.where(np.isfinite(times), times, np.nan))
        periods = design.period_numbers(clocks)
        cuts = np.flatnonzero(np.diff(periods) > 0)
        for number, span in enumerate(pairwise([0, *cuts, len(batch)])):
            if number:
                self._write_changed()
            yield int(span[0]), int(span[1])


def write_documents(
    results: ExperimentResults, options: ExperimentOptions, writers: Writers, source: DataSource
) -> None:
    """Write the files of `--report` and `--learn-prior`."""
    if options.report:
        writers.write_text(options.report, results.report(source))
    if options.learn_prior:
        priors = {name: asdict(prior) for name, prior in results.learn_prior().items()}
        writers.write_text(options.learn_prior, json.dumps(priors, indent=2) + "\n")


def _print_verdicts(table: pa.Table, *, numbers: bool = True) -> None:
    """Only a terminal needs Typer and Rich, which are slow to import."""
    from streambayes.report.terminal import print_verdicts

    print_verdicts(table, numbers=numbers)
