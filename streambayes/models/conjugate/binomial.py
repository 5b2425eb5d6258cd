"""The beta–binomial model, for counts of successes out of so many trials."""

from typing import Any, ClassVar, Self

import jax
from jax import Array
from jax.scipy.special import gammaln, xlog1py, xlogy

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.discrete import bounded
from streambayes.distributions.special import saturated_binomial, shared_rate_deviance
from streambayes.models.conjugate.base import BetaPriorModel
from streambayes.models.core.inputs import COUNT, Input, Rule
from streambayes.models.core.priors import check_array
from streambayes.models.core.summary import Sums
from streambayes.precision import as_float64


class Trials(Sums):
    """The number of rows, and the successes and failures in all of them."""

    successes: Numbers
    failures: Numbers
    peak: Numbers
    """The highest log likelihood. Σ log C(n, k) would serve, but cancels for large n."""

    def combine(self, other: Self) -> Self:
        n, m = self.successes + self.failures, other.successes + other.failures
        loss = shared_rate_deviance(self.successes, n, other.successes, m)
        loss += shared_rate_deviance(self.failures, n, other.failures, m)
        return super().combine(other.replace(peak=other.peak - loss))


class BetaBinomial(BetaPriorModel):
    """Rows of k successes in n trials, with one chance of success.

        k ~ Binomial(n, p)
        p ~ Beta(a, b)

    After s successes and f failures in all, p ~ Beta(a + s, b + f). The evidence is Π C(nᵢ, kᵢ) ·
    B(a + s, b + f) / B(a, b). The default, a = b = 1, is uniform.

    Args:
        a: The prior's first shape, which counts as that many successes.
        b: The prior's second shape, which counts as that many failures.

    Example:
        >>> import numpy as np, streambayes as sb
        >>> state = sb.update(BetaBinomial(), [2], trials=[10])
        >>> print(np.round(state.posterior().interval(0.95), 7))
        [0.0602177 0.5177559]
        >>> print(state.predictive(trials=100).mean())
        25.0
    """

    name: ClassVar[str] = "binomial"
    inputs = (
        Input("value", COUNT, "Give the number of successes, not their share."),
        Input("trials", COUNT),
    )
    rules = (Rule(lambda value, trials: value <= trials, "no more successes than trials"),)

    def empty(self) -> Trials:
        return Trials.empty()

    def observe(self, value: Numbers, trials: Numbers) -> Any:
        k, n = as_float64(value), as_float64(trials)
        return self.combine(Trials(1.0, k, n - k, saturated_binomial(k, n)))

    def predictive(self, trials: Any = 1) -> bounded.BetaBinomialCount:
        """Return the distribution of the successes in further trials.

        Args:
            trials: How many trials.
        """
        posterior, trials = self.posterior(), check_array("trials", trials, COUNT)
        return bounded.BetaBinomialCount(posterior.a, posterior.b, trials)

    def log_likelihood(self, parameters: Array, value: Numbers, trials: Numbers) -> Array:
        k, n = as_float64(value), as_float64(trials)
        ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
        return ways + xlogy(k, parameters) + xlog1py(n - k, -parameters)

    def draw(self, key: Array, parameters: Array, trials: Numbers) -> Array:
        return jax.random.binomial(key, as_float64(trials), parameters)

    def _max_log_likelihood(self) -> Numbers:
        return self.summary.peak
