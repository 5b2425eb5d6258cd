"""The two pure functions that advance a state: `update` with a batch, `merge` with a state."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from streambayes.distributions.arrays import Numbers, is_traced
from streambayes.errors import UsageError
from streambayes.models.core.batches import present_rows, require_valid, to_columns, valid_rows
from streambayes.models.core.model import Model
from streambayes.precision import float64_mode
from streambayes.pytree import mask_tree, select_tree

State = TypeVar("State", bound=Model)

_BATCH_SIZES = (16, 256, 4096, 65536)
"""Outside a trace, batches are cut and padded to these lengths, since each length compiles."""
_COSTLY_BATCH_SIZES = (1024,)


@float64_mode
def update(
    state: State,
    batch: Any,
    *,
    trials: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    features: ArrayLike | None = None,
    time: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    **inputs: Any,
) -> State:
    """Return the state after the events of a batch, taken in order.

    An event with a NaN is missing, and is skipped. For any input but the value, a single number
    serves every event.

    Args:
        state: A model, before or after earlier events.
        batch: An array of values, or a tuple or mapping of the model's inputs.
        trials: For a binomial model, each event's number of tries.
        exposure: For a Poisson model, the span that each event covers.
        censored: For waits and lifetimes, 1 where the wait had not yet ended.
        features: For a regression, a row of numbers for each event.
        time: For a model that drifts or forgets, each event's time as a number.
        cluster: For a clustered model, each event's cluster as a number.
        **inputs: For a model of your own, its other inputs by name.

    Raises:
        DataError: An event is outside the model's support. If the batch is traced nothing can be
            raised, and the summary becomes NaN.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(sb.BetaBinomial(), [3, np.nan, 4], trials=10)
        >>> print(state.summary.count, state.alpha, state.nu)
        2.0 8.0 22.0
    """
    named = {"trials": trials, "exposure": exposure, "censored": censored, "features": features}
    named |= {"time": time, "cluster": cluster}
    inputs |= {name: column for name, column in named.items() if column is not None}
    _require_single(state)
    state.verify()
    columns = to_columns(state, batch, inputs)
    if not is_traced(columns):
        require_valid(state, columns)
    sizes = _COSTLY_BATCH_SIZES if state.is_costly else _BATCH_SIZES
    for piece in [columns] if is_traced((state, columns)) else _pad_batches(columns, sizes):
        state = state.replace(summary=_observe_all(state, piece))
    return state


@float64_mode
def merge(state: State, other: State) -> State:
    """Return the state that has seen the events of two states, with their prior counted once.

    Args:
        state: A state of a model that has `combine`.
        other: A state of the same model and prior.

    Raises:
        UsageError: The models or priors differ. If the priors are traced nothing can be raised, and
            the summary becomes NaN.

    Example:
        >>> import streambayes as sb
        >>> prior = sb.BetaBernoulli(a=2, b=2)
        >>> print(sb.merge(sb.update(prior, [1, 1]), sb.update(prior, [1, 0])).posterior().mean())
        0.625
    """
    _require_single(state)
    _require_single(other)
    refusal = f"Only states with one prior can be merged, but {type(state).__name__}"
    if type(state) is not type(other):
        raise UsageError(f"{refusal} is not {type(other).__name__}.")
    if not state.can("combine"):
        raise UsageError(f"{type(state).__name__} cannot be merged: it has no combine method.")
    same: Numbers = True
    for name in [name for name in state.__dataclass_fields__ if name != "summary"]:
        mine, theirs = getattr(state, name), getattr(other, name)
        equal = _trees_equal(mine, theirs)
        if not is_traced(equal) and not equal:
            raise UsageError(f"{refusal} has {name} {mine} in one and {theirs} in the other.")
        same &= equal
    return state.replace(summary=_combine(state, other.summary, same))


def require_state(state: Model) -> None:
    """Raise `UsageError` unless this is a model."""
    if not isinstance(state, Model):
        raise UsageError(f"A state is a model such as sb.BetaBernoulli(), but this is {state!r}.")


def _require_single(state: Model) -> None:
    """Raise `UsageError` unless this is the state of one key, and not a batch of states."""
    require_state(state)
    if shape := np.shape(state.summary.count):
        raise UsageError(f"This is a batch of states, of shape {shape}. Use jax.vmap.")


def _trees_equal(first: Any, second: Any) -> Numbers:
    """Compare two pytrees by structure and value. The result is traced if either is."""
    mine, theirs = jax.tree.leaves(first), jax.tree.leaves(second)
    if len({jax.tree.structure(first), jax.tree.structure(second)}) > 1:
        return False
    xp = jnp if is_traced((mine, theirs)) else np
    return xp.all(xp.asarray([xp.array_equal(x, y) for x, y in zip(mine, theirs, strict=True)]))


def _pad_batches(columns: Sequence[Numbers], sizes: Sequence[int]) -> Iterator[list[Numbers]]:
    """Cut columns into batches whose lengths are among `sizes`, padding with missing events."""
    for start in range(0, len(columns[0]), sizes[-1]):
        piece = [column[start : start + sizes[-1]] for column in columns]
        spare = next(size for size in sizes if size >= len(piece[0])) - len(piece[0])
        yield [np.concatenate([c, np.full((spare, *c.shape[1:]), np.nan)]) for c in piece]


def observe_if(state: Model, use: Array, event: Sequence[Array]) -> Any:
    """Return the summary after the event if `use` holds, and otherwise as it is."""
    if state.is_costly:
        # A skipped row that would end a block must not set off its fit.
        return lax.cond(use, lambda: state.observe(*event), lambda: state.summary)
    return select_tree(use, state.observe(*event), state.summary)


def fill_skipped(state: Model, columns: Sequence[Array], usable: Array) -> list[Array]:
    """Put a value from the support into each row that will be skipped.

    Such a row is still computed, and a NaN in it would reach the gradient.
    """
    return [
        jnp.where(
            usable[:, None] if spec.shape else usable,
            column,
            min(max(1.0, spec.support.low), spec.support.high),
        )
        for spec, column in zip(state.inputs, columns, strict=True)
    ]


@jax.jit
def _observe_all(state: Model, columns: Sequence[Array]) -> Any:
    """Observe each valid row in turn. One that is present but invalid makes the summary NaN."""

    def step(summary: Any, row: tuple[Array, list[Array]]) -> tuple[Any, None]:
        return observe_if(state.replace(summary=summary), *row), None

    usable = valid_rows(state, columns)
    summary, _ = lax.scan(step, state.summary, (usable, fill_skipped(state, columns, usable)))
    return mask_tree(jnp.any(present_rows(columns) & ~usable), summary)


@jax.jit
def _combine(state: Model, other: Any, same_prior: Array) -> Any:
    return mask_tree(jnp.logical_not(same_prior), state.combine(other))
