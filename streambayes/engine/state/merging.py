"""Merges the summaries of the same key, for sliding windows and for states that are joined."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax import Array

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.state.layout import Layout
from streambayes.engine.state.summaries import Summaries, map_rows
from streambayes.errors import UsageError
from streambayes.io.arrays import Mask
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.model import Model


def merge_rows(like: Summaries, earlier: Floats, later: Floats) -> Floats:
    """Combine two arrays of rows pairwise."""
    return map_rows(partial(combine_rows, like.prior, like.layout), like.layout, earlier, later)


@partial(jax.jit, static_argnames="layout")
def combine_rows(prior: Model, layout: Layout, earlier: Array, later: Array) -> Array:
    """Combine two arrays of rows pairwise, in compiled code."""

    def combine(first: Array, second: Array) -> Array:
        state = prior.replace(summary=layout.unpack(first))
        row: Array = layout.pack(state.combine(layout.unpack(second)))
        return row

    return jax.vmap(combine)(earlier, later)


def merge_into(ours: Summaries, slots: Ids, theirs: Floats, obstacle: str | None) -> Summaries:
    """Put the rows `theirs` in `slots`, merging where a slot has events on both sides.

    `obstacle` completes "they cannot be merged, since …", if they cannot.
    """

    def have_events(rows: Floats) -> Mask:
        have: Mask = ours.layout.unpack(rows).count != np.asarray(ours.prior.summary.count)
        return have

    rows = ours.to_rows(ours.size)
    is_ours = have_events(rows)[slots]
    if (both := is_ours & have_events(theirs)).any():
        if obstacle:
            count = np.count_nonzero(both)
            raise UsageError(
                f"{count:,} {'key is' if count == 1 else 'keys are'} in both states, and cannot be "
                f"merged, since {obstacle}. Such states merge only if they share no key."
            )
        rows[slots[both]] = merge_rows(ours, rows[slots[both]], theirs[both])
    rows[slots[~is_ours]] = theirs[~is_ours]
    return replace(ours.with_rows(rows), changes=ours.changes)
