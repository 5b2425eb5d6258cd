"""Windows of event time, cut into panes so that each event is observed once."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo
from fractions import Fraction
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.dates import DAY, parse_zone
from streambayes.engine import limits
from streambayes.engine.time.clock import Clock
from streambayes.errors import UsageError
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.times.zones import find_offsets
from streambayes.spelling import opt

_MOST_PANES = 2.0**51
_HOUR, _WEEK = 3600, 7 * DAY
_FIRST_MONDAY = 4 * DAY
_LARGEST_OFFSET = 16 * _HOUR
_ORDINARY_DAY = datetime(2020, 1, 15)


@dataclass(frozen=True)
class Windows:
    """The edges of an engine's windows, and of the panes that they are made of.

    Pane p starts at `origin` + p · `pane`. Window k has `size` panes, from pane k · `stride` on.

    >>> Windows.of(90, 60)
    Windows(pane=Fraction(30, 1), size=3, stride=2, origin=0, zone=None)
    """

    pane: Fraction
    size: int
    stride: int
    origin: int = 0
    zone: str | None = None
    """If given, panes start at those times on this zone's wall clock, so their lengths vary."""

    @classmethod
    def of(cls, window: float, slide: float | None) -> Self:
        length, hop = Fraction(repr(window)), Fraction(repr(slide or window))
        if hop > length:
            raise UsageError(
                f"{opt.slide} is longer than {opt.window}, so some rows would be in no window."
            )
        if length > hop * limits.WINDOWS_PER_EVENT:
            raise UsageError(
                f"{opt.window} is {float(length / hop):,.0f} times {opt.slide}, and the limit is "
                f"{limits.WINDOWS_PER_EVENT:,}. Use a longer slide, or {opt.half_life}."
            )
        ratio = length / hop
        if ratio.numerator > 2**40:
            raise UsageError(f"{opt.window} and {opt.slide} have too many digits. Round them.")
        return cls(hop / ratio.denominator, ratio.numerator, ratio.denominator)

    def in_zone(self, zone: tzinfo) -> Self:
        """Align the windows to the zone's midnight, and to Monday if they start weeks apart.

        Panes of an hour or less keep their length when the clocks change. Longer ones that suit
        the calendar follow the wall clock, so that a day can have 23 or 25 hours.
        """
        if (hop := self.pane * self.stride).denominator > 1:
            return self
        origin = 0 if hop % _WEEK else _FIRST_MONDAY
        suits_calendar = self.pane > _HOUR and not (DAY % self.pane and self.pane % DAY)
        if zone.utcoffset(None) is None and suits_calendar:
            return replace(self, origin=origin, zone=str(zone))
        offset, summer = (x(_ORDINARY_DAY) or timedelta() for x in (zone.utcoffset, zone.dst))
        return replace(self, origin=(origin - int((offset - summer).total_seconds())) % int(hop))

    @property
    def reach(self) -> float:
        """The largest time that has enough digits to be placed in a pane."""
        return min(2.0**53, _MOST_PANES * float(self.pane))

    def edges(self, panes: Positions) -> Floats:
        """Return the time at which each of these panes starts."""
        numerator, denominator = map(float, self.pane.as_integer_ratio())
        starts: Floats = panes * numerator / denominator + self.origin
        if self.zone is None:
            return starts
        return starts - find_offsets(starts.astype(np.int64), parse_zone(self.zone))[0]

    def rescale(self, times: Floats) -> tuple[Floats, Fraction]:
        """Return the times on a scale where pane p starts at p times a length, and that length."""
        if self.zone is None or not len(times):
            return times - self.origin if self.origin else times, self.pane
        margin = int(_LARGEST_OFFSET // self.pane) + 1
        rough = ((times - self.origin) // float(self.pane)).astype(np.int64)
        near = np.unique(np.add.outer(np.unique(rough), np.arange(-margin, margin + 1)))
        # Where the clocks skipped a whole pane, it starts when the next one does.
        edges = np.minimum.accumulate(self.edges(near)[::-1])[::-1]
        return near[edges.searchsorted(times, "right") - 1].astype(float), Fraction(1)

    def first_window(self, panes: Positions) -> Positions:
        """Return the earliest window that each pane is in."""
        return (panes - self.size) // self.stride + 1

    def columns(self, windows: Positions, clock: Clock) -> dict[str, pa.Array]:
        """Return the windows' starts and ends, in whole numbers or seconds if the edges allow."""
        starts = windows * self.stride
        ends = {"window_start": self.edges(starts), "window_end": self.edges(starts + self.size)}
        columns = {name: clock.column(edges) for name, edges in ends.items()}
        if self.pane.denominator > 1:
            return columns
        whole = pa.timestamp("s", columns["window_end"].type.tz) if clock.dated else pa.int64()
        return {name: column.cast(whole) for name, column in columns.items()}
