"""Cluster-robust intervals: a wrapper for events that share a user, a session or a day."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, in_float64, or_one, typed_jit
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.models.core.inputs import CLUSTER, Input
from streambayes.models.core.model import Marginals, Model
from streambayes.models.core.sampling_error import (
    CLUSTER_BUCKETS,
    FEW_CLUSTERS,
    MeanWeight,
    SamplingError,
    cluster_bucket,
)
from streambayes.models.core.wrapper import Wrapper, require_prior
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, mask_tree, put_entry, static, take_entry
from streambayes.spelling import opt

_HEAVY = 2.0**10
"""The weight of each event in the jackknife, at which the prior hardly moves an estimate."""
_LEAST_EFFECT = 1e-5
"""If clusters differ by less than this share of the variance, it is only the prior that moves."""
_FADED_EVENTS = 0.5
"""Events that have faded to less weight say nothing of their clusters, and leave the prior."""


class ClusteredSummary(Pytree):
    """The inner model's summary of all events, and of those in each bucket of clusters."""

    whole: Any
    buckets: Any
    mean_weight: MeanWeight

    @property
    def count(self) -> Numbers:
        return self.whole.count

    def extend(self, whole: Any, buckets: Any, mean_weight: MeanWeight, weight: Numbers) -> Self:
        """Return the summary after more events, with that mean weight and that weight in all."""
        share = weight / or_one(whole.count)
        return type(self)(whole, buckets, self.mean_weight.combine(mean_weight, share))


