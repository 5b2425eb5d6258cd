"""Moves of a Markov chain over unconstrained vectors, by each of BlackJAX's kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from streambayes.inference.compilation import as_one_function, import_blackjax

Density = Callable[[Array], Array]

_NEAR_SDS = 10
"""Further out than this, a NaN is put down to overflow on a trajectory that had diverged."""


class MoveInfo(NamedTuple):
    """What happened in a chain's moves from one draw to the next."""

    acceptance: Array
    divergences: Array
    is_faulty: Array
    """Whether the log density was +∞, or NaN where the chain could well have gone."""
    fault_position: Array
    """The point at which the log density was faulty."""


def default_step_size(method: str, size: int) -> float:
    """The step size that suits a standard normal in so many dimensions."""
    return float(2.38 / size**0.5 if method == "metropolis" else 1 / size**0.25)


def default_acceptance(method: str, size: int) -> float:
    """The acceptance rate to aim for. That of Metropolis falls from 0.44 to 0.234 with the size."""
    return 0.234 + 0.206 / size if method == "metropolis" else 0.8


def init_state(method: str, density: Density, position: Array) -> Any:
    """Build the kernel's state at a position."""
    mcmc = import_blackjax().mcmc
    if method == "metropolis":
        return mcmc.random_walk.init(position, density)
    return mcmc.hmc.init(position, _guard_gradient(density))


def advance(
    method: str,
    density: Density,
    key: Array,
    state: Any,
    step_size: Array,
    cov: Array,
    moves: Any,
    max_depth: int = 10,
    is_fused: bool = False,
) -> tuple[Any, MoveInfo]:
    """Make some `moves`. Return the new state, with their mean acceptance and first fault.

    If `is_fused` they compile to one function, so the covariance is factored before them.
    """
    mcmc, guarded = import_blackjax().mcmc, _guard_gradient(density)
    if method == "metropolis":
        root = jnp.sqrt(cov) if cov.ndim == 1 else jnp.linalg.cholesky(cov)
        step = mcmc.random_walk.normal(step_size * root)
    else:
        metric = mcmc.metrics.default_metric(cov)

    def move_once(key: Array, state: Any) -> tuple[Any, Any, list[Any]]:
        if method == "metropolis":
            # BlackJAX reports a rejected move's old state, so the proposal is drawn here.
            walk, decide = jax.random.split(key)
            position = state.position + step(walk, state.position)
            tried = mcmc.random_walk.RWState(position, density(position))
            kernel = mcmc.random_walk.build_rmh()
            state, info = kernel(decide, state, lambda _: tried.logdensity, lambda *_: position)
            return state, info, [tried]
        if method == "hmc":
            # A time that is uniform on half a period leaves a normal's draws uncorrelated.
            length, key = jax.random.split(key)
            most = jnp.minimum(jnp.pi / step_size, 2**max_depth)
            steps = jnp.ceil(jax.random.uniform(length) * most).astype(int)
            state, info = mcmc.hmc.build_kernel()(key, state, guarded, step_size, metric, steps)
            return state, info, [info.proposal]
        state, info = mcmc.nuts.build_kernel()(key, state, guarded, step_size, metric, max_depth)
        return state, info, [info.trajectory_leftmost_state, info.trajectory_rightmost_state]

    near = _NEAR_SDS * jnp.sqrt(cov if cov.ndim == 1 else cov.diagonal())

    def accumulate(number: Array, carry: tuple[Any, MoveInfo]) -> tuple[Any, MoveInfo]:
        old, (acceptance, divergences, is_faulty, fault_position) = carry
        new, info, ends = move_once(jax.random.fold_in(key, number), old)
        for end in ends:
            is_near = (jnp.abs(end.position - old.position) < near).all()
            fault_position = jnp.where(is_faulty, fault_position, end.position)
            is_faulty |= is_near & ~(end.logdensity < jnp.inf)
        acceptance += jnp.nan_to_num(info.acceptance_rate) / moves
        divergences += getattr(info, "is_divergent", 0)
        return new, MoveInfo(acceptance, divergences, is_faulty, fault_position)

    def loop(state: Any) -> Any:
        none = MoveInfo(jnp.zeros(()), jnp.zeros((), int), jnp.zeros((), bool), state.position)
        return lax.fori_loop(0, moves, accumulate, (state, none))

    moved: tuple[Any, MoveInfo] = (as_one_function(loop) if is_fused else loop)(state)
    return moved


def _guard_gradient(density: Density) -> Density:
    """Wrap a density so that it is NaN wherever its gradient is, with a gradient of 0 there.

    A trajectory then coasts through such a place, and its end can still say where that was.
    """

    @jax.custom_jvp
    def guarded(position: Array) -> Array:
        return density(position)

    @guarded.defjvp
    def with_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, gradient = jax.value_and_grad(density)(*primals)
        broken = jnp.isnan(gradient).any()
        value = jnp.where(broken & jnp.isfinite(value), jnp.nan, value)
        return value, jnp.where(broken, 0.0, gradient) @ tangents[0]

    return guarded
