"""A posterior from some weighted rows of a stream, and a Gaussian factor that stands for others.

The factor serves a model that has too many parameters for a coreset. A reservoir keeps a few of the
rows that were folded into it, by which to estimate the error that this has made.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.inference.density import UnconstrainedDensity
from streambayes.pytree import Pytree, static

MODE_NOT_FOUND, NOT_FINITE, NOT_CONVERGED = range(3)
"""Why a fit failed."""

_RESERVOIR_SIZE = 128
_PROBES = 16
"""Pairs of points at which a row's leverage is measured."""
_GOLDEN = (5**0.5 - 1) / 2


class BlockFit(NamedTuple):
    """An approximation to a `BlockPosterior`, over free vectors.

    root · rootᵀ is the covariance, and `failure` is −1 or one of the reasons above.
    """

    mean: Array
    root: Array
    draws: Any
    """None if the posterior is the normal distribution itself."""
    log_evidence: Any
    """For a fit that went on from an earlier one, what the log evidence gained."""
    failure: Array


class GaussianFactor(Pytree):
    """The log of a Gaussian factor, as a quadratic. The factor need not have a finite integral."""

    centre: Numbers
    value: Numbers
    slope: Numbers
    curvature: Numbers

    @classmethod
    def flat(cls, size: int) -> Self:
        return cls(np.zeros(size), np.zeros(()), np.zeros(size), np.zeros((size, size)))

    def __call__(self, free: Array) -> Any:
        gap = free - self.centre
        return self.value + gap @ (self.slope - self.curvature @ gap / 2)

    def scale(self, weight: Numbers) -> Self:
        """Raise the factor to a power."""
        value, slope, curvature = (weight * x for x in (self.value, self.slope, self.curvature))
        return type(self)(self.centre, value, slope, curvature)

    def absorb(self, term: Callable[[Array], Array], mean: Array, root: Array) -> Self:
        """Add the quadratic that has `term`'s mean value, slope and curvature under a normal.

        That is the factor which variational inference would give the term.
        """
        white = standard_normal_points(len(mean))
        points = mean[None] + white @ root.T
        values, slopes = jax.vmap(jax.value_and_grad(term))(points)
        curvature_of_term = -white.T @ (slopes @ root) / len(white)
        # A factor that curved upwards would in the end outweigh any prior.
        eigenvalues, axes = jnp.linalg.eigh(curvature_of_term + root.T @ self.curvature @ root)
        basis = jnp.linalg.solve(root.T, axes)
        return type(self)(
            mean,
            self(mean) + values.mean() + jnp.trace(curvature_of_term) / 2,
            self.slope - self.curvature @ (mean - self.centre) + slopes.mean(axis=0),
            (basis * jnp.maximum(eigenvalues, 0)[None]) @ basis.T,
        )


class BlockPosterior(Pytree):
    """The log of the prior, the folded factor and the likelihood of the first `filled` rows."""

    row_log_likelihood: Callable[[Any, Array], Array] = static()
    prior: UnconstrainedDensity
    folded: GaussianFactor
    rows: Array
    weights: Array
    """How many times each row counts. Those past `filled` have 0."""
    filled: Array

    def log_likelihoods(self, free: Array, rows: Array) -> Array:
        """The log likelihood of each of some rows."""
        # With no rows the buffer holds zeros, at which the gradient may be NaN.
        free = jnp.where(self.filled > 0, free, lax.stop_gradient(free))
        parameters, _ = self.prior.space.constrain(free)
        return jax.vmap(self.row_log_likelihood, (None, 0))(parameters, rows)

    def background(self, free: Array) -> Any:
        """The log density without the rows in the buffer: the prior and the folded factor."""
        return self.prior(free) + self.folded(free)

    def weighted_sum(self, free: Array) -> Array:
        """The weighted log likelihood of the rows in the buffer."""
        counts = self.weights != 0
        # A row that does not count may give NaN, which would reach the gradient.
        rows = jnp.where(counts[:, None], self.rows, self.rows[counts.argmax()][None])
        return jnp.where(counts, self.weights * self.log_likelihoods(free, rows), 0.0).sum()

    def __call__(self, free: Array) -> Any:
        return self.background(free) + self.weighted_sum(free)


