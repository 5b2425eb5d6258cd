"""The compiled steps of the prequential kernel: record the state history, then predict from it.

A history is one array, since XLA would copy one of several at every step. It holds the table's
rows, then the row that each step met, and last a spare one for the steps that learn nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.engine.kernels.base import report_change
from streambayes.engine.kernels.xla import Carry, Fuse
from streambayes.engine.state.layout import Layout
from streambayes.models.core.model import Model
from streambayes.models.exponential_family.predictive import FamilyPredictive
from streambayes.pytree import put_entry, take_entry

RUN = 2**12
"""Predictions are made for this many steps at a time, to stay in the cache."""
_SMALL_ROW, _STRIDE = 4, 4


def _for_each_prior(function: Callable[[Model, Any], Any], priors: Model, rows: Any) -> Any:
    """Map over the priors. One goes without `vmap`, which takes both branches of a conditional."""
    if len(priors.summary.count) > 1:
        return jax.vmap(function)(priors, rows)
    result = function(*jax.tree.map(lambda leaf: leaf[0], (priors, rows)))
    return jax.tree.map(lambda leaf: leaf[None], result)


@partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=4)
def record_states(
    fuse: Fuse,
    layout: Layout,
    finds_changes: bool,
    priors: Model,
    history: Array,
    rows: Array,
    *steps: Any,
) -> Any:
    """Return the history, the rows after the steps and, if wanted, `report_change` after each.

    `steps` are their count, the slots that they read, those that they write, and their inputs.
    """
    table_rows, is_small = len(rows), rows[0].size <= _SMALL_ROW and len(history) > RUN
    # The loop's own bookkeeping costs half as much as a small model's step.
    stride = _STRIDE if is_small else 1

    def loop(priors: Model, carry: Carry, count: int, *columns: Array) -> Any:
        slots, targets, *inputs = (each.reshape(-1, stride, *each.shape[1:]) for each in columns)

        def record(member: int, group: Array, history: Array) -> Array:
            row = take_entry(history, take_entry(slots, group)[member])
            return put_entry(history, table_rows + member + stride * group, row)

        def learn(member: int, group: Array, history: Array, reports: Array | None) -> Carry:
            def observe(prior: Model, row: Array) -> Any:
                event = (take_entry(values, group)[member] for values in inputs)
                state = prior.replace(summary=layout.unpack(row))
                state = state.replace(summary=state.observe(*event))
                return layout.pack(state.summary), report_change(state) if finds_changes else None

            step = member + stride * group
            row, report = _for_each_prior(observe, priors, take_entry(history, table_rows + step))
            reports = None if reports is None else put_entry(reports, step, report[0])
            return put_entry(history, take_entry(targets, group)[member], row), reports

        def take_group(group: Array, carry: Carry) -> Carry:
            for member in range(stride):
                history = fuse(partial(record, member))(group, carry[0])
                carry = fuse(partial(learn, member))(group, history, carry[1])
            return carry

        return lax.fori_loop(0, lax.div(count + stride - 1, stride), take_group, carry)

    reports = jnp.full((len(steps[1]), 3), np.nan) if finds_changes else None
    start = lax.dynamic_update_slice_in_dim(history, rows, 0, 0), reports
    history, reports = fuse(loop)(priors, start, *steps)
    return history, history[:table_rows], reports


@partial(jax.jit, static_argnums=(0, 1, 2), compiler_options={"xla_cpu_prefer_vector_width": 512})
def predict_steps(
    layout: Layout,
    in_full: bool,
    length: int,
    priors: Model,
    history: Array,
    count: int,
    *inputs: Array,
) -> Any:
    """Predict at least `count` steps from the states that they met, `length` at a time."""
    if (size := len(inputs[0])) <= length:
        return _predict(layout, in_full, priors, history[-size - 1 : -1], *inputs)

    def run(start: Any) -> Any:
        met = lax.dynamic_slice_in_dim(history, len(history) - size - 1 + start, length)
        given = (lax.dynamic_slice_in_dim(values, start, length) for values in inputs)
        return _predict(layout, in_full, priors, met, *given)

    def with_run(number: Array, whole: Any) -> Any:
        put = partial(lax.dynamic_update_slice_in_dim, start_index=number * length, axis=1)
        return jax.tree.map(put, whole, run(number * length))

    blank = jax.tree.map(
        lambda part: jnp.zeros((part.shape[0], size, *part.shape[2:]), part.dtype),
        jax.eval_shape(run, 0),
    )
    return lax.fori_loop(0, (count + length - 1) // length, with_run, blank)


@partial(jax.jit, static_argnums=(0, 1))
def _predict(layout: Layout, in_full: bool, priors: Model, met: Array, *inputs: Array) -> Any:
    def predict_one(prior: Model, summary: Any, value: Array, *given: Array) -> Any:
        predictive: Any = prior.replace(summary=summary).predictive(*given)
        found = {"log_score": predictive.log_prob(value)}
        if not in_full or prior.inputs[0].shape:
            return found
        if (labels := prior.inputs[0].labels) is not None:
            return found | {"chances": jnp.exp(predictive.log_prob(jnp.arange(len(labels))))}
        if isinstance(predictive, FamilyPredictive):
            predictive = predictive.tabulated()
        return found | {"predictive": predictive, "mean": predictive.mean()}

    def predict_all(prior: Model, summaries: Any) -> Any:
        return jax.vmap(partial(predict_one, prior))(summaries, *inputs)

    before = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), layout.unpack(met))
    return _for_each_prior(predict_all, priors, before)
