"""The Bernoulli distribution."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.special import log1p_ratio
from streambayes.distributions.tabulated import Tabulated
from streambayes.distributions.univariate import positive


class Bernoulli(Tabulated):
    """1 or 0, at odds of `a` to `b`. Odds keep the digits of a chance near 1.

    >>> print(Bernoulli(3, 1).mean())
    0.75
    """

    a: Numbers
    b: Numbers

    def _proper(self) -> Numbers:
        return positive(self.a) & positive(self.b)

    def _mean(self) -> Numbers:
        return self.a / (self.a + self.b)

    def _sd(self) -> Numbers:
        return jnp.sqrt(self.a) * jnp.sqrt(self.b) / (self.a + self.b)

    def _mode(self) -> Numbers:
        return jnp.where(self.a > self.b, 1.0, 0.0)

    def _log_prob(self, x: Array) -> Numbers:
        own, other = jnp.where(x == 1, self.a, self.b), jnp.where(x == 1, self.b, self.a)
        return jnp.where((x == 0) | (x == 1), -log1p_ratio(other, own), -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        return jax.random.bernoulli(key, self._mean()).astype(jnp.float64)

    def _last(self) -> Numbers:
        return np.ones_like(self.a)

    def _table(self) -> Numbers:
        return np.stack([self.b, self.a], axis=1) / (self.a + self.b)[:, None]
