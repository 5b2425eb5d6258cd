"""The record of rows that could not be turned into what a model needs."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streambayes.io.arrays import Mask, Positions, as_text, from_numpy, plain


@dataclass(frozen=True)
class Fault:
    """Rows with one problem, worded to follow the value: "x is 'abc', which is not a number"."""

    column: str
    rows: Positions
    values: pa.Array
    problem: str
    advice: str = ""
    """Whole sentences to follow the problem."""


def faults_at(bad: Mask, column: str, array: pa.Array, problem: str) -> list[Fault]:
    """The fault of the `bad` rows of `array`, if there are any."""
    if not bad.any():
        return []
    rows = np.flatnonzero(bad)
    return [Fault(column, rows, as_text(plain(array).take(from_numpy(rows))), problem)]


def among(faults: list[Fault], kept: Mask) -> list[Fault]:
    """The part of each fault that lies in the `kept` rows."""
    return [
        replace(f, rows=f.rows[inside], values=f.values.filter(from_numpy(inside)))
        for f in faults
        if (inside := kept[f.rows]).any()
    ]
