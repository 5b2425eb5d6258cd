"""A continuous distribution known only by its density at the nodes of a grid."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.domain import Domain
from streambayes.distributions.grid import Grid, beyond
from streambayes.distributions.interpolation import Curve
from streambayes.distributions.univariate import Univariate

_GUESSED_SHARE = 0.05
"""A moment does not exist, as far as a table can tell, if more than this of it is off the grid."""


class Gridded(Univariate):
    """Probability `shares[i]` lies about node i of `grid`, which is on the domain's free scale.

    The grid leaves out some 10⁻⁹ of the probability, and past its ends the density reads as 0.
    Every leaf has a last axis: over the nodes for `shares`, and of length 1 for the others.
    """

    domain: Domain
    grid: Grid
    shares: Numbers

    _parameter_axes: ClassVar[int] = 1

    def __post_init__(self) -> None:
        """The leaves are left in their own shapes."""

    @classmethod
    def of(cls, domain: Domain, grid: Grid, shares: Array) -> Self:
        domain, grid = jax.tree.map(lambda leaf: jnp.reshape(leaf, 1), (domain, grid))
        return cls(domain, grid, shares)

    def freed(self) -> Self:
        """The distribution of the free point."""
        return self.replace(domain=self.domain.replace(kind="line"))

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        # Mapped, so that the table is not copied for each draw.
        keys = jax.random.split(key, math.prod(shape))
        draws = jax.vmap(lambda key: Univariate.sample(self, key))(keys)
        return draws.reshape(*shape, *self.batch_shape)

    def _proper(self) -> Numbers:
        return self.shares.sum(-1) > 0

    def _mean(self) -> Numbers:
        middle, unit, gaps = self._gaps()
        terms = self.shares * gaps
        rest = self._guessed(jnp.abs(terms))
        return middle + unit * (terms.sum(-1) + rest[..., 1] - rest[..., 0])

    def _sd(self) -> Numbers:
        middle, unit, gaps = self._gaps()
        terms = self.shares * (gaps - ((self._mean() - middle) / unit)[..., None]) ** 2
        return unit * jnp.sqrt(terms.sum(-1) + self._guessed(terms).sum(-1))

    def _mode(self) -> Numbers:
        curve, last = Curve(self.shares, jnp), self.shares.shape[-1] - 1
        heights = self._log_density(curve, self._counting(last + 1))
        best = heights.argmax(-1, keepdims=True)
        place = best.astype(float)
        for radius in 8.0 ** -np.arange(6):
            near = jnp.clip(place + radius * (self._counting(17) / 8 - 1), 0, last)
            highest = self._log_density(curve, near).argmax(-1, keepdims=True)
            place = jnp.take_along_axis(near, highest, -1)
        low, high = self.domain.ends
        mode = jnp.where(best == 0, low, jnp.where(best == last, high, self._value(place, jnp)))
        hollow = (heights[..., 0] >= heights[..., 1]) & (heights[..., -1] >= heights[..., -2])
        return jnp.where(hollow, jnp.nan, mode[..., 0])

    def _log_prob(self, x: Array) -> Numbers:
        place = self.grid.place_of(self.domain.release(x[..., None]))
        covered = (place >= 0) & (place <= self.shares.shape[-1] - 1)
        inside = self._log_density(Curve(self.shares, jnp), jnp.where(covered, place, 0.0))
        return jnp.where(covered, inside, -jnp.inf)[..., 0]

    def _sample(self, key: Array) -> Numbers:
        below = jax.random.uniform(key, (*self.batch_shape, 1))
        return self._value(Curve(self.shares, jnp).place_below(below), jnp)[..., 0]

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        free = self.domain.release(np.clip(x[:, None], *self.domain.ends), np)
        last = self.shares.shape[-1] - 1
        place = np.clip(self.grid.place_of(free, np), 0, last)
        below = Curve(self.shares, np).share_below(place)[:, 0]
        above = Curve(self.shares[:, ::-1], np).share_below(last - place)[:, 0]
        return np.where(below < above, below, 1 - above), np.where(below < above, 1 - below, above)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        return self._points(Curve(self.shares, np), below[:, None])[:, 0]

    def _central(self, level: Numbers) -> tuple[Numbers, Numbers]:
        ends = self._points(Curve(self.shares, np), np.stack([1 - level, 1 + level], -1) / 2)
        return ends[:, 0], ends[:, 1]

    def _shortest(self, level: Numbers) -> tuple[Numbers, Numbers]:
        curve, spare = Curve(self.shares, np), 1 - level

        def lower_end_is_higher(below: Numbers) -> Numbers:
            places = curve.place_below(np.stack([below, below + level], -1))
            heights = self._log_density(curve, places)
            return heights[:, 0] > heights[:, 1]

        level_ends = _turning_point(lower_end_is_higher, spare)
        # The density may be highest at an end of the domain, and then the interval starts there.
        tails = np.stack([0 * spare, spare, level_ends], -1)
        lower = self._points(curve, tails)
        upper = self._points(curve, 1 - (spare[:, None] - tails))
        best = np.arange(len(level)), (upper - lower).argmin(-1)
        return lower[best], upper[best]

    def _points(self, curve: Curve, below: Numbers) -> Numbers:
        low, high = self.domain.ends
        inside = self._value(curve.place_below(below), np)
        return np.where(below <= 0, low, np.where(below >= 1, high, inside))

    def _value(self, place: Numbers, xp: Any) -> Numbers:
        return self.domain.constrain(self.grid.at(place, xp), xp)

    def _log_density(self, curve: Curve, place: Numbers) -> Numbers:
        xp = curve.xp
        per_free = curve.density(place) / self.grid.spacing(place, xp)
        return xp.log(per_free) - self.domain.log_slope(self.grid.at(place, xp), xp)

    def _counting(self, size: int) -> Array:
        return jnp.broadcast_to(jnp.arange(size, dtype=float), (*self.batch_shape, size))

    def _gaps(self) -> tuple[Array, Array, Array]:
        """A middle value, a unit, and the nodes' distances in units, lest squares overflow."""
        middle = self.domain.constrain(self.grid.centre)
        unit = self.grid.scale * jnp.exp(self.domain.log_slope(self.grid.centre))
        gaps = (self._value(self._counting(self.shares.shape[-1]), jnp) - middle) / unit
        return middle[..., 0], unit[..., 0], jnp.where(self.shares > 0, gaps, 0.0)

    def _guessed(self, terms: Array) -> Array:
        """The part of a moment past each end of the grid. NaN where that is too much to trust."""
        rest = beyond(terms)
        trusted = rest <= _GUESSED_SHARE * terms.sum(-1, keepdims=True)
        # Towards a finite end no moment can diverge.
        return jnp.where(trusted, rest, np.where(self.domain.unbounded, np.nan, 0.0))


def _turning_point(is_past: Callable[[Numbers], Numbers], high: Numbers) -> Numbers:
    middle = high / 2
    for halvings in range(2, 20):
        middle = middle + np.where(is_past(middle), -high, high) / 2**halvings
    return middle
