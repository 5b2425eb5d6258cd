"""The distributions of the closed-form catalogue, against SciPy and 50 digits."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from streambayes.distributions.continuous.censored import CensoredBurr, CensoredLomax
from streambayes.distributions.continuous.gamma_powers import GammaRatio, InverseGammaRoot
from streambayes.distributions.continuous.pareto import LogLomax, Pareto, UniformPareto
from streambayes.distributions.discrete.unbounded import BetaNegativeBinomialCount
from streambayes.distributions.mixtures.hurdle import HurdleLogStudent
from streambayes.distributions.multivariate.dirichlet import DirichletMultinomialCounts
from tests.reference.densities import log_beta, mp

pytestmark = pytest.mark.usefixtures("quick_compiling")

S, ONES = np.array([0.5, 1, 2.5, 40]), np.ones(4)
X = np.array([-1, 0.3, 1, 3.5, 7, 300])[:, None]
P = np.array([0, 1e-6, 0.3, 0.5, 0.99, 1])[:, None]


@jax.jit
def in_jax(distribution, x):
    draws = distribution.sample(jax.random.key(0), (3000,))
    d = distribution
    return d.mean(), d.sd(), d.mode(), d.log_prob(x), draws


def assert_hpd_is_shortest(ours):
    for level in (0.1, 0.95):
        lower, upper = ours.hpd(level)
        assert (ours.cdf(upper) - ours.cdf(np.nextafter(lower, -1)) > level - 1e-9).all()
        start = np.linspace(0, 1 - level, 101)[:, None]
        widths = ours.quantile(np.minimum(start + level, 1)) - ours.quantile(start)
        assert (upper - lower <= widths.min(0) * (1 + 1e-9)).all()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (GammaRatio(S, 4, 3, 1), stats.f(2 * S, 8, scale=3)),
        (GammaRatio(1, 5, 3, S), stats.burr12(S, 5, scale=3 * 5 ** (1 / S))),
        (InverseGammaRoot(6, 3, S), stats.gengamma(6, -S, scale=3 * 6 ** (1 / S))),
        (Pareto(S + 2, 3), stats.pareto(S + 2, scale=3)),
    ],
    ids=["F", "Burr", "inverse gamma root", "Pareto"],
)
def test_everything_agrees_with_scipy(ours, theirs):
    assert_allclose(ours.cdf(X), theirs.cdf(X), rtol=1e-11)
    assert_allclose(ours.sf(X), theirs.sf(X), rtol=1e-11)
    assert_allclose(ours.quantile(P), theirs.ppf(P), rtol=1e-10)
    mean, sd, mode, density, draws = in_jax(ours, X)
    assert_allclose(density, theirs.logpdf(X), rtol=1e-11)
    assert_allclose([mean, sd], [theirs.mean(), theirs.std()], rtol=1e-10)
    assert (theirs.pdf(mode) > np.maximum(theirs.pdf(mode - 1e-5), theirs.pdf(mode + 1e-5))).all()
    assert stats.kstest(theirs.cdf(draws), "uniform").pvalue.min() > 1e-3
    assert_hpd_is_shortest(ours)


def test_moments_are_nan_where_they_do_not_exist_and_exact_where_shapes_are_huge():
    shapes = np.array([0.5, 1, 1e10, 1e15])
    mean, sd, *_ = in_jax(InverseGammaRoot(shapes, 3, 2 * ONES), X)
    assert np.isnan([mean[0], sd[0], sd[1]]).all()
    assert_allclose(sd[2:], 1.5 / np.sqrt(shapes[2:]), rtol=1e-9)
    mean, sd, _, density, _ = in_jax(GammaRatio(1, shapes, 3, 2 * ONES), X)
    assert np.isnan([mean[0], sd[0], sd[1]]).all()
    limit = stats.weibull_min(2, scale=3)
    assert_allclose([mean[3], sd[3]], [limit.mean(), limit.std()], rtol=1e-12)
    assert_allclose(density[:, 3], limit.logpdf(X[:, 0]), rtol=1e-10)


def uniform_below_pareto(x):
    return np.where(
        x < 3, 1 - np.maximum(x, 0) / 3 * S / (S + 1), stats.pareto(S, scale=3).sf(x) / (S + 1)
    )


def zero_or_log_student(x):
    amount = stats.t(5, 1, 0.5).sf(np.log(np.maximum(x, 1e-300)))
    return np.where(x < 0, 1, S / (S + 1) * amount)


@pytest.mark.parametrize(
    ("ours", "sf"),
    [
        (UniformPareto(S, 3), uniform_below_pareto),
        (
            LogLomax(S + 3, 2, 0.5),
            lambda x: stats.lomax(S + 3, scale=2).sf(np.log(np.maximum(2 * x, 1))),
        ),
        (HurdleLogStudent(S, 1, 1, 0.5, 5), zero_or_log_student),
    ],
    ids=["uniform", "pareto", "hurdle"],
)
def test_a_compound_follows_from_its_upper_tail(ours, sf):
    assert_allclose([ours.sf(X), 1 - ours.cdf(X)], [sf(X), sf(X)], rtol=1e-11, atol=1e-15)
    p = np.array([0.7, 0.9, 0.999])[:, None]
    assert_allclose(sf(ours.quantile(p)), (1 - p) * ONES, rtol=1e-10)
    *_, density, draws = in_jax(ours, X)
    assert_allclose(np.exp(density), (sf(X - 1e-6) - sf(X + 1e-6)) / 2e-6, rtol=1e-6, atol=1e-9)
    assert_allclose((np.asarray(draws)[:, None] > X).mean(0), sf(X), atol=0.03)
    assert_hpd_is_shortest(ours)


def test_the_moments_of_a_uniform_below_a_pareto_bound():
    mean, sd, *_ = in_jax(UniformPareto(S + 2, 3), X)
    bound = stats.pareto(S + 2, scale=3)
    square = (bound.var() + bound.mean() ** 2) / 3
    assert_allclose([mean, sd**2], [bound.mean() / 2, square - bound.mean() ** 2 / 4], rtol=1e-12)


def test_a_censored_record_is_scored_by_the_upper_tail():
    for ours in (CensoredLomax(S, 3, 1), CensoredBurr(1, S, 3, 1.7, 1)):
        assert_allclose(np.exp(jax.jit(type(ours).log_prob)(ours, X)), ours.sf(X), rtol=1e-12)


def test_a_beta_negative_binomial_follows_from_its_probabilities():
    a, b, r = np.array([[3, 5.5, 40, 9], [0.5, 30, 70, 4], [1, 4, 2.3, 0.4]])
    k = np.arange(200.0)[:, None]
    pmf = np.exp(
        [
            [
                float(mp.log(mp.binomial(j + n - 1, j)) + log_beta(p + n, q + j) - log_beta(p, q))
                for p, q, n in zip(a, b, r, strict=True)
            ]
            for j in k[:, 0]
        ]
    )
    ours = BetaNegativeBinomialCount(a, b, r)
    mean, sd, mode, log_prob, draws = in_jax(ours, k)
    assert_allclose(np.exp(log_prob), pmf, rtol=1e-11)
    assert_allclose(ours.cdf(k), pmf.cumsum(0), rtol=1e-11)
    theirs = stats.betanbinom(r[:2], a[:2], b[:2])
    assert_allclose([mean[:2], sd[:2]], [theirs.mean(), theirs.std()], rtol=1e-12)
    assert_allclose(pmf[np.asarray(mode, int), range(4)], pmf.max(0), rtol=1e-12)
    assert_allclose(ours.quantile(0.975), (pmf.cumsum(0) < 0.975).sum(0))
    assert_allclose((np.asarray(draws)[:, None] <= k).mean(0), pmf.cumsum(0), atol=0.03)
    for column, lower, upper in zip(pmf.T, *ours.hpd(0.8), strict=True):
        assert upper - lower == (np.sort(column)[::-1].cumsum() < 0.8).sum()
        assert column[int(lower) : int(upper) + 1].sum() >= 0.8


def test_a_geometric_predictive_holds_from_no_events_to_very_many():
    assert BetaNegativeBinomialCount(1, 1, 1).quantile([0.5, 0.9, 0.975]).tolist() == [0, 8, 38]
    assert_allclose(BetaNegativeBinomialCount(1, 1, 1).sf(1e12), 1 / (1e12 + 2), rtol=1e-11)
    k = np.array([0, 5, 100])
    assert_allclose(BetaNegativeBinomialCount(1e14, 3e14, 1).sf(k), 0.75 ** (k + 1), rtol=1e-7)


@pytest.mark.parametrize("successes", [1, 2, 40, 2.5])
def test_the_tails_of_failures_keep_their_digits_however_they_are_found(successes):
    sizes, counts = [0.01, 3, 15.5, 900, 1e9], [0, 1, 17, 200]
    a, b = np.reshape(np.meshgrid(sizes, sizes), (2, -1))
    found = BetaNegativeBinomialCount(a, b, successes).tails(np.array(counts)[:, None])
    r, exact = mp.mpf(successes), []
    for p, q in zip(map(mp.mpf, a), map(mp.mpf, b), strict=True):
        terms = [mp.exp(log_beta(p + r, q) - log_beta(p, q))]
        for j in range(counts[-1]):
            terms.append(terms[-1] * (r + j) * (q + j) / ((j + 1) * (p + q + r + j)))
        exact.append([[float(s := mp.fsum(terms[: k + 1])), float(1 - s)] for k in counts])
    below, above = np.transpose(exact)
    assert_allclose(found[0], below, rtol=1e-9, atol=1e-290)
    assert_allclose(found[1], above, rtol=1e-9, atol=1e-35)


def test_a_dirichlet_multinomial_agrees_with_scipy():
    weights, rows = np.array([0.5, 1, 3]), np.array([[3, 0, 9], [4, 4, 4], [1, 1, 1], [13, -1, 0]])
    theirs = stats.dirichlet_multinomial(weights, 12)
    mean, sd, _, log_prob, draws = in_jax(DirichletMultinomialCounts(weights, 12), rows)
    assert_allclose(log_prob, [*theirs.logpmf(rows[:2]), -np.inf, -np.inf], rtol=1e-12)
    assert_allclose([mean, sd**2], [theirs.mean(), theirs.var()], rtol=1e-12)
    assert (draws.sum(-1) == 12).all()
    assert_allclose([draws.mean(0), draws.std(0)], [mean, sd], rtol=0.1)
