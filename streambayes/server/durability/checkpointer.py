"""Makes applied batches durable: by the journal, or by a checkpoint where that is cheaper.

A batch is acknowledged only when a restart would find it and all batches before it. Whether
syncing the journal is enough for that depends on the journal's state:

                     a batch skips the journal
        COMPLETE  ------------------------------>  GAP
           ^                                        ^
           |  its checkpoint is on disk             |  its checkpoint is on disk
           |                                        |
        DETACHED  ------------------------------>  DETACHED_GAP

Each checkpoint starts a new journal, which is DETACHED. If the old one was COMPLETE, the new one
continues it, and so is attached at once. An error in the journal leads from any state to FAILED.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from enum import Enum, auto

from streambayes.errors import UnavailableError
from streambayes.io.checkpoint.folder import StateFolder
from streambayes.io.checkpoint.format import Checkpoint
from streambayes.io.checkpoint.journal import JournalEntry
from streambayes.server.durability.schedule import CheckpointSchedule, CheckpointStats
from streambayes.server.state import LiveState

_TICK_SECONDS = 0.1


class JournalState(Enum):
    """How much of the applied input a restart could recover from the current journal."""

    COMPLETE = auto()
    """All of it. A batch is acknowledged once the journal is synced."""
    GAP = auto()
    """Up to a batch that skipped it. Later ones skip it too, and wait for the next checkpoint."""
    DETACHED = auto()
    """None yet, since the checkpoint that it follows is not on disk. Batches wait for that one."""
    DETACHED_GAP = auto()
    """None yet, and a batch has skipped it too."""
    FAILED = auto()
    """None. After a failed sync the system may have dropped what it could not write."""


_AFTER_SKIP = {
    JournalState.COMPLETE: JournalState.GAP,
    JournalState.DETACHED: JournalState.DETACHED_GAP,
}
_AFTER_ATTACH = {
    JournalState.DETACHED: JournalState.COMPLETE,
    JournalState.DETACHED_GAP: JournalState.GAP,
}


class Checkpointer:
    """Journals each batch, writes checkpoints, and resolves the futures that producers wait for.

    One thread syncs the journal and another writes checkpoints, so no batch waits for the disk
    while it holds the state's lock. `record`, `record_gap`, `durable` and `cancel` are called under
    that lock. The first checkpoint is on disk when the constructor returns.

    Args:
        folder: The state folder, which this process has locked.
        state: What is stored.
        interval: The usual number of seconds between checkpoints.
        log: Takes a line for the log when the disk fails, and when it works again.
        use_journal: False for input that is never acknowledged, which checkpoints alone then keep.
    """

    def __init__(
        self,
        folder: StateFolder,
        state: LiveState,
        interval: float,
        log: Callable[[str], None],
        *,
        use_journal: bool = True,
    ) -> None:
        self._folder, self._state, self._interval, self._log = folder, state, interval, log
        self._schedule = CheckpointSchedule(interval, use_journal=use_journal)
        self.error: BaseException | None = None
        """Why no batch is taken. A checkpoint that succeeds clears an OSError, but nothing else."""
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._journal_state = JournalState.COMPLETE
        self._unsaved_since: float | None = None
        """When the first batch came that is in no checkpoint, or the first after a gap."""
        self._waiting: list[Future[None]] = []
        self._covered: list[Future[None]] = []
        """The futures that the checkpoint now being written will resolve."""
        self._is_cancelled = False
        self._writing: Future[None] | None = None
        self._writer = ThreadPoolExecutor(1, "streambayes-checkpoint")
        if not folder.generation:
            # So that a journal without a checkpoint always means damage.
            folder.write(self._freeze()())
        self._journal = folder.new_journal()
        self._write(self._freeze(), time.time())
        self._thread = threading.Thread(target=self._run, name="streambayes-journal", daemon=True)
        self._thread.start()

    @property
    def folder(self) -> StateFolder:
        return self._folder

    @property
    def stats(self) -> CheckpointStats:
        return self._schedule.stats

    @property
    def journal_bytes(self) -> int:
        return self._journal.size

    @property
    def trouble(self) -> str | None:
        """The `error`, as clients and the log are told it."""
        return _describe(error) if (error := self.error) else None

    @property
    def has_crashed(self) -> bool:
        """Whether its thread has ended on an error that no retry can mend."""
        return not isinstance(self.error, OSError | None)

    def record(self, entry: JournalEntry, *, awaited: bool) -> None:
        """Journal a batch, or leave it to a checkpoint. If this raises, undo the batch."""
        if self._schedule.skips_journal(entry, awaited=awaited) or self._has_gap:
            self.record_gap()
            return
        self._journal.append(entry)
        with self._lock:
            if self._unsaved_since is None:
                self._unsaved_since = time.monotonic()

    def record_gap(self) -> None:
        """Leave a change of the state, and all batches after it, to the next checkpoint."""
        with self._lock:
            if self._unsaved_since is None or not self._has_gap:
                self._unsaved_since = time.monotonic()
            self._advance(_AFTER_SKIP)

    def durable(self) -> Future[None]:
        """Return a future that is done when all batches recorded so far are on disk."""
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._waiting.append(future)
        self._wake.set()
        return future

    def suspend(self, error: OSError) -> str:
        """Take no more batches until a checkpoint has succeeded. Returns the reason to give."""
        if (trouble := _describe(error)) != self.trouble:
            self._log(trouble)
        if not self.has_crashed:
            self.error = error
        return trouble

    def cancel(self) -> None:
        """Start no more checkpoints, as when a batch was left half applied."""
        self._is_cancelled = True
        self._wake.set()

    def close(self, *, save: bool = True) -> None:
        """Stop the threads. With `save`, leave one last checkpoint and no journal."""
        self.cancel()
        self._thread.join()
        self._writer.shutdown()
        try:
            if self.error and self.has_crashed:
                raise self.error
            if save:
                self._state.sync_outputs()
                self._folder.write(self._freeze()())
                _resolve(self._take_futures())
        finally:
            self._fail_futures("The server has stopped.")
            self._journal.close()

    @property
    def _has_gap(self) -> bool:
        return self._journal_state not in _AFTER_SKIP

    @property
    def _is_attached(self) -> bool:
        return self._journal_state in (JournalState.COMPLETE, JournalState.GAP)

    def _advance(self, transitions: dict[JournalState, JournalState]) -> None:
        self._journal_state = transitions.get(self._journal_state, self._journal_state)

    def _run(self) -> None:
        """Start and finish checkpoints and sync the journal, until cancelled."""
        try:
            while not self._is_cancelled:
                self._wake.wait(min(_TICK_SECONDS, self._interval, self._seconds_until_due()))
                self._wake.clear()
                try:
                    if self._writing and self._writing.done():
                        self._finish_checkpoint(self._writing)
                    if not self._seconds_until_due():
                        self._start_checkpoint()
                    self._sync_journal()
                except OSError as error:
                    with self._lock:
                        self._journal_state = JournalState.FAILED
                    self._schedule.idle_since = time.monotonic()
                    self._fail_futures(self.suspend(error))
        except BaseException as error:
            self.error = error
            self._fail_futures(_describe(error))

    def _sync_journal(self) -> None:
        """Put the journal on disk, and acknowledge the batches that it holds, many at a time."""
        with self._lock:
            if not self._is_attached:
                return
            end, count = self._journal.end, 0 if self._has_gap else len(self._waiting)
        if end > self._journal.committed:
            self._state.sync_outputs()
            self._journal.commit(end)
        with self._lock:
            durable, self._waiting = self._waiting[:count], self._waiting[count:]
        _resolve(durable)

    def _seconds_until_due(self) -> float:
        """Return the time until the next checkpoint should start, or one tick if none should."""
        since, schedule = self._unsaved_since, self._schedule
        if self._writing:
            return _TICK_SECONDS
        if self.error:
            due = schedule.retry_time()
        elif since is not None:
            due = schedule.due_time(
                since, self._journal.size, has_gap=self._has_gap, is_awaited=bool(self._waiting)
            )
        else:
            return _TICK_SECONDS
        return max(due - time.monotonic(), 0)

    def _start_checkpoint(self) -> None:
        """Copy the state, switch to the journal that follows the copy, and start to write it.

        The new journal is made before the state's lock is taken, and the old one is synced after
        the lock is released. A retry with no new batches keeps its journal, unless that failed.
        """
        old, is_continued = self._journal, False
        needs_new = self._unsaved_since is not None or self._journal_state is JournalState.FAILED
        new = self._folder.new_journal() if needs_new else None
        try:
            with self._state.lock.first():
                if self._is_cancelled:
                    return
                checkpoint, taken = self._state.freeze(), time.time()
                if new or self._unsaved_since is not None:
                    self._journal = new or self._folder.new_journal()
                    with self._lock:
                        is_continued = self._journal_state is JournalState.COMPLETE
                        self._journal_state, self._unsaved_since = JournalState.DETACHED, None
                        if not is_continued:
                            self._covered, self._waiting = self._waiting, []
            if is_continued:
                self._state.sync_outputs()
                old.commit(old.end, is_continued=True)
                with self._lock:
                    self._advance(_AFTER_ATTACH)
        finally:
            if unused := new if self._journal is old else old:
                unused.close()
        self._writing = self._writer.submit(self._write, checkpoint, taken)
        self._writing.add_done_callback(lambda _: self._wake.set())

    def _freeze(self) -> Callable[[], Checkpoint]:
        with self._state.lock.first():
            return self._state.freeze()

    def _write(self, checkpoint: Callable[[], Checkpoint], taken: float) -> None:
        start, used = time.monotonic(), time.thread_time()
        self._state.sync_outputs()
        self._folder.write(checkpoint(), self._journal, taken)
        seconds, busy = time.monotonic() - start, time.thread_time() - used
        size = self._folder.checkpoint_bytes
        self._schedule.stats = CheckpointStats(self.stats.count + 1, seconds, size, taken, busy)

    def _finish_checkpoint(self, writing: Future[None]) -> None:
        """Acknowledge the batches that waited for a checkpoint, or refuse them if it failed."""
        self._writing, self._schedule.idle_since = None, time.monotonic()
        try:
            writing.result()
        except OSError as error:
            trouble = self.suspend(error)
            if not self._is_attached:
                self._fail_futures(trouble)
            return
        with self._lock:
            self._advance(_AFTER_ATTACH)
        if self.error and self._is_attached:
            self.error = None
            self._log("The server can write its state again, and takes events.")
        covered, self._covered = self._covered, []
        _resolve(covered)

    def _take_futures(self) -> list[Future[None]]:
        with self._lock:
            futures, self._covered, self._waiting = self._covered + self._waiting, [], []
        return futures

    def _fail_futures(self, reason: str) -> None:
        ending = "This batch may or may not have been kept: if it is numbered, send it again."
        for future in self._take_futures():
            future.set_exception(UnavailableError(f"{reason} {ending}"))


def _resolve(futures: list[Future[None]]) -> None:
    for future in futures:
        future.set_result(None)


def _describe(error: BaseException) -> str:
    if not isinstance(error, OSError):
        return "The server has failed, and is stopping."
    return (
        f"The server cannot write its state: {error.strerror or error}. It takes no events until "
        "it can."
    )
