"""The Dirichlet distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.beta import Beta
from streambayes.distributions.joint import Joint
from streambayes.distributions.special import deviance, log_power_at_zero, remainder
from streambayes.distributions.univariate import Univariate, positive
from streambayes.errors import UsageError
from streambayes.precision import as_float64


class Dirichlet(Joint):
    """Shares that sum to 1, with density ∝ Π xᵢ^(concentrationᵢ − 1) along the last axis.

    >>> print(Dirichlet([1, 2, 5]).mean())
    [0.125 0.25  0.625]
    """

    concentration: Numbers

    @in_float64
    def of_each(self) -> Beta:
        """Each share against the rest."""
        c = self.concentration
        total = c.sum(-1, keepdims=True)
        # The rest beside a dominant entry is summed afresh, because the difference cancels.
        dominant = c > 0.75 * total
        rest = jnp.where(dominant, jnp.where(dominant, 0.0, c).sum(-1, keepdims=True), total - c)
        return Beta(c, jnp.where(self._proper()[..., None], rest, 0.0))

    @in_float64
    def mode(self) -> Array:
        """NaN where a concentration is below 1, or all are 1: no single point is highest."""
        excess = self.concentration - 1
        total = excess.sum(-1, keepdims=True)
        single = (excess >= 0).all(-1, keepdims=True) & (total > 0)
        return jnp.where(single, excess / or_one(total), jnp.nan)

    @in_float64
    def log_prob(self, x: Any) -> Array:
        x, size = as_float64(x), self.concentration.shape[-1]
        if x.shape[-1:] != (size,):
            raise UsageError(f"x has shape {x.shape}, but its last axis must hold {size} shares.")
        c, x = jnp.broadcast_arrays(or_one(self.concentration), x)
        total, at = c.sum(-1, keepdims=True), or_one(x)
        inside = -deviance(c, total * at) - remainder(c) - jnp.log(at)
        each = jnp.where(x > 0, inside, log_power_at_zero(c - 1, jnp.log(total)))
        on_simplex = (x >= 0).all(-1) & (jnp.abs(x.sum(-1) - 1) < 1e-9)
        log_prob = jnp.where(on_simplex, each.sum(-1) + remainder(total[..., 0]), -jnp.inf)
        known = jnp.broadcast_to(self._proper(), log_prob.shape) & ~jnp.isnan(x).any(-1)
        return jnp.where(known, log_prob, jnp.nan)

    @in_float64
    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        c = self.concentration
        draws = jax.random.dirichlet(key, or_one(c), (*shape, *c.shape[:-1]))
        return jnp.where(jnp.broadcast_to(self._proper()[..., None], draws.shape), draws, jnp.nan)

    def _proper(self) -> Numbers:
        return positive(self.concentration).all(-1)

    def _blocks(self) -> tuple[Univariate, ...]:
        return (self.of_each(),)
