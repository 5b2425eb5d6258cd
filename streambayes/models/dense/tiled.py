"""The loop over time as a CPU runs it best, for a model whose step is a little arithmetic.

It takes a tile of streams at a time, whose states stay in the cache. While a tile's streams have
missed nothing, they share all that the values do not affect, such as a filter's covariance, and
that is worked out once. From the first gap on, each stream has its own.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.inference.compilation import as_one_function
from streambayes.models.core.batches import present_rows, valid_rows
from streambayes.models.core.model import Model
from streambayes.models.dense.entrywise import (
    Entries,
    can_rewrite,
    evaluate_entrywise,
    pack_entries,
)
from streambayes.models.dense.vmapped import ScanResult, is_shared
from streambayes.pytree import select_tree

_TILE = 1024
_GAP_CHECK_STEPS = 32
"""The steps between checks for a gap, since a check costs more than a small model's step."""
_FEW_CELLS, _UNROLLED = 4, 8

Cells = list[Array]
"""All entries of some arrays, in a row. Each is a number, or a vector over a tile."""


class ScalarStep:
    """A model's update and its check of an event, as functions of `Cells`.

    They can be used only if `is_elementwise`.
    """

    def __init__(self, state: Model) -> None:
        skipped = 0 if is_shared(state) else 1
        one = jax.tree.map(lambda leaf: np.zeros(leaf.shape[skipped:], leaf.dtype), state)
        event = [np.zeros(part.shape) for part in state.inputs]
        arguments = one.summary, _without_summary(one), event
        self.shapes = [leaf.shape for leaf in jax.tree.leaves(arguments)]
        self.numbers = sum(leaf.size for leaf in jax.tree.leaves(one.summary))
        """How many numbers a summary holds."""

        def observe(summary: Any, prior: Model, event: Sequence[Array]) -> Any:
            after = prior.replace(summary=summary).observe(*event)
            return jax.tree.map(_cast_like, after, summary)

        def check(summary: Any, prior: Model, event: Sequence[Array]) -> Any:
            row, model = [part[None] for part in event], prior.replace(summary=summary)
            return valid_rows(model, row), present_rows(row)

        programs = [jax.make_jaxpr(function)(*arguments) for function in (observe, check)]
        kinds = zip(programs[0].out_avals, jax.tree.leaves(one.summary), strict=True)
        self.is_elementwise = (
            all(map(can_rewrite, programs))
            and all(map(math.prod, self.shapes))
            and all(after.dtype == before.dtype for after, before in kinds)
        )
        self.observe, self.check = (partial(self._run, program) for program in programs)

    def _run(self, program: Any, cells: Cells) -> Cells:
        results = evaluate_entrywise(program, _group_cells(cells, self.shapes))
        return [jnp.asarray(cell) for result in results for cell in result.flat]


