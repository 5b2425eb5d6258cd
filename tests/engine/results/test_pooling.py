import jax
import numpy as np
import pandas as pd
import pytest

import streambayes as sb
from streambayes.engine.results import unique
from tests.server.transport.http.serving import refused, serving

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]
ESTIMATES = ["mean", "sd", "lower", "upper"]


def events(size=120, keys=6, seed=0):
    random = np.random.default_rng(seed)
    k = random.integers(keys, size=size)
    x = 1 * (random.random(size) < 0.2 + 0.5 * k / keys)
    return pd.DataFrame({"g": k % 2, "k": k, "t": np.arange(size), "x": x})


def fed(rows, model="bernoulli", **options):
    engine = sb.Engine(model, **{"value": "x", "by": "k", "pool": True} | options)
    engine.update(rows)
    return engine


def numbers(table):
    return table.select(ESTIMATES).to_pandas().to_numpy()


def test_order_batches_and_the_keys_asked_for_change_nothing():
    rows = events()
    whole, parts = fed(rows), fed(rows[:49:-1])
    parts.snapshot()
    parts.update(rows[:50])
    expected = numbers(whole.snapshot())
    np.testing.assert_allclose(numbers(parts.snapshot()), expected, rtol=1e-9)
    np.testing.assert_allclose(numbers(parts.snapshot(keys={"k": [4]})), expected[[4]], rtol=1e-9)
    assert np.ptp(expected[:, 0]) < np.ptp(numbers(fed(rows, pool=False).snapshot())[:, 0])
    assert whole.snapshot()["log_evidence"].null_count == 6
    np.testing.assert_allclose(whole.state(4).posterior().interval(), expected[4, 2:])
    with pytest.raises(sb.UsageError, match="Update the engine"):
        sb.update(whole.state(4), [1])


@pytest.mark.parametrize("slide", [40, 20])
def test_each_window_is_pooled_alone_even_as_it_closes(slide):
    rows = events()
    engine = fed(rows, time="t", window=40, slide=slide, lateness=0)
    expected = numbers(fed(rows[40:80]).snapshot())
    for table in (engine.snapshot(), engine.closed_windows()):
        found = table.filter(np.array(table["window_start"]) == 40)
        np.testing.assert_allclose(numbers(found), expected, rtol=1e-9)
    assert min(engine.learned_prior()["window_start"].to_pylist()) == 80


def test_every_key_changes_when_one_does():
    engine = fed(events())
    assert [len(engine.snapshot(changed=True)) for _ in range(2)] == [6, 0]
    engine.update(events()[:1])
    assert len(engine.snapshot(changed=True)) == 6


def test_under_forgetting_the_spread_is_learned_and_an_idle_key_returns_to_the_rest():
    random = np.random.default_rng(0)
    k, rate = np.arange(120_000) % 2000, random.gamma(20, 0.1, 2000)
    rows = {"k": k, "x": random.poisson(rate[k]), "t": np.arange(len(k)) / 2000}
    engine = fed(rows, "poisson", time="t", half_life=5)
    engine.update({"k": [-1], "x": [90], "t": [-1000]})
    shape = engine.learned_prior().to_pylist()[0]
    assert shape["lower"] < 20 < shape["upper"] < 25
    (mean, *_), *rest = numbers(engine.snapshot())
    assert mean == pytest.approx(2, abs=0.05)
    assert ((np.array(rest)[:, 2] < rate) & (rate < np.array(rest)[:, 3])).mean() > 0.95


def test_normal_keys_with_one_value_borrow_an_interval_unless_no_values_differ():
    rows = {"k": [0, 0, 0, 1, 1, 1, 2], "x": 1e9 + np.array([1, 2, 4, 3, 5, 6, 9])}
    mean, _, lower, upper = numbers(fed(rows, "normal").snapshot())[4] - 1e9
    assert lower < mean < 9 < upper
    constant = rows | {"x": np.ones(7)}
    pooled, plain = (fed(constant, "normal", pool=pool).snapshot() for pool in (True, False))
    assert pooled == plain


def test_no_keys_and_wrong_requests():
    engine = sb.Engine("bernoulli", value="x", by="k", pool=True)
    assert len(engine.snapshot()) == len(engine.learned_prior()) == 0
    assert engine.predict({"k": [1]})["mean"].to_pylist() == [0.5]
    for model, options, message in (
        ("exponential", {}, "cannot pool"),
        ("poisson", {"by": None}, "`by` needs a column"),
        ("poisson", {"pool_by": "K"}, "not in `pool_by`"),
        (sb.update(sb.BetaBernoulli(), [1]), {}, "seen no events"),
    ):
        with pytest.raises(sb.UsageError, match=message):
            fed(events(), model, **options)


