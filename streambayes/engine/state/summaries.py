"""The summaries of all slots at one moment, as rows of float64."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.engine.keys.hashing import NO_SLOT, Ids
from streambayes.engine.native.memory import aligned_zeros
from streambayes.engine.state.layout import Layout
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.model import Model

_FIRST_BYTES = 2**19
_BLOCK_BYTES, _STEP_BYTES = 2**21, 2**17


@dataclass(frozen=True)
class Summaries:
    """A row for each of `size` slots, in one array or dealt out among several.

    With n shards, slot s is row s // n of shard s % n. A shard may have spare rows at its end, and
    may be a JAX array. A slot that has had no event holds the prior's own summary.
    """

    prior: Model
    layout: Layout
    shards: tuple[Numbers, ...]
    size: int
    changes: tuple[Floats, ...] = ()
    """Rows of slot, `at`, `detected_at` and `probability`, which no one has taken yet."""

    @classmethod
    def of(cls, prior: Model) -> "Summaries":
        """Make summaries with one slot, which has had no event."""
        layout = Layout.of(prior.summary)
        return Summaries(prior, layout, (layout.pack(prior.summary, np)[None],), 1)

    @property
    def blank(self) -> Floats:
        """The row of a slot without events."""
        row: Floats = self.layout.pack(self.prior.summary, np)
        return row

    @property
    def nbytes(self) -> int:
        return self.size * self.layout.row_bytes

    def with_rows(self, rows: Floats) -> "Summaries":
        """Return other summaries of the same model."""
        return Summaries(self.prior, self.layout, (rows,), len(rows))

    def take(self, slots: Ids) -> Floats:
        """Return a copy of some rows. A view would make XLA's next kernel copy the whole shard."""
        if (count := len(self.shards)) == 1:
            return np.asarray(self.shards[0]).take(slots, axis=0)
        rows, owners = np.empty((len(slots), self.layout.row_bytes // 8)), slots & count - 1
        for number, shard in enumerate(self.shards):
            own = np.flatnonzero(owners == number)
            rows[own] = np.asarray(shard).take(slots[own] >> count.bit_length() - 1, axis=0)
        return rows

    def unpack(self, slots: Ids) -> Any:
        """Return the summaries in `slots`, as NumPy leaves with a leading axis.

        `NO_SLOT` gives the prior's own summary.
        """
        rows = self.take(slots)
        rows[slots == NO_SLOT] = self.blank
        return self.layout.unpack(rows)

    def gather(self, slots: Ids) -> Any:
        """Like `unpack` for many slots: each leaf is contiguous, and no other copy is made."""
        leaves = [np.empty((len(slots), *s), d) for s, d in self.layout.leaf_types]
        step = max(1, _BLOCK_BYTES // self.layout.row_bytes)
        for start in range(0, len(slots), step):
            block = self.layout.unpack(self.take(slots[start : start + step]))
            for leaf, values in zip(leaves, jax.tree.leaves(block), strict=True):
                leaf[start : start + step] = values
        return jax.tree.unflatten(self.layout.structure, leaves)

    def counts(self) -> Floats:
        """Return how many events each slot has had."""
        counts = np.empty(self.size)
        for number, shard in enumerate(self.shards):
            own = counts[number :: len(self.shards)]
            own[:] = self.layout.unpack(np.asarray(shard)[: len(own)]).count
        return counts

    def copy(self) -> "Summaries":
        """Return a copy on the host, which no kernel will write over."""
        rows = -(-self.size // len(self.shards))
        return replace(self, shards=tuple(np.array(np.asarray(s)[:rows]) for s in self.shards))

    def to_rows(self, capacity: int) -> Floats:
        """Return all rows in one new array, followed by blank ones up to `capacity`."""
        rows, kept = aligned_zeros((capacity, len(self.blank))), min(self.size, capacity)
        for number, shard in enumerate(self.shards):
            own = rows[number : kept : len(self.shards)]
            own[:] = np.asarray(shard)[: len(own)]
        # Pages that are never written take no memory.
        if self.blank.view(np.int64).any():
            rows[kept:] = self.blank
        return rows

    @property
    def label_room(self) -> int:
        """The categories that each summary has room for, in a model that takes labels."""
        (room,) = (len(part.labels) for part in self.prior.inputs if part.labels is not None)
        return room

    def relabel(self, room: int, places: Positions) -> "Summaries":
        """Return the summaries with `room` labels, and the present label i at `places[i]`.

        The labels are placeholders, so that only a change in their number compiles anew.
        """
        sources = np.full(room, -1)
        sources[places] = np.arange(len(places))
        prior = _with_placeholders(self.prior, jax.device_put(sources))
        layout = Layout.of(prior.summary)
        move = partial(_move_labels, self.prior, self.layout, sources)
        rows = map_rows(move, layout, self.to_rows(self.size))
        return Summaries(prior, layout, (rows,), self.size, self.changes)


def map_rows(step: Callable[..., Numbers], layout: Layout, *arrays: Floats) -> Floats:
    """Map arrays of rows to rows of `layout`, in blocks of one size so `step` compiles once."""
    size = max(1, _STEP_BYTES // layout.row_bytes)
    result = np.empty((len(arrays[0]), layout.row_bytes // 8))
    for start in range(0, len(result), size):
        block = result[start : start + size]
        padded = (np.resize(rows[start : start + size], (size, rows.shape[1])) for rows in arrays)
        block[:] = np.asarray(step(*padded))[: len(block)]
    return result


@partial(jax.jit, static_argnames="layout")
def _move_labels(prior: Model, layout: Layout, sources: Numbers, rows: Numbers) -> Numbers:
    def move(row: Numbers) -> Numbers:
        summary = _with_placeholders(prior.replace(summary=layout.unpack(row)), sources).summary
        return Layout.of(summary).pack(summary)

    return jax.vmap(move)(rows)


def _with_placeholders(state: Model, sources: Numbers) -> Model:
    return state.with_labels(tuple(map(str, range(len(sources)))), sources)


def capacity_for(slots: int, row_bytes: int) -> int:
    """Return how many rows to allocate for `slots`, with at least one to spare.

    Capacities are few, since each costs XLA a compilation. The steps shorten as memory matters.
    """
    capacity = 1 << max(1, _FIRST_BYTES // row_bytes).bit_length() - 1
    while capacity <= slots:
        if (size := capacity * row_bytes) < 256 * _FIRST_BYTES:
            capacity *= 8 if size < 16 * _FIRST_BYTES else 2
        else:
            capacity += 1 << max(0, capacity.bit_length() - 2)
    return capacity
