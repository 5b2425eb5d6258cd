"""Counts of the failures before a known number of successes."""

from dataclasses import field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, xlog1py

from streambayes.distributions import beta_negative_binomial
from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.negative_binomial import draw_poisson
from streambayes.models.binomial import Trials
from streambayes.models.chance import Chance
from streambayes.models.entry import Entry
from streambayes.models.inputs import COUNT, POSITIVE, Input
from streambayes.models.moments import scaled
from streambayes.models.priors import parameter
from streambayes.precision import as_float64


class BetaNegativeBinomial(Chance):
    """The failures k before r = `known_successes` successes. r need not be whole.

        P(k) = C(k + r − 1, k) · pʳ (1 − p)ᵏ
        p ~ Beta(a, b)

    After n counts p ~ Beta(a + n r, b + Σk). The default, a = b = 1, is uniform. The counts have
    mean m = r (1 − p) / p and variance m + m² / r, so r also serves as a known dispersion.

    >>> import streambayes as sb
    >>> state = sb.update(BetaNegativeBinomial(known_successes=2), [3, 0, 9])
    >>> print(state.posterior().mean())
    0.35
    """

    known_successes: Numbers = field(kw_only=True)

    name: ClassVar[str] = "negative-binomial"

    def __post_init__(self) -> None:
        self._settle(known_successes=parameter("known_successes", self.known_successes, POSITIVE))
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Input("value", COUNT, "Give the failures before the last success."),)

    def empty(self) -> Trials:
        return Trials(*(np.zeros(()) for _ in range(4)))

    def observe(self, value: Numbers) -> Any:
        k, r = as_float64(value), as_float64(self.known_successes)
        return self.combine(Trials(1.0, r, k, beta_negative_binomial.failures_peak(k, r)))

    @in_float64
    def combine(self, other: Trials) -> Any:
        both = self.summary.combine(other)
        # A product, because a fraction added 10⁹ times would drift.
        return both.replace(successes=both.count * self.known_successes)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return scaled(self.summary, weight)

    def predictive(self) -> beta_negative_binomial.BetaNegativeBinomial:
        p = self.posterior()
        return beta_negative_binomial.BetaNegativeBinomial(p.a, p.b, self.known_successes)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        k, r = as_float64(value), as_float64(self.known_successes)
        ways = gammaln(k + r) - gammaln(r) - gammaln(k + 1)
        return ways + r * jnp.log(parameters) + xlog1py(k, -parameters)

    def draw(self, key: Array, parameters: Array) -> Array:
        first, second = jax.random.split(key)
        size = jax.random.gamma(first, as_float64(self.known_successes))
        return draw_poisson(second, size * (1 - parameters) / parameters)

    def _peak(self) -> Numbers:
        return self.summary.peak


ENTRY = Entry(
    (BetaNegativeBinomial,),
    group="Counts",
    about="The chance that a try succeeds, from the failures before so many successes.",
    use_when="Each row counts the failures before --known successes=R successes. R need not be "
    "whole: this is also the model of counts in bursts, with variance mean + mean²/R.",
    parameters="p, the chance of success in one try. The mean count is R (1 − p) / p.",
    prior="a=1,b=1: Beta(a, b), as for bernoulli. The default is uniform.",
    example="--model negative-binomial --value misses --known successes=3 --by player",
)
