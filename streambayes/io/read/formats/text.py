"""Cuts a stream into blocks of whole lines in UTF-8, for the text formats.

Bytes outside the encoding are kept as lone surrogates, so that they break only their own row.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import LimitError, TruncatedError
from streambayes.io import arrays, limits
from streambayes.io.arrays import Mask, Positions
from streambayes.io.read.chunks import BrokenRow, Chunk
from streambayes.io.read.containers import Content
from streambayes.io.read.options import ReadRequest
from streambayes.io.read.pipes import Pipe
from streambayes.spelling import LazyText, opt

BLOCK_BYTES = 4 * limits.MIB
MAX_BROKEN_ROWS = 10_000
"""A chunk ends after this many broken rows, so that a file of nothing else is refused quickly."""

ROW_BYTES = 4 * limits.ROW_CHARACTERS
"""A line with more is too long, whatever its characters."""
_CACHED_BYTES = limits.MIB // 4
"""NumPy takes half the time over pieces that stay in the processor's cache."""

UNDECODED = "\udc80-\udcff"
"""The range of characters that stand for bytes outside the encoding."""

BAD_BYTES = LazyText(
    "has bytes outside the file's encoding (name it with {encoding}, such as cp1252)"
)
TOO_LONG = f"is longer than the limit of {limits.ROW_CHARACTERS:,} characters"
has_bad_bytes = re.compile(f"[{UNDECODED}]").search

Finish = Callable[[], Iterable[Chunk] | None]
"""Gives the chunks of a block that was parsed ahead, in its turn, or None if it has to be fed."""


@dataclass(frozen=True)
class Block:
    """Whole lines in UTF-8.

    Attributes:
        data: The lines. The last has its line end.
        is_last: Whether the input ends here.
        is_prompt: Whether the next block follows without a wait, as it need not in a pipe.
        errors: The error handler with which bytes outside the file's encoding are in `data`.
    """

    data: bytes
    is_last: bool
    is_prompt: bool
    errors: str

    @property
    def text(self) -> str:
        return strip_boms(self.data.decode(errors=self.errors))


def read_blocks(content: Content, request: ReadRequest) -> Iterator[Block]:
    """Yield blocks of whole lines. A silent pipe gives empty ones.

    A line that no block can hold is truncated, but left over the limit so that it is a broken row.
    """
    # Despite its module, this tells UTF-8, UTF-16 and UTF-32 apart in any text that opens in ASCII.
    encoding = request.options.encoding or json.detect_encoding(content.head)
    is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    decoder = None if is_utf8 else codecs.getincrementaldecoder(encoding)("surrogateescape")
    errors = "surrogateescape" if is_utf8 else "surrogatepass"
    pending, skipped = b"", 0
    for part, is_last in _read_parts(content):
        is_prompt = is_last or len(part) >= BLOCK_BYTES
        if decoder:
            with translate_decode_errors(encoding):
                part = decoder.decode(part, is_last).encode(errors=errors)
        if skipped:
            end = re.search(rb"[\r\n]", part)
            skipped += len(part)
            if end is None and skipped > limits.LINE_CHARACTERS and not request.lenient:
                raise line_too_long_error()
            part, skipped = (part[end.start() :], 0) if end else (b"", skipped)
        if is_last:
            data = pending + part
            ending = b"\n" * (data.removeprefix(codecs.BOM_UTF8)[-1:] not in b"\n")
            yield Block(data + ending, True, True, errors)
            return
        if pending.endswith(b"\r"):
            pending, part = b"", pending + part
        # A last carriage return may be half of a line's end.
        cut = part.rfind(b"\n") + 1
        if cut == len(part) and part and not pending:
            data = part
        elif cut := max(cut, part.rfind(b"\r", cut, -1) + 1):
            data, pending = b"".join([pending, memoryview(part)[:cut]]), part[cut:]
        else:
            data, pending = b"", pending + part
        if len(pending) > ROW_BYTES and not pending.endswith(b"\r"):
            kept = codecs.utf_8_decode(pending, errors)[0][: limits.ROW_CHARACTERS]
            pending, skipped = kept.encode(errors=errors), len(pending)
        yield Block(data, False, is_prompt, errors)


def _read_parts(content: Content) -> Iterator[tuple[bytes, bool]]:
    """Yield the bytes in parts of any length, and whether each is the last."""
    stream = content.stream
    while isinstance(stream, Pipe):
        yield stream.read_burst(BLOCK_BYTES), stream.ended
    # The first is parsed alone. The others are larger, as each has a cost in Python.
    size, can_seek = BLOCK_BYTES, content.path is not None and stream.seekable()
    while len(part := _read_lines(stream, size, can_seek=can_seek)) >= size:
        yield part, False
        size = 2 * BLOCK_BYTES
    yield part, True


