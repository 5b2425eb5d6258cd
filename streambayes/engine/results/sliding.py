"""Merges the summaries of panes into those of overlapping windows, and never subtracts.

Time is cut into blocks as long as a window. A window is then the end of one block and the start of
the next, so with all ends and starts merged beforehand it costs one merge, however long it is.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from streambayes.engine import limits
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.state.merging import merge_rows
from streambayes.engine.state.summaries import Summaries
from streambayes.engine.time.windows import Windows
from streambayes.errors import LimitError
from streambayes.io.arrays import Mask, Positions
from streambayes.spelling import opt


@dataclass(frozen=True)
class WindowCover:
    """The windows that hold any of some panes, which are in the order of their keys and times."""

    numbers: Positions
    first: Positions
    last: Positions
    """Each window has the panes at the positions from `first` to `last`."""

    @classmethod
    def of(
        cls, windows: Windows, keys: Positions, panes: Positions, wanted: range, row_bytes: int
    ) -> Self:
        """Find the windows whose numbers are `wanted`, for summaries of `row_bytes` each."""
        most = min(limits.SNAPSHOT_ROWS, limits.WINDOW_BYTES // (row_bytes + 64))
        low = windows.first_window(panes)
        high = np.minimum(panes // windows.stride + 1, wanted.stop)
        low[1:] = np.where(keys[1:] == keys[:-1], np.maximum(low[1:], high[:-1]), low[1:])
        low = np.maximum(low, wanted.start)
        counts = np.maximum(high - low, 0)
        if counts.sum() > most:
            raise LimitError(
                f"The keys have {counts.sum():,} windows between them, and the limit for this "
                f"model is {most:,}. Use a longer {opt.slide}, or fewer keys."
            )
        first = np.repeat(np.arange(len(panes)), counts)
        numbers = np.arange(len(first)) + (low - (counts.cumsum() - counts))[first]
        # By rank, so that a key and a pane fit one integer.
        distinct, ranks = np.unique(panes, return_inverse=True)
        bases = np.cumsum(np.diff(keys, prepend=-1) != 0) * (len(distinct) + 1)
        stops = bases[first] + distinct.searchsorted(numbers * windows.stride + windows.size)
        return cls(numbers, first, (bases + ranks).searchsorted(stops) - 1)

    def select(self, marked: Mask, also_from: int | None = None) -> Self:
        """Return only the windows with a marked pane, and any from the number `also_from` on."""
        before = np.concatenate([[0], marked.cumsum()])
        kept = before[self.last + 1] > before[self.first]
        if also_from is not None:
            kept |= self.numbers >= also_from
        return type(self)(self.numbers[kept], self.first[kept], self.last[kept])


def merge_panes(
    summaries: Summaries,
    slots: Ids,
    windows: Windows,
    keys: Positions,
    panes: Positions,
    cover: WindowCover,
) -> Summaries:
    """Return a summary for each window of `cover`, given the slots of the panes."""
    if not len(cover.numbers):
        return summaries
    merge, blocks = partial(merge_rows, summaries), panes // windows.size
    changes = (np.diff(keys, prepend=-1) != 0) | (np.diff(blocks, prepend=0) != 0)
    groups = np.cumsum(changes)
    since_start = summaries.take(slots)
    until_end, reach = since_start.copy(), 1
    while len(early := np.flatnonzero(groups[:-reach] == groups[reach:])):
        since_start[early + reach] = merge(since_start[early], since_start[early + reach])
        until_end[early] = merge(until_end[early], until_end[early + reach])
        reach *= 2
    own = cover.numbers * windows.stride // windows.size
    has_end, has_start = blocks[cover.first] == own, blocks[cover.last] > own
    rows = np.where(has_end[:, None], until_end[cover.first], since_start[cover.last])
    both = has_end & has_start
    rows[both] = merge(rows[both], since_start[cover.last[both]])
    return summaries.with_rows(rows)
