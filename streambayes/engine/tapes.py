"""The compiled steps that note summaries on a tape, and that predict from it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from streambayes.engine.kernel import Mark, entry_at, with_entry
from streambayes.engine.layout import Layout
from streambayes.models.family_predictive import Predictive
from streambayes.models.model import Model

RUN = 2**12
_SMALL_ROW, _STRIDE = 4, 4


def _for_each(function: Callable[[Model, Any], Any], priors: Model, rows: Any) -> Any:
    """One prior goes without `vmap`, which would take both branches of every conditional."""
    if len(priors.summary.count) > 1:
        return jax.vmap(function)(priors, rows)
    result = function(*jax.tree.map(lambda leaf: leaf[0], (priors, rows)))
    return jax.tree.map(lambda leaf: leaf[None], result)


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=3)
def noted(mark: Mark, layout: Layout, priors: Model, tape: Array, rows: Array, *steps: Any) -> Any:
    """The tape, and the rows after the steps.

    A tape holds the rows, then the row that each step met, then a spare one. It is one array,
    since XLA would copy one of several at every step. The padding's targets are the spare row.
    """
    held, is_small = len(rows), rows[0].size <= _SMALL_ROW and len(tape) > RUN
    # The loop's own bookkeeping costs half as much as a small model's step.
    stride = _STRIDE if is_small else 1

    def loop(priors: Model, tape: Array, count: int, *columns: Array) -> Any:
        slots, targets, *inputs = (each.reshape(-1, stride, *each.shape[1:]) for each in columns)

        def note(member: int, group: Array, tape: Array) -> Array:
            row = entry_at(tape, entry_at(slots, group)[member])
            return with_entry(tape, held + member + stride * group, row)

        def learn(member: int, group: Array, tape: Array) -> Array:
            def observed(prior: Model, row: Array) -> Any:
                event = (entry_at(values, group)[member] for values in inputs)
                return layout.pack(prior.replace(summary=layout.unpack(row)).observe(*event))

            row = _for_each(observed, priors, entry_at(tape, held + member + stride * group))
            return with_entry(tape, entry_at(targets, group)[member], row)

        def take(group: Array, tape: Array) -> Array:
            for member in range(stride):
                tape = mark(partial(learn, member))(group, mark(partial(note, member))(group, tape))
            return tape

        return lax.fori_loop(0, lax.div(count + stride - 1, stride), take, tape)

    tape = mark(loop)(priors, lax.dynamic_update_slice_in_dim(tape, rows, 0, 0), *steps)
    return tape, tape[:held]


@partial(jax.jit, static_argnums=(0, 1, 2), compiler_options={"xla_cpu_prefer_vector_width": 512})
def answers(
    layout: Layout,
    in_full: bool,
    length: int,
    priors: Model,
    tape: Array,
    count: int,
    *inputs: Array,
) -> Any:
    """For at least `count` steps. A large block goes in runs, to stay in the cache."""
    if (size := len(inputs[0])) <= length:
        return _predicted(layout, in_full, priors, tape[-size - 1 : -1], *inputs)

    def run(start: Any) -> Any:
        met = lax.dynamic_slice_in_dim(tape, len(tape) - size - 1 + start, length)
        given = (lax.dynamic_slice_in_dim(values, start, length) for values in inputs)
        return _predicted(layout, in_full, priors, met, *given)

    def with_run(number: Array, whole: Any) -> Any:
        put = partial(lax.dynamic_update_slice_in_dim, start_index=number * length, axis=1)
        return jax.tree.map(put, whole, run(number * length))

    blank = jax.tree.map(
        lambda part: jnp.zeros((part.shape[0], size, *part.shape[2:]), part.dtype),
        jax.eval_shape(run, 0),
    )
    return lax.fori_loop(0, (count + length - 1) // length, with_run, blank)


@partial(jax.jit, static_argnums=(0, 1))
def _predicted(layout: Layout, in_full: bool, priors: Model, met: Array, *inputs: Array) -> Any:
    def one(prior: Model, summary: Any, value: Array, *given: Array) -> Any:
        predictive: Any = prior.replace(summary=summary).predictive(*given)
        found = {"log_score": predictive.log_prob(value)}
        if not in_full or prior.inputs[0].shape:
            return found
        if (labels := prior.inputs[0].labels) is not None:
            return found | {"chances": jnp.exp(predictive.log_prob(jnp.arange(len(labels))))}
        predictive = predictive.tabulated() if isinstance(predictive, Predictive) else predictive
        return found | {"predictive": predictive, "mean": predictive.mean()}

    before = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), layout.unpack(met))
    return _for_each(lambda prior, met: jax.vmap(partial(one, prior))(met, *inputs), priors, before)
