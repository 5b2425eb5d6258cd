"""Quantiles of many distributions at one level, read from polynomials through a few exact ones.

As a and b grow, the logit of a Beta(a, b) quantile has an asymptotic series in

    spread = √(1/a + 1/b)        lean = (b − a) / (a + b)

that holds however lopsided they are, and a gamma is the edge where the lean is 1. The series fails
at small counts, but the function stays smooth in these two. So their plane is cut into cells, and
a cell that is asked for gets a polynomial through exact answers at its Chebyshev points. It is
used only if its last terms have fallen to rounding. Every other row is solved exactly.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.host.roots import map_unique_rows

MIN_ROWS = 2048
"""With fewer rows, solving each is quicker than fitting the cells."""

_ROWS_AT_ONCE = 2**17
_ROWS_IN_CACHE = 2**13
_SPREADS = (0, 2**-6, 2**-4, 2**-3, 0.25, 0.5, 0.75, 1.125, 1.625, 2.25, 3, 4)
_BAND_OF_STEP = (np.searchsorted(_SPREADS, np.arange(257) / 64, "right") - 1).astype(np.uint8)
"""The band of each 64th of the spread, at which all bands begin."""
_POINTS = (8, 12, 18, 28)
"""Along each side of a cell, tried in turn."""
_ROUNDING = 1e-14

Patch = list[Numbers]
"""Entry [j][i, k, 0] is the coefficient of spreadⁱ · leanʲ, both from −1 to 1, in answer k."""


@dataclass(frozen=True)
class ChebyshevTable:
    """A costly function of one shape or two, read from piecewise polynomials if rows are many.

    `exact(*shapes, *settings)` gives `count` answers for each row. `flatten(answers, *shapes)` puts
    them on a log or logit scale, less what grows with the shapes, and `restore` undoes that.
    """

    exact: Callable[..., Numbers]
    count: int
    flatten: Callable[..., Numbers]
    restore: Callable[..., Numbers]

    def __call__(self, shapes: Sequence[Numbers], *settings: Numbers) -> Numbers:
        rows = len(shapes[0])
        if rows < MIN_ROWS or not all(map(_is_constant, settings)):
            return map_unique_rows(self.exact, *shapes, *settings)
        fixed = tuple(float(column[0]) for column in settings)
        blocks = [
            self._look_up([shape[start : start + _ROWS_AT_ONCE] for shape in shapes], fixed)
            for start in range(0, rows, _ROWS_AT_ONCE)
        ]
        answers = np.concatenate(blocks, axis=1) if blocks[1:] else blocks[0]
        if len(rest := np.flatnonzero(np.isnan(answers[0]))):
            answers[:, rest] = map_unique_rows(self.exact, *(c[rest] for c in (*shapes, *settings)))
        return answers

    def central_interval(self) -> Self:
        """Turn the table of a quantile, whose settings are its tails, into one of intervals."""

        def ends(*columns: Numbers) -> Numbers:
            *shapes, level = columns
            tails = (1 - level) / 2, (1 + level) / 2
            return np.concatenate([self.exact(*shapes, *tails), self.exact(*shapes, *tails[::-1])])

        return replace(self, exact=ends, count=2)

    def _look_up(self, shapes: Sequence[Numbers], fixed: tuple[float, ...]) -> Numbers:
        """Evaluate each row's polynomial. The result is NaN where its cell has none."""
        inverses = [1 / shape for shape in shapes]
        total = functools.reduce(np.add, inverses)
        spread = np.sqrt(total)
        lean = (inverses[0] - inverses[1]) / total if shapes[1:] else None
        cells = 2 * _BAND_OF_STEP.take((64 * np.fmin(spread, _SPREADS[-1])).astype(np.intp))
        if lean is not None:
            cells += lean > 0
        order = np.argsort(cells, kind="stable")
        starts = np.searchsorted(cells.take(order), np.arange(2 * len(_SPREADS) - 1, dtype="u1"))
        flat = np.full((self.count, len(spread)), np.nan)
        for cell in np.flatnonzero(np.diff(starts)).tolist():
            band, side = divmod(cell, 2)
            if (patch := _fit_patch(self, band, None if lean is None else side, fixed)) is None:
                continue
            low, high = _SPREADS[band : band + 2]
            for start in range(starts[cell], starts[cell + 1], _ROWS_IN_CACHE):
                rows = order[start : min(start + _ROWS_IN_CACHE, starts[cell + 1])]
                x = (spread.take(rows) - (low + high) / 2) * (2 / (high - low))
                y = None if lean is None else 2 * lean.take(rows) + (1 - 2 * side)
                for answers, values in zip(flat, _evaluate_patch(patch, x, y), strict=True):
                    answers[rows] = values
        return self.restore(flat, *shapes)


