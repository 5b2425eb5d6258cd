import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import streambayes as sb
from streambayes.testing import check_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]


def tilted(parameters):
    """Beta(3, 1) from 0.3 up, and broken near 1."""
    p = parameters["p"]
    return jnp.select([p < 0.3, p > 1 - 1e-13], [-jnp.inf, jnp.nan], 2 * jnp.log(p))


def snapshot(prior, rows, **options):
    engine = sb.Engine(prior, value="x", by="k", **options)
    engine.update(rows)
    return engine, engine.snapshot().to_pandas()


def test_all_keys_match_the_exact_posterior_or_say_why_not():
    x, n = np.array([[2, 10], [7e9, 1e10], [100, 1000], [1e15, 1e15]]).T
    prior = sb.CustomPrior(sb.BetaBinomial(a=5, b=2), tilted)
    engine, found = snapshot(prior, {"k": range(4), "x": x, "n": n}, trials="n")
    for key in range(3):
        exact = stats.beta(3 + x[key], 1 + n[key] - x[key])
        ends = found.loc[key, ["lower", "upper"]].to_numpy(float)
        assert exact.sf(ends) / exact.sf(0.3) == pytest.approx([0.975, 0.025], abs=0.012)
    assert "NaN" in found.reason[3]
    assert found.loc[3, ["mean", "lower", "upper"]].isna().all()
    assert engine.snapshot(keys={"k": [1]})["upper"].to_pylist() == [found.upper[1]]


def test_a_wrong_request_says_what_would_be_right():
    with pytest.raises(sb.UsageError, match=r"dict of p, .*KeyError: 'q'"):
        sb.Engine(sb.CustomPrior(sb.BetaBernoulli(), lambda x: x["q"]), value="x")
    with pytest.raises(sb.UsageError, match="cannot take a custom prior"):
        sb.CustomPrior(sb.DirichletCategorical(categories=["a", "b"]), tilted)
    with pytest.raises(sb.UsageError, match="multiple of 128"):
        sb.CustomPrior(sb.BetaBernoulli(), tilted, draws=100)


@pytest.mark.exhaustive
def test_a_regression_under_its_own_prior_is_the_conjugate_one():
    random = np.random.default_rng(0)
    rows = dict(zip("abc", random.normal(3, 1, (3, 400)), strict=True)) | {"k": np.arange(400) % 20}
    rows["x"] = 1e6 * (rows["a"] - rows["b"] + random.normal(size=400))
    model = sb.Regression(["a", "b", "c"])
    prior = sb.CustomPrior(model, lambda x: -jnp.log(x["variance"]))
    (engine, found), (plain, exact) = (snapshot(m, rows, features="a,b,c") for m in (prior, model))
    assert found.reason.isna().all()
    assert (abs(found["mean"] - exact["mean"]) < 0.1 * exact.sd).all()
    np.testing.assert_allclose(found.sd, exact.sd, rtol=0.15)
    new = {name: column[:1] for name, column in rows.items()}
    ours, theirs = (each.predict(new).to_pylist()[0] for each in (engine, plain))
    assert ours["sd"] == pytest.approx(theirs["sd"], rel=0.05)


@pytest.mark.exhaustive
def test_an_improper_posterior_is_marked_as_not_converged_under_forgetting_too():
    prior = sb.CustomPrior(sb.GammaPoisson(), lambda x: -jnp.log(x["rate"]))
    _, found = snapshot(prior, {"k": [0, 1], "x": [0, 40]}, half_life=10)
    assert found.reason[0].startswith("the chains did not converge")
    assert found["mean"].tolist() == pytest.approx([np.nan, 40], abs=0.5, nan_ok=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "model",
    [
        sb.ParetoUniform(shape=3, minimum=2),
        sb.HurdleLogNormal(mean=0, variance=1),
        sb.WeibullKnownShape(known_shape=2, scale=3),
        sb.NormalKnownVariance(noise_sd=1, mean=0, sd=1),
    ],
    ids=lambda model: model.name,
)
def test_a_models_own_prior_gives_its_own_posterior(model):
    def own(parameters):
        point = jnp.stack(list(parameters.values()))
        return model.posterior().log_prob(point.squeeze()).sum()

    rows = {"k": [0] * 9, "x": [1, 2, 3, 4, 2, 3, 1, 2, 5]}
    (_, found), (_, exact) = (snapshot(each, rows) for each in (sb.CustomPrior(model, own), model))
    for column in ("mean", "lower", "upper"):
        assert (abs(found[column] - exact[column]) / exact.sd)[: len(found)].max() < 0.5
    assert found.reason.isna().all()


@pytest.mark.exhaustive
def test_it_keeps_the_laws():
    prior = sb.CustomPrior(sb.NormalInverseGamma(), lambda x: -abs(x["mean"]) - x["variance"])
    assert "decay" in check_model(prior)
