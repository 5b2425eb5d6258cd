"""Quantiles and intervals of a count with no last outcome, by search over its tails."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.roots import first_true
from streambayes.distributions.tabulated import SLACK
from streambayes.distributions.univariate import Univariate


class Unbounded(Univariate):
    """A distribution on 0, 1, 2, … whose probabilities rise to one peak and then fall."""

    discrete: ClassVar[bool] = True

    @abstractmethod
    def _peak(self, xp: Any) -> Numbers:
        """The likeliest outcome, by the array library `xp`."""

    def _mode(self) -> Numbers:
        return self._peak(jnp)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        def reached(k: Numbers) -> Numbers:
            under, over = self._tails(k)
            return np.where(
                below <= above, under >= below * (1 - SLACK), over <= above * (1 + SLACK)
            )

        high = np.where(above > 0, self._peak(np), np.inf)
        while (short := ~reached(high) & np.isfinite(high)).any():
            high = np.where(short, 2 * high + 1, high)
        return first_true(reached, np.zeros_like(high), high)

    def _shortest(self, level: Numbers) -> tuple[Numbers, Numbers]:
        lower, upper = self._central(level)
        mode = self._peak(np)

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
