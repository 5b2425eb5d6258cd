"""Exponential forgetting: a wrapper that gives old events less weight."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.vectorised import exp2_negative
from streambayes.errors import UsageError
from streambayes.models.core.exposure import Exposure
from streambayes.models.core.inputs import LARGEST, NO_TIME, POSITIVE, REAL, Input, Support
from streambayes.models.core.model import Marginals, Model
from streambayes.models.core.priors import check_parameter
from streambayes.models.core.wrapper import TIME, Wrapper, require_prior
from streambayes.models.pooling.hierarchy import Hierarchy
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, mask_tree, select_tree

_FACTOR = Support("a number above 0 and at most 1, as 0.99 is", low=1 / LARGEST, high=1)
_MIN_EVENTS = 0.5
"""The least total weight for an improper prior. A count that fades to 0 would give a huge rate."""
_LIGHTEST_EVENT = 2.0**-50
_LIGHTEST_HISTORY = 2.0**-10
_FEW_NUMBERS = 4
"""A summary this small is always combined, which costs less than choosing whether to."""


class DecayedSummary(Pytree):
    """The number of events, and the inner model's summary of them at their present weights."""

    count: Numbers
    time: Numbers
    """When an event has weight 1: the latest time so far, or `NO_TIME` if there was none."""
    weighted: Any
    """The inner model's summary."""


