import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.engine import limits


def events(keys, x=1.0):
    return pa.record_batch({"k": keys, "x": np.broadcast_to(x, len(keys))})


def stream(batches, failure=None):
    def each():
        yield from batches
        if failure:
            raise failure

    return pa.RecordBatchReader.from_batches(batches[0].schema, each())


@pytest.mark.parametrize("settled", [False, True])
@pytest.mark.parametrize("rows", [5, 400_000])
@pytest.mark.parametrize("failure", [None, OSError("gone"), KeyboardInterrupt()])
def test_a_failed_update_leaves_the_state_as_it_was(settled, rows, failure):
    engine, untouched = (sb.Engine("poisson", value="x", by="k") for _ in range(2))
    for each in (engine, untouched):
        each.update(events([1, 2, 1]))
    if settled:
        engine.wait()
    batches = [events(np.arange(rows) % 40_000, 3.0)] * 4 + [events([1], -1.0)] * (not failure)
    with pytest.raises(type(failure) if failure else sb.BadRowError):
        engine.update(stream(batches, failure))
    for each in (engine, untouched):
        each.update(events([3, 0, 2]))
    assert engine.snapshot().equals(untouched.snapshot())
    assert engine.counts == untouched.counts


def test_a_failed_update_takes_back_new_categories_and_a_change_of_key_type():
    engine = sb.Engine("categorical", value="x", by="k")
    engine.update({"k": [1], "x": ["a"]})
    before = engine.snapshot()
    many = pa.record_batch({"k": ["one"] * 300_000, "x": [str(i % 20) for i in range(300_000)]})
    with pytest.raises(OSError, match="gone"):
        engine.update(stream([many] * 4, OSError("gone")))
    assert engine.snapshot().equals(before)


def test_only_keys_that_moved_are_reported_as_changed():
    engine = sb.Engine("bernoulli", value="x", by="k")

    def changed(*keys):
        engine.update(events(pa.array(keys, pa.string())))
        return engine.snapshot(changed=True)["k"].to_pylist()

    assert changed("a", "b") == ["a", "b"]
    assert changed() == []
    assert changed("c", "a", None) == ["a", "c", None]
    assert changed("b") == ["b"]


def test_a_new_category_changes_every_key():
    engine = sb.Engine("categorical", value="x", by="k")
    engine.update({"k": [1, 2], "x": ["a", "b"]})
    engine.snapshot(changed=True)
    engine.update({"k": [2], "x": ["c"]})
    assert engine.snapshot(changed=True)["k"].to_pylist() == [1, 1, 1, 2, 2, 2]


def test_too_many_keys_are_refused_and_nothing_is_lost():
    engine = sb.Engine("bernoulli", value="x", by="k", max_keys=2)
    engine.update(events([1, 2]))
    with pytest.raises(sb.LimitError, match="more than 2 keys"):
        engine.update(events([1, 3]))
    assert engine.snapshot()["n"].to_pylist() == [1, 1]


def test_too_many_categories_are_refused():
    with pytest.raises(sb.LimitError, match="more than 16,384 categories"):
        sb.Engine("categorical", value="x").update({"x": np.arange(limits.CATEGORIES + 1)})


def test_a_table_too_large_for_memory_is_refused_before_it_is_made():
    ids = np.arange(200_000)
    engine = sb.Engine("categorical", value="x", by="k", max_memory=16 * 2**30)
    with pytest.raises(sb.LimitError, match=r"16 GiB.*`max_memory`"):
        engine.update({"k": ids, "x": ids % 16_000})


@pytest.mark.usefixtures("eager_freeing")
def test_changed_keys_are_told_apart_while_slots_are_freed_and_updates_fail():
    engine = sb.Engine("poisson", value="x", by="k", time="t", expire=3)
    for now in range(1, 40):
        rows = pa.record_batch({"k": [now - 1, now], "t": [now, now], "x": [1, 1]})
        flood = pa.record_batch({"k": np.arange(100), "t": [now + 9] * 100, "x": [1] * 100})
        with pytest.raises(OSError, match="gone"):
            engine.update(stream([flood, flood], OSError("gone")))
        engine.update(rows)
        assert engine.snapshot(changed=True)["k"].to_pylist() == [now - 1, now]
    assert engine.pipeline.state.epoch > 3


def test_a_merge_changes_only_the_keys_that_it_brings_events_for():
    ours, theirs = (sb.Engine("poisson", value="x", by="k") for _ in range(2))
    ours.update(events([1, 2]))
    theirs.update(events([3, 2]))
    ours.snapshot(changed=True)
    ours.merge(theirs)
    assert ours.snapshot(changed=True)["k"].to_pylist() == [2, 3]


def test_a_failed_merge_takes_back_its_keys_and_categories_and_keeps_waiting_events():
    ours, theirs, untouched = (
        sb.Engine("categorical", value="x", by="k", time="t", expire=9) for _ in range(3)
    )
    theirs.update({"k": list(range(20)), "t": [2] * 20, "x": list(map(str, range(20)))})
    for each in (ours, untouched):
        each.update({"k": [1, 50], "t": [1, 1], "x": ["a", "b"]})
    with pytest.raises(sb.UsageError, match="in both states"):
        ours.merge(theirs)
    for each in (ours, untouched):
        each.update({"k": [3], "t": [1], "x": ["c"]})
    assert (ours.snapshot(), ours.clock) == (untouched.snapshot(), untouched.clock)
