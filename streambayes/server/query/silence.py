"""When keys last had an event, and whether they have been silent for unusually long."""

import time
from typing import NamedTuple

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.results.view import EngineView
from streambayes.io.arrays import Mask
from streambayes.io.columns.numbers import Floats

SILENT_GAPS = 5
"""A key is silent after this many times the mean gap between its events."""
SILENT_SECONDS = 300.0
"""But never sooner than this, where times are in seconds, since producers send in batches."""
_FEW_EVENTS = 5
_FEW_EVENTS_SECONDS = 3600.0
"""Fewer events do not tell a key's pace. It then has this long, or a window if that is longer."""


class Silence(NamedTuple):
    """For each row of a result, its key's last event, the time since, and whether that is long.

    The times are the events' own or, for a model without any, those of their arrival. They are NaN
    for a key that has had no event while a server held it.
    """

    last_event: Floats
    idle: Floats
    is_silent: Mask


def measure_silence(engine: EngineView, rows: ResultRows) -> Silence:
    """Return how long the keys of some rows have been without an event, at this moment."""
    first, last, counts = _summarize_keys(engine, _list_key_ids(engine, rows))
    is_timed, wall = bool(engine.spec.time.column), time.time()
    last = np.where(np.isfinite(last), last, np.nan)
    idle = np.maximum((engine.clock.at(wall).now if is_timed else wall) - last, 0)
    usual = (last - first) / np.maximum(counts - 1, 1)
    window = engine.spec.time["window"] or 0.0
    if engine.clock.dated or not is_timed:
        least = np.where(counts < _FEW_EVENTS, max(window, _FEW_EVENTS_SECONDS), SILENT_SECONDS)
    else:
        least = np.where((counts < _FEW_EVENTS) | (usual == 0), window or np.inf, 0.0)
    return Silence(last, idle, idle > np.maximum(SILENT_GAPS * usual, least))


def _list_key_ids(engine: EngineView, rows: ResultRows) -> Ids:
    if rows.owners is None:
        return engine.slot_map.key_ids(rows.slots)
    return rows.owners[:, 0].astype(np.int32)


def _summarize_keys(engine: EngineView, ids: Ids) -> tuple[Floats, Floats, Floats]:
    """Return each key's first time, last time and number of events, over all its slots."""
    if engine.activity is None:
        return np.full(len(ids), np.inf), np.full(len(ids), -np.inf), np.zeros(len(ids))
    slot_map, all_counts = engine.slot_map, engine.version.counts
    if not slot_map.frees_slots:
        # A key's id is its only slot.
        first, last = engine.activity.spans(ids, all_counts).T
        return first, last, all_counts[ids]
    keys, places = np.unique(ids, return_inverse=True)
    slots = engine.slots[np.isin(slot_map.key_ids(engine.slots), keys, kind="table")]
    owners = np.searchsorted(keys, slot_map.key_ids(slots))
    spans = engine.activity.spans(slots, all_counts)
    first, last = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
    np.minimum.at(first, owners, spans[:, 0])
    np.maximum.at(last, owners, spans[:, 1])
    counts = np.bincount(owners, all_counts[slots], len(keys)).astype(float)
    return first[places], last[places], counts[places]
