"""Learns the priors of keys in nested groups, for any hierarchy."""

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.models.pooling.families import CountHierarchy
from streambayes.models.pooling.hierarchy import ConjugateHierarchy, Hierarchy
from streambayes.models.pooling.learning import (
    Z_SCORES,
    LearnedPriors,
    join_priors,
    learn_priors,
    own_priors,
)
from streambayes.models.pooling.nested.counts import learn_counts
from streambayes.models.pooling.nested.linear import learn_linear
from streambayes.models.pooling.nested.tree import Tree
from streambayes.models.pooling.regression import GaussianHierarchy
from streambayes.pytree import index_tree


def learn_nested(keys: Hierarchy, forest: Tree) -> LearnedPriors:
    """Learn the priors of each tree of a forest apart. Its leaves are the keys.

    The result numbers the groups by depth, from the roots. A key that is an outlier in its tree
    takes no part in learning, and keeps the model's own prior.
    """
    if len(forest.parents) == 1 and isinstance(keys, ConjugateHierarchy):
        return learn_priors(keys, forest.parents[0], forest.roots)
    *starts, groups = forest.starts
    unpooled = own_priors(1, 1, keys.prior_width)
    priors, prior_of_key = [unpooled], np.zeros(forest.sizes[-1], np.int64)
    new_key_priors, place_of_group = [unpooled], np.zeros(groups, np.int64)
    quantiles = np.full((groups, len(keys.parameter_names), len(Z_SCORES)), np.nan)
    centres = np.full((groups, keys.centre_width, 2), np.nan)
    for tree, (*nodes, members) in forest.split():
        own = keys if forest.roots == 1 else index_tree(keys, members)
        if (is_outlier := _find_outliers(own)).any():
            own, members = index_tree(own, ~is_outlier), members[~is_outlier]
            tree = tree.with_leaves(tree.parents[-1][~is_outlier])
        if (learned := _learn_tree(own, tree)) is None:
            continue
        numbers = np.concatenate([start + each for start, each in zip(starts, nodes, strict=True)])
        quantiles[numbers], centres[numbers] = learned.quantiles, learned.centres
        prior_of_key[members] = sum(map(len, priors)) + learned.prior_of_key
        place_of_group[numbers] = sum(map(len, new_key_priors)) + np.arange(len(numbers))
        priors.append(learned.priors)
        new_key_priors.append(learned.new_key_priors)
    of_groups = join_priors(new_key_priors)[place_of_group]
    return LearnedPriors(join_priors(priors), prior_of_key, of_groups, quantiles, centres)


def _find_outliers(keys: Hierarchy) -> Numbers:
    return index_tree(keys, np.s_[None, :, None]).outliers(np.ones((1, len(keys.count), 1))).ravel()


def _learn_tree(keys: Hierarchy, tree: Tree) -> LearnedPriors | None:
    if not index_tree(keys, np.s_[None]).is_learnable(np.ones((1, 1))).all():
        return None
    if isinstance(keys, CountHierarchy):
        return learn_counts(keys, tree)
    assert isinstance(keys, GaussianHierarchy)
    return learn_linear(keys, tree)
