"""All that changes as rows arrive: the arms, their totals, and what the looks have decided."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.experiments.decisions import history, validity, verdicts
from streambayes.experiments.decisions.looks import Look, LookBatch
from streambayes.experiments.decisions.schedule import LookSchedule, Stop
from streambayes.experiments.decisions.validity import SampleRatioMismatches
from streambayes.experiments.decisions.verdicts import VerdictTracker
from streambayes.experiments.design.design import Design
from streambayes.experiments.totals import periods, quantiles, summaries, units
from streambayes.experiments.totals.arm_index import ArmIndex
from streambayes.experiments.totals.cell_index import CellIndex
from streambayes.experiments.totals.columns import ROWS, UNITS, WAITING, AddRows
from streambayes.experiments.totals.undo_table import UndoTable
from streambayes.experiments.totals.unit_loops import EVERY_EXPERIMENT
from streambayes.experiments.validator import ValidRows
from streambayes.io.arrays import Mask, Positions
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.numbers import Floats
from streambayes.io.counts import Counts, Outcome, Outcomes

LookObserver = Callable[["ExperimentState", LookBatch, Mapping[int, Positions]], None]
"""Is given some looks once they are decided and, by metric, the comparisons with a new verdict."""

_MARKS = {
    "unseen": 0.0,  # Whether an experiment has had rows since its last look.
    "unreported": 0.0,  # The same, since its last snapshot of changes.
    "stage": -1.0,  # How far it had come at its last entry in the history.
    "refreshed": 0.0,  # The same, when its quantiles were last computed.
    "ended": 0.0,  # Whether it had reached `max_units` then.
    "started": np.inf,  # The time of its first exposure.
    "archived": 0.0,
}
_UNSEEN, _UNREPORTED, _STAGE, _REFRESHED, _ENDED, STARTED, ARCHIVED = range(len(_MARKS))
_CELLS_AT_ONCE = 20_000
"""Looks wait to be decided together, since a small one costs nearly as much as one of this size."""
_REFRESH_GROWTH, _LIVE_REFRESH_GROWTH, _CHEAP_REFRESH = 1.25, 1.1, 50_000
"""Quantiles are computed anew once the rows have grown by one of these factors or, live, at each
look while there are so few values."""


class ExperimentState:
    """Adds validated rows to their arms, and decides at each look among them. Not thread-safe.

    The numbers are in `tables`, under the names that they have in a checkpoint. `totals` has a row
    for each cell. `mismatches`, `shares`, `verdicts`, `quantiles` and `rounds` have one for each
    arm, and `strengths`, `marks`, `caps` and `periods` one for each experiment.
    """

    def __init__(self, design: Design, observer: LookObserver | None = None) -> None:
        self.design, self._observer = design, observer
        self.arms, self.schedule = ArmIndex(design), LookSchedule()
        self.cells = CellIndex(self.arms.layout)
        self.units = None if design.summary else units.UnitStore(design)
        caps = (metric.cap.value if metric.cap else np.inf for metric in design.metrics)
        columns = {
            "totals": (summaries if design.summary else units).list_columns(design),
            "mismatches": dict.fromkeys(validity.COLUMNS, 0.0),
            "shares": validity.SHARE_COLUMNS,
            "verdicts": verdicts.list_columns(design),
            "quantiles": quantiles.list_columns(design),
            "rounds": {"round": 0.0},
            "strengths": verdicts.list_strengths(design),
            "marks": _MARKS,
            "caps": {f"cap_{place}": cap for place, cap in enumerate(caps)},
            "periods": periods.COLUMNS,
            "history": dict.fromkeys(history.COLUMNS, 0.0),
        }
        self.tables = {name: UndoTable(blanks) for name, blanks in columns.items()}
        self._grow_tables()

    @property
    def verdicts(self) -> VerdictTracker:
        """The verdicts that have been reached."""
        return VerdictTracker(self.design, self.tables["verdicts"], self.tables["strengths"])

    def assign_arms(self, keys: Sequence[pa.Array], variants: pa.Array) -> Ids:
        """Find the arm of each row, and make room in the tables for new arms."""
        arms = self.arms.assign(keys, variants)
        self._grow_tables()
        return arms

    def add(self, rows: ValidRows, outcomes: Outcomes | None = None) -> Counts:
        """Add a batch's rows, stopping at each look among them. Return what became of the rows.

        The batch's `outcomes` are corrected for the rows that turn out late or archived.
        """
        clock, (self.schedule, stops) = self.schedule.now, self.schedule.advance(rows, self.design)
        if not len(rows):
            self._run(stops, 0, lambda _: None, np.zeros(0, np.int32))
            return rows.counts
        design, (arms, scopes) = self.design, self._place_rows(rows)
        is_archived = self._find_archived(scopes)
        if is_archived.any():
            arms, rows = arms * ~is_archived, rows.without_values(is_archived)
        self._record_starts(rows, arms, scopes)
        if self.units is None:
            cells = self._assign_cells(arms, rows.numbers[-1], rows.times)
            is_late = np.zeros(len(rows), bool)
            self._touch(experiments := scopes[arms > 0])
            first_cells, totals = self.cells.layout.first.take(arms), self.tables["totals"].values
            add_rows = summaries.prepare_rows(design, rows, cells, first_cells, totals)
        else:
            named = self.units.name_rows(rows, arms > 0, scopes, clock)
            has_periods = periods.has_free_periods(design) and not design.units_wait
            counts = self.units.count_new(named) if has_periods else None
            cells = self._assign_cells(arms, counts, rows.times)
            is_late = named.is_late
            self._touch(experiments := self.units.list_experiments(named))
            add_rows = self.units.prepare_rows(rows, named, cells, self._cell_tables)
        are_by_row = bool(arms.all() and not is_late.any())
        self._run(stops, len(rows), add_rows, experiments, are_by_row=are_by_row)
        ignored, late = (np.flatnonzero(each & rows.is_used) for each in (is_archived, is_late))
        if outcomes is not None:
            for some, outcome in ((ignored, Outcome.FILTERED), (late, Outcome.LATE)):
                outcomes[some if rows.positions is None else rows.positions[some]] = outcome
        moved = Counts(filtered=len(ignored), late=len(late))
        return rows.counts + moved - Counts(used=moved.read)

    def look(self, *, at_all: bool = False) -> None:
        """Bring the totals up to date and, if the rows' order is real, decide on what has moved."""
        if at_all:
            self.tables["marks"].save()
            self.tables["marks"].values[:, _UNSEEN] = 1
        self._admit_closed(self.schedule.now)
        is_exact = not self.design.live or not self.units or self.units.size < _CHEAP_REFRESH
        if is_exact and self.design.needs_every_unit:
            self._refresh(np.arange(len(self.tables["marks"])), growth=1)
        if self.design.keeps_verdicts and (look := self._capture_look(self.schedule.now)):
            self._decide_and_record([look])

    def current_look(
        self, experiments: Positions | None = None, *, final: bool = False
    ) -> LookBatch:
        """Return these experiments as they stand, or all of them, and decide nothing."""
        if experiments is None:
            experiments = np.arange(len(self.tables["marks"]))
        look = self._copy_experiments(experiments, self.schedule.now)
        return LookBatch(self.design, self.cells.layout, [look], final=final)

    def archive(self, experiments: Positions) -> None:
        """End some experiments: keep their results as they are, and free their units."""
        self.look()
        if not self.design.keeps_verdicts:
            self.decide(self.current_look(experiments, final=True))
        self.verdicts.end(self.arms.layout.arms_of(experiments))
        self._touch(experiments.astype(np.int32))
        self.tables["marks"].values[experiments, ARCHIVED] = 1
        self.tables["totals"].values[self.cells.layout.cells_of(experiments), WAITING] = 0
        self.units = self.units and self.units.without(experiments)

    def decide(self, looks: LookBatch) -> None:
        """Test the split and reach verdicts at some looks."""
        if not len(looks):
            return
        validity.record_mismatches(self.tables["mismatches"], looks)
        validity.record_shares(self.tables["shares"], looks)
        invalid = validity.is_misnamed(looks)
        if self.design.fdr:
            invalid |= validity.has_changed_shares(self.tables["shares"], looks)
            invalid |= self.mismatches(looks).is_found[looks.group]
        reached = self.verdicts.update(looks, invalid[looks.treated])
        if self._observer:
            self._observer(self, looks, reached)

    def mismatches(self, looks: LookBatch) -> SampleRatioMismatches:
        """Return what the test of the split has found in each group of some looks."""
        return validity.read_mismatches(self.tables["mismatches"], looks)

    def take_changed(self) -> Positions:
        """Return the experiments that had rows, or may have a new verdict, since the last call."""
        marks = self.tables["marks"]
        changed = np.flatnonzero(marks.values[:, _UNREPORTED])
        marks.save(changed)
        marks.values[changed, _UNREPORTED] = 0
        return changed

    def savepoint(self) -> Undo:
        """Return a function that undoes all changes from now on."""
        saved = self.schedule, self.units

        def undo() -> None:
            self.schedule, self.units = saved

        undos = [table.savepoint() for table in self.tables.values()]
        undos += [self.units.savepoint()] if self.units else []
        return undo_all(undo, self.arms.savepoint(), self.cells.savepoint(), *undos)

    def copy(self, *, with_units: bool = False) -> Self:
        """Return a copy that later rows leave alone. Only one `with_units` can be stored."""
        state = copy(self)
        state.arms, state.cells = self.arms.copy(), self.cells.copy()
        state.units = self.units.copy() if with_units and self.units else None
        state.tables = {n: t.copy(is_append_only=n == "history") for n, t in self.tables.items()}
        return state

    def manifest(self) -> dict[str, Any]:
        """Return what a checkpoint holds beside the tables."""
        return {"schedule": asdict(self.schedule), **(self.units.manifest() if self.units else {})}

    def to_arrow(self) -> dict[str, pa.Table]:
        """Return the tables of a checkpoint."""
        stored = {name: table.to_arrow() for name, table in self.tables.items()}
        stored = {name: table for name, table in stored.items() if table.num_columns}
        stored |= self.arms.to_arrow() | self.cells.to_arrow()
        return stored | (self.units.to_arrow() if self.units else {})

    def restore(self, stored: StoredState) -> None:
        """Fill an empty state from a checkpoint. A table that it lacks starts blank."""
        self.schedule = LookSchedule(**stored.manifest["schedule"])
        for name in self.tables.keys() & stored.tables.keys():
            self.tables[name].restore(stored.tables[name])
        self.arms.restore(stored.tables)
        self.cells.restore(stored.tables, self.arms.layout)
        self._grow_tables()
        if self.units:
            self.units.restore(stored.tables, stored.manifest)
        if "started" not in stored.tables["marks"].column_names:
            self.tables["marks"].values[:, STARTED] = np.nan
        # Units that were enrolled under a stated split keep their periods to themselves.
        table, cells = self.tables["periods"].values, self.cells.layout
        is_unused = (table[:, periods.ENROLLED] == 0)[cells.experiment[cells.order]]
        used = cells.order[is_unused & (self.tables["totals"].values[cells.order, ROWS] > 0)]
        np.maximum.at(table[:, periods.PERIOD], cells.experiment[used], cells.period[used] + 1)

    def _grow_tables(self) -> None:
        self.cells.follow(layout := self.arms.layout)
        self.tables["totals"].grow(len(self.cells.layout.arm))
        for name in ("mismatches", "shares", "verdicts", "quantiles", "rounds"):
            self.tables[name].grow(len(layout.label))
        for name in ("strengths", "marks", "caps", "periods"):
            self.tables[name].grow(len(layout.starts) - 1)

    def _cell_tables(self) -> units.CellTables:
        totals, caps = self.tables["totals"].values, self.tables["caps"].values
        return units.CellTables(self.cells.layout, totals, caps)

    def _place_rows(self, rows: ValidRows) -> tuple[Ids, Ids]:
        """Return each row's arm, which is 0 for an event, and the experiment that it is for."""
        if rows.exposures is None:
            arms = self.assign_arms(rows.keys, rows.variants)
            return arms, self.arms.layout.experiment.take(arms)
        arms, scopes = np.zeros(len(rows), np.int32), np.full(len(rows), EVERY_EXPERIMENT, np.int32)
        if len(rows.exposures):
            arms[rows.exposures] = found = self.assign_arms(rows.keys, rows.variants)
            scopes[rows.exposures] = self.arms.layout.experiment.take(found)
        if len(rows.scoped):
            scopes[rows.scoped] = self.arms.assign_experiments(rows.scope_keys)
            self._grow_tables()
        return arms, scopes

    def _find_archived(self, scopes: Ids) -> Mask:
        is_archived = self.tables["marks"].values[:, ARCHIVED] > 0
        if not is_archived.any():
            return np.zeros(len(scopes), bool)
        return np.asarray(np.append(is_archived, not self.design.experiment).take(scopes))

    def _record_starts(self, rows: ValidRows, arms: Ids, scopes: Ids) -> None:
        if rows.times is not None and len(exposed := np.flatnonzero(arms)):
            (marks := self.tables["marks"]).save(scopes[exposed])
            started = marks.values[:, STARTED]
            early = exposed[rows.times[exposed] < started.take(scopes[exposed])]
            np.minimum.at(started, scopes[early], rows.times[early])

    def _assign_cells(self, arms: Ids, counts: Floats | None, times: Floats | None) -> Ids:
        """Return each row's cell. `counts` are the units that each enrols, if it starts any now."""
        design, found = self.design, periods.find_phases(self.design, times)
        if counts is not None and periods.has_free_periods(design):
            tables = self.tables["periods"], self.tables["rounds"]
            found = periods.assign_periods(design, *tables, self.arms.layout, arms, counts, times)
        cells = self.cells.assign(arms, found)
        self._grow_tables()
        return cells

    def _touch(self, experiments: Ids) -> None:
        """Prepare to change the totals of some experiments, which may be listed many times."""
        touched = np.flatnonzero(np.bincount(experiments))
        self.tables["marks"].save(touched)
        self.tables["marks"].values[touched, _UNREPORTED] = 1
        self.tables["totals"].save(self.cells.layout.cells_of(touched))

    def _run(
        self,
        stops: Sequence[Stop],
        count: int,
        add_rows: AddRows,
        experiments: Ids,
        *,
        are_by_row: bool = False,
        admits: bool = True,
    ) -> None:
        """Add some rows, and look at each stop. They change these experiments, perhaps by row."""
        touched = np.flatnonzero(np.bincount(experiments))
        are_by_row &= len(touched) > 1 and bool(stops)
        pending: list[Look] = []
        done = pending_cells = 0
        for stop, time in [*stops, (count, None)]:
            if stop > done:
                add_rows(slice(done, stop))
                moved = experiments[done:stop] if are_by_row else touched
                self.tables["marks"].values[moved, _UNSEEN], done = 1, stop
            if time is not None and admits:
                self._admit_closed(time)
            if time is not None and (look := self._capture_look(time)):
                pending.append(look)
                pending_cells += len(look.cells)
            if pending and (pending_cells >= _CELLS_AT_ONCE or self.design.fdr or time is None):
                self._decide_and_record(pending)
                pending, pending_cells = [], 0

    def _admit_closed(self, clock: float) -> None:
        """Count the units whose window has closed. If looks were deferred, take them now."""
        design, store = self.design, self.units
        if not (store and design.units_wait):
            return
        closed, cells, times = store.take_closed(self.schedule.watermark(clock))
        if not len(closed):
            return
        if periods.has_free_periods(design):
            cells = self._assign_cells(self.cells.layout.arm[cells], np.ones(len(cells)), times)
        self._touch(experiments := self.cells.layout.experiment.take(cells))
        stops: list[Stop] = []
        if design.defers_looks:
            self.schedule, stops = self.schedule.advance_by_units(times, design)

        def admit(some: slice) -> None:
            store.count_units(closed[some], cells[some], self._cell_tables())

        self._run(stops, len(closed), admit, experiments, are_by_row=True, admits=False)

    def _refresh(self, experiments: Positions, growth: float) -> None:
        """Compute the quantiles of those experiments that have grown by this factor, or ended."""
        design, layout, marks = self.design, self.cells.layout, self.tables["marks"]
        cells = layout.cells_of(experiments)
        rows, count = (
            np.bincount(layout.experiment[cells], column, len(marks))[experiments]
            for column in self.tables["totals"].values[cells, ROWS : UNITS + 1].T
        )
        progress, last = count if design.units_wait else rows, marks.values[experiments, _REFRESHED]
        has_ended = count >= (design.max_units or np.inf)
        is_due = (progress >= growth * last) | (has_ended > marks.values[experiments, _ENDED])
        is_due &= (marks.values[experiments, _UNSEEN] > 0) | (progress != last)
        due = experiments[is_due & (marks.values[experiments, ARCHIVED] == 0)]
        if self.units and len(due):
            self._touch(due.astype(np.int32))
            self.tables["caps"].save(due)
            self.tables["quantiles"].save(layout.arms.arms_of(due))
            marks.values[experiments[is_due], _REFRESHED] = progress[is_due]
            marks.values[experiments[is_due], _ENDED] = has_ended[is_due]
            marks.values[due, _UNSEEN] = 1
            self.units.refresh(due, self._cell_tables(), self.tables["quantiles"].values)

    def _capture_look(self, time: float) -> Look | None:
        """Copy the totals of the experiments that are due a look, if there are any."""
        marks = self.tables["marks"]
        experiments = np.flatnonzero(marks.values[:, _UNSEEN])
        if not len(experiments):
            return None
        if self.design.needs_every_unit:
            self._refresh(
                experiments, _LIVE_REFRESH_GROWTH if self.design.live else _REFRESH_GROWTH
            )
        if self.design.fdr:
            experiments = np.union1d(experiments, self.verdicts.fdr_candidates())
        marks.save(experiments)
        marks.values[experiments, _UNSEEN : _UNREPORTED + 1] = 0, 1
        return self._copy_experiments(experiments, time)

    def _copy_experiments(self, experiments: Positions, time: float) -> Look:
        arms, cells = self.arms.layout.arms_of(experiments), self.cells.layout.cells_of(experiments)
        copies = self.tables["totals"].values[cells], self.tables["quantiles"].values[arms]
        return Look(arms, cells, *copies, time)

    def _decide_and_record(self, pending: Sequence[Look]) -> None:
        if len(looks := LookBatch(self.design, self.cells.layout, pending, final=False)):
            self.decide(looks)
            stages = self.tables["marks"].values[:, _STAGE]
            history.record_looks(self.tables["history"], looks, stages)
