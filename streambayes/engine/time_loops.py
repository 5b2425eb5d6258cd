"""The steps of placing events in time that must go row by row. `native` compiles them."""

import numpy as np

from streambayes.engine.hashing import Ids, u64
from streambayes.io.arrays import Mask
from streambayes.io.numerals import Floats


def flag_late(slots: Ids, times: Floats, late: Mask, latest: Floats) -> None:
    """An event is late if its slot has had a later one."""
    for row in range(len(slots)):
        slot = u64(slots[row])
        late[row] = times[row] < latest[slot]
        latest[slot] = max(latest[slot], times[row])


def number_lives(
    keys: Ids, times: Floats, watermarks: Floats, lives: Ids, ledger: Floats, expire: float
) -> None:
    """A key's row of the ledger holds its latest time and the number of its life, from 1.

    An event that is too old to bring its key back to life gets 0.
    """
    for row in range(len(keys)):
        key, time = u64(keys[row]), times[row]
        clock = max(watermarks[row], time)
        if clock - ledger[key, 0] > expire:
            if clock - time > expire:
                lives[row] = 0
                continue
            ledger[key, 1] += 1
        ledger[key, 0] = max(ledger[key, 0], time)
        lives[row] = ledger[key, 1]


def find_visits(
    keys: Ids,
    times: Floats,
    visits: Ids,
    latest_visit: Ids,
    visitors: Ids,
    panes: Floats,
    numerator: float,
    denominator: float,
) -> int:
    """A visit is a key's stay in one pane, which spares all but its first event a lookup.

    Fills in each event's visit, and each visit's key and pane, and returns how many there are.
    `latest_visit`, by key, is checked before it is believed, so it never needs clearing.
    """
    count, pane, low, high = 0, 0.0, np.inf, np.inf
    for row in range(len(keys)):
        key, time = keys[row], times[row]
        if time < low or time >= high:
            # An edge is one rounding from the true one, as a time is, so 0.3 is on one of 0.1.
            pane = np.floor(time * (denominator / numerator))
            pane -= time < pane * numerator / denominator
            pane += time >= (pane + 1) * numerator / denominator
            low, high = pane * numerator / denominator, (pane + 1) * numerator / denominator
        visit = latest_visit[u64(key)]
        if visit >= count or visitors[u64(visit)] != key or panes[u64(visit)] != pane:
            visit = latest_visit[u64(key)] = count
            visitors[count], panes[count] = key, pane
            count += 1
        visits[row] = visit
    return count
