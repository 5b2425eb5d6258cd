"""The order of keys and categories in a snapshot, which does not depend on that of the rows.

Arrow defines it. NumPy sorts words ten times as fast as Arrow compares rows, so many rows are
first put in order by a word each, and Arrow is left those whose words tie.
"""

import operator
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine.keys.hashing import Words
from streambayes.io.arrays import Positions, from_numpy, is_text_or_bytes, is_valid, view_values

_MANY = 4096
_SIGN = np.uint64(1 << 63)
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64)


def sort_order(columns: Sequence[pa.Array], *, falling: bool = False) -> Positions:
    """Return the order of rows. Nulls go last, and numerals by value, so 9 comes before 10."""
    keys = sort_keys(columns)
    if len(keys[0]) < _MANY or not all(isinstance(key, pa.Array) for key in keys):
        return _sort_by_comparing(keys, falling)
    words = _to_words(keys[0], falling) if len(columns) == 1 else _joint_words(columns, falling)
    if words is None:
        return _sort_by_comparing(keys, falling)
    order, words = _sort_words(words)
    same = words[1:] == words[:-1]
    if same.any():
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        rows = np.sort(order[tied])
        tied_keys = [key.take(from_numpy(rows)) for key in keys]
        order[tied] = rows[_sort_by_comparing(tied_keys, falling)]
    return order


def sort_keys(columns: Sequence[pa.Array]) -> list[pa.Array]:
    """Return the arrays that are compared, in turn."""
    return [key for column in columns for key in (*_as_numbers(column), column)]


def _as_numbers(column: pa.Array) -> list[pa.Array]:
    if column.type not in (pa.string(), pa.large_string()):
        return []
    try:
        # A cast that fails is slow, so a few rows go first.
        column[:64].cast(pa.float64())
        return [column.cast(pa.float64())]
    except pa.ArrowInvalid:
        return []


def _sort_by_comparing(keys: Sequence[pa.Array], falling: bool) -> Positions:
    names = [str(i) for i in range(len(keys))]
    way = "descending" if falling else "ascending"
    order = pc.sort_indices(pa.Table.from_arrays(keys, names), [(name, way) for name in names])
    return view_values(order, np.int64)


def _sort_words(words: Words) -> tuple[Positions, Words]:
    """Return the order, and words in that order which tie where these do."""
    bits, least = len(words).bit_length(), words.min()
    if int(words.max() - least) >> (64 - bits):
        order = np.argsort(words)
        return order, words.take(order)
    # With each row's place in its low bits, the sort moves nothing but the words.
    words = (words - least) << np.uint64(bits)
    words |= np.arange(len(words), dtype=np.uint64)
    words.sort()
    return (words & np.uint64((1 << bits) - 1)).view(np.int64), words >> np.uint64(bits)


def _to_words(key: pa.Array, falling: bool) -> Words | None:
    """Return a word for each row, where lesser words go first, or None if the type has none."""
    kind = key.type
    if key.null_count == len(key):
        return None
    if is_text_or_bytes(kind):
        words = _text_words(key)
    elif kind == pa.float64():
        # Adding 0 makes −0 the same as 0.
        with np.errstate(invalid="ignore"):
            numbers = view_values(key, np.float64) + 0.0
        bits = numbers.view(np.int64)
        words = (bits ^ (bits >> 63 | np.int64(-(2**63)))).view(np.uint64)
        words[np.isnan(numbers)] = 0 if falling else 2**64 - 1
    elif pa.types.is_signed_integer(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        words = view_values(key, f"i{kind.byte_width}").astype(np.int64, copy=False).view(np.uint64)
        words = words ^ _SIGN
    else:
        return None
    words = ~words if falling else words
    if key.null_count:
        words[~is_valid(key)] = 2**64 - 1
    return words


def _text_words(text: pa.Array) -> Words:
    """Return the eight bytes after those that all rows begin with."""
    is_large = text.type in (pa.large_string(), pa.large_binary())
    extremes = pc.min_max(text.view(pa.large_binary() if is_large else pa.binary())).as_py()
    agree = map(operator.eq, extremes["min"], extremes["max"])
    shared = sum(takewhile(bool, agree))
    _, offsets, data = text.buffers()
    edges = np.frombuffer(offsets, "i8" if is_large else "i4", text.offset + len(text) + 1)
    first, last = int(edges[text.offset]), int(edges[-1])
    padded = np.zeros(last - first + shared + 8, np.uint8)
    padded[: last - first] = np.frombuffer(data or b"", np.uint8)[first:last]
    from_each_byte = np.ndarray(last - first + 1, ">u8", padded, shared, (1,))
    words: Words = from_each_byte[edges[text.offset : -1] - first].astype(np.uint64)
    words &= _FIRST_BYTES.take(np.diff(edges[text.offset :]) - shared, mode="clip")
    return words


def _joint_words(columns: Sequence[pa.Array], falling: bool) -> Words | None:
    """Return each column's rank among its own values, as the digits of one number."""
    words, room = None, 2**63
    for column in columns:
        # Hashing tells −0 from 0, which the order does not.
        if pa.types.is_floating(column.type) or pa.types.is_dictionary(column.type):
            break
        coded = column.dictionary_encode(null_encoding="encode")
        if not (room := room // (size := len(coded.dictionary))):
            break
        ranks = np.empty(size, np.uint64)
        ranks[sort_order([coded.dictionary], falling=falling)] = np.arange(size)
        digits = ranks.take(view_values(coded.indices, np.int32))
        words = digits if words is None else words * np.uint64(size) + digits
    return words
