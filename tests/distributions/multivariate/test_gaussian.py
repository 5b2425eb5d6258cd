import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

import streambayes as sb

pytestmark = pytest.mark.usefixtures("quick_compiling")

RANDOM = np.random.default_rng(0)
MEAN, OTHER_MEAN = RANDOM.normal(size=(2, 3))
COV, OTHER_COV = (root @ root.T for root in RANDOM.normal(size=(2, 3, 5)))
A, Y, NOISE = RANDOM.normal(size=(2, 3)), np.array([0.5, -2]), np.array([[2, 0.6], [0.6, 1]])
PLANE = RANDOM.normal(size=(3, 2))
EYE = np.eye(2)


def textbook(mean, cov, A, y, noise):
    total = A @ cov @ A.T + noise
    gain = cov @ A.T @ np.linalg.pinv(total)
    evidence = stats.multivariate_normal(A @ mean, total, allow_singular=True).logpdf(y)
    return mean + gain @ (y - A @ mean), cov - gain @ A @ cov, evidence


def assert_is(gaussian, mean, cov):
    assert_allclose(gaussian.mean(), mean, rtol=1e-12, atol=1e-13)
    assert_allclose(gaussian.cov(), cov, rtol=1e-12, atol=1e-13)
    assert not np.triu(gaussian.chol, 1).any()


@pytest.mark.parametrize("cov", [COV, PLANE @ PLANE.T, np.diag([1.0, 0, 2]), np.zeros((3, 3))])
def test_each_operation_is_the_textbooks_whatever_the_rank(cov):
    x, other = sb.Gaussian.from_cov(MEAN, cov), sb.Gaussian.from_cov(OTHER_MEAN, OTHER_COV)
    assert_is(x, MEAN, cov)
    assert np.count_nonzero(np.diagonal(x.chol)) == np.linalg.matrix_rank(cov)
    assert_is(x.affine(A, Y), A @ MEAN + Y, A @ cov @ A.T)
    assert_is(x + other, MEAN + OTHER_MEAN, cov + OTHER_COV)
    assert_is(x.marginal([-1, 0]), MEAN[[2, 0]], cov[np.ix_([2, 0], [2, 0])])
    for (posterior, evidence), expected in [
        (x.condition_with_evidence(A, Y, NOISE), textbook(MEAN, cov, A, Y, NOISE)),
        (x.product(other), textbook(MEAN, cov, np.eye(3), OTHER_MEAN, OTHER_COV)),
        (other.product(x), textbook(MEAN, cov, np.eye(3), OTHER_MEAN, OTHER_COV)),
    ]:
        assert_is(posterior, *expected[:2])
        assert_allclose(evidence, expected[2], rtol=1e-12)


def test_a_conditional_is_of_the_other_entries():
    mean, cov, _ = textbook(MEAN, COV, np.eye(3)[[2, 0]], Y, 0)
    assert_is(sb.Gaussian.from_cov(MEAN, COV).conditional([2, 0], Y), mean[1:2], cov[1:2, 1:2])


def test_nearly_equal_and_nearly_exact_observations_leave_a_covariance():
    d = 2.0**-30
    prior = sb.Gaussian.from_cov([0, 0], EYE)
    cov = prior.condition([[1, 1], [1, 1 + d]], [0, 0], d**2 * EYE).cov()
    assert_allclose(cov, [[0.4, -0.4], [-0.4, 0.4]], atol=1e-6)
    assert np.linalg.eigvalsh(cov).min() >= -1e-16


def test_a_missing_observation_is_left_out():
    posterior, evidence = sb.Gaussian.from_cov([0, 0], 1).condition_with_evidence(EYE, [2, None], 1)
    assert_is(posterior, [1, 0], np.diag([0.5, 1]))
    assert evidence == pytest.approx(-2.265512, abs=5e-7)

    prior = sb.Gaussian.from_cov(MEAN, COV)
    *moments, evidence = textbook(MEAN, COV, A[1:], Y[1:], NOISE[1:, 1:])
    assert_is(prior.condition(A, [np.nan, Y[1]], NOISE), *moments)
    assert_allclose(prior.log_evidence(A, [np.nan, Y[1]], NOISE), evidence, rtol=1e-12)
    assert_is(prior.condition(A, [np.nan, np.nan], NOISE), MEAN, COV)
    assert prior.log_evidence(A, [np.nan, np.nan], NOISE) == 0


