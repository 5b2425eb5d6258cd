import jax
import numpy as np
import pytest
from scipy import special, stats

import streambayes as sb
from streambayes.distributions.continuous.gamma import InverseGamma
from streambayes.distributions.mixtures.mixture import Mixture
from streambayes.distributions.normal import Normal
from streambayes.models.named_priors import build_prior
from streambayes.models.sampled import noise as noise_gibbs
from streambayes.testing import check_model
from tests.reference.calibration import assert_uniform

WINGS = np.array([1.64, 1.70, 1.72, 1.74, 1.82, 1.82, 1.82, 1.90, 2.08])
PRIOR = {"mean": 1.9, "sd": 0.95, "variance": 0.01, "df": 1}
pytestmark = pytest.mark.usefixtures("quick_compiling")


def table(prior, model="normal", features=None, **rows):
    by = "k" if "k" in rows else None
    engine = sb.Engine(model, value="x", by=by, prior=prior, features=features)
    engine.update(rows)
    return engine.snapshot().to_pandas()


def test_sd_in_the_prior_chooses_the_semi_conjugate_model():
    assert type(build_prior("normal", {"mean": 0, "SD": 1})) is sb.SemiConjugateNormal
    assert type(build_prior("regression", {"sd": 1}, features=["x"])) is sb.SemiConjugateRegression
    assert type(build_prior("normal", {"mean": 0, "variance": 1})) is sb.NormalInverseGamma
    with pytest.raises(sb.UsageError, match="both mean and sd"):
        build_prior("normal", {"sd": 1})


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    "worlds", [250, pytest.param(4000, marks=[pytest.mark.slow, pytest.mark.exhaustive])]
)
def test_the_sampler_is_calibrated(size, worlds):
    """One coefficient whose feature is 1 is the normal model."""
    random = np.random.default_rng(size)
    beta, variance = random.normal(0, 2, (worlds, size, 1)), 6 / random.chisquare(6, worlds)
    x = np.dstack([np.ones((worlds, 5, 1)), random.normal(1, 1, (worlds, 5, size - 1))])
    y = x @ beta + np.sqrt(variance)[:, None, None] * random.normal(size=(worlds, 5, 1))
    settings = np.full((worlds, size), 2.0), *np.outer([5, 6, 1], np.ones(worlds))
    found = noise_gibbs._sample_on_host(np.zeros(worlds), np.dstack([x, y]), *settings)
    variances, scales = np.split(found[:, :-3], 2, axis=1)
    weights = np.broadcast_to(noise_gibbs.STRATUM_WEIGHTS, scales.shape)
    assert_uniform(Mixture(weights, InverseGamma(found[:, -3:-2], scales)).cdf(variance))
    noise = variances[..., None, None]
    cov = np.linalg.inv((x.mT @ x)[:, None] / noise + np.eye(size) / 4)
    last = Normal((cov @ (x.mT @ y)[:, None] / noise)[..., -1, 0], np.sqrt(cov[..., -1, -1]))
    assert_uniform(Mixture(weights, last).cdf(beta[:, -1, 0]))


@pytest.mark.slow
def test_the_wing_lengths_match_quadrature():
    mean, variance = table(PRIOR, x=WINGS).itertuples()
    assert mean.mean == pytest.approx(1.80469, abs=5e-5)
    assert (mean.lower, mean.upper) == pytest.approx((1.70925, 1.90031), abs=1e-3)
    mu, log_v = np.meshgrid(np.linspace(1, 2.6, 400), np.linspace(-7, 1, 400))
    joint = stats.norm.logpdf(WINGS[:, None, None], mu, np.exp(log_v / 2)).sum(0) + log_v
    joint += stats.norm.logpdf(mu, 1.9, 0.95) + stats.invgamma.logpdf(np.exp(log_v), 0.5, 0, 0.005)
    evidence = special.logsumexp(joint) + np.log(1.6 * 8 / 399**2)
    assert mean.log_evidence == pytest.approx(evidence, abs=0.01)
    assert variance.mean == pytest.approx((special.softmax(joint) * np.exp(log_v)).sum(), rel=0.01)


