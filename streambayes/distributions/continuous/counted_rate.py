"""The distribution of a rate that was found by counting events, of which there may be none."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.continuous.gamma import Gamma
from streambayes.distributions.univariate import Interval, Univariate, is_positive

_SHIFT_AT_ZERO = 2 / 3
"""About the median of Gamma(1), so that after no events the rate is as likely 0 as not."""


class CountedRate(Univariate):
    """A gamma distribution, moved down by `shift` and stopped at 0, about an `estimate`.

        x = max(Gamma(shape, 1) − shift, 0) / rate

    `mean` is the estimate, which after no events is 0, and `sd` is that of the gamma distribution.

    >>> none = CountedRate.of(count=0, exposure=100)
    >>> print(none.mean(), np.round(none.interval(0.95), 3))
    0.0 [0.   0.03]
    """

    shape: Numbers
    rate: Numbers
    shift: Numbers
    estimate: Numbers

    support = (0.0, np.inf)

    @classmethod
    def of(cls, count: Numbers, exposure: Numbers) -> Self:
        """Make Jeffreys's posterior or, below one event, one that nears the rule of three."""
        lack = jnp.maximum(1.0 - count, 0.0)
        return cls(count + (1 + lack) / 2, exposure, _SHIFT_AT_ZERO * lack, count / exposure)

    @property
    def _gamma(self) -> Gamma:
        return Gamma(self.shape, self.rate)

    def _proper(self) -> Numbers:
        return is_positive(self.shape) & is_positive(self.rate) & (self.estimate < np.inf)

    def _mean(self) -> Numbers:
        return self.estimate

    def _sd(self) -> Numbers:
        return self._gamma._sd()

    def _mode(self) -> Numbers:
        return self._shifted(self._gamma._mode(), jnp)

    def _log_prob(self, x: Array) -> Numbers:
        return jnp.where(x >= 0, self._gamma._log_prob(x + self.shift / self.rate), -np.inf)

    def _sample(self, key: Array) -> Numbers:
        return self._shifted(self._gamma._sample(key), jnp)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        return self._gamma._tails(np.where(x >= 0, x + self.shift / self.rate, 0.0))

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return self._shifted(self._gamma._quantile(below, above), np)

    def _central(self, level: Numbers) -> Interval:
        return self._shifted(self._gamma._central(level), np)

    def _shortest(self, level: Numbers) -> Interval:
        ends = self._shifted(self._gamma._shortest(level), np)
        # An interval that reaches 0 holds all that was stopped there, and so can end sooner.
        return np.where(ends[0] > 0, ends, [ends[0], self._quantile(level, 1 - level)])

    def _shifted(self, x: Numbers, xp: Any) -> Numbers:
        return xp.maximum(x - self.shift / self.rate, 0.0)
