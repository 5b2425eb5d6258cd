"""What the models of waits share, some of which had not ended when they were recorded."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.gamma import Gamma
from streambayes.distributions.special import gamma_log_moment
from streambayes.models.inputs import BINARY, Input
from streambayes.models.moments import carry, scaled
from streambayes.models.priors import if_proper
from streambayes.models.rate import Rate
from streambayes.precision import as_float64
from streambayes.pytree import Pytree

CENSORED = Input("censored", BINARY, "Give 1 where the wait had not ended yet.", default=0.0)


def watched(wait: Array, limit: Numbers, limited: Numbers) -> tuple[Array, Array]:
    """A wait as recorded, and its mark of censoring. Where `limited`, watching ends at `limit`."""
    censored = (as_float64(limited) > 0) & (wait > limit)
    return jnp.where(censored, limit, wait), as_float64(censored)


class Waits(Pytree):
    count: Numbers
    censored: Numbers
    total: Numbers
    total_low: Numbers
    """What rounding left out of `total`."""

    @property
    def ended(self) -> Numbers:
        return self.count - self.censored


class Waiting(Rate):
    """A gamma prior on the rate of exponential waits, and their summary."""

    def empty(self) -> Waits:
        return Waits(*(np.zeros(()) for _ in range(4)))

    @in_float64
    def combine(self, other: Waits) -> Any:
        seen = self.summary
        total, low = carry(seen.total, seen.total_low + other.total_low + other.total)
        return Waits(seen.count + other.count, seen.censored + other.censored, total, low)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return scaled(self.summary, weight)

    @property
    def alpha(self) -> Array:
        """The sum of the waits with the prior's share, for the natural parameter −λ."""
        return as_float64(self.posterior().rate)

    @property
    def nu(self) -> Array:
        """The posterior's shape less 1, since its density is λ^ν · exp(−αλ)."""
        return as_float64(self.posterior().shape - 1)

    @in_float64
    def posterior(self) -> Gamma:
        return Gamma(self.shape + self.summary.ended, self.rate + self.summary.total)

    @in_float64
    def log_evidence(self) -> Array:
        seen = self.summary
        return if_proper(
            lambda shape, rate: gamma_log_moment(shape, rate, seen.ended, seen.total),
            self.shape,
            self.rate,
        )
