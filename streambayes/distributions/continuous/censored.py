"""Predictives of waiting times that may be right-censored: recorded before they end.

Each is the distribution of the whole wait. Where `censored` is 1, `log_prob(x)` scores the record
"longer than x", which is log P(X > x).
"""

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.continuous.gamma_powers import GammaRatio
from streambayes.distributions.continuous.pareto import Lomax
from streambayes.distributions.special import log1p_ratio


class CensoredLomax(Lomax):
    """The predictive of an exponential model's next wait.

    >>> print(jnp.exp(CensoredLomax(shape=2, scale=1, censored=1).log_prob(1)).round(6))
    0.25
    """

    censored: Numbers

    _signed = ("censored",)

    def _log_prob(self, x: Array) -> Numbers:
        longer = -self.shape * log1p_ratio(jnp.maximum(x, 0), self.scale)
        return jnp.where(self.censored > 0, longer, super()._log_prob(x))


class CensoredBurr(GammaRatio):
    """The predictive of a Weibull model's next wait, for which `a` is 1."""

    censored: Numbers

    _signed = ("censored",)

    def _log_prob(self, x: Array) -> Numbers:
        logit = self.power * jnp.log(or_one(x) / self.scale) - jnp.log(self.b)
        longer = jnp.where(x > 0, -self.b * jax.nn.softplus(logit), 0.0)
        return jnp.where(self.censored > 0, longer, super()._log_prob(x))
