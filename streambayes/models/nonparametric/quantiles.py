"""Quantiles of values of any shape, from an adaptive histogram."""

from collections import OrderedDict
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.approximate.order_statistics import SampleQuantile
from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.student import Student
from streambayes.errors import UsageError
from streambayes.models.clustering import Clustered
from streambayes.models.core.inputs import Support
from streambayes.models.core.model import Marginals, Model
from streambayes.models.core.priors import check_array, check_parameter
from streambayes.models.core.sampling_error import SamplingError
from streambayes.models.core.summary import MergeableModel
from streambayes.models.nonparametric.bins import MOST_BINS, Bin, Bins, differing_bits, to_bits
from streambayes.models.nonparametric.blocks import GroupMean
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, static

_PROBABILITY = Support("a probability above 0 and below 1, as 0.99 is", 1e-9, 1 - 1e-9)
_BINS = Support(f"a whole number from 16 to {MOST_BINS:,}", 16, MOST_BINS, whole=True)
_PLAIN_SDS, _MOST_OFFSET, _MOST_PEAK = 4, 0.08, 1.25
_MANY_DECIMALS, _ROUNDING = 3, 1e-15


class Centroid(Bin):
    """Some values that are close together. `position` is their mean."""

    signed_count: Numbers
    """Their number, which is negative unless they are all equal. A flag would take 8 more bytes."""

    @property
    def count(self) -> Numbers:
        return abs(self.signed_count)

    def join(self, other: Self) -> Self:
        count, gap = self.count + other.count, other.position - self.position
        are_equal = (gap == 0) & (self.signed_count >= 0) & (other.signed_count >= 0)
        mean = self.position + gap * (other.count / or_one(count))
        return type(self)(mean, jnp.where(are_equal, count, -count))


class ValueBins(Bins[Centroid]):
    """A histogram whose bins have about one relative width: it halves floats by their bits."""

    def level(self, first: Array, second: Array) -> Array:
        return differing_bits(first, second)

    def quantile_function(self, least: Array, most: Array) -> tuple[Array, Array, Array, Array]:
        """Return the points of a line through the ordered values, which lie from `least` to `most`.

        The results are each point's share of the values, its value, and two bounds on that. A bin
        has three points, for its first, middle and last value. They keep the bin's mean.
        """
        last = jnp.minimum(np.arange(self.size), self.used.astype(np.int64) - 1)
        means, counts = self.entries.position[last], self.entries.count * self.is_used
        is_spread, edges = (self.entries.signed_count < 0) & self.is_used, self._edges(means)
        is_uneven = is_spread & _is_uneven(means, counts, *edges)
        start, end = (jnp.where(is_spread, jnp.clip(edge, least, most), means) for edge in edges)
        # A mean that is near one edge says that few values reach the other.
        low, high = jnp.maximum(start, 4 * means - 3 * end), jnp.minimum(end, 4 * means - 3 * start)
        middle, inset = means + (means - low) / 2 - (high - means) / 2, 1 / jnp.maximum(counts, 1)
        values = [low + inset * (middle - low), middle, high - inset * (high - middle)]
        lows, highs = ([jnp.where(is_uneven, edge, x) for x in values] for edge in (start, end))
        ends, half = counts.cumsum(), jnp.minimum(counts, 1) / 2
        shares = [
            x / or_one(ends[-1]) for x in (ends - counts + half, ends - counts / 2, ends - half)
        ]

        def line(points: list[Array]) -> Array:
            # Rounding must not put them out of order.
            return lax.cummax(jnp.stack(points, 1).ravel())

        return line(shares), line(values), line(lows), line(highs)

    def _edges(self, means: Array) -> tuple[Array, Array]:
        """Return the least and the greatest value that each bin takes."""
        levels = jnp.where(self.is_used[1:], self.level(means[:-1], means[1:]), 64)
        # The lowest cut that was kept: bins to its left are one level wider than the rest.
        free_bits = levels.min() - (np.arange(self.size) >= levels.argmin())
        mask = (1 << jnp.clip(free_bits, 0, 62)) - 1
        inner, outer = (
            lax.bitcast_convert_type(bits, np.float64)
            for bits in (to_bits(means) & ~mask, to_bits(means) | mask)
        )
        return jnp.minimum(inner, outer), jnp.maximum(inner, outer)


