"""Learns the posterior of each group's prior, and of each key under it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers
from streambayes.inference.importance import importance_sample
from streambayes.models.pooling.hierarchy import ConjugateHierarchy, PriorParameters, Slices
from streambayes.pytree import index_tree

LARGE_GROUP = 256
"""Among more keys than this, one key hardly moves the prior, so they all get the same."""
Z_SCORES = np.linspace(-3, 3, 25)
"""The standard normal points at whose probabilities a learned prior's quantiles are kept."""
_POINTS_PER_DIMENSION = 512
CELLS = 2**16
"""Keys times points in one array: few enough for the processor's cache."""
_SIZE_STEP = 0.2


@dataclass(frozen=True)
class LearnedPriors:
    """The pooled priors of all keys, and the quantiles of each group's prior.

    A pooled prior is what `Pooled` takes: slices × (weight, whether it is a posterior,
    parameters…).
    """

    priors: Numbers
    prior_of_key: Numbers
    """For each key, an index into `priors`."""
    new_key_priors: Numbers
    """That of a new key in each group."""
    quantiles: Numbers
    """Groups × parameters × `Z_SCORES`. NaN for a group whose prior could not be learned."""
    centres: Numbers
    """Groups × `centre_width` × (mean, sd), or NaN likewise."""

    @staticmethod
    def unsliced(parameters: Numbers, *, is_posterior: bool) -> Numbers:
        """Return a pooled prior of one slice for each row of parameters."""
        priors = np.empty((len(parameters), 1, 2 + parameters.shape[1]))
        priors[..., :2], priors[:, 0, 2:] = (1, is_posterior), parameters
        return priors


def own_priors(count: int, slices: int, width: int) -> Numbers:
    """Return pooled priors that pool nothing, and leave a key with the model's own."""
    priors = np.zeros((count, slices, 2 + width))
    priors[:, 0, 0], priors[..., 2:] = 1, np.nan
    return priors


def join_priors(tables: Sequence[Numbers]) -> Numbers:
    """Join tables of pooled priors. Those with fewer slices gain some of no weight."""
    slices = max(table.shape[1] for table in tables)

    def padded(table: Numbers) -> Numbers:
        if (own := table.shape[1]) < slices:
            table = table[:, np.minimum(np.arange(slices), own - 1)]
            table[:, own:, 0] = 0
        return table

    return np.concatenate([padded(table) for table in tables])


def learn_priors(keys: ConjugateHierarchy, group: Numbers, groups: int) -> LearnedPriors:
    """Learn a prior for each group of keys.

    `keys` has an entry for each key, and `group` numbers their groups from 0. A key that is an
    outlier takes no part in learning, and keeps the model's own prior.
    """
    sizes, order = np.bincount(group, minlength=groups), np.argsort(group, kind="stable")
    starts, has_own = sizes.cumsum() - sizes, (sizes[group] <= LARGE_GROUP) & keys.gives_posteriors
    prior_of_key = np.where(has_own, groups + has_own.cumsum(), group)
    slices = int(np.prod([len(cuts) + 1 for cuts in keys.cuts.values()]))
    # First that of a new key in each group, then one that pools nothing, then keys' own.
    priors = own_priors(groups + 1 + has_own.sum(), slices, len(keys.names))
    centres = np.full((groups, 1, 2), np.nan)
    quantiles = np.full((groups, len(keys.names), len(Z_SCORES)), np.nan)
    unpooled = np.zeros(len(group), bool)
    for batch, width in _batches(sizes):
        places = np.minimum(np.arange(width), sizes[batch, None] - 1)
        members, copies = order[starts[batch, None] + places], places == np.arange(width)
        block, copies = index_tree(keys, members[..., None]), copies[..., None] * 1.0
        if (is_outlier := block.outliers(copies)).any():
            block = jax.tree.map(partial(np.where, is_outlier, 0.0), block).replace(gain=block.gain)
            unpooled[members[is_outlier[..., 0]]] = True
        if not (able := block.is_learnable(copies).ravel()).any():
            continue
        fit = _GroupFit(index_tree(block, able), copies[able], is_large=width > LARGE_GROUP)
        batch, members = batch[able][fit.found], members[able][fit.found]
        quantiles[batch], centres[batch] = fit.quantiles()[fit.found], fit.centres()[fit.found]
        new_key_priors = fit.new_key_priors()[fit.found, 0]
        priors[batch, :, 2:] = new_key_priors[:, :1, 2:]
        priors[batch, : new_key_priors.shape[1]] = new_key_priors
        if width <= LARGE_GROUP and keys.gives_posteriors:
            priors[prior_of_key[members]] = fit.members()[fit.found]
    prior_of_key[unpooled] = groups
    is_mixed = has_own.any() or priors[:, 1:, 0].any()
    priors = priors if is_mixed else priors[:, :1]
    return LearnedPriors(priors, prior_of_key, priors[:groups], quantiles, centres)


