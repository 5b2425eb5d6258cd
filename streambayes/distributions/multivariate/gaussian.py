"""The multivariate normal distribution, and its algebra in square-root form.

`Gaussian` checks its arguments and calls the functions below it, which take means and Cholesky
factors. No covariance is ever formed or subtracted from, so none can lose its positive
definiteness.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, is_traced, typed_jit
from streambayes.distributions.linalg import (
    ROUNDING,
    Factorisation,
    factorise,
    row_norms,
    triangularise,
)
from streambayes.distributions.multivariate.base import (
    CholeskyJoint,
    pivoted_cholesky,
    validate_cov,
    validate_matrix,
    validate_vector,
)
from streambayes.distributions.normal import Normal
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.precision import as_float64

_SUPPORT_TOLERANCE = 1e-8
"""How far off a singular Gaussian's support a point may lie, in its standard deviations."""


class Gaussian(CholeskyJoint):
    """The multivariate normal distribution, Normal(loc, chol · cholᵀ), which may be singular.

    `from_cov` builds one from a covariance. Wherever a method takes a covariance, it may be a
    matrix, a variance for each entry, or one variance for all.

    Args:
        loc: The mean, a vector. For a batch of distributions, use `jax.vmap`.
        chol: The lower triangular Cholesky factor of the covariance.

    Example:
        >>> belief = Gaussian.from_cov([0, 0], np.eye(2)).condition(np.eye(2), [2, np.nan], 1)
        >>> print(belief.mean(), belief.cov().diagonal())
        [1. 0.] [0.5 1. ]
    """

    @staticmethod
    def from_cov(mean: Any, cov: Any) -> "Gaussian":
        """Build a Gaussian from its mean and covariance.

        Args:
            mean: A vector, or one number.
            cov: A positive semi-definite matrix, a variance for each entry, or one for all.
        """
        mean = validate_vector("mean", mean)
        return _from_factor(as_float64(mean), _factor_cov("cov", cov, len(mean)))

    def mean(self) -> Array:
        return as_float64(self.loc)

    def mode(self) -> Array:
        return self.mean()

    def cov(self) -> Array:
        """Return the covariance matrix."""
        chol = as_float64(self.chol)
        return chol @ chol.mT

    def sd(self) -> Array:
        return row_norms(as_float64(self.chol))

    def log_prob(self, x: Any) -> Array:
        """Return the log density. A singular Gaussian's is that on its support, and −inf off it.

        Args:
            x: Points, with their entries along the last axis.
        """
        return log_density(self.loc, self.chol, self._validate_points(x, self.size))

    @in_float64
    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        steps = jax.random.normal(key, (*shape, self.size)) @ self.chol.T
        return as_float64(jnp.broadcast_to(self.loc, steps.shape) + steps)

    @in_float64
    def kl_divergence(self, other: "Gaussian") -> Array:
        """Return KL(self ‖ other) in nats, which is infinite unless the two have one support.

        Args:
            other: A Gaussian of the same length.
        """
        self._require_like(other)
        return kl_divergence(self.loc, self.chol, other.loc, other.chol)

    @in_float64
    def affine(self, A: Any, b: Any = None) -> "Gaussian":
        """Return the distribution of A x + b.

        Args:
            A: A matrix with a column for each entry of x. A vector is one row.
            b: A vector with an entry for each row of `A`, or None for zeros.
        """
        A = validate_matrix("A", A, self.size)
        shift = 0.0 if b is None else validate_vector("b", b, len(A))
        return _from_factor(A @ self.loc + shift, transform_factor(self.chol, A))

    @in_float64
    def __add__(self, other: "Gaussian") -> "Gaussian":
        """The distribution of the sum of two independent vectors."""
        self._require_like(other)
        return _from_factor(self.loc + other.loc, add_factors(self.chol, other.chol))

    @in_float64
    def product(self, other: "Gaussian") -> tuple["Gaussian", Array]:
        """Return the normalised product of two densities, and the log of its integral.

        Args:
            other: A Gaussian of the same length.
        """
        self._require_like(other)
        return self._conditioned(np.eye(self.size), other.loc, other.chol)

    @in_float64
    def marginal(self, indices: int | Sequence[int]) -> "Gaussian":
        """Return the distribution of some of the entries.

        Args:
            indices: Their distinct positions, in the order wanted. They cannot be traced.
        """
        places = self._places(indices)
        return _from_factor(self.loc[places], triangularise(self.chol[places]))

    @in_float64
    def conditional(self, indices: int | Sequence[int], values: Any) -> "Gaussian":
        """Return the distribution of the other entries, given the values of some.

        Args:
            indices: The distinct positions of the known entries. They cannot be traced.
            values: Their values. A NaN is missing.
        """
        places = self._places(indices)
        values = validate_vector("values", values, len(places), missing=True)
        others = [place for place in range(self.size) if place not in places]
        if not others:
            raise UsageError("indices names every entry, but must leave at least one.")
        exactly = np.zeros((len(places), len(places)))
        return self._conditioned(np.eye(self.size)[places], values, exactly)[0].marginal(others)

    def condition(self, A: Any, y: Any, noise_cov: Any) -> "Gaussian":
        """Return the distribution of x after seeing y = A x + noise.

        Args:
            A: A matrix with a column for each entry of x. A vector is one row.
            y: A value for each row of `A`. A NaN is missing.
            noise_cov: The noise's covariance, which may be singular or 0. If `y` is then
                impossible, the result is NaN.
        """
        return self.condition_with_evidence(A, y, noise_cov)[0]

    def log_evidence(self, A: Any, y: Any, noise_cov: Any) -> Array:
        """Return the log density of y = A x + noise, over the entries that are not missing.

        Args:
            A: A matrix with a column for each entry of x. A vector is one row.
            y: A value for each row of `A`. A NaN is missing.
            noise_cov: The noise's covariance, which may be singular or 0.
        """
        return self.condition_with_evidence(A, y, noise_cov)[1]

    @in_float64
    def condition_with_evidence(self, A: Any, y: Any, noise_cov: Any) -> tuple["Gaussian", Array]:
        """Return `condition` and `log_evidence` together, for the cost of one.

        Args:
            A: A matrix with a column for each entry of x. A vector is one row.
            y: A value for each row of `A`. A NaN is missing.
            noise_cov: The noise's covariance, which may be singular or 0.
        """
        A = validate_matrix("A", A, self.size)
        y = validate_vector("y", y, len(A), missing=True)
        return self._conditioned(A, y, _factor_cov("noise_cov", noise_cov, len(A)))

    def _conditioned(self, A: Numbers, y: Numbers, noise_chol: Numbers) -> tuple["Gaussian", Array]:
        loc, chol, log_evidence = condition_on(self.loc, self.chol, A, y, noise_chol)
        return _from_factor(loc, chol), log_evidence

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


