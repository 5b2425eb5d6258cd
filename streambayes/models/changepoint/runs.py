"""A fixed number of runs, each a guess at where the current segment began."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.vectorised import LONGEST_ARGMIN, argmin
from streambayes.precision import as_float64
from streambayes.pytree import Pytree

MIN_RUNS, MAX_RUNS = 8, LONGEST_ARGMIN

_PROTECTED_EVENTS = 4
"""A run is kept at least this long, since it pays for learning before it can gain."""


class Runs(Pytree):
    """The runs of one key. A run is the events from some first one on.

    Each field but `leader` has an entry for each run.
    """

    weights: Numbers
    firsts: Numbers
    """The number of each one's first event, from 1. No two are equal."""
    times: Numbers
    """The time of that event, or else its number."""
    summaries: Any
    leader: Numbers
    """The index of the run with the greatest weight."""

    @classmethod
    def empty(cls, size: int, summary: Any) -> Self:
        summaries = jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], size, 0), summary)
        long_ago = -np.arange(size, dtype=np.float64) - _PROTECTED_EVENTS
        return cls(np.zeros(size), long_ago, np.zeros(size), summaries, np.zeros(()))

    def take_leader(self, each: Any) -> Any:
        """Return the leader's entry in one of the fields."""
        return jax.tree.map(lambda leaf: _take(leaf, as_float64(self.leader)), each)

    def start_run(self, first: Numbers, time: Numbers, summary: Any, weight: Numbers) -> Self:
        """Put a new run in place of the least likely. The others share the rest of the weight."""
        weakest = argmin(self.weights + (first - self.firsts < _PROTECTED_EVENTS))
        new = self.firsts == _take(self.firsts, weakest)
        return self.replace(
            weights=jnp.where(new, weight, (1 - weight) * self.weights),
            firsts=jnp.where(new, first, self.firsts),
            times=jnp.where(new, time, self.times),
            summaries=_select_runs(new, summary, self.summaries),
        )

    def update(self, observe: Callable[[Any], Any], taken: Array, likelihoods: Array) -> Self:
        """Reweigh the runs by an event, and add it to those that have `taken` it."""
        weights = self.weights * likelihoods
        return self.replace(
            weights=weights / weights.sum(),
            summaries=_select_runs(taken, jax.vmap(observe)(self.summaries), self.summaries),
            leader=as_float64(argmin(-weights)),
        )


def fast_min(values: Array) -> Array:
    """Return the least of `values`, to 12 digits."""
    return _take(values, argmin(values))


def _take(array: Numbers, place: Array) -> Array:
    index = place.astype(np.int64)
    entry: Array = lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)
    return entry


def _select_runs(flags: Array, chosen: Any, others: Any) -> Any:
    """Take `chosen` for the flagged runs, and `others` for the rest."""

    def each(one: Numbers, other: Array) -> Array:
        return jnp.where(flags.reshape(-1, *[1] * (other.ndim - 1)), one, other)

    return jax.tree.map(each, chosen, others)
