import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambayes as sb
from tests.engine.feeding import CUTS, batch, batches, engine_of, some_events
from tests.reference.timed import weighted_means


@given(some_events(st.floats(-50, 50), st.sampled_from([0, 1])), CUTS, st.floats(0.5, 100))
def test_forgetting_equals_a_weighted_recomputation_in_any_order_and_batching(events, cuts, life):
    engine = engine_of("bernoulli", half_life=life)
    for part in batches(events, cuts):
        engine.update(part)
    expected = weighted_means(events, life, max(time for _, time, _ in events))
    rows = engine.snapshot().to_pylist()
    assert [row["k"] for row in rows] == sorted(expected)
    for row in rows:
        assert (row["n_effective"], row["mean"]) == pytest.approx(expected[row["k"]], rel=1e-11)
        assert row["log_evidence"] is None


def test_an_idle_key_fades_towards_the_prior_and_one_with_no_event_stays_there():
    engine = engine_of("bernoulli", half_life=10, as_of=10)
    engine.update(batch([("a", 0, 1), ("b", 0, None), ("a", 11, 0)]))
    assert engine.snapshot()["mean"].to_pylist() == [1.5 / 2.5, 0.5]
    assert engine.snapshot().column_names[2:5] == ["n", "n_effective", "mean"]
    assert engine.counts == sb.Counts(used=1, missing=1, filtered=1)
    assert engine.state("a").posterior().a == 1.5


def test_a_faded_count_of_zero_has_no_estimate_under_the_default_prior():
    engine = engine_of("poisson", half_life=1)
    engine.update(batch([("a", 0, 0), ("b", 10, 3)]))
    assert engine.snapshot()["mean"].to_pylist() == [None, 3.5]


def test_without_a_time_the_half_life_counts_a_keys_own_events():
    engine = sb.Engine("bernoulli", value="x", by="k", half_life=1)
    engine.update({"k": ["a", "b", "b", "a"], "x": [1, 1, 1, 0]})
    assert engine.snapshot().select(["n_effective", "mean"]).to_pydict() == {
        "n_effective": [1.5, 1.5],
        "mean": [1.5 / 3.5, 2.5 / 3.5],
    }


def test_a_time_in_the_far_future_is_a_bad_row_and_fades_nothing():
    engine = engine_of("bernoulli", half_life="1h")
    rows = {"k": ["a", "b"], "t": ["2020-01-01", "2999-01-01"], "x": [1, 1]}
    with pytest.raises(sb.BadRowError, match=r"2999-01-01.* in the future.* `max_ahead`"):
        engine.update(rows)
    assert str(engine.clock) == "not set"
    assert [bad.position for bad in engine.update(rows, skip_bad=True)] == [1]
    assert engine.snapshot()["n_effective"].to_pylist() == [1]
    trusting = engine_of("bernoulli", half_life="1h", max_ahead="400000d")
    trusting.update(rows)
    assert str(trusting.clock) == "2999-01-01T00:00:00+00:00"


def test_the_clock_is_set_by_the_first_latest_row_that_was_accepted():
    engine = engine_of("bernoulli", where="k <> 'c'")
    engine.update(batch([("a", 1, 1), ("a", None, 1)]))
    later = [("c", 9, 1), ("a", 8, 2), ("b", 5, None), ("a", 5, 0)]
    engine.update(batch(later), skip_bad=True)
    assert (engine.clock.now, engine.clock.row) == (5, 4)
    assert engine.counts == sb.Counts(used=2, missing=2, filtered=1, rejected=1)


def test_a_moving_clock_changes_every_key_that_fades():
    engine = engine_of("bernoulli", half_life=10)
    for events, changed in [("ab", "ab"), ("a", "a")]:
        engine.update(batch([(key, 0, 1) for key in events]))
        assert engine.snapshot(changed=True)["k"].to_pylist() == list(changed)
    engine.update(batch([("a", 1, 1)]))
    assert engine.snapshot(changed=True)["k"].to_pylist() == ["a", "b"]


