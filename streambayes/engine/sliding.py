"""From the summaries of panes to those of overlapping windows, by merging and never subtracting.

Time is cut into blocks as long as a window. A window is then the end of one block and the start of
the next, so with all ends and starts merged beforehand it costs one merge, however long it is.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax
import numpy as np
from jax import Array

from streambayes.engine import limits
from streambayes.engine.hashing import Ids
from streambayes.engine.layout import Layout
from streambayes.engine.table import Table
from streambayes.engine.windows import Windows
from streambayes.errors import LimitError
from streambayes.io.arrays import Mask, Positions
from streambayes.io.numerals import Floats
from streambayes.models.model import Model

_BLOCK_BYTES = 2**17


@dataclass(frozen=True)
class Cover:
    """The windows that hold any of some panes, which are in the order of their keys and times."""

    numbers: Positions
    first: Positions
    last: Positions
    """Each window has the panes at the positions from `first` to `last`."""

    @classmethod
    def of(
        cls, windows: Windows, keys: Positions, panes: Positions, wanted: range, most: int
    ) -> Self:
        """Only windows whose numbers are `wanted`."""
        low, high = windows.first(panes), np.minimum(panes // windows.stride + 1, wanted.stop)
        low[1:] = np.where(keys[1:] == keys[:-1], np.maximum(low[1:], high[:-1]), low[1:])
        low = np.maximum(low, wanted.start)
        counts = np.maximum(high - low, 0)
        if counts.sum() > most:
            raise LimitError(
                f"The keys have {counts.sum():,} windows between them, and the limit for this "
                f"model is {most:,}. Use a longer --slide, or fewer keys."
            )
        first = np.repeat(np.arange(len(panes)), counts)
        numbers = np.arange(len(first)) + (low - (counts.cumsum() - counts))[first]
        # By rank, so that a key and a pane fit one integer.
        distinct, ranks = np.unique(panes, return_inverse=True)
        bases = np.cumsum(np.diff(keys, prepend=-1) != 0) * (len(distinct) + 1)
        stops = bases[first] + distinct.searchsorted(numbers * windows.stride + windows.size)
        return cls(numbers, first, (bases + ranks).searchsorted(stops) - 1)

    def holding(self, marked: Mask) -> Self:
        """Only the windows with a marked pane."""
        before = np.concatenate([[0], marked.cumsum()])
        kept = before[self.last + 1] > before[self.first]
        return type(self)(self.numbers[kept], self.first[kept], self.last[kept])


def most_windows(table: Table) -> int:
    return min(limits.SNAPSHOT_ROWS, limits.WINDOW_BYTES // (table.layout.row_bytes + 64))


def merged(
    table: Table, slots: Ids, windows: Windows, keys: Positions, panes: Positions, cover: Cover
) -> Table:
    """A table with a slot for each window of `cover`, given the slots of the panes."""
    if not len(cover.numbers):
        return table
    merge, blocks = partial(merged_rows, table), panes // windows.size
    changes = (np.diff(keys, prepend=-1) != 0) | (np.diff(blocks, prepend=0) != 0)
    groups = np.cumsum(changes)
    since_start = table.rows_in(slots)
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
    return replace(table, rows=rows)


def merged_rows(table: Table, earlier: Floats, later: Floats) -> Floats:
    size = max(1, _BLOCK_BYTES // table.layout.row_bytes)
    result = np.empty_like(earlier)
    for start in range(0, len(earlier), size):
        block = result[start : start + size]
        pair = (np.resize(r[start : start + size], (size, r.shape[1])) for r in (earlier, later))
        block[:] = np.asarray(_merge_rows(table.prior, table.layout, *pair))[: len(block)]
    return result


@partial(jax.jit, static_argnames="layout")
def _merge_rows(prior: Model, layout: Layout, earlier: Array, later: Array) -> Array:
    def one(first: Array, second: Array) -> Array:
        state = prior.replace(summary=layout.unpack(first))
        row: Array = layout.pack(state.combine(layout.unpack(second)))
        return row

    return jax.vmap(one)(earlier, later)
