"""From bytes to blocks of whole lines."""

import io
import json
import re
from collections.abc import Iterator

from streambayes.errors import DataError, LimitError
from streambayes.io import limits
from streambayes.io.chunks import BrokenRow
from streambayes.io.containers import Content

BLOCK_CHARACTERS = 4 * limits.MIB
MOST_BROKEN = 10_000
"""A chunk ends after this many broken rows, so that a file of nothing else is refused quickly."""

UNDECODED = "\udc80-\udcff"
"""The range of characters that stand for bytes outside the encoding."""

BAD_BYTES = "has bytes outside the file's encoding (name it with --encoding, such as cp1252)"
TOO_LONG = f"is longer than the limit of {limits.ROW_CHARACTERS:,} characters"
has_bad_bytes = re.compile(f"[{UNDECODED}]").search


def blocks(content: Content, encoding: str | None, *, keep_returns: bool) -> Iterator[str]:
    """Blocks of whole lines. A line that no block can hold is cut, but left over the limit."""
    encoding = encoding or json.detect_encoding(content.head)
    newline = "" if keep_returns else None
    pending = ""
    try:
        with io.TextIOWrapper(content.stream, encoding, "surrogateescape", newline) as reader:
            while part := reader.read(BLOCK_CHARACTERS):
                # Files joined end to end each bring their byte order mark.
                text = (pending + part).removeprefix("\ufeff").replace("\n\ufeff", "\n")
                if len(part) < BLOCK_CHARACTERS and not text.endswith("\n"):
                    text += "\n"
                # A last carriage return may be half of a line's end.
                cut = text.rfind("\n") + 1
                cut = max(cut, text.rfind("\r", cut, -1) + 1)
                pending = text[cut:]
                if len(pending) > limits.ROW_CHARACTERS and not pending.endswith("\r"):
                    yield text[: cut + limits.ROW_CHARACTERS] + "\n"
                    pending = ""
                    _pass_line(reader)
                elif cut:
                    yield text[:cut]
    except UnicodeError as error:
        raise DataError(
            f"it is cut short, or is not {encoding} text ({error}). Name its --encoding."
        ) from None
    if pending:
        yield pending + "\n"


def _pass_line(reader: io.TextIOBase) -> None:
    passed = 0
    while (rest := reader.readline(BLOCK_CHARACTERS)) and not rest.endswith(("\n", "\r")):
        passed += len(rest)
        if passed > limits.LINE_CHARACTERS:
            raise LimitError(f"a line runs on past {limits.LINE_CHARACTERS:,} characters.")


def legible(text: str) -> str:
    r"""The text with each byte that is outside the encoding written as \xff."""
    return re.sub(f"[{UNDECODED}]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text)


def broken_row(row: int, text: str, problem: str) -> BrokenRow:
    return BrokenRow(row, legible(text.rstrip("\r\n")[: limits.ROW_CHARACTERS]), problem)
