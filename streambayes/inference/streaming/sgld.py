"""Stochastic gradient Langevin dynamics, with a preconditioner and control variates.

    z ← z + (h / 2) ĝ(z) + √h (ξ + ξ′) / 2,    where θ = mode + root · z

The root is that of Laplace's covariance. ĝ is the whole gradient at the mode, plus a minibatch's
estimate of how it has changed since. Each ξ′ is the next step's ξ, as Leimkuhler and Matthews
proposed, which leaves a normal posterior without bias at any step size.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from streambayes.distributions.arrays import or_one
from streambayes.inference.diagnostics import rhat_on_host
from streambayes.inference.streaming.folding import (
    NOT_CONVERGED,
    NOT_FINITE,
    BlockFit,
    BlockPosterior,
    standard_normal_points,
)
from streambayes.inference.streaming.variational import fit_laplace

CHAINS = 8
_TIME_PER_DRAW = 4.0
"""Steps × step size between draws. A normal's draws then have a correlation of e⁻²."""
_BURN_IN = 4
_MAX_HALVINGS = 4


def fit_sgld(
    problem: BlockPosterior,
    start: Array,
    key: Array,
    *,
    draws: int,
    minibatch: int,
    step_size: Any,
    is_checked: bool,
) -> BlockFit:
    """Draw by SGLD, in several chains that start at the mode.

    Nothing rejects a bad step, so the draws are tested, and made again with shorter steps if they
    fail. `is_checked` adds R̂ to the tests. If none pass, the mean and root are Laplace's.
    """
    mode, root, failure = fit_laplace(problem, start)
    size, length = len(mode), -(-draws // CHAINS)
    anchor = jax.grad(problem.weighted_sum)(mode)
    # Half of a row's chance goes by its weight. The rest is even, since a light row may be rare.
    weights, counts = problem.weights, problem.weights > 0
    chances = (weights / or_one(weights.sum()) + counts / or_one(counts.sum())) / 2
    bounds, scales = chances.cumsum(), weights / or_one(chances)

    def slope(white: Array, chosen: Array) -> Any:
        def batch(free: Array) -> Any:
            terms = scales[chosen] * problem.log_likelihoods(free, problem.rows[chosen])
            return jnp.where(counts.any(), terms.mean(), 0.0)

        free = mode + root @ white
        here, there = jax.vmap(jax.grad(batch))(jnp.stack([free, mode]))
        whole = jax.grad(problem.background)(free) + anchor + here - there
        return whole @ root

    def run(halvings: Array) -> tuple[Array, Array]:
        h = step_size / 2**halvings
        steps = jnp.ceil(_TIME_PER_DRAW * (1 + halvings) / h).astype(int)

        def step(number: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            white, last, _ = carry
            uniform = jax.random.uniform(
                jax.random.fold_in(key, number), (CHAINS, size + minibatch), minval=2.0**-53
            )
            noise = 2**0.5 * lax.erf_inv(2 * uniform[:, :size] - 1)
            marks = uniform[:, size:] * bounds[-1]
            chosen = jnp.searchsorted(bounds, marks, method="scan_unrolled")
            gradients = jax.vmap(slope)(white, chosen)
            moved = white + h / 2 * gradients + jnp.sqrt(h) * (last + noise) / 2
            return moved, noise, white * gradients

        def draw(carry: Any, number: Array) -> tuple[Any, tuple[Array, Array]]:
            carry = lax.fori_loop(number * steps, (number + 1) * steps, step, carry)
            return carry, (carry[0], carry[2])

        origin = (jnp.zeros((CHAINS, size)),) * 3
        whites, virials = lax.scan(draw, origin, jnp.arange(_BURN_IN + length))[1]
        whites, virials = whites[_BURN_IN:], virials[_BURN_IN:].reshape(-1, size)
        # Under any density, the mean of z times the gradient is −1 in each coordinate.
        is_good = (jnp.abs(virials.mean(axis=0) + 1) < 0.1 + 6 / draws**0.5).all()
        if is_checked:
            is_good &= (jax.vmap(rhat_on_host)(whites.T) < 1.02 + 4 / length).all()
        return whites.reshape(-1, size), is_good

    def is_active(carry: tuple[Array, Array, Array]) -> Array:
        return ~carry[1] & (carry[2] <= _MAX_HALVINGS)

    first = jnp.zeros((CHAINS * length, size)), failure >= 0, jnp.zeros(())
    whites, is_good, _ = lax.while_loop(is_active, lambda old: (*run(old[2]), old[2] + 1), first)
    usable = jnp.where(is_good, whites, standard_normal_points(size, len(whites)))
    spread = jnp.linalg.cholesky(jnp.atleast_2d(jnp.cov(usable, rowvar=False)))
    why = jnp.where(jnp.isfinite(whites).all(), NOT_CONVERGED, NOT_FINITE)
    mean, found = mode + root @ usable.mean(axis=0), mode[None] + whites @ root.T
    return BlockFit(mean, root @ spread, found, jnp.nan, jnp.where(is_good, failure, why))
