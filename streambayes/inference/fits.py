"""What Laplace's method makes of a density: a Gaussian at its mode, or that refined."""

import math
from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.gridded import Gridded
from streambayes.distributions.joint import Joint
from streambayes.distributions.normal import Normal
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.inference.newton import Objective, Peak, climb, examine, falls_away, total
from streambayes.inference.quadrature import integrate, sweep
from streambayes.inference.slices import Bump, heavy_tailed, slice_peak
from streambayes.inference.target import Target
from streambayes.precision import as_float64

FAILURES = (
    "the log density or its derivatives are not finite where the search starts",
    "the posterior has no mode, as when the prior is improper and the data are few or all alike",
    "the posterior could not be integrated: its tails are too heavy, it has several modes, or it "
    "is cut off inside its stated domain",
)
NO_START, NO_MODE, NO_INTEGRAL = range(len(FAILURES))

_METROPOLIS_STEPS = 32


class Fit(Joint):
    """A normalised density. Where `failure` is not −1 but a place in `FAILURES`, all else is NaN.

    A batch of fits from `vmap` answers `mean`, `sd`, `quantile`, `interval` and `hpd` at once.
    """

    log_normaliser: Array
    """The log of the integral of the density as it was given."""
    failure: Array
    marginals: tuple[Univariate, ...]
    centre: Array
    """The peak that the fit was built about."""

    def __post_init__(self) -> None:
        """The fields are not all arrays, and keep their own shapes."""

    @property
    def reason(self) -> str | None:
        """Why there is no fit, if there is none."""
        return FAILURES[int(self.failure)] if self.failure >= 0 else None

    @abstractmethod
    def laplace_cov(self) -> Array:
        """The inverse of minus the log density's Hessian at `mode`."""

    def failing(self, failed: Array, failure: Array | int) -> "Fit":
        """This fit, or where `failed` one with that `failure` and no numbers."""

        def void(leaf: Array) -> Array:
            is_float = jnp.result_type(leaf).kind == "f"
            return jnp.where(failed, jnp.nan, leaf) if is_float else leaf

        voided: Fit = jax.tree.map(void, self)
        return voided.replace(failure=jnp.where(failed, failure, self.failure))

    def _blocks(self) -> tuple[Univariate, ...]:
        axis = np.ndim(self.failure)
        blocks: tuple[Univariate, ...] = jax.tree.map(
            lambda leaf: leaf.reshape(*leaf.shape[:axis], 1, *leaf.shape[axis:]), self.marginals
        )
        return blocks

    def _one(self, method: str) -> None:
        if shape := np.shape(self.failure):
            raise UsageError(
                f"This is a batch of fits, of shape {shape}. Use jax.vmap for {method}."
            )

    def _at_each(self, function: Objective, x: Any) -> Array:
        self._one("log_prob")
        x, size = as_float64(x), len(self.marginals)
        x = x[..., None] if size == 1 and x.shape[-1:] != (1,) else x
        if x.shape[-1:] != (size,):
            raise UsageError(f"x has shape {x.shape}, but its last axis must have {size} entries.")
        return jax.vmap(function)(x.reshape(-1, size)).reshape(x.shape[:-1])


class Plain(Fit):
    """The Gaussian with the density's mode and curvature, and covariance root @ root.T."""

    root: Array

    def mode(self) -> Array:
        return self.centre

    def laplace_cov(self) -> Array:
        return self.root @ jnp.swapaxes(self.root, -1, -2)

    def log_prob(self, x: Any) -> Array:
        def at(point: Array) -> Array:
            white = jax.scipy.linalg.solve_triangular(self.root, point - self.centre)
            return -((white**2 + LOG_TWO_PI) / 2 + jnp.log(jnp.diag(self.root))).sum()

        return self._at_each(at, x)

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        self._one("sample")
        white = jax.random.normal(key, (math.prod(shape), len(self.centre)))
        return (self.centre[None] + white @ self.root.T).reshape(*shape, len(self.centre))


