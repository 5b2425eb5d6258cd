"""Says when the looks are. That depends on the rows alone, never on where batches were cut."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streambayes.experiments.design.design import Design
from streambayes.experiments.validator import ValidRows

_LONGEST_GAP = 100_000
"""The most rows that a look by time waits for."""


@dataclass(frozen=True)
class LookSchedule:
    """How far the rows have come. Checkpoints hold these fields by name."""

    read: int = 0
    """All rows, with those that were filtered or rejected."""
    taken: int = 0
    """The rows that passed validation."""
    due: int = 0
    """How many rows must have been taken before the next look by time."""
    clock: float | None = None
    """The latest time."""

    @property
    def now(self) -> float:
        """The latest time, or NaN."""
        return np.nan if self.clock is None else self.clock

    def advance(self, rows: ValidRows, design: Design) -> tuple[Self, list[tuple[int, float]]]:
        """Return the schedule after these rows, and each look: the rows before it, and its time."""
        every, seconds = design.period
        cuts, due = np.zeros(0, np.int64), self.due
        clocks = None if rows.times is None else np.fmax.accumulate(np.append(self.now, rows.times))
        if every:
            cuts = np.arange(every - self.read % every, rows.counts.read + 1, every)
            cuts = cuts if rows.positions is None else np.searchsorted(rows.positions, cuts)
        elif clocks is not None:
            cuts = np.flatnonzero(np.diff(design.period_numbers(clocks) if seconds else clocks) > 0)
            if not (seconds or design.summary):
                # Events may each have their own time, so a look waits for 1% more of them.
                chosen = []
                while (place := np.searchsorted(cuts, due - self.taken)) < len(cuts):
                    chosen.append(place)
                    taken = self.taken + int(cuts[place])
                    due = taken + min(max(taken // 100, 1), _LONGEST_GAP)
                cuts = cuts[chosen]
        times = np.full(len(cuts), np.nan) if clocks is None else clocks[cuts]
        clock = float(clocks[-1]) if clocks is not None and len(rows) else self.clock
        schedule = type(self)(self.read + rows.counts.read, self.taken + len(rows), due, clock)
        return schedule, list(zip(cuts.tolist(), times.tolist(), strict=True))
