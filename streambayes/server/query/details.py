"""What the dashboard shows of an engine, in JSON's terms: a page of keys, and one key's details.

Keys are sent as text, because JavaScript rounds long integers.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.engine.results.fans import choose_fan_horizon, compute_fans
from streambayes.engine.results.rows import ResultRows
from streambayes.io.columns.numbers import Floats
from streambayes.server.query.history import RECORDED, ModelHistory
from streambayes.server.query.keys import Key, KeyFilter
from streambayes.server.query.marginals import marginal_cdf, marginal_columns
from streambayes.server.query.request import Query
from streambayes.server.query.samples import POINTS, read_states
from streambayes.server.query.scale import ShownParameter, choose_shown, list_shown
from streambayes.server.query.silence import measure_silence
from streambayes.server.query.views import QueryView

Row = dict[str, Any]

_MAX_CHANGE_POINTS = 1000
_POINT = ("n", "mean", "lower", "upper")


class DashboardView:
    """One moment of an engine, with its history, as a query wants it shown."""

    def __init__(self, view: QueryView, history: ModelHistory, query: Query) -> None:
        self._view, self._engine, self._history, self._query = view, view.engine, history, query
        self._chosen = choose_shown(view, next(iter(query.parameters), None))

    def describe_model(self) -> Row:
        """Return what a page needs to label the numbers and the times."""
        engine = self._engine
        return {
            "key_names": engine.key_names,
            "parameter": self._chosen and self._chosen.name,
            "parameters": [[each.name, each.label] for each in list_shown(self._view)],
            "level": self._view.options.level,
            "timed": bool(engine.spec.time.column),
            "dated": engine.clock.dated,
        }

    def list_keys(self) -> Row:
        """Return the query's page of keys, each with a row for the chosen parameter."""
        chosen = self._chosen
        page = self._view.select(replace(self._query, parameters=[chosen.source] if chosen else []))
        self._history.watched.add(self._engine, page.rows.slots)
        rows = self._to_rows(pa.concat_tables(page.blocks))
        pairs = zip(rows, self._describe_silence(page.rows), strict=False)
        return {"total": page.total, "rows": [chosen.convert(a) | b for a, b in pairs if chosen]}

    def describe_key(self, key: Key) -> Row | None:
        """Return a key's estimates, posterior, forecasts, history and change points, if it has any.

        A key that has expired, or whose windows have all closed, has only the last two.
        """
        view, engine = self._view, self._engine
        every, latest = view.find(key)
        if (chosen := self._chosen) is None:
            return None
        detail: Row = {"key": key, "rows": [], "density": None, "forecast": None}
        if len(latest.slots):
            rows = {r["parameter"]: r for r in self._to_rows(engine.snapshot(latest, view.options))}
            detail = {
                "key": (key := rows[chosen.source]["key"]),
                "rows": [each.convert(rows[each.source]) for each in list_shown(view)],
                "density": chosen.convert_cdf(
                    marginal_cdf(latest, engine.builder, chosen.source, view.options)
                ),
                "forecast": self._describe_fan(latest),
                **next(self._describe_silence(latest)),
            }
        if view.has_windows:
            history = self._window_history(key, every, chosen)
        else:
            history = self._state_history(key, latest, chosen)
        tables = self._history.outputs("changepoints", key)
        count = sum(map(len, tables))
        # A change that is found again after a crash comes twice, and the first counts.
        last = reversed(self._last_rows(tables, _MAX_CHANGE_POINTS))
        changes = {row["at"]: row[RECORDED] for row in last}
        if not (detail["rows"] or history["points"] or changes):
            return None
        return detail | {
            "history": history,
            "changes": [{"at": at, "found": changes[at]} for at in sorted(changes)],
            "earlier_changes": max(count - _MAX_CHANGE_POINTS, 0),
        }

    def _describe_fan(self, latest: ResultRows) -> Row | None:
        """Return a key's recent values and forecasts. A step has a band for each of the levels."""
        if (horizon := choose_fan_horizon(self._engine.spec)) is None:
            return None
        (fan,) = compute_fans(self._engine, latest, horizon, self._view.options)
        bands = [_to_points(lower=lower, upper=upper) for lower, upper in fan.bands.values()]
        steps = zip(_to_points(time=fan.times, median=fan.median), *bands, strict=True)
        return {
            "past": _to_points(time=fan.past_times, value=fan.past_values),
            "steps": [step | {"bands": own} for step, *own in steps],
            "levels": list(fan.bands),
            "reason": fan.reason,
        }

    def _state_history(self, key: Key, latest: ResultRows, chosen: ShownParameter) -> Row:
        """Return a key's earlier estimates, by event time where that has moved."""
        engine, history = self._engine, self._history
        if not len(latest.slots):
            return {"axis": "wall", "points": []}
        history.watched.add(engine, latest.slots)
        past, times = read_states(history.segments["states"], engine, key, latest, time.time())
        found = marginal_columns(past, engine.builder, chosen.source, self._view.options)
        by_clock = engine.clock.dated is not None and past.times[-1] > past.times[0]
        columns = {"time": past.times if by_clock else times, "recorded": times}
        columns |= {name: found[name] for name in _POINT}
        return {
            "axis": "events" if by_clock else "wall",
            "points": list(map(chosen.convert, _to_points(**columns))),
        }

    def _window_history(self, key: Key, every: ResultRows, chosen: ShownParameter) -> Row:
        """Return the estimates of a key's recent windows that had events, closed and open."""
        view, recent = self._view, every.take(np.arange(len(every.slots))[-POINTS:])
        tables = [*self._history.outputs("closed", key), view.engine.snapshot(recent, view.options)]
        points = {
            row["window_start"]: {"time": row["window_start"], "end": row["window_end"]}
            | {name: row[name] for name in _POINT}
            for row in self._last_rows(tables, 2 * POINTS * len(view.parameters))
            if row["parameter"] == chosen.source
        }
        kept = [chosen.convert(points[start]) for start in sorted(points)[-POINTS:]]
        return {"axis": "windows", "points": kept}

    def _describe_silence(self, rows: ResultRows) -> Iterator[Row]:
        columns = (column.tolist() for column in measure_silence(self._engine, rows))
        for last, idle, is_silent in zip(*columns, strict=True):
            times = {"last_event": _finite_or_none(last), "idle": _finite_or_none(idle)}
            yield times | {"is_silent": is_silent}

    def _last_rows(self, tables: Sequence[pa.Table], most: int) -> list[Row]:
        tails = (table.slice(max(len(table) - most, 0)) for table in tables)
        return [row for table in tails for row in self._to_rows(table)][-most:]

    def _to_rows(self, table: pa.Table) -> list[Row]:
        """Return a result's rows with the key as a list of texts, and times as Unix seconds."""
        width = len(self._engine.spec.by)
        texts = [column.to_pylist() for column in KeyFilter.from_table(table, width).texts]
        columns = {"key": [[text[row] for text in texts] for row in range(len(table))]}
        for name, column in zip(table.column_names[width:], table.columns[width:], strict=True):
            if pa.types.is_timestamp(column.type):
                ticks = column.cast(pa.timestamp("us", column.type.tz)).cast(pa.int64()).to_pylist()
                columns[name] = [tick and tick / 1e6 for tick in ticks]
            else:
                columns[name] = column.to_pylist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _to_points(**columns: Floats) -> list[Row]:
    rows = np.column_stack([*columns.values()]).tolist()
    return [dict(zip(columns, map(_finite_or_none, row), strict=True)) for row in rows]


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None
