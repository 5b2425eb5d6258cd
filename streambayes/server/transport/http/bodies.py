"""Parses the body of POST /events, which is Arrow, JSON or CSV and may be compressed."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.errors import DataError, LimitError, StreambayesError
from streambayes.io.columns.names import fold_name
from streambayes.io.limits import MIB
from streambayes.io.read.chunks import Chunk, chunk_batches
from streambayes.io.read.containers import HEAD_BYTES, is_packed
from streambayes.io.read.files import name_in_errors
from streambayes.io.read.formats.ipc_messages import CONTINUATION, CheckedStream, check_file
from streambayes.io.read.formats.jsonl import Fields, collect_fields, parse_line
from streambayes.io.read.options import LOG_FORMATS, ReadRequest
from streambayes.io.read.projection import Projection
from streambayes.io.sources import read_message
from streambayes.server.context import ServerContext
from streambayes.server.limits import MAX_BAD_ROWS, Limits
from streambayes.server.transport.http.responses import HttpError

_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?=\{|\[\s*+[{\]])")
_BRACKET_STEPS = np.zeros(256, np.int8)
_BRACKET_STEPS[list(b"[{")], _BRACKET_STEPS[list(b"]}")] = 1, -1
_UNMATCHED = "The body is not valid JSON: a bracket or a quote is unmatched. Was it cut short?"


SOURCE_NAME = "POST /events"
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
_ARROW_STARTS = (CONTINUATION, b"ARROW1")
_UNPACKED = "The body, once unpacked,"


class BodyParser:
    """Parses one request's body.

    It is made from the headers alone, so that an unknown format is refused before the body is sent.
    """

    def __init__(self, content_type: str, content_encoding: str) -> None:
        self._type, *parameters = (part.strip() for part in content_type.lower().split(";"))
        named = dict(parameter.partition("=")[::2] for parameter in parameters)
        self._charset = named.get("charset", "").strip('"') or None
        if self._type not in _FORMATS:
            raise HttpError(
                415,
                f"The Content-Type is {self._type[:100]!r}, but events come as {ARROW}, "
                "application/json or text/csv. With curl, use --data-binary @FILE.",
            )
        if (encoding := content_encoding.strip().lower()) not in _CODECS:
            reason = f"The Content-Encoding is {encoding[:100]!r}, but it may be gzip or zstd."
            raise HttpError(415, reason, {"Accept-Encoding": "gzip, zstd"})
        self.codec = _CODECS[encoding]

    @property
    def takes_plain_json(self) -> bool:
        """Whether the body may be JSON in UTF-8, and is not compressed."""
        is_plain = not self.codec and self._charset in (None, "utf-8")
        return is_plain and _FORMATS[self._type] in (None, "jsonl")

    def parse(
        self,
        data: bytes,
        context: ServerContext,
        columns: Projection | None = None,
        source: str = SOURCE_NAME,
    ) -> list[Chunk]:
        """Return the rows of the body. Raises if it is empty, damaged or too large.

        They have the `columns` that events need, unless others are given.
        """
        columns = columns or context.coordinator.columns
        if self.codec:
            data = _decompress(data, self.codec, context.limits)
        if not data or data.isspace():
            raise DataError("The body is empty. Send Arrow, JSON lines or CSV.")
        kind = _FORMATS[self._type]
        if kind == "arrow" or data.startswith(_ARROW_STARTS):
            with name_in_errors(source):
                return list(chunk_batches(source, _read_arrow(data, context, columns), None))
        if kind in (None, "jsonl") and is_json(data):
            kind, data = "jsonl", to_json_lines(data)
        elif is_packed(data[:HEAD_BYTES]) or data.startswith(b"PAR1"):
            reason = "The body is Parquet or an archive. Send gzip or zstd with Content-Encoding,"
            raise HttpError(415, f"{reason} and any other file with `streambayes send`.")
        elif kind is None and context.read_options.format in LOG_FORMATS:
            kind = context.read_options.format
        elif kind != "jsonl" and b"\n" not in data and b"\r" not in data:
            # CSV without its line breaks would pass for a header with no rows.
            raise DataError(
                "The body is one line that is not JSON. CSV has a header line and then rows. If "
                "you used curl -d @FILE, which removes line breaks, use --data-binary @FILE."
            )
        encoding = self._charset or context.read_options.encoding
        pattern = context.read_options.pattern if kind == "pattern" else None
        options = replace(
            context.read_options,
            format=kind or "csv",
            pattern=pattern,
            encoding=encoding,
            skip=None,
        )
        request = ReadRequest(columns, options, True, context.key_columns)
        return _limit_broken_rows(read_message(source, data, request))


def parse_json_together(
    bodies: Sequence[tuple[BodyParser, bytes]], context: ServerContext
) -> list[Chunk | None]:
    """Parse the bodies that are sound JSON in one pass, since a pass costs as much as 30 rows.

    Each gets the chunk that it would give alone. One with None must still be parsed alone.
    """
    chunks: list[Chunk | None] = [None] * len(bodies)
    if len(bodies) < 2 or context.read_options.encoding:
        return chunks
    fields: Fields = {}
    spellings: dict[str, str] = {}
    joined: dict[int, list[str]] = {}
    for number, (parser, data) in enumerate(bodies):
        fields.clear()
        lines = _split_objects(data, fields) if parser.takes_plain_json else None
        # Beside a field `x`, a field `X` would no longer stand for it.
        if lines and all(spellings.setdefault(fold_name(n), n) == n for n in fields):
            joined[number] = lines
    lines = [line for each in joined.values() for line in each]
    try:
        parsed = BodyParser("application/json", "").parse("\n".join(lines).encode(), context)
    except StreambayesError:
        return chunks
    if len(parsed) == 1 and len(parsed[0].batch) == len(lines) and not parsed[0].broken:
        batch, texts, start = parsed[0].batch, parsed[0].lines, 0
        for number, own in joined.items():
            rows = start, len(own)
            chunks[number] = Chunk(
                SOURCE_NAME, batch.slice(*rows), lines=texts and texts.slice(*rows)
            )
            start += len(own)
    return chunks


def _split_objects(data: bytes, fields: Fields) -> list[str] | None:
    """Return a body's objects, one to a line, and collect their fields. None if any is broken."""
    try:
        is_object = data.startswith(b"{") and b"\n" not in data.rstrip()
        if not (is_object or is_json(data)):
            return None
        lines = (data if is_object else to_json_lines(data)).decode().rstrip("\r\n").split("\n")
    except (DataError, UnicodeDecodeError):
        return None
    for record in map(parse_line, lines):
        if not isinstance(record, dict):
            return None
        collect_fields(record, (), fields)
    return lines


