import csv

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import streambayes as sb
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma, InverseGamma
from streambayes.distributions.continuous.pareto import Pareto
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.discrete.unbounded import NegativeBinomial
from streambayes.distributions.mixtures.hurdle import HurdleLogStudent
from streambayes.distributions.normal import Normal
from tests.reference.densities import log_beta, mp


def by_finite_sum(a, b, c, d):
    """P(Beta(a, b) > Beta(c, d)) for whole a, from the binomial form of a beta's tail."""
    b, c, d = map(mp.mpf, (b, c, d))
    terms = (log_beta(c + i, b + d) - mp.log(b + i) - log_beta(1 + i, b) for i in range(int(a)))
    return mp.fsum(mp.exp(term - log_beta(c, d)) for term in terms)


def test_the_worked_cases():
    first, second = (
        sb.update(sb.GammaPoisson(2, 1), total, exposure=n) for total, n in ((217, 111), (66, 44))
    )
    assert sb.probability_greater(first, second) == pytest.approx(0.97256006, abs=5e-9)
    assert sb.probability_greater(Beta(462, 712), Beta(1, 2)) == pytest.approx(0.631987, abs=5e-7)


def test_cookie_cats(reference_data):
    with (reference_data / "ab" / "cookie_cats.csv").open() as file:
        rows = list(csv.DictReader(file))
    old, new = (
        sb.update(
            sb.BetaBernoulli(),
            [r["retention_7"].lower() in ("true", "1") for r in rows if r["version"] == gate],
        )
        for gate in ("gate_30", "gate_40")
    )
    assert sb.probability_greater(old, new) == pytest.approx(0.99922266, abs=5e-9)


def test_betas_keep_nine_digits_of_either_tail_from_tiny_shapes_to_huge_ones():
    random = np.random.default_rng(0)
    a = random.choice([1, 2, 7, 30], 150)
    b, c, d = 10 ** random.uniform(-3, [[10], [3], [10]], (3, 150))
    exact = [by_finite_sum(*row) for row in zip(a, b, c, d, strict=True)]
    greater, less = np.array([(p, 1 - p) for p in exact], dtype=float).T
    assert_allclose(sb.probability_greater(Beta(a, b), Beta(c, d)), greater, 1e-9, 1e-250)
    assert_allclose(sb.probability_greater(Beta(d, c), Beta(b, a)), greater, 1e-9, 1e-250)
    assert_allclose(sb.probability_greater(Beta(c, d), Beta(a, b)), less, 1e-9, 1e-35)


def test_betas_of_very_many_events_are_compared_as_normals():
    n, z = 1e13, np.array([-6, -1, 0, 2])
    shift = z * np.sqrt(n / 2)
    found = sb.probability_greater(Beta(n / 2 + shift, n / 2 - shift), Beta(n / 2, n / 2))
    assert_allclose(found, stats.norm.cdf(z), rtol=1e-7)


def test_vague_priors_with_no_successes_do_not_underflow():
    assert sb.probability_greater(Beta(1e-3, 1), Beta(3e-3, 1)) == pytest.approx(0.25, rel=1e-10)
    assert sb.probability_greater(Gamma(1e-3, 5), Gamma(1e-3, 5)) == pytest.approx(0.5, rel=1e-12)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ((Student(1, 2, 1), Student(0, 0.01, 30)), (stats.t(1, 1, 2), stats.t(30, 0, 0.01))),
        ((Student(1, 1, 2), Normal(4, 2)), (stats.t(2, 1, 1), stats.norm(4, 2))),
        ((Normal(1, 1), Normal(4, 2)), (stats.norm(1, 1), stats.norm(4, 2))),
        ((Pareto(3, 5), Pareto(8, 6)), (stats.pareto(3, scale=5), stats.pareto(8, scale=6))),
        ((Pareto(9, 5), Pareto(2, 6)), (stats.pareto(9, scale=5), stats.pareto(2, scale=6))),
        ((Gamma(3, 4), Beta(2, 0.7)), (stats.gamma(3, scale=0.25), stats.beta(2, 0.7))),
        (
            (InverseGamma(3, 4), InverseGamma(9, 7)),
            (stats.invgamma(3, scale=4), stats.invgamma(9, scale=7)),
        ),
    ],
)
def test_any_pair_agrees_with_adaptive_quadrature(ours, theirs):
    x, y = theirs
    expected = integrate.tanhsinh(lambda u: x.sf(y.ppf(u)), 1e-15, 1, atol=1e-13).integral
    assert sb.probability_greater(*ours) == pytest.approx(expected, abs=1e-9)
    assert sb.probability_greater(*ours[::-1]) == pytest.approx(1 - expected, abs=1e-9)


def test_a_far_location_costs_no_digits():
    near = sb.probability_greater(Student(2**-10, 1e-3, 3), Student(0, 2e-3, 9))
    assert sb.probability_greater(Student(2**30 + 2**-10, 1e-3, 3), Student(2**30, 2e-3, 9)) == near


def test_batches_broadcast_and_improper_members_give_nan():
    rows = np.array([[1, 1, 1], [0, 0, 0], [0, 1, np.nan]])
    states = jax.vmap(lambda row: sb.update(sb.BetaBernoulli(0, 1), row))(rows)
    found = sb.probability_greater(states, Beta([[1], [2]], 1))
    assert_allclose(found, [[3 / 4, np.nan, 1 / 3], [3 / 5, np.nan, 1 / 6]], rtol=1e-12)


def test_a_parameter_is_chosen_by_name_even_from_a_vector():
    first, second = (sb.DirichletCategorical(["a", "b", "c"], c) for c in ([1, 2, 3], [4, 1, 1]))
    expected = float(by_finite_sum(2, 4, 1, 5))
    assert sb.probability_greater(first, second, "b") == pytest.approx(expected, rel=1e-12)
    with pytest.raises(sb.UsageError, match="has the parameters a, b, c"):
        sb.probability_greater(first, second)
    with pytest.raises(sb.UsageError, match="no categorical parameter 'd'"):
        sb.probability_greater(first, second, "d")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (NegativeBinomial(2, 1), "second is a NegativeBinomial, whose values can tie"),
        (HurdleLogStudent(1, 1, 0, 1, 5), "can tie"),
        (0.5, "second is a float"),
        (Beta([1, 2, 3], 1), "do not broadcast"),
    ],
)
def test_what_cannot_be_compared_is_named(second, message):
    with pytest.raises(sb.UsageError, match=message):
        sb.probability_greater(Beta([1, 2], 1), second)
