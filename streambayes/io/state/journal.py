"""The batches that came after a checkpoint, in the order in which they were applied.

The header says how far the file was on disk when a batch was last acknowledged. So a fault before
that point is damage, and one after it is only a write that a crash cut short.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from streambayes.io.atomic import sync
from streambayes.io.state.checkpoint import DamageError
from streambayes.io.state.positions import Stamp

_MAGIC = b"SBJOURN1"
_HEADER = struct.Struct("<8sQQI")
"""Magic, generation, acknowledged length, and 1 if the next journal follows without a gap."""
_FRAME = struct.Struct("<IQ")
"""The lengths of an entry's JSON and of its Arrow streams."""
_CHECKSUM = struct.Struct("<I")
_START = _HEADER.size + _CHECKSUM.size


@dataclass(frozen=True)
class Entry:
    """`now` is the wall clock, by which a row's time was judged to be in the future or not."""

    batches: Sequence[pa.RecordBatch]
    now: float
    rejected: int = 0
    """Rows that are in none of the batches, as are the `duplicate` ones."""
    duplicate: int = 0
    marks: Mapping[str, Any] = field(default_factory=dict)
    stamp: Stamp | None = None
    rows: int = 0
    """All that the stamp stands for."""
    holds: Sequence[float | None] = ()
    """For each model, the event time that a backlog kept its watermark from passing, if any."""
    releases: Sequence[float | None] = ()
    """The same, once the batches had been applied."""


class _Pieces(list[bytes]):
    """A file for Arrow's writer, which hands over a batch's own buffers."""

    closed = False
    write = list.append


def _is_large(piece: bytes) -> bool:
    """Whether a copy would cost more than a system call."""
    return len(piece) > 2**15


class Journal:
    """Creates the file. One thread may `append` while another calls `commit`."""

    def __init__(self, path: Path, generation: int) -> None:
        self.generation = generation
        self.end = self.committed = _START
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            self._write_header(_START, False)
            sync(self._descriptor)
        except OSError:
            self.close()
            path.unlink()
            raise

    @property
    def size(self) -> int:
        return self.end - _START

    def append(self, entry: Entry) -> None:
        """If this raises, the next entry takes the place of whatever was written."""
        body = _Pieces()
        for batch in entry.batches:
            with pa.ipc.new_stream(body, batch.schema) as writer:
                writer.write_batch(batch)
        fields = vars(entry) | {"batches": len(entry.batches)}
        text = json.dumps(fields | {"stamp": entry.stamp and vars(entry.stamp)}).encode()
        pieces = [_FRAME.pack(len(text), sum(map(len, body))) + text, *body]
        checksum = reduce(lambda so_far, piece: zlib.crc32(piece, so_far), pieces, 0)
        end = self.end
        for is_large, run in groupby([_CHECKSUM.pack(checksum), *pieces], _is_large):
            for piece in run if is_large else [b"".join(run)]:
                end = self._write(memoryview(piece), end)
        self.end = end

    def commit(self, end: int, *, is_continued: bool = False) -> None:
        """Make the file durable up to `end`, and then record that it is."""
        sync(self._descriptor)
        self._write_header(end, is_continued)
        if is_continued:
            sync(self._descriptor)
        self.committed = end

    def close(self) -> None:
        os.close(self._descriptor)

    def _write_header(self, end: int, is_continued: bool) -> None:
        header = _HEADER.pack(_MAGIC, self.generation, end, is_continued)
        self._write(memoryview(header + _CHECKSUM.pack(zlib.crc32(header))), 0)

    def _write(self, data: memoryview, offset: int) -> int:
        while data:
            count = os.pwrite(self._descriptor, data, offset)
            data, offset = data[count:], offset + count
        return offset


class JournalReader:
    """Reads the file as it was when this was made, though a server may be adding to it."""

    def __init__(self, file: BinaryIO, generation: int) -> None:
        header, checksum = file.read(_HEADER.size), file.read(_CHECKSUM.size)
        self._file, self._length = file, os.fstat(file.fileno()).st_size
        self._committed: int | None = None
        self.is_continued = False
        if checksum == _CHECKSUM.pack(zlib.crc32(header)):
            magic, own, committed, is_continued = _HEADER.unpack(header)
            if (magic, own) == (_MAGIC, generation):
                self._committed, self.is_continued = committed, bool(is_continued)
        self.is_empty = self._length <= _START and self._committed == _START
        # A crash can leave a journal that has been created, but has no header yet.
        self.has_acknowledged = bool(header.strip(b"\0")) and self._committed != _START

    def __iter__(self) -> Iterator[Entry]:
        if self._committed is None:
            raise DamageError("has a damaged header")
        offset = self._file.seek(_START)
        while (entry := self._next(self._length - offset)) is not None:
            offset = self._file.tell()
            yield entry
        if offset < self._committed:
            raise DamageError(
                f"is damaged or cut short at byte {offset:,}, and the {self._committed - offset:,} "
                "bytes of batches from there on cannot be read"
            )

    def _next(self, left: int) -> Entry | None:
        if (left := left - _CHECKSUM.size - _FRAME.size) < 0:
            return None
        checksum, frame = self._file.read(_CHECKSUM.size), self._file.read(_FRAME.size)
        lengths = _FRAME.unpack(frame)
        if sum(lengths) > left:
            return None
        text, body = map(self._file.read, lengths)
        if checksum != _CHECKSUM.pack(zlib.crc32(body, zlib.crc32(frame + text))):
            return None
        fields, streams = json.loads(text), pa.BufferReader(body)
        batches = [b for _ in range(fields["batches"]) for b in pa.ipc.open_stream(streams)]
        for batch in batches:
            batch.validate(full=True)
        stamp = fields["stamp"] and Stamp(**fields["stamp"])
        return Entry(**fields | {"batches": batches, "stamp": stamp})