def _is_constant(column: Numbers) -> bool:
    return not column.strides[0] or bool((column == column[0]).all())


def _evaluate_patch(patch: Patch, x: Numbers, y: Numbers) -> Numbers:
    """Evaluate a cell's polynomial by Horner's rule.

    In a product of matrices, a row's last digit would depend on its position.
    """
    in_x = patch[0]
    if patch[1:]:
        in_x = np.zeros((*patch[0].shape[:2], len(x)))
        for coefficients in patch[:0:-1]:
            reached = in_x[: len(coefficients)]
            reached += coefficients
            reached *= y
        in_x += patch[0]
    total = np.zeros((in_x.shape[1], len(x)))
    for coefficient in in_x[:0:-1]:
        total += coefficient
        total *= x
    return total + in_x[0]


@functools.lru_cache(maxsize=1024)
def _fit_patch(
    function: ChebyshevTable, band: int, side: int | None, fixed: tuple[float, ...]
) -> Patch | None:
    """Fit one cell's polynomial, or return None if none is accurate enough.

    `side` is 1 where the lean is positive, and None for a single shape.
    """
    low, high = _SPREADS[band : band + 2]
    for count in _POINTS[(high > 0.1) + (high > 0.3) :]:
        points, to_series, to_powers = _chebyshev_basis(count)
        total = (low + (high - low) * (points[:, None] + 1) / 2) ** 2
        if side is None:
            shapes = [1 / total.ravel()]
        else:
            lean = (points[None] + (2 * side - 1)) / 2
            shapes = [(2 / (total * (1 + way * lean))).ravel() for way in (1, -1)]
        exact = function.exact(*shapes, *(np.full_like(shapes[0], value) for value in fixed))
        flat = function.flatten(exact, *shapes).reshape(len(exact), count, -1)
        # Beyond this the answers are near to underflow, and have lost digits.
        if not (size := np.abs(flat).max()) < 600:
            return None
        series = to_series @ flat if side is None else to_series @ flat @ to_series.T
        matters = np.abs(series).max(0) > _ROUNDING * max(size, 1)
        if matters[-2:].any() or (side is not None and matters[:, -2:].any()):
            continue
        # Terms are kept as a staircase, since each brings all the lower powers with it.
        matters[0, 0] = True
        kept = np.logical_or.accumulate(np.logical_or.accumulate(matters[::-1, ::-1]), axis=1)
        kept = kept[::-1, ::-1]
        powers = to_powers @ (series * kept[None])
        powers = powers if side is None else powers @ to_powers.T
        if np.abs(powers).sum((1, 2)).max() > 100 * max(size, 1):
            return None
        return [powers.T[j, :depth, :, None].copy() for j, depth in enumerate(kept.sum(0)) if depth]
    return None


@functools.cache
def _chebyshev_basis(count: int) -> tuple[Numbers, Numbers, Numbers]:
    """The points, and the matrices from values there to Chebyshev terms, and on to powers."""
    points = chebyshev.chebpts1(count)
    to_powers = np.zeros((count, count))
    for degree, unit in enumerate(np.eye(count)):
        to_powers[: degree + 1, degree] = chebyshev.cheb2poly(unit)
    return points, np.linalg.inv(chebyshev.chebvander(points, count - 1)), to_powers
