"""The multivariate Student distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.linalg import factorise, row_norms
from streambayes.distributions.multivariate.base import CholeskyJoint
from streambayes.distributions.special import LOG_TWO_PI, gamma_log_moment
from streambayes.distributions.univariate import Univariate


class MultivariateStudent(CholeskyJoint):
    """The multivariate Student distribution.

    It is loc + chol · z / √w, for standard normals z and w ~ Gamma(df / 2, df / 2).

    >>> print(MultivariateStudent([1, 2], [[3, 0], [3, 4]], df=4).sd() ** 2)
    [18. 50.]
    """

    df: Numbers

    @in_float64
    def of_each(self) -> Student:
        """Return the marginals of the entries, as a batch."""
        return Student(self.loc, row_norms(self.chol), self.df[..., None])

    def mode(self) -> Array:
        return self.mean()

    @in_float64
    def log_prob(self, x: Any) -> Array:
        """Return the log density, or NaN if `chol` is singular, since there is then none."""
        x = self._validate_points(x, self.size)
        factors, half = factorise(self.chol, doubtful=False), or_one(self.df) / 2
        z = (x - jnp.broadcast_to(self.loc, x.shape)) @ factors.whitening.T
        averaged = gamma_log_moment(half, half, self.size / 2, (z * z).sum(-1) / 2)
        density = averaged - self.size * LOG_TWO_PI / 2 - factors.log_volume
        density = jnp.where(jnp.isinf(x).any(-1), -jnp.inf, density)
        # Factorising a singular factor again may leave a pivot of mere rounding.
        regular = factors.free.all() & self.chol.diagonal().all()
        return jnp.where(regular & (self.df > 0), density, jnp.nan)

    @in_float64
    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        half = or_one(self.df) / 2
        steps = jax.random.normal(first, (*shape, self.size)) @ self.chol.T
        steps /= jnp.sqrt(jax.random.gamma(second, half, (*shape, 1)) / half)
        loc = jnp.where(self.of_each()._proper(), self.loc, jnp.nan)
        return jnp.add(jnp.broadcast_to(loc, steps.shape), steps)

    def _blocks(self) -> tuple[Univariate, ...]:
        return (self.of_each(),)
