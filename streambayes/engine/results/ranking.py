"""Chooses and orders the rows of a snapshot, for `--parameter`, `--sort` and `--top`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine.keys.ordering import sort_order
from streambayes.errors import UsageError
from streambayes.io.arrays import from_numpy
from streambayes.io.columns.names import find_column, require_column
from streambayes.spelling import opt


@dataclass(frozen=True)
class Ranking:
    """Which rows of a snapshot to show, and in what order. A key is ranked by its first row."""

    parameters: Sequence[str] = ()
    sort: str | None = None
    top: int | None = None

    def __post_init__(self) -> None:
        if self.top is not None and not (isinstance(self.top, Integral) and self.top > 0):
            raise UsageError(f"{opt.top} is {self.top}, but it takes a number of keys from 1 up.")

    @classmethod
    def of(cls, parameter: str | Sequence[str] | None, sort: str | None, top: int | None) -> Self:
        """Return the ranking that a caller's arguments ask for."""
        return cls([parameter] if isinstance(parameter, str) else parameter or (), sort, top)

    def order(self, names: Sequence[str]) -> tuple[str, bool] | None:
        """Return the column to sort by, and whether the largest comes first."""
        if self.sort is None and self.top is None:
            return None
        found = re.fullmatch(r"(?is)(-?)(.*?)(?:[: ](asc|desc))?", self.sort or "mean")
        assert found
        column = require_column(
            found[2], [name for name in names if name != "parameter"], "result column"
        )
        if found[1] or found[3]:
            return column, (found[3] or "desc").lower() == "desc"
        return column, column not in key_names(names)

    def apply(self, snapshot: pa.Table, *, may_lack: bool = False) -> pa.Table:
        """Return the rows. With `may_lack`, an absent parameter may be a category still to come."""
        order = self.order(snapshot.column_names)
        if not len(snapshot) or not (order or self.parameters):
            return snapshot
        names = parameter_names(snapshot)
        wanted = [
            name for name in self.parameters if not may_lack or find_column(name, names) is not None
        ]
        if self.parameters and not wanted:
            return snapshot.slice(0, 0)
        kept = [names.index(require_column(name, names, "parameter")) for name in wanted]
        rows = np.arange(len(snapshot)).reshape(-1, len(names))[:, kept or slice(None)]
        if order:
            values = snapshot[order[0]].take(from_numpy(rows[:, 0])).combine_chunks()
            rows = rows[sort_order([values], falling=order[1])[: self.top]]
        return snapshot.take(from_numpy(rows.ravel()))


def key_names(names: Sequence[str]) -> list[str]:
    """Return the key and window columns among a snapshot's."""
    return [name for name in names[: names.index("parameter")] if name != "snapshot"]


def parameter_names(snapshot: pa.Table) -> list[str]:
    names: list[str] = pc.unique(snapshot["parameter"]).to_pylist()
    return names
