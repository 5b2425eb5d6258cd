"""All that changes as rows arrive: the arms, their totals, and what the looks have decided."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.experiments.decisions import history, validity, verdicts
from streambayes.experiments.decisions.looks import Look, LookBatch
from streambayes.experiments.decisions.schedule import LookSchedule
from streambayes.experiments.decisions.validity import SampleRatioMismatches
from streambayes.experiments.decisions.verdicts import VerdictTracker
from streambayes.experiments.design.design import Design
from streambayes.experiments.totals import summaries, units
from streambayes.experiments.totals.arm_index import ArmIndex
from streambayes.experiments.totals.undo_table import UndoTable
from streambayes.experiments.validator import ValidRows
from streambayes.io.arrays import Positions

LookObserver = Callable[["ExperimentState", LookBatch, Mapping[int, Positions]], None]
"""Is given some looks once they are decided and, by metric, the comparisons with a new verdict."""

_MARKS = {"unseen": 0.0, "unreported": 0.0, "stage": -1.0}
"""Whether an experiment has had rows since its last look, and since its last snapshot of changes,
and how far it had come at its last entry in the history."""
_UNSEEN, _UNREPORTED, _STAGE = range(3)
_ARMS_AT_ONCE = 20_000
"""Looks wait to be decided together, since a small one costs nearly as much as one of this size."""


class ExperimentState:
    """Adds validated rows to their arms, and decides at each look among them. Not thread-safe.

    The numbers are in `tables`, under the names that they have in a checkpoint. `totals`,
    `mismatches` and `verdicts` have a row for each arm, and `strengths` and `marks` one for each
    experiment.
    """

    def __init__(self, design: Design, observer: LookObserver | None = None) -> None:
        self.design, self._observer = design, observer
        self.arms, self.schedule = ArmIndex(design), LookSchedule()
        self._units = None if design.summary else units.UnitStore(design)
        columns = {
            "totals": (summaries if design.summary else units).list_columns(design),
            "mismatches": dict.fromkeys(validity.COLUMNS, 0.0),
            "verdicts": verdicts.list_columns(design),
            "strengths": {"strength": np.nan},
            "marks": _MARKS,
            "history": dict.fromkeys(history.COLUMNS, 0.0),
        }
        self.tables = {name: UndoTable(blanks) for name, blanks in columns.items()}

    @property
    def verdicts(self) -> VerdictTracker:
        """The verdicts that have been reached."""
        return VerdictTracker(self.design, self.tables["verdicts"], self.tables["strengths"])

    def assign_arms(self, keys: Sequence[pa.Array], variants: pa.Array) -> Ids:
        """Find the arm of each row, and make room in the tables for new arms."""
        arms = self.arms.assign(keys, variants)
        for name in ("totals", "mismatches", "verdicts"):
            self.tables[name].grow(len(self.arms.layout.label))
        for name in ("strengths", "marks"):
            self.tables[name].grow(len(self.arms.layout.starts) - 1)
        return arms

    def add(self, rows: ValidRows) -> None:
        """Add a batch's rows, stopping at each look that falls among them."""
        self.schedule, stops = self.schedule.advance(rows, self.design)
        if not len(rows):
            if stops:
                self.look()
            return
        arms = self.assign_arms(rows.keys, rows.variants)
        layout, totals, marks = self.arms.layout, self.tables["totals"], self.tables["marks"]
        experiments = layout.experiment.take(arms if self.design.experiment else arms[:1])
        touched = np.flatnonzero(np.bincount(experiments))
        marks.save(touched)
        marks.values[touched, _UNREPORTED] = 1
        totals.save(layout.arms_of(touched))
        if self._units is None:
            add_rows = summaries.prepare_rows(self.design, rows, arms, totals.values)
        else:
            add_rows = self._units.prepare_rows(rows, arms, layout, totals.values)
        pending: list[Look] = []
        done = pending_arms = 0
        for stop, time in [*stops, (len(rows), None)]:
            if stop > done:
                add_rows(slice(done, stop))
                moved = experiments[done:stop] if len(touched) > 1 and stops else touched
                marks.values[moved, _UNSEEN], done = 1, stop
            if time is not None and (look := self._capture_look(time)):
                pending.append(look)
                pending_arms += len(look.arms)
            if pending and (pending_arms >= _ARMS_AT_ONCE or self.design.fdr or time is None):
                self._decide_and_record(pending)
                pending, pending_arms = [], 0

    def look(self, *, at_all: bool = False) -> None:
        """Decide on the experiments that have had rows since their last look, or on all."""
        if at_all:
            self.tables["marks"].save()
            self.tables["marks"].values[:, _UNSEEN] = 1
        if look := self._capture_look(self.schedule.now):
            self._decide_and_record([look])

    def current_look(
        self, experiments: Positions | None = None, *, final: bool = False
    ) -> LookBatch:
        """Return these experiments as they stand, or all of them, and decide nothing."""
        layout = self.arms.layout
        arms = layout.order if experiments is None else layout.arms_of(experiments)
        look = Look(arms, self.tables["totals"].values[arms], self.schedule.now)
        return LookBatch(self.design, layout, [look], final=final)

    def decide(self, looks: LookBatch) -> None:
        """Test the split and reach verdicts at some looks."""
        if not len(looks):
            return
        validity.record_mismatches(self.tables["mismatches"], looks)
        invalid = validity.is_misnamed(looks)
        if self.design.fdr:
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
        undos = [part.savepoint() for part in (*self._indexes, *self.tables.values())]
        return undo_all(partial(setattr, self, "schedule", self.schedule), *undos)

    def copy(self, *, with_units: bool = False) -> Self:
        """Return a copy that later rows leave alone. Only one `with_units` can be stored."""
        state = copy(self)
        state.arms = self.arms.copy()
        state._units = self._units.copy() if with_units and self._units else None
        state.tables = {n: t.copy(is_append_only=n == "history") for n, t in self.tables.items()}
        return state

    def to_arrow(self) -> dict[str, pa.Table]:
        """Return the tables of a checkpoint."""
        stored = {name: table.to_arrow() for name, table in self.tables.items()}
        for index in self._indexes:
            stored |= index.to_arrow()
        return stored

    def restore(self, stored: Mapping[str, pa.Table], schedule: LookSchedule) -> None:
        """Fill an empty state from the tables of a checkpoint."""
        self.schedule = schedule
        for name, table in self.tables.items():
            table.restore(stored[name])
        for index in self._indexes:
            index.restore(stored)

    @property
    def _indexes(self) -> list[ArmIndex | units.UnitStore]:
        return [self.arms, self._units] if self._units else [self.arms]

    def _capture_look(self, time: float) -> Look | None:
        """Copy the totals of the experiments that are due a look, if there are any."""
        marks = self.tables["marks"]
        experiments = np.flatnonzero(marks.values[:, _UNSEEN])
        if not len(experiments):
            return None
        if self.design.fdr:
            experiments = np.union1d(experiments, self.verdicts.fdr_candidates())
        marks.save(experiments)
        marks.values[experiments, _UNSEEN : _UNREPORTED + 1] = 0, 1
        arms = self.arms.layout.arms_of(experiments)
        return Look(arms, self.tables["totals"].values[arms], time)

    def _decide_and_record(self, pending: Sequence[Look]) -> None:
        self.decide(looks := LookBatch(self.design, self.arms.layout, pending, final=False))
        history.record_looks(self.tables["history"], looks, self.tables["marks"].values[:, _STAGE])