def test_the_evidence_of_correlated_observations():
    evidence = sb.Gaussian.from_cov([0, 0], [[2, 1], [1, 2]]).log_evidence(EYE, [1, 2], EYE)
    assert evidence == pytest.approx(-3.565098, abs=5e-7)


def test_an_exact_observation_may_be_repeated_but_not_contradicted():
    twice, prior = np.array([A[0], 3 * A[0]]), sb.Gaussian.from_cov(MEAN, COV)
    once, evidence = prior.condition_with_evidence(twice, [0.1, 0.3], 0)
    *moments, expected = textbook(MEAN, COV, twice, np.array([0.1, 0.3]), 0)
    assert_is(once, *moments)
    assert_allclose(evidence, expected, rtol=1e-12)
    again, evidence = once.condition_with_evidence(twice, [0.1, 0.3], 0)
    assert_is(again, *moments)
    assert evidence == 0
    impossible, evidence = prior.condition_with_evidence(twice, [0.1, 0.31], 0)
    assert evidence == -np.inf
    assert np.isnan(impossible.mean()).all()


def test_a_very_wide_prior_leaves_the_noise_as_it_is():
    posterior = sb.Gaussian.from_cov([0, 0], [3e40, 7e40]).condition([[0.3, 0], [0, 1]], Y, NOISE)
    assert_is(posterior, Y / [0.3, 1], NOISE / np.outer([0.3, 1], [0.3, 1]))


def test_no_answer_depends_on_the_units_of_the_entries():
    units = np.array([1e-60, 1, 1e60])
    posterior = sb.Gaussian.from_cov(MEAN * units, PLANE @ PLANE.T * np.outer(units, units))
    posterior = posterior.condition(A / units, Y, NOISE).affine(np.diag(1 / units))
    assert_is(posterior, *textbook(MEAN, PLANE @ PLANE.T, A, Y, NOISE)[:2])


@pytest.mark.parametrize("cov", [COV, PLANE @ PLANE.T])
def test_draws_density_and_intervals_agree_with_scipy(cov):
    ours, theirs = sb.Gaussian.from_cov(MEAN, cov), stats.multivariate_normal(MEAN, cov, True)
    draws = np.asarray(ours.sample(jax.random.key(0), (4000,)))
    assert_allclose(ours.log_prob(draws), theirs.logpdf(draws), rtol=1e-11)
    rank = np.linalg.matrix_rank(cov)
    distances = 2 * (theirs.logpdf(MEAN) - theirs.logpdf(draws))
    assert stats.kstest(distances, stats.chi2(rank).cdf).pvalue > 1e-3
    assert_allclose(ours.log_prob(draws + 1e-3), theirs.logpdf(draws + 1e-3), rtol=1e-11)
    assert_allclose(ours.hpd(0.9), stats.norm(MEAN, np.sqrt(np.diag(cov))).interval(0.9))


def test_an_entry_known_exactly_has_an_interval_of_no_width():
    assert_array_equal(np.array(sb.Gaussian.from_cov([1, 2], [0, 1]).interval())[:, 0], [1, 1])


def test_kl_divergence_is_finite_only_on_one_support():
    first, second = sb.Gaussian.from_cov([0, 0], EYE), sb.Gaussian.from_cov(Y, NOISE)
    precision = linalg.inv(NOISE)
    expected = (np.trace(precision) + Y @ precision @ Y - 2 + np.log(linalg.det(NOISE))) / 2
    assert_allclose(first.kl_divergence(second), expected, rtol=1e-13)
    flat, full = first.affine(PLANE, MEAN), sb.Gaussian.from_cov(MEAN, COV)
    assert_allclose(flat.kl_divergence(second.affine(PLANE, MEAN)), expected, rtol=1e-12)
    for other in (full, second.affine(PLANE, OTHER_MEAN)):
        assert flat.kl_divergence(other) == other.kl_divergence(flat) == np.inf


