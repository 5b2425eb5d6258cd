"""Nested pooling on the host, where nothing is compiled."""

import numpy as np
import pytest
from scipy import special, stats

from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma
from streambayes.distributions.mixtures.mixture import Mixture
from streambayes.models.pooling.families import (
    BetaHierarchy,
    GammaHierarchy,
    NormalHierarchy,
    NormalInverseGammaHierarchy,
)
from streambayes.models.pooling.means import MeanHierarchy
from streambayes.models.pooling.nested import counts
from streambayes.models.pooling.nested.learning import learn_nested
from streambayes.models.pooling.nested.tree import Tree
from streambayes.pytree import index_tree

pytestmark = pytest.mark.filterwarnings("error")


def even_tree(*sizes):
    above = [1, *sizes]
    return Tree(tuple(np.arange(n) * m // n for m, n in zip(above, sizes, strict=False)))


def keys_of(kind, size, level, scatter=0.0, count=None):
    parts = size if count is None else count, size, level, scatter, 1.0
    keys = kind(*(part.astype(float) for part in np.broadcast_arrays(*parts)))
    return keys.replace(skewness=0 * keys.size) if kind is MeanHierarchy else keys


def own(learned):
    """Return the parameters of each key's pooled prior."""
    return learned.priors[learned.prior_of_key, 0, 2:].T


def coverage(distribution, truth):
    return (abs(distribution.cdf(truth) - 0.5) < 0.475).mean()


def test_chances_in_two_regions_agree_with_a_grid():
    y, n, tree = np.array([0, 2, 1, 5, 3, 9, 7, 3]), np.array([9, 30, 12, 25] * 2), even_tree(2, 8)
    centre, weight = np.linspace(-6, 3, 91), np.exp(np.linspace(-2, 14, 65))[:, None]
    origin = np.log((y.sum() + 0.5) / ((n - y).sum() + 0.5))
    a, b = weight * special.expit(centre), weight * special.expit(-centre)
    y, n = y[:, None, None], n[:, None, None]
    first, second = stats.betabinom.pmf(y, n, a, b).reshape(2, 4, *a.shape).prod(1)
    sd, gaps = np.linspace(0.05, 8, 80)[:, None, None], centre - origin
    of_sum, of_gap = gaps[:, None] + gaps, gaps[:, None] - gaps
    prior = stats.norm.pdf(of_sum, 0, np.sqrt(4 * 2.5**2 + 2 * sd**2)) * stats.t.pdf(sd, 4)
    prior = (prior * stats.norm.pdf(of_gap, 0, np.sqrt(2) * sd)).sum(0)
    relative = 4 * weight * special.expit(origin) * special.expit(-origin)
    joint = np.array([first * (second @ prior), second * (first @ prior)]).repeat(4, 0)
    joint *= relative / (1 + relative) ** 1.5
    joint /= joint.sum((1, 2), keepdims=True)
    each = stats.beta(a + y, b + n - y)
    mean, square = ((joint * each.moment(power)).sum((1, 2)) for power in (1, 2))
    found = stats.beta(*own(learn_nested(keys_of(BetaHierarchy, n.ravel(), (y / n).ravel()), tree)))
    sds = np.sqrt(square - mean**2)
    np.testing.assert_allclose((found.mean() - mean) / sds, 0, atol=0.06)
    np.testing.assert_allclose(found.std(), sds, rtol=0.05)


@pytest.mark.parametrize("kind", [BetaHierarchy, GammaHierarchy, NormalInverseGammaHierarchy])
def test_stores_and_regions_are_covered(kind):
    random, tree = np.random.default_rng(0), even_tree(10, 500, 3000)
    centres = random.normal(random.normal(-2, 0.6, 10)[tree.parents[1]], 0.4)
    regions, n = kind.from_centre(centres), random.choice([2, 10, 60], 3000)
    means = regions[tree.parents[2]]
    if kind is BetaHierarchy:
        truth, family = random.beta(30 * means, 30 * (1 - means)), stats.beta
        keys = keys_of(kind, n, random.binomial(n, truth) / n)
    elif kind is GammaHierarchy:
        truth, family = random.gamma(5, means / 5), lambda a, b: stats.gamma(a, scale=1 / b)
        keys = keys_of(kind, n, random.poisson(n * truth) / n)
    else:
        truth, variance = random.normal(means, 0.3), 8 / random.chisquare(8, 3000)
        seen = random.normal(truth, np.sqrt(variance / n)), variance * random.chisquare(n - 1) / n
        keys = keys_of(kind, n, *seen)

        def family(mean, kappa, variance, df):
            return stats.t(df, mean, np.sqrt(variance / kappa))

    learned = learn_nested(keys, tree)
    assert 0.93 < coverage(family(*own(learned)), truth) < 0.97
    assert 0.92 < coverage(stats.norm(*learned.centres[-500:, 0].T), centres) < 0.98


def test_groups_on_very_different_scales_are_each_covered_and_pooled():
    random, tree = np.random.default_rng(2), even_tree(3, 12, 1200)
    scale = np.repeat([0.01, 1, 100], 400)
    truth = scale * random.normal(3, 0.3, 1200)
    values = truth + scale * random.normal(size=(8, 1200))
    learned = learn_nested(
        keys_of(NormalInverseGammaHierarchy, 8, values.mean(0), values.var(0)), tree
    )
    mean, kappa, variance, df = own(learned)
    is_covered = abs(stats.t.cdf(truth, df, mean, np.sqrt(variance / kappa)) - 0.5) < 0.475
    assert (is_covered.reshape(3, -1).mean(1) > 0.92).all()
    assert (((mean - truth) / scale).reshape(3, -1).std(1) < 0.75 / np.sqrt(8)).all()
    # The variance of a new region's key is that of its country.
    np.testing.assert_allclose(learned.new_key_priors[1:4, 0, 4], [1e-4, 1, 1e4], rtol=0.15)


@pytest.mark.parametrize("regions", [3, 300])
def test_a_sample_of_the_keys_teaches_nearly_the_same(monkeypatch, regions):
    random, tree = np.random.default_rng(1), even_tree(regions, 3000)
    exposure, means = random.uniform(2, 6, 3000), random.lognormal(0, 0.5, regions)[tree.parents[1]]
    keys = keys_of(
        GammaHierarchy, exposure, random.poisson(exposure * random.gamma(4, means / 4)) / exposure
    )
    shape, rate = own(learn_nested(keys, tree))
    monkeypatch.setattr(counts, "_MOST_SAMPLED", 1000)
    thinned = own(learn_nested(keys, tree))
    gaps = (thinned[0] / thinned[1] * rate - shape) / np.sqrt(shape)
    assert 0 < np.sqrt((gaps**2).mean()) < 0.1
    backwards = learn_nested(index_tree(keys, np.s_[::-1]), tree.with_leaves(tree.parents[1][::-1]))
    np.testing.assert_allclose(own(backwards)[:, ::-1], thinned, rtol=1e-6)


@pytest.mark.parametrize(("sizes", "size"), [((1, 2), 1e9), ((3, 3, 9), 1), ((40, 200), 1e4)])
def test_identical_keys_and_all_zeros_are_ordinary(sizes, size):
    tree = even_tree(*sizes)
    for kind, level in (
        (BetaHierarchy, 0),
        (BetaHierarchy, 1 / 3),
        (GammaHierarchy, 0),
        (GammaHierarchy, 2),
    ):
        learned = learn_nested(keys_of(kind, np.full(sizes[-1], size), level), tree)
        first, second = own(learned)
        mean = first / (second + first * (kind is BetaHierarchy))
        np.testing.assert_allclose(mean, level, atol=1.5 / np.sqrt(size * sizes[-1]))
        assert (learned.new_key_priors[..., 2:] > 0).all()
        assert np.isfinite(learned.quantiles).all()


@pytest.mark.parametrize(("kind", "family"), [(BetaHierarchy, Beta), (GammaHierarchy, Gamma)])
def test_a_new_region_may_be_like_either_of_two_that_differ_widely(kind, family):
    levels = np.repeat([1e-4, 1e-2], 5) * np.tile([0.8, 0.9, 1, 1.1, 1.2], 2)
    learned = learn_nested(keys_of(kind, 1e6, levels), even_tree(2, 10))
    weights, _, *parameters = learned.new_key_priors[0].T
    lower, upper = Mixture(weights, family(*parameters)).interval(0.95)
    assert 0 < lower < 1e-4 < 1e-2 < upper


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_nothing_depends_on_the_unit(unit):
    (size, level, scatter), tree = np.random.default_rng(5).gamma(3, size=(3, 12)), even_tree(3, 12)
    for kind, scaled, powers in (
        (GammaHierarchy, (size / unit, level * unit), [0, -1]),
        (NormalHierarchy, (size / unit**2, level * unit), [1, 1]),
        (NormalInverseGammaHierarchy, (size, level * unit, scatter * unit**2), [1, 0, 2, 0]),
        (MeanHierarchy, (size, level * unit, scatter * unit**2), [1, 1, 2]),
    ):
        plain = (size, level, scatter)[: len(scaled)]
        before, after = (
            own(learn_nested(keys_of(kind, *x, count=size), tree)) for x in (plain, scaled)
        )
        np.testing.assert_allclose(after.T / unit ** np.array(powers), before.T, rtol=1e-5)


@pytest.mark.parametrize("kind", [GammaHierarchy, NormalInverseGammaHierarchy, MeanHierarchy])
def test_a_wild_key_is_unpooled_and_leaves_the_others_as_they_were(kind):
    (size, level, scatter), tree = np.random.default_rng(6).gamma(9, size=(3, 13)), even_tree(3, 13)
    level[-1] = 4294967295
    keys = keys_of(kind, size, level, scatter)
    spoilt = own(learn_nested(keys, tree))
    clean = own(learn_nested(index_tree(keys, np.s_[:-1]), tree.with_leaves(tree.parents[1][:-1])))
    np.testing.assert_allclose(spoilt[:, :-1], clean)
    assert np.isnan(spoilt[:, -1]).all()


@pytest.mark.parametrize("kind", [BetaHierarchy, NormalInverseGammaHierarchy])
def test_one_key_is_not_pooled(kind):
    learned = learn_nested(keys_of(kind, [9], 1 / 3, 1), even_tree(1, 1))
    assert np.isnan(own(learned)).all()
    assert np.isnan(learned.new_key_priors[..., 2:]).all()
