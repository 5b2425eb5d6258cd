"""The negative binomial distribution."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.incomplete_beta import beta_tails
from streambayes.distributions.roots import first_true
from streambayes.distributions.special import gamma_occam, poisson_peak
from streambayes.distributions.tabulated import SLACK
from streambayes.distributions.univariate import Univariate, positive


class NegativeBinomial(Univariate):
    """A Poisson count whose mean is Gamma(shape, rate).

    >>> print(np.array(NegativeBinomial(shape=20, rate=2).interval(0.9)))
    [ 4. 17.]
    """

    shape: Numbers
    rate: Numbers

    def _proper(self) -> Numbers:
        return positive(self.shape) & positive(self.rate)

    def _mean(self) -> Numbers:
        return self.shape / self.rate

    def _sd(self) -> Numbers:
        return jnp.sqrt(self.shape * (1 + self.rate)) / self.rate

    def _mode(self) -> Numbers:
        return jnp.maximum(jnp.ceil((self.shape - 1) / self.rate) - 1, 0)

    def _log_prob(self, x: Array) -> Numbers:
        possible = (x >= 0) & (x.round() == x)
        k = jnp.where(possible, x, 0.0)
        inside = poisson_peak(k) + gamma_occam(self.shape, self.rate, k, 1.0)
        return jnp.where(possible, inside, -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        first, second = jax.random.split(key)
        return draw_poisson(second, jax.random.gamma(first, self.shape) / self.rate)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        k = np.floor(np.clip(x, 0, 1e300))
        below, above = beta_tails(self.shape, k + 1, 1 / (1 + 1 / self.rate), 1 / (1 + self.rate))
        beyond = [x < 0, x == np.inf]
        return np.select(beyond, [0, 1], below), np.select(beyond, [1, 0], above)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        def reached(k: Numbers) -> Numbers:
            under, over = self._tails(k)
            return np.where(
                below <= above, under >= below * (1 - SLACK), over <= above * (1 + SLACK)
            )

        high = np.where(above > 0, np.ceil(self.shape / self.rate), np.inf)
        while (short := ~reached(high) & np.isfinite(high)).any():
            high = np.where(short, 2 * high + 1, high)
        return first_true(reached, np.zeros_like(high), high)

    def _shortest(self, level: Numbers) -> tuple[Numbers, Numbers]:
        lower, upper = self._central(level)
        mode = np.maximum(np.ceil((self.shape - 1) / self.rate) - 1, 0)

        def outside(start: Numbers, width: Numbers) -> Numbers:
            return self._tails(start - 1)[0] + self._tails(start + width)[1]

        def best_start(width: Numbers) -> Numbers:
            # The best window holds the mode, and is the first that a step right does not improve.
            def settled(start: Numbers) -> Numbers:
                return outside(start + 1, width) >= outside(start, width)

            return first_true(settled, np.maximum(mode - width, 0), mode)

        def enough(width: Numbers) -> Numbers:
            return outside(best_start(width), width) <= (1 - level) * (1 + SLACK)

        width = first_true(enough, np.zeros_like(level), upper - lower)
        start = best_start(width)
        return start, start + width


def draw_poisson(key: Array, mean: Array) -> Array:
    """Poisson counts as float64.

    JAX's sampler works in float32, which distorts large means. Those take the normal expansion
    of the quantile instead, whose error falls as 1 / mean.
    """
    mean = jax.lax.stop_gradient(mean)
    large = mean > 1000
    z, root = jax.random.normal(key, mean.shape), jnp.sqrt(mean)
    expansion = jnp.floor(mean + root * z + (2 + z * z) / 6 - z * (2 + z * z) / (72 * root))
    return jnp.where(large, expansion, jax.random.poisson(key, jnp.where(large, 0.0, mean)))
