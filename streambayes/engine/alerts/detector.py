"""Keeps the alert records of a model's keys, and runs each batch's events past them."""

import math
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from streambayes.engine.alerts import detection
from streambayes.engine.alerts.detection import Events, Findings
from streambayes.engine.alerts.incidents import INCIDENT_COLUMNS, Incidents
from streambayes.engine.alerts.records import BLOCKS, KeyRecords, Settings, blank_row
from streambayes.engine.alerts.signals import DAILY_RESIDUAL, HOURS, count_signals
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.native import loops
from streambayes.engine.route.router import RoutedEvents
from streambayes.engine.spec import ModelSpec
from streambayes.engine.state.undo import Undo, UndoArray, undo_all
from streambayes.engine.time.clock import Clock
from streambayes.engine.validate.validator import ValidatedBatch
from streambayes.io.arrays import from_numpy
from streambayes.io.columns.key_text import decode_keys
from streambayes.io.columns.numbers import Floats

_LARGEST = 1e300
"""Values and surprises are held to this, so that their differences are finite."""
_IDLE_WINDOWS = 100
"""Where windows close, a key's records outlast its latest event by so many windows."""
_FEWEST_KEYS_TO_FREE = 1024


class AlertDetector:
    """Chooses about a share `rate` of each key's events as alerts, and numbers their incidents.

    It has a key index of its own, since what it learns of a key outlives the key's windows. Give
    each batch to `begin`, and then its events' surprises to `judge`, in any number of pieces.
    """

    def __init__(self, spec: ModelSpec, rate: float) -> None:
        idle, self._kept_for = _idle_times(spec)
        self.settings, has_time = Settings.of(rate, idle), bool(spec.time.column)
        self.signals = count_signals(is_parametric=spec.prior.is_parametric, has_time=has_time)
        self.blank = blank_row(self.signals, HOURS * (self.signals > DAILY_RESIDUAL))
        self.keys, self.rows = KeyIndex(spec.by), UndoArray(self.blank)
        self.pool = blank_row(1, 0)[None]
        """One row like a key's, which learns the surprises of all keys while they are young."""
        pooled, own = KeyRecords.of(self.pool, 1).signals, detection.own_threshold(rate)
        pooled["threshold"], pooled["spread"] = own, own / 2
        self.ended: tuple[Incidents, ...] = ()
        """The incidents that have ended, and that no one has taken yet."""
        self.keys_kept = 0
        """How many keys were left when idle ones were last freed."""
        self._waiting = Events(np.zeros(0, np.int32), np.zeros(0), np.zeros(0), False)

    @property
    def ids(self) -> Ids:
        """The ids of the keys that have records."""
        return np.arange(self.keys.slots.start, self.keys.slots.stop, dtype=np.int32)

    def begin(self, batch: ValidatedBatch, events: RoutedEvents, clock: Clock) -> None:
        """Look up the keys of a batch's events."""
        keys, times, positions = batch.keys, events.times, events.positions
        if positions is not None:
            keys = [decode_keys(key).take(from_numpy(positions)) for key in keys]
            times = None if times is None else times[positions]
        ids = loops.read_only(self.keys.assign(keys, len(events.slots)))
        self.rows.open(ids, self.keys.slots.stop)
        values = np.clip(events.inputs[0], -_LARGEST, _LARGEST) if self.signals > 1 else np.zeros(0)
        times = loops.read_only(np.zeros(0) if times is None else times)
        self._waiting = Events(ids, values, times, bool(clock.dated))

    def judge(self, surprises: Floats) -> Floats:
        """Return the incident of each of the batch's next events, or 0 if it is no alert.

        A surprise is minus the log of the event's tail probability, or NaN if it has none.
        """
        count, events = len(surprises), self._waiting
        found = Findings(
            numbers=np.zeros(count),
            ended=np.empty((count, 1 + len(INCIDENT_COLUMNS))),
            levels=np.empty(DAILY_RESIDUAL + 1),
            ranked=np.empty(BLOCKS + 1),
        )
        # A wrong model's surprises have a heavy tail, but that of their logs is near exponential.
        levels, rows = np.log1p(np.minimum(surprises, _LARGEST)), self.rows.read(0)
        records = KeyRecords.of(rows, self.signals), KeyRecords.of(self.pool, 1)
        given = events, levels, self.settings, rows, self.blank, *records, found
        if ended := loops.run(detection.detect, count * self.signals, *given):
            keys = self.keys.values(found.ended[:ended, 0].astype(np.int32))
            self.ended += (Incidents(keys, found.ended[:ended, 1:].copy()),)
        ids, values, times = events.ids[count:], events.values[count:], events.times[count:]
        self._waiting = events._replace(ids=ids, values=values, times=times)
        return found.numbers

    def list_incidents(self, *, with_open: bool) -> tuple[Incidents, ...]:
        """Return the parts that have `ended`, and one more: the open incidents, or none of them."""
        return (*self.ended, self._list_open(self.ids if with_open else np.zeros(0, np.int32)))

    def free_idle(self, watermark: float, *, lazily: bool = False) -> None:
        """Forget the keys that any later event would start afresh, and end their incidents.

        If `lazily`, it looks for them only each time the keys have doubled.
        """
        if lazily and len(self.keys.slots) < max(2 * self.keys_kept, _FEWEST_KEYS_TO_FREE):
            return
        ids = self.ids
        is_idle = self._records().keys["last_time"][ids] < watermark - self._kept_for
        self.keys_kept = len(kept := ids[~is_idle])
        if not is_idle.any():
            return
        if len((ended := self._list_open(ids[is_idle], as_ended=True)).numbers):
            self.ended += (ended,)
        keys, self.keys = self.keys.values(kept), KeyIndex(self.keys.names)
        self.rows = self.rows.renumber(kept, self.keys.assign(keys, len(kept)))

    def freeze(self) -> Self:
        """Return a copy that any thread may read, and that later events leave as it is."""
        frozen = copy(self)
        frozen.keys, frozen.rows = self.keys.freeze(), self.rows.copy()
        frozen.pool = self.pool.copy()
        return frozen

    def savepoint(self) -> Undo:
        before = self.keys, self.rows, self.pool.copy(), self.ended, self.keys_kept

        def undo() -> None:
            self.keys, self.rows, self.pool, self.ended, self.keys_kept = before

        return undo_all(undo, self.keys.savepoint(), self.rows.savepoint())

    def _list_open(self, ids: Ids, *, as_ended: bool = False) -> Incidents:
        """Return the open incidents of these keys, without ends unless they are `as_ended`."""
        keys = self._records().keys
        ids = ids[keys["alerts"][ids] > 0]
        numbers = np.column_stack([keys[name][ids] for name in INCIDENT_COLUMNS])
        if not as_ended:
            numbers[:, INCIDENT_COLUMNS.index("end")] = np.nan
        return Incidents(self.keys.values(ids), numbers)

    def _records(self) -> KeyRecords:
        return KeyRecords.of(self.rows.read(self.keys.slots.stop), self.signals)


def reserve_memory(spec: ModelSpec, key_bytes: int) -> ModelSpec:
    """Count each key's alert records against `max_memory`, unless windows give a key many slots."""
    if spec.time.windows:
        return spec
    capacity = replace(spec.capacity, row_bytes=spec.capacity.row_bytes + key_bytes)
    return replace(spec, capacity=capacity)


def _idle_times(spec: ModelSpec) -> tuple[float, float]:
    """Return the gap after which a key starts afresh, and how long its records have to be kept.

    They are kept until any event inside that gap would be late, so freeing them changes no alert.
    """
    if expire := spec.time["expire"]:
        return expire, 2 * expire
    window, lateness = spec.time["window"], spec.time["lateness"]
    if not window or (lateness is None and not spec.keep_windows):
        return math.inf, math.inf
    wait = spec.keep_windows * window if spec.keep_windows else lateness or 0
    # Two windows more, since one may be longer than the rest when the clocks change.
    return _IDLE_WINDOWS * window, (_IDLE_WINDOWS + 2) * window + wait