def test_a_server_pools_every_page_over_all_keys_as_they_come():
    rows, engine = events(), sb.Engine("bernoulli", value="x", by="k", pool=True)
    windowed = sb.Engine("bernoulli", value="x", by="k", pool=True, time="t", window=40)
    with serving(engine, sb.Engine("bernoulli", value="x"), windowed) as served:
        for start, end in ((0, 119), (119, 120)):
            served.events(rows[start:end].to_csv(index=False), content_type="text/csv")
            expected = fed(rows[:end])
            page = served.get("/snapshot?sort=mean&limit=2&offset=1").json()
            means = sorted(expected.snapshot()["mean"].to_pylist(), reverse=True)
            assert [row["mean"] for row in page] == pytest.approx(means[1:3])
            medians = [row["median"] for row in served.get("/prior").json()]
            assert medians == pytest.approx(expected.learned_prior()["median"].to_pylist())
        key = served.get("/dashboard/key", params={"key": '["3"]'}).json()
        assert key["history"]["points"][-1]["mean"] == pytest.approx(key["rows"][0]["mean"])
        for query, start in (("", 0), ("&window=latest", 80)):
            means = [row["mean"] for row in served.get(f"/snapshot?model=2{query}").json()]
            expected = windowed.snapshot().to_pandas().query(f"window_start >= {start}")
            assert means == pytest.approx(expected["mean"].tolist())
        refused(served.get("/prior?model=1"), 400, "pool")


def test_januarys_pooled_routes_predict_february_better(flights_file):
    columns = ["month", "carrier", "origin", "dest", "arr_delay"]
    flights = pd.read_csv(flights_file, usecols=columns).dropna()
    flights["x"] = flights.arr_delay > 15
    january, february = (flights[flights.month == month] for month in (1, 2))
    for by in (["origin", "dest"], ["carrier", "origin", "dest"]):
        scores = []
        for pool in (False, True):
            chance = np.array(fed(january, by=by, pool=pool).predict(february)["mean"])
            scores.append(np.log(np.where(february.x, chance, 1 - chance)).sum())
        assert scores[1] > scores[0]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("binomial", {"trials": "3"}),
        ("geometric", {}),
        ("poisson", {}),
        ("normal", {"noise_sd": 1}),
        ("lognormal", {"value": "x + 1", "time": "t", "half_life": 50}),
    ],
)
def test_every_model_that_pools_reports_and_predicts(model, options):
    engine = fed(events(), model, **options)
    mean, _, lower, upper = numbers(engine.snapshot(interval="hpd")).T
    assert ((lower < mean) & (mean < upper)).all()
    *_, lower, upper = numbers(engine.predict({"k": [0, 99]}, interval="hpd")).T
    assert (lower < upper).all()
    first = jax.jit(jax.vmap(lambda s: next(iter(s.marginals().values())).mean()))
    np.testing.assert_allclose(first(engine.states()[1]), mean[:: len(mean) // 6])


def test_keys_with_equal_counts_share_a_description_only_within_their_group(monkeypatch):
    monkeypatch.setattr(unique, "_SAMPLE", 64)
    random, keys = np.random.default_rng(0), np.arange(4000).repeat(3)
    chances = random.beta(2 + 6 * (keys[::3] % 2), 5)[keys]
    engine = sb.Engine("bernoulli", value="x", by="k", pool_by="g")
    engine.update({"k": keys, "g": keys % 2, "x": random.random(len(keys)) < chances})
    shared = engine.snapshot()
    assert len(shared["mean"].unique()) == 2 * 4
    monkeypatch.setattr(unique, "_SAMPLE", 10**6)
    apart = engine.snapshot()
    for column in ("n", "mean", "sd", "lower", "upper"):
        np.testing.assert_allclose(shared[column], apart[column], rtol=1e-9)


@pytest.mark.parametrize("keys", [8, 300])
@pytest.mark.parametrize(
    ("model", "options", "wild"),
    [
        ("normal", {}, {"x": 4294967295}),
        ("normal", {"noise_sd": 2}, {"x": -9999}),
        ("poisson", {"exposure": "n"}, {"x": 4294967295}),
        ("poisson", {"exposure": "n"}, {"n": 4294967295}),
        ("binomial", {"trials": "n"}, {"n": 4294967295}),
    ],
    ids=["value", "known-noise", "count", "exposure", "trials"],
)
def test_a_wild_key_is_unpooled_and_leaves_the_others_as_they_were(model, options, wild, keys):
    random, names = np.random.default_rng(0), np.arange(4 * keys) % keys
    rows = {"k": names, "x": random.binomial(20, random.beta(8, 16, keys)[names])}
    rows["n"], stray = np.full(len(names), 20), {"k": keys, "x": 7, "n": 20} | wild
    clean, spoilt, alone = (
        sb.Engine(model, value="x", by="k", pool=pool, **options) for pool in (True, True, False)
    )
    for engine in (clean, spoilt):
        engine.update(rows)
    for engine in (spoilt, alone):
        engine.update({name: [value] for name, value in stray.items()})
    before, after, own = clean.snapshot(), spoilt.snapshot(), alone.snapshot()
    for end in ("lower", "upper"):
        moved = after[end].to_numpy()[: len(before)] - before[end].to_numpy()
        np.testing.assert_allclose(moved / before["sd"].to_numpy(), 0, atol=0.05)
    assert after["mean"][len(before)].as_py() == pytest.approx(own["mean"][0].as_py())
