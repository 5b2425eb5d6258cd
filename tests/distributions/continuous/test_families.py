"""Continuous distributions: against SciPy where it is sound, and 50 digits where it is not."""

import functools
import itertools

import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma, InverseGamma
from streambayes.distributions.continuous.pareto import Lomax
from streambayes.distributions.continuous.student import LogStudent, Student
from streambayes.distributions.normal import Normal
from tests.reference import densities

pytestmark = pytest.mark.usefixtures("quick_compiling")

SHAPES = np.array([0.5, 1, 1.5, 2.5, 40])
PAIRS = [
    (Beta(SHAPES, 3), stats.beta(SHAPES, 3)),
    (Gamma(SHAPES, 3), stats.gamma(SHAPES, scale=1 / 3)),
    (InverseGamma(SHAPES, 3), stats.invgamma(SHAPES, scale=3)),
    (Lomax(SHAPES, 3), stats.lomax(SHAPES, scale=3)),
    (Normal(SHAPES, 3), stats.norm(SHAPES, 3)),
    (Student(2, 3, SHAPES + 0.75), stats.t(SHAPES + 0.75, 2, 3)),
]
every_pair = pytest.mark.parametrize(("ours", "theirs"), PAIRS, ids=[t.dist.name for _, t in PAIRS])
log_prob = jax.jit(lambda distribution, x: distribution.log_prob(x))


@every_pair
def test_everything_agrees_with_scipy(ours, theirs):
    x = np.array([-np.inf, -1, 0, 0.01, 0.4, 1, 7, np.inf, np.nan])[:, None]
    p = np.array([0, 1e-6, 0.3, 0.5, 0.99, 1])[:, None]
    assert_allclose(ours.cdf(x), theirs.cdf(x), rtol=1e-12)
    assert_allclose(ours.sf(x), theirs.sf(x), rtol=1e-12)
    assert_allclose(ours.quantile(p), theirs.ppf(p), rtol=1e-12)
    assert_allclose(ours.interval(0.8), theirs.interval(0.8), rtol=1e-12)

    mean, sd, mode, density = jax.jit(lambda d: (d.mean(), d.sd(), d.mode(), d.log_prob(x)))(ours)
    assert_allclose(density[1:-2], theirs.logpdf(x[1:-2]), rtol=1e-12, atol=1e-13)
    np.testing.assert_equal(np.asarray(density)[[0, -2, -1], 0], [-np.inf, -np.inf, np.nan])
    for found, expected in ((mean, theirs.mean()), (sd, theirs.std())):
        assert_allclose(found, np.where(np.isfinite(expected), expected, np.nan), rtol=1e-13)
    assert (theirs.pdf(mode) > np.maximum(theirs.pdf(mode - 1e-5), theirs.pdf(mode + 1e-5))).all()


@every_pair
def test_samples_follow_the_distribution(ours, theirs):
    draws = jax.jit(lambda d: d.sample(jax.random.key(0), (3000,)))(ours)
    assert draws.shape == (3000, len(SHAPES))
    assert stats.kstest(theirs.cdf(draws), "uniform").pvalue.min() > 1e-3


EDGES = [0.3, 0.9, 1, 1.01, 2, 9]


@pytest.mark.parametrize("level", [0.1, 0.95])
@pytest.mark.parametrize(
    "ours",
    [
        Beta(*np.transpose(list(itertools.product(EDGES, EDGES)))),
        Gamma(EDGES, 2),
        InverseGamma(EDGES, 2),
        Lomax(EDGES, 2),
        Student(1, 2, EDGES),
        LogStudent(1, *np.transpose(list(itertools.product([0.01, 0.5, 1, 3], [1, 4, 100])))),
    ],
    ids=lambda ours: type(ours).__name__,
)
def test_no_interval_of_the_same_level_is_shorter_than_the_hpd(ours, level):
    lower, upper = ours.hpd(level)
    assert_allclose(ours.cdf(upper) - ours.cdf(lower), level, rtol=1e-9)
    start = np.linspace(0, 1 - level, 201)[:, None]
    widths = ours.quantile(np.minimum(start + level, 1)) - ours.quantile(start)
    assert (upper - lower <= widths.min(0) * (1 + 1e-9)).all()


def test_a_beta_without_a_single_highest_point_has_no_mode():
    modes = jax.jit(Beta.mode)(Beta([1, 0.5, 0.3, 1, 0.5, 2], [1, 0.5, 0.6, 0.5, 1, 1]))
    np.testing.assert_equal(np.asarray(modes), [np.nan, np.nan, np.nan, 1, 0, 1])


