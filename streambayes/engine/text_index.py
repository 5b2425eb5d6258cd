"""Numbers byte strings, by laying each out as a row of words."""

from functools import cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine import probes
from streambayes.engine.probes import Ids, Words
from streambayes.engine.word_index import Undo, WordIndex
from streambayes.io.arrays import from_numpy

_SHORT = 63
"""The longest string that is stored in the main index itself."""
_ELSEWHERE = 255
"""In place of a length: the row holds a width and an id in the index of that width."""


class TextIndex:
    """Gives each distinct string an id, counting from 1.

    A short string is a row of its bytes, zeros, and its length in the last byte. Rows are as wide
    as the longest such string needs. A long string goes to an index for strings of about its
    size, and the main index holds a reference, so that one long key does not widen a million.
    """

    def __init__(self) -> None:
        self._main = WordIndex(1)
        self._longest = 0
        self._long: dict[int, WordIndex] = {}

    @classmethod
    def of(cls, distinct: pa.Array) -> Self:
        """An index in which short, distinct strings have the ids 1, 2, 3 and so on."""
        index = cls()
        if len(distinct):
            data, edges = _parts(distinct)
            lengths = np.diff(edges)
            width = index._widen(int(lengths.max()))
            index._main = WordIndex.of(_short_rows(data, edges[:-1], lengths, width))
        return index

    @property
    def size(self) -> int:
        return self._main.size

    def assign(self, strings: pa.Array) -> Ids:
        """The ids of a string or binary array without nulls, new ones added."""
        if not len(strings):
            return np.empty(0, np.int32)
        return self._main.probe_first(
            len(strings),
            probes.of_text(*_parts(strings), self._longest),
            lambda at: self._assign(strings if at is None else strings.take(from_numpy(at))),
        )

    def strings(self, ids: Ids) -> pa.Array:
        """The strings of `ids`, as a binary array. Id 0 gives an empty one."""
        rows = self._main.rows(ids)
        lengths = rows.view(np.uint8)[:, -1]
        short = lengths != _ELSEWHERE
        inline = _unpadded(rows, np.where(short, lengths, 0))
        if short.all():
            return inline
        parts, order = [inline], np.arange(len(ids))
        for width, index in self._long.items():
            here = np.flatnonzero(~short & (rows[:, 0] >> np.uint64(32) == width))
            long_rows = index.rows(rows[here, 0].astype(np.int32))
            order[here] = np.arange(len(here)) + sum(map(len, parts))
            parts.append(_unpadded(long_rows, long_rows[:, -1].astype(np.int64)))
        return pa.concat_arrays(parts).take(from_numpy(order))

    def savepoint(self) -> Undo:
        main, long, longest = self._main, dict(self._long), self._longest
        undos = [index.savepoint() for index in (main, *long.values())]

        def undo() -> None:
            self._main, self._long, self._longest = main, long, longest
            for step in undos:
                step()

        return undo

    def _assign(self, strings: pa.Array) -> Ids:
        data, edges = _parts(strings)
        starts, lengths = edges[:-1], np.diff(edges)
        longest = int(lengths.max())
        if longest > _SHORT:
            return self._assign_mixed(data, starts, lengths)
        width = self._widen(longest)
        return self._main.assign(
            len(starts), lambda piece: _short_rows(data, starts[piece], lengths[piece], width)
        )

    def _assign_mixed(
        self, data: NDArray[np.uint8], starts: NDArray[Any], lengths: NDArray[Any]
    ) -> Ids:
        long = np.flatnonzero(lengths > _SHORT)
        inline = np.where(lengths > _SHORT, 0, lengths)
        rows = _short_rows(data, starts, inline, self._widen(max(8, int(inline.max()))))
        rows.view(np.uint8)[long, -1] = _ELSEWHERE
        # One word more than the bytes need, for the length.
        widths = 2 ** np.ceil(np.log2(lengths[long] / 8 + 1)).astype(np.int64)
        for width in np.unique(widths).tolist():
            here = long[widths == width]
            if width not in self._long:
                self._long[width] = WordIndex(width)
            long_rows = _long_rows(data, starts[here], lengths[here], width)
            ids = self._long[width].assign(len(here), long_rows.__getitem__)
            rows[here, 0] = ids.astype(np.uint64) | np.uint64(width << 32)
        return self._main.assign(len(rows), rows.__getitem__)

    def _widen(self, length: int) -> int:
        """Make room for strings of `length` bytes. Ids stay as they are."""
        self._longest = max(self._longest, length)
        width = 1 << (length // 8).bit_length()
        if width > self._main.width:
            old = self._main.rows(np.arange(1, self.size + 1, dtype=np.int32)).view(np.uint8)
            new = np.zeros((self.size, 8 * width), np.uint8)
            new[:, : old.shape[1] - 1], new[:, -1] = old[:, :-1], old[:, -1]
            self._main = WordIndex.of(new.view(np.uint64))
        return self._main.width


def _parts(strings: pa.Array) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    _, offsets, data = strings.buffers()
    large = strings.type in (pa.large_string(), pa.large_binary())
    count = strings.offset + len(strings) + 1
    edges = np.frombuffer(offsets, np.int64 if large else np.int32, count)[strings.offset :]
    return np.frombuffer(data or b"", np.uint8), edges


def _windows(data: NDArray[np.uint8], starts: NDArray[Any], width: int) -> Words:
    """`width` words from each of the rising `starts`, whatever follows the string included."""
    size = 8 * width
    if int(starts[-1]) + size > len(data):
        data = np.concatenate([data[starts[0] :], np.zeros(size, np.uint8)])
        starts = starts - starts[0]
    overlapping: NDArray[np.void] = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))
    return overlapping[starts.astype(np.intp)].view(np.uint64).reshape(-1, width)


def _short_rows(
    data: NDArray[np.uint8], starts: NDArray[Any], lengths: NDArray[Any], width: int
) -> Words:
    rows = _windows(data, starts, width)
    rows &= _masks(width).take(lengths, axis=0, mode="clip")
    rows.view(np.uint8)[:, -1] = lengths
    return rows


def _long_rows(
    data: NDArray[np.uint8], starts: NDArray[Any], lengths: NDArray[Any], width: int
) -> Words:
    rows = _windows(data, starts, width)
    np.multiply(rows.view(np.uint8), _within(lengths, width), out=rows.view(np.uint8))
    rows[:, -1] = lengths
    return rows


def _unpadded(rows: Words, lengths: NDArray[Any]) -> pa.Array:
    data = rows.view(np.uint8)[_within(lengths, rows.shape[1])]
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers)


def _within(lengths: NDArray[Any], width: int) -> NDArray[np.bool_]:
    return np.arange(8 * width, dtype=np.int32) < lengths[:, None]


@cache
def _masks(width: int) -> Words:
    """For each length, a row that keeps that many bytes."""
    return (_within(np.arange(8 * width), width) * np.uint8(255)).view(np.uint64)
