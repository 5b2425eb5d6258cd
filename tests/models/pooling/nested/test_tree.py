"""The Gaussian tree against one dense Gaussian, and its covariances against a grid."""

from functools import partial

import numpy as np
import pytest
from scipy import linalg, special, stats

from streambayes.models.pooling.nested.covariances import TreePosterior
from streambayes.models.pooling.nested.tree import Sites, Tree, condition

PARENTS = np.array([0, 0]), np.array([0, 1, 1]), np.array([2, 0, 0, 1, 2, 2])
FACTORS = np.ones(1), np.array([1.0, 3]), np.array([1.0, 0.5, 9])
TREE = Tree(PARENTS, factors=FACTORS)


def random_sites(random, size):
    roots = random.normal(size=(6, size, size))
    return Sites((roots @ roots.mT).T, random.normal(size=(size, 6)))


def dense(sites, covariances, root_sd):
    """Return the leaves' posterior mean and covariance, and the log evidence."""
    ancestors, size = np.arange(6), len(sites.estimate)
    prior = np.kron(np.ones((6, 6)), root_sd**2 * np.eye(size))
    for depth in (2, 1, 0):
        is_shared, ancestors = ancestors[:, None] == ancestors, PARENTS[depth][ancestors]
        prior += np.kron(is_shared * FACTORS[depth][ancestors], covariances[depth])
    total, seen = (
        prior + linalg.block_diag(*np.linalg.inv(sites.precision.T)),
        sites.estimate.T.ravel(),
    )
    gain = prior @ np.linalg.inv(total)
    return gain @ seen, prior - gain @ prior, stats.multivariate_normal.logpdf(seen, cov=total)


@pytest.mark.parametrize("size", [1, 3])
def test_messages_give_the_dense_posterior_and_evidence(size):
    random = np.random.default_rng(0)
    sites, roots = random_sites(random, size), random.normal(size=(2, 3, size, size))
    cases = roots @ roots.mT + 0.1 * np.eye(size)
    found = condition(TREE, sites, np.moveaxis(cases, 0, -1), 3.0)
    (mean, covariance, first), (*_, second) = (dense(sites, case, 3.0) for case in cases)
    np.testing.assert_allclose(found.moments[-1].mean[:, 0].T.ravel(), mean)
    blocks = np.einsum("kikj->ijk", covariance.reshape(6, size, 6, size))
    np.testing.assert_allclose(found.moments[-1].covariance[:, :, 0], blocks)
    assert np.diff(found.log_evidence) == pytest.approx(second - first)


def test_the_gradient_is_that_of_the_log_posterior():
    random = np.random.default_rng(1)
    sites = random_sites(random, 3)
    evaluate = partial(TreePosterior(TREE, sites, 3.0)._evaluate, sites=sites)
    point, steps = random.normal(0, 0.5, 18), 1e-6 * np.eye(18)
    slopes = (evaluate(point + steps)[0] - evaluate(point - steps)[0]) / 2e-6
    np.testing.assert_allclose(evaluate(point[None])[1][0], slopes, atol=1e-6)


def test_eight_schools_agree_with_a_grid():
    y = np.array([28, 8, -3, 7, -1, 1, 18, 12]) / 10
    variance = (np.array([15, 10, 16, 11, 9, 11, 10, 18]) / 10) ** 2
    sd = np.linspace(0.002, 8, 2000)[:, None]
    weights = 1 / (variance + sd**2)
    total = weights.sum(1, keepdims=True)
    middle = weights @ y[:, None] / total
    logs = (np.log(weights) - weights * (y - middle) ** 2).sum(1, keepdims=True) - np.log(total)
    chances, pull = special.softmax(logs / 2 + stats.t.logpdf(sd, 4)).ravel(), variance * weights
    means = y + pull * (middle - y)
    expected = chances @ means
    sds = np.sqrt(chances @ (pull * sd**2 + pull**2 / total + (means - expected) ** 2))
    sites = Sites(1 / variance[None, None], y[None])
    found = TreePosterior(Tree((np.zeros(8, int),)), sites, 1e5).moments[-1]
    np.testing.assert_allclose(found.mean[0], expected, atol=0.005)
    np.testing.assert_allclose(np.sqrt(found.covariance[0, 0]), sds, rtol=0.005)


def test_a_forest_splits_into_its_trees():
    forest = Tree((np.array([1, 0, 1]), np.array([2, 1, 0, 2])), roots=2)
    (first, of_first), (second, of_second) = forest.split()
    assert [list(nodes) for nodes in of_first] == [[0], [1], [1]]
    assert [list(nodes) for nodes in of_second] == [[1], [0, 2], [0, 2, 3]]
    assert (first.sizes, list(second.parents[1])) == ([1, 1, 1], [1, 0, 1])
