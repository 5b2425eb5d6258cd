"""Why rows were refused, put into words only when someone asks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine.counts import BadRow
from streambayes.io.arrays import Mask, Positions, as_text
from streambayes.io.escaping import printable
from streambayes.io.faults import Fault

_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class Refusal:
    """Like a `Fault`, with the whole rest of the sentence after the value."""

    column: str
    rows: Positions
    values: pa.Array
    ending: str
    late: bool = False
    kind: type[BadRow] = BadRow

    @classmethod
    def of(cls, fault: Fault, advice: str = "") -> Self:
        ending = f"which {fault.problem.removesuffix('.')}. {advice or fault.advice}"
        return cls(fault.column, fault.rows, fault.values, ending)


def bad_rows(refusals: list[Refusal], kept: Mask | None, offset: int) -> Iterator[BadRow]:
    """In the order of the rows, each with the first reason found."""
    if not refusals:
        return
    rows = np.concatenate([refusal.rows for refusal in refusals])
    owners = np.repeat(np.arange(len(refusals)), [len(refusal.rows) for refusal in refusals])
    values = pa.concat_arrays([as_text(refusal.values) for refusal in refusals])
    for i in np.unique(rows, return_index=True)[1].tolist():
        if kept is None or kept[rows[i]]:
            refusal, value = refusals[owners[i]], values[i].as_py() or ""
            shown = printable(value[:_SHOWN_CHARACTERS]) + "…" * (len(value) > _SHOWN_CHARACTERS)
            if not (refusal.late or pa.types.is_floating(refusal.values.type)):
                shown = f"'{shown}'"
            reason = f"{refusal.column} is {shown}, {refusal.ending.strip()}"
            yield refusal.kind(offset + int(rows[i]), refusal.column, value, reason)
