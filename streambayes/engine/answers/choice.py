"""Thompson sampling: draws from the posterior of each key that is offered, and takes the best."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from jax import Array

from streambayes.distributions.arrays import validate_integer
from streambayes.distributions.host.small_batches import finish_draws, prepare_draws
from streambayes.distributions.univariate import Univariate
from streambayes.engine.answers.rows import NewRows
from streambayes.engine.answers.states import KeyStates
from streambayes.engine.results.blocks import concat_trees
from streambayes.errors import DataError, LimitError, UsageError
from streambayes.io.arrays import Mask, Positions
from streambayes.io.batches import iter_batches
from streambayes.io.columns.key_text import decode_keys
from streambayes.io.columns.names import require_column
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.model import Model
from streambayes.spelling import opt

MOST_OFFERED = 100_000
MOST_OFFERED_WITH_PROBABILITY = 1000
_REPETITIONS = 1000
"""The choices that a probability is counted over. Its standard error is at most 0.016."""
_SECONDARY = ("variance", "slope", "run_length")
"""The parameters that are not what a model estimates in the first place."""
_SEEDS = 2**53


@dataclass(frozen=True)
class ChoiceOptions:
    """How to choose. `Engine.choose` says what each option means."""

    parameter: str | None = None
    lower_is_better: bool = False
    seed: int | None = None
    probability: bool = False

    def __post_init__(self) -> None:
        if self.seed is not None:
            validate_integer("seed", self.seed, 0)


@dataclass(frozen=True)
class Choice:
    """The row that Thompson sampling chose, among those that were offered.

    Args:
        key: The row's cells in the columns that the key is made of, to send back with the reward.
        position: The row's place, from 0.
        n: The events that its key has had.
        probability: The probability with which it was chosen, if that was asked for.

    Example:
        >>> import streambayes as sb
        >>> sb.Engine("bernoulli", value="x", by="arm").choose({"arm": ["only"]})
        Choice(key={'arm': 'only'}, position=0, n=0, probability=None)
    """

    key: dict[str, Any]
    position: int
    n: int
    probability: float | None = None


class Target(NamedTuple):
    """What is drawn for each key."""

    parameter: str | None
    """None stands for the linear predictor at each row's features."""
    has_proper_prior: bool


def choose(
    rows: NewRows, states: KeyStates, target: Target, options: ChoiceOptions
) -> tuple[int, int, float | None]:
    """Return the chosen row's position, its key's events, and any probability of that choice."""
    random = np.random.default_rng(options.seed)
    sign, times = -1 if options.lower_is_better else 1, rows.times.values if rows.times else None

    def repeat(count: int) -> tuple[Positions, Floats]:
        seeds = random.random(rows.size)
        blocks = list(states.map(_describe, (target, count), [seeds, *rows.inputs], times))
        numbers, prepared = concat_trees(blocks) if blocks[1:] else blocks[0]
        events, weights, estimates, is_proper, is_vague = numbers.T
        draws = np.where(is_proper, finish_draws(prepared, random, (count, rows.size)), estimates)
        return pick_best(sign * draws, is_vague > 0, weights, random), events

    (position,), events = repeat(1)
    probability = None
    if options.probability:
        # The choice that was made counts too. So the share is never 0, and its inverse, which
        # weights a logged reward, has no bias where the probability is well above 1 / count.
        again = np.count_nonzero(repeat(_REPETITIONS - 1)[0] == position)
        probability = (1 + int(again)) / _REPETITIONS
    return int(position), round(events[position]), probability


def pick_best(
    draws: Floats, is_vague: Mask, counts: Floats, random: np.random.Generator
) -> Positions:
    """Return the place of the largest draw along the last axis. Ties are broken at random.

    An arm `is_vague` if its posterior says too little to draw from, as under an improper prior. Its
    draw is then its estimate, or NaN. It also wins outright with probability 1 / (2 + n² / N),
    where n of all N `counts` are its own. For a new arm that is ½, as a flat prior would have it.
    An arm whose rewards never differ gets a share of the choices that falls towards 0.

    >>> pick_best(np.array([[1.0, 3, 2]]), np.zeros(3, bool), np.ones(3), np.random.default_rng(0))
    array([1])
    """
    if is_vague.any():
        chance = 1 / (2 + counts**2 / np.maximum(counts.sum(-1, keepdims=True), 1))
        wins = is_vague & (random.random(draws.shape) < chance)
        draws = np.where(wins, np.inf, np.fmax(draws, -np.inf))
    is_best = draws == draws.max(-1, keepdims=True)
    places: Positions = (is_best * (1 + random.random(draws.shape))).argmax(-1)
    return places


