"""What the engine needs of JAX: its settings, and memory that it reads in place."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from streambayes.io.forks import require_process


@cache
def _jax_process() -> int:
    """The first process to compute. JAX's threads are in it, and in none forked from it."""
    return os.getpid()


@contextmanager
def computing() -> Iterator[None]:
    """Float64 on the CPU for this thread, whatever the caller has set.

    A loop over events is the wrong shape for an accelerator, and NaN is how a model says null.
    """
    require_process(_jax_process(), "An engine")
    with (
        jax.enable_x64(True),
        jax.default_device(jax.devices("cpu")[0]),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """From Arrow's pool, which hands the same pages out again rather than fault in new ones.

    JAX copies a NumPy argument unless it starts at a multiple of 64 bytes, as these do.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, pa.allocate_buffer(size))


def aligned_zeros(shape: tuple[int, ...]) -> NDArray[np.float64]:
    """From NumPy, which asks for huge pages, and starting on a line of the cache."""
    zeros = np.zeros((size := math.prod(shape)) + 8)
    return zeros[-zeros.ctypes.data % 64 // 8 :][:size].reshape(shape)
