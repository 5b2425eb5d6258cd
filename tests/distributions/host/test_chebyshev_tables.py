"""Batches that are large enough to be read from polynomials."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma, InverseGamma
from streambayes.distributions.continuous.gamma_powers import InverseGammaRoot
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.host import chebyshev_tables, incomplete_beta
from tests.reference import densities

ROWS = 2 * chebyshev_tables.MIN_ROWS
# Half are where the counts are small and the answers bend most.
A, B = 10 ** np.random.default_rng(0).uniform(-1.5, np.resize([1.5, 10], ROWS), (2, ROWS))
SIZES = [0.5, 1, 2, 16, 4096, 1e6, 1e10]
PAIRS = [(1, 1), (1, 1e6), (2, 1e9), (0.5, 0.5), (0.5, 1e10), (3, 9), (1000, 1e9), (1e10, 1e10)]


def among_many(rows):
    return np.resize(rows, (ROWS, len(rows[0]))).T


@pytest.mark.parametrize("level", [0.95, 1 - 1e-9])
@pytest.mark.parametrize(
    ("family", "reference", "parameters"),
    [
        (Beta, densities.beta, [*PAIRS, (1e7, 1000), (0.1, 40)]),
        (Gamma, densities.gamma, [(size, 2) for size in [0.1, *SIZES]]),
        (InverseGamma, densities.inverse_gamma, [(size, 2) for size in SIZES]),
        (Student, densities.student, [(0, 2, df) for df in (1, 4, 1e10)]),
    ],
    ids=["beta", "gamma", "inverse gamma", "student"],
)
def test_intervals_have_eleven_of_mpmaths_digits(family, reference, parameters, level):
    ours, tail = family(*among_many(parameters)), densities.mp.mpf((1 - level) / 2)
    for row, lower, upper, *ends in zip(
        parameters, *ours.interval(level), *ours.hpd(level), strict=False
    ):
        density = reference(*row)
        assert_allclose(lower, density.quantile_near(tail, lower), rtol=1e-11)
        if family is not Beta or upper < 1:
            assert_allclose(upper, density.quantile_near(1 - tail, upper), rtol=1e-11)
        if level == 0.95 and ends[0] != 0 and row != (1, 1):
            assert_allclose(ends, density.hpd_near(level, *ends), rtol=1e-11)


@pytest.mark.parametrize(
    "level",
    [0.9, *(pytest.param(p, marks=pytest.mark.exhaustive) for p in (1e-6, 0.1, 0.5, 1 - 1e-15))],
)
@pytest.mark.parametrize(
    "ours",
    [Beta(A, B), Gamma(A, 2), InverseGamma(A, 2), InverseGammaRoot(A, 2, 1.5), Student(0, 2, A)],
    ids=lambda ours: type(ours).__name__,
)
def test_many_rows_get_what_each_would_get_alone(monkeypatch, ours, level):
    def answers():
        return [*ours.interval(level), *ours.hpd(level), ours.quantile(level), ours.quantile(1e-30)]

    together = answers()
    monkeypatch.setattr(chebyshev_tables, "MIN_ROWS", np.inf)
    assert_allclose(together, answers(), rtol=1e-10, atol=1e-300)


def test_no_digit_depends_on_a_row_s_neighbours(monkeypatch):
    whole, some = np.array(Beta(A, B).interval()), np.arange(ROWS)[:1000:-1]
    monkeypatch.setattr(chebyshev_tables, "_ROWS_AT_ONCE", 1000)
    monkeypatch.setattr(chebyshev_tables, "_ROWS_IN_CACHE", 37)
    assert_array_equal(Beta(A[some], B[some]).interval(), whole[:, some])


def test_the_ends_of_the_support_and_levels_that_differ_are_left_to_the_search():
    assert_array_equal(Beta(A, B).quantile(0), 0)
    assert_array_equal(Gamma(A, 1).quantile(1), np.inf)
    assert_array_equal(Student(3, 1, A).quantile(0.5), 3)
    p = np.linspace(0.01, 0.99, ROWS)
    assert_allclose(Gamma(3, 1).quantile(p), special.gammaincinv(3, p), rtol=1e-12)


def test_counts_of_any_size_need_no_search_once_their_cells_are_fitted(monkeypatch):
    central, solved = incomplete_beta._CENTRAL, []

    def exact(a, *rest):
        solved.append(len(a))
        return central.exact(a, *rest)

    monkeypatch.setattr(incomplete_beta, "_CENTRAL", replace(central, exact=exact))
    counts = Beta(np.maximum(A, 0.5), np.maximum(B, 0.5))
    counts.interval()
    assert 0 < sum(solved) < 15_000
    solved.clear()
    counts.interval()
    assert not solved
