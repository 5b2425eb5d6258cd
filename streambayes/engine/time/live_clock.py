"""The rules by which events move a live engine's clock, so that one bad time harms no other event.

An event a little ahead of the clock moves it. One that is far ahead is only a candidate, and the
clock leaps when a second event confirms it. A lone event that is wildly ahead counts as of the
clock, or its key would ignore all later events.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.native import loops
from streambayes.engine.native.loops import inlined
from streambayes.engine.time.clock import NO_KEY, Clock, LeapState, ticks_per_second
from streambayes.engine.time.spec import MAX_AHEAD, TimeSpec
from streambayes.io.arrays import Mask
from streambayes.io.columns.numbers import Floats

_SKEW_SECONDS = 60.0
"""An event further ahead of the wall clock than this gives way to those that are not."""
_WINDOWS, _WINDOW_SECONDS = 3, 600.0
"""One event may skip a window or two, but not most of a long one, which it would close early."""
_STEPS = 100
"""The longest step of a clock of plain numbers that has no duration to go by, in `step`s."""
_WILD_STEPS = 1000
"""An event is wildly ahead past this many of the longest steps, each at least an hour if dated."""

_State = Any
"""A NumPy record with the fields of `LeapState`, which the compiled loop updates in place."""
_STATE_TYPE = np.dtype(list(LeapState.__annotations__.items()), align=True)


class Advance(NamedTuple):
    """What a batch's events do to the clock."""

    clock: Clock
    watermarks: Floats | None = None
    """The watermark as each event arrives, where it is needed."""
    ceilings: Floats | None = None
    """The latest time at which each event can have happened, for a live clock."""

    def select(self, kept: Mask) -> "Advance":
        watermarks, ceilings = (None if each is None else each[kept] for each in self[1:])
        return Advance(self.clock, watermarks, ceilings)


@dataclass(frozen=True)
class LiveClock:
    """Moves the clock for one update, which arrives when the wall clock shows `now`.

    `hold` is a time that the watermark may not pass, because a source has earlier events waiting.
    """

    spec: TimeSpec
    now: float
    hold: float | None = None

    def advance(self, clock: Clock, keys: Ids, times: Floats) -> tuple[Advance, int | None]:
        """Return the outcome, and which of these events last moved the clock, if any did."""
        before = clock.leaps
        if clock.is_idle(self.now):
            before = before._replace(last_key=NO_KEY)
        usual = before.time if clock.shows_unit(self.now) else times[0]
        ticks = ticks_per_second(usual, clock.dated, self.now)
        ceiling = self.spec.ceiling(ticks, self.now) if ticks else math.inf
        future = ceiling + _SKEW_SECONDS * (ticks or 1)
        expected = replace(clock, as_of=None).at(self.now).now
        longest = self._longest_step(clock)
        farthest = _WILD_STEPS * max(longest, MAX_AHEAD if clock.dated else 0)
        bounds = longest, max(farthest, self.spec["max_ahead"] or 0), expected, future

        marks, ceilings = np.empty(len(times)), np.full(len(times), ceiling)
        events = loops.read_only(keys), loops.read_only(times), marks, ceilings
        state = np.array([tuple(before)], _STATE_TYPE)
        mover = loops.run(_follow_events, len(times), *events, state, *bounds)
        clock = replace(clock, leaps=LeapState(*state.item()))
        if mover >= 0:
            earliest = clock.latest if before.is_confirmed else -math.inf
            latest = max(earliest, min(clock.leaps.time, ceiling))
            clock = replace(clock, latest=latest, heard=self.now)
        limit = ceiling if self.hold is None else min(ceiling, self.hold)
        np.clip(marks, clock.watermark, max(limit, clock.watermark), out=marks)
        return Advance(clock.release(self.hold), marks, ceilings), None if mover < 0 else mover

    def _longest_step(self, clock: Clock) -> float:
        """Return how far one event may move the clock: the span over which it could do harm."""
        spec = self.spec
        if window := spec["window"]:
            lateness = spec["lateness"] or 0.0
            step = _WINDOWS * (window + lateness)
            return max(lateness, min(step, _WINDOW_SECONDS)) if clock.dated else step
        usual = MAX_AHEAD if clock.dated else _STEPS * spec.step(False)
        return min(filter(None, [spec["half_life"], spec["expire"]]), default=usual)


