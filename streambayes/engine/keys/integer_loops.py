"""The compiled loops of the hash table for 64-bit keys. `hashing` describes the steps.

The key with the id i is `keys[i]`. A cell holds the id, and hash in the bits that the id leaves.
In a dense table there is no hash: each word from `least` on has a cell to itself.
"""

import numpy as np

from streambayes.engine.keys.hashing import (
    BLOCK,
    LINK_AHEAD,
    LOW_HALF,
    ODD,
    ONE,
    Halves,
    Words,
    claim_cell,
    keep_first_row,
    link_cell,
    list_missing,
)
from streambayes.engine.native.instructions import folded_multiply, prefetch
from streambayes.engine.native.loops import inlined, morsel_bounds, u64

_AHEAD = u64(2 * BLOCK)


def find_cached(
    morsel: int, words: Words, ids: Halves, cells: Halves, keys: Words, seed: np.uint64
) -> int:
    """*Find*, in a table that fits the processor's cache. Return how many rows are missing."""
    missing = 0
    for row in range(*morsel_bounds(morsel, len(ids))):
        prefetch(words, row + _AHEAD)
        ids[row] = found = _probe(words[row], cells, keys, seed)
        missing += not found
    return missing


def find_large(
    morsel: int, words: Words, ids: Halves, cells: Halves, keys: Words, seed: np.uint64
) -> int:
    """*Find*, in three passes. Between them `ids` holds the hash, and then the likely id."""
    (start, stop), mask, missing = morsel_bounds(morsel, len(ids)), u64(len(cells) - 1), 0
    for first in range(start, stop, u64(BLOCK)):
        block = range(first, min(first + u64(BLOCK), stop))
        for row in block:
            ids[row] = hashed = _hash(words[row], seed) & LOW_HALF
            prefetch(cells, hashed & mask)
        for row in block:
            cell = ids[row] & mask
            while cells[cell] and cells[cell] ^ ids[row] > mask:
                cell = (cell + ONE) & mask
            ids[row] = likely = cells[cell] & mask
            prefetch(keys, likely)
        for row in block:
            prefetch(words, row + _AHEAD)
            if keys[ids[row]] != words[row] and ids[row]:
                ids[row] = _probe(words[row], cells, keys, seed)
            missing += not ids[row]
    return missing


def find_dense(morsel: int, words: Words, ids: Halves, cells: Halves, least: np.uint64) -> int:
    """*Find*, in a dense table."""
    missing = 0
    for row in range(*morsel_bounds(morsel, len(ids))):
        prefetch(words, row + _AHEAD)
        cell = words[row] - least
        ids[row] = found = cells[cell] if cell < u64(len(cells)) else np.uint32(0)
        missing += not found
    return missing


def claim(
    morsel: int,
    words: Words,
    ids: Halves,
    missing: Halves,
    ends: Halves,
    claims: Halves,
    seeds: Words,
) -> int:
    """*Claim*. Each missing row's entry of `ids` becomes its key's cell in `claims`."""
    mask = u64(len(claims) - 1)
    for place in list_missing(morsel, ids, missing, ends):
        row = missing[place]
        cell = _hash(words[row], seeds[0]) & mask
        while words[claim_cell(claims, cell, row)] != words[row]:
            cell = (cell + ONE) & mask
        keep_first_row(claims, cell, row)
        ids[row] = cell
    return 0


def link(morsel: int, new: Words, first_id: int, cells: Halves, seed: np.uint64) -> int:
    """*Link* the keys `new`, whose ids count from `first_id`."""
    (start, stop), mask = morsel_bounds(morsel, len(new)), u64(len(cells) - 1)
    for place in range(start, stop):
        prefetch(cells, _hash(new[min(place + u64(LINK_AHEAD), stop - ONE)], seed) & mask)
        hashed = _hash(new[place], seed)
        link_cell(cells, hashed & mask, hashed & LOW_HALF & ~mask | u64(first_id) + place)
    return 0


def link_dense(morsel: int, new: Words, first_id: int, cells: Halves, least: np.uint64) -> int:
    """*Link*, in a dense table that has a cell for each of the keys."""
    for place in range(*morsel_bounds(morsel, len(new))):
        cells[new[place] - least] = u64(first_id) + place
    return 0


@inlined
def _probe(word: np.uint64, cells: Halves, keys: Words, seed: np.uint64) -> np.uint64:
    """Return a word's id, or 0."""
    mask = u64(len(cells) - 1)
    cell = _hash(word, seed) & mask
    found: np.uint64 = cells[cell] & mask
    while keys[found] != word and found:
        cell = (cell + ONE) & mask
        found = cells[cell] & mask
    return found


@inlined
def _hash(word: np.uint64, seed: np.uint64) -> np.uint64:
    return folded_multiply(folded_multiply(word ^ seed, ODD), ODD)
