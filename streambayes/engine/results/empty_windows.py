"""Finds the windows in which a key had no event, for a model to which that is a result."""

from dataclasses import dataclass

import numpy as np

from streambayes.engine import limits
from streambayes.engine.route.panes import WindowedSlotMap
from streambayes.engine.time.clock import Clock
from streambayes.errors import LimitError
from streambayes.io.arrays import Mask, Positions
from streambayes.spelling import opt

_SILENT_WINDOWS = 400
"""While no event comes windows may stay open, and of the empty ones only so many are shown."""


@dataclass(frozen=True)
class WindowChoice:
    """The windows that a result is to have: those in `wanted`, if they may have changed."""

    wanted: range
    marked: Mask | None = None
    """The panes that have changed. None means all."""
    unfinished: int | None = None
    """The windows from this one on have changed in any case, since time has passed in them."""


def find_empty_windows(
    slot_map: WindowedSlotMap, clock: Clock, keys: Positions, panes: Positions, choice: WindowChoice
) -> tuple[Positions, Positions]:
    """Return the empty windows' numbers, and the position of the pane that each comes after.

    The panes are in the order of their keys and times. A key's empty windows run from its first
    event to the clock, or until it expires.
    """
    begun, windows = slot_map.begun_windows(clock), slot_map.windows
    first = max(choice.wanted.start, begun.start)
    if clock.silence and choice.wanted.stop >= begun.stop:
        first = max(first, min(slot_map.first_open(clock.now), begun.stop - _SILENT_WINDOWS))
    low = np.maximum(panes // windows.stride + 1, first)
    if choice.marked is not None:
        unfinished = begun.stop if choice.unfinished is None else choice.unfinished
        low = np.where(choice.marked, low, np.maximum(low, unfinished))
    high = np.minimum(slot_map.first_expired(panes), min(choice.wanted.stop, begun.stop))
    next_event = np.minimum(high[:-1], windows.first_window(panes[1:]))
    high[:-1] = np.where(keys[1:] == keys[:-1], next_event, high[:-1])
    counts = np.maximum(high - low, 0)
    if (total := counts.sum(dtype=float)) > limits.EMPTY_WINDOWS:
        raise LimitError(
            f"The keys have {total:,.0f} empty windows between them, and the limit is "
            f"{limits.EMPTY_WINDOWS:,}. Give {opt.expire}, after which an idle key has no more, or "
            "use longer windows."
        )
    after = np.repeat(np.arange(len(panes)), counts)
    return np.arange(len(after)) + (low - (counts.cumsum() - counts))[after], after
