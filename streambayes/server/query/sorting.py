"""Sorts keys by a computed column, such as the mean, recomputing only keys that changed."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.results.view import ViewVersion
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats

_MAX_COLUMNS = 4


@dataclass
class _CachedColumn:
    """One column's values by slot, with the count of events at which each was computed."""

    context: object = None
    counts: Floats = field(default_factory=lambda: np.zeros(0))
    values: Floats = field(default_factory=lambda: np.zeros(0))
    lock: threading.Lock = field(default_factory=threading.Lock)


class SortCache:
    """The columns that keys were last sorted by. All views of one model share it."""

    def __init__(self) -> None:
        self._columns = lru_cache(_MAX_COLUMNS)(lambda _: _CachedColumn())

    def values_for(
        self, column: Hashable, version: ViewVersion, slots: Ids, compute: Callable[[Ids], Floats]
    ) -> Floats:
        """Return a column's values at `slots`. Only keys that have changed go to `compute`."""
        cached = self._columns(column)
        with cached.lock:
            if cached.context != version.context:
                cached.context, cached.counts = version.context, np.zeros(0)
                cached.values = np.zeros(0)
            if (more := len(version.counts) - len(cached.counts)) > 0:
                cached.counts = np.append(cached.counts, np.full(more, np.nan))
                cached.values = np.append(cached.values, np.zeros(more))
            is_stale = cached.counts[: len(version.counts)] != version.counts
            if len(stale := np.sort(slots[is_stale[slots]])):
                cached.values[stale] = compute(stale)
                cached.counts[stale] = version.counts[stale]
            return cached.values[slots]


def argsort_smallest(values: Floats, count: int | None) -> Positions:
    """Return the positions of the `count` smallest values, in order.

    NaN goes last, and ties keep their order.

    >>> argsort_smallest(np.array([3, np.nan, 1, 3, 3, 4, 5, 6, 7]), 2)
    array([2, 0])
    """
    if not count or 2 * count > len(values):
        return np.argsort(values, kind="stable")[:count]
    edge = np.partition(values, count - 1)[count - 1]
    ties = np.isnan(values) if np.isnan(edge) else values == edge
    better = np.flatnonzero(~ties if np.isnan(edge) else values < edge)
    better = better[np.argsort(values[better], kind="stable")]
    return np.concatenate([better, np.flatnonzero(ties)[: count - len(better)]])
