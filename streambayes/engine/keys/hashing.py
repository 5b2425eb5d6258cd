"""What the loops of the integer and text hash tables have in common.

Both tables use open addressing with linear probing, and a free cell is 0. Any other cell says
where a key is and holds some bits of its hash, so that a probe seldom reads another key. Keys are
compared in full, and the hash has a secret seed, so no pattern in the keys makes the probes long.

Ids count from 1 in order of first appearance, whatever the number of threads. A batch takes these
steps, all but the third on every core:

1. *Find* looks each row up, and gives the id 0 to a row whose key is missing.
2. *Claim* enters the missing rows in a scratch table, where each key's cell keeps its first row.
3. `number_new_keys` gives those first rows the next ids, and the other rows their key's id.
4. *Link* enters the new keys in the table. They are distinct and absent, so it compares none.
"""

import numpy as np
from numpy.typing import NDArray

from streambayes.engine.native.instructions import atomic_load, compare_and_swap
from streambayes.engine.native.loops import inlined, morsel_bounds, u64

Ids = NDArray[np.int32]
Words = NDArray[np.uint64]
Halves = NDArray[np.uint32]

NO_SLOT = -1
"""Stands for the id or the slot of a key that has not been seen."""

BLOCK = 128
"""A large table is searched in passes over this many rows. Each pass prefetches what the next will
read, so that the block's cache misses overlap."""
LINK_AHEAD = 16
UNCLAIMED = np.uint32(2**32 - 1)
ONE, LOW_HALF, ODD = u64(1), u64(2**32 - 1), u64(0x9E3779B97F4A7C15)


@inlined
def list_missing(morsel: int, ids: Halves, missing: Halves, ends: Halves) -> range:
    """List a morsel's rows without an id in its part of `missing`, and return their places."""
    start, stop = morsel_bounds(morsel, len(ids))
    end = start
    for row in range(start, stop):
        missing[end] = row
        end += u64(ids[row] == 0)
    ends[morsel] = end
    return range(start, end)


@inlined
def claim_cell(claims: Halves, cell: np.uint64, row: np.uint32) -> np.uint64:
    """Put `row` in a cell of the scratch table if that is free. Return the row that it holds."""
    holder = atomic_load(claims, cell)
    if holder == UNCLAIMED:
        holder = compare_and_swap(claims, cell, UNCLAIMED, row)
    return u64(row if holder == UNCLAIMED else holder)


@inlined
def keep_first_row(claims: Halves, cell: np.uint64, row: np.uint32) -> None:
    """Put `row` in its key's cell of the scratch table, unless an earlier row is there."""
    holder = atomic_load(claims, cell)
    while holder > row:
        holder = compare_and_swap(claims, cell, holder, row)


def number_new_keys(ids: Halves, missing: Halves, ends: Halves, claims: Halves, size: int) -> int:
    """Replace the cells that *claim* left in `ids` by ids after `size`.

    Return how many keys are new. `missing` then starts with the first row of each.
    """
    count = 0
    for morsel in range(len(ends)):
        for place in range(morsel_bounds(morsel, len(ids))[0], u64(ends[morsel])):
            row = missing[place]
            first = claims[ids[row]]
            if first == row:
                missing[count] = row
                count += 1
                ids[row] = size + count
            else:
                ids[row] = ids[first]
    return count


@inlined
def link_cell(cells: Halves | Words, cell: np.uint64, entry: np.uint64) -> None:
    """Put an entry in the first free cell from `cell` on."""
    while atomic_load(cells, cell) or compare_and_swap(cells, cell, 0, entry):
        cell = (cell + ONE) & u64(len(cells) - 1)
