"""The negative binomial and geometric models, for counts of the failures before a success."""

from dataclasses import field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, xlog1py

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.discrete import unbounded
from streambayes.distributions.discrete.unbounded import draw_poisson
from streambayes.models.conjugate.base import BetaPriorModel
from streambayes.models.conjugate.binomial import Trials
from streambayes.models.core.inputs import COUNT, Input
from streambayes.models.core.priors import Positive
from streambayes.models.core.summary import Sums
from streambayes.precision import as_float64


class BetaNegativeBinomial(BetaPriorModel):
    """Counts of the failures k before r successes, with one chance of success.

        P(k) = C(k + r − 1, k) · pʳ (1 − p)ᵏ
        p ~ Beta(a, b)

    After n counts p ~ Beta(a + n r, b + Σk). The default, a = b = 1, is uniform. The counts have
    mean m = r (1 − p) / p and variance m + m² / r, so r also serves as a known dispersion.

    Args:
        a: The prior's first shape, which counts as that many successes.
        b: The prior's second shape, which counts as that many failures.
        known_successes: The number of successes r, which need not be whole.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(BetaNegativeBinomial(known_successes=2), [3, 0, 9])
        >>> print(state.posterior().mean())
        0.35
    """

    known_successes: Positive = field(kw_only=True)

    name: ClassVar[str] = "negative-binomial"
    inputs = (Input("value", COUNT, "Give the failures before the last success."),)

    def empty(self) -> Trials:
        return Trials.empty()

    def observe(self, value: Numbers) -> Any:
        k, r = as_float64(value), as_float64(self.known_successes)
        return self.combine(Trials(1.0, r, k, unbounded.saturated_negative_binomial(k, r)))

    @in_float64
    def combine(self, other: Trials) -> Any:
        both = self.summary.combine(other)
        # A product, because a fraction added 10⁹ times would drift.
        return both.replace(successes=both.count * self.known_successes)

    def predictive(self) -> unbounded.BetaNegativeBinomialCount:
        p = self.posterior()
        return unbounded.BetaNegativeBinomialCount(p.a, p.b, self.known_successes)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        k, r = as_float64(value), as_float64(self.known_successes)
        ways = gammaln(k + r) - gammaln(r) - gammaln(k + 1)
        return ways + r * jnp.log(parameters) + xlog1py(k, -parameters)

    def draw(self, key: Array, parameters: Array) -> Array:
        first, second = jax.random.split(key)
        size = jax.random.gamma(first, as_float64(self.known_successes))
        return draw_poisson(second, size * (1 - parameters) / parameters)

    def _max_log_likelihood(self) -> Numbers:
        return self.summary.peak


class FailureCounts(Sums):
    """The number of rows, each of which ended in one success, and the failures in all of them."""

    failures: Numbers

    @property
    def successes(self) -> Numbers:
        return self.count


class BetaGeometric(BetaPriorModel):
    """Counts of the failures before a first success, with one chance of success.

        P(k) = p (1 − p)ᵏ
        p ~ Beta(a, b)

    After n counts p ~ Beta(a + n, b + Σk). The default, a = b = 1, is uniform. A count is 0 if the
    first try succeeds, so subtract 1 from a number of tries.

    Args:
        a: The prior's first shape, which counts as that many successes.
        b: The prior's second shape, which counts as that many failures.

    Example:
        >>> import streambayes as sb
        >>> print(sb.update(BetaGeometric(), [0, 4, 1]).posterior().mean())
        0.4
    """

    name: ClassVar[str] = "geometric"
    inputs = (Input("value", COUNT, "Give the failures before the success."),)

    def empty(self) -> FailureCounts:
        return FailureCounts.empty()

    def observe(self, value: Numbers) -> Any:
        return self.combine(FailureCounts(1.0, value))

    def predictive(self) -> unbounded.BetaNegativeBinomialCount:
        posterior = self.posterior()
        return unbounded.BetaNegativeBinomialCount(posterior.a, posterior.b, 1.0)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return jnp.log(parameters) + xlog1py(as_float64(value), -parameters)

    def draw(self, key: Array, parameters: Array) -> Array:
        return jnp.floor(jax.random.exponential(key) / -jnp.log1p(-as_float64(parameters)))
