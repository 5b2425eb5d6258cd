"""Limits the processor time that readers take while ingest is busy."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_CORE_SHARE = 0.2
_MAX_WAIT_SECONDS = 0.5
_BUSY_CORES = 0.5
_SAMPLE_SECONDS = 0.25


class ReadThrottle:
    """Holds all heavy reading together to a fifth of one core while ingest is busy.

    A low thread priority would not do, because ingest would then wait for a reader that holds
    Python's lock. `last_batch` returns when a batch last came, in seconds since 1970.
    """

    def __init__(self, last_batch: Callable[[], float | None]) -> None:
        self._last_batch, self._lock = last_batch, threading.Lock()
        self._next_step_at = self._reading_seconds = 0.0
        self._sample = time.monotonic(), time.process_time()
        self._is_loaded = False

    @contextmanager
    def step(self, *, is_heavy: bool = True) -> Iterator[None]:
        """Run one piece of reading, after the pause that earlier pieces have earned.

        The pause comes before the next step and not after this one, so a lone reader never waits.
        """
        if not is_heavy:
            yield
            return
        time.sleep(max(self._next_step_at - time.monotonic(), 0))
        start, used = time.monotonic(), time.thread_time()
        yield
        with self._lock:
            self._reading_seconds += (cost := time.thread_time() - used)
            if self._is_ingest_busy(now := time.monotonic()):
                self._next_step_at = min(
                    max(self._next_step_at, start) + cost / _CORE_SHARE, now + _MAX_WAIT_SECONDS
                )

    def _is_ingest_busy(self, now: float) -> bool:
        """Tell whether batches are coming, and other threads use over half a core."""
        then, before = self._sample
        if now - then > _SAMPLE_SECONDS:
            self._sample = now, time.process_time() - self._reading_seconds
            self._is_loaded = self._sample[1] - before > _BUSY_CORES * (now - then)
        return self._is_loaded and time.time() - (self._last_batch() or 0) < 1