def scan_tiled(
    step: ScalarStep, state: Model, columns: Sequence[Array], steps: int, streams: int
) -> ScanResult:
    """Return what `scan_vmapped` does, a tile at a time. It has no records and no gradient."""
    tiles = -(-streams // _TILE)
    width = min(streams, 8 * -(-streams // (8 * tiles)))

    def cells_of(tree: Any, first: Array) -> Cells:
        leaves = [leaf[None] if is_shared(state) else leaf for leaf in jax.tree.leaves(tree)]
        return [cell for leaf in leaves for cell in _read_tile(leaf[None], 0, first, width)]

    def run(state: Model, columns: Sequence[Array]) -> list[Array]:
        def one(tile: Array, results: list[Array]) -> list[Array]:
            # The last tile overlaps its neighbour, and gives their common streams the same again.
            first = jnp.minimum(tile * width, streams - width)
            summary = cells_of(state.summary, first)
            prior = cells_of(_without_summary(state), first)

            def event(time: Array) -> Cells:
                return [cell for c in columns for cell in _read_tile(c, time, first, width)]

            time, summary = _scan_shared(step, summary, prior, event, steps, width)
            cells = _scan_with_gaps(step, summary, prior, event, time, steps, width)
            put = partial(lax.dynamic_update_slice, allow_negative_indices=False)
            return [put(whole, cell, [first]) for whole, cell in zip(results, cells, strict=True)]

        kinds = [cell.dtype for cell in cells_of(state.summary, jnp.asarray(0))]
        blanks = [jnp.zeros(streams, kind) for kind in (*kinds, np.dtype(np.float64))]
        # XLA aborts on such a function if it has an unused argument, so the bound reads them all.
        firsts = [leaf[(0,) * leaf.ndim] != 0 for leaf in jax.tree.leaves((state, columns))]
        never = sum(first.astype(np.int64) for first in firsts) > len(firsts)
        result: list[Array] = lax.fori_loop(0, tiles + never, one, blanks)
        return result

    *cells, faults = as_one_function(run)(state, columns)
    blanks, structure = jax.tree.flatten(state.summary)
    groups = _group_cells(cells, step.shapes[: len(blanks)])
    leaves = [
        jnp.array(list(group.flat), blank.dtype).T.reshape(streams, *group.shape)
        for blank, group in zip(blanks, groups, strict=True)
    ]
    return jax.tree.unflatten(structure, leaves), faults > 0, None


def _scan_shared(
    step: ScalarStep, summary: Cells, prior: Cells, event: Any, steps: int, width: int
) -> tuple[Array, Cells]:
    """Advance while a tile's streams are alike, with no gap or invalid event.

    Return the time that was reached, and the summary then.
    """
    common = [cell.ravel()[0] for cell in prior]
    start = [cell.ravel()[0] for cell in summary]
    # A cell stays one number unless a vector reaches it, in this step or a later one.
    while True:
        after = jax.eval_shape(step.observe, [*start, *common, *event(0)])
        if not (spread := [i for i, cell in enumerate(after) if cell.ndim > start[i].ndim]):
            break
        for i in spread:
            start[i] = jnp.broadcast_to(summary[i], after[i].shape)
    pairs = zip((*summary, *prior), (*start, *common), strict=True)
    same = [(own == first).all() for own, first in pairs if own.ndim > first.ndim]
    is_alike = jnp.array(same, bool).all()

    def observe(time: Array, carry: Cells) -> Cells:
        cells = [*carry[:-1], *common, *event(time)]
        after = map(jnp.broadcast_to, step.observe(cells), map(jnp.shape, start))
        return [*after, jnp.where(step.check(cells)[0], carry[-1], 1.0)]

    def attempt(carry: tuple[Array, Array, Cells]) -> tuple[Array, Array, Cells]:
        _, time, before = carry
        run, unroll = [*before, jnp.zeros(width)], _UNROLLED if len(before) <= _FEW_CELLS else 1
        *after, gaps = lax.fori_loop(
            0, _GAP_CHECK_STEPS, lambda i, c: observe(time + i, c), run, unroll=unroll
        )
        holds = gaps.sum() == 0
        return holds, time + holds * _GAP_CHECK_STEPS, select_tree(holds, after, before)

    first = is_alike, jnp.asarray(0), start
    _, time, end = lax.while_loop(
        lambda c: c[0] & (c[1] + _GAP_CHECK_STEPS <= steps), attempt, first
    )
    return time, select_tree(is_alike, end, summary)


def _scan_with_gaps(
    step: ScalarStep, summary: Cells, prior: Cells, event: Any, start: Array, stop: int, width: int
) -> Cells:
    """Advance each stream on its own. Return the summary's cells, then a count of bad events."""

    def observe(time: Array, carry: Cells) -> Cells:
        *before, faults = carry
        cells = [*before, *prior, *event(time)]
        use, is_present = step.check(cells)
        after = select_tree(use, step.observe(cells), before)
        return [*after, faults + jnp.where(is_present & ~use, 1.0, 0.0)]

    first = [jnp.broadcast_to(cell, width) for cell in (*summary, jnp.zeros(()))]
    last: Cells = lax.fori_loop(start, stop, observe, first)
    return last


def _cast_like(new: Any, old: Array) -> Array:
    """Give `new` the shape and type that a choice between it and `old` would have."""
    return jnp.broadcast_to(jnp.asarray(new, jnp.result_type(new, old)), old.shape)


def _without_summary(state: Model) -> Model:
    return state.replace(summary=None)


def _read_tile(array: Array, time: Array | int, first: Array, width: int) -> Cells:
    """Read an array's entries at one time. An axis of length 1 serves any index."""
    sizes = 1, min(width, array.shape[1]), *array.shape[2:]
    corner = time, first, *[0] * (array.ndim - 2)
    tile = lax.dynamic_slice(array, corner, sizes, allow_negative_indices=False)[0]
    streams = slice(None) if len(tile) > 1 else 0
    return [tile[(streams, *index)] for index in np.ndindex(array.shape[2:])]


def _group_cells(cells: Cells, shapes: Sequence[tuple[int, ...]]) -> list[Entries]:
    rest = iter(cells)
    return [pack_entries([next(rest) for _ in np.ndindex(shape)], shape) for shape in shapes]
