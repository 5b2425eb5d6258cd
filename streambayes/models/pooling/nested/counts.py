"""Nested pooling of chances and of rates, by expectation propagation.

A key's parameter has a beta or a gamma prior. Its mean is the group's, and its `weight`, which is
the log of a + b or of the shape, is the same in all groups. The groups' log odds or log rates, here
their `centres`, are a Gaussian tree.

The keys are integrated out exactly, which leaves a likelihood for each centre and the weight. In
turn, quadrature finds the Gaussian site that stands for each group's likelihood, and the tree finds
what all other groups say about it, which is its cavity.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers
from streambayes.models.pooling.families import CountHierarchy
from streambayes.models.pooling.hierarchy import Slices
from streambayes.models.pooling.learning import CELLS, Z_SCORES, LearnedPriors, padded_sizes
from streambayes.models.pooling.nested.covariances import TreePosterior
from streambayes.models.pooling.nested.tree import Moments, Sites, Tree
from streambayes.pytree import index_tree

_ROOT_SD = 2.5
"""That of the prior on the whole's centre, about what all events give together."""
_NODES, _NODES_OF_MANY = 7, 4
_WEIGHT_STEPS = 1.1 * np.arange(-3, 4)
"""The grid of the weight, in posterior sds about its mean."""
_START_SD = 1.5
_MOST_SAMPLED = 2**13
"""The weight is learned from a sample of about this many distinct keys."""
_PIECE = 256
_MAX_ROUNDS = 40
_STEP_SHARES = (1.0,) * 3 + (0.5,) * 20
"""Later steps are damped, or they would circle where a likelihood falls off a cliff."""
_SETTLED = 0.02
_LEAST_PRECISION = 1e-4
_NEW_SCORES = np.linspace(-4, 4, 17)
_NEW_SLICES = np.digitize(_NEW_SCORES, [-1.75, -0.75, 0.75, 1.75])


def learn_counts(keys: CountHierarchy, tree: Tree) -> LearnedPriors:
    """Learn the priors of a tree whose leaves are the keys."""
    units = [each.item() for each in index_tree(keys, np.s_[None]).units(np.ones((1, 1)))]
    keys, groups = keys.in_units(*units), tree.without_leaves()
    distinct, place_of_key = _Keys.distinct(keys, tree.parents[-1])
    if len(distinct.group) <= 2 * _MOST_SAMPLED:
        fit = _Fit(distinct, groups)
        weight = fit.weight
    else:
        sample, chosen = distinct.sample(groups.sizes[-1])
        weight = _Fit(sample, groups.with_leaves(groups.parents[-1][chosen])).weight
        fit = _Fit(distinct, groups, weight.as_one_point())

    posterior, depths = fit.posterior, [*fit.posterior.moments[:-1], fit.lowest]
    means = np.concatenate([each.mean[0] for each in depths]) + fit.origin
    variances = np.concatenate([each.covariance[0, 0] for each in depths])
    below = [posterior.covariances.of_new_path(depth).item() for depth in range(len(depths))]
    of_new_keys = np.sqrt(variances + np.repeat(below, groups.sizes))
    own = np.stack(keys.out_of_units(tuple(fit.key_posteriors()), *units), -1)
    return LearnedPriors(
        LearnedPriors.unsliced(own, is_posterior=True),
        place_of_key,
        _new_key_priors(keys, units, means, of_new_keys, fit.weight),
        _prior_quantiles(keys, units, means, np.sqrt(variances), weight),
        np.stack([keys.centre_out_of_units(means, *units), np.sqrt(variances)], -1)[:, None],
    )


