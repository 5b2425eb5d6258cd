"""Learns the covariance of the deviations at each depth of a Gaussian tree.

    sd ~ HalfStudent(4, 0, 1)        correlations ~ LKJ(2)

The mode and the curvature of their posterior give a proposal for importance sampling, on fixed
points. A point has, for each depth, the lower triangle of a matrix. Its diagonal holds each log sd.
Below it is the asinh of each entry of the correlations' Cholesky factor, over its row's diagonal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers
from streambayes.inference.importance import temper
from streambayes.models.pooling.nested.tree import Moments, Sites, Tree, condition

_SD_DF, _LKJ = 4, 2
_LOG_SD_RANGE, _ASINH_RANGE = (-30.0, 10.0), (-5.0, 5.0)
_START_LOG_SD, _TOLERANCE, _JITTER = -1.0, 3e-3, 1e-10
_STEP, _LONGEST_STEP = 1e-4, 0.5
"""That of the differences which give the curvature, and the most that a correction may be."""
_WIDEST_PROPOSAL, _SKEW_ONSET = 2.0, 0.3
_FEWEST_POINTS, _MOST_POINTS = 32, 256
_USUAL_CELLS, _MOST_CELLS = 2**19, 2**22
"""Points times the entries of the nodes' covariances: what is aimed for, and the limit."""


@dataclass(frozen=True)
class Covariances:
    """The posterior of a tree's covariances, as weighted points."""

    mode: Numbers
    matrices: Numbers
    """Depths × size × size × points."""
    weights: Numbers

    def of_new_path(self, depth: int) -> Numbers:
        """Return the covariance of a new leaf about its nearest known ancestor, at `depth`."""
        return self.matrices[depth:].sum(0) @ self.weights


