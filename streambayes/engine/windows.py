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
from streambayes.engine.keys import parts_of
from streambayes.engine.placement import Parted
from streambayes.errors import LimitError, UsageError
from streambayes.io.arrays import Mask, Positions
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

    def runs(self, times: Floats) -> tuple[Positions, Positions]:
        """The pane of each run of times that share one, and its length."""
        starts, panes = (aligned_empty((len(times),), np.int64) for _ in range(2))
        fraction = map(float, self.pane.as_integer_ratio())
        with np.errstate(invalid="ignore"):
            found = native.run(
                time_loops.find_panes, len(times), native.frozen(times), starts, panes, *fraction
            )
        if np.abs(times[starts[:found]]).max(initial=0) > _MOST_PANES * self.pane:
            raise LimitError(
                f"A time is over 2⁵¹ times {float(self.pane):g}, the step of the windows, so it "
                "has too few digits to be placed in one. Use longer windows."
            )
        return panes[:found], np.diff(starts[:found], append=len(times))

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

    def first_open(self, clock: Clock) -> int:
        if self._wait is None or not math.isfinite(clock.latest):
            return _NONE
        panes, _ = self.windows.runs(np.array([clock.latest - self._wait]))
        return int(self.windows.first(panes)[0])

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

    def _parts(self, ids: Ids, times: Floats, clock: Clock) -> tuple[Ids, Mask | None]:
        windows = self.windows
        panes, lengths = windows.runs(times)
        parts = self._panes.assign(panes.view(np.uint64)).repeat(lengths)
        if self._wait is None or not len(times):
            return parts, None
        ends = windows.edges(windows.first(panes) * windows.stride + windows.size)
        # Rows in a run are short of their own window's end, so only earlier runs can close it.
        reached = np.maximum.reduceat(times, np.cumsum(lengths) - lengths)
        before = np.maximum.accumulate(np.concatenate([[clock.latest], reached[:-1]]))
        late = ends <= before - self._wait
        return parts, late.repeat(lengths) if late.any() else None

    def _renumbered(self, ids: Ids, new_ids: Ids, parts: Ids) -> Ids:
        panes, self._panes = self._panes.words(parts), WordIndex()
        return self._panes.assign(panes)
