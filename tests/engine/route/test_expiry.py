import statistics

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambayes as sb
from tests.engine.feeding import CUTS, batch, batches, engine_of, some_events, steady_stream
from tests.reference.timed import values_of_the_living

pytestmark = pytest.mark.usefixtures("eager_freeing")


def means(snapshot):
    return {r["k"]: (r["n"], r["mean"]) for r in snapshot.to_pylist() if r["parameter"] == "mean"}


@given(some_events(st.integers(0, 9), st.integers(-9, 9)), CUTS, st.integers(1, 8))
def test_the_living_equal_a_recomputation_whenever_slots_are_freed(rows, cuts, expire):
    events = steady_stream(rows)
    engine = engine_of("normal", expire=expire, live=True)
    for part in batches(events, cuts):
        engine.update(part)
    living, late = values_of_the_living(events, expire)
    expected = {k: (len(v), pytest.approx(statistics.mean(v))) for k, v in living.items()}
    assert (means(engine.snapshot()), engine.counts.late) == (expected, late)


def test_an_idle_key_goes_and_is_then_predicted_from_the_prior():
    engine = engine_of("bernoulli", expire=10)
    engine.update(batch([("a", 0, 1), ("c", 10, 1), ("b", 20, 1)]))
    assert (engine.snapshot()["k"].to_pylist(), engine.expired) == (["b", "c"], 1)
    assert engine.predict({"k": ["a", "b", "z"]})["n"].to_pylist() == [0, 1, 0]
    with pytest.raises(sb.UsageError, match="or it has expired"):
        engine.state("a")


def _passing_keys(start, count=20):
    ids = np.arange(start, start + count)
    return pa.record_batch({"k": ids, "t": ids, "x": ids})


def test_endless_new_keys_fit_in_a_few_slots_even_within_one_update():
    engine = engine_of("normal", expire=4, max_keys=5)
    engine.update(pa.Table.from_batches(map(_passing_keys, range(0, 3000, 20))))
    assert means(engine.snapshot()) == {k: (1, k) for k in range(2995, 3000)}
    assert engine.expired == 2995
    assert len(engine.pipeline.router.slot_map.slots) < 50


def test_the_keys_of_late_rows_are_freed_too():
    engine = engine_of("normal", expire=4, live=True)
    for start in (10_000, *range(0, 2000, 20)):
        engine.update(_passing_keys(start))
    assert engine.counts.late == 2000
    assert len(engine.pipeline.router.slot_map.keys.slots) < 50


def test_a_failed_update_brings_back_the_keys_that_it_freed():
    engine, untouched = (engine_of("normal", expire=4) for _ in range(2))
    for each in (engine, untouched):
        each.update(_passing_keys(0, 10))
    bad = pa.record_batch({"k": [0], "t": [0], "x": [0]})
    with pytest.raises(sb.BadRowError, match="its key is not alive"):
        engine.update(pa.Table.from_batches([*map(_passing_keys, range(10, 200, 20)), bad]))
    for each in (engine, untouched):
        each.update(_passing_keys(8, 3))
    assert engine.snapshot().equals(untouched.snapshot())
    assert (engine.expired, engine.clock) == (untouched.expired, untouched.clock)


def test_freeing_slots_marks_no_other_key_as_changed():
    engine = engine_of("normal", expire=5)
    engine.update(batch([*((str(key), 0, 1) for key in range(9)), ("a", 6, 1), ("b", 6, 1)]))
    engine.snapshot(changed=True)
    engine.update(batch([("b", 7, 3)]))
    assert means(engine.snapshot(changed=True)) == {"b": (2, 2)}


def test_a_key_that_will_have_expired_by_a_rows_time_is_predicted_from_the_prior():
    engine = engine_of("bernoulli", expire=10)
    engine.update(batch([("a", 0, 1), ("b", 5, 1)]))
    predicted = engine.predict({"k": list("aabbc"), "t": [10, 10.5, 10.5, 16, 6]})
    assert predicted["n"].to_pylist() == [1, 0, 1, 0, 0]
    assert predicted["mean"].to_pylist() == pytest.approx([2 / 3, 1 / 2, 2 / 3, 1 / 2, 1 / 2])
    assert engine.predict({"k": ["a", "b"]})["n"].to_pylist() == [1, 1]
