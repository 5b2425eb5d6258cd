"""Operations of the processor that Python has no word for.

Each function here states what the operation means, and serves while a loop is interpreted. In a
compiled loop, `compiler` puts the instruction itself in its place.
"""

import ctypes
import operator
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_BYTES = 32

_Task = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)


def prefetch(array: NDArray[Any], index: Any) -> None:
    """Start fetching an entry into the cache, without waiting. Any index is safe."""


def prefetch_for_writing(array: NDArray[Any], index: Any) -> None:
    """Like `prefetch`, but also take the entry away from the caches of other cores."""


def hash_block(data: NDArray[np.uint8], start: Any, seeds: Any, first: int, length: Any) -> Any:
    """Hash up to 32 bytes, with the secret in the four words of `seeds` from `first` on.

    This is NH, the universal hash of UMAC, which takes a handful of vector instructions.
    """
    block = bytes(data[start : start + length]).ljust(BLOCK_BYTES, b"\0")
    lanes = (np.frombuffer(block, np.uint32) + seeds[first:][:4].view(np.uint32)).tolist()
    return np.uint64(sum(map(operator.mul, lanes[::2], lanes[1::2])) % 2**64)


def are_blocks_equal(first: Any, start: Any, second: Any, other: Any, length: Any) -> bool:
    """Compare up to 32 bytes of two arrays."""
    return bytes(first[start : start + length]) == bytes(second[other : other + length])


def load_word(data: NDArray[np.uint8], start: Any) -> np.uint64:
    """Read the eight bytes from `start` on, the first of them lowest."""
    return np.uint64(int.from_bytes(data[start : start + np.uint64(8)], "little"))


def folded_multiply(first: np.uint64, second: np.uint64) -> np.uint64:
    """Multiply to 128 bits, and join the two halves by exclusive or."""
    high, low = divmod(int(first) * int(second), 2**64)
    return np.uint64(high ^ low)


def atomic_load(array: NDArray[Any], index: Any) -> Any:
    """Read an entry that other threads may be writing."""
    return array[index]


def atomic_add(array: NDArray[Any], index: Any, amount: Any) -> None:
    """Add to an entry. A thread that reads the sum also sees all that this one wrote before."""
    array[index] += amount


def compare_and_swap(array: NDArray[Any], index: Any, expected: Any, new: Any) -> Any:
    """Replace an entry if it equals `expected`, and return what it was."""
    old = array[index]
    if old == expected:
        array[index] = new
    return old


def call_task(function: int, arguments: int, piece: int) -> int:
    """Call the machine code at `function` as `int64 task(void *arguments, int64 piece)`."""
    return int(_Task(int(function))(int(arguments), int(piece)))


def pause(microseconds: int) -> None:
    """Sleep or, for 0, offer the core to any other thread that is ready to run."""
    time.sleep(microseconds / 1e6)
