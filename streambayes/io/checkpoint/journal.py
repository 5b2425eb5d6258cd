"""The journal: a write-ahead log of the batches since a checkpoint, in the order applied.

The header records how much of the file was on disk when a batch was last acknowledged. A fault
before that point is corruption. A fault after it is only a write that a crash cut short.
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

from streambayes.io.checkpoint.format import CorruptionError
from streambayes.io.checkpoint.positions import SequenceId
from streambayes.io.write.atomic import sync_file

_MAGIC = b"SBJOURN1"
_HEADER = struct.Struct("<8sQQI")
"""Magic, generation, acknowledged length, and 1 if the next journal follows without a gap."""
_FRAME = struct.Struct("<IQ")
"""The lengths of an entry's JSON and of its Arrow streams."""
_CHECKSUM = struct.Struct("<I")
_START = _HEADER.size + _CHECKSUM.size


@dataclass(frozen=True)
class JournalEntry:
    """The batches of one transaction, with all that is needed to apply them again alike."""

    batches: Sequence[pa.RecordBatch]
    now: float
    """The wall clock, by which the rows' times were judged to be in the future or not."""
    rejected: int = 0
    """The rejected rows that are in none of the batches. Likewise `duplicate`."""
    duplicate: int = 0
    cursors: Mapping[str, Any] = field(default_factory=dict)
    """The source cursors that the batches change."""
    sequences: Sequence[tuple[SequenceId, int]] = ()
    """The id of each numbered delivery among the rows, with how many rows it covers."""
    holds: Sequence[float | None] = ()
    """For each model, the event time that a backlog kept its watermark from passing, if any."""
    releases: Sequence[float | None] = ()
    """The same as `holds`, for the moment after the batches were applied."""


class _BufferList(list[bytes]):
    """A file for Arrow's writer that collects a batch's own buffers, without copying them."""

    closed = False
    write = list.append


def _is_large(piece: bytes) -> bool:
    """Return whether copying this buffer would cost more than a system call of its own."""
    return len(piece) > 2**15


class JournalWriter:
    """Creates a journal and appends to it. One thread may `append` while another calls `commit`."""

    def __init__(self, path: Path, generation: int) -> None:
        self.generation = generation
        self.end = self.committed = _START
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            self._write_header(_START, False)
            sync_file(self._descriptor)
        except OSError:
            self.close()
            path.unlink()
            raise

    @property
    def size(self) -> int:
        """The bytes of the entries that have been appended."""
        return self.end - _START

    def append(self, entry: JournalEntry) -> None:
        """Write an entry, without waiting for the disk.

        If this raises, the next entry overwrites whatever was written.
        """
        body = _BufferList()
        for batch in entry.batches:
            with pa.ipc.new_stream(body, batch.schema) as writer:
                writer.write_batch(batch)
        stamps = [(vars(sequence_id), rows) for sequence_id, rows in entry.sequences]
        fields = vars(entry) | {"batches": len(entry.batches), "sequences": stamps}
        fields["marks"] = fields.pop("cursors")
        text = json.dumps(fields).encode()
        pieces = [_FRAME.pack(len(text), sum(map(len, body))) + text, *body]
        checksum = reduce(lambda so_far, piece: zlib.crc32(piece, so_far), pieces, 0)
        end = self.end
        for is_large, run in groupby([_CHECKSUM.pack(checksum), *pieces], _is_large):
            for piece in run if is_large else [b"".join(run)]:
                end = self._write(memoryview(piece), end)
        self.end = end

    def commit(self, end: int, *, is_continued: bool = False) -> None:
        """Make the file durable up to `end`, and then record that in the header.

        `is_continued` says that the next journal follows this one without a gap.
        """
        sync_file(self._descriptor)
        self._write_header(end, is_continued)
        if is_continued:
            sync_file(self._descriptor)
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
    """Iterates over the entries that a journal had when it was opened.

    A server may be appending to it meanwhile. Iteration raises CorruptionError if an acknowledged
    entry cannot be read.
    """

    def __init__(self, file: BinaryIO, generation: int) -> None:
        header, checksum = file.read(_HEADER.size), file.read(_CHECKSUM.size)
        self._file, self._length = file, os.fstat(file.fileno()).st_size
        self._committed: int | None = None
        self.is_continued = False
        if checksum == _CHECKSUM.pack(zlib.crc32(header)):
            magic, stored_generation, committed, is_continued = _HEADER.unpack(header)
            if (magic, stored_generation) == (_MAGIC, generation):
                self._committed, self.is_continued = committed, bool(is_continued)
        self.is_empty = self._length <= _START and self._committed == _START
        # A crash can leave a journal that has been created, but has no header yet.
        self.has_acknowledged = bool(header.strip(b"\0")) and self._committed != _START

    def __iter__(self) -> Iterator[JournalEntry]:
        if self._committed is None:
            raise CorruptionError("has a damaged header")
        offset = self._file.seek(_START)
        while (entry := self._read_entry(self._length - offset)) is not None:
            offset = self._file.tell()
            yield entry
        if offset < self._committed:
            raise CorruptionError(
                f"is damaged or cut short at byte {offset:,}, and the {self._committed - offset:,} "
                "bytes of batches from there on cannot be read"
            )

    def _read_entry(self, left: int) -> JournalEntry | None:
        """Read the next entry from the `left` bytes, or return None if it is cut or damaged."""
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
        # An entry of an earlier release has at most one id, in fields of its own.
        stamp, rows = fields.pop("stamp", None), fields.pop("rows", 0)
        stamps = fields.get("sequences", [(stamp, rows)] if stamp else [])
        sequences = [(SequenceId(**each), covered) for each, covered in stamps]
        cursors = fields.pop("marks")
        return JournalEntry(
            **fields | {"batches": batches, "sequences": sequences}, cursors=cursors
        )
