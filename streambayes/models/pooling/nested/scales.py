"""Finds the groups whose values are on a scale of their own, as a slow service's latencies are.

With one spread for all groups, such a group's intervals would be too narrow, or the others' too
wide. So all variances within a group are multiplied by a factor, which its keys' noise gives. It is
the parent's factor unless the group's noise plainly differs.
"""

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.models.pooling.nested.tree import Tree

_MOST_DF = 20
"""What the variance of one key is worth at most, since keys differ too."""
_NORMAL_DISPERSION = 2.0
_PLAIN = 3.0
"""How many standard errors make a difference plain."""


def variance_factors(tree: Tree, df: Numbers, variances: Numbers) -> list[Numbers]:
    """Return the factor of each group by depth, given the noise variances of the keys."""
    weights, ancestors = df / (1 + df / _MOST_DF), [tree.parents[-1]]
    for parents in tree.parents[-2:0:-1]:
        ancestors.insert(0, parents[ancestors[0]])
    factors = [np.ones(1)]
    for parents, group in zip(tree.parents[:-1], ancestors, strict=False):
        inherited = factors[-1][parents]
        ratios = _plain_ratios(group, len(parents), weights, variances / inherited[group])
        factors.append(inherited * ratios)
    return factors


def _plain_ratios(group: Numbers, groups: int, weights: Numbers, variances: Numbers) -> Numbers:
    """Return each group's variance over the median group's, or 1 where that may be chance."""
    totals, sums = (np.bincount(group, x, groups) for x in (weights, weights * variances))
    if not (is_known := sums > 0).any():
        return np.ones(groups)
    totals = np.where(is_known, totals, 1.0)
    means = np.where(is_known, sums / totals, 1.0)
    # Skewed values give variances that differ more by chance, as those within a group show.
    counted = is_known[group] & (weights > 0)
    squares = (counted * weights) @ (variances / means[group] - 1) ** 2
    dispersion = max(squares / max(counted.sum() - is_known.sum(), 1), _NORMAL_DISPERSION)
    logs = np.where(is_known, np.log(means / np.median(means[is_known])), 0.0)
    chance = _PLAIN**2 * dispersion / totals
    return np.exp(logs * (1 - chance / np.maximum(logs**2, chance)))
