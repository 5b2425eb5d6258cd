"""The interface for pooling, in which the keys' parameters are draws from one unknown prior."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers
from streambayes.pytree import Pytree

PriorParameters = tuple[Numbers, ...]
"""A conjugate prior's parameters, in the order of `Hierarchy.names`."""

_LOG_RANGE = 60
_FEW = 32
_OUTLIER_FACTOR, _OUTLIER_SHARE, _MIN_TO_JUDGE = 50, 0.01, 5

Bounds = tuple[Numbers, Numbers]
"""The least and the most that a measure of each key may be, given its sampling error."""


class Slices:
    """Weighted points for a prior, cut into slices.

    Its averages turn a last axis of points into one of slices.
    """

    def __init__(self, weights: Numbers, members: Numbers) -> None:
        """`weights` is groups × points, and `members` groups × points × slices."""
        shares = weights[..., None] * members
        totals = shares.sum(1, keepdims=True)
        is_empty = totals < 1e-9
        self.weights = np.where(is_empty, 0.0, totals)
        self.weights /= self.weights.sum(-1, keepdims=True)
        self._whole = weights[..., None]
        # A slice of no weight must still be a distribution.
        self._shares = np.where(is_empty, self._whole, shares / np.where(is_empty, 1.0, totals))

    def mean(self, x: Numbers) -> Numbers:
        return x @ self._shares

    def centred(self, x: Numbers) -> tuple[Numbers, Numbers]:
        """Return the mean over all slices, and x less that."""
        middle = x @ self._whole
        return middle, x - middle

    def variance(self, x: Numbers) -> Numbers:
        _, gaps = self.centred(x)
        return np.maximum(self.mean(gaps * gaps) - self.mean(gaps) ** 2, 0)

    def log_gap(self, x: Numbers) -> Numbers:
        """Return log E[x] − E[log x] in each slice."""
        ratios = x / (x @ self._whole)
        return np.maximum(np.log(self.mean(ratios)) - self.mean(np.log(ratios)), 0)


class Hierarchy(Pytree, ABC):
    """What one key's events say about the shared prior: a `level`, seen with a weight of `size`.

    A model makes it in JAX. The methods run in NumPy, where the axes are groups × keys × points.
    `copies` says how many keys each entry stands for.
    """

    count: Numbers
    size: Numbers
    level: Numbers
    scatter: Numbers = 0.0
    """The variance of the events about their level, where that is a parameter."""
    gain: Numbers = 1.0
    """How many times `size` the level is worth as evidence about the prior."""

    names: ClassVar[tuple[str, ...]]
    """The model's fields that hold its prior."""
    gives_posteriors: ClassVar[bool] = True
    """Whether each key of a small group gets its posterior from here, and not the group's prior."""

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """What the parameters of a learned prior are called."""
        return self.names

    @property
    def prior_width(self) -> int:
        """How many numbers a pooled prior has in each slice, after its weight and its flag."""
        return len(self.names)

    @property
    def centre_width(self) -> int:
        """How many of the model's parameters, from the first, each group has a centre for."""
        return 1

    @staticmethod
    def from_centre(centre: Numbers) -> Numbers:
        """Return the parameter that a group's centre stands for: its inverse link."""
        return centre

    def is_learnable(self, copies: Numbers) -> Numbers:
        """Flag the groups that have enough keys and events to learn a prior from."""
        return (group_sum(copies * (self.size > 0)) >= 2) & (group_sum(copies * self.count) >= 0.5)

    def outliers(self, copies: Numbers) -> Numbers:
        """Flag the few keys so far from the rest of their group that they would set its prior.

        By one of the `distances`, each is 50 times further out than the median key may be, and than
        all but one in a hundred keys must be.
        """
        active, result = (copies > 0) & (self.count >= 0.5), np.zeros(copies.shape, bool)
        for least, most in self.distances(active):
            least = np.where(active, least, 0.0)
            rank = np.maximum(_OUTLIER_SHARE * group_sum(least > 0), 1).astype(int)
            others = np.take_along_axis(np.sort(least, 1), (-1 - rank) % least.shape[1], 1)
            usual = np.maximum(others, group_median(most, active))
            result |= (least / _OUTLIER_FACTOR > usual) & (usual > 0)
        return result & (group_sum(active) >= _MIN_TO_JUDGE)

    @abstractmethod
    def distances(self, active: Numbers) -> list[Bounds]:
        """Return measures of how far out each key is, among the `active` ones of its group."""