def test_gradients_are_right_where_all_is_regular_and_finite_where_it_is_not():
    def score(mean, cov, A, y, noise):
        prior = sb.Gaussian.from_cov(mean, cov)
        posterior, evidence = prior.condition_with_evidence(A, y, noise)
        return evidence + posterior.mean().sum() + posterior.cov().sum() + posterior.sd().sum()

    gradient, regular = jax.jit(jax.grad(score, range(5))), (MEAN, COV, A, Y, NOISE)
    steps = [RANDOM.normal(size=x.shape) for x in regular]
    steps[1], steps[4] = steps[1] + steps[1].T, steps[4] + steps[4].T

    def along(t):
        mean, cov, evidence = textbook(*(x + t * s for x, s in zip(regular, steps, strict=True)))
        return evidence + mean.sum() + cov.sum() + np.sqrt(np.diag(cov)).sum()

    slope = sum((np.asarray(g) * s).sum() for g, s in zip(gradient(*regular), steps, strict=True))
    assert slope == pytest.approx((along(1e-6) - along(-1e-6)) / 2e-6, rel=1e-7)
    for cov, y, noise in [
        (PLANE @ PLANE.T, Y, 0 * NOISE),
        (0 * COV, Y, NOISE),
        (0 * COV, A @ MEAN, 0 * NOISE),
        (np.eye(3), np.array([np.nan, 1]), NOISE),
    ]:
        assert all(np.isfinite(part).all() for part in gradient(MEAN, cov, A, y, noise))


def test_a_traced_matrix_that_is_no_covariance_gives_nan_in_its_own_lane():
    covs = jnp.array([NOISE, [[1, 2], [2, 1]], [[1, 0.5], [0, 1]], [[-1e-20, 0], [0, 1]]])
    many = jax.vmap(lambda cov: sb.Gaussian.from_cov(Y, cov))(covs)
    assert_allclose(many.cov()[0], NOISE)
    assert np.isnan(many.sd()[1:]).all()
    with pytest.raises(sb.UsageError, match=r"jax\.vmap"):
        many.affine(EYE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.from_cov(EYE, EYE), "^mean has shape"),
        (lambda x: x.from_cov([0, np.nan], EYE), "^mean holds nan"),
        (lambda x: x.from_cov(Y, COV), r"^cov has shape \(3, 3\), but must be \(2, 2\)"),
        (lambda x: x.from_cov(Y, [[1, 2], [2, 1]]), "^cov .* not positive semi-definite"),
        (lambda x: x.from_cov(Y, [[1e-20, 2e-10], [2e-10, 1]]), "^cov .* not positive semi-def"),
        (lambda x: x.from_cov(Y, [[1, 0.5], [0, 1]]), "^cov .* not symmetric"),
        (lambda x: x.from_cov(Y, [[0, 1e-9], [1e-9, 1]]), "^cov .* variance 0"),
        (lambda x: sb.Gaussian(Y, NOISE), "^chol must be lower triangular"),
        (lambda x: sb.Gaussian(MEAN, EYE), "^chol has shape"),
        (lambda x: x.condition(EYE, Y, 1), r"^A has shape \(2, 2\), but must be \(rows, 3\)"),
        (lambda x: x.condition(A * np.inf, Y, 1), "^A holds"),
        (lambda x: x.condition(A, MEAN, 1), "^y has shape"),
        (lambda x: x.condition(A, [1, np.inf], 1), "^y holds inf"),
        (lambda x: x.condition(A, Y, -1), "^noise_cov .* negative variance"),
        (lambda x: x.condition(A, Y, "wide"), "^noise_cov is 'wide'"),
        (lambda x: x.affine(A, MEAN), "^b has shape"),
        (lambda x: x + sb.Gaussian(Y, EYE), "^other has length 2"),
        (lambda x: x.product(1), "^other is 1"),
        (lambda x: x.marginal([3]), "^indices is"),
        (lambda x: x.marginal([2, -1]), "^indices is"),
        (lambda x: x.conditional([0, 1, 2], MEAN), "^indices names every entry"),
        (lambda x: x.conditional(0, Y), "^values has shape"),
        (lambda x: x.log_prob(Y), "^x has shape"),
    ],
)
def test_an_error_names_the_argument(call, message):
    with pytest.raises(sb.UsageError, match=message):
        call(sb.Gaussian(MEAN, np.eye(3)))
