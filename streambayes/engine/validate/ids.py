"""Turns ids, such as users or days, into the numbers that a model sees.

An id has one number in any type of column, on any machine and in any version, since stored states
and the parts of a Spark job must agree on it.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.engine.keys import key_types
from streambayes.engine.native import loops, pool
from streambayes.engine.native.loops import morsel_bounds, u64
from streambayes.engine.native.memory import batch_empty
from streambayes.io.arrays import is_valid, view_values
from streambayes.io.columns import key_text
from streambayes.io.columns.numbers import Floats

_MISSING = 0.5
"""All rows without an id share this one, which no other has."""
_MOST_DIGITS = 20
_FNV_START, _FNV_PRIME = u64(0xCBF29CE484222325), u64(0x100000001B3)


def number_ids(ids: pa.Array, column: str) -> Floats:
    """Return a number for each id: a whole number's own, and a hash of any other's text.

    >>> number_ids(pa.array(["7", "-7", "", None]), "user"), number_ids(pa.array([7.0]), "user")
    (array([ 7. , -7. ,  0.5,  0.5]), array([7.]))
    """
    if not pa.types.is_dictionary(ids.type):
        ids = key_text.decode_keys(ids)
        key_types.reported_type(ids.type, column)
    if pa.types.is_integer(ids.type):
        numbers = batch_empty(len(ids), np.float64)
        numbers[:] = view_values(ids, ids.type.to_pandas_dtype())
    elif ids.type in (*key_text.STRINGS, *key_text.BINARIES):
        numbers = _number_texts(ids.cast(key_text.BYTES))
    else:
        # Spelling a date or a float is slow, so each is spelled once.
        coded = pc.dictionary_encode(ids)
        distinct = key_text.decode_keys(coded.dictionary)
        of_each = np.append(number_ids(key_text.format_keys(distinct), column), _MISSING)
        codes = view_values(coded.indices, coded.indices.type.to_pandas_dtype())
        numbers = of_each.take(codes, mode="clip")
    return np.where(is_valid(ids), numbers, _MISSING) if ids.null_count else numbers


def _number_texts(texts: pa.Array) -> Floats:
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets or bytes(8), np.int64)[texts.offset :]
    numbers = batch_empty(len(texts), np.float64)
    arrays = loops.read_only(ends), loops.read_only(np.frombuffer(data or b"", np.uint8))
    pool.run_morsels(_number_morsel, len(numbers), *arrays, numbers)
    return numbers


def _number_morsel(
    morsel: int, ends: NDArray[np.int64], data: NDArray[np.uint8], numbers: Floats
) -> int:
    start, stop = morsel_bounds(morsel, len(numbers))
    for row in range(start, stop):
        first, end = ends[row], ends[u64(row) + u64(1)]
        is_negative = end - first > 1 and data[first] == ord("-")
        digest, whole, is_whole = _FNV_START, u64(0), end - first <= _MOST_DIGITS
        for place in range(first + is_negative, end):
            digest = (digest ^ u64(data[u64(place)])) * _FNV_PRIME
            digit = u64(data[u64(place)]) - u64(ord("0"))
            whole, is_whole = whole * u64(10) + digit, is_whole & (digit < u64(10))
        number = float(whole if is_whole else digest)
        numbers[row] = _MISSING if first == end else -number if is_negative else number
    return 0
