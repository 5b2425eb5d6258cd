"""Weighs the periods of two arms alike, so that their difference is one within periods.

A period with n₀ and n₁ units weighs w = n₀n₁ / (n₀ + n₁) in both arms' means, which is the
information in it (Cochran, 1954). Each arm's weights are scaled to add up to its effective number
of units (Kish, 1965). The two arms then have the information Σw, and can be tested as if all their
units had come at once.
"""

from typing import NamedTuple

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.experiments.totals.arm_index import take_ranges
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats


class SharedPeriods(NamedTuple):
    """The periods that both arms of a pair have. A *stratum* is one arm in one period."""

    pair: Positions
    control: Positions
    """The control's stratum, for each pair and period."""
    variant: Positions

    def weigh(self, n: Floats) -> list[Floats]:
        """Return a unit's weight in the controls and in the variants, given the strata's sizes."""
        sides = n[self.control], n[self.variant]
        both, weights = np.maximum(sides[0] + sides[1], 1), []
        for own, other in (sides, sides[::-1]):
            each = other / both * (own > 0)
            squares = np.bincount(self.pair, each**2 * own)
            scale = np.bincount(self.pair, each * own) / np.where(squares > 0, squares, 1)
            weights.append(each * scale[self.pair])
        return weights


def list_strata(arms: Positions, periods: Ids) -> tuple[Positions, Positions, Positions]:
    """Number the strata by arm. Return those given, and each stratum's arm and period."""
    width = int(periods.max(initial=0)) + 1
    keys, strata = np.unique(arms.astype(np.int64) * width + periods, return_inverse=True)
    return strata, keys // width, keys % width


def match_periods(
    arms: Positions, periods: Positions, controls: Positions, variants: Positions
) -> SharedPeriods:
    """Find the periods that pairs of arms share, given the strata as `list_strata` lists them."""
    width, last = int(periods.max(initial=0)) + 1, int(variants.max(initial=0))
    keys, starts = arms * width + periods, np.searchsorted(arms, np.arange(last + 2))
    own = take_ranges(np.arange(len(arms)), starts, variants)
    pair = np.repeat(np.arange(len(variants)), np.diff(starts)[variants])
    wanted = controls[pair].astype(np.int64) * width + periods[own]
    other = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    found = keys[other] == wanted
    return SharedPeriods(pair[found], other[found], own[found])
