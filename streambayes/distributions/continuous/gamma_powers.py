"""Powers of gamma variables and of their ratios, which the gamma and Weibull models need."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.host.beta_comparison import logit_deviance, logit_tails
from streambayes.distributions.host.incomplete_beta import beta_quantile
from streambayes.distributions.host.incomplete_gamma import (
    gamma_level_set,
    gamma_quantile,
    gamma_tails,
)
from streambayes.distributions.host.roots import solve_width
from streambayes.distributions.special import (
    log_power_at_zero,
    remainder,
    remainder_change,
    stirling_error,
)
from streambayes.distributions.univariate import Interval, Univariate

_SHIFT = 16


class InverseGammaRoot(Univariate):
    """A root of an inverse gamma variable: the posterior of a Weibull or Rayleigh scale.

    It is scale / V^(1 / power), for V ~ Gamma(shape, shape), and closes on `scale` as `shape`
    grows.

    >>> print(InverseGammaRoot(shape=3, scale=4, power=1).mean().round(6))
    6.0
    """

    shape: Numbers
    scale: Numbers
    power: Numbers

    support = (0.0, np.inf)

    def _mean(self) -> Numbers:
        mean = self.scale * jnp.exp(log_power_mean(self.shape, -1 / self.power))
        return jnp.where(self.shape > 1 / self.power, mean, jnp.nan)

    def _sd(self) -> Numbers:
        sd = self._mean() * jnp.sqrt(jnp.expm1(log_power_spread(self.shape, -1 / self.power)))
        return jnp.where(self.shape > 2 / self.power, sd, jnp.nan)

    def _mode(self) -> Numbers:
        return self.scale * jnp.exp(-jnp.log1p(1 / (self.shape * self.power)) / self.power)

    def _log_prob(self, x: Array) -> Numbers:
        log_v = self.power * jnp.log(self.scale / or_one(x))
        drop = self.shape * (jnp.expm1(log_v) - log_v)
        inside = jnp.log(self.power / or_one(x)) - remainder(self.shape) - drop
        return jnp.where(x > 0, inside, -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        log_v = jax.random.loggamma(key, self.shape) - jnp.log(self.shape)
        return self.scale * jnp.exp(-log_v / self.power)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        v = np.where(x > 0, self.scale / x, np.inf) ** self.power
        above, below = gamma_tails(self.shape, self.shape * v)
        return below, above

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return self._from_gamma(gamma_quantile(self.shape, above, below))

    def _shortest(self, level: Numbers) -> Interval:
        # In y = shape · V, the density of x is ∝ y^(shape + 1 / power) · exp(−y).
        return self._from_gamma(gamma_level_set(self.shape, 1 / self.power, level))[::-1]

    def _from_gamma(self, y: Numbers) -> Numbers:
        return self.scale * (self.shape / y) ** (1 / self.power)


class GammaRatio(Univariate):
    """A power of the ratio of two gamma variables: the predictive of a gamma or Weibull model.

    It is scale · (U / V)^(1 / power), for U ~ Gamma(a, a) and V ~ Gamma(b, b), each of mean 1.

    This is the generalised beta of the second kind. With power 1 it is `scale` times an
    F(2a, 2b) variable, and with a = 1 it is Burr's type XII.

    >>> print(GammaRatio(a=1, b=2, scale=0.5, power=1).sf(1).round(6))
    0.25
    """

    a: Numbers
    b: Numbers
    scale: Numbers
    power: Numbers

    support = (0.0, np.inf)

    def _mean(self) -> Numbers:
        root = 1 / self.power
        log_mean = log_power_mean(self.a, root) + log_power_mean(self.b, -root)
        return jnp.where(self.b > root, self.scale * jnp.exp(log_mean), jnp.nan)

    def _sd(self) -> Numbers:
        root = 1 / self.power
        spread = log_power_spread(self.a, root) + log_power_spread(self.b, -root)
        return jnp.where(self.b > 2 * root, self._mean() * jnp.sqrt(jnp.expm1(spread)), jnp.nan)

    def _mode(self) -> Numbers:
        rise, fall = 1 - 1 / (self.a * self.power), 1 + 1 / (self.b * self.power)
        return jnp.where(rise > 0, self.scale * (or_one(rise) / fall) ** (1 / self.power), 0.0)

    def _log_prob(self, x: Array) -> Numbers:
        a, b, at = self.a, self.b, or_one(x)
        log_ratio = self.power * (jnp.log(at) - jnp.log(self.scale))
        drop = logit_deviance(a, b, log_ratio, jnp)
        peak = jnp.log(self.power) + remainder_change(b, a) - remainder(a)
        limit = peak + (a + b) * jnp.log1p(a / b) - jnp.log(self.scale)
        at_zero = log_power_at_zero(a * self.power - 1, limit)
        return jnp.select([x > 0, x == 0], [peak - drop - jnp.log(at), at_zero], -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        shapes = jnp.stack([self.a, self.b])
        logs = jax.random.loggamma(key, shapes) - jnp.log(shapes)
        return self.scale * jnp.exp((logs[0] - logs[1]) / self.power)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        log_ratio = self.power * np.log(np.maximum(x, 0) / self.scale)
        return logit_tails(self.a, self.b, log_ratio + np.log(self.a / self.b))

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        # The share and its complement are found apart, so that the smaller keeps its digits.
        share = beta_quantile(self.a, self.b, below, above)
        rest = beta_quantile(self.b, self.a, above, below)
        return self.scale * (share / rest * (self.b / self.a)) ** (1 / self.power)

    def _shortest(self, level: Numbers) -> Interval:
        peaked = self.a * self.power > 1
        ends = np.zeros((2, len(level)))
        ends[:, peaked] = self._rows(peaked)._level_set(level[peaked])
        ends[1, ~peaked] = self._rows(~peaked)._quantile(level[~peaked], 1 - level[~peaked])
        return ends

    def _level_set(self, level: Numbers) -> Numbers:
        """The two points of equal density that hold `level` between them.

        They have a closed form given the gap between their logits, so only that is searched for.
        """
        a, b = self.a, self.b
        rise, fall = a - 1 / self.power, b + 1 / self.power

        def logits(width: Numbers, rows: Numbers) -> tuple[Numbers, Numbers]:
            share = width / (a[rows] + b[rows])
            left, right = share * rise[rows], share * fall[rows]
            middle = np.log(np.expm1(-left) / np.expm1(-right))
            return middle - right, middle + left

        def outside(width: Numbers, rows: Numbers) -> Numbers:
            lower, upper = logits(width, rows)
            return logit_tails(a[rows], b[rows], lower)[0] + logit_tails(a[rows], b[rows], upper)[1]

        width = solve_width(outside, level, np.sqrt(1 / rise + 1 / fall))
        ends = logits(width, slice(None))
        return [self.scale * np.exp((end - np.log(a / b)) / self.power) for end in ends]


def log_power_mean(shape: Numbers, power: Numbers) -> Array:
    """log E[V^power] for V ~ Gamma(shape, shape), whose mean is 1.

    It needs shape + power > 0. Elsewhere it uses a harmless shape, and the caller discards the
    result.
    """
    shape = jnp.where(shape + power > 0, shape, 1 - power)
    main = (shape + power) * jnp.log1p(power / shape) - power
    return jnp.add(main, remainder_change(shape, power))


def log_power_spread(shape: Numbers, power: Numbers) -> Array:
    """log(E[V^(2 power)] / E[V^power]²) for V ~ Gamma(shape, shape).

    It needs shape + 2 power > 0, and elsewhere uses a harmless shape. It is a second difference of
    log Γ, taken on paper, since it shrinks as 1 / shape.
    """
    middle = jnp.where(shape + 2 * power > 0, shape, 1 - 2 * power) + power
    # Γ's recurrence moves the middle to where Stirling's error is too small for rounding to show.
    shifts = jnp.arange(float(_SHIFT)).reshape(-1, *[1] * middle.ndim)
    moved = -jnp.log1p(-((power[None] / (middle[None] + shifts)) ** 2)).sum(0)
    middle += _SHIFT
    step = power / middle
    errors = stirling_error(jnp.stack([middle - power, middle, middle + power]))
    main = (middle - 0.5) * jnp.log1p(-step * step) + 2 * power * jnp.arctanh(step)
    return jnp.add(moved + main, errors[0] - 2 * errors[1] + errors[2])
