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
from streambayes.io.formats.flatbuffers import Table, unpack

CONTINUATION = b"\xff\xff\xff\xff"
SCHEMA, DICTIONARY_BATCH, RECORD_BATCH = 1, 2, 3
_TIMESTAMP, _UNION = 10, 14


def _take(stream: BinaryIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise DataError("it is cut short: the Arrow stream stops before its end marker.")
    return data


def _metadata(stream: BinaryIO, *, may_end: bool = False) -> bytes:
    """A message's description, empty at the end of a stream."""
    if not (prefix := stream.read(4)) and may_end:
        return b""
    prefix += _take(stream, 4 - len(prefix))
    size = unpack("I", _take(stream, 4) if prefix == CONTINUATION else prefix, 0)
    if size > limits.METADATA_BYTES:
        raise DataError("it is not Arrow IPC, or is damaged: a message's length is absurd.")
    return _take(stream, size)


def _check(size: int, limit: int | None = None) -> int:
    if size < 0:
        raise DataError("it is damaged: an Arrow message has a negative length.")
    if size > (limit := limit or limits.BATCH_BYTES):
        shown = f"{limit:,} bytes" if limit % limits.MIB else f"{limit // limits.MIB} MiB"
        raise LimitError(
            f"a batch unpacks to more than the limit of {shown}. Write it in smaller batches."
        )
    return size


class Message:
    """What is known of a message before its body is read."""

    def __init__(self, description: bytes, limit: int | None = None) -> None:
        root = Table.at(description, 0)
        self.description, self.kind, self.header = description, root.number(1, "B"), root.table(2)
        self.body_bytes = _check(root.number(3, "q"), limit)
        self.batch = self.header if self.kind == RECORD_BATCH else None
        if self.header and self.kind == DICTIONARY_BATCH:
            self.batch = self.header.table(1)
        self.is_compressed = self.batch is not None and self.batch.table(3) is not None


class Meter:
    """Checks each batch's unpacked size, and that of the dictionaries that a reader must hold."""

    def __init__(self, limit: int | None = None) -> None:
        self.rows = self.held = 0
        self._limit = limit
        self._dictionaries: dict[int, int] = {}

    def add(self, message: Message, body: "Body") -> int:
        """Returns the message's size once unpacked."""
        header, batch = message.header, message.batch
        if header is None or batch is None:
            if header and message.kind == SCHEMA:
                _check_schema(header)
            return 0
        size = _check(_unpacked_size(batch, body), self._limit)
        if message.kind == RECORD_BATCH:
            self.rows += header.number(0, "q")
            return size
        name, is_delta = header.number(0, "q"), header.number(2, "B")
        before = self._dictionaries.get(name, 0)
        # The reader keeps the whole body of each, however little of it is used.
        kept = max(size, message.body_bytes, len(message.description))
        self._dictionaries[name] = kept + before * bool(is_delta)
        self.held = _check(self.held + self._dictionaries[name] - before, self._limit)
        return size


def _unpacked_size(batch: Table, body: "Body") -> int:
    compressed, size = batch.table(3) is not None, 0
    for offset, length in batch.pairs(2):
        if compressed and length:
            # A compressed buffer opens with its full length, or -1 if it was left as it is.
            length = max(length, unpack("q", body[offset : offset + 8], 0))
        size += length
    # Nulls and runs take no bytes, but take time for every row.
    return max(size, batch.number(0, "q"), *(length for length, _ in batch.pairs(1)), 0)


def _check_schema(schema: Table) -> None:
    """Fields may share their texts and children, which the reader would copy for each."""
    left, fields = 4 * len(schema.data) + (1 << 16), [(schema, 1, 2)]
    while fields and left >= 0:
        owner, children, metadata = fields.pop()
        for pair in owner.tables(metadata):
            left -= 4 + pair.length(0) + pair.length(1)
        for field in owner.tables(children):
            kind = field.table(3) if field.number(2, "B") in (_TIMESTAMP, _UNION) else None
            left -= 4 + field.length(0) + (kind.length(1) if kind else 0)
            fields.append((field, 5, 6))
    if left < 0:
        raise DataError("it is damaged: the Arrow schema holds more than it has bytes for.")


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


Body = bytes | memoryview | _Window


def check_file(file: pa.NativeFile, limit: int | None = None) -> int:
    """Measure every batch that the footer of an Arrow file lists, and count their rows."""
    file.seek(max(file.size() - 10, 0))
    tail = file.read(10)
    size = unpack("I", tail, 0)
    if not tail.endswith(b"ARROW1") or size > min(limits.METADATA_BYTES, file.size() - 10):
        raise DataError("it is cut short or damaged: the Arrow file has no footer.")
    footer, meter = Table.at(file.read_at(size, file.size() - 10 - size), 0), Meter(limit)
    for block in (*footer.structs(2, 24), *footer.structs(3, 24)):
        _check(unpack("q", footer.data, block + 16), limit)
        offset = min(unpack("Q", footer.data, block), file.size())
        file.seek(offset)
        body = _Window(file, offset + unpack("I", footer.data, block + 8))
        meter.add(Message(_metadata(file)), body)
    return meter.rows


class MessageFile:
    """Messages with their bodies, as a file for Arrow's reader. It copies no body."""

    closed = False

    def __init__(self, messages: Iterator[tuple[Message, bytes | memoryview]]) -> None:
        self._messages = messages
        self._pieces: list[memoryview] = []

    def read(self, size: int) -> memoryview:
        # Arrow asks for a prefix, a description or a body, so no read spans two pieces.
        if size and not self._pieces and (found := next(self._messages, None)):
            description, body = found[0].description, found[1]
            prefix = CONTINUATION + struct.pack("<I", len(description))
            self._pieces = [memoryview(piece) for piece in (body, description, prefix) if piece]
        if not self._pieces:
            return memoryview(b"")
        piece = self._pieces.pop()
        if len(piece) > size:
            self._pieces.append(piece[size:])
        return piece[:size]


class CheckedStream(MessageFile):
    """One stream, up to its end marker. `limit` is the most that a batch may unpack to.

    The format lets a stream end without the marker. That is accepted if the bytes `are_whole`,
    as those of a request or a message are, but a file that ends so may have been cut short.
    """

    def __init__(
        self, stream: BinaryIO, limit: int | None = None, *, are_whole: bool = False
    ) -> None:
        super().__init__(_messages(stream, limit, are_whole))


def _messages(
    stream: BinaryIO, limit: int | None, are_whole: bool
) -> Iterator[tuple[Message, bytes]]:
    meter = Meter(limit)
    while description := _metadata(stream, may_end=are_whole):
        message = Message(description, limit)
        meter.add(message, body := _take(stream, message.body_bytes))
        yield message, body
