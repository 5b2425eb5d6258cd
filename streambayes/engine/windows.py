"""Windows of event time, cut into panes so that each event is observed once."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import pyarrow as pa

from streambayes.engine import limits
from streambayes.engine.clock import Clock
from streambayes.errors import UsageError
from streambayes.io.arrays import Positions
from streambayes.io.numerals import Floats

_MOST_PANES = 2.0**51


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

    @property
    def reach(self) -> float:
        """A time further from 0 has too few digits to be placed in a pane."""
        return min(2.0**53, _MOST_PANES * float(self.pane))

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
        if self.pane.denominator > 1:
            return columns
        whole = pa.timestamp("s", columns["window_end"].type.tz) if clock.dated else pa.int64()
        return {name: column.cast(whole) for name, column in columns.items()}
