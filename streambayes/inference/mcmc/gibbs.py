"""Gibbs sampling: each block of parameters in turn, by an exact draw or a random walk."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.display import Displayable
from streambayes.distributions.arrays import validate_integer
from streambayes.errors import DataError, UsageError, unknown_name
from streambayes.inference.density import (
    UnconstrainedDensity,
    call_traced,
    estimate_scales,
    non_finite_error,
    require_scalar_result,
)
from streambayes.inference.mcmc import kernels
from streambayes.inference.mcmc.adaptation import Adaptation, warmup_schedule
from streambayes.inference.mcmc.chains import MAX_DENSE_SIZE, ChainPlan
from streambayes.inference.mcmc.draws import Draws, collect_draws
from streambayes.inference.parameters import Space
from streambayes.precision import float64_mode
from streambayes.pytree import select_tree

NamedValues: TypeAlias = dict[str, Any]


@dataclass(frozen=True, repr=False)
class MetropolisStep(Displayable):
    """A step of `gibbs` for parameters whose conditional distribution cannot be drawn from.

    Args:
        log_density: A function `(parameters, *args)` of all the parameters. It may leave out any
            term in which the step's own do not appear.
        domain: Where the step's own parameters may lie, as for `sample`.
        moves: How many proposals each turn makes. Their size and shape are learned in warm-up.

    Example:
        >>> step = MetropolisStep(lambda p: 2 * jnp.log(p["rate"]) - p["rate"], domain="positive")
        >>> print(gibbs({"rate": step}, {"rate": 1.0}).mean().round())
        [3.]
    """

    log_density: Callable[..., Any]
    domain: Any = "real"
    moves: int = 5


Step = Callable[..., Any] | MetropolisStep


@float64_mode
def gibbs(
    steps: Mapping[Any, Step],
    initial: Any,
    *,
    args: tuple[Any, ...] = (),
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 1000,
    thin: int = 1,
    seed: int = 0,
    keep: Sequence[str] | None = None,
    progress: bool = True,
) -> Draws:
    """Draw from a posterior by Gibbs sampling: taking `steps` in their order, over and over.

    Args:
        steps: Each step, under the name that it updates, or a tuple of names. A step is a function
            `(key, parameters, *args)` that draws from their conditional distribution, or a
            `MetropolisStep`.
        initial: A dict of numbers and arrays, or a function of a random key that gives one.
        args: What each step takes after the parameters, such as the data.
        chains: How many chains to run.
        draws: How many draws to keep from each chain.
        warmup: How many iterations each chain discards first.
        thin: How many sweeps over the steps each iteration takes.
        seed: The seed of the random numbers.
        keep: The names of the parameters to store, by default all.
        progress: Whether a long run shows its finished chains, in a terminal or a notebook.

    Raises:
        DataError: A draw is NaN or infinite. The message says where.

    Example:
        >>> def given(other):
        ...     return lambda key, p: 1 + p[other] / 2 + jax.random.normal(key)
        >>> print(gibbs({"x": given("y"), "y": given("x")}, {"x": 0.0, "y": 0.0}).mean().round())
        [2. 2.]
    """
    plan = ChainPlan(chains, draws, warmup, seed, progress)
    starts = plan.starts(initial, args)
    first = starts[0]
    if not isinstance(first, dict) or not all(isinstance(x, np.ndarray) for x in first.values()):
        raise UsageError("initial must be a dict of numbers and arrays, such as {'mean': 0.0}.")
    if not isinstance(steps, Mapping):
        raise UsageError("steps must be a dict from each parameter's name to its step.")
    blocks = tuple(_build_block(names, step, first) for names, step in steps.items())
    if idle := [name for name in first if not any(name in block.names for block in blocks)]:
        raise UsageError(f"No step updates {idle[0]}. Give it one, or pass a constant in args.")
    kept = tuple(first if keep is None else [keep] if isinstance(keep, str) else keep)
    if unknown := [name for name in kept or ("",) if name not in first]:
        raise unknown_name("parameter", unknown[0], first)
    plan.validate_size(sum(first[name].size for name in kept))

    # Labels start as they were given, and end with the type that their step draws.
    given = initial(plan.keys(0)[0]) if callable(initial) else initial
    typed = _infer_types(blocks, {name: np.asarray(value) for name, value in given.items()}, args)
    starts = [{name: start[name].astype(typed[name].dtype) for name in start} for start in starts]
    for start in starts:
        for block in blocks:
            block.validate_start(start, args)

    stages, thin = warmup_schedule(warmup, draws), validate_integer("thin", thin, 1)
    chain = partial(_run_chain, blocks, kept, args, stages, thin)
    trace, acceptance, fault = plan.run(chain, starts)
    for number in np.flatnonzero(fault.iteration >= 0):
        parameters = {name: values[number] for name, values in fault.parameters.items()}
        place = plan.describe_step(int(number), int(fault.iteration[number]))
        raise blocks[fault.block[number]].error(place, parameters, args)
    trace = {name: values[:, warmup:] for name, values in trace.items()}
    return collect_draws(trace, np.zeros((chains, draws), bool), acceptance[:, warmup:])


class StepResult(NamedTuple):
    """What one block's step gives: all the parameters, and whether it met a fault."""

    parameters: NamedValues
    adaptation: Any
    acceptance: Any
    is_faulty: Array
    fault_values: NamedValues
    """The parameters to show if the step is faulty."""


