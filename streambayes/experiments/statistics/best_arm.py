"""Computes the probability that each arm is the best, and the loss to expect from choosing it.

With densities f and distribution functions F, arm i is best with probability ∫ fᵢ ∏ⱼ₌̸ᵢ Fⱼ. All arms
of an experiment share Gauss–Legendre panels, from the top of the highest down to where one of them
has no mass left. Integrating the densities on the way gives every F at every node, so the work
grows with the number of arms and not with its square.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
import scipy
from numpy.polynomial import legendre

from streambayes.experiments.statistics.arms import ArmStatistics
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats

_NODES = 14
_ARMS_AT_ONCE = 4096
"""Few enough for the processor's cache."""
_LOG_NEGLIGIBLE = 23.0
"""A tail is left out where it holds about e⁻²³, or 10⁻¹⁰."""


def rank_arms(arms: ArmStatistics, groups: Positions, sign: int) -> tuple[Floats, Floats]:
    """Return each arm's probability of being the best in its group, and its expected loss.

    `groups` must not fall, and `sign` is −1 where lower is better. An arm without units does not
    compete. A mean needs two units in every other arm for its probability, and three for its loss.
    """
    p_best, loss = np.full((2, len(arms)), np.nan)
    present = np.flatnonzero(arms.n > 0)
    _, firsts, sizes = np.unique(groups[present], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        table = present[firsts[sizes == size, None] + np.arange(size)]
        binary = arms.binary[table[:, 0]]
        usable = np.isfinite(arms.variance[table]).all(axis=1) & arms.variance[table].any(axis=1)
        for method, rows in ((_rank_rates, table[binary]), (_rank_means, table[~binary & usable])):
            for start in range(0, len(rows), step := max(_ARMS_AT_ONCE // size, 1)):
                some = rows[start : start + step]
                p_best[some], loss[some] = method(arms[some], sign)
    return p_best, loss


def _rank_rates(arms: ArmStatistics, sign: int) -> tuple[Floats, Floats]:
    return integrate_best(BetaPosteriors(*(arms.nonzero + 1, arms.n - arms.nonzero + 1)[::sign]))


def _rank_means(arms: ArmStatistics, sign: int) -> tuple[Floats, Floats]:
    # An arm whose units are all alike so far is not thereby certain.
    variance = np.where(arms.variance > 0, arms.variance, arms.variance.max(axis=1, keepdims=True))
    scale, mean = np.sqrt(variance / arms.n), sign * arms.mean
    mean -= mean.max(axis=1, keepdims=True)
    # Floats cannot lay nodes across a peak that is narrower than this, so far from 0.
    scale = np.maximum(scale, -1e-9 * mean)
    p_best, loss = integrate_best(StudentPosteriors(mean, scale, arms.n - 1))
    return p_best, np.where((arms.n > 2).all(axis=1, keepdims=True), loss, np.nan)


def integrate_best(posteriors: "BetaPosteriors | StudentPosteriors") -> tuple[Floats, Floats]:
    """Integrate the probability of being the best, and the expected loss, panel by panel.

    The posteriors have a row for each group and a column for each arm. They lay their densities
    along an axis on which they are smooth. `ends` is the part of it that holds all but a negligible
    mass, `stride` says how far down from a point one polynomial can follow the density, and `value`
    is the mean that a point stands for.

    >>> integrate_best(BetaPosteriors(np.array([[462.0, 1]]), np.array([[712.0, 2]])))[0].round(6)
    array([[0.631987, 0.368013]])
    """
    nodes, weights, from_top = _quadrature_rule()
    lows, highs = posteriors.ends()
    bottom, top = lows.max(axis=1), highs.max(axis=1)
    means = posteriors.mean
    leading = means.max(axis=1, keepdims=True)
    p_best, passed, gain = np.zeros(means.shape), np.zeros(means.shape), np.zeros(len(means))
    # The greatest of many is sharper than any one of them.
    caution = max(np.log2(means.shape[1]), 1) ** -0.5
    contenders = highs > bottom[:, None]
    is_certain = contenders.sum(axis=1) == 1
    p_best[is_certain] = contenders[is_certain]
    rows = np.flatnonzero(~is_certain)
    some = posteriors[rows]
    while len(rows):
        x = top[rows, None]
        # No panel may leap into an arm that begins further down.
        stride = np.maximum(caution * some.stride(x), x - highs[rows]).min(axis=1)
        top[rows] = np.maximum(top[rows] - stride, bottom[rows])
        width = x - top[rows, None]
        points = x - width * nodes
        mass = some.density(points[:, None]) * width[..., None]
        above = (mass.reshape(-1, _NODES) @ from_top).reshape(mass.shape)
        below = np.maximum(1 - passed[rows, :, None] - above, 1e-30)
        wins = mass / below * (below.prod(axis=1) * weights)[:, None]
        passed[rows] += mass @ weights
        p_best[rows] += wins.sum(axis=2)
        gain[rows] += (wins.sum(axis=1) * (some.value(points) - leading[rows])).sum(axis=1)
        if not (unfinished := top[rows] > bottom[rows]).all():
            rows, some = rows[unfinished], posteriors[rows[unfinished]]
    p_best /= p_best.sum(axis=1, keepdims=True)
    return p_best, np.maximum(gain, 0)[:, None] + (leading - means)


@cache
def _quadrature_rule() -> tuple[Floats, Floats, Floats]:
    """Return nodes and weights on (0, 1), and a matrix from values to integrals up to each node."""
    nodes, weights = legendre.leggauss(_NODES)
    polynomials = np.linalg.inv(legendre.legvander(nodes, _NODES - 1))
    integrals = legendre.legval(nodes, legendre.legint(polynomials, lbnd=-1))
    return (nodes + 1) / 2, weights / 2, integrals / 2


@dataclass(frozen=True)
class BetaPosteriors:
    """The posteriors of conversion rates, on the axis of logits. `a` and `b` are at least 1."""

    a: Floats
    b: Floats

    @property
    def mean(self) -> Floats:
        return self.a / (self.a + self.b)

    def __getitem__(self, rows: Positions) -> Self:
        return type(self)(self.a[rows], self.b[rows])

    def ends(self) -> tuple[Floats, Floats]:
        mode = np.log(self.a / self.b)
        return mode - _reach(self.b, self.a), mode + _reach(self.a, self.b)

    def stride(self, x: Floats) -> Floats:
        return np.asarray(np.minimum(3 * np.sqrt(1 / self.a + 1 / self.b), 2))

    def density(self, x: Floats) -> Floats:
        few, many, side, mode, log_peak = (part[..., None] for part in self._shape)
        return np.asarray(np.exp(log_peak - _log_fall(few, many, side * (x - mode))))

    def value(self, x: Floats) -> Floats:
        return np.asarray(scipy.special.expit(x))

    @cached_property
    def _shape(self) -> tuple[Floats, ...]:
        a, b = self.a, self.b
        errors = _stirling_error(a + b) - _stirling_error(a) - _stirling_error(b)
        log_peak = np.log(a * b / (a + b) / (2 * np.pi)) / 2 + errors
        return np.minimum(a, b), np.maximum(a, b), np.where(a < b, 1, -1), np.log(a / b), log_peak


@dataclass(frozen=True)
class StudentPosteriors:
    """The posteriors of means, on the axis of the values themselves."""

    mean: Floats
    scale: Floats
    freedom: Floats

    def __getitem__(self, rows: Positions) -> Self:
        return type(self)(self.mean[rows], self.scale[rows], self.freedom[rows])

    def ends(self) -> tuple[Floats, Floats]:
        # With few degrees of freedom, a tail that holds little probability still moves the mean.
        power = np.maximum(self.freedom - 1, 1)
        reach = self.scale * np.sqrt(self.freedom * np.expm1(2 * _LOG_NEGLIGIBLE / power))
        return self.mean - reach, self.mean + reach

    def stride(self, x: Floats) -> Floats:
        near = self.scale * np.minimum(np.sqrt(self.freedom), 3)
        return np.maximum(near, np.abs(x - self.mean) / 2)

    def density(self, x: Floats) -> Floats:
        mean, scale, freedom = (part[..., None] for part in (self.mean, self.scale, self.freedom))
        peak = scipy.special.poch(freedom / 2, 0.5) / np.sqrt(np.pi * freedom) / scale
        fall = (freedom + 1) / 2 * np.log1p(((x - mean) / scale) ** 2 / freedom)
        return np.asarray(peak * np.exp(-fall))

    def value(self, x: Floats) -> Floats:
        return x


def _log_fall(a: Floats, b: Floats, step: Floats) -> Floats:
    """Return how far a Beta's log density falls a step above its mode. Exact if `a` is smaller."""
    return (a + b) * np.log1p(a / (a + b) * np.expm1(step)) - a * step


def _reach(a: Floats, b: Floats) -> Floats:
    """Find how far above its mode a Beta becomes negligible. Newton's steps all end beyond that."""
    side, few, many = np.where(a < b, 1, -1), np.minimum(a, b), np.maximum(a, b)
    step: Floats = np.sqrt(2 * _LOG_NEGLIGIBLE * (1 / a + 1 / b))
    for _ in range(5):
        slope = a * b * np.expm1(step) / (b + a * np.exp(step))
        step -= (_log_fall(few, many, side * step) - _LOG_NEGLIGIBLE) / slope
    return step


def _stirling_error(x: Floats) -> Floats:
    """Return log Γ(x) less Stirling's approximation to it."""
    error: Floats = (1 - 1 / (30 * x * x)) / (12 * x)
    small = x[x < 100]
    error[x < 100] = scipy.special.gammaln(small) - (small - 0.5) * np.log(small) + small
    error[x < 100] -= np.log(2 * np.pi) / 2
    return error
