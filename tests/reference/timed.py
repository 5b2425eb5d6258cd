"""Posteriors over time, recomputed from the rows. An event is (key, time, value)."""

from collections import defaultdict
from fractions import Fraction
from math import floor


def weighted_means(events, half_life, now):
    """By key, the sum of the weights and the posterior mean of a chance under Beta(1, 1)."""
    sums = defaultdict(lambda: [0.0, 0.0])
    for key, time, value in events:
        weight = 2.0 ** (-(now - time) / half_life)
        sums[key][0] += weight
        sums[key][1] += weight * value
    return {key: (total, (1 + hits) / (2 + total)) for key, (total, hits) in sums.items()}


def windows_of(time, window, slide):
    """The starts of the windows that hold a time, in exact decimal arithmetic."""
    time, window, slide = (Fraction(str(x)) for x in (time, window, slide))
    return [k * slide for k in range(floor((time - window) / slide) + 1, floor(time / slide) + 1)]


def values_by_window(events, window, slide):
    found = defaultdict(list)
    for key, time, value in events:
        for start in windows_of(time, window, slide):
            found[key, float(start)].append(value)
    return dict(sorted(found.items()))


def on_time(events, window, slide, lateness):
    """Those that come before the first of their windows has closed."""
    kept, clock = [], float("-inf")
    for key, time, value in events:
        if windows_of(time, window, slide)[0] + window + lateness > clock:
            kept.append((key, time, value))
        clock = max(clock, time)
    return kept


def values_of_the_living(events, expire):
    """By key, the values since it last came to life, and how many events were too old for that."""
    values, latest, clock, late = {}, {}, float("-inf"), 0
    for key, time, value in events:
        clock = max(clock, time)
        for idle in [other for other in latest if clock - latest[other] > expire]:
            del values[idle], latest[idle]
        if key in latest or clock - time <= expire:
            values.setdefault(key, []).append(value)
            latest[key] = max(time, latest.get(key, time))
        else:
            late += 1
    return dict(sorted(values.items())), late
