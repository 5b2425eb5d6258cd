"""Markov chain Monte Carlo for a log density of the user's own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, validate_integer
from streambayes.errors import DataError, UsageError, unknown_name
from streambayes.inference.compilation import can_fuse
from streambayes.inference.density import (
    UnconstrainedDensity,
    estimate_scales,
    non_finite_error,
    require_scalar_result,
)
from streambayes.inference.mcmc import kernels
from streambayes.inference.mcmc.adaptation import Adaptation, warmup_schedule
from streambayes.inference.mcmc.chains import MAX_DENSE_SIZE, ChainPlan
from streambayes.inference.mcmc.draws import Draws
from streambayes.inference.numpyro import bind_numpyro, explaining_numpyro
from streambayes.inference.parameters import Space
from streambayes.precision import float64_mode

METHODS = ("metropolis", "hmc", "nuts")
_FAR = 1e6
"""How many sds away the tails are probed. Even a Cauchy density has fallen by e²⁷ there."""


@float64_mode
def sample(
    log_density: Callable[..., Any],
    initial: Any = None,
    *,
    method: Literal["metropolis", "hmc", "nuts"] = "nuts",
    args: tuple[Any, ...] = (),
    domain: Any = "real",
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 1000,
    thin: int | None = None,
    seed: int = 0,
    dense: bool | None = None,
    target_acceptance: float | None = None,
    max_depth: int = 10,
    progress: bool = True,
    **data: Any,
) -> Draws:
    """Draw from a log density or a NumPyro model by MCMC: NUTS, HMC or Metropolis.

    Warm-up learns a step size and a covariance. For trouble that raises no error, see the result's
    `problems`.

    Args:
        log_density: A function `(parameters, *args)` in `jax.numpy` that returns the log density,
            up to a constant. Without `initial`, or with `data`, it is a NumPyro model.
        initial: A number, an array or a pytree, which gives the parameters their shape, and around
            which the chains start. If it is a function of a random key, each chain starts at a
            result of its own. A NumPyro model needs none, and takes a dict for some of its sites.
        method: The kernel. "metropolis" needs no gradient.
        args: What `log_density` takes after the parameters, such as the data.
        domain: "real", "positive", "negative", (low, high), "ordered" or "simplex", for all the
            parameters or by name.
        chains: How many chains to run.
        draws: How many draws to keep from each chain.
        warmup: How many steps each chain takes first, to tune itself.
        thin: How many moves each step of warm-up and each draw takes. It is 1 by default, or for
            Metropolis 5 for each parameter, from 10 to 200.
        seed: The seed of the random numbers.
        dense: Whether to learn correlations as well as variances. By default they are learned for
            up to 20 parameters.
        target_acceptance: The acceptance rate that warm-up aims for. It is 0.8 by default, or for
            Metropolis from 0.44 down to 0.234 as the parameters grow many.
        max_depth: A trajectory has at most 2 to this power of steps.
        progress: Whether a long run shows its finished chains, in a terminal or a notebook.
        **data: The arguments of a NumPyro model, by name. They follow any in `args`.

    Raises:
        DataError: The log density is NaN or infinite at the start or where the chains go, or it
            never falls away. The message says where.

    Example:
        >>> draws = sample(lambda x: -((x - 3) ** 2) / 2, 0.0, method="metropolis")
        >>> print(draws.mean().round(), draws.sd().round(), draws.converged)
        [3.] [1.] True
    """
    plan = ChainPlan(chains, draws, warmup, seed, progress)
    if method not in METHODS:
        raise unknown_name("method", str(method), METHODS)
    if target_acceptance is not None and not 0 < target_acceptance < 1:
        raise UsageError(f"target_acceptance is {target_acceptance}, but must lie between 0 and 1.")
    report = None
    if initial is None or data:
        model = bind_numpyro(log_density, initial, args, domain, data)
        log_density, initial, args, domain = model.log_density, model.initial, (), model.domains
        report = model.report
        plan.validate_size(sum(site.size for site in report.shapes.values()))
    starts = plan.starts(initial, args)
    space = Space.from_parameters(starts[0], domain)
    plan.validate_size(size := space.size)
    with explaining_numpyro():
        require_scalar_result("log_density", log_density, starts[0], *args)
    density = UnconstrainedDensity(log_density, space, args)
    if thin is None:
        thin = min(max(5 * size, 10), 200) if method == "metropolis" else 1
    thin, max_depth = validate_integer("thin", thin, 1), validate_integer("max_depth", max_depth, 1)

    points = [space.unconstrain(start) for start in starts]
    states = [_init_finite_state(method, density, point) for point in points]
    scales = np.asarray(estimate_scales(density, points[0]))
    if np.isinf(scales).any():
        where = f"At the start, {density.describe(points[0])}"
        raise _improper_error(space, int(scales.argmax()), where)
    if not callable(initial):
        offsets = np.random.default_rng(seed).uniform(-2, 2, (chains, size)) * scales
        spread = [_init_state(method, density, points[0] + offset) for offset in offsets]
        states = [state if _is_finite(state) else states[0] for state in spread]

    is_dense = size <= MAX_DENSE_SIZE if dense is None else dense
    cov = np.diag(scales**2) if is_dense else scales**2
    target = target_acceptance or kernels.default_acceptance(method, size)
    stages = warmup_schedule(warmup, draws)
    given = density, stages, cov, target, thin
    try:
        found = plan.run(partial(_run_chain, method, max_depth, True, *given), states)
    except jax.errors.JaxRuntimeError:
        # XLA may rewrite even plain operations into ones that it cannot fuse.
        found = plan.run(partial(_run_chain, method, max_depth, False, *given), states)
    free, log_densities, flat, moves = found

    # The wild steps of warm-up may overflow in a sound model, but none of them is ever taken.
    moves.is_faulty[:, :warmup] = False
    is_lost = ~(np.isfinite(log_densities) & np.isfinite(flat).all(axis=-1))
    if (wrong := is_lost | moves.is_faulty).any():
        at = tuple(np.argwhere(wrong)[0])
        point = free[at] if is_lost[at] else moves.fault_position[at]
        raise non_finite_error(plan.describe_step(*at), density, point)
    _require_proper(density, free[:, warmup:], log_densities[:, warmup:].min())
    kept = np.s_[:, warmup:]
    result = Draws(flat[kept].copy(), moves.divergences[kept] > 0, moves.acceptance[kept], space)
    if report is None:
        return result
    return replace(result.map(report), _has_constants=not np.isnan(result.rhat).any())


_init_state = jax.jit(kernels.init_state, static_argnames="method")


def _is_finite(state: Any) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.device_get(state))


def _init_finite_state(method: str, density: UnconstrainedDensity, point: Numbers) -> Any:
    if not _is_finite(state := _init_state(method, density, point)):
        raise non_finite_error("At the start", density, point)
    return state


@partial(jax.jit, static_argnames=("method", "max_depth", "may_fuse"))
def _run_chain(
    method: str,
    max_depth: int,
    may_fuse: bool,
    density: UnconstrainedDensity,
    stages: Any,
    cov: Array,
    target: float,
    thin: int,
    key: Array,
    state: Any,
) -> Any:
    """Run one chain. Return each iteration's free vector, log density, flat vector and moves."""
    step = kernels.default_step_size(method, len(cov))
    needed = density if method == "metropolis" else jax.value_and_grad(density)
    is_fused = may_fuse and can_fuse(needed, state.position)

    # Warm-up and sampling are one loop, so that the kernel compiles once.
    def iterate(carry: Any, given: Any) -> tuple[Any, Any]:
        (state, adaptation), (key, stage) = carry, given
        size = adaptation.step_size(stage)
        # A chain that is lost stays where it is, rather than take the longest trajectories.
        moves = jnp.where(jnp.isfinite(state.logdensity), thin, 0)
        state, move = kernels.advance(
            method, density, key, state, size, adaptation.cov, moves, max_depth, is_fused
        )
        adaptation = adaptation.update(stage, state.position, move.acceptance, target, step)
        return (state, adaptation), (state.position, state.logdensity, move)

    keys = jax.random.split(key, len(stages.is_warmup))
    initial = state, Adaptation.start(cov, step)
    free, log_densities, moves = lax.scan(iterate, initial, (keys, stages))[1]
    return free, log_densities, jax.vmap(density.space.constrain_flat)(free), moves


@jax.jit
def _probe_tails(density: UnconstrainedDensity, point: Array, strides: Array) -> Array:
    """The log density after each stride, which is along one coordinate: first down, then up."""

    def along(index: Array) -> Array:
        place, sign = index % len(point), jnp.where(index < len(point), -1, 1)
        return density(point.at[place].add(sign * strides[place]))

    found: Array = lax.map(along, jnp.arange(2 * len(point)))
    return found


def _require_proper(density: UnconstrainedDensity, free: Numbers, lowest: float) -> None:
    """Refuse chains that drift up a slope, or over a plateau, that has no end."""
    with np.errstate(all="ignore"):
        strides = _FAR * free.std(axis=(0, 1))
    last = free[0, -1]
    level = (np.asarray(_probe_tails(density, last, strides)) >= lowest) & np.tile(strides > 0, 2)
    if level.any():
        where = f"The chains drifted to {density.describe(last)}"
        raise _improper_error(density.space, int(level.argmax()) % len(last), where)


def _improper_error(space: Space, place: int, where: str) -> DataError:
    label = space.label_at(place)
    return DataError(
        f"{where}, and the log density never falls away along {label}, so it cannot be "
        f"normalised. Give {label} a proper prior or a domain, and check the density's sign."
    )
