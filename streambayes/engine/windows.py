"""Windows of event time, cut into panes so that each event is observed once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine import limits, native, time_loops
from streambayes.engine.clock import Clock
from streambayes.engine.computing import aligned_empty
from streambayes.engine.hashing import Ids
from streambayes.engine.indexes import Undo, WordIndex, all_of
from streambayes.engine.keys import pairs_of, parts_of
from streambayes.engine.placement import Parted
from streambayes.errors import LimitError, UsageError
from streambayes.io.arrays import Mask, Positions, from_numpy, values_of
from streambayes.io.numerals import Floats

_MOST_PANES = 2.0**51
_NONE = -(2**62)


@dataclass(frozen=True)
class Windows:
    """Pane p starts at p · `pane`. Window k has `size` panes, from pane k · `stride` on.

    >>> Windows.of(90, 60)
    Windows(pane=Fraction(30, 1), size=3, stride=2)
    """

    pane: Fraction
    size: int
    stride: int

    @classmethod
    def of(cls, window: float, slide: float | None) -> Self:
        length, hop = Fraction(repr(window)), Fraction(repr(slide or window))
        if hop > length:
            raise UsageError("--slide is longer than --window, so some rows would be in no window.")
        if length > hop * limits.WINDOWS_PER_EVENT:
            raise UsageError(
                f"--window is {float(length / hop):,.0f} times --slide, and the limit is "
                f"{limits.WINDOWS_PER_EVENT:,}. Use a longer slide, or --half-life."
            )
        ratio = length / hop
        if ratio.numerator > 2**40:
            raise UsageError("--window and --slide have too many digits. Round them.")
        return cls(hop / ratio.denominator, ratio.numerator, ratio.denominator)

    def edges(self, panes: Positions) -> Floats:
        return panes * float(self.pane.numerator) / float(self.pane.denominator)

    def first(self, panes: Positions) -> Positions:
        """The earliest window that each pane is in."""
        return (panes - self.size) // self.stride + 1

    def columns(self, windows: Positions, clock: Clock) -> dict[str, pa.Array]:
        """In whole numbers or seconds, where the edges allow."""
        starts = windows * self.stride
        ends = {"window_start": self.edges(starts), "window_end": self.edges(starts + self.size)}
        columns = {name: clock.column(edges) for name, edges in ends.items()}
        if self.pane.denominator > 1 or np.abs(starts).max(initial=0) > 2**62 / self.pane:
            return columns
        whole = pa.timestamp("s", columns["window_end"].type.tz) if clock.dated else pa.int64()
        return {name: column.cast(whole) for name, column in columns.items()}


class Panes(Parted):
    """With `lateness`, a window closes once the clock is that far past its end.

    An event is late if any of its windows has closed, so that each is in all of them or in none.
    """

    lateness = "but its window had closed. A longer --lateness waits for such rows."

    def __init__(self, names: Sequence[str], windows: Windows, lateness: float | None) -> None:
        super().__init__(names)
        self.windows = windows
        self.first_held = _NONE
        """Earlier windows have closed and been handed over."""
        self._wait = lateness
        self._panes = WordIndex()
        self._latest_visit: Ids = np.zeros(1, np.int32)

    def first_open(self, clock: Clock) -> int:
        if self._wait is None or not math.isfinite(clock.latest):
            return _NONE
        watermark = np.array([clock.latest - self._wait])
        _, _, panes = self._visits(np.zeros(1, np.int32), watermark)
        return int(self.windows.first(panes)[0])

    def place(self, ids: Ids, times: Floats, clock: Clock) -> tuple[Ids, Mask | None]:
        windows, (visits, visitors, panes) = self.windows, self._visits(ids, times)
        if self._wait is not None:
            ends = windows.edges(windows.first(panes) * windows.stride + windows.size)
            reached = np.maximum(np.maximum.accumulate(times), clock.latest)
            if (late := ends[visits] <= reached - self._wait).any():
                return self._slots(*self._visits(ids[~late], times[~late])), late
        return self._slots(visits, visitors, panes), None

    def panes(self, slots: Ids) -> Positions:
        return self._panes.words(parts_of(self._pairs.words(slots))[1]).view(np.int64)

    def live(self, clock: Clock) -> Ids:
        slots = super().live(clock)
        held: Ids = slots[self.panes(slots) // self.windows.stride >= self.first_held]
        return held

    def find(self, arrays: Sequence[pa.Array], count: int, clock: Clock) -> Ids:
        raise UsageError("With windows, a key has a state for each. `states` gives them all.")

    def savepoint(self) -> Undo:
        return all_of(super().savepoint(), self._panes.savepoint())

    def _slots(self, visits: Ids, visitors: Ids, panes: Positions) -> Ids:
        slots = self._pairs.assign(pairs_of(visitors, self._panes.assign(panes.view(np.uint64))))
        return values_of(from_numpy(slots).take(from_numpy(visits)), np.int32)

    def _visits(self, ids: Ids, times: Floats) -> tuple[Ids, Ids, Positions]:
        """Each event's visit, and each visit's key and pane."""
        if len(self._latest_visit) < self.keys.slots.stop:
            self._latest_visit = np.zeros(2 * self.keys.slots.stop, np.int32)
        visits, visitors = (aligned_empty((len(ids),), np.int32) for _ in range(2))
        panes = aligned_empty((len(ids),), np.float64)
        arrays = native.frozen(ids), native.frozen(times), visits, self._latest_visit, visitors
        fraction = map(float, self.windows.pane.as_integer_ratio())
        count = native.run(time_loops.find_visits, len(ids), *arrays, panes, *fraction)
        if np.abs(panes[:count]).max(initial=0) > _MOST_PANES:
            raise LimitError(
                f"A time is over 2⁵¹ times {float(self.windows.pane):g}, the step of the windows, "
                "so it has too few digits to be placed in one. Use longer windows."
            )
        return visits, visitors[:count], panes[:count].astype(np.int64)

    def _renumbered(self, ids: Ids, new_ids: Ids, parts: Ids) -> Ids:
        panes, self._panes = self._panes.words(parts), WordIndex()
        return self._panes.assign(panes)
