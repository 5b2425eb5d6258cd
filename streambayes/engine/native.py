"""Runs loops over arrays as machine code, once there is enough work to repay loading Numba."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streambayes.engine import text_loops, word_loops

Result = TypeVar("Result")

_INTERPRETED_WORDS = 10_000
"""Python does this many in a fraction of the time that importing Numba takes."""
_words_done = 0
_loading = threading.Lock()


def run(loop: Callable[..., Result], words: int, *arguments: Any) -> Result:
    """`words` is how much there is to read."""
    global _words_done
    _words_done += words
    if is_compiling():
        with _loading:
            compiled: Callable[..., Result] = _compiled(loop)
        return compiled(*arguments)
    with np.errstate(over="ignore"):
        return loop(*arguments)


def is_compiling() -> bool:
    """Work that NumPy can do too is not worth loading Numba for."""
    return _words_done > _INTERPRETED_WORDS


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Numba would compile once for arrays that may be written, and again for the others."""
    if (flags := array.flags).c_contiguous and not flags.writeable:
        return array
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@cache
def _compiled(loop: Callable[..., Any]) -> Any:
    compiled = _numba().njit(nogil=True)(loop)
    from streambayes.engine.native_cache import RecoveringCache

    with suppress(RuntimeError):  # Numba has no folder that it may write to.
        compiled._cache = RecoveringCache(loop)
    return compiled


@cache
def _numba() -> Any:
    import numba.extending

    import streambayes.engine.intrinsics  # noqa: F401

    for part in (*word_loops.PARTS, *text_loops.PARTS):
        numba.extending.register_jitable(forceinline=True)(part)
    return numba
