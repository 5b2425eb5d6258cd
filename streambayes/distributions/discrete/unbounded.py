"""Distributions of a count with no last outcome, whose quantiles are searched for."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.discrete.bounded import MASS_TOLERANCE
from streambayes.distributions.host.beta_comparison import compare_betas_by_sum
from streambayes.distributions.host.incomplete_beta import beta_quantile, beta_tails
from streambayes.distributions.host.roots import galloping_search, probit
from streambayes.distributions.special import (
    dirichlet_occam,
    gamma_occam,
    remainder_change,
    saturated_poisson,
)
from streambayes.distributions.univariate import Interval, Univariate


class UnboundedCount(Univariate):
    """A distribution on 0, 1, 2, … whose probabilities rise to one peak and then fall."""

    discrete: ClassVar[bool] = True

    @abstractmethod
    def _peak(self, xp: Any) -> Numbers:
        """The likeliest outcome, by the array library `xp`."""

    @abstractmethod
    def _rough_quantile(self, below: Numbers, above: Numbers) -> Numbers:
        """A rough quantile to search from. It need not be whole, nor even a number."""

    @abstractmethod
    def _count_log_prob(self, k: Array) -> Numbers:
        """log P(X = k), for whole k from 0 up."""

    @abstractmethod
    def _count_tails(self, k: Numbers) -> Numbers:
        """P(X ≤ k) and P(X > k), for whole k from 0 up, on the host."""

    def _mode(self) -> Numbers:
        return self._peak(jnp)

    def _log_prob(self, x: Array) -> Numbers:
        possible = (x >= 0) & (x.round() == x)
        return jnp.where(possible, self._count_log_prob(jnp.where(possible, x, 0.0)), -jnp.inf)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        below, above = self._count_tails(np.floor(np.clip(x, 0, 1e300)))
        beyond = [x < 0, x == np.inf]
        return np.select(beyond, [0, 1], below), np.select(beyond, [1, 0], above)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        rough = np.nan_to_num(self._rough_quantile(below, above), posinf=0)
        guess = np.where(above > 0, np.ceil(rough), np.inf)
        return search_count_quantile(self, below, above, guess)

    def _shortest(self, level: Numbers) -> Interval:
        lower, upper = self._central(level)
        start, mode, widest = lower.copy(), self._peak(np), upper - lower

        def outside(start: Numbers, width: Numbers, rows: Numbers) -> Numbers:
            these = self._rows(rows)
            return these._tails(start - 1)[0] + these._tails(start + width)[1]

        def holds_level(width: Numbers, rows: Numbers) -> Numbers:
            """Whether a window this wide can hold the level. It moves `start` to the best one."""

            # The best window holds the mode, and is the first that a step right does not improve.
            def is_best(start: Numbers, some: Numbers) -> Numbers:
                window = width[some], rows[some]
                return outside(start + 1, *window) >= outside(start, *window)

            least = np.maximum(mode[rows] - width, 0)
            start[rows] = galloping_search(is_best, start[rows], least, mode[rows])
            return outside(start[rows], width, rows) <= (1 - level[rows]) * (1 + MASS_TOLERANCE)

        guess = np.where(widest < np.inf, widest, 0)
        width = galloping_search(holds_level, guess, np.zeros_like(level), widest)
        # Where counts are so large that a step of 1 is lost in rounding, the search can go astray.
        holds = holds_level(width, np.arange(len(width)))
        return np.where(holds, start, lower), np.where(holds, start + width, upper)


class NegativeBinomial(UnboundedCount):
    """The negative binomial distribution: a Poisson count whose mean is Gamma(shape, rate).

    >>> print(np.array(NegativeBinomial(shape=20, rate=2).interval(0.9)))
    [ 4. 17.]
    """

    shape: Numbers
    rate: Numbers

    def _mean(self) -> Numbers:
        return self.shape / self.rate

    def _sd(self) -> Numbers:
        return jnp.sqrt(self.shape * (1 + self.rate)) / self.rate

    def _peak(self, xp: Any) -> Numbers:
        return xp.maximum(xp.ceil((self.shape - 1) / self.rate) - 1, 0)

    def _rough_quantile(self, below: Numbers, above: Numbers) -> Numbers:
        # Wilson and Hilferty's cube for the gamma that has the same first three cumulants.
        sd, z = np.sqrt(self.shape * (1 + self.rate)) / self.rate, probit(below, above)
        bend = (1 + 2 / self.rate) / sd / 6
        shift = z - bend
        cube = sd * shift * (1 + bend * shift * (1 + bend * shift / 3))
        return self.shape / self.rate + cube - 0.5

    def _count_log_prob(self, k: Array) -> Numbers:
        return saturated_poisson(k) + gamma_occam(self.shape, self.rate, k, 1.0)

    def _sample(self, key: Array) -> Numbers:
        first, second = jax.random.split(key)
        return draw_poisson(second, jax.random.gamma(first, self.shape) / self.rate)

    def _count_tails(self, k: Numbers) -> Numbers:
        return beta_tails(self.shape, k + 1, 1 / (1 + 1 / self.rate), 1 / (1 + self.rate))


class BetaNegativeBinomialCount(UnboundedCount):
    """The beta negative binomial distribution: the failures before so many `successes`.

    The tries share one chance, which is Beta(a, b).

    >>> print(BetaNegativeBinomialCount(a=1, b=1, successes=1).sf(8).round(6))
    0.1
    """

    a: Numbers
    b: Numbers
    successes: Numbers

    def _mean(self) -> Numbers:
        return jnp.where(self.a > 1, self.successes * self.b / or_one(self.a - 1), jnp.nan)

    def _sd(self) -> Numbers:
        r, b, less = self.successes, self.b, or_one(self.a - 1)
        variance = r * (1 + r / less) * (1 + b / less) * (b / or_one(self.a - 2))
        return jnp.where(self.a > 2, jnp.sqrt(variance), jnp.nan)

    def _peak(self, xp: Any) -> Numbers:
        rise = (self.successes - 1) * xp.maximum(self.b - 1, 0)
        return xp.maximum(xp.ceil(rise / (self.a + 1)) - 1, 0)

    def _rough_quantile(self, below: Numbers, above: Numbers) -> Numbers:
        # As failures grow many, their count tends to a ratio of two gamma variables.
        share = beta_quantile(self.successes, self.a, below, above)
        scale = np.maximum(self.b + (self.a - 1) / 2, self.b / 2)
        return scale * share / (1 - share) - (self.successes + 1) / 2

    def _count_log_prob(self, k: Array) -> Numbers:
        prior, counts = jnp.stack([self.a, self.b], -1), jnp.stack([self.successes, k], -1)
        return saturated_negative_binomial(k, self.successes) + dirichlet_occam(prior, counts)

    def _sample(self, key: Array) -> Numbers:
        first, second = jax.random.split(key)
        logs = jax.random.loggamma(first, jnp.stack([self.a, self.b, self.successes]))
        return draw_poisson(second, jnp.exp(logs[2] + logs[1] - logs[0]))

    def _count_tails(self, k: Numbers) -> Numbers:
        # Given the chance p, P(K ≤ k) is the probability that Beta(successes, k + 1) is below p.
        return compare_betas_by_sum(self.successes, k + 1, self.a, self.b)


def search_count_quantile(
    counts: Univariate, below: Numbers, above: Numbers, guess: Numbers
) -> Numbers:
    """Find the quantiles of any counts from whole guesses. An infinite guess is kept as it is."""

    def reached(k: Numbers, rows: Numbers) -> Numbers:
        under, over = counts._rows(rows)._tails(k)
        left, right = below[rows] * (1 - MASS_TOLERANCE), above[rows] * (1 + MASS_TOLERANCE)
        return np.where(below[rows] <= above[rows], under >= left, over <= right)

    lowest = np.where(guess < np.inf, 0, guess)
    return galloping_search(reached, guess, lowest, np.full_like(guess, np.inf))


def draw_poisson(key: Array, mean: Array) -> Array:
    """Draw Poisson counts, as float64.

    JAX's sampler works in float32, which distorts large means. Those take the normal expansion
    of the quantile instead, whose error falls as 1 / mean.
    """
    mean = jax.lax.stop_gradient(mean)
    large = mean > 1000
    z, root = jax.random.normal(key, mean.shape), jnp.sqrt(mean)
    expansion = jnp.floor(mean + root * z + (2 + z * z) / 6 - z * (2 + z * z) / (72 * root))
    return jnp.where(large, expansion, jax.random.poisson(key, jnp.where(large, 0.0, mean)))


def saturated_negative_binomial(failures: Numbers, successes: Numbers) -> Array:
    """The log probability of so many failures first, at their maximum-likelihood chance."""
    return saturated_poisson(failures) + remainder_change(successes, failures)
