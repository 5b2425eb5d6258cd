"""Converts Arrow arrays to and from NumPy and Python through their buffers, and decodes them.

`pa.array`, `pa.scalar` and `Array.to_numpy` import pandas where it is installed, and so does a
Python value handed to a compute function. That takes longer than all the rest of a small run, so
the package uses these functions instead.
"""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from streambayes.errors import LimitError
from streambayes.io import limits

Mask = NDArray[np.bool_]
Positions = NDArray[np.int64]

PLAIN_TYPE_IDS = frozenset(kind.id for kind in (pa.int64(), pa.float64(), pa.string()))
"""The commonest types that need no decoding.

They are tested first, since testing for each encoding costs a tenth of a quick batch.
"""


def view_values(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """Return a read-only view of a fixed-width array's values, which are arbitrary at nulls."""
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]
    values.flags.writeable = False
    return values


def is_valid(array: pa.Array) -> Mask:
    """Return a mask of the rows that are not null. The array must not be encoded or a union."""
    if array.null_count == len(array):
        return np.zeros(len(array), np.bool_)
    return _unpack_bits(array, 0) if array.null_count else np.ones(len(array), np.bool_)


def is_true(array: pa.Array) -> Mask:
    """Return a mask of the rows in which a boolean array is true, and not false or null."""
    return _unpack_bits(array, 1) & is_valid(array) if array.null_count else _unpack_bits(array, 1)


def _unpack_bits(array: pa.Array, buffer: int) -> Mask:
    if not len(array):
        return np.zeros(0, np.bool_)
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def from_numpy(values: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    """Wrap numbers or booleans as an Arrow array, which is null where `valid` is false."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_floats(values: NDArray[np.float64]) -> pa.Array:
    """Wrap floats as an Arrow array, which is null where they are NaN."""
    has_nan = np.isnan(values.max(initial=0))
    return from_numpy(values, ~np.isnan(values) if has_nan else None)


def from_texts(texts: Iterable[str | None]) -> pa.Array:
    """Convert Python strings to an Arrow array."""
    given = list(texts)
    encoded = [(text or "").encode(errors="backslashreplace") for text in given]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32, len(given) + 1)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    if None in given:
        buffers[0] = pa.py_buffer(np.packbits([t is not None for t in given], bitorder="little"))
    return pa.Array.from_buffers(pa.string(), len(given), buffers)


def text_scalar(text: str | None) -> pa.Scalar:
    return from_texts([text])[0]


def concat_chunked(column: pa.ChunkedArray) -> pa.Array:
    """Return a table's column as one array, which is no copy if it has one chunk."""
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)])


def null_unless(array: pa.Array, kept: Mask) -> pa.Array:
    """Return the array with each row that is not `kept` replaced by null."""
    if kept.all():
        return array
    is_flat = array.type.id in PLAIN_TYPE_IDS or pa.types.is_timestamp(array.type)
    if is_flat and not array.offset:
        bitmap = pa.py_buffer(np.packbits(kept & is_valid(array), bitorder="little"))
        return pa.Array.from_buffers(array.type, len(array), [bitmap, *array.buffers()[1:]])
    return array.take(from_numpy(np.arange(len(kept)), kept))


def decode_array(array: pa.Array) -> pa.Array:
    """Return the same values without dictionary, run-end, view or extension encoding.

    Raises LimitError if text would expand past the size that a batch may take.
    """
    if (kind := array.type).id in PLAIN_TYPE_IDS:
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return array.cast(pa.bool_()) if kind == pa.bool8() else decode_array(array.storage)
    if pa.types.is_dictionary(kind):
        return _take_within_limit(decode_array(array.dictionary), array.indices)
    if pa.types.is_run_end_encoded(kind):
        ends = view_values(array.run_ends.cast(pa.int64()), np.int64)
        rows = np.arange(array.offset, array.offset + len(array))
        return _take_within_limit(
            decode_array(array.values), from_numpy(np.searchsorted(ends, rows, side="right"))
        )
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        # Many views may share the same bytes, so their lengths say what a copy takes.
        views = view_values(array, np.dtype([("length", "i4"), ("rest", "V12")]))
        _check_size(views["length"][is_valid(array)])
        return array.cast(pa.string() if pa.types.is_string_view(kind) else pa.binary())
    return array


def _take_within_limit(values: pa.Array, indices: pa.Array) -> pa.Array:
    if is_text_or_bytes(values.type) and values.nbytes * len(indices) > limits.BATCH_BYTES:
        import pyarrow.compute as pc

        lengths = pc.binary_length(values).take(indices).drop_null().cast(pa.int64())
        _check_size(view_values(lengths, np.int64))
    return values.take(indices)


def _check_size(lengths: NDArray[Any]) -> None:
    if lengths.sum(dtype=np.int64) > limits.BATCH_BYTES:
        raise LimitError(
            f"A column of text unpacks to more than the {limits.BATCH_BYTES // limits.MIB} MiB "
            "that a batch may take. Write it in smaller batches or row groups."
        )


def is_text_or_bytes(kind: pa.DataType) -> bool:
    """Whether this is a string or binary type, with no encoding."""
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def as_text(array: pa.Array) -> pa.Array:
    """Convert any column to the text that a person would write for it. Floats keep every digit."""
    array = decode_array(array)
    if pa.types.is_duration(array.type):
        counts = array.cast(pa.int64()).to_pylist()
        return from_texts(None if n is None else f"{n}{array.type.unit}" for n in counts)
    if pa.types.is_timestamp(array.type) or array.type == pa.date32():
        # DuckDB and the reader of PostgreSQL give the infinities as the extreme integers.
        values = view_values(array, f"i{array.type.byte_width}")
        is_infinite = is_valid(array) & (np.abs(values) == np.iinfo(values.dtype).max)
        if is_infinite.any():
            finite = as_text(array.take(from_numpy(np.arange(len(array)), ~is_infinite)))
            words = from_texts(["-infinity", "infinity"])
            rows = np.where(is_infinite, len(array) + (values > 0), np.arange(len(array)))
            return pa.concat_arrays([finite, words]).take(from_numpy(rows))
    try:
        return array.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return from_texts(map(_format_scalar, array))


def _format_scalar(scalar: pa.Scalar) -> str | None:
    if not scalar.is_valid:
        return None
    value = scalar.as_py()
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
