"""Nested pooling and pooled regression, through an engine."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import streambayes as sb
from tests.server.transport.http.serving import refused, serving

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]
ESTIMATES = ["mean", "sd", "lower", "upper"]
NESTED = {"by": "store", "pool_by": ["country", "region"]}


def fed(rows, model="bernoulli", **options):
    engine = sb.Engine(model, value="y", **options)
    engine.update(rows)
    return engine


def frame(table):
    return table.to_pandas()


def sales(seed=0):
    """Two countries, whose chances are near 0.2 and 0.7. Both have regions 0 and 1."""
    store = np.arange(1200) % 12
    chance = np.array([0.15, 0.25, 0.6, 0.8])[store // 3]
    y = 1 * (np.random.default_rng(seed).random(1200) < chance)
    return pd.DataFrame({"country": store // 6, "region": store // 3 % 2, "store": store, "y": y})


def lines(seed=0, stores=12, events=8):
    random, store = np.random.default_rng(seed), np.arange(stores * events) % stores
    truth = random.multivariate_normal(
        [3, -1, 0.5], [[1, -0.3, 0], [-0.3, 0.2, 0], [0, 0, 0.1]], stores
    )
    x, z = random.normal([[2], [0]], 1, (2, len(store)))
    y = truth[store, 0] + truth[store, 1] * x + truth[store, 2] * z + random.normal(size=len(store))
    return pd.DataFrame({"region": store % 3, "store": store, "x": x, "z": z, "y": y}), truth


def regression(rows, **options):
    return fed(
        rows, "regression", **{"by": "store", "features": ["x", "z"], "pool": True} | options
    )


def test_400_regions_of_10_stores_beat_ignoring_the_regions_and_a_new_one_is_like_them():
    random, store = np.random.default_rng(0), np.arange(4000).repeat(20)
    means = special.expit(random.normal(special.logit(0.08), 0.2, 400)).repeat(10)
    truth = random.beta(100 * means, 100 * (1 - means))
    rows = {"region": store // 10, "store": store, "y": random.random(len(store)) < truth[store]}
    nested, flat = (
        fed(rows, by=["region", "store"], pool=True, pool_by=by) for by in ("region", None)
    )
    found, ignoring = frame(nested.snapshot()), frame(flat.snapshot())
    assert ((found["mean"] - truth) ** 2).mean() < 0.95 * ((ignoring["mean"] - truth) ** 2).mean()
    assert 0.93 < ((found["lower"] < truth) & (truth < found["upper"])).mean() < 0.97
    (new,) = nested.predict({"region": [-1], "store": [-1]})["mean"].to_pylist()
    assert new == pytest.approx(0.08, abs=0.005)


def test_a_new_key_starts_from_its_nearest_group():
    engine = fed(sales(), **NESTED)
    groups = frame(engine.groups())
    assert list(groups)[:5] == ["country", "region", "breakdown", "parameter", "keys"]
    assert list(groups["breakdown"]) == ["overall", *["country"] * 2, *["country, region"] * 4]
    assert list(groups["keys"]) == [12, 6, 6, 3, 3, 3, 3]
    np.testing.assert_allclose(groups["mean"][3:], [0.15, 0.25, 0.6, 0.8], atol=0.06)
    assert list(groups["mean"][[1, 0, 2]]) == sorted(groups["mean"][:3])
    new = {"country": [1, 1, 1, 9], "region": [1, 1, 9, 1], "store": [11, 99, 99, 99]}
    predicted = frame(engine.predict(new))["mean"]
    assert predicted[0] == pytest.approx(engine.snapshot()["mean"][11].as_py())
    np.testing.assert_allclose(predicted[1:], groups["mean"][[6, 2, 0]], atol=0.03)
    offered = {"country": [0, 1], "region": [9, 9], "store": [99, 99]}
    assert np.mean([engine.choose(offered, seed=seed).position for seed in range(100)]) > 0.65


def test_the_order_of_the_columns_is_that_of_the_nesting():
    groups = fed(sales(), by=["country", "region", "store"], pool_by=["region", "country"]).groups()
    assert groups["breakdown"].unique().to_pylist() == ["overall", "region", "region, country"]


def test_each_window_has_its_own_tree_whatever_the_order_of_its_events():
    first, second = sales(0).assign(t=0), sales(1).assign(t=10).query("store > 2")
    windowed = fed(pd.concat([first, second]), time="t", window=10, **NESTED)
    alone = fed(second[::-1], **NESTED)
    for result in ("snapshot", "groups"):
        found, expected = (frame(getattr(each, result)()) for each in (windowed, alone))
        found = found.query("window_start == 10")
        np.testing.assert_allclose(found[ESTIMATES], expected[ESTIMATES], rtol=1e-6)


def test_a_server_gives_the_groups_and_starts_a_new_region_from_its_country():
    engine, rows = sb.Engine("bernoulli", value="y", **NESTED), sales()
    with serving(engine, sb.Engine("bernoulli", value="y")) as served:
        assert served.get("/groups").json() == []
        served.events(rows.to_csv(index=False), content_type="text/csv")
        expected, new = fed(rows, **NESTED), [{"country": 1, "region": 9, "store": 99}]
        means = [row["mean"] for row in served.get("/groups").json()]
        assert means == pytest.approx(expected.groups()["mean"].to_pylist())
        (predicted,) = served.post("/predict", json=new).json()
        assert predicted["mean"] == pytest.approx(
            expected.predict(pd.DataFrame(new))["mean"][0].as_py()
        )
        key = served.get("/dashboard/key", params={"key": '["1", "1", "11"]'}).json()
        assert key["history"]["points"][-1]["mean"] == pytest.approx(key["rows"][0]["mean"])
        refused(served.get("/groups?model=1"), 400, "pool")


def test_pooled_slopes_cover_and_beat_least_squares():
    rows, truth = lines(stores=250)
    found = frame(regression(rows).snapshot()).query("parameter != 'variance'")
    design = rows.assign(one=1.0).groupby("store")
    alone = [np.linalg.lstsq(each[["one", "x", "z"]], each["y"])[0] for _, each in design]
    assert ((found["mean"] - truth.ravel()) ** 2).mean() < 0.6 * ((alone - truth) ** 2).mean()
    assert (
        0.93 < ((found["lower"] < truth.ravel()) & (truth.ravel() < found["upper"])).mean() < 0.97
    )


@pytest.mark.exhaustive
def test_pooled_slopes_agree_with_statsmodels():
    formulas = pytest.importorskip("statsmodels.formula.api")
    rows, _ = lines(stores=100, events=12)
    mixed = formulas.mixedlm("y ~ x + z", rows, groups=rows["store"], re_formula="x + z").fit()
    engine = regression(rows, noise_sd=np.sqrt(mixed.scale))
    found, overall = frame(engine.snapshot()), frame(engine.groups())
    expected = np.array(list(mixed.random_effects.values())) + mixed.fe_params.to_numpy()
    assert (abs(found["mean"] - expected.ravel()) < 0.3 * found["sd"]).all()
    np.testing.assert_allclose(overall["mean"], mixed.fe_params, atol=0.01)
    np.testing.assert_allclose(overall["sd"], mixed.bse_fe, rtol=0.05)
    sds = engine.learned_prior()["median"][3:]
    np.testing.assert_allclose(sds, np.sqrt(np.diag(mixed.cov_re)), rtol=0.1)


def test_a_regression_predicts_for_keys_with_one_event_or_none_whatever_the_units():
    rows = pd.concat(
        [lines()[0], pd.DataFrame({"region": 0, "store": [50], "x": 2, "z": 0, "y": 9})]
    )
    new = pd.DataFrame({"region": [0, 0, 0, 7], "store": [0, 50, 99, 99], "x": 2.0, "z": 0.0})
    engine = regression(rows, pool_by="region")
    found = frame(engine.predict(new))
    intercept, slope = engine.snapshot()["mean"].to_numpy()[:2]
    assert found["mean"][0] == pytest.approx(intercept + 2 * slope)
    assert found["mean"][2] < found["mean"][1] < 9
    assert found["sd"][2] < found["sd"][3]
    assert engine.choose(new, seed=0).position in range(4)

    def moved(table):
        return table.assign(x=1.7e9 + 3600 * table.x, z=table.z * 1e-9)

    other = regression(moved(rows).assign(y=rows.y * 1e6), pool_by="region").predict(moved(new))
    np.testing.assert_allclose(frame(other)[ESTIMATES] / 1e6, found[ESTIMATES], rtol=1e-4)


def test_what_no_keys_features_identify_is_null():
    rows, _ = lines()
    for z, is_null in (
        (2 * rows.x, [False, True, True, False]),
        (0.0, [False, False, True, False]),
    ):
        engine = regression(rows.assign(z=z))
        assert list(frame(engine.snapshot())["mean"].isna()) == is_null * 12
        assert list(frame(engine.groups())["mean"].isna()) == is_null[:3]
        new = {"store": [99, 99], "x": [1.0, 1.0], "z": [2.0 * is_null[1], 3.0]}
        assert list(frame(engine.predict(new))["mean"].isna()) == [False, True]


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_wild_regression_is_unpooled_and_leaves_the_others_as_they_were(column):
    rows, _ = lines()
    wild = rows.query("store == 0").assign(store=50)
    wild.loc[0, column] = 4294967295
    before, after = (frame(regression(each).snapshot()) for each in (rows, pd.concat([rows, wild])))
    np.testing.assert_allclose(after[ESTIMATES][:-4], before[ESTIMATES], rtol=1e-6)
    alone = np.linalg.lstsq(wild.assign(one=1.0)[["one", "x", "z"]], wild.y)[0]
    np.testing.assert_allclose(after["mean"][-4:-1], alone, rtol=1e-4)


@pytest.mark.exhaustive
def test_under_forgetting_an_idle_regression_returns_to_its_region():
    rows = lines()[0].assign(t=0.0)
    rows.loc[rows.store == 0, "t"] = -1000
    engine = regression(rows, pool_by="region", time="t", half_life=1)
    idle, new = frame(
        engine.predict({"region": [0, 0], "store": [0, 99], "x": [2, 2], "z": [1, 1]})
    )["mean"]
    assert idle == pytest.approx(new)


@pytest.mark.exhaustive
def test_skewed_means_are_covered():
    random, store = np.random.default_rng(0), np.arange(2000).repeat(40)
    truth = random.lognormal(random.normal(2, 0.3, 200).repeat(10), 0.15)
    rows = {"region": store // 10, "store": store, "y": random.exponential(truth[store])}
    found = frame(fed(rows, "mean", by="store", pool_by="region").snapshot())
    assert 0.93 < ((found["lower"] < truth) & (truth < found["upper"])).mean() < 0.975
    assert found["mean"].mean() == pytest.approx(truth.mean(), rel=0.01)


def test_too_many_coefficients_are_refused():
    with pytest.raises(sb.LimitError, match="20 coefficients at most"):
        sb.Engine("regression", value="y", by="k", features=[f"x{i}" for i in range(20)], pool=True)
