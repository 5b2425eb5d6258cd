"""Finds the rows whose event id has been seen before, for the option `id`."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.engine import limits
from streambayes.engine.keys import key_types
from streambayes.engine.keys.index import KeyColumn
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.errors import LimitError, UsageError
from streambayes.io.arrays import Mask, from_numpy, is_text_or_bytes, is_valid, view_values
from streambayes.io.columns.key_text import STRINGS, decode_keys
from streambayes.io.columns.notation import MISSING_WORDS
from streambayes.io.columns.numbers import is_one_of
from streambayes.spelling import for_caller, opt

_TABLES = ("earlier_ids", "ids")
_FORGOTTEN = "forgotten_ids"
_PIECE_ROWS = 2**18
_BYTES_BESIDE_TEXT = 48
_LONGEST_MISSING_WORD = max(map(len, MISSING_WORDS))


class SeenIds:
    """The event ids that the column `name` has had. They are compared in full, as keys are.

    Finite input may have `limits.IDS` of them, if they fit in `max_memory`. A live job keeps two
    generations of `limits.LIVE_IDS`, and forgets the earlier one at the very row that fills the
    later. So that memory is bounded, an id counts once for every `limits.ID_BYTES` of its text.

    >>> seen = SeenIds("event_id", is_live=False)
    >>> seen.find_repeats(pa.array([7, 8, 7, None, None]), np.ones(5, bool))
    array([False, False,  True, False, False])
    >>> seen.find_repeats(pa.array(["8", "9"]), np.ones(2, bool))
    array([ True, False])
    """

    def __init__(self, name: str, *, is_live: bool, max_memory: int | None = None) -> None:
        self.name, self._is_live = name, is_live
        self._max_memory = max_memory or limits.default_memory()
        self._earlier, self._latest = KeyColumn(name), KeyColumn(name)
        self._count = 0
        """What the latest generation counts towards its limit."""
        self.forgotten = 0
        """How many ids have been forgotten, whose events would count again."""

    @property
    def nbytes(self) -> int:
        """An estimate of the most memory that these ids take, which is while a table grows."""
        columns = self._earlier, self._latest
        return sum(_BYTES_BESIDE_TEXT * each.size + 2 * each.nbytes for each in columns)

    def find_repeats(self, ids: pa.Array, candidates: Mask) -> Mask:
        """Remember the ids of the candidate rows, and mark those that repeat an earlier one.

        An id that is null, empty or a word such as `NA` is never a repeat. After an error, go back
        to a savepoint.
        """
        ids = decode_keys(ids)
        key_types.reported_type(ids.type, self.name)
        weights = _weigh(ids)
        rows = np.flatnonzero(candidates & (weights > 0))
        repeats, start = np.zeros(len(ids), bool), 0
        if len(rows) < len(ids):
            ids, weights = ids.take(from_numpy(rows)), weights[rows]
        while start < len(rows):
            piece = slice(start, start + _PIECE_ROWS)
            is_new = self._add(ids[piece], weights[piece])
            repeats[rows[start : start + len(is_new)]] = ~is_new
            start += len(is_new)
        return repeats

    def savepoint(self) -> Undo:
        before = self._earlier, self._latest, self._count, self.forgotten

        def undo() -> None:
            self._earlier, self._latest, self._count, self.forgotten = before

        return undo_all(undo, self._earlier.savepoint(), self._latest.savepoint())

    def freeze(self) -> Self:
        """Return a copy that any thread may store, while this one goes on."""
        frozen = copy(self)
        frozen._earlier, frozen._latest = self._earlier.freeze(), self._latest.freeze()
        return frozen

    def to_arrow(self) -> dict[str, pa.Table]:
        """Return the tables of a checkpoint: one for each generation that has ids, oldest first."""
        tables = {
            name: pa.Table.from_arrays(
                [column.values(np.arange(1, column.size + 1, dtype=np.int32))], ["id"]
            )
            for name, column in zip(_TABLES, (self._earlier, self._latest), strict=True)
            if column.size
        }
        if self.forgotten:
            count = from_numpy(np.array([self.forgotten], np.int64))
            tables[_FORGOTTEN] = pa.Table.from_arrays([count], ["count"])
        return tables

    def restore(self, tables: Mapping[str, pa.Table]) -> None:
        """Take in stored ids. Raise if one is here already, since its event would count twice."""
        for ids in _iter_stored(tables):
            for column in (self._earlier, self._latest):
                if column.size and (found := column.match(ids)).any():
                    raise UsageError(
                        f"Both states hold the event whose {self.name} is "
                        f"{ids[int(np.flatnonzero(found)[0])]}, so it would count twice. "
                        "Read the input of one into the other, which drops the repeats."
                    )
        for ids in _iter_stored(tables):
            self.find_repeats(ids, np.ones(len(ids), bool))
        if _FORGOTTEN in tables:
            self.forgotten += tables[_FORGOTTEN]["count"][0].as_py()

    def _add(self, ids: pa.Array, weights: NDArray[np.int64]) -> Mask:
        """Add ids until the generation is full. Return which are new, of as many as that took."""
        latest, known, undo = self._latest, self._latest.size, self._latest.savepoint()
        is_new = self._earlier.match(ids) == 0 if self._earlier.size else np.ones(len(ids), bool)
        numbers = latest.assign(ids if is_new.all() else ids.filter(from_numpy(is_new)))
        if latest.size - known < len(numbers):
            # Ids are numbered in order of appearance, so a new one is above all before it.
            is_new[is_new.copy()] = numbers > np.maximum.accumulate(np.append(known, numbers[:-1]))
        count = self._count + int(weights.sum(where=is_new))
        if not self._is_live:
            self._require_room(count)
        if not self._is_live or count < limits.LIVE_IDS:
            self._count = count
            return is_new
        stop = int(np.searchsorted(np.cumsum(weights * is_new), limits.LIVE_IDS - self._count)) + 1
        undo()
        latest.assign(ids[:stop].filter(from_numpy(is_new[:stop])))
        self.forgotten += self._earlier.size
        self._earlier, self._latest, self._count = latest, KeyColumn(self.name), 0
        return is_new[:stop]

    def _require_room(self, count: int) -> None:
        if count > limits.IDS:
            live = for_caller(python="an Engine with live=True", command="`streambayes serve`")
            raise LimitError(
                f"{self.name} has more than the {limits.IDS:,} ids that {opt.id} can remember. "
                f"Drop the repeats beforehand, or use {live}, which keeps the latest ids."
            )
        if self.nbytes > self._max_memory:
            raise LimitError(
                f"The {self._latest.size:,} ids of {self.name} would take more than "
                f"{limits.format_size(self._max_memory)} of memory. Drop the repeats beforehand "
                f"or, if the machine has more, raise {opt.max_memory}."
            )


def _weigh(ids: pa.Array) -> NDArray[np.int64]:
    """Return how often each id counts towards a limit, which is 0 for a row that has none."""
    is_present = is_valid(ids)
    if is_text_or_bytes(ids.type):
        lengths = view_values(pc.binary_length(ids).cast(pa.int64()), np.int64)
        if ids.type in STRINGS and len(short := np.flatnonzero(lengths <= _LONGEST_MISSING_WORD)):
            is_present[short] &= ~is_one_of(ids.take(from_numpy(short)), MISSING_WORDS)
        return np.where(is_present, -(-lengths // limits.ID_BYTES), 0)
    if pa.types.is_floating(ids.type):
        # NaN is how pandas and NumPy say null.
        is_present &= ~np.isnan(view_values(ids, f"f{ids.type.byte_width}"))
    return is_present.astype(np.int64)


def _iter_stored(tables: Mapping[str, pa.Table]) -> Iterator[pa.Array]:
    for name in _TABLES:
        if name in tables:
            yield from map(decode_keys, tables[name]["id"].chunks)
