"""Results that are written while events still come, and the thread that writes a server's."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from streambayes.engine import Engine
from streambayes.errors import StreambayesError

if TYPE_CHECKING:
    from streambayes.server.context import ServerContext

_TICK_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_SILENCE_SECONDS = 0.1
"""How stale a result may be that moves with the wall clock."""


class Trigger(Enum):
    """When an output is written."""

    BATCH = auto()
    """Soon after each batch."""
    PUSH = auto()
    """As often as a server pushes changes to its readers. In a run, as for PERIOD."""
    PERIOD = auto()
    """After the rows or the time of `--every`."""


class Output(NamedTuple):
    """A function that writes whatever is new of one result, and when to call it."""

    trigger: Trigger
    write: Callable[[], None]


def write_outputs(outputs: Sequence[Output], *triggers: Trigger) -> None:
    """Write the outputs that have one of these triggers."""
    for output in outputs:
        if output.trigger in triggers:
            output.write()


class Publisher:
    """Writes a server's outputs on a thread of its own, so that they hold up no batch.

    An output that fails is tried again, and fails the health check meanwhile. `period` is the rows
    and the seconds of `--every`, and `stop` is set if the reader of standard output has gone.
    """

    def __init__(
        self,
        context: "ServerContext",
        outputs: Sequence[Output],
        period: tuple[int | None, float | None],
        stop: threading.Event,
    ) -> None:
        self._context, self._outputs, self._period, self._stop = context, outputs, period, stop
        self._period_start = time.monotonic(), self._rows_read()
        self._written = dict.fromkeys(Trigger, -1)
        """For each trigger, the coordinator's version when its outputs were last written."""
        self._push_due = self._refresh_due = 0.0
        self._finishing, self._writing = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, name="streambayes-outputs", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Stop the thread, and write all that is left."""
        self._finishing.set()
        self._thread.join()
        self._step(last=True)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Write nothing during a block, which may change the list of outputs."""
        with self._writing:
            yield
            self._period_start = self._period_start[0], self._rows_read()

    def _run(self) -> None:
        failures = self._context.output_failures
        while not self._finishing.wait(_RETRY_SECONDS if failures else _TICK_SECONDS):
            try:
                with self._writing:
                    self._step(last=False)
                failures.clear()
            except BrokenPipeError:
                self._stop.set()
                return
            except Exception as error:
                known = isinstance(error, StreambayesError)
                failure = str(error) if known else f"An output failed: {error!r}"
                if not failures:
                    self._context.log(f"{failure} It will be tried again.")
                failures[:] = [failure]

    def _step(self, *, last: bool) -> None:
        coordinator, now, read = self._context.coordinator, time.monotonic(), self._rows_read()
        if last or now >= self._refresh_due:
            self._refresh_due = now + _SILENCE_SECONDS
            if any(isinstance(o, Engine) and o.changes_in_silence for o in coordinator.operators):
                coordinator.invalidate_views()
        self._write_if_changed(Trigger.BATCH)
        if (last or now >= self._push_due) and self._write_if_changed(Trigger.PUSH):
            self._push_due = now + self._context.push_seconds
        (rows, seconds), (started, read_before) = self._period, self._period_start
        if last or (seconds and now - started >= seconds) or (rows and read - read_before >= rows):
            self._write_if_changed(Trigger.PERIOD)
            self._period_start = now, read

    def _write_if_changed(self, trigger: Trigger) -> bool:
        version = self._context.coordinator.version
        if is_changed := version != self._written[trigger]:
            write_outputs(self._outputs, trigger)
            self._written[trigger] = version
        return is_changed

    def _rows_read(self) -> int:
        return self._context.coordinator.vitals[0].counts.read