def _follow_events(
    keys: Ids,
    times: Floats,
    marks: Floats,
    ceilings: Floats,
    states: NDArray[Any],
    longest: float,
    farthest: float,
    expected: float,
    future: float,
) -> int:
    """Take the one state through the events. Return the last row that moved its time, or -1.

    `marks` gets the time after each event, once that is confirmed. `ceilings` are lowered to it
    for lone events more than `farthest` ahead. `expected` is where silence has brought the clock,
    and a time past `future` is too far ahead of the wall clock to be usual.
    """
    state, mover = states[0], -1
    for row in range(len(times)):
        key, time, clock = int(keys[row]), times[row], state["time"]
        reach = max(clock, expected) + max(longest, 2 * state["step"])
        reach = min(reach, future) if clock <= future else reach
        if not state["is_confirmed"] and (clock == -np.inf or time < clock - longest):
            # The clock rests on one event, which may be the stray.
            _add_candidate(state, clock, state["last_key"])
            state["time"], state["last_key"], expected, mover = time, key, -np.inf, row
        elif time <= future < clock:
            # Events that keep to the wall clock outweigh any number of those that are ahead of it.
            state["time"], state["step"], mover = time, 0.0, row
            state["is_confirmed"], state["last_key"] = True, key
        elif time <= reach:
            _accept(state, key, time, longest)
            mover = row if time > clock else mover
        elif _try_leap(state, key, time, longest, future):
            mover = row
        else:
            _add_candidate(state, time, key)
            wild = max(clock, expected) + max(farthest, _WILD_STEPS * state["step"])
            if state["is_confirmed"] and time > wild:
                # A key that stays far ahead has a clock of its own, and keeps its times.
                if not _are_near(time, state["wild"], clock, 0.0):
                    ceilings[row] = min(ceilings[row], clock)
                state["wild"], state["wild_key"] = time, key
        marks[row] = state["time"] if state["is_confirmed"] else -np.inf
    return mover


@inlined
def _accept(state: _State, key: int, time: float, longest: float) -> None:
    """Take an event that is not far ahead. If it is near the clock, it confirms it."""
    if time >= state["time"] - longest:
        state["is_confirmed"], state["last_key"] = True, key
        state["newer"], state["older"] = -np.inf, -np.inf
    if key == state["wild_key"]:
        state["wild"], state["wild_key"] = -np.inf, NO_KEY
    if time > state["time"]:
        state["time"], state["step"] = time, time - state["time"]


@inlined
def _add_candidate(state: _State, time: float, key: int) -> None:
    """Remember a time that is far ahead. Two are kept, so that one stray parts no sound pair."""
    state["older"], state["older_key"] = state["newer"], state["newer_key"]
    state["newer"], state["newer_key"] = time, key


@inlined
def _are_near(time: float, other: float, clock: float, margin: float) -> bool:
    """Return whether two times lie close together, as seen from the clock."""
    return not abs(time - other) > 2 * (min(time, other) - clock) + margin


@inlined
def _try_leap(state: _State, key: int, time: float, longest: float, future: float) -> bool:
    """Move the clock to an event that is far ahead if a candidate confirms it, and say if so."""
    clock, other, other_key = state["time"], -np.inf, NO_KEY
    takes_any = state["last_key"] < 0 or not state["is_confirmed"]
    candidates = (state["older"], state["older_key"]), (state["newer"], state["newer_key"])
    for candidate, its_key in candidates:
        is_plausible = max(time, candidate) <= future or clock > future
        is_independent = its_key != key or state["last_key"] == key
        if _are_near(time, candidate, clock, longest) and (
            takes_any or (is_plausible and is_independent)
        ):
            other, other_key = candidate, its_key
    if other == -np.inf:
        return False
    # Two steps of a like size show a sparse stream, whose next step may be as long.
    gap = abs(time - other)
    state["step"] = gap if min(time, other) - clock <= 2 * gap + longest else 0.0
    state["newer"], state["older"] = -np.inf, -np.inf
    if gap <= max(longest, state["step"]):
        state["time"], state["is_confirmed"], state["last_key"] = max(time, other), True, key
    else:
        # The clock goes to the earlier of the two, and the later stays a candidate.
        state["time"], state["last_key"] = (other, other_key) if time > other else (time, key)
        state["newer"], state["newer_key"] = (time, key) if time > other else (other, other_key)
    return True
