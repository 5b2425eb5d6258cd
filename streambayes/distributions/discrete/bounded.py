"""Distributions of a count with few enough outcomes to list."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.host.roots import galloping_search
from streambayes.distributions.special import dirichlet_occam, log1p_ratio, saturated_binomial
from streambayes.distributions.univariate import Interval, Univariate, is_positive
from streambayes.errors import LimitError

MASS_TOLERANCE = 1e-12
"""A sum of probabilities this near a target, in relative terms, has reached it."""

_CELLS = 2**20
"""Tables are built for as many distributions at a time as fill this many cells."""

MAX_TRIALS = 10**7
"""Tails and intervals sum over every outcome. Moments, `log_prob` and `sample` have no limit."""


class BoundedCount(Univariate):
    """A distribution on 0, 1, 2, … up to a last outcome, whose tails are sums over a table."""

    discrete: ClassVar[bool] = True

    @abstractmethod
    def _last(self) -> Numbers:
        """The last outcome of each distribution, on the host."""

    @abstractmethod
    def _table(self) -> Numbers:
        """A row of probabilities for each distribution, padded with zeros, on the host."""

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        def tails(table: Numbers, rows: slice) -> Numbers:
            within = np.arange(table.shape[1]) <= x[rows, None]
            return (table * within).sum(1), (table * ~within).sum(1)

        below, above = self._map_tables(tails)
        return np.where(below < above, below, 1 - above), np.where(below < above, 1 - below, above)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        def quantile(table: Numbers, rows: slice) -> Numbers:
            from_left = table.cumsum(1) < below[rows, None] * (1 - MASS_TOLERANCE)
            from_right = table[:, :0:-1].cumsum(1) > above[rows, None] * (1 + MASS_TOLERANCE)
            return np.where(below[rows] <= above[rows], from_left.sum(1), from_right.sum(1))

        return np.where(above == 0, self._last(), self._map_tables(quantile))

    def _shortest(self, level: Numbers) -> Interval:
        def shortest(table: Numbers, rows: slice) -> Numbers:
            size, upto, wanted = table.shape[1], table.cumsum(1), level[rows]

            def masses(width: Numbers, some: Any) -> Numbers:
                ends = np.minimum(np.arange(size) + width[:, None].astype(np.intp), size - 1)
                return np.take_along_axis(upto[some], ends, 1) - upto[some] + table[some]

            def enough(width: Numbers, some: Numbers) -> Numbers:
                return masses(width, some).max(1) >= wanted[some] * (1 - MASS_TOLERANCE)

            central = (abs(2 * upto - 1) < wanted[:, None]).sum(1, dtype=float)
            width = galloping_search(enough, central, 0 * central, np.full(len(table), size - 1.0))
            start = masses(width, slice(None)).argmax(1)
            return start, start + width

        return self._map_tables(shortest)

    def _map_tables(self, answer: Callable[[Numbers, slice], Numbers]) -> Numbers:
        """Apply `answer(table, rows)` to the batch in blocks, whose tables have a bounded size."""
        step = max(1, _CELLS // (int(self._last().max()) + 1))
        blocks = (slice(start, start + step) for start in range(0, self.batch_shape[0], step))
        return np.concatenate([answer(self._rows(rows)._table(), rows) for rows in blocks], axis=-1)


class Bernoulli(BoundedCount):
    """The Bernoulli distribution: 1 or 0, at odds of `a` to `b`.

    Odds keep the digits of a chance near 1.

    >>> print(Bernoulli(3, 1).mean())
    0.75
    """

    a: Numbers
    b: Numbers

    def _mean(self) -> Numbers:
        return self.a / (self.a + self.b)

    def _sd(self) -> Numbers:
        return jnp.sqrt(self.a) * jnp.sqrt(self.b) / (self.a + self.b)

    def _mode(self) -> Numbers:
        return jnp.where(self.a > self.b, 1.0, 0.0)

    def _log_prob(self, x: Array) -> Numbers:
        own, other = jnp.where(x == 1, self.a, self.b), jnp.where(x == 1, self.b, self.a)
        return jnp.where((x == 0) | (x == 1), -log1p_ratio(other, own), -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        return jax.random.bernoulli(key, self._mean()).astype(jnp.float64)

    def _last(self) -> Numbers:
        return np.ones_like(self.a)

    def _table(self) -> Numbers:
        return np.stack([self.b, self.a], axis=1) / (self.a + self.b)[:, None]


class Categorical(BoundedCount):
    """The categorical distribution of a position 0, 1, 2, ….

    Each is drawn in proportion to its weight, which is positive, along the last axis of `weights`.

    >>> print(Categorical([1, 2, 5]).mode(), Categorical([1, 2, 5]).probabilities())
    2.0 [0.125 0.25  0.625]
    """

    weights: Numbers

    _parameter_axes: ClassVar[int] = 1

    @in_float64
    def probabilities(self) -> Array:
        """Return the probability of each position, along the last axis."""
        shares = self.weights / or_one(self.weights.sum(-1, keepdims=True))
        return jnp.where(self._proper()[..., None], shares, jnp.nan)

    def _proper(self) -> Numbers:
        return is_positive(self.weights).all(-1) & (self.weights.shape[-1] > 0)

    def _positions(self) -> Array:
        return jnp.broadcast_to(jnp.arange(float(self.weights.shape[-1])), self.weights.shape)

    def _mean(self) -> Numbers:
        return (self.probabilities() * self._positions()).sum(-1)

    def _sd(self) -> Numbers:
        gaps = self._positions() - self._mean()[..., None]
        return jnp.sqrt((self.probabilities() * gaps**2).sum(-1))

    def _mode(self) -> Numbers:
        return self.weights.argmax(-1).astype(jnp.float64)

    def _log_prob(self, x: Array) -> Numbers:
        chosen = self._positions() == x[..., None]
        own, others = (self.weights * chosen).sum(-1), (self.weights * ~chosen).sum(-1)
        return jnp.where(own > 0, -log1p_ratio(others, or_one(own)), -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        return jax.random.categorical(key, jnp.log(self.weights)).astype(jnp.float64)

    def _last(self) -> Numbers:
        return np.full(self.batch_shape, self.weights.shape[-1] - 1.0)

    def _table(self) -> Numbers:
        return self.weights / self.weights.sum(1, keepdims=True)


class BetaBinomialCount(BoundedCount):
    """The beta-binomial distribution: successes in `trials` tries that share a Beta(a, b) chance.

    >>> print(BetaBinomialCount(a=1, b=1, trials=9).cdf(2).round(6))
    0.3
    """

    a: Numbers
    b: Numbers
    trials: Numbers

    def _proper(self) -> Numbers:
        whole = is_positive(self.trials + 1) & (self.trials.round() == self.trials)
        return is_positive(self.a) & is_positive(self.b) & whole

    def _mean(self) -> Numbers:
        return self.trials * self.a / (self.a + self.b)

    def _sd(self) -> Numbers:
        n = self.trials
        spread = jnp.sqrt(or_one(n) * (self.a + self.b + n)) * Beta(self.a, self.b)._sd()
        return jnp.where(n > 0, spread, 0.0)

    def _mode(self) -> Numbers:
        a, b, n = self.a, self.b, self.trials
        peak = jnp.ceil((n + 1) * (a - 1) / or_one((a - 1) + (b - 1))) - 1
        return jnp.where((a > 1) & (b > 1), jnp.clip(peak, 0, n), jnp.where(a > b, n, 0.0))

    def _log_prob(self, x: Array) -> Numbers:
        possible = (x >= 0) & (x <= self.trials) & (x.round() == x)
        k = jnp.where(possible, x, 0.0)
        prior, counts = jnp.stack([self.a, self.b], -1), jnp.stack([k, self.trials - k], -1)
        occam = dirichlet_occam(prior, counts)
        return jnp.where(possible, saturated_binomial(k, self.trials) + occam, -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        first, second = jax.random.split(key)
        chance = jax.lax.stop_gradient(Beta(self.a, self.b)._sample(first))
        return jax.random.binomial(second, self.trials, chance)

    def _last(self) -> Numbers:
        if (most := self.trials.max()) > MAX_TRIALS:
            raise LimitError(
                f"trials is {most:,.0f}, but a beta-binomial's tails and intervals take at most "
                f"{MAX_TRIALS:,}. Use its mean and sd, or its samples."
            )
        return self.trials

    def _table(self) -> Numbers:
        a, b, n = self.a[:, None], self.b[:, None], self.trials[:, None]
        k = np.arange(self.trials.max())
        log_ratio = np.where(k < n, np.log((n - k) / (k + 1) * (k + a) / (n - k - 1 + b)), -np.inf)
        # Ratios are summed outwards from the mean, so that rounding is least where the mass is.
        right = k >= np.floor(n * (a / (a + b)))
        logs = np.zeros((len(n), len(k) + 1))
        logs[:, 1:] += np.where(right, log_ratio, 0).cumsum(1)
        logs[:, :-1] -= np.where(right, 0, log_ratio)[:, ::-1].cumsum(1)[:, ::-1]
        table = np.exp(logs - logs.max(1, keepdims=True))
        return table / table.sum(1, keepdims=True)


class SparseCategorical(Univariate):
    """A distribution on a short list of whole `values`, each drawn in proportion to its weight.

    The values are in any order, and differ wherever their weights are above 0.

    >>> points = SparseCategorical(values=[40, 3, 7], weights=[5, 1, 2])
    >>> print(points.mean(), points.mode(), points.quantile(0.25))
    27.125 40.0 7.0
    """

    values: Numbers
    weights: Numbers

    discrete: ClassVar[bool] = True
    _parameter_axes: ClassVar[int] = 1

    def _proper(self) -> Numbers:
        return (self.weights >= 0).all(-1) & is_positive(self.weights.sum(-1))

    def _average(self, of_each: Numbers) -> Numbers:
        return (self.weights * of_each).sum(-1) / self.weights.sum(-1)

    def _mean(self) -> Numbers:
        return self._average(self.values)

    def _sd(self) -> Numbers:
        return jnp.sqrt(self._average((self.values - self._mean()[..., None]) ** 2))

    def _mode(self) -> Numbers:
        return self._pick(self.weights.argmax(-1))

    def _log_prob(self, x: Array) -> Numbers:
        return jnp.log(self._average(self.values == x[..., None]))

    def _sample(self, key: Array) -> Numbers:
        return self._pick(jax.random.categorical(key, jnp.log(self.weights)))

    def _pick(self, places: Array) -> Array:
        return jnp.take_along_axis(self.values, places[..., None], -1)[..., 0]

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        within = self.values <= x[:, None]
        return self._average(within), self._average(~within)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        values, shares = self._sorted_outcomes()
        from_left = shares.cumsum(1) >= below[:, None] * (1 - MASS_TOLERANCE)
        beyond = np.c_[shares[:, :0:-1].cumsum(1)[:, ::-1], np.zeros(len(shares))]
        from_right = beyond <= above[:, None] * (1 + MASS_TOLERANCE)
        reached = np.where((below <= above)[:, None], from_left, from_right)
        return np.where(reached & (shares > 0), values, np.inf).min(1)

    def _shortest(self, level: Numbers) -> Interval:
        values, shares = self._sorted_outcomes()
        upto, rows = shares.cumsum(1), np.arange(len(values))
        # From each value, the first at which the level is reached.
        masses = upto[:, None] - (upto - shares)[..., None]
        enough = masses >= level[:, None, None] * (1 - MASS_TOLERANCE)
        ends = np.where(enough, values[:, None], np.inf).min(2)
        first = (ends - values).argmin(1)
        return values[rows, first], ends[rows, first]

    def _sorted_outcomes(self) -> tuple[Numbers, Numbers]:
        order = self.values.argsort(1)
        shares = self.weights / self.weights.sum(1, keepdims=True)
        return np.take_along_axis(self.values, order, 1), np.take_along_axis(shares, order, 1)
