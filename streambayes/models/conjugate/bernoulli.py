"""The beta–Bernoulli model, for events that succeed or fail."""

from typing import Any, ClassVar

import jax
from jax import Array
from jax.scipy.special import xlog1py, xlogy

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.discrete.bounded import Bernoulli
from streambayes.models.conjugate.base import BetaPriorModel
from streambayes.models.core.inputs import BINARY, Input
from streambayes.models.core.summary import Sums
from streambayes.precision import as_float64
from streambayes.spelling import LazyText


class Outcomes(Sums):
    """The number of events, and how many of them succeeded."""

    successes: Numbers

    @property
    def failures(self) -> Numbers:
        return self.count - self.successes


class BetaBernoulli(BetaPriorModel):
    """Outcomes of 1 or 0, with one chance of success.

        x ~ Bernoulli(p)
        p ~ Beta(a, b)

    After s successes and f failures, p ~ Beta(a + s, b + f), and the evidence of the sequence is
    B(a + s, b + f) / B(a, b). The default, a = b = 1, is uniform.

    Args:
        a: The prior's first shape, which counts as that many successes.
        b: The prior's second shape, which counts as that many failures.

    Example:
        >>> import numpy as np, streambayes as sb
        >>> state = sb.update(BetaBernoulli(), [1] * 118 + [0] * 11)
        >>> print(state.posterior().a, state.posterior().b, f"{np.exp(state.log_evidence()):.6e}")
        119.0 12.0 2.891533e-18
    """

    name: ClassVar[str] = "bernoulli"
    inputs = (Input("value", BINARY, LazyText("For counts, use {model}.", model="poisson")),)

    def empty(self) -> Outcomes:
        return Outcomes.empty()

    def observe(self, value: Numbers) -> Any:
        return self.combine(Outcomes(1.0, value))

    def predictive(self) -> Bernoulli:
        posterior = self.posterior()
        return Bernoulli(posterior.a, posterior.b)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        value = as_float64(value)
        return xlogy(value, parameters) + xlog1py(1 - value, -parameters)

    def draw(self, key: Array, parameters: Array) -> Array:
        return as_float64(jax.random.bernoulli(key, parameters))
