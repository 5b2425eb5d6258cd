"""A distribution on a short list of whole numbers."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.tabulated import SLACK
from streambayes.distributions.univariate import Univariate, positive


class Atoms(Univariate):
    """One of the `values` along the last axis, drawn in proportion to its weight.

    The values are in any order, and differ wherever their weights are above 0.

    >>> atoms = Atoms(values=[40, 3, 7], weights=[5, 1, 2])
    >>> print(atoms.mean(), atoms.mode(), atoms.quantile(0.25))
    27.125 40.0 7.0
    """

    values: Numbers
    weights: Numbers

    discrete: ClassVar[bool] = True
    _parameter_axes: ClassVar[int] = 1

    def _proper(self) -> Numbers:
        return (self.weights >= 0).all(-1) & positive(self.weights.sum(-1))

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
        values, shares = self._in_order()
        reached = shares.cumsum(1) >= below[:, None] * (1 - SLACK)
        beyond = np.c_[shares[:, :0:-1].cumsum(1)[:, ::-1], np.zeros(len(shares))]
        reached = np.where(
            (below <= above)[:, None], reached, beyond <= above[:, None] * (1 + SLACK)
        )
        return np.where(reached & (shares > 0), values, np.inf).min(1)

    def _shortest(self, level: Numbers) -> tuple[Numbers, Numbers]:
        values, shares = self._in_order()
        upto, rows = shares.cumsum(1), np.arange(len(values))
        # From each value, the first at which the level is reached.
        enough = upto[:, None] - (upto - shares)[..., None] >= level[:, None, None] * (1 - SLACK)
        ends = np.where(enough, values[:, None], np.inf).min(2)
        first = (ends - values).argmin(1)
        return values[rows, first], ends[rows, first]

    def _in_order(self) -> tuple[Numbers, Numbers]:
        order = self.values.argsort(1)
        shares = self.weights / self.weights.sum(1, keepdims=True)
        return np.take_along_axis(self.values, order, 1), np.take_along_axis(shares, order, 1)
