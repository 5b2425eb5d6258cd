"""Allocates the arrays that compiled code works on."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

CACHE_LINE_BYTES = 64
_POOLED_LENGTH = 2**10


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate from Arrow's pool, which hands the same pages out again rather than fault in more.

    JAX copies a NumPy argument unless it starts on a cache line, as these do.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, pa.allocate_buffer(size))


def batch_empty(length: int, dtype: DTypeLike) -> NDArray[Any]:
    """Allocate an array with an entry for each row of a batch, in the quicker of the two ways."""
    return np.empty(length, dtype) if length < _POOLED_LENGTH else aligned_empty((length,), dtype)


def aligned_zeros(shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Allocate from NumPy, which asks for huge pages, starting on a cache line."""
    zeros = np.zeros((size := math.prod(shape)) + CACHE_LINE_BYTES // 8)
    return zeros[-zeros.ctypes.data % CACHE_LINE_BYTES // 8 :][:size].reshape(shape)
