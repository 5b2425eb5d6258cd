"""Some experiments in a pass, and where their results go."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.cli import values
from streambayes.cli.ab.arguments import experiments_for, title
from streambayes.cli.ab.documents import documents
from streambayes.cli.ab.options import AbOptions
from streambayes.cli.ab.terminal import print_results
from streambayes.cli.event_time import can_reread, time_reader, with_date_order
from streambayes.cli.inputs import read_options
from streambayes.cli.messages import tell
from streambayes.cli.notes import notes_on_similar
from streambayes.cli.options import PassOptions
from streambayes.cli.results import Numbering
from streambayes.cli.writers import Write, Writers
from streambayes.engine import BadRow, BadRowError, Counts
from streambayes.errors import DataError, UsageError
from streambayes.experiments.reasons import left_out
from streambayes.io.atomic import write_errors
from streambayes.io.chunks import Chunk


class AbJob:
    """Under `--every 1d` it goes by event time where rows can be sorted, and else by the wall."""

    def __init__(
        self, options: AbOptions, files: list[str], shared: PassOptions, *, endless: bool
    ) -> None:
        """Checks all that can be checked before a row is read."""
        files, (rows, seconds) = [] if endless else files, values.period(shared.every)
        self._stepwise = shared.every is not None
        self.is_live = endless or (self._stepwise and not can_reread(files))
        self._is_on_terminal = options.out is None and sys.stdout.isatty()
        # Someone at a terminal wants a file's result once.
        self.paces_itself = not self.is_live and bool(seconds or self._is_on_terminal)
        if seconds and not (self.is_live or options.time):
            raise UsageError(
                f"--every is {shared.every}, which for a file needs --time. Or give it in rows."
            )
        dated = with_date_order(options, files, read_options(shared))
        self.options = options = replace(options, time_format=dated.time_format)
        every = None if endless else rows or (None if self.is_live else shared.every)
        is_watched = endless or bool(seconds and self.is_live)
        self.engine = experiments_for(options, every=every, live=is_watched)
        design = self.engine.design
        self.by = [*design.keys, design.variant, *filter(None, [design.unit])]
        self.labels = ()
        self.depends_on_order = design.time is not None
        self._times, self._numbering = time_reader(options, self.by), Numbering(self._stepwise)
        self._files: dict[str, BinaryIO] = {}
        self._write: Write | None = None
        self._notes: list[str] = []
        self._crossed = 0

    def __str__(self) -> str:
        return title(self.engine.design)

    @property
    def prints(self) -> bool:
        return self.options.out in (None, "-")

    def open(self, writers: Writers) -> None:
        self.open_results(writers)
        for path in filter(None, (self.options.report, self.options.learn_prior)):
            self._files[path] = writers.open_whole(path)

    def open_results(self, writers: Writers) -> None:
        if not self._is_on_terminal:
            grows = self._stepwise and writers.are_growing
            self._write = writers.open(self.options.out, grows=grows)
        self._numbering.by_time = writers.are_growing

    def feed(self, chunk: Chunk, *, skip_bad: bool) -> list[BadRow]:
        refused: list[BadRow] = []
        for start, stop in self._periods(chunk.batch):
            try:
                with self.engine.transaction() as add:
                    found = add(chunk.batch[start:stop], skip_bad=skip_bad, now=None)
            except BadRowError as error:
                raise type(error)(replace(error.row, position=error.row.position + start)) from None
            refused += [replace(row, position=row.position + start) for row in found]
        return refused

    def closed_windows(self) -> None:
        """Experiments have no windows."""

    def emit_changed(self) -> None:
        if len(changed := self.engine.snapshot(changed=True)):
            self.write(self._numbering(changed))

    def finish(self) -> pa.Table:
        """Write the page and the prior, and return the result of every experiment."""
        standing, options = self.engine.look(), self.options
        result, self._crossed = standing.snapshot(), standing.crossed
        if not len(result) and not self.is_live:
            raise DataError(
                f"No row can be used, so none has the control, {options.control!r}: "
                f"{standing.counts}."
            )
        for path, text in documents(standing, options).items():
            with write_errors(path):
                self._files[path].write(text)
        self._notes = notes_on_similar(
            {
                name: pc.unique(column)
                for name, column in zip(values.keys(options.by), result.columns[1:], strict=False)
            }
        )
        return self._numbering(result)

    def write(self, snapshot: pa.Table, *, last: bool = False) -> None:
        (self._write or print_results)(snapshot)
        if last and not self.prints and sys.stderr.isatty():
            print_results(snapshot, numbers=False)

    def account(self, earlier: Counts, *, named: bool, keeps_rejects: bool) -> None:
        for line in [
            *self._notes,
            *[left_out(self._crossed)] * bool(self._crossed),
            self.engine.counts - earlier,
        ]:
            tell(f"{self}: " * named + str(line))

    def _periods(self, batch: pa.RecordBatch) -> Iterator[tuple[int, int]]:
        """The batch in parts, with a snapshot wherever a period of event time has ended."""
        design = self.engine.design
        if not (design.period[1] and self._write and len(batch)):
            yield 0, len(batch)
            return
        times = np.append(self.engine.vitals.clock.latest, self._times(batch))
        clocks = np.fmax.accumulate(np.where(np.isfinite(times), times, np.nan))
        periods = design.period_numbers(clocks)
        for number, span in enumerate(
            pairwise([0, *np.flatnonzero(np.diff(periods) > 0), len(batch)])
        ):
            if number:
                self.emit_changed()
            yield int(span[0]), int(span[1])
