"""The beta-binomial distribution."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.beta import Beta
from streambayes.distributions.special import binomial_peak, dirichlet_occam
from streambayes.distributions.tabulated import Tabulated
from streambayes.distributions.univariate import positive
from streambayes.errors import LimitError

MOST_TRIALS = 10**7
"""Tails and intervals sum over every outcome. Moments, `log_prob` and `sample` have no limit."""


class BetaBinomial(Tabulated):
    """The successes in `trials` tries that share one chance, which is Beta(a, b).

    >>> print(BetaBinomial(a=1, b=1, trials=9).cdf(2).round(6))
    0.3
    """

    a: Numbers
    b: Numbers
    trials: Numbers

    def _proper(self) -> Numbers:
        whole = positive(self.trials + 1) & (self.trials.round() == self.trials)
        return positive(self.a) & positive(self.b) & whole

    def _mean(self) -> Numbers:
        return self.trials * self.a / (self.a + self.b)

    def _sd(self) -> Numbers:
        n = self.trials
        spread = jnp.sqrt(or_one(n) * (self.a + self.b + n)) * Beta(self.a, self.b)._sd()
        return jnp.where(n > 0, spread, 0.0)

    def _mode(self) -> Numbers:
        a, b, n = self.a, self.b, self.trials
        peak = jnp.ceil((n + 1) * (a - 1) / or_one((a - 1) + (b - 1))) - 1
        return jnp.where((a > 1) & (b > 1), jnp.clip(peak, 0, n), jnp.where(a > b, n, 0.0))

    def _log_prob(self, x: Array) -> Numbers:
        possible = (x >= 0) & (x <= self.trials) & (x.round() == x)
        k = jnp.where(possible, x, 0.0)
        occam = dirichlet_occam(
            jnp.stack([self.a, self.b], axis=-1), jnp.stack([k, self.trials - k], axis=-1)
        )
        return jnp.where(possible, binomial_peak(k, self.trials) + occam, -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        first, second = jax.random.split(key)
        chance = jax.lax.stop_gradient(Beta(self.a, self.b)._sample(first))
        return jax.random.binomial(second, self.trials, chance)

    def _last(self) -> Numbers:
        if (most := self.trials.max()) > MOST_TRIALS:
            raise LimitError(
                f"trials is {most:,.0f}, but a beta-binomial's tails and intervals take at most "
                f"{MOST_TRIALS:,}. Use its mean and sd, or its samples."
            )
        return self.trials

    def _table(self) -> Numbers:
        a, b, n = self.a[:, None], self.b[:, None], self.trials[:, None]
        k = np.arange(self.trials.max())
        log_ratio = np.where(k < n, np.log((n - k) / (k + 1) * (k + a) / (n - k - 1 + b)), -np.inf)
        # Ratios are summed outwards from the mean, so that rounding is least where the mass is.
        right = k >= np.floor(n * (a / (a + b)))
        logs = np.zeros((len(n), len(k) + 1))
        logs[:, 1:] += np.where(right, log_ratio, 0).cumsum(1)
        logs[:, :-1] -= np.where(right, 0, log_ratio)[:, ::-1].cumsum(1)[:, ::-1]
        table = np.exp(logs - logs.max(1, keepdims=True))
        return table / table.sum(1, keepdims=True)