@typed_jit
def transform_factor(chol: Numbers, matrix: Numbers) -> Array:
    """The Cholesky factor of matrix · x, from that of x."""
    return factorise(matrix @ chol, _rounding_errors(abs(matrix) @ abs(chol))).chol


@typed_jit
def add_factors(chol: Numbers, other: Numbers) -> Array:
    """The Cholesky factor of the sum of two independent vectors."""
    doubtful = (jnp.diagonal(chol) == 0) & (jnp.diagonal(other) == 0)
    return factorise(jnp.hstack([chol, other]), doubtful=doubtful).chol


def propagate_factor(chol: Numbers, matrix: Numbers, noise_chol: Numbers) -> Array:
    """The Cholesky factor of matrix · x + noise."""
    sizes = jnp.hstack([abs(matrix) @ abs(chol), noise_chol])
    root, doubtful = jnp.hstack([matrix @ chol, noise_chol]), jnp.diagonal(noise_chol) == 0
    return factorise(root, _rounding_errors(sizes), doubtful).chol


def factor_jointly(
    chol: Numbers, matrix: Numbers, noise_chol: Numbers, seen: Numbers
) -> Factorisation:
    """Factor the covariance of (y, x), for y = matrix · x + noise.

    The lower right corner is the factor of x given y.

    An entry of y that is not `seen` is held at 0.
    """
    matrix, noise_chol = (jnp.where(seen[:, None], rows, 0.0) for rows in (matrix, noise_chol))

    def joint(noise_chol: Array, matrix: Array, chol: Array) -> Array:
        return jnp.block([[noise_chol, matrix @ chol], [jnp.zeros((len(chol), len(seen))), chol]])

    # Noise keeps an observation free, and noise on them all keeps free what was so before.
    exact = seen & (jnp.diagonal(noise_chol) == 0)
    doubtful = jnp.concatenate([exact, exact.any() | (jnp.diagonal(chol) == 0)])
    sizes = joint(noise_chol, abs(matrix), abs(chol))
    return factorise(joint(noise_chol, matrix, chol), _rounding_errors(sizes), doubtful)


