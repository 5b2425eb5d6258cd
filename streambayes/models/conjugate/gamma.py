"""The model of positive amounts from a gamma distribution of known shape."""

from dataclasses import field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.gamma import Gamma
from streambayes.distributions.continuous.gamma_powers import GammaRatio
from streambayes.distributions.special import gamma_occam, remainder, shared_rate_deviance
from streambayes.models.conjugate.base import GammaPriorModel
from streambayes.models.core.inputs import POSITIVE, Input
from streambayes.models.core.priors import Positive
from streambayes.models.core.summary import Sums, two_sum
from streambayes.precision import as_float64
from streambayes.spelling import LazyText


class GammaTotals(Sums):
    """The number of values and their sum. The model combines them, since `peak` needs its shape."""

    total: Numbers
    total_low: Numbers
    """What rounding left out of `total`."""
    peak: Numbers
    """The log likelihood at the best rate, without the term that depends only on the count and k.

    It is kept in place of Σ log x, from which the evidence would lose its digits if k is large.
    """


class GammaKnownShape(GammaPriorModel):
    """Gamma values of known shape k. Their mean is k over the rate.

        x ~ Gamma(k, λ)
        λ ~ Gamma(shape, rate)

    After n values λ ~ Gamma(shape + n k, rate + Σx). The default, shape = rate = 0, is p(λ) ∝ 1/λ,
    which suits any unit.

    Args:
        shape: The shape of the gamma prior.
        rate: The rate of the gamma prior.
        known_shape: The shape k of the values' own distribution.

    Example:
        >>> import streambayes as sb
        >>> print(sb.update(GammaKnownShape(known_shape=3), [1, 2, 5, 4]).posterior().mean())
        1.0
    """

    known_shape: Positive = field(kw_only=True)

    name: ClassVar[str] = "gamma"
    inputs = (
        Input(
            "value",
            POSITIVE,
            LazyText("For amounts that may be 0, use {model}.", model="hurdle-lognormal"),
        ),
    )

    def empty(self) -> GammaTotals:
        return GammaTotals.empty()

    def observe(self, value: Numbers) -> Any:
        return self.combine(GammaTotals(1.0, value, 0.0, -jnp.log(as_float64(value))))

    @in_float64
    def combine(self, other: GammaTotals) -> Any:
        summary = self.summary
        loss = shared_rate_deviance(summary.count, summary.total, other.count, other.total)
        total, low = two_sum(summary.total, summary.total_low + other.total_low + other.total)
        peak = summary.peak + (other.peak - self.known_shape * loss)
        return GammaTotals(summary.count + other.count, total, low, peak)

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
        summary = self.summary
        return Gamma(self.shape + self.known_shape * summary.count, self.rate + summary.total)

    @in_float64
    def predictive(self) -> GammaRatio:
        posterior = self.posterior()
        scale = self.known_shape * (posterior.rate / or_one(posterior.shape))
        return GammaRatio(self.known_shape, posterior.shape, scale, 1.0)

    def _log_evidence(self, shape: Array, rate: Array) -> Numbers:
        summary, k = self.summary, self.known_shape
        peak = summary.peak - summary.count * remainder(k)
        return peak + gamma_occam(shape, rate, k * summary.count, summary.total)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return Gamma(self.known_shape, parameters).log_prob(value)

    def draw(self, key: Array, parameters: Array) -> Array:
        return jax.random.gamma(key, as_float64(self.known_shape)) / parameters