def _limit_broken_rows(chunks: Iterator[Chunk]) -> list[Chunk]:
    """Collect the chunks, or raise LimitError if they have too many broken rows.

    A broken row takes a hundred times the memory of its shortest text.
    """
    kept, broken = [], 0
    for chunk in chunks:
        kept.append(chunk)
        if (broken := broken + len(chunk.broken)) > MAX_BAD_ROWS:
            first = next(row for each in kept for row in each.broken)
            raise LimitError(
                f"The body has more than {MAX_BAD_ROWS:,} broken rows, and is refused whole. "
                f"Row {first.row} {first.problem}."
            )
    return kept


def _decompress(data: bytes, codec: str, limits: Limits) -> bytes:
    """Decompress a body piece by piece, stopping at the size limit."""
    unpacked = io.BytesIO()
    try:
        with pa.CompressedInputStream(pa.BufferReader(data), codec) as stream:
            while piece := stream.read(MIB):
                limits.check(unpacked.tell() + len(piece), _UNPACKED)
                unpacked.write(piece)
    except OSError:
        raise DataError(f"The body is not {codec}, or is damaged or cut short.") from None
    return unpacked.getvalue()


def _read_arrow(data: bytes, context: ServerContext, columns: Projection) -> list[pa.RecordBatch]:
    """Return the validated batches of an Arrow body, whose total size is held to the limit.

    A dictionary that several batches share counts once.
    """
    batches, size, dictionaries = [], 0, set()
    for batch in _open_arrow(data, context, columns):
        size += max(batch.get_total_buffer_size(), len(batch))
        for column in batch.columns:
            if pa.types.is_dictionary(column.type):
                held = tuple(buffer and buffer.address for buffer in column.dictionary.buffers())
                size -= column.dictionary.get_total_buffer_size() * (held in dictionaries)
                dictionaries.add(held)
        context.limits.check(size, _UNPACKED)
        batch.validate(full=True)
        batches.append(columns.add_absent(batch))
    return batches


def _open_arrow(
    data: bytes, context: ServerContext, columns: Projection
) -> Iterator[pa.RecordBatch]:
    """Yield the batches of an Arrow file or of streams, measuring each before unpacking it."""
    limit = context.limits.message_bytes
    if data.startswith(b"ARROW1"):
        check_file(file := pa.BufferReader(data), limit)
        reader = pa.ipc.open_file(file)
        columns.check_schema(reader.schema)
        yield from map(reader.get_batch, range(reader.num_record_batches))
        return
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        messages = CheckedStream(stream, limit, are_whole=True)
        reader = pa.ipc.open_stream(pa.PythonFile(messages, mode="r"))
        columns.check_schema(reader.schema)
        yield from reader


def is_json(data: bytes) -> bool:
    return _JSON_START.match(data) is not None


def to_json_lines(data: bytes) -> bytes:
    r"""Rewrite an array of objects, or indented objects, as JSON lines.

    No value is parsed, so none is changed.

    >>> to_json_lines(b'[{"k": "],",\n "x": 1.10}, {"x": 2}]')
    b'{"k": "],",  "x": 1.10}\n {"x": 2}'
    """
    start = _JSON_START.match(data)
    assert start
    text = data[start.end() :].rstrip()
    first, _, rest = text.partition(b"\n")
    if text.startswith(b"{") and _is_one_value(_bracket_depths(first.rstrip())[0]):
        return data
    depths, is_quoted = _bracket_depths(text)
    if depths[-1] or is_quoted[-1] or depths.min() < 0:
        if text.startswith(b"{") and re.search(rb"(?m)^\{.*\}\s*$", rest):
            # These are JSON lines, of which the first is broken.
            return data
        raise DataError(_UNMATCHED)
    codes = np.frombuffer(bytearray(text.translate(bytes.maketrans(b"\r\n", b"  "))), np.uint8)
    if text.startswith(b"{"):
        ends = np.flatnonzero((depths == 0) & (codes == ord("}")) & ~is_quoted)
        return np.insert(codes, ends + 1, ord("\n")).tobytes()
    if not _is_one_value(depths):
        raise DataError("The body goes on after its JSON array. Send one array, or JSON lines.")
    codes[(depths == 1) & (codes == ord(",")) & ~is_quoted] = ord("\n")
    return codes[1:-1].tobytes()


def _bracket_depths(text: bytes) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    """Return how many brackets are open after each byte, and which bytes are in strings.

    A depth past 127 wraps to below 0.
    """
    codes = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    is_quoted = np.logical_xor.accumulate(codes == ord('"'))
    steps = _BRACKET_STEPS[codes]
    steps[is_quoted] = 0
    return np.cumsum(steps, dtype=np.int8, out=steps), is_quoted


def _is_one_value(depths: NDArray[np.int8]) -> bool:
    return bool(depths[-1] == 0 and depths[:-1].all())