@dataclass(frozen=True)
class ConditionalBlock:
    """Parameters that the user's `function` draws from their exact conditional distribution."""

    names: tuple[str, ...]
    function: Callable[..., Any]

    def draw(self, key: Array, parameters: NamedValues, args: Any) -> NamedValues:
        """Call the user's function, and check the shapes of what it returns."""
        label = f"The step for {', '.join(self.names)}"
        drawn = call_traced(label, self.function, key, dict(parameters), *args)
        if isinstance(drawn, dict) and drawn.keys() == set(self.names):
            drawn = tuple(drawn[name] for name in self.names)
        values = drawn if isinstance(drawn, tuple) else (drawn,)
        shapes = [np.shape(value) if not isinstance(value, dict) else None for value in values]
        if shapes != (wanted := [parameters[name].shape for name in self.names]):
            raise UsageError(
                f"{label} must return their new values alone, in that order, with the shapes "
                f"{wanted}. It returns {shapes}."
            )
        return dict(zip(self.names, map(jnp.asarray, values), strict=True))

    def validate_start(self, parameters: NamedValues, args: Any) -> None:
        own = {name: parameters[name] for name in self.names}
        Space.from_parameters(own).unconstrain(own)

    def start_adaptation(self, parameters: NamedValues, args: Any) -> None:
        return None

    def step(
        self, key: Array, old: NamedValues, args: Any, adaptation: None, stage: Any
    ) -> StepResult:
        drawn = self.draw(key, old, args)
        new = old | {name: value.astype(old[name].dtype) for name, value in drawn.items()}
        is_finite = jnp.stack([jnp.isfinite(value).all() for value in drawn.values()]).all()
        return StepResult(new, None, 1.0, ~is_finite, new)

    def error(self, place: str, parameters: NamedValues, args: Any) -> DataError:
        flat = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(parameters)], dtype=float)
        return DataError(
            f"{place}, the step for {', '.join(self.names)} drew what is not finite: "
            f"{Space.from_parameters(parameters).describe(flat)}. "
            "Check that its distribution is proper there."
        )


@dataclass(frozen=True)
class MetropolisBlock:
    """Parameters that move by a random walk. It has the same methods as `ConditionalBlock`."""

    names: tuple[str, ...]
    log_density: Callable[..., Any]
    space: Space
    moves: int

    def validate_start(self, parameters: NamedValues, args: Any) -> None:
        label = f"The log_density for {self.names[0]}"
        require_scalar_result(label, self.log_density, parameters, *args)
        if not np.isfinite(UnconstrainedDensity.at(*self._conditional(parameters, args))):
            raise self.error("At the start", parameters, args)

    def start_adaptation(self, parameters: NamedValues, args: Any) -> Any:
        scales = estimate_scales(*self._conditional(parameters, args))
        variances = jnp.where(jnp.isfinite(scales), scales**2, 1.0)
        is_dense = 1 < self.space.size <= MAX_DENSE_SIZE
        return Adaptation.start(jnp.diag(variances) if is_dense else variances, self._defaults[1])

    def step(
        self, key: Array, old: NamedValues, args: Any, adaptation: Any, stage: Any
    ) -> StepResult:
        density, point = self._conditional(old, args)
        state, size = kernels.init_state("metropolis", density, point), adaptation.step_size(stage)
        state, move = kernels.advance(
            "metropolis", density, key, state, size, adaptation.cov, self.moves
        )
        adaptation = adaptation.update(stage, state.position, move.acceptance, *self._defaults)
        is_lost = ~jnp.isfinite(state.logdensity)
        new = old | self.space.constrain(state.position)[0]
        at_fault = jnp.where(is_lost, state.position, move.fault_position)
        fault_values = old | self.space.constrain(at_fault)[0]
        is_faulty = is_lost | (move.is_faulty & ~stage.is_warmup)
        return StepResult(new, adaptation, move.acceptance, is_faulty, fault_values)

    def error(self, place: str, parameters: NamedValues, args: Any) -> DataError:
        density, point = jax.jit(self._conditional)(parameters, args)
        return non_finite_error(f"{place}, in the step for {', '.join(self.names)}", density, point)

    @property
    def _defaults(self) -> tuple[float, float]:
        """The acceptance to aim for, and the step to begin with."""
        kernel = "metropolis", self.space.size
        return kernels.default_acceptance(*kernel), kernels.default_step_size(*kernel)

    def _conditional(
        self, parameters: NamedValues, args: Any
    ) -> tuple[UnconstrainedDensity, Array]:
        """The conditional density of this step's free vector, and where that now is."""
        function = _ConditionalDensity(self.log_density)
        density = UnconstrainedDensity(function, self.space, (parameters, args))
        return density, self.space.unconstrain({name: parameters[name] for name in self.names})


