"""The Box–Cox transform, and a variable that is Student's t after it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, Parameters, in_float64
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.univariate import Univariate, is_positive
from streambayes.distributions.vectorised import log, log1p

_ANGLES = np.linspace(-8, 8, 65)
_NODES, _WIDTHS = np.sinh(_ANGLES), np.cosh(_ANGLES)
"""The trapezoid rule in arsinh t, which reaches far into a heavy tail with few points."""


class BoxCox(Parameters):
    """The transform x if `power` is 1, 2√x if it is ½, and log x if it is 0.

    Below `low` and above `high`, which are positive, the curve goes on along its tangent. So every
    number has a transform, and the inverse grows no faster than a line. `xp` is NumPy or JAX's.

    >>> print(BoxCox(0.5, low=1, high=4).apply(np.array([0, 1, 4, 9]), np))
    [1.  2.  4.  6.5]
    """

    power: Numbers
    low: Numbers
    high: Numbers

    def apply(self, x: Numbers, xp: Any = jnp) -> Numbers:
        inside = xp.clip(x, self.low, self.high)
        logarithm = np.log(inside) if xp is np else log(inside)
        curve = xp.where(self.power == 0, logarithm, 2 * xp.sqrt(inside))
        return xp.where(self.power == 1, x, curve + (x - inside) * self.slope(x, xp))

    def slope(self, x: Numbers, xp: Any = jnp) -> Numbers:
        inside = xp.clip(x, self.low, self.high)
        return 1 / xp.where(self.power == 1, 1, xp.where(self.power == 0, inside, xp.sqrt(inside)))

    def invert(self, z: Numbers, xp: Any = jnp) -> Numbers:
        inside = xp.clip(z, self.apply(self.low, xp), self.apply(self.high, xp))
        x = xp.where(self.power == 0, xp.exp(inside * (self.power == 0)), inside * inside / 4)
        return xp.where(self.power == 1, z, x + (z - inside) / self.slope(x, xp))


class BoxCoxStudent(Univariate):
    """A variable whose `BoxCox` transform is Student(loc, scale, df).

    Since the transform is straight beyond `high`, the mean and the sd exist as Student's do, even
    under the logarithm. The mean, the quantiles and the draws are raised to `floor`. The density
    and the tails are not cut there, so that a value below it still has a score.

    >>> guess = BoxCoxStudent(loc=1, scale=1, df=4, power=1, low=1, high=9, floor=0)
    >>> print(np.round(guess.interval(0.95), 3))
    [0.    3.776]
    """

    loc: Numbers
    scale: Numbers
    df: Numbers
    power: Numbers
    low: Numbers
    high: Numbers
    floor: Numbers

    @in_float64
    def mean(self) -> Array:
        """Return the mean or, where the spread is not known, the median."""
        median = jnp.maximum(self._transform.invert(self.loc), self.floor)
        return jnp.where(self._proper(), super().mean(), median)

    @property
    def _student(self) -> Student:
        return Student(self.loc, self.scale, self.df)

    @property
    def _transform(self) -> BoxCox:
        return BoxCox(self.power, self.low, self.high)

    def _proper(self) -> Numbers:
        return (abs(self.loc) < np.inf) & is_positive(self.scale) & is_positive(self.df)

    def _moments(self) -> tuple[Array, Array]:
        """Return the mean and the variance, by quadrature about the median."""
        transform, median = self._transform, self._transform.invert(self.loc)

        def at_node(node: Numbers, width: Numbers) -> tuple[Array, Array]:
            density = jnp.exp(-(self.df + 1) / 2 * log1p(node**2 / self.df))
            return density * width, transform.invert(self.loc + self.scale * node) - median

        weights, offsets = jax.vmap(at_node)(_NODES, _WIDTHS)
        offset = jnp.where(self.power == 1, 0.0, jnp.average(offsets, 0, weights))
        return median + offset, jnp.average((offsets - offset[None]) ** 2, 0, weights)

    def _mean(self) -> Numbers:
        return jnp.maximum(self._moments()[0], self.floor)

    def _sd(self) -> Numbers:
        return jnp.where(self.df > 2, jnp.sqrt(self._moments()[1]), jnp.nan)

    def _mode(self) -> Numbers:
        return jnp.where(self.power == 1, jnp.maximum(self.loc, self.floor), jnp.nan)

    def _log_prob(self, x: Array) -> Numbers:
        return self._student._log_prob(self._transform.apply(x)) + jnp.log(self._transform.slope(x))

    def _sample(self, key: Array) -> Numbers:
        return jnp.maximum(self._transform.invert(self._student._sample(key)), self.floor)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        return self._student._tails(self._transform.apply(x, np))

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        transformed = self._student._quantile(below, above)
        return np.maximum(self._transform.invert(transformed, np), self.floor)