def test_the_predictive_matches_quadrature_far_into_its_tails():
    many, gaps = np.random.default_rng(0).normal(1.8, 0.1, 1000), np.array([0, 0.3, 3, 300])
    noise = np.exp(np.linspace(-12, 30, 8001))[:, None]
    predict = jax.jit(lambda state: ((p := state.predictive()).log_prob(1.8 + gaps), p.sd()))
    for x in (WINGS[:0], WINGS, many):
        n, centre = len(x), x.sum() / max(len(x), 1)
        logs = -(n + 1) / 2 * np.log(noise) - (0.01 + ((x - centre) ** 2).sum()) / (2 * noise)
        spread = noise + n * 0.95**2
        logs -= (np.log(spread / noise) + n * (centre - 1.9) ** 2 / spread) / 2
        mean, sd = (
            1.9 + n * 0.95**2 / spread * (centre - 1.9),
            np.sqrt(noise + 0.95**2 * noise / spread),
        )
        each = special.log_softmax(logs) + stats.norm.logpdf(1.8 + gaps, mean, sd)
        state = sb.SemiConjugateNormal(**PRIOR)
        found, own_sd = predict(sb.update(state, x) if n else state)
        assert np.isnan(own_sd) == (n == 0)
        np.testing.assert_allclose(found, special.logsumexp(each, 0), rtol=0.01, atol=1e-3)


@pytest.mark.slow
def test_a_key_depends_on_no_other_and_one_that_fails_is_marked():
    torn = 50 + np.tile(WINGS, 30)
    found = table(PRIOR, k=[0] * 270 + [1] * 9, x=np.append(torn, WINGS))
    assert found.reason[0].startswith("the chains did not converge")
    assert found.loc[:1, ["mean", "lower", "upper", "log_evidence"]].isna().all(axis=None)
    assert found.lower[2:].tolist() == table(PRIOR, x=WINGS).lower.tolist()
    assert "no noise" in table({"mean": 0, "sd": 1}, x=[3, 3]).reason[0]


@pytest.mark.slow
def test_a_flat_prior_gives_students_interval_in_any_unit():
    for unit in (1e-9, 1e9):
        mean, _ = table({"mean": 0, "sd": np.inf}, x=WINGS * unit).itertuples()
        exact = stats.ttest_1samp(WINGS, 0).confidence_interval()
        assert (mean.lower / unit, mean.upper / unit) == pytest.approx(exact, abs=2e-3)


@pytest.mark.slow
def test_a_regression_matches_quadrature_over_the_noise():
    random, prior = np.random.default_rng(0), {"mean": [1, -1], "sd": [3, 0.5], "variance": 2}
    z = random.normal(4, 1, 12)
    design, y = np.column_stack([np.ones(12), z]), 2 + z / 2 + random.normal(size=12)
    found = table(prior, "regression", "z", x=y, z=z)
    cov, grid = np.diag([9, 0.25]), np.geomspace(0.02, 200, 300)
    spreads, gap = [design @ cov @ design.T + v * np.eye(12) for v in grid], y - design @ [1, -1]
    logs = [stats.multivariate_normal.logpdf(gap, cov=each) for each in spreads]
    logs += stats.invgamma.logpdf(grid, 0.5, 0, 1) + np.log(grid * np.log(grid[1] / grid[0]))
    means = [[1, -1] + cov @ design.T @ np.linalg.solve(each, gap) for each in spreads]
    exact = special.softmax(logs) @ np.column_stack([means, grid])
    assert (abs(found["mean"] - exact) < 0.05 * found.sd).all()
    assert found.log_evidence[0] == pytest.approx(special.logsumexp(logs), abs=0.03)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_they_keep_the_laws():
    for prior in (
        sb.SemiConjugateNormal(mean=2, sd=3, variance=4, df=3),
        sb.SemiConjugateRegression(["a", "b"], sd=2, variance=4, df=3),
    ):
        assert "evidence" in check_model(prior)
        check_model(prior, laws=["split", "order", "merge", "decay"], tolerance=1e-7)
    state = sb.update(sb.SemiConjugateNormal(**PRIOR), WINGS)
    assert jax.jit(lambda state: state.diagnostics())(state)["ess"] > 2000
