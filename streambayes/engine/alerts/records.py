"""The records that alerts keep for each key, and the lengths that follow from the alert rate.

Every field is a float64, so that records can be kept, undone and copied as plain arrays. A
checkpoint holds the fields' names, which must never change.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streambayes.io.columns.numbers import Floats

Record = Any
"""An entry of a structured array, whose fields are read and written in place."""
Records = NDArray[Any]

BLOCKS = 16
"""How many block maxima of a signal are kept."""

KEY_FIELDS = {
    "events": 0.0,
    "first_time": -math.inf,
    "last_time": -math.inf,
    # The blocks: how many are complete, the events in each, and the events in the one being filled.
    "blocks": 0.0,
    "block_length": 1.0,
    "block_events": 0.0,
    # The alerts that the rate allowed and those that were given, over the blocks that are kept.
    "alerts_allowed": 0.0,
    "alerts_given": 0.0,
    # The moving averages of the value, and of its residual from the hour's mean.
    "average": 0.0,
    "residual": 0.0,
    # The latest incident. It has no alerts once it has ended.
    "incident": 0.0,
    "start": 0.0,
    "end": 0.0,
    "alerts": 0.0,
    "exceedances": 0.0,
    "next_alert": 0.0,
    # Which of the key's events began it, last kept it open, and last escalated it.
    "first_event": 0.0,
    "last_event": 0.0,
    "last_escalation": 0.0,
}
SIGNAL_FIELDS = {
    "threshold": math.inf,
    # How far the threshold is above a low block maximum, which is the signal's unit.
    "spread": 0.0,
    # Within an incident, the level past which the signal escalates it.
    "escalation": -math.inf,
    # The incidents in which the signal passed its threshold, fading with age.
    "recurrence": 0.0,
    # The maximum of the block being filled.
    "maximum": -math.inf,
}

KEY = np.dtype([(name, np.float64) for name in KEY_FIELDS])
SIGNAL = np.dtype([*((name, np.float64) for name in SIGNAL_FIELDS), ("maxima", np.float64, BLOCKS)])
HOUR = np.dtype([("mean", np.float64), ("count", np.float64)])


class KeyRecords(NamedTuple):
    """For each of some keys: its own record, one for each signal, and one for each hour."""

    keys: Records
    signals: Records
    hours: Records

    @classmethod
    def of(cls, rows: Floats, signals: int) -> Self:
        """View rows of numbers as records. Writing to those writes to the rows."""
        middle = KEY.itemsize // 8
        last = middle + signals * SIGNAL.itemsize // 8
        keys = rows[:, :middle].view(KEY)[:, 0]
        return cls(keys, rows[:, middle:last].view(SIGNAL), rows[:, last:].view(HOUR))


def blank_row(signals: int, hours: int) -> Floats:
    """Return the records of a key that has had no event, as a row of numbers."""
    signal = [*SIGNAL_FIELDS.values(), *[-math.inf] * BLOCKS]
    return np.array([*KEY_FIELDS.values(), *signal * signals, *[0.0, 0.0] * hours])


class Settings(NamedTuple):
    """The alert rate, and the lengths that follow from it, in events of one key."""

    rate: float
    longest_block: float
    """About every other block of this length should have an alert."""
    young: float
    """A key with no more events than this takes its threshold from all such keys."""
    quiet: float
    """So many events within the thresholds end an incident."""
    idle: float
    """A key that has had no event for longer than this time starts afresh."""

    @classmethod
    def of(cls, rate: float, idle: float) -> Self:
        young, quiet = min(max(0.25 / rate, 150.0), 5000.0), min(max(0.1 / rate, 1.0), 20.0)
        return cls(float(rate), max(0.5 / rate, 1.0), young, quiet, float(idle))
