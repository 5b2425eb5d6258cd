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
from streambayes.experiments.totals import running_totals, summaries, units
from streambayes.experiments.totals.arm_index import ArmLayout
from streambayes.experiments.totals.columns import LATEST, ROWS
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats

_Entries = TypeVar("_Entries", ArmStatistics, NDArray[Any])


@dataclass(frozen=True)
class Look:
    """The arms of some experiments in their order, with a copy of their totals at one time."""

    arms: Positions
    totals: Floats
    time: float


class LookBatch:
    """Several looks as flat arrays, with the statistics that all decisions share.

    An *entry* is one arm at one look. A *family* is the entries of one experiment at one look,
    which share its error rate. A *comparison* is an entry other than a control, with its control.

    Attributes:
        arm, label, experiment, totals, time: Those of each entry.
        group, family: The number of each entry's group and family, which count anew at every look.
        controls, family_starts: The first entry of each group, and of each family.
        treated: The entry of each comparison.
        final: Whether no more rows are expected.
    """

    def __init__(
        self, design: Design, layout: ArmLayout, looks: Sequence[Look], *, final: bool
    ) -> None:
        self.design, self.final = design, final
        arms = np.concatenate([look.arms for look in looks])
        totals = np.concatenate([look.totals for look in looks])
        number = np.repeat(np.arange(len(looks)), [len(look.arms) for look in looks])
        # A batch's arms are all made at its start, so some have yet to be met at an early look.
        label, met = layout.label[arms], totals[:, ROWS] > 0
        met |= (label < len(design.labels)) & any_in_group(met, np.cumsum(label == 0))
        self.arm, self.totals, self.label, number = arms[met], totals[met], label[met], number[met]
        self.time: Floats = np.array([look.time for look in looks])[number]
        self.first_spelling = layout.first_spelling[self.label]
        self.experiment = layout.experiment[self.arm]
        self.controls, self.treated = np.flatnonzero(self.label == 0), np.flatnonzero(self.label)
        self.group: Positions = np.cumsum(self.label == 0) - 1
        is_start = np.diff(self.experiment, prepend=-1) | np.diff(number, prepend=-1) != 0
        self.family_starts = np.flatnonzero(is_start)
        self.family: Positions = np.cumsum(is_start) - 1

    def __len__(self) -> int:
        return len(self.arm)

    @cached_property
    def statistics(self) -> list[ArmStatistics]:
        """By metric, the statistics of each entry."""
        kind = summaries.compute_statistics if self.design.summary else units.compute_statistics
        return kind(self.design, self.totals, self.group)

    @cached_property
    def tests(self) -> list[LiftTest]:
        """By metric, the test of each comparison."""
        parts = zip(self.statistics, self.design.metrics, self.is_out_of_step, strict=True)
        return [LiftTest(*self._pair(arms), m.prior, barred) for arms, m, barred in parts]

    @cached_property
    def log_e(self) -> list[Floats]:
        """By metric, each comparison's log e-value against no difference."""
        return [test.log_e() for test in self.tests]

    @cached_property
    def log_needed(self) -> Floats:
        """The log e-value that each comparison needs, once its family has shared out alpha."""
        families = self.family[self.treated]
        count = len(self.design.metrics) * np.bincount(families)[families]
        return np.log(count / self.design.alpha)

    @cached_property
    def is_mid_report(self) -> Mask:
        """The comparisons in which just one arm has sent its latest summary."""
        if self.final or not self.design.summary:
            return np.zeros(len(self.treated), bool)
        one_behind = np.abs(np.subtract(*self._pair(self.totals[:, ROWS]))) == 1
        later = np.not_equal(*self._pair(self.totals[:, LATEST])) | (self.design.time is None)
        return np.asarray(one_behind & later)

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
                masks.append(self.is_mid_report | np.not_equal(*stale))
                continue
            # Reports of one round may bear times that are a little apart.
            uneven = np.logical_or(*stale) | np.not_equal(*self._pair(self.totals[:, ROWS]))
            masks.append(uneven & np.not_equal(*self._pair(times)))
        return masks

    def _pair(self, values: _Entries) -> tuple[_Entries, _Entries]:
        """Select the control's entry and the variant's, for each comparison."""
        return values[self.controls[self.group[self.treated]]], values[self.treated]
