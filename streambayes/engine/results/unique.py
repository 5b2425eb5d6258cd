"""Finds the keys whose states are equal, as most are where a summary is a few small counts."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.results.rows import ResultRows
from streambayes.io.arrays import Positions, from_numpy, view_values

_SAMPLE = 2**13
_ROWS_AT_ONCE = 2**16
_WIDEST_BYTES = 128


def unique_states(
    rows: ResultRows, priors: Positions | None = None
) -> tuple[Positions, NDArray[np.int32]] | None:
    """Return one row for each distinct state and which of them each row has, if few differ.

    Under pooling, `priors` numbers each row's prior, which is part of its state.
    """
    count = len(rows.slots)
    if rows.edges is not None and rows.owners is not None:
        return None if priors is not None else _unique_windows(rows.slots, rows.owners[:, 1])
    if count < 2 * _SAMPLE or rows.summaries.layout.row_bytes > _WIDEST_BYTES:
        return None
    if (rows.times != rows.times[0]).any() or rows.slots.min() < 0:
        return None

    def words(some: slice | Positions) -> NDArray[np.uint64]:
        bits = rows.summaries.take(rows.slots[some]).view(np.uint64)
        return bits if priors is None else np.column_stack([bits, priors[some].astype(np.uint64)])

    sample = words(slice(None, None, count // _SAMPLE))[:_SAMPLE]
    if 3 * len(np.unique(_digest(sample))) > 2 * _SAMPLE:
        return None
    blocks = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE)]
    digests = np.concatenate([_digest(words(b)) for b in blocks])
    examples, kinds = _find_examples(from_numpy(digests).dictionary_encode())
    distinct = words(examples)
    for block in blocks:
        if (words(block) != distinct.take(kinds[block], axis=0)).any():
            return None
    return examples, kinds


def _unique_windows(slots: Ids, numbers: Positions) -> tuple[Positions, NDArray[np.int32]]:
    """Do the same for windows, where the empty ones of all keys share a slot."""
    windows = view_values(from_numpy(numbers.copy()).dictionary_encode().indices, np.int32)
    coded = from_numpy(windows.astype(np.int64) << 32 | slots).dictionary_encode()
    return _find_examples(coded)


def _find_examples(coded: pa.DictionaryArray) -> tuple[Positions, NDArray[np.int32]]:
    kinds = view_values(coded.indices, np.int32)
    examples = np.empty(len(coded.dictionary), np.int64)
    examples[kinds] = np.arange(len(kinds))
    return examples, kinds


def _digest(rows: NDArray[np.uint64]) -> NDArray[np.uint64]:
    digests = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        # A small count has only high bits, which a product alone would push out.
        digests ^= column.byteswap()
        digests *= np.uint64(0x9E3779B97F4A7C15)
        digests ^= digests >> np.uint64(29)
    return digests
