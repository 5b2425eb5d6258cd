"""When the looks are. That depends on the rows alone, never on where batches were cut."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streambayes.experiments.design import Design
from streambayes.experiments.reading import Rows

_LONGEST_GAP = 100_000


@dataclass(frozen=True)
class Schedule:
    read: int = 0
    taken: int = 0
    due: int = 0
    """How many rows must have been taken before the next look by time."""
    clock: float | None = None

    def after(self, rows: Rows, design: Design) -> tuple[Self, list[tuple[int, float]]]:
        """With the looks among these rows: how many rows come before each, and its time."""
        every, seconds = design.period
        start = np.nan if self.clock is None else self.clock
        cuts, due = np.zeros(0, np.int64), self.due
        clocks = None if rows.times is None else np.fmax.accumulate(np.append(start, rows.times))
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
        read, taken = self.read + rows.counts.read, self.taken + len(rows)
        moved = replace(self, read=read, taken=taken, due=due, clock=clock)
        return moved, list(zip(cuts.tolist(), times.tolist(), strict=True))