def _is_uneven(means: Array, counts: Array, low: Array, high: Array) -> Array:
    """Flag the bins whose values are plainly not spread evenly, as where one value is very common.

    Such a bin's mean is far from its middle, or its density is far above its neighbours'.
    """
    width, noise = or_one(high - low), _PLAIN_SDS / jnp.sqrt(or_one(counts))
    is_off_centre = abs((means - low) / width - 0.5) > _MOST_OFFSET + noise / np.sqrt(12)
    density = jnp.pad(counts / width, 1, mode="edge")
    neighbours = (density[:-2] + density[2:]) / 2
    return jnp.logical_or(is_off_centre, density[1:-1] * (1 - noise) > _MOST_PEAK * neighbours)


class QuantileSummary(Pytree):
    """The number of values, their range, how far they are rounded, and their histogram."""

    count: Numbers
    least: Numbers
    most: Numbers
    decimals: Numbers
    """The most decimal places that any value has, counted up to `_MANY_DECIMALS`."""
    bins: ValueBins

    def add(self, value: Numbers, weight: Numbers = 1.0) -> Self:
        # −0 and 0 are one value, but differ in their bits.
        value = jnp.where(value == 0, 0.0, as_float64(value))
        shifted = [value * 10.0**places for places in range(_MANY_DECIMALS)]
        decimals = sum(as_float64(abs(x - jnp.rint(x)) > _ROUNDING * abs(x)) for x in shifted)
        bins = self.bins.add(Centroid(value, weight))
        return self.with_values(type(self)(weight, value, value, decimals, bins), bins)

    def combine(self, other: Self) -> Self:
        return self.with_values(other, self.bins.combine(other.bins))

    def with_values(self, other: Self, bins: ValueBins) -> Self:
        """Return the summary of these values and others, given the histogram of them all."""
        is_first, has_more = self.count == 0, other.count > 0
        return type(self)(
            self.count + other.count,
            jnp.where(is_first | has_more & (other.least < self.least), other.least, self.least),
            jnp.where(is_first | has_more & (other.most > self.most), other.most, self.most),
            jnp.where(other.decimals > self.decimals, other.decimals, self.decimals),
            bins,
        )

    def decay(self, weight: Numbers) -> Self:
        entries = self.bins.entries
        entries = entries.replace(signed_count=weight * entries.signed_count)
        return self.replace(count=weight * self.count, bins=self.bins.replace(entries=entries))