class TreePosterior:
    """The posterior of a tree's `covariances`, and the `moments` of its nodes by depth.

    A tree too large for importance sampling has its moments at the mode of the covariances. The
    search for that mode starts from an `earlier` posterior, if there is one.
    """

    def __init__(
        self, tree: Tree, sites: Sites, root_sd: float, earlier: "TreePosterior | None" = None
    ) -> None:
        self._tree, self._sites, self._root_sd = tree, sites, root_sd
        self._size = size = len(sites.estimate)
        self._rows, self._columns = np.tril_indices(size)
        self._is_sd = np.tile(self._rows == self._columns, len(tree.parents))
        self._range = np.where(self._is_sd[:, None], _LOG_SD_RANGE, _ASINH_RANGE).T
        self._cells = sum(tree.sizes) * size * size
        mode = self._find_mode(earlier)
        count = np.clip(_USUAL_CELLS // self._cells // 2 * 2, _FEWEST_POINTS, _MOST_POINTS)
        is_sampled = count * self._cells <= _MOST_CELLS
        standard, log_proposal = _standard_points(count if is_sampled else _MOST_POINTS, len(mode))
        self._root = self._proposal_root(mode)
        # A spread may well be 0, which gives its log a long tail on the left.
        steps = standard @ self._root
        below = np.tanh(np.minimum(steps, 0) / _SKEW_ONSET) * self._is_sd
        steps = np.where(below < 0, 2 * steps - _SKEW_ONSET * below, steps)
        log_proposal = log_proposal - np.log1p(below**2).sum(-1)
        self._sample = np.clip(mode + steps, *self._range)
        self._points = self._sample if is_sampled else mode[None]
        heights, _, moments = self._evaluate(self._points, sites)
        if is_sampled:
            self._weights = weights = temper((heights - heights.max() - log_proposal)[None])[0][0]
        else:
            self._weights, weights = np.ones(1), np.full(len(standard), 1 / len(standard))
        self.covariances = Covariances(
            mode, self._matrices(self._factors(self._sample)[0]), weights
        )
        self.moments = [self._mix(each) for each in moments]

    def allow_for(self, cases: Sequence[Sites]) -> None:
        """Move the covariances to where they would be if the sites were uncertain.

        The `cases` are equally likely, given the data. By Fisher's identity the true gradient is
        the mean of theirs, and one Newton's step follows it. The `moments` stay as they were.
        """
        mode, weights = self.covariances.mode, self.covariances.weights
        gradient = np.mean([self._evaluate(mode[None], sites)[1][0] for sites in cases], 0)
        step = np.clip(self._root.T @ self._root @ gradient, -_LONGEST_STEP, _LONGEST_STEP)
        self._sample, self._points = self._sample + step, self._points + step
        matrices = self._matrices(self._factors(self._sample)[0])
        self.covariances = Covariances(mode + step, matrices, weights)

    def moments_given(self, sites: Sites) -> list[Moments]:
        """Return the nodes' moments given other sites, under the same covariances."""
        matrices = self._matrices(self._factors(self._points)[0])
        moments = condition(self._tree, sites, matrices, self._root_sd).moments
        return [self._mix(each) for each in moments]

    def _find_mode(self, earlier: "TreePosterior | None") -> Numbers:
        """Search in coordinates in which the posterior should be about round."""
        if earlier is None:
            nodes = np.repeat(self._tree.sizes[1:], len(self._rows))
            start, root = self._is_sd * _START_LOG_SD, np.diag(nodes**-0.5)
        else:
            start, root = earlier.covariances.mode, earlier._root

        def point(standard: Numbers) -> Numbers:
            return np.clip(start + standard @ root, *self._range)

        def depth_below_peak(standard: Numbers) -> tuple[float, Numbers]:
            (height,), (gradient,), _ = self._evaluate(point(standard)[None], self._sites)
            return -height, -root @ gradient

        search = partial(scipy.optimize.minimize, method="BFGS", jac=True, tol=_TOLERANCE)
        return point(search(depth_below_peak, 0 * start).x)

    def _proposal_root(self, mode: Numbers) -> Numbers:
        """Return a matrix R such that RᵀR is the inverse of the curvature at the mode."""
        points = np.vstack([mode, mode + _STEP * np.eye(len(mode))])
        parts = np.array_split(
            points, min(len(points) * self._cells // _USUAL_CELLS + 1, len(points))
        )
        gradients = np.vstack([self._evaluate(part, self._sites)[1] for part in parts])
        curvature = (gradients[0] - gradients[1:]) / _STEP
        # Where the posterior is flat, the proposal is still not much wider than the prior.
        widest = _WIDEST_PROPOSAL * np.where(self._is_sd, 1.0, (self._size + 2 * _LKJ) ** -0.5)
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2 * np.outer(widest, widest))
        return vectors / np.sqrt(np.maximum(values, 1)) @ vectors.T * widest

    def _evaluate(self, points: Numbers, sites: Sites) -> tuple[Numbers, Numbers, list[Moments]]:
        """Return the log posterior at each point, its gradient, and the nodes' moments there."""
        roots, ratios = self._factors(points)
        given = condition(self._tree, sites, self._matrices(roots), self._root_sd)
        by_root = 2 * np.moveaxis(np.array(given.gradients), -1, 0) @ roots
        by_log_sd = (by_root * roots).sum(-1, keepdims=True)
        variances, norms = ((each**2).sum(-1, keepdims=True) for each in (roots, ratios))
        by_ratio = by_root * np.sqrt(variances / norms) - by_log_sd * ratios / norms

        power, free = self._size + 2 * _LKJ - 1, np.tril(ratios, -1)
        of_sds = np.log(variances) - (_SD_DF + 1) * np.log1p(variances / _SD_DF)
        of_correlations = np.log1p(free**2).sum(-1, keepdims=True) - power * np.log(norms)
        by_log_sd += 1 - (_SD_DF + 1) * variances / (_SD_DF + variances)
        by_ratio += free / (1 + free**2) - power * free / norms

        gradient = np.where(np.eye(self._size), by_log_sd, by_ratio * np.hypot(1, free))
        heights = given.log_evidence + (of_sds + of_correlations).sum((1, 2, 3)) / 2
        gradient = gradient[..., self._rows, self._columns].reshape(points.shape)
        return heights, gradient, given.moments

    def _factors(self, points: Numbers) -> tuple[Numbers, Numbers]:
        """Return the Cholesky factors by point and depth, and their rows over their diagonals."""
        shape = len(points), len(self._tree.parents)
        entries = np.zeros((*shape, self._size, self._size))
        entries[..., self._rows, self._columns] = points.reshape(*shape, -1)
        ratios = np.sinh(np.tril(entries, -1)) + np.eye(self._size)
        sds = np.exp(np.diagonal(entries, axis1=-2, axis2=-1))
        return ratios * (sds / np.linalg.norm(ratios, axis=-1))[..., None], ratios

    def _matrices(self, roots: Numbers) -> Numbers:
        """Return the covariances as depths × size × size × points, kept clear of singular."""
        return np.moveaxis(roots @ roots.mT * (1 + _JITTER * np.eye(self._size)), 0, -1)

    def _mix(self, cases: Moments) -> Moments:
        """Return the moments of the mixture over the points."""
        mean = self._weights @ cases.mean
        gaps = (cases.mean - mean[:, None]) * np.sqrt(self._weights)[:, None]
        between = np.einsum("ick,jck->ijk", gaps, gaps)
        return Moments(mean, self._weights @ cases.covariance + between)


@cache
def _standard_points(count: int, dimensions: int) -> tuple[Numbers, Numbers]:
    """Return points in opposite pairs, and their log density.

    They are a Latin hypercube of Student's coordinates, whose tails are lighter the more
    dimensions there are, or the weights would be too uneven.
    """
    random, half, df = np.random.default_rng(0), count // 2, 2 + 2 * dimensions
    ranks = random.random((half, dimensions)).argsort(0)
    sizes = scipy.special.stdtrit(df, 0.5 + (ranks + 0.5) / count)
    points = sizes * random.choice([-1, 1], ranks.shape)
    points = np.vstack([points, -points])
    return points, -(df + 1) / 2 * np.log1p(points**2 / df).sum(-1)
