"""Rows with their times and origins, and sorted runs of them on disk."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.errors import StreambayesError
from streambayes.io.arrays import Positions, from_numpy, values_of
from streambayes.io.interleaving import Interleaved
from streambayes.io.limits import MIB
from streambayes.io.numerals import Floats

PAGE_BYTES = MIB


@dataclass(frozen=True)
class Rows:
    """`index` has each row's time first, and then whatever else goes with it."""

    index: pa.RecordBatch
    cells: Interleaved

    def __len__(self) -> int:
        return len(self.index)

    @property
    def times(self) -> Floats:
        return values_of(self.index.column(0), np.float64)

    @property
    def nbytes(self) -> int:
        batches = (self.index, *self.cells.parts.values())
        return self.cells.kinds.nbytes + sum(int(batch.nbytes) for batch in batches)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        if len(pieces) == 1:
            return pieces[0]
        index = pa.concat_batches([piece.index for piece in pieces])
        return cls(index, Interleaved.joined([piece.cells for piece in pieces]))

    def cut(self, count: int) -> tuple[Self, Self]:
        first, rest = self.cells.cut(count)
        return type(self)(self.index[:count], first), type(self)(self.index[count:], rest)

    def pieces(self, most_bytes: int, most_rows: int) -> Iterator[Self]:
        """Even parts, of about that size if the rows are alike."""
        count = max(-(-self.nbytes // most_bytes), -(-len(self) // most_rows))
        size, rest = -(-len(self) // count), self
        while len(rest):
            piece, rest = rest.cut(size)
            yield piece

    def sorted(self) -> Self:
        times = self.times
        if (times[:-1] <= times[1:]).all():
            return self
        order = _stable_order(times)
        return type(self)(self.index.take(from_numpy(order)), self.cells.permuted(order))


def _stable_order(times: Floats) -> Positions:
    """Two unstable sorts, which NumPy vectorises, take a third of the time of its stable one."""
    order = times.argsort()
    rising = times[order]
    tied = rising[:-1] == rising[1:]
    if tied.any():
        order[1:] |= np.cumsum(~tied) << 32
        order.sort()
        order &= (1 << 32) - 1
    return order


class Run:
    """Sorted rows in a file that has no name, so that not even a kill leaves it behind.

    `merges` counts how often its rows have been merged.
    """

    def __init__(self, merges: int = 0) -> None:
        self.merges, self.latest = merges, -np.inf
        self._pages = 0
        with _disk_errors():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def close(self) -> None:
        # Closing flushes, which fails again where writing has failed.
        with suppress(OSError):
            self._file.close()

    def extend(self, blocks: Iterable[Rows]) -> None:
        for block in blocks:
            for page in block.pieces(PAGE_BYTES, len(block)):
                parts = page.cells.parts
                self._write(page.index.append_column("kind", from_numpy(page.cells.kinds)))
                for kind in sorted(parts):
                    self._write(parts[kind])
                self._pages += 1
            self.latest = block.times[-1]

    def pages(self) -> Iterator[Rows]:
        self._file.seek(0)
        for _ in range(self._pages):
            index = self._read()
            kinds = values_of(index.column("kind"), np.int64)
            parts = {kind: self._read() for kind in np.flatnonzero(np.bincount(kinds)).tolist()}
            yield Rows(index.drop_columns("kind"), Interleaved(kinds, parts))

    def _write(self, batch: pa.RecordBatch) -> None:
        packed = pa.BufferOutputStream()
        with pa.ipc.new_stream(packed, batch.schema) as writer:
            writer.write_batch(batch)
        data = packed.getvalue()
        with _disk_errors():
            self._file.writelines([len(data).to_bytes(8), data])
            self._file.flush()

    def _read(self) -> pa.RecordBatch:
        with _disk_errors():
            data = self._file.read(int.from_bytes(self._file.read(8)))
        return pa.ipc.open_stream(data).read_next_batch()


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreambayesError(
            f"Cannot sort the rows by time in {tempfile.tempdir or 'a temporary folder'}: "
            f"{error.strerror or error}. Set TMPDIR to a folder with room for the input, unpacked."
        ) from None
