"""One model of a server: its engine, and where its results go."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from streambayes.cli.inputs import require_one_printer
from streambayes.cli.job import Job
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.cli.scores import served_scores
from streambayes.cli.writers import Writers
from streambayes.io.atomic import require_writable
from streambayes.io.sinks import open_sink, require_known_format
from streambayes.server.context import Listener
from streambayes.server.outputs import Output, Write


class ServedJob:
    """With `--every` or `--lateness` results are written as they come, and else at the end."""

    def __init__(
        self, options: ModelOptions, number: int, shared: PassOptions, *, has_http: bool
    ) -> None:
        self._is_stepwise = shared.every is not None and bool(options.out or not has_http)
        self._job = job = Job(options, [], shared, endless=True)
        self._number, self._shared, self._has_results = number, shared, False
        self.engine, self.report, self.by = job.engine, job.report, job.by
        self._is_growing = self._is_stepwise or options.lateness is not None
        self.prints = options.out == "-" or (options.out is None and self._is_growing)
        require_one_printer(self.prints + (options.scores == "-"))
        self.prints |= options.scores == "-"

    def __str__(self) -> str:
        return str(self._job)

    def output(self, stack: ExitStack, listeners: Sequence[Listener]) -> Output:
        job, writers = self._job, Writers(stack, stack, growing=True)
        output = Output(self._number, self.engine, self.report)

        def durably(write: Write, event: str | None) -> Write:
            def written(table: pa.Table) -> None:
                write(table)
                writers.sync()
                for listener in listeners:
                    if event and hasattr(listener, "publish"):
                        listener.publish(self._number, table, event)

            return written

        if self.engine.prior.can("change") and not job.options.changes and self._shared.state:
            default = Path(self._shared.state, f"changes-{self._number}.jsonl")
            job.options = replace(job.options, changes=str(default))
        if self.engine.prior.can("change"):
            path = job.options.changes
            output.changes = durably(writers.open(path) if path else lambda _: None, "changepoints")
        if job.options.scores is not None:
            output.scores = served_scores(self.engine, job.options.scores, stack)
        archives = job.open_old_windows(writers)
        self._has_results = self._is_growing or (job.closes_windows and not archives)
        if self._has_results:
            job.open_results(writers)
        elif job.options.out not in (None, "-"):
            require_known_format(job.options.out)
            require_writable(job.options.out)
        output.changed = durably(job.write_step, None) if self._is_stepwise else None
        output.windows = durably(self._write_closed, "closed") if job.closes_windows else None
        return output

    def finish(self) -> None:
        """With a state, windows that are still open will be written when they close."""
        job = self._job
        if self._is_growing:
            if not self._is_stepwise and not self._shared.state:
                job.write(job.final_snapshot())
        elif job.options.out is not None and self._has_results:
            job.write(job.final_snapshot(), last=True)
        elif job.options.out is not None:
            with open_sink(job.options.out) as sink:
                sink.write(job.final_snapshot())

    def _write_closed(self, windows: pa.Table) -> None:
        if (rest := self._job.after_archiving(windows)) is not None and self._has_results:
            self._job.write(rest)
