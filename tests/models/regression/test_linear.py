import json
from itertools import starmap

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

import streambayes as sb
from streambayes.models.named_priors import build_prior
from streambayes.testing import check_model

NAMES = ["a", "b", "c"]
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(14, 3)) + np.array([5, 0, -2])
Y = X @ [1, -2, 0.5] + 3 + RANDOM.normal(size=14)
NEW = RANDOM.normal(size=(2, 3))
GUESS, KAPPA = np.array([1, 0.5, -1, 0]), np.array([0.1, 2, 3, 0.5])

least_squares = jax.jit(sb.Regression.least_squares)


@jax.jit
def reported(state, points):
    return state.marginals(), state.predictive(points), state.log_evidence()


def answers(x, y, points=NEW, prior=None):
    """The posterior of the coefficients and of the variance, and the predictive at `points`."""
    marginals, predictive, _ = reported(sb.update(prior or sb.Regression(NAMES), (y, x)), points)
    return *marginals.values(), predictive


def with_ones(x):
    return np.c_[np.ones(len(x)), x]


def classical(x, y, rows):
    """Estimates, standard errors and degrees of freedom of rows · β, for a design of full rank."""
    design = with_ones(x)
    beta, squares, *_ = np.linalg.lstsq(design, y)
    df = len(y) - len(beta)
    errors = np.sqrt(squares / df * np.diag(rows @ linalg.inv(design.T @ design) @ rows.T))
    return rows @ beta, errors, df


