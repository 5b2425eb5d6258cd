"""The Dirichlet–multinomial distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, as_numbers, in_float64, or_one
from streambayes.distributions.beta_binomial import BetaBinomial
from streambayes.distributions.dirichlet import Dirichlet
from streambayes.distributions.joint import Joint
from streambayes.distributions.special import dirichlet_occam, poisson_peak
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.precision import as_float64
from streambayes.pytree import static


class DirichletMultinomial(Joint):
    """The counts, along the last axis, of `trials` tries whose shares are Dirichlet.

    With `any_total`, `log_prob` is of how a row splits, given whatever total it has.

    >>> print(DirichletMultinomial([1, 2, 5], trials=16).mean())
    [ 2.  4. 10.]
    """

    concentration: Numbers
    trials: Numbers
    any_total: bool = static(default=False)

    def __post_init__(self) -> None:
        self._settle(concentration=as_numbers(self.concentration), trials=as_numbers(self.trials))

    def mode(self) -> Array:
        """NaN: the likeliest split has no closed form."""
        return jnp.full_like(self.mean(), jnp.nan)

    @in_float64
    def log_prob(self, x: Any) -> Array:
        x, size = as_float64(x), self.concentration.shape[-1]
        if x.shape[-1:] != (size,):
            raise UsageError(f"x has shape {x.shape}, but its last axis must hold {size} counts.")
        c, x, trials = jnp.broadcast_arrays(self.concentration, x, self.trials[..., None])
        possible = ((x >= 0) & (x < jnp.inf) & (x.round() == x)).all(-1)
        counts = jnp.where(possible[..., None], x, 0.0)
        possible &= self.any_total | (counts.sum(-1) == trials[..., 0])
        inside = multinomial_peak(counts) + dirichlet_occam(or_one(c), counts)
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
        return (BetaBinomial(each.a, each.b, self.trials[..., None]),)


def multinomial_peak(counts: Array) -> Array:
    """The log probability of counts, given their total, at the shares that suit them best."""
    return poisson_peak(counts).sum(-1) - poisson_peak(counts.sum(-1))
