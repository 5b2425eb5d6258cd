"""Chooses the keys of a plot over time, and gathers their estimates from snapshots into arrays."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine.results.ranking import key_names
from streambayes.io.arrays import from_numpy
from streambayes.io.columns.numbers import Floats
from streambayes.report.formats import format_key_labels

MOST_KEYS = 12
_WINDOW_COLUMNS = ("window_start", "window_end")

KeyLabel = tuple[str, ...]
"""A key as text, with an entry for each of its columns."""
EstimateLines = dict[tuple[KeyLabel, str], Floats]
"""By key and parameter, rows of time, mean, lower and upper. Each row holds until the next."""


@dataclass(frozen=True)
class EstimateHistory:
    """How the estimates of some keys moved, and when each key's change points began.

    The times are seconds since 1970, the data's own numbers, or else counts of events.
    """

    lines: EstimateLines
    changes: dict[KeyLabel, list[float]]


def choose_keys(snapshot: pa.Table, *, ordered: bool) -> tuple[pa.Table, int]:
    """Choose the busiest few keys, or the first if `ordered`. Also count all the keys."""
    keys = _select_keys(snapshot)
    if not keys.num_columns or not len(keys):
        return keys.slice(0, 1), 1
    names = [str(place) for place in range(keys.num_columns)]
    rows = keys.rename_columns(names).append_column("n", snapshot["n"])
    rows = rows.append_column("row", from_numpy(np.arange(len(rows))))
    totals = rows.group_by(names).aggregate([("n", "sum"), ("row", "min")])
    events, first = (totals[name].to_numpy() for name in ("n_sum", "row_min"))
    ranked = first[np.lexsort((first, 0 * events if ordered else -events))]
    return keys.take(from_numpy(np.sort(ranked[:MOST_KEYS]))), len(totals)


def gather_snapshots(snapshots: Iterable[tuple[float, pa.Table]]) -> EstimateLines:
    """Gather lines from snapshots and their times. A key that has expired leaves a gap."""
    points: dict[tuple[KeyLabel, str], list[tuple[float, ...]]] = {}
    for time, snapshot in snapshots:
        times = np.full(len(snapshot), time) if np.isfinite(time) else snapshot["n"].to_numpy()
        present = dict(zip(_name_rows(snapshot), _points(snapshot, times).tolist(), strict=True))
        for name in {**points, **present}:
            points.setdefault(name, []).append(present.get(name, (time, *[np.nan] * 3)))
    return {name: np.array(rows) for name, rows in points.items()}


def gather_windows(snapshot: pa.Table, keys: pa.Table) -> EstimateLines:
    """Gather the lines of some keys from one snapshot of windows.

    A window is drawn over its own span or, where windows overlap, from its end to the next end.
    """
    for name in keys.column_names:
        snapshot = snapshot.filter(pc.is_in(snapshot[name], keys[name].combine_chunks()))
    starts, ends = (_to_seconds(snapshot[name]) for name in _WINDOW_COLUMNS)
    slide = np.diff(np.unique(starts)).min(initial=(ends - starts).max(initial=0))
    if len(starts) and slide < 0.999999 * (ends[0] - starts[0]):
        starts, ends = ends, ends + slide
    points, rows_of = _points(snapshot, starts), dict[tuple[KeyLabel, str], list[int]]()
    for row, name in enumerate(_name_rows(snapshot)):
        rows_of.setdefault(name, []).append(row)
    lines = {}
    for name, unsorted in rows_of.items():
        rows = np.array(unsorted)[np.argsort(starts[unsorted])]
        before_gap = rows[np.append(starts[rows[1:]] - ends[rows[:-1]] > slide / 2, True)]
        gaps = np.column_stack([ends[before_gap], np.full((len(before_gap), 3), np.nan)])
        line = np.concatenate([points[rows], gaps])
        lines[name] = line[np.argsort(line[:, 0])]
    return lines


def gather_changes(changes: pa.Table | None, keys: pa.Table) -> dict[KeyLabel, list[float]]:
    """List the times of each of these keys' change points, from the table of `--changes`."""
    times: dict[KeyLabel, list[float]] = {label: [] for label in label_keys(keys)}
    if changes is not None:
        labels = label_keys(changes.select(changes.column_names[:-3]))
        for label, time in zip(labels, _to_seconds(changes["at"]), strict=True):
            times.get(label, []).append(time)
    return times


def _select_keys(snapshot: pa.Table) -> pa.Table:
    names = key_names(snapshot.column_names)
    return snapshot.select([name for name in names if name not in _WINDOW_COLUMNS])


def label_keys(keys: pa.Table) -> list[KeyLabel]:
    return list(zip(*map(format_key_labels, keys.columns), strict=True)) or [()] * len(keys)


def _name_rows(snapshot: pa.Table) -> list[tuple[KeyLabel, str]]:
    labels = label_keys(_select_keys(snapshot))
    return list(zip(labels, snapshot["parameter"].to_pylist(), strict=True))


def _points(snapshot: pa.Table, times: Floats) -> Floats:
    return np.column_stack([times, *(snapshot[n].to_numpy() for n in ("mean", "lower", "upper"))])


def _to_seconds(column: pa.ChunkedArray) -> Floats:
    if pa.types.is_timestamp(column.type):
        return _to_seconds(column.cast(pa.timestamp("us")).cast(pa.int64())) / 1e6
    return np.asarray(column.to_numpy(), np.float64)