@dataclass(frozen=True)
class _ConditionalDensity:
    """A log density of all the parameters, as a function of a block's own.

    Unlike a lambda it is equal for equal functions, so that a second call compiles nothing.
    """

    log_density: Callable[..., Any]

    def __call__(self, own: NamedValues, parameters: NamedValues, args: Any) -> Any:
        return self.log_density(parameters | own, *args)


Block: TypeAlias = ConditionalBlock | MetropolisBlock


def _build_block(stated: Any, step: Any, parameters: NamedValues) -> Block:
    """Check one entry of `steps`, and build its block."""
    names = stated if isinstance(stated, tuple) else (stated,)
    for name in names:
        if name not in parameters:
            raise unknown_name("parameter", str(name), parameters)
    if isinstance(step, MetropolisStep):
        own = {name: parameters[name] for name in names}
        space = Space.from_parameters(own, step.domain)
        moves = validate_integer("moves", step.moves, 1)
        return MetropolisBlock(names, step.log_density, space, moves)
    if not callable(step):
        raise UsageError(
            f"The step for {stated} is {step!r}, but must be a function of (key, parameters), or "
            "an sb.MetropolisStep."
        )
    return ConditionalBlock(names, step)


class _Fault(NamedTuple):
    """The first step that failed, if `iteration` is not −1, and the parameters that show why."""

    iteration: Any
    block: Any
    parameters: dict[str, Any]


def _infer_types(blocks: Sequence[Block], parameters: dict[str, Any], args: Any) -> dict[str, Any]:
    """Find the type that each parameter has once its step has drawn it."""
    walking = {n for block in blocks if isinstance(block, MetropolisBlock) for n in block.names}
    parameters |= {name: parameters[name].astype(np.float64) for name in walking}
    for block in blocks:
        if isinstance(block, ConditionalBlock):
            parameters |= jax.eval_shape(block.draw, jax.random.key(0), parameters, args)
    return parameters


@partial(jax.jit, static_argnames=("blocks", "kept"))
def _run_chain(
    blocks: Sequence[Block],
    kept: Sequence[str],
    args: Any,
    stages: Any,
    thin: int,
    key: Array,
    start: Any,
) -> Any:
    """Run one chain. Return the kept parameters, the acceptance rates and the first fault."""

    def iterate(carry: Any, given: Any) -> tuple[Any, Any]:
        iteration, key, stage = given

        def sweep(number: Array, carry: Any) -> Any:
            (parameters, adaptations, fault), rates, adapted = carry[0], [], []
            keys = jax.random.split(jax.random.fold_in(key, number), len(blocks))
            # A window ends once, however many sweeps its last iteration has.
            now = stage._replace(ends_window=stage.ends_window & (number == thin - 1))
            for place, (block, adaptation) in enumerate(zip(blocks, adaptations, strict=True)):
                result: StepResult = block.step(keys[place], parameters, args, adaptation, now)
                here = _Fault(iteration, place, result.fault_values)
                is_first = result.is_faulty & (fault.iteration < 0)
                fault = select_tree(is_first, here, fault)
                parameters = result.parameters
                rates += [] if isinstance(block, ConditionalBlock) else [result.acceptance]
                adapted.append(result.adaptation)
            return (parameters, adapted, fault), jnp.mean(jnp.array(rates or [1.0]))

        carry, acceptance = lax.fori_loop(0, thin, sweep, (carry, jnp.ones(())))
        return carry, ({name: carry[0][name] for name in kept}, acceptance)

    count = len(stages.is_warmup)
    first = start, [block.start_adaptation(start, args) for block in blocks], _Fault(-1, 0, start)
    given = jnp.arange(count), jax.random.split(key, count), stages
    (_, _, fault), (trace, acceptance) = lax.scan(iterate, first, given)
    return trace, acceptance, fault
