"""The totals of rows that each belong to one unit, such as a user."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.native import loops
from streambayes.engine.native.loops import read_only
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.experiments.design.design import Design
from streambayes.experiments.statistics.moments import Moments
from streambayes.experiments.totals import exact_sums, quantiles, unit_loops
from streambayes.experiments.totals.cell_index import CellLayout
from streambayes.experiments.totals.columns import COMMON_COLUMNS, AddRows
from streambayes.experiments.totals.event_log import SCOPE, TIME, EventLog, Retention
from streambayes.experiments.totals.undo_table import UndoTable
from streambayes.experiments.totals.unit_index import UnitIndex, require_room
from streambayes.experiments.totals.unit_loops import (
    CELL,
    LEFT_OUT,
    SINCE,
    VALUES,
    UnitLinks,
    UnitRows,
    UnitTables,
)
from streambayes.experiments.validator import ValidRows
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats

_LONG_AGO = -1e300
"""The first exposure of a unit in a checkpoint that does not have its time."""
_RULES = {"any": unit_loops.ANY, "count": unit_loops.COUNT, "first": unit_loops.FIRST}
_WORK_PER_NUMBER = 4
"""What a number costs the loop, in words of a key. It decides when the loop is worth compiling."""


def list_columns(design: Design) -> dict[str, float]:
    """Name the columns of a cell's totals, with their values in a new cell."""
    return COMMON_COLUMNS | {
        f"{name}_{place}": 0.0
        for place, metric in enumerate(design.metrics)
        for name in exact_sums.name_columns(len(metric.terms))
    }


def read_moments(design: Design, totals: Floats, metric: int) -> Moments:
    """Return a metric's moments in each cell."""
    column = _locate_metrics(design)[metric, 2]
    return exact_sums.read_moments(totals[:, column:], len(design.metrics[metric].terms))


class CellTables(NamedTuple):
    """What units are added to: the totals of each cell, with the caps of each experiment."""

    layout: CellLayout
    totals: Floats
    caps: Floats


class NamedRows(NamedTuple):
    """A batch's rows, as `UnitRows` has them."""

    names: Ids
    units: Ids
    scopes: Ids
    is_exposure: Mask
    is_late: Mask
    """The exposures that came after events which they need were dropped."""


