"""Samples of earlier states, from which the dashboard draws a key's history.

Summaries are copied as they are, and become posteriors only when someone opens the key.
"""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.results.rows import ResultRows
from streambayes.io.columns.numbers import Floats
from streambayes.io.limits import MIB
from streambayes.models.core.inputs import NO_TIME
from streambayes.server.query.keys import Key, KeyFilter
from streambayes.server.query.sorting import argsort_smallest
from streambayes.server.query.views import QueryView

HISTORY_BYTES = 64 * MIB
"""The memory for the histories of all models together."""
POINTS = 120
SPAN_SECONDS = 3600
_MAX_WATCHED = 2048


@dataclass(frozen=True)
class _Sample:
    """The summaries of some keys at one moment, by the wall clock and by the engine's clock."""

    time: float
    clock: float
    keys: list[pa.Array]
    """Their text, since slots are renumbered when keys expire."""
    rows: Floats

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + sum(int(column.nbytes) for column in self.keys)


class StateHistory:
    """One model's earlier states, for as many keys as fit in `budget` bytes.

    Keys that a dashboard has shown come first, and then the busiest.
    """

    def __init__(self, budget: int) -> None:
        self._sample_bytes = budget // POINTS
        self._lock = threading.Lock()
        self._samples: list[_Sample] = []
        self._labels: object = None
        self._watched: OrderedDict[int, None] = OrderedDict()
        self._epoch = 0

    @property
    def nbytes(self) -> int:
        return sum(sample.nbytes for sample in self._samples)

    def watch(self, view: QueryView, slots: Ids) -> None:
        """Give these slots priority in later samples, since a dashboard is showing them."""
        with self._lock:
            self._check_epoch(view)
            for slot in slots.tolist():
                self._watched[slot] = None
                self._watched.move_to_end(slot)
            while len(self._watched) > _MAX_WATCHED:
                self._watched.popitem(last=False)

    def record(self, view: QueryView, now: float) -> None:
        """Take a sample of the view, dated `now`."""
        engine, slots = view.engine, self._choose_slots(view)
        while True:
            columns = engine.slot_map.keys.values(engine.slot_map.key_ids(slots))
            keys = KeyFilter(columns, len(slots)).texts
            sample = _Sample(now, engine.clock.now, keys, engine.summaries.take(slots))
            if sample.nbytes <= self._sample_bytes or not len(slots):
                break
            slots = slots[: len(slots) * self._sample_bytes // sample.nbytes]
        with self._lock:
            # A summary from before a new category has another shape, or means something else.
            earlier = self._samples if engine.state.open_labels == self._labels else []
            self._samples, self._labels = _thin([*earlier, sample]), engine.state.open_labels

    def states_of(
        self, view: QueryView, key: Key, present: ResultRows
    ) -> tuple[ResultRows, Floats]:
        """Return the key's states up to the `present` one, and the wall-clock time of each."""
        engine = view.engine
        with self._lock:
            samples = self._samples if engine.state.open_labels == self._labels else []
        moments, rows = [], []
        for sample in samples:
            if len(found := sample.rows[KeyFilter(sample.keys, len(sample.rows)).equal_to(key)]):
                moments.append((sample.time, sample.clock))
                rows.append(found)
        times, clocks = np.array([*moments, (time.time(), engine.clock.now)]).T
        rows.append(engine.summaries.take(present.slots))
        table = engine.summaries.with_rows(np.concatenate(rows))
        slots = np.arange(len(times), dtype=np.int32)
        # Pooling knows the present state as window 0, and gives the others the present prior.
        owners = np.column_stack([engine.slot_map.key_ids(present.slots)[0 * slots], slots[::-1]])
        return ResultRows({}, table, slots, np.maximum(clocks, NO_TIME), owners), times

    def _check_epoch(self, view: QueryView) -> None:
        """Forget the watched slots if slots have been renumbered."""
        if (epoch := view.engine.state.epoch) != self._epoch:
            self._watched, self._epoch = OrderedDict(), epoch

    def _choose_slots(self, view: QueryView) -> Ids:
        engine = view.engine
        with self._lock:
            self._check_epoch(view)
            watched = np.fromiter(self._watched, int)
        priority = np.nan_to_num(engine.version.counts)
        watched = watched[watched < len(priority)]
        priority[watched] = priority.max() + 1 + np.arange(len(watched))
        most = max(self._sample_bytes // engine.summaries.layout.row_bytes, 1)
        return engine.slots[argsort_smallest(-priority[engine.slots], most)]


def _thin(samples: list[_Sample]) -> list[_Sample]:
    """Keep at most `POINTS` samples, spread over as much of the span as has passed."""
    if len(samples) <= POINTS:
        return samples
    if samples[-1].time - samples[0].time > SPAN_SECONDS:
        return samples[1:]
    gaps = [later.time - earlier.time for earlier, later in pairwise(samples)]
    crowded = 1 + int(np.argmin(np.add(gaps[:-1], gaps[1:])))
    return samples[:crowded] + samples[crowded + 1 :]
