"""A tree of Gaussian vectors, each its parent plus a deviation, and its exact posterior.

An array's first axes are those of a vector or a matrix, and its last is the nodes. Between them may
be one for the cases that are worked out at once. NumPy is quick that way for many small matrices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streambayes.distributions.arrays import Numbers


@dataclass(frozen=True)
class Tree:
    """Nodes by depth. `parents[d]` numbers the parent of each node at depth d + 1."""

    parents: tuple[Numbers, ...]
    roots: int = 1
    factors: Sequence[Numbers] | None = None
    """By depth, what each node multiplies the covariance of its children's deviations by."""

    @cached_property
    def sizes(self) -> list[int]:
        """The number of nodes at each depth, from the roots to the leaves."""
        return [self.roots, *map(len, self.parents)]

    @property
    def starts(self) -> Numbers:
        """The first number at each depth, where all nodes are numbered from the roots down."""
        return np.cumsum([0, *self.sizes[:-1]])

    @cached_property
    def weights(self) -> list[Numbers]:
        """By depth below the root, what the precision of each node's deviation is multiplied by."""
        factors = self.factors or [np.ones(size) for size in self.sizes[:-1]]
        return [1 / each[parents] for each, parents in zip(factors, self.parents, strict=True)]

    def without_leaves(self) -> "Tree":
        return Tree(self.parents[:-1], self.roots)

    def with_leaves(self, parents: Numbers) -> "Tree":
        """Return these groups with other leaves, which have those `parents`."""
        return Tree((*self.parents[:-1], parents), self.roots)

    def split(self) -> Iterator[tuple["Tree", list[Numbers]]]:
        """Yield the tree of each root, and the numbers that its nodes have here, by depth."""
        if self.roots == 1:
            yield self, [np.arange(size) for size in self.sizes]
        if self.roots <= 1:
            return
        root_of = np.arange(self.roots)
        members, places = [list(root_of[:, None])], [0 * root_of]
        for parents in self.parents:
            root_of = root_of[parents]
            order, counts = np.argsort(root_of, kind="stable"), np.bincount(root_of)
            members.append(np.split(order, counts.cumsum()[:-1]))
            places.append(order.argsort() - (counts.cumsum() - counts)[root_of])
        for nodes in zip(*members, strict=True):
            depths = zip(places, self.parents, nodes[1:], strict=False)
            yield Tree(tuple(place[parents[own]] for place, parents, own in depths)), list(nodes)


class Sites(NamedTuple):
    """The leaves' Gaussian likelihoods. A `precision` may be singular, or 0."""

    precision: Numbers
    estimate: Numbers
    """A point at which the likelihood is highest."""


class Moments(NamedTuple):
    """The means and the covariances of some nodes."""

    mean: Numbers
    covariance: Numbers


class Conditional(NamedTuple):
    """A tree's posterior, in each case of its covariances."""

    moments: list[Moments]
    """By depth, from the root."""
    log_evidence: Numbers
    """Less any term that no covariance changes."""
    gradients: list[Numbers]
    """Those of the log evidence, by the covariance at each depth below the root."""


def condition(
    tree: Tree, sites: Sites, covariances: Sequence[Numbers], root_sd: float
) -> Conditional:
    """Return the posterior of a tree whose root has the prior Normal(0, root_sd²).

    `covariances` has those of the deviations at each depth, as size × size × cases.
    """
    eye = np.eye(len(sites.estimate))[:, :, None, None]
    priors = [invert(each[..., None]) for each in covariances]
    precision = sites.precision[:, :, None]
    shift = _apply(precision, sites.estimate[:, None])
    log_volume, given_parent = 0.0, []
    for depth in reversed(range(len(priors))):
        (prior, log_prior), parents = priors[depth], tree.parents[depth]
        prior = prior * tree.weights[depth]
        covariance, log_precision = invert(precision + prior)
        pull = _multiply(covariance, prior)
        given_parent.append((_apply(covariance, shift), pull, covariance))
        log_volume += log_precision.sum(-1) + len(parents) * log_prior[:, 0]
        messages = _multiply(precision, pull), _apply(pull.swapaxes(0, 1), shift)
        precision, shift = (sum_by(parents, each, tree.sizes[depth]) for each in messages)

    covariance, log_precision = invert(precision + eye / root_sd**2)
    moments, gradients = [Moments(_apply(covariance, shift), covariance)], []
    # The squares are those of the residuals, since those of the data would cancel.
    squares = (moments[0].mean[..., 0] ** 2).sum(0) / root_sd**2
    for parents, weights, (prior, _), (own, pull, covariance) in zip(
        tree.parents, tree.weights, priors, reversed(given_parent), strict=True
    ):
        above, above_covariance = (each.take(parents, -1) for each in moments[-1])
        mean, shared = own + _apply(pull, above), _multiply(pull, above_covariance)
        moments.append(Moments(mean, covariance + _multiply(shared, pull.swapaxes(0, 1))))
        deviation, prior = mean - above, prior[..., 0]
        scatter = np.einsum("ick,jck->ijc", deviation * weights, deviation)
        squares += (prior * scatter).sum((0, 1))
        shared, of_own, of_above = (
            np.einsum("...k,k", each, weights)
            for each in (shared, moments[-1].covariance, above_covariance)
        )
        scatter += of_own + of_above - shared - shared.swapaxes(0, 1)
        gradients.append((_multiply(_multiply(prior, scatter), prior) - len(parents) * prior) / 2)
    residual = moments[-1].mean - sites.estimate[:, None]
    squares += np.einsum("ick,ick->c", _apply(sites.precision[:, :, None], residual), residual)
    return Conditional(moments, -(squares + log_volume + log_precision[:, 0]) / 2, gradients)


def invert(matrices: Numbers) -> tuple[Numbers, Numbers]:
    """Return the inverses and the log determinants of positive definite matrices, by sweeping."""
    if len(matrices) == 1:
        return 1 / matrices, np.log(matrices[0, 0])
    swept, log_determinant = matrices.copy(), 0.0
    for k in range(len(swept)):
        pivot = swept[k, k].copy()
        row = swept[k] / pivot
        swept -= swept[:, k, None] * row
        swept[k], swept[:, k], swept[k, k] = row, row, -1 / pivot
        log_determinant += np.log(pivot)
    return -swept, log_determinant


def sum_by(labels: Numbers, values: Numbers, count: int) -> Numbers:
    """Sum along the last axis, into an entry for each of `count` labels."""
    rows = values.size // max(len(labels), 1)
    cells = labels if rows == 1 else (count * np.arange(rows)[:, None] + labels).ravel()
    return np.bincount(cells, values.ravel(), rows * count).reshape(*values.shape[:-1], count)


def _multiply(left: Numbers, right: Numbers) -> Numbers:
    return np.einsum("ij...,jk...->ik...", left, right)


def _apply(matrices: Numbers, vectors: Numbers) -> Numbers:
    return np.einsum("ij...,j...->i...", matrices, vectors)