class Quantiles(MergeableModel):
    """Quantiles of values of any sign and scale, with intervals that assume no shape.

    Each estimate is the sample's quantile. It is exact while there are no more distinct values than
    `bins`, and after that comes from bins of about one relative width. An interval lies between
    two order statistics. An end that the sample is too small to bound is infinite.

    Args:
        quantiles: The probabilities, each of which names a parameter: 0.99 is `p99`.
        bins: The size of the histogram.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(Quantiles([0.5, 0.99]), np.arange(1, 101))
        >>> both = state.marginals()["p50", "p99"]
        >>> print(both.mean().round(2), np.round(both.interval(0.95)).T.tolist())
        [50.5  99.01] [[40.0, 61.0], [97.0, inf]]
    """

    quantiles: Any = static(default=(0.5, 0.9, 0.99))
    bins: int = static(default=244)

    name: ClassVar[str] = "quantiles"
    is_parametric: ClassVar[bool] = False

    def __post_init__(self) -> None:
        given = check_array("quantiles", self.quantiles, _PROBABILITY).ravel().tolist()
        self._set_fields(
            quantiles=tuple(given), bins=int(check_parameter("bins", self.bins, _BINS))
        )
        if not given or len(set(self.parameters)) < len(given):
            raise UsageError(f"quantiles is {given}, but must list one or more, each once.")
        super().__post_init__()

    @property
    def parameters(self) -> tuple[str, ...]:
        """The name of each quantile, such as `p99.9`."""
        return tuple(f"p{100 * p:.10g}" for p in self.quantiles)

    def empty(self) -> QuantileSummary:
        bins = ValueBins.empty(Centroid(0.0, 0.0), self.bins)
        zero = np.zeros(())
        return QuantileSummary(zero, zero, zero, zero, bins)

    @in_float64
    def observe(self, value: Numbers) -> Any:
        return self.summary.add(value)

    @in_float64
    def observe_weighted(self, weight: Numbers, value: Numbers) -> Any:
        return self.summary.add(value, weight)

    def with_clusters(self) -> Model:
        return _ClusteredQuantiles(self)

    def marginals(self) -> Marginals:
        return {self.parameters: self._posterior()}

    def log_evidence(self) -> Array:
        return as_float64(np.nan)

    @in_float64
    def predictive(self) -> Student:
        """Return Student's distribution with the values' mean and variance, as `Mean` does."""
        entries, n = self.summary.bins.entries, self.summary.count
        counts = entries.count * self.summary.bins.is_used
        gaps = entries.position - entries.position[0]
        offset = (counts * gaps).sum() / or_one(n)
        variance = (counts * (gaps - offset) ** 2).sum() / or_one(n - 1)
        mean = jnp.where(n > 0, entries.position[0] + offset, np.nan)
        return Student(mean, jnp.sqrt(variance * (1 + 1 / or_one(n))), n - 1)

    @in_float64
    def _posterior(self) -> SampleQuantile:
        size, summary, count = len(self.quantiles), self.summary, self.summary.count
        lines = summary.bins.quantile_function(summary.least, summary.most)
        shares, values, lows, highs = (jnp.tile(line, (size, 1)) for line in lines)
        counts = jnp.full((size, 1), count)
        decimals, p = self.summary.decimals, as_float64(self.quantiles)[:, None]
        grid = jnp.full((size, 1), jnp.where(decimals < _MANY_DECIMALS, jnp.rint(10**decimals), 0))
        return SampleQuantile(shares, values, lows, highs, p, counts, counts, grid)


class _ClusteredQuantiles(Clustered):
    """Quantiles of clustered values by Woodruff's method, since a jackknife of them is erratic.

    The share of values below a quantile is a mean, whose design effect the buckets give.
    """

    prior: Quantiles

    @in_float64
    def _widen(self) -> tuple[Marginals, Array, Array | int]:
        posterior = self.prior.replace(summary=self.summary.whole)._posterior()
        effects = jax.vmap(self._design_effects)(posterior.mean())
        effect, widening = effects.T
        worth = (self.summary.count / effect / widening)[:, None]
        return OrderedDict({self.prior.parameters: posterior.replace(worth=worth)}), effect[0], -1

    def _design_effects(self, quantile: Array) -> Array:
        """Return the design effect at a quantile, and the factor for its few degrees of freedom."""

        def count_below(bucket: QuantileSummary) -> Array:
            entries = bucket.bins.entries
            side = (1 + jnp.sign(quantile - entries.position)) / 2
            return jnp.sum(entries.count * bucket.bins.is_used * side)

        counts, total = self.summary.buckets.count, or_one(self.summary.count)
        below = jax.vmap(count_below)(self.summary.buckets)
        share = below.sum() / total
        plain = SamplingError(share * (1 - share) / total, np.inf, 0.0, self._mean_weight())
        error = GroupMean(counts, below / or_one(counts)).jackknife(plain)[0]
        # Student's 95% point over the normal's, to within 3% from two degrees of freedom on.
        ratio = 1 + 1.21 / error.df + 1.44 / error.df**2 + 2.8 / error.df**3
        return jnp.stack([error.variance / or_one(plain.variance), ratio**2])
