"""Traces a model's step on single numbers and vectors, and runs the loop that LLVM makes of it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import jax
import numpy as np

from streambayes.engine import limits
from streambayes.engine.kernels.base import Kernel, OnStart, count_shards
from streambayes.engine.kernels.buffers import EventBuffer
from streambayes.engine.kernels.llvm.loop import Loop
from streambayes.engine.kernels.llvm.lowering import TYPES, UnsupportedError
from streambayes.engine.native import loops, pool
from streambayes.engine.state.layout import Layout
from streambayes.engine.state.summaries import Summaries, capacity_for
from streambayes.io import threads
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.buffer import has_buffer
from streambayes.models.core.model import Model
from streambayes.models.dense.entrywise import can_rewrite, evaluate_entrywise, pack_entries

_MOST_ROW_BYTES = 128
_MOST_PRIOR_BYTES = 1024
_LARGE_BYTES = 2**22
_KEPT_LOOPS = 256
_CHEAP_STEP = 45

Shapes = tuple[tuple[int, ...], ...]


class LlvmKernel(Kernel):
    """Keeps all rows in one NumPy array, and runs as the helper threads' background job."""

    description = "a loop compiled by LLVM"

    def __init__(self, summaries: Summaries, loop: Loop) -> None:
        super().__init__(summaries)
        self._loop, self._prior = loop, Layout.of(summaries.prior).pack(summaries.prior, np)
        self._shapes = [part.shape for part in summaries.prior.inputs]
        self._addresses = 0, 0
        self._shards = _choose_shards(loop)

    def observe(self, buffers: Sequence[EventBuffer], size: int, on_start: OnStart) -> None:
        if not self._owns_rows or size != self.size:
            self._resize(size)
        if not buffers:
            return
        for buffer in buffers:
            # The loop reads bare memory.
            assert [each.shape[1:] for each in buffer.inputs] == self._shapes
        is_small = len(buffers) == 1 and len(buffers[0].slots) < loops.MORSEL_ROWS
        shards = 1 if is_small or not loops.is_compiling() else self._shards
        arguments = self._loop.pack_arguments(*self._addresses, shards, buffers)
        memory = self._loop, self._prior, self._summaries, buffers, arguments
        task = self._loop.address, arguments.buffer_info()[0]
        pool.start_background(*task, shards, memory, on_start)

    def wait_for_room(self) -> None:
        pool.finish_background()

    def _resize(self, size: int) -> None:
        old = self._summaries
        rows, addresses = old.shards[0], self._addresses
        if not self._owns_rows or size > len(rows):
            rows = _allocate_rows(self.read(), size)
            addresses = rows.ctypes.data, self._prior.ctypes.data
        # No call comes between these, so Ctrl-C cannot leave the address of rows that are freed.
        self._summaries = Summaries(old.prior, old.layout, (rows,), size, old.changes)
        self.size, self._owns_rows, self._addresses = size, True, addresses


