"""The Lomax distribution."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.special import log1p_ratio
from streambayes.distributions.univariate import Univariate, positive


class Lomax(Univariate):
    """P(X > x) = (1 + x / scale)^−shape: a wait whose rate is Gamma(shape, scale).

    >>> print(Lomax(shape=2, scale=1).sf(1))
    0.25
    """

    shape: Numbers
    scale: Numbers

    def _proper(self) -> Numbers:
        return positive(self.shape) & positive(self.scale)

    def _mean(self) -> Numbers:
        return jnp.where(self.shape > 1, self.scale / or_one(self.shape - 1), jnp.nan)

    def _sd(self) -> Numbers:
        sd = self.scale / or_one(self.shape - 1) * jnp.sqrt(self.shape / or_one(self.shape - 2))
        return jnp.where(self.shape > 2, sd, jnp.nan)

    def _mode(self) -> Numbers:
        return 0.0

    def _log_prob(self, x: Array) -> Numbers:
        decay = (self.shape + 1) * log1p_ratio(jnp.where(x >= 0, x, 0.0), self.scale)
        return jnp.where(x >= 0, jnp.log(self.shape / self.scale) - decay, -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        return self.scale * jnp.expm1(jax.random.exponential(key, self.batch_shape) / self.shape)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        log_above = -self.shape * np.log1p(np.maximum(x, 0) / self.scale)
        return -np.expm1(log_above), np.exp(log_above)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        log_above = np.where(below < above, np.log1p(-below), np.log(above))
        return self.scale * np.expm1(-log_above / self.shape)

    def _shortest(self, level: Numbers) -> tuple[Numbers, Numbers]:
        return np.zeros_like(level), self._quantile(level, 1 - level)
