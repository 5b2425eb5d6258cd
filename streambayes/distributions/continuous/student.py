"""Student's t distribution, and its exponential."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.host.chebyshev_tables import ChebyshevTable
from streambayes.distributions.special import LOG_TWO_PI, horner
from streambayes.distributions.univariate import Interval, Univariate
from streambayes.distributions.vectorised import log, log1p

_STEPS = 8
_HALF_STEP = (-1 / 8, 1 / 192, -1 / 640, 17 / 14336, -31 / 18432, 691 / 180224, -5461 / 425984)


class Student(Univariate):
    """Student's t distribution with `df` degrees of freedom, times `scale`, plus `loc`.

    >>> print(np.round(Student(0, 1, df=4).interval(0.95), 4))
    [-2.7764  2.7764]
    """

    loc: Numbers
    scale: Numbers
    df: Numbers

    def mean(self) -> Array:
        """Return the location, which is known before the spread is, and is the mean once df > 1."""
        return self._location()

    def mode(self) -> Array:
        return self._location()

    @in_float64
    def _location(self) -> Array:
        return jnp.broadcast_to(self._mean(), self.batch_shape)

    def _mean(self) -> Numbers:
        return self.loc

    def _sd(self) -> Numbers:
        return jnp.where(self.df > 2, self.scale * jnp.sqrt(self.df / or_one(self.df - 2)), jnp.nan)

    def _mode(self) -> Numbers:
        return self.loc

    def _log_prob(self, x: Array) -> Numbers:
        z = (x - self.loc) / self.scale
        # Before z² / df can overflow, the density has become a pure power.
        reach = jnp.minimum(jnp.abs(z) / jnp.sqrt(self.df), np.finfo(np.float64).max)
        is_far = reach > 1e100
        near = jnp.where(is_far, 0.0, z)
        decline = log1p(jnp.where(is_far, reach, near * near / self.df))
        decline *= (self.df + 1) * jnp.where(is_far, 1.0, 0.5)
        return _log_peak_density(self.df / 2) - log(self.scale) - decline

    def _sample(self, key: Array) -> Numbers:
        return self.loc + self.scale * jax.random.t(key, self.df, self.batch_shape)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        z = (x - self.loc) / self.scale
        held = np.minimum(np.abs(z), 1e150)
        far = scipy.special.stdtr(self.df, -held) * np.maximum(np.abs(z) / 1e150, 1) ** -self.df
        return np.where(z < 0, far, 1 - far), np.where(z < 0, 1 - far, far)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        distance = _UPPER_QUANTILE((self.df,), np.minimum(below, above))[0]
        return self.loc + self.scale * np.copysign(distance, below - above)

    def _central(self, level: Numbers) -> Interval:
        reach = self.scale * _UPPER_QUANTILE((self.df,), (1 - level) / 2)[0]
        return self.loc - reach, self.loc + reach

    def _shortest(self, level: Numbers) -> Interval:
        return self._central(level)


class LogStudent(Univariate):
    """The exponential of a Student(loc, scale, df) variable: a log-normal model's predictive.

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

    def _mean(self) -> Numbers:
        return jnp.nan

    _sd = _mean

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

    def _shortest(self, level: Numbers) -> Interval:
        """The shorter of the interval from 0 and that between two points of equal density."""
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
        lower, upper = np.where(shorter, lower, -np.inf), np.where(shorter, upper, from_zero)
        return np.exp(self.loc + lower), np.exp(self.loc + upper)


def _log_peak_density(a: Array) -> Array:
    """log Γ(a + ½) − log Γ(a) − ½ log 2πa: by its series at a + 8, and eight steps back."""
    inverse = 1 / (a + _STEPS)
    series = horner(inverse * inverse, _HALF_STEP)
    above = below = jnp.ones_like(a)
    for step in range(_STEPS):
        above *= (a + step) * inverse if step else 1.0
        below *= (a + (step + 0.5)) * inverse
    return jnp.add(inverse * series, (log(a * inverse * (above / below) ** 2) - LOG_TWO_PI) / 2)


def _upper_quantile(df: Numbers, tail: Numbers) -> Numbers:
    """How far from the centre a t variable leaves `tail`, which is at most a half."""
    # Far out the tail is a pure power, and SciPy's search overflows.
    power_law = np.sqrt(df) * np.exp(-(np.log(tail * df) + scipy.special.betaln(df / 2, 0.5)) / df)
    searched = np.abs(scipy.special.stdtrit(df, tail))
    return np.where(power_law > 1e9 * (df + 1), power_law, searched)[None]


_UPPER_QUANTILE = ChebyshevTable(
    _upper_quantile, 1, lambda t, _: np.log(t), lambda log_t, _: np.exp(log_t)
)
