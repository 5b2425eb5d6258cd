"""Writes changed keys, closed windows and change points while a server runs."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from streambayes.engine import Engine
from streambayes.engine.describing import Report
from streambayes.engine.frozen import Mark
from streambayes.errors import StreambayesError
from streambayes.server.context import Context
from streambayes.server.query import Query

Write = Callable[[pa.Table], None]
Emitter = Callable[[], None]
"""Stands for the `Output` of what is not an engine, and writes what has changed."""

_TICK_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_SILENCE_SECONDS = 0.1
"""How stale a result may be that moves with the wall clock."""


@dataclass
class Output:
    """One model's. Each `Write` returns when its table is on disk."""

    model: int
    engine: Engine
    report: Report
    changed: Write | None = None
    windows: Write | None = None
    changes: Write | None = None
    mark: Mark | None = None
    scores: Callable[[], None] | None = None
    """Puts on disk the scores of all batches that have been applied."""


class Publisher:
    """A model forgets a window or a change only once it is written, so a crash may repeat it."""

    def __init__(
        self,
        context: Context,
        outputs: Sequence[Output | Emitter],
        rows: int | None,
        seconds: float | None,
        on_closed_pipe: Callable[[], None],
    ) -> None:
        self._context, self._on_closed_pipe = context, on_closed_pipe
        self._outputs = [output for output in outputs if isinstance(output, Output)]
        self._emitters = [output for output in outputs if not isinstance(output, Output)]
        self._rows, self._seconds = rows, seconds
        self._last = time.monotonic(), self._rows_read()
        self._changed_at = self._handed_at = -1
        self._changes_due = self._tick_due = 0.0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="streambayes-outputs", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Write all that is left."""
        self._stop.set()
        self._thread.join()
        self._step(last=True)

    def _run(self) -> None:
        failures, wait = self._context.output_failures, _TICK_SECONDS
        while not self._stop.wait(wait):
            try:
                self._step(last=False)
                failures.clear()
                wait = _TICK_SECONDS
            except BrokenPipeError:
                self._on_closed_pipe()
                return
            except Exception as error:
                known = isinstance(error, StreambayesError)
                failure = str(error) if known else f"An output failed: {error!r}"
                if not failures:
                    self._context.report(f"{failure} It will be tried again.")
                failures[:], wait = [failure], _RETRY_SECONDS

    def _step(self, *, last: bool) -> None:
        hub, now, rows = self._context.hub, time.monotonic(), self._rows_read()
        if now >= self._tick_due:
            self._tick_due = now + _SILENCE_SECONDS
            if any(output.engine.changes_in_silence for output in self._outputs):
                hub.touch()
        version = hub.version
        if last or version != self._handed_at:
            looks = last or now >= self._changes_due
            for output in self._outputs:
                self._hand_over(output, with_changes=looks)
            if looks:
                self._handed_at, self._changes_due = version, now + self._context.every
        by_time = self._seconds is not None and now - self._last[0] >= self._seconds
        if last or by_time or (self._rows is not None and rows - self._last[1] >= self._rows):
            if version != self._changed_at:
                for output in self._outputs:
                    self._write_changed(output)
                for emit in self._emitters:
                    emit()
            self._last, self._changed_at = (now, rows), version

    def _hand_over(self, output: Output, *, with_changes: bool) -> None:
        if output.scores:
            output.scores()
        if output.windows:
            now = self._context.hub.wall_time()
            with output.engine.closing_windows(output.report, now) as windows:
                if windows is not None:
                    output.windows(windows)
            if windows is not None:
                self._context.hub.touch()
        if output.changes and with_changes:
            with output.engine.taking_changes() as changes:
                if len(changes):
                    output.changes(changes)

    def _write_changed(self, output: Output) -> None:
        if output.changed:
            reading = self._context.readings.current(output.model)
            if (page := reading.select(Query(), output.mark)).total:
                output.changed(pa.concat_tables(page.blocks))
            output.mark = reading.frozen.mark

    def _rows_read(self) -> int:
        return self._context.hub.vitals[0].counts.read