@lru_cache(maxsize=8)
def standard_normal_points(size: int, least: int = 128) -> Numbers:
    """Return fixed normal draws whose moments are exact up to the third.

    They average any quadratic, and its gradient times a point, without error.
    """
    half = np.random.default_rng(0).normal(size=(max(least // 2, 2 * size), size))
    half = np.linalg.qr(half)[0] * len(half) ** 0.5
    return np.concatenate([half, -half])


class Reservoir(Pytree):
    """A weighted sample of the rows that have been folded, by which to judge what folding has cost.

    Each is from block k with a chance ∝ 1 / k, since the early blocks were folded worst. That
    chance fades as the block's rows do, and its sum over the blocks is their `mass`.

    Half of a block's chance goes by leverage, or the few rows with a rare feature would be missed.
    """

    rows: Numbers
    centres: Numbers
    """The mean at which each was folded."""
    offsets: Numbers
    """The step from that mean to a point as far out as the fit was wide."""
    weights: Numbers
    """The block's number times the row's weight, over the row's chance within the block."""

    @classmethod
    def empty(cls, width: int, size: int) -> Self:
        centres, offsets = np.zeros((2, _RESERVOIR_SIZE, size))
        return cls(np.zeros((_RESERVOIR_SIZE, width)), centres, offsets, np.zeros(_RESERVOIR_SIZE))

    def update(self, block: Array, mass: Array, leaving: BlockPosterior, fit: BlockFit) -> Self:
        """Return the reservoir once a block's rows are folded. Blocks count from 1."""
        rows = leaving.rows
        # As in a reservoir, but with evenly spread numbers for the random ones.
        shares = (np.arange(_RESERVOIR_SIZE) + 0.5) / _RESERVOIR_SIZE
        is_replaced = (shares + block * _GOLDEN) % 1 < 1 / block / mass
        offsets = _probe_offsets(fit)
        probes = offsets[:_PROBES]
        points = fit.mean[None] + jnp.concatenate([0 * probes[:1], probes, -probes])
        values = jax.vmap(leaving.log_likelihoods, (0, None))(points, rows)
        leverage = jnp.nan_to_num(abs(values[1:].mean(axis=0) - values[0]), posinf=0) + 1e-300
        chances = (leverage / leverage.sum() + 1 / len(rows)) / 2
        # Neighbours give way together, so their rows are taken from far apart.
        marks = (np.arange(_RESERVOIR_SIZE) * 49 % _RESERVOIR_SIZE + 0.5) / _RESERVOIR_SIZE
        chosen = (chances.cumsum()[None] < marks[:, None]).sum(axis=1)
        return type(self)(
            jnp.where(is_replaced[:, None], rows[chosen], self.rows),
            jnp.where(is_replaced[:, None], fit.mean[None], self.centres),
            jnp.where(is_replaced[:, None], offsets, self.offsets),
            jnp.where(is_replaced, (block * leaving.weights / chances)[chosen], self.weights),
        )

    def folding_error(self, problem: BlockPosterior, fit: BlockFit, mass: Array) -> Array:
        """Estimate the most sds by which the Gaussian factor has moved the end of a 95% interval.

        Each row's gradient and curvature under the fit are compared with those that it was folded
        with. Both are averages over a fit's width, which with rare events is far from negligible.
        """

        def gradient_error(free: Array, row: Array, centre: Array, then: Array, now: Array) -> Any:
            slope = jax.grad(lambda point: problem.log_likelihoods(point, row[None])[0])

            def on_side(sign: Array) -> Any:
                there, change = jax.jvp(slope, (centre + sign * then,), (free - centre,))
                return slope(free + sign * now) - there - change

            return jax.vmap(on_side)(jnp.array([-1.0, 1.0])).mean(axis=0)

        def total_error(free: Array) -> Any:
            each = self.rows, self.centres, self.offsets, _probe_offsets(fit)
            errors_of_rows = jax.vmap(gradient_error, (None, 0, 0, 0, 0))(free, *each)
            return self.weights @ errors_of_rows * mass / _RESERVOIR_SIZE

        return jnp.where(mass > 0, interval_error(total_error, fit), 0.0)


def interval_error(gradient_error: Callable[[Array], Array], fit: BlockFit) -> Array:
    """Return the most sds by which an error in the gradient moves the end of a 95% interval."""
    sds = jnp.linalg.norm(fit.root, axis=1)
    # Along each of these, one parameter moves by its sd and the others follow it.
    paths = fit.root @ fit.root.T / sds[:, None]
    gradient, curvature_change = jax.linearize(gradient_error, fit.mean)
    precisions = 1 - (jax.vmap(curvature_change)(paths) * paths).sum(axis=1)
    narrowing = jnp.sqrt(jnp.maximum(precisions, 1e-12))
    return jnp.max(abs(paths @ gradient) / narrowing + 2 * abs(narrowing - 1))


def _probe_offsets(fit: BlockFit) -> Array:
    """Return an offset for each row of the reservoir, with the fit's covariance."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_RESERVOIR_SIZE, len(fit.mean)))
    return jnp.asarray(signs) @ fit.root.T
