"""The posterior mode of a generalised linear model, from its latest rows and a summary of the rest.

The summary of rows that have been let go is an expansion of their loss about one point.

Each Newton step is taken in the frame that the last one made white. So the curvature that is
factored is near the identity whatever the features' units, and squaring them costs no digits.
"""

from abc import ABC, abstractmethod
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.inference.compilation import combine_rows, gram, inverse_cholesky, matmul
from streambayes.pytree import Pytree

_MAX_STEPS = 200
_SAFE_MOVE = 1.5
"""A Newton step that moves no η further lowers the loss, since eˣ − 1 − x < x² up to 1.79."""
_SATURATED = 700
"""Past this η a row has no curvature that float64 can hold."""
_NEARLY_WHITE = 4


class DesignRows(Pytree):
    """Rows of a regression that are held whole, with a column of `design` for each."""

    design: Array
    values: Array
    offsets: Array
    weights: Array

    def predictors(self, coefficients: Array) -> Array:
        """Each row's linear predictor, η = offset + coefficientsᵀ · column."""
        return self.offsets + combine_rows(coefficients, self.design)


class AffineFrame(Pytree):
    """A system of coordinates u, in which the coefficients are point + uᵀ · basis."""

    point: Numbers
    basis: Numbers

    def compose(self, inner: Self) -> Self:
        """Return the frame that is `inner` in these coordinates."""
        point = self.point + inner.point @ self.basis
        return type(self)(point, matmul(inner.basis, self.basis))

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls(np.zeros(size), np.eye(size))


class Quadratic(Pytree):
    """A quadratic loss, by its value and derivatives at the origin of a frame."""

    loss: Numbers
    slope: Numbers
    curvature: Numbers

    @staticmethod
    def flat(size: int) -> "Quadratic":
        return Quadratic(np.zeros(()), np.zeros(size), np.zeros((size, size)))

    def shift(self, step: Array) -> Self:
        """Move the expansion to the point `step`, in the same basis."""
        change = self.curvature @ step
        return self.replace(
            loss=self.loss + step @ (self.slope + change / 2), slope=self.slope + change
        )

    def rebase(self, basis: Array) -> Self:
        """Express the expansion in another basis, about the same point."""
        curvature = matmul(basis, matmul(basis, self.curvature).T)
        return self.replace(slope=basis @ self.slope, curvature=curvature)

    def scale(self, weight: Numbers) -> Self:
        """Weight every row by `weight`."""
        scaled: Self = jax.tree.map(lambda total: weight * total, self)
        return scaled

    def __add__(self, other: Self) -> Self:
        total: Self = jax.tree.map(jnp.add, self, other)
        return total


class LossExpansion(Quadratic, ABC):
    """The Taylor expansion of some rows' loss, to second order, at the origin of a frame.

    The loss is minus the log likelihood.

    A subclass gives the likelihood of a row. Every field is a sum over the rows.
    """

    @staticmethod
    @abstractmethod
    def losses(predictors: Array, values: Array) -> Array:
        """Each row's loss, whose third derivative in η must be no larger than its second."""

    @staticmethod
    @abstractmethod
    def derivatives(predictors: Array, values: Array) -> tuple[Array, Array]:
        """The first and second derivatives of each row's loss in η."""

    @classmethod
    @abstractmethod
    def empty(cls, size: int) -> Self:
        """The expansion of no rows, for so many coefficients."""

    @classmethod
    @abstractmethod
    def from_rows(cls, rows: DesignRows, frame: AffineFrame) -> Self:
        """Expand the loss of `rows` at the origin of `frame`."""

    @property
    def quadratic(self) -> Quadratic:
        return Quadratic(self.loss, self.slope, self.curvature)

    def curvature_change(self, step: Array) -> Numbers:
        """Roughly how much the log of the curvature changes over a step."""
        return 0.0

    def is_refuted(self, coefficients: Array) -> Numbers:
        """Whether the rows' true loss here is provably far from `loss`."""
        return False

    @classmethod
    def _sums(
        cls, rows: DesignRows, frame: AffineFrame
    ) -> tuple[tuple[Array, Array, Array], Array, Array]:
        """The fields of this class, the design in the frame, and each row's curvature."""
        predictors, design = rows.predictors(frame.point), matmul(frame.basis, rows.design)
        first, second = cls.derivatives(predictors, rows.values)
        loss, curvatures = rows.weights @ cls.losses(predictors, rows.values), rows.weights * second
        return (loss, design @ (rows.weights * first), gram(design, curvatures)), design, curvatures


