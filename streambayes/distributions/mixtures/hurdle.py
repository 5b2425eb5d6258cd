"""The posterior and the predictive of the hurdle model, of zeros and log-normal amounts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.student import LogStudent
from streambayes.distributions.discrete.bounded import Bernoulli
from streambayes.distributions.joint import Joint
from streambayes.distributions.multivariate.normal_inverse_gamma import NormalInverseChiSquared
from streambayes.distributions.univariate import Interval, Univariate
from streambayes.precision import as_float64


class HurdlePosterior(Joint):
    """The distribution of [p, μ, σ²]: a Beta(a, b), and an independent normal–inverse-gamma.

    >>> print(HurdlePosterior(a=1, b=3, loc=5, kappa=10, variance=2, df=10).mean())
    [0.25 5.   2.5 ]
    """

    a: Numbers
    b: Numbers
    loc: Numbers
    kappa: Numbers
    variance: Numbers
    df: Numbers

    @property
    def _chance(self) -> Beta:
        return Beta(self.a, self.b)

    @property
    def _normal(self) -> NormalInverseChiSquared:
        return NormalInverseChiSquared(self.loc, self.kappa, self.variance, self.df)

    def mode(self) -> Array:
        return jnp.concatenate([self._chance.mode()[..., None], self._normal.mode()], axis=-1)

    def log_prob(self, x: Any) -> Array:
        x = self._validate_points(x, 3)
        return self._chance.log_prob(x[..., 0]) + self._normal.log_prob(x[..., 1:])

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        chance = self._chance.sample(first, shape)[..., None]
        return jnp.concatenate([chance, self._normal.sample(second, shape)], axis=-1)

    def _blocks(self) -> tuple[Univariate, ...]:
        return Beta(self.a[..., None], self.b[..., None]), *self._normal._blocks()


class HurdleLogStudent(Univariate):
    """A log-Student amount or else 0, at odds of `a` to `b`. Like that amount, it has no mean.

    `log_prob` is of a probability at 0, and of a density elsewhere.

    >>> print(HurdleLogStudent(a=1, b=4, loc=0, scale=1, df=5).quantile([0.5, 0.9]).round(6))
    [0. 1.]
    """

    a: Numbers
    b: Numbers
    loc: Numbers
    scale: Numbers
    df: Numbers

    @property
    def _is_nonzero(self) -> Bernoulli:
        return Bernoulli(self.a, self.b)

    @property
    def _amount(self) -> LogStudent:
        return LogStudent(self.loc, self.scale, self.df)

    def _mean(self) -> Numbers:
        return jnp.nan

    _sd = _mean

    def _mode(self) -> Numbers:
        return 0.0

    def _log_prob(self, x: Array) -> Numbers:
        amount = jnp.where(x == 0, 0.0, self._amount._log_prob(x))
        return self._is_nonzero._log_prob(as_float64(x != 0)) + amount

    def _sample(self, key: Array) -> Numbers:
        first, second = jax.random.split(key)
        return jnp.where(self._is_nonzero._sample(first) > 0, self._amount._sample(second), 0.0)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        (below, above), total = self._amount._tails(x), self.a + self.b
        return (
            np.where(x < 0, 0, (self.b + self.a * below) / total),
            np.where(x < 0, 1, self.a * above / total),
        )

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        total = self.a + self.b
        under, over = (below * total - self.b) / self.a, above * total / self.a
        return self._amount._quantile(np.clip(under, 0, 1), np.minimum(over, 1))

    def _shortest(self, level: Numbers) -> Interval:
        """The shorter of the interval from 0 and, if the amounts hold enough, that among them."""
        from_zero, within = self._quantile(level, 1 - level), level / self._is_nonzero._mean()
        lower, upper = self._amount._shortest(np.where(within < 1, within, 0.5))
        shorter = (within < 1) & (upper - lower < from_zero)
        return np.where(shorter, lower, 0.0), np.where(shorter, upper, from_zero)
