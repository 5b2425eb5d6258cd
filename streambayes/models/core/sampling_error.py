"""The error of an estimate, from its independent events or from groups of dependent ones."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.continuous.skewed import SkewedStudent
from streambayes.pytree import Pytree

_PLAIN_SDS = 3
_HALL = 2 / 3
_LONG_TAIL, _SHORT_TAIL, _MOST_STRETCH = (1.3, 3.0), 1 / 3, 1.3
"""A small sample from a long tail lacks its largest values, and so understates both its variance
and its skew. These were chosen so that 95% intervals cover over 90% of the time from 20 log-normal
values with σ = 1.5, and are under 10% wider than Student's on 20 normal ones."""

CLUSTER_BUCKETS = 32
FEW_CLUSTERS = "their clusters are too few, or do not differ"
"""The reason for a key without an interval."""
_MIXERS = (-0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15)
"""The multipliers of SplitMix64."""


class SamplingError(Pytree):
    """How far an estimate may be from the truth."""

    variance: Numbers
    df: Numbers
    """The degrees of freedom of `variance`."""
    skew: Numbers
    """The skewness of the estimate, which for a mean of n events is theirs over √n."""
    mean_weight: Numbers = 1.0
    """Σw² / Σw, for events whose weights w fade.

    A variance that is found from Σw grows as they do, while the estimate really scatters as much
    as before: by `variance` times this. Groups are held against that product, so that a key does
    not lose its dependence by being idle.
    """

    def with_groups(self, shifts: Array, counts: Array) -> tuple[Self, Array]:
        """Raise this error of independent events to what a jackknife over groups of them finds.

        The second result says how plainly the groups differ by more than chance, from 0 to 1.

        Args:
            shifts: The estimate from all events less that without each group, along the first axis.
            counts: The events in each group. With fewer than two groups the variance is NaN.
        """
        shares = (counts / or_one(counts.sum())).reshape(-1, *[1] * (shifts.ndim - 1))
        shifts, groups = jnp.where(shares > 0, shifts, 0.0), (counts > 0).sum()
        unit = or_one(abs(shifts).max(0))
        shifts, rest = shifts / unit[None], or_one(1 - shares)
        # This variance is unbiased for independent events, however unequal the groups (CR2).
        ratio = unit**2 * (shifts**2 * rest).sum(0) / or_one(self.variance * self.mean_weight)
        dependence = jnp.clip((ratio - 1) / (_PLAIN_SDS * jnp.sqrt(2 / _count_df(shares))), 0, 1)
        # With dependence a large group moves the estimate by more, as the jackknife allows (CR3).
        weights = rest * ((1 - 1 / or_one(groups)) / rest) ** (dependence[None] ** 3)
        variance = jnp.where(groups > 1, unit**2 * (shifts**2 * weights).sum(0), np.nan)
        # A few large groups leave few degrees of freedom, and the fewer the more they depend.
        df = jnp.minimum(_count_df(shares ** (1 + dependence[None] / 2)), self.df)
        own = (shifts**3).sum(0) / or_one((shifts**2).sum(0)) ** 1.5
        skew = self.skew + jnp.where(abs(own) > abs(self.skew), dependence * (own - self.skew), 0.0)
        return type(self)(jnp.maximum(variance, self.variance), df, skew), dependence

    def add_dependence(self, grouped: Self, plain: Self) -> Self:
        """Add what an error of groups has beyond that of independent events."""
        is_larger = grouped.variance >= self.variance
        return type(self)(
            self.variance + (grouped.variance - plain.variance),
            jnp.minimum(self.df, grouped.df),
            jnp.where(is_larger, grouped.skew, self.skew),
        )

    def around(
        self, estimate: Numbers, low: Numbers, high: Numbers, has_known_tails: Numbers = False
    ) -> SkewedStudent:
        """Return the distribution of the truth, which lies from `low` to `high`.

        With `has_known_tails`, as for yes-or-no values, the skew is taken as it was measured.
        """

        def stretch(skew: Array) -> Array:
            longer = jnp.minimum(skew * (_LONG_TAIL[0] + _LONG_TAIL[1] * skew), _MOST_STRETCH)
            # Student's own tails are long where the degrees of freedom are few.
            cautious = jnp.where(skew > 0, longer, _SHORT_TAIL * skew) / (1 + 2 / or_one(self.df))
            return jnp.where(has_known_tails, _HALL * skew, cautious)

        stretches = stretch(-self.skew), stretch(self.skew)
        return SkewedStudent(estimate, jnp.sqrt(self.variance), self.df, *stretches, low, high)


class MeanWeight(Pytree):
    """The average weight of some events, Σw² / Σw, which `SamplingError` needs once they fade.

    It is kept as its difference from 1, since a table of states grows without a copy only if an
    empty summary is all zeros.
    """

    shortfall: Numbers

    @classmethod
    def of(cls, value: Numbers) -> Self:
        return cls(1 - value)

    @property
    def value(self) -> Numbers:
        return 1 - self.shortfall

    def combine(self, other: "MeanWeight", share: Numbers) -> Self:
        """Return that of both sets of events, of which the other has this `share` of Σw."""
        return type(self)(self.shortfall + (other.shortfall - self.shortfall) * share)

    def decay(self, weight: Numbers) -> Self:
        return self.of(weight * self.value)


def _count_df(weights: Array) -> Array:
    """Return how many equal groups some of these weights are worth, less 1, and at least 1."""
    return jnp.maximum(weights.sum(0) ** 2 / or_one((weights**2).sum(0)) - 1, 1.0)


def cluster_bucket(cluster: Numbers) -> Array:
    """Hash a cluster's number to one of `CLUSTER_BUCKETS`. Stored states depend on this."""
    cluster = jnp.asarray(cluster, np.float64)
    bits = lax.bitcast_convert_type(jnp.where(cluster == 0, 0.0, cluster), np.int64)
    for mixer in _MIXERS:
        bits = (bits ^ lax.shift_right_logical(bits, np.int64(32))) * mixer
    return lax.shift_right_logical(bits, np.int64(65 - CLUSTER_BUCKETS.bit_length()))
