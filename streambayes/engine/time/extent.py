"""When a stream began and how its times are rounded, which a model of rates must know."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from streambayes.io.columns.numbers import Floats

_EARLIEST = 16
"""So many of the earliest times are kept, of which up to half may turn out to be strays."""
_STRAY_GAP = 100
_LARGEST_WHOLE = 2.0**61
_EVENTS_A_TICK = 2
"""With fewer events than this to a tick, rounding changes a count by about one event at most."""


class Extent(NamedTuple):
    """The earliest times of a stream, on any key, and the spacing that all its times keep.

    >>> extent = Extent().after(np.repeat([120.0, 60.0, 240.0], 5), is_live=False)
    >>> extent.start(latest=240), extent.tick(latest=240)
    (60.0, 60.0)
    """

    earliest: tuple[float, ...] = ()
    """Distinct and rising."""
    events: int = 0
    spacing: int | None = 0
    """The greatest common divisor of the times' differences. None unless they are all whole."""

    def after(self, times: Floats, *, is_live: bool) -> Self:
        """Return the extent with more times, none of which is NaN.

        A live stream starts with the times that come first, so that a producer whose clock is
        behind cannot later lengthen the exposure of all keys.
        """
        if not len(times):
            return self
        earliest, is_full = self.earliest, len(self.earliest) == _EARLIEST
        if not is_live:
            earliest = _least(
                [*earliest, *_least(times[times < earliest[-1]] if is_full else times)]
            )
        elif not is_full:
            new, places = np.unique(times[~np.isin(times, earliest)], return_index=True)
            earliest = _least([*earliest, *new[places.argsort()][: _EARLIEST - len(earliest)]])
        return type(self)(earliest, self.events + len(times), self._spacing_with(times))

    def merge(self, other: Self) -> Self:
        """Return the extent of two streams together."""
        spacing = self._spacing_with(np.array(other.earliest))
        if spacing is not None:
            spacing = None if other.spacing is None else math.gcd(spacing, other.spacing)
        earliest = _least([*self.earliest, *other.earliest])
        return type(self)(earliest, self.events + other.events, spacing)

    def start(self, latest: float) -> float:
        """Return when a stream that has come to `latest` began, or that time if it has not.

        A few times are strays if the silence after them is longer than all the rest of the stream,
        and far longer than the times that follow would suggest.
        """
        times = self.earliest
        for place in range(_EARLIEST // 2 if len(times) == _EARLIEST else 0, 0, -1):
            gap, time = times[place] - times[place - 1], times[place]
            if gap > max(latest - time, _STRAY_GAP * (times[-1] - time)):
                return time
        return times[0] if times else latest

    def tick(self, latest: float) -> float:
        """Return the length to which times are rounded, or 0 if that makes no difference."""
        if not self.spacing:
            return 0.0
        ticks = (latest - self.start(latest)) / self.spacing + 1
        return float(self.spacing) if self.events >= _EVENTS_A_TICK * ticks else 0.0

    def encode(self) -> dict[str, Any]:
        """Return the fields of a checkpoint's manifest, which are none if no time was kept."""
        return {"extent": self._asdict()} if self.events else {}

    @classmethod
    def decode(cls, manifest: Any) -> Self:
        stored = manifest.get("extent")
        return cls(**stored | {"earliest": tuple(stored["earliest"])}) if stored else cls()

    def _spacing_with(self, times: Floats) -> int | None:
        if self.spacing is None or not len(times):
            return self.spacing
        origin = self.earliest[0] if self.earliest else times[0]
        if self.spacing and _are_whole((times - origin) / self.spacing):
            return self.spacing
        if not _are_whole(times) or np.abs(times).max() > _LARGEST_WHOLE:
            return None
        return int(np.gcd.reduce(times.astype(np.int64) - int(origin), initial=self.spacing))


def _least(times: Any) -> tuple[float, ...]:
    return tuple(np.unique(times)[:_EARLIEST].tolist())


def _are_whole(values: Floats) -> bool:
    return bool((np.rint(values) == values).all())
