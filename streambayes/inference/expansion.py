"""What is kept of a regression's rows once they are let go: their loss near one point."""

from abc import ABC, abstractmethod
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.inference.inline import combination, gram, product
from streambayes.pytree import Pytree


class Rows(Pytree):
    """A column of `design` for each row. Its predictor is η = offset + coefficientsᵀ · column."""

    design: Array
    values: Array
    offsets: Array
    weights: Array

    def predictors(self, coefficients: Array) -> Array:
        return self.offsets + combination(coefficients, self.design)


class Frame(Pytree):
    """Coordinates u, in which the coefficients are point + uᵀ · basis."""

    point: Numbers
    basis: Numbers

    def of(self, inner: Self) -> Self:
        """The frame that is `inner` in these coordinates."""
        point = self.point + inner.point @ self.basis
        return type(self)(point, product(inner.basis, self.basis))

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls(np.zeros(size), np.eye(size))


class Expansion(Pytree, ABC):
    """Minus the log likelihood of some rows, with two derivatives, at the origin of a frame.

    A subclass gives the likelihood of a row. Every field is a sum over the rows.
    """

    loss: Numbers
    slope: Numbers
    curvature: Numbers

    @staticmethod
    @abstractmethod
    def losses(predictors: Array, values: Array) -> Array:
        """Each row's loss, whose third derivative in η must be no larger than its second."""

    @staticmethod
    @abstractmethod
    def derivatives(predictors: Array, values: Array) -> tuple[Array, Array]:
        """The first and the second, in η."""

    @classmethod
    @abstractmethod
    def empty(cls, size: int) -> Self: ...

    @classmethod
    @abstractmethod
    def of(cls, rows: Rows, frame: Frame) -> Self: ...

    def moved(self, step: Array) -> Self:
        """The expansion about the point `step`, in the same basis."""
        bend = self.curvature @ step
        return self.replace(
            loss=self.loss + step @ (self.slope + bend / 2), slope=self.slope + bend
        )

    def rebased(self, basis: Array) -> Self:
        curvature = product(basis, product(basis, self.curvature).T)
        return self.replace(slope=basis @ self.slope, curvature=curvature)

    def reach(self, step: Array) -> Numbers:
        """Roughly how much the log of the curvature changes over a step."""
        return 0.0

    def is_refuted(self, coefficients: Array) -> Numbers:
        """Whether the rows' true loss here is provably far from `loss`."""
        return False

    def scaled(self, weight: Numbers) -> Self:
        scaled: Self = jax.tree.map(lambda total: weight * total, self)
        return scaled

    def __add__(self, other: Self) -> Self:
        total: Self = jax.tree.map(jnp.add, self, other)
        return total

    @classmethod
    def _sums(cls, rows: Rows, frame: Frame) -> tuple[tuple[Array, Array, Array], Array, Array]:
        """The fields of this class, the design in the frame, and each row's curvature."""
        predictors, design = rows.predictors(frame.point), product(frame.basis, rows.design)
        first, second = cls.derivatives(predictors, rows.values)
        loss, bends = rows.weights @ cls.losses(predictors, rows.values), rows.weights * second
        return (loss, design @ (rows.weights * first), gram(design, bends)), design, bends
