"""Samples of earlier states, from which the dashboard draws a key's history.

Summaries are copied as they are, and become posteriors only when someone opens the key. So a
model that is given another prior keeps its samples, and shows them under that prior.
"""

import json
import threading
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

import numpy as np
import pyarrow as pa

from streambayes.engine.checkpoint import KEY_PREFIX, decode_summaries, encode_summaries
from streambayes.engine.context import engine_context
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.results.view import EngineView
from streambayes.errors import DataError
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.inputs import NO_TIME
from streambayes.server.query.archive import Segment
from streambayes.server.query.keys import Key, KeyFilter
from streambayes.server.query.sorting import argsort_smallest

POINTS = 120
SPAN_SECONDS = 86400
_RECENT_SECONDS = 60
_MAX_WATCHED = 2048


class WatchList:
    """The slots that dashboards have shown of late, which come first in a sample. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots: OrderedDict[int, None] = OrderedDict()
        self._epoch = 0

    def add(self, engine: EngineView, slots: Ids) -> None:
        with self._lock:
            self._check_epoch(engine)
            for slot in slots.tolist():
                self._slots[slot] = None
                self._slots.move_to_end(slot)
            while len(self._slots) > _MAX_WATCHED:
                self._slots.popitem(last=False)

    def choose(self, engine: EngineView, most: int) -> Ids:
        """Return up to `most` live slots: the watched, and then the busiest."""
        with self._lock:
            self._check_epoch(engine)
            watched = np.fromiter(self._slots, int)
        priority = np.nan_to_num(engine.version.counts)
        watched = watched[watched < len(priority)]
        priority[watched] = priority.max() + 1 + np.arange(len(watched))
        return engine.slots[argsort_smallest(-priority[engine.slots], most)]

    def _check_epoch(self, engine: EngineView) -> None:
        """Forget the slots if they have been renumbered."""
        if engine.state.epoch != self._epoch:
            self._slots, self._epoch = OrderedDict(), engine.state.epoch


def take_sample(engine: EngineView, watched: WatchList, now: float, most_bytes: int) -> Segment:
    """Return the summaries of as many keys as fit, beside the keys' text, dated `now`."""
    slots = watched.choose(engine, max(most_bytes // engine.summaries.layout.row_bytes, 1))
    while True:
        keys = KeyFilter(engine.slot_map.keys.values(engine.slot_map.key_ids(slots)), len(slots))
        columns = {f"{KEY_PREFIX}{place}": text for place, text in enumerate(keys.texts)}
        columns |= encode_summaries(engine.summaries.gather(slots))
        table = pa.Table.from_arrays(list(columns.values()), list(columns))
        if table.nbytes <= most_bytes or not len(slots):
            break
        slots = slots[: len(slots) * most_bytes // table.nbytes]
    labels = _list_labels(engine)
    room = engine.summaries.label_room if engine.state.open_labels else 0
    about = {"time": now, "clock": max(engine.clock.now, NO_TIME), "label_room": room}
    return Segment(about | {"labels": len(labels), "label_crc": _checksum(labels)}, table)


def thin(samples: list[Segment]) -> list[Segment]:
    """Drop a sample if there are over `POINTS`, so that their gaps grow as the root of their age.

    A day's samples are then a few minutes apart in its last hour, and half an hour at its start.
    """
    if len(samples) <= POINTS:
        return samples
    times = np.array([sample.about["time"] for sample in samples])
    if (ages := np.maximum(times[-1] - times, 0))[0] > SPAN_SECONDS:
        return samples[1:]
    crowded = 1 + int(np.argmin((times[2:] - times[:-2]) / np.sqrt(ages[1:-1] + _RECENT_SECONDS)))
    return samples[:crowded] + samples[crowded + 1 :]


def read_states(
    samples: Sequence[Segment], engine: EngineView, key: Key, present: ResultRows, now: float
) -> tuple[ResultRows, Floats]:
    """Return a key's sampled states and then the `present` one, and the wall-clock time of each."""
    found = []
    for sample in samples:
        assert sample.table is not None
        if len(
            places := np.flatnonzero(KeyFilter.from_table(sample.table, len(key)).equal_to(key))
        ):
            found.append((sample.about, sample.table.slice(places[0], 1)))
    moments, rows = [], []
    shape_fields = "label_room", "labels", "label_crc"
    for (_, *shape), run in groupby(found, lambda f: (f[1].schema, *map(f[0].get, shape_fields))):
        abouts, tables = zip(*run, strict=True)
        # Such a summary is of another kind than the model has now.
        with suppress(DataError):
            rows.append(_decode_rows(pa.concat_tables(tables), engine, *shape))
            moments += [(about["time"], about["clock"]) for about in abouts]
    times, clocks = np.array([*moments, (now, engine.clock.now)]).T
    rows.append(engine.summaries.take(present.slots))
    table = engine.summaries.with_rows(np.concatenate(rows))
    slots = np.arange(len(times), dtype=np.int32)
    # Pooling knows the present state as window 0, and gives the others the present prior.
    owners = np.column_stack([engine.slot_map.key_ids(present.slots)[0 * slots], slots[::-1]])
    return ResultRows({}, table, slots, np.maximum(clocks, NO_TIME), owners), times


def _decode_rows(table: pa.Table, engine: EngineView, room: int, count: int, crc: int) -> Floats:
    """Return sampled summaries as rows of the engine's table, with room for later categories."""
    if _checksum(_list_labels(engine)[:count]) != crc:
        raise DataError("The sample has other categories.")
    with engine_context():
        summaries = decode_summaries(table, engine.spec.prior, room)
        if engine.state.open_labels and room != engine.summaries.label_room:
            summaries = summaries.relabel(engine.summaries.label_room, np.arange(count))
    return summaries.take(np.arange(len(table), dtype=np.int32))


def _list_labels(engine: EngineView) -> Sequence[str]:
    """Return the categories that the data have brought, in the order of their arrival."""
    return engine.state.open_labels.names if engine.state.open_labels else ()


def _checksum(labels: Sequence[str]) -> int:
    return zlib.crc32(json.dumps(labels).encode())
