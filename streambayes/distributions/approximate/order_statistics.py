"""The posterior of a quantile, from the ordered values of a sample."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.univariate import Interval, Univariate
from streambayes.precision import as_float64

_SLACK = 1e-6
"""A number this close to a point of the grid is that point, but for rounding."""


class SampleQuantile(Univariate):
    """The distribution of the quantile at `p`, by Hutson's (1999) fractional order statistics.

    The sample's quantile function is the line through the points (`shares`, `values`), along the
    last axis. The share of the sample that lies below the true quantile is Beta(p (n + 1),
    (1 − p)(n + 1)), for n independent values. What the sample is too small to bound is infinite.

    `mean` is the sample's own quantile. `sd` is a quarter of the 95% interval or, if that lacks an
    end, half of the 68% one. The parameters from `p` on have a last axis of length 1.

    >>> shares, values = np.array([0.005, 0.995]), np.array([1.0, 100])
    >>> median = SampleQuantile(shares, *[values] * 3, *np.array([[0.5], [100], [100], [0]]))
    >>> print(median.mean(), np.round(median.interval(0.95), 1))
    50.5 [40.7 60.3]
    """

    shares: Numbers
    """Rising. The i-th of `count` ordered values is at (i − ½) / `count`."""
    values: Numbers
    lows: Numbers
    highs: Numbers
    """Bounds on `values`, where those are not known exactly. An interval goes by these."""
    p: Numbers
    count: Numbers
    worth: Numbers
    """The n above: how many independent values the sample is worth."""
    grid: Numbers
    """If above 0, every value is a multiple of 1 / `grid`, and intervals are rounded outwards."""

    _parameter_axes: ClassVar[int] = 1

    def __post_init__(self) -> None:
        self._set_fields(**self._convert_fields())

    def mean(self) -> Array:
        """Return the sample's quantile, which is known before any interval is."""
        sample = jax.tree.map(as_float64, self._broadcast(self.batch_shape, jnp))
        return jnp.where(sample.count[..., 0] > 0, sample._estimate(jnp), np.nan)

    def mode(self) -> Array:
        return self.mean()

    def _proper(self) -> Numbers:
        return (self.count[..., 0] > 0) & (self.worth[..., 0] > 0)

    def _mean(self) -> Numbers:
        return self._estimate(jnp)

    _mode = _mean

    def _sd(self) -> Numbers:
        p, n = self.p[..., 0], self.worth[..., 0]
        reach = jnp.sqrt(p * (1 - p) / (n + 2))
        near = (self._at(p + reach, jnp) - self._at(p - reach, jnp)) / 2
        lower, upper = self._ends(p - 2 * reach, p + 2 * reach, jnp)
        return jnp.where(
            upper - lower < np.inf, (upper - lower) / 4, jnp.where(near < np.inf, near, np.nan)
        )

    def _log_prob(self, x: Array) -> Numbers:
        """The density is smoothed over one sd, since ties have none and gaps make it ragged."""
        step = jnp.where(self._sd() > 0, self._sd(), np.nan) / 2
        lower, upper = self._chance_below(x - step, jnp), self._chance_below(x + step, jnp)
        density = self._rank().log_prob((lower + upper) / 2) + jnp.log((upper - lower) / (2 * step))
        return jnp.where(upper > lower, density, -np.inf)

    def _sample(self, key: Array) -> Numbers:
        return self._at(self._rank()._sample(key), jnp)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        rank, chance = self._rank(), self._chance_below(x, np)
        below = scipy.special.betainc(rank.a, rank.b, chance)
        return below, scipy.special.betainc(rank.b, rank.a, 1 - chance)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return self._at(self._rank()._quantile(below, above), np)

    def _central(self, level: Numbers) -> Interval:
        lower, upper = self._rank()._central(level)
        lower, upper = self._ends(lower, upper, np)
        # In a small sample both ends may fall past the last value, which then is the only bound.
        lower, upper = np.minimum(lower, self._estimate(np)), np.maximum(upper, self._estimate(np))
        return lower, upper

    _shortest = _central

    def _rank(self) -> Beta:
        p, n = self.p[..., 0], self.worth[..., 0]
        return Beta(p * (n + 1), (1 - p) * (n + 1))

    def _estimate(self, xp: Any) -> Numbers:
        """Return the quantile as NumPy and SQL's `quantile_cont` give it."""
        p, count = self.p[..., 0], xp.maximum(self.count[..., 0], 1)
        return _interpolate(p + (0.5 - p) / count, self.shares, self.values, xp)

    def _ends(self, lower: Numbers, upper: Numbers, xp: Any) -> Interval:
        """Return the widest that the interval between two chances may be."""
        lower = self.replace(values=self.lows)._at(lower, xp)
        upper = self.replace(values=self.highs)._at(upper, xp)
        # The line between two rounded values passes through numbers that cannot be the quantile.
        is_rounded, grid = self.grid[..., 0] > 0, xp.maximum(self.grid[..., 0], 1)
        outer = xp.floor(lower * grid + _SLACK) / grid, xp.ceil(upper * grid - _SLACK) / grid + 0.0
        return xp.where(is_rounded, outer[0], lower), xp.where(is_rounded, outer[1], upper)

    def _at(self, chance: Numbers, xp: Any) -> Numbers:
        """Return the value that is expected to have this chance of a new one falling below it."""
        n = self.worth[..., 0]
        rank = chance * (n + 1)
        value = _interpolate((rank - 0.5) / n, self.shares, self.values, xp)
        return xp.where(rank < 1, -np.inf, xp.where(rank > n, np.inf, value))

    def _chance_below(self, x: Numbers, xp: Any) -> Numbers:
        """Invert `_at`. Past the sample's ends it stays as it is at them."""
        n = self.worth[..., 0]
        return xp.clip(_interpolate(x, self.values, self.shares, xp) * n + 0.5, 1, n) / (n + 1)


def _interpolate(x: Numbers, xs: Numbers, ys: Numbers, xp: Any) -> Numbers:
    """Do as `np.interp` for each row. Where several `xs` equal x, the last counts."""
    passed = (xs <= x[..., None]).sum(-1, keepdims=True)
    ends = xp.clip(xp.concat([passed - 1, passed], axis=-1), 0, xs.shape[-1] - 1)
    xs, ys = (xp.take_along_axis(each, ends, -1) for each in (xs, ys))
    span = xs[..., 1] - xs[..., 0]
    part = xp.where(span > 0, (x - xs[..., 0]) / xp.where(span > 0, span, 1.0), 0.0)
    return ys[..., 0] + part * (ys[..., 1] - ys[..., 0])
