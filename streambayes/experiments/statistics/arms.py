"""The statistics of one metric in some arms, which are all that the tests need of the data."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats


@dataclass(frozen=True)
class ArmStatistics:
    """Arrays with an entry for each arm. What does not exist is NaN."""

    n: Floats
    mean: Floats
    variance: Floats
    """The variance of one unit."""
    nonzero: Floats
    """How many units have a value other than 0."""
    binary: Mask
    """Whether every unit, here and in the arms that this is compared with, has 0 or 1."""
    signed: Mask
    """Whether a unit may be below 0, here or in those arms."""
    shared: Floats
    """The variance of an error in the mean that is common to those arms, as CUPED's is."""
    magnitude: Floats
    """The mean of the units' absolute values. Infinite where a summary gives no clue to it."""

    @property
    def mean_variance(self) -> Floats:
        """The square of the mean's standard error."""
        return self.variance / self.n + self.shared

    def __len__(self) -> int:
        return len(self.n)

    def __getitem__(self, which: NDArray[Any]) -> Self:
        return type(self)(*(values[which] for values in vars(self).values()))

    def with_rows(self, which: NDArray[Any], other: Self) -> Self:
        """Return a copy in which some entries are those of `other`."""
        arrays = [values.copy() for values in vars(self).values()]
        for values, new in zip(arrays, vars(other).values(), strict=True):
            values[which] = new
        return type(self)(*arrays)


def any_in_group(mask: Mask, groups: Positions) -> Mask:
    """Say for each entry whether the mask holds for any entry of its group."""
    return np.bincount(groups, mask)[groups] > 0