def test_a_prediction_is_at_the_rows_time_or_else_at_the_clock():
    engine = engine_of("bernoulli", half_life=10)
    engine.update(batch([("a", 0, 1), ("b", 10, 1)]))
    assert engine.predict({"k": ["a"]})["mean"].to_pylist() == pytest.approx([1.5 / 2.5])
    later = engine.predict({"k": ["a"], "t": [20]})
    assert later["mean"].to_pylist() == pytest.approx([1.25 / 2.25])


def test_a_prediction_needs_the_kind_of_time_that_the_events_had():
    engine = engine_of("bernoulli")
    engine.update(batch([("a", 0, 1)]))
    with pytest.raises(sb.UsageError, match="t must hold plain numbers"):
        engine.predict({"k": ["a"], "t": [dt.date(2020, 1, 1)]})


def test_a_snapshot_can_be_of_some_keys_only():
    engine = engine_of("bernoulli")
    engine.update(batch([(key, 0, 1) for key in "abc"]))
    assert engine.snapshot(keys={"k": ["c", "z", "a"]})["k"].to_pylist() == ["a", "c"]


def test_a_failed_update_does_not_settle_the_kind_of_clock():
    engine = engine_of("bernoulli")
    with pytest.raises(sb.BadRowError):
        engine.update({"k": ["a"], "t": ["2020-01-01"], "x": [2]})
    engine.update({"k": ["a"], "t": ["7"], "x": [1]})
    assert str(engine.clock) == "7"


@pytest.mark.parametrize(
    ("options", "times", "message"),
    [
        ({"half_life": "1h"}, [1.7e9], 'has a unit, but t holds plain numbers.*time_format="s"'),
        ({"window": 60}, ["2020-01-01"], "`window` is a plain number, but t holds timestamps"),
        ({"as_of": "2020-01-01"}, [1], "`as_of` is a timestamp"),
        ({"timezone": "Asia/Tokyo"}, [1], "`timezone` is for timestamps"),
        ({"half_life": 0}, [1], "must be longer"),
        ({"slide": 1}, [1], "`slide` needs `window`"),
        ({"window": 1, "slide": 2}, [1], "in no window"),
        ({"window": 1e6, "slide": 1}, [1], "the limit is 100,000"),
        ({"window": 1, "half_life": 2}, [1], "not both"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, times, message):
    with pytest.raises(sb.UsageError, match=message):
        engine_of("bernoulli", **options).update({"k": ["a"], "t": times, "x": [1]})


def test_a_duration_with_a_unit_needs_a_time():
    with pytest.raises(sb.UsageError, match="`half_life` needs `time`"):
        sb.Engine("bernoulli", value="x", half_life="1h")


def _level(**options):
    return engine_of("level", noise_sd=2, drift_sd=1, **options)


def test_one_fast_clock_does_not_make_the_other_keys_late():
    engine = _level(live=True)
    events = [("a", 1, 5), ("b", 86400, 5), ("a", 2, 5), ("a", 2, 5), ("b", 3, 5)]
    assert [late.position for late in engine.update(batch(events))] == [4]
    assert engine.snapshot()["n"].to_pylist() == [3, 1]
    assert str(engine.counts).endswith("0 rejected + 1 late")


@pytest.mark.parametrize("others", [0, 100])
def test_an_event_out_of_order_is_a_bad_row_that_leaves_no_trace(others):
    engine = _level()
    engine.update(batch([("a", 1, 5), *((str(key), 1, 5) for key in range(others))]))
    with pytest.raises(sb.BadRowError, match=r"Row 1.*t is 8, but its key.*Sort"):
        engine.update(batch([("a", 9, 5), ("a", 8, 5)]))
    assert engine.update(batch([("a", 2, 5)])) == []


def test_a_drift_is_per_day_for_timestamps_and_goes_on_until_the_clock():
    days = np.array([0, 4, 9])
    numeric, dated, hourly = _level(), _level(), _level(step="1h")
    for engine, unit in ((numeric, None), (dated, "D"), (hourly, "h")):
        times = days.astype(f"M8[{unit}]").astype("M8[s]") if unit else days
        engine.update({"k": list("aab"), "t": pa.array(times), "x": [4, 7, 0]})
        first = engine.snapshot().to_pylist()[0]
        assert (first["mean"], first["sd"] ** 2) == pytest.approx((6, 8 / 3 + 5))