@typed_jit
def condition_on(
    loc: Numbers, chol: Numbers, matrix: Numbers, y: Numbers, noise_chol: Numbers
) -> tuple[Array, Array, Array]:
    """The mean and factor of x given y = matrix · x + noise, and the log density of y."""
    count, seen = len(y), ~jnp.isnan(y)
    factors = factor_jointly(chol, matrix, noise_chol, seen)
    matrix, y = jnp.where(seen[:, None], matrix, 0.0), jnp.where(seen, y, 0.0)
    observed, gap = factors.first(count), y - matrix @ loc
    log_evidence = residual_log_density(observed, gap, abs(y) + abs(matrix) @ abs(loc))
    possible = log_evidence != -jnp.inf
    step = factors.chol[count:, :count] @ (observed.whitening @ gap)
    loc = jnp.where(possible, loc + step, jnp.nan)
    return loc, jnp.where(possible, factors.chol[count:, count:], jnp.nan), log_evidence


@typed_jit
def log_density(loc: Numbers, chol: Numbers, x: Numbers) -> Array:
    """The log density at each point along the last axis of `x`, on the support if singular."""
    factors = _refactorise(chol)

    def at(point: Array) -> Array:
        far = jnp.isinf(point)
        point = jnp.where(far, loc, point)
        density = residual_log_density(factors, point - loc, abs(point) + abs(loc))
        return density - jnp.where(far.any(), jnp.inf, 0.0)

    return jax.vmap(at)(x.reshape(-1, len(loc))).reshape(x.shape[:-1])


@typed_jit
def kl_divergence(loc: Numbers, chol: Numbers, other_loc: Numbers, other_chol: Numbers) -> Array:
    """KL(first ‖ other), which is infinite unless the two have one support."""
    mine, theirs = _refactorise(chol), _refactorise(other_chol)
    steps = jnp.vstack([chol.T, loc - other_loc])
    sizes = jnp.vstack([abs(chol.T), abs(loc) + abs(other_loc)])
    apart = jax.vmap(is_off_support, (None, 0, 0))(theirs, steps, sizes).any()
    squares = ((theirs.whitening @ steps.T) ** 2).sum()
    finite = (squares - theirs.free.sum()) / 2 + theirs.log_volume - mine.log_volume
    return jnp.where(apart | (mine.free != theirs.free).any(), jnp.inf, 0.0) + finite


def _refactorise(chol: Array) -> Factorisation:
    return factorise(chol, doubtful=jnp.diagonal(chol) == 0)


def _rounding_errors(sizes: Array) -> Array:
    """The rounding error that each row may carry, from the sizes of the terms that made it."""
    return ROUNDING * len(sizes) * row_norms(sizes)


def is_off_support(factors: Factorisation, gap: Array, size: Array) -> Array:
    """Whether `gap`, a difference of numbers as large as `size`, breaks a constraint."""
    slack = _SUPPORT_TOLERANCE * row_norms(factors.chol) + 16 * ROUNDING * size
    return (abs(factors.constraints @ gap) > abs(factors.constraints) @ slack).any()


def residual_log_density(factors: Factorisation, gap: Array, size: Array) -> Array:
    """The log density at `gap` from the mean, a difference of numbers as large as `size`."""
    # The support is larger than its shadow on the free variables, by the volume of the constraints.
    log_volume = factors.log_volume + factorise(factors.constraints, doubtful=False).log_volume
    squares = ((factors.whitening @ gap) ** 2).sum()
    density = -(squares + factors.free.sum() * LOG_TWO_PI) / 2 - log_volume
    return jnp.where(is_off_support(factors, gap, size), -jnp.inf, density)


class _NormalOrPoint(Normal):
    """A normal whose scale may be 0, since an entry that is known exactly has quantiles too."""

    def _proper(self) -> Numbers:
        return (abs(self.loc) < np.inf) & (self.scale < np.inf)


def _from_factor(loc: Array, chol: Array) -> Gaussian:
    return Gaussian._unchecked(loc=loc, chol=chol)


def _factor_cov(name: str, cov: Any, size: int) -> Array:
    return pivoted_cholesky(as_float64(validate_cov(name, cov, size)))
