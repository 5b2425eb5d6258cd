"""The Dirichlet distribution of shares, and the Dirichlet–multinomial distribution of counts."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.discrete.bounded import BetaBinomialCount
from streambayes.distributions.joint import Joint
from streambayes.distributions.special import (
    deviance,
    dirichlet_occam,
    log_power_at_zero,
    remainder,
    saturated_poisson,
)
from streambayes.distributions.univariate import Univariate, is_positive
from streambayes.pytree import static


class Dirichlet(Joint):
    """The Dirichlet distribution of shares that sum to 1 along the last axis.

    Its density is ∝ Π xᵢ^(concentrationᵢ − 1).

    >>> print(Dirichlet([1, 2, 5]).mean())
    [0.125 0.25  0.625]
    """

    concentration: Numbers

    @in_float64
    def of_each(self) -> Beta:
        """Return the marginals of the shares, each a beta of that share against the rest."""
        c = self.concentration
        total = c.sum(-1, keepdims=True)
        # The rest beside a dominant entry is summed afresh, because the difference cancels.
        dominant = c > 0.75 * total
        rest = jnp.where(dominant, jnp.where(dominant, 0.0, c).sum(-1, keepdims=True), total - c)
        return Beta(c, jnp.where(self._proper()[..., None], rest, 0.0))

    @in_float64
    def mode(self) -> Array:
        """Return the mode. There is none, so NaN, if a concentration is below 1 or all are 1."""
        excess = self.concentration - 1
        total = excess.sum(-1, keepdims=True)
        single = (excess >= 0).all(-1, keepdims=True) & (total > 0)
        return jnp.where(single, excess / or_one(total), jnp.nan)

    @in_float64
    def log_prob(self, x: Any) -> Array:
        x = self._validate_points(x, self.concentration.shape[-1])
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
        return is_positive(self.concentration).all(-1)

    def _blocks(self) -> tuple[Univariate, ...]:
        return (self.of_each(),)


class DirichletMultinomialCounts(Joint):
    """The counts, along the last axis, of `trials` tries whose shares are Dirichlet.

    With `any_total`, `log_prob` is of how a row splits, given whatever total it has.

    >>> print(DirichletMultinomialCounts([1, 2, 5], trials=16).mean())
    [ 2.  4. 10.]
    """

    concentration: Numbers
    trials: Numbers
    any_total: bool = static(default=False)

    def __post_init__(self) -> None:
        self._set_fields(**self._convert_fields())

    def mode(self) -> Array:
        """Return NaN, since the likeliest split has no closed form."""
        return jnp.full_like(self.mean(), jnp.nan)

    @in_float64
    def log_prob(self, x: Any) -> Array:
        x = self._validate_points(x, self.concentration.shape[-1])
        c, x, trials = jnp.broadcast_arrays(self.concentration, x, self.trials[..., None])
        possible = ((x >= 0) & (x < jnp.inf) & (x.round() == x)).all(-1)
        counts = jnp.where(possible[..., None], x, 0.0)
        possible &= self.any_total | (counts.sum(-1) == trials[..., 0])
        inside = saturated_multinomial(counts) + dirichlet_occam(or_one(c), counts)
        known = Dirichlet(c)._proper() & ~jnp.isnan(x).any(-1)
        return jnp.where(known, jnp.where(possible, inside, -jnp.inf), jnp.nan)

    @in_float64
    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        c, _ = jnp.broadcast_arrays(self.concentration, self.trials[..., None])
        shares = jax.lax.stop_gradient(Dirichlet(c).sample(first, shape))
        trials = jnp.broadcast_to(self.trials, shares.shape[:-1])
        counts = jax.random.multinomial(second, trials, jnp.nan_to_num(shares))
        return jnp.where(jnp.isnan(shares), jnp.nan, counts)

    def _blocks(self) -> tuple[Univariate, ...]:
        each = Dirichlet(self.concentration).of_each()
        return (BetaBinomialCount(each.a, each.b, self.trials[..., None]),)


def saturated_multinomial(counts: Array) -> Array:
    """The log probability of counts, given their total, at their maximum-likelihood shares."""
    return saturated_poisson(counts).sum(-1) - saturated_poisson(counts.sum(-1))
