"""The slot map of `--expire`: a slot for each session of a key."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hashing import NO_SLOT, Ids
from streambayes.engine.keys.index import pack_pairs, unpack_pairs
from streambayes.engine.native import loops
from streambayes.engine.native.loops import u64
from streambayes.engine.route.slot_map import SlotColumns, TimedSlotMap
from streambayes.engine.state.undo import Undo, UndoArray, undo_all
from streambayes.io.arrays import Mask
from streambayes.io.columns.numbers import Floats
from streambayes.spelling import LazyText


class ExpiringSlotMap(TimedSlotMap):
    """A key that has been idle for longer than `expire` is gone, and starts afresh if it returns.

    Each start begins a session. That is decided event by event, so it does not matter when the
    slots of ended sessions are freed.
    """

    needs_watermarks = True
    late_reason = LazyText(
        "which is more than {expire} behind the clock, and its key is not alive."
    )

    def __init__(self, names: Sequence[str], expire: float) -> None:
        super().__init__(names)
        self._expire = expire
        self._sessions = UndoArray((-np.inf, 0.0))
        """By key id, the key's latest time and the number of its session, which counts from 1."""

    def place(self, ids: Ids, times: Floats, watermarks: Floats | None) -> tuple[Ids, Mask | None]:
        assert watermarks is not None
        numbers, sessions = np.empty_like(ids), self._sessions.open(ids, self.keys.slots.stop)
        events = loops.read_only(ids), loops.read_only(times), loops.read_only(watermarks)
        loops.run(_number_sessions, len(ids), *events, numbers, sessions, self._expire)
        if numbers.all():
            return self._pairs.assign(pack_pairs(ids, numbers)), None
        return self._pairs.assign(pack_pairs(ids, numbers)[numbers > 0]), numbers == 0

    def find(self, arrays: Sequence[pa.Array], count: int, time: float | Floats) -> Ids:
        ids = super().find(arrays, count, time)
        latest, session = self._sessions[np.maximum(ids, 0)].T
        slots = self._pairs.find(pack_pairs(ids, session.astype(np.int32)))
        with np.errstate(invalid="ignore"):  # Before the first event, both times are −∞.
            return np.where((slots > 0) & self._stay_open(latest, time), slots, np.int32(NO_SLOT))

    def live_slots(self, time: float) -> Ids:
        slots = super().live_slots(time)
        ids, numbers = unpack_pairs(self._pairs.words(slots))
        latest, session = self._sessions[ids].T
        alive: Ids = slots[(numbers == session) & self._stay_open(latest, time)]
        return alive

    def freeze(self) -> Self:
        frozen = super().freeze()
        frozen._sessions = self._sessions.copy()
        return frozen

    def savepoint(self) -> Undo:
        return undo_all(super().savepoint(), self._sessions.savepoint())

    def encode(self, slots: Ids) -> tuple[SlotColumns, dict[str, Any]]:
        return {"last_seen": self._sessions[self.key_ids(slots)][:, 0]}, super().encode(slots)[1]

    def restore(self, ids: Ids, columns: SlotColumns, manifest: Mapping[str, Any]) -> Ids:
        sessions = self._sessions.open(ids, self.keys.slots.stop)
        stored = np.column_stack([columns["last_seen"], np.ones(len(ids))])
        sessions[ids] = np.maximum(sessions[ids], stored)
        return self._pairs.assign(pack_pairs(ids, sessions[ids, 1].astype(np.int32)))

    def _stay_open(self, times: Floats, watermark: float | Floats) -> Mask:
        return watermark - times <= self._expire

    def _renumber(self, ids: Ids, new_ids: Ids, periods: Ids) -> Ids:
        self._sessions = self._sessions.renumber(ids, new_ids)
        return periods


def _number_sessions(
    keys: Ids, times: Floats, watermarks: Floats, numbers: Ids, sessions: Floats, expire: float
) -> None:
    """Fill in each event's session, or 0 if it is too old to bring its key back to life."""
    for row in range(len(keys)):
        key, time = u64(keys[row]), times[row]
        clock = max(watermarks[row], time)
        if clock - sessions[key, 0] > expire:
            if clock - time > expire:
                numbers[row] = 0
                continue
            sessions[key, 1] += 1
        sessions[key, 0] = max(sessions[key, 0], time)
        numbers[row] = sessions[key, 1]
