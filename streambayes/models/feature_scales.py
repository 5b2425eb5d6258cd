"""Where a key's features lie and how they spread, and the weak prior that this gives."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.triangular import safe_sqrt
from streambayes.inference.expansion import Frame
from streambayes.pytree import Pytree, static

_LEVEL_SD, _SLOPE_SD = 10.0, 5.0


class Scales(Pytree):
    """Sums over all rows, which never fade: of the features less `origin`, and of the offsets.

    A fit is to the features less the origin, so that a timestamp loses no digits. The origin is
    the smallest of a feature's first values, which costs none either, or 0 without an intercept.
    """

    count: Numbers
    origin: Numbers
    totals: Numbers
    squares: Numbers
    offsets: Numbers
    intercept: bool = static()

    @classmethod
    def empty(cls, width: int, intercept: bool) -> Self:
        origin, totals, squares = np.zeros((3, width))
        return cls(np.zeros(()), origin, totals, squares, np.zeros(()), intercept)

    def anchored(self, table: Array, present: Numbers) -> Self:
        """With an origin from these rows, features first, if it has seen none before."""
        if not self.intercept:
            return self

        def nearer(origin: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
            x, is_present = row
            return jnp.where(is_present & (jnp.abs(x) < jnp.abs(origin)), x, origin), None

        def smallest() -> Array:
            features = table[:, : len(self.origin)]
            rows = features, jnp.broadcast_to(present, len(features))
            return lax.scan(nearer, features[0], rows)[0]

        return self.replace(origin=lax.cond(self.count == 0, smallest, lambda: self.origin))

    def design(self, features: Array) -> Array:
        """A column for each row of features."""
        if not self.intercept:
            return features.T
        return jnp.vstack([jnp.ones(len(features)), features.T - self.origin[:, None]])

    def added(self, design: Array, offsets: Array, new: Array) -> Self:
        first, new = int(self.intercept), new.astype(np.float64)
        return self.replace(
            count=self.count + new @ new,
            totals=self.totals + (design @ new)[first:],
            squares=self.squares + (design**2 @ new)[first:],
            offsets=self.offsets + offsets @ new,
        )

    def weak_prior(self) -> tuple[Array, Array, Frame]:
        """The default prior's root and target, and a frame at its mode in the features' scales."""
        spreads = or_one(self._spreads())
        zeros, count = jnp.zeros(len(spreads)), or_one(self.count)
        if not self.intercept:
            return jnp.diag(spreads / _LEVEL_SD), zeros, Frame(zeros, jnp.diag(1 / spreads))
        means, mode = self.totals / count, jnp.append(-self.offsets / count, zeros)
        slopes = jnp.hstack([zeros[:, None], jnp.diag(spreads / _SLOPE_SD)])
        root = jnp.vstack([jnp.append(1.0, means) / _LEVEL_SD, slopes])
        centred = jnp.hstack([-means[:, None], jnp.eye(len(means))]) / spreads[:, None]
        return root, mode / _LEVEL_SD, Frame(mode, jnp.vstack([jnp.append(1.0, zeros), centred]))

    def unshifted(self, matrix: Array) -> Array:
        """From a row for each coefficient of a fit, to one for each of the model's."""
        if not self.intercept:
            return matrix
        return jnp.vstack([matrix[0] - self.origin @ matrix[1:], matrix[1:]])

    def open_at(self, features: Array) -> Array:
        """For each row, whether η needs a slope for which the default prior has no scale."""
        unseen = (self._spreads() == 0)[None] & (features != self.origin[None])
        return jnp.asarray(unseen.any(-1) | (self.count == 0))

    def open_coefficients(self) -> Array:
        level = [self.open_at(jnp.zeros((1, len(self.origin))))] * self.intercept
        return jnp.concatenate([*level, self._spreads() == 0])

    def _spreads(self) -> Array:
        means, squares = self.totals / or_one(self.count), self.squares / or_one(self.count)
        return safe_sqrt(jnp.maximum(squares - means**2, 0) if self.intercept else squares)
