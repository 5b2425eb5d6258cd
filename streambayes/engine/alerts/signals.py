"""The signals that are watched at each event. Each is unusual when it is high.

A parametric model says what is unusual, so its surprise is the only signal. A model that assumes no
shape cannot, and a long incident widens its predictive, so the values are watched too. No signal
needs scaling, since its threshold is learned in its own unit.
"""

import math

from streambayes.engine.alerts.records import Record, Records
from streambayes.engine.native.loops import inlined
from streambayes.io.columns.numbers import Floats

SURPRISE, HIGH, LOW, HIGH_AVERAGE, LOW_AVERAGE, DAILY_RESIDUAL = range(6)
HOURS = 24

_AVERAGE_WEIGHT = 1 - 0.5 ** (1 / 24)
_RESIDUAL_WEIGHT = 1 - 0.5 ** (1 / 4)
"""The moving averages have half-lives of 24 and 4 events."""
_MOST_IN_HOUR = 128
"""An hour's mean is of about its last so many events."""
_DAY, _DAYS_TO_LEARN = 86400.0, 2


def count_signals(*, is_parametric: bool, has_time: bool) -> int:
    """Return how many of the signals, from the first, are watched."""
    return 1 + (SURPRISE if is_parametric else DAILY_RESIDUAL if has_time else LOW_AVERAGE)


@inlined
def measure_value(key: Record, signals: Records, value: float, levels: Floats) -> float:
    """Fill in the levels of the value and of its average, and return the value as it was averaged.

    The value is winsorised first, or one wild event would hold the average up for long.
    """
    levels[HIGH], levels[LOW] = value, -value
    high, low = signals[HIGH], signals[LOW]
    if high["spread"] > 0:
        value = min(value, high["threshold"] + high["spread"])
    if low["spread"] > 0:
        value = max(value, -low["threshold"] - low["spread"])
    key["average"] += max(_AVERAGE_WEIGHT, 1 / key["events"]) * (value - key["average"])
    # The first averages are of few values, and vary more than the later ones.
    average = key["average"] if key["events"] * _AVERAGE_WEIGHT > 1 else math.nan
    levels[HIGH_AVERAGE], levels[LOW_AVERAGE] = average, -average
    return value


@inlined
def measure_daily_residual(key: Record, hours: Records, value: float, time: float) -> float:
    """Return how far the latest values are from the means of their hours of the day, or NaN."""
    hour, level = hours[int(time % _DAY * (HOURS / _DAY)) % HOURS], math.nan
    residual = value - hour["mean"]
    if hour["count"] and time - key["first_time"] > _DAYS_TO_LEARN * _DAY:
        key["residual"] += _RESIDUAL_WEIGHT * (residual - key["residual"])
        level = abs(key["residual"])
    if not (key["alerts"] and hour["count"]):
        hour["count"] = min(hour["count"] + 1, _MOST_IN_HOUR)
        hour["mean"] += residual / hour["count"]
    return level
