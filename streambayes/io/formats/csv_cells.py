"""A parsed block of CSV, with quick tests that pick out the few rows worth a closer look."""

import csv
import io
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.io import arrays
from streambayes.io.arrays import Mask, Positions

Octets = NDArray[np.uint8]
_LOWER_CASE = 0x20


class Cells:
    """The sound rows of a block. `rows` are their numbers in the file.

    `columns` holds, by place, the first column and those that are read. The others are parsed when
    one is asked for, which is seldom.
    """

    def __init__(
        self,
        rows: Positions,
        columns: dict[int, pa.Array],
        width: int,
        parse_all: Callable[[], list[pa.Array]],
    ) -> None:
        self.rows, self.read = rows, list(columns)
        self._columns, self._width, self._parse_all = columns, width, parse_all
        self._first = _Bytes(columns[0])
        self._first_bytes = self._first.first_bytes()
        self._blank = self._first_bytes <= ord(" ")

    def column(self, place: int, positions: Positions | None = None) -> pa.Array:
        if place not in self._columns:
            self._columns = dict(enumerate(self._parse_all()))
        column = self._columns[place]
        return column if positions is None else column.take(arrays.from_numpy(positions))

    def row(self, position: int) -> list[str]:
        return [self.column(place)[position].as_py().strip() for place in range(self._width)]

    def may_equal(self, text: str) -> Positions:
        """The rows whose first cell may be this text, once spaces are trimmed."""
        if not text:
            return np.flatnonzero(self._blank)
        same = arrays.is_true(pc.equal(self._columns[0], arrays.text_scalar(text)))
        return np.flatnonzero(same | self._blank | (self._first.last_bytes() <= ord(" ")))

    def may_start_with(self, words: Iterable[str]) -> Positions:
        """The rows whose first cell is blank, or may begin with one of the words in any case."""
        starts = np.array([list(word.encode()[:3]) for word in words], np.uint8)
        found = np.flatnonzero(_among(self._first_bytes, starts[:, 0]))
        for index in range(1, starts.shape[1]):
            found = found[_among(self._first.bytes_at(index, found), starts[:, index])]
        either = self._blank.copy()
        either[found] = True
        return np.flatnonzero(either)

    def starting_with_letter(self, place: int) -> Positions:
        """The rows whose cell in this column begins with a letter."""
        text = _Bytes(self.column(place))
        if text.data.max() < ord("A"):
            return np.empty(0, np.int64)
        return np.flatnonzero((text.first_bytes() if place else self._first_bytes) >= ord("A"))


class _Bytes:
    """The bytes of a column of text, which NumPy can sift faster than Arrow can match them."""

    def __init__(self, column: pa.Array) -> None:
        _, offsets, data = column.buffers()
        self._offsets = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
        self.data = np.frombuffer(data or b"\0", np.uint8, max(self._offsets[-1], 1))

    def first_bytes(self) -> Octets:
        """Zero for an empty cell."""
        starts, ends = self._offsets[:-1], self._offsets[1:]
        first: Octets = self.data.take(starts, mode="clip") * (starts < ends)
        return first

    def last_bytes(self) -> Octets:
        """Arbitrary for an empty cell."""
        return self.data.take(self._offsets[1:] - 1, mode="clip")

    def bytes_at(self, index: int, positions: Positions) -> Octets:
        """Arbitrary for a cell that is too short."""
        return self.data.take(self._offsets[positions] + index, mode="clip")


def as_line(cells: list[str], delimiter: str) -> str:
    csv.writer(line := io.StringIO(), delimiter=delimiter).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def _among(octets: Octets, letters: Octets) -> Mask:
    folded, found = octets | _LOWER_CASE, np.zeros(len(octets), np.bool_)
    for letter in set(letters.tolist()):
        found |= folded == letter | _LOWER_CASE
    return found
