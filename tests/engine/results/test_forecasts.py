from datetime import UTC, datetime, timedelta

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import streambayes as sb
from streambayes.engine import limits
from streambayes.engine.results import forecasts
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.errors import LimitError, UsageError
from tests.reference.forecasters import RandomWalk

pytestmark = pytest.mark.usefixtures("quick_compiling")


def walks(model=None, **series):
    """Return an engine that has seen, for each key, a list of (time, value)."""
    engine = sb.Engine(model or RandomWalk(), value="x", by="k", time="t")
    rows = [(key, *event) for key, events in series.items() for event in events]
    engine.update(dict(zip("ktx", map(list, zip(*rows, strict=True)), strict=True)))
    return engine


def column(table, key, name):
    return [row[name] for row in table.to_pylist() if row["k"] == key]


def test_each_step_has_the_predictive_at_its_time():
    table = walks(b=[(8, 1), (10, 5)], a=[(9, 2), (10, 3)]).forecast(4, level=0.8)
    assert table.column_names == ["k", "time", "step", "mean", "sd", "lower", "upper", "reason"]
    assert table["k"].to_pylist() == [*"aaaabb"]
    assert table["time"].to_pylist() == [11, 12, 13, 14, 12, 14]
    assert table["step"].to_pylist() == [1, 2, 3, 4, 1, 2]
    right = stats.norm([3, 3, 3, 3, 5, 5], np.sqrt([1, 2, 3, 4, 2, 4]))
    found = [table[name].to_numpy() for name in ("mean", "sd", "lower", "upper")]
    np.testing.assert_allclose(found, [right.mean(), right.std(), *right.interval(0.8)])
    assert table["reason"].null_count == 6


def test_a_duration_counts_from_the_clock_and_steps_from_the_latest_event():
    engine = walks(silent=[(0, 1), (2, 1)], busy=[(100, 1), (101, 1)])
    assert column(engine.forecast(4), "silent", "time") == [102, 104]
    assert column(engine.forecast(4), "silent", "step") == [50, 51]
    assert column(engine.forecast(steps=2), "silent", "time") == [4, 6]
    assert column(engine.forecast(0.1), "busy", "time") == [102]


def test_a_clock_that_misses_a_step_by_rounding_is_in_that_step():
    engine = walks(a=[(0.0, 1), (0.1, 1)], b=[(0.2, 1), (0.3, 1)])
    assert column(engine.forecast(0.2), "a", "step") == [3, 4]


@pytest.mark.parametrize(("silence", "span", "steps"), [(0, 365.25, 12), (4000, 3652.5, 120)])
def test_steps_of_uneven_length_fill_the_span(silence, span, steps):
    starts = np.arange("2023-12", "2060-01", dtype="M8[M]").astype("M8[D]").astype(float)

    class Monthly(RandomWalk):
        def time_after(self, steps):
            return jnp.asarray(starts)[steps]

    clock = starts[0] + silence
    table = walks(Monthly(), a=[(starts[0], 1)], b=[(clock, 1)]).forecast(span)
    assert column(table, "a", "time") == list(starts[starts > clock][:steps])


def test_a_key_without_a_forecast_has_a_reason_and_spoils_no_other():
    engine = walks(
        good=[(8, 1), (10, 2)],
        lone=[(10, 1)],
        negative=[(8, 1), (10, -1)],
        rapid=[(10 - 2**-20, 1), (10, 1)],
    )
    table = engine.forecast(4)
    assert table["k"].to_pylist() == ["good", "good", "lone", "negative", "negative", "rapid"]
    assert table["mean"].to_pylist() == [2, 2, None, None, None, None]
    good, _, lone, negative, _, rapid = table["reason"].to_pylist()
    assert good is None
    assert "how long a step is" in lone
    assert "10,000" in rapid
    assert negative == RandomWalk.failures[0]


