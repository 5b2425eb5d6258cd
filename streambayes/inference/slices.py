"""The density with one coordinate held fixed: its peak, and weighted points that integrate it.

Everything here is on the free scale.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.grid import Grid
from streambayes.inference.newton import Peak, climb, total
from streambayes.inference.target import Target

USUAL_REACH: Numbers = np.full(2, 7.5)

_NODES = 24
_DEPTH = 15.0
_DRAWS = 128


class Bump(NamedTuple):
    """A Gaussian that matches the free density at a peak, with covariance root @ root.T."""

    centre: Array
    value: Array
    root: Array
    log_volume: Array

    @classmethod
    def at(cls, peak: Peak, centre: Array, log_slopes: Array) -> "Bump":
        """From a peak of `Target.with_barrier`, and the domains' log slopes there."""
        root = peak.root * jnp.exp(-log_slopes)[:, None]
        return cls(centre, peak.value, root, peak.log_volume - total(log_slopes))

    def ridge(self, axis: Array) -> "Ridge":
        row = self.root[axis]
        sd = jnp.sqrt(total(row**2))
        return Ridge(
            axis, self.centre, self.centre[axis], sd, total(self.root.T * row[:, None] / sd)
        )


class Ridge(NamedTuple):
    """Where a bump puts the peaks of the slices across one axis."""

    axis: Array
    centre: Array
    middle: Array
    sd: Array
    heading: Array

    def at(self, held: Array) -> Array:
        # Far out the ridge has bent, and a straight line may have left the range of a float.
        guess = self.centre + jnp.clip((held - self.middle) / self.sd, -8, 8) * self.heading
        return jnp.where(np.arange(len(guess)) == self.axis, held, guess)


def slice_peak(target: Target, axis: Array, start: Array) -> Bump:
    """The peak among the points that share coordinate `axis` with `start`."""
    if len(target) == 1:
        return Bump(start, target.free_density(start), jnp.zeros((1, 0)), jnp.zeros(()))
    held = target.constrain(start)
    peak, _ = climb(
        lambda others: target.with_barrier(_among(others, axis, held)),
        _others(held, axis),
        (_others(target.ends[0], axis), _others(target.ends[1], axis)),
        roughly=True,
    )
    free = target.release(_among(peak.point, axis, held))
    centre = jnp.where(np.arange(len(target)) == axis, start, free)
    bump = Bump.at(peak, centre, _others(target.log_slopes(centre), axis))
    return bump._replace(root=_among(bump.root, axis, jnp.zeros(len(target))))


def slice_points(target: Target, bump: Bump, guess: Array) -> tuple[Array, Array, Array]:
    """Points of the slice, log weights whose exponentials sum to its integral, and its `reach`.

    `guess` is the reach of a slice nearby.
    """
    still, bump = lax.stop_gradient((target, bump))
    exists = jnp.isfinite(bump.value)
    if len(target) == 2:
        line, places = bump.root[:, 0], jnp.arange(_NODES, dtype=float)

        def fall(sds: Array) -> Array:
            found = bump.value - still.free_density(bump.centre + sds * line)
            return jnp.where(exists, found, _DEPTH)

        guess = reach(fall, _DEPTH, guess)
        grid = Grid.spanning(0.0, 1.0, guess, _NODES)
        points = bump.centre[None] + grid.at(places)[:, None] * line[None]
        log_widths = jnp.log(grid.spacing(places))
    else:
        draws, log_widths = _draws(len(target) - 1)
        points = bump.centre[None] + total(draws.T[:, :, None] * bump.root.T[:, None])
    log_weights = jax.vmap(target.free_density)(points) + log_widths + bump.log_volume
    return points, jnp.where(exists & (log_weights < jnp.inf), log_weights, -jnp.inf), guess


def reach(fall: Callable[[Array], Array], depth: float, guess: Array = USUAL_REACH) -> Array:
    """How many sds to the left and to the right `fall` is between `depth` and three times that.

    Where it becomes infinite or NaN before then, the answer stops just short.
    """

    def search(side: Array, guess: Array) -> Array:
        def probe(state: tuple[Array, ...]) -> tuple[Array, ...]:
            short, long, trial, stride, _ = state
            found = fall(side * jnp.exp(trial))
            landed = (found >= depth) & (found <= 3 * depth)
            short = jnp.where(found <= 3 * depth, trial, short)
            long = jnp.where(found < depth, long, trial)
            trial = jnp.clip((short + long) / 2, trial - stride, trial + stride)
            return short, long, trial, 2 * stride, landed | (long - short < 0.02) | (stride > 1e3)

        start = jnp.where(jnp.isfinite(jnp.log(guess)), jnp.log(guess), 2.0)
        first = (-jnp.inf, jnp.inf, start, 0.4, False)
        return jnp.exp(lax.while_loop(lambda s: ~s[-1], probe, tuple(map(jnp.asarray, first)))[0])

    return lax.stop_gradient(jax.vmap(search)(jnp.array([-1.0, 1.0]), guess))


def heavy_tailed(uniform: Numbers) -> tuple[Array, Array]:
    """Uniform draws made much like standard normal ones but with power tails, and log densities."""
    logit = jnp.log(uniform) - jnp.log1p(-uniform)
    log_density = jnp.log(uniform * (1 - uniform) / (0.65 * jnp.cosh(logit / 4)))
    return 2.6 * jnp.sinh(logit / 4), log_density


def _others(vector: Array, axis: Array) -> Array:
    return jnp.where(np.arange(len(vector) - 1) < axis, vector[:-1], vector[1:])


def _among(others: Array, axis: Array, vector: Array) -> Array:
    """`vector` with `others`, or its rows, in every place but `axis`."""
    last = len(others) - 1
    moved = [
        jnp.where(i < axis, others[min(i, last)], others[max(i - 1, 0)]) for i in range(len(vector))
    ]
    return jnp.stack([jnp.where(i == axis, vector[i], x) for i, x in enumerate(moved)])


def _draws(size: int) -> tuple[Array, Array]:
    """Draws, and the log volume that each stands for."""
    draws, log_densities = heavy_tailed(_even_uniforms(size))
    log_widths = -log_densities.sum(1)
    # Scaled to be exact for a Gaussian, which takes out most of the error for anything like one.
    gaussian = jax.nn.logsumexp(log_widths - (draws**2 + np.log(2 * np.pi)).sum(1) / 2)
    return draws, log_widths - gaussian


@functools.cache
def _even_uniforms(size: int) -> Numbers:
    from scipy.stats import qmc

    pairs = _DRAWS // 2 * (1 if size < 4 else 2 if size < 8 else 4)
    half = (np.floor(qmc.Sobol(size, rng=0).random(pairs) * pairs) + 0.5) / pairs
    return np.concatenate([half, 1 - half])