class Clustered(Wrapper):
    """Widens the intervals of any model that has `combine`, for events that come in clusters.

    Clusters are hashed into 32 buckets, each with a summary of its own, so memory does not grow
    with them. A jackknife leaves out one bucket at a time. Each parameter keeps its posterior mean,
    and gets Student's interval with the jackknife's variance, or the posterior's if that is larger.
    With one cluster, or clusters that do not differ at all, there is no interval.

    Predictions are those of the inner model. There is no evidence, and no joint posterior.

    Args:
        prior: The model to wrap, before any event.
        fades: Whether the events' weights fade under a half-life. `Forgetting` sets it.

    Example:
        >>> import streambayes as sb
        >>> users = np.repeat(np.arange(20), 50)
        >>> state = sb.update(Clustered(sb.BetaBernoulli()), users % 2, cluster=users)
        >>> print(np.round(state.marginals()["p"].interval(0.95), 2), state.n_effective.round())
        [0.2 0.8] 14.0
    """

    prior: Model
    fades: bool = static(default=False)

    summary_depends_on_prior: ClassVar[bool] = False
    added_fields: ClassVar[tuple[str, ...]] = ("mean_weight",)

    def __post_init__(self) -> None:
        require_prior("prior", self.prior)
        if not self.prior.can("combine") or self.prior.takes_time:
            raise UsageError(
                f"{self.prior.name} cannot take {opt.cluster}, since it depends on the order or "
                "the times of events. That is for the models that merge, such as mean and "
                "regression."
            )
        super().__post_init__()

    @property
    def inner(self) -> Model:
        """The wrapped model, `prior`."""
        return self.prior

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (*self.prior.inputs, CLUSTER)

    @property
    def failures(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.prior.failures, FEW_CLUSTERS)

    @property
    def allows_dependence(self) -> bool:
        return True

    @property
    def whole(self) -> Model:
        """The inner model's state after all events, which takes them to be independent."""
        return self._with(self.summary.whole)

    @property
    def n_effective(self) -> Array:
        """How many independent events would say as much about the first parameter as these do."""
        effect = jnp.where(self._has_faded(), 1.0, typed_jit(type(self)._widen)(self)[1])
        return as_float64(self.summary.count) / effect

    def can(self, method: str) -> bool:
        forwarded = ("decay", "predictive", "classifier", "with_labels")
        return self.prior.can(method) if method in forwarded else super().can(method)

    def empty(self) -> ClusteredSummary:
        blank = self.prior.empty()
        buckets = jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], CLUSTER_BUCKETS, 0), blank)
        return ClusteredSummary(blank, buckets, MeanWeight(np.zeros(())))

    def observe(self, *event: Any, **named: Any) -> Any:
        return self._add(lambda state: state.observe, 1.0, event, named)

    def observe_weighted(self, weight: Array, *event: Any, **named: Any) -> Any:
        return self._add(
            lambda state: partial(state.observe_weighted, weight), weight, event, named
        )

    @in_float64
    def combine(self, other: ClusteredSummary) -> Any:
        buckets = jax.vmap(self._combine)(self.summary.buckets, other.buckets)
        whole = self.whole.combine(other.whole)
        return self.summary.extend(whole, buckets, other.mean_weight, other.count)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        buckets = jax.vmap(lambda each: self._with(each).decay(weight))(self.summary.buckets)
        mean_weight = self.summary.mean_weight.decay(weight)
        return ClusteredSummary(self.whole.decay(weight), buckets, mean_weight)

    def with_labels(self, labels: tuple[str, ...], positions: Array) -> Self:
        def relabel(summary: Any) -> Any:
            return self._with(summary).with_labels(labels, positions).summary

        whole = self.whole.with_labels(labels, positions)
        buckets = jax.vmap(relabel)(self.summary.buckets)
        summary = self.summary.replace(whole=whole.summary, buckets=buckets)
        return self.replace(prior=whole.replace(summary=whole.empty()), summary=summary)

    def with_half_life(self, half_life: Numbers) -> Self:
        return self.replace(fades=True)

    def has_proper_prior(self) -> Array:
        return self.prior.has_proper_prior()

    def measures(self) -> Mapping[str, Array]:
        return {**self.whole.measures(), "n_effective": self.n_effective}

    def marginals(self) -> Marginals:
        return self.report()[0]

    def report(self) -> tuple[Marginals, Array, Array | int]:
        marginals, effect, failure = typed_jit(type(self)._widen)(self)
        is_own = (failure < 0) & jnp.isnan(effect) & (self.summary.count > 0)
        return marginals, self.log_evidence(), jnp.where(is_own, len(self.prior.failures), failure)

    def predictive(self, *given: Any, **named: Any) -> Any:
        """Return the inner model's predictive.

        Args:
            *given: The event's other inputs, in the order of `inputs`. Its cluster is not used.
            **named: Any of those inputs by name.
        """
        named.pop("cluster", None)
        return self.whole.predictive(*given[: len(self.prior.inputs) - 1], **named)

    def classifier(self) -> Any:
        return self.whole.classifier()

    def _with(self, summary: Any) -> Model:
        return self.prior.replace(summary=summary)

    def _combine(self, first: Any, second: Any) -> Any:
        return self._with(first).combine(second)

    @in_float64
    def _add(
        self,
        method: Callable[[Model], Any],
        weight: Numbers,
        event: Sequence[Any],
        named: dict[str, Any],
    ) -> ClusteredSummary:
        """Give an event to a method of the whole's state, and to that of its bucket's."""
        summary: ClusteredSummary = self.summary
        size = len(self.prior.inputs)
        cluster = event[size] if len(event) > size else named.pop("cluster", CLUSTER.default)
        bucket = cluster_bucket(cluster)
        states = self.whole, self._with(take_entry(summary.buckets, bucket))
        whole, own = (method(state)(*event[:size], **named) for state in states)
        buckets = put_entry(summary.buckets, bucket, own)
        return summary.extend(whole, buckets, MeanWeight.of(weight), weight)

    @in_float64
    def _widen(self) -> tuple[Marginals, Array, Array | int]:
        """Return the marginals, the first one's design effect, and the inner model's failure."""
        marginals, _, failure = self.whole.report()
        estimates = lax.map(self._estimate, self._leave_each_out(), batch_size=self._batch_size())
        has_faded = self._has_faded()
        widened, effects = OrderedDict[Any, Univariate](), []
        for (name, marginal), each in zip(marginals.items(), estimates, strict=True):
            plain = SamplingError(marginal.sd() ** 2, np.inf, 0.0, self._mean_weight())
            shifts = each[-1:] - each[:-1]
            error, _ = plain.with_groups(shifts, self.summary.buckets.count)
            are_alike = (shifts**2).sum(0) < _LEAST_EFFECT * plain.variance * plain.mean_weight**2
            variance = mask_tree(are_alike, error.variance)
            error = error.replace(variance=jnp.where(has_faded, plain.variance, variance))
            widened[name] = error.around(marginal.mean(), *marginal.support)
            effects.append(jnp.ravel(error.variance / or_one(plain.variance))[0])
        return widened, effects[0], failure

    def _mean_weight(self) -> Numbers:
        return self.summary.mean_weight.value if self.fades else 1.0

    def _has_faded(self) -> Array:
        return jnp.asarray((self._mean_weight() < 1) & (self.summary.count < _FADED_EVENTS))

    def _batch_size(self) -> int | None:
        """A costly model takes the buckets one by one, since a fit may take megabytes."""
        return None if self.is_costly else CLUSTER_BUCKETS + 1

    def _leave_each_out(self) -> Any:
        """Return the summary without each bucket, and last that of all events."""

        def accumulate(so_far: Any, bucket: Any) -> tuple[Any, Any]:
            return self._combine(so_far, bucket), so_far

        blank, buckets = jax.tree.map(jnp.asarray, self.prior.empty()), self.summary.buckets
        whole, before = lax.scan(accumulate, blank, buckets)
        _, after = lax.scan(accumulate, blank, buckets, reverse=True)
        without = jax.vmap(self._combine)(before, after)
        return jax.tree.map(lambda many, one: jnp.concat([many, one[None]]), without, whole)

    def _estimate(self, summary: Any) -> list[Array]:
        state = self._with(summary)
        state = self._with(state.decay(as_float64(_HEAVY))) if state.can("decay") else state
        return [marginal.mean() for marginal in state.report()[0].values()]


def add_clusters(prior: Model) -> Model:
    """Return a prior that takes a cluster with each event."""
    return prior.with_clusters() if prior.can("with_clusters") else Clustered(prior)
