"""Laplace's method: the Gaussian at a density's mode, or the density integrated about it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from streambayes.distributions.approximate.grid import GridDensity
from streambayes.distributions.arrays import as_numbers, is_traced, typed_jit
from streambayes.distributions.domain import Range, parse_domains
from streambayes.distributions.normal import Normal
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.errors import UsageError
from streambayes.inference.compilation import in_turn
from streambayes.inference.density import require_scalar_result
from streambayes.inference.fits import NO_INTEGRAL, NO_MODE, NO_START, Fit
from streambayes.inference.laplace.integration import integrate, weigh_points
from streambayes.inference.laplace.newton import (
    NewtonPoint,
    Objective,
    evaluate_point,
    is_isolated_peak,
    maximise,
    sum_rows,
)
from streambayes.inference.laplace.slices import (
    LaplaceApproximation,
    approximate_slice,
    heavy_tailed_proposal,
)
from streambayes.inference.laplace.target import LaplaceTarget
from streambayes.inference.numpyro import bind_numpyro, explaining_numpyro
from streambayes.precision import float64_mode
from streambayes.pytree import Tree, mask_tree

if TYPE_CHECKING:
    from streambayes.inference.numpyro.fit import NamedFit

_METROPOLIS_STEPS = 32


@overload
def laplace(
    log_density: Callable[..., Any],
    initial: Mapping[str, Any] | None = None,
    *,
    args: tuple[Any, ...] = (),
    refine: bool = True,
    **data: Any,
) -> "NamedFit": ...
@overload
def laplace(
    log_density: Callable[..., Any],
    initial: ArrayLike | Sequence[float],
    *,
    args: tuple[Any, ...] = (),
    domain: Range | Sequence[Range] = "real",
    refine: bool = True,
) -> Fit: ...
@float64_mode
def laplace(
    log_density: Callable[..., Any],
    initial: Any = None,
    *,
    args: tuple[Any, ...] = (),
    domain: Range | Sequence[Range] = "real",
    refine: bool = True,
    **data: Any,
) -> "Fit | NamedFit":
    """Normalise a log density, or a NumPyro model's posterior, by Laplace's method.

    The density must have one mode. Where there is none, every result is NaN, and the fit's `reason`
    says why. A log density can be fitted under `jit`, `vmap` and `grad`.

    Args:
        log_density: A function `(point, *args)` in `jax.numpy` that returns the log density, up to
            a constant. Without `initial`, or with `data`, it is a NumPyro model.
        initial: Where the search for the mode starts: a number or a vector. Points have its shape.
            A NumPyro model needs none, and takes a dict for some of its sites.
        args: What `log_density` takes after the point, such as the data.
        domain: "real", "positive", "negative" or (low, high), for all entries or in a list with one
            for each.
        refine: Whether to integrate the density: by quadrature in one or two dimensions, and with
            seeded importance sampling above. Otherwise the result is the Gaussian at the mode.
        **data: The arguments of a NumPyro model, by name. They follow any in `args`.

    Example:
        >>> fit = laplace(lambda x: 2 * jnp.log(x) - x, 1.0, domain="positive", refine=False)
        >>> print(fit.mode().round(6), fit.laplace_cov().round(6))
        [2.] [[2.]]
    """
    if initial is None or data:
        from streambayes.inference.numpyro.fit import fit_sites

        model = bind_numpyro(log_density, initial, args, domain, data, only_ranges=True)
        return fit_sites(model, partial(laplace, refine=refine))
    if not callable(log_density):
        raise UsageError(f"log_density is {log_density!r}, but must be a function of a point.")
    if not isinstance(args, tuple):
        raise UsageError("args must be a tuple of what log_density takes after the point.")
    try:
        start = as_numbers(initial)
    except (TypeError, ValueError):
        raise UsageError(f"initial is {initial!r}, but must be a number or a vector.") from None
    if start.ndim > 1 or start.size == 0:
        raise UsageError(
            f"initial has shape {start.shape}, but must be a number or a vector. For many "
            "densities, use jax.vmap."
        )
    domains = parse_domains("domain", domain, start.size)
    if not is_traced(start):
        for entry, within in zip(np.ravel(start), domains, strict=True):
            if not within.holds(entry):
                low, high = within.ends
                raise UsageError(
                    f"initial holds {entry:g}, outside its domain ({low:g}, {high:g})."
                )
    with explaining_numpyro():
        require_scalar_result("log_density", lambda point: log_density(point, *args), start)
    target = LaplaceTarget(log_density if start.ndim else _OfScalar(log_density), args, domains)
    return (fit_integrated if refine else fit_gaussian)(target, start.reshape(-1))


@dataclass(frozen=True)
class _OfScalar:
    """A function of one number as one of a vector.

    Unlike a lambda it is equal for equal functions, so that a second call compiles nothing.
    """

    function: Callable[..., Any]

    def __call__(self, point: Array, *args: Any) -> Any:
        return self.function(point[0], *args)


class GaussianFit(Fit):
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

        return self._map_points(at, x)

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        self._require_single("sample")
        white = jax.random.normal(key, (math.prod(shape), len(self.centre)))
        return (self.centre[None] + white @ self.root.T).reshape(*shape, len(self.centre))


class IntegratedFit(Fit):
    """The density itself, normalised and marginalised by numerical integration."""

    target: LaplaceTarget
    gaussian: LaplaceApproximation
    smoothest: Array

    def mode(self) -> Array:
        """Return the mode, or NaN if the density is highest at an end of its domain."""
        self._require_single("mode")
        return fit_gaussian(self.target, self.centre).mode()

    def laplace_cov(self) -> Array:
        self._require_single("laplace_cov")
        return fit_gaussian(self.target, self.centre).laplace_cov()

    def log_prob(self, x: Any) -> Array:
        def at(point: Array) -> Array:
            outside = ~self.target.holds(point) & ~jnp.isnan(point).any()
            density = jnp.where(outside, -jnp.inf, self.target.log_density(point))
            return density - self.log_normaliser

        return self._map_points(at, x)

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        """Draw independently: one coordinate from its marginal, the rest by Metropolis steps."""
        self._require_single("sample")
        draws = _sample_integrated(self, jax.random.split(key, math.prod(shape)))
        return draws.reshape(*shape, len(self.marginals))

    def weighted_points(self) -> tuple[Array, Array]:
        """Return the points of the integration and their log probabilities, for expectations."""
        _, free, log_weights = _run(weigh_points, self.target, self.gaussian, self.smoothest)
        points = jax.vmap(self.target.constrain)(free.reshape(-1, len(self.target)))
        return points, jax.nn.log_softmax(log_weights.ravel())


def find_mode(
    objective: Objective, target: LaplaceTarget, start: Array
) -> tuple[NewtonPoint, Array]:
    """Find the mode of one of the target's densities, with a position in `FAILURES` or else −1."""
    peak, settled = maximise(objective, lax.stop_gradient(start), target.ends)
    found = settled & is_isolated_peak(objective, peak)
    return peak, jnp.where(found, -1, jnp.where(jnp.isfinite(peak.value), NO_MODE, NO_START))


