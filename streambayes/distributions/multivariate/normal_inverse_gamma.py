"""The normal–inverse-gamma posteriors: of a mean, or of coefficients, with a noise variance."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.gamma import InverseGamma
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.joint import Joint
from streambayes.distributions.linalg import safe_sqrt
from streambayes.distributions.multivariate.base import CholeskyJoint
from streambayes.distributions.multivariate.gaussian import Gaussian
from streambayes.distributions.multivariate.student import MultivariateStudent
from streambayes.distributions.normal import Normal
from streambayes.distributions.univariate import Univariate
from streambayes.pytree import index_tree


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
        """Return the marginal of μ."""
        return self._student(1 / or_one(self.kappa))

    @in_float64
    def of_variance(self) -> InverseGamma:
        """Return the marginal of σ²."""
        shape = jnp.where(self.kappa > 0, self.df / 2, 0.0)
        return InverseGamma(shape, shape * self.variance)

    @in_float64
    def of_next(self) -> Student:
        """Return the predictive: the distribution of a draw from Normal(μ, σ²)."""
        return self._student(1 + 1 / or_one(self.kappa))

    @in_float64
    def mode(self) -> Array:
        proper = self.of_variance()._proper()
        peak = jnp.stack([self.loc, self.variance * (self.df / (self.df + 3))], axis=-1)
        return jnp.where(proper[..., None], peak, jnp.nan)

    @in_float64
    def log_prob(self, x: Any) -> Array:
        x = self._validate_points(x, 2)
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

    def _name_entries(self) -> tuple[str, ...]:
        return "mean", "variance"

    def _blocks(self) -> tuple[Univariate, ...]:
        column = index_tree(self, (..., None))
        return column.of_mean(), column.of_variance()


class GaussianInverseGamma(CholeskyJoint):
    """The joint posterior of a regression's coefficients and its noise variance, [β…, σ²].

        σ² ~ InverseGamma(df / 2, df · variance / 2)
        β | σ² ~ Normal(loc, σ² · chol · cholᵀ)

    >>> print(GaussianInverseGamma([1, 2], [[1, 0], [1, 1]], variance=2, df=10).mean())
    [1.  2.  2.5]
    """

    variance: Numbers
    df: Numbers

    @in_float64
    def of_coefficients(self) -> MultivariateStudent:
        """Return the joint marginal of β."""
        chol = safe_sqrt(self.variance)[..., None, None] * self.chol
        return MultivariateStudent._unchecked(loc=self.loc, chol=chol, df=self.df)

    @in_float64
    def of_variance(self) -> InverseGamma:
        """Return the marginal of σ²."""
        return InverseGamma(self.df / 2, self.df * self.variance / 2)

    @in_float64
    def mode(self) -> Array:
        peak = jnp.append(self.loc, self.variance * self.df / (self.df + self.size + 2))
        return jnp.where(self.of_variance()._proper() & ~jnp.isnan(peak).any(), peak, jnp.nan)

    @in_float64
    def log_prob(self, x: Any) -> Array:
        x = self._validate_points(x, self.size + 1)
        coefficients, variance = x[..., :-1], x[..., -1]
        gaps = coefficients - jnp.broadcast_to(self.loc, coefficients.shape)
        standard = self._standard().log_prob(gaps / jnp.sqrt(or_one(variance))[..., None])
        given = standard - self.size * jnp.log(or_one(variance)) / 2
        return given + self.of_variance().log_prob(variance)

    @in_float64
    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        variance = self.of_variance().sample(first, shape)[..., None]
        steps = jnp.sqrt(variance) * self._standard().sample(second, shape)
        return jnp.concatenate([jnp.broadcast_to(self.loc, steps.shape) + steps, variance], -1)

    def _standard(self) -> Gaussian:
        """The distribution of (β − loc) / σ."""
        return Gaussian(jnp.zeros(self.size), self.chol)

    def _blocks(self) -> tuple[Univariate, ...]:
        return self.of_coefficients().of_each(), index_tree(self.of_variance(), (..., None))
