"""The integral of a density and the marginal of each coordinate, a slice at a time.

Each coordinate in turn is laid on a grid. The slice at each node is integrated about its own peak,
so ridges may bend and funnels narrow: by quadrature if it is a line, and else by importance
sampling. Every coordinate gives its own total, and the totals must agree.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from streambayes.distributions.grid import Grid, beyond, roughness
from streambayes.distributions.gridded import Gridded
from streambayes.inference.slices import USUAL_REACH, Bump, reach, slice_peak, slice_points
from streambayes.inference.target import Target

_DEPTH = 22.0
"""How far the log density falls before a grid may end."""
_ROUGHEST = 0.05
_MOST_OFF_GRID = 0.005


class Sweep(NamedTuple):
    """Free points and their log weights, with a row for each node of one coordinate's grid."""

    grid: Grid
    points: Array
    log_weights: Array


class Integral(NamedTuple):
    log_total: Array
    marginals: tuple[Gridded, ...]
    smoothest: Array
    """The coordinate whose marginal is best resolved."""
    sound: Array


def integrate(target: Target, bump: Bump) -> Integral:
    def marginal(axis: Array) -> tuple[Grid, Array]:
        swept = sweep(target, bump, axis)
        return swept.grid, jax.nn.logsumexp(swept.log_weights, axis=1)

    grids, log_masses = lax.map(marginal, jnp.arange(len(target)))
    log_totals = jax.nn.logsumexp(log_masses, axis=1)
    shares = jnp.exp(log_masses - log_totals[:, None])
    rough, off_grid = jax.vmap(roughness)(shares), beyond(shares).sum(1)
    smoothest = (rough + off_grid).argmin()
    sampled = len(target) > 2
    log_total = log_totals.mean() if sampled else log_totals[smoothest]
    agreed = jnp.abs(log_totals - log_total) < (0.2 if sampled else 0.03)
    sound = (agreed & (rough < _ROUGHEST) & (off_grid < _MOST_OFF_GRID)).all()
    marginals = tuple(
        Gridded.of(domain, Grid(*(leaf[i] for leaf in jax.tree.leaves(grids))), shares[i])
        for i, domain in enumerate(target.domains)
    )
    return Integral(log_total, marginals, smoothest, sound)


def sweep(target: Target, bump: Bump, axis: Array) -> Sweep:
    """The points carry no gradient, so that of a weighted sum is the same rule's estimate of it."""
    still, bump = lax.stop_gradient((target, bump))
    ridge = bump.ridge(axis)
    centre, sd = ridge.middle, ridge.sd

    def fall(sds: Array) -> Array:
        found = slice_peak(still, axis, ridge.at(centre + sds * sd))
        fallen = (bump.value - found.value) + (bump.log_volume - jnp.log(sd) - found.log_volume)
        return jnp.where(jnp.isnan(sd + centre), _DEPTH, fallen)

    nodes = {1: 129, 2: 41}.get(len(target), 33)
    grid = Grid.spanning(centre, sd, reach(fall, _DEPTH), nodes)
    places = jnp.arange(nodes, dtype=float)
    held = grid.at(places)

    def visit(trail: Any, at: Array) -> tuple[Any, tuple[Array, Array]]:
        last, heading, ends = trail
        ahead = last + jnp.where(jnp.isnan(heading), 0.0, heading) * (at - last[axis])
        start = jnp.where(jnp.isnan(last), ridge.at(at), ahead)
        found = slice_peak(still, axis, jnp.where(jnp.arange(len(target)) == axis, at, start))
        here = jnp.where(jnp.isfinite(found.value), found.centre, jnp.nan)
        points, log_weights, ends = slice_points(target, found, ends)
        return (here, (here - last) / (at - last[axis]), ends), (points, log_weights)

    if len(target) == 1:
        points = held[:, None, None]
        log_weights = jax.vmap(jax.vmap(target.free_density))(points)
    else:
        unknown = jnp.full(len(target), jnp.nan)
        _, (points, log_weights) = lax.scan(visit, (unknown, unknown, USUAL_REACH), held)
    return Sweep(grid, points, log_weights + jnp.log(grid.spacing(places))[:, None])
