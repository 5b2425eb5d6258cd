"""Tails and intervals of a count with few enough outcomes to list."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.roots import first_true
from streambayes.distributions.univariate import Univariate

SLACK = 1e-12
"""A sum of probabilities this near a target, in relative terms, has reached it."""

_CELLS = 2**20
"""Tables are built for as many distributions at a time as fill this many cells."""


class Tabulated(Univariate):
    """A distribution on 0, 1, 2, … up to a last outcome."""

    discrete: ClassVar[bool] = True

    @abstractmethod
    def _last(self) -> Numbers:
        """The last outcome of each distribution, on the host."""

    @abstractmethod
    def _table(self) -> Numbers:
        """A row of probabilities for each distribution, padded with zeros, on the host."""

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        def tails(table: Numbers, rows: slice) -> Numbers:
            within = np.arange(table.shape[1]) <= x[rows, None]
            return (table * within).sum(1), (table * ~within).sum(1)

        below, above = self._by_table(tails)
        return np.where(below < above, below, 1 - above), np.where(below < above, 1 - below, above)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        def quantile(table: Numbers, rows: slice) -> Numbers:
            from_left = (table.cumsum(1) < below[rows, None] * (1 - SLACK)).sum(1)
            from_right = (table[:, :0:-1].cumsum(1) > above[rows, None] * (1 + SLACK)).sum(1)
            return np.where(below[rows] <= above[rows], from_left, from_right)

        return np.where(above == 0, self._last(), self._by_table(quantile))

    def _shortest(self, level: Numbers) -> tuple[Numbers, Numbers]:
        def shortest(table: Numbers, rows: slice) -> Numbers:
            size = table.shape[1]
            upto = table.cumsum(1)

            def masses(width: Numbers) -> Numbers:
                ends = np.minimum(np.arange(size) + width[:, None].astype(np.intp), size - 1)
                return np.take_along_axis(upto, ends, 1) - upto + table

            def enough(width: Numbers) -> Numbers:
                return masses(width).max(1) >= level[rows] * (1 - SLACK)

            width = first_true(enough, np.zeros(len(table)), np.full(len(table), size - 1.0))
            start = masses(width).argmax(1)
            return start, start + width

        lower, upper = self._by_table(shortest)
        return lower, upper

    def _by_table(self, answer: Callable[[Numbers, slice], Numbers]) -> Numbers:
        step = max(1, _CELLS // (int(self._last().max()) + 1))
        blocks = (slice(start, start + step) for start in range(0, self.batch_shape[0], step))
        return np.concatenate([answer(self._rows(rows)._table(), rows) for rows in blocks], axis=-1)
