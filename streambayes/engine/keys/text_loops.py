"""The compiled loops of the hash table for strings of bytes. `hashing` describes the steps.

A batch's keys are Arrow's `text` and `offsets`. In the table, each key has a record: a word of its
id and its length, and then its bytes, padded to whole words. The record of the id i begins at word
`starts[i]`, and that of the id 0 matches no key. A cell holds half of the hash above that start.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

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
from streambayes.engine.native.instructions import (
    BLOCK_BYTES,
    are_blocks_equal,
    folded_multiply,
    hash_block,
    load_word,
    prefetch,
)
from streambayes.engine.native.loops import inlined, morsel_bounds, u64

Bytes = NDArray[np.uint8]
Offsets = NDArray[Any]

_HALF, _WORD, _BLOCK_BYTES, _AHEAD_BYTES = u64(32), u64(8), u64(BLOCK_BYTES), u64(2048)


def find(
    morsel: int,
    text: Bytes,
    offsets: Offsets,
    ids: Halves,
    cells: Words,
    records: Bytes,
    seeds: Words,
) -> int:
    """*Find*, and return how many rows are missing.

    It takes three passes, between which `ids` holds the hash, and then the likely record.
    """
    (start, stop), mask = morsel_bounds(morsel, len(ids)), u64(len(cells) - 1)
    missing = 0
    for first in range(start, stop, u64(BLOCK)):
        block = range(first, min(first + u64(BLOCK), stop))
        for row in block:
            at, length = _span(offsets, row)
            ids[row] = hashed = _hash(text, at, length, seeds)
            prefetch(cells, hashed & mask)
        for row in block:
            cell = ids[row] & mask
            while cells[cell] >> _HALF != ids[row] and cells[cell]:
                cell = (cell + ONE) & mask
            ids[row] = likely = cells[cell] & LOW_HALF
            prefetch(records, _WORD * likely)
            prefetch(records, _WORD * likely + _WORD + _BLOCK_BYTES - ONE)
        for row in block:
            (at, length), likely = _span(offsets, row), u64(ids[row])
            prefetch(text, at + _AHEAD_BYTES + _AHEAD_BYTES)
            found = _id_if_equal(records, likely, text, at, length)
            if not found and likely:
                found = _probe(text, at, length, _hash(text, at, length, seeds), cells, records)
            ids[row] = found
            missing += not found
    return missing


def claim(
    morsel: int,
    text: Bytes,
    offsets: Offsets,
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
        at, length = _span(offsets, u64(row))
        cell = _hash(text, at, length, seeds) & mask
        while True:
            other, other_length = _span(offsets, claim_cell(claims, cell, row))
            if other_length == length and _are_equal(text, at, text, other, length):
                break
            cell = (cell + ONE) & mask
        keep_first_row(claims, cell, row)
        ids[row] = cell
    return 0


def place_records(offsets: Offsets, rows: Halves, starts: Halves) -> int:
    """Fill in where the records of `rows` end, after `starts[0]`. Return where the last does."""
    end = u64(starts[0])
    for place in range(len(rows)):
        end += ONE + (_span(offsets, u64(rows[place]))[1] + _WORD - ONE) // _WORD
        starts[place + 1] = end & LOW_HALF
    return int(end)


def write_records(
    morsel: int,
    text: Bytes,
    offsets: Offsets,
    rows: Halves,
    first_id: int,
    starts: Halves,
    records: Words,
) -> int:
    """Write the records of `rows`, whose ids count from `first_id`."""
    for place in range(*morsel_bounds(morsel, len(rows))):
        (at, length), key = _span(offsets, u64(rows[place])), u64(first_id) + place
        start = u64(starts[key])
        records[start] = key << _HALF | length
        whole, rest = length // _WORD, u64(0)
        for word in range(whole):
            records[start + ONE + word] = load_word(text, at + _WORD * word)
        if length % _WORD:
            for byte in range(length % _WORD):
                rest |= u64(text[at + _WORD * whole + byte]) << _WORD * byte
            records[start + ONE + whole] = rest
    return 0


def link(morsel: int, starts: Halves, cells: Words, records: Bytes, seeds: Words) -> int:
    """*Link* the records that begin at `starts`."""
    (start, stop), mask = morsel_bounds(morsel, len(starts)), u64(len(cells) - 1)
    for place in range(start, stop):
        coming = u64(starts[min(place + u64(LINK_AHEAD), stop - ONE)])
        prefetch(cells, _hash_record(records, coming, seeds) & mask)
        hashed = _hash_record(records, u64(starts[place]), seeds)
        link_cell(cells, hashed & mask, hashed << _HALF | starts[place])
    return 0


@inlined
def _span(offsets: Offsets, row: Any) -> tuple[np.uint64, np.uint64]:
    """Return where a row's text starts, and its length."""
    return u64(offsets[row]), u64(offsets[row + ONE] - offsets[row])


@inlined
def _probe(
    text: Bytes, at: np.uint64, length: np.uint64, hashed: np.uint64, cells: Words, records: Bytes
) -> np.uint64:
    """Return a key's id, or 0."""
    mask = u64(len(cells) - 1)
    cell = hashed & mask
    while True:
        found = _id_if_equal(records, cells[cell] & LOW_HALF, text, at, length)
        if found or not cells[cell]:
            return found
        cell = (cell + ONE) & mask


@inlined
def _id_if_equal(
    records: Bytes, start: np.uint64, text: Bytes, at: np.uint64, length: np.uint64
) -> np.uint64:
    """Return the id of the record at `start` if it holds this key, and otherwise 0."""
    header = load_word(records, _WORD * start)
    if header & LOW_HALF == length and _are_equal(records, _WORD * (start + ONE), text, at, length):
        return header >> _HALF
    return u64(0)


@inlined
def _are_equal(
    first: Bytes, at: np.uint64, second: Bytes, other: np.uint64, length: np.uint64
) -> bool:
    while length > _BLOCK_BYTES:
        if not are_blocks_equal(first, at, second, other, _BLOCK_BYTES):
            return False
        at, other, length = at + _BLOCK_BYTES, other + _BLOCK_BYTES, length - _BLOCK_BYTES
    return are_blocks_equal(first, at, second, other, length)


@inlined
def _hash(text: Bytes, at: np.uint64, length: np.uint64, seeds: Words) -> np.uint64:
    """Return 32 bits of hash."""
    hashed = length
    while length > _BLOCK_BYTES:
        hashed = folded_multiply(hashed + hash_block(text, at, seeds, 0, _BLOCK_BYTES), ODD)
        at, length = at + _BLOCK_BYTES, length - _BLOCK_BYTES
    return folded_multiply(hashed + hash_block(text, at, seeds, 0, length), ODD) & LOW_HALF


@inlined
def _hash_record(records: Bytes, start: np.uint64, seeds: Words) -> np.uint64:
    length = load_word(records, _WORD * start) & LOW_HALF
    return _hash(records, _WORD * (start + ONE), length, seeds)