@pytest.mark.parametrize(
    ("name", "digits"), [("Norris", 11), ("Longley", 10), ("Wampler1", 9), ("Filip", 6)]
)
def test_nists_certified_digits_by_row_by_batch_and_merged(reference_data, name, digits):
    certified = json.loads((reference_data / "nist/certified.json").read_text())[name]
    table = np.loadtxt(reference_data / f"nist/{name}.csv", delimiter=",", skiprows=1)
    y, x = table[:, 0], table[:, 1:]
    if degree := certified.get("polynomial_degree"):
        x = x ** np.arange(1, degree + 1)
    prior = by_row = by_batch = merged = sb.Regression(certified["terms"][1:])
    for event in zip(y, x, strict=True):
        by_row = sb.update(by_row, event)
    for rows in np.array_split(np.arange(len(y)), 6):
        by_batch = sb.update(by_batch, (y[rows], x[rows]))
        merged = sb.merge(merged, sb.update(prior, (y[rows], x[rows])))
    cuts = range(1, len(y), 1 + len(y) // 25)
    pairs = [[sb.update(prior, (y[s], x[s])) for s in np.s_[:cut, cut:]] for cut in cuts]
    for found in map(least_squares, (by_row, by_batch, merged, *starmap(sb.merge, pairs))):
        assert_allclose(found.estimates, np.double(certified["estimate"]), rtol=10.0**-digits)
        assert_allclose(found.standard_errors, np.double(certified["sd"]), rtol=10.0**-digits)
        assert_allclose(found.residual_sd, float(certified["residual_sd"]), rtol=10.0**-digits)


def test_the_published_oxygen_uptake_fit_whatever_the_prior(reference_data):
    table = np.loadtxt(reference_data / "classic/o2uptake.csv", delimiter=",", skiprows=1)
    found = least_squares(sb.update(sb.Regression(NAMES, kappa=5), (table[:, 0], table[:, 2:])))
    assert_array_equal(np.round(found.estimates, 2), [-51.29, 13.11, 2.09, -0.32])
    assert_array_equal(np.round(found.standard_errors, 2), [12.25, 15.76, 0.53, 0.65])


def test_the_default_intervals_are_the_classical_ones():
    coefficients, variance, predictive = answers(X, Y)
    beta, errors, df = classical(X, Y, np.eye(4))
    squares = ((Y - with_ones(X) @ beta) ** 2).sum()
    assert_allclose(coefficients.interval(), stats.t(df, beta, errors).interval(0.95), rtol=1e-11)
    assert_allclose(variance.interval(), squares / stats.chi2(df).ppf([0.975, 0.025]), rtol=1e-11)
    heights, errors, _ = classical(X, Y, with_ones(NEW))
    expected = stats.t(df, heights, np.sqrt(errors**2 + squares / df))
    assert_allclose(predictive.interval(), expected.interval(0.95), rtol=1e-11)


@pytest.mark.parametrize("kappa", [KAPPA, np.array([0, 2, 2, 2]), np.array([1, 0, 0, 1e30])])
def test_the_mode_is_ridge_regression(kappa):
    design = with_ones(X)
    ridge = np.linalg.solve(design.T @ design + np.diag(kappa), design.T @ Y + kappa * GUESS)
    coefficients, variance, _ = answers(X, Y, prior=sb.Regression(NAMES, mean=GUESS, kappa=kappa))
    assert_allclose(coefficients.loc, ridge, rtol=1e-11)
    squares = ((Y - design @ ridge) ** 2).sum() + kappa @ (ridge - GUESS) ** 2
    expected = [len(Y) - (kappa == 0).sum(), squares]
    assert_allclose([2 * variance.shape, 2 * variance.scale], expected, rtol=1e-11)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiling")
def test_a_proper_prior_has_the_evidence_of_the_whole_vector_and_keeps_every_law():
    design = with_ones(X)
    shape = np.eye(len(Y)) + design / KAPPA @ design.T
    unknown = sb.Regression(NAMES, mean=GUESS, kappa=KAPPA, variance=2, df=3)
    known = sb.RegressionKnownNoise(NAMES, mean=GUESS, sd=2 / np.sqrt(KAPPA), noise_sd=2)
    for prior, whole in [
        (unknown, stats.multivariate_t(design @ GUESS, 2 * shape, df=3)),
        (known, stats.multivariate_normal(design @ GUESS, 4 * shape)),
    ]:
        assert_allclose(reported(sb.update(prior, (Y, X)), NEW)[2], whole.logpdf(Y), rtol=1e-12)
        assert len(check_model(prior)) == 9


def test_the_default_prior_has_no_evidence_and_keeps_the_other_laws():
    laws = check_model(sb.Regression(NAMES))
    assert laws == ("count", "empty", "split", "order", "merge", "decay")


def test_alpha_and_nu_are_the_sums_with_the_priors_share():
    prior = sb.Regression(NAMES, mean=GUESS, kappa=KAPPA, variance=2, df=3)
    alpha, nu = jax.jit(lambda state: (state.alpha, state.nu))(sb.update(prior, (Y, X)))
    design = with_ones(X)
    products = design.T @ design + np.diag(KAPPA)
    expected = np.r_[design.T @ Y + KAPPA * GUESS, products.ravel(), Y @ Y + KAPPA @ GUESS**2 + 6]
    assert_allclose(alpha, expected, rtol=1e-12)
    assert nu == 17


def test_one_weight_without_an_intercept_and_a_row_that_is_refused():
    prior = sb.RegressionKnownNoise(["x"], intercept=False, noise_sd=1, sd=1)
    ask = jax.jit(lambda state: (state.predictive([1]).sd(), state.posterior()))
    assert ask(sb.update(prior, 1, features=[1]))[0] == pytest.approx(1.224745, abs=5e-7)
    with pytest.raises(sb.DataError, match=r"features is \[inf\]"):
        sb.update(prior, 1, features=[np.inf])
    posterior = ask(sb.update(prior, 2, features=[1]))[1]
    assert_allclose([posterior.loc[0], posterior.chol[0, 0] ** 2], [1, 0.5], rtol=1e-15)


@pytest.mark.parametrize("units", [(1, 1, 1), (1e-9, 1e9, 1), (1e100, 1e-100, 3)])
@pytest.mark.parametrize(
    ("second", "known"),
    [
        (lambda a: 0.3 * a, [True, False, False, True]),
        (lambda a: 1.8 * a + 32, [False, False, False, True]),
        (lambda a: 0 * a, [True, True, False, True]),
        (lambda a: np.where(a > 5, 0.3, 0.1 + 0.2), [False, True, False, True]),
    ],
    ids=["multiple", "fahrenheit", "zero", "constant"],
)
def test_collinear_features_null_only_what_they_leave_open(second, known, units):
    def widened(x):
        return np.c_[x[:, 0], second(x[:, 0]), x[:, 2]] * units

    points = widened(NEW)
    points[1, 1] += 1e-6 * units[1]
    coefficients, _, predictive = answers(widened(X), Y, points)
    beta, errors, df = classical(X[:, [0, 2]], Y, np.eye(3)[[0, 1, 1, 2]])
    scale = np.where(known, np.r_[1, units], np.nan)
    assert_allclose([coefficients.loc, coefficients.scale], [beta, errors] / scale, rtol=1e-11)
    assert_array_equal(coefficients.df, df)
    height = classical(X[:, [0, 2]], Y, with_ones(NEW[:1, [0, 2]]))[0]
    assert_allclose(predictive.loc, [*height, np.nan], rtol=1e-11)


def test_random_designs_of_every_rank_null_what_exact_arithmetic_would():
    random, designs, open_, squares = np.random.default_rng(1), [], [], []
    for count, rank in random.integers(1, [13, 6], size=(1500, 2)):
        mixing = random.integers(-2, 3, (rank, 5)) * (random.random((rank, 5)) < 0.6)
        x = random.integers(-9, 10, (count, rank)) @ mixing + random.choice([0, 917], 5)
        open_.append(abs(linalg.null_space(with_ones(x), 1e-13)).max(1, initial=0) > 1e-9)
        residuals = Y[:count] @ linalg.null_space(with_ones(x).T, 1e-13)
        squares.append(residuals @ residuals)
        designs.append(np.r_[x * 10 ** random.uniform(-9, 9, 5), np.full((14 - count, 5), np.nan)])
    prior = sb.Regression(list("abcde"))
    fit = jax.jit(jax.vmap(lambda x: sb.update(prior, (Y, x)).least_squares()))
    estimates, _, sd, df = map(np.asarray, fit(np.array(designs)))
    assert_array_equal(np.isnan(estimates), open_)
    assert_allclose(np.nan_to_num(sd**2 * df), squares, rtol=1e-8, atol=1e-8)


def test_a_full_set_of_indicators_still_predicts_each_group():
    groups = np.arange(len(Y)) % 3
    coefficients, _, predictive = answers(np.eye(3)[groups], Y, np.eye(3)[:2])
    assert np.isnan(coefficients.loc).all()
    assert_allclose(predictive.loc, [Y[groups == 0].mean(), Y[groups == 1].mean()], rtol=1e-13)


def test_fewer_rows_than_coefficients_fix_only_what_they_span():
    rows = np.array([[1.1, 2.3, 0.7], [1.1, 2.3, 2.7]])
    coefficients, variance, predictive = answers(rows, [1, 4], np.array([[1.1, 2.3, 4.7], X[0]]))
    assert_allclose(coefficients.loc, [np.nan, np.nan, np.nan, 1.5])
    assert_allclose(predictive.loc, [7, np.nan])
    assert np.isnan([*np.ravel(coefficients.interval()), *variance.interval()]).all()
    assert np.isnan(answers(X[:3], Y[:3])[0].loc).all()
    assert np.isnan(answers(X[:0], Y[:0])[0].loc).all()


def test_a_perfect_fit_has_estimates_but_no_intervals():
    coefficients, variance, _ = answers(X, X @ [0.1, 0.2, 0.3] + 1e6)
    assert_allclose(coefficients.loc, [1e6, 0.1, 0.2, 0.3], rtol=1e-8)
    assert np.isnan([*np.ravel(coefficients.interval()), *variance.interval()]).all()


def test_an_offset_the_size_of_a_timestamp_costs_no_digits():
    x, offset = np.round(1000 * X), np.array([1.7e15, 0, -1.7e12])
    near, far = answers(x, Y, x[:2]), answers(x + offset, Y, x[:2] + offset)
    assert_allclose(np.array(far[0].interval())[:, 1:], np.array(near[0].interval())[:, 1:], 1e-12)
    assert_allclose(far[2].interval(), near[2].interval(), rtol=1e-12)


def test_a_duration_beside_its_two_timestamps_is_collinear():
    start, duration = 1.7e9 + 1e6 * X[:, 0], abs(X[:, 1])
    rows = np.c_[start, start + duration, duration]
    coefficients, _, predictive = answers(rows, Y, rows[:2])
    assert np.isnan(coefficients.loc[1:]).all()
    assert_allclose(predictive.loc, classical(abs(X[:, :2]), Y, with_ones(abs(X[:2, :2])))[0], 1e-5)


def test_the_joint_posterior_keeps_the_entries_that_are_identified():
    state = sb.update(sb.Regression(NAMES), (Y, X[:, [0, 0, 2]]))
    joint = jax.jit(sb.Regression.posterior)(state)
    design = with_ones(X[:, [0, 2]])
    expected = linalg.inv(design.T @ design)[np.ix_([0, 2], [0, 2])]
    chol = np.asarray(joint.chol)
    assert_allclose(chol[[0, 3]] @ chol[[0, 3]].T, expected, rtol=1e-11)
    assert np.isnan(joint.interval()[0]).tolist() == [False, True, True, False, False]


def test_the_gradient_of_the_evidence_is_right_with_fewer_rows_than_features(quick_compiling):
    def evidence(kappa, y, x):
        return sb.update(sb.Regression(NAMES, kappa=kappa, variance=1), (y, x)).log_evidence()

    def whole(t):
        design = with_ones(X[:2] + t * NEW)
        return stats.multivariate_t(shape=np.eye(2) + design @ design.T / (2 + t)).logpdf(Y[:2] + t)

    by_kappa, by_y, by_x = jax.jit(jax.grad(evidence, (0, 1, 2)))(2.0, Y[:2], X[:2])
    slope = float(by_kappa) + np.sum(np.asarray(by_y)) + np.sum(np.asarray(by_x) * NEW)
    assert slope == pytest.approx((whole(1e-6) - whole(-1e-6)) / 2e-6, rel=1e-7)


def test_a_feature_named_like_a_parameter_is_renamed():
    features = ["intercept", "variance", "variance_feature"]
    renamed = ("intercept", "intercept_feature", "variance_feature_feature", "variance_feature")
    assert sb.Regression(features).coefficient_names == renamed
    plain = build_prior("regression", features=features, intercept=False, noise_sd=1)
    assert plain.coefficient_names == tuple(features)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sb.Regression("a,b"), "^features is 'a,b'"),
        (lambda: sb.Regression(["a", "a"]), "^features has 'a' more than once"),
        (lambda: sb.Regression(NAMES, intercept="no"), "^intercept is 'no'"),
        (lambda: sb.Regression(NAMES, kappa=-1), "^kappa is -1"),
        (lambda: sb.Regression(NAMES, kappa=[1, 2, 3]), "^kappa has shape .* or 4"),
        (lambda: sb.Regression(NAMES, mean=1), "mean but no kappa"),
        (lambda: sb.Regression(NAMES, df=3), "Give variance too"),
        (lambda: sb.RegressionKnownNoise(NAMES, noise_sd=0), "^noise_sd is 0"),
        (lambda: sb.RegressionKnownNoise(NAMES, noise_sd=1, sd=0), "^sd is 0"),
        (lambda: sb.RegressionKnownNoise(NAMES, noise_sd=1, mean=0), "mean but no sd"),
        (lambda: sb.update(sb.Regression(NAMES), (Y, X[:, :2])), "^features has shape"),
        (lambda: reported(sb.Regression(NAMES), X[:, :2]), "^features has shape"),
        (lambda: build_prior("regression"), "needs `features`"),
    ],
)
def test_an_error_names_the_argument(call, message):
    with pytest.raises(sb.UsageError, match=message):
        call()
