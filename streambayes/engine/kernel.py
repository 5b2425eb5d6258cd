"""The compiled loop that gives each event to the summary in its slot."""

from collections.abc import Sequence
from functools import partial

import jax
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from streambayes.engine.layout import Blocks, Layout
from streambayes.engine.parcels import Parcel
from streambayes.models.model import Model

_WARM_EVENTS = 256
_CACHE_BYTES = 2**22


def observe_parcel(prior: Model, layout: Layout, blocks: Blocks, parcel: Parcel) -> Blocks:
    """`blocks` after the parcel's events, in order. It takes over their memory."""
    updated: Blocks = _kernel(prior, layout, blocks, parcel.count, parcel.slots, parcel.inputs)[0]
    return updated


@partial(jax.jit, static_argnames="layout", donate_argnames="blocks")
def _kernel(
    prior: Model, layout: Layout, blocks: Blocks, count: int, slots: Array, inputs: Sequence[Array]
) -> tuple[Blocks, Array]:
    # Unmarked, XLA runs all but the smallest loop bodies an operation at a time.
    loop = _loop(prior, layout, blocks, count, slots, inputs)
    marked: tuple[Blocks, Array] = set_xla_metadata(  # type: ignore[no-untyped-call]
        loop, xla_cpu_small_call="true", inlineable="false"
    )
    return marked


@partial(jax.jit, static_argnames="layout")
def _loop(
    prior: Model, layout: Layout, blocks: Blocks, count: int, slots: Array, inputs: Sequence[Array]
) -> tuple[Blocks, Array]:
    def observe(i: Array, blocks: Blocks) -> Blocks:
        slot = _at(slots, i)
        state = prior.replace(summary=layout.unpack(tuple(_at(block, slot) for block in blocks)))
        rows = layout.pack(state.observe(*(_at(values, i) for values in inputs)))
        return tuple(
            lax.dynamic_update_index_in_dim(block, row, slot, 0, allow_negative_indices=False)
            for block, row in zip(blocks, rows, strict=True)
        )

    def warm_then_observe(run: Array, carry: tuple[Blocks, Array]) -> tuple[Blocks, Array]:
        # A bare loop of reads has many cache misses in flight at once; `observe` has two or three.
        # The result is returned only so that the reads are not optimised away.
        blocks, checksum = carry
        start = run * _WARM_EVENTS
        stop = lax.min(start + _WARM_EVENTS, count)

        def warm(i: Array, checksum: Array) -> Array:
            return checksum + _at(blocks[0], _at(slots, i))[0]

        checksum = lax.fori_loop(start, stop, warm, checksum)
        blocks, checksum = lax.optimization_barrier((blocks, checksum))
        return lax.fori_loop(start, stop, observe, blocks), checksum

    nothing = lax.full((), 0, blocks[0].dtype)
    if len(blocks[0]) * layout.row_bytes <= _CACHE_BYTES:
        return lax.fori_loop(0, count, observe, blocks), nothing
    runs = (count + _WARM_EVENTS - 1) // _WARM_EVENTS
    result: tuple[Blocks, Array] = lax.fori_loop(0, runs, warm_then_observe, (blocks, nothing))
    return result


def _at(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)