def _read_lines(stream: BinaryIO, size: int, *, can_seek: bool) -> bytes:
    """Read so many bytes and the rest of their last line, so as to be a block as they stand."""
    if not can_seek:
        return stream.read(size) + stream.readline(size // 64)
    # Looking ahead spares the copy that joins the two.
    start = stream.tell()
    stream.seek(start + size)
    size += len(stream.readline(size // 64))
    stream.seek(start)
    return stream.read(size)


def is_plain_text(data: bytes) -> bool:
    """Whether these are whole lines of valid UTF-8 that a library can parse as they stand.

    None is too long or starts with a byte order mark, and none ends in a carriage return alone.
    """
    half, codes = limits.ROW_CHARACTERS // 2, np.frombuffer(data, np.uint8)
    return (
        data.endswith(b"\n")
        # A line over the limit would cover one of these stretches.
        and all(data.find(b"\n", at, at + half) >= 0 for at in range(0, len(data), half))
        and (b"\r" not in data or bool((codes[find_byte(data, "\r") + 1] == ord("\n")).all()))
        and (codes.max() < 0x80 or _is_utf8_without_bom(data))
    )


def _is_utf8_without_bom(data: bytes) -> bool:
    try:
        as_one_cell(data).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return codecs.BOM_UTF8[:1] not in data or codecs.BOM_UTF8 not in data


def find_byte(data: bytes, character: str) -> Positions:
    """Return the offsets of an ASCII character."""
    return np.concatenate([np.flatnonzero(m) + at for at, m in _compare_bytes(data, character)])


def count_byte(data: bytes, character: str) -> int:
    """Count an ASCII character, several times as fast as `bytes.count`."""
    return sum(int(np.count_nonzero(found)) for _, found in _compare_bytes(data, character))


def _compare_bytes(data: bytes, character: str) -> Iterator[tuple[int, Mask]]:
    """Yield the offset of each piece of the data, and which of its bytes are this character."""
    codes = np.frombuffer(data, np.uint8)
    for at in range(0, len(codes) or 1, _CACHED_BYTES):
        yield at, codes[at : at + _CACHED_BYTES] == ord(character)


def split_lines(text: str) -> tuple[pa.Array, Mask]:
    """Split text into lines, and mark those that have bytes outside the encoding."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii() and has_bad_bytes(text):
        undecoded = np.array([bool(has_bad_bytes(line)) for line in text[:-1].split("\n")])
        return split_lines(escape_bad_bytes(text))[0], undecoded
    lines = pc.split_pattern(arrays.from_texts([text]), "\n").values[:-1]
    return lines, np.zeros(len(lines), np.bool_)


def is_too_long(lines: pa.Array) -> Mask:
    """Mark the lines past the limit. Counting characters is slow, so bytes are counted first."""
    sizes = arrays.view_values(pc.binary_length(lines), np.int32)
    if sizes.max(initial=0) >= limits.ROW_CHARACTERS:
        sizes = arrays.view_values(pc.utf8_length(lines), np.int32)
    return sizes >= limits.ROW_CHARACTERS


def as_one_cell(data: bytes) -> pa.Array:
    """Return the bytes as a column of text with one cell, without a copy."""
    return to_lines(data, np.array([len(data) - 1]))


def to_lines(data: bytes, newlines: Positions) -> pa.Array:
    """Return the lines that end at these offsets, each with its newline, without a copy."""
    offsets = np.concatenate([[0], newlines + 1], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(newlines), buffers)


@contextmanager
def translate_decode_errors(encoding: str) -> Iterator[None]:
    """Turn a UnicodeError into an error that asks for --encoding."""
    try:
        yield
    except UnicodeError as error:
        raise TruncatedError(
            f"it is cut short, or is not {encoding} text ({error}). Name its {opt.encoding}."
        ) from None


def strip_boms(text: str) -> str:
    """Remove the byte order marks that start a line, since concatenated files each bring one."""
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def line_too_long_error() -> LimitError:
    return LimitError(f"a line runs on past {limits.LINE_CHARACTERS:,} characters.")


def count_lines(text: str) -> int:
    """Count line ends of any of the three conventions."""
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def escape_bad_bytes(text: str) -> str:
    r"""Return the text with each byte that is outside the encoding written as \xff."""
    return re.sub(f"[{UNDECODED}]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text)


def describe_unreadable(error: Exception) -> str:
    """Word an error as the problem of a row that it keeps from being read."""
    return f"cannot be read: {str(error).rstrip('.')}"


def make_broken_row(row: int, text: str, problem: str | LazyText) -> BrokenRow:
    """Return a broken row whose text is valid Unicode of bounded length."""
    shown = escape_bad_bytes(text.rstrip("\r\n")[: limits.ROW_CHARACTERS])
    return BrokenRow(row, shown, str(problem))
