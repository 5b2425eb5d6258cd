"""Adds the state of alerts to a checkpoint, and restores it. See `docs/project/state-format.md`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streambayes.engine.alerts.detector import AlertDetector
from streambayes.engine.alerts.incidents import INCIDENT_COLUMNS, Incidents
from streambayes.engine.alerts.records import KEY_FIELDS, KeyRecords
from streambayes.engine.checkpoint import KEY_PREFIX, key_columns, to_array, to_column
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.numbers import Floats


def add_alerts(stored: StoredState, detector: AlertDetector, by: Sequence[str]) -> StoredState:
    """Return a stored state that also has a detector's keys, pool and ended incidents."""
    ids, names = detector.ids, [KEY_PREFIX + name for name in by]
    keys = dict(zip(names, detector.keys.values(ids), strict=True))
    ended = Incidents.concat(by, detector.list_incidents(with_open=False))
    tables = {
        "alerts": keys | _encode(detector.rows[ids], detector.signals),
        "alert_pool": _encode(detector.pool, 1),
        "incidents": dict(zip(names, ended.keys, strict=True))
        | dict(zip(INCIDENT_COLUMNS, map(to_column, ended.numbers.T), strict=True)),
    }
    alerts = {"rate": detector.settings.rate, "key_bytes": detector.blank.nbytes}
    return StoredState(
        {**stored.manifest, "alerts": alerts | {"keys_kept": detector.keys_kept}},
        dict(stored.tables)
        | {n: pa.Table.from_arrays(list(each.values()), list(each)) for n, each in tables.items()},
    )


def restore_alerts(stored: StoredState, detector: AlertDetector) -> None:
    """Take in the alerts of a stored state, if it has any.

    Records do not merge, so a key on both sides keeps those with more events. Under another rate
    only the incidents are kept, since the blocks would have other lengths.
    """
    if (alerts := stored.manifest.get("alerts")) is None:
        return
    table, incidents = stored.tables["alerts"], stored.tables["incidents"]
    ids = detector.keys.assign(key_columns(table), len(table))
    if (alerts["rate"], alerts["key_bytes"]) == (detector.settings.rate, detector.blank.nbytes):
        theirs = _decode(table, detector.blank, detector.signals)
        pool = _decode(stored.tables["alert_pool"], detector.pool[0], 1)
        detector.pool = _choose_older(detector.pool, pool)
    else:
        theirs = np.tile(detector.blank, (len(table), 1))
        for name in (*INCIDENT_COLUMNS, "last_time"):
            KeyRecords.of(theirs, detector.signals).keys[name] = to_array(table[name])
    rows = detector.rows.open(ids, detector.keys.slots.stop)
    rows[ids] = _choose_older(rows[ids], theirs)
    detector.keys_kept += alerts["keys_kept"]
    if len(incidents):
        numbers = np.column_stack([to_array(incidents[name]) for name in INCIDENT_COLUMNS])
        detector.ended += (Incidents(key_columns(incidents), numbers),)


def _name_fields(rows: Floats, signals: int) -> dict[str, Floats]:
    """Return a view of each field of the rows' records, by the name of its column."""
    parts = zip(("", "signal.", "hour."), KeyRecords.of(rows, signals), strict=True)
    return {
        prefix + name: records[name]
        for prefix, records in parts
        for name in records.dtype.names or ()
        if all(records.shape[1:])
    }


def _encode(rows: Floats, signals: int) -> dict[str, pa.Array]:
    return {name: to_column(field) for name, field in _name_fields(rows, signals).items()}


def _decode(table: pa.Table, blank: Floats, signals: int) -> Floats:
    rows = np.tile(blank, (len(table), 1))
    for name, field in _name_fields(rows, signals).items():
        field[...] = to_array(table[name]).reshape(field.shape)
    return rows


def _choose_older(ours: Floats, theirs: Floats) -> Floats:
    """Return, of each pair of rows, the one that has had more events."""
    events = list(KEY_FIELDS).index("events")
    return np.where(ours[:, [events]] > theirs[:, [events]], ours, theirs)
