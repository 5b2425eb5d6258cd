"""logfmt, whose lines are pairs of name=value, with quotes around a value that has spaces."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.io import arrays
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import matches, null_words
from streambayes.io.read.formats.logs.cells import ParsedLines, unescape
from streambayes.spelling import LazyText

_WORD = r'[^\x00- ="]+'
_PAIR = rf'{_WORD}=(?:"(?:[^"\\]|\\.)*"|[^\x00- "]*)'
_LINE = rf"\s*(?:{_WORD}\s+)*{_PAIR}(?:\s+(?:{_PAIR}|{_WORD}))*\s*"


class Logfmt:
    """The `LogFormat` of logfmt. Words outside a pair, such as a prefix, are passed over."""

    names: Sequence[str] | None = None
    problem = LazyText("is not logfmt, which has name=value pairs with any quotes closed")

    def parse(self, lines: pa.Array, needed: Sequence[str]) -> ParsedLines:
        valid = matches(lines, _LINE)
        count = int(valid.sum())
        words, owners = _split_words(lines.filter(arrays.from_numpy(valid)))
        halves = pc.split_pattern(words, "=", max_splits=1)
        starts = arrays.view_values(halves.offsets, np.int32)
        is_pair = np.diff(starts) == 2
        starts, owners = starts[:-1][is_pair], owners[is_pair]
        encoded = pc.dictionary_encode(halves.values.take(arrays.from_numpy(starts)))
        codes = arrays.view_values(encoded.indices, np.int32)
        code_of = {name: code for code, name in enumerate(encoded.dictionary.to_pylist())}

        def extract(name: str) -> pa.Array:
            pairs = np.flatnonzero(codes == code_of.get(name, -1))
            # Of two pairs with one name the first counts, as in JSON.
            pairs = pairs[np.diff(owners[pairs], prepend=-1) > 0]
            places = np.zeros(count, np.int32)
            places[owners[pairs]] = starts[pairs] + 1
            return _unquote(halves.values.take(arrays.from_numpy(places, places > 0)))

        return ParsedLines(valid, list(code_of), lambda names: list(map(extract, names)))


def _split_words(lines: pa.Array) -> tuple[pa.Array, Positions]:
    """Cut valid lines after each space outside quotes. Return the words, and the line of each."""
    if not len(lines):
        return lines, np.empty(0, np.int64)
    _, offsets, data = lines.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(lines) + 1, 4 * lines.offset)
    text = data[: bounds[-1]].to_pybytes()
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    codes = np.frombuffer(text, np.uint8)
    is_cut = np.zeros(len(codes) + 1, np.bool_)
    spaces, quotes = np.flatnonzero(codes <= ord(" ")), np.flatnonzero(codes == ord('"'))
    is_cut[spaces + 1] = quotes.searchsorted(spaces) & 1 == 0
    is_cut[bounds] = True
    is_cut[: bounds[0]] = False
    cuts = np.flatnonzero(is_cut).astype(np.int32)
    words = pa.Array.from_buffers(pa.string(), len(cuts) - 1, [None, pa.py_buffer(cuts), data])
    return words, np.repeat(np.arange(len(lines)), np.diff(cuts.searchsorted(bounds)))


def _unquote(values: pa.Array) -> pa.Array:
    """Return values as they were meant. A backslash is an escape only inside quotes."""
    values = pc.ascii_rtrim_whitespace(values)
    is_quoted = pc.starts_with(values, '"')
    if is_quoted.true_count:
        inner = unescape(pc.utf8_slice_codeunits(values.filter(is_quoted), 1, -1))
        values = pc.replace_with_mask(values, is_quoted, inner)
    return null_words(values, ["-"])
