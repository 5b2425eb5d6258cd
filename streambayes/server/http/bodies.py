"""From the bytes of a request to rows."""

import io
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from streambayes.errors import DataError, LimitError
from streambayes.io.chunks import Chunk, numbered
from streambayes.io.containers import HEAD_BYTES, is_packed
from streambayes.io.formats.ipc_messages import CheckedStream, check_file
from streambayes.io.limits import MIB
from streambayes.io.live.messages import read_message
from streambayes.io.options import Request
from streambayes.io.sources import naming
from streambayes.server.context import Context
from streambayes.server.http import json_bodies
from streambayes.server.http.replies import Refusal
from streambayes.server.limits import BAD_ROWS, Limits

NAME = "POST /events"
ARROW = "application/vnd.apache.arrow.stream"
_FORM = "application/x-www-form-urlencoded"
_FORMATS = {
    ARROW: "arrow",
    "application/vnd.apache.arrow.file": "arrow",
    "application/json": "jsonl",
    "application/jsonl": "jsonl",
    "application/jsonlines": "jsonl",
    "application/x-jsonlines": "jsonl",
    "application/ndjson": "jsonl",
    "application/x-ndjson": "jsonl",
    "application/csv": "csv",
    "text/csv": "csv",
    "text/tab-separated-values": "tsv",
    **dict.fromkeys(["", _FORM, "application/octet-stream", "text/plain"]),
}
_CODECS = {"": None, "identity": None, "gzip": "gzip", "x-gzip": "gzip", "zstd": "zstd"}
_ARROW_STARTS = (b"\xff\xff\xff\xff", b"ARROW1")
_UNPACKED = "The body, once unpacked,"


class Body:
    """Is made from the headers, so that an unknown kind is refused before it is sent."""

    def __init__(self, content_type: str, content_encoding: str) -> None:
        self._type, *parameters = (part.strip() for part in content_type.lower().split(";"))
        named = dict(parameter.partition("=")[::2] for parameter in parameters)
        self._charset = named.get("charset", "").strip('"') or None
        if self._type not in _FORMATS:
            raise Refusal(
                415,
                f"The Content-Type is {self._type[:100]!r}, but events come as {ARROW}, "
                "application/json or text/csv. With curl, use --data-binary @FILE.",
            )
        if (encoding := content_encoding.strip().lower()) not in _CODECS:
            reason = f"The Content-Encoding is {encoding[:100]!r}, but it may be gzip or zstd."
            raise Refusal(415, reason, {"Accept-Encoding": "gzip, zstd"})
        self.codec = _CODECS[encoding]

    def chunks(self, data: bytes, context: Context) -> list[Chunk]:
        if self.codec:
            data = _unpacked(data, self.codec, context.limits)
        if not data or data.isspace():
            raise DataError("The body is empty. Send Arrow, JSON lines or CSV.")
        kind = _FORMATS[self._type]
        if kind == "arrow" or data.startswith(_ARROW_STARTS):
            with naming(NAME):
                return list(numbered(NAME, _batches(data, context), None))
        if kind in (None, "jsonl") and json_bodies.is_json(data):
            kind, data = "jsonl", json_bodies.as_lines(data)
        elif is_packed(data[:HEAD_BYTES]) or data.startswith(b"PAR1"):
            reason = "The body is Parquet or an archive. Send gzip or zstd with Content-Encoding,"
            raise Refusal(415, f"{reason} and any other file with `streambayes send`.")
        elif kind != "jsonl" and b"\n" not in data and b"\r" not in data:
            # CSV without its line breaks would pass for a header with no rows.
            raise DataError(
                "The body is one line that is not JSON. CSV has a header line and then rows. If "
                "you used curl -d @FILE, which removes line breaks, use --data-binary @FILE."
            )
        encoding = self._charset or context.options.encoding
        options = replace(context.options, format=kind or "csv", encoding=encoding, skip=None)
        request = Request(context.hub.columns, options, True, context.keys, ())
        return _mostly_whole(read_message(NAME, data, request))


def _mostly_whole(chunks: Iterator[Chunk]) -> list[Chunk]:
    """A broken row takes a hundred times the memory of its shortest text."""
    kept, broken = [], 0
    for chunk in chunks:
        kept.append(chunk)
        if (broken := broken + len(chunk.broken)) > BAD_ROWS:
            first = next(row for each in kept for row in each.broken)
            raise LimitError(
                f"The body has more than {BAD_ROWS:,} broken rows, and is refused whole. "
                f"Row {first.row} {first.problem}."
            )
    return kept


def _unpacked(data: bytes, codec: str, limits: Limits) -> bytes:
    unpacked = io.BytesIO()
    try:
        with pa.CompressedInputStream(pa.BufferReader(data), codec) as stream:
            while piece := stream.read(MIB):
                limits.check(unpacked.tell() + len(piece), _UNPACKED)
                unpacked.write(piece)
    except OSError:
        raise DataError(f"The body is not {codec}, or is damaged or cut short.") from None
    return unpacked.getvalue()


def _batches(data: bytes, context: Context) -> list[pa.RecordBatch]:
    """Each is measured before it is unpacked, and all together as they come."""
    batches, size, dictionaries = [], 0, set()
    for batch in _unchecked(data, context):
        size += max(batch.get_total_buffer_size(), len(batch))
        for column in batch.columns:
            if pa.types.is_dictionary(column.type):
                held = tuple(buffer and buffer.address for buffer in column.dictionary.buffers())
                size -= column.dictionary.get_total_buffer_size() * (held in dictionaries)
                dictionaries.add(held)
        context.limits.check(size, _UNPACKED)
        batch.validate(full=True)
        batches.append(context.hub.columns.padded(batch))
    return batches


def _unchecked(data: bytes, context: Context) -> Iterator[pa.RecordBatch]:
    limit = context.limits.message_bytes
    if data.startswith(b"ARROW1"):
        check_file(file := pa.BufferReader(data), limit)
        reader = pa.ipc.open_file(file)
        context.hub.columns.admit(reader.schema)
        yield from map(reader.get_batch, range(reader.num_record_batches))
        return
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        messages = CheckedStream(stream, limit, are_whole=True)
        reader = pa.ipc.open_stream(pa.PythonFile(messages, mode="r"))
        context.hub.columns.admit(reader.schema)
        yield from reader
