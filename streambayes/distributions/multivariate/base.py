"""The base of the distributions that hold a Cholesky factor, and the checks of their arguments.

The checks use NumPy, so they start no backend. A traced argument has only its shape checked.
"""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, as_numbers, is_traced, or_one, typed_jit
from streambayes.distributions.joint import Joint
from streambayes.distributions.linalg import ROUNDING, safe_sqrt, triangularise
from streambayes.errors import UsageError

_COV_TOLERANCE = 1e-8
"""How far a matrix of correlations may be from symmetric and positive semi-definite."""


class CholeskyJoint(Joint):
    """A joint distribution with a vector `loc` and a lower triangular `chol`.

    It is a single distribution, and `vmap` makes a batch. An entry about which nothing is known has
    NaN in `loc` and along its row of `chol`.
    """

    loc: Numbers
    chol: Numbers

    def __post_init__(self) -> None:
        self._set_fields(**self._convert_fields())
        if self.loc.ndim != 1 or not self.loc.size:
            raise UsageError(
                f"loc has shape {self.loc.shape}, but must be a vector. For many, use jax.vmap."
            )
        if self.chol.shape != (square := self.loc.shape * 2):
            raise UsageError(f"chol has shape {self.chol.shape}, but must be {square}.")
        for name in ("loc", "chol"):
            validate_array(name, getattr(self, name), missing=True)
        if not is_traced(self.chol) and (np.abs(np.triu(self.chol, 1)) > 0).any():
            raise UsageError(
                "chol must be lower triangular. For a covariance, use Gaussian.from_cov."
            )

    @classmethod
    def _unchecked(cls, **fields: Array) -> Self:
        """Build one without checks, from results that are known to be valid, or a batch."""
        return object.__new__(cls).replace(**fields)

    @property
    def size(self) -> int:
        """The length of `loc`."""
        if self.loc.ndim > 1:
            shape = self.loc.shape[:-1]
            raise UsageError(f"This is a batch of distributions, of shape {shape}. Use jax.vmap.")
        return len(self.loc)


def validate_array(name: str, value: Any, *, missing: bool = False) -> Numbers:
    """Convert to float64, and refuse what is not finite. With `missing`, NaN is allowed."""
    try:
        array = as_numbers(np.nan if value is None else value)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"{name} is {value!r}, but must be an array of numbers.") from None
    if not is_traced(array) and (bad := np.isinf(array) if missing else ~np.isfinite(array)).any():
        allowed = "finite, or NaN where it is missing" if missing else "finite"
        raise UsageError(f"{name} holds {array[bad][0]}, but must be {allowed}.")
    return array


def validate_vector(
    name: str, value: Any, size: int | None = None, *, missing: bool = False
) -> Numbers:
    """Convert to a vector, of `size` if that is given. A single number is a vector of one."""
    array = validate_array(name, value, missing=missing)
    if array.ndim > 1 or (array.size == 0 if size is None else array.size != size):
        wanted = "one or more numbers" if size is None else f"length {size}"
        raise UsageError(f"{name} has shape {array.shape}, but must be a vector of {wanted}.")
    return array.reshape(-1)


def validate_matrix(name: str, value: Any, columns: int) -> Numbers:
    """Convert to a matrix of so many columns. A vector is a matrix of one row."""
    array = validate_array(name, value)
    if array.ndim > 2 or array.size == 0 or (array.shape or (1,))[-1] != columns:
        raise UsageError(f"{name} has shape {array.shape}, but must be (rows, {columns}).")
    return array.reshape(-1, columns)


def validate_cov(name: str, value: Any, size: int, *, definite: bool = False) -> Numbers:
    """Convert to a covariance matrix, from itself, a variance for each entry or one for all."""
    cov = validate_array(name, value)
    if cov.shape not in ((), (size,), (size, size)):
        raise UsageError(
            f"{name} has shape {cov.shape}, but must be ({size}, {size}), a variance for each "
            "entry, or one for all."
        )
    xp = jnp if is_traced(cov) else np
    cov = cov.copy() if cov.ndim == 2 else xp.diag(xp.broadcast_to(cov, (size,)))
    if not is_traced(cov) and (defect := _find_cov_defect(cov, definite)):
        raise UsageError(f"{name} must be a covariance, but {defect}.")
    return cov


def _find_cov_defect(cov: Numbers, definite: bool) -> str | None:
    """Say why a matrix is not a covariance, to complete a message, or return None."""
    variances = np.diagonal(cov)
    if variances.min() < 0:
        return f"has the negative variance {variances.min():g}"
    if cov[variances == 0].any():
        return "gives a covariance to an entry of variance 0"
    sd = np.sqrt(np.where(variances > 0, variances, 1))
    correlations = cov / sd[:, None] / sd
    if np.abs(correlations - correlations.T).max() > _COV_TOLERANCE:
        return "is not symmetric"
    least = np.linalg.eigvalsh(correlations)[0]
    if least < -_COV_TOLERANCE:
        return "is not positive semi-definite: some combination has a negative variance"
    if definite and least <= 4 * ROUNDING * len(cov):
        return "is singular, and here every combination needs a variance above 0"
    return None


@typed_jit
def pivoted_cholesky(cov: Numbers) -> Array:
    """Factor a covariance that may be singular. The result is NaN if it is not a covariance.

    Elimination takes the largest remaining variance first, since only that order is stable near
    a singular matrix. It works on correlations, so that the rank does not depend on units.
    """
    size = len(cov)
    sd = jnp.sqrt(or_one(jnp.diagonal(cov)))
    correlations = cov / sd[:, None] / sd[None]

    def eliminate(rest: Array, _: None) -> tuple[Array, Array]:
        j = jnp.argmax(jnp.diagonal(rest))
        left = rest[j, j] > 2 * ROUNDING * size
        pivot = safe_sqrt(jnp.where(left, rest[j, j], 1.0))
        # No true entry exceeds the pivot, but rounding divided by a tiny pivot can.
        column = jnp.where(left, jnp.clip(rest[j] / pivot, -2 * pivot, 2 * pivot), 0.0)
        return rest - column[:, None] * column[None], column

    rest, columns = lax.scan(eliminate, (correlations + correlations.T) / 2, length=size)
    error = jnp.maximum(abs(rest), abs(correlations - correlations.T)).max()
    valid = (error < 100 * _COV_TOLERANCE) & (jnp.diagonal(cov) >= 0).all()
    return jnp.where(valid, sd[:, None] * triangularise(columns.T), jnp.nan)
