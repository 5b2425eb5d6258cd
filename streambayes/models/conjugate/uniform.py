"""The Pareto–uniform model, for values spread evenly from 0 to an unknown bound."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.continuous.pareto import Pareto, UniformPareto, log_excess
from streambayes.distributions.special import log1p_ratio
from streambayes.models.core.inputs import NON_NEGATIVE, Input
from streambayes.models.core.model import Marginals, Model
from streambayes.models.core.priors import NonNegative, if_proper
from streambayes.precision import as_float64
from streambayes.pytree import Pytree


class RunningMaximum(Pytree):
    """The number of values, and the largest of them."""

    count: Numbers
    largest: Numbers


class ParetoUniform(Model):
    """Values spread evenly from 0 to an unknown bound θ.

        x ~ Uniform(0, θ)
        θ ~ Pareto(shape, minimum)

    After n values θ ~ Pareto(shape + n, max(minimum, x₁, …, xₙ)). The default, shape = minimum = 0,
    is p(θ) ∝ 1/θ, which suits any unit.

    Args:
        shape: The shape of the Pareto prior, which counts as that many values.
        minimum: The least that θ can be, which counts as the largest of those values.

    Example:
        >>> import streambayes as sb
        >>> print(sb.update(ParetoUniform(), [19, 40, 42, 60]).posterior().mean())
        80.0
    """

    shape: NonNegative = 0.0
    minimum: NonNegative = 0.0

    name: ClassVar[str] = "uniform"
    summary_depends_on_prior: ClassVar[bool] = False
    inputs = (Input("value", NON_NEGATIVE, "If the values start elsewhere, subtract that."),)

    def empty(self) -> RunningMaximum:
        return RunningMaximum(np.zeros(()), np.zeros(()))

    def observe(self, value: Numbers) -> Any:
        return self.combine(RunningMaximum(1.0, value))

    @in_float64
    def combine(self, other: RunningMaximum) -> Any:
        largest = jnp.maximum(self.summary.largest, other.largest)
        return RunningMaximum(self.summary.count + other.count, largest)

    @property
    def alpha(self) -> Array:
        """The largest value, the prior's included. This is no exponential family: α is no sum."""
        return as_float64(self.posterior().minimum)

    @property
    def nu(self) -> Array:
        """The posterior's shape plus 1, since its density is θ^−ν from α on."""
        return as_float64(self.posterior().shape + 1)

    @in_float64
    def posterior(self) -> Pareto:
        summary = self.summary
        return Pareto(self.shape + summary.count, jnp.maximum(self.minimum, summary.largest))

    def marginals(self) -> Marginals:
        return {"bound": self.posterior()}

    def predictive(self) -> UniformPareto:
        posterior = self.posterior()
        return UniformPareto(posterior.shape, posterior.minimum)

    @in_float64
    def log_evidence(self) -> Array:
        n, largest = self.summary.count, self.summary.largest

        def evidence(shape: Array, minimum: Array) -> Numbers:
            volume = n * jnp.log(jnp.maximum(largest, minimum))
            return -log1p_ratio(n, shape) - shape * log_excess(largest, minimum) - volume

        return if_proper(evidence, self.shape, self.minimum)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return jnp.where(as_float64(value) <= parameters, -jnp.log(parameters), -jnp.inf)

    def draw(self, key: Array, parameters: Array) -> Array:
        return as_float64(parameters) * jax.random.uniform(key)
