"""The evidence for a difference, under each of three plans for looking at it.

Each plan turns a test statistic into a number that reaches 1/α with probability at most α where
there is no effect. For a test that is watched for ever, it is an e-value: a Bayes factor with a
mixture of priors on the size of the effect. For a test with a known end, it is one over a p-value.

Let the effect, in standard deviations of one unit, be 0 or else drawn from N(0, τ²). With
information I = n₀n₁ / (n₀ + n₁) and test statistic z, the Bayes factor is

    (1 + Iτ²)^(−1/2) exp(z²/2 · Iτ² / (1 + Iτ²)).

Where there is no effect this is a martingale that starts at 1, and so is an average of several. By
Ville's inequality it ever reaches 1/α with probability at most α.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from streambayes.io.columns.numbers import Floats

SCALES = 10.0 ** -np.arange(1.0, 8.0)
"""The values of τ². One is at its best near 100/τ² units, so they span a thousand to a billion."""
LARGEST_LOG = 700.0
"""Keeps an e-value finite."""
_EARLY_SHARE = 0.1
"""A test with a planned end spends this share of its error as if it had none."""


@dataclass(frozen=True)
class EffectMixture:
    """A mixture of normal priors on the effect, with a row for each and a column per comparison.

    The log Bayes factor of one prior, with its weight, is `log_heights + slopes * z²`.
    """

    log_heights: Floats
    slopes: Floats

    @classmethod
    def of(cls, information: Floats, learned: Floats | None = None) -> Self:
        """Mix the `SCALES` evenly. `learned`, the Iτ² of a prior on lift, gets half the weight."""
        spreads = SCALES[:, None] * information
        weights = np.full(len(SCALES), 1 / len(SCALES))
        if learned is not None:
            spreads, weights = np.vstack([spreads, learned]), np.append(weights, 1) / 2
        return cls(np.log(weights)[:, None] - np.log1p(spreads) / 2, spreads / (1 + spreads) / 2)

    def log_e(self, squared_z: Floats) -> Floats:
        """Return the log e-value of each comparison's statistic.

        >>> mixture = EffectMixture.of(np.array([2500.0, 2500.0]))
        >>> np.exp(mixture.log_e(np.array([0.0, 16.0]))).round(2)
        array([  0.67, 111.68])
        """
        terms = self.log_heights + self.slopes * squared_z
        top = terms.max(axis=0)
        return np.asarray(np.minimum(top + np.log(np.exp(terms - top).sum(axis=0)), LARGEST_LOG))

    def boundary(self, log_needed: Floats) -> Floats:
        """Find the z² at which the e-value reaches what is needed. The information must be > 0."""
        # One prior alone suffices here, and Newton's method descends a convex function safely.
        squared_z: Floats = ((log_needed - self.log_heights) / self.slopes).min(axis=0)
        for _ in range(6):
            terms = np.exp(self.log_heights + self.slopes * squared_z - log_needed)
            total = terms.sum(axis=0)
            squared_z -= np.log(total) * total / (terms * self.slopes).sum(axis=0)
        return squared_z


@dataclass(frozen=True)
class PlannedEnd:
    """The evidence in a test that is watched up to a planned size, of which it has this fraction.

    At the fraction t of the information, z√t moves as a Brownian motion. By reflection it leaves ±c
    before the end with probability at most 4Φ(−c), which gives O'Brien and Fleming's boundary. That
    is very wide at first, so a share of the error goes to the mixture, to catch great harm early.
    """

    mixture: EffectMixture
    fraction: Floats

    def log_e(self, squared_z: Floats) -> Floats:
        """Return minus the log of each comparison's p-value, which holds up to the planned end."""
        log_tail = scipy.special.log_ndtr(-np.sqrt(squared_z * self.fraction))
        early = np.log(_EARLY_SHARE) + self.mixture.log_e(squared_z)
        return np.asarray(np.clip(np.log((1 - _EARLY_SHARE) / 4) - log_tail, early, LARGEST_LOG))

    def boundary(self, log_needed: Floats) -> Floats:
        """Find the z² at which the evidence reaches what is needed."""
        early = self.mixture.boundary(log_needed - np.log(_EARLY_SHARE))
        return np.asarray(np.minimum(self.edge(log_needed) ** 2 / self.fraction, early))

    @staticmethod
    def edge(log_needed: Floats) -> Floats:
        """Return the c that z√t must pass."""
        return np.asarray(-scipy.special.ndtri((1 - _EARLY_SHARE) / 4 * np.exp(-log_needed)))


class SingleLook:
    """The evidence in the one analysis of a finished test."""

    def log_e(self, squared_z: Floats) -> Floats:
        """Return minus the log of each comparison's two-sided p-value."""
        log_p = np.log(2) + scipy.special.log_ndtr(-np.sqrt(squared_z))
        return np.asarray(np.minimum(-log_p, LARGEST_LOG))

    def boundary(self, log_needed: Floats) -> Floats:
        """Find the z² at which the evidence reaches what is needed."""
        return np.asarray(scipy.special.ndtri(np.exp(-log_needed) / 2) ** 2)
