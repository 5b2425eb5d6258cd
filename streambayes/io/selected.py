"""What a selection makes of a batch, and of one whose rows have different schemas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.io.arrays import Mask, Positions, from_numpy
from streambayes.io.faults import Fault
from streambayes.io.numerals import Floats
from streambayes.io.times import Times


@dataclass(frozen=True)
class Selected:
    """One batch, ready for a model.

    Numbers and times are NaN where missing or faulty, and may be read-only views. A filtered row
    has no time. `kept` is None without a filter, and true where the filter itself fails, so that
    every fault is in a kept row. A row may be in more than one fault.
    """

    keys: list[pa.Array]
    numbers: list[Floats]
    labels: list[pa.Array]
    kept: Mask | None
    faults: list[Fault]
    times: Times | None = None


def interleaved(parts: Sequence[tuple[Selected, Positions]]) -> Selected:
    """One selection from several, each with the positions that its rows are to have."""
    from streambayes.io.key_text import in_one_type

    each = [selected for selected, _ in parts]
    places = np.concatenate([positions for _, positions in parts])
    order = np.empty_like(places)
    order[places] = np.arange(len(places))

    def values(pieces: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate(pieces)[order]

    def words(pieces: Sequence[pa.Array]) -> pa.Array:
        return pa.concat_arrays(in_one_type(pieces)).take(from_numpy(order))

    masks = [one.kept for one in each if one.kept is not None]
    clocks = [one.times for one in each if one.times is not None]
    dated = next((clock.dated for clock in clocks if clock.dated is not None), None)
    return Selected(
        list(map(words, zip(*(one.keys for one in each), strict=True))),
        list(map(values, zip(*(one.numbers for one in each), strict=True))),
        list(map(words, zip(*(one.labels for one in each), strict=True))),
        values(masks) if masks else None,
        [replace(fault, rows=at[fault.rows]) for one, at in parts for fault in one.faults],
        Times(values([clock.values for clock in clocks]), dated) if clocks else None,
    )
