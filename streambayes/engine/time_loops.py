"""The steps of placing events in time that must go row by row. `native` compiles them."""

import numpy as np
from numpy.typing import NDArray

from streambayes.engine.hashing import Ids, u64
from streambayes.io.arrays import Mask, Positions
from streambayes.io.numerals import Floats


def flag_late(slots: Ids, times: Floats, late: Mask, latest: Floats) -> None:
    """An event is late if its slot has had a later one."""
    for row in range(len(slots)):
        slot = u64(slots[row])
        late[row] = times[row] < latest[slot]
        latest[slot] = max(latest[slot], times[row])


def number_lives(
    keys: Ids, times: Floats, lives: Ids, ledger: Floats, clock: float, expire: float
) -> None:
    """A key's row of the ledger holds its latest time and the number of its life, from 1.

    An event that is too old to bring its key back to life gets 0.
    """
    for row in range(len(keys)):
        key, time = u64(keys[row]), times[row]
        clock = max(clock, time)
        if clock - ledger[key, 0] > expire:
            if clock - time > expire:
                lives[row] = 0
                continue
            ledger[key, 1] += 1
        ledger[key, 0] = max(ledger[key, 0], time)
        lives[row] = ledger[key, 1]


def find_panes(
    times: Floats, starts: Positions, panes: NDArray[np.int64], numerator: float, denominator: float
) -> int:
    """Fills in where each run of rows in one pane starts, and its pane. Returns their number.

    An edge is one rounding away from the true one, as a time is, so 0.3 is on the third of 0.1.
    """
    runs, low, high = 0, np.inf, np.inf
    for row in range(len(times)):
        time = times[row]
        if low <= time < high:
            continue
        pane = np.floor(time * (denominator / numerator))
        pane -= time < pane * numerator / denominator
        pane += time >= (pane + 1) * numerator / denominator
        low, high = pane * numerator / denominator, (pane + 1) * numerator / denominator
        starts[runs], panes[runs] = row, min(max(pane, -(2.0**62)), 2.0**62)
        runs += 1
    return runs
