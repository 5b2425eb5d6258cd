"""The location and spread of a key's features, and the weak default prior that they give."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.linalg import safe_sqrt
from streambayes.inference.compilation import combine_rows, materialise
from streambayes.inference.glm import AffineFrame, DesignRows
from streambayes.models.core.outliers import find_outliers
from streambayes.pytree import Pytree, static

_LEVEL_SD, _SLOPE_SD = 10.0, 5.0
_OUTLIER_DOUBLINGS = 3
_MAX_EMPHASIS = 10.0


class FeatureScales(Pytree):
    """Weighted sums over the rows: of the features less `origin`, and of the offsets.

    A fit is to the features less the origin, so that a timestamp loses no digits. The origin is the
    smallest of a feature's first values, which costs none either, or 0 without an intercept.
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

    def with_origin(self, table: Array, present: Numbers) -> Self:
        """Take the origin from these rows, which start with the features, unless one is set."""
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
        """Return the design matrix, with a column for each row of features."""
        if not self.intercept:
            return features.T
        return jnp.vstack([jnp.ones(len(features)), features.T - self.origin[:, None]])

    def add(self, rows: DesignRows, span: tuple[Array, Array], fade: Array) -> Self:
        """Multiply the sums by `fade`, and add the rows that have a weight.

        `span` bounds the latest rows, whatever their weights. A feature that is an outlier among
        those counts as their median, since the sd that it gave would make the prior strong.
        """
        features = rows.design[int(self.intercept) :]
        median, finest, is_outlier = find_outliers(features, *span, _OUTLIER_DOUBLINGS)
        is_unused = is_outlier | (rows.weights == 0)[None]
        features = materialise(jnp.where(is_unused, median[:, None], features))
        scales = self.replace(
            count=fade * self.count + rows.weights.sum(),
            totals=fade * self.totals + features @ rows.weights,
            squares=fade * self.squares + features**2 @ rows.weights,
            offsets=fade * self.offsets + rows.offsets @ rows.weights,
        )
        # A spread that faded to nothing would leave a slope with no prior. So a feature that has
        # stopped varying keeps its spread, and another has at least that of its finest step.
        of_step = finest**2 / (2 * len(rows.weights))
        least = jnp.where(finest < jnp.inf, of_step, self._spreads() ** 2)
        lacking = jnp.maximum(least - scales._variances(), 0)
        return scales.replace(squares=scales.squares + lacking * scales.count)

    def weak_prior(self) -> tuple[Array, Array, AffineFrame]:
        """Return the default prior's root and target, and a frame at its mode in these scales."""
        spreads = or_one(self._spreads())
        zeros, count = jnp.zeros(len(spreads)), or_one(self.count)
        if not self.intercept:
            return jnp.diag(spreads / _LEVEL_SD), zeros, AffineFrame(zeros, jnp.diag(1 / spreads))
        means, mode = self.totals / count, jnp.append(-self.offsets / count, zeros)
        slopes = jnp.hstack([zeros[:, None], jnp.diag(spreads / _SLOPE_SD)])
        root = jnp.vstack([jnp.append(1.0, means) / _LEVEL_SD, slopes])
        centred = jnp.hstack([-means[:, None], jnp.eye(len(means))]) / spreads[:, None]
        frame = AffineFrame(mode, jnp.vstack([jnp.append(1.0, zeros), centred]))
        return root, mode / _LEVEL_SD, frame

    def emphasis(self, design: Array) -> Array:
        """Return 1 for a row at the features' means, and up to 10 for one that lies far out."""
        features = design[int(self.intercept) :]
        means = self.totals / or_one(self.count) * self.intercept
        standard = (features - means[:, None]) / or_one(self._spreads())[:, None]
        squares = combine_rows(jnp.ones(len(features)) / len(features), standard**2)
        return jnp.fmin(1 + squares, _MAX_EMPHASIS)

    def unshift(self, matrix: Array) -> Array:
        """Convert a matrix with a row for each coefficient of a fit to the features' own origin."""
        if not self.intercept:
            return matrix
        return jnp.vstack([matrix[0] - self.origin @ matrix[1:], matrix[1:]])

    def is_unscaled_at(self, features: Array) -> Array:
        """Flag the rows whose η needs a slope for which the default prior has no scale."""
        unseen = (self._spreads() == 0)[None] & (features != self.origin[None])
        return jnp.asarray(unseen.any(-1) | (self.count == 0))

    def unscaled_coefficients(self) -> Array:
        """Flag the coefficients for which the default prior has no scale yet."""
        level = [self.is_unscaled_at(jnp.zeros((1, len(self.origin))))] * self.intercept
        return jnp.concatenate([*level, self._spreads() == 0])

    def _spreads(self) -> Array:
        return safe_sqrt(jnp.maximum(self._variances(), 0))

    def _variances(self) -> Array:
        """Return each feature's variance about its mean or, without an intercept, about 0."""
        means, squares = self.totals / or_one(self.count), self.squares / or_one(self.count)
        return jnp.asarray(squares - means**2 if self.intercept else squares)