def read_offer(offered: Any, options: ChoiceOptions) -> pa.RecordBatch:
    """Return a caller's table as one batch. In a dict, a single value holds for every row."""
    if isinstance(offered, Mapping):
        size = next((len(cells) for cells in offered.values() if not _is_single(cells)), 1)
        offered = {
            n: [cells] * size if _is_single(cells) else cells for n, cells in offered.items()
        }
    batches, size = [], 0
    for batch in iter_batches(offered):
        batches.append(batch)
        require_offer(max(size := size + len(batch), 1), options)
    return pa.concat_batches(batches) if batches[1:] else batches[0]


def _is_single(cells: Any) -> bool:
    return isinstance(cells, str | bytes) or not isinstance(cells, Sized)


def require_offer(size: int, options: ChoiceOptions) -> None:
    """Raise unless a choice can be made among so many rows."""
    if not size:
        raise DataError("No key is offered. Give a row for each key to choose among.")
    most = MOST_OFFERED_WITH_PROBABILITY if options.probability else MOST_OFFERED
    if size > most:
        kind = "A choice with its probability" if options.probability else "A choice"
        raise LimitError(f"{kind} is among {most:,} keys at most. Offer fewer.")


def require_complete(rows: NewRows) -> None:
    """Raise unless each row has all its inputs, and a key of its own."""
    if rows.used is not None and not rows.used.all():
        raise DataError(f"Row {rows.used.argmin() + 1} of those offered lacks a feature or a time.")
    if not rows.keys and rows.size > 1:
        raise UsageError(f"A choice is among keys, and this model has none. Give it {opt.by}.")
    first: dict[Any, int] = {}
    keys = zip(*(decode_keys(key).to_pylist() for key in rows.keys), strict=True)
    for row, key in enumerate(keys, 1):
        if first.setdefault(key, row) != row:
            raise DataError(f"Rows {first[key]} and {row} offer the same key. Offer each once.")


def find_parameter(wanted: str | None, names: Sequence[str], model: str) -> str:
    """Return the parameter that is `wanted`, or else the one that the model is about."""
    if not names:
        raise UsageError(f"{model} has seen no category yet. List them with {opt.categories}.")
    if wanted is not None:
        return wanted if wanted in names else require_column(wanted[:200], names, "parameter")
    main = [name for name in names if name not in _SECONDARY] or names
    if len(main) > 1:
        shown = ", ".join(names[:20]) + ", …" * (len(names) > 20)
        raise UsageError(f"Say which `parameter` of {model} should be the best: {shown}.")
    return main[0]


def _describe(
    setting: tuple[Target, int], state: Model, events: Array, seed: Array, *features: Array
) -> tuple[Array, Any]:
    """Return the numbers that `choose` needs of one key, and its draws or what they come from."""
    (parameter, has_proper_prior), count = setting
    key = jax.random.key((seed * _SEEDS).astype(np.int64))
    if parameter is None and not state.can("predictor"):
        # The coefficients come first in the posterior, and any intercept is the first of them.
        vector, joint = state.parameter_vector, state.posterior()
        size = len(vector.entries if vector else next(iter(state.marginals())))
        design = jnp.append(1.0, features[0])[-size:]
        drawn = joint.sample(key, (count,)), joint.mean(), joint.sd()
        prepared, estimate, spread = (each[..., :size] @ design for each in drawn)
        is_proper = ~jnp.isnan(prepared).any()
    else:
        one = state.predictor(*features) if parameter is None else _marginal(state, parameter)
        (prepared, is_proper), estimate, spread = (
            prepare_draws(one, key, count),
            one.mean(),
            one.sd(),
        )
    is_vague = ~(is_proper & (has_proper_prior | jnp.isfinite(spread)))
    weight = state.measures().get("n_effective", events)
    weight = jnp.where(jnp.isnan(weight), events, weight)
    # Without even an estimate, as at a level that it has never met, a key is as good as new.
    weight = jnp.where(is_proper | ~jnp.isnan(estimate), weight, 0.0)
    return jnp.stack([events, weight, estimate, is_proper, is_vague]), prepared


def _marginal(state: Model, parameter: str) -> Univariate:
    return next(
        marginal if isinstance(name, str) else marginal.entry(name.index(parameter))
        for name, marginal in state.marginals().items()
        if parameter in ((name,) if isinstance(name, str) else name)
    )
