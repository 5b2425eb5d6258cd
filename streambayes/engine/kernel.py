"""The compiled loop that gives each event to the summary in its slot."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from streambayes.engine.layout import Layout
from streambayes.engine.parcels import Parcel
from streambayes.models.model import Model

_WARM_EVENTS = 256
_CACHE_BYTES = 2**22
_SMALL_ROW_BYTES = 32


def observe_parcel(prior: Model, layout: Layout, rows: Array, parcel: Parcel) -> Array:
    """`rows` after the parcel's events, in order. It takes over their memory.

    The last row must belong to no key: it takes the event that pads an odd count.
    """
    updated: Array = _kernel(prior, layout, rows, parcel.count, parcel.slots, parcel.inputs)[0]
    return updated


@partial(jax.jit, static_argnames="layout", donate_argnames="rows")
def _kernel(
    prior: Model, layout: Layout, rows: Array, count: int, slots: Array, inputs: Sequence[Array]
) -> tuple[Array, Array]:
    # Unmarked, XLA runs all but the smallest loop bodies an operation at a time.
    loop = _loop(prior, layout, rows, count, slots, inputs)
    marked: tuple[Array, Array] = set_xla_metadata(  # type: ignore[no-untyped-call]
        loop, xla_cpu_small_call="true", inlineable="false"
    )
    return marked


@partial(jax.jit, static_argnames="layout")
def _loop(
    prior: Model, layout: Layout, rows: Array, count: int, slots: Array, inputs: Sequence[Array]
) -> tuple[Array, Array]:
    # The loop's own bookkeeping costs as much as a small model's step, so those go in pairs.
    stride = 2 if layout.row_bytes <= _SMALL_ROW_BYTES else 1
    grouped = [array.reshape(-1, stride, *array.shape[1:]) for array in (slots, *inputs)]
    steps, run_steps = lax.div(count + stride - 1, stride), _WARM_EVENTS // stride

    def observe(step: Array, rows: Array) -> Array:
        group = [_at(array, step) for array in grouped]
        for member in range(stride):
            slot, *event = (array[member] for array in group)
            state = prior.replace(summary=layout.unpack(_at(rows, slot)))
            row = layout.pack(state.observe(*event))
            rows = lax.dynamic_update_index_in_dim(rows, row, slot, 0, allow_negative_indices=False)
        return rows

    def warm_then_observe(run: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # A bare gather has many cache misses in flight at once; `observe` has two or three.
        # Its sum is returned only so that the reads are not optimised away.
        rows, checksum = carry
        ahead = _at(slots.reshape(-1, _WARM_EVENTS), run)
        read = rows.at[ahead, 0].get(mode="clip", wrap_negative_indices=False).sum()
        start, stop = run * run_steps, lax.min((run + 1) * run_steps, steps)
        # Unless the loop seems to depend on the reads, XLA copies the table to keep them apart.
        start = lax.select(read == read, start, lax.min(start, stop))
        return lax.fori_loop(start, stop, observe, rows), checksum + read

    nothing = lax.full((), 0, np.float64)
    if len(rows) * layout.row_bytes <= _CACHE_BYTES:
        return lax.fori_loop(0, steps, observe, rows), nothing
    runs = lax.div(steps + run_steps - 1, run_steps)
    result: tuple[Array, Array] = lax.fori_loop(0, runs, warm_then_observe, (rows, nothing))
    return result


def _at(array: Array, index: Array) -> Array:
    """An index past the end gives the last entry, here and in an update."""
    entry: Array = lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)
    return entry
