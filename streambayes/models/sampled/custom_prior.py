"""A user's own prior over the summary of a conjugate model, sampled by Metropolis chains."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.approximate.empirical import Empirical, EmpiricalJoint
from streambayes.distributions.arrays import Numbers, call_host_per_key, in_float64, typed_jit
from streambayes.errors import UsageError
from streambayes.inference.diagnostics import NOT_CONVERGED_REASON, has_converged, rhat_and_ess
from streambayes.inference.mcmc.ensemble import CHAINS, STAGE_DRAWS, run_ensemble
from streambayes.models.core.model import Marginals, Model, ParameterVector, marginal_names
from streambayes.models.core.wrapper import Wrapper, require_prior
from streambayes.precision import as_float64
from streambayes.pytree import static

_MAX_DRAWS = 2**15
_QUANTILE_LEVELS = np.array([0, 0.25, 0.5, 0.75, 1])


class CustomPrior(Wrapper):
    """The likelihood of a conjugate model, under any prior in place of its own.

    The posterior is drawn by 8 Metropolis chains. They read only the summary, so more events cost
    no more. There is no evidence, since the prior is known only up to a constant.

    Args:
        model: A conjugate model of one number, before any event.
        log_prior: The prior's log density up to a constant, and −inf where the parameters cannot
            be. It takes a dict of them, by the names that a snapshot gives.
        draws: How many draws each chain gives.
        seed: The seed of the chains.

    Example:
        >>> import streambayes as sb
        >>> def above_half(parameters):
        ...     return jnp.where(parameters["p"] > 0.5, 0, -jnp.inf)
        >>> favoured = CustomPrior(sb.BetaBernoulli(), above_half)
        >>> engine = sb.Engine(favoured, value="won", by="team")
    """

    model: Model
    log_prior: Callable[[Mapping[str, Array]], Any] = static()
    draws: int = static(default=512)
    seed: int = static(default=0)

    tolerance: ClassVar[float] = 0.05
    is_costly: ClassVar[bool] = True
    failures: ClassVar[tuple[str, ...]] = (
        f"{NOT_CONVERGED_REASON}. Give more draws, or check that the posterior is proper",
        "log_prior is NaN or +inf at some values of the parameters. Return -inf where it has none",
        "log_prior is -inf wherever the chains looked, near the values that the data favour",
        "the model's own posterior, from which the chains start, does not exist. Give it a prior",
    )

    def __post_init__(self) -> None:
        require_prior("model", self.model)
        value, needs = self.model.inputs[0], ("combine", "posterior", "log_likelihood")
        is_plain = not isinstance(self.model, Wrapper) and not self.model.failures
        is_one_number = not value.shape and value.labels is None
        if not (is_plain and is_one_number and all(map(self.model.can, needs))):
            raise UsageError(
                f"{type(self.model).__name__} cannot take a custom prior. Give a conjugate model "
                "of one number, and put any Forgetting around the CustomPrior."
            )
        if not callable(self.log_prior):
            raise UsageError("log_prior must be a function of a dict of the parameters.")
        if self.draws not in range(STAGE_DRAWS, _MAX_DRAWS + 1, STAGE_DRAWS):
            raise UsageError(
                f"draws is {self.draws!r}, but must be a multiple of {STAGE_DRAWS}, "
                f"up to {_MAX_DRAWS:,}."
            )
        super().__post_init__()

    @property
    def inner(self) -> Model:
        """The conjugate model, `model`."""
        return self.model

    def can(self, method: str) -> bool:
        needed = {"decay": "decay", "predictive": "draw"}.get(method)
        return self.model.can(needed) if needed else super().can(method)

    def verify(self) -> None:
        names = self._names()
        try:
            height = jax.eval_shape(lambda x: self._log_prior_at(x), np.ones(len(names)))
        except (KeyError, TypeError) as error:
            raise UsageError(
                f"log_prior must take a dict of {', '.join(names)}, and use jax.numpy. It raised "
                f"{type(error).__name__}: {str(error).splitlines()[0]}"
            ) from error
        if height.shape:
            raise UsageError(f"log_prior must give one number, not shape {height.shape}.")

    @property
    def parameter_vector(self) -> ParameterVector | None:
        return self.model.parameter_vector

    def empty(self) -> Any:
        return self.model.empty()

    def observe(self, *event: Any, **named: Any) -> Any:
        return self._conjugate_state.observe(*event, **named)

    def observe_weighted(self, weight: Array, *event: Any, **named: Any) -> Any:
        return self._conjugate_state.observe_weighted(weight, *event, **named)

    def combine(self, other: Any) -> Any:
        return self._conjugate_state.combine(other)

    def decay(self, weight: Numbers) -> Any:
        return self._conjugate_state.decay(weight)

    def sampled(self) -> dict[str, Array]:
        """Return each parameter's chains × draws, whether or not they have converged."""
        return dict(zip(self._names(), self._run_chains()[0], strict=True))

    @typed_jit
    def report(self) -> tuple[Marginals, Array, Array]:
        draws, failure = self._converged_draws()
        marginals: Marginals = OrderedDict(zip(self._names(), map(Empirical, draws), strict=True))
        return marginals, self.log_evidence(), failure

    def marginals(self) -> Marginals:
        return self.report()[0]

    def posterior(self) -> EmpiricalJoint:
        return EmpiricalJoint(self._converged_draws()[0].T)

    def predictive(self, *given: Any, **named: Any) -> Empirical:
        draws, failure = self._converged_draws()

        def event(key: Array, point: Array) -> Array:
            drawn = self.model.draw(key, self._reshape_point(point), *given, **named)
            return as_float64(drawn[0] if isinstance(drawn, tuple) else drawn)

        keys = jax.random.split(jax.random.key(self.seed), draws.shape[1])
        values = jax.vmap(event)(keys, jnp.nan_to_num(draws.T, nan=0.5))
        return Empirical(jnp.where(failure < 0, values, jnp.nan), self.inputs[0].support.whole)

    @property
    def _conjugate_state(self) -> Model:
        return self.model.replace(summary=self.summary)

    def _names(self) -> list[str]:
        """List the parameters' names, less any further marginals, which are functions of them."""
        return marginal_names(self.model)[: self._point_shape().size]

    def _log_prior_at(self, point: Array) -> Array:
        return as_float64(self.log_prior(dict(zip(self._names(), point, strict=True))))

    def _point_shape(self) -> Any:
        return jax.eval_shape(lambda model: model.posterior().mean(), self.model)

    def _reshape_point(self, point: Array) -> Array:
        return point.reshape(self._point_shape().shape)

    def _converged_draws(self) -> tuple[Array, Array]:
        """Return parameters × all draws, and the failure. If there is one, the draws are NaN."""
        draws, failure = self._run_chains()
        agree = call_host_per_key(_all_converged, (), draws) > 0
        failure = jnp.where((failure < 0) & ~agree, 0, failure)
        return jnp.where(failure < 0, draws.reshape(len(draws), -1), jnp.nan), failure

    @jax.jit
    @in_float64
    def _run_chains(self) -> tuple[Array, Array]:
        """Return parameters × chains × draws, and an index into `failures` or else -1."""
        plain, names = self._conjugate_state, self._names()
        # The events a second time multiply the model's posterior by their likelihood, whatever
        # its prior, and even if that is improper.
        once = plain.posterior()
        twice = plain.replace(summary=plain.combine(self.summary)).posterior()
        points = [m.quantile(_QUANTILE_LEVELS.reshape(-1, 1)) for m in plain.marginals().values()]
        low, *quartiles, high = jnp.hstack(points)[:, : len(names)]
        has_low, has_high = low > -jnp.inf, high < jnp.inf

        def constrained(free: Array) -> tuple[Array, Array]:
            """Map a free point into the supports, and return it with the log Jacobian.

            A support is the whole line, or has a lower end, or has both ends.
            """
            above = jnp.where(has_high, (high - low) * jax.nn.sigmoid(free), jnp.exp(free))
            log_slope = free - jnp.where(has_high, 2 * jax.nn.softplus(free), 0.0)
            return jnp.where(has_low, low + above, free), jnp.where(has_low, log_slope, 0.0).sum()

        def log_density(free: Array) -> Array:
            point, log_slope = constrained(free)
            own = once.log_prob(self._reshape_point(point))
            likelihood = twice.log_prob(self._reshape_point(point)) - own
            prior = self._log_prior_at(point)
            is_inside = ((point > low) & (point < high)).all() & jnp.isfinite(likelihood)
            return jnp.where(is_inside, likelihood + prior + log_slope, -jnp.inf)

        lower, middle, upper = (
            jnp.where(has_low, jnp.log((x - low) / jnp.where(has_high, high - x, 1.0)), x)
            for x in quartiles
        )
        random = np.random.default_rng(self.seed % 2**64)
        offsets = random.normal(size=(CHAINS, len(names)))
        start, spread = middle[None] + offsets * (upper - lower)[None], upper - lower
        result = run_ensemble(log_density, start, spread, self.draws // STAGE_DRAWS, random)
        draws = jax.vmap(jax.vmap(constrained))(result.points)[0].transpose(2, 0, 1)
        faults = [~jnp.isfinite(start).all(), result.met_nan, jnp.isnan(result.points).any()]
        return draws, jnp.select(faults, [3, 1, 2], -1)


def _all_converged(draws: Numbers) -> Numbers:
    verdicts = has_converged(*rhat_and_ess(draws.reshape(-1, *draws.shape[2:])))
    return verdicts.reshape(draws.shape[:2]).all(1)
