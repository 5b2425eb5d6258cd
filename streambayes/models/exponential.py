"""Waits for things that happen at a steady rate."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.censored import CensoredLomax
from streambayes.models.entry import Entry
from streambayes.models.inputs import BINARY, NON_NEGATIVE, Input
from streambayes.models.priors import condition
from streambayes.models.waits import CENSORED, Waiting, Waits, watched
from streambayes.precision import as_float64


class GammaExponential(Waiting):
    """Waiting times with one rate, which is 1 over their mean.

        x ~ Exponential(λ)
        λ ~ Gamma(shape, rate)

    After n waits λ ~ Gamma(shape + n, rate + Σx). The default, shape = rate = 0, is p(λ) ∝ 1/λ,
    which suits any unit of time.

    A wait with `censored` = 1 had not ended when it was recorded. Its likelihood is P(X > x), so it
    adds to Σx but not to n. The reason that watching stopped must say nothing of the wait.

    >>> import streambayes as sb
    >>> state = sb.update(GammaExponential(), [1, 2, 5, 8])
    >>> print(state.posterior().mean(), f"{state.predictive().sf(16):.4f}")
    0.25 0.0625
    >>> print(sb.update(state, [4], censored=[1]).posterior().mean())
    0.2
    """

    name: ClassVar[str] = "exponential"

    @property
    def inputs(self) -> tuple[Input, ...]:
        advice = "For values that may be negative, use --model normal."
        return Input("value", NON_NEGATIVE, advice), CENSORED

    def observe(self, value: Numbers, censored: Numbers = 0.0) -> Any:
        return self.combine(Waits(1.0, censored, value, 0.0))

    def densities(self) -> Any:
        return self.summary.ended

    def predictive(self, censored: Any = 0) -> CensoredLomax:
        """The next wait, in full. `censored` changes only `log_prob`, to that of a longer wait."""
        posterior = self.posterior()
        return CensoredLomax(
            posterior.shape, posterior.rate, condition("censored", censored, BINARY)
        )

    def log_likelihood(self, parameters: Array, value: Numbers, censored: Numbers = 0.0) -> Array:
        return (1 - as_float64(censored)) * jnp.log(parameters) - parameters * as_float64(value)

    def draw(self, key: Array, parameters: Array, censored: Numbers = 0.0) -> tuple[Array, Array]:
        wait = jax.random.exponential(key) / as_float64(parameters)
        return watched(wait, self.rate / or_one(self.shape), censored)


ENTRY = Entry(
    (GammaExponential,),
    group="Waits",
    about="The rate at which things happen, from the waits between them.",
    use_when="Each row is the time until something that is as likely at any moment. If some "
    "waits had not ended when they were recorded, mark those with a 1 in --censored.",
    parameters="rate, which is 1 over the mean wait.",
    prior="shape=0,rate=0: Gamma(shape, rate), as if shape waits had summed to rate. The "
    "default is ∝ 1/rate, which suits any unit and has no evidence.",
    example="--model exponential --value seconds_between --by queue",
)
