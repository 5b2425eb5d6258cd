"""Maps small integers to others: codes to ids through a table, and slots to a compact range."""

import numpy as np

from streambayes.engine.keys.hashing import Halves, Ids
from streambayes.engine.native import loops, pool
from streambayes.engine.native.loops import morsel_bounds, u64
from streambayes.engine.native.memory import batch_empty
from streambayes.errors import DataError
from streambayes.io.arrays import Mask

UNKNOWN = -1


def recode(codes: Ids, table: Ids) -> tuple[Ids, bool]:
    """Return `table[codes]`, and whether any is `UNKNOWN`. Several times as fast as NumPy.

    A code outside the table gives `UNKNOWN` too.
    """
    ids = batch_empty(len(codes), np.int32)
    arrays = loops.read_only(codes).view(np.uint32), loops.read_only(table), ids
    return ids, bool(pool.run_morsels(_recode, len(ids), *arrays))


def list_unknown(codes: Ids, table: Ids) -> Ids:
    """Return the codes that the table has as `UNKNOWN`, once each and as they first appear."""
    if codes.view(np.uint32).max() >= len(table):
        raise DataError("A column has an index outside its dictionary.")
    new = np.empty(np.count_nonzero(wanted := table == UNKNOWN), np.int32)
    return new[: loops.run(_list_wanted, len(codes), loops.read_only(codes), wanted, new)]


class Renumbering:
    """Like `np.unique` with `return_inverse`, in the order of first use and without a sort.

    >>> Renumbering().renumber(np.array([7, 2, 7]), 10)
    (array([7, 2], dtype=int32), array([0, 1, 0], dtype=int32))
    """

    def __init__(self) -> None:
        self._numbers: Ids = np.zeros(0, np.int32)
        """For each slot, 1 more than its number. They are all 0 between calls."""

    def renumber(self, slots: Ids, size: int) -> tuple[Ids, Ids]:
        """Return the distinct slots, and each entry's place among them. All are below `size`."""
        if len(self._numbers) < size:
            self._numbers = np.zeros(2 * size, np.int32)
        given = loops.read_only(np.ascontiguousarray(slots, np.int32))
        distinct, places = np.empty((2, len(slots)), np.int32)
        count = loops.run(_renumber, len(slots), given, self._numbers, distinct, places)
        return distinct[:count], places


def _recode(morsel: int, codes: Halves, table: Ids, ids: Ids) -> int:
    unknown = 0
    for row in range(*morsel_bounds(morsel, len(ids))):
        ids[row] = found = table[codes[row]] if codes[row] < len(table) else np.int32(UNKNOWN)
        unknown += found == UNKNOWN
    return unknown


def _list_wanted(codes: Ids, wanted: Mask, new: Ids) -> int:
    count = 0
    for code in codes:
        if wanted[u64(code)]:
            new[count], wanted[u64(code)] = code, False
            count += 1
            if count == len(new):
                break
    return count


def _renumber(slots: Ids, numbers: Ids, distinct: Ids, places: Ids) -> int:
    count = 0
    for row, slot in enumerate(slots):
        if not numbers[slot]:
            distinct[count] = slot
            count += 1
            numbers[slot] = count
        places[row] = numbers[slot] - 1
    for slot in distinct[:count]:
        numbers[slot] = 0
    return count
