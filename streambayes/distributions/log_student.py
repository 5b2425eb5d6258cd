"""The distribution whose logarithm is Student's."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.student import Student
from streambayes.distributions.univariate import Univariate


class LogStudent(Univariate):
    """exp of a Student(loc, scale, df) variable: the next value of a log-normal model.

    Its tail is so heavy that it has neither mean nor sd. Its density has a pole at 0, which holds
    almost no probability unless the scale is large: `mode` is the peak beside it, or else 0.

    >>> guess = LogStudent(0, 1, df=5)
    >>> print(guess.quantile(0.5), guess.mean())
    1.0 nan
    """

    loc: Numbers
    scale: Numbers
    df: Numbers

    @property
    def _log(self) -> Student:
        return Student(self.loc, self.scale, self.df)

    def _proper(self) -> Numbers:
        return self._log._proper()

    def _mean(self) -> Numbers:
        return jnp.nan

    def _sd(self) -> Numbers:
        return jnp.nan

    def _mode(self) -> Numbers:
        half, product = (self.df + 1) / 2, self.df * self.scale**2
        peak = -product / (half + jnp.sqrt(or_one(half**2 - product)))
        return jnp.where(half**2 > product, jnp.exp(self.loc + peak), 0.0)

    def _log_prob(self, x: Array) -> Numbers:
        log = jnp.log(or_one(x))
        return jnp.where(x > 0, self._log._log_prob(log) - log, -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        return jnp.exp(self._log._sample(key))

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        return self._log._tails(np.log(np.maximum(x, 0)))

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return np.exp(self._log._quantile(below, above))

    def _shortest(self, level: Numbers) -> tuple[Numbers, Numbers]:
        """From 0, or between two points of equal density about the peak: whichever is shorter."""
        centred = self._log.replace(loc=np.zeros_like(level))
        half, product = (self.df + 1) / 2, self.df * self.scale**2

        def log_density(y: Numbers) -> Numbers:
            return -y - half * np.log1p(y * y / product)

        def partner(y: Numbers) -> Numbers:
            above = np.maximum(1 - level - centred._tails(y)[0], 0)
            return centred._quantile(1 - above, above)

        # The lower end lies between the trough and the peak. Halving is on a log scale, since
        # the two can be twenty orders apart.
        trough = half + np.sqrt(np.maximum(half**2 - product, 0))
        far, near = trough, product / trough
        for _ in range(60):
            middle = np.sqrt(far * near)
            upper = partner(-middle)
            rising = np.isfinite(upper) & (log_density(-middle) < log_density(upper))
            far, near = np.where(rising, middle, far), np.where(rising, near, middle)
        lower, upper = -far, partner(-far)
        from_zero = centred._quantile(level, 1 - level)
        shorter = upper + np.log(-np.expm1(lower - upper)) < from_zero
        return (
            np.where(shorter, np.exp(self.loc + lower), 0.0),
            np.exp(self.loc + np.where(shorter, upper, from_zero)),
        )
