import numpy as np
import pytest
from scipy import stats

from streambayes.experiments.statistics.best_arm import (
    BetaPosteriors,
    StudentPosteriors,
    integrate_best,
)
from tests.experiments.helpers import counted, rows_of, samples
from tests.reference import experiments as reference

G = 10**9
RATES = [
    [(0, 1), (1, 1)],
    [(461, 1172), (0, 1)],
    [(1, 1), (G // 3, G)],
    [(0, G), (0, 1)],
    [(0, G), (3, G), (1, G // 2)],
    [(G, G), (G - 2, G)],
    [(G // 2, G), (G // 2 + 20_000, G)],
    [(2, 10), (30, 100), (2900, 10**4), (299_000, 10**6), (3 * 10**8, G)],
    [(5, 10**4), (0, 300)],
    [(40 + i, 1000) for i in range(14)],
]


@pytest.mark.parametrize("pairs", RATES, ids=lambda pairs: str(pairs[:2]))
def test_chances_and_losses_of_rates_are_those_of_adaptive_quadrature(pairs):
    chances, losses = reference.best([stats.beta(k + 1, n - k + 1) for k, n in pairs])
    rows = counted(*pairs)
    assert [row["p_best"] for row in rows] == pytest.approx(chances, abs=1e-7)
    assert [row["expected_loss"] for row in rows] == pytest.approx(losses, rel=1e-5, abs=1e-10)
    for row, (k, n) in zip(rows, pairs, strict=True):
        held = stats.beta.cdf([row["lower"], row["upper"]], k + 1, n - k + 1)
        assert held == pytest.approx([0.025, 0.975], abs=1e-5)


def test_any_two_rates_get_the_chance_that_the_closed_form_gives():
    rng = np.random.default_rng(0)
    sizes = np.round(10 ** rng.uniform(0, [9, 3], (300, 2))).astype(int)
    k = rng.binomial(sizes, 10 ** rng.uniform(-4, 0, (300, 1)))
    a, b = k + 1.0, sizes - k + 1.0
    # A Beta with whole parameters is an order statistic, so the chance is a beta-binomial tail.
    sums = [
        stats.betabinom.pmf(np.arange(c), c + d - 1, p, q).sum()
        for (p, c), (q, d) in zip(a, b, strict=True)
    ]
    tolerance = np.where(sizes[:, 0] > 1e7, 2e-5, 1e-7)  # SciPy's own error, from betaln.
    assert (np.abs(integrate_best(BetaPosteriors(a, b))[0][:, 1] - sums) < tolerance).all()


def test_the_textbook_chance():
    assert counted((461, 1172), (0, 1))[0]["p_best"] == pytest.approx(0.631987, abs=1e-6)


def test_a_thousand_equal_variants_share_the_chance_and_lose_what_order_statistics_say():
    ones = np.ones((1, 1000))
    chances, losses = integrate_best(BetaPosteriors(ones, ones))
    assert chances == pytest.approx(ones / 1000)
    assert losses == pytest.approx(ones * (1000 / 1001 - 0.5), abs=1e-7)


@pytest.mark.parametrize("sizes", [(4, 4), (5, 3000), (400, 50, 30)])
@pytest.mark.parametrize("sign", [1, -1])
def test_means_have_students_posterior(sizes, sign):
    rng = np.random.default_rng(1)
    arms = [rng.normal(0.1 * i, 1 + i, n) for i, n in enumerate(sizes)]
    posteriors = [stats.t(len(x) - 1, sign * x.mean(), stats.sem(x)) for x in arms]
    rows = rows_of(samples(*arms), row_per_unit=True, lower_is_better=["x"] * (sign < 0))
    chances, losses = reference.best(posteriors)
    assert [row["p_best"] for row in rows] == pytest.approx(chances, abs=1e-7)
    assert [row["expected_loss"] for row in rows] == pytest.approx(losses, abs=1e-6)
    for row, x in zip(rows, arms, strict=True):
        interval = stats.ttest_1samp(x, 0).confidence_interval()
        if len(x) < 20:
            assert (row["lower"], row["upper"]) == (None, None)
        else:
            assert row["lower"] < interval.low < interval.high < row["upper"]
            width = row["upper"] - row["lower"]
            assert width == pytest.approx(np.ptp(interval), rel=8 / np.sqrt(len(x)))


def test_a_difference_of_millions_of_sds_loses_all_of_it_or_nothing():
    scales = np.full((1, 2), 4.5e-9 / np.sqrt(2))
    chances, losses = integrate_best(
        StudentPosteriors(np.array([[0, 0.01]]), scales, np.full((1, 2), 1e9))
    )
    assert (chances.tolist(), losses.tolist()) == ([[0, 1]], [[0.01, 0]])


def test_lower_is_better_swaps_the_chances_of_two_rates():
    higher, lower = (counted((5, 40), (9, 50), lower_is_better=names) for names in ([], ["x"]))
    assert lower[0]["p_best"] == pytest.approx(higher[1]["p_best"], abs=1e-8)
    assert lower[0]["expected_loss"] == pytest.approx(higher[1]["expected_loss"], abs=1e-8)
