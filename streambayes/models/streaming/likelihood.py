"""A model that a user states by its log likelihood and log prior, and its predictions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp

from streambayes.distributions.approximate.empirical import Empirical
from streambayes.distributions.arrays import Numbers, is_traced
from streambayes.errors import LimitError, UsageError
from streambayes.inference.density import (
    UnconstrainedDensity,
    non_finite_error,
    require_scalar_result,
)
from streambayes.inference.parameters import Space, parse_parameters
from streambayes.models.core.inputs import REAL, Input, Rule, Support
from streambayes.models.core.model import Model
from streambayes.models.core.priors import check_array, check_names
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, static

MAX_PARAMETERS = 1000
_CHECKED_AT_ONCE = 1024


@dataclass(frozen=True)
class RowLikelihood:
    """Calls a user's likelihood on a row that holds an event's inputs end to end."""

    function: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]

    def __call__(self, parameters: Any, row: Array) -> Array:
        parts = jnp.split(row, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        event = map(jnp.reshape, parts, self.shapes)
        return jnp.asarray(self.function(parameters, *event), float).reshape(())


class LikelihoodModel(Model):
    """Base of the models that are stated by a log likelihood and a log prior over a pytree.

    `StreamingVI` describes the fields.
    """

    row_log_likelihood: Callable[..., Any] = static()
    log_prior: Callable[..., Any] = static()
    initial: Any
    _: KW_ONLY
    domain: Any = static(default="real")
    """Where the parameters may lie. It is kept as a `Space`."""
    features: Sequence[str] = static(default=())
    entries: Sequence[str] | None = static(default=None)
    support: Support = static(default=REAL)
    simulate: Callable[..., Any] | None = static(default=None)
    derived: Callable[..., Any] | None = static(default=None)

    @classmethod
    def from_numpyro(
        cls,
        model: Callable[..., Any],
        *,
        features: Sequence[str] | None = None,
        entries: Sequence[str] | None = None,
        initial: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Make the prior state of a NumPyro model, whose rows must be independent.

        The model's observed argument is the event's `value`. Its other data are the `features`.

        Args:
            model: A NumPyro model, whose arguments are arrays with an entry for each row.
            features: A name for each argument that is not observed, by default its own. If there is
                one such argument, several names make it a matrix with a column for each.
            entries: A name for each column, if the observed argument is a matrix.
            initial: Where fits start, for some of the sites by name.
            **options: The class's other arguments, such as `keep`.
        """
        from streambayes.models.streaming.from_numpyro import build_state, split_by_rows

        features = None if features is None else check_names("features", features)
        if entries is not None:
            options["entries"] = entries = check_names("entries", entries)
        counts = {"features": features and len(features), "entries": entries and len(entries)}
        rows = split_by_rows(model, {}, initial=initial, **counts)  # type: ignore[arg-type]
        return build_state(cls, rows, features=features, **options)

    def __post_init__(self) -> None:
        optional = [name for name in ("simulate", "derived") if getattr(self, name) is not None]
        for name in ("row_log_likelihood", "log_prior", *optional):
            if not callable(function := getattr(self, name)):
                raise UsageError(f"{name} is {function!r}, but must be a function.")
        if not isinstance(self.support, Support):
            raise UsageError(f"support is {self.support!r}, but must be an sb.Support.")
        initial = jax.tree.map(lambda leaf: leaf.copy(), parse_parameters(self.initial))
        space = self.domain
        if not isinstance(space, Space):
            space = Space.from_parameters(initial, self.domain)
        if space.size > MAX_PARAMETERS:
            raise LimitError(
                f"There are {space.size:,} parameters, and {self.name} takes {MAX_PARAMETERS:,} "
                "at most, since it holds a matrix of their curvature. Use sb.sample."
            )
        space.unconstrain(initial)
        has_features = not isinstance(self.features, list | tuple) or len(self.features) > 0
        self._set_fields(
            initial=initial,
            domain=space,
            features=check_names("features", self.features) if has_features else (),
            entries=None if self.entries is None else check_names("entries", self.entries),
        )
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        value = Input("value", self.support, entries=self.entries and tuple(self.entries))  # type: ignore[arg-type]
        features = Input("features", entries=tuple(self.features))
        return (value, features) if self.features else (value,)

    @property
    def rules(self) -> tuple[Rule, ...]:
        # One such event would otherwise leave its key without an estimate for good.
        return (Rule(self._is_possible, "events whose log likelihood is finite at `initial`"),)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the parameters' entries, in the order of `posterior()` and of a snapshot."""
        return self._reported.names

    def unflatten(self, points: Numbers) -> Any:
        """Convert points of `posterior()` to the structure of `initial`, or of `derived`'s result.

        Args:
            points: An array whose last axis runs over `names`.
        """
        return self._reported.unflatten(points)

    def verify(self) -> None:
        if is_traced(self.initial):
            return
        with jax.ensure_compile_time_eval():
            if not np.isfinite(_log_prior_at(self._prior, self._start)):
                raise non_finite_error("In log_prior, at the start", self._prior, self._start)

    @property
    def _space(self) -> Space:
        space: Space = self.domain
        return space

    @property
    def _reported(self) -> Space:
        """The structure of what a snapshot reports."""
        if self.derived is None:
            return self._space
        return Space.from_parameters(jax.eval_shape(self.derived, self.initial))

    def _report(self, points: Array) -> Array:
        """Convert flat vectors of the parameters, one in each row, to those that are reported."""
        if self.derived is None:
            return points
        leaves = jax.tree.leaves(jax.vmap(self.derived)(self._space.unflatten(points)))
        reported = jnp.hstack([as_float64(leaf).reshape(len(points), -1) for leaf in leaves])
        return jnp.where(jnp.isnan(points).any(), jnp.nan, reported)

    @property
    def _start(self) -> Numbers:
        return self._space.unconstrain(self.initial)

    @property
    def _prior(self) -> UnconstrainedDensity:
        return UnconstrainedDensity(self.log_prior, self._space, ())

    @property
    def _likelihood(self) -> RowLikelihood:
        return RowLikelihood(self.row_log_likelihood, tuple(part.shape for part in self.inputs))

    def _is_possible(self, *columns: Numbers) -> Numbers:
        """Flag the events whose log likelihood is finite at `initial`."""
        lead = np.shape(columns[0])[: np.ndim(columns[0]) - len(self.inputs[0].shape)]
        xp = jnp if is_traced((self.initial, columns)) else np
        pairs = zip(columns, self._likelihood.shapes, strict=True)
        rows = xp.hstack([xp.reshape(each, (-1, math.prod(shape))) for each, shape in pairs])
        if xp is jnp:
            return _are_finite(self._likelihood, self.initial, rows).reshape(lead)
        # In pieces of one length, since each length compiles.
        count = math.ceil(len(rows) / _CHECKED_AT_ONCE)
        pieces = np.resize(rows, (count, _CHECKED_AT_ONCE, rows.shape[1]))
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            result = [_are_finite(self._likelihood, self.initial, piece) for piece in pieces]
        return np.array(result, bool).ravel()[: len(rows)].reshape(lead)


