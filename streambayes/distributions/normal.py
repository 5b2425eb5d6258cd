"""The normal distribution."""

import jax
import jax.numpy as jnp
import scipy
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.host.roots import probit
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.distributions.univariate import Interval, Univariate


class Normal(Univariate):
    """The normal distribution with mean `loc` and standard deviation `scale`.

    >>> print(Normal(10, 2).quantile(0.975).round(4))
    13.9199
    """

    loc: Numbers
    scale: Numbers

    def _mean(self) -> Numbers:
        return self.loc

    def _sd(self) -> Numbers:
        return self.scale

    def _mode(self) -> Numbers:
        return self.loc

    def _log_prob(self, x: Array) -> Numbers:
        return -(((x - self.loc) / self.scale) ** 2 + LOG_TWO_PI) / 2 - jnp.log(self.scale)

    def _sample(self, key: Array) -> Numbers:
        return self.loc + self.scale * jax.random.normal(key, self.batch_shape)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        z = (x - self.loc) / self.scale
        return scipy.special.ndtr(z), scipy.special.ndtr(-z)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return self.loc + self.scale * probit(below, above)

    def _shortest(self, level: Numbers) -> Interval:
        return self._central(level)
