"""Runs the loops of `hashing` as machine code, once there is enough work to repay loading Numba."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from streambayes.engine import hashing

Loop = Callable[..., tuple[int, int]]

_INTERPRETED_WORDS = 20_000
"""Python does this many in a fraction of the time that importing Numba takes."""
_words_done = 0


def run(loop: Loop, words: int, *arguments: Any) -> tuple[int, int]:
    """`words` is how much of the keys there is to read."""
    global _words_done
    _words_done += words
    if _words_done > _INTERPRETED_WORDS:
        return _compiled(loop)(*arguments)
    with np.errstate(over="ignore"):
        return loop(*arguments)


@cache
def _compiled(loop: Loop) -> Loop:
    njit = _numba().njit
    try:
        compiled: Loop = njit(nogil=True, cache=True)(loop)
    except RuntimeError:  # Numba has no folder that it may write to.
        compiled = njit(nogil=True)(loop)
    return compiled


@cache
def _numba() -> Any:
    import numba.extending

    for part in hashing.PARTS:
        numba.extending.register_jitable(forceinline=True)(part)
    return numba
