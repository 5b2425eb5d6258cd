"""The multivariate normal distribution, and its algebra."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions import gaussian_roots as roots
from streambayes.distributions.arguments import (
    checked_cov,
    checked_matrix,
    checked_vector,
    cholesky,
)
from streambayes.distributions.arrays import Numbers, in_float64, is_traced
from streambayes.distributions.correlated import Correlated
from streambayes.distributions.normal import Normal
from streambayes.distributions.triangular import row_norms, triangularise
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.precision import as_float64


class Gaussian(Correlated):
    """Normal(loc, chol · cholᵀ), where the covariance may be singular.

    A covariance is given as a matrix, a variance for each entry, or one variance for all.

    >>> belief = Gaussian.from_cov([0, 0], np.eye(2)).condition(np.eye(2), [2, np.nan], 1)
    >>> print(belief.mean(), belief.cov().diagonal())
    [1. 0.] [0.5 1. ]
    """

    @staticmethod
    def from_cov(mean: Any, cov: Any) -> "Gaussian":
        mean = checked_vector("mean", mean)
        return _made(as_float64(mean), _factor("cov", cov, len(mean)))

    def mean(self) -> Array:
        return as_float64(self.loc)

    def mode(self) -> Array:
        return self.mean()

    def cov(self) -> Array:
        chol = as_float64(self.chol)
        return chol @ chol.mT

    def sd(self) -> Array:
        return row_norms(as_float64(self.chol))

    def log_prob(self, x: Any) -> Array:
        """The log density. If the covariance is singular: that on the support, and −inf off it."""
        return as_float64(roots.log_density(self.loc, self.chol, self._points(x, self.size)))

    @in_float64
    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        steps = jax.random.normal(key, (*shape, self.size)) @ self.chol.T
        return as_float64(jnp.broadcast_to(self.loc, steps.shape) + steps)

    @in_float64
    def kl_divergence(self, other: "Gaussian") -> Array:
        """KL(self ‖ other), in nats. It is infinite unless the two have one support."""
        self._require_like(other)
        return as_float64(roots.divergence(self.loc, self.chol, other.loc, other.chol))

    @in_float64
    def affine(self, A: Any, b: Any = None) -> "Gaussian":
        """The distribution of A x + b."""
        A = checked_matrix("A", A, self.size)
        shift = 0.0 if b is None else checked_vector("b", b, len(A))
        return _made(A @ self.loc + shift, roots.mapped(self.chol, A))

    @in_float64
    def __add__(self, other: "Gaussian") -> "Gaussian":
        """The distribution of the sum of two independent vectors."""
        self._require_like(other)
        return _made(self.loc + other.loc, roots.summed(self.chol, other.chol))

    @in_float64
    def product(self, other: "Gaussian") -> tuple["Gaussian", Array]:
        """The product of the two densities, normalised, and the log of its integral."""
        self._require_like(other)
        return self._conditioned(np.eye(self.size), other.loc, other.chol)

    @in_float64
    def marginal(self, indices: int | Sequence[int]) -> "Gaussian":
        """The distribution of the entries at `indices`, in that order."""
        places = self._places(indices)
        return _made(self.loc[places], triangularise(self.chol[places]))

    @in_float64
    def conditional(self, indices: int | Sequence[int], values: Any) -> "Gaussian":
        """The distribution of the other entries, given that those at `indices` equal `values`."""
        places = self._places(indices)
        values = checked_vector("values", values, len(places), missing=True)
        others = [place for place in range(self.size) if place not in places]
        if not others:
            raise UsageError("indices names every entry, but must leave at least one.")
        exactly = np.zeros((len(places), len(places)))
        return self._conditioned(np.eye(self.size)[places], values, exactly)[0].marginal(others)

    def condition(self, A: Any, y: Any, noise_cov: Any) -> "Gaussian":
        """The distribution of x after seeing y = A x + noise. A NaN in `y` is missing.

        The noise may be singular, or 0. If `y` is then impossible, the result is NaN.
        """
        return self.condition_with_evidence(A, y, noise_cov)[0]

    def log_evidence(self, A: Any, y: Any, noise_cov: Any) -> Array:
        """The log density of the entries of y = A x + noise that are not missing."""
        return self.condition_with_evidence(A, y, noise_cov)[1]

    @in_float64
    def condition_with_evidence(self, A: Any, y: Any, noise_cov: Any) -> tuple["Gaussian", Array]:
        """`condition` and `log_evidence`, for the cost of one."""
        A = checked_matrix("A", A, self.size)
        y = checked_vector("y", y, len(A), missing=True)
        return self._conditioned(A, y, _factor("noise_cov", noise_cov, len(A)))

    def _conditioned(self, A: Numbers, y: Numbers, noise_chol: Numbers) -> tuple["Gaussian", Array]:
        loc, chol, log_evidence = roots.conditioned(self.loc, self.chol, A, y, noise_chol)
        return _made(loc, chol), log_evidence

    def _require_like(self, other: Any) -> None:
        if not isinstance(other, Gaussian):
            raise UsageError(f"other is {other!r}, but must be a Gaussian. To shift, use affine.")
        if other.size != self.size:
            raise UsageError(f"other has length {other.size}, but must have {self.size}.")

    def _places(self, indices: Any) -> Numbers:
        if is_traced(indices):
            raise UsageError("indices is traced, but decides a shape. Make it static under jit.")
        places, size = np.atleast_1d(indices), self.size
        whole = places.ndim == 1 and places.size and places.dtype.kind in "iu"
        inside = whole and -size <= places.min() and places.max() < size
        if not inside or len(set(places % size)) < len(places):
            raise UsageError(
                f"indices is {indices!r}, but must list distinct positions from 0 to {size - 1}."
            )
        return places % size

    def _blocks(self) -> tuple[Univariate, ...]:
        return (_NormalOrPoint(self.loc, self.sd()),)


class _NormalOrPoint(Normal):
    """For quantiles, which an entry that is known exactly has too."""

    def _proper(self) -> Numbers:
        return (abs(self.loc) < np.inf) & (self.scale < np.inf)


def _made(loc: Array, chol: Array) -> Gaussian:
    return Gaussian._unchecked(loc=loc, chol=chol)


def _factor(name: str, cov: Any, size: int) -> Array:
    return as_float64(cholesky(as_float64(checked_cov(name, cov, size))))
