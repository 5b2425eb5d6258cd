import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import special, stats

import streambayes as sb
from streambayes.engine.results import snapshot as snapshots
from streambayes.engine.results import unique
from tests.reference.examples import every_example

COLUMNS = ["parameter", "n", "mean", "sd", "lower", "upper", "log_evidence"]


@pytest.fixture(scope="module")
def flights(flights_file):
    return pd.read_csv(
        flights_file, usecols=["carrier", "arr_delay", "origin", "air_time"]
    ).dropna()


def snapshot_of(rows, model, above, **arguments):
    engine = sb.Engine(model, by="carrier", **arguments)
    engine.update(rows)
    return engine.snapshot(level=0.9, above=above).to_pandas()


def assert_columns(found, posterior, above):
    expected = [posterior.mean(), posterior.std(), *posterior.interval(0.9), posterior.sf(above)]
    for name, values in zip(["mean", "sd", "lower", "upper", "p_above"], expected, strict=True):
        np.testing.assert_allclose(found[name], values, rtol=1e-9, atol=1e-300, err_msg=name)


@pytest.mark.parametrize(("model", "value"), [("normal", "arr_delay"), ("lognormal", "air_time")])
def test_the_flights_means_and_variances_agree_with_scipy(flights, model, value):
    found = snapshot_of(flights, model, 5, value=value)
    values = flights[value] if model == "normal" else np.log(flights[value])
    n, mean, variance = values.groupby(flights.carrier).agg(["count", "mean", "var"]).to_numpy().T
    assert_columns(found[::2], stats.t(n - 1, mean, np.sqrt(variance / n)), 5)
    assert_columns(found[1::2], stats.invgamma((n - 1) / 2, scale=(n - 1) * variance / 2), 5)
    assert found.log_evidence.isna().all()


def test_the_flights_chances_and_rates_agree_with_scipy(flights):
    n, late = (flights.arr_delay > 15).groupby(flights.carrier).agg(["count", "sum"]).to_numpy().T
    found = snapshot_of(flights, "bernoulli", 0.25, value="arr_delay > 15")
    assert_columns(found, stats.beta(late + 1, n - late + 1), 0.25)
    np.testing.assert_allclose(found.log_evidence, special.betaln(late + 1, n - late + 1), 1e-9)

    minutes = flights.air_time.groupby(flights.carrier).sum().to_numpy()
    found = snapshot_of(flights, "poisson", 0.002, value="arr_delay > 15", exposure="air_time")
    assert_columns(found, stats.gamma(late + 0.5, scale=1 / minutes), 0.002)
    found = snapshot_of(flights, "exponential", 0.01, value="air_time")
    assert_columns(found, stats.gamma(n, scale=1 / minutes), 0.01)

    counts = pd.crosstab(flights.carrier, flights.origin).to_numpy() + 1
    found = snapshot_of(flights, "categorical", 0.3, value="origin")
    assert_columns(found, stats.beta(counts.ravel(), (n[:, None] + 3 - counts).ravel()), 0.3)


@every_example
def test_every_column_is_the_textbooks(example):
    engine = sb.Engine(example.proper_prior(), **{name: name for name in example.events})
    engine.update(example.events)
    densities, evidence = example.textbook(
        **example.options, **example.proper, **example.events, times=1
    )
    for row, density in zip(engine.snapshot().to_pylist(), densities, strict=True):
        ends = (
            density.quantile_near(0.025, row["lower"]),
            density.quantile_near(0.975, row["upper"]),
        )
        expected = map(float, (5, density.mean, density.sd, *ends, evidence))
        assert [row[name] for name in COLUMNS[1:]] == pytest.approx(list(expected), rel=1e-9)


@pytest.mark.parametrize("name", ["Michelso", "NumAcc1", "NumAcc4"])
@pytest.mark.parametrize("batch_rows", [1, 7, 10_000])
def test_nist_means_have_13_digits(reference_data, name, batch_rows):
    certified = json.loads((reference_data / "nist" / "certified.json").read_text())[name]
    table = pa.table(pd.read_csv(reference_data / "nist" / f"{name}.csv", dtype=str))
    engine = sb.Engine("normal", value="y")
    engine.update(table.to_reader(batch_rows))
    assert engine.snapshot()["mean"][0].as_py() == pytest.approx(
        float(certified["mean"]), rel=1e-13
    )


