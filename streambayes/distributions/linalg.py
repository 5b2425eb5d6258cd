"""Cholesky factorisations, singular ones included, in plain JAX.

Nothing here calls LAPACK, so it can run for each event inside the engine's compiled loop, and every
gradient is finite where a factor is singular.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, typed_jit

Pair = tuple[Array, Array]

ROUNDING = 4 * float(np.finfo(np.float64).eps)
"""The relative error allowed for in a number that a few operations have made."""


def safe_sqrt(x: Numbers) -> Array:
    """√x, with a gradient of 0 at 0."""
    return jnp.where(x == 0, 0.0, jnp.sqrt(jnp.where(x == 0, 1.0, x)))


def row_norms(matrix: Numbers) -> Array:
    """The Euclidean length of each row. Of a Cholesky factor, these are the sds."""
    return safe_sqrt((matrix * matrix).sum(-1))


class Factorisation(NamedTuple):
    """The Cholesky factorisation of the covariance of some variables, which may be singular.

    It splits each variable into a part that those before it explain, and a residual.
    """

    chol: Array
    """The factor of their covariance. A variable that is wholly explained has a zero column."""
    contrasts: Array
    """Unit lower triangular. Row j combines the variables into the residual of the j-th."""

    @property
    def pivots(self) -> Array:
        """The standard deviation of each residual."""
        return self.chol.diagonal()

    @property
    def free(self) -> Array:
        """Which variables have a residual."""
        return self.pivots != 0

    @property
    def whitening(self) -> Array:
        """The inverse of `chol`, with a zero row for each variable that is not free."""
        scaled = self.contrasts / jnp.where(self.free, self.pivots, 1.0)[:, None]
        return jnp.where(self.free[:, None], scaled, 0.0)

    @property
    def constraints(self) -> Array:
        """The combinations that have no variance, with a zero row for each free variable."""
        return jnp.where(self.free[:, None], 0.0, self.contrasts)

    @property
    def log_volume(self) -> Array:
        """The log determinant of `chol`, over the free variables."""
        return jnp.log(jnp.where(self.free, self.pivots, 1.0)).sum()

    def first(self, count: int) -> "Factorisation":
        """The factorisation of the first `count` variables alone."""
        return Factorisation(self.chol[:count, :count], self.contrasts[:count, :count])


@typed_jit
def factorise(root: Numbers, rounding: Numbers = None, doubtful: Numbers = True) -> Factorisation:
    """Factor root · rootᵀ without forming it, by modified Gram–Schmidt on the rows.

    `rounding` is the error that each row may carry, by default that of its own size. A residual
    within the error of the rows that make it counts as 0, a test that no row's unit affects.
    It is applied only to the `doubtful` rows, for a caller who knows that others are free.
    """
    size = len(root)
    places = jnp.arange(size)
    if rounding is None:
        rounding = ROUNDING * size * row_norms(root)
    doubtful = jnp.broadcast_to(doubtful, size)

    def step(carry: Pair, j: Array) -> tuple[Pair, tuple[Array, ...]]:
        rows, contrasts = carry
        row, contrast = rows[j][None], contrasts[j]
        overlaps = (rows * row).sum(1)
        limit = jnp.where(doubtful[j], (abs(contrast) * rounding).sum() ** 2, 0.0)
        squares = jnp.where(overlaps[j] <= limit, 0.0, overlaps[j])
        shares = overlaps / jnp.where(squares == 0, 1.0, squares)
        shares = jnp.where((places > j) & (squares != 0), shares, 0.0)[:, None]
        remaining = rows - shares * row, contrasts - shares * contrast[None]
        return remaining, (shares, squares, contrast)

    # Each row is removed twice: once leaves ε of it, which swamps a residual if a prior is wide.
    start = jnp.asarray(root), jnp.eye(size)
    shares, squares, contrasts = lax.scan(step, start, jnp.repeat(places, 2))[1]
    unit = shares.reshape(size, 2, size).sum(1).T + jnp.eye(size)
    return Factorisation(jnp.tril(unit * safe_sqrt(squares[::2])[None]), contrasts[::2])


def triangularise(root: Numbers) -> Array:
    """The lower triangular `chol` with chol · cholᵀ = root · rootᵀ, for a root of any width.

    >>> print(triangularise(np.array([[3.0, 4.0], [6.0, 8.0]])))
    [[ 5.  0.]
     [10.  0.]]
    """
    return factorise(root).chol


def triangularise_known(root: Array, unknown: Array, doubtful: bool = True) -> Array:
    """Do as `triangularise`, but the rows that are `unknown` are all NaN, and spoil no other."""
    chol = factorise(jnp.where(unknown[:, None], 0.0, root), doubtful=doubtful).chol
    return jnp.where(unknown[:, None], jnp.nan, chol)


def cholesky(matrix: Numbers) -> Array:
    """The lower triangular factor of a positive definite matrix.

    >>> print(cholesky(np.array([[4.0, 2.0], [2.0, 10.0]])))
    [[2. 0.]
     [1. 3.]]
    """
    places = jnp.arange(len(matrix))

    def step(rest: Array, j: Array) -> Pair:
        column = jnp.where(places >= j, rest[j] / jnp.sqrt(rest[j, j]), 0.0)
        return rest - jnp.outer(column, column), column

    return lax.scan(step, jnp.asarray(matrix), places)[1].T