class ConjugateHierarchy(Hierarchy):
    """A hierarchy of one conjugate prior. A point stands for such a prior, and is unconstrained.

    A point's first coordinate is the prior's centre.
    """

    cuts: ClassVar[dict[int, tuple[float, ...]]] = {1: (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.88)}
    """Where to slice the points, by coordinate and probability.

    Within a slice a key's posterior is nearly conjugate, so the cuts go across what sets its width.
    """

    def is_sparse(self, copies: Numbers) -> Numbers:
        """Flag the groups whose events are so rare that even many keys leave the prior vague."""
        return np.zeros_like(group_sum(copies), bool)

    def units(self, copies: Numbers) -> tuple[Numbers, Numbers]:
        """Return an origin and a unit for each group, so that no answer depends on the data's."""
        return 0 * group_sum(copies), 1 + 0 * group_sum(copies)

    def in_units(self, origin: Numbers, unit: Numbers) -> Self:
        """Convert the keys to the origin and unit of `units`."""
        return self

    def out_of_units(
        self, prior: PriorParameters, origin: Numbers, unit: Numbers
    ) -> PriorParameters:
        """Convert a prior back to the data's own origin and unit."""
        return prior

    def centre_out_of_units(self, centre: Numbers, origin: Numbers, unit: Numbers) -> Numbers:
        """Convert a centre back to the data's own origin and unit."""
        return origin + unit * centre

    def average(self, x: Numbers, copies: Numbers) -> Numbers:
        """Average x over each group's keys, weighted by their sizes."""
        return group_sum(copies * self.size * x) / group_sum(copies * self.size)

    @abstractmethod
    def start(self, copies: Numbers) -> tuple[list[Numbers], list[Numbers]]:
        """Return the coordinates at which to begin the search, and how far off each may be."""

    @abstractmethod
    def prior_at(self, *point: Numbers) -> PriorParameters:
        """Return the prior that a point stands for."""

    @abstractmethod
    def log_hyperprior(self, *point: Numbers) -> Numbers:
        """Return the log prior density of a point, up to a constant."""

    @abstractmethod
    def log_evidence(self, *prior: Numbers) -> Numbers:
        """Return each key's log evidence under a prior, less any term that no prior changes."""

    @abstractmethod
    def posterior(self, slices: Slices, *prior: Numbers) -> PriorParameters:
        """Return the conjugate posterior with the moments of the true one, by key and slice."""

    @abstractmethod
    def cell_coordinates(self, copies: Numbers) -> list[Numbers]:
        """Return measures of a key's level, such that keys within 1 in each say much the same."""


def group_sum(x: Numbers) -> Numbers:
    """Sum over each group's keys."""
    return x.sum(1, keepdims=True)


def group_median(x: Numbers, active: Numbers) -> Numbers:
    """Return the lower median over each group's `active` keys, or 0 for a group with none."""
    ordered = np.sort(np.where(active, x, np.inf), 1)
    middle = np.take_along_axis(ordered, (group_sum(active) - 1) // 2, 1)
    return np.where(group_sum(active) > 0, middle, 0.0)


def count_bounds(count: Numbers) -> Bounds:
    """Bound a Poisson count's expectation, by about three sds each way."""
    root = np.sqrt(count)
    return np.maximum(root - 1.5, 0) ** 2, (root + 1.5) ** 2


def ratio_bounds(top: Bounds, bottom: Bounds) -> Bounds:
    """Bound a ratio, from the bounds of its two parts."""
    with np.errstate(all="ignore"):
        return top[0] / bottom[1], top[1] / bottom[0]


def few_have(events: Numbers, copies: Numbers) -> Numbers:
    """Flag the groups in which only a few keys have had an event."""
    return group_sum(copies * np.minimum(events, 1)) < _FEW


def bounded_exp(x: Numbers) -> Numbers:
    """Return exp(x), with x clipped so that the result and its square stay finite."""
    return np.exp(np.clip(x, -_LOG_RANGE, _LOG_RANGE))


def log_range_penalty(*logs: Numbers) -> Numbers:
    """Return a log prior that falls steeply where `bounded_exp` stops."""
    return -sum(np.maximum(abs(x) - _LOG_RANGE, 0) ** 2 for x in logs) * 100


def log_weight_prior(log_weight: Numbers) -> Numbers:
    """Return the log density of log w, where 1 / √(1 + w) is uniform and w is a prior's weight.

    That is flat in the spread between keys as it nears 0, so the keys are never taken to be equal.
    """
    return log_weight - 1.5 * np.logaddexp(0, log_weight)


def log_rising(a: Numbers, n: Numbers) -> Numbers:
    """Return log Γ(a + n) − log Γ(a), without that subtraction where a is large."""
    end = a + n
    result = scipy.special.gammaln(end) - scipy.special.gammaln(a)
    if (is_large := a > 1e6).any():
        groups, _, points = np.nonzero(is_large)
        a, n = a[groups, :, points], n[groups, :, 0]
        stirling = n * (np.log(a + n) - 1) + (a - 0.5) * np.log1p(n / a) - n / (12 * a * (a + n))
        result[groups, :, points] = stirling
    return result
