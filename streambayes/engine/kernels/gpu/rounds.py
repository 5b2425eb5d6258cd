"""The GPU's loop for models that depend on order: rounds, each of which takes many keys."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.engine.kernels.base import collect_changes, report_change
from streambayes.engine.kernels.buffers import EventBuffer
from streambayes.engine.kernels.gpu.rows import observe_rows, pad_slots, take_rows, write_rows
from streambayes.engine.kernels.gpu.schedule import Block
from streambayes.engine.kernels.xla import Carry
from streambayes.engine.native.memory import aligned_empty
from streambayes.engine.state.layout import Layout
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.model import Model
from streambayes.pytree import put_entry


def run_block(
    prior: Model, layout: Layout, table: Array, events: EventBuffer, block: Block
) -> tuple[Array, tuple[Floats, ...]]:
    """Apply a block to the table, whose memory it takes over. Return it, and any change points."""
    (rounds, keys), width = block.events.shape, block.shape[1]
    inputs = [aligned_empty((*block.shape, *x.shape[1:]), np.float64) for x in events.inputs]
    for laid, values in zip(inputs, events.inputs, strict=True):
        laid[:rounds, :keys] = values[block.events]
        # A real event, or a model that searches might search the padding in vain.
        laid[:rounds, keys:] = values[0]
    lengths = np.pad(block.lengths, (0, width - keys))
    slots, *sent = jax.device_put((pad_slots(block.slots, width), lengths, inputs), table.device)
    rows, reports = _run_rounds(prior, layout, take_rows(table, slots), *sent)
    table = write_rows(table, slots, rows)
    if reports is None:
        return table, ()
    reports = jax.device_get(reports)[:rounds, :keys].reshape(-1, 3)
    return table, collect_changes(prior, events.take(block.events.ravel()), reports)


@partial(jax.jit, static_argnames="layout", donate_argnames="rows")
def _run_rounds(
    prior: Model, layout: Layout, rows: Array, lengths: Array, inputs: Sequence[Array]
) -> Carry:
    @jax.vmap
    def report(row: Array) -> Array:
        return report_change(prior.replace(summary=layout.unpack(row)))

    def run_round(step: Array, carry: Carry) -> Carry:
        (rows, reports), takes_part = carry, (step < lengths)[:, None]
        after = observe_rows(prior, layout, rows, [values[step] for values in inputs])
        if reports is not None:
            reports = put_entry(reports, step, jnp.where(takes_part, report(after), jnp.nan))
        return jnp.where(takes_part, after, rows), reports

    nothing = jnp.full((*inputs[0].shape[:2], 3), jnp.nan) if prior.can("change") else None
    result: Carry = lax.fori_loop(0, lengths[0], run_round, (rows, nothing))
    return result
