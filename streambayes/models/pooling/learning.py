"""The posterior of each group's prior, and of each key under it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.inference.importance import weighted_points
from streambayes.models.pooling.crowds import thinned
from streambayes.models.pooling.hierarchy import Hierarchy, Prior, Slices

CROWD = 256
"""Among more keys than this one key hardly moves the prior, so they all get the same."""

SCORES = np.linspace(-3, 3, 25)
"""The standard normal points at whose probabilities a learned prior's quantiles are kept."""

_POINTS_A_DIMENSION = 512
_CELLS = 2**16
"""Keys times points in one array: few enough for the processor's cache."""


@dataclass(frozen=True)
class Learned:
    """A loan is what `Pooled` takes: slices × (weight, whether it is a posterior, parameters…)."""

    loans: Numbers
    """First that of a newcomer to each group, then one that lends nothing, then keys' own."""
    loan_of_key: Numbers
    quantiles: Numbers
    """Groups × parameters × `SCORES`. NaN for a group whose prior could not be learned."""


def learn(keys: Hierarchy, group: Numbers, groups: int) -> Learned:
    """`keys` has an entry for each key, and `group` numbers their groups from 0.

    A key that is an outlier teaches its group nothing, and is lent nothing.
    """
    sizes, order = np.bincount(group, minlength=groups), np.argsort(group, kind="stable")
    starts, has_own = sizes.cumsum() - sizes, sizes[group] <= CROWD
    loan_of_key = np.where(has_own, groups + has_own.cumsum(), group)
    slices = int(np.prod([len(cuts) + 1 for cuts in keys.cuts.values()]))
    loans = np.zeros((groups + 1 + has_own.sum(), slices, 2 + len(keys.names)))
    loans[:, 0, 0], loans[..., 2:] = 1, np.nan
    quantiles = np.full((groups, len(keys.names), len(SCORES)), np.nan)
    unpooled = np.zeros(len(group), bool)
    for batch, width in _batches(sizes):
        places = np.minimum(np.arange(width), sizes[batch, None] - 1)
        members, copies = order[starts[batch, None] + places], places == np.arange(width)
        block, copies = _taken(keys, members[..., None]), copies[..., None] * 1.0
        if (is_outlier := block.outliers(copies)).any():
            block = jax.tree.map(partial(np.where, is_outlier, 0.0), block).replace(gain=block.gain)
            unpooled[members[is_outlier[..., 0]]] = True
        if not (able := block.is_learnable(copies).ravel()).any():
            continue
        fit = _Fit(_taken(block, able), copies[able], is_crowd=width > CROWD)
        batch, members = batch[able][fit.found], members[able][fit.found]
        quantiles[batch] = fit.quantiles()[fit.found]
        newcomers = fit.newcomers()[fit.found, 0]
        loans[batch, :, 2:] = newcomers[:, :1, 2:]
        loans[batch, : newcomers.shape[1]] = newcomers
        if width <= CROWD:
            loans[loan_of_key[members]] = fit.members()[fit.found]
    loan_of_key[unpooled] = groups
    is_mixed = has_own.any() or loans[:, 1:, 0].any()
    return Learned(loans if is_mixed else loans[:, :1], loan_of_key, quantiles)


def _batches(sizes: Numbers) -> Iterator[tuple[Numbers, int]]:
    """Groups to be learned together, and the number of keys that they are padded to."""
    step = 2 ** np.maximum(np.frexp(sizes)[1] - 3, 0)
    widths = np.where(sizes > CROWD, sizes, -(-sizes // step) * step)
    for width in np.unique(widths[sizes > 1]).tolist():
        alike, most = np.flatnonzero(widths == width), max(CROWD // width, 1)
        for start in range(0, len(alike), most):
            yield alike[start : start + most], width


class _Fit:
    """Groups of one width, of which each has weighted points for its prior."""

    def __init__(self, keys: Hierarchy, copies: Numbers, *, is_crowd: bool) -> None:
        self._units = keys.units(copies)
        keys = keys.in_units(*self._units)
        self._keys = keys = keys.replace(size=np.maximum(keys.size, 1e-100))
        witnesses = keys.replace(size=keys.size * keys.gain)
        # A mixture is slow to describe, and a crowd has little need of one.
        is_sliced = not is_crowd or keys.is_sparse(copies).any()
        if is_crowd:
            witnesses, copies = thinned(witnesses)

        def log_density(points: Numbers, which: Numbers) -> Numbers:
            point = _coordinates(points)
            prior, heights = keys.prior_at(*point), keys.log_hyperprior(*point)
            step = max(_CELLS // heights.size, 1)
            for start in range(0, copies.shape[1], step):
                part = which, slice(start, start + step)
                heights += copies[part].mT @ _taken(witnesses, part).log_evidence(*prior)
            return heights[:, 0]

        start, scale = (
            np.column_stack([np.broadcast_to(np.ravel(x), len(copies)) for x in each])
            for each in witnesses.start(copies)
        )
        size = _POINTS_A_DIMENSION * (start.shape[1] if is_sliced else 1)
        points, self._weights, self.found = weighted_points(log_density, start, scale, size)
        self._prior = keys.prior_at(*_coordinates(points))
        slice_of, count = np.zeros(self._weights.shape, int), 1
        for axis, cuts in keys.cuts.items() if is_sliced else ():
            edges = _quantiles(points[..., axis], self._weights, np.array(cuts))
            slice_of += count * (points[..., axis, None] > edges[:, None]).sum(-1)
            count *= len(cuts) + 1
        self._slices = Slices(self._weights, slice_of[..., None] == np.arange(count))

    def quantiles(self) -> Numbers:
        from scipy.special import ndtr

        prior = self._keys.out_of_units(self._prior, *self._units)
        return np.stack([_quantiles(x[:, 0], self._weights, ndtr(SCORES)) for x in prior], 1)

    def newcomers(self) -> Numbers:
        blank = jax.tree.map(lambda leaf: 0 * leaf[:, :1], self._keys)
        return self._loans(blank.posterior(self._slices, *self._prior), is_posterior=False)

    def members(self) -> Numbers:
        return self._loans(self._keys.posterior(self._slices, *self._prior), is_posterior=True)

    def _loans(self, prior: Prior, *, is_posterior: bool) -> Numbers:
        parts = self._keys.out_of_units(prior, *self._units)
        return np.stack(np.broadcast_arrays(self._slices.weights, is_posterior, *parts), -1)


def _taken(keys: Hierarchy, index: Any) -> Hierarchy:
    taken: Hierarchy = jax.tree.map(lambda leaf: leaf[index], keys)
    return taken


def _coordinates(points: Numbers) -> Numbers:
    return np.moveaxis(points, -1, 0)[:, :, None]


def _quantiles(values: Numbers, weights: Numbers, below: Numbers) -> Numbers:
    order = values.argsort(1)
    values, weights = (np.take_along_axis(x, order, 1) for x in (values, weights))
    middles = weights.cumsum(1) - weights / 2
    return np.array([np.interp(below, *row) for row in zip(middles, values, strict=True)])
