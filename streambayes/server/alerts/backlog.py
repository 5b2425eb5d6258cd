"""Tells when a model is working through old events, whose troubles are long over."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streambayes.engine.time.clock import Clock
from streambayes.io.arrays import from_numpy, view_values

if TYPE_CHECKING:
    from streambayes.server.context import SourceStatus

_OLD_SECONDS = 300.0
"""Events that are older than this, from a source that has more to read, are a backlog."""
_STALLED_SECONDS = 10.0
"""A lag that has not shrunk by this much in this time is not being caught up with."""


class BacklogWatch:
    """Follows how far one model is behind the wall clock."""

    def __init__(self) -> None:
        self._least_lag, self._shrank_at = math.inf, 0.0
        self._old_until = -math.inf
        self._may_guess = True

    @property
    def has_waited(self) -> bool:
        """Whether a source's present backlog has held up a look."""
        return math.isfinite(self._least_lag)

    def is_catching_up(self, clock: Clock, sources: Sequence["SourceStatus"], wall: float) -> bool:
        """Tell whether to leave out a look. A model that stays behind must still alert."""
        lag = wall - clock.latest if clock.dated else 0.0
        if lag <= _OLD_SECONDS or not any(each.behind for each in sources):
            self._least_lag = math.inf
            # A source says how far behind it is only just after its first batch.
            is_unknown = any(each.behind is None and not each.has_ended for each in sources)
            if is_guess := self._may_guess and is_unknown and lag > _OLD_SECONDS:
                self._may_guess = False
            return is_guess
        if lag < self._least_lag - _STALLED_SECONDS:
            self._least_lag, self._shrank_at = lag, wall
        is_gaining = wall - self._shrank_at < _STALLED_SECONDS
        self._old_until = wall - _OLD_SECONDS if is_gaining else -math.inf
        return is_gaining

    def drop_old(self, changes: pa.Table) -> pa.Table:
        """Return the change points that were not found in a backlog."""
        if math.isinf(self._old_until):
            return changes
        microseconds = view_values(changes["detected_at"].combine_chunks(), np.int64)
        return changes.filter(from_numpy(microseconds > self._old_until * 1e6))
