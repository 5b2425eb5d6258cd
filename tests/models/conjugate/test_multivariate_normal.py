import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import streambayes as sb
from streambayes.models.named_priors import build_prior
from streambayes.testing import check_model

pytestmark = pytest.mark.usefixtures("quick_compiling")

NAMES = ["a", "b", "c"]
COV = np.array([[2, 1, -0.5], [1, 3, 0.2], [-0.5, 0.2, 1]])
GUESS = np.array([1.0, -2, 0])
ROWS = np.random.default_rng(0).multivariate_normal([2, 0, 1], COV, 12)
PROPER = sb.MultivariateNormal(NAMES, mean=GUESS, kappa=2, scale=COV, df=6)
KNOWN = sb.MultivariateNormalKnownCov(NAMES, noise_cov=COV, mean=GUESS, cov=[1, 4, 9])

marginals = jax.jit(sb.MultivariateNormal.marginals)


def intervals(rows):
    found = marginals(sb.update(sb.MultivariateNormal(NAMES), rows))
    return {
        name: ends
        for names, marginal in found.items()
        for name, ends in zip(names, np.transpose(marginal.interval()), strict=True)
    }


@pytest.mark.slow
@pytest.mark.parametrize("prior", [PROPER, KNOWN], ids=["unknown", "known"])
def test_a_proper_prior_keeps_every_law(prior):
    assert len(check_model(prior)) == 9


def test_the_default_prior_has_no_evidence_and_keeps_the_other_laws():
    assert len(check_model(sb.MultivariateNormal(NAMES))) == 6


@pytest.mark.parametrize("count", [2, 12])
def test_by_default_each_column_has_its_classical_intervals(count):
    rows, found = ROWS[:count], intervals(ROWS[:count])
    for name, x in zip(NAMES, rows.T, strict=True):
        student = stats.t(count - 1, x.mean(), stats.sem(x))
        assert_allclose(found[f"mean[{name}]"], student.interval(0.95), rtol=1e-11)
        ends = count * x.var() / stats.chi2(count - 1).ppf([0.975, 0.025])
        assert_allclose(found[f"variance[{name}]"], ends, rtol=1e-11)
    assert np.isnan(found["correlation[a,c]"]).all() == (count == 2)


def test_units_and_offsets_carry_through_and_leave_correlations_alone():
    rows = np.round(1000 * ROWS)
    plain, moved = intervals(rows), intervals(rows * [1e-9, 1e9, 1] + [0, 0, 1.7e15])
    for name, factor in [("variance[a]", 1e-18), ("variance[c]", 1), ("correlation[b,c]", 1)]:
        assert_allclose(moved[name], factor * plain[name], rtol=1e-11)


@pytest.mark.parametrize(
    ("third", "null"),
    [
        (1.8 * ROWS[:, 0] + 32, {"correlation[a,c]"}),
        (np.full(12, 0.1), {"mean[c]", "variance[c]", "correlation[a,c]", "correlation[b,c]"}),
    ],
    ids=["collinear", "constant"],
)
def test_a_degenerate_column_nulls_only_its_own_intervals(third, null):
    found = intervals(np.c_[ROWS[:, :2], third])
    assert {name for name, ends in found.items() if np.isnan(ends).any()} == null


