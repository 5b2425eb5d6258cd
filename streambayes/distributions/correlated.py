"""What the distributions that hold a location and a Cholesky factor have in common."""

import dataclasses
from typing import Any, Self

import numpy as np
from jax import Array

from streambayes.distributions.arguments import checked_numbers
from streambayes.distributions.arrays import Numbers, as_numbers, is_traced
from streambayes.distributions.joint import Joint
from streambayes.errors import UsageError
from streambayes.precision import as_float64


class Correlated(Joint):
    """One distribution, with a vector `loc` and a lower triangular `chol`. `vmap` makes many.

    An entry about which nothing is known has NaN in `loc` and along its row of `chol`.
    """

    loc: Numbers
    chol: Numbers

    def __post_init__(self) -> None:
        fields = [field.name for field in dataclasses.fields(self)]
        self._settle(**{name: as_numbers(getattr(self, name)) for name in fields})
        if self.loc.ndim != 1 or not self.loc.size:
            raise UsageError(
                f"loc has shape {self.loc.shape}, but must be a vector. For many, use jax.vmap."
            )
        if self.chol.shape != (square := self.loc.shape * 2):
            raise UsageError(f"chol has shape {self.chol.shape}, but must be {square}.")
        for name in ("loc", "chol"):
            checked_numbers(name, getattr(self, name), missing=True)
        if not is_traced(self.chol) and (np.abs(np.triu(self.chol, 1)) > 0).any():
            raise UsageError(
                "chol must be lower triangular. For a covariance, use Gaussian.from_cov."
            )

    @classmethod
    def _unchecked(cls, **fields: Array) -> Self:
        """From results, which are right by construction and may be a batch."""
        return object.__new__(cls).replace(**fields)

    @property
    def size(self) -> int:
        """The length of `loc`."""
        if self.loc.ndim > 1:
            shape = self.loc.shape[:-1]
            raise UsageError(f"This is a batch of distributions, of shape {shape}. Use jax.vmap.")
        return len(self.loc)

    @staticmethod
    def _points(x: Any, length: int) -> Array:
        if (shape := (points := as_float64(x)).shape)[-1:] != (length,):
            raise UsageError(f"x has shape {shape}, but its last axis must have length {length}.")
        return points
