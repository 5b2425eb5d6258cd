"""Counts of successes out of so many trials."""

from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, xlog1py, xlogy

from streambayes.distributions import beta_binomial
from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.special import binomial_peak, pooling_loss
from streambayes.models.chance import Chance
from streambayes.models.entry import Entry
from streambayes.models.inputs import COUNT, Input, Rule
from streambayes.models.moments import scaled
from streambayes.models.priors import condition
from streambayes.precision import as_float64
from streambayes.pytree import Pytree


class Trials(Pytree):
    count: Numbers
    successes: Numbers
    failures: Numbers
    peak: Numbers
    """The highest log likelihood. Σ log C(n, k) would serve, but cancels for large n."""

    def combine(self, other: "Trials") -> "Trials":
        n, m = self.successes + self.failures, other.successes + other.failures
        loss = pooling_loss(self.successes, n, other.successes, m)
        loss += pooling_loss(self.failures, n, other.failures, m)
        return Trials(
            self.count + other.count,
            self.successes + other.successes,
            self.failures + other.failures,
            self.peak + (other.peak - loss),
        )


class BetaBinomial(Chance):
    """Rows of k successes in n trials, with one chance of success.

        k ~ Binomial(n, p)
        p ~ Beta(a, b)

    After s successes and f failures in all, p ~ Beta(a + s, b + f). The evidence is
    Π C(nᵢ, kᵢ) · B(a + s, b + f) / B(a, b). The default, a = b = 1, is uniform.

    >>> import streambayes as sb
    >>> state = sb.update(BetaBinomial(), [2], trials=[10])
    >>> print(np.round(state.posterior().interval(0.95), 7), state.predictive(trials=100).mean())
    [0.0602177 0.5177559] 25.0
    """

    name: ClassVar[str] = "binomial"

    @property
    def inputs(self) -> tuple[Input, ...]:
        advice = "Give the number of successes, not their share."
        return Input("value", COUNT, advice), Input("trials", COUNT)

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (Rule(lambda value, trials: value <= trials, "no more successes than trials"),)

    def empty(self) -> Trials:
        return Trials(*(np.zeros(()) for _ in range(4)))

    def observe(self, value: Numbers, trials: Numbers) -> Any:
        k, n = as_float64(value), as_float64(trials)
        return self.combine(Trials(1.0, k, n - k, binomial_peak(k, n)))

    @in_float64
    def combine(self, other: Trials) -> Any:
        return self.summary.combine(other)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return scaled(self.summary, weight)

    def predictive(self, trials: Any = 1) -> beta_binomial.BetaBinomial:
        """The successes in `trials` more tries."""
        posterior, trials = self.posterior(), condition("trials", trials, COUNT)
        return beta_binomial.BetaBinomial(posterior.a, posterior.b, trials)

    def log_likelihood(self, parameters: Array, value: Numbers, trials: Numbers) -> Array:
        k, n = as_float64(value), as_float64(trials)
        ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
        return ways + xlogy(k, parameters) + xlog1py(n - k, -parameters)

    def draw(self, key: Array, parameters: Array, trials: Numbers) -> Array:
        return jax.random.binomial(key, as_float64(trials), parameters)

    def _peak(self) -> Numbers:
        return self.summary.peak


ENTRY = Entry(
    (BetaBinomial,),
    group="Chances",
    about="The chance that a trial succeeds, from rows that count many trials.",
    use_when="Each row has a number of successes and, in --trials, a number of tries.",
    parameters="p, the chance of success in one trial.",
    prior="a=1,b=1: Beta(a, b), as if a successes and b failures had been seen. The default is "
    "uniform.",
    example="--model binomial --value clicks --trials impressions --by headline",
)
