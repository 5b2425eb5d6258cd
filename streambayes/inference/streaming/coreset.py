"""A coreset: a few weighted rows whose log likelihood stands for that of many.

By Carathéodory's theorem, any weighted rows have the same sums of k functions as some k of them,
with other positive weights. The functions here are the log likelihood at points around the fit, far
beyond its width, and some waves in the rows themselves. So the coreset still holds when later rows
move the fit, and is exact for an exponential family.

There are two replicates, with different functions. A fit takes the mean of their weights, and half
of their difference is an estimate of its error.
"""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.inference.streaming.folding import BlockFit, BlockPosterior
from streambayes.pytree import select_tree

REPLICATES = 2
_MIN_ROWS, _MAX_ROWS = 64, 1024
"""Of the replicates together. The cost of a fold grows with the cube of the rows."""
_RADII = 0.03, 3.0
"""The distances of the points from the fit, in sds of the posterior that one row would give."""
_FREQUENCIES = 0.1, 0.5
"""Of the waves, in radians for each sd of the rows."""
_LARGEST = 1e100


def coreset_size(parameters: int, keep: int) -> int:
    """Return how many of `keep` rows form the coreset, or 0 if they are too few.

    Each replicate needs more points than a quadratic in the parameters has terms.
    """
    size = min(keep, _MAX_ROWS) // REPLICATES * REPLICATES
    return size if size >= max(_MIN_ROWS, 3 * (parameters + 1) * (parameters + 2) // 2) else 0


def compress(
    problem: BlockPosterior, fit: BlockFit, rows: Array, weights: Array, size: int
) -> tuple[Array, Array]:
    """Return `size` of the rows, and each replicate's new weights for them.

    The fit need not be good, or even finite: the waves do not depend on it.
    """
    mean_weights = weights.mean(axis=0)
    total = or_one(mean_weights.sum())
    centred = rows - (mean_weights @ rows / total)[None]
    standard = centred / or_one(jnp.sqrt(mean_weights @ centred**2 / total))[None]

    def reweigh(replicate: tuple[Array, _Probes]) -> Array:
        own, probes = replicate
        points = fit.mean[None] + jnp.sqrt(jnp.maximum(total, 1)) * probes.offsets @ fit.root.T
        likelihoods = jax.vmap(problem.log_likelihoods, (0, None))(points, rows)
        waves = jnp.cos(probes.frequencies @ standard.T + probes.phases[:, None])
        values = jnp.vstack([jnp.ones(len(rows)), likelihoods, waves])
        return recombine(jnp.where(jnp.abs(values) < _LARGEST, values, 0.0), own)

    weights = lax.map(reweigh, (weights, _probes(size // REPLICATES, len(fit.mean), rows.shape[1])))
    chosen = jnp.argsort(weights.sum(axis=0) == 0, stable=True)[:size]
    return rows[chosen], weights[:, chosen]


class _Tableau(NamedTuple):
    """Every column of a matrix as a combination of some of them, as in the simplex method."""

    basis: Array
    coefficients: Array

    def pivot(self, place: Array, column: Array) -> "_Tableau":
        """Bring a column into a place of the basis. A place whose coefficients are 0 is unused."""
        entering, old = self.coefficients[:, column], self.coefficients[place]
        # Exactly 1, so that the column's other coefficients become exactly 0.
        new = (old / jnp.where(old[column] == 0, 1.0, old[column])).at[column].set(old[column] != 0)
        coefficients = (self.coefficients - jnp.outer(entering, new)).at[place].set(new)
        return _Tableau(self.basis.at[place].set(column), coefficients)


def recombine(values: Array, weights: Array) -> Array:
    """Return weights with the same `values @ weights`, of which at most `len(values)` are above 0.

    The weights of the columns outside a basis fall together, and those inside make up for them. If
    one of those reaches 0 first, it gives its place to one from outside.

    Example:
        >>> x = jnp.arange(5.0)
        >>> weights = recombine(jnp.stack([x**0, x, x**2]), jnp.ones(5))
        >>> print((weights > 0).sum(), round(weights.sum()), round(weights @ x**2))
        3 5 30
    """

    # Not by LAPACK's LU, whose threads make it ten times slower on a busy machine.
    def eliminate(place: Array, carry: tuple[_Tableau, Array]) -> tuple[_Tableau, Array]:
        tableau, is_outside = carry
        sizes = jnp.where(is_outside, jnp.abs(tableau.coefficients[place]), 0.0)
        column = sizes.argmax()
        return tableau.pivot(place, column), is_outside.at[column].min(sizes[column] == 0)

    def exchange(carry: tuple[_Tableau, Array, Array]) -> tuple[_Tableau, Array, Array]:
        tableau, inside, outside = carry
        gains = tableau.coefficients @ outside
        room = jnp.where(gains < 0, inside / -gains, jnp.inf)
        place, share = room.argmin(), jnp.minimum(room.min(), 1.0)
        inside, outside = jnp.maximum(inside + share * gains, 0), (1 - share) * outside
        column = (outside * tableau.coefficients[place]).argmin()
        exchanged = tableau.pivot(place, column), inside.at[place].set(outside[column])
        tableau, inside = select_tree(share < 1, exchanged, (tableau, inside))
        return tableau, inside, outside.at[column].set(0)

    first = _Tableau(jnp.zeros(len(values), int), values * weights[None]), weights > 0
    tableau, is_outside = lax.fori_loop(0, len(values), eliminate, first)
    # These multiply the weights.
    inside, outside = (tableau.coefficients != 0).any(axis=1) * 1.0, is_outside * 1.0
    tableau, inside, _ = lax.while_loop(
        lambda carry: (carry[2] > 0).any(), exchange, (tableau, inside, outside)
    )
    return jnp.zeros_like(weights).at[tableau.basis].add(inside) * weights


class _Probes(NamedTuple):
    """The fixed random numbers that define each replicate's functions."""

    offsets: Numbers
    frequencies: Numbers
    phases: Numbers


@lru_cache(maxsize=8)
def _probes(functions: int, parameters: int, width: int) -> _Probes:
    random, waves = np.random.default_rng(0), functions // 3

    def vectors(count: int, size: int, lengths: tuple[float, float]) -> Numbers:
        drawn = random.normal(size=(REPLICATES, count, size))
        # Each has a length of its own, so the replicates differ even in one dimension.
        spaced = np.geomspace(*lengths, count * REPLICATES).reshape(count, REPLICATES).T
        return drawn * (spaced / np.linalg.norm(drawn, axis=2))[:, :, None]

    return _Probes(
        vectors(functions - waves - 1, parameters, _RADII),
        vectors(waves, width, _FREQUENCIES),
        random.uniform(0, 2 * np.pi, (REPLICATES, waves)),
    )
