"""The rules by which events move a live engine's clock, so that one bad time harms no other event.

An event a little ahead of the clock moves it. One that is far ahead is only a candidate, and the
clock leaps when a second event confirms it. `native` compiles the loop.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streambayes.engine import native
from streambayes.engine.clock import NO_KEY, Clock, Leaps, ticks_of
from streambayes.engine.hashing import Ids
from streambayes.engine.timing import MAX_AHEAD, Timing
from streambayes.io.numerals import Floats

_SKEW_SECONDS = 60.0
"""An event further ahead of the wall clock than this never moves the clock on its own."""
_WINDOWS, _WINDOW_SECONDS = 3, 600.0
"""One event may skip a window or two, but not most of a long one, which it would close early."""
_IDLE_SECONDS = 300.0
"""A clock that has stood still for this long may leap on the word of any one key."""
_STEPS = 100
"""The longest step of a clock of plain numbers that has no duration to go by, in `step`s."""


class Advance(NamedTuple):
    """What some events do to the clock."""

    clock: Clock
    watermarks: Floats | None = None
    """The watermark as each event arrives, where it is needed."""
    ceiling: float = math.inf
    """The latest time at which an event can have happened."""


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
        if self.now - (clock.heard or -math.inf) > _IDLE_SECONDS:
            before = before._replace(last_key=NO_KEY)
        ticks = ticks_of(before.time if math.isfinite(before.time) else times[0], clock, self.now)
        ceiling = self.timing.ceiling(ticks, self.now) if ticks else math.inf
        future = ceiling + _SKEW_SECONDS * (ticks or 1)
        marks = np.empty(len(times))
        events = native.frozen(keys), native.frozen(times), marks
        expected = replace(clock, as_of=None).at(self.now).now
        bounds = self._longest_step(clock), expected, future
        mover, *state = native.run(follow_events, len(times), *events, *before, *bounds)
        clock = replace(clock, leaps=Leaps.of(state))
        if mover >= 0:
            clock = replace(clock, latest=min(clock.leaps.time, ceiling), heard=self.now)
        limit = ceiling if self.hold is None else min(ceiling, self.hold)
        marks = np.clip(marks, clock.watermark, max(limit, clock.watermark), out=marks)
        return Advance(clock.released(self.hold), marks, ceiling), None if mover < 0 else int(mover)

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
    clock: float,
    step: float,
    is_confirmed: bool,
    last_key: int,
    newer: float,
    newer_key: int,
    older: float,
    older_key: int,
    longest: float,
    expected: float,
    future: float,
) -> tuple[int, float, float, bool, int, float, int, float, int]:
    """Takes the fields of `Leaps` through the events, and returns them after the last mover's row.

    `marks` gets the clock after each event, once it is confirmed. `expected` is where silence has
    brought the clock, and a time past `future` is too far ahead of the wall clock to be usual.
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
        elif time <= reach:
            if time >= clock - longest:
                is_confirmed, last_key, newer, older = True, key, -np.inf, -np.inf
            if time > clock:
                clock, step, mover = time, time - clock, row
        else:
            # Two candidates are kept, so that a stray between two sound events parts nothing.
            other, other_key = -np.inf, NO_KEY
            is_trusted = last_key == key or last_key < 0 or not is_confirmed
            for candidate, its_key in ((older, older_key), (newer, newer_key)):
                is_near = abs(time - candidate) <= 2 * (min(time, candidate) - clock) + longest
                if is_near and (its_key != key or is_trusted):
                    other, other_key = candidate, its_key
            if other == -np.inf:
                older, older_key, newer, newer_key = newer, newer_key, time, key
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
    return mover, clock, step, is_confirmed, last_key, newer, newer_key, older, older_key
