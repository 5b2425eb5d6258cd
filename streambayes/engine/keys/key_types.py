"""Says when two keys are the same key, whatever Arrow types they arrive in.

A key is its plain text: the integer 7, the float 7.0 and the string `7` are one key. Types that
fit 64 bits are compared as integers until a column meets a second type.
"""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.errors import DataError
from streambayes.io.arrays import from_numpy, view_values
from streambayes.io.columns.key_text import BINARIES, BYTES, STRINGS, TEXT, is_integral

NUMBERS = pa.int64(), pa.uint64(), pa.float64()
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


@lru_cache(maxsize=64)
def reported_type(kind: pa.DataType, column: str) -> pa.DataType:
    """Return the type that a snapshot gives to keys of a decoded type."""
    if kind in STRINGS or pa.types.is_null(kind):
        return TEXT
    if kind in BINARIES:
        return BYTES
    if pa.types.is_integer(kind):
        return kind if kind == pa.uint64() else pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_nested(kind) or pa.types.is_interval(kind) or not _can_be_shown(kind):
        raise DataError(
            f"Column {column!r} holds {kind}, which cannot be a key or a category. "
            "Use numbers, text, dates, times or booleans."
        )
    return kind


def _can_be_shown(kind: pa.DataType) -> bool:
    """Return whether a type prints. A timestamp in an unknown zone would fail every snapshot."""
    try:
        text = pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(bytes(32))]).cast(TEXT)
        from_text(text.view(BYTES), kind)
    except pa.ArrowException:
        return False
    return True


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second:
        return first
    # pandas makes floats of an integer column with a gap in it.
    if {first, second} <= {pa.int64(), pa.uint64(), pa.float64()}:
        return pa.int64()
    return BYTES if BYTES in (first, second) else TEXT


def as_integers(array: pa.Array) -> NDArray[np.int64] | None:
    """Return a decoded array without nulls as int64, if that loses nothing."""
    kind = array.type
    if pa.types.is_temporal(kind) or pa.types.is_signed_integer(kind):
        return view_values(array, f"i{kind.byte_width}").astype(np.int64, copy=False)
    if pa.types.is_floating(kind):
        values = view_values(array, f"f{kind.byte_width}")
        return values.astype(np.int64) if is_integral(values).all() else None
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        integers = view_values(array.cast(pa.int64(), safe=False), np.int64)
        return None if kind == pa.uint64() and (integers < 0).any() else integers
    return None


def parse_integers(text: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return text without nulls as int64, and which entries are the plain text of one."""
    numbers = [int(each) if _INTEGER.fullmatch(each) else 2**63 for each in text.to_pylist()]
    fit = [-(2**63) <= number < 2**63 for number in numbers]
    integers = [number * fits for number, fits in zip(numbers, fit, strict=True)]
    return np.array(integers, np.int64), np.array(fit, bool)


def from_integers(integers: NDArray[np.int64], kind: pa.DataType) -> pa.Array:
    if pa.types.is_temporal(kind):
        return from_numpy(integers.astype(f"i{kind.byte_width}")).view(kind)
    return from_numpy(integers).cast(kind, safe=False)


def from_text(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Return binary `text` as `kind` where that loses nothing, or else as text."""
    if kind == BYTES:
        return text
    text = text.view(TEXT)
    parsed = pa.types.is_floating(kind) or pa.types.is_decimal(kind) or kind == pa.uint64()
    return text.cast(kind) if parsed else text


def narrow_offsets(array: pa.Array) -> pa.Array | pa.ChunkedArray:
    """Give text 32-bit offsets, which every reader takes, in as many chunks as that needs."""
    narrow = {TEXT: pa.string(), BYTES: pa.binary()}.get(array.type)
    if narrow is None:
        return array
    if array.nbytes < 2**31:
        return pa.concat_arrays([array]).cast(narrow)
    halves = [narrow_offsets(array[: len(array) // 2]), narrow_offsets(array[len(array) // 2 :])]
    return pa.chunked_array([c for half in halves for c in getattr(half, "chunks", [half])])
