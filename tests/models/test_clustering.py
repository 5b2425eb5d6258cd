"""Clusters, against statsmodels' cluster-robust errors and simulated data of a known truth."""

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm
from scipy import stats

import streambayes as sb
from streambayes.models.core.sampling_error import cluster_bucket
from streambayes.testing import check_model
from tests.combinations.subjects import ROWS, SUBJECTS


def snapshot(model, rows, **options):
    engine = sb.Engine(model, **{"value": "x", "cluster": "c", **options})
    engine.update(rows)
    table = engine.snapshot()
    return {name: table[name].to_numpy() for name in table.column_names}


def zipf_clusters(keys, size):
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 201)
    members = rng.choice(200, (keys, size), p=shares / shares.sum())
    x = np.take_along_axis(rng.normal(size=(keys, 200)), members, 1) + rng.normal(size=(keys, size))
    names = members + 200 * np.arange(keys)[:, None]
    return {"k": np.arange(keys).repeat(size), "x": x.ravel(), "c": names.ravel()}


@pytest.mark.slow
def test_it_keeps_the_laws():
    rng = np.random.default_rng(1)
    events = rng.poisson(3, 60), np.ones(60), rng.integers(20, size=60)
    assert "decay" in check_model(sb.Clustered(sb.GammaPoisson()), events)


@pytest.mark.slow
def test_an_idle_key_keeps_its_dependence_until_only_the_prior_is_left():
    rng, clusters = np.random.default_rng(0), np.arange(3000) // 100
    x = rng.normal(size=30)[clusters] * 0.3 + rng.normal(size=3000) > 0
    idle_half_lives = np.array([2000, 100, 3, 2, 1, 0.5, 0])
    times = np.arange(3000) - 300 * idle_half_lives[:, None]
    rows = {"k": np.arange(7).repeat(3000), "x": np.tile(x, 7), "c": np.tile(clusters, 7)}
    found = snapshot("bernoulli", rows | {"t": times.ravel()}, by="k", time="t", half_life=300)
    widths = (found["upper"] - found["lower"])[::-1]
    assert (np.diff(widths[:5]) > -0.02 * widths[:4]).all()
    assert found["mean"][:2] == pytest.approx(0.5, abs=1e-6)
    assert found["n_effective"][:2] == pytest.approx(0, abs=1e-20)


def test_the_error_of_a_mean_is_the_jackknifes_over_buckets():
    rows = zipf_clusters(1, 3000)
    buckets = np.asarray(cluster_bucket(rows["c"]))
    without = np.array([rows["x"][buckets != b].mean() for b in np.unique(buckets)])
    variance = ((without - rows["x"].mean()) ** 2).sum() * (1 - 1 / len(without))
    for prior in (sb.Mean(clustered=True), sb.Clustered(sb.NormalInverseGamma())):
        state = sb.update(prior, rows["x"], cluster=rows["c"])
        assert state.marginals()["mean"].scale ** 2 == pytest.approx(variance, rel=1e-9)
        assert state.n_effective == pytest.approx(rows["x"].var() / variance, rel=0.01)


@pytest.mark.slow
def test_each_coefficient_of_a_regression_is_widened_by_its_own_amount():
    rng, users = np.random.default_rng(2), np.arange(400).repeat(25)
    shared, own = rng.normal(size=400)[users], rng.normal(size=len(users))
    y = shared + own + rng.normal(size=400)[users] + rng.normal(size=len(users))
    fit = sm.OLS(y, np.column_stack([np.ones(len(y)), shared, own])).fit(
        cov_type="cluster", cov_kwds={"groups": np.asarray(cluster_bucket(users))}
    )
    found = snapshot("regression", {"x": y, "a": shared, "b": own, "c": users}, features="a,b")
    np.testing.assert_allclose(found["mean"][:3], fit.params, rtol=1e-9)
    np.testing.assert_allclose(found["sd"][:3], fit.bse, rtol=0.2)
    assert found["sd"][1] > 3 * found["sd"][2]


@pytest.mark.parametrize(
    ("model", "options", "truth"),
    [
        ("mean", {}, 0),
        pytest.param(
            "bernoulli", {"value": "x > 1"}, stats.norm.sf(2**-0.5), marks=pytest.mark.slow
        ),
        pytest.param("quantiles", {"quantiles": [0.5]}, 0, marks=pytest.mark.slow),
    ],
)
def test_intervals_cover_with_clusters_of_zipf_sizes(model, options, truth):
    found = snapshot(model, zipf_clusters(500, 1000), by="k", **options)
    has_interval = ~np.isnan(found["upper"] - found["lower"])
    assert has_interval.mean() >= 0.95
    assert 0.9 <= ((found["lower"] < truth) & (truth < found["upper"]))[has_interval].mean() <= 0.99


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mean", "bernoulli"])
def test_too_few_clusters_give_a_wide_interval_or_none(model):
    x, place = np.arange(6000) % 5 == 0, np.arange(6000)
    rows = {"k": place // 2000, "x": x & (place < 4000), "c": np.maximum(place // 1000, 1)}
    found = snapshot(model, rows | {"x": rows["x"] & (place % 2000 < 1500)}, by="k")
    assert np.isnan(found["upper"]).tolist() == [True, False, True]
    assert found["upper"][1] - found["lower"][1] > 0.3
    assert [reason is None for reason in found["reason"]] == [False, True, False]


def test_a_prediction_needs_no_cluster():
    engine = sb.Engine("bernoulli", value="x", by="k", cluster="user")
    engine.update({"k": ["a", "a"], "x": [1, 1], "user": [7, 8]})
    assert engine.predict({"k": ["a"]})["mean"].to_pylist() == [0.75]


def test_an_id_is_one_cluster_in_any_type_and_rows_without_one_are_kept():
    rng = np.random.default_rng(3)
    ids, x = rng.integers(-99, 10**15, 60)[rng.integers(60, size=20_000)], rng.normal(size=20_000)
    whole = pa.array(ids, mask=ids == ids[0])
    text = whole.cast(pa.string())
    forms = whole, text, text.dictionary_encode(), whole.cast(pa.float64()), text.fill_null("")
    found = [snapshot("mean", pa.table({"x": x + ids % 7, "c": form})) for form in forms]
    assert {(each["n"][0], each["sd"][0]) for each in found} == {(20_000, found[0]["sd"][0])}
    days = pa.array(ids % 50, pa.int32()).cast(pa.date32())
    typed, spelled = (
        snapshot("mean", {"x": x + ids % 50, "c": c}) for c in (days, days.cast("string"))
    )
    assert typed["sd"] == spelled["sd"] > 1


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_every_model_that_merges_keeps_its_estimates(subject, quick_compiling):
    plain = sb.Engine(**subject.arguments)
    if not plain.prior.can("combine"):
        with pytest.raises(sb.UsageError, match="cannot take `cluster`"):
            sb.Engine(**subject.arguments, cluster="k")
        return
    clustered = sb.Engine(**subject.arguments, cluster="k || day")
    plain.update(ROWS)
    clustered.update(ROWS)
    before, after = plain.snapshot(), clustered.snapshot()
    np.testing.assert_allclose(after["mean"], before["mean"], rtol=1e-6)
    assert np.nanmin(after["sd"].to_numpy() / before["sd"].to_numpy()) >= 0.99
