"""Waits for things that happen at a steady rate."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.gamma import Gamma
from streambayes.distributions.lomax import Lomax
from streambayes.distributions.special import gamma_log_moment
from streambayes.models.entry import Entry
from streambayes.models.inputs import NON_NEGATIVE, Input
from streambayes.models.moments import carry
from streambayes.models.priors import if_proper
from streambayes.models.rate import Rate
from streambayes.precision import as_float64
from streambayes.pytree import Pytree


class Waits(Pytree):
    count: Numbers
    total: Numbers
    total_low: Numbers
    """What rounding left out of `total`."""


class GammaExponential(Rate):
    """Waiting times with one rate, which is 1 over their mean.

        x ~ Exponential(λ)
        λ ~ Gamma(shape, rate)

    After n waits λ ~ Gamma(shape + n, rate + Σx). The default, shape = rate = 0, is p(λ) ∝ 1/λ,
    which suits any unit of time.

    >>> import streambayes as sb
    >>> state = sb.update(GammaExponential(), [1, 2, 5, 8])
    >>> print(state.posterior().mean(), f"{state.predictive().sf(16):.4f}")
    0.25 0.0625
    """

    name: ClassVar[str] = "exponential"

    @property
    def inputs(self) -> tuple[Input, ...]:
        advice = "For values that may be negative, use --model normal."
        return (Input("value", NON_NEGATIVE, advice),)

    def empty(self) -> Waits:
        return Waits(*(np.zeros(()) for _ in range(3)))

    def observe(self, value: Numbers) -> Any:
        return self.combine(Waits(1.0, value, 0.0))

    @in_float64
    def combine(self, other: Waits) -> Any:
        seen = self.summary
        total, low = carry(seen.total, seen.total_low + other.total_low + other.total)
        return Waits(seen.count + other.count, total, low)

    @property
    def alpha(self) -> Array:
        """Σx with the prior's share, for the natural parameter −λ."""
        return as_float64(self.posterior().rate)

    @property
    def nu(self) -> Array:
        """The posterior's shape less 1, since its density is λ^ν · exp(−αλ)."""
        return as_float64(self.posterior().shape - 1)

    @in_float64
    def posterior(self) -> Gamma:
        return Gamma(self.shape + self.summary.count, self.rate + self.summary.total)

    def predictive(self) -> Lomax:
        posterior = self.posterior()
        return Lomax(posterior.shape, posterior.rate)

    @in_float64
    def log_evidence(self) -> Array:
        seen = self.summary
        return if_proper(
            lambda shape, rate: gamma_log_moment(shape, rate, seen.count, seen.total),
            self.shape,
            self.rate,
        )

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return jnp.log(parameters) - parameters * as_float64(value)

    def draw(self, key: Array, parameters: Array) -> Array:
        return jax.random.exponential(key) / as_float64(parameters)


ENTRY = Entry(
    (GammaExponential,),
    group="Waits",
    about="The rate at which things happen, from the waits between them.",
    use_when="Each row is the time until something that is as likely at any moment.",
    parameters="rate, which is 1 over the mean wait.",
    prior="shape=0,rate=0: Gamma(shape, rate), as if shape waits had summed to rate. The "
    "default is ∝ 1/rate, which suits any unit and has no evidence.",
    example="--model exponential --value seconds_between --by queue",
)
