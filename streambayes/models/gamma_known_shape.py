"""Positive amounts from a gamma distribution of known shape."""

from dataclasses import field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.gamma import Gamma
from streambayes.distributions.gamma_ratio import GammaRatio
from streambayes.distributions.special import gamma_occam, pooling_loss, remainder
from streambayes.models.inputs import POSITIVE, Input
from streambayes.models.moments import carry, scaled
from streambayes.models.priors import if_proper, parameter
from streambayes.models.rate import Rate
from streambayes.precision import as_float64
from streambayes.pytree import Pytree


class Amounts(Pytree):
    count: Numbers
    total: Numbers
    total_low: Numbers
    """What rounding left out of `total`."""
    peak: Numbers
    """The highest log likelihood, less a constant an event. Σ log x cancels for a large shape."""


class GammaKnownShape(Rate):
    """Gamma values whose shape, k = `known_shape`, is known. Their mean is k over the rate.

        x ~ Gamma(k, λ)
        λ ~ Gamma(shape, rate)

    After n values λ ~ Gamma(shape + n k, rate + Σx). The default, shape = rate = 0, is
    p(λ) ∝ 1/λ, which suits any unit.

    >>> import streambayes as sb
    >>> print(sb.update(GammaKnownShape(known_shape=3), [1, 2, 5, 4]).posterior().mean())
    1.0
    """

    known_shape: Numbers = field(kw_only=True)

    name: ClassVar[str] = "gamma"

    def __post_init__(self) -> None:
        self._settle(known_shape=parameter("known_shape", self.known_shape, POSITIVE))
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (
            Input("value", POSITIVE, "For amounts that may be 0, use --model hurdle-lognormal."),
        )

    def empty(self) -> Amounts:
        return Amounts(*(np.zeros(()) for _ in range(4)))

    def observe(self, value: Numbers) -> Any:
        return self.combine(Amounts(1.0, value, 0.0, -jnp.log(as_float64(value))))

    @in_float64
    def combine(self, other: Amounts) -> Any:
        seen = self.summary
        loss = self.known_shape * pooling_loss(seen.count, seen.total, other.count, other.total)
        total, low = carry(seen.total, seen.total_low + other.total_low + other.total)
        return Amounts(seen.count + other.count, total, low, seen.peak + (other.peak - loss))

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return scaled(self.summary, weight)

    @property
    def alpha(self) -> Array:
        """Σx with the prior's share, for the natural parameter −λ."""
        return as_float64(self.posterior().rate)

    @property
    def nu(self) -> Array:
        """The count with the prior's share: the posterior's density is λ^(kν) · exp(−αλ)."""
        return as_float64((self.posterior().shape - 1) / self.known_shape)

    @in_float64
    def posterior(self) -> Gamma:
        seen = self.summary
        return Gamma(self.shape + self.known_shape * seen.count, self.rate + seen.total)

    @in_float64
    def predictive(self) -> GammaRatio:
        posterior = self.posterior()
        scale = self.known_shape * (posterior.rate / or_one(posterior.shape))
        return GammaRatio(self.known_shape, posterior.shape, scale, 1.0)

    @in_float64
    def log_evidence(self) -> Array:
        seen, k = self.summary, self.known_shape
        peak = seen.peak - seen.count * remainder(k)
        return if_proper(
            lambda shape, rate: peak + gamma_occam(shape, rate, k * seen.count, seen.total),
            self.shape,
            self.rate,
        )

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return Gamma(self.known_shape, parameters).log_prob(value)

    def draw(self, key: Array, parameters: Array) -> Array:
        return jax.random.gamma(key, as_float64(self.known_shape)) / parameters
