"""Counts of the failures before a first success."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import xlog1py

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.beta_negative_binomial import BetaNegativeBinomial
from streambayes.distributions.special import sequence_peak
from streambayes.models.chance import Chance
from streambayes.models.entry import Entry
from streambayes.models.inputs import COUNT, Input
from streambayes.models.moments import scaled
from streambayes.precision import as_float64
from streambayes.pytree import Pytree


class Retries(Pytree):
    count: Numbers
    failures: Numbers

    @property
    def successes(self) -> Numbers:
        return self.count


class BetaGeometric(Chance):
    """The failures before a first success: 0 if the first try succeeds. From tries, subtract 1.

        P(k) = p (1 − p)ᵏ
        p ~ Beta(a, b)

    After n counts p ~ Beta(a + n, b + Σk). The default, a = b = 1, is uniform.

    >>> import streambayes as sb
    >>> print(sb.update(BetaGeometric(), [0, 4, 1]).posterior().mean())
    0.4
    """

    name: ClassVar[str] = "geometric"

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Input("value", COUNT, "Give the failures before the success."),)

    def empty(self) -> Retries:
        return Retries(np.zeros(()), np.zeros(()))

    def observe(self, value: Numbers) -> Any:
        return self.combine(Retries(1.0, value))

    @in_float64
    def combine(self, other: Retries) -> Any:
        return Retries(self.summary.count + other.count, self.summary.failures + other.failures)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return scaled(self.summary, weight)

    def predictive(self) -> BetaNegativeBinomial:
        posterior = self.posterior()
        return BetaNegativeBinomial(posterior.a, posterior.b, 1.0)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return jnp.log(parameters) + xlog1py(as_float64(value), -parameters)

    def draw(self, key: Array, parameters: Array) -> Array:
        return jnp.floor(jax.random.exponential(key) / -jnp.log1p(-as_float64(parameters)))

    def _peak(self) -> Array:
        return sequence_peak(jnp.stack([self.summary.count, self.summary.failures]))


ENTRY = Entry(
    (BetaGeometric,),
    group="Chances",
    about="The chance that a try succeeds, from the failures before each success.",
    use_when="Each row counts the failures before a first success, such as retries: 0 if the "
    'first try succeeded. If the column counts the success too, use --value "tries - 1".',
    parameters="p, the chance of success in one try.",
    prior="a=1,b=1: Beta(a, b), as for bernoulli. The default is uniform.",
    example="--model geometric --value retries --by endpoint",
)
