"""A large part of a summary that an engine updates in place, since an event touches one row."""

from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.pytree import Pytree


class Buffer(Pytree):
    """A matrix of `rows`, and `notes`: any pytree that changes only when the buffer is revised.

    An engine copies a summary for each event, but leaves its buffer where it lies in the table. So
    `observe` may use only `put` and `revise_if`, and may read the fields only inside `revise`.
    """

    rows: Numbers
    notes: Any

    def put(self, index: Numbers, row: Array) -> Self:
        """Return the buffer with one row replaced."""
        rows = lax.dynamic_update_index_in_dim(self.rows, row, index.astype(np.int32), 0)
        return self.replace(rows=rows)

    def revise_if(self, due: Numbers, revise: Callable[["Buffer"], "Buffer"]) -> Self:
        """If `due`, replace the notes and the first rows by those that `revise` gives."""
        head = self.revised_rows(due, revise)
        rows = lax.dynamic_update_slice_in_dim(self.rows, head.rows, 0, 0)
        return self.replace(rows=rows, notes=head.notes)

    def revised_rows(self, due: Numbers, revise: Callable[["Buffer"], "Buffer"]) -> "Buffer":
        """Return what `revise` gives if `due`, and otherwise as many rows of this buffer."""
        revise = jax.jit(revise)
        count = len(jax.eval_shape(revise, self).rows)
        head: Buffer = lax.cond(due, revise, lambda old: old.replace(rows=old.rows[:count]), self)
        return head


def has_buffer(summary: Any) -> bool:
    """Return whether a summary holds a `Buffer`.

    If so, `vmap` over keys must be avoided, since it would revise every buffer at every event.
    """
    parts = jax.tree.leaves(summary, is_leaf=lambda part: isinstance(part, Buffer))
    return any(isinstance(part, Buffer) for part in parts)
