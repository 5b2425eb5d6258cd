"""Exponential forgetting: a wrapper that gives old events less weight.

It uses forward decay (Cormode, Shkapenyuk, Srivastava and Xu, 2009). Each event is weighed once, by
2^((time − landmark) / half_life), so a new one leaves the others as they are. Only a reader scales
them to the present. The landmark moves along a grid, which keeps the weights within range, and lets
an event's weight be found from its time alone.
"""

from collections import OrderedDict
from collections.abc import Mapping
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
_FADED = "their events have faded under the half-life"
_HALF_LIVES_IN_GRID = 16
"""The grid's spacing. No weight is above 2 to this power."""


class DecayedSummary(Pytree):
    """The number of events, and the inner model's summary of them as weighed from a landmark."""

    count: Numbers
    time: Numbers
    """The landmark, at which an event has weight 1. It is `NO_TIME` if none had a time."""
    weighted: Any
    """The inner model's summary."""
    latest: Numbers = NO_TIME
    """The latest time so far, if that is after the landmark."""

    @property
    def now(self) -> Array:
        """The time from which ages run."""
        return jnp.where(self.latest > self.time, self.latest, self.time)

    @property
    def lag(self) -> Array:
        """How far the landmark is behind `now`."""
        return jnp.where(self.latest > self.time, self.latest - self.time, 0.0)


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
    def failures(self) -> tuple[str, ...]:  # type: ignore[override]
        # Results have a column of reasons only if the inner model gives them one.
        return self.prior.failures and (*self.prior.failures, _FADED)

    @property
    def added_fields(self) -> tuple[str, ...]:  # type: ignore[override]
        return *(f"weighted.{name}" for name in self.prior.added_fields), "latest"

    @property
    @in_float64
    def weighted(self) -> Model:
        """The inner model's state, of the events at their present weights."""
        if not self._decays_forward:
            return self._with_inner_summary(self.summary.weighted)
        decay = self._decay_inner
        for _ in np.shape(self.summary.count):  # A batch of states has a weight for each.
            decay = jax.vmap(decay)
        return self._with_inner_summary(decay(self.summary.weighted, self._present_scale()))

    @property
    @in_float64
    def n_effective(self) -> Array:
        """The sum of the weights."""
        return as_float64(self.summary.weighted.count * self._present_scale())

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
        return DecayedSummary(
            np.zeros(()), np.array(NO_TIME), self.prior.empty(), np.array(NO_TIME)
        )

    @in_float64
    def observe(self, *event: Any, **named: Any) -> Any:
        summary, (event, named, time) = self.summary, self._split_time(event, named)
        if not self._decays_forward:
            landmark, weighted, _ = self._move_landmark(time)
            weighted = self._with_inner_summary(weighted).observe(*event, **named)
            return summary.replace(count=summary.count + 1, time=landmark, weighted=weighted)
        # Neither depends on the state, so a kernel can work them out for many events at once.
        on_grid = self._round_to_grid(time)
        weight = self._weight(on_grid - time)
        landmark, weighted, weight = lax.cond(
            (on_grid == summary.time) & (time != NO_TIME),
            lambda: (summary.time, summary.weighted, weight),
            lambda: self._move_landmark(time),
        )
        weighted = self._with_inner_summary(weighted).observe_weighted(weight, *event, **named)
        latest = jnp.where(time > summary.latest, time, summary.latest)
        return DecayedSummary(summary.count + 1, landmark, weighted, latest)

    @in_float64
    def combine(self, other: DecayedSummary) -> Any:
        """Merge two summaries. If neither has times, the events of `other` come after these.

        Args:
            other: Another summary of the same model.
        """
        summary = self.summary
        now, landmark = jnp.maximum(summary.now, other.now), jnp.maximum(summary.time, other.time)
        age = jnp.where(now == NO_TIME, other.count, landmark - summary.time)
        ours = self._decay_inner(summary.weighted, self._weight(age))
        theirs = self._decay_inner(other.weighted, self._weight(landmark - other.time))
        weighted = self._with_inner_summary(ours).combine(theirs)
        return DecayedSummary(summary.count + other.count, landmark, weighted, now)

    @in_float64
    def at(self, time: Numbers) -> Self:
        summary = self.summary
        now = jnp.maximum(summary.now, time)
        weight = self._weight(now - summary.time) if self.factor is None else 1.0
        state = self._with_inner_summary(self._decay_inner(summary.weighted, weight)).at(time)
        return self.replace(summary=summary.replace(time=now, weighted=state.summary))

    def with_labels(self, labels: tuple[str, ...], positions: Array) -> Self:
        state = self._with_inner_summary(self.summary.weighted).with_labels(labels, positions)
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
        if self.failures:
            # This reason comes first, since the inner one is unreliable where weights underflow.
            has_faded = self._has_faded() & (self.summary.count > 0)
            failure = jnp.where(has_faded, len(self.prior.failures), failure)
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

    @property
    def _decays_forward(self) -> bool:
        """Whether the landmark may lag behind the events. Otherwise it moves with each."""
        return self.can("combine")

    def _with_inner_summary(self, summary: Any) -> Model:
        return self.prior.replace(summary=summary)

    def _decay_inner(self, summary: Any, weight: Numbers) -> Any:
        return self._with_inner_summary(summary).decay(weight)

    def _weight(self, age: Numbers) -> Numbers:
        return exp2_negative(age / self.half_life) if self.factor is None else self.factor

    def _present_scale(self) -> Numbers:
        """Return what turns the weights from the landmark into the present ones."""
        return self._weight(self.summary.lag) if self._decays_forward else 1.0

    def _round_to_grid(self, time: Numbers) -> Array:
        """Return the last point of the grid up to `time`, or `time` if that is too coarse."""
        spacing = _HALF_LIVES_IN_GRID * lax.stop_gradient(self.half_life)
        point = jnp.floor(time * (1 / spacing)) * spacing
        return jnp.where((time - spacing <= point) & (point <= time), point, time)

    def _move_landmark(self, time: Numbers) -> tuple[Array, Any, Numbers]:
        """Return the landmark for an event, the inner summary from there, and the event's weight.

        A landmark that has to advance goes to the event itself, and joins the grid only with a
        later one. So events that stand alone, or share one time, have a weight of exactly 1.
        """
        summary = self.summary

        def by_one_step() -> tuple[Numbers, Numbers, Numbers]:
            # The age is not a difference of landmarks, since `NO_TIME` + 1 is `NO_TIME`.
            return summary.now + 1, summary.lag + 1, 1.0

        def by_time() -> tuple[Numbers, Numbers, Numbers]:
            landmark = now = jnp.where(time > summary.now, time, summary.now)
            if self._decays_forward:
                on_grid = self._round_to_grid(now)
                landmark = jnp.where((on_grid <= summary.time) & (summary.time < now), on_grid, now)
            return landmark, landmark - summary.time, self._weight(landmark - time)

        landmark, age, weight = lax.cond(time == NO_TIME, by_one_step, by_time)
        return landmark, self._decay_inner(summary.weighted, self._weight(age)), weight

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
        now = jnp.maximum(summary.now, now)
        summary = state._decay_inner(summary.weighted, state._weight(now - summary.time))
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
