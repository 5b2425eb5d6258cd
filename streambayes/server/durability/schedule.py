"""Decides when a checkpoint is due, and which batches skip the journal.

Above 16 MiB a second, writing a checkpoint is cheaper than logging every batch, so such batches
skip the journal. It then has a gap until the next checkpoint.
"""

import time
from dataclasses import dataclass

from streambayes.io.checkpoint.journal import JournalEntry
from streambayes.io.limits import MIB

_GAP_SECONDS = 1.0
"""The longest that a batch which skipped the journal waits for a checkpoint to start."""
_RETRY_SECONDS = 1.0
_QUICK_SECONDS, _QUICK_BYTES = 0.05, 4 * MIB
"""A producer that can resend may be kept waiting for a checkpoint that takes less of either.

Time alone would not do: a disk that is busy with the journal is slow to write anything else.
"""
_JOURNAL_RATE = 16 * MIB
"""The bytes a second past which batches skip the journal, where they may."""
_JOURNAL_BYTES = 256 * MIB
_PAUSE = 10
"""The time between checkpoints, in units of the time that one takes."""


@dataclass(frozen=True)
class CheckpointStats:
    """How many checkpoints have been written, and the duration and size of the last."""

    count: int = 0
    seconds: float = 0.0
    bytes: int = 0
    time: float = 0.0
    """When the last was captured, in seconds since 1970."""
    busy_seconds: float = 0.0
    """The processor time that the last took."""


class CheckpointSchedule:
    """The policy for checkpoints. Its times are those of `time.monotonic`.

    `interval` is the usual time between them. Without `use_journal`, every batch skips the journal.
    """

    def __init__(self, interval: float, *, use_journal: bool) -> None:
        self._interval, self._use_journal = interval, use_journal
        self._allowance = float(_JOURNAL_RATE)
        self._allowed_at = self.idle_since = time.monotonic()
        self.stats = CheckpointStats()

    def skips_journal(self, entry: JournalEntry, *, awaited: bool) -> bool:
        """Tell whether to leave a batch to the next checkpoint.

        Ask this of every batch, since those that skip the journal count towards its rate too.
        """
        if not self._use_journal:
            return True
        size, now = sum(batch.nbytes for batch in entry.batches), time.monotonic()
        earned = (now - self._allowed_at) * _JOURNAL_RATE
        allowance = min(self._allowance + earned, _JOURNAL_RATE)
        self._allowance, self._allowed_at = max(allowance - size, 0), now
        is_quick = self.stats.seconds < _QUICK_SECONDS or self.stats.bytes < _QUICK_BYTES
        can_resend = bool(entry.sequences)
        return size > allowance and (not awaited or (can_resend and is_quick))

    def retry_time(self) -> float:
        """Return when to try again after the disk has failed."""
        return self.idle_since + _RETRY_SECONDS

    def due_time(
        self, unsaved_since: float, journal_bytes: int, *, has_gap: bool, is_awaited: bool
    ) -> float:
        """Return when the next checkpoint should start."""
        last, since = self.stats, self.idle_since
        if has_gap and is_awaited:
            # While a producer waits, only the processor is spared, and not the disk.
            return since + max(_PAUSE * last.busy_seconds - last.seconds, 0)
        if journal_bytes > max(_JOURNAL_BYTES, 4 * last.bytes):
            return since
        wait = min(self._interval, _GAP_SECONDS) if has_gap else self._interval
        return max(since + _PAUSE * last.seconds, unsaved_since + wait)
