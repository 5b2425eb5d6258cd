"""Scores of how well each run predicted an event, by the segment model's own predictive."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.models.changepoint.runs import Runs
from streambayes.models.core.model import Model, marginal_names
from streambayes.pytree import Pytree

MEMORY = 1000
"""About how many of the latest events a scorer learns from."""
_LESSER_MOVE = 2 - 2 * math.sqrt(3) / math.pi
"""The mean of the lesser of two successive squared moves, in standard normal noise."""
_LARGEST_TERM = 25
"""The most that one event adds to the dispersion's sum, as a multiple of the dispersion."""
_DISPERSION_MARGIN = 4
"""Over √n, this is as much excess dispersion as n counts of the model itself often show."""


class Scores(NamedTuple):
    """What a scorer makes of an event, and its own state afterwards."""

    bits: Array
    """Each run's log loss over the best run's, in bits, times the event's weight."""
    taken: Array
    """Whether each run's summary takes the event in, or leaves it out as an outlier."""
    scorer: "RunScorer"
    calibration: Any


class Dispersion(Pytree):
    """How many times more variance a key's counts have than their model allows.

    It is measured by the lesser of each two successive moves of the Pearson residual. A burst makes
    two long moves in a row, but a change of level makes one, and so adds nothing.
    """

    count: Numbers
    total: Numbers
    last: Numbers
    last_move: Numbers

    @classmethod
    def empty(cls) -> Self:
        return cls(*(np.zeros(()) for _ in range(4)))

    @property
    def factor(self) -> Array:
        """The dispersion, less what chance may explain, and at least 1."""
        margin = _DISPERSION_MARGIN / jnp.sqrt(or_one(self.count))
        return jnp.maximum(self.total / or_one(self.count) - margin, 1.0)

    def add(self, residual: Array) -> Self:
        """Return the dispersion after a residual. One that does not exist counts as 0."""
        residual = jnp.where(jnp.isfinite(residual), jnp.clip(residual, -1e100, 1e100), 0.0)
        move, kept = (residual - self.last) ** 2, 1 - 1 / MEMORY
        lesser = jnp.minimum(move, self.last_move) / _LESSER_MOVE
        term = jnp.minimum(lesser, _LARGEST_TERM * self.factor)
        return type(self)(kept * self.count + 1, kept * self.total + term, residual, move)


class RunScorer(Pytree):
    """Scores an event by each run's posterior predictive. A subclass may learn from the events.

    Under an improper prior a short run has no predictive. It falls back on that of the likeliest
    run, made as vague as it would be after one event for each parameter.

    A count is worth 1 / dispersion events, as in a quasi-likelihood, or every burst would be a
    segment.
    """

    def empty_calibration(self, prior: Model, runs: int) -> Any:
        """Return what is learned of how the events depart from the model, before any event."""
        value = prior.inputs[0]
        is_count = value.support.whole and value.support.high > 1
        return Dispersion.empty() if is_count and not value.shape and not value.labels else None

    def score(
        self, prior: Model, runs: Runs, event: Sequence[Numbers], calibration: Any, most_bits: Array
    ) -> Scores:
        """Score an event. It is an outlier to a run that is over `most_bits` behind the best."""

        def log_loss(summary: Any) -> Array:
            predictive = prior.replace(summary=summary).predictive(*event[1:])
            return predictive.log_prob(event[0]) / -math.log(2)

        parameters, each = len(marginal_names(prior)), runs.summaries
        leader = prior.replace(summary=runs.take_leader(each))
        fallback = _thin(leader, parameters)
        together = jax.tree.map(lambda many, one: jnp.concat([many, one[None]]), each, fallback)
        bits = jax.vmap(log_loss)(together)
        own, fallback_bits = bits[:-1], bits[-1]
        uses_fallback = jnp.isnan(own)
        best = jnp.where(uses_fallback, jnp.inf, own).min()
        fallback_bits = jnp.where(jnp.isnan(fallback_bits), best, fallback_bits)
        bits = jnp.clip(jnp.where(uses_fallback, fallback_bits, own), -1e300, 1e300)
        bits -= bits.min()
        if calibration is not None:
            expected: Any = leader.predictive(*event[1:])
            calibration = calibration.add((event[0] - expected.mean()) / expected.sd())
            # Where no outliers are allowed, the model is taken at its word.
            bits /= jnp.where(most_bits < np.inf, calibration.factor, 1.0)
        taken = uses_fallback | (each.count < parameters) | (bits <= most_bits)
        return Scores(bits, taken, self, calibration)


def _thin(state: Model, events: int) -> Any:
    """Return a state's summary, decayed to be worth at most so many events."""
    if not state.can("decay"):
        return state.summary
    return state.decay(jnp.minimum(events / or_one(state.summary.count), 1.0))
