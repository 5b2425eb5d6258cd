"""The gamma and inverse gamma distributions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.host.incomplete_gamma import (
    gamma_central,
    gamma_level_set,
    gamma_quantile,
    gamma_tails,
)
from streambayes.distributions.special import deviance, log_power_at_zero, remainder
from streambayes.distributions.univariate import Interval, Univariate


class Gamma(Univariate):
    """The gamma distribution, with density ∝ x^(shape − 1) · exp(−rate · x) on x ≥ 0.

    >>> print(np.round(Gamma(shape=3, rate=2).hpd(0.9), 4))
    [0.2207 2.7396]
    """

    shape: Numbers
    rate: Numbers

    support = (0.0, np.inf)

    def _mean(self) -> Numbers:
        return self.shape / self.rate

    def _sd(self) -> Numbers:
        return jnp.sqrt(self.shape) / self.rate

    def _mode(self) -> Numbers:
        return jnp.maximum(self.shape - 1, 0) / self.rate

    def _log_prob(self, x: Array) -> Numbers:
        at = or_one(x)
        inside = -deviance(self.shape, self.rate * at) - remainder(self.shape) - jnp.log(at)
        at_zero = log_power_at_zero(self.shape - 1, jnp.log(self.rate))
        return jnp.where(x > 0, inside, jnp.where(x == 0, at_zero, -jnp.inf))

    def _sample(self, key: Array) -> Numbers:
        return jax.random.gamma(key, self.shape) / self.rate

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        return gamma_tails(self.shape, x * self.rate)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return gamma_quantile(self.shape, below, above) / self.rate

    def _central(self, level: Numbers) -> Interval:
        return gamma_central(self.shape, level) / self.rate

    def _shortest(self, level: Numbers) -> Interval:
        # Up to a shape of 1 the density only falls, so the interval starts at 0.
        ends, shape, peaked = np.zeros((2, len(level))), self.shape, self.shape > 1
        ends[:, peaked] = gamma_level_set(shape[peaked], -1.0, level[peaked])
        ends[1, ~peaked] = gamma_quantile(shape[~peaked], level[~peaked], 1 - level[~peaked])
        return ends / self.rate


class InverseGamma(Univariate):
    """The distribution of `scale` over a Gamma(shape, 1) variable: the posterior of a variance.

    >>> print(InverseGamma(shape=3, scale=4).mean(), InverseGamma(shape=1, scale=4).mean())
    2.0 nan
    """

    shape: Numbers
    scale: Numbers

    support = (0.0, np.inf)

    def _mean(self) -> Numbers:
        return jnp.where(self.shape > 1, self.scale / or_one(self.shape - 1), jnp.nan)

    def _sd(self) -> Numbers:
        sd = self.scale / or_one(self.shape - 1) / jnp.sqrt(or_one(self.shape - 2))
        return jnp.where(self.shape > 2, sd, jnp.nan)

    def _mode(self) -> Numbers:
        return self.scale / (self.shape + 1)

    def _log_prob(self, x: Array) -> Numbers:
        at = or_one(x)
        inside = -deviance(self.shape, self.scale / at) - remainder(self.shape) - jnp.log(at)
        return jnp.where(x > 0, inside, -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        return self.scale / jax.random.gamma(key, self.shape)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        above, below = gamma_tails(self.shape, np.where(x > 0, self.scale / x, np.inf))
        return below, above

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return self.scale / gamma_quantile(self.shape, above, below)

    def _central(self, level: Numbers) -> Interval:
        return self.scale / gamma_central(self.shape, level)[::-1]

    def _shortest(self, level: Numbers) -> Interval:
        # In y = scale / x, the density of x is ∝ y^(shape + 1) · exp(−y).
        return self.scale / gamma_level_set(self.shape, 1.0, level)[::-1]
