"""The joint posterior of a multivariate normal's mean and covariance."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import multigammaln

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.correlation import Correlation
from streambayes.distributions.continuous.gamma import InverseGamma
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.linalg import ROUNDING, row_norms
from streambayes.distributions.multivariate.base import CholeskyJoint
from streambayes.distributions.multivariate.student import MultivariateStudent
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.distributions.univariate import Univariate


class NormalInverseWishart(CholeskyJoint):
    """The normal–inverse-Wishart distribution of a mean μ of d entries, and a covariance Σ.

        Σ ~ InverseWishart(df, chol · cholᵀ)
        μ | Σ ~ Normal(loc, Σ / kappa)

    A point is [means…, variances…, correlations…], the last by rows above the diagonal, since
    each of those has a known marginal. `log_prob` and `mode` are of the textbook density, which is
    over μ and the entries of Σ.

    >>> print(NormalInverseWishart([1, 2], np.eye(2), kappa=1, df=5).of_variances().mean())
    [0.5 0.5]
    """

    kappa: Numbers
    df: Numbers

    @in_float64
    def of_means(self) -> Student:
        """Return the marginals of the entries of μ."""
        return self._student(0.0).of_each()

    @in_float64
    def of_next(self) -> MultivariateStudent:
        """Return the predictive: the distribution of a draw from Normal(μ, Σ)."""
        return self._student(1.0)

    @in_float64
    def of_variances(self) -> InverseGamma:
        """Return the marginals of the diagonal of Σ."""
        return InverseGamma(self._own_df()[..., None] / 2, (self.chol**2).sum(-1) / 2)

    @in_float64
    def of_correlations(self) -> Correlation:
        """Return the marginals of the correlations.

        They are NaN for a pair of which one is constant, or a linear function of the other.
        """
        r = _correlations(self.chol)
        first, second = np.triu_indices(self.loc.shape[-1], 1)
        varies = self.chol.any(-1)
        known = varies[..., first] & varies[..., second]
        known &= abs(r) < 1 - ROUNDING * self.loc.shape[-1]
        centre = jnp.where(known, jnp.arctanh(jnp.where(known, r, 0.0)), jnp.nan)
        return Correlation(centre, self._own_df()[..., None])

    @in_float64
    def mode(self) -> Array:
        point = _pack_point(self.loc, self.chol / jnp.sqrt(self.df + self.size + 2))
        return jnp.where(self._proper(), point, jnp.nan)

    @in_float64
    def log_prob(self, x: Any) -> Array:
        d = self.size

        def at(point: Array) -> Array:
            mean, chol = unpack_point(point, d)
            whitened = solve_triangular(chol, jnp.c_[self.chol, mean - self.loc], lower=True)
            squares = (whitened[:, :d] ** 2).sum() + self.kappa * (whitened[:, d] ** 2).sum()
            density = -(self.df + d + 2) * jnp.log(jnp.diagonal(chol)).sum() - squares / 2
            outside = (jnp.isnan(chol).any() | jnp.isinf(point).any()) & ~jnp.isnan(point).any()
            return jnp.where(outside, -jnp.inf, density)

        points = self._validate_points(x, d * (d + 3) // 2)
        densities = jnp.vectorize(at, signature="(k)->()")(points)
        volume = jnp.log(abs(jnp.diagonal(self.chol))).sum() - d * np.log(2) / 2
        constant = self.df * volume + d * (jnp.log(self.kappa) - LOG_TWO_PI) / 2
        log_prob = densities + constant - multigammaln(self.df / 2, d)
        return jnp.where(self._proper(), log_prob, jnp.nan)

    @in_float64
    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        d, keys = self.size, jax.random.split(key, 2)
        degrees = jnp.broadcast_to(or_one(self._own_df()) + np.arange(d), (*shape, d))

        def from_bartlett(squares: Array, normals: Array) -> Array:
            bartlett = jnp.diag(jnp.sqrt(squares)) + jnp.triu(normals[:d], 1)
            chol = solve_triangular(bartlett, self.chol.T).T
            return _pack_point(self.loc + chol @ normals[d] / jnp.sqrt(self.kappa), chol)

        draws = jnp.vectorize(from_bartlett, signature="(d),(e,d)->(k)")(
            jax.random.chisquare(keys[0], degrees), jax.random.normal(keys[1], (*shape, d + 1, d))
        )
        return jnp.where(self._proper(), draws, jnp.nan)

    def _own_df(self) -> Array:
        """The degrees of freedom of any one entry's variance."""
        return jnp.where(self.kappa > 0, self.df - self.loc.shape[-1] + 1, 0.0)

    def _proper(self) -> Array:
        return jnp.logical_and(self._own_df() > 0, jnp.diagonal(self.chol).all())

    def _student(self, noise: float) -> MultivariateStudent:
        df = self._own_df()
        scale = jnp.sqrt((noise + 1 / or_one(self.kappa)) / or_one(df))
        chol = scale[..., None, None] * self.chol
        return MultivariateStudent._unchecked(loc=self.loc, chol=chol, df=df)

    def _blocks(self) -> tuple[Univariate, ...]:
        return self.of_means(), self.of_variances(), self.of_correlations()


def unpack_point(point: Array, size: int) -> tuple[Array, Array]:
    """Split a point into the mean and the covariance's Cholesky factor, which is NaN if invalid."""
    mean, variances, correlations = jnp.split(point, [size, 2 * size])
    upper = jnp.zeros((size, size)).at[np.triu_indices(size, 1)].set(correlations)
    chol = jnp.linalg.cholesky(jnp.eye(size) + upper + upper.T)
    return mean, jnp.sqrt(jnp.where(variances > 0, variances, jnp.nan))[:, None] * chol


def _pack_point(mean: Array, chol: Array) -> Array:
    return jnp.concatenate([mean, (chol**2).sum(-1), _correlations(chol)])


def _correlations(chol: Array) -> Array:
    directions = chol / or_one(row_norms(chol))[..., None]
    first, second = np.triu_indices(chol.shape[-1], 1)
    return (directions @ directions.mT)[..., first, second]