def test_the_posterior_and_predictive_are_the_textbooks():
    n, gap = len(ROWS), ROWS.mean(0) - GUESS
    loc, kappa, df = GUESS + gap * n / (n + 2), n + 2, n + 6
    scale = COV + n * np.cov(ROWS.T, ddof=0) + np.outer(gap, gap) * 2 * n / kappa

    def point(mean, cov):
        sd = np.sqrt(np.diag(cov))
        return np.r_[mean, sd**2, (cov / np.outer(sd, sd))[np.triu_indices(3, 1)]]

    @jax.jit
    def ask(state):
        joint, future = state.posterior(), state.predictive()
        densities = joint.log_prob([point(GUESS, COV), [0, 0, 0, 1, 1, 1, 0.9, 0.9, -0.9]])
        draws = future.sample(jax.random.key(0), (2000,))
        return densities, joint.mode(), future.log_prob(ROWS), draws, state.alpha

    densities, mode, scores, draws, alpha = map(np.asarray, ask(sb.update(PROPER, ROWS)))
    of_mean = stats.multivariate_normal(loc, COV / kappa).logpdf(GUESS)
    assert_allclose(densities, [stats.invwishart(df, scale).logpdf(COV) + of_mean, -np.inf], 1e-12)
    assert_allclose(mode, point(loc, scale / (df + 5)), rtol=1e-12)
    shape = scale * (kappa + 1) / kappa / (df - 2)
    assert_allclose(scores, stats.multivariate_t(loc, shape, df - 2).logpdf(ROWS), rtol=1e-12)
    distances = ((draws - loc) @ linalg.inv(shape) * (draws - loc)).sum(1) / 3
    assert stats.kstest(distances, stats.f(3, df - 2).cdf).pvalue > 1e-3
    assert_allclose(alpha, np.append(kappa * loc, scale + kappa * np.outer(loc, loc)), rtol=1e-12)


def test_with_a_known_covariance_precisions_add():
    precision = len(ROWS) * linalg.inv(COV) + np.diag([1, 1 / 4, 1 / 9])
    mean = linalg.solve(precision, linalg.solve(COV, ROWS.sum(0)) + GUESS / [1, 4, 9])
    whole = np.kron(np.eye(12), COV) + np.kron(np.ones((12, 12)), np.diag([1, 4, 9]))
    evidence = stats.multivariate_normal(np.tile(GUESS, 12), whole).logpdf(ROWS.ravel())

    @jax.jit
    def ask(state):
        posterior = state.posterior()
        return posterior.mean(), posterior.cov(), state.log_evidence(), state.alpha, state.nu

    flat = build_prior("multivariate-normal", names=NAMES, noise_cov=COV)
    for prior, expected in [
        (KNOWN, [mean, linalg.inv(precision), evidence, COV @ precision @ mean, COV @ precision]),
        (flat, [ROWS.mean(0), COV / 12, np.nan, ROWS.sum(0), 12 * np.eye(3)]),
    ]:
        for found, wanted in zip(ask(sb.update(prior, ROWS)), expected, strict=True):
            assert_allclose(found, wanted, rtol=1e-11)
    assert np.isnan(ask(flat)[0]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"names": []}, "^names is"),
        ({"mean": [1, 2]}, "^mean has shape"),
        ({"kappa": 1}, "Give mean too"),
        ({"df": 5}, "both scale and df"),
        ({"df": 2, "scale": 1}, "^df is 2, but must be a number above 2"),
        ({"df": 5, "scale": np.ones((3, 3))}, "^scale .* is singular"),
        ({"noise_cov": -COV}, "^noise_cov must be a covariance"),
        ({"noise_cov": np.eye(2)}, "^noise_cov has shape"),
        ({"noise_cov": COV, "mean": 0}, "mean but no cov"),
        ({"noise_cov": COV, "mean": 0, "cov": np.triu(COV)}, "^cov .* not symmetric"),
    ],
)
def test_an_error_names_the_argument(arguments, message):
    model = sb.MultivariateNormalKnownCov if "noise_cov" in arguments else sb.MultivariateNormal
    with pytest.raises(sb.UsageError, match=message):
        model(**{"names": NAMES, **arguments})


def test_points_on_a_line_give_no_predictive_density():
    def density(points):
        return sb.update(sb.MultivariateNormal(["a", "b"]), points).predictive().log_prob([0, 0])

    pairs = np.random.default_rng(0).normal(size=(50, 2, 2))
    assert np.isnan(jax.jit(jax.vmap(density))(pairs)).all()
