"""The loops that number keys by open addressing. `native` compiles them.

A cell holds an id, or 0 if it is free. Keys are compared in full, never by hash, and the hash has a
secret seed, so no pattern in the keys can make the probes long. Ids go by first appearance.

Each loop gives ids to rows until it has done all or has no room for a new key, and returns how many
rows it did and how many keys there now are. In a large table, a block of rows first only reads what
it will need: such reads do not wait for one another, so a block's cache misses overlap.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]
Ids = NDArray[np.int32]
Offsets = NDArray[Any]

BLOCK = 128
_CACHED_KEYS = 2**13
_ODD, _HALF, _WORD = np.uint64(0x9E3779B97F4A7C15), np.uint64(32), np.uint64(8)
_LOW_BYTES = np.array([256**count - 1 for count in range(8)], np.uint64)
u64 = np.uint64
"""An unsigned index also spares the check for one that counts from the end."""


def number_words(
    words: Words, ids: Ids, cells: Ids, keys: Words, size: int, seed: np.uint64
) -> tuple[int, int]:
    """The key with id i is `keys[i]`."""
    mask = u64(len(cells) - 1)
    for first in range(0, len(words), BLOCK):
        rows = range(u64(first), u64(min(first + BLOCK, len(words))))
        is_large = size > _CACHED_KEYS
        if is_large:
            for row in rows:
                ids[row] = cells[_mixed(seed, words[row]) & mask]
            for row in rows:
                ids[row] *= keys[u64(ids[row])] == words[row]
        for row in rows:
            if is_large and ids[row]:
                continue
            word = words[row]
            cell = _mixed(seed, word) & mask
            found = cells[cell]
            while found and keys[u64(found)] != word:
                cell = (cell + u64(1)) & mask
                found = cells[cell]
            if not found:
                if size + 1 == len(keys):
                    return int(np.int64(row)), size
                size += 1
                cells[cell], keys[size] = size, word
                found = cells[cell]
            ids[row] = found
    return len(words), size


def number_texts(
    text: Words,
    edges: Offsets,
    ids: Ids,
    cells: Words,
    records: Words,
    starts: Offsets,
    size: int,
    seed: np.uint64,
    adding: bool,
) -> tuple[int, int]:
    """`text[i]` is the word that begins at byte i, and there is one at every edge.

    The key with id i has a record from `starts[i]`: a word of its id and length, and then its bytes
    in as many words as leave a zero after them. A cell holds the start, not the id.
    Unless `adding`, a new key gets 0 and nothing is written but `ids`.
    """
    mask, hashes = u64(len(cells) - 1), np.empty(BLOCK, np.uint64)
    for first in range(0, len(ids), BLOCK):
        rows = range(u64(first), u64(min(first + BLOCK, len(ids))))
        for row in rows:
            hashes[row % u64(BLOCK)] = _hashed(
                seed, text, u64(edges[row]), u64(edges[row + u64(1)])
            )
        if size > _CACHED_KEYS:
            for row in rows:
                ids[row] = cells[hashes[row % u64(BLOCK)] & mask] != 0
            for row in rows:
                start = cells[hashes[row % u64(BLOCK)] & mask]
                ids[row] = records[start] != records[start + u64(3)]
        for row in rows:
            at, stop = u64(edges[row]), u64(edges[row + u64(1)])
            cell = hashes[row % u64(BLOCK)] & mask
            while cells[cell] and not _holds(records, cells[cell], text, at, stop):
                cell = (cell + u64(1)) & mask
            if adding and not cells[cell]:
                start, whole = starts[size + 1], (stop - at) // _WORD
                if size + 2 == len(starts) or start + whole + u64(5) > len(records):
                    return int(np.int64(row)), size
                size += 1
                cells[cell], starts[size + 1] = start, start + whole + u64(2)
                records[start] = u64(size) << _HALF | stop - at
                for place in range(whole):
                    records[start + u64(1) + place] = text[at + _WORD * place]
                records[start + u64(1) + whole] = _tail(text, at, stop)
            ids[row] = records[cells[cell]] >> _HALF
    return len(ids), size


def _hashed(seed: np.uint64, text: Words, at: np.uint64, stop: np.uint64) -> np.uint64:
    hashed = seed
    while at + _WORD <= stop:
        hashed = _mixed(hashed, text[at])
        at += _WORD
    return _mixed(hashed, _tail(text, at, stop) | (stop - at) << u64(56))


def _holds(records: Words, start: np.uint64, text: Words, at: np.uint64, stop: np.uint64) -> bool:
    same = records[start] & _LOW_BYTES[4] == stop - at
    start += u64(1)
    while same and at + _WORD <= stop:
        same = records[start] == text[at]
        start, at = start + u64(1), at + _WORD
    return bool(same and records[start] == _tail(text, at, stop))


def _tail(text: Words, at: np.uint64, stop: np.uint64) -> np.uint64:
    """The up to seven bytes that are left after the whole words."""
    left = (stop - at) % _WORD
    tail: np.uint64 = text[stop - left] & _LOW_BYTES[left]
    return tail


def _mixed(hashed: np.uint64, word: np.uint64) -> np.uint64:
    hashed = (hashed ^ word) * _ODD
    hashed = (hashed ^ hashed >> _HALF) * _ODD
    return hashed ^ hashed >> _HALF


PARTS = (_hashed, _holds, _tail, _mixed)
"""What the loops call."""
