"""The count of rows by what became of them."""

from dataclasses import dataclass
from enum import IntEnum
from operator import add, sub

import numpy as np
from numpy.typing import NDArray

Outcomes = NDArray[np.int8]
"""The `Outcome` of each row of a batch."""


class Outcome(IntEnum):
    """What became of one row, in the order of the fields of `Counts`."""

    USED, MISSING, FILTERED, REJECTED, LATE, DUPLICATE = range(6)


@dataclass(frozen=True)
class Counts:
    """The number of rows read, by what became of them. Every row is in exactly one count.

    Counts can be added and subtracted. When printed, `late` and `duplicate` are left out if zero.

    Args:
        used: Rows that updated an estimate.
        missing: Rows that lack a value which the model needs.
        filtered: Rows that `where` left out.
        rejected: Rows that could not be used, such as those with text in place of a number.
        late: Rows that arrived after the allowed lateness.
        duplicate: Rows that had been taken in before: sent or read again, or with a known `id`.

    Example:
        >>> print(Counts(used=1200, missing=3) + Counts(rejected=1))
        1,204 read = 1,200 used + 3 missing + 0 filtered + 1 rejected
    """

    used: int = 0
    missing: int = 0
    filtered: int = 0
    rejected: int = 0
    late: int = 0
    duplicate: int = 0

    @property
    def read(self) -> int:
        """The number of rows read, which is the sum of all the counts."""
        return sum(vars(self).values())

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(*map(sub, vars(self).values(), vars(other).values()))

    def __str__(self) -> str:
        shown = {n: c for n, c in vars(self).items() if c or n not in ("late", "duplicate")}
        parts = " + ".join(f"{count:,} {name}" for name, count in shown.items())
        return f"{self.read:,} read = {parts}"
