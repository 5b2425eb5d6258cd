"""How well each candidate for the current segment foresaw an event, under any conjugate model."""

import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.models.model import Model
from streambayes.pytree import Pytree


class Judge(Pytree):
    """Scores an event by each run's posterior predictive. A subclass may learn from the events.

    Under an improper prior a short run has no predictive. It borrows that of the likeliest run,
    made as vague as it would be after one event for each parameter.
    """

    def score(
        self, prior: Model, runs: Any, leader: Any, event: Sequence[Numbers]
    ) -> tuple[Self, Array, Array]:
        """This judge afterwards, each run's surprise, and the runs too short to know an outlier.

        `runs` holds summaries along its first axis, and `leader` is the likeliest one's.
        A surprise is −log₂ of the likelihood, plus a shared number that leaves none negative.
        """

        def surprise(summary: Any) -> Array:
            predictive = prior.replace(summary=summary).predictive(*event[1:])
            return predictive.log_prob(event[0]) / -math.log(2)

        parameters = len(jax.eval_shape(_placeholders, prior))
        lender = _thinned(prior.replace(summary=leader), parameters)
        together = jax.tree.map(lambda many, one: jnp.concat([many, one[None]]), runs, lender)
        bits = jax.vmap(surprise)(together)
        own, lent = bits[:-1], bits[-1]
        borrows = jnp.isnan(own)
        lent = jnp.where(jnp.isnan(lent), jnp.where(borrows, jnp.inf, own).min(), lent)
        bits = jnp.clip(jnp.where(borrows, lent, own), -1e300, 1e300)
        return self, bits - bits.min(), borrows | (runs.count < parameters)

    def worth(self) -> Numbers:
        """How many independent events one event is worth."""
        return 1.0


def _thinned(state: Model, events: int) -> Any:
    if not state.can("decay"):
        return state.summary
    return state.decay(jnp.minimum(events / or_one(state.summary.count), 1.0))


def _placeholders(state: Model) -> list[None]:
    """One for each parameter that a snapshot reports."""
    return [None for key in state.marginals() for _ in ([key] if isinstance(key, str) else key)]
