"""A fixed number of guesses at where the current segment began."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.precision import as_float64
from streambayes.pytree import Pytree

FEWEST_RUNS, MOST_RUNS = 8, 4096

_SHELTERED_EVENTS = 4
"""A new run pays for learning its parameters before it can gain from them."""


class Runs(Pytree):
    """Each array but `leader` has an entry for each run: the events from some first one on."""

    weights: Numbers
    firsts: Numbers
    """The number of each one's first event, from 1. No two are equal."""
    times: Numbers
    """The time of that event, or else its number."""
    summaries: Any
    leader: Numbers
    """The place of the greatest weight."""

    @classmethod
    def empty(cls, size: int, summary: Any) -> Self:
        summaries = jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], size, 0), summary)
        long_ago = -np.arange(size, dtype=np.float64) - _SHELTERED_EVENTS
        return cls(np.zeros(size), long_ago, np.zeros(size), summaries, np.zeros(()))

    def of_leader(self, each: Any) -> Any:
        """The leader's entry in one of the fields."""
        return jax.tree.map(lambda leaf: _entry(leaf, as_float64(self.leader)), each)

    def with_new(self, first: Numbers, time: Numbers, summary: Any, weight: Numbers) -> Self:
        """With a new run in place of the least likely. The others share the rest of the weight."""
        weakest = _place_of_least(self.weights + (first - self.firsts < _SHELTERED_EVENTS))
        new = self.firsts == _entry(self.firsts, weakest)
        return self.replace(
            weights=jnp.where(new, weight, (1 - weight) * self.weights),
            firsts=jnp.where(new, first, self.firsts),
            times=jnp.where(new, time, self.times),
            summaries=_where(new, summary, self.summaries),
        )

    def after(self, observe: Callable[[Any], Any], taken: Array, likelihoods: Array) -> Self:
        """After an event, which goes into the summaries of those runs that have `taken` it."""
        weights = self.weights * likelihoods
        return self.replace(
            weights=weights / weights.sum(),
            summaries=_where(taken, jax.vmap(observe)(self.summaries), self.summaries),
            leader=as_float64(_ranks(weights).max() & (MOST_RUNS - 1)),
        )


def least(values: Array) -> Array:
    """The least of `values`, to 12 digits. None may be negative."""
    return _entry(values, _place_of_least(values))


def _place_of_least(values: Array) -> Array:
    return _ranks(values).min() & (MOST_RUNS - 1)


def _ranks(values: Array) -> Array:
    """Integers in the order of `values`, none negative, with each one's place in its last bits.

    They are far quicker to reduce than floats, among which `min` and `argmin` look out for NaN.
    """
    return (lax.bitcast_convert_type(values, np.int64) & -MOST_RUNS) | jnp.arange(len(values))


def _entry(array: Numbers, place: Array) -> Array:
    index = place.astype(np.int64)
    entry: Array = lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)
    return entry


def _where(flags: Array, chosen: Any, others: Any) -> Any:
    def each(one: Numbers, other: Array) -> Array:
        return jnp.where(flags.reshape(-1, *[1] * (other.ndim - 1)), one, other)

    return jax.tree.map(each, chosen, others)
