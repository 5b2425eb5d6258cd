"""Variational inference: the normal that is nearest to a density, by the evidence lower bound.

The bound is an average over fixed draws, which makes it a smooth function to climb. The steps are
natural gradients, taken in the coordinates that the fit makes white, so no unit matters.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from streambayes.inference.laplace.newton import maximise
from streambayes.inference.streaming.folding import (
    MODE_NOT_FOUND,
    NOT_CONVERGED,
    NOT_FINITE,
    BlockFit,
    standard_normal_points,
)
from streambayes.pytree import select_tree

_MAX_STEPS = 200
_TOLERANCE, _LOOSE_TOLERANCE = 1e-6, 1e-2
"""About twice what the bound could still gain."""
_SHORTEST = 1e-6
_ROUNDING = 1e-13


class _Iterate(NamedTuple):
    """A normal distribution, its bound, and the natural gradient step from it."""

    mean: Array
    root: Array
    bound: Array
    step: Array
    axes: Array
    log_stretch: Array
    """The log of the factor by which the step stretches the root along each of the axes."""
    residual: Array


_Search = tuple[_Iterate, Array, Array, Array]
"""The best normal so far, its log volume, the share of its step to try, and the steps taken."""


def fit_laplace(log_density: Callable[[Array], Array], start: Array) -> tuple[Array, Array, Array]:
    """Return the mode, a root of Laplace's covariance, and −1 or the reason why there are none."""
    beyond = jnp.full_like(start, jnp.inf)
    peak, converged = maximise(log_density, start, (-beyond, beyond))
    # A search that was stopped by a NaN has ended right beside it.
    is_sound = jnp.isfinite(peak.value + log_density(peak.point + 1e-6 * peak.step))
    failure = jnp.where(converged, -1, jnp.where(is_sound, MODE_NOT_FOUND, NOT_FINITE))
    return peak.point, peak.root, failure


def fit_variational(
    log_density: Callable[[Array], Array], start: Array, *, full_rank: bool
) -> BlockFit:
    """Fit a normal, from Laplace's. Without `full_rank` its entries are independent."""
    white, identity = standard_normal_points(len(start)), jnp.eye(len(start))

    def evaluate(mean: Array, root: Array, log_volume: Array) -> _Iterate:
        values, slopes = jax.vmap(jax.value_and_grad(log_density))(mean[None] + white @ root.T)
        slopes = slopes @ root
        # By Stein's lemma, this is the mean curvature.
        curvature = -white.T @ slopes / len(white)
        eigenvalues, axes = jnp.linalg.eigh(curvature)
        gradient = slopes.mean(axis=0) @ axes
        along = gradient / jnp.maximum(jnp.abs(eigenvalues), _ROUNDING)
        step = root @ (axes @ along)
        if not full_rank:
            eigenvalues, axes = curvature.diagonal(), identity
        residual = gradient @ along + ((eigenvalues - 1) ** 2).sum() / 2
        bound = jnp.where(jnp.isfinite(residual), values.mean() + log_volume, jnp.nan)
        log_stretch = -jnp.log(jnp.clip(eigenvalues, 1 / 4, 1e4)) / 2
        return _Iterate(mean, root, bound, step, axes, log_stretch, residual)

    def is_active(carry: _Search) -> Array:
        best, _, share, steps = carry
        return (best.residual > _TOLERANCE) & (share > _SHORTEST) & (steps < _MAX_STEPS)

    def attempt(carry: _Search) -> _Search:
        best, log_volume, share, steps = carry
        stretch = (best.axes * jnp.exp(share * best.log_stretch)[None]) @ best.axes.T
        new_volume = log_volume + share * best.log_stretch.sum()
        new = evaluate(best.mean + share * best.step, best.root @ stretch, new_volume)
        is_better = jnp.isfinite(new.bound) & (new.bound >= best.bound - _ROUNDING * abs(new.bound))
        # Laplace's normal may reach to where the density overflows. Then it is narrowed.
        narrowed = best._replace(root=best.root / jnp.where(jnp.isinf(best.bound), 2, 1))
        return (
            select_tree(is_better, new, narrowed),
            jnp.where(is_better, new_volume, log_volume),
            jnp.where(is_better, jnp.minimum(1.5 * share, 1.0), share / 2),
            steps + 1,
        )

    mode, root, failure = fit_laplace(log_density, start)
    if not full_rank:
        root = jnp.diag(1 / jnp.linalg.norm(jnp.linalg.inv(root), axis=0))
    zero, still = jnp.zeros(()), jnp.zeros_like(mode)
    first = _Iterate(mode, root, zero - jnp.inf, still, identity, still, zero + jnp.inf)
    share = jnp.where(failure < 0, 1.0, 0.0)
    best, *_ = lax.while_loop(is_active, attempt, (first, zero, share, zero))
    reason = jnp.where(jnp.isfinite(best.bound), NOT_CONVERGED, NOT_FINITE)
    failure = jnp.where((failure >= 0) | (best.residual < _LOOSE_TOLERANCE), failure, reason)
    return BlockFit(best.mean, best.root, None, jnp.nan, failure)