def _allocate_rows(summaries: Summaries, size: int) -> Floats:
    """Copy the rows into an array with room for `size` slots, and for more to come.

    Pages of zeros take no memory until they are written. So a large table reserves the addresses
    for all that the machine could hold, and is never held twice while it grows.
    """
    row_bytes = summaries.layout.row_bytes
    capacity = capacity_for(size, row_bytes)
    if size * row_bytes > _LARGE_BYTES and not summaries.blank.view(np.int64).any():
        with suppress(MemoryError):
            return summaries.to_rows(max(capacity, limits.default_memory() // row_bytes))
    return summaries.to_rows(capacity)


def _choose_shards(loop: Loop) -> int:
    """Return a shard for each thread, unless there are only two and the step is cheap.

    Picking out a shard's events costs as much as such a step. One core then takes the whole kernel,
    while the other looks up the keys of the next batch.
    """
    count = threads.count()
    return 1 if count <= 2 and loop.step_cost <= _CHEAP_STEP else count_shards(count)


def compile_llvm_loop(prior: Model) -> Loop | None:
    """Return the model's loop, or None if it has none. That depends on its structure alone."""
    whole, row = Layout.of(prior), Layout.of(prior.summary)
    if (
        any(dtype.name not in TYPES for _, dtype in whole.leaf_types)
        or prior.can("change")
        or has_buffer(prior.summary)
    ):
        return None
    weak = tuple(jax.typeof(leaf).weak_type for leaf in jax.tree.leaves(prior))
    return _build_loop(whole, weak, row, tuple(part.shape for part in prior.inputs))


@lru_cache(_KEPT_LOOPS)
def _build_loop(whole: Layout, weak: tuple[bool, ...], row: Layout, inputs: Shapes) -> Loop | None:
    """`weak` marks the prior's Python numbers, which take the type of whatever they meet."""
    leaves = [
        jax.ShapeDtypeStruct(shape, dtype, weak_type=is_weak)  # type: ignore[no-untyped-call,unused-ignore]
        for (shape, dtype), is_weak in zip(whole.leaf_types, weak, strict=True)
    ]
    prior = jax.tree.unflatten(whole.structure, leaves)
    for trace in (_trace_entries, _trace_vectors):
        with suppress(UnsupportedError):
            step, prior_size = trace(prior, row, inputs)
            return Loop(step, prior_size, list(map(math.prod, inputs)))
    return None


def _trace_entries(prior: Model, row: Layout, inputs: Shapes) -> tuple[Any, int]:
    """Trace a small step with every array taken apart, and count the prior's numbers."""
    whole = Layout.of(prior)
    if row.row_bytes > _MOST_ROW_BYTES or whole.row_bytes > _MOST_PRIOR_BYTES:
        raise UnsupportedError("a large summary")

    def step(prior: Model, summary: Any, *event: Any) -> Any:
        return row.pack(prior.replace(summary=row.unpack(summary)).observe(*event))

    shapes = [(whole.row_bytes // 8,), (row.row_bytes // 8,), *inputs]
    packed, *others = map(np.zeros, shapes)
    program = jax.make_jaxpr(step)(prior, *others)
    if not can_rewrite(program) or program.out_avals[0].shape != shapes[1]:
        raise UnsupportedError("more than arithmetic")
    unpacking = jax.make_jaxpr(whole.unpack)(packed)
    sizes = list(map(math.prod, shapes))

    def step_on_numbers(*numbers: Any) -> list[Any]:
        parts = (numbers[start:stop] for start, stop in pairwise([0, *accumulate(sizes)]))
        prior, *rest = map(pack_entries, parts, shapes)
        prior_leaves = evaluate_entrywise(unpacking, [prior])
        return list(evaluate_entrywise(program, [*prior_leaves, *rest])[0])

    return jax.make_jaxpr(step_on_numbers)(*np.zeros(sum(sizes))), sizes[0]


def _trace_vectors(prior: Model, row: Layout, inputs: Shapes) -> tuple[Any, int]:
    """Trace a step on numbers and vectors of float64 as they are, and count the prior's leaves."""
    leaves = jax.tree.leaves(prior)
    # The models that do not merge are filters and fits, which would be traced in vain.
    if any(inputs) or any(each.dtype != np.float64 for each in leaves) or not prior.can("combine"):
        raise UnsupportedError("a vector input, another type, or a model that does not merge")

    def step(prior: Model, summary: Any, *event: Any) -> Any:
        return prior.replace(summary=summary).observe(*event)

    summary = row.unpack(np.zeros(row.row_bytes // 8))
    program = jax.make_jaxpr(step)(prior, summary, *map(np.zeros, inputs))
    if [(each.shape, each.dtype) for each in program.out_avals] != list(row.leaf_types):
        raise UnsupportedError("a step that changes the summary's shape")
    return program, len(leaves)