class UnitStore:
    """Holds each unit's cell and values, so that its later rows can correct the cell's totals.

    With `row_per_unit`, nothing is kept of a unit unless a metric needs them all, and the rows pass
    through row 0 of the table.
    """

    def __init__(self, design: Design) -> None:
        self._design, self._index = design, UnitIndex(design)
        self._metrics, self._inputs = _locate_metrics(design), _describe_inputs(design)
        values = {f"value_{place}": 0.0 for place in range(len(design.inputs))}
        self._units = UndoTable({"arm": 0.0, "since": _LONG_AGO, **values})
        self._units.grow(1)
        self._read = np.unique(self._inputs[:, unit_loops.SOURCE], return_index=True)[1]
        """The inputs that make a row's numbers, since several may share a column."""
        self._log, self._retention = EventLog(len(self._read)), Retention()
        self._samples = {i: EventLog(1) for i, m in enumerate(design.metrics) if m.quantile}
        """Every value of each quantile metric."""
        self._waiting: Ids = np.zeros(0, np.int32)
        """The units whose window may be open. It is replaced, and never written to."""

    @property
    def size(self) -> int:
        """The number of units and of values for quantiles, which is the work of `refresh`."""
        return len(self._units) + sum(log.size for log in self._samples.values())

    def name_rows(self, rows: ValidRows, is_exposure: Mask, scopes: Ids, clock: float) -> NamedRows:
        """Find the unit of each row, and add the units that are new."""
        design, is_late = self._design, np.zeros(len(rows), bool)
        if rows.units is None:
            units = np.arange(len(self._units), len(self._units) + len(rows), dtype=np.int32)
            names = units = units * (is_exposure & design.needs_every_unit)
            require_room(int(units.max()))
        else:
            names, units = self._index.assign(rows.units, scopes, is_exposure)
            if (kept := self._retention.choose_kept(self._log, design, clock)) is not None:
                self._keep_events(kept)
        if is_exposure.any():
            self._units.grow(int(units.max(where=is_exposure, initial=0)) + 1)
            is_late = self._find_late(rows, is_exposure, units)
        # A name that has only had events has no unit, and a late row counts for none.
        units = units * ((units < len(self._units)) & ~is_late)
        return NamedRows(names, units, scopes, is_exposure & ~is_late, is_late)

    def count_new(self, named: NamedRows) -> Floats:
        """Give 1 for each row that enrols a unit, and 0 for any other."""
        if not self._design.unit:
            return named.is_exposure.astype(np.float64)
        rows = np.flatnonzero(named.is_exposure & (self._units.values[named.units, CELL] == 0))
        counts = np.zeros(len(named.units))
        counts[rows[np.unique(named.units[rows], return_index=True)[1]]] = 1
        return counts

    def list_experiments(self, named: NamedRows) -> Ids:
        """Return the experiment of each exposure, and then those that the events may change."""
        if not self._design.experiment:
            return np.zeros(1, np.int32)
        units = self._index.expand(named.units * ~named.is_exposure)[0]
        return np.append(named.scopes[named.is_exposure], self._index.experiments(units))

    def prepare_rows(
        self, rows: ValidRows, named: NamedRows, cells: Ids, tables: Callable[[], CellTables]
    ) -> AddRows:
        """Return a function that applies some of a batch's rows to their units."""
        numbers = np.column_stack([rows.numbers[place] for place in self._read])
        times = np.zeros(len(rows)) if rows.times is None else rows.times
        logged, rules = (
            self._log_events(rows, named, numbers, times),
            self._inputs[:, unit_loops.RULE],
        )
        rules[:] = [_RULES.get(name, unit_loops.SUM) for name in rows.aggregations]
        if rows.units is None:
            numbers[:, rules == unit_loops.ANY] = np.sign(
                np.abs(numbers[:, rules == unit_loops.ANY])
            )
            numbers[:, rules == unit_loops.COUNT] = 0 * numbers[:, rules == unit_loops.COUNT] + 1
            rules[:] = unit_loops.FIRST
        self._units.save(named.units)
        if self._index.has_several and not named.is_exposure.all():
            self._units.save(self._index.expand(named.units * ~named.is_exposure)[0])
        batch = UnitRows(
            cells=cells * named.is_exposure,
            units=named.units,
            names=read_only(named.names),
            scopes=read_only(named.scopes),
            times=read_only(times),
            numbers=numbers,
            logged=logged,
            waiting=np.zeros(len(rows), np.int32),
        )
        lists = self._log.lists
        links = UnitLinks(
            self._index.links, lists.heads.values, lists.links.values, self._log.events.values
        )

        def add_rows(some: slice) -> None:
            given = some.start, some.stop, batch, links, self._gather_tables(tables())
            loops.run(unit_loops.add_rows, _WORK_PER_NUMBER * numbers[some].size, *given)
            self._keep_samples(rows, named, times, some)
            if self._design.units_wait and (new := batch.waiting[some]).any():
                self._waiting = np.append(self._waiting, new[new > 0])

        return add_rows

    def take_closed(self, clock: float) -> tuple[Ids, Ids, Floats]:
        """Take the units whose window has closed, by time. Return them, their cells and times."""
        held, within = self._units.values, self._design.timing["within"] or 0
        is_closed = clock - (since := held[self._waiting, SINCE]) >= within
        units, self._waiting = self._waiting[is_closed], self._waiting[~is_closed]
        order = np.argsort(since := since[is_closed], kind="stable")
        cells = (-1 - held[units := units[order], CELL]).astype(np.int32)
        return units[cells > 0], cells[cells > 0], since[order][cells > 0] + within

    def count_units(self, units: Ids, cells: Ids, tables: CellTables) -> None:
        """Add some units to the totals of these cells."""
        self._units.save(units)
        given = read_only(units), read_only(cells), self._gather_tables(tables)
        loops.run(unit_loops.count_units, _WORK_PER_NUMBER * len(units) * len(self._inputs), *given)

    def refresh(self, experiments: Positions, tables: CellTables, estimates: Floats) -> None:
        """Compute the caps by percentile and the quantiles of some experiments from their units."""
        design, held, layout = self._design, self._units.values, tables.layout
        is_wanted = np.isin(layout.experiment, experiments) & (layout.arm > 0)
        cells = np.maximum(held[:, CELL], 0).astype(np.int32)
        cells *= is_wanted[cells]
        cells[0] = 0
        units, has_new_caps = np.flatnonzero(cells).astype(np.int32), False
        for place, metric in enumerate(design.metrics):
            if metric.quantile:
                values, whose = self._join_samples(place, cells)
                own = quantiles.select_metric(design, estimates, place)
                quantiles.write_quantiles(
                    metric.quantile, values, whose, cells[whose], layout, own, experiments
                )
            elif metric.cap and metric.cap.quantile:
                values = held[units, first := VALUES + self._metrics[place, 0]]
                if metric.value.aggregation == "mean":
                    values /= np.where(counts := held[units, first + 1], counts, np.nan)
                owners, has_new_caps = layout.experiment[cells[units]], True
                quantiles.write_caps(metric.cap.quantile, values, owners, tables.caps[:, place])
        if has_new_caps:
            tables.totals[is_wanted, len(COMMON_COLUMNS) :] = 0
            self.count_units(units, cells[units], tables)

    def close_enrolment(self) -> None:
        """Stop logging events, since no more exposures will come."""
        self._keep_events(np.zeros(self._log.size + 1, bool))
        self._retention = replace(self._retention, is_closed=True)

    def count_unexposed(self) -> int:
        """Count the events whose name has been exposed to no experiment."""
        names = self._log.lists.owners[1:]
        return self._retention.after_dropping(self._is_exposed(names), None).unexposed

    def without(self, experiments: Positions) -> "UnitStore":
        """Return a store that lacks the units of some experiments."""
        store = UnitStore(self._design)
        if not self._design.experiment:
            return store
        if not self._design.unit:
            return self
        # The events of a name that is in no experiment any more were matched, and go with it.
        owners, scopes = self._log.lists.owners, self._log.events.values[:, SCOPE]
        is_kept = ~np.isin(scopes, experiments)
        store._index, units, names = self._index.without(experiments, owners[1:][is_kept[1:]])
        store._units.append(self._units.values[units])
        store._log, store._retention = self._log.select(is_kept, names), self._retention
        for place, log in self._samples.items():
            is_kept = (names[log.lists.owners] > 0) & ~np.isin(
                log.events.values[:, SCOPE], experiments
            )
            store._samples[place] = log.select(is_kept, names)
        store._find_waiting()
        return store

    def savepoint(self) -> Undo:
        """Return a function that undoes all changes from now on."""
        saved = self._log, self._retention, self._waiting

        def undo() -> None:
            self._log, self._retention, self._waiting = saved

        logs = (log.savepoint() for log in self._logs.values())
        return undo_all(undo, self._index.savepoint(), self._units.savepoint(), *logs)

    def copy(self) -> Self:
        """Return a copy to store, which must not be given rows."""
        store = copy(self)
        store._index, store._units, store._log = (
            self._index.copy(),
            self._units.copy(),
            self._log.copy(),
        )
        store._samples = {place: log.copy() for place, log in self._samples.items()}
        return store

    def manifest(self) -> dict[str, Any]:
        """Return what a checkpoint holds beside the tables."""
        return {"retention": asdict(self._retention)}

    def to_arrow(self) -> dict[str, pa.Table]:
        """Return the units' tables in a checkpoint."""
        logs = {name: log.to_arrow() for name, log in self._logs.items()}
        return self._index.to_arrow() | {"units": self._units.to_arrow()} | logs

    def restore(self, stored: Mapping[str, pa.Table], manifest: Mapping[str, Any]) -> None:
        """Fill an empty store from a checkpoint."""
        self._index.restore(stored)
        self._units.restore(stored["units"])
        for name in self._logs.keys() & stored.keys():
            self._logs[name].restore(stored[name])
        self._retention = Retention(**manifest.get("retention", {}))
        self._find_waiting()

    @property
    def _logs(self) -> dict[str, EventLog]:
        return {"events": self._log} | {f"samples{i}": log for i, log in self._samples.items()}

    def _find_waiting(self) -> None:
        self._waiting = np.flatnonzero(self._units.values[1:, CELL] < LEFT_OUT).astype(np.int32) + 1

    def _gather_tables(self, tables: CellTables) -> UnitTables:
        design, timing = self._design, self._design.timing
        arrays = self._units.values, tables.totals, tables.caps, self._inputs, self._metrics
        cells = tables.layout.label, tables.layout.experiment, np.zeros(4)
        spans = float(timing["within"] or np.inf), float(timing["before"] or 0)
        has_firsts = unit_loops.FIRST in self._inputs[:, unit_loops.RULE].tolist()
        rules = design.has_window, design.units_wait, design.keeps_first_variant, bool(design.time)
        return UnitTables(*arrays, *cells, *spans, *rules, has_firsts)

    def _find_late(self, rows: ValidRows, is_exposure: Mask, units: Ids) -> Mask:
        if (until := self._retention.dropped_until) is None:
            return np.zeros(len(rows), bool)
        cells, since = self._units.values[units * is_exposure, :VALUES].T
        times = np.zeros(len(rows)) if rows.times is None else rows.times
        is_first = is_exposure & ((cells == 0) | ((times < since) & (cells != LEFT_OUT)))
        return np.asarray(is_first & (times - (self._design.timing["before"] or 0) <= until))

    def _is_exposed(self, names: Ids) -> Mask:
        units = self._index.latest(names)
        units = units * (units < len(self._units))
        return np.asarray((self._units.values[units, CELL] != 0) & (units > 0))

    def _log_events(self, rows: ValidRows, named: NamedRows, numbers: Floats, times: Floats) -> Ids:
        """Keep the rows that later exposures may need. Return the log's next entry by row."""
        design, names, scopes = self._design, named.names, named.scopes
        is_closed, first = self._retention.is_closed, np.int32(self._log.size + 1)
        # In a window, an earlier exposure changes what the row of a later one counts for.
        kept = rows.has_values & ~named.is_late & (~named.is_exposure | design.has_window)
        if is_closed:
            events = slice(None) if (kept := kept & ~named.is_exposure).all() else kept
            is_exposed = named.units[events] > 0
            self._retention = self._retention.after_dropping(is_exposed, times[events])
        if is_closed or not kept.any():
            return np.full(len(rows), first)
        if not (design.experiment or design.time):
            kept &= ~self._is_exposed(names)
        self._log.append(names[kept], numbers[kept], times[kept], scopes[kept])
        return np.asarray(first + np.cumsum(kept, dtype=np.int32) - kept, np.int32)

    def _keep_samples(self, rows: ValidRows, named: NamedRows, times: Floats, some: slice) -> None:
        """Keep the values of some rows for the quantiles, unless they can count for no unit."""
        for place, log in self._samples.items():
            values = rows.numbers[self._metrics[place, 0]]
            may_count = (named.units[some] > 0) | (not self._retention.is_closed)
            kept = np.flatnonzero(may_count & ~named.is_late[some] & ~np.isnan(values[some]))
            kept += some.start
            log.append(named.names[kept], values[kept], times[kept], named.scopes[kept])

    def _keep_events(self, kept: Mask) -> None:
        log, dropped = self._log, np.flatnonzero(~kept[1:]) + 1
        times = log.events.values[dropped, TIME] if self._design.time else None
        retention = self._retention.after_dropping(
            self._is_exposed(log.lists.owners[dropped]), times
        )
        self._log = log.select(kept)
        self._retention = replace(retention, dropped_at=self._log.size)

    def _join_samples(self, metric: int, cells: Ids) -> tuple[Floats, Ids]:
        """Return the values that count for the units which have a cell, and the unit of each."""
        log = self._samples[metric]
        values, times, scopes = log.events.values.T
        units, rows = self._index.join(log.lists.owners, scopes.astype(np.int32))
        is_wanted = np.append(cells, 0).take(units, mode="clip") > 0
        units, rows = units[is_wanted], rows[is_wanted]
        age = times[rows] - self._units.values[units, SINCE]
        counts = (age >= 0) & (age < (self._design.timing["within"] or np.inf))
        return values[rows[counts]], units[counts]


def _locate_metrics(design: Design) -> Positions:
    """Return `UnitTables.metrics`."""
    inputs = np.cumsum([0, *(len(metric.inputs) for metric in design.metrics)])
    widths = (len(exact_sums.name_columns(len(metric.terms))) for metric in design.metrics[:-1])
    return np.column_stack([inputs[:-1], inputs[1:], np.cumsum([len(COMMON_COLUMNS), *widths])])


def _describe_inputs(design: Design) -> Positions:
    """Return `UnitTables.inputs`, whose rules each batch fills in."""
    columns, rows = list(dict.fromkeys(each.column for each in design.inputs)), list[list[int]]()
    for metric in design.metrics:
        for each in metric.inputs:
            # With `row_per_unit`, each metric has made its own sense of a row's blanks.
            source = columns.index(each.column) if design.unit else len(rows)
            is_value = each is metric.value or (each is metric.covariate and each.is_before)
            is_capped = metric.cap is not None and is_value
            rows.append(
                [unit_loops.SUM, source, each.is_before, each.aggregation == "mean", is_capped]
            )
    return np.array(rows, np.int64)
