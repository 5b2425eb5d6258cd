"""Decodes bytes to blocks of whole lines, for the text formats.

Bytes outside the encoding are kept as lone surrogates, so that they break only their own row.
"""

import codecs
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from streambayes.errors import LimitError, TruncatedError
from streambayes.io import limits
from streambayes.io.read.chunks import BrokenRow
from streambayes.io.read.containers import Content
from streambayes.io.read.options import ReadRequest
from streambayes.io.read.pipes import Pipe

BLOCK_CHARACTERS = 4 * limits.MIB
MAX_BROKEN_ROWS = 10_000
"""A chunk ends after this many broken rows, so that a file of nothing else is refused quickly."""

UNDECODED = "\udc80-\udcff"
"""The range of characters that stand for bytes outside the encoding."""

BAD_BYTES = "has bytes outside the file's encoding (name it with --encoding, such as cp1252)"
TOO_LONG = f"is longer than the limit of {limits.ROW_CHARACTERS:,} characters"
has_bad_bytes = re.compile(f"[{UNDECODED}]").search


def read_blocks(content: Content, request: ReadRequest) -> Iterator[tuple[str, bool]]:
    """Yield blocks of whole lines, and whether each is the last. A silent pipe gives empty ones.

    A line that no block can hold is truncated, but left over the limit so that it is a broken row.
    """
    # Despite its module, this tells UTF-8, UTF-16 and UTF-32 apart in any text that opens in ASCII.
    encoding = request.options.encoding or json.detect_encoding(content.head)
    pending, skipped = "", 0
    with translate_decode_errors(encoding):
        for part, final in _decode_parts(content, encoding):
            if skipped:
                end = re.search(r"[\r\n]", part)
                skipped += len(part)
                if end is None and skipped > limits.LINE_CHARACTERS and not request.lenient:
                    raise line_too_long_error()
                part, skipped = (part[end.start() :], 0) if end else ("", skipped)
            text = strip_boms(pending + part)
            if final:
                yield text + "\n" * (text[-1:] not in "\n"), True
                return
            # A last carriage return may be half of a line's end.
            cut = text.rfind("\n") + 1
            cut = max(cut, text.rfind("\r", cut, -1) + 1)
            pending = text[cut:]
            if len(pending) > limits.ROW_CHARACTERS and not pending.endswith("\r"):
                pending, skipped = pending[: limits.ROW_CHARACTERS], len(pending)
            yield text[:cut], False


def _decode_parts(content: Content, encoding: str) -> Iterator[tuple[str, bool]]:
    """Yield decoded text in parts of any length, and whether each is the last."""
    if isinstance(pipe := content.stream, Pipe):
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        while True:
            yield decoder.decode(pipe.read_burst(BLOCK_CHARACTERS), pipe.ended), pipe.ended
    with io.TextIOWrapper(content.stream, encoding, "surrogateescape", "") as reader:
        while True:
            part = reader.read(BLOCK_CHARACTERS)
            yield part, len(part) < BLOCK_CHARACTERS


@contextmanager
def translate_decode_errors(encoding: str) -> Iterator[None]:
    """Turn a UnicodeError into an error that asks for --encoding."""
    try:
        yield
    except UnicodeError as error:
        raise TruncatedError(
            f"it is cut short, or is not {encoding} text ({error}). Name its --encoding."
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


def make_broken_row(row: int, text: str, problem: str) -> BrokenRow:
    """Return a broken row whose text is valid Unicode of bounded length."""
    return BrokenRow(row, escape_bad_bytes(text.rstrip("\r\n")[: limits.ROW_CHARACTERS]), problem)
