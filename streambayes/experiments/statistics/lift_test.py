"""The sequential test of variants against their controls, on one metric."""

from types import ModuleType

import numpy as np

from streambayes.experiments.design.lift_prior import LiftPrior
from streambayes.experiments.statistics import means, rates
from streambayes.experiments.statistics.arms import ArmStatistics
from streambayes.experiments.statistics.evidence import EffectMixture
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats

_ReadyPairs = tuple[ModuleType, Positions, ArmStatistics, ArmStatistics, EffectMixture]
"""A method, the pairs that it tests, their controls and variants, and their effects' prior."""


class LiftTest:
    """Gives e-values and intervals for the lift of each pair of a control and a variant.

    Conversion rates are tested by `rates`, and all else by `means`. A pair that is `barred`, or
    has too little data, is not `ready`: its e-value is 1, and its interval NaN.
    """

    def __init__(
        self,
        control: ArmStatistics,
        variant: ArmStatistics,
        prior: LiftPrior | None = None,
        barred: Mask | None = None,
    ) -> None:
        self.control, self.variant, self._prior = control, variant, prior
        self.units, self.difference = control.n + variant.n, variant.mean - control.mean
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            self.lift = self.difference / np.abs(control.mean)
        self.ready: Mask = np.zeros(len(control), bool)
        self._parts: list[_ReadyPairs] = []
        for method, suits in ((rates, control.binary), (means, ~control.binary)):
            suits = suits if barred is None else suits & ~barred
            if suits.any():
                rows = np.flatnonzero(suits & method.is_ready(control, variant))
                self.ready[rows], pairs = True, (control[rows], variant[rows])
                self._parts.append((method, rows, *pairs, self._build_mixture(*pairs)))

    def __getitem__(self, rows: Positions) -> "LiftTest":
        return LiftTest(self.control[rows], self.variant[rows], self._prior)

    def log_e(self, lift: float = 0.0) -> Floats:
        """Return the log e-value against the claim that the lift is this."""
        log_e = np.zeros(len(self.ready))
        for method, rows, control, variant, mixture in self._parts:
            log_e[rows] = mixture.log_e(method.squared_z(control, variant, lift))
        return log_e

    def interval(self, log_needed: Floats) -> tuple[Floats, Floats]:
        """Return the range of lifts against which the evidence is less than is needed."""
        lower, upper = np.full((2, len(self.ready)), np.nan)
        for method, rows, control, variant, mixture in self._parts:
            boundary = mixture.boundary(log_needed[rows])
            lower[rows], upper[rows] = method.interval(control, variant, boundary)
        return lower, upper

    def log_ratio(self) -> tuple[Floats, Floats]:
        """Return log(1 + lift) and its variance, or NaN where that is far from normal."""
        control, variant = self.control, self.variant
        enough = np.minimum(control.nonzero, variant.nonzero) >= 5
        usable = self.ready & enough & (control.mean > 0) & (variant.mean > 0)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            variance = sum(arm.variance / arm.n / arm.mean**2 for arm in (control, variant))
            usable &= (variance > 0) & (variance < np.inf)
            return np.where(usable, np.log1p(self.lift), np.nan), np.where(usable, variance, np.nan)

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
