"""The first probe of a `WordIndex`, compiled: hash, fetch and compare in one pass.

It only ever confirms an id. What it leaves at 0 is for the index to find or add in NumPy.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from streambayes.engine.computing import aligned_empty, computing

Words = NDArray[np.uint64]
Ids = NDArray[np.int32]
Probe = Callable[[slice, Ids, Words], Array]
"""From a piece of a batch, and an index's cells and rows, to `PIECE_ROWS` ids."""

PIECE_ROWS = 2**17
FEWEST_ROWS = PIECE_ROWS // 3
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def multipliers(width: int) -> Words:
    return np.cumprod(np.full(width, GOLDEN), dtype=np.uint64)


def confirmed(probe: Probe, count: int, cells: Ids, rows: Words) -> Ids:
    """Ids for `count` rows, 0 where unsure. A short last piece is not worth a call."""
    ids = aligned_empty((count,), np.int32)
    starts = range(0, count - FEWEST_ROWS, PIECE_ROWS)
    pieces = [slice(start, min(start + PIECE_ROWS, count)) for start in starts]
    with computing():
        answers = [probe(piece, cells, rows) for piece in pieces]
        for piece, answer in zip(pieces, answers, strict=True):
            ids[piece] = np.asarray(answer)[: piece.stop - piece.start]
    ids[len(pieces) * PIECE_ROWS :] = 0
    return ids


def of_words(words: Words) -> Probe:
    """For rows that are one word wide."""

    def probe(piece: slice, cells: Ids, rows: Words) -> Array:
        ids: Array = _probe([_padded(words[piece], PIECE_ROWS)], cells, rows)
        return ids

    return probe


def of_text(data: NDArray[np.uint8], edges: NDArray[Any], longest: int) -> Probe:
    """For strings that lie between `edges`, in a `TextIndex` whose longest has `longest` bytes."""
    used = max(1, -(-longest // 8))
    size = 8 * used * PIECE_ROWS + 128

    def probe(piece: slice, cells: Ids, rows: Words) -> Array:
        first = int(edges[piece.start]) // 64 * 64
        text = _padded(data[first : first + size], size).view(np.uint64)
        bounds = _padded(edges[piece.start : piece.stop + 1], PIECE_ROWS + 1)
        ids: Array = _probe_text(text, bounds, cells, rows, used)
        return ids

    return probe


def _padded(array: NDArray[Any], length: int) -> NDArray[Any]:
    if len(array) == length:
        return array
    padded = aligned_empty((length,), array.dtype)
    padded[: len(array)] = array
    return padded


@jax.jit
def _probe(words: Sequence[Array], cells: Array, rows: Array) -> Array:
    hashed = sum(word * k for word, k in zip(words, multipliers(len(words)), strict=True))
    ids = _take(cells, jnp.int32(hashed >> np.uint64(65 - len(cells).bit_length())))
    held = _take(rows, ids)
    differences = jnp.zeros_like(words[0])
    for place, word in enumerate(words):
        differences |= held[:, place] ^ word
    return jnp.where(differences == 0, ids, 0)


@partial(jax.jit, static_argnames="used")
def _probe_text(text: Array, edges: Array, cells: Array, rows: Array, used: int) -> Array:
    starts, lengths = edges[:-1] - edges[0] // 64 * 64, edges[1:] - edges[:-1]
    longest = min(8 * used, 8 * rows.shape[1] - 1)
    fits = (starts >= 0) & (starts < 8 * (len(text) - used)) & (lengths <= longest)
    starts = jnp.where(fits, starts, 0)
    aligned = [_take(text, (starts >> 3) + place) for place in range(used + 1)]
    shift, one = jnp.uint64(8 * (starts & 7)), np.uint64(1)
    words = [jnp.zeros_like(shift)] * rows.shape[1]
    for place in range(used):
        # XLA defines a shift by 64 as giving 0.
        word = aligned[place] >> shift | aligned[place + 1] << np.uint64(64) - shift
        words[place] = word & (one << jnp.uint64(8 * jnp.clip(lengths - 8 * place, 0, 8))) - one
    words[-1] |= jnp.uint64(lengths) << np.uint64(56)
    return jnp.where(fits, _probe(words, cells, rows), 0)


def _take(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
