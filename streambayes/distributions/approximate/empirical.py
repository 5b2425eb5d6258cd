"""Distributions known only by their draws, of one number or of a vector."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.joint import Joint
from streambayes.distributions.univariate import Interval, Univariate
from streambayes.precision import as_float64
from streambayes.pytree import static

_CANDIDATES = 256

_NO_DENSITY = "Draws have no joint density, and so no mode. Ask for a mean or for samples."


class Empirical(Univariate):
    """The distribution of the `draws` along the last axis, which are counts if `whole`.

    The density is a Gaussian kernel estimate.

    >>> print(Empirical(np.arange(1.0, 101)).interval(0.9))
    (np.float64(5.0), np.float64(95.0))
    """

    draws: Numbers
    whole: bool = static(default=False)

    _parameter_axes: ClassVar[int] = 1

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.whole

    def _proper(self) -> Numbers:
        return (abs(self.draws) < np.inf).all(-1)

    def _mean(self) -> Numbers:
        return self.draws.mean(-1)

    def _sd(self) -> Numbers:
        return self.draws.std(-1, ddof=1)

    def _mode(self) -> Numbers:
        step = max(self.draws.shape[-1] // _CANDIDATES, 1)
        points = jnp.moveaxis(self.draws[..., ::step], -1, 0)
        best = jax.lax.map(self._log_prob, points).argmax(0)
        return jnp.take_along_axis(points, best[None], 0)[0]

    def _log_prob(self, x: Array) -> Numbers:
        size, gaps = self.draws.shape[-1], self.draws - x[..., None]
        if self.whole:
            return jnp.log((gaps == 0).mean(-1))
        width = self._sd() * size**-0.2
        heights = jax.nn.logsumexp(-((gaps / width[..., None]) ** 2) / 2, -1)
        return heights - jnp.log(size * width * np.sqrt(2 * np.pi))

    def _sample(self, key: Array) -> Numbers:
        which = jax.random.randint(key, (*self.batch_shape, 1), 0, self.draws.shape[-1])
        return jnp.take_along_axis(self.draws, which, -1)[..., 0]

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        below = (self.draws <= x[:, None]).mean(-1)
        return below, 1 - below

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return self._ordered_at(np.ceil(below * self.draws.shape[-1] - 1e-9) - 1)

    def _shortest(self, level: Numbers) -> Interval:
        ordered, size = np.sort(self.draws), self.draws.shape[-1]
        reach = np.ceil(level * size - 1e-9).astype(int) - 1
        ends = np.arange(size) + reach[:, None]
        widths = np.take_along_axis(ordered, np.minimum(ends, size - 1), 1) - ordered
        start = np.where(ends < size, widths, np.inf).argmin(1)
        return self._ordered_at(start), self._ordered_at(start + reach)

    def _ordered_at(self, place: Any) -> Numbers:
        return np.sort(self.draws)[np.arange(len(place)), np.maximum(place, 0).astype(int)]


class EmpiricalJoint(Joint):
    """The distribution of equally likely vectors, which are the rows of `points`."""

    points: Numbers

    def cov(self) -> Array:
        """Return the sample covariance matrix."""
        return jnp.atleast_2d(jnp.cov(as_float64(self.points), rowvar=False))

    def mode(self) -> Array:
        raise NotImplementedError(_NO_DENSITY)

    def log_prob(self, x: Any) -> Array:
        raise NotImplementedError(_NO_DENSITY)

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        return as_float64(self.points)[jax.random.randint(key, shape, 0, len(self.points))]

    def _blocks(self) -> tuple[Univariate, ...]:
        return (Empirical(self.points.mT),)