@jax.jit
def _log_prior_at(prior: UnconstrainedDensity, start: Array) -> Array:
    require_scalar_result("log_prior", prior.function, prior.space.constrain(start)[0])
    return prior(start)


@partial(jax.jit, static_argnames="likelihood")
def _are_finite(likelihood: RowLikelihood, parameters: Any, rows: Array) -> Array:
    """Flag the rows whose log likelihood is finite at `parameters`."""
    event = map(jnp.zeros, likelihood.shapes)
    require_scalar_result("row_log_likelihood", likelihood.function, parameters, *event)
    return jnp.isfinite(jax.vmap(likelihood, (None, 0))(parameters, as_float64(rows)))


class MonteCarloPredictive(Pytree):
    """The distribution of a new value, from draws of the posterior.

    `log_prob` averages the likelihood over the draws. The other answers are of one simulated value
    for each draw.
    """

    likelihood: RowLikelihood = static()
    parameters: Any
    features: Numbers
    simulated: Empirical | None

    def log_prob(self, x: Any) -> Array:
        def at(value: Array, features: Array) -> Array:
            row = jnp.append(value, features)
            each = jax.vmap(self.likelihood, (0, None))(self.parameters, row)
            return logsumexp(each) - math.log(len(each))

        signature = f"({'m' * len(self.likelihood.shapes[0])}),(n)->()"
        with jax.numpy_rank_promotion("allow"):
            result: Array = jnp.vectorize(at, signature=signature)(as_float64(x), self.features)
        return result

    def mean(self) -> Array:
        return self._simulated_values.mean()

    def sd(self) -> Array:
        return self._simulated_values.sd()

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        return self._simulated_values.sample(key, shape)

    def cdf(self, x: Any) -> Numbers:
        return self._simulated_values.cdf(x)

    def sf(self, x: Any) -> Numbers:
        return self._simulated_values.sf(x)

    def quantile(self, p: Any) -> Numbers:
        return self._simulated_values.quantile(p)

    def interval(self, level: Any = 0.95) -> tuple[Numbers, Numbers]:
        return self._simulated_values.interval(level)

    def hpd(self, level: Any = 0.95) -> tuple[Numbers, Numbers]:
        return self._simulated_values.hpd(level)

    @property
    def _simulated_values(self) -> Empirical:
        if self.simulated is None:
            raise UsageError(
                "A likelihood alone predicts only log_prob. For the rest, give the model "
                "simulate=, a function of (key, parameters) and any features that draws a value."
            )
        return self.simulated


def predict_from_draws(
    model: LikelihoodModel, points: Array, key: Array, features: Any = None
) -> MonteCarloPredictive:
    """Make the predictive from posterior draws, simulating values if the model can."""
    size = len(model.features)
    given = as_float64(check_array("features", np.empty(0) if features is None else features, REAL))
    if given.shape[-1:] != (size,):
        raise UsageError(
            f"features has shape {given.shape}, but must be ({size},) or (rows, {size})."
        )
    parameters, simulate = model._space.unflatten(points), model.simulate
    if simulate is None:
        return MonteCarloPredictive(model._likelihood, parameters, given, None)

    def values(row: Array) -> Array:
        def one(key: Array, parameters: Any) -> Array:
            return as_float64(simulate(key, parameters, *[row] * (size > 0)))

        drawn = jax.vmap(one, out_axes=-1)(jax.random.split(key, len(points)), parameters)
        # A comparison with NaN is false, which could pass for a value.
        return jnp.where(jnp.isnan(points).any(), jnp.nan, drawn)

    for _ in given.shape[:-1]:
        values = jax.vmap(values)
    simulated = Empirical(values(given), whole=model.support.whole)
    return MonteCarloPredictive(model._likelihood, parameters, given, simulated)
