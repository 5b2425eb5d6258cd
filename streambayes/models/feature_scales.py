"""Where a key's features lie and how they spread, and the weak prior that this gives."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.triangular import safe_sqrt
from streambayes.inference.expansion import Frame, Rows
from streambayes.inference.inline import stored
from streambayes.models.outliers import find_outliers
from streambayes.pytree import Pytree, static

_LEVEL_SD, _SLOPE_SD = 10.0, 5.0
_OUTLIER_DOUBLINGS = 3


class Scales(Pytree):
    """Sums over the rows at their weights: of the features less `origin`, and of the offsets.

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

    def added(self, rows: Rows, span: tuple[Array, Array], fade: Array) -> Self:
        """The sums multiplied by `fade`, with the rows that have a weight added to them.

        `span` bounds the latest rows, whatever their weights. A feature that is an outlier among
        those counts as their median, since the sd that it gave would make the prior strong.
        """
        features = rows.design[int(self.intercept) :]
        median, finest, is_outlier = find_outliers(features, *span, _OUTLIER_DOUBLINGS)
        is_unused = is_outlier | (rows.weights == 0)[None]
        features = stored(jnp.where(is_unused, median[:, None], features))
        scales = self.replace(
            count=fade * self.count + rows.weights.sum(),
            totals=fade * self.totals + features @ rows.weights,
            squares=fade * self.squares + features**2 @ rows.weights,
            offsets=fade * self.offsets + rows.offsets @ rows.weights,
        )
        # A spread that faded to nothing would leave a slope with no prior. So a feature that has
        # stopped varying keeps its spread, and another has at least that of its finest step.
        least = jnp.where(
            finest < jnp.inf, finest**2 / (2 * len(rows.weights)), self._spreads() ** 2
        )
        lacking = jnp.maximum(least - scales._variances(), 0)
        return scales.replace(squares=scales.squares + lacking * scales.count)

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
        return safe_sqrt(jnp.maximum(self._variances(), 0))

    def _variances(self) -> Array:
        """About the mean, or without an intercept about 0."""
        means, squares = self.totals / or_one(self.count), self.squares / or_one(self.count)
        return jnp.asarray(squares - means**2 if self.intercept else squares)