def test_blocks_and_lengths_do_not_change_a_key_s_forecasts():
    gaps = np.random.default_rng(0).choice([1, 4, 50], 200)
    engine = walks(**{f"{i:03}": [(100 - gap, 0), (100, i)] for i, gap in enumerate(gaps)})
    table = engine.forecast(100)
    np.testing.assert_array_equal(table["mean"], np.arange(200).repeat(100 // gaps))
    times = np.concatenate([np.arange(100 + gap, 201, gap) for gap in gaps])
    np.testing.assert_array_equal(table["time"], times)
    np.testing.assert_allclose(table["sd"], np.sqrt(times - 100))


def test_similar_horizons_compile_once():
    engine = walks(a=[(9, 2), (10, 3)], b=[(9, 2), (10, 3)])
    engine.forecast(17)
    before = forecasts._predict_paths.__wrapped__._cache_size()
    assert [len(engine.forecast(steps=n)) for n in (24, 48, 64)] == [48, 96, 128]
    assert forecasts._predict_paths.__wrapped__._cache_size() == before


def test_timestamps_keep_their_zone_and_keys_can_be_chosen():
    noon = datetime(2024, 3, 1, 12, tzinfo=UTC)
    times = [noon - timedelta(hours=1), noon] * 2
    engine = sb.Engine(RandomWalk(), value="x", by="time", time="t", timezone="Asia/Tokyo")
    assert engine.forecast("2h").num_rows == 0
    engine.update({"time": [*"aabb"], "t": times, "x": [1, 2, 3, 4]})
    table = engine.forecast(timedelta(hours=2), keys={"time": ["b", "unseen"]})
    assert table["time_key"].to_pylist() == ["b", "b"]
    assert table["time"].to_pylist() == [noon + timedelta(hours=n) for n in (1, 2)]
    assert table["time"].type.tz == "Asia/Tokyo"
    with pytest.raises(UsageError, match="needs a unit"):
        engine.forecast(2)


def test_without_times_a_step_is_an_event():
    engine = sb.Engine(RandomWalk(), value="x")
    engine.update({"x": [5, 6, 7]})
    assert engine.forecast(2).select(["step", "mean"]).to_pydict() == {
        "step": [1, 2],
        "mean": [7, 7],
    }


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "Say how far"),
        ({"ahead": 2, "steps": 2}, "not both"),
        ({"ahead": 0}, "longer than that"),
        ({"ahead": "2h"}, "plain numbers"),
        ({"steps": 0}, "1 to 10,000"),
        ({"steps": 2.5}, "whole number"),
        ({"steps": 10_001}, "1 to 10,000"),
    ],
)
def test_a_bad_horizon_is_refused(asked, message):
    with pytest.raises(UsageError, match=message):
        walks(a=[(1, 1)]).forecast(**asked)


def test_what_cannot_be_forecast_is_refused(monkeypatch):
    with pytest.raises(UsageError, match="bernoulli does not forecast"):
        sb.Engine("bernoulli", value="x").forecast(steps=1)
    with pytest.raises(UsageError, match="`window`"):
        sb.Engine(RandomWalk(), value="x", time="t", window=5).forecast(steps=1)
    monkeypatch.setattr(limits, "SNAPSHOT_ROWS", 19)
    with pytest.raises(LimitError, match="would have 20 rows"):
        walks(a=[(1, 1)], b=[(1, 1)]).forecast(steps=10)


def test_tables_come_in_parts_that_keep_each_key_whole():
    engine = walks(**{key: [(9, 1), (10, i)] for i, key in enumerate("abcde")})
    view = engine.freeze()
    plan = forecasts.ForecastPlan.of(view, view.rows(view.slots), forecasts.Horizon(3.0))
    parts = list(plan.tables(SnapshotOptions(), 7))
    assert ["".join(part["k"].to_pylist()) for part in parts] == ["aaabbb", "cccddd", "eee"]
    assert pa.concat_tables(parts) == engine.forecast(3)


def test_a_key_is_fitted_once_to_predict_its_times_in_any_order():
    class Reckoned(RandomWalk):
        def predictive_path(self, times):
            # A time that fell would spoil the running maximum.
            return super().predictive_path(jax.lax.cummax(times))

    engine = walks(Reckoned(), a=[(9, 2), (10, 3)], b=[(8, 1), (10, 5)])
    random = np.random.default_rng(1)
    keys = random.choice(["a", "b", "new"], 5000, p=[0.98, 0.01, 0.01])
    times = random.uniform(11, 99, 5000)
    found = engine.predict({"k": keys, "t": times})
    known = keys != "new"
    np.testing.assert_array_equal(found["n"], 2 * known)
    np.testing.assert_array_equal(found["mean"], np.select([keys == "a", known], [3, 5], np.nan))
    np.testing.assert_allclose(found["sd"], np.where(known, np.sqrt(times - 10), np.nan))