class _Weight(NamedTuple):
    """The posterior of the weight: its `chances` on a `grid`."""

    grid: Numbers
    chances: Numbers

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and the sd."""
        mean = self.chances @ self.grid
        return mean, np.sqrt(self.chances @ (self.grid - mean) ** 2)

    def as_one_point(self) -> "_Weight":
        """Return the weight that gives the mean variance between keys."""
        return _Weight(-np.log([self.chances @ np.exp(-self.grid)]), np.ones(1))


class _Factors(NamedTuple):
    """A Gaussian factor for each group, in natural parameters."""

    precision: Numbers
    shift: Numbers

    def as_sites(self) -> Sites:
        return Sites(self.precision[None, None], (self.shift / self.precision)[None])

    def complement(self, product: Moments, least: float) -> "_Factors":
        """Return the factors whose product with these has some moments, or at least their means."""
        precision = np.maximum(1 / product.covariance[0, 0] - self.precision, least)
        return _Factors(precision, product.mean[0] * (precision + self.precision) - self.shift)


class _Keys(NamedTuple):
    """Keys in the order of their groups. Each stands for some `copies` that are equal to it."""

    keys: CountHierarchy
    group: Numbers
    copies: Numbers

    @classmethod
    def distinct(cls, keys: CountHierarchy, group: Numbers) -> tuple["_Keys", Numbers]:
        """Return the distinct keys of each group, and each key's place among them.

        Their order in a group is as good as random, and does not depend on that of the events.
        """
        parts = keys.size, keys.level, keys.gain
        digest = np.zeros(len(group), np.uint64)
        for part in parts:
            digest ^= part.astype(np.float32).view(np.uint32)
            digest *= np.uint64(0x9E3779B97F4A7C15)
        order = np.argsort(group << 32 | (digest >> np.uint64(32)).astype(np.int64))
        is_first = np.zeros(len(group), bool)
        is_first[0] = True
        for part in (group, *parts):
            ordered = part[order]
            is_first[1:] |= ordered[1:] != ordered[:-1]
        places, firsts = np.empty(len(group), np.int64), order[is_first]
        places[order] = is_first.cumsum() - 1
        copies = np.diff(np.flatnonzero(is_first), append=len(group))
        return cls(index_tree(keys, firsts), group[firsts], copies), places

    def sample(self, groups: int) -> tuple["_Keys", Numbers]:
        """Return an even sample of the keys, and which of the groups it has."""
        distinct = np.bincount(self.group, minlength=groups)
        taken = np.minimum(distinct, max(_PIECE, _MOST_SAMPLED // groups))
        order = np.lexsort(self.totals(groups))
        stride = max(round(taken.sum() / _MOST_SAMPLED), 1)
        chosen = np.sort(order[stride // 2 :: stride])
        keys, group, copies = index_tree(self, np.isin(self.group, chosen))
        passed = np.floor((copies * (taken / np.maximum(distinct, 1))[group]).cumsum() + 0.5)
        copies = np.diff(passed, prepend=0)
        return index_tree(_Keys(keys, chosen.searchsorted(group), copies), copies > 0), chosen

    def totals(self, groups: int) -> tuple[Numbers, Numbers]:
        """Return each group's events and its size."""
        sizes = self.copies * self.keys.size
        events, size = (
            np.bincount(self.group, x, groups) for x in (sizes * self.keys.level, sizes)
        )
        return events, size

    def blocks(self, points: int) -> Iterator[tuple[Numbers, "_Keys"]]:
        """Yield the keys as pieces × keys × 1, where a piece is of one group, and their places.

        The pieces of a block are padded to one length, with keys that have no copies.
        """
        first_of_group = np.flatnonzero(np.diff(self.group, prepend=-1))
        sizes = np.diff(first_of_group, append=len(self.group))
        ranks = np.arange(len(self.group)) - first_of_group.repeat(sizes)
        starts = np.flatnonzero(ranks % _PIECE == 0)
        sizes = np.diff(starts, append=len(self.group))
        widths = padded_sizes(sizes)
        for width in np.unique(widths).tolist():
            alike, most = np.flatnonzero(widths == width), max(CELLS // (width * points), 1)
            for pieces in np.split(alike, range(most, len(alike), most)):
                steps = np.minimum(np.arange(width), sizes[pieces, None] - 1)
                places = starts[pieces, None] + steps
                keys = index_tree(self.keys, places[..., None])
                copies = self.copies[places] * (steps == np.arange(width))
                yield places, _Keys(keys, self.group[starts[pieces]], copies[:, None] * 1.0)


class _Fit:
    """The posterior of the groups' centres and, unless it is given, of the `weight`.

    Centres are measured from `origin`. Arrays are groups × the weight's grid × quadrature nodes.
    """

    def __init__(self, keys: _Keys, tree: Tree, weight: _Weight | None = None) -> None:
        self._family, groups = keys.keys, tree.sizes[-1]
        events, size = keys.totals(groups)
        self.origin = self._family.rough_centre(events.sum(), size.sum())[0]
        start = self._family.start_weight(self.origin)
        self.weight = weight or _Weight(start + _START_SD * _WEIGHT_STEPS, None)
        self._scores, rule = scipy.special.roots_hermitenorm(_NODES_OF_MANY if weight else _NODES)
        self._rule, shape = rule / rule.sum(), (groups, len(self.weight.grid))
        self._blocks, self._count = list(keys.blocks(shape[1] * len(rule))), len(keys.group)

        centre, precision = self._family.rough_centre(events, size)
        members = np.maximum(np.bincount(keys.group, keys.copies * (keys.keys.size > 0), groups), 1)
        between = self._family.spread_at(centre[:, None], self.weight.grid) / members[:, None]
        precision = 1 / (1 / precision[:, None] + between)
        centre = np.where(size > 0, centre - self.origin, 0.0)
        usual = np.median(precision, 1)
        self._pass_messages(tree, _Factors(usual, usual * centre), None)
        total = precision + self._cavity.precision[:, None]
        self._middle = (precision * centre[:, None] + self._cavity.shift[:, None]) / total
        self._sd, self._heights = total**-0.5, np.zeros((*shape, len(rule)))
        self._is_stale, before = np.ones(groups, bool), np.inf
        for rounds in range(1, _MAX_ROUNDS + 1):
            self._place_nodes()
            heights = self._tilt()
            has_moved = not weight and rounds < _MAX_ROUNDS and self._move_grid(heights)
            mean, sd = self.lowest.mean[0], np.sqrt(self.lowest.covariance[0, 0])
            if not has_moved and (abs(mean - before) < _SETTLED * sd).all():
                break
            sites, before = self._cavity.complement(self.lowest, _LEAST_PRECISION), mean
            self._pass_messages(tree, sites, self.posterior)

    def key_posteriors(self) -> Numbers:
        """Return the conjugate posterior with each key's moments, as parameters × keys."""
        result, point = np.empty((2, self._count)), self._point()
        for places, (keys, group, _) in self._blocks:
            chances = self._chances[group].reshape(len(group), -1)
            prior = keys.prior_at(*(each[group] for each in point))
            posterior = keys.posterior(Slices(chances, np.ones(1)), *prior)
            result[:, places] = np.squeeze(posterior, -1)
        return result

    def _pass_messages(self, tree: Tree, sites: _Factors, earlier: TreePosterior | None) -> None:
        """Find the tree's posterior, and cavities not much wider than a new group's prior."""
        self.posterior = posterior = TreePosterior(tree, sites.as_sites(), _ROOT_SD, earlier)
        of_new = (posterior.moments[0].covariance + posterior.covariances.of_new_path(0)).item()
        self._cavity = sites.complement(posterior.moments[-1], 0.5 / of_new)

    def _nodes(self) -> Numbers:
        return self._middle[..., None] + self._sd[..., None] * self._scores

    def _point(self) -> list[Numbers]:
        """Return the centre and the weight at every node, as groups × 1 × points."""
        point = np.broadcast_arrays(self.origin + self._nodes(), self.weight.grid[:, None])
        return [each.reshape(len(each), 1, -1) for each in point]

    def _place_nodes(self) -> None:
        """Move each group's nodes onto its posterior, by Newton's steps, and find their heights."""
        precision, shift = (each[:, None] for each in self._cavity)
        for share in _STEP_SHARES:
            self._find_heights()
            slope = self._heights @ (self._rule * self._scores) / self._sd
            curvature = self._heights @ (self._rule * (1 - self._scores**2)) / self._sd**2
            total = np.maximum(curvature, 0) + precision
            step, sd = (slope + shift - precision * self._middle) / total, total**-0.5
            is_off = (abs(step) > 0.7 * self._sd) | (abs(np.log(sd / self._sd)) > 0.3)
            if not is_off.any():
                return
            self._is_stale = stale = is_off.any(1)
            self._middle[stale] += share * np.clip(step, -1 - self._sd, 1 + self._sd)[stale]
            self._sd[stale] *= np.minimum(sd / self._sd, 2)[stale] ** share
        self._find_heights()

    def _find_heights(self) -> None:
        """Find the log likelihood at the nodes of the groups that are stale."""
        point, heights = self._point(), self._heights.reshape(len(self._heights), -1)
        heights[self._is_stale] = 0
        for _, block in self._blocks:
            if (is_stale := self._is_stale[block.group]).any():
                keys, group, copies = block if is_stale.all() else index_tree(block, is_stale)
                prior = keys.prior_at(*(each[group] for each in point))
                evidence = keys.replace(size=keys.size * keys.gain).log_evidence(*prior)
                np.add.at(heights, group, (copies @ evidence)[:, 0])
        self._is_stale[:] = False

    def _tilt(self) -> Numbers:
        """Multiply each likelihood by its cavity, and return the weight's log posterior."""
        nodes, (precision, shift) = self._nodes(), (each[:, None, None] for each in self._cavity)
        logs = self._heights + nodes * (shift - precision * nodes / 2)
        logs += np.log(self._rule * self._sd[..., None]) + self._scores**2 / 2
        evidence, grid = scipy.special.logsumexp(logs, -1), self.weight.grid
        heights = evidence.sum(0) + self._family.log_hyperprior(self.origin, grid)
        self.weight = _Weight(grid, scipy.special.softmax(heights))
        self._chances = np.exp(logs - evidence[..., None]) * self.weight.chances[:, None]
        mean = (self._chances * nodes).sum((1, 2))
        variance = (self._chances * (nodes - mean[:, None, None]) ** 2).sum((1, 2))
        self.lowest: Moments = Moments(mean[None], variance[None, None])
        return heights

    def _move_grid(self, heights: Numbers) -> bool:
        """Move the weight's grid onto its log posterior, and return whether it had to move."""
        if (better := _better_grid(grid := self.weight.grid, heights)) is None:
            return False
        nearest = abs(better[:, None] - grid).argmin(1)
        self._middle, self._sd = self._middle[:, nearest], self._sd[:, nearest]
        self.weight, self._is_stale[:] = self.weight._replace(grid=better), True
        return True


def _better_grid(grid: Numbers, heights: Numbers) -> Numbers | None:
    """Return a grid that suits a posterior with these log heights, or None if this one does."""
    middle, scale = grid[len(grid) // 2], (grid[1] - grid[0]) / np.diff(_WEIGHT_STEPS)[0]
    fine = np.linspace(grid[0], grid[-1], 601)
    curve = scipy.interpolate.CubicSpline(grid, heights - heights.max())(fine)
    mean, sd = _Weight(fine, scipy.special.softmax(curve)).moments
    if heights.argmax() in (0, len(grid) - 1):
        sd = min(2 * scale, _START_SD)
    elif abs(mean - middle) < 0.6 * sd and 0.75 < sd / scale < 1.2:
        return None
    return mean + max(sd, scale / 20) * _WEIGHT_STEPS


def _new_key_priors(
    keys: CountHierarchy, units: list[float], means: Numbers, sds: Numbers, weight: _Weight
) -> Numbers:
    """Return the prior of a new key whose centre has each mean and sd.

    It is a mixture, since one beta or gamma with the variance of a vague centre is nearly all at 0.
    """
    scores, grid = (each.ravel() for each in np.meshgrid(_NEW_SCORES, weight.grid))
    chances = np.outer(weight.chances, scipy.special.softmax(-(_NEW_SCORES**2) / 2)).reshape(1, -1)
    slice_of = np.tile(_NEW_SLICES, len(weight.grid))
    slices = Slices(chances, slice_of[:, None] == np.unique(slice_of))
    prior = keys.prior_at(means[:, None, None] + sds[:, None, None] * scores, grid)
    blank = jax.tree.map(lambda _: 0.0, keys)
    parts = keys.out_of_units(blank.posterior(slices, *prior), *units)
    return np.stack(np.broadcast_arrays(slices.weights, 0.0, *parts), -1)[:, 0]


def _prior_quantiles(
    keys: CountHierarchy, units: list[float], means: Numbers, sds: Numbers, weight: _Weight
) -> Numbers:
    """Return groups × parameters × `Z_SCORES`, taking each parameter's log to be normal."""
    middle, sd = weight.moments

    def logs(centre: Numbers, weight: Numbers) -> Numbers:
        prior = keys.out_of_units(keys.prior_at(centre, weight), *units)
        return np.log(np.stack(np.broadcast_arrays(*prior), -1))[..., None]

    by_centre = logs(means + sds, middle) - logs(means - sds, middle)
    by_weight = logs(means, middle + sd) - logs(means, middle - sd)
    return np.exp(logs(means, middle) + np.hypot(by_centre, by_weight) / 2 * Z_SCORES)
