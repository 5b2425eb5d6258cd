"""One model of a pass: its engine, and where its results go."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.cli import values
from streambayes.cli.messages import tell
from streambayes.cli.options import ModelOptions
from streambayes.cli.ranking import Ranking, key_names, parameter_names
from streambayes.engine import Counts, Engine
from streambayes.engine.describing import Report
from streambayes.engine.snapshot import OWN_COLUMNS, unclashed
from streambayes.errors import DataError
from streambayes.io.arrays import from_numpy
from streambayes.io.atomic import open_atomic, write_errors
from streambayes.io.sinks import open_sink


class Job:
    def __init__(self, options: ModelOptions, levels: dict[str, list[str]]) -> None:
        """Checks all that can be checked before a row is read."""
        self.options = options
        self.by = values.words(options.by)
        self.engine = _engine(options, levels)
        self._report = Report(**_given(options, "level", "interval", "above"))
        self._ranking = Ranking(values.words(options.parameter), options.sort, options.top)
        own = [name for name in OWN_COLUMNS if name != "p_above" or options.above is not None]
        self._ranking.order([*unclashed(self.by), *own])
        self._write: Callable[[pa.Table], None]
        self._plot: tuple[BinaryIO, str] | None = None
        self._snapshots = 0
        self._schema: pa.Schema | None = None
        self._notes: list[str] = []

    def __str__(self) -> str:
        value = self.options.value or "events"
        value = value if isinstance(value, str) else ", ".join(value)
        by = f" by {', '.join(self.by)}" if self.by else ""
        return f"{value}{by}, {self.options.model} model"

    @property
    def prints(self) -> bool:
        return self.options.out in (None, "-")

    def open(self, files: ExitStack, screen: ExitStack) -> None:
        """Files appear when `files` closes. Standard output stays open as long as `screen`."""
        if self.options.out is None and sys.stdout.isatty():
            from streambayes.cli.terminal import print_table

            self._write = print_table
        else:
            stack = screen if self.prints else files
            self._write = stack.enter_context(open_sink(self.options.out)).write
        if self.options.plot is not None:
            from streambayes.cli.plot import plot_format

            format = plot_format(self.options.plot)
            self._plot = files.enter_context(open_atomic(self.options.plot)), format

    def emit_changes(self) -> None:
        self.write(self._changes(last=False))

    def finish(self, *, stepwise: bool) -> pa.Table | None:
        """Draw the plot, and return what is left to write."""
        if stepwise and not self._plot and not self.engine.prior.failures:
            return self._changes(last=True)
        whole = self.engine.snapshot(**asdict(self._report))
        self._notes = _failures(whole) if self.engine.prior.failures else []
        whole = self._ranking.apply(whole)
        if self._plot:
            from streambayes.cli.plot import save_plot

            ordered, level = self.options.sort is not None, self._report.level
            with write_errors(str(self.options.plot)):
                save_plot(whole, *self._plot, title=str(self), level=level, ordered=ordered)
        return self._changes(last=True) if stepwise else whole

    def write(self, snapshot: pa.Table | None) -> None:
        if snapshot is not None:
            self._write(snapshot)

    def account(self, broken: int, *, named: bool) -> None:
        prefix = f"{self}: " if named else ""
        for line in (*self._notes, f"{self.engine.counts + Counts(rejected=broken)}"):
            tell(prefix + line)

    def _changes(self, *, last: bool) -> pa.Table | None:
        """None if nothing has changed, unless the output would then lack even a header."""
        changed = self._ranking.apply(self.engine.snapshot(**asdict(self._report), changed=True))
        self._snapshots += 1
        if not len(changed) and not (last and self._schema is None):
            return None
        changed = changed.add_column(
            0, "snapshot", from_numpy(np.full(len(changed), self._snapshots))
        )
        self._schema = self._schema or changed.schema
        try:
            return changed.cast(self._schema)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise DataError(
                f"The type of {', '.join(key_names(changed.column_names))} changed after a "
                "snapshot was written. Name the files whose keys are text first, or drop --every."
            ) from None


def _engine(options: ModelOptions, levels: dict[str, list[str]]) -> Engine:
    assert options.model
    if ":" in options.model:
        sys.path.insert(0, str(Path.cwd()))
    inputs = _given(options, "value", "trials", "exposure", "censored", "features")
    inputs = {name: c if isinstance(c, str) else list(map(str, c)) for name, c in inputs.items()}
    return Engine(
        options.model,
        by=values.words(options.by),
        prior=values.assignments("--prior", options.prior),
        known=values.assignments("--known", options.known),
        noise_cov=values.numbers("--noise-cov", options.noise_cov),
        categories=None if options.categories is None else values.words(options.categories),
        intercept=not options.no_intercept,
        levels=levels,
        **_given(options, "where", "noise_sd", "max_keys", "seed"),
        **inputs,
    )


def _given(options: ModelOptions, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _failures(snapshot: pa.Table) -> list[str]:
    lines = []
    for tally in pc.value_counts(snapshot["reason"].drop_null()).to_pylist():
        keys = tally["counts"] // len(parameter_names(snapshot))
        lines.append(
            f"{keys:,} {'key has' if keys == 1 else 'keys have'} no estimate: {tally['values']}"
        )
    return lines
