"""The JAX settings under which an engine computes, whatever its caller has set."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import jax

from streambayes.io.forks import require_process


@cache
def _jax_process() -> int:
    """The first process to compute. JAX's threads are in it, and in none forked from it."""
    return os.getpid()


@contextmanager
def engine_context() -> Iterator[None]:
    """Compute in float64 on the CPU, on this thread and for the length of the block.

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
