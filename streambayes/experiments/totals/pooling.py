"""Pools cells into their arms: plainly over segments, and by weight over periods."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.experiments.design.design import Design
from streambayes.experiments.statistics.arms import ArmStatistics, any_in_group
from streambayes.experiments.statistics.moments import describe_units
from streambayes.experiments.statistics.strata import list_strata, match_periods
from streambayes.experiments.totals import quantiles, summaries, units
from streambayes.experiments.totals.columns import LATEST, UNITS, WAITING
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats


class MetricStatistics(NamedTuple):
    """One metric at some looks. Where periods are weighed, an arm's own `n` is effective."""

    n: Floats
    """The units of each entry."""
    arms: ArmStatistics
    """Those of each entry, such that the means of a group can be compared."""
    control: ArmStatistics
    """Those of each comparison's two sides."""
    variant: ArmStatistics


@dataclass(frozen=True)
class CellPooling:
    """Some cells' totals and periods, with the entry that each belongs to in each view."""

    design: Design
    totals: Floats
    periods: Ids
    owners: Positions
    groups: Positions
    """The group of each entry."""

    def sum_counts(self) -> Floats:
        """Return each entry's first cell, with the counts of all its cells."""
        if self._is_one_to_one:
            return self.totals
        totals, is_first = np.zeros((len(self.groups), self.totals.shape[1])), self.periods == 0
        totals[self.owners[-1, is_first]] = self.totals[is_first]
        for column in range(LATEST):
            totals[:, column] = self._sum(self.totals[:, column])
        return totals

    def count_enrolled(self, phases: int) -> list[Floats]:
        """Count each entry's units in each phase of the split, with those that are waiting."""
        enrolled = self.totals[:, UNITS] + self.totals[:, WAITING]
        return [self._sum(enrolled * ((self.periods == i) | (phases == 1))) for i in range(phases)]

    def describe(
        self, metric: int, controls: Positions, variants: Positions, families: Positions
    ) -> MetricStatistics:
        """Compute a metric's statistics for each entry, and for these pairs of entries."""
        design, size = self.design, len(self.groups)
        if design.summary:
            cells = summaries.read_moments(self.totals, metric)
            describe = partial(summaries.describe_summaries, design)
        else:
            cells = units.read_moments(design, self.totals, metric)
            describe = partial(describe_units, design.metrics[metric])
        if self._is_one_to_one:
            arms = describe(cells, self.groups)
            return MetricStatistics(arms.n, arms, arms[controls], arms[variants])
        parts = cells[np.tile(np.arange(len(self.periods)), len(self.owners))]
        arms = describe(parts.pool(self.owners.ravel(), size), self.groups)
        sides = [arms[controls], arms[variants]]
        has_periods = any_in_group(self._sum((self.periods > 0) & (cells.n > 0)) > 0, families)
        if not len(pairs := np.flatnonzero(has_periods[variants])):
            return MetricStatistics(arms.n, arms, *sides)
        strata, entries, periods = self._strata
        pooled = parts.pool(strata, len(entries))
        shared = match_periods(entries, periods, controls[pairs], variants[pairs])
        owners = np.append(shared.pair, shared.pair + len(pairs))
        weighted = pooled[np.append(shared.control, shared.variant)].pool(
            owners, 2 * len(pairs), np.concatenate(shared.weigh(pooled.n))
        )
        both = describe(weighted, np.tile(self.groups[variants[pairs]], 2))
        both = replace(both, binary=np.tile(arms.binary[variants[pairs]], 2))
        halves = np.arange(len(both)).reshape(2, -1)
        control, variant = (s.with_rows(pairs, both[h]) for s, h in zip(sides, halves, strict=True))
        shown = _align_arms(arms, control[pairs], variant[pairs], controls[pairs], variants[pairs])
        return MetricStatistics(arms.n, shown, control, variant)

    def describe_quantile(
        self, estimates: Floats, controls: Positions, variants: Positions
    ) -> MetricStatistics:
        """Do the same for a quantile, from each entry's estimates."""
        arms, control, variant = (
            quantiles.describe_quantiles(estimates[:, side], self.groups)
            for side in (quantiles.PLAIN, quantiles.CONTROL, quantiles.VARIANT)
        )
        control, variant = (replace(s, signed=arms.signed)[variants] for s in (control, variant))
        shown = _align_arms(arms, control, variant, controls, variants)
        return MetricStatistics(arms.n, shown, control, variant)

    @property
    def _is_one_to_one(self) -> bool:
        return self.owners.size == len(self.groups) and len(self.owners) == 1

    @cached_property
    def _strata(self) -> tuple[Positions, Positions, Positions]:
        return list_strata(self.owners.ravel(), np.tile(self.periods, len(self.owners)))

    def _sum(self, values: Floats | Mask) -> Floats:
        sums = np.bincount(self.owners.ravel(), np.tile(values, len(self.owners)), len(self.groups))
        return np.asarray(sums, np.float64)


def _align_arms(
    arms: ArmStatistics,
    control: ArmStatistics,
    variant: ArmStatistics,
    controls: Positions,
    variants: Positions,
) -> ArmStatistics:
    """Put the weighted statistics of some pairs in the place of their arms' plain ones.

    Each pair weighs the periods in its own way. A control takes those of its largest pair, and each
    variant keeps its lift over that or, for values of either sign, its difference.
    """
    pairs = np.flatnonzero((control.n > 1) & (variant.n > 1))
    pairs = pairs[np.argsort(1 / control.n[pairs] + 1 / variant.n[pairs])[::-1]]
    control, variant, controls = control[pairs], variant[pairs], controls[pairs]
    arms = arms.with_rows(controls, control)
    base, is_scaled = arms.mean[controls], ~control.signed & (control.mean > 0)
    scaled = variant.mean * (base / np.where(is_scaled, control.mean, 1))
    mean = np.where(is_scaled, scaled, variant.mean + (base - control.mean))
    mean = np.where(variant.binary, np.clip(mean, 0, 1), mean)
    nonzero = np.where(variant.binary, mean * variant.n, variant.nonzero)
    return arms.with_rows(variants[pairs], replace(variant, mean=mean, nonzero=nonzero))
