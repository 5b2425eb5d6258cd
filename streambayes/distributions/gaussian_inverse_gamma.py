"""The joint posterior of a regression's coefficients and its noise variance."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.correlated import Correlated
from streambayes.distributions.gaussian import Gaussian
from streambayes.distributions.inverse_gamma import InverseGamma
from streambayes.distributions.multivariate_student import MultivariateStudent
from streambayes.distributions.triangular import safe_sqrt
from streambayes.distributions.univariate import Univariate


class GaussianInverseGamma(Correlated):
    """The distribution of [β…, σ²].

        σ² ~ InverseGamma(df / 2, df · variance / 2)
        β | σ² ~ Normal(loc, σ² · chol · cholᵀ)

    >>> print(GaussianInverseGamma([1, 2], [[1, 0], [1, 1]], variance=2, df=10).mean())
    [1.  2.  2.5]
    """

    variance: Numbers
    df: Numbers

    @in_float64
    def of_coefficients(self) -> MultivariateStudent:
        chol = safe_sqrt(self.variance)[..., None, None] * self.chol
        return MultivariateStudent._unchecked(loc=self.loc, chol=chol, df=self.df)

    @in_float64
    def of_variance(self) -> InverseGamma:
        return InverseGamma(self.df / 2, self.df * self.variance / 2)

    @in_float64
    def mode(self) -> Array:
        peak = jnp.append(self.loc, self.variance * self.df / (self.df + self.size + 2))
        return jnp.where(self.of_variance()._proper() & ~jnp.isnan(peak).any(), peak, jnp.nan)

    @in_float64
    def log_prob(self, x: Any) -> Array:
        x = self._points(x, self.size + 1)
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
        column = jax.tree.map(lambda leaf: leaf[..., None], self.of_variance())
        return self.of_coefficients().of_each(), column
