"""Student's t distribution with tails of unequal length, for the mean of skewed values."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.univariate import Interval, Univariate, is_positive

_LEAST_STRETCH = 1e-12


class SkewedStudent(Univariate):
    """An estimate and its standard error, with each tail stretched as in Hall's (1992) method.

        x = loc + scale · (exp(upper · t) − 1) / upper         for t > 0
        x = loc − scale · (exp(lower · |t|) − 1) / lower       for t < 0

    Here t is Student's with `df` degrees of freedom. A stretch of 0 leaves a tail as it is, and a
    negative one shortens it. What falls outside `low` and `high` is moved onto them.

    A stretched tail has no moments. So `mean` is the estimate `loc`, which is also the median, and
    `sd` is that of the t distribution before it was stretched.

    >>> print(np.round(SkewedStudent(0, 1, df=30, lower=-0.1, upper=0.3).interval(0.95), 2))
    [-1.85  2.82]
    """

    loc: Numbers
    scale: Numbers
    df: Numbers
    lower: Numbers = 0.0
    upper: Numbers = 0.0
    low: Numbers = -np.inf
    high: Numbers = np.inf

    def mean(self) -> Array:
        """Return the estimate, which is known before its error is."""
        return Student(self.loc, self.scale, self.df).mean()

    def mode(self) -> Array:
        return self.mean()

    @property
    def _standard(self) -> Student:
        return Student(0.0, 1.0, self.df)

    def _proper(self) -> Numbers:
        are_finite = abs(self.loc) + abs(self.lower) + abs(self.upper) < np.inf
        return are_finite & is_positive(self.scale) & is_positive(self.df)

    def _mean(self) -> Numbers:
        return self.loc

    _mode = _mean

    def _sd(self) -> Numbers:
        return Student(self.loc, self.scale, self.df)._sd()

    def _log_prob(self, x: Array) -> Numbers:
        t = self._to_standard(x, jnp)
        log_slope = jnp.log(self.scale) + self._stretch(t, jnp) * t
        inside = jnp.isfinite(t) & (x >= self.low) & (x <= self.high)
        return jnp.where(inside, self._standard._log_prob(t) - log_slope, -np.inf)

    def _sample(self, key: Array) -> Numbers:
        return self._from_standard(jax.random.t(key, self.df, self.batch_shape), jnp)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        t = np.where(x < self.low, -np.inf, self._to_standard(x, np))
        return self._standard._tails(np.where(x >= self.high, np.inf, t))

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return self._from_standard(self._standard._quantile(below, above), np)

    def _central(self, level: Numbers) -> Interval:
        return [self._from_standard(t, np) for t in self._standard._central(level)]

    def _stretch(self, side: Numbers, xp: Any) -> Numbers:
        """Return the factor of t in the exponent on one side of the centre, which is never 0."""
        stretch = xp.where(side > 0, self.upper, -self.lower)
        return xp.where(abs(stretch) < _LEAST_STRETCH, _LEAST_STRETCH, stretch)

    def _from_standard(self, t: Numbers, xp: Any) -> Numbers:
        stretch = self._stretch(t, xp)
        return xp.clip(self.loc + self.scale * xp.expm1(stretch * t) / stretch, self.low, self.high)

    def _to_standard(self, x: Numbers, xp: Any) -> Numbers:
        """Invert `_from_standard`. Past the end of a shortened tail the result is infinite."""
        z = (x - self.loc) / self.scale
        stretch = self._stretch(z, xp)
        return xp.log1p(xp.maximum(stretch * z, -1.0)) / stretch
