"""Checking vectors, matrices and covariances, and factoring the last.

The checks use NumPy, so they start no backend. A traced argument has only its shape checked.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, as_numbers, is_traced, or_one
from streambayes.distributions.triangular import ROUNDING, safe_sqrt, triangularise
from streambayes.errors import UsageError

_LENIENCY = 1e-8
"""How far a matrix of correlations may be from symmetric and positive semi-definite."""


def checked_numbers(name: str, value: Any, *, missing: bool = False) -> Numbers:
    """`value` in float64. It must be finite, but for NaN where that can mean `missing`."""
    try:
        array = as_numbers(np.nan if value is None else value)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"{name} is {value!r}, but must be an array of numbers.") from None
    if not is_traced(array) and (bad := np.isinf(array) if missing else ~np.isfinite(array)).any():
        allowed = "finite, or NaN where it is missing" if missing else "finite"
        raise UsageError(f"{name} holds {array[bad][0]}, but must be {allowed}.")
    return array


def checked_vector(
    name: str, value: Any, size: int | None = None, *, missing: bool = False
) -> Numbers:
    """A vector, of `size` if that is given. A single number is a vector of one."""
    array = checked_numbers(name, value, missing=missing)
    if array.ndim > 1 or (array.size == 0 if size is None else array.size != size):
        wanted = "one or more numbers" if size is None else f"length {size}"
        raise UsageError(f"{name} has shape {array.shape}, but must be a vector of {wanted}.")
    return array.reshape(-1)


def checked_matrix(name: str, value: Any, columns: int) -> Numbers:
    """A matrix of so many columns. A vector is a matrix of one row."""
    array = checked_numbers(name, value)
    if array.ndim > 2 or array.size == 0 or (array.shape or (1,))[-1] != columns:
        raise UsageError(f"{name} has shape {array.shape}, but must be (rows, {columns}).")
    return array.reshape(-1, columns)


def checked_cov(name: str, value: Any, size: int, *, definite: bool = False) -> Numbers:
    """A covariance matrix, from itself, from a variance for each entry or from one for all."""
    cov = checked_numbers(name, value)
    if cov.shape not in ((), (size,), (size, size)):
        raise UsageError(
            f"{name} has shape {cov.shape}, but must be ({size}, {size}), a variance for each "
            "entry, or one for all."
        )
    xp = jnp if is_traced(cov) else np
    cov = cov.copy() if cov.ndim == 2 else xp.diag(xp.broadcast_to(cov, (size,)))
    if not is_traced(cov) and (fault := _fault(cov, definite)):
        raise UsageError(f"{name} must be a covariance, but {fault}.")
    return cov


def _fault(cov: Numbers, definite: bool) -> str | None:
    variances = np.diagonal(cov)
    if variances.min() < 0:
        return f"has the negative variance {variances.min():g}"
    if cov[variances == 0].any():
        return "gives a covariance to an entry of variance 0"
    sd = np.sqrt(np.where(variances > 0, variances, 1))
    correlations = cov / sd[:, None] / sd
    if np.abs(correlations - correlations.T).max() > _LENIENCY:
        return "is not symmetric"
    least = np.linalg.eigvalsh(correlations)[0]
    if least < -_LENIENCY:
        return "is not positive semi-definite: some combination has a negative variance"
    if definite and least <= 4 * ROUNDING * len(cov):
        return "is singular, and here every combination needs a variance above 0"
    return None


@jax.jit
def cholesky(cov: Numbers) -> Array:
    """The factor of a covariance that may be singular. NaN if the matrix is not a covariance.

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
    valid = (error < 100 * _LENIENCY) & (jnp.diagonal(cov) >= 0).all()
    return jnp.where(valid, sd[:, None] * triangularise(columns.T), jnp.nan)
