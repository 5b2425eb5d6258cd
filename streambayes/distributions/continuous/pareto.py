"""The Pareto and Lomax distributions, and the predictives of the uniform and Pareto models."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.special import log1p_ratio
from streambayes.distributions.univariate import Interval, Univariate


class Lomax(Univariate):
    """The Lomax distribution, P(X > x) = (1 + x / scale)^−shape.

    It is that of an exponential wait whose rate is Gamma(shape, scale).

    >>> print(Lomax(shape=2, scale=1).sf(1))
    0.25
    """

    shape: Numbers
    scale: Numbers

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

    def _shortest(self, level: Numbers) -> Interval:
        return np.zeros_like(level), self._quantile(level, 1 - level)


class Pareto(Univariate):
    """The Pareto distribution, P(X > x) = (minimum / x)^shape from `minimum` on.

    >>> print(Pareto(shape=2, minimum=3).mean())
    6.0
    """

    shape: Numbers
    minimum: Numbers

    support = (0.0, np.inf)

    @property
    def _excess(self) -> Lomax:
        return Lomax(self.shape, self.minimum)

    def _mean(self) -> Numbers:
        return self.minimum + self._excess._mean()

    def _sd(self) -> Numbers:
        return self._excess._sd()

    def _mode(self) -> Numbers:
        return self.minimum

    def _log_prob(self, x: Array) -> Numbers:
        return self._excess._log_prob(x - self.minimum)

    def _sample(self, key: Array) -> Numbers:
        return self.minimum + self._excess._sample(key)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        return self._excess._tails(x - self.minimum)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return self.minimum + self._excess._quantile(below, above)

    def _shortest(self, level: Numbers) -> Interval:
        return self.minimum, self._quantile(level, 1 - level)


class UniformPareto(Univariate):
    """A uniform variable from 0 to a bound that is Pareto(shape, knee).

    Its density is flat up to the knee, and then falls.

    >>> print(UniformPareto(shape=3, knee=2).sf(2))
    0.25
    """

    shape: Numbers
    knee: Numbers

    @property
    def _bound(self) -> Pareto:
        return Pareto(self.shape, self.knee)

    def _mean(self) -> Numbers:
        return self._bound._mean() / 2

    def _sd(self) -> Numbers:
        return jnp.hypot(self._bound._sd(), self._mean()) / np.sqrt(3)

    def _mode(self) -> Numbers:
        return jnp.nan

    def _log_prob(self, x: Array) -> Numbers:
        flat = -log1p_ratio(1.0, self.shape) - jnp.log(self.knee)
        return jnp.where(x >= 0, flat - (self.shape + 1) * log_excess(x, self.knee), -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        first, second = jax.random.split(key)
        return self._bound._sample(first) * jax.random.uniform(second, self.batch_shape)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        flat, (below, above) = np.clip(x, 0, self.knee), self._bound._tails(x)
        return (
            (self.shape * (flat / self.knee) + below) / (self.shape + 1),
            (self.shape * ((self.knee - flat) / self.knee) + above) / (self.shape + 1),
        )

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        beyond = above * (self.shape + 1)
        flat = below * (1 + 1 / self.shape)
        return self.knee * np.where(beyond < 1, beyond ** (-1 / self.shape), flat)

    def _shortest(self, level: Numbers) -> Interval:
        return np.zeros_like(level), self._quantile(level, 1 - level)


class LogLomax(Univariate):
    """A Pareto variable whose index is gamma: `minimum` times exp of a Lomax(shape, scale) one.

    The index may always be below 1, so there is neither mean nor sd.

    >>> print(LogLomax(shape=2, scale=1, minimum=1).sf(np.e).round(6))
    0.25
    """

    shape: Numbers
    scale: Numbers
    minimum: Numbers

    @property
    def _log(self) -> Lomax:
        return Lomax(self.shape, self.scale)

    def _mean(self) -> Numbers:
        return jnp.nan

    _sd = _mean

    def _mode(self) -> Numbers:
        return self.minimum

    def _log_prob(self, x: Array) -> Numbers:
        inside = self._log._log_prob(log_excess(x, self.minimum)) - jnp.log(or_one(x))
        return jnp.where(x >= self.minimum, inside, -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        return self.minimum * jnp.exp(self._log._sample(key))

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        return self._log._tails(np.log1p(np.maximum(x - self.minimum, 0) / self.minimum))

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return self.minimum * np.exp(self._log._quantile(below, above))

    def _shortest(self, level: Numbers) -> Interval:
        return self.minimum, self._quantile(level, 1 - level)


def log_excess(x: Numbers, minimum: Numbers) -> Array:
    """log(x / minimum), with all its digits just above the minimum. It is 0 below it."""
    return log1p_ratio(jnp.where(x >= minimum, x - minimum, 0.0), minimum)
