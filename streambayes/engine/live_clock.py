"""The rules by which events move a live engine's clock, so that one bad time harms no other event.

An event a little ahead of the clock moves it. One that is far ahead is only a candidate, and the
clock leaps when a second event confirms it. A lone event that is wildly ahead counts as of the
clock, or its key would ignore all later events. `native` compiles the loop.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streambayes.engine import native
from streambayes.engine.clock import NO_KEY, Clock, Leaps, ticks_of
from streambayes.engine.hashing import Ids
from streambayes.engine.timing import MAX_AHEAD, Timing
from streambayes.io.arrays import Mask
from streambayes.io.numerals import Floats

_SKEW_SECONDS = 60.0
"""An event further ahead of the wall clock than this gives way to those that are not."""
_WINDOWS, _WINDOW_SECONDS = 3, 600.0
"""One event may skip a window or two, but not most of a long one, which it would close early."""
_STEPS = 100
"""The longest step of a clock of plain numbers that has no duration to go by, in `step`s."""
_WILD_STEPS = 1000
"""An event is wildly ahead past this many of the longest steps, each at least an hour if dated."""


class Advance(NamedTuple):
    """What some events do to the clock."""

    clock: Clock
    watermarks: Floats | None = None
    """The watermark as each event arrives, where it is needed."""
    ceilings: Floats | None = None
    """The latest time at which each event can have happened, for a live clock."""

    def of_rows(self, kept: Mask) -> "Advance":
        marks, ceilings = (None if each is None else each[kept] for each in self[1:])
        return Advance(self.clock, marks, ceilings)


@dataclass(frozen=True)
class LiveClock:
    """Moves the clock for one update, which arrives when the wall clock shows `now`.

    `hold` is a time that the watermark may not pass, because a source has earlier events waiting.
    """

    timing: Timing
    now: float
    hold: float | None = None

    def advance(self, clock: Clock, keys: Ids, times: Floats) -> tuple[Advance, int | None]:
        """The outcome, and which of these events last moved the clock, if any did."""
        before = clock.leaps
        if clock.is_idle(self.now):
            before = before._replace(last_key=NO_KEY)
        ticks = ticks_of(before.time if clock.shows_unit(self.now) else times[0], clock, self.now)
        ceiling = self.timing.ceiling(ticks, self.now) if ticks else math.inf
        future = ceiling + _SKEW_SECONDS * (ticks or 1)
        marks, ceilings = np.empty(len(times)), np.full(len(times), ceiling)
        events = native.frozen(keys), native.frozen(times), marks, ceilings
        expected = replace(clock, as_of=None).at(self.now).now
        longest = self._longest_step(clock)
        farthest = _WILD_STEPS * max(longest, MAX_AHEAD if clock.dated else 0)
        bounds = longest, max(farthest, self.timing["max_ahead"] or 0), expected, future
        mover, *state = native.run(follow_events, len(times), *events, *before, *bounds)
        clock = replace(clock, leaps=Leaps.of(state))
        if mover >= 0:
            earliest = clock.latest if before.is_confirmed else -math.inf
            latest = max(earliest, min(clock.leaps.time, ceiling))
            clock = replace(clock, latest=latest, heard=self.now)
        limit = ceiling if self.hold is None else min(ceiling, self.hold)
        marks = np.clip(marks, clock.watermark, max(limit, clock.watermark), out=marks)
        moved = Advance(clock.released(self.hold), marks, ceilings)
        return moved, None if mover < 0 else int(mover)

    def _longest_step(self, clock: Clock) -> float:
        """How far one event may move the clock: the span over which it could do real harm."""
        timing = self.timing
        if window := timing["window"]:
            lateness = timing["lateness"] or 0.0
            step = _WINDOWS * (window + lateness)
            return max(lateness, min(step, _WINDOW_SECONDS)) if clock.dated else step
        usual = MAX_AHEAD if clock.dated else _STEPS * timing.step(False)
        return min(filter(None, [timing["half_life"], timing["expire"]]), default=usual)


def follow_events(
    keys: Ids,
    times: Floats,
    marks: Floats,
    ceilings: Floats,
    clock: float,
    step: float,
    is_confirmed: bool,
    last_key: int,
    newer: float,
    newer_key: int,
    older: float,
    older_key: int,
    wild: float,
    wild_key: int,
    longest: float,
    farthest: float,
    expected: float,
    future: float,
) -> tuple[int, float, float, bool, int, float, int, float, int, float, int]:
    """Takes the fields of `Leaps` through the events, and returns them after the last mover's row.

    `marks` gets the clock after each event, once it is confirmed. `ceilings` are lowered to the
    clock for lone events more than `farthest` ahead. `expected` is where silence has brought the
    clock, and a time past `future` is too far ahead of the wall clock to be usual.
    """
    mover = -1
    for row in range(len(times)):
        key, time = int(keys[row]), times[row]
        reach = max(clock, expected) + max(longest, 2 * step)
        if clock <= future:
            reach = min(reach, future)
        if not is_confirmed and (clock == -np.inf or time < clock - longest):
            # The clock rests on one event, which may be the stray.
            older, older_key, newer, newer_key = newer, newer_key, clock, last_key
            clock, expected, last_key, mover = time, -np.inf, key, row
        elif time <= future < clock:
            # Events that keep to the wall clock outweigh any number of those that are ahead of it.
            clock, step, is_confirmed, last_key, mover = time, 0.0, True, key, row
        elif time <= reach:
            if time >= clock - longest:
                is_confirmed, last_key, newer, older = True, key, -np.inf, -np.inf
            if key == wild_key:
                wild, wild_key = -np.inf, NO_KEY
            if time > clock:
                clock, step, mover = time, time - clock, row
        else:
            # Two candidates are kept, so that a stray between two sound events parts nothing.
            other, other_key = -np.inf, NO_KEY
            is_open = last_key < 0 or not is_confirmed
            for candidate, its_key in ((older, older_key), (newer, newer_key)):
                is_near = abs(time - candidate) <= 2 * (min(time, candidate) - clock) + longest
                is_plausible = max(time, candidate) <= future or clock > future
                if is_near and (is_open or (is_plausible and (its_key != key or last_key == key))):
                    other, other_key = candidate, its_key
            if other == -np.inf:
                older, older_key, newer, newer_key = newer, newer_key, time, key
                if is_confirmed and time > max(clock, expected) + max(farthest, _WILD_STEPS * step):
                    # A key that stays far ahead has a clock of its own, and keeps its times.
                    if abs(time - wild) > 2 * (min(time, wild) - clock):
                        ceilings[row] = min(ceilings[row], clock)
                    wild, wild_key = time, key
            else:
                leap, gap = min(time, other) - clock, abs(time - other)
                # Two steps of a like size show a sparse stream, whose next step may be as long.
                step = gap if leap <= 2 * gap + longest else 0.0
                mover, newer, older = row, -np.inf, -np.inf
                if gap <= max(longest, step):
                    clock, is_confirmed, last_key = max(time, other), True, key
                elif time > other:
                    clock, last_key, newer, newer_key = other, other_key, time, key
                else:
                    clock, last_key, newer, newer_key = time, key, other, other_key
        marks[row] = clock if is_confirmed else -np.inf
    ahead = newer, newer_key, older, older_key, wild, wild_key
    return (mover, clock, step, is_confirmed, last_key, *ahead)
