"""The sequential test of variants against their controls, on one metric."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from streambayes.experiments.design.lift_prior import LiftPrior
from streambayes.experiments.statistics import means, rates, welch
from streambayes.experiments.statistics.arms import ArmStatistics
from streambayes.experiments.statistics.evidence import EffectMixture, PlannedEnd, SingleLook
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats


class _ReadyPairs(NamedTuple):
    """The pairs that one method tests."""

    method: ModuleType
    rows: Positions
    control: ArmStatistics
    variant: ArmStatistics
    mixture: EffectMixture
    plan: EffectMixture | PlannedEnd | SingleLook


class LiftTest:
    """Gives evidence and intervals for the lift of each pair of a control and a variant.

    Conversion rates are tested by `rates`, and all else by `means` or, at a single look, `welch`.
    A pair that is `barred`, or has too little data, is not `ready`: its e-value is 1, and its
    interval NaN.

    Args:
        control: The statistics of each pair's control.
        variant: Those of its variant.
        prior: The lifts to expect.
        barred: The pairs that must not be tested.
        remaining: The information that each pair may yet gain, if the test has a planned end.
        is_single_look: Whether this is the one analysis of a finished test.
    """

    def __init__(
        self,
        control: ArmStatistics,
        variant: ArmStatistics,
        prior: LiftPrior | None = None,
        barred: Mask | None = None,
        remaining: Floats | None = None,
        is_single_look: bool = False,
    ) -> None:
        self.control, self.variant, self._prior = control, variant, prior
        self._remaining, self._is_single_look = remaining, is_single_look
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            self.difference = variant.mean - control.mean
            self.lift = self.difference / np.abs(control.mean)
            self.information = control.n * variant.n / (control.n + variant.n)
        self.ready: Mask = np.zeros(len(control), bool)
        self._parts: list[_ReadyPairs] = []
        of_means = welch if is_single_look else means
        for method, suits in ((rates, control.binary), (of_means, ~control.binary)):
            suits = suits if barred is None else suits & ~barred
            if suits.any():
                rows = np.flatnonzero(suits & method.is_ready(control, variant))
                self.ready[rows], pairs = True, (control[rows], variant[rows])
                mixture = self._build_mixture(*pairs)
                plan = self._choose_plan(mixture, rows)
                self._parts.append(_ReadyPairs(method, rows, *pairs, mixture, plan))

    def __getitem__(self, rows: Positions) -> "LiftTest":
        remaining = None if self._remaining is None else self._remaining[rows]
        pairs = self.control[rows], self.variant[rows]
        return LiftTest(*pairs, self._prior, ~self.ready[rows], remaining, self._is_single_look)

    def log_e(self, lift: float = 0.0) -> Floats:
        """Return the log e-value against the claim that the lift is this."""
        log_e = np.zeros(len(self.ready))
        for method, rows, control, variant, mixture, _ in self._parts:
            log_e[rows] = mixture.log_e(method.squared_z(control, variant, lift))
        return log_e

    def log_evidence(self, lift: float = 0.0) -> Floats:
        """Return what verdicts rest on: `log_e` or, for a test with an end, minus log p."""
        evidence = np.zeros(len(self.ready))
        for method, rows, control, variant, _, plan in self._parts:
            evidence[rows] = plan.log_e(method.squared_z(control, variant, lift))
        return evidence

    def interval(self, log_needed: Floats) -> tuple[Floats, Floats]:
        """Return the range of lifts against which the evidence is less than is needed."""
        lower, upper = np.full((2, len(self.ready)), np.nan)
        for method, rows, control, variant, _, plan in self._parts:
            boundary = plan.boundary(log_needed[rows])
            lower[rows], upper[rows] = method.interval(control, variant, boundary)
        return lower, upper

    def growth_needed(self, log_needed: Floats, lift: float = 0.0) -> Floats:
        """Return how many times the units would rule out this lift, at the present estimates."""
        growth = np.full(len(self.ready), np.nan)
        for method, rows, control, variant, _, _ in self._parts:
            squared_z = np.maximum(method.squared_z(control, variant, lift), 1e-12)
            growth[rows] = 1
            # The boundary rises only with the logarithm of the units, so this settles quickly.
            for _ in range(4):
                mixture = EffectMixture.of(self.information[rows] * growth[rows])
                growth[rows] = np.maximum(mixture.boundary(log_needed[rows]) / squared_z, 1)
        return growth

    def log_ratio(self) -> tuple[Floats, Floats]:
        """Return log(1 + lift) and its variance, or NaN where that is far from normal."""
        control, variant = self.control, self.variant
        enough = np.minimum(control.nonzero, variant.nonzero) >= 5
        usable = self.ready & enough & (control.mean > 0) & (variant.mean > 0)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            variance = sum(arm.variance / arm.n / arm.mean**2 for arm in (control, variant))
            usable &= (variance > 0) & (variance < np.inf)
            return np.where(usable, np.log1p(self.lift), np.nan), np.where(usable, variance, np.nan)

    def _choose_plan(
        self, mixture: EffectMixture, rows: Positions
    ) -> EffectMixture | PlannedEnd | SingleLook:
        if self._remaining is None:
            return SingleLook() if self._is_single_look else mixture
        return PlannedEnd(
            mixture, self.information[rows] / (self.information + self._remaining)[rows]
        )

    def _build_mixture(self, control: ArmStatistics, variant: ArmStatistics) -> EffectMixture:
        units = control.n + variant.n
        information = control.n * variant.n / units
        if self._prior is None:
            return EffectMixture.of(information)
        # Pooled over the arms, so that the prior does not lean towards the difference seen.
        mean = (control.n * control.mean + variant.n * variant.mean) / units
        variance = (control.n * control.variance + variant.n * variant.variance) / units
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            scale = (self._prior.mean**2 + self._prior.sd**2) * mean**2 / variance
        learned = information * np.clip(np.nan_to_num(scale), 1e-12, 1e6)
        return EffectMixture.of(information, learned)
