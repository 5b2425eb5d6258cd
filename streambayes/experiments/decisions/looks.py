"""Experiments as they stood at some looks, laid end to end so that all are tested in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streambayes.experiments.design.design import Design
from streambayes.experiments.statistics.arms import ArmStatistics, any_in_group
from streambayes.experiments.statistics.lift_test import LiftTest
from streambayes.experiments.totals import quantiles, running_totals, summaries
from streambayes.experiments.totals.cell_index import CellLayout
from streambayes.experiments.totals.columns import CROSSED, LATEST, ROWS, UNITS, WAITING
from streambayes.experiments.totals.pooling import CellPooling, MetricStatistics
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats

_Entries = TypeVar("_Entries", ArmStatistics, NDArray[Any])
_STRAY_SHARE, _FEW_UNITS, _FEW_SHARE = 0.01, 20, 0.15
"""A variant is a stray below the first share of the largest one's units or, while it has few units,
below the second. That comes before the test of the split could object to it."""


@dataclass(frozen=True)
class Look:
    """The arms and the cells of some experiments in their order, as they were at one time."""

    arms: Positions
    cells: Positions
    totals: Floats
    """A copy of each cell's."""
    quantiles: Floats
    """A copy of each arm's."""
    time: float


class LookBatch:
    """Several looks as flat arrays, with the statistics that all decisions share.

    An *entry* is one arm at one look. A *family* is the entries of one experiment at one look. A
    *comparison* is an entry other than a control, with its control.

    Attributes:
        arm, label, view, experiment, time: Those of each entry.
        totals: Those of each entry's first cell, with the counts of all its cells.
        group, family: The number of each entry's group and family, which count anew at every look.
        controls, family_starts: The first entry of each group, and of each family.
        treated: The entry of each comparison.
        final: Whether no more rows are expected.
    """

    def __init__(
        self, design: Design, layout: CellLayout, looks: Sequence[Look], *, final: bool
    ) -> None:
        self.design, self.final, arms = design, final, layout.arms
        arm, cells, totals, estimates = (
            np.concatenate([getattr(look, name) for look in looks])
            for name in ("arms", "cells", "totals", "quantiles")
        )
        number = np.repeat(np.arange(len(looks)), [len(look.arms) for look in looks])
        owners = np.arange(len(arm))[None]
        if design.by or len(cells) > len(arm):
            of_cell = np.repeat(np.arange(len(looks)), [len(look.cells) for look in looks])
            wanted = of_cell * len(arms.label) + arms.place[arms.parents[:, layout.arm[cells]]]
            owners = np.searchsorted(number * len(arms.label) + arms.place[arm], wanted)
        # A batch's arms are all made at its start, so some have yet to be met at an early look.
        label, met = arms.label[arm], np.zeros(len(arm), bool)
        met[owners[:, totals[:, ROWS] > 0]] = True
        met |= (arms.planned_place[label] >= 0) & any_in_group(met, np.cumsum(label == 0))
        self.arm, self.label, number, self._quantiles = (
            arm[met],
            label[met],
            number[met],
            estimates[met],
        )
        self.time: Floats = np.array([look.time for look in looks])[number]
        self.first_spelling = arms.first_spelling[self.label]
        self.planned_place = arms.planned_place[self.label]
        self.is_planned = self.planned_place >= 0
        self.experiment, self.view = arms.experiment[self.arm], arms.view[self.arm]
        self.controls, self.treated = np.flatnonzero(self.label == 0), np.flatnonzero(self.label)
        self.group: Positions = np.cumsum(self.label == 0) - 1
        is_start = np.diff(self.experiment, prepend=-1) | np.diff(number, prepend=-1) != 0
        self.family_starts = np.flatnonzero(is_start)
        self.family: Positions = np.cumsum(is_start) - 1
        kept = met[owners[-1]]
        owners = (np.cumsum(met) - 1)[owners[:, kept]]
        self.cells = CellPooling(
            design, totals[kept], layout.period[cells[kept]], owners, self.group
        )
        self.totals = self.cells.sum_counts()

    def __len__(self) -> int:
        return len(self.arm)

    @cached_property
    def control_of(self) -> Positions:
        """The entry of each comparison's control."""
        return np.asarray(self.controls[self.group[self.treated]])

    @cached_property
    def overall(self) -> Positions:
        """For each entry, that of the same variant over all segments."""
        keys = self.family * (int(self.label.max(initial=0)) + 1) + self.label
        entries = np.flatnonzero(self.view == 0)
        return np.asarray(entries[np.searchsorted(keys[entries], keys)])

    @cached_property
    def progress(self) -> Floats:
        """How far each family has come: its rows, or the units that count if others wait."""
        return self.sum_overall(self.totals[:, UNITS if self.design.units_wait else ROWS])

    @cached_property
    def is_stray(self) -> Mask:
        """The entries of an unplanned variant with next to no units, such as `undefined`."""
        design, units = self.design, self.totals[:, UNITS] + self.totals[:, WAITING]
        if design.is_split_free or self.is_planned.all():
            return np.zeros(len(self), bool)
        largest = np.maximum.reduceat(units, self.family_starts)[self.family]
        is_few = (units < _FEW_UNITS) & (units < _FEW_SHARE * largest) & (largest > _FEW_UNITS)
        is_small = (is_few | (units < _STRAY_SHARE * largest)) & ~self.is_planned
        # A variant that many units were left out for is a fault of the logging, and no stray.
        crossed = self.sum_overall(self.totals[:, CROSSED])[self.family]
        rows = self.totals[:, ROWS]
        is_small &= np.minimum(crossed, rows) < np.maximum(_FEW_UNITS, _STRAY_SHARE * largest)
        # Unless another variant is left to compare, the split itself is broken.
        others = self.sum_overall((self.label > 0) & ~is_small)[self.family]
        return np.asarray((is_small & (others > 0))[self.overall])

    @cached_property
    def statistics(self) -> list[MetricStatistics]:
        """By metric, the statistics of each entry and of both sides of each comparison."""
        found = []
        for place, metric in enumerate(self.design.metrics):
            if metric.quantile:
                estimates = quantiles.select_metric(self.design, self._quantiles, place)
                found.append(self.cells.describe_quantile(estimates, self.control_of, self.treated))
            else:
                found.append(self.cells.describe(place, self.control_of, self.treated, self.family))
        return found

    @cached_property
    def units(self) -> list[Floats]:
        """By metric, the units in each comparison."""
        return [np.add(*self._pair(each.n)) for each in self.statistics]

    @cached_property
    def tests(self) -> list[LiftTest]:
        """By metric, the test of each comparison."""
        design, stray = self.design, self.is_stray[self.treated]
        plan = self._project_information(), design.final
        parts = zip(self.statistics, design.metrics, self.is_out_of_step, strict=True)
        return [
            LiftTest(each.control, each.variant, metric.prior, barred | stray, *plan)
            for each, metric, barred in parts
        ]

    @cached_property
    def log_evidence(self) -> list[Floats]:
        """By metric, each comparison's evidence against no difference."""
        return [test.log_evidence() for test in self.tests]

    @cached_property
    def log_e(self) -> list[Floats]:
        """By metric, each comparison's log e-value against no difference."""
        has_end = self.design.final or self.design.max_units
        return [test.log_e() for test in self.tests] if has_end else self.log_evidence

    @cached_property
    def log_needed(self) -> list[Floats]:
        """By metric, the evidence that each comparison needs.

        Each view of an experiment shares out alpha among its goals and guardrails, and once more
        among its secondary metrics.
        """
        views = (self.family * len(self.design.breakdowns) + self.view)[self.treated]
        count = np.maximum(np.bincount(views, ~self.is_stray[self.treated])[views], 1)
        is_apart = [metric.role == "secondary" for metric in self.design.metrics]
        return [np.log(count * is_apart.count(each) / self.design.alpha) for each in is_apart]

    @cached_property
    def units_left(self) -> Floats:
        """How many more units each family's test may take, which is 0 once it has ended."""
        most = 0 if self.design.final else self.design.max_units or np.inf
        return np.asarray(np.maximum(most - self.sum_overall(self.totals[:, UNITS]), 0))

    def sum_overall(self, values: NDArray[Any]) -> Floats:
        """Sum a value of each entry by family, over the entries that have all segments."""
        sums = np.bincount(self.family, values * (self.view == 0), len(self.family_starts))
        return np.asarray(sums, np.float64)

    @cached_property
    def is_mid_report(self) -> Mask:
        """The comparisons in which just one arm has sent its latest summary."""
        if self.final or not self.design.summary:
            return np.zeros(len(self.treated), bool)
        one_behind = np.abs(np.subtract(*self._pair(self.totals[:, ROWS]))) == 1
        later = np.not_equal(*self._pair(self.totals[:, LATEST])) | (self.design.time is None)
        return self._pass_up(one_behind & later)

    @cached_property
    def may_be_misdeclared(self) -> Mask:
        """The comparisons that wait, since their summaries may be undeclared running totals.

        None waits at a final look, which asks that of all experiments at once and raises.
        """
        found = running_totals.seem_misdeclared(self.design, self.totals, self.family)
        return np.asarray(found[self.treated] & (not self.final))

    @cached_property
    def is_out_of_step(self) -> list[Mask]:
        """By metric, the comparisons that are barred, as their arms may not cover one time span."""
        design = self.design
        if not design.cumulative or (design.is_ordered and not design.time):
            return [self.is_mid_report | self.may_be_misdeclared] * len(design.metrics)
        masks = []
        for metric in range(len(design.metrics)):
            times = summaries.read_summary_times(self.totals, metric)
            stale = self._pair(times < self.totals[:, LATEST])
            if not design.time:
                masks.append(self.is_mid_report | self._pass_up(np.not_equal(*stale)))
                continue
            # Reports of one round may bear times that are a little apart.
            uneven = np.logical_or(*stale) | np.not_equal(*self._pair(self.totals[:, ROWS]))
            masks.append(self._pass_up(uneven & np.not_equal(*self._pair(times))))
        return masks

    def _project_information(self) -> Floats | None:
        """Return the most information that each comparison can gain before the planned end."""
        design, families = self.design, self.family[self.treated]
        if not design.max_units:
            return None
        # A pair gains p₀p₁ / (p₀ + p₁) from each unit, where those are its two shares.
        rates: Floats | float = 1 / 4
        if design.phases:
            shares = np.array([[p.shares.get(n, 0) for n in design.labels] for p in design.phases])
            best = (shares * shares[:, :1] / np.maximum(shares + shares[:, :1], 1e-300)).max(axis=0)
            rates = best[self.planned_place[self.treated]]
        elif not design.is_split_free:
            rates = 1 / (2 * self.sum_overall(~self.is_stray)[families])
        units = np.bincount(self.group, self.totals[:, UNITS])[self.group[self.treated]]
        segment = units / np.maximum(self.sum_overall(self.totals[:, UNITS])[families], 1)
        return np.asarray(self.units_left[families] * segment * rates)

    def _pass_up(self, barred: Mask) -> Mask:
        """Given a mask that is right for whole segments, bar all that stand for a barred one."""
        if not self.design.by:
            return barred
        entries = np.zeros(len(self), bool)
        entries[self.treated] = barred & (
            self.view[self.treated] == len(self.design.breakdowns) - 1
        )
        entries[self.cells.owners[:, entries[self.cells.owners[-1]]]] = True
        return np.asarray(entries[self.treated])

    def _pair(self, values: _Entries) -> tuple[_Entries, _Entries]:
        """Select the control's entry and the variant's, for each comparison."""
        return values[self.control_of], values[self.treated]
