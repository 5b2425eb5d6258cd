import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import streambayes as sb
from streambayes.distributions.discrete.bounded import Bernoulli, BetaBinomialCount, Categorical
from streambayes.distributions.discrete.unbounded import NegativeBinomial, draw_poisson
from streambayes.distributions.host import beta_comparison
from streambayes.distributions.host.roots import galloping_search

pytestmark = pytest.mark.usefixtures("quick_compiling")

A, B = np.array([0.5, 3, 7.5, 0.4]), np.array([2, 0.7, 11, 0.6])
TRIALS = np.array([9, 0, 60, 12])
WEIGHTS = np.array([[1, 5, 2.5], [7, 1, 3]])
K = np.arange(400.0)[:, None]

CASES = [
    (Bernoulli(A, B), stats.bernoulli(A / (A + B)).pmf(K)),
    (BetaBinomialCount(A, B, TRIALS), stats.betabinom(TRIALS, A, B).pmf(K)),
    (NegativeBinomial(3 * A, B), stats.nbinom(3 * A, B / (1 + B)).pmf(K)),
    (Categorical(WEIGHTS), np.pad(WEIGHTS.T / WEIGHTS.sum(1), [(0, len(K) - 3), (0, 0)])),
]
every_case = pytest.mark.parametrize(
    ("ours", "pmf"), CASES, ids=[type(ours).__name__ for ours, _ in CASES]
)


@every_case
def test_everything_follows_from_the_probabilities(ours, pmf):
    x = np.vstack([K[:70], [[-1], [0.5], [np.inf]]])
    mean, sd, mode, log_prob = jax.jit(lambda d: (d.mean(), d.sd(), d.mode(), d.log_prob(x)))(ours)
    assert_allclose(np.exp(log_prob), np.pad(pmf[:70], [(0, 3), (0, 0)]), rtol=1e-11)
    assert_allclose(mean, (K * pmf).sum(0), rtol=1e-12)
    assert_allclose(sd, np.sqrt(((K - (K * pmf).sum(0)) ** 2 * pmf).sum(0)), rtol=1e-12)
    assert_allclose(mode, pmf.argmax(0))

    assert_allclose(ours.cdf(K[:70] + 0.5), pmf.cumsum(0)[:70], rtol=1e-11)
    assert_allclose(ours.sf(K[:70] - 1), pmf[::-1].cumsum(0)[::-1][:70], rtol=1e-11)
    assert (ours.cdf(-np.inf) == 0).all()
    assert (ours.cdf(np.inf) == 1).all()
    for p in (0, 0.025, 0.47, 0.975):
        assert_allclose(ours.quantile(p), (pmf.cumsum(0) < p).sum(0))


@every_case
@pytest.mark.parametrize("level", [0.3, 0.95])
def test_the_hpd_is_the_heaviest_of_the_shortest_runs(ours, pmf, level):
    for column, lower, upper in zip(pmf.T, *ours.hpd(level), strict=True):
        windows = (np.convolve(column, np.ones(size), "valid") for size in range(1, 100))
        masses = next(masses for masses in windows if masses.max() >= level)
        assert (lower, upper - lower) == (masses.argmax(), len(column) - len(masses))


@every_case
def test_samples_follow_the_distribution(ours, pmf):
    draws = np.asarray(jax.jit(lambda d: d.sample(jax.random.key(0), (4000,)))(ours))
    shares = (draws[:, None] <= K[:70]).mean(0)
    assert np.abs(shares - pmf.cumsum(0)[:70]).max() < 2 / np.sqrt(4000)


def test_large_poisson_draws_have_the_right_spread_and_every_digit():
    means = np.broadcast_to([999, 1001, 1e12], (20_000, 3))
    draws = np.asarray(jax.jit(draw_poisson)(jax.random.key(0), means))
    z = (draws - means) / np.sqrt(means)
    assert_allclose([z.mean(0), z.std(0) - 1, (draws % 2).mean(0) - 0.5], 0, atol=0.025)


def test_the_last_quantile_is_the_end_of_the_support():
    assert BetaBinomialCount(1, 1e4, 500).quantile(1) == 500
    assert NegativeBinomial(2, 1).quantile(1) == np.inf


def test_a_quantile_that_lands_on_a_step_takes_that_step():
    assert BetaBinomialCount(1, 1, 9).quantile(np.arange(1, 10) / 10).tolist() == list(range(9))


@pytest.mark.parametrize("p", [1e-12, 0.025, 0.5, 0.975, 1 - 1e-9])
def test_a_count_s_quantile_is_the_first_to_reach_p_however_poor_the_guess(p):
    shape, mean = 10 ** np.random.default_rng(0).uniform([-2, -3], [8, 8], (500, 2)).T
    k, theirs = NegativeBinomial(shape, shape / mean).quantile(p), stats.nbinom
    chance = shape / (shape + mean)
    assert (theirs.cdf(k, shape, chance) >= p * (1 - 1e-9)).all()
    assert (theirs.sf(k - 1, shape, chance) > (1 - p) * (1 - 1e-6)).all()
    assert (theirs.cdf(k - 1, shape, chance) < p * (1 + 1e-9)).all()


def test_a_search_from_a_guess_finds_any_answer_and_a_right_guess_costs_two_looks():
    answers, looks = np.array([0, 1, 7, 1e6, 2.0**70, np.inf]), []

    def holds(k, rows):
        looks.extend(rows)
        return k >= answers[rows]

    low, high = np.zeros(6), np.full(6, np.inf)
    for guess in (-5.0, 0.0, 3.0, 1e30):
        with np.errstate(over="ignore"):
            assert (
                galloping_search(holds, np.full(6, guess), low, high).tolist() == answers.tolist()
            )
    looks.clear()
    galloping_search(holds, answers[:4], low[:4], high[:4])
    assert np.bincount(looks).tolist() == [1, 2, 2, 2]


def test_the_shortest_interval_of_a_huge_count_holds_its_level():
    mean = np.geomspace(1e10, 1e18, 9)
    ours = NegativeBinomial(mean / 1000, 1e-3)
    (lower, upper), normal = ours.hpd(0.95), stats.norm(mean, np.sqrt(1001 * mean))
    assert_allclose(normal.cdf(upper) - normal.cdf(lower), 0.95, atol=1e-5)


def test_a_long_sum_is_the_same_to_the_bit_for_one_row_as_among_many():
    given = np.random.default_rng(0).integers([1, 1, 1, 20], [700, 50, 50, 400], (400, 4)).T * 1.0
    together, (c, d, a, b) = beta_comparison.compare_betas_by_sum(*given), given
    assert_allclose(together[1], stats.betanbinom.cdf(c - 1, d, b, a), rtol=1e-9)
    for row in range(9):
        assert (beta_comparison.compare_betas_by_sum(*given[:, [row]]) == together[:, [row]]).all()


def test_a_negative_binomial_from_very_many_events_is_poisson():
    ours, k = NegativeBinomial(4e15, 1e15), np.arange(30)
    assert_allclose(ours.sf(k), stats.poisson(4).sf(k), rtol=1e-11)


def test_many_beta_binomials_are_summed_in_blocks():
    trials = np.array([600_000, 5, 300_000])
    assert_allclose(BetaBinomialCount(1, 1, trials).cdf(3), 4 / (trials + 1), rtol=1e-9)


def test_too_many_trials_to_sum_are_refused():
    with pytest.raises(sb.LimitError, match="at most 10,000,000"):
        BetaBinomialCount(1, 1, 1e9).interval()