def test_the_log_student_is_the_exponential_of_a_student():
    ours, log, x = LogStudent(1, 0.5, 6), stats.t(6, 1, 0.5), np.array([1e-9, 2, 300])
    assert_allclose(ours.cdf(x), log.cdf(np.log(x)), rtol=1e-12)
    assert_allclose(ours.interval(), np.exp(log.interval(0.95)), rtol=1e-12)

    @jax.jit
    def ask(d):
        slope = jax.grad(d.log_prob)(d.mode())
        return d.mean(), d.sd(), slope, d.log_prob(x), d.sample(jax.random.key(0), (3000,))

    mean, sd, slope, density, draws = ask(ours)
    assert np.isnan([mean, sd]).all()
    assert abs(slope) < 1e-12
    assert_allclose(density, log.logpdf(np.log(x)) - np.log(x), rtol=1e-12)
    assert stats.kstest(np.log(draws), log.cdf).pvalue > 1e-3


SIZES = [0.5, 1.001, 30, 99_999, 1e5, 3e6, 1e10]
# SciPy alone fails at several of these: whole (2, 1e9), a = 1000, and gamma's lower tail.
LOPSIDED = [(0.5, 1e10), (2, 1e9), (39, 1e8), (1000, 1e9), (299, 300), (3e6, 1e10), (1e7, 1000)]


@pytest.mark.parametrize(
    ("family", "reference", "parameters"),
    [
        (Beta, densities.beta, [*LOPSIDED, (1.001, 7), (1e10, 1e10)]),
        (Gamma, densities.gamma, [(size, 2) for size in SIZES]),
        (InverseGamma, densities.inverse_gamma, [(size, 2) for size in SIZES]),
        (Student, densities.student, [(0, 2, df) for df in (1, 4, 1e10)]),
    ],
    ids=["beta", "gamma", "inverse gamma", "student"],
)
def test_far_tails_and_huge_parameters_keep_nine_digits(family, reference, parameters):
    close = functools.partial(assert_allclose, rtol=1e-9)
    ours, exact = family(*np.transpose(parameters)), [reference(*row) for row in parameters]
    for p in (1e-30, 1e-7, 0.4, 1 - 1e-9):
        x = ours.quantile(p)
        for density, at, *found in zip(
            exact, x, ours.cdf(x), ours.sf(x), log_prob(ours, x).tolist(), strict=True
        ):
            tails = density.tails(at)
            assert abs((tails[0] - p) / density.pdf(at)) < 1e-12 * abs(at)
            close(found, [*map(float, tails), float(density.log_pdf(densities.mp.mpf(at)))])
    for level in (0.5, 1 - 1e-9):
        for density, *ends in zip(exact, *ours.hpd(level), strict=True):
            if ends[0] != 0:
                close(ends, density.hpd_near(level, *ends))


def test_a_student_tail_goes_on_past_the_overflow_of_its_square():
    cauchy = Student(0, 1, 1)
    assert_allclose(cauchy.sf(1e200), 1e-200 / np.pi, rtol=1e-12)
    assert_allclose(cauchy.quantile(1e-200 / np.pi), -1e200, rtol=1e-12)
    assert_allclose(log_prob(cauchy, 1e200), -np.log(np.pi) - 400 * np.log(10), rtol=1e-14)


def test_the_searches_converge_across_twenty_orders_of_magnitude():
    a, b = 10 ** np.random.default_rng(0).uniform(-3, 15, (2, 4000))
    for ours in (Beta(a, b), Gamma(a, 1), InverseGamma(a + 0.05, 1)):
        (lower, upper), (first, last) = ours.interval(), ours.hpd()
        assert ((first <= last) & (last - first <= (upper - lower) * (1 + 1e-6) + 1e-15)).all()


def test_a_student_density_keeps_its_digits_at_any_df_and_distance():
    grid = np.meshgrid([1e-100, 0.01, 1, 2.5, 30, 1e6, 1e17], [0, 1e-9, 0.7, 40, 1e99, 1e250])
    df, z = (axis.ravel() for axis in grid)
    with mpmath.workdps(60):
        expected = [
            float(
                mpmath.loggamma((n + 1) / 2)
                - mpmath.loggamma(n / 2)
                - mpmath.log(n * mpmath.pi * 9) / 2
                - (n + 1) / 2 * mpmath.log1p(t * t / n)
            )
            for n, t in zip(map(mpmath.mpf, df), map(mpmath.mpf, z), strict=True)
        ]
    np.testing.assert_allclose(jax.jit(Student.log_prob)(Student(0, 3, df), 3 * z), expected, 1e-14)