@pytest.mark.parametrize("keys", [8192, 13_000])
def test_a_snapshot_in_pieces_is_scipys_and_the_same_on_any_number_of_cores(monkeypatch, keys):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"k": rng.permutation(keys).repeat(rng.integers(6, 12, keys))})
    rows["x"] = rng.normal(rows.k + 10)
    engine = sb.Engine("normal", value="x", by="k")
    engine.update(rows)
    monkeypatch.setattr(snapshots, "_PIECE_KEYS", 4096)
    results = []
    for cores in (1, 3):
        monkeypatch.setattr(pa, "cpu_count", lambda cores=cores: cores)
        results.append(engine.snapshot(level=0.9, above=5))
    assert results[0].equals(results[1])
    found = results[1].to_pandas()
    n, mean, variance = rows.x.groupby(rows.k).agg(["count", "mean", "var"]).to_numpy().T
    assert found.k.tolist() == np.arange(keys).repeat(2).tolist()
    assert found.parameter.tolist() == ["mean", "variance"] * keys
    assert found.n.tolist() == n.repeat(2).tolist()
    assert_columns(found[::2], stats.t(n - 1, mean, np.sqrt(variance / n)), 5)
    assert_columns(found[1::2], stats.invgamma((n - 1) / 2, scale=(n - 1) * variance / 2), 5)


@pytest.mark.parametrize("collide", [False, True])
def test_keys_with_equal_counts_share_their_work_and_no_others_do(monkeypatch, collide):
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 30, 20_000)
    successes = rng.binomial(trials, 0.3)
    engine = sb.Engine("binomial", value="x", trials="n", by="k")
    engine.update({"k": -np.arange(len(trials)), "x": successes, "n": trials})
    if collide:
        monkeypatch.setattr(unique, "_digest", lambda rows: np.zeros(len(rows), np.uint64))
    else:
        frozen = engine.freeze()
        examples, _ = unique.unique_states(frozen.rows(frozen.slots))
        assert len(examples) <= len(set(zip(trials, successes, strict=True)))
    found = engine.snapshot(level=0.9, above=0.3).to_pandas()[::-1]
    assert_columns(found, stats.beta(successes + 1, trials - successes + 1), 0.3)
    np.testing.assert_allclose(found.log_evidence, -np.log(trials + 1), 1e-9)


def test_what_does_not_exist_is_null():
    engine = sb.Engine("normal", value="x", by="k")
    engine.update({"k": ["none", "one", "same", "same"], "x": [None, 4.0, 2.0, 2.0]})
    found = engine.snapshot().to_pydict()
    assert found["mean"] == [None, None, 4.0, None, 2.0, None]
    assert {*found["sd"], *found["lower"], *found["upper"], *found["log_evidence"]} == {None}


def test_the_highest_density_interval_can_be_chosen():
    engine = sb.Engine("binomial", value="k", trials="n")
    engine.update({"k": [2], "n": [10]})
    (row,) = engine.snapshot(interval="hpd").to_pylist()
    assert (row["lower"], row["upper"]) == pytest.approx((0.0405552, 0.4837237), abs=1e-7)


@pytest.mark.parametrize("model", ["normal", "categorical"])
def test_a_snapshot_of_nothing_has_its_columns(model):
    snapshot = sb.Engine(model, value="x", by="k").snapshot()
    assert (snapshot.column_names, len(snapshot)) == (["k", *COLUMNS], 0)


def test_a_key_that_clashes_is_renamed():
    engine = sb.Engine("bernoulli", value="x", by=["mean", "n"])
    engine.update({"mean": ["a"], "n": [7], "x": [1]})
    (row,) = engine.snapshot().to_pylist()
    assert (row["mean_key"], row["n_key"], row["n"]) == ("a", 7, 1)


@pytest.mark.parametrize("request_", [{"level": 95}, {"interval": "hdi"}, {"above": np.nan}])
def test_a_wrong_report_is_refused(request_):
    with pytest.raises(sb.UsageError, match=next(iter(request_))):
        sb.Engine("bernoulli", value="x").snapshot(**request_)
