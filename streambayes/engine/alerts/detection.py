"""The loop that compares each event's signals with their thresholds, and follows incidents.

An incident begins when a signal passes its threshold, and ends after some quiet events. It stays
inside one block however long it is, and is learned as only a little above the thresholds, so that
it does not hide the next. A signal that passes again and again is learned ever more fully.
"""

import math
from typing import NamedTuple

from streambayes.engine.alerts.records import BLOCKS, KeyRecords, Record, Records, Settings
from streambayes.engine.alerts.signals import (
    DAILY_RESIDUAL,
    HIGH,
    HIGH_AVERAGE,
    SURPRISE,
    measure_daily_residual,
    measure_value,
)
from streambayes.engine.alerts.thresholds import end_block, fit_threshold
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.native.loops import inlined
from streambayes.io.columns.numbers import Floats

_FIRST_CAP, _CAP_GROWTH, _MOST_RECURRENCE = 0.2, 4.0, 100.0
"""A signal is learned as at most 0.2 spreads above its threshold, times 4 for each recurrence."""
_RECURRENCE_FADING = 0.5
"""The rate at which recurrences fade, for each alert that the key is allowed."""
_POOL_CAP = 2.0
"""A key's surprise enters the pool as at most so many spreads above the pool's threshold."""
_BACK_OFF = 8.0
"""Of an incident's events past a threshold, the 1st, the 8th, the 64th and so on are alerts."""
_ESCALATION = 3.0
"""So is one that is beyond a signal's last alert, by so many times that alert's excess."""
_HYSTERESIS = 0.3
"""An average that has passed its threshold holds the incident open within so many spreads."""
_SETTLED_EVENTS = 100
"""An escalation so long after the last one begins a new incident."""
_LONGEST_INCIDENT = 16.0
"""An incident that lasts so many times the key's events before it has become the new normal."""
_PRIOR_ALERTS = 10.0
"""How slowly a key's rate is lowered when it has had more alerts than it was allowed."""


class Events(NamedTuple):
    """A batch's events, in their order."""

    ids: Ids
    values: Floats
    times: Floats
    """Empty if the events have no times."""
    is_dated: bool


class Findings(NamedTuple):
    """What the loop writes beside the records."""

    numbers: Floats
    """For each event that is an alert, its incident. It starts as zeros."""
    ended: Floats
    """For each incident that ends: its key's id, its number, start and end, and its alerts."""
    levels: Floats
    ranked: Floats
    """Room for one event's signals, and for one signal's maxima."""


def detect(
    events: Events,
    surprises: Floats,
    settings: Settings,
    rows: Floats,
    blank: Floats,
    records: KeyRecords,
    pool: KeyRecords,
    found: Findings,
) -> int:
    """Judge and learn each event, and count the incidents that end. `records` views `rows`."""
    count, levels, pooled = 0, found.levels, pool.signals[0, SURPRISE]
    for row in range(len(surprises)):
        owner = events.ids[row]
        key, signals = records.keys[owner], records.signals[owner]
        moment = key["events"] + 1
        if len(events.times):
            moment = events.times[row]
            if moment - key["last_time"] > settings.idle:
                count = _end_incident(key, signals, owner, found.ended, count)
                for field in range(len(blank)):
                    rows[owner, field] = blank[field]
            key["first_time"] = key["first_time"] if key["events"] else moment
            key["last_time"] = max(key["last_time"], moment)
        key["events"] += 1
        key["alerts_allowed"] += settings.rate

        levels[SURPRISE] = surprises[row]
        if len(signals) > HIGH:
            value = measure_value(key, signals, events.values[row], levels)
            levels[DAILY_RESIDUAL] = math.nan
            if len(signals) > DAILY_RESIDUAL and events.is_dated:
                hours = records.hours[owner]
                levels[DAILY_RESIDUAL] = measure_daily_residual(key, hours, value, moment)

        # A key leaves the pool with its first alert, so a wild one gives it a single wild event.
        is_pooled = key["events"] <= settings.young and not key["incident"]
        is_normal = _has_become_normal(key, settings)
        has_passed, escalates = _compare(key, signals, pooled, levels, settings, is_normal)
        needs_fit = key["events"] == math.floor(settings.young)
        if has_passed:
            if escalates and key["events"] - key["last_escalation"] > _SETTLED_EVENTS:
                count = _record_incident(key, owner, found.ended, count)
            if _extend_incident(key, moment, escalates):
                found.numbers[row] = key["incident"]
        elif key["alerts"] and not is_normal and _lingers(signals, levels):
            key["last_event"] = key["events"]
        elif key["alerts"] and key["events"] - key["last_event"] >= settings.quiet:
            count, needs_fit = _end_incident(key, signals, owner, found.ended, count), True

        key["block_events"] += 1
        if key["block_events"] >= key["block_length"] and (is_normal or not key["alerts"]):
            needs_fit |= end_block(key, signals, settings.longest_block) and not is_pooled
        if needs_fit:
            _fit_key(key, signals, settings.rate, found.ranked)
        if is_pooled and not math.isnan(surprises[row]):
            _learn_pool(pool.keys[0], pool.signals[0], surprises[row], settings, found.ranked)
    return count


@inlined
def _has_become_normal(key: Record, settings: Settings) -> bool:
    """Return whether an open incident has lasted far longer than what it is compared with."""
    longest = min(BLOCKS * settings.longest_block, _LONGEST_INCIDENT * key["first_event"])
    is_normal: bool = key["alerts"] > 0 and key["events"] - key["first_event"] > longest
    return is_normal


