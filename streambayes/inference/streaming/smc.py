"""Sequential Monte Carlo: particles that are weighted, resampled and moved as rows come in.

The ratio of the new posterior to the old is raised to a power that climbs from 0 to 1, in stages
that each cost half of the effective particles. The mean weights multiply to the evidence.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp

from streambayes.inference.density import estimate_scales
from streambayes.inference.streaming.folding import (
    NOT_CONVERGED,
    NOT_FINITE,
    BlockFit,
    BlockPosterior,
)

_MAX_STAGES, _MAX_MOVES = 500, 40
_TARGET_DISTANCE = 2.5
"""Moves go on until Σ acceptance · stride² is this, which leaves a correlation under 0.3."""
_ACCEPTANCE = 0.35
_CHUNK = 32
"""Rows are read this many at a time, so that a key with few of them costs little."""

Parts = Callable[[Array], Array]
"""Gives, at a point, the log density at the power 0, and the log of what is being raised."""


class _ParticleCloud(NamedTuple):
    """Equally weighted particles, and the state of the moves that keep them apart."""

    points: Array
    parts: Array
    """Particles × 2: the values of `Parts` at each."""
    key: Array
    stride: Array
    """The size of a proposal, from 0 to 1. At 1 it forgets where it began."""
    met_nan: Array


def fit_smc(
    problem: BlockPosterior,
    before: BlockPosterior,
    start: Array,
    points: Array,
    is_fresh: Array,
    key: Array,
) -> BlockFit:
    """Carry `points` to a posterior from the one `before`, which gave its rows other weights.

    If `is_fresh` there are none yet, and `before` is the prior. They are then drawn around `start`
    and brought to the prior in the same way, which spares the prior a sampler and a normaliser.
    """
    scales = lax.cond(is_fresh, lambda: 2 * estimate_scales(problem.prior, start), lambda: start)
    weights = jnp.stack([before.weights, problem.weights - before.weights])
    rows, weights, distinct = _merge_equal_rows(problem.rows, weights, problem.filled)
    key, first = jax.random.split(key)
    fresh = start[None] + scales[None] * jax.random.normal(first, points.shape)

    def to_prior(free: Array) -> Array:
        reference = -(((free - start) / scales) ** 2).sum() / 2
        return jnp.stack([reference, problem.prior(free) - reference])

    def to_posterior(free: Array) -> Array:
        def add(chunk: Array, sums: Array) -> Array:
            places = chunk * _CHUNK + jnp.arange(_CHUNK)
            terms = problem.log_likelihoods(free, rows.at[places].get(mode="clip"))
            shares = weights.at[:, places].get(mode="fill", fill_value=0)
            # A row that is impossible stays so as its weight falls.
            counts = (shares > 0) | ((shares < 0) & jnp.isfinite(terms)[None])
            return sums + jnp.where(counts, shares * terms[None], 0.0).sum(axis=1)

        chunks = jnp.ceil(distinct / _CHUNK).astype(int)
        first = jnp.stack([before.background(free), problem.folded(free) - before.folded(free)])
        sums: Array = lax.fori_loop(0, chunks, add, first)
        return sums

    def leg(number: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        def parts(points: Array) -> Any:
            return lax.switch(number, [jax.vmap(to_prior), jax.vmap(to_posterior)], points)

        points, log_evidence, failure = _temper(parts, carry[0], jax.random.fold_in(key, number))
        return points, log_evidence, jnp.where(carry[2] < 0, failure, carry[2])

    initial = jnp.where(is_fresh, fresh, points), jnp.zeros(()), jnp.array(-1)
    points, log_evidence, failure = lax.fori_loop(jnp.where(is_fresh, 0, 1), 2, leg, initial)
    return BlockFit(*_mean_and_root(points), points, log_evidence, failure)


def _merge_equal_rows(rows: Array, weights: Array, filled: Array) -> tuple[Array, Array, Array]:
    """Put each distinct row of the first `filled` at the start, with the weights of all its copies.

    Return the rows, the weights and how many are distinct. Every particle reads every row at every
    move, and counts or categories have far fewer distinct rows than rows.
    """
    is_filled = np.arange(len(rows)) < filled
    # One number for each row brings equal rows together, and is quicker to sort than all columns.
    digests = rows @ np.random.default_rng(0).uniform(1, 2, rows.shape[1])
    order = jnp.argsort(jnp.where(is_filled, digests, jnp.nan))
    rows, weights = rows[order], weights[:, order]
    places = jnp.append(0, (rows[1:] != rows[:-1]).any(axis=1).cumsum())
    summed = jnp.zeros_like(weights).at[:, places].add(jnp.where(is_filled[None], weights, 0.0))
    return rows.at[places].set(rows), summed, jnp.where(is_filled, places + 1, 0).max()


def _temper(parts: Parts, points: Array, key: Array) -> tuple[Array, Array, Array]:
    """Raise the power to 1. Return the particles, the log evidence gained, and −1 or a failure."""
    count = len(points)

    def stage(carry: Any) -> Any:
        cloud, power, log_evidence, stages, _ = carry
        raised = jnp.where(jnp.isnan(cloud.parts.sum(axis=1)), -jnp.inf, cloud.parts[:, 1])
        rise = _next_temperature_step(raised, 1 - power)
        total, power = logsumexp(rise * raised), jnp.where(rise < 1 - power, power + rise, 1.0)
        key, offset = jax.random.split(cloud.key)
        marks = (jnp.arange(count) + jax.random.uniform(offset)) / count
        upto = jnp.exp(rise * raised - total).cumsum()
        chosen = jnp.searchsorted(upto, marks * upto[-1])
        points, values = cloud.points[chosen], cloud.parts[chosen]
        cloud = _ParticleCloud(points, values, key, cloud.stride, jnp.array(False))
        cloud, has_moved = _rejuvenate(parts, cloud, power)
        failure = jnp.select([~jnp.isfinite(total), ~has_moved], [NOT_FINITE, NOT_CONVERGED], -1)
        return cloud, power, log_evidence + total - np.log(count), stages + 1, failure

    def is_active(carry: Any) -> Any:
        _, power, _, stages, failure = carry
        return (power < 1) & (stages < _MAX_STAGES) & (failure < 0)

    cloud = _ParticleCloud(points, parts(points), key, jnp.ones(()), jnp.array(False))
    zero = jnp.zeros(())
    cloud, power, log_evidence, _, failure = lax.while_loop(
        is_active, stage, (cloud, zero, zero, 0, jnp.array(-1))
    )
    # Far out in a wide prior a NaN is an overflow, but near the posterior it is the model's fault.
    failure = jnp.where(cloud.met_nan, NOT_FINITE, failure)
    failure = jnp.where((failure < 0) & (power < 1), NOT_CONVERGED, failure)
    return cloud.points, log_evidence, failure


def _next_temperature_step(raised: Array, most: Array) -> Array:
    """The rise in power that leaves half as many effective particles as are possible."""
    gaps, wanted = raised - raised.max(), jnp.isfinite(raised).sum() / 2

    def halve(log_share: Array, stride: Array) -> tuple[Array, None]:
        weights = jnp.exp(most * jnp.exp(log_share) * gaps)
        is_gentle = weights.sum() ** 2 >= wanted * (weights**2).sum()
        return jnp.minimum(log_share + jnp.where(is_gentle, stride, -stride), 0.0), None

    return most * jnp.exp(lax.scan(halve, jnp.zeros(()), 2.0 ** jnp.arange(8, -7, -1))[0])


def _rejuvenate(parts: Parts, cloud: _ParticleCloud, power: Array) -> tuple[_ParticleCloud, Array]:
    """Make Metropolis moves. Return the cloud, and whether its particles moved once on average.

    The proposal is Crank and Nicolson's, which keeps the particles' own normal distribution. So a
    posterior that is nearly normal is drawn afresh in one move, in any number of dimensions.
    """
    mean, root = _mean_and_root(cloud.points)
    whites = jax.scipy.linalg.solve_triangular(root, (cloud.points - mean[None]).T, lower=True).T
    count, size = whites.shape

    def log_weight(parts: Array, whites: Array) -> Array:
        return parts[:, 0] + power * parts[:, 1] + (whites**2).sum(axis=1) / 2

    def move(carry: Any) -> Any:
        cloud, whites, distance, accepted, moves = carry
        key, now = jax.random.split(cloud.key)
        uniform = jax.random.uniform(now, (count, size + 1), minval=2.0**-53)
        noise = 2**0.5 * lax.erf_inv(2 * uniform[:, 1:] - 1)
        tried = jnp.sqrt(1 - cloud.stride**2) * whites + cloud.stride * noise
        points = mean[None] + tried @ root.T
        found = parts(points)
        gain = log_weight(found, tried) - log_weight(cloud.parts, whites)
        taken = ((jnp.log(uniform[:, 0]) < gain) & (gain < jnp.inf))[:, None]
        rate = taken.mean(dtype=float)
        return (
            _ParticleCloud(
                jnp.where(taken, points, cloud.points),
                jnp.where(taken, found, cloud.parts),
                key,
                jnp.minimum(cloud.stride * jnp.exp(2 * (rate - _ACCEPTANCE)), 1.0),
                cloud.met_nan | ~(found < jnp.inf).all(),
            ),
            jnp.where(taken, tried, whites),
            distance + rate * cloud.stride**2,
            accepted + rate,
            moves + 1,
        )

    def is_active(carry: Any) -> Any:
        return (carry[2] < _TARGET_DISTANCE) & (carry[4] < _MAX_MOVES)

    zero = jnp.zeros(())
    cloud, _, _, accepted, _ = lax.while_loop(is_active, move, (cloud, whites, zero, zero, 0))
    return cloud, accepted >= 1


def _mean_and_root(points: Array) -> tuple[Array, Array]:
    return points.mean(axis=0), jnp.linalg.cholesky(jnp.atleast_2d(jnp.cov(points, rowvar=False)))