def padded_sizes(sizes: Numbers) -> Numbers:
    """Round sizes up by at most a quarter, so that few of them differ."""
    step = 2 ** np.maximum(np.frexp(sizes)[1] - 3, 0)
    return -(-sizes // step) * step


def _batches(sizes: Numbers) -> Iterator[tuple[Numbers, int]]:
    """Yield groups to be learned together, and the number of keys that they are padded to."""
    widths = np.where(sizes > LARGE_GROUP, sizes, padded_sizes(sizes))
    for width in np.unique(widths[sizes > 1]).tolist():
        alike, most = np.flatnonzero(widths == width), max(LARGE_GROUP // width, 1)
        for start in range(0, len(alike), most):
            yield alike[start : start + most], width


class _GroupFit:
    """Importance samples of the priors of several groups, all padded to one number of keys."""

    def __init__(self, keys: ConjugateHierarchy, copies: Numbers, *, is_large: bool) -> None:
        self._units = keys.units(copies)
        keys = keys.in_units(*self._units)
        self._keys = keys = keys.replace(size=np.maximum(keys.size, 1e-100))
        weighted = keys.replace(size=keys.size * keys.gain)
        # A mixture is slow to describe, and a large group has little need of one.
        is_sliced = not is_large or keys.is_sparse(copies).any()
        if is_large:
            weighted, copies = compress_keys(weighted)

        def log_density(points: Numbers, which: Numbers) -> Numbers:
            point = _coordinates(points)
            prior, heights = keys.prior_at(*point), keys.log_hyperprior(*point)
            step = max(CELLS // heights.size, 1)
            for start in range(0, copies.shape[1], step):
                part = which, slice(start, start + step)
                heights += copies[part].mT @ index_tree(weighted, part).log_evidence(*prior)
            return heights[:, 0]

        start, scale = (
            np.column_stack([np.broadcast_to(np.ravel(x), len(copies)) for x in each])
            for each in weighted.start(copies)
        )
        size = _POINTS_PER_DIMENSION * (start.shape[1] if is_sliced else 1)
        points, self._weights, self.found = importance_sample(log_density, start, scale, size)
        self._prior = keys.prior_at(*_coordinates(points))
        self._centres = keys.centre_out_of_units(_coordinates(points)[0], *self._units)
        slice_of, count = np.zeros(self._weights.shape, int), 1
        for axis, cuts in keys.cuts.items() if is_sliced else ():
            edges = _quantiles(points[..., axis], self._weights, np.array(cuts))
            slice_of += count * (points[..., axis, None] > edges[:, None]).sum(-1)
            count *= len(cuts) + 1
        self._slices = Slices(self._weights, slice_of[..., None] == np.arange(count))

    def quantiles(self) -> Numbers:
        """Return groups × parameters × `Z_SCORES`."""
        prior = self._keys.out_of_units(self._prior, *self._units)
        return np.stack(
            [_quantiles(x[:, 0], self._weights, scipy.special.ndtr(Z_SCORES)) for x in prior], 1
        )

    def centres(self) -> Numbers:
        """Return groups × 1 × (median, half the width of the central 68%)."""
        chances = scipy.special.ndtr(np.arange(-1, 2))
        low, median, high = _quantiles(self._centres[:, 0], self._weights, chances).T
        return np.column_stack([median, (high - low) / 2])[:, None]

    def new_key_priors(self) -> Numbers:
        """Return each group's pooled prior for a key with no events."""
        blank = jax.tree.map(lambda leaf: 0 * leaf[:, :1], self._keys)
        return self._stack_slices(blank.posterior(self._slices, *self._prior), is_posterior=False)

    def members(self) -> Numbers:
        """Return each key's own pooled posterior."""
        posterior = self._keys.posterior(self._slices, *self._prior)
        return self._stack_slices(posterior, is_posterior=True)

    def _stack_slices(self, prior: PriorParameters, *, is_posterior: bool) -> Numbers:
        parts = self._keys.out_of_units(prior, *self._units)
        return np.stack(np.broadcast_arrays(self._slices.weights, is_posterior, *parts), -1)


def compress_keys(keys: ConjugateHierarchy) -> tuple[ConjugateHierarchy, Numbers]:
    """Reduce a large group to a few thousand stand-ins that say the same about its prior.

    Keys that are alike share a cell. Two stand-ins, one each side of its centre, keep the spread
    within it, whose loss would pass for a lack of spread between keys.

    Returns:
        The stand-ins, and how many keys each stands for.
    """
    ones = np.ones_like(keys.size)
    code = np.zeros(ones.size, np.int64)
    for measure in (np.log(keys.size) / _SIZE_STEP, *keys.cell_coordinates(ones)):
        steps = np.rint(measure.ravel()).astype(np.int64)
        steps -= steps.min()
        code = code * (steps.max() + 1) + steps
    cells, cell = np.unique(code, return_inverse=True)
    if 2 * len(cells) >= len(code):
        return keys, ones
    copies, size = np.bincount(cell), keys.size.ravel()
    sizes = np.bincount(cell, size)

    def pair(x: Numbers, signs: Numbers) -> Numbers:
        mean = np.bincount(cell, size * x.ravel()) / sizes
        sd = np.sqrt(np.bincount(cell, size * (x.ravel() - mean[cell]) ** 2) / sizes)
        return np.clip(np.concatenate([mean - signs * sd, mean + signs * sd]), x.min(), x.max())

    # The signs alternate, or level and scatter would seem to rise together.
    signs = 1 - 2 * (np.arange(len(cells)) % 2)
    size_each, ones = np.tile(sizes / copies, 2), np.ones(2 * len(cells))
    stand_ins = jax.tree.map(lambda _: ones, keys).replace(
        size=size_each, level=pair(keys.level, 1), scatter=pair(keys.scatter, signs)
    )
    return index_tree((stand_ins, np.tile(copies / 2, 2)), np.s_[None, :, None])


def _coordinates(points: Numbers) -> Numbers:
    return np.moveaxis(points, -1, 0)[:, :, None]


def _quantiles(values: Numbers, weights: Numbers, below: Numbers) -> Numbers:
    """Return weighted quantiles of each row, at the probabilities `below`."""
    order = values.argsort(1)
    values, weights = (np.take_along_axis(x, order, 1) for x in (values, weights))
    middles = weights.cumsum(1) - weights / 2
    return np.array([np.interp(below, *row) for row in zip(middles, values, strict=True)])
