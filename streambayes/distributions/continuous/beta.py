"""The beta distribution."""

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.host.incomplete_beta import (
    beta_central,
    beta_quantile,
    beta_shortest,
    beta_tails,
)
from streambayes.distributions.special import deviance, log_power_at_zero, remainder
from streambayes.distributions.univariate import Interval, Univariate


class Beta(Univariate):
    """The beta distribution, with density ∝ x^(a − 1) · (1 − x)^(b − 1) from 0 to 1.

    >>> lower, upper = Beta(3, 9).hpd(0.95)
    >>> print(f"{lower:.7f} {upper:.7f}")
    0.0405552 0.4837237
    """

    a: Numbers
    b: Numbers

    support = (0.0, 1.0)

    def _mean(self) -> Numbers:
        return self.a / (self.a + self.b)

    def _sd(self) -> Numbers:
        total = self.a + self.b
        return jnp.sqrt(self.a) * jnp.sqrt(self.b / (total + 1)) / total

    def _mode(self) -> Numbers:
        a, b = self.a, self.b
        peaked = (a > 1) & (b > 1)
        single = (a != b) & (jnp.maximum(a, b) >= 1)
        end = jnp.where(single, jnp.where(a > b, 1.0, 0.0), jnp.nan)
        return jnp.where(peaked, (a - 1) / or_one((a - 1) + (b - 1)), end)

    def _log_prob(self, x: Array) -> Numbers:
        a, b, total = self.a, self.b, self.a + self.b
        within = (x > 0) & (x < 1)
        at = jnp.where(within, x, 0.5)
        drop = deviance(a, total * at) + deviance(b, total * (1 - at))
        inside = remainder(total) - remainder(a) - remainder(b) - drop - jnp.log(at * (1 - at))
        at_zero, at_one = log_power_at_zero(a - 1, jnp.log(b)), log_power_at_zero(b - 1, jnp.log(a))
        return jnp.select([within, x == 0, x == 1], [inside, at_zero, at_one], -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        # In logarithms, because gamma draws of a small shape underflow.
        logs = jax.random.loggamma(key, jnp.stack([self.a, self.b]))
        return jax.nn.sigmoid(logs[0] - logs[1])

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        return beta_tails(self.a, self.b, x, 1 - x)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return beta_quantile(self.a, self.b, below, above)

    def _central(self, level: Numbers) -> Interval:
        return beta_central(self.a, self.b, level)

    def _shortest(self, level: Numbers) -> Interval:
        return beta_shortest(self.a, self.b, level)
