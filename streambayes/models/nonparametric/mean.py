"""The default model: the mean of values of any shape, which may depend on each other."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, is_traced, or_one
from streambayes.distributions.continuous.skewed import SkewedStudent
from streambayes.distributions.continuous.student import Student
from streambayes.errors import UsageError
from streambayes.models.core.inputs import CLUSTER, Input
from streambayes.models.core.model import Marginals
from streambayes.models.core.priors import Positive, Real
from streambayes.models.core.sampling_error import FEW_CLUSTERS, MeanWeight, SamplingError
from streambayes.models.core.summary import MergeableModel
from streambayes.models.nonparametric.blocks import ClusterMeans, GroupMean, TimeBlocks
from streambayes.models.nonparametric.moments import HigherMoments
from streambayes.models.pooling.means import GUESS_DF, MeanHierarchy
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, mask_tree, select_tree, static

_KNOWN_DF = 1e9
_BLOCKS_IN_HALF_LIFE = 3
_LONE_FACTOR = 3
_DEPENDENT = 2
_CONSTANT, _FEW_CLUSTERS = range(2)


class MeanSummary(Pytree):
    """The moments of the values and, where they have times or clusters, the means of those."""

    moments: HigherMoments
    blocks: TimeBlocks[GroupMean] | None
    clusters: ClusterMeans | None
    mean_weight: MeanWeight | None = None

    @property
    def count(self) -> Numbers:
        return self.moments.count

    def combine(self, other: Self) -> Self:
        moments, own = self.moments.combine(other.moments), self.mean_weight
        share = other.count / or_one(moments.count)
        return type(self)(
            moments,
            self.blocks and other.blocks and self.blocks.combine(other.blocks),
            self.clusters and other.clusters and self.clusters.combine(other.clusters),
            own and other.mean_weight and own.combine(other.mean_weight, share),
        )

    def decay(self, weight: Numbers) -> Self:
        return type(self)(
            self.moments.decay(weight),
            self.blocks and self.blocks.decay(weight),
            self.clusters and self.clusters.decay(weight),
            self.mean_weight and self.mean_weight.decay(weight),
        )


class Mean(MergeableModel):
    """The mean of any values: yes-or-no, counts, or amounts that are skewed or mostly zero.

    The estimate is the plain average. Its posterior is Student's about that, with the tail on the
    side of the skew stretched. If events have times or clusters, the variance is the larger that a
    jackknife over blocks of time or over clusters finds, and `n_effective` says how many
    independent events they are worth. There is no evidence, since no likelihood is assumed.

    Args:
        mean: A guess at the mean, which needs `sd`.
        sd: How far off that guess may be.
        variance: A guess at the variance of one value, which is worth four events. With it, values
            that are all the same have an interval.
        timed: Whether events have a `time`, and may depend on those near it.
        clustered: Whether events have a `cluster`, a number, and may depend on those that share it.
        binary: Whether the values can only be 0 and 1. Those that are all the same then have an
            interval.
        longest_block: The longest block of time. `Forgetting` sets it.
        fades: Whether the events' weights fade under a half-life. `Forgetting` sets it.

    Example:
        >>> import streambayes as sb
        >>> spend = [0] * 40 + [12, 20, 35, 60, 310]
        >>> posterior = sb.update(Mean(), spend).posterior()
        >>> print(f"{posterior.mean():.1f}", np.round(posterior.interval(0.95)))
        9.7 [ 0. 73.]
    """

    mean: Real = None
    sd: Positive = None
    variance: Positive = None
    timed: bool = static(default=False)
    clustered: bool = static(default=False)
    binary: bool = static(default=False)
    longest_block: float | None = static(default=None)
    fades: bool = static(default=False)

    name: ClassVar[str] = "mean"
    is_parametric: ClassVar[bool] = False
    added_fields: ClassVar[tuple[str, ...]] = ("mean_weight",)
    failures: ClassVar[tuple[str, ...]] = (
        "their values do not vary (for yes or no, give a condition such as x = 1)",
        FEW_CLUSTERS,
    )

    def __post_init__(self) -> None:
        if (self.mean is None) != (self.sd is None):
            given, absent = ("mean", "sd") if self.sd is None else ("sd", "mean")
            raise UsageError(f"The prior has {given} but no {absent}. Give both, or neither.")
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        return Input("value"), *[CLUSTER] * self.clustered, *[Input("time")] * self.timed

    @property
    def allows_dependence(self) -> bool:
        return self.timed or self.clustered

    @property
    def n_effective(self) -> Array:
        """How many independent events would say as much about the mean as these do."""
        return as_float64(self.summary.count) / self._errors()[1]

    def empty(self) -> MeanSummary:
        no_events = GroupMean(np.zeros(()), np.zeros(()))
        return MeanSummary(
            HigherMoments.empty(),
            TimeBlocks.empty(no_events, self.longest_block) if self.timed else None,
            ClusterMeans.empty() if self.clustered else None,
            MeanWeight(np.zeros(())) if self.allows_dependence else None,
        )

    @in_float64
    def observe(self, value: Numbers, *others: Numbers, **named: Numbers) -> Any:
        moments = self.summary.moments.add(as_float64(value))
        return self._add_to_groups(moments, GroupMean(1.0, value), others, named)

    @in_float64
    def observe_weighted(
        self, weight: Array, value: Numbers, *others: Numbers, **named: Numbers
    ) -> Any:
        moments = self.summary.moments.add_weighted(as_float64(value), weight)
        return self._add_to_groups(moments, GroupMean(weight, value), others, named)

    def with_clusters(self) -> Self:
        return self._restructure(clustered=True)

    def with_half_life(self, half_life: Numbers) -> Self:
        model = self.replace(fades=self.allows_dependence)
        if not self.timed or is_traced(half_life):
            return model
        return model._restructure(longest_block=float(half_life) / _BLOCKS_IN_HALF_LIFE)

    def fit_half_life(self) -> MeanSummary:
        blocks = self.summary.blocks
        return self.summary.replace(blocks=blocks and blocks.with_level_capped())  # type: ignore[no-any-return]

    def with_prior(self, parameters: Mapping[str, Array]) -> Self:
        own = dict(zip(MeanHierarchy.names, self._guesses(), strict=True))
        return self.replace(
            **{n: jnp.where(jnp.isnan(x), own[n], x) for n, x in parameters.items()}
        )

    def has_proper_prior(self) -> Array:
        return jnp.asarray(self._guesses()[1] < np.inf)

    def measures(self) -> Mapping[str, Array]:
        return {"n_effective": self.n_effective}

    def marginals(self) -> Marginals:
        return {"mean": self.posterior()}

    def log_evidence(self) -> Array:
        return as_float64(np.nan)

    @in_float64
    def report(self) -> tuple[Marginals, Array, Array | int]:
        posterior, summary = self.posterior(), self.summary
        cause = jnp.where((summary.moments.squares > 0) | self.binary, _FEW_CLUSTERS, _CONSTANT)
        failure = jnp.where((summary.count > 0) & ~(posterior.scale > 0), cause, -1)
        return {"mean": posterior}, self.log_evidence(), failure

    @in_float64
    def posterior(self) -> SkewedStudent:
        moments, (guess, guess_sd, guess_variance) = self.summary.moments, self._guesses()
        (error, effect), has_prior = self._errors(), guess_sd < np.inf
        # The average is weighed by a variance that does not rise and fall with it, as in pooling.
        steady = self._as_independent().variance(guess_variance) / or_one(self._variance())
        odds = or_one(error.variance) * jnp.where(guess_variance > 0, steady, 1.0) / guess_sd**2
        # The data's share of the estimate, by which their skew and their few degrees count too.
        share = jnp.where(has_prior, jnp.where(error.variance > 0, 1 / (1 + odds), 0.0), 1.0)
        average = jnp.where(moments.count > 0, moments.mean, jnp.where(has_prior, guess, np.nan))
        variance = jnp.where(share > 0, share**2 * error.variance, 0.0)
        variance += jnp.where(has_prior, (1 - share) * guess_sd, 0.0) ** 2
        df = jnp.where(share > 0, jnp.minimum(error.df / or_one(share) ** 2, _KNOWN_DF), _KNOWN_DF)
        combined = SamplingError(variance, df, jnp.where(share > 0, error.skew * share**1.5, 0.0))
        estimate = average + (1 - share) * (guess - average)
        # Dependent events come in groups, whose totals have a tail of their own.
        has_known_tails = self._has_known_tails() & (effect < _DEPENDENT)
        return combined.around(estimate, *self._bounds(), has_known_tails)

    @in_float64
    def predictive(self, *given: Numbers, **named: Numbers) -> Student:
        """Return Student's distribution with the values' mean and variance, whatever their shape.

        Args:
            *given: The event's cluster and time, which make no difference.
            **named: Any of those by name.
        """
        moments, (_, guess_sd, guess_variance) = self.summary.moments, self._guesses()
        n, df = moments.count, jnp.maximum(moments.df + GUESS_DF * (guess_variance > 0), 1)
        own = moments.squares / or_one(moments.df)
        variance = jnp.where(guess_variance > 0, self._variance(), own)
        of_mean = 1 / (n / or_one(variance) + guess_sd**-2)
        scale = jnp.where(variance > 0, jnp.sqrt(or_one(variance + of_mean)), 0.0)
        centre = moments.mean if self.sd is None else self.posterior().loc
        return Student(jnp.where((n > 0) | (guess_sd < np.inf), centre, np.nan), scale, df)

    @in_float64
    def hierarchy(self) -> MeanHierarchy:
        return self._as_independent().replace(size=jnp.nan_to_num(self.n_effective))

    def _as_independent(self) -> MeanHierarchy:
        moments = self.summary.moments
        scatter, skewness = moments.squares / or_one(moments.df), moments.shape()[0]
        return MeanHierarchy(moments.count, moments.count, moments.mean, scatter, skewness=skewness)

    def _add_to_groups(
        self, moments: HigherMoments, event: GroupMean, others: Any, named: Mapping[str, Numbers]
    ) -> MeanSummary:
        """Return the summary with these moments, and the event in its block and its cluster."""
        given = dict(zip((part.name for part in self.inputs[1:]), others, strict=False), **named)
        blocks, clusters = self.summary.blocks, self.summary.clusters
        mean_weight, share = self.summary.mean_weight, event.count / or_one(moments.count)
        return MeanSummary(
            moments,
            blocks and blocks.add(event, as_float64(given["time"])),
            clusters and clusters.add(event, given.get("cluster", CLUSTER.default)),
            mean_weight.combine(MeanWeight.of(event.count), share) if self.fades else mean_weight,
        )

    def _restructure(self, **fields: Any) -> Self:
        changed = self.replace(**fields)
        return changed.replace(summary=changed.empty())

    def _guesses(self) -> tuple[Numbers, Numbers, Numbers]:
        """Return the prior's mean, sd and variance, which are 0, ∞ and 0 where not given."""
        pairs = (self.mean, 0.0), (self.sd, np.inf), (self.variance, 0.0)
        mean, sd, variance = (as_float64(blank if x is None else x) for x, blank in pairs)
        return mean, sd, variance

    def _has_known_tails(self) -> Array:
        return self.summary.moments.is_yes_or_no() | self.binary  # type: ignore[no-any-return]

    def _bounds(self) -> tuple[Numbers, Numbers]:
        """Return what the mean cannot pass: 0 for values of one sign, or the only two values."""
        moments, (guess, guess_sd, _) = self.summary.moments, self._guesses()
        if self.binary:
            return 0.0, 1.0
        guess = jnp.where(guess_sd < np.inf, guess, moments.least)
        least, most = jnp.minimum(moments.least, guess), jnp.maximum(moments.most, guess)
        is_known = (least < most) & (moments.count > 0)
        low = jnp.where(is_known & (least >= 0), 0, -np.inf)
        high = jnp.where(is_known & (most <= 0), 0, np.inf)
        return select_tree(moments.is_yes_or_no(), (least, most), (low, high))

    def _variance(self) -> Array:
        """Return the variance of one value, with any guess at it."""
        moments, (_, sd, guess) = self.summary.moments, self._guesses()
        own = moments.squares / or_one(
            jnp.where(self._has_known_tails(), moments.count, moments.df)
        )
        credibility = 1 / (1 + guess / or_one(moments.count) / sd**2)
        return jnp.where(guess > 0, self._as_independent().variance(guess, credibility), own)

    def _independent_error(self) -> SamplingError:
        moments, has_guess = self.summary.moments, self._guesses()[2] > 0
        n, (low, high) = or_one(moments.count), self._bounds()
        variance, skew = self._variance() / n, jnp.clip(moments.shape()[0] / jnp.sqrt(n), -1, 1)
        # One odd value among equal ones says nothing of how large the next may be.
        widened = jnp.where(moments.has_two_values() & ~has_guess, _LONE_FACTOR**2, 1) * variance
        general = SamplingError(widened, jnp.maximum(moments.df + GUESS_DF * has_guess, 1), skew)
        # Between two values the variance follows from the mean, and adds no doubt of its own. It is
        # at least as if one event had differed, which for none in n gives an upper end near 4 / n.
        two_valued = SamplingError(
            jnp.maximum(variance, ((high - low) / (n + 1)) ** 2),
            _KNOWN_DF,
            jnp.where(moments.squares > 0, skew, 1 - 2 * moments.mean),
        )
        error = select_tree(self._has_known_tails(), two_valued, general)
        return error.replace(variance=jnp.where(moments.count > 0, error.variance, 0.0))

    @in_float64
    def _errors(self) -> tuple[SamplingError, Array]:
        """Return the error of the average, and how many times dependence raises its variance.

        With both times and clusters the variance is two-way clustered: by each, less the part of
        independent events that both include.
        """
        summary, plain = self.summary, self._independent_error()
        if self.fades:
            plain = plain.replace(mean_weight=summary.mean_weight.value)
        error = plain
        if summary.blocks:
            error = error.add_dependence(summary.blocks.error(plain), plain)
        if summary.clusters:
            # Values that never differ cannot show how much a cluster shares.
            by_cluster = mask_tree(
                summary.moments.squares == 0, summary.clusters.jackknife(plain)[0]
            )
            error = select_tree(summary.count > 0, error.add_dependence(by_cluster, plain), error)
        # The variance overflows once the weights have all but faded.
        is_comparable = (plain.variance > 0) & (plain.variance < np.inf)
        return error, jnp.where(is_comparable, error.variance / or_one(plain.variance), 1.0)
