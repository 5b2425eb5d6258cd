"""A density between evenly spaced nodes, its integral, and the inverse of that."""

import functools
from typing import Any

import numpy as np

from streambayes.distributions.arrays import Numbers

_STENCIL = 6
_TO_COEFFICIENTS = np.linalg.inv(np.vander(np.arange(_STENCIL))).T
_GAUSS_POINTS = (0.5 - 0.15**0.5, 0.5, 0.5 + 0.15**0.5)
_GAUSS_WEIGHTS = (5 / 18, 8 / 18, 5 / 18)


class Curve:
    """The density in proportion to `shares[..., i]` at place i, in the array library `xp`.

    Polynomials go through its fourth root. That is nearly as smooth as its logarithm in a tail,
    keeps it positive, and does not ring where it drops to 0. Places have a last axis of any length.
    """

    def __init__(self, shares: Numbers, xp: Any) -> None:
        self.xp, self._cells = xp, shares.shape[-1] - 1
        self._roots = xp.sqrt(xp.sqrt(shares))
        masses = sum(
            weight * _fourth(self._roots @ _reading(self._cells, point))
            for point, weight in zip(_GAUSS_POINTS, _GAUSS_WEIGHTS, strict=True)
        )
        self._upto = xp.concatenate([0 * shares[..., :1], xp.cumsum(masses, axis=-1)], axis=-1)
        self._total = self._upto[..., -1:]

    def density(self, place: Numbers) -> Numbers:
        cell = self._cell(place)
        return self._piece(cell)(place - cell) / self._total

    def share_below(self, place: Numbers) -> Numbers:
        cell = self._cell(place)
        within = _integral(self._piece(cell), place - cell)
        return (self.xp.take_along_axis(self._upto, cell, -1) + within) / self._total

    def place_below(self, share: Numbers) -> Numbers:
        """The inverse of `share_below`."""
        xp, mass = self.xp, share * self._total
        cell = (self._upto[..., None, 1:-1] < mass[..., None]).sum(-1)
        start, stop = (xp.take_along_axis(self._upto, cell + side, -1) for side in (0, 1))
        piece, wanted = self._piece(cell), mass - start
        part = wanted / xp.maximum(stop - start, 1e-300)
        for _ in range(4):
            step = (wanted - _integral(piece, part)) / xp.maximum(piece(part), 1e-300)
            part = xp.clip(part + step, 0, 1)
        return cell + part

    def _cell(self, place: Numbers) -> Numbers:
        return self.xp.clip(self.xp.floor(place), 0, self._cells - 1).astype(int)

    def _piece(self, cell: Numbers) -> Any:
        """The unscaled density as a function of the distance into `cell`."""
        xp = self.xp
        first = _first_node(cell, self._cells, xp)
        near = [xp.take_along_axis(self._roots, first + k, -1) for k in range(_STENCIL)]
        coefficients = xp.moveaxis(xp.stack(near, axis=-1) @ _TO_COEFFICIENTS, -1, 0)

        def piece(part: Numbers) -> Numbers:
            x = cell - first + part
            return _fourth(functools.reduce(lambda total, c: total * x + c, coefficients))

        return piece


def _first_node(cell: Numbers, cells: int, xp: Any) -> Numbers:
    return xp.clip(cell - (_STENCIL // 2 - 1), 0, cells + 1 - _STENCIL)


@functools.cache
def _reading(cells: int, part: float) -> Numbers:
    """The matrix from values at the nodes to values `part` of the way into each cell."""
    matrix = np.zeros((cells + 1, cells))
    for cell in range(cells):
        first = _first_node(cell, cells, np)
        powers = np.vander([cell - first + part], _STENCIL)[0]
        matrix[first : first + _STENCIL, cell] = _TO_COEFFICIENTS @ powers
    return matrix


def _integral(piece: Any, part: Numbers) -> Numbers:
    pairs = zip(_GAUSS_POINTS, _GAUSS_WEIGHTS, strict=True)
    return part * sum(weight * piece(point * part) for point, weight in pairs)


def _fourth(x: Numbers) -> Numbers:
    square = x * x
    return square * square
