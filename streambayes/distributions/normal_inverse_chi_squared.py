"""The joint posterior of a normal's mean and variance."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.inverse_gamma import InverseGamma
from streambayes.distributions.joint import Joint
from streambayes.distributions.normal import Normal
from streambayes.distributions.student import Student
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.precision import as_float64


class NormalInverseChiSquared(Joint):
    """The normal–inverse-gamma distribution of [μ, σ²], in parameters that count events.

        σ² ~ InverseGamma(df / 2, df · variance / 2)
        μ | σ² ~ Normal(loc, σ² / kappa)

    >>> print(NormalInverseChiSquared(loc=5, kappa=10, variance=2, df=10).mean())
    [5.  2.5]
    """

    loc: Numbers
    kappa: Numbers
    variance: Numbers
    df: Numbers

    @in_float64
    def of_mean(self) -> Student:
        return self._student(1 / or_one(self.kappa))

    @in_float64
    def of_variance(self) -> InverseGamma:
        shape = jnp.where(self.kappa > 0, self.df / 2, 0.0)
        return InverseGamma(shape, shape * self.variance)

    @in_float64
    def of_next(self) -> Student:
        """The distribution of a draw from Normal(μ, σ²)."""
        return self._student(1 + 1 / or_one(self.kappa))

    @in_float64
    def mode(self) -> Array:
        proper = self.of_variance()._proper()
        peak = jnp.stack([self.loc, self.variance * (self.df / (self.df + 3))], axis=-1)
        return jnp.where(proper[..., None], peak, jnp.nan)

    @in_float64
    def log_prob(self, x: Any) -> Array:
        x = as_float64(x)
        if x.shape[-1:] != (2,):
            raise UsageError(f"x has shape {x.shape}, but its last axis must be [mean, variance].")
        mean, variance = x[..., 0], x[..., 1]
        outer = self.of_variance().log_prob(variance)
        inner = self._mean_given(variance).log_prob(mean)
        return inner + jnp.broadcast_to(outer, inner.shape)

    @in_float64
    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        variance = self.of_variance().sample(first, shape)
        mean = self._mean_given(variance).sample(second)
        return jnp.stack([jnp.where(jnp.isnan(variance), jnp.nan, mean), variance], axis=-1)

    def _mean_given(self, variance: Array) -> Normal:
        variance, kappa = jnp.broadcast_arrays(variance, self.kappa)
        return Normal(self.loc, jnp.sqrt(or_one(variance) / or_one(kappa)))

    def _student(self, inflation: Array) -> Student:
        known = (self.variance > 0) & (self.kappa > 0)
        scale = jnp.where(known, jnp.sqrt(or_one(self.variance) * inflation), 0.0)
        return Student(self.loc, scale, self.df)

    def _blocks(self) -> tuple[Univariate, ...]:
        column = jax.tree.map(lambda leaf: leaf[..., None], self)
        return column.of_mean(), column.of_variance()
