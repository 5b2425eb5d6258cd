"""Says when the looks are. That depends on the rows alone, never on where batches were cut."""

import sys
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streambayes.experiments.design.design import Design
from streambayes.experiments.validator import ValidRows
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats

Stop = tuple[int, float]
"""A look among some rows: how many come before it, and its time."""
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
    hold: float | None = None
    """The time past which no window may close, since a source still has earlier events."""

    @property
    def now(self) -> float:
        """The latest time, or NaN."""
        return np.nan if self.clock is None else self.clock

    def held_at(self, hold: float | None) -> Self:
        """Return the schedule under another hold. A checkpoint takes only a finite one."""
        return replace(self, hold=None if hold is None else max(hold, -sys.float_info.max))

    def watermark(self, time: float) -> float:
        """Return the time by which windows have closed, when the clock shows this one."""
        return time if self.hold is None else min(time, self.hold)

    def advance(self, rows: ValidRows, design: Design) -> tuple[Self, list[Stop]]:
        """Return the schedule after these rows, and the looks among them."""
        if design.final or design.defers_looks:
            latest = np.nan if rows.times is None else rows.times.max(initial=-np.inf)
            clock = float(np.fmax(self.now, latest))
            return replace(self, clock=clock if np.isfinite(clock) else None), []
        return self._advance(design, len(rows), rows.times, rows.counts.read, rows.positions)

    def advance_by_units(self, times: Floats, design: Design) -> tuple[Self, list[Stop]]:
        """Do the same for units whose windows closed at these times, if looks were deferred."""
        schedule, stops = replace(self, clock=None)._advance(design, len(times), times, len(times))
        return replace(schedule, clock=self.clock), [] if design.final else stops

    def _advance(
        self,
        design: Design,
        count: int,
        times: Floats | None,
        read: int,
        positions: Positions | None = None,
    ) -> tuple[Self, list[Stop]]:
        every, seconds = design.period
        cuts, due = np.zeros(0, np.int64), self.due
        clocks = None if times is None else np.fmax.accumulate(np.append(self.now, times))
        if every:
            cuts = np.arange(every - self.read % every, read + 1, every)
            cuts = cuts if positions is None else np.searchsorted(positions, cuts)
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
        moments = np.full(len(cuts), np.nan) if clocks is None else clocks[cuts]
        clock = float(clocks[-1]) if clocks is not None and count else self.clock
        schedule = replace(
            self, read=self.read + read, taken=self.taken + count, due=due, clock=clock
        )
        return schedule, list(zip(cuts.tolist(), moments.tolist(), strict=True))