class GlmPosterior(Pytree):
    """A posterior made of a normal prior, the `folded` rows' expansion and some whole rows.

    The prior's loss is ½ ‖root · coefficients − target‖². `folded` is expanded in `frame`, and the
    methods take and return frames in the coordinates of that one.
    """

    root: Array
    target: Array
    frame: AffineFrame
    folded: LossExpansion
    rows: DesignRows
    adjustment: Quadratic | None = None
    """A further term of the loss, also in `frame`."""

    def find_mode(
        self, tolerance: float, start: AffineFrame | None = None
    ) -> tuple[AffineFrame, Array]:
        """Take Newton steps until one moves no η by `tolerance`.

        Return the last frame, which is white under the posterior and has no gradient, and whether
        the search converged.
        """
        problem = lax.stop_gradient(self)

        def is_active(carry: tuple[AffineFrame, Array, Array]) -> Array:
            _, move, steps = carry
            return (move >= tolerance) & (steps < _MAX_STEPS)

        def advance(carry: tuple[AffineFrame, Array, Array]) -> tuple[AffineFrame, Array, Array]:
            at, _, steps = carry
            step, white = problem._newton_step(at)
            move = problem._largest_move(at, step)
            step *= problem._step_fraction(at, step, move)
            skew = jnp.abs(jnp.log(white.diagonal())).max() > jnp.log(_NEARLY_WHITE)
            following = AffineFrame(at.point + step, matmul(white, at.basis))
            return following, jnp.where(skew, jnp.inf, move), steps + 1

        first: Any = start or AffineFrame.identity(len(self.target)), jnp.inf, 0
        found, move, _ = lax.while_loop(is_active, advance, first)
        return found, move < tolerance

    def polish(self, near: AffineFrame) -> AffineFrame:
        """Take two more steps, which give the mode and its curvature all digits and a gradient."""

        def advance(at: AffineFrame, _: None) -> tuple[AffineFrame, None]:
            step, white = self._newton_step(at)
            return AffineFrame(at.point + step, matmul(white, at.basis)), None

        return lax.scan(advance, near, length=2)[0]

    def loss(self, point: Array) -> Numbers:
        """Minus the log posterior density at a point, up to a constant."""
        coefficients, rows = self.frame.point + point @ self.frame.basis, self.rows
        residuals = self.root @ coefficients - self.target
        whole = rows.weights @ self.folded.losses(rows.predictors(coefficients), rows.values)
        adjustment = self.adjustment.shift(point).loss if self.adjustment else 0.0
        return residuals @ residuals / 2 + self.folded.shift(point).loss + whole + adjustment

    def _newton_step(self, at: AffineFrame) -> tuple[Array, Array]:
        """The step, and what whitens the curvature in the frame `at`."""
        frame = self.frame.compose(at)
        folded = self.folded.shift(at.point).rebase(at.basis)
        total = (folded + self.folded.from_rows(self.rows, frame)).quadratic
        if self.adjustment:
            total += self.adjustment.shift(at.point).rebase(at.basis)
        prior = matmul(frame.basis, self.root.T)
        white = inverse_cholesky(total.curvature + matmul(prior, prior.T))
        slope = total.slope + prior @ (self.root @ frame.point - self.target)
        return -((white @ slope) @ white) @ at.basis, white

    def _largest_move(self, at: AffineFrame, step: Array) -> Array:
        """The most that a step moves any η, beyond what leaves its row saturated."""
        moves = jnp.abs(combine_rows(step @ self.frame.basis, self.rows.design))
        depths = jnp.abs(self.rows.predictors(self.frame.compose(at).point)) - _SATURATED
        furthest = (moves - jnp.maximum(depths, 0) / 2).max()
        return jnp.maximum(furthest, self.folded.shift(at.point).curvature_change(step))

    def _step_fraction(self, at: AffineFrame, step: Array, move: Array) -> Array:
        """How much of a step to take: it is halved until it is safe, or lowers the loss."""

        def unsafe(carry: tuple[Array, Array]) -> Array:
            share, lower = carry
            return (share * move > _SAFE_MOVE) & ~lower

        def tried(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            share, _ = carry
            before, after = lax.map(self.loss, jnp.stack([at.point, at.point + share * step]))
            return jnp.where(after < before, share, share / 2), after < before

        share: Array = lax.while_loop(unsafe, tried, (jnp.ones(()), jnp.zeros((), bool)))[0]
        return share
