"""Notices counts that are running totals, such as a counter read once a second.

A model adds its rows up, so it would count the early events many times over. The test looks at how
each key's counts move from row to row, in the order of time if there is one, among the first rows.
"""

import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streambayes.engine.validate.terms import Terms
from streambayes.engine.validate.validator import ValidatedBatch
from streambayes.io.arrays import Positions, from_numpy, view_values
from streambayes.io.columns import key_text
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.inputs import COUNT, Input

_SAMPLE_ROWS = 1 << 14
_FEWEST_RISES = 8
_FEWEST_RISES_ALONE = 12
"""For a count without trials or an exposure, which a sorted file also shows rising."""
_RISES_PER_KEY = 3
_RISES_PER_FALL = 9
"""A counter falls now and then, when its process restarts."""


class RunningTotals:
    """Watches the counts of a model that takes any. Unless `is_quiet`, it logs what it finds."""

    def __init__(self, inputs: Sequence[Input], terms: Terms) -> None:
        given = {part.name: i for i, part in enumerate(inputs) if part.name in terms}
        value = inputs[0]
        self._size = next((name for name in ("trials", "exposure") if name in given), None)
        self._places = [0] if self._size is None else [0, given[self._size]]
        self._names = [term.column for i in self._places for term in terms.get(inputs[i].name, ())]
        self._room = _SAMPLE_ROWS if value.support == COUNT and value.labels is None else 0
        self._keys: list[list[pa.Array]] = []
        self._numbers: list[Floats] = []
        self._has_time = self.is_quiet = False
        self._next_look = 0

    @property
    def has_sizes(self) -> bool:
        """Whether trials or exposures bear the counts out, which makes a false alarm rare."""
        return self._size is not None

    def add(self, rows: ValidatedBatch) -> None:
        if not self._room or not rows.counts.used:
            return
        used = np.arange(min(rows.counts.used, self._room))
        used = used if rows.used is None else np.flatnonzero(rows.used)[: len(used)]
        times = np.zeros(len(used)) if rows.times is None else rows.times.values[used]
        self._keys.append([_as_bytes(key, used) for key in rows.keys])
        counts = [rows.inputs[i][used] for i in self._places]
        self._numbers.append(np.column_stack([times, *counts]))
        self._room, self._has_time = self._room - len(used), rows.times is not None
        seen = _SAMPLE_ROWS - self._room
        if not self.is_quiet and (seen >= self._next_look or not self._room):
            self._next_look = seen + seen // 4
            if finding := self.finding():
                logging.getLogger("streambayes.notes").warning("%s", finding)
                self.is_quiet = True

    def finding(self) -> str | None:
        """Return what is wrong and what to do, if the rows so far look like running totals."""
        if not self._numbers or not self._are_running():
            return None
        *others, last = self._names
        subject = f"{', '.join(others)} and {last} grow" if others else f"{last} grows"
        return (
            f"{subject} from row to row as running totals would, and adding those up counts the "
            "same events many times. Give each row's increase instead, or only each key's last row."
        )

    def _are_running(self) -> bool:
        numbers = np.concatenate(self._numbers)
        keys = [_codes(pieces) for pieces in zip(*self._keys, strict=True)]
        order = np.lexsort([numbers[:, 0], *keys])
        same_key = np.ones(len(order) - 1, np.bool_)
        for key in keys:
            same_key &= np.diff(key[order]) == 0
        steps = np.diff(numbers[order, 1:], axis=0)[same_key]
        owners = np.cumsum(~same_key)[same_key]
        counts = steps[:, :-1] if self.has_sizes else steps
        growth = steps[:, -1] if self.has_sizes else steps.sum(axis=1)
        # Between two readings of a counter, no more can succeed than were tried.
        is_possible = (counts >= 0).all(axis=1)
        if self._size == "trials":
            is_possible &= counts[:, 0] <= growth
        rises, resets = is_possible & (growth > 0), growth < 0
        risen, impossible = int(rises.sum()), int((~is_possible & ~resets).sum())
        count_rises = int((rises & (counts.sum(axis=1) > 0)).sum())
        if self.has_sizes:
            is_enough = risen >= _FEWEST_RISES and count_rises >= 2
        else:
            # Sorted counts repeat themselves more often than they rise.
            is_enough = risen >= _FEWEST_RISES_ALONE and (self._has_time or 2 * risen > len(steps))
        return (
            is_enough
            and risen >= _RISES_PER_KEY * len(np.unique(owners[rises]))
            and risen >= _RISES_PER_FALL * int(resets.sum())
            and count_rises >= _RISES_PER_FALL**2 * impossible
        )


def _as_bytes(key: pa.Array, rows: Positions) -> pa.Array:
    first = key_text.decode_keys(key.slice(0, int(rows[-1]) + 1))
    return key_text.format_keys(first.take(from_numpy(rows))).cast(key_text.BYTES)


def _codes(pieces: Sequence[pa.Array]) -> Positions:
    encoded = pa.concat_arrays(pieces).dictionary_encode(null_encoding="encode")
    return view_values(encoded.indices, np.int32)