class Forgetting(Wrapper):
    """Makes any model that has `decay` forget, by raising each likelihood to a power that falls.

        weight = 2^(−age / half_life)        or        weight = factor^(the number of later events)

    The prior keeps its whole weight. Age runs from the latest time seen, or the one given to `at`.
    Events with no `time` come 1 apart, so that the half-life is then a number of events.

    Where the inner model has `combine`, events with times may come in any order, and states merge.
    Where it has not, they must come in order. There is no evidence, and under an improper prior no
    estimate once the weights sum to less than ½.

    Args:
        prior: The model to wrap, before any event.
        half_life: The age at which an event counts half, in the unit of the times.
        factor: In place of `half_life`, what each event multiplies all earlier weights by.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(Forgetting(sb.BetaBernoulli(), half_life=10), [1, 0], time=[0, 10])
        >>> print(state.posterior().a, state.posterior().b, state.at(20).n_effective)
        1.5 2.0 0.75
    """

    prior: Model
    half_life: Numbers = None
    factor: Numbers = None

    def __post_init__(self) -> None:
        require_prior("prior", self.prior)
        if not self.prior.can("decay"):
            raise UsageError(f"{self.prior.name} cannot forget: it has no decay method.")
        if (self.half_life is None) == (self.factor is None):
            raise UsageError("Forgetting needs either half_life or factor, and not both.")
        if self.factor is not None and self.prior.can("with_exposure"):
            raise UsageError(f"{self.prior.name} forgets as time passes, so give a half_life.")
        self._check_optional_fields(half_life=POSITIVE, factor=_FACTOR)
        if self.half_life is not None:
            self._set_fields(prior=self.prior.with_half_life(self.half_life))
        super().__post_init__()

    @property
    def inner(self) -> Model:
        """The wrapped model, `prior`."""
        return self.prior

    @property
    def inputs(self) -> tuple[Input, ...]:
        own = self.prior.inputs
        return own if self.factor is not None or self.prior.takes_time else (*own, TIME)

    @property
    def added_fields(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"weighted.{name}" for name in self.prior.added_fields)

    @property
    def weighted(self) -> Model:
        """The inner model's state, of the events at their present weights."""
        return self._with_inner_summary(self.summary.weighted)

    @property
    def n_effective(self) -> Array:
        """The sum of the weights."""
        return as_float64(self.summary.weighted.count)

    @property
    def alpha(self) -> Any:
        """The inner model's α, at the present weights."""
        return self.weighted.alpha  # type: ignore[attr-defined]

    @property
    def nu(self) -> Any:
        """The inner model's ν, at the present weights."""
        return self.weighted.nu  # type: ignore[attr-defined]

    def can(self, method: str) -> bool:
        if method in ("decay", "observe_weighted", "with_clusters") or (
            method == "combine" and self.factor is not None
        ):
            return False
        return method in ("at", "measures") or self.prior.can(method)

    def empty(self) -> DecayedSummary:
        return DecayedSummary(np.zeros(()), np.array(NO_TIME), self.prior.empty())

    @in_float64
    def observe(self, *event: Any, **named: Any) -> Any:
        summary, (event, named, time) = self.summary, self._split_time(event, named)
        untimed = time == NO_TIME
        later = jnp.where(untimed | (self.factor is not None), 1.0, time - summary.time)
        now = jnp.where(time > summary.time, time, summary.time + untimed)
        weighted = self._observe_at(later, event, named)
        return DecayedSummary(summary.count + 1, now, weighted)

    @in_float64
    def combine(self, other: DecayedSummary) -> Any:
        """Merge two summaries. If neither has times, the events of `other` come after these.

        Args:
            other: Another summary of the same model.
        """
        summary = self.summary
        now = jnp.maximum(summary.time, other.time)
        later = jnp.where(now == NO_TIME, other.count, other.time - summary.time)
        weighted = self._combine_inner(other.weighted, self._weight(jnp.abs(later)), later < 0)
        return DecayedSummary(summary.count + other.count, now, weighted)

    @in_float64
    def at(self, time: Numbers) -> Self:
        summary = self.summary
        now = jnp.maximum(summary.time, time)
        state = self._decay_inner(self._weight(now - summary.time) if self.factor is None else 1.0)
        return self.replace(summary=DecayedSummary(summary.count, now, state.at(time).summary))

    def with_labels(self, labels: tuple[str, ...], positions: Array) -> Self:
        state = self.weighted.with_labels(labels, positions)
        prior = state.replace(summary=state.empty())
        return self.replace(prior=prior, summary=self.summary.replace(weighted=state.summary))

    def hierarchy(self) -> Hierarchy:
        """Return the inner model's hierarchy, with a correction for the weights.

        A weighted mean is steadier than its total weight says, by Σw / Σw², so keys would seem more
        alike than they are. For steady arrivals that ratio follows from the average weight.
        """
        average = self.n_effective / or_one(self.summary.count)
        return self.weighted.hierarchy().replace(gain=2 / (1 + average**2))

    def with_prior(self, parameters: Mapping[str, Array]) -> Self:
        return self.replace(prior=self.prior.with_prior(parameters))

    def with_step(self, step: float) -> Self:
        return self.replace(prior=self.prior.with_step(step))

    def with_timezone(self, timezone: str | None) -> Self:
        return self.replace(prior=self.prior.with_timezone(timezone))

    def with_exposure(self, exposure: Exposure) -> Self:
        return self.replace(prior=self.prior.with_exposure(exposure))

    def measures(self) -> Mapping[str, Array]:
        return {"n_effective": self.n_effective, **self.weighted.measures()}

    def marginals(self) -> Marginals:
        return self._mask(self.weighted.marginals())

    def has_proper_prior(self) -> Array:
        return self.prior.has_proper_prior()

    def report(self) -> tuple[Marginals, Array, Array | int]:
        marginals, _, failure = self.weighted.report()
        return self._mask(marginals), self.log_evidence(), failure

    def posterior(self) -> Any:
        return mask_tree(self._has_faded(), self.weighted.posterior())

    def predictive(self, *given: Any, **named: Any) -> Any:
        """Return the inner model's predictive, as of `time` if that is given.

        Args:
            *given: The event's other inputs, in the order of `inputs`.
            **named: Any of those inputs by name, such as `time`.
        """
        given, named, time = self._split_time(given, named, skipped=1)
        state = self.at(check_parameter("time", time, REAL))
        return mask_tree(state._has_faded(), state.weighted.predictive(*given, **named))

    def time_after(self, steps: Array) -> Array:
        return self.weighted.time_after(steps)

    def predictive_path(self, *given: Array) -> Any:
        return mask_tree(self._has_faded(), self.weighted.predictive_path(*given))

    def recent_values(self) -> tuple[Array, Array]:
        return self.weighted.recent_values()

    def season_lengths(self) -> tuple[float, ...]:
        return self.prior.season_lengths()

    def predictor(self, features: Any) -> Any:
        return mask_tree(self._has_faded(), self.weighted.predictor(features))

    def classifier(self) -> Any:
        return mask_tree(self._has_faded(), self.weighted.classifier())

    def log_likelihood(self, parameters: Array, *event: Any, **named: Any) -> Array:
        event, named, _ = self._split_time(event, named)
        return self.weighted.log_likelihood(parameters, *event, **named)

    def draw(self, key: Array, parameters: Array, *given: Any, **named: Any) -> Any:
        given, named, _ = self._split_time(given, named, skipped=1)
        return self.weighted.draw(key, parameters, *given, **named)

    def _with_inner_summary(self, summary: Any) -> Model:
        return self.prior.replace(summary=summary)

    def _decay_inner(self, weight: Numbers) -> Model:
        return self._with_inner_summary(self.weighted.decay(weight))

    def _weight(self, age: Numbers) -> Numbers:
        return exp2_negative(age / self.half_life) if self.factor is None else self.factor

    def _observe_at(self, later: Numbers, event: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """Add an event to the inner summary. Its time is `later` than the summary's, or earlier."""

        def observe(state: Model) -> Any:
            return state.observe(*event, **named)

        if not self.prior.can("combine"):
            return observe(self._decay_inner(self._weight(jnp.maximum(later, 0))))
        weight, late = self._weight(jnp.abs(later)), later < 0

        def by_combining() -> Any:
            earlier = self._decay_inner(jnp.where(late, 1.0, weight))
            return earlier.observe_weighted(jnp.where(late, weight, 1.0), *event, **named)

        size = sum(map(np.size, jax.tree.leaves(self.summary.weighted)))
        if size <= _FEW_NUMBERS or self.prior.can("observe_weighted"):
            return by_combining()
        # To give a late event a weight w, the others are given 1 / w while it is observed.
        # That is several times quicker than `combine`, but has neither its range nor its digits.
        before = jnp.where(late, 1 / jnp.maximum(weight, _LIGHTEST_EVENT), weight)
        after = jnp.where(late, weight, 1.0)
        return lax.cond(
            (after >= _LIGHTEST_EVENT) & (before * self.n_effective >= _LIGHTEST_HISTORY),
            lambda: self._with_inner_summary(observe(self._decay_inner(before))).decay(after),
            by_combining,
        )

    def _combine_inner(self, other: Any, weight: Numbers, other_is_older: Numbers) -> Any:
        """Combine the inner summary with `other`, giving `weight` to the older of the two."""
        other = self._with_inner_summary(other).decay(jnp.where(other_is_older, weight, 1.0))
        return self._decay_inner(jnp.where(other_is_older, 1.0, weight)).combine(other)

    def _has_faded(self) -> Array:
        """Return whether too little weight is left for an estimate under an improper prior."""
        if self.prior.can("with_exposure"):
            return jnp.asarray(False)  # The time without events keeps its weight.
        return ~self.has_proper_prior() & (self.n_effective < _MIN_EVENTS)

    def _mask(self, marginals: Marginals) -> Marginals:
        # Ordered, because JAX sorts the keys of a plain dict.
        return mask_tree(self._has_faded(), OrderedDict(marginals))


def change_half_life(state: Model, prior: Model, now: Numbers) -> Any:
    """Return the summary of `state` for a `prior` that has another half-life from the time `now`.

    Either may have none. Events keep the weights that they have at that time. Without a half-life
    only their sum is left to count them by, and less than half an event is no event.
    """
    count, summary = state.summary.count, state.summary
    if isinstance(state, Forgetting):
        summary = state._decay_inner(state._weight(jnp.maximum(now - summary.time, 0))).summary
        now = jnp.maximum(state.summary.time, now)
    inner = prior.prior if isinstance(prior, Forgetting) else prior
    leaves = jax.tree.leaves(summary)
    # The structure is the new prior's, since a summary may have the half-life in a static field.
    summary = jax.tree.unflatten(jax.tree.structure(inner.summary), leaves)
    summary = inner.replace(summary=summary).fit_half_life()
    if prior.can("with_exposure"):
        # The weight of the time that was watched changes, so the events' must change with it.
        changed = inner.replace(summary=summary)
        old, new = (each.at(now).hierarchy().level for each in (state, changed))
        summary = changed.decay(jnp.where(new > 0, old / or_one(new), 1.0))
    if isinstance(prior, Forgetting):
        return DecayedSummary(count, jnp.where(count > 0, now, NO_TIME), summary)
    return select_tree(summary.count >= _MIN_EVENTS, summary, inner.summary)