@inlined
def _compare(
    key: Record,
    signals: Records,
    pooled: Record,
    levels: Floats,
    settings: Settings,
    is_normal: bool,
) -> tuple[bool, bool]:
    """Learn an event's levels. Return whether any passes its threshold, and if it escalates."""
    has_passed = escalates = False
    is_settled = key["alerts"] > 0 and key["events"] - key["first_event"] >= _SETTLED_EVENTS
    for index in range(len(signals)):
        signal, level = signals[index], levels[index]
        if math.isnan(level):
            continue
        threshold, spread = signal["threshold"], signal["spread"]
        if key["events"] <= settings.young:
            if index != SURPRISE:
                threshold = math.inf
            elif not (key["incident"] and pooled["threshold"] < threshold < math.inf):
                threshold, spread = pooled["threshold"], pooled["spread"]
        signal["recurrence"] *= 1 - _RECURRENCE_FADING * settings.rate
        if level > threshold:
            has_passed = True
            # In a long incident, noise takes other signals just past their thresholds.
            if level > signal["escalation"] and (not is_settled or level > threshold + spread):
                signal["escalation"] = level + _ESCALATION * (level - threshold + spread)
                escalates = True
            if not spread:
                # A signal that has never varied takes its first step as its unit. Otherwise an
                # average, which only tends to its old value, would never end the incident.
                signal["threshold"], signal["spread"] = level, level - threshold
            elif not is_normal:
                cap = _FIRST_CAP * math.pow(_CAP_GROWTH, signal["recurrence"])
                level = min(level, threshold + cap * spread)
        signal["maximum"] = max(signal["maximum"], level)
    return has_passed, escalates


@inlined
def _lingers(signals: Records, levels: Floats) -> bool:
    """Return whether an average that is part of the incident is still close to its threshold."""
    for index in range(HIGH_AVERAGE, len(signals)):
        signal = signals[index]
        is_close = levels[index] > signal["threshold"] - _HYSTERESIS * signal["spread"]
        if is_close and signal["escalation"] > -math.inf:
            return True
    return False


@inlined
def _extend_incident(key: Record, moment: float, escalates: bool) -> bool:
    """Add an event to the open incident, or begin one. Return whether the event is an alert."""
    if not key["alerts"]:
        key["incident"] += 1
        key["start"] = key["end"] = moment
        key["first_event"] = key["events"]
        key["exceedances"] = key["next_alert"] = 0
    key["end"], key["last_event"] = max(key["end"], moment), key["events"]
    key["exceedances"] += 1
    if escalates:
        key["last_escalation"] = key["events"]
    elif key["exceedances"] < key["next_alert"]:
        return False
    key["next_alert"] = _BACK_OFF * key["exceedances"]
    key["alerts"] += 1
    key["alerts_given"] += 1
    return True


@inlined
def _record_incident(key: Record, owner: int, ended: Floats, count: int) -> int:
    """Move the open incident, if there is one, to the `count` that have ended. Count them anew."""
    if not key["alerts"]:
        return count
    ended[count, 0], ended[count, 1] = owner, key["incident"]
    ended[count, 2], ended[count, 3], ended[count, 4] = key["start"], key["end"], key["alerts"]
    key["alerts"] = 0
    return count + 1


@inlined
def _end_incident(key: Record, signals: Records, owner: int, ended: Floats, count: int) -> int:
    """Like `_record_incident`, where the key has become quiet and no other incident follows."""
    for index in range(len(signals)):
        signal = signals[index]
        if signal["escalation"] > -math.inf:
            signal["recurrence"] = min(signal["recurrence"] + 1, _MOST_RECURRENCE)
            signal["escalation"] = -math.inf
    return _record_incident(key, owner, ended, count)


@inlined
def _fit_key(key: Record, signals: Records, rate: float, ranked: Floats) -> None:
    """Share the rate among the signals, lowered if there have been more alerts than it allows."""
    thrift = (_PRIOR_ALERTS + key["alerts_allowed"]) / (_PRIOR_ALERTS + key["alerts_given"])
    for index in range(len(signals)):
        fit_threshold(key, signals[index], rate * min(thrift, 1.0) / len(signals), ranked)


@inlined
def _learn_pool(
    pool: Record, signals: Records, surprise: float, settings: Settings, ranked: Floats
) -> None:
    """Add a young key's surprise to the pool, which has that one signal."""
    signal = signals[SURPRISE]
    threshold, spread = signal["threshold"], signal["spread"]
    level = min(surprise, threshold + _POOL_CAP * spread) if spread else surprise
    signal["maximum"] = max(signal["maximum"], level)
    pool["events"] += 1
    pool["block_events"] += 1
    pool["alerts_allowed"] += settings.rate
    needs_fit = surprise > threshold
    if needs_fit:
        pool["incident"] += 1
        pool["alerts_given"] += 1
    if pool["block_events"] >= pool["block_length"]:
        needs_fit |= end_block(pool, signals, settings.longest_block)
    if needs_fit and pool["events"] >= BLOCKS:
        _fit_key(pool, signals, settings.rate, ranked)
        # Until an event has passed it, the model's own threshold is given the benefit of the doubt.
        own = own_threshold(settings.rate)
        if not pool["incident"] and signal["threshold"] > own:
            signal["threshold"], signal["spread"] = own, own / 2


@inlined
def own_threshold(rate: float) -> float:
    """Return the surprise of an event whose tail probability under the model is `rate`."""
    return math.log1p(-math.log(rate))
