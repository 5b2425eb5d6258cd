import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import streambayes as sb
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.discrete.bounded import BetaBinomialCount, Categorical
from streambayes.distributions.discrete.unbounded import NegativeBinomial
from streambayes.distributions.mixtures.hurdle import HurdleLogStudent
from streambayes.distributions.normal import Normal
from streambayes.distributions.univariate import Univariate

pytestmark = pytest.mark.usefixtures("quick_compiling")


class TwoHills(Univariate):
    """0.7 N(0, 1) + 0.3 N(apart, 0.5²), with only what a region needs."""

    apart: object

    _mean = _sd = _mode = _sample = None

    def _proper(self):
        return self.apart > 0

    def _log_prob(self, x):
        xp = x.__array_namespace__()
        first, second = Normal(0, 1)._log_prob(x), Normal(self.apart, 0.5)._log_prob(x)
        return xp.logaddexp(np.log(0.7) + first, np.log(0.3) + second)

    def _tails(self, x):
        return 0.7 * np.array(Normal(0, 1)._tails(x)) + 0.3 * np.array(
            Normal(self.apart, 0.5)._tails(x)
        )

    def _quantile(self, below, above):
        low, high = -40 + 0 * below, self.apart + 40
        for _ in range(80):
            middle = (low + high) / 2
            under = self._tails(middle)[0] < below
            low, high = np.where(under, middle, low), np.where(under, high, middle)
        return high

    def _shortest(self, level):
        return self._central(level)


def two_hills_apart(apart, level):
    """Hills that do not overlap are cut where their two densities are equal."""

    def reaches(z):
        return z, np.sqrt(z * z + 2 * np.log(0.6 / 0.7))

    def surplus(z):
        return np.dot([0.7, 0.3], 2 * stats.norm.cdf(reaches(z)) - 1) - level

    first, second = reaches(optimize.brentq(surplus, 0.6, 9, xtol=1e-14))
    return [[-first, first], [apart - second / 2, apart + second / 2]]


@pytest.mark.parametrize("apart", [20, 1e4])
@pytest.mark.parametrize("level", [0.5, 0.9999])
def test_each_mode_of_a_mixture_gets_an_interval(apart, level):
    assert_allclose(sb.hpd_region(TwoHills(apart), level), two_hills_apart(apart, level), rtol=1e-8)


def test_a_mode_below_the_cut_gets_none():
    reach = stats.norm.ppf(0.5 + 0.1 / 0.7 / 2)
    assert_allclose(sb.hpd_region(TwoHills(20), 0.1), [[-reach, reach]], rtol=1e-8)


@pytest.mark.parametrize(
    ("a", "b", "level"), [(0.5, 0.5, 0.95), (0.3, 0.8, 0.9), (0.9, 0.6, 0.5), (0.01, 0.01, 0.95)]
)
def test_a_u_shaped_beta_gives_both_ends(a, b, level):
    (start, left), (right, end) = sb.hpd_region(Beta(a, b), level)
    theirs = stats.beta(a, b)
    assert (start, end) == (0, 1)
    assert theirs.pdf(left) == pytest.approx(theirs.pdf(right), rel=1e-9)
    assert theirs.cdf(left) + theirs.sf(right) == pytest.approx(level, rel=1e-9)


def test_one_mode_or_a_flat_top_gives_the_shortest_interval():
    for one in (Beta(3, 9), Beta(1, 1), Beta(0.5, 4), Beta(1e9, 3e9), NegativeBinomial(20, 2)):
        assert sb.hpd_region(one) == [one.hpd()]


def test_an_improper_posterior_has_no_region():
    assert sb.hpd_region(sb.GammaPoisson()) == []
    assert sb.hpd_region(np.r_[np.nan, np.arange(200)]) == []


def test_counts_give_runs_of_the_likeliest_outcomes():
    assert sb.hpd_region(Categorical([30, 2, 25, 40, 3]), 0.95) == [(0, 0), (2, 3)]
    assert sb.hpd_region(BetaBinomialCount(0.2, 0.3, 10), 0.6) == [(0, 1), (10, 10)]


def test_an_atom_is_in_the_region_beside_the_amounts():
    zero, amounts = sb.hpd_region(HurdleLogStudent(1, 4, 3, 0.25, 1e12), 0.95)
    theirs = stats.lognorm(0.25, scale=np.exp(3))
    assert zero == (0, 0)
    assert np.diff(theirs.cdf(amounts)) == pytest.approx(0.75, rel=1e-8)
    assert theirs.pdf(amounts[0]) == pytest.approx(theirs.pdf(amounts[1]), rel=1e-8)


def test_draws_find_the_region_of_their_distribution():
    random, n = np.random.default_rng(0), 100_000
    hills = np.where(random.random(n) < 0.7, random.normal(0, 1, n), random.normal(20, 0.5, n))
    for draws, expected, room in [
        (hills, two_hills_apart(20, 0.9), 0.06),
        (random.beta(0.5, 0.5, n), [[0, 0.4218], [0.5782, 1]], 0.06),
        (random.exponential(1, n), [[0, np.log(10)]], 0.03),
        (random.standard_cauchy(n), [[-6.314, 6.314]], 0.4),
    ]:
        region = sb.hpd_region(draws, 0.9)
        assert_allclose(region, expected, atol=room)
        held = sum(((draws >= lower) & (draws <= upper)).mean() for lower, upper in region)
        assert 0.9 <= held < 0.9001


@pytest.mark.parametrize("n", [200, 4000])
def test_noise_in_draws_makes_no_crumbs(n):
    random = np.random.default_rng(0)
    for draws in (*random.random((20, n)), *random.normal(size=(20, n))):
        assert len(sb.hpd_region(draws, 0.5)) == 1


def test_ties_in_draws_make_no_crumbs_but_an_atom_stands_apart():
    random, n = np.random.default_rng(0), 100_000
    assert_allclose(sb.hpd_region(random.poisson(1e4, n)), [[9804, 10196]], atol=10)
    assert_allclose(sb.hpd_region(random.normal(size=n).round(2)), [[-1.96, 1.96]], atol=0.1)
    revenue = (random.random(n) < 0.2) * random.normal(20, 1, n)
    assert_allclose(sb.hpd_region(revenue), [[0, 0], [18.85, 21.15]], atol=0.15)


def test_draws_of_few_values_are_counted():
    assert sb.hpd_region(np.repeat([0, 1, 2, 3, 4], [30, 2, 25, 40, 3])) == [(0, 0), (2, 3)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Beta(1, 1), 95), "level is 95"),
        ((Beta([1, 2], 1),), "batch of shape"),
        ((np.zeros((4, 1000)),), "Flatten the chains"),
        (("p",), "subject is a str"),
        ((Beta(1, 1), 0.9, "p"), "parameter picks from a state"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(sb.UsageError, match=message):
        sb.hpd_region(*arguments)
