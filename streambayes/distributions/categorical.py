"""The categorical distribution."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.special import log1p_ratio
from streambayes.distributions.tabulated import Tabulated
from streambayes.distributions.univariate import positive


class Categorical(Tabulated):
    """A position 0, 1, 2, … drawn in proportion to the positive `weights` along the last axis.

    >>> print(Categorical([1, 2, 5]).mode(), Categorical([1, 2, 5]).probabilities())
    2.0 [0.125 0.25  0.625]
    """

    weights: Numbers

    _parameter_axes: ClassVar[int] = 1

    @in_float64
    def probabilities(self) -> Array:
        shares = self.weights / or_one(self.weights.sum(-1, keepdims=True))
        return jnp.where(self._proper()[..., None], shares, jnp.nan)

    def _proper(self) -> Numbers:
        return positive(self.weights).all(-1) & (self.weights.shape[-1] > 0)

    def _positions(self) -> Array:
        return jnp.broadcast_to(jnp.arange(float(self.weights.shape[-1])), self.weights.shape)

    def _mean(self) -> Numbers:
        return (self.probabilities() * self._positions()).sum(-1)

    def _sd(self) -> Numbers:
        gaps = self._positions() - self._mean()[..., None]
        return jnp.sqrt((self.probabilities() * gaps**2).sum(-1))

    def _mode(self) -> Numbers:
        return self.weights.argmax(-1).astype(jnp.float64)

    def _log_prob(self, x: Array) -> Numbers:
        chosen = self._positions() == x[..., None]
        own, others = (self.weights * chosen).sum(-1), (self.weights * ~chosen).sum(-1)
        return jnp.where(own > 0, -log1p_ratio(others, or_one(own)), -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        return jax.random.categorical(key, jnp.log(self.weights)).astype(jnp.float64)

    def _last(self) -> Numbers:
        return np.full(self.batch_shape, self.weights.shape[-1] - 1.0)

    def _table(self) -> Numbers:
        return self.weights / self.weights.sum(1, keepdims=True)
