"""What the formats of logs share: their interface, and the spelling of missing and escaped text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from streambayes.io import arrays
from streambayes.io.arrays import Mask
from streambayes.spelling import LazyText

_ESCAPE = re.compile(rb'\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[\\"bfnrtv])')
_LETTERS = dict(zip(b'\\"bfnrtv', '\\"\b\f\n\r\t\v', strict=True))


@dataclass(frozen=True)
class ParsedLines:
    """A block of lines, of which only those that are `valid` have cells.

    Attributes:
        valid: Whether each line is in the format.
        names: The names of the columns that the lines have.
        extract: Returns some columns, with a cell for each valid line.
    """

    valid: Mask
    names: Sequence[str]
    extract: Callable[[Sequence[str]], list[pa.Array]]


class LogFormat(Protocol):
    """The syntax of a log's lines.

    Attributes:
        names: Its columns, or None if each line names its own.
        problem: What is wrong with a line that is not valid, worded to follow "the row".
    """

    names: Sequence[str] | None
    problem: LazyText

    def parse(self, lines: pa.Array, needed: Sequence[str]) -> ParsedLines:
        """Parse lines that have no line ends. Of its `names`, only the `needed` are asked for."""


def unescape(cells: pa.Array) -> pa.Array:
    r"""Undo backslash escapes. Bytes that are not UTF-8 stay escaped.

    >>> unescape(arrays.from_texts([r"\"caf\xC3\xA9\x22", r"\xff", r"C:\\dir"])).to_pylist()
    ['"café"', '\\xff', 'C:\\dir']
    """
    is_escaped = pc.match_substring(cells, "\\")
    if not is_escaped.true_count:
        return cells
    distinct = pc.dictionary_encode(cells.filter(is_escaped))
    plain = arrays.from_texts(
        _ESCAPE.sub(_decode_escape, cell.encode()).decode(errors="backslashreplace")
        for cell in distinct.dictionary.to_pylist()
    )
    return pc.replace_with_mask(cells, is_escaped, plain.take(distinct.indices))


def _decode_escape(escape: re.Match[bytes]) -> bytes:
    letter, digits = escape[1][0], escape[1][1:]
    if letter == ord("x"):
        return bytes([int(digits, 16)])
    character = chr(int(digits, 16)) if digits else _LETTERS[letter]
    return character.encode(errors="backslashreplace")
