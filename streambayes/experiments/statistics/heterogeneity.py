"""Tests whether a lift differs between segments, by Cochran's Q on the segments' log ratios."""

import numpy as np
import scipy

from streambayes.experiments.statistics.evidence import SCALES
from streambayes.experiments.statistics.lift_test import LiftTest
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats


def log_heterogeneity(test: LiftTest, owners: Positions, *, is_single_look: bool) -> Floats:
    """Return, for each pair, the evidence that the pairs with its owner differ in their lift.

    At a single look that is minus the log of χ²'s p-value. Otherwise it is the log Bayes factor of
    effects that scatter about their mean, by each of the `SCALES`, and holds at all looks. It is
    NaN unless two of the pairs have enough data.
    """
    estimates, variances = test.log_ratio()
    known = ~np.isnan(estimates)

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(owners, np.where(known, values, 0))[owners], np.float64)

    freedom = total(np.ones(len(owners))) - 1
    freedom[freedom < 1] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        centre = total(estimates / variances) / total(1 / variances)
        q = total((estimates - centre) ** 2 / variances)
        if is_single_look:
            return np.asarray(-np.log(scipy.special.chdtrc(freedom, q)))
        spreads = SCALES[:, None] * total(test.information) / (freedom + 1)
        logs = (q * spreads / (1 + spreads) - freedom * np.log1p(spreads)) / 2
        return np.asarray(np.logaddexp.reduce(logs) - np.log(len(SCALES)))
