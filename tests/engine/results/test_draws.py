"""`to_arviz` of engines and states, against the exact posteriors."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streambayes as sb
from streambayes.models.core.drawing import _group_entries

with warnings.catch_warnings(action="ignore"):
    import arviz

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling", "default_jax")]


def test_keys_and_categories_are_coordinates():
    engine = sb.Engine(
        "categorical", value="x", by="k", categories=["no", "yes"], prior={"concentration": 1}
    )
    engine.update({"k": ["b", "b", "a", "a", "a"], "x": ["no", "no", "yes", "yes", "yes"]})
    data = engine.to_arviz()
    p = data.posterior["p"]
    assert (p.dims, p.shape) == (("chain", "draw", "k", "category"), (4, 1000, 2, 2))
    means = arviz.summary(data, round_to=4)["mean"]
    assert_allclose(means[["p[a, yes]", "p[b, yes]"]], [4 / 5, 1 / 4], atol=0.015)
    # Keys that shared their random numbers would seem to differ more surely than they do.
    first, second = p.sel(category="yes").to_numpy().reshape(-1, 2).T
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
    assert engine.to_arviz("b").posterior["p"].dims == ("chain", "draw", "category")
    assert list(engine.to_arviz(keys={"k": ["b"]}).posterior["k"]) == ["b"]


def test_a_regressions_draws_keep_the_correlation_of_its_coefficients():
    x = np.array([[1.0], [2], [4]])
    prior = sb.RegressionKnownNoise(["x[far]"], noise_sd=1)
    draws = sb.update(prior, [1, 3, 2], features=x).to_arviz().posterior["coefficient"]
    assert list(draws["feature"]) == ["intercept", "x[far]"]
    design = np.c_[np.ones(3), x]
    assert_allclose(
        np.cov(draws.to_numpy().reshape(-1, 2).T), np.linalg.inv(design.T @ design), 0.1
    )


def test_entries_of_arrays_are_gathered():
    names = ["w[0,0]", "w[0,1]", "w[1,0]", "w[1,1]", "r[a,b]", "p99.9"]
    found = {name: [axis.labels for axis in axes] for name, axes in _group_entries(names, None)}
    assert found == {"w": [[0, 1], [0, 1]], "r": [["a,b"]], "p99.9": []}


def test_what_cannot_be_drawn_is_explained():
    engine = sb.Engine("bernoulli", value="x", by="k")
    with pytest.raises(sb.UsageError, match="No row has had a key"):
        engine.to_arviz()
    engine.update({"k": np.arange(1001), "x": np.ones(1001)})
    with pytest.raises(sb.LimitError, match="1,001 keys"):
        engine.to_arviz()
    with pytest.raises(sb.LimitError, match="fewer draws"):
        sb.BetaBernoulli().to_arviz(draws=10**8)
    with pytest.raises(sb.UsageError, match="joint=False"):
        sb.Quantiles().to_arviz()


@pytest.mark.exhaustive
def test_a_custom_priors_joint_posterior_serves_a_choice_by_features():
    prior = sb.CustomPrior(sb.RegressionKnownNoise(["x"], noise_sd=1), lambda p: -abs(p["x"]))
    engine, x = sb.Engine(prior, value="y", by="arm"), np.tile([-1.0, 1.0], 40)
    engine.update({"arm": ["up"] * 40 + ["down"] * 40, "x": x, "y": x * np.repeat([2, -2], 40)})
    chosen = [engine.choose({"arm": ["up", "down"], "x": at}, seed=0).key["arm"] for at in (1, -1)]
    assert chosen == ["up", "down"]
