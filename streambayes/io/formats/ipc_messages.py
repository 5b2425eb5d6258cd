"""Arrow IPC messages, measured before Arrow's reader is let at them.

That reader allocates whatever a message asks for, and takes a stream cut between messages for a
whole one. The sizes are in FlatBuffers tables, laid out in Arrow's Message.fbs and File.fbs.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import pyarrow as pa

from streambayes.errors import DataError, LimitError
from streambayes.io import limits

_CONTINUATION = b"\xff\xff\xff\xff"
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3


@dataclass(frozen=True)
class _Table:
    data: bytes
    start: int

    @staticmethod
    def at(data: bytes, pointer: int) -> "_Table":
        return _Table(data, pointer + _unpack("I", data, pointer))

    def _place(self, slot: int) -> int | None:
        slots = self.start - _unpack("i", self.data, self.start)
        entry = 4 + 2 * slot
        offset = entry < _unpack("H", self.data, slots) and _unpack("H", self.data, slots + entry)
        return self.start + offset if offset else None

    def number(self, slot: int, code: str) -> int:
        place = self._place(slot)
        return 0 if place is None else _unpack(code, self.data, place)

    def table(self, slot: int) -> "_Table | None":
        place = self._place(slot)
        return None if place is None else _Table.at(self.data, place)

    def structs(self, slot: int, size: int) -> range:
        """Where each element of a vector begins."""
        vector = self.table(slot)
        if vector is None:
            return range(0)
        return range(
            vector.start + 4, vector.start + 4 + size * _unpack("I", self.data, vector.start), size
        )


def _unpack(code: str, data: bytes, offset: int) -> int:
    if not 0 <= offset <= len(data) - struct.calcsize(code):
        raise DataError("it is damaged: an Arrow message points outside itself.")
    return int(struct.unpack_from("<" + code, data, offset)[0])


def _take(stream: BinaryIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise DataError("it is cut short: the Arrow stream stops before its end marker.")
    return data


def _metadata(stream: BinaryIO) -> bytes:
    """A message's description, empty at the end of a stream."""
    prefix = _take(stream, 4)
    size = _unpack("I", _take(stream, 4) if prefix == _CONTINUATION else prefix, 0)
    if size > limits.METADATA_BYTES:
        raise DataError("it is not Arrow IPC, or is damaged: a message's length is absurd.")
    return _take(stream, size)


def _check(size: int) -> int:
    if size < 0:
        raise DataError("it is damaged: an Arrow message has a negative length.")
    if size > limits.BATCH_BYTES:
        raise LimitError(
            f"a batch unpacks to more than the limit of {limits.BATCH_BYTES // limits.MIB} MiB. "
            "Write it in smaller batches."
        )
    return size


class Meter:
    """Checks each batch's unpacked size, and that of the dictionaries that a reader must hold."""

    def __init__(self) -> None:
        self.rows = 0
        self._dictionaries: dict[int, int] = {}

    def add(self, message: _Table, body: "bytes | _Window") -> None:
        kind, header = message.number(1, "B"), message.table(2)
        if header is not None and kind == _RECORD_BATCH:
            _check(_unpacked_size(header, body))
            self.rows += header.number(0, "q")
        elif header is not None and kind == _DICTIONARY_BATCH and (batch := header.table(1)):
            name, is_delta = header.number(0, "q"), header.number(2, "B")
            held = self._dictionaries.get(name, 0) if is_delta else 0
            self._dictionaries[name] = held + _unpacked_size(batch, body)
            _check(sum(self._dictionaries.values()))


def _unpacked_size(batch: _Table, body: "bytes | _Window") -> int:
    compressed, size = batch.table(3) is not None, 0
    for place in batch.structs(2, 16):
        offset, length = _unpack("Q", batch.data, place), _unpack("Q", batch.data, place + 8)
        if compressed and length:
            # A compressed buffer opens with its full length, or -1 if it was left as it is.
            length = max(length, _unpack("q", body[offset : offset + 8], 0))
        size += length
    # Nulls and runs take no bytes, but take time for every row.
    return max(size, batch.number(0, "q"))


@dataclass(frozen=True)
class _Window:
    """A message's body, left in its file."""

    file: pa.NativeFile
    start: int

    def __getitem__(self, part: slice) -> bytes:
        offset = self.start + part.start
        return (
            b"" if offset > self.file.size() else self.file.read_at(part.stop - part.start, offset)
        )


def check_file(file: pa.NativeFile) -> int:
    """Measure every batch that the footer of an Arrow file lists, and count their rows."""
    file.seek(max(file.size() - 10, 0))
    tail = file.read(10)
    size = _unpack("I", tail, 0)
    if not tail.endswith(b"ARROW1") or size > min(limits.METADATA_BYTES, file.size() - 10):
        raise DataError("it is cut short or damaged: the Arrow file has no footer.")
    footer, meter = _Table.at(file.read_at(size, file.size() - 10 - size), 0), Meter()
    for block in (*footer.structs(2, 24), *footer.structs(3, 24)):
        _check(_unpack("q", footer.data, block + 16))
        offset = min(_unpack("Q", footer.data, block), file.size())
        file.seek(offset)
        body = _Window(file, offset + _unpack("I", footer.data, block + 8))
        meter.add(_Table.at(_metadata(file), 0), body)
    return meter.rows


class CheckedStream:
    """One stream of messages, up to its end marker, as a file for Arrow's reader."""

    closed = False

    def __init__(self, stream: BinaryIO) -> None:
        self._pieces = self._read_pieces(stream)
        self._piece = memoryview(b"")

    @staticmethod
    def _read_pieces(stream: BinaryIO) -> Iterator[bytes]:
        meter = Meter()
        while metadata := _metadata(stream):
            message = _Table.at(metadata, 0)
            body = _take(stream, _check(message.number(3, "q")))
            meter.add(message, body)
            yield _CONTINUATION + struct.pack("<I", len(metadata))
            yield metadata
            if body:
                yield body

    def read(self, size: int) -> memoryview:
        # Arrow asks for a prefix, a description or a body, so no read spans two pieces.
        if size and not self._piece:
            self._piece = memoryview(next(self._pieces, b""))
        data, self._piece = self._piece[:size], self._piece[size:]
        return data
