"""Values spread evenly from 0 to an unknown bound."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.pareto import Pareto, UniformPareto, log_excess
from streambayes.distributions.special import log1p_ratio
from streambayes.models.entry import Entry
from streambayes.models.inputs import NON_NEGATIVE, Input
from streambayes.models.model import Marginals, Model
from streambayes.models.priors import if_proper, parameter
from streambayes.precision import as_float64
from streambayes.pytree import Pytree


class Largest(Pytree):
    count: Numbers
    largest: Numbers


class ParetoUniform(Model):
    """Uniform values, with a prior as if `shape` of them had been seen, the largest `minimum`.

        x ~ Uniform(0, θ)
        θ ~ Pareto(shape, minimum)

    After n values θ ~ Pareto(shape + n, max(minimum, x₁, …, xₙ)). The default, shape = minimum
    = 0, is p(θ) ∝ 1/θ, which suits any unit.

    >>> import streambayes as sb
    >>> print(sb.update(ParetoUniform(), [19, 40, 42, 60]).posterior().mean())
    80.0
    """

    shape: Numbers = 0.0
    minimum: Numbers = 0.0

    name: ClassVar[str] = "uniform"

    def __post_init__(self) -> None:
        self._settle(
            shape=parameter("shape", self.shape, NON_NEGATIVE),
            minimum=parameter("minimum", self.minimum, NON_NEGATIVE),
        )
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Input("value", NON_NEGATIVE, "If the values start elsewhere, subtract that."),)

    def empty(self) -> Largest:
        return Largest(np.zeros(()), np.zeros(()))

    def observe(self, value: Numbers) -> Any:
        return self.combine(Largest(1.0, value))

    @in_float64
    def combine(self, other: Largest) -> Any:
        seen = self.summary
        return Largest(seen.count + other.count, jnp.maximum(seen.largest, other.largest))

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
        seen = self.summary
        return Pareto(self.shape + seen.count, jnp.maximum(self.minimum, seen.largest))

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


ENTRY = Entry(
    (ParetoUniform,),
    group="Measurements",
    about="The bound of values that are spread evenly from 0.",
    use_when="Each row is as likely anywhere from 0 to a limit that you do not know, such as a "
    "wait for a timer or a serial number. A single outlier sets the answer.",
    parameters="bound, the upper limit.",
    prior="shape=0,minimum=0: Pareto(shape, minimum), as if shape values had been seen, the "
    "largest of them minimum. The default is ∝ 1/bound, which suits any unit and has no evidence.",
    example="--model uniform --value serial --by factory",
)
