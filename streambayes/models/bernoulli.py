"""Events that succeed or fail."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import xlog1py, xlogy

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.bernoulli import Bernoulli
from streambayes.distributions.special import sequence_peak
from streambayes.models.chance import Chance
from streambayes.models.entry import Entry
from streambayes.models.inputs import BINARY, Input
from streambayes.models.moments import scaled
from streambayes.precision import as_float64
from streambayes.pytree import Pytree


class Outcomes(Pytree):
    count: Numbers
    successes: Numbers

    @property
    def failures(self) -> Numbers:
        return self.count - self.successes


class BetaBernoulli(Chance):
    """Outcomes of 1 or 0, with one chance of success.

        x ~ Bernoulli(p)
        p ~ Beta(a, b)

    After s successes and f failures, p ~ Beta(a + s, b + f), and the evidence of the sequence is
    B(a + s, b + f) / B(a, b). The default, a = b = 1, is uniform.

    >>> import streambayes as sb
    >>> state = sb.update(BetaBernoulli(), [1] * 118 + [0] * 11)
    >>> print(state.posterior().a, state.posterior().b, f"{np.exp(state.log_evidence()):.6e}")
    119.0 12.0 2.891533e-18
    """

    name: ClassVar[str] = "bernoulli"

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Input("value", BINARY, "For counts, use --model poisson."),)

    def empty(self) -> Outcomes:
        return Outcomes(np.zeros(()), np.zeros(()))

    def observe(self, value: Numbers) -> Any:
        return self.combine(Outcomes(1.0, value))

    @in_float64
    def combine(self, other: Outcomes) -> Any:
        return Outcomes(self.summary.count + other.count, self.summary.successes + other.successes)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return scaled(self.summary, weight)

    def predictive(self) -> Bernoulli:
        posterior = self.posterior()
        return Bernoulli(posterior.a, posterior.b)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        value = as_float64(value)
        return xlogy(value, parameters) + xlog1py(1 - value, -parameters)

    def draw(self, key: Array, parameters: Array) -> Array:
        return as_float64(jax.random.bernoulli(key, parameters))

    def _peak(self) -> Array:
        return sequence_peak(jnp.stack([self.summary.successes, self.summary.failures]))


ENTRY = Entry(
    (BetaBernoulli,),
    group="Chances",
    about="The chance that an event succeeds.",
    use_when="Each row is a yes or a no: a click, a conversion, a late flight.",
    parameters="p, the chance of a 1.",
    prior="a=1,b=1: Beta(a, b), as if a successes and b failures had been seen. The default is "
    "uniform.",
    example='--model bernoulli --value "arr_delay > 15" --by origin',
)