@typed_jit
def fit_gaussian(target: LaplaceTarget, start: Array) -> Fit:
    """Fit the Gaussian that has the density's mode and curvature."""
    frozen = lax.stop_gradient(target)
    peak, failure = find_mode(frozen.log_density, frozen, start)
    # One more step, outside the loop, gives the mode its derivative with respect to the data.
    white = sum_rows(peak.root * jax.grad(target.log_density)(peak.point)[:, None])
    step = sum_rows(peak.root.T * white[:, None])
    peak = evaluate_point(target.log_density, peak.point + step)
    log_normaliser = peak.value + peak.log_volume + len(target) * LOG_TWO_PI / 2
    sds = jnp.sqrt((peak.root**2).sum(1))
    marginals = tuple(Normal(peak.point[i], sds[i]) for i in range(len(target)))
    fit = GaussianFit(log_normaliser, failure, marginals, peak.point, peak.root)
    return fit.failing(failure >= 0, failure)


@typed_jit
def fit_integrated(target: LaplaceTarget, start: Array) -> Fit:
    """Fit the density itself, by integration about its peak on the unconstrained scale."""
    fit = _run(_search_and_integrate, target, start)
    return fit.replace(target=mask_tree(fit.failure >= 0, target))


def _search_and_integrate(target: LaplaceTarget, start: Array) -> Fit:
    """Return the fit, but for its target."""
    frozen = lax.stop_gradient(target)
    peak, failure = find_mode(frozen.barrier_density, frozen, start)
    # NaN ends every later search at once, so a failed key does not hold up the others.
    centre = jnp.where(failure < 0, frozen.unconstrain(peak.point), jnp.nan)
    gaussian = LaplaceApproximation.at(peak, centre, frozen.log_slopes(centre))
    log_total, marginals, smoothest, is_reliable = integrate(target, gaussian)
    failure = jnp.where((failure < 0) & ~is_reliable, NO_INTEGRAL, failure)
    fit = IntegratedFit(log_total, failure, marginals, peak.point, target, gaussian, smoothest)
    return fit.replace(target=None).failing(failure >= 0, failure)


def _run(function: Callable[..., Tree], target: LaplaceTarget, *given: Any) -> Tree:
    """Call a function of the traced target, as one native function if the target allows that.

    It then compiles in half the time, and each density of a batch takes only the steps it needs.
    """
    traced = target.traced()
    if not traced.is_plain:
        return function(traced, *given)
    native = jax.custom_jvp(in_turn(function))
    native.defjvp(partial(jax.jvp, function))
    return native(traced, *given)


@typed_jit
def _sample_integrated(fit: IntegratedFit, keys: Array) -> Array:
    target, axis = fit.target, fit.smoothest
    tables = map(GridDensity.unconstrained, fit.marginals)  # type: ignore[arg-type]
    table = jax.tree.map(lambda *leaves: jnp.stack(leaves)[axis], *tables)

    def draw(key: Array) -> Array:
        first, second = jax.random.split(key)
        gaussian = approximate_slice(target, axis, fit.gaussian.ridge(axis).at(table.sample(first)))
        if len(target) == 1:
            return target.constrain(gaussian.centre)

        def step(state: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], None]:
            uniform = jax.random.uniform(key, (len(target),), minval=1e-300)
            white, log_densities = heavy_tailed_proposal(uniform[1:])
            point = gaussian.centre + (gaussian.root * white[None]).sum(1)
            ratio = target.free_density(point) - log_densities.sum()
            move = jnp.log(uniform[0]) < ratio - state[1]
            return (jnp.where(move, point, state[0]), jnp.where(move, ratio, state[1])), None

        start = (gaussian.centre, jnp.full((), -jnp.inf))
        (point, _), _ = lax.scan(step, start, jax.random.split(second, _METROPOLIS_STEPS))
        return target.constrain(point)

    return jax.vmap(draw)(keys)