class Refined(Fit):
    """The density itself, normalised and marginalised by numerical integration."""

    target: Target
    bump: Bump
    smoothest: Array

    def mode(self) -> Array:
        """NaN if the density is highest at an end of its domain."""
        self._one("mode")
        return fit_plainly(self.target, self.centre).mode()  # type: ignore[no-any-return]

    def laplace_cov(self) -> Array:
        self._one("laplace_cov")
        return fit_plainly(self.target, self.centre).laplace_cov()  # type: ignore[no-any-return]

    def log_prob(self, x: Any) -> Array:
        def at(point: Array) -> Array:
            outside = ~self.target.holds(point) & ~jnp.isnan(point).any()
            return (
                jnp.where(outside, -jnp.inf, self.target.log_density(point)) - self.log_normaliser
            )

        return self._at_each(at, x)

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        """Independent draws: one coordinate from its marginal, and the rest by Metropolis steps."""
        self._one("sample")
        draws: Array = _draw_each(self, jax.random.split(key, math.prod(shape)))
        return draws.reshape(*shape, len(self.marginals))

    def weighted_points(self) -> tuple[Array, Array]:
        """The points of the integration, and their log probabilities, for taking expectations."""
        swept = sweep(self.target, self.bump, self.smoothest)
        points = jax.vmap(self.target.constrain)(swept.points.reshape(-1, len(self.target)))
        return points, jax.nn.log_softmax(swept.log_weights.ravel())


def find_peak(objective: Objective, target: Target, start: Array) -> tuple[Peak, Array]:
    """The peak of one of the target's densities, and a place in `FAILURES` or else −1."""
    peak, settled = climb(objective, lax.stop_gradient(start), target.ends)
    found = settled & falls_away(objective, peak)
    return peak, jnp.where(found, -1, jnp.where(jnp.isfinite(peak.value), NO_MODE, NO_START))


@jax.jit
def fit_plainly(target: Target, start: Array) -> Fit:
    still = lax.stop_gradient(target)
    peak, failure = find_peak(still.log_density, still, start)
    # One more step, outside the loop, gives the mode its derivative with respect to the data.
    white = total(peak.root * jax.grad(target.log_density)(peak.point)[:, None])
    step = total(peak.root.T * white[:, None])
    peak = examine(target.log_density, peak.point + step)
    log_normaliser = peak.value + peak.log_volume + len(target) * LOG_TWO_PI / 2
    sds = jnp.sqrt((peak.root**2).sum(1))
    marginals = tuple(Normal(peak.point[i], sds[i]) for i in range(len(target)))
    fit = Plain(log_normaliser, failure, marginals, peak.point, peak.root)
    return fit.failing(failure >= 0, failure)


@jax.jit
def fit_closely(target: Target, start: Array) -> Fit:
    still = lax.stop_gradient(target)
    peak, failure = find_peak(still.with_barrier, still, start)
    # NaN ends every later search at once, so a failed key does not hold up the others.
    centre = jnp.where(failure < 0, still.release(peak.point), jnp.nan)
    bump = Bump.at(peak, centre, still.log_slopes(centre))
    log_total, marginals, smoothest, sound = integrate(target, bump)
    failure = jnp.where((failure < 0) & ~sound, NO_INTEGRAL, failure)
    fit = Refined(log_total, failure, marginals, peak.point, target, bump, smoothest)
    return fit.failing(failure >= 0, failure)


@jax.jit
def _draw_each(fit: Refined, keys: Array) -> Array:
    target, axis = fit.target, fit.smoothest
    tables: list[Gridded] = list(fit.marginals)  # type: ignore[arg-type]
    table = jax.tree.map(lambda *leaves: jnp.stack(leaves)[axis], *map(Gridded.freed, tables))

    def draw(key: Array) -> Array:
        first, second = jax.random.split(key)
        bump = slice_peak(target, axis, fit.bump.ridge(axis).at(table.sample(first)))
        if len(target) == 1:
            return target.constrain(bump.centre)

        def step(state: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], None]:
            uniform = jax.random.uniform(key, (len(target),), minval=1e-300)
            white, log_densities = heavy_tailed(uniform[1:])
            point = bump.centre + (bump.root * white[None]).sum(1)
            ratio = target.free_density(point) - log_densities.sum()
            move = jnp.log(uniform[0]) < ratio - state[1]
            return (jnp.where(move, point, state[0]), jnp.where(move, ratio, state[1])), None

        start = (bump.centre, jnp.full((), -jnp.inf))
        (point, _), _ = lax.scan(step, start, jax.random.split(second, _METROPOLIS_STEPS))
        return target.constrain(point)

    return jax.vmap(draw)(keys)
